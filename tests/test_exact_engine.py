"""The permutation engine in every kind of design, against its formulas in plain numpy."""

from math import comb, factorial

import numpy as np
import plain
import pytest
from helpers import from_m_values, m_values, result
from numpy.testing import assert_allclose
from plain import Permuted, hat, model_of, residuals, unit
from scipy import linalg, special, stats
from sections import Sections

import dmrkit as dk
from dmrkit._inference.calibrate import default_correction, enough_permutations, usable_arrangements
from dmrkit._inference.consensus import probe_correlations
from dmrkit._inference.linear import fitted_slopes
from dmrkit._inference.moderation import moment_prior
from dmrkit._inference.null import Null, Resolution
from dmrkit._inference.permutations import permuted_terms
from dmrkit._inference.sums import standardise

N, N_PERMS = 30, 70
AGE = np.random.default_rng(4).normal(size=N)
CASE = np.arange(N) % 3 == 0
LEVEL = np.arange(N) % 7 // 3
UNEVEN = np.r_[0:12:3, 12:24:2, 24:31]
DESIGNS = {
    "two groups": model_of(CASE, [AGE + CASE]),
    "three levels": model_of([LEVEL == 1, LEVEL == 2], [AGE]),
    "within subjects": model_of(CASE, [AGE], np.arange(0, N + 1, 3), 1.0),
    "within and between subjects": model_of(CASE, [AGE], UNEVEN, 0.4),
    "three levels and subjects": model_of([LEVEL == 1, LEVEL == 2], [], UNEVEN, 0.4),
}


def awkward_values(model):
    """Return skewed values. Their noise grows with age and, in a third, with the term. A few have effects or gaps."""
    rng = np.random.default_rng(1)
    term = model.columns[-1] > 0
    noise = (rng.gamma(4, size=(120, N)) - 4) / 2 * np.exp(0.3 * AGE)
    noise[::3] *= np.where(term, 3, 1)
    noise[1::10] += np.outer(np.linspace(-5, 5, 12), term)
    noise[np.arange(0, 120, 7), rng.integers(N, size=18)] = np.nan
    return 0.15 * np.sqrt(5 / rng.chisquare(5, (120, 1))) * noise


def membership(model):
    """Return samples x subjects of 0 and 1."""
    sizes = np.diff(model.subjects) if len(model.subjects) else np.ones(N, int)
    return np.repeat(np.eye(len(sizes)), sizes, axis=0)


def sample_weights(y, design, k):
    """Return the roots of the weights, and the log variances before they are shrunk."""
    n_columns = design.shape[1]
    e = residuals(y, design)
    n_seen = np.sum(~np.isnan(y), axis=0)
    trust = (1 - hat(design).diagonal()) * np.sqrt(n_seen)
    trust /= trust.max()
    basis = np.linalg.qr(design * trust[:, None])[0]
    logs = np.zeros(N)
    for _ in range(4):
        scaled = design * np.exp(-logs / 2)[:, None]
        squares = unit(residuals(e * np.exp(-logs / 2), scaled)) ** 2
        response = trust * (np.log(squares.sum(axis=0) / n_seen / (1 - hat(scaled).diagonal())) + logs)
        b = basis.T @ response
        logs = basis[:, 1:] @ b[1:] / trust
    variance = max(np.sum((response - basis @ b) ** 2) / (N - n_columns), 2 / len(y))
    for part in (b[1:-k], b[-k:]):
        if len(part):
            part *= max(1 - variance * stats.chi2.isf(0.25, len(part)) / (part @ part), 0)
    b[1:-k] *= 1 - (n_columns / (N - n_columns)) ** 2
    roots = np.exp(-basis[:, 1:] @ b[1:] / trust / 2)
    return roots / np.sqrt(np.mean(roots**2)), logs


