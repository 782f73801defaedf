"""Pearson correlation between probes, over the samples observed in both."""

import numpy as np

from dmrkit._kernels import status
from dmrkit._kernels.jit import Codes, Floats, in_place, kernel

_MIN_PAIRS = 3


@in_place
def pearson(a: Floats, b: Floats) -> float:
    """Return the correlation, or NaN if either side is constant or fewer than three samples are shared."""
    count, sum_a, sum_b = 0.0, 0.0, 0.0
    for i in range(len(a)):
        x, y = a[i], b[i]
        missing = np.isnan(x + y)
        count += 0.0 if missing else 1.0
        sum_a += 0.0 if missing else x
        sum_b += 0.0 if missing else y
    if count < _MIN_PAIRS:
        return np.nan
    mean_a, mean_b = sum_a / count, sum_b / count
    aa, ab, bb = 0.0, 0.0, 0.0
    for i in range(len(a)):
        x, y = a[i] - mean_a, b[i] - mean_b
        missing = np.isnan(x + y)
        x, y = (0.0 if missing else x), (0.0 if missing else y)
        aa += x * x
        ab += x * y
        bb += y * y
    if aa <= 1e-24 * sum_a * mean_a or bb <= 1e-24 * sum_b * mean_b:
        return np.nan
    return ab / np.sqrt(aa * bb)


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
