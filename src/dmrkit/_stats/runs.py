"""Runs of consecutive rows, given as ``bounds``: where each run starts, and where the last one ends."""

import numpy as np

from dmrkit._kernels.jit import Bools, Floats, Ints


def bounds_of(joined: Bools) -> Ints:
    """Return the runs of rows, given whether each row but the first joins the one before it."""
    return np.flatnonzero(np.r_[True, ~joined, True])


def bounds_from_sizes(sizes: Ints) -> Ints:
    """Return the runs that have these lengths."""
    return np.concatenate([[0], np.cumsum(sizes)])


def run_ids(bounds: Ints) -> Ints:
    """Return the number of the run that each row is in."""
    return np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))


def run_means(values: Floats, bounds: Ints) -> Floats:
    """Return the mean of the observed values in each run, along the first axis; NaN if there are none."""
    seen = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.add.reduceat(np.where(seen, values, 0.0), bounds[:-1]) / np.add.reduceat(
            seen, bounds[:-1], dtype=float
        )
