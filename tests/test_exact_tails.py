"""Tests that stand alone, as eqtm's do, against statsmodels and a saddlepoint that scipy solves."""

from math import comb

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from plain import hat, model_of, residuals, unit
from scipy import optimize, special, stats
from test_eqtm import joined, pairs

from dmrkit._inference.analytic import Analytic
from dmrkit._inference.linear import Prior, least_squares
from dmrkit._kernels.exact_tails import add_permutation_tails
from dmrkit._kernels.saddlepoint import free_tail, within_tail
from dmrkit._kernels.values import cube_roots, m_values


def skovgaard(u, masses, levels, a, r):
    """Return the exponent and the log tail of sum(u - a u^2) at ``r``, given that the levels sum to zero.

    ``u`` is outcomes x independent units. The third result is the log of the mean sum(u^2) at the saddlepoint.
    """
    terms = np.array([u - a * u**2, *([] if levels is None else [levels[:, None] + 0 * u])])
    target = np.array([r, 0])[: len(terms)]

    def tilted(point):
        weights = masses * np.exp(np.tensordot(point, terms, 1))
        return np.log(weights.sum(axis=0)).sum(), weights / weights.sum(axis=0)

    def slope(point):
        return np.sum(terms * tilted(point)[1], axis=(1, 2)) - target

    def curvature(point):
        weights = tilted(point)[1]
        centred = terms - np.sum(terms * weights, axis=1, keepdims=True)
        return np.einsum("aji,bji,ji->ab", centred, centred, weights)

    point = optimize.root(slope, np.zeros(len(terms)), jac=curvature, method="lm").x
    cumulant, weights = tilted(point)
    w = np.sqrt(2 * (point @ target - cumulant))
    v = point[0] * np.sqrt(np.linalg.det(curvature(point)) / np.linalg.det(curvature(0 * point)[1:, 1:]))
    return w**2 / 2, stats.norm.logsf(w + np.log(v / w) / w), np.log(np.sum(weights * u**2))


def studentised_tail(u, masses, levels, c, start):
    """Return the log tail of sum(u) / sqrt(sum(u^2)) at ``c``, at the likeliest sum of squares near ``start``."""

    def at(log_squares):
        a = c / 2 * np.exp(-log_squares / 2)
        return skovgaard(u, masses, levels, a, c**2 / (4 * a))

    best = optimize.newton(lambda log_squares: at(log_squares)[2] - log_squares, np.log(start), tol=1e-3)
    _, tail, image = at(best)
    contraction = (at(best + 0.02)[2] - image) / 0.02
    return tail - np.log(1 - np.clip(contraction, 0, 0.9)) / 2


def on_a_grid(x, g):
    """Return the outcomes of each x g, with x shared out between its two neighbours among 16 even steps."""
    levels = np.linspace(x.min(), x.max(), 16)
    masses = (1 - np.abs(x - levels[:, None]) / (levels[1] - levels[0])).clip(0).mean(axis=1)
    return np.outer(levels, g), masses[:, None], levels


@pytest.mark.parametrize("design", ["balanced", "10 cases", "log-normal"])
@pytest.mark.parametrize("z", [2.6, 3.3])
def test_the_tails_of_free_permutations_are_skovgaards(design, z):
    rng, n = np.random.default_rng(1), 60
    x = {"balanced": np.arange(n) % 2, "10 cases": np.arange(n) < 10, "log-normal": rng.lognormal(0, 0.6, n)}[design]
    x, g = (unit(values - values.mean()) for values in (x, rng.gamma(6, size=n)))
    # Three more samples are missing, and the others are not centred.
    arguments = np.r_[x + 0.1, 1, 2, 3], np.r_[g - 0.2, 3, 2, 1], np.r_[np.ones(n), 0, 0, 0]
    plain_tail = skovgaard(*on_a_grid(x, g), 0, z / np.sqrt(n))[1]
    assert free_tail(*arguments, 1e-6, z / np.sqrt(n)) == pytest.approx(np.log(2) + plain_tail, abs=0.005)
    expected = studentised_tail(*on_a_grid(x, g), z, 1 / n)
    assert free_tail(*arguments, z, 0.0) == pytest.approx(np.log(2) + expected, abs=0.02, rel=0.005)


