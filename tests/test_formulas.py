"""The default test of single probes, written again in plain numpy from docs/formulas.md."""

from itertools import combinations

import numpy as np
import pytest
from helpers import from_m_values
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import dmrkit as dk


def residuals(values, design):
    """Return rows of residuals, each from its own samples, and zero where a value is missing."""
    out = np.zeros(values.shape)
    for row, own in zip(out, values, strict=True):
        seen = ~np.isnan(own)
        row[seen] = own[seen] - design[seen] @ np.linalg.lstsq(design[seen], own[seen])[0]
    return out


def leverages(design):
    return np.sum(np.linalg.qr(design)[0] ** 2, axis=1)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def sample_weights(y, design):
    n, k = design.shape
    e, s = residuals(y, design), np.sum(~np.isnan(y), axis=0)
    a = (1 - leverages(design)) * np.sqrt(s)
    a /= a.max()
    basis = np.linalg.qr(design * a[:, None])[0]
    f = np.zeros(n)
    for _ in range(4):
        scaled = design * np.exp(-f / 2)[:, None]
        r = residuals(e * np.exp(-f / 2), scaled)
        v = np.sum(unit(r) ** 2, axis=0) / (s * (1 - leverages(scaled)))
        response = a * (np.log(v) + f)
        b = basis.T @ response
        f = (basis[:, 1:] @ b[1:] / a).clip(-6, 6)
    variance = max(np.sum((response - basis @ b) ** 2) / (n - k), 0.01 + 2 / len(y))
    for part in (b[1:-1], b[-1:]):
        if len(part):
            part *= max(1 - variance * stats.chi2.isf(0.25, len(part)) / (part @ part), 0)
    b[1:-1] *= max(1 - (k / (n - k)) ** 2, 0)
    return np.exp(-(basis[:, 1:] @ b[1:] / a).clip(-6, 6))


def limma_prior(variance, df):
    logs = np.log(variance) - special.digamma(df / 2) + np.log(df / 2)
    excess = logs.var(ddof=1) - special.polygamma(1, df / 2).mean()
    d0 = optimize.brentq(lambda d: special.polygamma(1, d / 2) - excess, 0.01, 1e6)
    return d0, np.exp(logs.mean() + special.digamma(d0 / 2) - np.log(d0 / 2))


def all_draws(t0, z):
    """Without covariates, the draws are all ways to place the smaller group."""
    cases = t0 > 0
    dealt = np.full((special.comb(len(t0), cases.sum(), exact=True), len(t0)), t0.min())
    for row, chosen in zip(dealt, combinations(range(len(t0)), cases.sum()), strict=True):
        row[list(chosen)] = t0.max()
    return unit(residuals(dealt, z))


def random_draws(t0, z):
    variance = (z @ np.linalg.lstsq(z, t0**2)[0]).clip(0.1 / len(t0))
    noise = residuals(np.random.default_rng(5).normal(0, np.sqrt(variance), (999, len(t0))), z)
    return unit(residuals(np.sort(t0)[noise.argsort().argsort()], z))


def statistics(y, design, draw):
    """Return probes x draws of z, the observed first, and the number of draws that repeat it."""
    n, k = design.shape
    root = np.sqrt(sample_weights(y, design))
    y, design = y * root, design * root[:, None]
    z, missing = design[:, :-1], np.isnan(y)
    reduced, unexplained = residuals(y, z), np.sum(residuals(y, design) ** 2, axis=1)
    total, u, d = np.sum(reduced**2, axis=1), unit(reduced), n - missing.sum(axis=1) - k
    d0, s0_squared = limma_prior(unexplained / d, d)

    t0 = unit(residuals(design[:, -1:].T, z))[0]
    others = draw(t0, z)
    repeats = (others @ t0) ** 2 > 1 - 1e-9
    t = np.vstack([t0, others[~repeats]])
    c = u @ t.T
    g = missing.sum(axis=1) / (missing @ (1 - leverages(z))).clip(1e-9)
    r2 = c**2 / (1 - g[:, None] * (missing @ t.T**2)).clip(0.1)

    errors = t * (u[:, None] - t * (r2 / c)[:, :, None]) * ~missing[:, None]
    inflation = 1 / (1 - t**2).clip(0.05)
    robust = np.sum(inflation * errors**2, axis=2)
    rho = r2 / c**2 * d[:, None] * robust / (1 - r2).clip(0.001)
    gamma = np.sum(inflation * errors**3, axis=2) / robust**1.5
    rho /= np.median(rho.mean(axis=0))
    genome = (len(y) * rho.mean(axis=0) + 20) / (len(y) + 20)

    kappa = np.sum(t**4, axis=1) - 1 / (2 * n)
    above = (np.log(rho) - np.median(np.log(rho), axis=0)).clip(0)
    spread = (2 * np.mean(above**2, axis=0) / (kappa / kappa[0]))[:65]
    skewness = np.mean(gamma**2, axis=0) / (kappa / kappa[0])
    more_spread, more_skewness = (max(own[0] - np.quantile(own[1:], 0.8), 0) for own in (spread, skewness))
    chance = np.median(spread[1:])
    weight = more_spread / (more_spread + chance)
    log_allowance = 1.6 * weight * chance / (chance + 0.13) + 3.5 * more_skewness / np.sqrt(more_skewness + 0.01)
    ratio = np.tile(genome, (len(y), 1))
    ratio[:, 0] *= np.exp(log_allowance) * (1 + weight * (rho[:, 0] / genome[0] - 1).clip(0))

    r2[:, 0] = 1 - unexplained / total

    def deviate(ratio):
        left = (1 - r2).clip(0) + (d0 * s0_squared / total)[:, None]
        return np.sqrt((d + d0 - 0.5)[:, None] * np.log1p(r2 / (ratio * left)))

    nu = 1 / np.sum(t**4, axis=1)
    own = genome + (rho - genome) * nu / (nu + 30)
    weakened = (deviate(ratio) > 2.576) & (own > ratio)
    return np.where(weakened, deviate(own).clip(2.576), deviate(ratio)), max(repeats.sum(), 1)


