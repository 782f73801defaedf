"""Real studies as version 0.1.0 stored them."""

import shutil

import anndata as ad
import matplotlib.pyplot as plt
import mudata as md
import pytest
from test_real_studies import SHARED, pytestmark  # noqa: F401 (the mark applies here too)

import dmrkit as dk
from dmrkit._core.results import result_keys

RELEASED = SHARED / "released" / "865e3cc"
ONLY = {
    "null_check": ["null_check"],
    "enrich": ["enrichment"],
    "segment_blocks": ["block_heatmap"],
    "sva": [],
    "cell_fractions": [],
}
ALSO = {"rda_region": ["rda_biplot"], "eqtm": ["eqtm"]}


@pytest.mark.parametrize("name", ["study.h5ad", "study.zarr.tar.gz", "colon.h5mu", "cohort.h5ad"])
def test_every_result_is_read_and_drawn(name, tmp_path):
    if name.endswith(".gz"):
        shutil.unpack_archive(RELEASED / name, tmp_path, filter="data")
        data = dk.io.read_zarr(tmp_path / "study.zarr")
    else:
        data = (md.read_h5mu if name.endswith(".h5mu") else ad.read_h5ad)(RELEASED / name)
    adata = data["meth"] if name.endswith(".h5mu") else data
    assert result_keys(adata)
    for key in result_keys(adata):
        tool = adata.uns[key]["params"]["tool"]
        if tool not in ONLY:
            assert len(dk.get.probes(data, key)) == adata.n_vars
            assert (
                dk.get.regions(data, key)["padj"].min() == adata.uns[key].get("regions", adata.varm[key])["padj"].min()
            )
        for plot in ONLY.get(tool, ["manhattan", "qq", "volcano", "region", *ALSO.get(tool, [])]):
            getattr(dk.pl, plot)(data, key)
            plt.close("all")
    dk.pl.report(data, tmp_path / "report.html", n_top=1)
