"""REML for a residual and a subject variance, from sums of squares whose means are linear in the two."""

import numpy as np

from dmrkit._kernels.jit import Floats, dot, kernel

# limma's estimate is where a damped Fisher scoring stops, which for about one probe in fifty is not the REML optimum.
# Its published numbers therefore depend on these settings.
_MAX_STEPS = 21
_TOLERANCE = 1e-6
_WEIGHT_RANGE = 1e3
_RELAX, _STIFFEN = 0.1, 2.0


@kernel
def _loss(slopes: Floats, counts: Floats, squares: Floats, residual: float, subject: float) -> float:
    total = 0.0
    for j in range(len(slopes)):
        mean = residual + subject * slopes[j]
        if mean <= 0.0:
            return np.inf
        total += counts[j] * np.log(mean) + squares[j] / mean
    return total


@kernel
def variance_components(slopes: Floats, counts: Floats, squares: Floats) -> Floats:
    """Return probes x (residual, subject) variances.

    ``squares[probe, j]`` sums ``counts[j]`` squared normals of variance ``residual + slopes[j] * subject``.
    """
    out = np.empty((len(squares), 2))
    n = counts.sum()
    centred = slopes - dot(counts, slopes) / n
    for probe in range(len(squares)):
        y = squares[probe]
        subject = dot(centred, y) / dot(centred * counts, centred)
        residual = (y.sum() - subject * dot(counts, slopes)) / n
        if _loss(slopes, counts, y, residual, subject) == np.inf:
            residual, subject = y.sum() / n, 0.0
        damping = 0.0
        for _ in range(_MAX_STEPS if n > 2 and len(slopes) > 2 else 0):
            means = residual + subject * slopes
            weights = 1.0 / np.maximum(means**2, means.max() ** 2 / _WEIGHT_RANGE)
            misfit, information = weights * (y - counts * means), weights * counts
            u, v = misfit.sum(), dot(misfit, slopes)
            a, b, c = information.sum(), dot(information, slopes), dot(information * slopes, slopes)
            damping = damping or (a + c) / 4
            before, following = _loss(slopes, counts, y, residual, subject), damping * _RELAX
            du = dv = 0.0
            while damping < 1e15 * max(a, c):
                determinant = (a + damping) * (c + damping) - b * b
                du, dv = ((c + damping) * u - b * v) / determinant, ((a + damping) * v - b * u) / determinant
                if _loss(slopes, counts, y, residual + du, subject + dv) <= before:
                    break
                following = damping = damping * _STIFFEN
                du = dv = 0.0
            residual, subject, damping = residual + du, subject + dv, following
            if not u * du + v * dv >= _TOLERANCE:
                break
        out[probe, 0], out[probe, 1] = residual, subject
    return out
