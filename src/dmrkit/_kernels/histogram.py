"""The histogram of permuted statistics, and each permutation's maximum (docs/formulas.md, section 6)."""

import numpy as np

from dmrkit._kernels.jit import Bools, Floats, Ints, fill, kernel

# Statistics that are left out go to spare bins, in turn. That is quicker than a branch which cannot be predicted.
_SPARE_BINS = 16
# Neighbours are often equal but for rounding, as when both were weakened to the notable z. Which of them rounding
# favours depends on the processor and on where their chunk starts, so statistics that are this close count as equal.
_ROUNDING = 1e-8


@kernel
def count_statistics(
    statistics: Floats,
    perms: Ints,
    joins_previous: Bools,
    reach: int,
    least: float,
    edges: Floats,
    best: Floats,
    counts: Floats,
) -> None:
    """Add rows of statistics, whose columns are the ``perms``, to the ``best`` of each and to the pooled ``counts``.

    Those below ``least`` are left out. In a chain of rows that each join the previous one, only the statistics are
    counted that are the largest within ``reach`` rows. ``joins_previous`` has a last entry of False, beyond the rows.
    """
    n_rows, n_columns = statistics.shape
    n_bins = len(counts)
    lowest = edges[0]
    bins_per_unit = 1.0 / (edges[1] - edges[0])
    histogram = np.zeros(n_bins + _SPARE_BINS, np.int64)
    bins = np.empty(n_columns, np.int64)
    threshold = np.empty(n_columns)
    largest = np.empty(n_columns)
    fill(largest, -np.inf)

    for row in range(n_rows):
        # The rows that compete with this one.
        first = last = row
        while joins_previous[first] and row - first < reach:
            first -= 1
        while joins_previous[last + 1] and last - row < reach:
            last += 1

        # To be counted, a statistic has to reach the largest of those, and ``least``.
        fill(threshold, least)
        for other in range(first, last + 1):
            for b in range(n_columns):
                rival = statistics[other, b] - _ROUNDING
                threshold[b] = threshold[b] if rival <= threshold[b] else rival

        # Choosing the bins vectorises, and counting in them does not, so each has a loop of its own.
        values = statistics[row]
        for b in range(n_columns):
            value = values[b]
            counted = value >= threshold[b]
            own_bin = np.int32(min(max((value - lowest) * bins_per_unit, 0.0), n_bins - 1.0))
            spare_bin = n_bins + (b & (_SPARE_BINS - 1))
            bins[b] = own_bin if counted else spare_bin
            largest[b] = value if counted & (value > largest[b]) else largest[b]
        for b in range(n_columns):
            histogram[np.uint64(bins[b])] += 1

    for b in range(n_columns):
        best[perms[b]] = max(best[perms[b]], largest[b])
    for i in range(n_bins):
        counts[i] += histogram[i]
