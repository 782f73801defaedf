"""The published mode against the original tools, on the simulated study of golden/make.R."""

import mudata as md
import numpy as np
import pandas as pd
import pytest
from conftest import GOLDEN
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

import dmrkit as dk

LIMMA = {
    "plain": {},
    "trend": {"trend": True},
    "robust": {"robust": True},
    "both": {"trend": True, "robust": True},
    "weights": {"weights": "weight"},
    "blocked": {"subject": "person"},
    "contrast": {"variable": "site", "group": "z", "reference": "y"},
    "interaction": {"variable": "~ age:group", "covariates": ["age", "group"]},
    "joint": {"variable": "site"},
}
VEGAN = {
    "group": {"variable": "group"},
    "site": {"variable": "site", "covariates": ["age"]},
    "two": {"variable": ["group", "age"], "covariates": ["site"]},
}
EQTM = {
    "samples": {"covariates": ["age", "site"]},
    "within": {"covariates": ["age"], "subject": "person", "compare": "within"},
}
REGION = "chr1:2,100-5,000"
PUBLISHED = {"covariates": ["age"], "inference": "published"}


def expected(name):
    return pd.read_csv(GOLDEN / f"{name}.tsv", sep="\t")


@pytest.fixture(scope="module")
def as_read():
    betas = pd.concat([expected("betas"), expected("betas_clustered")]).set_index("id")
    return dk.io.read_betas(betas, samples=GOLDEN / "samples.tsv", probes=GOLDEN / "probes.tsv", genome="hg19")


@pytest.fixture
def whole(as_read):
    return as_read.copy()


@pytest.fixture
def complete(whole):
    return whole[:, ~np.isnan(whole.X).any(axis=0)].copy()


@pytest.mark.parametrize("case", LIMMA)
def test_ewas_matches_limma(whole, case):
    limma = expected("limma").set_index("case").loc[case]
    study = whole[:, : len(limma)].copy()
    dk.tl.ewas(study, **{"variable": "group", "covariates": ["age"]} | LIMMA[case], inference="published")
    assert_allclose(study.varm["ewas"][limma.columns], limma, rtol=1e-6)


def test_constant_probes_count_in_the_prior_as_in_limma(golden):
    limma, study = expected("limma").set_index("case").loc["constant"], golden[:, :60].copy()
    study.X[:, 57:] = 0.5
    dk.tl.ewas(study, "group", **PUBLISHED)
    assert_allclose(study.varm["ewas"][limma.columns][:57], limma, rtol=1e-6)


@pytest.mark.parametrize("case", VEGAN)
def test_rda_matches_vegan(golden, case):
    vegan = expected("vegan").set_index("case").loc[case]
    dk.tl.rda_region(golden, **VEGAN[case], region=REGION, inference="published")
    fit = golden.uns["rda"]["regions"].iloc[0]
    exact = vegan.index.drop("pvalue")
    assert_allclose(fit[exact].astype(float), vegan[exact], rtol=1e-8)
    assert fit["pvalue"] == pytest.approx(vegan["pvalue"], abs=4 * np.sqrt(vegan["pvalue"] / 9999) + 1e-4)


def test_rda_axes_match_vegan(golden):
    dk.tl.rda_region(golden, **VEGAN["two"], region=REGION, inference="published", n_perms=99)
    loadings = dk.get.probes(golden, "rda", region=0)[["loading_RDA1", "loading_RDA2"]].to_numpy()
    signs = np.sign((loadings * expected("vegan_loadings").to_numpy()).sum(axis=0))
    assert_allclose(loadings * signs, expected("vegan_loadings"), atol=1e-8)
    lengths = np.sqrt(golden.uns["rda"]["regions"][["eig1", "eig2"]].to_numpy() * (golden.n_obs - 1))
    assert_allclose(golden.uns["rda"]["scores"][0] * signs / lengths, expected("vegan_scores"), atol=1e-8)


