"""The correlation between the p-values of probes, as a function of their distance."""

from typing import NamedTuple, Self

import numpy as np

from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.windows import lagged_spearman


class Autocorrelation(NamedTuple):
    """Spearman's correlation between the p-values of probes, in bins of the number of bases between them."""

    edges: Ints
    correlation: Floats

    @classmethod
    def fit(cls, start: Ints, end: Ints, log_p: Floats, max_lag: int, step: int) -> Self:
        """Fit bins of ``step`` bases, from 1 to at least ``max_lag``. An empty one has NaN."""
        edges = np.arange(1, max(max_lag, 2) + step, step)
        _, dense_ranks = np.unique(log_p, return_inverse=True)
        return cls(edges, lagged_spearman(start, end, dense_ranks, edges))

    def between(self, start: Ints, end: Ints, pairs: tuple[Ints, Ints]) -> Floats:
        """Return the correlation of pairs of probes; 0 where it is not known."""
        left, right = pairs
        gap = start[right] - end[left]
        step = self.edges[1] - self.edges[0]
        # The edges start at 1, and a gap that lies on an edge belongs to the bin below it.
        bins = np.clip((gap - 2) // step, 0, len(self.correlation))
        # One more bin, of 0, takes all gaps beyond the last edge.
        return np.append(np.nan_to_num(self.correlation), 0.0)[bins]
