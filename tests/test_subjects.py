"""Pairs and repeated samples."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import EVERY, TOOLS, from_m_values, result
from null_studies import assert_holds_its_rate, smallest_padj
from numpy.testing import assert_allclose
from scipy import stats

import dmrkit as dk


def repeated(subject, x, n_probes=300, effect=0.0):
    rng = np.random.default_rng(0)
    m = rng.normal(size=(subject.max() + 1, n_probes))[subject] + 0.3 * rng.normal(size=(len(subject), n_probes))
    return from_m_values(m + effect * x[:, None], spacing=5000, x=x, subject=subject), m


def test_pairs_give_the_paired_t_test():
    study, m = repeated(np.arange(80) // 2, np.arange(80) % 2)
    table, paired = result(study, "ewas", "x", subject="subject"), stats.ttest_rel(m[1::2], m[::2])
    assert_allclose(table["estimate"] / table["se_ols"], paired.statistic)


def test_a_variable_between_subjects_compares_their_means():
    subject = np.repeat(np.arange(40), np.arange(40) % 3 + 1)
    study, m = repeated(subject, subject % 2)
    dk.tl.ewas(study, "x", subject="subject")
    means, table = np.array([m[subject == s].mean(axis=0) for s in range(40)]), study.varm["ewas"]
    assert study.uns["ewas"]["params"]["comparison"] == "between subjects"
    assert_allclose(table["estimate"] / table["se_ols"], stats.ttest_ind(means[1::2], means[::2]).statistic)


@pytest.mark.parametrize("key", TOOLS)
@pytest.mark.parametrize("n_subjects", [12, 40])
def test_subjects_stop_false_hits_and_find_true_ones(key, n_subjects):
    subject, region = np.arange(4 * n_subjects) // 4, {"region": "chr1"} if key == "rda" else {}
    between, _ = repeated(subject, subject % 2)
    assert result(between, key, "x", **region)["padj"].min() < 0.05
    assert result(between, key, "x", subject="subject", **region)["padj"].min() > 0.05
    within, _ = repeated(subject, np.arange(len(subject)) % 2, effect=3.5 / np.sqrt(len(subject)))
    assert (result(within, key, "x", subject="subject", **region)["padj"] < 0.05).mean() > 0.3
    if key != "rda":
        assert (stats.false_discovery_control(result(within, key, "x")["pvalue"]) < 0.05).sum() < 10


def twins():
    """Ten discordant pairs, ten concordant ones, and ten single samples."""
    subject = np.r_[np.arange(40) // 2, np.arange(20, 30)]
    return subject, np.r_[np.arange(20) % 2, subject[20:] % 2]


def test_by_default_all_samples_count_as_in_generalised_least_squares():
    subject, x = twins()
    study, m = repeated(subject, x, effect=0.2)
    dk.tl.ewas(study, "x", subject="subject")
    params = study.uns["ewas"]["params"]
    assert (params["comparison"], len(params["samples_used"])) == ("within and between subjects", 50)
    assert params["correlation"] == pytest.approx(1 / 1.09, abs=0.02)
    covariance = np.where(np.eye(50), 1, params["correlation"] * (subject == subject[:, None]))
    expected = sm.GLS(m + 0.2 * x[:, None], np.c_[np.ones(50), x], covariance).fit().params[1]
    assert_allclose(study.varm["ewas"]["estimate"], expected, atol=1e-8)


def test_one_level_can_be_asked_for(caplog):
    subject, x = twins()
    study, m = repeated(subject, x)
    within, between = (result(study, "ewas", "x", subject="subject", comparison=c) for c in ("within", "between"))
    assert_allclose(within["estimate"] / within["se_ols"], stats.ttest_rel(m[1:20:2], m[:20:2]).statistic)
    assert "within 10 subjects; the 30 samples of the others" in caplog.text
    means = pd.DataFrame(np.c_[x, m]).groupby(subject).mean().to_numpy()
    assert_allclose(between["estimate"], np.polyfit(means[:, 0], means[:, 1:], 1)[0])
    with pytest.raises(ValueError, match="needs subject="):
        dk.tl.ewas(study, "x", comparison="within")


def checked_on_twins(key, n_shuffles):
    study, _ = repeated(*twins())
    study.var = study.var.assign(sea=True, stretch=(study.var["Start"] // 30_000).astype("str"))
    EVERY[key](study, "x", subject="subject", n_perms=99, **{"region": "chr1"} if key == "rda" else {})
    dk.tl.null_check(study, key, n_shuffles=n_shuffles)
    return study


@pytest.mark.parametrize("key", EVERY)
def test_every_tool_takes_a_mixed_design(key):
    study = checked_on_twins(key, 1)
    assert study.uns[key]["params"]["comparison"] == "within and between subjects"
    assert smallest_padj(study.varm[key]) > 0.01


@pytest.mark.parametrize("key", EVERY)
@pytest.mark.calibration
def test_mixed_designs_hold_in_every_tool(key):
    assert_holds_its_rate(checked_on_twins(key, 30).uns["null_check"]["shuffles"]["min_padj"].fillna(1))


def test_designs_that_cannot_be_tested_are_refused():
    subject = np.arange(12) // 6
    study, _ = repeated(subject, subject % 2)
    with pytest.raises(ValueError, match="cannot be tested between subjects"):
        dk.tl.ewas(study, "x", subject="subject")
    study, _ = repeated(np.arange(40) // 2, np.arange(40) % 2)
    with pytest.raises(ValueError, match="cannot honour subject='subject'"):
        dk.tl.gbdmr(study, "x", subject="subject", inference="published")


def own_trends(seed, n_subjects, n_visits):
    """Every subject changes with time, but as many go up as down."""
    rng, time = np.random.default_rng(seed), np.tile(np.arange(n_visits, dtype=float), n_subjects)
    slopes = np.repeat(0.5 * rng.normal(size=(n_subjects, 200)), n_visits, axis=0)
    m = slopes * (time - time.mean())[:, None] + 0.15 * rng.normal(size=slopes.shape)
    return from_m_values(m, time=time, subject=np.arange(len(m)) // n_visits)


@pytest.mark.parametrize("key", ["gbdmr", "dmrff", "ewas"])
@pytest.mark.calibration
def test_trends_of_single_subjects_are_no_effect(key):
    runs = [result(own_trends(seed, 7, 5), key, "time", subject="subject", n_perms=199) for seed in range(40)]
    assert_holds_its_rate(*([smallest_padj(table, column) for table in runs] for column in ("padj", "fwer")))


@pytest.mark.parametrize(("n_subjects", "n_visits"), [(8, 5), (40, 4)])
def test_rda_allows_for_trends_of_single_subjects(n_subjects, n_visits):
    regions = [f"chr1:{first + 1}-{first + 500}" for first in range(0, 20_000, 500)]
    studies = [own_trends(seed, n_subjects, n_visits) for seed in range(8)]
    p = [result(study, "rda", "time", subject="subject", region=regions)["pvalue"] for study in studies]
    assert 0.02 < np.mean(np.array(p) <= 0.05) < 0.09


def test_a_missing_sample_does_not_undo_the_adjustment_between_subjects():
    rng, subject, tissue = np.random.default_rng(0), np.arange(120) // 2, np.arange(120) % 2
    m = 0.3 * rng.normal(size=(120, 500)) + 3 * tissue[:, None]
    m[(rng.random(m.shape) < 0.2) & (tissue * (subject % 2) == 1)[:, None]] = np.nan
    study = from_m_values(m, x=subject % 2, tissue=tissue, subject=subject)
    assert (result(study, "ewas", "x", covariates="tissue", subject="subject")["pvalue"] < 0.05).mean() < 0.08


def test_more_replicates_in_one_group_are_no_effect():
    subject = np.repeat(np.arange(60), np.arange(60) % 2 * 3 + 1)
    study = from_m_values(np.random.default_rng(0).normal(-3, 1, (150, 500)), x=subject % 2, subject=subject)
    assert (result(study, "gbdmr", "x", subject="subject")["pvalue"] < 0.05).mean() < 0.08


def test_means_between_subjects_are_those_of_each_samples_own_level(study):
    study.obs["person"] = np.r_[np.arange(20) // 2, np.arange(20, study.n_obs)].astype(str)
    study.obs["person"] = "p" + study.obs["person"]
    study.obs["tissue"] = np.where(np.arange(study.n_obs) % 2, "tumour", "normal")
    dk.tl.ewas(study, "tissue", subject="person", comparison="between", n_perms=9)
    expected = study.to_df().clip(0.001, 0.999).groupby(study.obs["tissue"]).mean().T
    np.testing.assert_allclose(study.varm["ewas"][["mean_beta_normal", "mean_beta_tumour"]], expected)
