"""Special functions and tail probabilities, against mpmath, scipy and simulation."""

import mpmath
import numpy as np
import pytest
from helpers import from_m_values, result
from numpy.testing import assert_allclose
from scipy import special, stats

from dmrkit._inference import tails
from dmrkit._kernels.saddlepoint import free_tail, within_tail
from dmrkit._kernels.special import fill_gammas

N_DRAWS = 200_000


@pytest.mark.parametrize("low", [1e-6, 8])
def test_gamma_functions(low):
    x = np.geomspace(low, 1e12, 1000)
    out = np.empty((3, len(x)))
    fill_gammas(x, *out)
    assert_allclose(out, [special.gammaln(x), special.digamma(x), special.polygamma(1, x)], rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize(
    ("f", "k", "df"), [(3, 1, 10), (1e5, 1, 300), (2000, 3, 1000), (1500, 1, 1e5), (200, 40, 1000)]
)
def test_f_tail_stays_finite(f, k, df):
    exact = mpmath.log(mpmath.betainc(df / 2, k / 2, 0, mpmath.mpf(df) / (df + k * f), regularized=True))
    # The series is the less exact, the closer the F distribution is to a chi-squared.
    tolerance = 1e-3 if df > 1000 else 3e-7
    assert_allclose(tails.log_f_tail(np.array([f], float), k, np.array([df], float)), float(exact), 0, tolerance)


@pytest.mark.parametrize(("chi2", "df"), [(3, 1), (5000, 1), (10, 4), (3000, 5), (2400, 300)])
def test_chi2_tail_stays_finite(chi2, df):
    exact = mpmath.log(mpmath.gammainc(df / 2, chi2 / 2, regularized=True))
    assert tails.log_chi2_tail(np.array([chi2], float), df)[0] == pytest.approx(float(exact), rel=1e-8)


def studentised(u):
    return u.sum(axis=-1) / np.sqrt((u**2).sum(axis=-1))


@pytest.mark.parametrize("design", ["balanced", "8 cases", "log-normal"])
@pytest.mark.parametrize("noise", ["normal", "skewed"])
def test_saddlepoint_follows_random_permutations(design, noise):
    rng, n = np.random.default_rng(0), 60
    x = {"balanced": np.arange(n) % 2, "8 cases": np.arange(n) < 8, "log-normal": rng.lognormal(size=n)}[design]
    g = rng.normal(size=n) if noise == "normal" else rng.lognormal(size=n)
    x, g = ((v - v.mean()) / np.linalg.norm(v - v.mean()) for v in (x, g))
    u = rng.permuted(np.tile(x, (N_DRAWS, 1)), axis=1) * g
    null = studentised(u)
    for sign in (1, -1):
        c = np.quantile(sign * null, 1 - 1e-3)
        assert (
            0.7
            < np.exp(free_tail(x, sign * g, np.ones(n), 1e-6, np.quantile(sign * u.sum(axis=1), 1 - 1e-3))) / 2e-3
            < 2
        )
        assert 0.7 < np.exp(free_tail(x, sign * g, np.ones(n), c, 0.0)) / 2e-3 < 2


def test_saddlepoint_follows_swaps_within_pairs():
    rng, n = np.random.default_rng(0), 50
    differences = rng.standard_t(3, n)
    c = np.quantile(studentised(rng.choice([-1, 1], (N_DRAWS, n)) * differences), 1 - 1e-3)
    x, g = np.tile([1.0, -1.0], n), np.outer(differences, [1, -1]).ravel()
    log_p = within_tail(
        x / np.linalg.norm(x), g / np.linalg.norm(g), np.ones(2 * n), np.arange(0, 2 * n + 1, 2), c, 0.0
    )
    assert np.exp(log_p) == pytest.approx(2e-3, rel=0.25)


def test_fdr_and_inflation_follow_their_definitions(study):
    study.X[:, 0] = 0.5
    table = result(study, "ewas", "group", inference="published").iloc[1:]
    assert_allclose(table["padj"], stats.false_discovery_control(table["pvalue"]))
    log_p = stats.chi2.logsf(1.3 * stats.chi2.ppf(np.linspace(0.01, 0.99, 99), 2), 2)
    assert tails.inflation(log_p, 2) == pytest.approx(1.3)


def test_p_values_that_underflow_keep_their_order():
    rng, x = np.random.default_rng(0), np.arange(2000) % 2
    table = result(
        from_m_values(0.1 * rng.normal(size=(2000, 3)) + np.outer(x, [1, 2, 3]), x=x),
        "ewas",
        "x",
        inference="published",
    )
    assert (table["pvalue"] == 0).all()
    assert np.isfinite(table["neg_log10_p"]).all()
    assert table["neg_log10_p"].is_monotonic_increasing
