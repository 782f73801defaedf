"""The default test of single probes, written again in plain numpy from docs/formulas.md.

Sections 4 and 5 are in sections.py, and section 6 is in plain.py. Neither uses dmrkit for that.
"""

from itertools import permutations, product
from typing import NamedTuple

import numpy as np
import plain
import pytest
from helpers import from_m_values
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sections import Sections

import dmrkit as dk
from dmrkit._inference import engine as engine_module
from dmrkit._tuning import engine as tuning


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


def sample_weights(y, design, n_terms):
    n, k = design.shape
    e = residuals(y, design)
    s = np.sum(~np.isnan(y), axis=0)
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
        f = (basis[:, 1:] @ b[1:] / a).clip(-6 * a, 6)
    variance = max(np.sum((response - basis @ b) ** 2) / (n - k), 2 / len(y))
    for part in (b[1:-n_terms], b[-n_terms:]):
        if len(part):
            part *= max(1 - variance * stats.chi2.isf(0.25, len(part)) / (part @ part), 0)
    b[1:-n_terms] *= max(1 - (k / (n - k)) ** 2, 0)
    return np.exp(-(basis[:, 1:] @ b[1:] / a).clip(-6 * a, 6))


def limma_prior(variance, df):
    logs = np.log(variance) - special.digamma(df / 2) + np.log(df / 2)
    excess = logs.var(ddof=1) - special.polygamma(1, df / 2).mean()
    d0 = optimize.brentq(lambda d: special.polygamma(1, d / 2) - excess, 0.01, 1e6)
    return d0, np.exp(logs.mean() + special.digamma(d0 / 2) - np.log(d0 / 2))


def orthonormal_given(terms, z):
    """Return draws x terms x samples, freed of the covariates and made orthonormal."""
    free = terms - terms @ np.linalg.pinv(z).T @ z.T
    return np.linalg.qr(free.mT)[0].mT


def all_draws(t0, z):
    """Without covariates, the draws are all distinct orders of the groups."""
    _, one_of_group, group = np.unique(t0.T.round(9), axis=0, return_index=True, return_inverse=True)
    orders = np.array(sorted(set(permutations(group.ravel().tolist()))))
    return orthonormal_given(t0.T[one_of_group][orders].mT, z)


