"""What real effects do to the test of the other probes: the share of true nulls, the weights and the caution."""

import numpy as np
import pytest
from helpers import from_m_values
from numpy.testing import assert_allclose
from scipy import stats

import dmrkit as dk

CASE = np.arange(24) >= 12


def after_ewas(m, x=CASE, **options):
    study = from_m_values(m, x=x)
    dk.tl.ewas(study, "x", n_perms=199, **options)
    return study


def noise(seed, n_samples=24):
    rng = np.random.default_rng(seed)
    return rng.standard_t(8, (n_samples, 1000)) * rng.lognormal(-1.2, 0.3, 1000)


def with_effects(m, n_changed, carriers=CASE, size=6):
    return m + size * np.outer(carriers, m.std(axis=0) * (np.arange(m.shape[1]) < n_changed))


@pytest.mark.parametrize("n_changed", [0, 300, 700])
def test_the_share_of_true_nulls_is_estimated(n_changed):
    study = after_ewas(with_effects(noise(0), n_changed, size=3), scale="linear")
    assert study.uns["ewas"]["null_share"] == pytest.approx(1 - n_changed / 1000, abs=0.06)


def test_the_false_discovery_rate_holds_among_many_real_effects():
    false_shares = []
    for seed in range(8):
        table = after_ewas(with_effects(noise(seed), 600, size=1.5)).varm["ewas"]
        hits = table["fdr"].to_numpy() < 0.05
        false_shares.append(hits[600:].sum() / hits.sum())
        assert hits.sum() > np.sum(stats.false_discovery_control(table["pvalue"]) < 0.05)
    assert np.mean(false_shares) < 0.05


def test_a_probe_weighs_by_the_sd_of_its_betas():
    m = noise(1)
    m[::5, ::3] = np.nan
    study = after_ewas(m)
    sds = np.nanstd(study.X, axis=0)
    assert_allclose(study.varm["ewas"]["hypothesis_weight"], 0.25 + 0.75 * sds / sds.mean(), rtol=1e-5)
    assert "hypothesis_weight" not in after_ewas(m, scale="linear").varm["ewas"]


def test_two_against_two_have_no_hypothesis_weights():
    table = after_ewas(noise(1, 4), np.arange(4) < 2).varm["ewas"]
    assert (table["hypothesis_weight"] == 1).all()


def test_of_two_equal_changes_in_m_values_that_in_the_middle_is_the_better_hit():
    m = with_effects(noise(2), 1, size=2.5)
    m[:, 1] = m[:, 0] + 5
    middle, edge = after_ewas(m).varm["ewas"].iloc[:2].itertuples()
    assert middle.pvalue == pytest.approx(edge.pvalue, rel=1e-3)
    assert middle.fdr < edge.fdr / 2


def test_strong_effects_with_a_mislabelled_control_leave_the_other_probes_alone():
    weak = with_effects(noise(3)[:, ::-1], 60, size=2)[:, ::-1]
    alone = after_ewas(weak)
    beside = after_ewas(with_effects(weak, 300, CASE | (np.arange(24) == 0)))
    n_found = [(study.varm["ewas"]["fwer"].iloc[-60:] < 0.05).sum() for study in (alone, beside)]
    assert n_found[1] >= n_found[0] > 15
    assert list(beside.uns["ewas"]["params"]["suspect_samples"]) == [beside.obs_names[0]]


@pytest.mark.parametrize("n_changed", [0, 300])
def test_no_sample_is_named_if_all_are_labelled_rightly(n_changed):
    params = after_ewas(with_effects(noise(4), n_changed)).uns["ewas"]["params"]
    assert "suspect_samples" not in params
    assert params["reduction"] < 1.1


def test_the_reduction_is_what_a_noisier_group_costs():
    x = np.arange(36) < 6
    m = noise(5, 36)
    m[:6, ::5] *= 2.5
    assert after_ewas(with_effects(m, 30, x), x).uns["ewas"]["params"]["reduction"] > 1.3


