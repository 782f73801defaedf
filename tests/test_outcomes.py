"""Matched sets, the level that is the case, censoring, and the hits that the screen of exposures must keep."""

import anndata as ad
import numpy as np
import pandas as pd
import plain
import pytest
from conftest import GOLDEN
from helpers import from_m_values
from net.studies import with_counts
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.api import Logit
from statsmodels.duration.hazard_regression import PHReg

import dmrkit as dk
from dmrkit._analysis import registry
from dmrkit._core.results import Result
from dmrkit._kernels import likelihood
from dmrkit.tl._epidemiology.screen import FullTests, Screen


@pytest.mark.parametrize("covariates", ["", "age+site"])
@pytest.mark.parametrize("inference", ["published", "calibrated"])
def test_matched_sets_of_any_size_match_clogit(covariates, inference):
    samples = pd.read_csv(GOLDEN / "matched_samples.tsv", sep="\t").sample(frac=1, random_state=0)
    expected = pd.read_csv(GOLDEN / "matched.tsv", sep="\t", keep_default_na=False).query("covariates == @covariates")
    study = from_m_values(samples[expected["probe"]].to_numpy(), **samples.to_dict("list"))
    adjusted = covariates.split("+") if covariates else []
    dk.tl.logistic(study, "ill", subject="set", covariates=adjusted, per="m", inference=inference)
    assert_allclose(study.varm["logistic"][["estimate", "se_wald"]], expected[["estimate", "se"]], rtol=1e-6)


def test_a_set_of_thousands_gives_the_conditional_odds_ratio_of_its_table():
    table = np.array([[900, 300], [200, 1100]])
    ill = np.repeat([1.0, 1.0, 0.0, 0.0], table.ravel())
    exposed = np.repeat([1.0, 0.0, 1.0, 0.0], table.ravel())
    none = np.empty(0, np.int64)
    outcome = likelihood.Outcome(ill, none, none, np.array([0, len(ill)]))
    per_sd, _, sd = likelihood.fit_probes(np.empty((0, len(ill))), outcome, np.zeros(len(ill)), exposed[None])[:, 0]
    assert np.exp(per_sd / sd) == pytest.approx(stats.contingency.odds_ratio(table).statistic, rel=1e-7)


@pytest.fixture
def ill():
    return np.arange(60) % 3 == 0


@pytest.fixture
def higher_in_cases(ill):
    return from_m_values(np.random.default_rng(0).normal(size=(60, 5)) + ill[:, None], ill=ill)


def odds_ratios(study, variable, **options):
    return dk.tl.logistic(study, variable, inference="published", copy=True, **options).varm["logistic"]["odds_ratio"]


@pytest.mark.parametrize("levels", [(1, 0), ("1", "0"), ("TRUE", "FALSE"), ("Yes", "no"), ("Case", "Control")])
def test_a_coding_that_says_which_is_the_case(higher_in_cases, ill, levels):
    study = higher_in_cases
    study.obs["coded"] = np.where(ill, *levels)
    study.obs["reversed"] = pd.Categorical(study.obs["coded"], levels)
    expected = odds_ratios(study, "ill")
    assert (expected > 1).all()
    assert_allclose(odds_ratios(study, "coded"), expected)
    assert_allclose(odds_ratios(study, "reversed"), expected)


@pytest.mark.parametrize(("case", "control"), [("cancer", "healthy"), ("T", "N"), (2, 1), (1, 2)])
def test_any_other_coding_is_asked_about(higher_in_cases, ill, tmp_path, case, control):
    higher_in_cases.obs["coded"] = np.where(ill, case, control)
    higher_in_cases.copy().write_h5ad(tmp_path / "study.h5ad")
    for study in (higher_in_cases, ad.read_h5ad(tmp_path / "study.h5ad")):
        with pytest.raises(ValueError, match=f"which is the case.*group='{case}'"):
            odds_ratios(study, "coded")
        assert_allclose(odds_ratios(study, "coded", group=str(case)), odds_ratios(study, "ill"))
        assert_allclose(odds_ratios(study, "coded", reference=control), odds_ratios(study, "ill"))


def hazard_ratios(study, event="ill"):
    return dk.tl.cox(study, "time", event=event, inference="published", copy=True).varm["cox"]["hazard_ratio"]


