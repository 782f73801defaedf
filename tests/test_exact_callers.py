"""Each region caller's default p-values, worked out in plain numpy from the z of every permutation."""

from itertools import combinations, groupby

import numpy as np
import plain
import pytest
from numpy.testing import assert_allclose
from plain import Genome, assert_rates, error_rates, peaks, runs_of, unit
from scipy import stats

import dmrkit as dk
from dmrkit._inference.linear import Prior
from dmrkit._inference.scores import Scores


@pytest.fixture(scope="module")
def genome():
    changes = {2: [1.8] * 4, 23: [-1.5] * 8, 50: [2, -2, 2], 80: [1.2] * 6, 118: [1.6] * 5, 137: [-2.2] * 4}
    return Genome(np.resize([12, 1, 3, 20, 8, 2, 9], 21), changes)


def by_draw(statistics, **options):
    """Return the error rates of tests x draws."""
    return error_rates(statistics[:, 0], list(statistics[:, 1:].T), **options)


def correlations(genome):
    units = unit(genome.permuted.scores.residuals)
    return units @ units.T


def distances(genome):
    return np.abs(genome.positions - genome.positions[:, None])


def linked(weights):
    """Say whether a window holds both each probe and the next."""
    return np.any((weights[:, :-1] > 0) & (weights[:, 1:] > 0), axis=0)


def one_sided(z):
    """Return the z whose upper tail is the two-sided p-value. It is interpolated in steps of 1 / 128."""
    grid = np.arange(0, 20, 1 / 128)
    return np.interp(np.abs(z), grid, stats.norm.isf(2 * stats.norm.sf(grid.clip(1 / 1024))))


def own_sums(weights, terms, chance, spans):
    """Return the sums of windows, in which the probes beyond the centre's region count for no more than ``chance``."""
    sums = weights @ terms
    for span in spans:
        limited = terms.clip(max=chance)
        limited[span] = terms[span]
        sums[span] = weights[span] @ limited
    return sums


def smoothed_rates(genome, spans, weights, terms, chance, deviate):
    variance = np.diag(weights @ correlations(genome) ** 2 @ weights.T)
    sums = np.c_[own_sums(weights, terms[:, 0], chance, spans), weights @ terms[:, 1:]]
    z = deviate(sums.T, weights.sum(axis=1), variance).T
    return error_rates(np.array([z[span, 0].max() for span in spans]), peaks(z[:, 1:], linked(weights)), len(z))


def stouffer(sums, _, variance):
    return sums / np.sqrt(variance)


def satterthwaite(sums, total, variance):
    return plain.cube_root_z(sums, total, total**2 / variance)


def gaussian(genome, sd):
    return np.exp(-((distances(genome) / sd) ** 2) / 2) * (distances(genome) <= 5 * sd)


def test_combp(genome):
    table, spans = genome.run(dk.tl.combp, max_lag=200, max_gap=150)
    weights = 1.0 * (distances(genome) <= 200)
    assert_rates(table, smoothed_rates(genome, spans, weights, one_sided(genome.permuted.z), 0, stouffer))


def test_dmrcate(genome):
    table, spans = genome.run(dk.tl.dmrcate, bandwidth=300, scaling=3)
    assert_rates(table, smoothed_rates(genome, spans, gaussian(genome, 100), genome.permuted.z**2, 1, satterthwaite))


def test_dmrcate_on_summary_statistics_mixes_over_the_correlations_that_a_cluster_may_have(genome):
    fits = stats.linregress(genome.x[:, None], genome.m.T)
    table = genome.study.var.iloc[:, :3].assign(p=fits.pvalue)
    summaries = dk.io.read_sumstats(table, genome="simulated")
    dk.tl.dmrcate(summaries, bandwidth=120, scaling=3)
    found = summaries.uns["dmrcate"]["regions"].sort_values("Start")
    spans = [slice(*ends) for ends in np.searchsorted(genome.positions, found[["Start", "End"]])]

    gap = genome.positions - genome.positions[:, None] - 1
    correlation = np.zeros(gap.shape)
    for low in range(1, 401, 50):
        left, right = np.nonzero((gap >= low) & (gap < low + 50))
        correlation[left, right] = correlation[right, left] = stats.spearmanr(fits.pvalue[left], fits.pvalue[right])[0]
    weights = gaussian(genome, 40)
    total, squares = weights.sum(axis=1), np.sum(weights**2, axis=1)
    pairs = total**2 - squares
    mean = (np.diag(weights @ correlation @ weights.T) / pairs.clip(1e-12)).clip(0.05, 0.95).round(2)
    cuts = np.r_[0, 0.05:1:0.1, 1][:, None]
    shares = np.diff(stats.beta.cdf(cuts, 3 * mean, 3 * (1 - mean)), axis=0)
    sums = own_sums(weights, stats.chi2.isf(fits.pvalue, 1), 1, spans)
    p = np.sum(shares * stats.norm.sf(satterthwaite(sums, total, squares + np.c_[0:1.01:0.1] * pairs)), axis=0)
    each = np.c_[p, (p * len(p)).clip(max=1), stats.false_discovery_control(p)]
    assert_rates(found, [each[span].min(axis=0) for span in spans])