def test_the_outliers_of_a_rare_level_do_not_hide_the_common_levels():
    level = np.array(["a", "b"] * 30 + ["rare"] * 3)
    m = with_effects(noise(6, 63), 100, level == "b", size=1.2)
    m[-1, 100::4] += 3
    with_rare = (after_ewas(m, level).varm["ewas"]["fdr"][:100] < 0.05).sum()
    without = (after_ewas(m[:60], level[:60]).varm["ewas"]["fdr"][:100] < 0.05).sum()
    assert with_rare > 0.6 * without > 30


def test_a_mislabelled_sample_is_named_and_not_its_duplicate():
    # Each case lacks the change at a tenth of the changed probes. The last one's duplicate is labelled as a control.
    has_change = np.random.default_rng(0).random((24, 1000)) > 0.1
    m = np.where(has_change, with_effects(noise(7), 300), noise(7))
    m[0] = m[-1] + 0.1 * noise(9)[0]
    study = after_ewas(m)
    assert list(study.uns["ewas"]["params"]["suspect_samples"]) == [study.obs_names[0]]


def test_a_tumour_that_lacks_the_usual_changes_but_has_its_own_is_not_named():
    m = with_effects(noise(14), 300, CASE & (np.arange(24) < 23))
    m[-1, 700:] += 2
    assert "suspect_samples" not in after_ewas(m).uns["ewas"]["params"]


def test_a_case_with_many_missing_values_is_not_named():
    case = np.arange(40) < 6
    m = with_effects(noise(13, 40), 300, case)
    m[0, np.arange(1000) % 4 > 0] = np.nan
    assert "suspect_samples" not in after_ewas(m, case).uns["ewas"]["params"]


def test_random_labels_that_nearly_match_a_hidden_group_name_nobody():
    hidden = np.arange(12) < 6
    labels = np.roll(hidden, 1)
    study = after_ewas(with_effects(noise(10, 12), 300, hidden), labels)
    assert "suspect_samples" not in study.uns["ewas"]["params"]


def test_the_threshold_keeps_a_clear_change_where_unequal_variances_cost_much():
    rng = np.random.default_rng(0)
    tumour = np.arange(200) >= 30
    # Tumours vary far more than normal tissues, and by more at some probes than at others.
    m = rng.standard_t(5, (200, 1000)) * np.where(tumour[:, None], rng.lognormal(-0.7, 0.8, 1000), 0.2) - 2
    m[tumour, :20] = rng.normal(0.6, 0.8, (170, 20))
    study = after_ewas(m, tumour, min_delta=0.2)
    assert study.uns["ewas"]["params"]["allowance"] > 0.05
    betas = study.X[:, :20]
    assert (stats.ttest_ind(betas[tumour] - 0.2, betas[~tumour], equal_var=False).pvalue < 1e-20).all()
    assert (study.varm["ewas"]["padj"][:20] < 0.05).all()


def test_an_exposure_without_effects_gains_no_hits_from_one_with_many():
    others = {f"noise{i}": np.random.default_rng(i).normal(size=24) for i in range(2)}
    study = from_m_values(with_effects(noise(11), 900), real=CASE * 1.0, **others)
    dk.tl.exposures(study, ["real", *others])
    n_hits = study.uns["exposures"]["exposures"]["n_hits"]
    assert n_hits["real"] >= 900
    assert n_hits[list(others)].tolist() == [0, 0]


def test_the_direction_of_a_region_does_not_contradict_its_estimate():
    m = noise(12, 60)
    case = np.arange(60) % 2 == 1
    # Four probes share their noise. The quiet one falls, and the three noisy ones rise by less than chance allows.
    shared = stats.norm.ppf((np.arange(60) // 2 + 0.5) / 30)[:, None]
    m[:, 100:104] = (shared + 0.4 * m[:, 100:104] + np.outer(case, [-0.6, 0.3, 0.3, 0.3])) * [0.3, 1, 1, 1]
    study = from_m_values(m, x=case)
    dk.tl.scan(study, "x", n_perms=199)
    best = dk.get.regions(study, "scan").iloc[0]
    assert best["estimate"] > 0
    assert best["direction"] == "both"
