"""The probes that a scan works on, and the regions that it makes of its best candidates."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dmrkit._core.tables import PValues
from dmrkit._inference import tails
from dmrkit._kernels.jit import Bools, Codes, Floats, Ints
from dmrkit._regions.scan.extents import Regions, along_axes, directions, main_axes, whole_regions
from dmrkit._tuning import scan as tuning

# No read links sites that are this many bases apart.
_FAR = 10_000


def _cut_long_clusters(gaps: Ints, close: Bools) -> Bools:
    """Return ``close`` without the widest gap of each window of probes, so that a cluster always fits into a chunk."""
    width = tuning.CLUSTER_CUT_WINDOW
    n_windows = len(gaps) // width
    windows = gaps[: n_windows * width].reshape(n_windows, width)
    widest = width * np.arange(n_windows) + windows.argmax(axis=1)
    in_cluster = close.copy()
    in_cluster[widest] = False
    return in_cluster


class ScannedProbes(NamedTuple):
    """The probes that can be tested, in genome order. A whole genome has many, so little is kept of each."""

    columns: Ints
    """Their positions in ``var``."""
    positions: NDArray[np.unsignedinteger]
    """Their places along a line on which the gaps between clusters are shortened, so that they fit in four bytes."""
    close: Bools
    """Whether each but the last is within ``max_gap`` of the next."""
    in_cluster: Bools
    """Likewise, but false where a very long cluster is cut. No candidate crosses such a cut, but a region may."""
    max_width: int
    """How many bases a hit may grow to."""

    @classmethod
    def of(cls, columns: Ints, positions: Ints, max_gap: int, max_width: int | None) -> Self:
        """Find the clusters of probes."""
        if max_width is None:
            max_width = max(tuning.WIDTH_IN_GAPS * max_gap, tuning.LEAST_MAX_WIDTH)
        gaps = np.diff(positions)
        close = gaps <= max_gap
        in_cluster = _cut_long_clusters(gaps, close)
        np.minimum(gaps, max_gap + _FAR, out=gaps)
        shortened = np.zeros(len(positions), np.min_scalar_type(gaps.sum()))
        shortened[1:] = np.cumsum(gaps, out=gaps)
        return cls(columns.astype(np.int32), shortened, close, in_cluster, max_width)

    def positions_of(self, probes: slice | Ints) -> Ints:
        """Return some of the positions, in a type that can be calculated with."""
        return self.positions[probes].astype(np.int64)


class Best(NamedTuple):
    """What the scan of some clusters finds in the observed design."""

    regions: Regions
    """The best candidates that do not overlap."""
    cores: Regions
    """Each of those, trimmed to its changed probes."""
    z: Floats
    """Probes x directions of z or, with a threshold, of its share that lies beyond that."""

    def shifted(self, start: int) -> Self:
        """Count the probes of a chunk from its ``start`` in the genome, and halve the memory of their z."""
        return type(self)(self.regions.shifted(start), self.cores.shifted(start), self.z.astype(np.float32))


class ScanResult(NamedTuple):
    """Regions that do not overlap, in genome order."""

    regions: Regions
    direction: Codes
    """Positions in ``extents.DIRECTIONS``."""
    p_values: PValues
    z: Floats
    """Each probe's z along its region's axis, or 0 outside the regions. For one tested term, the axis is that term."""
    inflation: Floats | None = None
    """Without replicates, regions x pairs of the factor by which the reads' variance was multiplied."""


def report_regions(
    best: Best,
    probes: ScannedProbes,
    p_values: Callable[[Floats, tails.Correction], PValues],
    default: tails.Correction,
    correction: tails.Correction,
) -> ScanResult:
    """Give the hits their whole extent, and all regions the ``p_values`` of their equivalent z."""
    # Hits are decided at the design's default error rate, so the regions do not depend on the one that is asked for.
    is_hit = p_values(best.regions.equivalent_z, default).columns["padj"] < tails.ALPHA
    threshold = best.regions.equivalent_z[is_hit].min(initial=np.inf)
    regions = whole_regions(*best, probes.close, threshold, probes.positions, probes.max_width)
    z_along = along_axes(best.z, regions, main_axes(best.z, regions))
    direction = directions(z_along, regions.spans)
    return ScanResult(regions, direction, p_values(regions.equivalent_z, correction), z_along)
