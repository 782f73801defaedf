"""Pearson correlation between probes, over the samples observed in both."""

import numpy as np

from dmrkit._kernels import status
from dmrkit._kernels.jit import Codes, Floats, in_place, kernel

# Any two points lie on a line.
_MIN_PAIRS = 3
# A sum of squares below this share of n * mean^2 is the rounding error of a constant.
_ROUNDING = 1e-24


@in_place
def pearson(a: Floats, b: Floats) -> float:
    """Return the correlation, or NaN if either side is constant or fewer than three samples are shared."""
    # A missing pair adds zeros and is not skipped, so that the loops vectorise.
    count = sum_a = sum_b = 0.0
    for i in range(len(a)):
        x = a[i]
        y = b[i]
        missing = np.isnan(x + y)
        count += 0.0 if missing else 1.0
        sum_a += 0.0 if missing else x
        sum_b += 0.0 if missing else y
    if count < _MIN_PAIRS:
        return np.nan
    mean_a = sum_a / count
    mean_b = sum_b / count

    squares_a = squares_b = products = 0.0
    for i in range(len(a)):
        x = a[i] - mean_a
        y = b[i] - mean_b
        missing = np.isnan(x + y)
        x = 0.0 if missing else x
        y = 0.0 if missing else y
        squares_a += x * x
        products += x * y
        squares_b += y * y
    if squares_a <= _ROUNDING * sum_a * mean_a or squares_b <= _ROUNDING * sum_b * mean_b:
        return np.nan
    return products / np.sqrt(squares_a * squares_b)


@kernel
def variation_states(values: Floats) -> Codes:
    """Say for each probe whether it can be correlated with another, or else why not."""
    state = np.zeros(len(values), np.int8)
    for j in range(len(values)):
        count = 0
        lowest = np.inf
        highest = -np.inf
        for value in values[j]:
            count += not np.isnan(value)
            lowest = value if value < lowest else lowest
            highest = value if value > highest else highest
        if count < _MIN_PAIRS:
            state[j] = status.TOO_FEW
        elif lowest == highest:
            state[j] = status.CONSTANT
    return state


@kernel
def neighbour_correlations(values: Floats) -> Floats:
    """Return the correlation of each probe but the last with the next."""
    out = np.empty(len(values) - 1)
    for j in range(len(out)):
        out[j] = pearson(values[j], values[j + 1])
    return out
