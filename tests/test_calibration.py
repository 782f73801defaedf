"""A small version of benchmarks/calibration.py: the defaults hold where the t tail alone does not."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import from_m_values, result

import dmrkit as dk
from dmrkit._inference.analytic import Analytic
from dmrkit._methods.shared.method import Method

N_RUNS, N_PROBES = 40, 300
# A true rate of 5% exceeds this once in 300 times.
MOST = 6


def outliers(rng, n):
    return -3 + 0.3 * rng.normal(size=(n, N_PROBES)) + 3 * (rng.random((n, N_PROBES)) < 0.015)


def few_cases(rng):
    return from_m_values(outliers(rng, 150), x=np.arange(150) < 6), {}


def skewed(rng):
    return from_m_values(outliers(rng, 100), x=rng.lognormal(sigma=1.5, size=100)), {}


def confounded(rng):
    side = np.arange(150) < 40
    x = np.isin(np.arange(150), [0, 1, 2, 3, 4, 149])
    return from_m_values(outliers(rng, 150) + side[:, None], x=x, side=side), {"covariates": ["side"]}


def small(rng):
    return from_m_values(outliers(rng, 24), x=np.arange(24) < 3), {"n_perms": 199}


def gaps(rng):
    m = np.where(rng.random((150, N_PROBES)) < 0.1, np.nan, outliers(rng, 150))
    return from_m_values(m, x=np.arange(150) < 8), {}


def unequal_variances(rng):
    x = np.arange(160) < 40
    return from_m_values(-2 + 0.5 * rng.normal(size=(160, N_PROBES)) * np.where(x, 2, 1)[:, None], x=x), {}


def small_and_unequal(rng):
    x = np.arange(16) < 4
    return from_m_values(0.5 * rng.normal(size=(16, N_PROBES)) * np.where(x, 2, 1)[:, None], x=x), {"n_perms": 199}


def three_levels(rng):
    return from_m_values(outliers(rng, 150), x=np.repeat(["a", "b", "c"], [100, 44, 6])), {}


def too_many_false_alarms(null, key):
    count = 0
    for seed in range(N_RUNS):
        study, arguments = null(np.random.default_rng(seed))
        if key == "dmrff" and null is three_levels:
            arguments["group"] = "c"
        getattr(dk.tl, key)(study, "x", **arguments, rng=seed, n_jobs=1)
        count += (study.varm[key]["padj"] < 0.05).any()
        if count > MOST:
            return True
    return False


@pytest.mark.parametrize("key", ["gbdmr", "dmrff", "ewas"])
@pytest.mark.parametrize(
    "null", [few_cases, skewed, confounded, small, gaps, unequal_variances, small_and_unequal, three_levels]
)
def test_error_rate_holds_only_when_calibrated(null, key, monkeypatch):
    assert not too_many_false_alarms(null, key)
    test = Analytic.test
    monkeypatch.setattr(Method, "engine", lambda self, *_: Analytic(self.design.model, calibrated=True))
    monkeypatch.setattr(Analytic, "test", lambda self, *args, **_: test(replace(self, calibrated=False), *args))
    assert too_many_false_alarms(null, key)


def test_dmrff_counts_the_runs_that_never_became_candidates():
    study = from_m_values(np.random.default_rng(0).normal(size=(40, 5000)), x=np.arange(40) % 2)
    false_regions = {"calibrated": 0, "published": 0}
    for seed in range(100):
        study.obs["x"] = np.random.default_rng(seed).normal(size=40)
        for inference in false_regions:
            false_regions[inference] += (result(study, "dmrff", "x", inference=inference)["padj"] < 0.5).sum()
    # Bonferroni promises at most 0.5 of them in a run.
    assert false_regions["calibrated"] < 50 < false_regions["published"]


def test_covariates_do_not_inflate_a_small_study():
    rng = np.random.default_rng(0)
    study = from_m_values(rng.normal(size=(20, 3000)), x=np.arange(20) % 2)
    study.obsm["noise"] = rng.normal(size=(20, 12))
    assert 0.035 < (result(study, "ewas", "x", covariates="noise")["pvalue"] < 0.05).mean() < 0.065


@pytest.mark.parametrize("key", ["gbdmr", "dmrff", "ewas"])
@pytest.mark.parametrize(
    "x",
    [
        np.random.default_rng(0).normal(size=40),
        np.random.default_rng(0).lognormal(size=100),
        (np.arange(206) < 8) * 1.0,
    ],
    ids=["continuous", "skewed", "few cases"],
)
def test_a_plain_effect_is_significant_on_a_whole_array(key, x):
    rng = np.random.default_rng(1)
    m = 0.05 * rng.normal(size=(len(x), 20)) + (x / np.ptp(x))[:, None] * 3
    study = from_m_values(m, spacing=5000, x=x, z=rng.normal(size=len(x)))
    assert result(study, key, "x", covariates="z")["pvalue"].median() < 0.05 / 485_000


def test_one_small_level_of_many_can_be_found():
    m, level = 0.3 * np.random.default_rng(0).normal(size=(40, 500)), np.repeat(list("abcdefgh"), 5)
    m[:5, :10] += 2
    assert (result(from_m_values(m, x=level), "ewas", "x")["padj"].iloc[:10] < 0.05).sum() >= 8


def test_rda_is_not_fooled_by_a_noisy_group():
    rng, x = np.random.default_rng(0), np.arange(80) < 20
    study = from_m_values(0.5 * rng.normal(size=(80, 2000)) * np.where(x, 1.5, 1)[:, None], x=x)
    regions = [f"chr1:{first + 1}-{first + 500}" for first in range(0, 200_000, 500)]
    rates = [
        (result(study, "rda", "x", region=regions, inference=mode)["pvalue"] <= 0.05).mean()
        for mode in ("calibrated", "published")
    ]
    assert 0.02 < rates[0] < 0.09
    assert rates[1] > 0.12


@pytest.mark.parametrize("key", ["gbdmr", "dmrff", "ewas"])
@pytest.mark.parametrize("n_samples", [14, 80])
def test_intervals_exclude_zero_just_when_p_is_small(key, n_samples):
    table = result(
        from_m_values(outliers(np.random.default_rng(0), n_samples), x=np.arange(n_samples) % 3 == 0), key, "x"
    )
    assert ((table["ci_low"] > 0) | (table["ci_high"] < 0)).equals(table["pvalue"] < 0.05)
    assert (table["ci_low"] <= table["estimate"]).all()


@pytest.mark.parametrize(("key", "truth"), [("ewas", 0.3), ("gbdmr", 0.3 * np.log(2))])
def test_intervals_cover_the_truth(key, truth):
    rng, x = np.random.default_rng(0), np.arange(120) < 40
    table = result(from_m_values(-1 + 0.4 * rng.normal(size=(120, 2000)) + 0.3 * x[:, None], x=x), key, "x")
    assert 0.935 < ((table["ci_low"] < truth) & (truth < table["ci_high"])).mean() < 0.975
