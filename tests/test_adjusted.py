"""Interactions, pairs given as a covariate, and the formulas that describe them."""

import time

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, from_m_values, m_values, result
from null_studies import assert_holds_its_rate, smallest_padj
from numpy.testing import assert_allclose

import dmrkit as dk


def noise(rng, n):
    return rng.standard_t(5, (n, 200)) / 2


def interaction(rng):
    """Give both variables effects that add up, as M-values and as betas."""
    u, z = np.arange(60) % 2, np.arange(60) // 30
    return from_m_values(noise(rng, 60) + (u - z)[:, None], u=u, z=z), "~ u:z", ["u", "z"]


def product_as_a_column(rng):
    u, z = np.arange(60) % 3 == 0, np.arange(60) < 24
    return from_m_values(noise(rng, 60), x=u & z, u=u, z=z), "x", ["u", "z"]


def pairs(rng):
    m = noise(rng, 48) + np.repeat(noise(rng, 24), 2, axis=0)
    return from_m_values(m, x=np.arange(48) % 2, pair=[f"p{i // 2}" for i in range(48)]), "x", ["pair"]


def cases_on_the_noisy_side(rng):
    side = np.arange(120) < 30
    m = rng.exponential(0.3, (120, 200)) * np.where(side, 3, 1)[:, None]
    return from_m_values(m, x=np.isin(np.arange(120), [*range(8), 119]), side=side), "x", ["side"]


@pytest.mark.parametrize(
    ("null", "key"),
    [
        *((interaction, key) for key in ("scan", "rda_scan", "bumphunter", "seqlm")),
        *((null, "scan") for null in (product_as_a_column, pairs, cases_on_the_noisy_side)),
    ],
)
@pytest.mark.calibration
def test_the_best_padj_of_noise_is_uniform(null, key):
    best = []
    for seed in range(60):
        study, variable, covariates = null(np.random.default_rng(seed))
        best.append(smallest_padj(result(study, key, variable, covariates=covariates, rng=seed, n_perms=49)))
    # Half should be below 0.5, give or take 6.5 in 100.
    assert np.mean(np.array(best) <= 0.5) < 0.68
    assert_holds_its_rate(best)


@pytest.mark.parametrize("design", [interaction, pairs])
def test_a_real_effect_is_still_found(design):
    study, variable, covariates = design(np.random.default_rng(0))
    x = study.obs["x"] if "x" in study.obs else study.obs["u"] * study.obs["z"]
    m = m_values(study)
    m[:, 50:55] += 2 * x.to_numpy()[:, None]
    found = result(from_m_values(m, **study.obs.to_dict("list")), "scan", variable, covariates=covariates)
    assert found.query("padj < 0.05")[["Start", "End"]].to_numpy().tolist() == [[5099, 5500]]


def test_the_baseline_changes_no_permutation(study):
    tables = [result(study, "scan", "group", covariates=["age", "sex"], reference=one) for one in ("case", "control")]
    assert_allclose(tables[0]["padj"], tables[1]["padj"])


def test_an_interaction_gets_its_lower_order_terms(study):
    study.obs["u v"], study.obs["z"] = np.arange(80) % 2, np.arange(80) // 40
    u, z, age = (study.obs[name].to_numpy(float) for name in ("u v", "z", "age"))
    done = dk.tl.ewas(study, "~ `u v`:z:age", covariates="z", copy=True)
    design = np.c_[u * z * age, u * z, u * age, z * age, u, z, age, np.ones(80)]
    assert_allclose(done.varm["ewas"]["estimate"], np.linalg.lstsq(design, m_values(study))[0][0], atol=1e-9)
    recorded = list(done.uns["ewas"]["params"]["covariates"])
    assert recorded == ["z", "u v", "age", "~ `u v`:`z`", "~ `u v`:`age`", "~ `z`:`age`"]
    assert_same(result(study, "ewas", "~ `u v`:z:age", covariates=recorded), done.varm["ewas"], rtol=1e-6)


