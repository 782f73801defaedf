"""The two scans, against a list of all their candidates that is worked through one by one."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import plain
import pytest
from numpy.testing import assert_allclose
from plain import Genome, runs_of, unit
from plain_sums import Summed
from scipy import linalg, stats

import dmrkit as dk
from dmrkit._analysis.arguments import Procedure, Question
from dmrkit._analysis.study import prepare
from dmrkit._core.source import Source
from dmrkit._kernels.extents import StepRules, fit_extents

SUM_LENGTHS = np.array([2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16, 24, 32, 48, 64])


class Shares(NamedTuple):
    """How the error rate is divided among the kinds of candidates, and by which power among their lengths."""

    singles: float
    run_sums: float
    run_squares: float
    block_sums: float
    cluster_sums: float
    cluster_sizes: float
    power: float


class Arrays(Genome):
    """Probes that are equally precise."""

    shares = Shares(0.38, 0.07, 0.06, 0.03, 0.38, 0.08, -0.5)

    @property
    def precisions(self):
        """The weights of the probes in a sum."""
        return np.ones(len(self.m))

    @property
    def weights(self):
        """The hypothesis weights."""
        return plain.hypothesis_weights(self.m)


class Levels(Arrays):
    """Four levels, of which one has the changes."""

    def __init__(self, sizes, changes):
        super().__init__(sizes, changes)
        level = np.where(self.x, 3, np.arange(self.n_samples) // 3 % 3)
        self.study.obs["x"] = np.array(list("abcd"))[level]
        question = Question("x", self.covariates)
        self.model = prepare(Source("scan", self.study), question, Procedure()).model


@pytest.fixture(params=[Arrays])
def genome(request):
    sizes = [66, *np.resize([1, 8, 2, 3, 9, 5, 17, 4, 10, 6], 40)]
    changes = {
        5: [0.9] * 14,
        40: [-1.6, 0, -1.6, -1.6],
        67: [1.3, -1.3] * 4,
        83: [3],
        95: [-0.8] * 16,
        132: [1, -1, 1, 1, -1, 1, -1, 1],
        161: [1.5] * 6 + [-1.5] * 6,
        197: [0.7] * 8,
        245: [-1.5, 1.5, 1.5, 1.5, 1.5],
        290: [1.1] * 3 + [0] * 2 + [1.1] * 5,
    }
    return request.param(sizes, changes)


def chi2_critical(level, df=1):
    """Return the critical value, and the slope of minus the log tail there."""
    critical = stats.chi2.isf(level, df)
    return critical, stats.chi2.pdf(critical, df) / level


def sizes_critical(level, length, n_terms):
    """Likewise for the square of a sum of absolute z, each of which is counted in bins of 0.02."""
    mass = total = np.diff(stats.chi.cdf(np.arange(0, 10, 0.02), n_terms))
    for _ in range(length - 1):
        total = np.convolve(total, mass)
    tail = total[::-1].cumsum()[::-1]
    at = np.flatnonzero(tail < level)[0]
    size = 0.02 * (at + (length - 1) / 2)
    return size**2, np.log(tail[at] / tail[at + 1]) / 0.02 / (2 * size)


def run_prior(scores, precisions, clusters):
    """Return a function that gives the prior of a sum's variance by the number of its probes."""
    df = scores.engine.df
    left = plain.residuals(scores.scaled, scores.engine.basis.q[-scores.engine.model.n_tested :].T)
    fitted = []
    for length in 2 ** np.arange(1, 8):
        firsts = [first for run in clusters for first in range(run.start, run.stop - length + 1, length)]
        if len(firsts) >= 20:
            runs = [slice(first, first + length) for first in firsts]
            variances = [np.sum((unit(precisions[run]) @ left[run]) ** 2) / df for run in runs]
            d0, variance = plain.limma_prior(np.array(variances) + 0.1, df)
            fitted.append((np.log(length), min(d0, 50), variance))
    log_lengths, *parts = np.transpose(fitted)
    return lambda length: [np.interp(np.log(length), log_lengths, part) for part in parts]