@pytest.mark.parametrize("z", [2.5, 3.4])
def test_the_tails_of_permutations_within_subjects_are_skovgaards(z):
    rng, n_subjects = np.random.default_rng(0), 24
    x, g = rng.normal(size=(2, n_subjects, 4))
    seen = np.ones((n_subjects, 4))
    seen[::3, 1] = seen[::4, 2] = seen[5] = 0
    u, masses = np.zeros((2, 8, n_subjects))
    masses[0] = 1
    for subject in np.flatnonzero(seen.any(axis=1)):
        own_x, own_g = (values[subject, seen[subject] > 0] for values in (x, g))
        turns = [own_x @ np.roll(side, shift) for side in (own_g, own_g[::-1]) for shift in range(len(own_g))]
        u[: len(turns), subject], masses[: len(turns), subject] = turns - np.mean(turns), 1 / len(turns)
    variance = np.sum(masses * u**2)
    arguments = x.ravel(), g.ravel(), seen.ravel(), np.arange(0, x.size + 1, 4)
    plain_tail = skovgaard(u, masses, None, 0, z * np.sqrt(variance))[1]
    assert within_tail(*arguments, 1e-6, z * np.sqrt(variance)) == pytest.approx(np.log(2) + plain_tail, abs=0.005)
    expected = studentised_tail(u, masses, None, z, variance)
    assert within_tail(*arguments, z, 0.0) == pytest.approx(np.log(2) + expected, abs=0.04)


def test_no_tail_is_below_the_chance_of_one_arrangement():
    x, g = unit(np.repeat([3.0, -1.0], [4, 12])), unit(np.linspace(1, -1, 16))
    assert free_tail(x, g, np.ones(16), 50.0, 0.0) == pytest.approx(np.log(2 / comb(16, 4)))
    # Ten pairs can be swapped in 2^10 ways, and three more subjects of three samples in 6^3.
    x, g = np.r_[np.tile([1.0, -1.0], 10), np.tile([1.0, 0.2, -1.2], 3)], np.arange(29.0) ** 2 / -1000
    bounds = np.r_[0:20:2, 20:30:3]
    assert within_tail(x, g, np.ones(29), bounds, 50.0, 0.0) == pytest.approx(np.log(2 / 2**10 / 6**3))