def error_rates(z, r, exhausted):
    observed, permuted = z[:, 0], np.sort(z[:, 1:], axis=None)
    m, n_perms, total = len(z), z.shape[1] - 1, len(permuted)

    def count(value):
        return total - np.searchsorted(permuted, value)

    def tail(value):
        return 2 * stats.norm.sf(value)

    few = max(10, 0.2 * n_perms)
    z1, z2 = (permuted[-int(np.ceil(min(reached, total / 10)))] for reached in (few, 10 * few))
    theta = min(stats.norm.isf(count(z2) / total / 2) / (0.985 * z2), 1)
    p, p1 = ((count(value) + r) / (total + r) for value in (observed, z1))
    strays = min(0.003 * n_perms, 10 / 3)
    far = np.max(
        [p1 * tail(theta * observed) / tail(theta * z1), tail(observed), (count(observed) - strays) / total], 0
    )
    p = np.where(observed > z1, far.clip(max=p1), p)

    fdr = (stats.false_discovery_control(p) * (1 + 3 * exhausted * r / n_perms)).clip(max=1)
    best = z[:, 1:].max(axis=0)
    n_reaching = np.sum(best >= observed[:, None], axis=1)
    fwer = (n_reaching + r) / (n_perms + r)
    fall = np.minimum(tail(theta * observed) / tail(theta * best.max()), m * p / fwer).clip(exhausted, 1)
    return p, fdr, np.where((n_reaching == 0) & (observed > z1), fwer * fall, fwer)


def awkward_values(case, n_probes, rng):
    """Return skewed values, of which a third are noisier in cases, a tenth have effects, and a few are missing."""
    sds = 0.3 * np.sqrt(5 / rng.chisquare(5, (n_probes, 1)))
    noise = (rng.gamma(4, size=(n_probes, len(case))) - 4) / 2
    noise[::3] *= np.where(case, 2.5, 1)
    values = sds * (noise + np.outer(rng.uniform(0, 8, n_probes) * (np.arange(n_probes) % 10 == 1), case))
    gappy = np.arange(0, n_probes, 7)
    values[gappy, rng.integers(len(case), size=len(gappy))] = np.nan
    return values.clip(-9, 9)


@pytest.mark.parametrize("seed", range(3))
def test_ewas_agrees_where_every_permutation_is_used(seed):
    case = np.arange(8) < 3
    y = awkward_values(case, 900, np.random.default_rng(seed))
    dk.tl.ewas(study := from_m_values(y.T, case=case), "case")
    expected = error_rates(*statistics(y, np.c_[np.ones(8), case - case.mean()], all_draws), exhausted=1)
    # dmrkit counts in bins, and multiplies in single precision.
    for column, values in zip(("pvalue", "fdr"), expected, strict=False):
        assert_allclose(np.log(study.varm["ewas"][column]), np.log(values), rtol=0.01, atol=0.04)
    assert np.mean(np.isclose(study.varm["ewas"]["fwer"], expected[2])) > 0.98


def test_ewas_agrees_within_the_error_of_random_permutations():
    rng = np.random.default_rng(0)
    case = np.arange(30) < 10
    age = rng.normal(size=30) + case
    y = awkward_values(case, 400, rng) + 0.2 * age
    dk.tl.ewas(study := from_m_values(y.T, case=case, age=age), "case", covariates="age")
    design = np.c_[np.ones(30), age - age.mean(), case - case.mean()]
    expected = error_rates(*statistics(y, design, random_draws), exhausted=0)
    for column, values in zip(("pvalue", "fdr", "fwer"), expected, strict=True):
        assert_allclose(np.log(study.varm["ewas"][column]), np.log(values), rtol=0.06, atol=0.3)
