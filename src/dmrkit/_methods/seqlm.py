"""seqlm: segments of least description length, each tested by its mean (Kolde et al. 2016)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dmrkit._inference.analytic import least_squares
from dmrkit._inference.resampling import Deviates, Draws, Strengths
from dmrkit._kernels.basis import DF
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.seqlm import best_lengths, segment_strengths
from dmrkit._kernels.spans import running_sums, span_norms
from dmrkit._methods.region_mean import level_means

# A segment costs log2(10 n) bits for each of its two coefficients, and its bounds cost twice log2 of the largest
# cluster.
_PRECISION = 10


class Segments(NamedTuple):
    """One row per segment; together they hold every probe."""

    size: Ints
    fit: LinearFit
    strengths: Strengths | None


@dataclass(frozen=True)
class Seqlm:
    """The segmentation for one design."""

    deviates: Deviates
    calibrated: bool
    max_cpgs: int
    largest_cluster: int

    def call(self, values: Floats, clusters: Ints) -> Segments:
        """Segment the clusters of probes x samples, and fit each segment's mean."""
        residuals, n = self.deviates.residuals(values), int(self.deviates.basis.counts[DF]) + 2
        squares, longest = (residuals**2).sum(axis=1), min(self.max_cpgs, int(np.diff(clusters).max()))
        penalty = 4 * np.log(_PRECISION * n * self.largest_cluster)

        def lengths(draws: Draws) -> Floats:
            return best_lengths(draws.fitted, squares, clusters, n, longest, penalty)

        observed = lengths(next(self.deviates.draws(residuals)))
        marked = segment_strengths(observed, np.zeros((len(values) + 1, 1)), np.ones((len(values), longest)))
        bounds = np.r_[0, np.flatnonzero(marked >= 0) + 1]
        fit = least_squares(self.deviates.model, level_means(self.deviates.model, values, bounds))
        if not self.calibrated:
            return Segments(np.diff(bounds), fit, None)

        last, size = np.nonzero(np.arange(len(values))[:, None] >= np.arange(longest))
        norms = np.ones((len(values), longest))
        norms[last, size] = span_norms(running_sums(residuals), last - size, last + 1).clip(1e-9)
        weights = np.sqrt(squares)[:, None]
        strengths = self.deviates.tally(
            residuals, lambda draws: segment_strengths(lengths(draws), running_sums(draws.z * weights), norms)
        )
        return Segments(np.diff(bounds), fit, strengths._replace(observed=strengths.observed[bounds[1:] - 1]))
