"""Runs of consecutive rows, given as ``bounds``: where each run starts, and where the last one ends."""

import math

import numpy as np
from numpy.typing import NDArray

from dmrkit._kernels.jit import Bools, Codes, Floats, Ints
from dmrkit._kernels.spans import Spans, find_spans, observed_means

# Values that agree to this many decimals are the same but for rounding.
_DECIMALS = 10
# Stands for the sum of squares of a row of zeros, so that nothing is divided by zero.
_TINY = 1e-300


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
    shape = values.shape[1:]
    # Writable, contiguous arrays have one type in numba, so the kernel is compiled only once.
    rows = np.require(values.reshape(len(values), math.prod(shape)), float, ["C", "W"])
    means = observed_means(rows, np.require(bounds, np.int64, ["C", "W"]))
    return means.reshape(len(bounds) - 1, *shape)


def row_means(values: Floats) -> Floats:
    """Return the mean of each row's observed values."""
    means = values.mean(axis=1)
    incomplete = np.isnan(means)
    all_columns = np.array([0, values.shape[1]])
    means[incomplete] = run_means(values[incomplete].T, all_columns)[0]
    return means


def filled(values: Floats) -> Floats:
    """Return probes x samples with each missing value at its probe's mean."""
    missing = np.isnan(values)
    return np.where(missing, row_means(values)[:, None], values) if missing.any() else values


def members_of(first: Ints, last: Ints) -> Ints:
    """Return the rows of all spans, one span after another."""
    sizes = last - first
    starts_in_result = bounds_from_sizes(sizes)[:-1]
    return np.arange(sizes.sum()) + np.repeat(first - starts_in_result, sizes)


def signs_beyond(values: Floats, limit: Floats | float) -> Codes:
    """Mark values as 1 from ``limit`` up, as -1 from minus ``limit`` down, and else as 0."""
    return (values >= limit).view(np.int8) - (values <= -limit).view(np.int8)


def observed_spans(first: Ints, last: Ints) -> Spans:
    """Return spans of the observed data."""
    return Spans(np.zeros_like(first), first, last)


def spans_from_sizes(sizes: Ints) -> Spans:
    """Return the spans that have these lengths and leave no row out."""
    bounds = bounds_from_sizes(sizes)
    return observed_spans(bounds[:-1], bounds[1:])


def spans_of(marks: Bools | Codes, positions: Ints, max_gap: int, *, bridge: bool) -> Spans:
    """Return :func:`find_spans` of the observed data alone."""
    return find_spans(marks.astype(np.int8)[None], positions, max_gap, bridge)


def merged(start: Ints, end: Ints, max_gap: int) -> tuple[Ints, Ints]:
    """Join half-open intervals that have at most ``max_gap`` between them."""
    order = np.argsort(start)
    start = start[order]
    reached = np.maximum.accumulate(end[order])
    # Without intervals there is no run, and so only one bound.
    bounds = bounds_of(start[1:] - reached[:-1] <= max_gap)[: len(start) + 1]
    return start[bounds[:-1]], reached[bounds[1:] - 1]


def span_means(values: Floats, spans: Spans) -> Floats:
    """Return the mean of each span's observed rows."""
    return run_means(values[members_of(spans.first, spans.last)], bounds_from_sizes(spans.last - spans.first))


def reduce_spans[T: np.generic](operation: np.ufunc, values: NDArray[T], spans: Spans) -> NDArray[T]:
    """Reduce the rows of each span with a ufunc, such as ``np.add`` for their sum."""
    starts = bounds_from_sizes(spans.last - spans.first)[:-1]
    return operation.reduceat(values[members_of(spans.first, spans.last)], starts)


def row_classes(columns: Floats) -> Ints:
    """Label samples so that those with the same values in all rows of ``columns`` share a label."""
    # Adding zero turns -0.0 into 0.0.
    samples = np.round(columns.T, _DECIMALS) + 0.0
    _, labels = np.unique(samples, axis=0, return_inverse=True)
    return labels.ravel()


def unit_rows(rows: Floats) -> Floats:
    """Scale each row to length 1, unless it is all zeros."""
    sums_of_squares = np.einsum("ji,ji->j", rows, rows)
    return rows / np.sqrt(sums_of_squares.clip(_TINY))[:, None]
