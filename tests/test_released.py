"""What a released version stored opens whole, and can be read, drawn and built on."""

import shutil
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_storage import assert_equal, pixels, reopened

import dmrkit as dk


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    shutil.unpack_archive(
        Path(__file__).parent / "format1/files.tar.xz", path := tmp_path_factory.mktemp("old"), filter="data"
    )
    return path


@pytest.fixture
def old(folder):
    return ad.read_h5ad(folder / "study.h5ad")


@pytest.mark.parametrize("key", ["ewas", "gbdmr", "scan", "rda"])
def test_results_are_read_drawn_and_checked(old, key):
    stored = old.uns[key].get("regions", old.varm[key])
    assert_allclose(dk.get.regions(old, key)["padj"].sort_index(), stored["padj"], rtol=0)
    assert_allclose(dk.get.probes(old, key)["pvalue"], old.varm[key]["pvalue"], rtol=0)
    for plot in (dk.pl.manhattan, dk.pl.qq, dk.pl.volcano, dk.pl.region):
        assert pixels(plot, old, key).min() < 100
    dk.tl.null_check(old, key, n_shuffles=2)
    assert len(old.uns["null_check"]["shuffles"]) == 2


def test_a_new_result_leaves_the_old_ones_whole(old, folder, tmp_path):
    dk.tl.gbdmr(old, "group", covariates=["age", "sva"], key_added="again")
    assert_allclose(old.varm["again"]["estimate"], old.varm["gbdmr"]["estimate"], rtol=1e-5)
    dk.pl.report(old, tmp_path / "report.html", n_top=0)
    before, after = ad.read_h5ad(folder / "study.h5ad"), reopened(old, tmp_path / "new.h5ad")
    for slot in ("uns", "varm", "obsm"):
        for key, entry in getattr(before, slot).items():
            assert_equal(entry, getattr(after, slot)[key])


def test_old_and_new_summaries_combine(old, folder):
    def regions(inference):
        seconds = dk.tl.dmrff_summary(old[32:].copy(), "group"), folder / "cohort_b.h5ad"
        both = (dk.tl.dmrff_meta([folder / "cohort_a.h5ad", second], inference=inference) for second in seconds)
        return (each.uns["dmrff_meta"]["regions"] for each in both)

    new, stored = regions("published")
    assert_allclose(new["estimate"], stored["estimate"], rtol=1e-5)
    # By default a cohort's weight follows its calibrated p-values, which each version made in its own way.
    new, stored = regions("calibrated")
    assert_allclose(new["estimate"], stored["estimate"], rtol=0.1)
    assert_allclose(np.sqrt(new["neg_log10_p"]), np.sqrt(stored["neg_log10_p"]), atol=0.3)


def test_the_report_names_the_release_that_computed_each_result(old, tmp_path):
    dk.tl.ewas(old, "group", key_added="second")
    # Release 0.2.0 stored such a result under the number 0.1.0.
    old.uns["second"]["params"]["version"] = "0.1.0"
    dk.tl.dmrff(old, "group", key_added="new")
    dk.pl.report(old, tmp_path / "report.html", keys=["ewas", "second", "new"], n_top=0)
    assert f"dmrkit 0.1.0 and 0.2.0 and {dk.__version__} in" in (tmp_path / "report.html").read_text()
