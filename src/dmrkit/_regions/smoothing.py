"""Evidence that is smoothed over neighbouring probes, and the calibrated p-values of regions that were found in it.

A region is judged by its strongest smoothed probe, against the strongest that a genome without signal has. Unlike a
test of the regions themselves, that does not depend on a threshold that the real signal has lowered.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy import special, stats

from dmrkit._analysis.probes import Probes
from dmrkit._analysis.study import Study
from dmrkit._core.tables import PValues
from dmrkit._core.values import Chunk
from dmrkit._genome.coordinates import Genome
from dmrkit._inference import tails
from dmrkit._inference.engine import Engine
from dmrkit._inference.scores import Draws, Scores, Statistics
from dmrkit._inference.selection import selection_among
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.runs import (
    reduce_spans,
    unit_rows,
)
from dmrkit._kernels.spans import Spans
from dmrkit._kernels.windows import look_up, pair_products
from dmrkit._regions.autocorrelation import Autocorrelation
from dmrkit._regions.windows import Windows
from dmrkit._tuning import callers as tuning

# A p-value of 1 would have a z of minus infinity.
_LARGEST_P = 1 - 9e-16
# The one-sided z of a two-sided |z| is tabulated in these steps, up to this |z|.
_TABLE_STEP = 1 / 128
_TABLE_END = 40


@dataclass(frozen=True)
class Smoother:
    """What a method sums over its windows, and the distribution of such a sum."""

    windows: Windows
    term: Callable[[Floats], Floats]
    """Takes probes x draws of z to the terms that are summed."""
    null_mean: float
    """The mean of a term under the null hypothesis."""
    deviate: Callable[[Floats, Floats, Floats], Floats]
    """Takes sums, their total weights and :meth:`Windows.variance` to the scale of z."""

    def own_sums(self, windows: Windows, own: Windows, z: Floats) -> Floats:
        """Sum over ``windows``, with the probes outside their ``own`` part counting for no more than by chance.

        Otherwise a region would borrow the evidence of a strong neighbour.
        """
        terms = self.term(z)
        capped = np.minimum(terms, self.null_mean)
        return windows.sums(capped) + own.sums(terms - capped)


def one_sided(log_p: Floats) -> Floats:
    """Return the z whose upper tail is each p-value."""
    return -special.ndtri_exp(np.minimum(log_p, np.log(_LARGEST_P)))


@cache
def _one_sided_table() -> Floats:
    # At |z| = 0 the function is minus infinity, so the first entry is from just beside it.
    z = np.arange(0, _TABLE_END, _TABLE_STEP).clip(_TABLE_STEP / 8)
    return one_sided(tails.log_chi2_tail(z**2, 1))


def stouffer(windows: Windows) -> Smoother:
    """Return Stouffer's combination of the two-sided p-values in each window."""

    def term(z: Floats) -> Floats:
        return look_up(z, _one_sided_table(), _TABLE_STEP)

    def deviate(sums: Floats, _total_weight: Floats, variance: Floats) -> Floats:
        return sums / np.sqrt(variance)

    return Smoother(windows, term, 0.0, deviate)


def best_p_values(each: PValues, spans: Spans) -> PValues:
    """Give each span the smallest p-value and error rates that ``each`` of its probes has."""
    log_p = reduce_spans(np.minimum, each.log_p, spans)
    fwer = reduce_spans(np.minimum, each.fwer, spans)
    fdr = reduce_spans(np.minimum, each.fdr, spans)
    return PValues(log_p, fwer, fdr, each.correction, each.n_tests)


def _statistics(engine: Engine, smoother: Smoother, own: Windows, chunk: Chunk) -> Statistics:
    """Return each probe's smoothed evidence, on the scale that its window's own correlations give it."""
    windows = smoother.windows.around(chunk.span)
    scores = Scores.of(engine, chunk.scores)

    # The terms depend on |z|, so their correlation is close to the square of the probes'.
    left, right = windows.pairs
    correlation = pair_products(unit_rows(scores.residuals), left, right)
    variance = windows.variance(correlation**2)[:, None]
    total_weight = windows.total_weight()[:, None]

    def strength(draws: Draws) -> Floats:
        if len(draws.perms):
            # Permutations have no regions, so their windows count in full.
            sums = windows.sums(smoother.term(draws.z))
        else:
            sums = smoother.own_sums(windows, own.around(chunk.span), draws.z)
        return smoother.deviate(sums, total_weight, variance)

    return scores.tally(strength, windows.linked)


