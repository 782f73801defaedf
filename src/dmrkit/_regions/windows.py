"""Evidence smoothed over neighbouring probes, and how surprising the strongest of it is."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special, stats

from dmrkit._inference import tails
from dmrkit._inference.scores import Draws, Scores, Strengths
from dmrkit._kernels import windows as kernels
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes, bounds_of, members_of, run_ids, unit_rows
from dmrkit._kernels.spans import Spans

# Clusters differ in their correlation. Around the genome's average it is taken to follow a beta distribution with this
# concentration, which puts more of them near 1 than real arrays have.
_CONCENTRATION = 3.0
_LEAST_CORRELATION = 0.05
_LARGEST_P, _STEP = 1 - 9e-16, 1 / 128
_CORRELATIONS = np.linspace(0, 1, 11)


class Autocorrelation(NamedTuple):
    """Spearman's correlation between the p-values of probes, by the number of bases between them."""

    edges: Ints
    correlation: Floats

    @classmethod
    def fit(cls, start: Ints, end: Ints, log_p: Floats, max_lag: int, step: int) -> Self:
        """Fit bins of ``step`` bases, from 1 to at least ``max_lag``. An empty one has NaN."""
        edges = np.arange(1, max(max_lag, 2) + step, step)
        return cls(edges, kernels.lagged_spearman(start, end, np.unique(log_p, return_inverse=True)[1], edges))

    def between(self, start: Ints, end: Ints, pairs: tuple[Ints, Ints]) -> Floats:
        """Return the correlation of pairs of probes; 0 where it is not known."""
        step = self.edges[1] - self.edges[0]
        bins = np.clip((start[pairs[1]] - end[pairs[0]] - 2) // step, 0, len(self.correlation))
        return np.append(np.nan_to_num(self.correlation), 0.0)[bins]


@dataclass(frozen=True)
class Windows:
    """Spans of probes. With ``sharpness``, one for each probe, weighted by a Gaussian of SD ``1 / sharpness``."""

    first: Ints
    last: Ints
    positions: Ints
    sharpness: float = 0.0

    @classmethod
    def within(cls, positions: Ints, reach: int, sharpness: float = 0.0) -> Self:
        """Return the windows that reach so many bases to each side of each probe."""
        first = np.searchsorted(positions, positions - reach)
        return cls(first, np.searchsorted(positions, positions + reach, "right"), positions, sharpness)

    def sums(self, values: Floats, power: int = 1) -> Floats:
        """Return windows x columns of weighted sums, with the weights raised to ``power``."""
        return kernels.window_sums(self.first, self.last, self.positions, self.sharpness * power**0.5, values)

    def total_weight(self, power: int = 1) -> Floats:
        """Return each window's sum of weights, or of their squares."""
        return self.sums(np.ones((len(self.positions), 1)), power)[:, 0]

    @cached_property
    def _reach(self) -> Ints:
        """How many of the probes after each one share a window with it."""
        probes = np.arange(1, len(self.positions) + 1)
        ends = probes.copy()
        np.maximum.at(ends, self.first, self.last)
        return np.maximum.accumulate(ends) - probes

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        """The pairs of probes that share a window."""
        following = np.arange(1, len(self.positions) + 1)
        return run_ids(bounds_from_sizes(self._reach)), members_of(following, following + self._reach)

    def variance(self, correlation: Floats) -> Floats:
        """Return the variance of each sum of terms with variance 1, and this correlation in each of :attr:`pairs`."""
        starts = bounds_from_sizes(self._reach)
        shared = kernels.pair_sums(self.first, self.last, self.positions, self.sharpness, starts, correlation)
        return self.total_weight(2) + 2 * shared

    def around(self, chosen: slice) -> Self:
        """Return the windows of some probes, none of which reaches beyond them."""
        shift = chosen.start
        return type(self)(self.first[chosen] - shift, self.last[chosen] - shift, self.positions[chosen], self.sharpness)

    def cut_to(self, spans: Spans) -> Self:
        """Return these windows, with that of each probe in a span cut at the span's ends."""
        first, last, members = self.first.copy(), self.last.copy(), members_of(spans.first, spans.last)
        first[members] = np.maximum(first[members], np.repeat(spans.first, spans.last - spans.first))
        last[members] = np.minimum(last[members], np.repeat(spans.last, spans.last - spans.first))
        return type(self)(first, last, self.positions, self.sharpness)

    @property
    def linked(self) -> Bools:
        """Whether each probe shares a window with the next."""
        return self._reach[:-1] > 0

    @property
    def clusters(self) -> Ints:
        """The bounds of the runs of probes that no window crosses."""
        return bounds_of(self.linked)


@dataclass(frozen=True)
class Smoother:
    """What a method sums over its windows, and the distribution of such a sum."""

    windows: Windows
    term: Callable[[Floats], Floats]
    """Takes probes x draws of z."""
    mean: float
    """Of a term, by chance."""
    deviate: Callable[[Floats, Floats, Floats], Floats]
    """Takes sums, their total weights and :meth:`Windows.variance` to the scale of z."""

    def _own_sums(self, windows: Windows, own: Windows, z: Floats) -> Floats:
        """Sum with the probes beyond each one's ``own`` region counting for no more than they do by chance."""
        terms = self.term(z)
        capped = np.minimum(terms, self.mean)
        return windows.sums(capped) + own.sums(terms - capped)

    def strengths(self, chosen: slice, own: Windows, scores: Scores) -> Strengths:
        """Return each probe's smoothed evidence, on the scale that its window's own correlations give it."""
        windows = self.windows.around(chosen)
        # The terms depend on |z|, so their correlation is close to the square of the probes'.
        variance = windows.variance(kernels.pair_products(unit_rows(scores.residuals), *windows.pairs) ** 2)[:, None]
        total = windows.total_weight()[:, None]

        def strength(draws: Draws) -> Floats:
            if not len(draws.runs):
                return self.deviate(self._own_sums(windows, own.around(chosen), draws.z), total, variance)
            return self.deviate(windows.sums(self.term(draws.z)), total, variance)

        return scores.tally(strength, windows.linked)

    def log_tail(self, own: Windows, z: Floats, correlation: Floats) -> Floats:
        """Return each probe's log p-value, if all that is known is the average ``correlation`` of such pairs."""
        windows = self.windows
        total, squares = windows.total_weight(), windows.total_weight(2)
        pairs = np.maximum(total**2 - squares, 0)
        mean = ((windows.variance(correlation) - squares) / np.maximum(pairs, 1e-12)).clip(_LEAST_CORRELATION, 0.95)
        means, inverse = np.unique(mean.round(2)[:, None], return_inverse=True)
        cuts = np.r_[0, (_CORRELATIONS[1:] + _CORRELATIONS[:-1]) / 2, 1][:, None]
        shares = -np.diff(stats.beta.sf(cuts, _CONCENTRATION * means, _CONCENTRATION * (1 - means)), axis=0)
        sums, log_p = self._own_sums(windows, own, z[:, None].copy())[:, 0], np.full(len(z), -np.inf)
        for value, share in zip(_CORRELATIONS, np.log(shares), strict=True):
            tail = special.log_ndtr(-self.deviate(sums, total, squares + value * pairs))
            np.logaddexp(log_p, share[inverse.ravel()] + tail, out=log_p)
        return np.minimum(log_p, 0.0)


def one_sided(log_p: Floats) -> Floats:
    """Return the z whose upper tail is each p-value."""
    return -special.ndtri_exp(np.minimum(log_p, np.log(_LARGEST_P)))


@cache
def _one_sided_table() -> Floats:
    return one_sided(tails.log_chi2_tail(np.arange(0, 40, _STEP).clip(_STEP / 8) ** 2, 1))


def stouffer(windows: Windows) -> Smoother:
    """Return Stouffer's combination of the two-sided p-values in each window."""

    def deviate(sums: Floats, _: Floats, variance: Floats) -> Floats:
        return sums / np.sqrt(variance)

    return Smoother(windows, lambda z: kernels.look_up(z, _one_sided_table(), _STEP), 0.0, deviate)