def whitened(model, roots, seen):
    """Return the matrix that weighs and decorrelates the samples that are seen, and their weighted nuisance terms."""
    members = membership(model)[seen]
    nuisance = model.columns[: -model.n_tested].T[seen]
    correlation = model.correlation
    if correlation == 1:
        return np.diag(roots[seen]), roots[seen, None] * np.c_[nuisance, members]
    values, vectors = np.linalg.eigh(np.eye(seen.sum()) + correlation / (1 - correlation) * members @ members.T)
    matrix = vectors / np.sqrt(values) @ vectors.T * roots[seen]
    return matrix, matrix @ nuisance


def fits(model, roots, y):
    """Return the residuals given the nuisance terms, and each probe's unexplained sum of squares, df and unit error."""
    reduced, rest = np.zeros(y.shape), np.empty((3, len(y)))
    for seen in np.unique(~np.isnan(y), axis=0):
        rows = np.flatnonzero(np.all(~np.isnan(y) == seen, axis=1))
        matrix, nuisance = whitened(model, roots, seen)
        whole = np.c_[nuisance, matrix @ model.columns[-model.n_tested :].T[seen]]
        values = y[rows][:, seen] @ matrix.T
        reduced[np.ix_(rows, seen)] = residuals(values, nuisance)
        rest[0, rows] = np.sum(residuals(values, whole) ** 2, axis=1)
        rest[1, rows] = seen.sum() - np.linalg.matrix_rank(whole, tol=1e-8)
        rest[2, rows] = 1 / np.linalg.norm(residuals(whole[:, -1:].T, whole[:, :-1]))
    return reduced, *rest


@pytest.mark.parametrize("name", DESIGNS)
def test_every_z_follows_the_formulas(name):
    model = DESIGNS[name]
    k, y, members = model.n_tested, awkward_values(model), membership(model)
    found = Permuted(model, y, N_PERMS)
    roots, logs = sample_weights(y, model.columns.T, k)
    assert_allclose(found.engine.model.root_weights, roots)
    of_terms = np.linalg.lstsq(model.columns.T, logs)[0][-k:] @ model.columns[-k:]
    assert abs(np.log(found.sd_ratio)) == pytest.approx(np.ptp(of_terms) / 2)

    reduced, unexplained, df, unit_error = fits(model, roots, y)
    total, u = np.sum(reduced**2, axis=1), unit(reduced)
    d0, s0_squared = plain.limma_prior(unexplained / df, df)
    assert_allclose(found.scores.residuals, reduced, atol=1e-10)
    assert_allclose(
        found.scores.scaled, reduced * np.sqrt((df + d0 + k / 2 - 1) / (total + d0 * s0_squared))[:, None], atol=1e-8
    )

    # Indices: j for probes, b for draws, k for terms, i for samples.
    t = permuted_terms(found.engine.model, N_PERMS, 0).each
    t = t[np.r_[True, np.sum((t[1:] @ t[0].T) ** 2, axis=(1, 2)) < k - 1e-9]]
    free = 1 - hat(whitened(model, roots, np.ones(N, bool))[1]).diagonal()
    missing = np.abs(u) < 1e-9
    gap = (df.max() - df) / (missing @ free).clip(1e-9)
    expected = Sections(u, t, members, free, missing, gap, df, d0, d0 * s0_squared / total, 1 - unexplained / total)
    assert expected.allowance.max() > 0.003
    assert expected.weakened.any()
    # The engine rounds its vectors to multiples of 1 / 4096.
    assert_allclose(np.abs(found.z), expected.z, atol=0.006 if k == 1 else 0.02)

    if k == 1:
        variance = (unexplained + d0 * s0_squared) / (df + d0) * expected.ratio[:, 0, 0]
        critical = stats.t.isf(0.025, 1 / (1 / (df + d0) + expected.allowance))
        assert_allclose(found.scores.margin, critical * unit_error * np.sqrt(variance), rtol=0.01)