def test_lower_order_terms_that_the_covariates_span_are_not_added(study):
    dk.tl.ewas(study, "~ group:age", covariates="~ bs(age, df=4)")
    params = study.uns["ewas"]["params"]
    assert (list(params["covariates"]), len(params["terms"])) == (["~ bs(age, df=4)", "group"], 1)


@pytest.mark.parametrize("name", ["1", "0", "Intercept", "C", "a:b", "group[T.case]"])
def test_any_name_of_a_column_works(study, name):
    study.obs[name] = study.obs["age"]
    assert_same(result(study, "ewas", "group", covariates=[name]), result(study, "ewas", "group", covariates=["age"]))
    assert_same(result(study, "ewas", name), result(study, "ewas", "age"))


def test_terms_that_would_be_stored_under_one_name(study):
    study.obs["a/b"], study.obs["a_b"] = study.obs["age"], np.arange(80.0)
    with pytest.raises(ValueError, match="repeated: 'a_b'"):
        dk.tl.ewas(study, ["a/b", "a_b"])


@pytest.mark.parametrize(
    "formula",
    [
        "~ " + " + ".join(["age"] * 1000),
        "~ " + "*".join(f"v{i}" for i in range(40)),
        "~ " + ":".join(f"v{i}" for i in range(40)),
        "~ (a + b + c + d + e + f + g + h)**30",
        "~ " + "(" * 900 + "age" + ")" * 900 + "**999",
        "~ I(age * 9**9**9**9)",
        "~ I(age * (1 << 99999999999))",
        "~ C(sex, levels=['f'] * 10**10)",
        "~ bs(age, df=10**9)",
        "~ poly(age, 100000)",
        "~ C(age):C(id):C(other)",
    ],
    ids=lambda formula: formula[:30],
)
def test_a_formula_past_the_limits_is_refused_at_once(study, formula):
    study.obs = study.obs.assign(id=np.arange(80.0), other=np.arange(80.0))
    started = time.process_time()
    with pytest.raises(ValueError, match=r"limit|at most|no residual"):
        dk.tl.ewas(study, "group", covariates=formula)
    assert time.process_time() - started < 2


def test_levels_in_two_unicode_forms_are_one(study):
    composed = np.resize(["Zürich", "Genève"], 80)
    study.obs["clean"] = composed
    mixed = np.r_[pd.Series(composed[:40]).str.normalize("NFD").to_numpy(str), composed[40:]]
    for column in (mixed, pd.Categorical(mixed)):
        study.obs["site"] = column
        assert_same(result(study, "ewas", "site", group=mixed[0]), result(study, "ewas", "clean"))


@pytest.mark.parametrize("variable", ["~ u:z", "x"])
def test_variability_in_an_interaction_is_measured_from_the_median_of_each_cell(variable):
    u, z = np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], [9, 11, 13, 15], axis=1)
    study = from_m_values(np.random.default_rng(0).exponential(size=(48, 50)), u=u, z=z, x=u & z == 1)
    dk.tl.diff_variance(study, variable, covariates=["u", "z"])
    cells = [m_values(study)[2 * u + z == cell] for cell in range(4)]
    means = [np.abs(m - np.median(m, axis=0)).mean(axis=0) / np.sqrt(1 - 1 / len(m)) for m in cells]
    assert_allclose(study.varm["diff_variance"]["estimate"], np.dot([1, -1, -1, 1], means))


def test_fractions_that_are_zero_to_rounding_are_covariates_like_any_others(study):
    fractions = np.c_[np.random.default_rng(0).dirichlet([8, 3, 1], study.n_obs), np.zeros(study.n_obs)]
    study.obsm["exact"], study.obsm["solved"] = fractions, fractions.copy()
    study.obsm["solved"][::3, 3] = -1e-18
    for name in ("exact", "solved"):
        dk.tl.ewas(study, "group", covariates=name, inference="published", key_added=f"given_{name}")
    np.testing.assert_allclose(study.varm["given_solved"]["pvalue"], study.varm["given_exact"]["pvalue"])