def test_a_tail_far_beyond_underflow_follows_the_normal_one():
    n = 40_000
    x, g = np.tile([1.0, -1.0], n // 2) / np.sqrt(n), unit(np.tile([1.0, 1.0, -1.0, -1.0], n // 4))
    # The sum is a hypergeometric count, scaled.
    expected = np.log(2) + stats.hypergeom.logsf(n // 4 + 1999.5, n, n // 2, n // 2)
    assert free_tail(x, g, np.ones(n), 1e-6, 0.2) == pytest.approx(expected, abs=0.5)


def stand_alone_test(y, nuisance, tested, subjects=None, *, df_share=1.0, saddlepoint=True, prior=(0, 0)):
    """Return the log p-value and the 95% margin: the weakest of the pooled, the robust and the permutation test."""
    n, k = tested.shape
    members = np.eye(n) if subjects is None else np.repeat(np.eye(len(subjects) - 1), np.diff(subjects), axis=0)
    if subjects is not None:
        nuisance = np.c_[nuisance, members]
    whole = np.c_[nuisance, tested]
    g, left = residuals(y[None], nuisance)[0], residuals(y[None], whole)[0]
    x, explained = unit(g - left), np.sum((g - left) ** 2)
    n_free = n - np.linalg.matrix_rank(whole)
    df = n_free * df_share
    pooled = left @ left / df
    variance, total_df = (left @ left + prior[0] * prior[1]) / (df + prior[0]), df + prior[0]

    # HC2, where a subject's leverage is that along the tested terms.
    along = hat(whole) - hat(nuisance)
    blocks = members @ members.T
    free = members.T @ np.diag(along - (along * blocks) @ (hat(whole) * blocks)) / (members.T @ along.diagonal())
    robust = np.sum((x * left @ members) ** 2 / free)
    spread = max(np.sum((x**2 @ members) ** 2 / free) - 1 / df, 0)
    robust_variance, robust_df = variance * robust / pooled, 1 / (spread + 1 / total_df)
    guards = [stats.f.logsf(explained / robust_variance, 1, robust_df)]

    unpooled = left @ left / n_free
    is_strong = explained > max(6.6 * unpooled, 2 * robust)
    if (is_strong or not saddlepoint) and robust / pooled - 1 <= 3 * np.sqrt(2 * spread):
        guards = [-np.inf]
    if is_strong and saddlepoint:
        g, t = unit(g), np.sqrt(explained / max(unpooled, robust)) / 1.25
        n_within = n - (1 if subjects is None else members.shape[1])
        r = t / np.sqrt(t**2 + n_within - 1) if t**2 > 6.6 else 0.0
        if subjects is None:
            squares = np.sum((x * g) ** 2 / (1 - hat(nuisance).diagonal())) * (1 - 1 / n)
            guards.append(free_tail(x, g, np.ones(n), x @ g / np.sqrt(squares), r))
        else:
            squares = np.sum((x * g @ members) ** 2) * n_within / (n_free + k)
            guards.append(within_tail(x, g, np.ones(n), subjects, x @ g / np.sqrt(squares), r))
    guard = stats.chi2.logsf(stats.chi2.isf(np.exp(max(guards)), 1), k)
    margins = stats.t.isf(0.025, [total_df, robust_df]) * np.sqrt([variance, robust_variance])
    unit_error = 1 / np.linalg.norm(residuals(whole[:, -1:].T, whole[:, :-1]))
    return max(stats.f.logsf(explained / k / variance, k, total_df), guard), margins.max() * unit_error


@pytest.mark.parametrize("within", [False, True])
def test_a_test_that_stands_alone_is_the_weakest_of_three(within):
    rng, n = np.random.default_rng(2), 60
    age, tested = rng.normal(size=n), np.array([np.arange(n) % 3 == 0], float)
    subjects = np.arange(0, n + 1, 3) if within else None
    noise = rng.normal(size=(12, n)) * np.where(tested[0], np.resize([1, 1, 8], 12)[:, None], 1)
    y = noise + np.outer(np.linspace(0, 1.6, 12) * np.resize([1, -1, 6], 12), tested[0]) + age
    y[::5, 7] = np.nan
    model = model_of(tested, [age], () if subjects is None else subjects, float(within))
    fit = least_squares(model, y, sandwich=True)
    add_permutation_tails(model, y, fit)
    found = Analytic(model, calibrated=True).test(fit, Prior(np.full(12, 4.0), np.full(12, 1.5)))
    for own, log_p, margin in zip(y, *found, strict=True):
        seen = ~np.isnan(own)
        bounds = None if subjects is None else np.r_[0, seen.cumsum()][subjects]
        expected = stand_alone_test(own[seen], sm.add_constant(age)[seen], tested.T[seen], bounds, prior=(4, 1.5))
        assert_allclose([log_p, margin], expected, rtol=5e-4)


@pytest.mark.parametrize("n", [70, 71])
def test_eqtm_confirms_small_p_values_by_normal_scores(n):
    rng = np.random.default_rng(0)
    tumour = np.arange(n) < 25
    nuisance, noise = sm.add_constant(tumour * 1.0), np.where(tumour, 2.5, 1)[:, None]
    m = 0.3 * noise * rng.standard_t(5, (n, 10))
    # Ties make the scores of these two far from normal.
    m[:, :2] = 2.0 * (rng.random((n, 2)) < 0.2)
    expression = noise * rng.normal(size=(n, 2)) + m @ rng.choice([-0.5, 0.7], (10, 2))
    table = pairs(joined(m, expression, tumour=tumour), covariates="tumour")
    assert (table["pvalue"] < 0.05).sum() >= 3
    for pair in table.itertuples():
        x, y = m[:, int(pair.probe_id[2:])], expression[:, int(pair.gene_id[4:])]
        fit = sm.OLS(y, np.c_[nuisance, x]).fit()
        expected = fit.pvalues[-1]
        if expected < 0.05:
            left = residuals(x[None], nuisance)[0]
            sds = (hat(nuisance) @ np.abs(left) / np.abs(left).mean()).clip(0.1)
            ranks = stats.rankdata(np.round(left / sds, 9))
            scores = residuals(special.ndtri((ranks[None] - 3 / 8) / (n + 1 / 4)), nuisance)[0]
            irregular = abs(stats.skew(scores)) > 0.5 or stats.kurtosis(scores, fisher=False) > 4.5
            squares = residuals(y[None], nuisance)[0] ** 2
            share = min(np.mean(sds**2) * np.mean(squares) / np.mean(sds**2 * squares), 1)
            log_p, _ = stand_alone_test(y, nuisance, (scores * sds)[:, None], df_share=share, saddlepoint=irregular)
            expected = max(expected, np.exp(log_p))
        assert pair.pvalue == pytest.approx(expected, rel=1e-4)


def test_the_vectorised_exponential_and_logarithm_are_good_to_rounding():
    values = np.geomspace(1e-30, 1e30, 2001)
    assert_allclose(cube_roots(np.r_[values, 0, -1, np.nan]), np.r_[np.cbrt(values), 0, 0, np.nan], rtol=2e-14)
    betas = np.linspace(0.001, 0.999, 2000)[None]
    assert_allclose(m_values(betas), np.log2(betas / (1 - betas)), rtol=2e-15)
