"""The candidates of a scan of counts: windows of neighbouring sites, and each one's part of the error rate."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dmrkit._core.values import Chunk
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.runs import bounds_of, members_of
from dmrkit._regions.scan.sites import ScannedProbes
from dmrkit._tuning import scan as tuning


class Windows(NamedTuple):
    """Runs of sites from ``first`` up to but excluding ``last``."""

    first: Ints
    last: Ints
    kind: Ints
    """The position of each one's length in ``WINDOW_LENGTHS``. After those comes the kind of the groups of sites."""


def _n_windows(cluster_sizes: Ints, length: int) -> tuple[Ints, int]:
    """Return how many windows of one length each cluster has, and the step between their starts."""
    step = -(-length // tuning.WINDOW_OVERLAP)
    # The last window may take a shorter step, to end with its cluster.
    n_steps = -(-(cluster_sizes - length) // step)
    return np.where(cluster_sizes >= length, n_steps + 1, 0), step


def _groups_of_sites(in_cluster: Bools, positions: NDArray[np.integer]) -> tuple[Ints, Ints]:
    """Return the ends of the clusters, and of the denser groups that they fall into at each of ``GROUP_GAPS``.

    CpGs lie in groups, whose methylation often changes as a whole.
    """
    gaps = np.diff(positions)
    first, last = [], []
    was_bound = np.zeros(len(positions) + 1, bool)
    for largest_gap in (np.inf, *tuning.GROUP_GAPS):
        bounds = bounds_of(in_cluster & (gaps <= largest_gap))
        sizes = np.diff(bounds)
        is_new = ~(was_bound[bounds[:-1]] & was_bound[bounds[1:]])
        chosen = is_new & (sizes >= tuning.FEW_SITES) & (sizes <= tuning.WINDOW_LENGTHS[-1])
        first.append(bounds[:-1][chosen])
        last.append(bounds[1:][chosen])
        was_bound[bounds] = True
    return np.concatenate(first), np.concatenate(last)


@dataclass(frozen=True)
class Grid:
    """The windows of a genome. They depend on the sites' positions alone, and are listed a chunk at a time."""

    probes: ScannedProbes
    clusters: Ints
    weights: Floats
    """For each kind, a window's part of the error rate over that of a site in Bonferroni's correction."""

    @classmethod
    def of(cls, probes: ScannedProbes) -> Self:
        """Divide the error rate among the kinds, and then equally among the windows of each."""
        clusters = bounds_of(probes.in_cluster)
        sizes = np.diff(clusters)
        of_each_length = [_n_windows(sizes, length)[0].sum() for length in tuning.WINDOW_LENGTHS]
        n_groups = len(_groups_of_sites(probes.in_cluster, probes.positions)[0])
        n_windows = np.array([*of_each_length, n_groups])
        of_lengths = np.where(np.array(tuning.WINDOW_LENGTHS) < tuning.FEW_SITES, tuning.FEW_SITES_WEIGHT, 1.0)
        shares = np.r_[(1 - tuning.GROUP_SHARE) * of_lengths / of_lengths.sum(), tuning.GROUP_SHARE]
        weights = shares * clusters[-1] / n_windows.clip(1)
        return cls(probes, clusters, np.minimum(weights, tuning.MAX_LEVEL_OVER_BONFERRONI))

    @property
    def n_sites(self) -> int:
        """The number of sites that are scanned."""
        return len(self.probes.columns)

    def windows(self, chunk: Chunk) -> Windows:
        """Return those in a chunk of whole clusters, counted from its start. The single sites come first, in order."""
        starts = chunk.bounds[:-1]
        ends = chunk.bounds[1:]
        first, last = [], []
        for length in tuning.WINDOW_LENGTHS:
            counts, step = _n_windows(ends - starts, length)
            number = members_of(np.zeros_like(counts), counts)
            first.append(np.minimum(starts.repeat(counts) + step * number, ends.repeat(counts) - length))
            last.append(first[-1] + length)
        positions = self.probes.positions_of(chunk.span)
        groups = _groups_of_sites(self.probes.in_cluster[chunk.span.start : chunk.span.stop - 1], positions)
        first.append(groups[0])
        last.append(groups[1])

        kind = np.arange(len(first)).repeat([len(own) for own in first])
        windows = Windows(np.concatenate(first), np.concatenate(last), kind)
        narrow = positions[windows.last - 1] - positions[windows.first] < self.probes.max_width
        return Windows._make(column[narrow] for column in windows)