def scan_candidates(genome):
    """Return each candidate's first and last probe, and candidates x draws of their strengths."""
    scores, n_terms = genome.permuted.scores, genome.model.n_tested
    z = np.hstack([draws.z_by_direction for draws in scores.draws()])
    m, scaled, units = len(z), scores.scaled, unit(scores.residuals)
    close = np.diff(genome.positions) <= 1000
    clusters = runs_of(close)
    r = np.sum(units[1:] * units[:-1], axis=1) * close
    shares, precisions = genome.shares, genome.precisions
    whitened_lengths = np.arange(2, 11)
    prior = run_prior(scores, precisions, clusters)
    probe_df = scores.units.df + scores.units.prior_df + n_terms / 2 - 1
    linear = z / np.sqrt(1 + np.sum(z**2, axis=2) / (2 * probe_df[:, None]))[..., None]
    reference, steepness = chi2_critical(0.05 / m)
    hypothesis_weights = genome.weights
    found = []

    def level(share):
        return 0.05 * min(share, 10 / m)

    def add(run, statistic, critical):
        gain = 2 * np.log(hypothesis_weights[run].mean())
        found.append((run.start, run.stop, reference + gain + critical[1] / steepness * (statistic - critical[0])))

    def of_sum(run, weights):
        df, squares = probe_df[run.start], weights @ weights
        total = df * squares
        if len(weights) > 1:
            d0, variance = prior(len(weights))
            df = scores.engine.df + d0 + n_terms / 2 - 1
            total = max(np.sum((weights @ scaled[run]) ** 2) + d0 * variance * squares, df * squares / 4)
        share = np.sum(np.tensordot(weights, linear[run], 1) ** 2, axis=1) / total
        return df * share / np.maximum(1 - share / 2, 0.25)

    def whitened(run):
        correlation = units[run] @ units[run].T
        rows = linalg.inv(np.linalg.cholesky(correlation + 0.05 * np.eye(len(correlation))))
        rows /= rows.diagonal()[:, None]
        sizes = np.linalg.norm(np.tensordot(rows, z[run], 1), axis=2)
        return sizes / np.sqrt(np.diag(rows @ correlation @ rows.T).clip(0.05))[:, None]

    def runs(length):
        return [slice(first, first + length) for run in clusters for first in range(run.start, run.stop - length + 1)]

    critical = chi2_critical(level(shares.singles / m), n_terms)
    for run in runs(1):
        add(run, of_sum(run, precisions[run]), critical)
    for length in SUM_LENGTHS:
        share = shares.run_sums * length**shares.power / np.sum(SUM_LENGTHS**shares.power)
        critical = chi2_critical(level(share / len(runs(length))), n_terms)
        for run in runs(length):
            add(run, of_sum(run, precisions[run]), critical)
    for length in whitened_lengths:
        share = shares.run_squares * length**shares.power / np.sum(whitened_lengths**shares.power)
        critical = chi2_critical(level(share / len(runs(length))), length * n_terms)
        for run in runs(length):
            add(run, np.sum(whitened(run) ** 2, axis=0), critical)

    blocks = [run for run in runs_of(r > 0.5) if run.stop - run.start > 1]
    critical = chi2_critical(level(shares.block_sums / len(blocks)), n_terms)
    for run in blocks:
        add(run, of_sum(run, precisions[run]), critical)

    clusters = [run for run in clusters if run.stop - run.start > 1]
    links = np.array([r[run.start : run.stop - 1].clip(0, 0.5).sum() for run in clusters])
    parts = np.minimum(links + 0.3, 4.5)
    repeated = np.r_[0, r.clip(0, 0.9) / (1 + r.clip(0, 0.9)), 0]
    weights = precisions * (1 - repeated[:-1] - repeated[1:])
    for run, part in zip(clusters, parts / parts.sum(), strict=True):
        add(run, of_sum(run, weights[run]), chi2_critical(level(shares.cluster_sums * part), n_terms))
    sizes = np.array([run.stop - run.start for run in clusters])
    loose = np.flatnonzero(np.isin(sizes, whitened_lengths) & (links < 0.25 * (sizes - 1)))
    for number in loose:
        critical = sizes_critical(level(shares.cluster_sizes / len(loose)), sizes[number], n_terms)
        add(clusters[number], whitened(clusters[number]).sum(axis=0) ** 2, critical)
    first, last, squares = map(np.array, zip(*found, strict=True))
    return first, last, np.sqrt(squares.clip(0))


def direction(z):
    up, down = np.sum(z[z > 0] ** 2), np.sum(z[z < 0] ** 2)
    chance = stats.norm.isf(stats.norm.sf(2) * min(4 / len(z), 1))
    if min(z.max(), -z.min()) > chance and min(up, down) > 0.1 * max(up, down):
        return 0
    return 1 if up >= down else -1


def extended(z, close, level, end, limit):
    """Return how far a region reaches from the probe ``end`` towards ``limit``."""
    step = 1 if limit > end else -1
    gains = {end: 0.0}
    for j in range(end, limit, step):
        if not close[min(j, j + step)] or 2 * level * (max(gains.values()) - gains[j]) >= 12:
            break
        gains[j + step] = gains[j] + z[j + step] - level
    return max(gains, key=gains.get)