def test_probe_lasso(genome):
    gaps = np.diff(genome.positions) - 1
    nearest = np.minimum(np.r_[np.inf, gaps], np.r_[gaps, np.inf])
    quantiles = np.quantile(nearest, np.arange(1, 1001) / 1000)
    radius = int(quantiles[np.abs(quantiles - 150).argmin()])
    table, spans = genome.run(dk.tl.probe_lasso, radius=150, min_cpgs=2, min_gap=100)
    offsets = genome.positions - genome.positions[:, None]
    weights = 1.0 * ((offsets >= -radius) & (offsets < radius))
    assert_rates(table, smoothed_rates(genome, spans, weights, one_sided(genome.permuted.z), 0, stouffer))


def test_sliding_window(genome):
    residuals, weights = genome.permuted.scores.residuals, 1.0 * (distances(genome) <= 250)
    sds = np.linalg.norm(residuals, axis=1)
    norms = np.maximum(np.linalg.norm(weights @ residuals, axis=1), np.sqrt(weights @ sds**2))
    z = np.abs(weights * sds @ genome.permuted.z) / norms[:, None]
    table, spans = genome.run(dk.tl.sliding_window)
    covered = weights[z[:, 0] > stats.norm.isf(0.005)].any(axis=0)
    assert np.array_equal(np.r_[*spans], np.flatnonzero(covered))
    observed = np.array([z[span, 0].max() for span in spans])
    assert_rates(table, error_rates(observed, peaks(z[:, 1:], linked(weights)), len(z)))


def bumps(heights, cutoff, positions):
    marks = zip(np.sign(heights) * (np.abs(heights) >= cutoff), np.diff(positions, prepend=0) > 500, strict=True)
    signs, starts = np.transpose(list(marks))
    labels = zip(signs, starts.cumsum(), strict=True)
    return [[j for j, _ in run] for (sign, _), run in groupby(enumerate(labels), lambda pair: pair[1]) if sign]


@pytest.mark.parametrize("cutoff", [None, 0.02])
def test_bumphunter(genome, cutoff):
    z, correlation = genome.permuted.z, correlations(genome)
    heights = z
    if cutoff:
        betas = np.ascontiguousarray(genome.study.X.T)
        of_betas = Scores.of(genome.permuted.engine, betas)
        heights = np.hstack([draws.slope for draws in of_betas.draws()])
        heights[:, 0] = np.linalg.lstsq(genome.model.columns.T, betas.T)[0][-1]

    def strengths(draw):
        runs = bumps(heights[:, draw], cutoff or stats.norm.isf(0.005), genome.positions)
        return np.array([abs(z[run, draw].sum()) / np.sqrt(max(correlation[run][:, run].sum(), 1)) for run in runs])

    observed, *null = map(strengths, range(z.shape[1]))
    table, _ = genome.run(dk.tl.bumphunter, cutoff=cutoff)
    assert_allclose(table["statistic"], np.sign(table["estimate"]) * observed, rtol=1e-6)
    assert_rates(table, error_rates(observed, null, len(z)))


def test_dmrff(genome):
    z, correlation = genome.permuted.z, correlations(genome) + 0.05 * np.eye(len(genome.m))

    def best(first, last, draw):
        runs = [slice(*ends) for ends in combinations(range(first, last + 1), 2)]
        weights = [np.linalg.inv(correlation[run, run]).sum(axis=0) for run in runs]
        return max(abs(own @ z[run, draw]) / np.sqrt(own.sum()) for own, run in zip(weights, runs, strict=True))

    def candidates(draw):
        marked = np.flatnonzero(np.abs(z[:, draw]) >= stats.norm.isf(0.025))
        joined = (np.diff(genome.positions[marked]) <= 500) & (np.diff(np.sign(z[marked, draw])) == 0)
        return np.array([best(marked[run][0], marked[run][-1] + 1, draw) for run in runs_of(joined) if len(marked)])

    table, spans = genome.run(dk.tl.dmrff)
    observed = np.array([best(span.start, span.stop, 0) for span in spans])
    null = [candidates(draw) for draw in range(1, z.shape[1])]
    assert_rates(table, error_rates(observed, null, len(z)))
    # An interval just reaches zero at the strength that one in twenty of the permuted candidates has.
    critical = np.quantile(np.concatenate(null), 0.95, method="inverted_cdf")
    plain.assert_margins(table, table["estimate"].abs() * critical / observed.clip(0.1), rtol=0.003)