def permuted_p_values(study: Study, probes: Probes, smoother: Smoother, spans: Spans) -> PValues:
    """Judge each region's strongest smoothed probe against the peaks of the permuted genomes."""
    work = partial(_statistics, study.engine(), smoother, smoother.windows.cut_to(spans))
    statistics = study.map_chunks(study.places.columns[probes.kept], work, smoother.windows.clusters)
    strongest = reduce_spans(np.maximum, statistics.observed, spans)
    return statistics.null.p_values(strongest, study.error_rate, len(probes.t))


def _mixture_log_tail(smoother: Smoother, sums: Floats, correlation: Floats) -> Floats:
    """Return the log p-value of each window's sum, if all that is known is the average ``correlation`` of its pairs.

    Clusters of probes differ in their correlation. So p = sum_r P(r) P(sum is reached | all pairs have correlation r),
    where r has a beta distribution around that average.
    """
    # If all pairs have correlation r, Var = sum_i w_i^2 + r sum_{i != j} w_i w_j.
    windows = smoother.windows
    total_weight = windows.total_weight()
    squared_weight = windows.total_weight(2)
    pair_weight = np.maximum(total_weight**2 - squared_weight, 0)
    average = (windows.variance(correlation) - squared_weight) / np.maximum(pair_weight, 1e-12)
    average = average.clip(tuning.LEAST_MEAN_CORRELATION, tuning.LARGEST_MEAN_CORRELATION)

    # P(r) on a grid, whose points each stand for the values nearest to them. Rounding leaves few distributions.
    grid = np.linspace(0, 1, tuning.N_CORRELATIONS)
    cuts = np.r_[0, (grid[1:] + grid[:-1]) / 2, 1]
    means, which_mean = np.unique(average.round(2), return_inverse=True)
    a = tuning.CORRELATION_CONCENTRATION * means
    b = tuning.CORRELATION_CONCENTRATION * (1 - means)
    log_shares = np.log(-np.diff(stats.beta.sf(cuts[:, None], a, b), axis=0))

    log_p = np.full(len(sums), -np.inf)
    for r, log_share in zip(grid, log_shares, strict=True):
        z = smoother.deviate(sums, total_weight, squared_weight + r * pair_weight)
        np.logaddexp(log_p, log_share[which_mean] + special.log_ndtr(-z), out=log_p)
    return np.minimum(log_p, 0.0)


def autocorrelation_p_values(
    places: Genome, probes: Probes, smoother: Smoother, spans: Spans, correction: Correction
) -> PValues:
    """Judge each region's strongest smoothed probe by the autocorrelation of the p-values, which needs no samples."""
    selection = selection_among(probes.log_p, tuning.FEWEST_TO_TELL_SELECTION)
    if selection:
        raise ValueError(f"{selection}. Regions can be tested only with the p-values of all probes.")

    windows = smoother.windows
    start = places.offsets[probes.kept]
    end = places.end_offsets[probes.kept]
    widest = int((start[windows.last - 1] - start[windows.first]).max())
    step = max(tuning.NARROWEST_LAG_BIN, widest // tuning.MOST_LAG_BINS)
    correlation = Autocorrelation.fit(start, end, probes.log_p, widest, step).between(start, end, windows.pairs)

    z = tails.normal_deviate(probes.log_p)[:, None].copy()
    sums = smoother.own_sums(windows, windows.cut_to(spans), z)[:, 0]
    log_p = _mixture_log_tail(smoother, sums, correlation)
    return best_p_values(tails.corrected(log_p, correction, len(log_p)), spans)
