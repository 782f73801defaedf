"""Confounders in real studies. Those are not part of the project, so these tests may skip."""

import shutil

import pytest
import test_real_studies
from numpy.testing import assert_allclose
from test_real_studies import SHARED, analysed, reference
from test_sva import correlations

import dmrkit as dk

pytestmark = test_real_studies.pytestmark


def test_published_variables_span_those_of_r():
    expected = reference("breast_chr1", "sva.tsv").set_index("sample_id")
    found = analysed("breast_chr1", dk.pp.sva, n_sv=5).obsm["sva"]
    assert correlations(found.loc[expected.index], expected).min() > 0.9999


def test_tissues_still_differ_after_adjusting():
    study = analysed("tissue_chr17_18", dk.pp.sva, inference="calibrated")
    dk.tl.ewas(study, "tissue", covariates=["sva"], inference="published")
    unadjusted = reference("tissue_chr17_18", "limma.tsv.gz")["pvalue"]
    assert (study.varm["ewas"]["pvalue"] < 1e-4).sum() > (unadjusted < 1e-4).sum() / 2


def test_blood_references(tmp_path, monkeypatch):
    originals = SHARED / "data" / "originals"
    for file in originals.glob("cent*.rda"):
        shutil.copy(file, tmp_path)
    monkeypatch.setenv("DMRKIT_DATA", str(tmp_path))
    study = dk.io.read_betas(originals / "LiuDataSub.m.rda")
    dk.pp.cell_fractions(study)
    expected = reference("cell_fractions", "liu_rpc.tsv").set_index("sample_id")
    assert_allclose(study.obsm["cell_fractions"].loc[expected.index, list(expected)], expected, atol=1e-6)
    assert study.uns["cell_fractions"]["n_probes"] == 326
    for name in ("blood12_450k", "blood12_epic"):
        with pytest.raises(ValueError, match=r"Too few reference probes.*600.*12 cell types"):
            dk.pp.cell_fractions(study, name)