def grown(z, close, hits):
    """Return the regions of sorted hits, each of which is its first and last probe, its strength and its sign."""
    regions, previous_sign = [], 0
    for number, (first, last, strength, sign) in enumerate(hits):
        if sign:
            low = regions[-1][0 if sign == previous_sign else 1] if regions else 0
            high = next((other[0] for other in hits[number + 1 :] if other[3] != sign), len(z))
            for _ in range(3):
                level = min(sign * z[first:last].mean() / 2, 2)
                if level <= 0:
                    break
                running = np.r_[0, np.cumsum(sign * z - level)]
                _, first, last = max(
                    (running[b] - running[a], a, b) for a, b in combinations(range(first, last + 1), 2)
                )
                first = extended(sign * z, close, level, first, low)
                last = extended(sign * z, close, level, last - 1, high - 1) + 1
        joins = False
        if regions and sign * previous_sign >= 0:
            end = regions[-1][1]
            joins = first < end or (first == end and close[end - 1])
        if joins:
            regions[-1] = regions[-1][0], max(regions[-1][1], last), max(regions[-1][2], strength)
        else:
            regions.append((first, last, strength))
        previous_sign = sign
    return regions


def test_hits_grow_to_the_ends_of_their_change():
    rng = np.random.default_rng(0)
    for _ in range(40):
        z = np.repeat(rng.choice([-5, -2.5, 0, 1.5, 2.5, 5], 20), 5) + 1.2 * rng.normal(size=100)
        close = rng.random(99) < 0.95
        first, last = np.sort(rng.choice(101, 24, replace=False)).reshape(12, 2).T.copy()
        last[:-1:4] = first[1::4]
        strength = rng.uniform(3, 9, 12)
        signs = np.array([np.sign(z[a:b].sum()) for a, b in zip(first, last, strict=True)], int)
        signs *= rng.choice([1, 0, -1], 12, p=[0.8, 0.15, 0.05])
        expected = grown(z, close, list(zip(first, last, strength, signs, strict=True)))
        rules = StepRules(max_cutoff=2.0, n_rounds=3, max_search_loss=12.0)
        found = fit_extents(np.c_[z], close, first, last, strength, 1.0 * np.c_[signs], signs, rules)
        assert_allclose(np.transpose(found), expected)


def scan_rates(genome, statistics, null):
    shares = plain.null_shares(genome.permuted.z, genome.weights, genome.model.n_tested)
    return plain.error_rates(statistics, null, len(genome.m), tail="free", shares=shares)


def test_scan_reports_the_strongest_of_all_its_candidates(genome):
    first, last, strengths = scan_candidates(genome)
    z, close = genome.permuted.z[:, 0], np.diff(genome.positions) <= 1000
    from_each_probe = np.array([strengths[first == j, 1:].max(axis=0) for j in range(len(z))])
    null = plain.peaks(from_each_probe, close, 1, least=2)

    observed, pieces = strengths[:, 0], []
    for number in np.argsort(-observed, kind="stable")[: np.sum(observed > 2)]:
        if all(last[number] <= first[other] or last[other] <= first[number] for other in pieces):
            pieces.append(number)
    threshold = observed[pieces][scan_rates(genome, observed[pieces], null)[:, 1] < 0.05].min()
    hits, others = [], []
    for number in sorted(pieces, key=first.__getitem__):
        start, stop, strength = first[number], last[number], observed[number]
        notable = start + np.flatnonzero(np.abs(z[start:stop]) > 2)
        in_core = (first >= notable.min(initial=len(z))) & (last <= notable.max(initial=-1) + 1)
        if observed[in_core].max(initial=0) >= threshold:
            start, stop, strength = notable[0], notable[-1] + 1, observed[in_core].max()
        (hits if strength >= threshold else others).append((start, stop, strength, direction(z[start:stop])))
    hits = grown(z, close, hits)
    others = [piece[:3] for piece in others if all(piece[1] <= hit[0] or hit[1] <= piece[0] for hit in hits)]
    expected = np.array(sorted(hits + others))

    table, spans = genome.run(dk.tl.scan)
    assert_allclose(np.c_[[(span.start, span.stop) for span in spans], table["statistic"]], expected, rtol=1e-6)
    signs = np.array([direction(z[span]) for span in spans])
    signs[(signs * table["estimate"] < 0) | (signs * table["delta_beta"] < 0)] = 0
    assert table["direction"].tolist() == [["both", "up", "down"][sign] for sign in signs]
    plain.assert_rates(table, scan_rates(genome, expected[:, 2], null))


@pytest.mark.parametrize("genome", [Levels], indirect=True)
def test_a_joint_scan_sums_its_candidates_over_the_directions(genome):
    first, last, strengths = scan_candidates(genome)
    from_each_probe = np.array([strengths[first == j, 1:].max(axis=0) for j in range(len(genome.m))])
    null = plain.peaks(from_each_probe, np.diff(genome.positions) <= 1000, 1, least=2)

    # A region has the strength of a candidate that it overlaps, and the strongest candidate is in a region.
    table, spans = genome.run(dk.tl.scan)
    statistic = table["statistic"].to_numpy()
    for span, own in zip(spans, statistic, strict=True):
        assert np.isclose(strengths[(first < span.stop) & (last > span.start), 0], own, rtol=1e-6).any()
    best = strengths[:, 0].argmax()
    assert any(first[best] < span.stop and last[best] > span.start for span in spans)
    plain.assert_rates(table, scan_rates(genome, statistic, null))