def test_seqlm_judges_each_segment_by_the_weighted_sum_of_its_z(genome):
    # No permutation can join probes if a segment has only one.
    table, _ = genome.run(dk.tl.seqlm, max_cpgs=1)
    assert_rates(table, by_draw(np.abs(genome.permuted.z)))

    residuals, df = genome.permuted.scores.residuals, genome.n_samples - 3
    squares, clusters = np.sum(residuals**2, axis=1), runs_of(np.diff(genome.positions) <= 1000)
    fitted = np.hstack([draws.fitted for draws in genome.permuted.scores.draws()])
    n, draws = df + 2, np.arange(fitted.shape[1])
    lengths = np.ones(fitted.shape, int)
    for run in clusters:
        prior = n * np.mean(squares[run, None] - fitted[run] ** 2, axis=0) / df
        cost = {run.start: 0}
        for last in range(run.start + 1, run.stop + 1):
            options = []
            for size in range(1, min(6, last - run.start) + 1):
                rss = squares[last - size : last].sum() - fitted[last - size : last].sum(axis=0) ** 2 / size
                variance = (prior + rss * n * size / (n * size - 2)) / (n + n * size - 2)
                options.append(
                    cost[last - size] + 4 * np.log(10 * n * 20) + n * size * np.log(variance) + rss / variance
                )
            cost[last], lengths[last - 1] = np.min(options, axis=0), 1 + np.argmin(options, axis=0)

    def strength(span, draw):
        return abs(np.sqrt(squares[span]) @ genome.permuted.z[span, draw]) / np.linalg.norm(residuals[span].sum(axis=0))

    def segments(draw):
        last = len(lengths)
        while last:
            first = last - lengths[last - 1, draw]
            yield strength(slice(first, last), draw)
            last = first

    table, spans = genome.run(dk.tl.seqlm, max_cpgs=6)
    null = [np.fromiter(segments(draw), float) for draw in draws[1:]]
    assert_rates(table, error_rates(np.array([strength(span, 0) for span in spans]), null))


@pytest.mark.parametrize(
    ("tool", "options"), [(dk.tl.region_mean, {"region": "cluster"}), (dk.tl.comethdmr, {"min_cpgs": 2})]
)
def test_a_mean_is_tested_as_a_probe_is(genome, tool, options):
    table, spans = genome.run(tool, **options)
    means = np.array([genome.m[span].mean(axis=0) for span in spans])
    engine = genome.permuted.engine
    weighted = genome.model.columns.T * engine.model.root_weights[:, None]
    variances = np.sum(plain.residuals(means * engine.model.root_weights, weighted) ** 2, axis=1) / engine.df
    d0, variance = plain.limma_prior(variances, engine.df)
    prior = Prior(np.full(len(means), d0), np.full(len(means), variance))
    z = np.hstack([draws.z for draws in Scores.of(engine, means, prior).draws()])
    assert_rates(table, plain.single_rates(z))


def test_gbdmr_tests_the_mean_of_a_block_as_a_probe(genome):
    table, spans = genome.run(dk.tl.gbdmr)
    assert table["n_cpgs"].max() > 5
    scores = Scores.of(genome.permuted.engine, np.array([genome.m[span].mean(axis=0) for span in spans]))
    assert_rates(table, plain.single_rates(np.hstack([draws.z for draws in scores.draws()])))
    unweighted = np.linalg.lstsq(genome.model.columns.T, np.array([genome.m[span].mean(axis=0) for span in spans]).T)[0]
    plain.assert_margins(table, np.log(2) * (scores.margin + np.abs(unweighted[-1] - scores.fit.estimate[:, 0])))


def test_smoothed_bumps_need_their_own_probes_to_bear_them_out():
    genome = Genome([20, 3, 30, 7, 25], {4: [3] * 3, 30: [-1] * 8, 45: [4], 70: [1.2] * 6})
    table, spans = genome.run(dk.tl.bumphunter, smooth=True, span=600)
    kept = np.r_[:20, 23:85]
    offsets = (genome.positions[kept] - genome.positions[kept, None]) / 600
    roots = (1 - np.abs(offsets) ** 3).clip(0) ** 1.5
    smoother = np.array(
        [np.linalg.pinv(np.vander(d, 3) * w[:, None])[-1] * w for d, w in zip(offsets, roots, strict=True)]
    )
    scores = Scores.of(genome.permuted.engine, smoother @ genome.m[kept], Prior.flat(1))
    z, units = np.hstack([draws.z for draws in scores.draws()]), unit(scores.residuals)

    def strength(z, units):
        return z.sum() / max(np.linalg.norm(units.sum(axis=0)), 1)

    found = [bumps(column, stats.norm.isf(0.005), genome.positions[kept]) for column in z.T]
    smoothed, *null = (np.array([strength(z[run, b], units[run]) for run in runs]) for b, runs in enumerate(found))
    own = [strength(genome.permuted.z[span, 0], unit(genome.permuted.scores.residuals[span])) for span in spans]
    observed = np.clip(own * np.sign(smoothed) + 1, 0, np.abs(smoothed))
    assert_allclose(table["statistic"], np.sign(smoothed) * observed, rtol=1e-3)
    assert_rates(table, error_rates(observed, list(map(np.abs, null)), len(kept)), rtol=0.02)
