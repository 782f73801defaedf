"""The defaults hold where the published tests do not, and find what a t-test would."""

from contextlib import suppress
from functools import cache
from itertools import cycle

import numpy as np
import pytest
from designs import draw_cells, draw_study
from helpers import from_m_values, m_values, result
from null_studies import BY_CHANCE, assert_holds_its_rate, smallest_padj
from scipy import stats

import dmrkit as dk

N_RUNS, N_PROBES = 40, 300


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
    return from_m_values(outliers(rng, 24), x=np.arange(24) < 3), {}


def gaps(rng):
    m = np.where(rng.random((150, N_PROBES)) < 0.1, np.nan, outliers(rng, 150))
    return from_m_values(m, x=np.arange(150) < 8), {}


def unequal_variances(rng):
    x = np.arange(160) < 40
    return from_m_values(-2 + 0.5 * rng.normal(size=(160, N_PROBES)) * np.where(x, 2, 1)[:, None], x=x), {}


def small_and_unequal(rng):
    x = np.arange(16) < 4
    return from_m_values(0.5 * rng.normal(size=(16, N_PROBES)) * np.where(x, 2, 1)[:, None], x=x), {}


def three_levels(rng):
    return from_m_values(outliers(rng, 150), x=np.repeat(["a", "b", "c"], [100, 44, 6])), {}


def a_fifth_is_noisy(rng):
    x = np.arange(120) < 20
    sds = np.where(np.outer(x, np.arange(N_PROBES) % 5 == 0), 2.5, 1)
    return from_m_values(0.4 * rng.normal(size=sds.shape) * sds, x=x), {}


def growing_noise(rng):
    x = rng.lognormal(size=100)
    return from_m_values(0.2 * rng.normal(size=(100, N_PROBES)) * (1 + x[:, None] / 2), x=x), {}


@cache
def null_runs(null, key, inference="calibrated"):
    """Return each run's smallest padj, and in a second row its smallest fwer."""
    smallest = []
    for seed in range(N_RUNS):
        study, arguments = null(np.random.default_rng(seed))
        if key in ("dmrff", "scan") and null is three_levels:
            arguments["group"] = "c"
        if inference == "calibrated":
            arguments["n_perms"] = 99
        getattr(dk.tl, key)(study, "x", **arguments, inference=inference, rng=seed, n_jobs=1)
        smallest.append([smallest_padj(study.varm[key], column) for column in ("padj", "fwer")])
    return np.transpose(smallest)


NULLS = [few_cases, skewed, confounded, small, gaps, unequal_variances, small_and_unequal, three_levels]
NULLS += [a_fifth_is_noisy, growing_noise]
CASES = list(zip(NULLS, cycle(["gbdmr", "dmrff", "scan"])))


@pytest.mark.parametrize(("null", "key"), CASES)
@pytest.mark.calibration
def test_error_rate_holds_only_when_calibrated(null, key):
    assert_holds_its_rate(*null_runs(null, "ewas"))
    assert_holds_its_rate(*null_runs(null, key))
    assert np.sum(null_runs(null, "ewas", "published")[0] < 0.05) > 6


@pytest.mark.calibration
def test_error_rate_holds_over_all_those_designs():
    assert_holds_its_rate(*np.hstack([null_runs(null, "ewas") for null in NULLS]))
    assert_holds_its_rate(*np.hstack([null_runs(null, key) for null, key in CASES]))


@pytest.mark.calibration
def test_small_p_values_of_a_joint_test_are_as_rare_as_they_say():
    studies = (three_levels(np.random.default_rng(seed))[0] for seed in range(20))
    p = np.array([result(study, "ewas", "x", n_perms=99)["pvalue"] for study in studies])
    assert np.sum(p <= 0.005) <= stats.binom.isf(BY_CHANCE, p.size, 0.005)


@pytest.mark.calibration
def test_a_slice_of_the_design_grid():
    rng = np.random.default_rng(0)
    source = from_m_values(0.2 * rng.gamma(2, size=(100, 200)) * rng.lognormal(sigma=0.5, size=200) - 2)
    smallest = []
    for number, cell in enumerate(draw_cells({"skewed": 100}, 40, seed=0)):
        for run in range(5):
            drawn = draw_study(
                cell, m_values(source), source.var, np.arange(100) % 2, np.random.default_rng([number, run])
            )
            with suppress(ValueError):
                smallest.append(smallest_padj(result(drawn.study(), "ewas", "x", **drawn.design, n_perms=99)))
    assert len(smallest) > 190
    assert_holds_its_rate(smallest)


@pytest.mark.parametrize(
    "x", [np.arange(200) < 15, np.random.default_rng(0).lognormal(size=200)], ids=["few cases", "log-normal"]
)
def test_power_is_that_of_the_t_test(x):
    rng, shifted = np.random.default_rng(1), np.arange(2000) % 4 == 0
    m = 0.3 * (rng.normal(size=(200, 2000)) + np.outer(x / x.std(), shifted) * 4.5 / np.sqrt(200))
    t_test = stats.pearsonr(m, x[:, None] * 1.0, axis=0).pvalue < 0.05 / 2000
    found = result(from_m_values(m, x=x), "ewas", "x")["fwer"] < 0.05
    assert 0.5 < t_test[shifted].mean() < 0.8
    assert found[shifted].mean() > 0.9 * t_test[shifted].mean()


def test_a_result_states_how_much_noisier_the_group_is():
    study, _ = unequal_variances(np.random.default_rng(0))
    dk.tl.scan(study, "x", n_perms=19)
    assert study.uns["scan"]["params"]["sd_ratio"] == pytest.approx(2, rel=0.03)


def test_one_more_sample_changes_little():
    """The effect's own noise is the same at each size, and its p-value follows the t-test's."""
    m, log_p = np.random.default_rng(0).normal(size=(34, 500)), []
    for n in range(26, 35):
        x = np.arange(n) % 2
        m[:n, 0] = stats.norm.ppf((np.arange(n) // 2 + 0.5) / np.bincount(x)[x]) + 3 * x
        log_p.append(result(from_m_values(m[:n], x=x), "ewas", "x")["neg_log10_p"].iloc[0])
    assert np.abs(np.diff(log_p)).max() < 3 * np.median(np.abs(np.diff(log_p)))


@pytest.mark.parametrize("key", ["dmrff", "scan", "bumphunter"])
def test_a_region_has_the_p_value_of_one_that_was_chosen(key):
    study = from_m_values(0.3 * np.random.default_rng(0).normal(size=(40, 20_000)), x=np.arange(40) % 2)
    p = result(study, key, "x", n_perms=99)["pvalue"]
    assert len(p) > 100
    assert 0.01 < (p < 0.05).mean() < 0.09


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
