"""Shuffling a stored analysis."""

import numpy as np
import pandas as pd
import pytest
from helpers import TOOLS, assert_same
from null_studies import assert_holds_its_rate
from scipy import stats
from test_calibration import few_cases
from test_subjects import repeated

import dmrkit as dk
from dmrkit._analysis import registry


def test_it_tells_sound_p_values_from_unsound_ones():
    study, _ = few_cases(np.random.default_rng(0))
    for inference, n_perms in {"calibrated": 99, "published": None}.items():
        dk.tl.ewas(study, "x", inference=inference, n_perms=n_perms)
        dk.tl.null_check(study, "ewas", n_shuffles=30, key_added=inference)
    sound, unsound = study.uns["calibrated"], study.uns["published"]
    assert sound["false_alarm_rate"] < 0.15 < 0.5 < unsound["false_alarm_rate"]
    assert_holds_its_rate(sound["shuffles"]["min_padj"])
    count = unsound["n_false_alarms"]
    assert count == (unsound["shuffles"]["min_padj"] < 0.05).sum()
    assert unsound["ci_low"] == pytest.approx(stats.beta.ppf(0.025, count, 31 - count))


def test_quantiles_of_a_sound_test_are_uniform(study):
    dk.tl.ewas(study, "group", n_perms=99)
    dk.tl.null_check(study, "ewas", n_shuffles=30)
    quantiles = study.uns["null_check"]["quantiles"].query("expected > 0.05")
    np.testing.assert_allclose(quantiles["median"], quantiles["expected"], rtol=0.2)


def test_quantiles_are_those_of_the_shuffles_sorted_p_values(study):
    dk.tl.ewas(study, "group", inference="published", correction="bonferroni")
    dk.tl.null_check(study, "ewas", n_shuffles=5)
    quantiles, shuffles = (study.uns["null_check"][name] for name in ("quantiles", "shuffles"))
    np.testing.assert_allclose(quantiles["expected"], np.unique(np.geomspace(1, 400, 100).round()) / 401)
    # The first row is that of each shuffle's best probe.
    best = (400 * quantiles[["low", "median", "high"]].iloc[0]).clip(upper=1)
    np.testing.assert_allclose(best[:2], shuffles["min_padj"].quantile([0.025, 0.5]))
    assert (quantiles["low"] < quantiles["median"]).all()
    assert (quantiles["median"] < quantiles["high"]).all()


@pytest.mark.parametrize("key", TOOLS)
def test_the_analysis_and_the_samples_are_left_alone(study, key):
    study.obsm["pcs"] = np.random.default_rng(0).normal(size=(80, 2))
    study.layers["copy"] = study.X.copy()
    TOOLS[key](study, "group", covariates=["pcs", "~ age"], layer="copy")
    before = study.copy()
    dk.tl.null_check(study, key, n_shuffles=5)
    assert_same(study.obs, before.obs)
    assert_same(study.varm[key], before.varm[key])
    assert study.uns["null_check"]["n_false_alarms"] <= 1 < study.uns["null_check"]["shuffles"]["min_padj"].count()


@pytest.mark.parametrize("within", [True, False])
def test_shuffles_follow_the_subjects(within):
    subject = np.arange(120) // 3
    study, _ = repeated(subject, (np.arange(120) % 3 == 0 if within else subject % 2) * 1, effect=1.0)
    dk.tl.ewas(study, "x", subject="subject", n_perms=99)
    dk.tl.null_check(study, "ewas", n_shuffles=20)
    assert (study.varm["ewas"]["padj"] < 0.05).any()
    assert_holds_its_rate(study.uns["null_check"]["shuffles"]["min_padj"])


def test_a_time_is_shuffled_with_its_event(study, monkeypatch):
    study.obs["months"] = np.arange(study.n_obs) + 1.0
    study.obs["died"] = study.obs["group"] == "case"
    dk.tl.cox(study, "months", event="died", inference="published")
    seen = []

    def watched(stored, shuffled, repeat=registry.repeat_call, **changes):
        seen.append(shuffled.obs[["months", "died"]].copy())
        return repeat(stored, shuffled, **changes)

    monkeypatch.setattr(registry, "repeat_call", watched)
    dk.tl.null_check(study, "cox", n_shuffles=2)
    for obs, min_padj in zip(seen, study.uns["null_check"]["shuffles"]["min_padj"], strict=True):
        assert (obs["months"] != study.obs["months"]).mean() > 0.8
        assert obs.sort_values("months")["died"].tolist() == study.obs["died"].tolist()
        by_hand = study.copy()
        by_hand.obs[["months", "died"]] = obs
        dk.tl.cox(by_hand, "months", event="died", inference="published")
        assert min_padj == pytest.approx(by_hand.varm["cox"]["padj"].min())


def test_all_cell_types_of_a_call_are_checked_together(monkeypatch):
    study = dk.datasets.simulate(60, 50, n_regions=0, large_region=False)
    fractions = np.random.default_rng(0).dirichlet([4, 4, 4], 60)
    study.obsm["cell_fractions"] = pd.DataFrame(fractions, study.obs_names, ["T", "B", "NK"])
    dk.tl.cell_type_effects(study, "group", inference="published")
    labels = []

    def watched(stored, shuffled, repeat=registry.repeat_call, **changes):
        labels.append(shuffled.obs["group"].copy())
        return repeat(stored, shuffled, **changes)

    monkeypatch.setattr(registry, "repeat_call", watched)
    dk.tl.null_check(study, "cell_type_B", n_shuffles=4, alpha=0.95)
    assert study.uns["null_check"]["params"]["contrast"] == "group: case vs control"
    for shuffled, run in zip(labels, study.uns["null_check"]["shuffles"].itertuples(), strict=True):
        study.obs["shuffled"] = shuffled
        dk.tl.cell_type_effects(study, "shuffled", inference="published", key_added="again")
        padj = pd.concat([study.varm[f"again_{name}"]["padj"] for name in ("T", "B", "NK")])
        assert run.min_padj == pytest.approx(padj.min())
        assert run.n_hits == (padj < 0.95).sum()


def test_only_tests_can_be_checked(study):
    dk.tl.segment_blocks(study)
    with pytest.raises(ValueError, match="is from segment_blocks"):
        dk.tl.null_check(study, "blocks")


def test_surrogate_variables_are_estimated_for_each_shuffle(study, monkeypatch):
    dk.pp.sva(study, "group", n_sv=2, inference="published")
    dk.tl.ewas(study, "group", covariates=["sva"])
    seen = []

    def watched(stored, shuffled, repeat=registry.repeat_call, **changes):
        if stored.tool == "ewas":
            fresh = dk.pp.sva(shuffled, "group", n_sv=2, inference="published", key_added="fresh", copy=True)
            seen.append((np.asarray(shuffled.obsm["sva"]), np.asarray(fresh.obsm["fresh"])))
        return repeat(stored, shuffled, **changes)

    monkeypatch.setattr(registry, "repeat_call", watched)
    dk.tl.null_check(study, "ewas", n_shuffles=2)
    assert len(seen) == 2
    for used, fresh in seen:
        assert np.allclose(used, fresh)
        assert not np.allclose(np.abs(used), np.abs(study.obsm["sva"]))
