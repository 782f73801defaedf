"""Both error rates in every table, and discoveries in studies of two to five samples a group."""

import numpy as np
import pytest
from helpers import EVERY, from_m_values, result
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import dmrkit as dk


def laboratory(rng, n, n_changed=0):
    """Return n against n with 600 probes, the first of which differ by six SDs."""
    sds = np.sqrt(8 / rng.chisquare(8, 600)) / 4
    m = rng.normal(size=(2 * n, 600)) + np.outer(np.arange(2 * n) % 2, 6 * (np.arange(600) < n_changed))
    return from_m_values(m * sds, spacing=5000, x=np.arange(2 * n) % 2)


@pytest.mark.parametrize("key", EVERY)
def test_padj_is_the_rate_that_is_asked_for(study, key):
    study.var = study.var.assign(sea=True, stretch=(study.var["Start"] // 30_000).astype("str"))
    strict, lenient = (result(study, key, "group", correction=name) for name in ("bonferroni", "fdr_bh"))
    assert_array_equal(strict["padj"], strict["fwer"])
    assert_array_equal(lenient["padj"], lenient["fdr"])
    assert_array_equal(strict[["fwer", "fdr"]], lenient[["fwer", "fdr"]])


def test_the_rates_of_single_probes(study):
    # These probes are close to independent. Values that are no betas have no hypothesis weights.
    dk.tl.ewas(study, "group", scale="linear")
    table = study.varm["ewas"]
    null_share = study.uns["ewas"]["null_share"]
    assert null_share == pytest.approx(min(2 * np.mean(table["pvalue"] > 0.5), 1), abs=0.02)
    assert_allclose(table["fwer"], 1 - (1 - table["pvalue"]) ** (null_share * len(table)), atol=0.06)
    expected = null_share * stats.false_discovery_control(table["pvalue"])
    assert_allclose(table["fdr"], expected.clip(table["pvalue"]))


@pytest.mark.parametrize(
    ("n", "options", "expected"),
    [
        (5, {}, "fdr_bh"),
        (6, {}, "bonferroni"),
        (8, {"subject": "pair"}, "fdr_bh"),
        (9, {"subject": "pair"}, "bonferroni"),
        (5, {"covariates": "age"}, "fdr_bh"),
        (5, {"inference": "published"}, "bonferroni"),
    ],
)
def test_few_arrangements_get_the_false_discovery_rate(n, options, expected):
    study = laboratory(rng := np.random.default_rng(0), n, 30)
    study.obs = study.obs.assign(pair=np.arange(2 * n) // 2, age=rng.normal(size=2 * n))
    dk.tl.dmrff(study, "x", **options)
    assert study.uns["dmrff"]["params"]["correction"] == expected
    assert ("FDR" in dk.pl.manhattan(study, "dmrff").get_title("left")) == (expected == "fdr_bh")


@pytest.mark.parametrize("key", ["ewas", "scan"])
def test_three_against_three_finds_what_limma_finds(key, caplog):
    limma, hits = np.zeros((2, 10, 600), bool)
    for seed in range(10):
        study = laboratory(np.random.default_rng(seed), 3, 100)
        limma[seed] = result(study, "ewas", "x", inference="published")["padj"] < 0.05
        getattr(dk.tl, key)(study, "x")
        hits[seed] = study.varm[key]["padj"] < 0.05
    assert limma[:, :100].mean() > 0.8
    assert hits[limma].mean() > 0.9
    assert hits[:, 100:].sum() < 0.07 * hits.sum()
    assert not caplog.text


def test_a_lone_large_change_is_found_in_three_against_three():
    study = laboratory(np.random.default_rng(0), 3)
    study.X[1::2, 0] = 0.99
    hits = result(study, "ewas", "x").query("padj < 0.05")
    assert hits.index.tolist() == ["cg00000"]
    assert hits["extrapolated"].all()
    assert hits["fwer"].item() == 0.1


def test_an_overlap_names_each_rate(study):
    dk.tl.ewas(study, "group")
    dk.tl.dmrff(study, "group")
    assert "5% FDR: ewas; 5% family-wise error: dmrff" in dk.pl.overlap(study, ["dmrff", "ewas"]).get_title("left")
