"""Outcomes, many exposures, cell types, and the steps that a consortium's plan asks for."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from anndata import AnnData
from conftest import GOLDEN
from helpers import from_m_values, m_values
from null_studies import assert_holds_its_rate, smallest_padj
from numpy.testing import assert_allclose
from scipy import stats
from test_storage import assert_equal, reopened

import dmrkit as dk

CASES = {
    "logistic": (dk.tl.logistic, "group", {"group": "b", "covariates": ["age", "site"]}),
    "matched": (dk.tl.logistic, "group", {"group": "b", "covariates": ["age"], "subject": "pair"}),
    "cox": (dk.tl.cox, "time", {"event": "died", "covariates": ["age", "site"]}),
    "stratified": (
        dk.tl.cox,
        "time",
        {"event": "died", "covariates": "age", "subject": "group", "comparison": "within"},
    ),
}


@pytest.fixture
def followed(golden):
    golden.obs = golden.obs.join(pd.read_csv(GOLDEN / "follow_up.tsv", sep="\t", index_col=0))
    return golden


@pytest.mark.parametrize("case", CASES)
def test_outcomes_match_r(followed, case):
    tool, variable, options = CASES[case]
    expected = pd.read_csv(GOLDEN / "outcomes.tsv", sep="\t", index_col=0).query("case == @case")
    for inference, error in (("published", "se"), ("calibrated", "se_wald")):
        tool(followed, variable, **options, per="m", inference=inference, key_added="result")
        found = followed.varm["result"].loc[expected.index]
        assert_allclose(found[["estimate", error]], expected[["estimate", "se"]], rtol=1e-5, atol=1e-7)
    assert_allclose(found.filter(regex="ratio$").iloc[:, 0], np.exp(expected["estimate"]), rtol=1e-5)


def test_units_and_regions(followed):
    region, case = followed.var_names[~np.isnan(followed.X).any(axis=0)][:4], followed.obs["group"] == "b"
    followed.var["set"] = np.where(followed.var_names.isin(region), "mine", None)
    betas, m = followed[:, region].X.mean(axis=1), m_values(followed[:, region]).mean(axis=1)
    for per, predictor in {"sd": m / m.std(ddof=1), "percent": 100 * betas}.items():
        dk.tl.logistic(followed, "group", group="b", region="set", per=per, inference="published")
        fit = sm.Logit(case.to_numpy(float), sm.add_constant(np.asarray(predictor))).fit(disp=0)
        found = followed.uns["logistic"]["regions"].iloc[0][["estimate", "pvalue"]].astype(float)
        assert_allclose(found, [fit.params[1], fit.pvalues[1]], rtol=1e-5)


def test_separation_keeps_its_p_value_and_a_batch_without_cases_is_no_obstacle():
    rng, case, batch = np.random.default_rng(0), np.arange(80) < 15, np.arange(80) >= 60
    m = rng.normal(size=(80, 200))
    m[:, 0] += 8 * case
    study = from_m_values(m / 2, case=case, batch=batch)
    table = dk.tl.logistic(study, "case", covariates="batch", per="m", copy=True).varm["logistic"]
    assert table["status"].tolist() == ["not converged"] + ["ok"] * 199
    assert np.isnan(table["estimate"].iloc[0])
    assert table["padj"].iloc[0] < 1e-4
    fit = sm.Logit(case[~batch] * 1.0, sm.add_constant(m[~batch, 1] / 2)).fit(disp=0)
    assert table["estimate"].iloc[1] == pytest.approx(fit.params[1], rel=1e-5)


@pytest.mark.calibration
def test_few_events_hold_their_error_rate():
    smallest = []
    for run in range(40):
        rng = np.random.default_rng(run)
        m = -3 + 0.3 * rng.normal(size=(150, 300)) + 3 * (rng.random((150, 300)) < 0.015)
        study = from_m_values(m, time=rng.exponential(size=150), died=np.arange(150) < 8)
        dk.tl.cox(study, "time", event="died", n_perms=199)
        smallest.append(smallest_padj(study.varm["cox"]))
    assert_holds_its_rate(smallest)


def test_refused_outcomes(followed):
    followed.obs = followed.obs.assign(
        status=followed.obs["died"] + 1, copy=followed.obs["weight"] + followed.obs["died"] * 9
    )
    with pytest.raises(ValueError, match="two levels"):
        dk.tl.logistic(followed, "site", group="y")
    with pytest.raises(ValueError, match=r"true or 1.*'2 \("):
        dk.tl.cox(followed, "time", event="status")
    with pytest.raises(ValueError, match="column of times"):
        dk.tl.cox(followed, "died", event="time")
    with pytest.raises(ValueError, match="perfectly"):
        dk.tl.logistic(followed, "died", covariates="copy")


def test_exposures_are_each_their_own_regression(tmp_path):
    rng = np.random.default_rng(0)
    obs = {"age": rng.normal(size=120), "lead": rng.lognormal(size=120), "diet": rng.choice(list("abc"), 120)}
    m = rng.normal(size=(120, 500)) + np.outer(obs["age"], rng.normal(size=500))
    m[:, 3] += 0.8 * obs["lead"]
    m[:, 9] += 2.0 * (obs["diet"] == "b")
    study = from_m_values(m / 4, **obs, noise=rng.normal(size=120))
    study.obs.loc[study.obs_names[:20], "lead"] = study.X[30, 3] = np.nan
    names = ["lead", "diet", "noise"]
    dk.tl.exposures(study, names, covariates="age", inference="published", correction="bonferroni")
    stored, own = study.uns["exposures"], sm.add_constant(study.obs[["age", "lead"]])
    fit, row = (
        sm.OLS(m_values(study)[:, 3], own, missing="drop").fit(),
        stored["pairs"].query("exposure == 'lead'").iloc[0],
    )
    expected = [fit.params["lead"], fit.pvalues["lead"], 1500 * fit.pvalues["lead"]]
    assert_allclose(row[["estimate", "pvalue", "padj"]].astype(float), expected)
    dk.tl.exposures(study, names, covariates="age")
    hits = study.uns["exposures"]["pairs"].query("fwer < 0.01")
    assert set(zip(hits["exposure"], hits["probe_id"], strict=True)) == {("lead", "cg00003"), ("diet", "cg00009")}
    assert study.uns["exposures"]["exposures"]["n_samples"].tolist() == [100, 120, 120]
    assert_equal(dict(study.uns), dict(reopened(study, tmp_path / "study.zarr").uns))
    with pytest.raises(ValueError, match="exposure 'age'.*both tested"):  # noqa: RUF043
        dk.tl.exposures(study, ["age"], covariates="age")


def test_effects_within_a_cell_type():
    rng, x = np.random.default_rng(0), np.arange(300) % 2
    shares, profiles = rng.dirichlet([6, 3, 2], 300), rng.uniform(0.2, 0.7, (3, 200))
    betas = shares @ profiles + rng.normal(0, 0.01, (300, 200))
    betas[:, :10] += (0.2 * shares[:, 1] * x)[:, None]
    study = AnnData(betas, pd.DataFrame({"x": x}, [f"s{i}" for i in range(300)]))
    study.obsm["cell_fractions"] = pd.DataFrame(shares, study.obs_names, ["Neutro", "B", "NK/T"])
    dk.tl.cell_type_effects(study, "x", correction="bonferroni")
    hits = {key: np.flatnonzero(table["padj"] < 0.05).tolist() for key, table in study.varm.items()}
    assert hits == {"cell_type_Neutro": [], "cell_type_B": list(range(10)), "cell_type_NK_T": []}
    fit = sm.OLS(betas[:, 0], np.c_[shares, shares * x[:, None]]).fit()
    assert_allclose(
        study.varm["cell_type_B"].iloc[0][["estimate", "se_ols"]].astype(float), [fit.params[4], fit.bse[4]]
    )
    study.obs["one"] = shares[:, 0]
    with pytest.raises(ValueError, match="all cell types"):
        dk.tl.cell_type_effects(study, "x", fractions=["one"])


def test_codes_are_named(study, caplog, tmp_path):
    study.obs["smoking"] = np.arange(80) % 3
    dk.tl.ewas(study, "smoking")
    assert study.uns["ewas"]["params"]["contrast"] == "per unit of smoking (0, 1, 2 as a number)"
    caplog.clear()
    dk.tl.ewas(study, "group", covariates="smoking")
    dk.pl.report(study, tmp_path / "report.html")
    sentence = "smoking has the values 0, 1, 2, and is fitted as a number"
    assert sentence in caplog.text
    assert sentence in (tmp_path / "report.html").read_text()
    study.obs["smoking"] = study.obs["smoking"].astype("category")
    dk.tl.ewas(study, "smoking")
    assert study.uns["ewas"]["params"]["contrast"] == "smoking: 1, 2 vs 0"


def test_trimming(study, tmp_path):
    study.X[:5, 0] = np.nan
    low, high = np.nanquantile(study.X, [0.25, 0.75], axis=0)
    outside = (low - 1.5 * (high - low) > study.X) | (high + 1.5 * (high - low) < study.X)
    dk.io.write_zarr(study, tmp_path / "study.zarr")
    for source in (study, dk.io.read_zarr(tmp_path / "study.zarr")):
        trimmed = dk.pp.trim_outliers(source, iqr=1.5, copy=True)
        assert_allclose(np.asarray(trimmed.X), np.where(outside, np.nan, study.X))
        assert trimmed.obs["n_trimmed"].tolist() == outside.sum(axis=1).tolist()
    assert outside.any()


def test_filled_m_values_stay_missing_for_the_tools(study):
    study.X[:9, 0], study.X[:, 1] = np.nan, 0.5
    filled = dk.pp.m_values(study)
    assert np.isfinite(filled.X).all()
    assert filled.var_names.equals(study.var_names.delete(1))
    dk.tl.ewas(filled, "group", inference="published")
    case, m = (study.obs["group"] == "case").to_numpy()[9:], m_values(study)[9:, 0]
    fit = stats.linregress(case * 1.0, m)
    assert_allclose(filled.varm["ewas"].iloc[0][["estimate", "se_ols"]].astype(float), [fit.slope, fit.stderr])


def test_intervals_of_large_odds_ratios_cover_them():
    ill = np.arange(300) % 2
    study = from_m_values(np.random.default_rng(0).normal(size=(300, 1000)) + 2 * ill[:, None] - 1, ill=ill)
    dk.tl.logistic(study, "ill", per="m")
    table = study.varm["logistic"]
    assert ((table["ci_low"] < 2) & (table["ci_high"] > 2)).mean() > 0.93