def test_the_coding_of_events(higher_in_cases, ill):
    study = higher_in_cases
    study.obs = study.obs.assign(time=np.arange(60.0), word=np.where(ill, "yes", "no"))
    study.obs["status"] = np.where(ill, "Dead", "Alive")
    with pytest.raises(ValueError, match="which level is the event"):
        hazard_ratios(study, "status")
    study.obs["died"] = study.obs["status"].map({"Dead": 1, "Alive": 0})
    assert_allclose(hazard_ratios(study, "died"), hazard_ratios(study))
    assert_allclose(hazard_ratios(study, "word"), hazard_ratios(study))


def test_twins_with_the_same_time_count_in_a_stratified_model():
    rng = np.random.default_rng(0)
    obs = {"time": rng.integers(2, 5, 80), "died": rng.random(80) < 0.5, "pair": np.arange(80) // 2}
    m = rng.normal(size=(80, 2))
    study = from_m_values(m, **obs)
    dk.tl.cox(study, "time", event="died", subject="pair", comparison="within", per="m", inference="published")
    fit = PHReg(obs["time"], m[:, :1], obs["died"], strata=obs["pair"], ties="efron").fit()
    assert_allclose(study.varm["cox"][["estimate", "se"]].iloc[0], [fit.params[0], fit.bse[0]], rtol=1e-6)


@pytest.mark.parametrize("blank", [["time"], ["ill"], ["time", "ill"]])
def test_cox_refuses_to_lose_every_censored_sample(higher_in_cases, ill, blank):
    study = higher_in_cases
    study.obs = study.obs.assign(time=np.arange(60.0), ill=ill * 1.0)
    study.obs.loc[~ill, blank] = np.nan
    with pytest.raises(ValueError, match="No censored sample is left"):
        hazard_ratios(study)
    # Where everyone did have the event, a missing time is no more than that.
    everyone = study[ill].copy()
    everyone.obs.loc["s0000", "time"] = np.nan
    assert_allclose(hazard_ratios(everyone), hazard_ratios(everyone[1:].copy()))


@pytest.mark.parametrize(("n_measured", "effect"), [(150, 0.25), (20, 1.2)])
def test_exposures_keeps_the_hits_of_ewas_with_their_fdr(n_measured, effect):
    rng = np.random.default_rng(0)
    lead = rng.normal(size=150)
    m = rng.standard_t(4, size=(150, 1200))
    m[:, :400] += effect * lead[:, None]
    m[n_measured // 2 :, ::40] = np.nan
    lead[n_measured:] = np.nan
    study = from_m_values(m / 2, lead=lead, age=rng.normal(size=150))
    dk.tl.ewas(study, "lead", covariates="age")
    dk.tl.exposures(study, ["lead"], covariates="age")
    expected = study.varm["ewas"].query("padj < 0.1")
    found = study.uns["exposures"]["pairs"].set_index("probe_id")
    assert (expected["pvalue"] > 0.001).sum() > 30
    assert_allclose(found.loc[expected.index, ["pvalue", "padj"]], expected[["pvalue", "padj"]], rtol=0.01)


def test_the_screen_of_exposures_changes_no_result():
    rng = np.random.default_rng(1)
    obs = {"lead": rng.lognormal(size=90), "diet": rng.choice(list("abc"), 90), "person": np.arange(90) // 2}
    m = rng.standard_t(5, size=(90, 1500)) + rng.normal(size=(45, 1500))[obs["person"]]
    m[:, :300] += 0.4 * obs["lead"][:, None]
    m[:, 300:600] += 1.2 * (obs["diet"] == "b")[:, None]
    obs["lead"][60:] = np.nan
    study = from_m_values(m / 3, **obs)
    screened, whole = (
        dk.tl.exposures(study, ["lead", "diet"], subject="person", max_p=max_p, copy=True).uns["exposures"]["pairs"]
        for max_p in (1e-6, 1)
    )
    assert len(whole) == 3000
    assert len(screened) > 100
    pd.testing.assert_frame_equal(screened, whole.query("fdr <= 0.2"))


@pytest.mark.parametrize("n_without", [1, 80])
def test_a_fraction_that_is_zero_to_rounding_is_zero(study, n_without):
    rng = np.random.default_rng(0)
    fractions = rng.dirichlet([8, 3, 2], 80)
    fractions[:n_without, 2] = 0
    fractions /= fractions.sum(axis=1, keepdims=True)
    rounded = fractions.copy()
    rounded[:n_without, 2] = -1e-17 * rng.normal(1, 1, n_without)
    results = []
    for shares in (fractions, rounded):
        study.obsm["cell_fractions"] = pd.DataFrame(shares, study.obs_names, ["A", "B", "C"])
        results.append(pd.concat(dict(dk.tl.cell_type_effects(study, "group", n_perms=99, copy=True).varm)))
    pd.testing.assert_frame_equal(*results)


@pytest.mark.parametrize("blank", ["days", "died"])
def test_cox_stops_if_a_few_censored_samples_are_all_that_is_left(study, blank):
    study.obs = study.obs.assign(days=np.arange(80) + 100.0, died=np.arange(80) % 2 * 1.0)
    study.obs.loc[study.obs_names[6::2], blank] = np.nan
    with pytest.raises(ValueError, match="Only 3 censored samples are left: 37"):
        dk.tl.cox(study, "days", event="died")
    dk.tl.cox(study[study.obs[blank].notna()].copy(), "days", event="died", inference="published")


@pytest.mark.parametrize("tool", ["logistic", "cox", "cell_type_effects"])
def test_a_model_can_be_repeated_from_its_stored_parameters(tool):
    adata = dk.datasets.simulate(60, 40, n_regions=0, large_region=False)
    age = adata.obs["age"]
    adata.obs = adata.obs.assign(ill=adata.obs["group"] == "case", T=age / 100, B=1 - age / 100)
    arguments, key = {
        "logistic": ({"variable": "ill", "per": "m"}, "logistic"),
        "cox": ({"variable": "age", "event": "ill", "region": ["chr1", "chr2"]}, "cox"),
        "cell_type_effects": ({"variable": "group", "fractions": ["T", "B"]}, "cell_type_B"),
    }[tool]
    adata = getattr(dk.tl, tool)(adata, **arguments, n_perms=19, rng=3, copy=True)
    stored = Result.read(adata, key)
    keys = list(adata.uns)

    again = registry.repeat(stored, adata)
    columns = ["estimate", "pvalue", "padj"]
    assert stored.tests["pvalue"].notna().any()
    np.testing.assert_array_equal(again.tests[columns], stored.tests[columns])
    assert list(adata.uns) == keys


def test_sets_that_have_lost_all_their_cases_or_controls_add_nothing():
    rng, ill = np.random.default_rng(0), np.arange(60) % 3 == 0
    m = np.tile(rng.normal(size=(60, 1)) + ill[:, None], 2)
    m[[0, 4, 5, 7, 8], 0] = m[:9, 1] = np.nan
    study = from_m_values(m, ill=ill, set=np.arange(60) // 3, age=rng.normal(size=60))
    dk.tl.logistic(study, "ill", subject="set", covariates="age", per="m", inference="published")
    fits = study.varm["logistic"][["estimate", "se"]]
    assert_allclose(fits.iloc[0], fits.iloc[1])


def test_a_probe_needs_two_values_from_each_outcome(higher_in_cases, ill):
    for probe, n_left in enumerate([0, 1, 2, 3]):
        higher_in_cases.X[np.flatnonzero(ill)[n_left:], probe] = np.nan
    higher_in_cases.X[np.flatnonzero(~ill)[1:], 4] = np.nan
    dk.tl.logistic(higher_in_cases, "ill", n_perms=9)
    assert higher_in_cases.varm["logistic"]["pvalue"].notna().tolist() == [False, False, True, True, False]


def test_the_screen_passes_the_pairs_that_could_be_hits_at_their_best():
    rng, n_terms = np.random.default_rng(0), np.array([1, 3])
    grades = rng.gamma(2, 14, (2, 3000)).clip(1, 254).astype(np.uint8)
    grades[:, :10], grades[:, 10:13] = 0, 255
    columns = np.arange(5, 60)
    # The full tests are up to 0.3 stronger than the screen for one exposure, and never stronger for the other.
    full = grades[:, columns] / 16 + np.c_[[0.3, -0.1]] * rng.random((2, 55))
    full[:, :5], full[:, 20] = 3.0, np.nan
    log_p = stats.chi2.logsf(full**2, n_terms[:, None])
    sampled = [(columns, log_p[0], 0.7), (columns, log_p[1], 1.0)]
    cut, probes = Screen(grades, n_terms).candidates([FullTests(*own) for own in sampled], 1e-6, 0.1)

    n_pairs = np.count_nonzero(grades)
    needed = np.sqrt(stats.chi2.isf(0.1 / n_pairs, n_terms))[:, None]
    shortfall = np.nanmax((np.minimum(full, needed) - grades[:, columns] / 16)[:, 5:], axis=1).clip(0)
    least = stats.chi2.sf((grades / 16 + 1.5 * (shortfall[:, None] + 1 / 16)) ** 2, n_terms[:, None])
    least[0] *= 0.7
    least[:, :10], least[:, 10:13] = np.inf, 0
    assert cut == pytest.approx(0.1 * np.sum(stats.false_discovery_control(least[:, 10:].ravel()) <= 0.1) / n_pairs)
    assert [own.tolist() for own in probes] == [np.flatnonzero(own <= cut).tolist() for own in least]


def test_the_screen_grades_each_pair_by_its_likelihood_ratio(monkeypatch):
    rng = np.random.default_rng(1)
    obs = {"lead": rng.normal(size=40), "diet": np.resize(list("abc"), 40), "dust": rng.normal(size=40)}
    m = 0.3 * (rng.normal(size=(40, 30)) + np.outer(obs["lead"], np.linspace(0, 1, 30)))
    obs["dust"][25:] = np.nan
    m[:, 0], m[:5, 1] = 0, np.nan
    screens, screen_of = [], Screen.of
    monkeypatch.setattr(Screen, "of", lambda *arguments: screens.append(screen_of(*arguments)) or screens[-1])
    dk.tl.exposures(from_m_values(m, **obs), list(obs))
    gain = 2 * np.log(plain.hypothesis_weights(m[:, 1:].T)[1:].clip(1))
    for grades, values in zip(screens[0].grades, obs.values(), strict=True):
        seen = pd.notna(values)
        design = np.c_[np.ones(40), pd.get_dummies(pd.DataFrame(values), drop_first=True, dtype=float)][seen]
        unexplained = np.linalg.lstsq(design, m[seen, 2:])[1] / (seen.sum() * m[seen, 2:].var(axis=0))
        assert_allclose(grades, [0, 255, *np.ceil(16 * np.sqrt(gain - (seen.sum() - 1) * np.log(unexplained)))])


def test_a_ratio_on_the_linear_scale_is_not_said_to_be_per_m_value():
    study = dk.datasets.simulate(40, 20, n_regions=0, large_region=False)
    dk.tl.logistic(study, "group", scale="linear", inference="published")
    assert study.uns["logistic"]["params"]["contrast"] == "group: case vs control, per SD of the values"


def test_a_ratio_per_m_value_of_counts_takes_the_slope_of_the_logit_at_the_mean():
    rng = np.random.default_rng(0)
    ill = np.arange(60) % 2
    methylated = rng.binomial(20, 0.2 + 0.05 * ill)[:, None]
    study = with_counts(pd.DataFrame({"ill": ill}, map(str, range(60))), None, methylated, np.full((60, 1), 20))
    dk.tl.logistic(study, "ill", per="m", inference="published")
    proportion = methylated[:, 0] / 20
    per_proportion = Logit(ill, np.c_[np.ones(60), proportion]).fit(disp=0).params[1]
    mean = proportion.mean()
    assert_allclose(study.varm["logistic"]["estimate"], per_proportion * mean * (1 - mean) * np.log(2), rtol=1e-6)


def test_a_cohort_of_a_meta_analysis_cannot_replicate_it():
    study = dk.datasets.simulate(120, 400, n_regions=2, effect=3, large_region=False)
    cohorts = [study[np.random.default_rng(0).permutation(120)[part::4]].copy() for part in range(4)]
    combined = dk.tl.meta([dk.tl.cohort_summary(one, "group", inference="published") for one in cohorts])
    with pytest.raises(ValueError, match="or of one of its cohorts"):
        dk.tl.replicate(cohorts[2], "group", discovery=combined, key="meta", inference="published")