@pytest.mark.parametrize("name", DESIGNS)
def test_permutations_follow_the_ranks_of_noise_that_the_covariates_have_left(name):
    model = DESIGNS[name]
    k, members = model.n_tested, unit(membership(model).T)
    found = permuted_terms(model, 5, 3).each
    matrix, nuisance = whitened(model, np.ones(N), np.ones(N, bool))
    covariates = model.columns[:-k].T

    def orthonormal(rows):
        rows = residuals(rows, nuisance)
        return linalg.solve_triangular(np.linalg.cholesky(rows @ rows.T), rows, lower=True)

    observed = plain.directions(orthonormal(model.columns[-k:] @ matrix.T))
    assert_allclose(found[0], observed, atol=1e-9)
    leverage = np.sum(observed**2, axis=0)
    noise = np.random.default_rng(3).normal(size=(5, N)) * np.sqrt((hat(covariates) @ leverage).clip(k / N / 10))
    between = observed @ members.T
    within = observed - between @ members
    # Any fixed combination of the terms would do to order the subjects by.
    guide = observed @ np.random.default_rng(0).normal(size=N) @ observed
    ordered = between[:, np.argsort(np.round(members @ guide, 9), kind="stable")]
    for terms, own in zip(found[1:], noise, strict=True):
        # Where each subject has an intercept, only what varies within subjects is fitted.
        fitted = residuals(covariates.T, members.T).T if model.correlation == 1 else nuisance
        own = own - hat(fitted) @ own
        agreement = membership(model).T @ (own * (guide - guide @ members.T @ members))
        dealt = ordered[:, np.argsort(np.argsort(members @ own))] @ members
        assert_allclose(terms, orthonormal(dealt + within * (membership(model) @ np.sign(agreement))), atol=1e-8)


@pytest.mark.parametrize(
    ("n_runs", "n_terms", "resolution", "n_places", "tail"),
    [
        (40, 1, (1, 0.0), None, "nominal"),
        (9, 1, (2, 1.0), None, "nominal"),
        (90, 3, (1, 0.02), None, "nominal"),
        (1500, 1, (1, 0.0), 50, "free"),
        (40, 1, (3, 0.3), 500, "none"),
    ],
)
@pytest.mark.parametrize("width", [0.8, 1.3])
def test_error_rates_follow_from_the_permuted_statistics(n_runs, n_terms, resolution, n_places, tail, width):
    rng = np.random.default_rng(0)
    n_rows = 30 if n_runs < 1000 else 4
    permuted = width * np.sqrt(rng.chisquare(n_terms, (n_rows, n_runs)))
    permuted[0, :6] += 3 + np.arange(6) / 7
    observed = np.linspace(0.01, 11, n_rows if n_places is None else 45)
    # Within the bin of the largest permuted statistic, and just beyond it.
    observed[-2:] = (np.floor(permuted.max() / plain.BIN) + np.array([0.3, 1.2])) * plain.BIN
    null = Null.empty(n_runs, Resolution(*resolution), n_terms)
    null.add(permuted, np.arange(n_runs))
    found = null.p_values(np.r_[np.nan, observed], "fdr_bh", n_places, tail_fit=tail)
    options = {"repeats": resolution[0], "exhausted": resolution[1], "n_terms": n_terms, "tail": tail}
    expected = plain.error_rates(observed, list(permuted.T), n_places, **options)
    assert_allclose(np.c_[np.exp(found.log_p), found.fwer, found.fdr], np.r_[np.full((1, 3), np.nan), expected])
    assert found.n_tests == max(n_rows, len(observed))
    assert null.quantile(0.9) == pytest.approx(np.quantile(permuted, 0.9, method="inverted_cdf"), abs=plain.BIN / 2)


@pytest.mark.parametrize("reach", [1, 3])
def test_of_linked_statistics_only_the_peaks_count(reach):
    rng = np.random.default_rng(0)
    permuted, linked = rng.normal(size=(60, 20)), rng.random(59) < 0.8
    null = Null.empty(20, Resolution(1, 0.0))
    null.add(permuted, np.arange(20), linked, -0.5, reach)
    observed = np.linspace(-1, 4, 60)
    found = null.p_values(observed, "fdr_bh")
    expected = plain.error_rates(observed, plain.peaks(permuted, linked, reach, -0.5))
    assert_allclose(np.c_[np.exp(found.log_p), found.fwer, found.fdr], expected)