def scan_windows(positions, min_size, max_size, min_cpgs):
    """Return the distinct spans of probes in windows that grow by about a half and move by a quarter."""
    width, most = min_size // 2, max_size // (min_size // 2)
    spans = set()
    for size in np.geomspace(2, most, 1 + int(np.ceil(np.log(most / 2) / np.log(1.5)))).round().astype(int):
        step = max(size // 4, 1)
        starts = width * step * np.arange(-size, positions[-1] // (width * step) + 1)
        spans |= set(zip(*np.searchsorted(positions, [starts, starts + size * width]), strict=True))
    return np.array(sorted(span for span in spans if span[1] - span[0] >= min_cpgs))


def above_the_genome(squares, positions, windows):
    """Return each window's height, and the share of genomes with shuffled clusters that have such a window."""
    capped = squares.clip(max=np.quantile(squares, 0.99))
    clusters = [capped[run] for run in runs_of(np.diff(positions) <= 1000)]
    variance = sum(np.sum(cluster - capped.mean()) ** 2 for cluster in clusters) / len(capped)
    means = np.diff(windows)[:, 0] * capped.mean()

    def heights(order):
        running = np.r_[0, np.concatenate([clusters[number] for number in order]).cumsum()]
        df = np.maximum(2 * means * capped.mean() / variance, 1)
        return plain.cube_root_z(np.diff(running[windows])[:, 0], means, df)

    rng = np.random.default_rng([0, 2])
    observed = heights(range(len(clusters)))
    best = np.array([heights(rng.permutation(len(clusters))).max() for _ in range(199)])
    return observed, (1 + np.sum(best >= observed[:, None] - 1e-5, axis=1)) / 200


def refined(squares, first, last, low, high):
    """Return the span, among those that overlap this one, whose grades of z are likeliest under its own."""
    grade = np.searchsorted(np.quantile(squares, [0.5, 0.8, 0.95, 0.99]), squares)
    background = (np.bincount(grade) + 0.5) / (len(grade) + 2.5)
    for _ in range(4):
        inside = (np.bincount(grade[first:last], minlength=5) + 4 * background) / (last - first + 4)
        running = np.r_[0, np.log(inside / background)[grade].cumsum()]
        spans = [(a, b) for b in range(first + 1, high + 1) for a in range(low, min(b, last))]
        first, last = spans[np.argmax(np.diff(running[np.array(spans)]))]
    return first, last


@pytest.mark.parametrize("sizes", [(8000, 70_000, 5), (5000, 20_000, 8)])
def test_rda_scan_reports_the_strongest_of_all_its_windows(sizes):
    changes = {30: [0.9, -0.9, 0] * 14, 120: [0.7] * 12, 170: [1.2, 0, -1] * 5, 220: [0.5, -0.5] * 10}
    genome = Genome(np.resize([1, 4, 2, 3, 5], 85), changes)
    positions, squares = genome.positions, genome.permuted.z**2
    windows = scan_windows(positions, *sizes)
    z = Summed(genome).of_spans([slice(*window) for window in windows], np.ones(len(positions)))
    height, padj_genome = above_the_genome(squares[:, 0], positions, windows)

    found, taken = [], np.zeros(len(positions), bool)
    for number in sorted(
        np.flatnonzero(z[:, 0] > 2), key=lambda w: (-height[w] if padj_genome[w] < 0.05 else np.inf, -z[w, 0])
    ):
        first, last = windows[number]
        if taken[first:last].any():
            continue
        taken[first:last] = True
        if height[number] > 2:
            low = max([np.sum(positions < positions[first] - sizes[1])] + [b for _, b, _ in found if b <= first])
            high = min([np.sum(positions <= positions[last - 1] + sizes[1])] + [a for a, _, _ in found if a >= last])
            first, last = refined(squares[:, 0], first, last, low, high)
        taken[first:last] = True
        found.append((first, last, number))
    *ends, seeds = np.transpose(sorted(found))

    table, spans = genome.run(dk.tl.rda_scan, **dict(zip(("min_size", "max_size", "min_cpgs"), sizes, strict=True)))
    assert spans == list(map(slice, *ends))
    expected = np.c_[z[:, 0], height, padj_genome][seeds]
    assert_allclose(table[["statistic", "statistic_genome", "padj_genome"]], expected, rtol=1e-6)
    plain.assert_rates(table, plain.error_rates(z[seeds, 0], list(z[:, 1:].T), len(windows)))
