"""What a cohort's summaries may show of its people, and which studies can replicate another."""

import numpy as np
import pandas as pd
import pytest
from helpers import from_m_values, m_values
from numpy.testing import assert_allclose

import dmrkit as dk

CASES = np.where(np.arange(40) % 2, "case", "a control")


def cohort(seed=0, effect=0.0, n_probes=60, **obs):
    m = np.random.default_rng(seed).normal(size=(40, n_probes))
    m[1::2, :20] += effect
    return from_m_values(m, **{"x": CASES} | obs)


def table(study, variable="x", **options):
    return dk.tl.cohort_summary(study, variable, inference="published", **options).varm["ewas"]


@pytest.mark.parametrize("tool", [dk.tl.cohort_summary, dk.tl.dmrff_summary])
@pytest.mark.parametrize(
    "x",
    [
        ["few"] * 4 + ["many"] * 36,
        ["rare"] * 2 + ["many"] * 38,
        [1] * 38 + [0] * 2,
        [0] * 37 + [1, 2, 3],
        [*range(39), 1e4],
    ],
)
def test_an_effect_of_few_people_is_not_shared(tool, x):
    with pytest.raises(ValueError, match=r"fewer than 5 people|single samples"):
        tool(cohort(x=x), "x")


def test_people_are_counted_and_not_their_samples():
    study = cohort(x=["case"] * 8 + ["control"] * 32, person=np.arange(40) // 2)
    with pytest.raises(ValueError, match="fewer than 5 people"):
        table(study, subject="person")


@pytest.mark.parametrize(
    ("obs", "options"),
    [
        ({"x": ["former"] * 2 + [*CASES[2:]]}, {"group": "case", "reference": "a control"}),
        ({"site": ["a"] + ["b"] * 20 + ["c"] * 19}, {"covariates": ["site"]}),
        ({"dose": [3.0, 1.0] + [0] * 38}, {"covariates": ["dose"]}),
    ],
)
def test_a_rare_level_cannot_be_had_by_subtraction(obs, options):
    study = cohort(**obs)
    found = table(study, **options)
    assert found["pvalue"].notna().all()
    assert_allclose(found["mean_beta"], study.X.mean(axis=0))
    assert found.filter(regex="^sd_beta|^mean_beta_").isna().all(axis=None)
    assert found.filter(like="former").columns.empty

    # A shift of the rare level changes nothing in the summary for dmrff, so that cannot show its values.
    shifted = m_values(study)
    shifted[:2] += np.c_[obs.get("dose", [1, "x" in obs])[:2]]
    one, other = (dk.tl.dmrff_summary(own, "x", **options) for own in (study, from_m_values(shifted, **study.obs)))
    for summary in (one, dk.tl.cohort_summary(study, "x", **options)):
        assert summary.varm["ewas"][["se_robust", "df_robust"]].isna().all(axis=None)
    assert_allclose(one.varm["ewas"]["sd"], other.varm["ewas"]["sd"])
    assert_allclose(one.varm["correlation"], other.varm["correlation"], atol=1e-9)


def test_the_rule_holds_at_each_probe_and_genotypes_stay_at_home():
    study = cohort()
    study.X[1:, 0] = study.X[9::2, 1] = study.X[11::2, 2] = np.nan
    study.X[:18, 3] = study.X[22:, 4] = np.nan
    study.var_names = [*study.var_names[:57], "rs123", "rs77_BC11", "nv-GRCh38-chr1-1-1-A-G_BC11"]
    found = table(study)
    assert found.index.equals(study.var_names[:57])
    assert found[:2].select_dtypes(float).isna().all(axis=None)
    assert found["status"][:3].tolist() == ["too few samples", "too few samples", "ok"]
    assert found["mean_beta_case"].iloc[2] == pytest.approx(study.X[1:11:2, 2].mean())
    summary = dk.tl.dmrff_summary(study, "x")
    assert summary.var_names.equals(study.var_names[2:57])
    # Four people have both the fourth probe and the fifth.
    assert summary.varm["correlation"][1, 0] == summary.varm["partial_correlation"][1, 0] == 0


def test_half_a_pair_cannot_be_had_from_the_means_less_the_effect():
    study = cohort(person=np.arange(40) // 2)
    study.X[0, 0] = np.nan
    found = table(study, subject="person")
    assert found["estimate"].notna().all()
    assert found["mean_beta_case"].isna().tolist() == [True] + [False] * 59


@pytest.fixture(scope="module")
def discovery():
    study = cohort(effect=3, n_probes=400, x=np.where(CASES == "case", "Tumour", "Normal"))
    dk.tl.ewas(study, "x", inference="published")
    return study


def replicated(study, discovery, **options):
    dk.tl.replicate(study, "x", discovery=discovery, key="ewas", inference="published", **options)
    return study.uns["replicate"]["regions"]["replicated"].mean()


def test_replication_needs_the_same_coding(discovery):
    def coded(case, control):
        return cohort(1, 3, 400, x=np.where(CASES == "case", case, control))

    with pytest.raises(ValueError, match="Swap them with reference="):
        replicated(coded("cancer", "normal"), discovery)
    for case, control in (("cancer", "healthy"), (0, 1)):
        with pytest.raises(ValueError, match="the other way round"):
            replicated(coded(case, control), discovery)
        assert replicated(coded(case, control), discovery, reference=control) > 0.8
        assert replicated(coded(case, control), discovery, same_coding=True) == 0


def test_replication_needs_other_samples(discovery):
    rng, labels = np.random.default_rng(2), discovery.obs["x"].to_numpy()
    other = cohort(1, 3, 400, x=labels)
    assert other.obs_names.equals(discovery.obs_names)
    assert replicated(other, discovery) > 0.8

    mixed = m_values(other)
    mixed[:3] = m_values(discovery)[10:13] + rng.normal(0, 0.1, (3, 400))
    with pytest.raises(ValueError, match="3 of this study's samples have the values"):
        replicated(from_m_values(mixed + rng.normal(0, 0.5, 400), x=labels), discovery)

    summary = dk.tl.cohort_summary(discovery, "x")
    assert replicated(other, summary) > 0.8
    renamed = discovery.copy()
    renamed.obs_names = pd.Index([f"other{i}" for i in range(40)])
    with pytest.raises(ValueError, match="in the same samples"):
        replicated(renamed, summary)


def test_a_value_is_not_shared_if_nearly_everyone_else_has_the_same():
    study = dk.datasets.simulate(40, 50, n_regions=0, large_region=False)
    case = np.flatnonzero(study.obs["group"] == "case")
    control = np.flatnonzero(study.obs["group"] == "control")
    study.X[:, 0], study.X[:, 1], study.X[control, 2] = 0.0, 1.0, 0.0
    study.X[case[0], :2], study.X[control[0], 2] = 0.3, 0.1
    shared = dk.tl.cohort_summary(study, "group").varm["ewas"]
    assert shared.iloc[:2].filter(regex="^(mean|sd|estimate|delta|se|df)").isna().all(axis=None)
    assert shared.iloc[2].filter(regex="^(mean_beta_|sd)|_robust$").isna().all()
    assert shared["pvalue"].iloc[2:].notna().all()
    assert shared["sd_beta_case"].iloc[3:].notna().all()
    assert not dk.tl.dmrff_summary(study, "group").var_names.isin(study.var_names[:2]).any()


@pytest.mark.parametrize("n_alone", [2, 4])
def test_covariates_cannot_leave_the_effect_to_a_few(n_alone):
    study = dk.datasets.simulate(60, 50, n_regions=0, large_region=False)
    cases = np.flatnonzero(study.obs["group"] == "case")
    study.obs["plate"] = np.where(np.isin(np.arange(60), cases[n_alone:]), "second", "first")
    with pytest.raises(ValueError, match="given the covariates"):
        dk.tl.cohort_summary(study, "group", covariates="plate")
