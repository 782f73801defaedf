"""Hypothesis weights, and the statistic that they give (docs/formulas.md, section 6)."""

import numpy as np

from dmrkit._kernels.jit import Floats, kernel


@kernel
def row_sds(values: Floats) -> Floats:
    """Return the SD of the values that each row has, without a correction for their number; 0 if it has none."""
    sds = np.empty(len(values))
    for j in range(len(values)):
        row = values[j]
        count = 0.0
        total = 0.0
        for i in range(len(row)):
            seen = not np.isnan(row[i])
            count += seen
            total += row[i] if seen else 0.0
        mean = total / max(count, 1.0)
        squares = 0.0
        for i in range(len(row)):
            squares += 0.0 if np.isnan(row[i]) else (row[i] - mean) ** 2
        sds[j] = np.sqrt(squares / max(count, 1.0))
    return sds


@kernel
def weighted_z(z: Floats, weights: Floats) -> Floats:
    """Return scores x draws of sqrt(z^2 + 2 log w), and at least 0. Far out, that divides the p-value by w."""
    out = np.empty(z.shape)
    for j in range(len(z)):
        shift = 2 * np.log(weights[j])
        row = z[j]
        for b in range(len(row)):
            out[j, b] = np.sqrt(max(row[b] ** 2 + shift, 0.0))
    return out


@kernel
def weight_below(z: Floats, weights: Floats, limit: float) -> Floats:
    """Return each draw's sum of the weights of the scores whose |z| is below ``limit``."""
    totals = np.zeros(z.shape[1])
    for j in range(len(z)):
        row = z[j]
        weight = weights[j]
        for b in range(len(row)):
            totals[b] += weight if abs(row[b]) < limit else 0.0
    return totals
