"""Real studies as versions 0.1.0 and 0.2.0 stored them."""

import shutil

import anndata as ad
import matplotlib.pyplot as plt
import mudata as md
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from test_real_studies import SHARED, pytestmark  # noqa: F401 (the mark applies here too)

import dmrkit as dk
from dmrkit._core.results import result_keys

RELEASED = SHARED / "released"
ONLY = {
    "null_check": ["null_check"],
    "enrich": ["enrichment"],
    "segment_blocks": ["block_heatmap"],
    "sva": [],
    "cell_fractions": [],
}
ALSO = {"rda_region": ["rda_biplot"], "eqtm": ["eqtm"]}


FILES = [f"865e3cc/{name}" for name in ("study.h5ad", "study.zarr.tar.gz", "colon.h5mu", "cohort.h5ad")]
FILES += [f"76762b4/{name}" for name in ("study.h5ad", "counts.h5ad", "counts.zarr.tar.gz", "cohort.h5ad", "meta.h5ad")]


@pytest.mark.parametrize("name", FILES)
def test_every_result_is_read_and_drawn(name, tmp_path):
    if name.endswith(".gz"):
        shutil.unpack_archive(RELEASED / name, tmp_path, filter="data")
        data = dk.io.read_zarr(next(tmp_path.glob("*.zarr")))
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
            # A release wrote its p-values beside its files.
            table = RELEASED / f"{name.split('.')[0]}.{key}.tsv".replace("865e3cc/study.", "865e3cc/")
            if table.exists():
                assert_allclose(dk.get.regions(data, key)["pvalue"], pd.read_csv(table, sep="\t")["pvalue"])
        for plot in ONLY.get(tool, ["manhattan", "qq", "volcano", "region", *ALSO.get(tool, [])]):
            getattr(dk.pl, plot)(data, key)
            plt.close("all")
    dk.pl.report(data, tmp_path / "report.html", n_top=1)


def test_released_arrays_keep_their_checks_and_can_be_filtered():
    arrays = ad.read_h5ad(RELEASED / "76762b4/arrays.h5ad")
    flagged = arrays.obs["qc_outcome"] == "flagged"
    dk.pp.filter_probes(arrays)
    dk.pp.check_samples(arrays)
    assert arrays.n_vars > 1000
    assert (arrays.obs["qc_outcome"] == "flagged").equals(flagged)


def test_released_summaries_combine_as_they_did():
    combined = dk.tl.meta([RELEASED / f"76762b4/{name}.summary.tsv.gz" for name in ("north", "south")])
    stored = pd.read_csv(RELEASED / "76762b4/meta.meta.tsv", sep="\t")
    assert_allclose(dk.get.regions(combined, "meta")["pvalue"], stored["pvalue"], rtol=1e-6)
