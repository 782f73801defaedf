"""limma's consensus correlation between samples of one subject (Smyth et al. 2005, doi 10.1093/bioinformatics/bti270)."""

import numpy as np
from scipy import interpolate, stats

from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.linear import restricted_deviances


def probe_correlations(model: Model, values: Floats) -> Floats:
    """Return each probe's REML estimate, kept 0.01 inside the range that a correlation can have; NaN if it has none."""
    size = np.diff(model.subjects).max()

    def correlation(log_ratio: Floats) -> Floats:
        return np.expm1(log_ratio) / (np.exp(log_ratio) + size - 1)

    # The deviance is smooth in the log ratio of the variances between and within subjects, so a spline through a coarse
    # grid, on which all complete probes share their basis, locates its minimum.
    limits = np.array([min(1 / (1 - size) + 0.01, 0.0), 0.99])
    low, high = np.log((1 + (size - 1) * limits) / (1 - limits))
    coarse, (fine, step) = np.linspace(low, high, 33), np.linspace(low, high, 513, retstep=True)
    deviance = np.stack(
        [restricted_deviances(model._replace(correlation=float(rho)), values) for rho in correlation(coarse)]
    )
    deviance = deviance.T @ interpolate.CubicSpline(coarse, np.eye(len(coarse)))(fine).T
    middle = np.clip(deviance.argmin(axis=1), 1, len(fine) - 2)
    left, centre, right = np.take_along_axis(deviance, middle[:, None] + [-1, 0, 1], axis=1).T
    shift = (left - right) / (2 * np.maximum(left - 2 * centre + right, 1e-12))
    return correlation(fine[middle] + step * np.clip(shift, -1, 1))


def consensus(correlations: Floats) -> float:
    """Return the 15% trimmed mean on Fisher's scale."""
    known = correlations[~np.isnan(correlations)]
    if not len(known):
        raise ValueError(
            "Too few subjects have repeated samples to estimate their correlation. Use inference='calibrated'."
        )
    return float(np.tanh(stats.trim_mean(np.arctanh(known), 0.15)))