@pytest.mark.parametrize("case", EQTM)
def test_eqtm_matches_lm(whole, case):
    data = md.MuData({"meth": whole, "rna": dk.io.read_expression(GOLDEN / "expression.tsv", genome="hg19")})
    dk.tl.eqtm(data, window=1000, **EQTM[case], inference="published")
    ids = ["probe_id", "gene_id"]
    lm = expected("eqtm").set_index("case").loc[case].set_index(ids)
    pairs = data["meth"].uns["eqtm"]["pairs"].set_index(ids)
    assert sorted(pairs.index) == sorted(lm.index)
    assert_allclose(pairs.loc[lm.index, lm.columns], lm, rtol=1e-8)


def test_surrogate_variables_span_those_of_sva(complete):
    dk.pp.sva(complete, "group", n_sv=2, **PUBLISHED)
    sides = (np.asarray(side - side.mean()) for side in (complete.obsm["sva"], expected("sva_whole")))
    assert np.cos(linalg.subspace_angles(*sides)).min() > 0.9999


def side_by_side(study, key):
    """Check that a result has the original tool's regions and no others, and return both tables in the same order."""
    ours, theirs = study.uns[key]["regions"].sort_values(["Chromosome", "Start"]), expected(key)
    assert_array_equal(ours["Chromosome"], theirs.pop("chrom"))
    assert_array_equal(ours["Start"] + 1, theirs.pop("first"))
    assert_array_equal(ours["End"], theirs.pop("last"))
    return ours.reset_index(drop=True), theirs


def assert_matches(study, key, rtol=1e-6):
    ours, theirs = side_by_side(study, key)
    assert_allclose(ours[theirs.columns], theirs, rtol=rtol)


@pytest.mark.parametrize(
    ("tool", "arguments"), [("dmrff", {}), ("dmrcate", {}), ("bumphunter", {"cutoff": 0.03, "n_perms": 1})]
)
def test_regions_match(complete, tool, arguments):
    getattr(dk.tl, tool)(complete, "group", **PUBLISHED, **arguments)
    assert_matches(complete, tool)


def test_meta_analysis_matches_dmrff(complete, monkeypatch):
    # The golden study is too small for two cohorts of their own. R does not mind that these overlap, as dmrkit does.
    monkeypatch.setattr("dmrkit.tl._cohorts.dmrff_meta.check_distinct", lambda *_: None)
    cohorts = [dk.tl.dmrff_summary(part.copy(), "group", covariates=["age"]) for part in (complete[:30], complete[6:])]
    assert_matches(dk.tl.dmrff_meta(cohorts, inference="published"), "dmrff_meta")


def test_seqlm_matches(complete):
    dk.tl.seqlm(complete, "group", inference="published")
    assert_matches(complete, "seqlm")


def test_combp_matches(complete):
    """comb-p passes four digits between its steps, and its Šidák correction loses more below p = 1e-13."""
    dk.tl.combp(complete, "group", **PUBLISHED)
    ours, theirs = side_by_side(complete, "combp")
    columns, precise = theirs.columns.drop("padj"), theirs["pvalue"] > 1e-13
    assert_allclose(ours[columns], theirs[columns], rtol=0.003)
    assert precise.any()
    assert_allclose(ours["padj"][precise], theirs["padj"][precise], rtol=0.003)


def test_gbdmr_reaches_the_optimum_of_the_package_s_likelihood(complete):
    dk.tl.segment_blocks(complete, max_gap=None)
    dk.tl.gbdmr(complete, "group", **PUBLISHED)
    ours, theirs = side_by_side(complete, "gbdmr")
    columns = ["n_cpgs", "estimate", "loglik_null", "loglik"]
    assert_allclose(ours[columns], theirs[columns], rtol=0, atol=1e-6)
    assert (ours[["loglik_null", "loglik"]].to_numpy() > theirs[["stopped_null", "stopped"]].to_numpy() - 1e-6).all()