@pytest.mark.parametrize("repeats", [1, 2])
def test_sums_are_judged_by_the_other_permutations(repeats):
    sums = np.random.default_rng(0).chisquare(np.linspace(0.5, 20, 30)[:, None], (30, 13)) * 3
    sums[:, 7:] = sums[:, 1:7] if repeats == 2 else sums[:, 7:]
    expected = plain.standardised(sums, repeats)
    null = Null.empty(12, Resolution(repeats, 1.0))
    assert_allclose(standardise(sums, null), expected[:, 0])
    assert_allclose(null.best, expected[:, 1:].max(axis=0))


@pytest.mark.parametrize("name", ["two groups", "three levels", "within subjects"])
def test_ewas_reports_the_engines_tests(name):
    model = DESIGNS[name]
    variables = {"x": LEVEL.astype(str) if model.n_tested > 1 else CASE, "age": model.columns[1]}
    study = from_m_values(awkward_values(model).T, **variables, donor=np.arange(N) // 3)
    subject = "donor" if len(model.subjects) else None
    table = result(study, "ewas", "x", covariates="age", subject=subject, n_perms=N_PERMS)
    y = np.ascontiguousarray(m_values(study).T)
    found = Permuted(model, y, N_PERMS)
    z = np.abs(found.z)
    repeats, exhausted = found.engine.resolution
    options = {"repeats": repeats, "exhausted": exhausted, "n_terms": model.n_tested}
    weights = plain.hypothesis_weights(y, usable_arrangements(model))
    assert_allclose(table["hypothesis_weight"], weights)
    plain.assert_rates(table, plain.single_rates(z, weights, **options))
    if model.n_tested == 1:
        # The interval is around the plain estimate, and holds that of the weighted one.
        plain.assert_margins(table, found.scores.margin + np.abs(table["estimate"] - found.scores.fit.estimate[:, 0]))


@pytest.mark.parametrize(
    ("labels", "n_arrangements"), [("aaabbbb", comb(7, 3)), ("aabbcc", 90), ("01234", factorial(5))]
)
def test_a_small_design_has_all_its_arrangements(labels, n_arrangements):
    x = np.array(list(labels))
    study = from_m_values(
        np.random.default_rng(0).normal(size=(len(x), 20)), x=x if labels.isalpha() else 1.5 ** x.astype(int)
    )
    dk.tl.ewas(study, "x")
    assert study.uns["ewas"]["params"]["n_arrangements"] == n_arrangements


@pytest.mark.parametrize(
    "sizes", [(2, 9, 9), (2, 30, 30), (2, 40, 40), (3, 9, 9), (3, 12, 12), (3, 20, 20, 20), (4, 9, 9)]
)
def test_the_smallest_of_several_levels_decides_the_default_error_rate(sizes):
    levels = np.repeat(np.eye(len(sizes)), sizes, axis=1)
    smallest_p = stats.chi2.sf(stats.chi2.isf(1 / comb(sum(sizes), sizes[0]), 1), len(sizes) - 1)
    assert default_correction(model_of(levels[1:])) == ("fdr_bh" if smallest_p >= 1 / 256 else "bonferroni")


def test_more_tests_need_fewer_permutations():
    assert [enough_permutations(n) for n in (0, 20_000, 40_000, 40_001, 100_000, 10**6)] == [
        999,
        999,
        500,
        499,
        200,
        199,
    ]


@pytest.mark.parametrize("name", DESIGNS)
def test_slopes_are_those_of_generalised_least_squares(name):
    roots = np.linspace(0.5, 2, N)
    model = DESIGNS[name]._replace(root_weights=roots)
    y = awkward_values(model)[:9]
    for values, slopes in zip(y, fitted_slopes(model, y), strict=True):
        seen = ~np.isnan(values)
        matrix, nuisance = whitened(model, roots, seen)
        design = np.c_[nuisance, matrix @ model.columns[-model.n_tested :].T[seen]]
        assert_allclose(slopes, np.linalg.lstsq(design, matrix @ values[seen], rcond=1e-10)[0][-model.n_tested :])


@pytest.mark.parametrize("name", ["within subjects", "within and between subjects"])
def test_a_probes_correlation_within_subjects_has_the_largest_restricted_likelihood(name):
    model = DESIGNS[name]
    rng, members, design = np.random.default_rng(0), membership(model), model.columns.T
    y = rng.normal(size=(12, N)) + np.c_[np.linspace(0.3, 2, 12)] * rng.normal(size=(12, members.shape[1])) @ members.T
    contrasts = linalg.null_space(design.T)
    shared, axes = np.linalg.eigh(contrasts.T @ members @ members.T @ contrasts)
    grid = np.linspace(-0.4, 0.99, 1391)
    variances = 1 + np.outer(grid, shared - 1)
    loss = len(shared) * np.log((y @ contrasts @ axes) ** 2 @ (1 / variances.T)) + np.log(variances).sum(axis=1)
    assert_allclose(probe_correlations(model, y), grid[loss.argmin(axis=1)], atol=0.001)


@pytest.mark.parametrize(("n_probes", "n_knots"), [(2, 1), (3, 2), (5, 2), (6, 3), (29, 3), (30, 4)])
def test_the_trend_of_the_prior_has_limmas_number_of_knots(n_probes, n_knots):
    level, variance = np.linspace(-1, 2, n_probes) ** 3, np.exp(2 * np.resize([1, -1, 0.5, -1, 0.8], n_probes))
    knots = np.quantile(level, np.linspace(0, 1, n_knots))
    # The truncated powers that span the natural cubic splines.
    cubes = [
        ((level - knot).clip(0) ** 3 - (level - knots[-1]).clip(0) ** 3) / (knots[-1] - knot) for knot in knots[:-1]
    ]
    basis = np.column_stack([np.ones(n_probes), level, *(cube - cubes[-1] for cube in cubes[:-1])])[:, :n_knots]
    logs = np.log(variance) - special.digamma(5) + np.log(5)
    fitted = hat(basis) @ logs
    d0, prior_variance = moment_prior(variance, np.full(n_probes, 10.0), level)
    spread = np.sum((logs - fitted) ** 2) / (n_probes - n_knots)
    assert special.polygamma(1, d0 / 2) + special.polygamma(1, 5) == pytest.approx(spread)
    assert_allclose(prior_variance, np.exp(fitted + special.digamma(d0 / 2)) / (d0 / 2))


@pytest.mark.parametrize(
    ("sizes", "n_covariates", "is_known"),
    [
        ([2, 2, 1], 1, True),
        ([2, 2, 1], 2, False),
        ([2, 2, 1, 1, 1], 1, True),
        ([2, 1, 1, 1, 1], 1, False),
        ([7], 1, False),
        ([3, 4], 1, True),
    ],
)
def test_a_correlation_within_subjects_needs_two_subjects_and_two_repeats(sizes, n_covariates, is_known):
    values = np.random.default_rng(0).normal(size=(4, sum(sizes)))
    model = model_of(values[0], values[1:n_covariates], np.r_[0, np.cumsum(sizes)], 0.5)
    assert np.isfinite(probe_correlations(model, values[-1:])).item() == is_known


@pytest.mark.parametrize(("n_terms", "limit"), [(1, stats.norm.isf(0.005)), (1, 2.0049), (3, 3.3333)])
def test_statistics_that_tie_are_all_counted(n_terms, limit):
    permuted = np.sqrt(np.random.default_rng(0).chisquare(n_terms, (100, 99)))
    permuted[:3] = limit
    null = Null.empty(99, Resolution(1, 0.0), n_terms)
    null.add(permuted, np.arange(99))
    p = np.exp(null.p_values(np.full(100, limit), "fdr_bh").log_p)
    assert_allclose(p, (np.sum(permuted >= limit) + 1) / (permuted.size + 1), rtol=0.01)
