"""Copy a chunk out of the data matrix, and move it between scales."""

import numpy as np
from numpy.typing import NDArray

from dmrkit._kernels.jit import Floats, Ints, kernel
from dmrkit._kernels.special import LN2, exp, log

CLIP = 0.001
"""Betas are kept this far from 0 and 1, so that their M-values are finite."""
# Samples that are copied together: one cache line of the result, and few enough rows for the prefetcher to follow.
_TILE = 8
# Stands for zero under a logarithm.
_TINY = 1e-300


@kernel
def gather(matrix: NDArray[np.floating], rows: Ints, columns: Ints) -> Floats:
    """Return the chosen part of a samples x probes matrix as probes x samples."""
    out = np.empty((len(columns), len(rows)))
    for first in range(0, len(rows), _TILE):
        last = min(first + _TILE, len(rows))
        for j in range(len(columns)):
            # Unsigned indices spare numba its check for negative ones.
            column = np.uint64(columns[j])
            for i in range(first, last):
                out[j, np.uint64(i)] = matrix[np.uint64(rows[np.uint64(i)]), column]
    return out


@kernel
def clip(betas: Floats) -> tuple[Ints, int]:
    """Clip betas in place; return how many were clipped per probe, and how many lay outside [0, 1]."""
    clipped_per_probe = np.empty(len(betas), np.int64)
    n_outside = 0
    for j in range(betas.shape[0]):
        n_clipped = 0
        for i in range(betas.shape[1]):
            # NaN fails every comparison, and so stays as it is.
            beta = betas[j, i]
            too_low = beta < CLIP
            too_high = beta > 1.0 - CLIP
            n_clipped += too_low | too_high
            n_outside += (beta < 0.0) | (beta > 1.0)
            beta = CLIP if too_low else beta
            betas[j, i] = 1.0 - CLIP if too_high else beta
        clipped_per_probe[j] = n_clipped
    return clipped_per_probe, n_outside


@kernel
def m_values(betas: Floats) -> Floats:
    """Return the log2 odds of clipped betas."""
    out = np.empty(betas.shape)
    for j in range(betas.shape[0]):
        for i in range(betas.shape[1]):
            beta = betas[j, i]
            m = log(beta / (1.0 - beta)) * (1 / LN2)
            out[j, i] = np.nan if np.isnan(beta) else m
    return out


@kernel
def cube_roots(values: Floats) -> Floats:
    """Return a vector's cube roots, with 0 for a negative value. numpy's are not vectorised on most processors."""
    out = np.empty(len(values))
    for i in range(len(values)):
        value = values[i]
        root = exp(log(max(value, _TINY)) / 3.0)
        root = root if value > 0.0 else 0.0
        out[i] = np.nan if np.isnan(value) else root
    return out


@kernel
def standard_deviations(values: Floats) -> Floats:
    """Return the standard deviation of each probe's observed values."""
    out = np.empty(len(values))
    for j in range(values.shape[0]):
        count = 0.0
        total = 0.0
        for i in range(values.shape[1]):
            value = values[j, i]
            count += 0.0 if np.isnan(value) else 1.0
            total += 0.0 if np.isnan(value) else value
        mean = total / count
        squares = 0.0
        for i in range(values.shape[1]):
            deviation = values[j, i] - mean
            squares += 0.0 if np.isnan(deviation) else deviation * deviation
        out[j] = np.sqrt(squares / (count - 1.0))
    return out
