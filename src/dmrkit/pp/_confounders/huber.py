"""Robust linear regression by Huber's M-estimator."""

import numpy as np

from dmrkit._kernels.jit import Floats

# Huber's cut in SDs, which keeps 95% of the efficiency of least squares on normal errors.
_CUT = 1.345
# The median absolute value of a standard normal variable.
_NORMAL_MAD = 0.6745
# EpiDISH's results (doi:10.1186/s12859-017-1511-5) are where its iteration stops, so these are the same as its own.
_MOST_STEPS = 50
_TOLERANCE = 1e-4


def huber(design: Floats, response: Floats) -> Floats:
    """Return Huber's coefficients by reweighted least squares, with the scale from the median absolute residual."""
    # The iteration is on orthonormal columns, whose normal equations are well conditioned.
    q, r = np.linalg.qr(design)
    coefficients = q.T @ response
    residuals = response - q @ coefficients
    for _ in range(_MOST_STEPS):
        cut = _CUT * np.median(np.abs(residuals)) / _NORMAL_MAD
        if cut < 1e-10:
            # Half of the points are fitted exactly, and the others would have no weight.
            break
        weights = cut / np.maximum(np.abs(residuals), cut)  # min(1, cut / |residual|)
        weighted = q.T * weights
        coefficients = np.linalg.solve(weighted @ q, weighted @ response)
        previous = residuals
        residuals = response - q @ coefficients
        if np.linalg.norm(residuals - previous) <= _TOLERANCE * np.linalg.norm(previous):
            break
    return np.linalg.lstsq(r, coefficients)[0]
