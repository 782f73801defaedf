"""Robust linear regression."""

import numpy as np

from dmrkit._kernels.jit import Floats

_HUBER, _NORMAL_MAD = 1.345, 0.6745
# EpiDISH's numbers are where its iteration stops.
_MAX_STEPS, _TOLERANCE = 50, 1e-4


def huber(design: Floats, response: Floats) -> Floats:
    """Return Huber's coefficients by reweighted least squares, the scale being the median absolute residual."""
    q, r = np.linalg.qr(design)
    coefficients = q.T @ response
    residuals = response - q @ coefficients
    for _ in range(_MAX_STEPS):
        cut = _HUBER * np.median(np.abs(residuals)) / _NORMAL_MAD
        if cut < 1e-10:
            break
        weighted = q.T * (cut / np.maximum(np.abs(residuals), cut))
        coefficients = np.linalg.solve(weighted @ q, weighted @ response)
        before, residuals = residuals, response - q @ coefficients
        if np.linalg.norm(residuals - before) <= _TOLERANCE * np.linalg.norm(before):
            break
    return np.linalg.lstsq(r, coefficients)[0]
