"""Read coordinates, counts and stored results as tables."""

from dmrkit.get._betas import betas
from dmrkit.get._block_sizes import block_sizes
from dmrkit.get._cohorts import cohorts
from dmrkit.get._comparisons import comparisons
from dmrkit.get._counts import counts
from dmrkit.get._genes import genes
from dmrkit.get._overlap import overlap
from dmrkit.get._probes import probes
from dmrkit.get._ranges import ranges
from dmrkit.get._recovery import recovery
from dmrkit.get._regions import regions

__all__ = [
    "betas",
    "block_sizes",
    "cohorts",
    "comparisons",
    "counts",
    "genes",
    "overlap",
    "probes",
    "ranges",
    "recovery",
    "regions",
]
