"""From the windows of ``rda_scan`` to its regions: which stand above the genome, and where they end.

``squares`` is each probe's observed squared z throughout, in genome order.
"""

from typing import NamedTuple

import numpy as np

from dmrkit._inference import tails
from dmrkit._inference.null import TIE
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.runs import bounds_of, members_of, observed_spans
from dmrkit._kernels.spans import Spans
from dmrkit._tuning import rda as tuning


class Excess(NamedTuple):
    """How far each window stands above the rest of the genome."""

    z: Floats
    padj: Floats
    """The family-wise p-value."""


def excess_over_genome(squares: Floats, positions: Ints, windows: Spans, seed: int) -> Excess:
    """Compare each window's sum of squared z with that of as many probes from anywhere in the genome.

    The null distribution is the best window of genomes whose clusters of close probes are put in a random order.
    """
    capped = np.minimum(squares, np.quantile(squares, tuning.CAP_QUANTILE))
    clusters = bounds_of(np.diff(positions) <= tuning.CLUSTER_GAP)
    n_clusters = len(clusters) - 1

    # What one probe adds to a sum's mean and variance. Summing by cluster first includes the covariances within them.
    mean = max(capped.mean(), 1e-9)
    cluster_deviations = np.add.reduceat(capped - mean, clusters[:-1])
    variance = max(np.sum(cluster_deviations**2) / len(capped), 1e-12)

    # Satterthwaite: a sum is about a scaled chi-squared on 2 E^2 / Var degrees of freedom.
    n_probes = windows.last - windows.first
    df = np.maximum(2 * n_probes * mean**2 / variance, 1)

    def z_scores(cluster_order: Ints) -> Floats:
        probe_order = members_of(clusters[cluster_order], clusters[cluster_order + 1])
        running = np.r_[0, capped[probe_order].cumsum()]
        return tails.chi2_deviate(running[windows.last] - running[windows.first], n_probes * mean, df)

    observed = z_scores(np.arange(n_clusters))
    # The second number makes this stream independent of the permutations of the samples.
    rng = np.random.default_rng([seed, 2])
    best = np.sort([z_scores(rng.permutation(n_clusters)).max() for _ in range(tuning.N_GENOME_SHUFFLES)])

    # p = (1 + shuffles whose best window reaches the observed z) / (1 + shuffles).
    n_below = np.searchsorted(best, observed - (1 - TIE))
    return Excess(observed, 1 - n_below / (len(best) + 1))


def _best_overlapping_span(gains: Floats, first: int, last: int) -> tuple[int, int]:
    """Return the span with the largest sum of ``gains``, of those that share a probe with ``first:last``."""
    # The sum over start:end is running[end] - running[start], and an overlap needs start < last and end > first.
    running = np.r_[0, gains.cumsum()]
    lowest_so_far = np.minimum.accumulate(running[:last])
    ends = np.arange(first + 1, len(running))
    best_sums = running[ends] - lowest_so_far[np.minimum(ends, last) - 1]
    end = int(ends[np.argmax(best_sums)])
    start = int(np.argmin(running[: min(end, last)]))
    return start, end


def _refine(grades: Ints, in_genome: Floats, first: int, last: int) -> tuple[int, int]:
    """Move a window's ends to where the probes' ``grades`` stop looking like its own, and start to look like the rest.

    ``in_genome`` has the frequency of each grade among all probes.
    """
    for _ in range(tuning.N_REFINEMENTS):
        counts = np.bincount(grades[first:last], minlength=len(in_genome))
        in_region = (counts + tuning.PRIOR_PROBES * in_genome) / (last - first + tuning.PRIOR_PROBES)
        # The most likely span has the largest sum of log likelihood ratios. The overlap keeps it the same region.
        log_ratios = np.log(in_region / in_genome)
        first, last = _best_overlapping_span(log_ratios[grades], first, last)
    return first, last


def _room_to_grow(positions: Ints, taken: Bools, first: int, last: int, reach: int) -> tuple[int, int]:
    """Return the span around a window that is within ``reach`` bases of it, and stops at any other region."""
    low = int(np.searchsorted(positions, positions[first] - reach))
    high = int(np.searchsorted(positions, positions[last - 1] + reach, side="right"))
    taken_before = np.flatnonzero(taken[low:first])
    if len(taken_before):
        low += int(taken_before[-1]) + 1
    taken_after = np.flatnonzero(taken[last:high])
    if len(taken_after):
        high = last + int(taken_after[0])
    return low, high


def choose_regions(
    squares: Floats, positions: Ints, windows: Spans, strength: Floats, excess: Excess, reach: int
) -> tuple[Spans, Ints]:
    """Return regions that do not overlap, and the window that each grew from, by up to ``reach`` bases a side."""
    # Windows that are significantly above the genome come first, by their excess. The rest follow by strength.
    by_excess = np.where(excess.padj < tails.ALPHA, -excess.z, np.inf)
    order = np.lexsort((-strength, by_excess))
    candidates = order[strength[order] > tuning.NOTABLE_Z]

    # Half a probe more in each grade keeps its frequency above zero.
    grades = np.searchsorted(np.quantile(squares, tuning.GRADE_QUANTILES), squares)
    counts = np.bincount(grades, minlength=len(tuning.GRADE_QUANTILES) + 1) + 0.5
    in_genome = counts / counts.sum()

    # A probe is taken if it is in a region, and used if it is in a region or in the window that one grew from.
    taken = np.zeros(len(squares), bool)
    used = np.zeros(len(squares), bool)
    found = []
    for window in candidates:
        first = int(windows.first[window])
        last = int(windows.last[window])
        # Most windows fail at one of their ends, which is much quicker to see.
        if used[first] or used[last - 1] or used[first:last].any():
            continue
        used[first:last] = True

        # A window that is no more associated than its surroundings has no ends to find.
        if excess.z[window] > tuning.NOTABLE_Z:
            low, high = _room_to_grow(positions, taken, first, last, reach)
            start, end = _refine(grades[low:high], in_genome, first - low, last - low)
            first = low + start
            last = low + end
        taken[first:last] = True
        used[first:last] = True
        found.append((first, last, window))

    starts, ends, origins = np.array(sorted(found), np.int64).reshape(-1, 3).T
    return observed_spans(starts, ends), origins
