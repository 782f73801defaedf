"""Block finding: bump hunting on the means of clusters of open-sea probes (Aryee et al. 2014)."""

from typing import NamedTuple

import numpy as np

from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import bounds_of, run_ids


class Clusters(NamedTuple):
    """Runs of close probes."""

    bounds: Ints
    middle: Floats


def collapse(positions: Ints, max_gap: int, max_width: int) -> Clusters:
    """Join probes across gaps up to ``max_gap``, and cut each such run every ``max_width`` bases from its start."""
    runs = bounds_of(np.diff(positions) <= max_gap)
    run = run_ids(runs)
    piece = (positions - positions[runs[run]]) // max_width
    bounds = bounds_of((np.diff(run) == 0) & (np.diff(piece) == 0))
    return Clusters(bounds, (positions[bounds[:-1]] + positions[bounds[1:] - 1]) / 2)