def all_sign_flips(t0, z):
    """In pairs, the levels are zero, and each pair keeps or reverses its contrast."""
    signs = np.array(list(product([1, -1], repeat=t0.shape[1] // 2))).repeat(2, axis=1)
    return orthonormal_given(signs[:, None] * t0, z)


def random_draws(t0, z):
    (term,) = t0
    variance = (z @ np.linalg.lstsq(z, term**2)[0]).clip(0.1 / len(term))
    noise = residuals(np.random.default_rng(5).normal(0, np.sqrt(variance), (999, len(term))), z)
    return orthonormal_given(np.sort(term)[noise.argsort().argsort()][:, None], z)


def inverse_tail(p, n_terms=1):
    return np.sqrt(stats.chi2.isf(p, n_terms))


class Statistics(NamedTuple):
    """What sections 1 to 5 give."""

    z: np.ndarray
    """Probes x draws, the observed first."""
    hypothesis_weights: np.ndarray
    r: int
    n_terms: int
    weighted_estimate: np.ndarray
    weighted_margin: np.ndarray


def coefficients(y, design):
    """Return each probe's coefficient of the last column."""
    return np.array([np.linalg.lstsq(design[~np.isnan(row)], row[~np.isnan(row)])[0][-1] for row in y])


def statistics(y, design, draw, n_terms=1, subject=None, n_spreads=64, n_orders=np.inf):
    weights = plain.hypothesis_weights(y, n_orders)

    # Section 1.
    root = np.sqrt(sample_weights(y, design, n_terms))
    if subject is None:
        in_subject = np.eye(len(design))
    else:
        in_subject = np.eye(subject.max() + 1)[subject]
        design = np.c_[in_subject, design[:, 1:]]
    y = y * root
    design = design * root[:, None]
    n, k = design.shape

    # Section 2.
    z = design[:, :-n_terms]
    missing = np.isnan(y)
    reduced = residuals(y, z)
    total = np.sum(reduced**2, axis=1)
    u = unit(reduced)
    unexplained = np.sum(residuals(y, design) ** 2, axis=1)
    d = n - missing.sum(axis=1) - k
    d0, s0_squared = limma_prior(unexplained / d, d)

    # Section 3.
    t0 = plain.directions(orthonormal_given(design[:, -n_terms:].T, z))
    others = draw(t0, z)
    repeats = np.sum((others @ t0.T) ** 2, axis=(1, 2)) > n_terms - 1e-9
    t = np.concatenate([t0[None], others[~repeats]])
    r = max(repeats.sum(), 1)
    free = 1 - leverages(z)
    g = missing.sum(axis=1) / (missing @ free).clip(1e-9)

    # Sections 4 and 5.
    u, t = (np.rint(4096 * each) / 4096 for each in (u, t))
    found = Sections(
        u, t, in_subject, free, missing, g, d, d0, d0 * s0_squared / total, 1 - unexplained / total, n_spreads, r
    )

    # The weighted fit's part of section 7.
    length = np.linalg.norm(residuals(np.where(missing, np.nan, design[:, -1]), z), axis=1)
    critical = stats.t.ppf(0.975, 1 / (1 / (d + d0) + found.allowance[0]))
    margin = critical / length * np.sqrt(found.ratio[:, 0, 0] * (unexplained + d0 * s0_squared) / (d + d0))
    return Statistics(found.z, weights, r, n_terms, coefficients(y, design), margin)


def error_rates(found, exhausted):
    """Return the p-values, the FDR and the family-wise rate of section 6."""
    options = {"repeats": found.r, "exhausted": exhausted}
    p, fwer, fdr = plain.single_rates(found.z, found.hypothesis_weights, found.n_terms, **options).T
    return p, fdr, fwer


def half_widths(found, estimate, p):
    """Return H of section 7."""
    margin = np.abs(estimate - found.weighted_estimate) + found.weighted_margin
    agrees = (margin < np.abs(estimate)) == (p < 0.05)
    with np.errstate(divide="ignore"):
        return np.where(agrees, margin, 1.96 * np.abs(estimate) / inverse_tail(p))


def awkward_values(case, n_probes, rng):
    """Return skewed values, of which a third are noisier in cases, a tenth have effects, and a few are missing."""
    sds = 0.3 * np.sqrt(5 / rng.chisquare(5, (n_probes, 1)))
    noise = (rng.gamma(4, size=(n_probes, len(case))) - 4) / 2
    noise[::3] *= np.where(case, 2.5, 1)
    values = sds * (noise + np.outer(rng.uniform(0, 8, n_probes) * (np.arange(n_probes) % 10 == 1), case))
    gappy = np.arange(0, n_probes, 7)
    values[gappy, rng.integers(len(case), size=len(gappy))] = np.nan
    return values.clip(-9, 9)


def assert_same_error_rates(table, expected):
    # dmrkit counts in bins, and multiplies in single precision.
    p, fdr, fwer = expected
    assert_allclose(np.log(table["pvalue"]), np.log(p), rtol=0.01, atol=0.04)
    assert_allclose(np.log(table["fdr"]), np.log(fdr), rtol=0.01, atol=0.04)
    assert np.mean(np.isclose(table["fwer"], fwer)) > 0.98


@pytest.mark.parametrize("seed", range(3))
def test_ewas_agrees_where_every_permutation_is_used(seed):
    case = np.arange(8) < 3
    y = awkward_values(case, 900, np.random.default_rng(seed))
    dk.tl.ewas(study := from_m_values(y.T, case=case), "case")
    table = study.varm["ewas"]
    design = np.c_[np.ones(8), case - case.mean()]
    found = statistics(y, design, all_draws, n_orders=56)
    assert_same_error_rates(table, error_rates(found, exhausted=1))
    estimate = coefficients(y, design)
    margin = half_widths(found, estimate, table["pvalue"].to_numpy())
    # dmrkit takes a variance ratio from rounded vectors, which shows where the residuals are small.
    assert_allclose(table["ci_high"] - estimate, margin, rtol=0.02)
    assert_allclose(estimate - table["ci_low"], margin, rtol=0.02)
    assert np.median((table["ci_high"] - estimate) / margin) == pytest.approx(1, abs=0.002)


def test_ewas_agrees_in_pairs():
    rng = np.random.default_rng(0)
    case = np.arange(12) % 2 == 1
    pair = np.arange(12) // 2
    y = awkward_values(case, 500, rng)
    y = (np.nan_to_num(y) + rng.normal(0, 0.5, (len(y), 6))[:, pair]).clip(-9, 9)
    dk.tl.ewas(study := from_m_values(y.T, case=case, pair=pair.astype(str)), "case", subject="pair")
    found = statistics(y, np.c_[np.ones(12), case - case.mean()], all_sign_flips, subject=pair, n_orders=64)
    assert_same_error_rates(study.varm["ewas"], error_rates(found, exhausted=1))


def test_ewas_agrees_in_a_joint_test(monkeypatch):
    # The page leaves open which 64 permutations show the spread, so both sides take all 208.
    monkeypatch.setattr(tuning, "SPREAD_PERMUTATIONS", 208)
    monkeypatch.setattr(engine_module, "_BATCH_VECTORS", 2 * 208)
    level = np.array(list("aaabbcc"))
    y = awkward_values(level == "c", 500, np.random.default_rng(1))
    y = y[~np.isnan(y[:, level != "a"]).any(axis=1)]
    dk.tl.ewas(study := from_m_values(y.T, level=level), "level")
    design = np.c_[np.ones(7), level == "b", level == "c"]
    n_orders = 1 / stats.chi2.sf(stats.chi2.isf(1 / 21, 1), 2)
    found = statistics(y, design, all_draws, n_terms=2, n_spreads=208, n_orders=n_orders)
    assert_same_error_rates(study.varm["ewas"], error_rates(found, exhausted=1))


def test_ewas_agrees_within_the_error_of_random_permutations():
    rng = np.random.default_rng(0)
    case = np.arange(30) < 10
    age = rng.normal(size=30) + case
    y = awkward_values(case, 400, rng) + 0.2 * age
    dk.tl.ewas(study := from_m_values(y.T, case=case, age=age), "case", covariates="age", rng=3)
    design = np.c_[np.ones(30), age - age.mean(), case - case.mean()]
    expected = error_rates(statistics(y, design, random_draws), exhausted=0)
    for column, values in zip(("pvalue", "fdr", "fwer"), expected, strict=True):
        assert_allclose(np.log(study.varm["ewas"][column]), np.log(values), rtol=0.06, atol=0.3)
