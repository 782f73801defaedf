"""Counts from simulated reads, whose CpGs are correlated as those of one molecule are."""

import numpy as np
from scipy import special

SHORT_READS = 150
LONG_READS = 10_000
# Along a read, the latent state of its CpGs forgets itself over this many bases, and keeps this share of its variance.
MEMORY = 200
WHOLE_READ_SHARE = 0.05
SHARED_SHARE = 0.7


def counts_from_reads(positions, levels, depth, length, rng):
    """Return the methylated reads and the depth at sorted sites that have these true levels."""
    extent = positions[-1] - positions[0] + length
    starts = np.sort(rng.integers(extent, size=rng.poisson(depth * extent / length))) + positions[0] - length
    first, last = np.searchsorted(positions, [starts, starts + length])
    first, last = first[last > first], last[last > first]

    # A CpG is methylated if its latent state is below the quantile of its level.
    thresholds = special.ndtri(levels)
    whole = np.sqrt(WHOLE_READ_SHARE) * rng.normal(size=len(first))
    local = rng.normal(size=len(first))
    methylated, reads = np.zeros((2, len(positions)), int)
    for step in range((last - first).max()):
        on = np.flatnonzero(first + step < last)
        site = first[on] + step
        kept = np.exp(-np.abs(positions[site] - positions[site - 1]) / MEMORY)
        local[on] = kept * local[on] + np.sqrt(1 - kept**2) * rng.normal(size=len(on))
        own = np.sqrt(1 - SHARED_SHARE - WHOLE_READ_SHARE) * rng.normal(size=len(on))
        state = whole[on] + np.sqrt(SHARED_SHARE) * local[on] + own
        np.add.at(reads, site, 1)
        np.add.at(methylated, site, state < thresholds[site])
    return methylated, reads
