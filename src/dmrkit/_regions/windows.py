"""Windows of neighbouring probes: weighted sums over them, and the variances of those sums."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes, bounds_of, members_of, run_ids
from dmrkit._kernels.spans import Spans
from dmrkit._kernels.windows import pair_sums, window_sums


@dataclass(frozen=True)
class Windows:
    """Spans of probes, each from ``first`` up to but excluding ``last``. They may overlap."""

    first: Ints
    last: Ints
    positions: Ints
    """The positions of all probes."""
    sharpness: float = 0.0
    """With 0, all weights are 1. Else window j has Gaussian weights of SD ``1 / sharpness`` around probe j."""

    @classmethod
    def within(cls, positions: Ints, reach: int, sharpness: float = 0.0) -> Self:
        """Return the windows that reach so many bases to each side of each probe."""
        first = np.searchsorted(positions, positions - reach)
        last = np.searchsorted(positions, positions + reach, "right")
        return cls(first, last, positions, sharpness)

    def sums(self, values: Floats, power: int = 1) -> Floats:
        """Return windows x columns of weighted sums, with the weights raised to ``power``."""
        # A Gaussian to the power k is one whose SD is divided by sqrt(k).
        return window_sums(self.first, self.last, self.positions, self.sharpness * power**0.5, values)

    def total_weight(self, power: int = 1) -> Floats:
        """Return each window's sum of weights, or of their squares."""
        return self.sums(np.ones((len(self.positions), 1)), power)[:, 0]

    @cached_property
    def _n_partners(self) -> Ints:
        """How many of the probes after each one share a window with it."""
        following = np.arange(1, len(self.positions) + 1)
        # The furthest end of the windows that start at each probe, and then of those that start at it or before.
        furthest = following.copy()
        np.maximum.at(furthest, self.first, self.last)
        return np.maximum.accumulate(furthest) - following

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        """The left and the right probe of each pair that shares a window."""
        following = np.arange(1, len(self.positions) + 1)
        left = run_ids(bounds_from_sizes(self._n_partners))
        right = members_of(following, following + self._n_partners)
        return left, right

    def variance(self, correlation: Floats) -> Floats:
        """Return the variance of each sum of terms with variance 1, and this correlation in each of :attr:`pairs`."""
        # Var = sum_i w_i^2 + 2 sum_{i < j} w_i w_j r_ij
        first_pair = bounds_from_sizes(self._n_partners)
        covariances = pair_sums(self.first, self.last, self.positions, self.sharpness, first_pair, correlation)
        return self.total_weight(2) + 2 * covariances

    def around(self, chosen: slice) -> Self:
        """Return the windows of some probes, none of which reaches beyond them."""
        first = self.first[chosen] - chosen.start
        last = self.last[chosen] - chosen.start
        return replace(self, first=first, last=last, positions=self.positions[chosen])

    def cut_to(self, spans: Spans) -> Self:
        """Return these windows, with that of each probe in a span cut at the span's ends."""
        members = members_of(spans.first, spans.last)
        sizes = spans.last - spans.first
        first = self.first.copy()
        first[members] = np.maximum(first[members], np.repeat(spans.first, sizes))
        last = self.last.copy()
        last[members] = np.minimum(last[members], np.repeat(spans.last, sizes))
        return replace(self, first=first, last=last)

    @property
    def linked(self) -> Bools:
        """Whether each probe shares a window with the next."""
        return self._n_partners[:-1] > 0

    @property
    def clusters(self) -> Ints:
        """The bounds of the runs of probes that no window crosses."""
        return bounds_of(self.linked)
