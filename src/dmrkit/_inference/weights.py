"""Sample weights, from a regression of the samples' log variances on the design (docs/formulas.md, section 1).

One probe says little about which samples are noisier, but a sample of the genome says much.
"""

from typing import NamedTuple

import numpy as np

from dmrkit._inference import tails
from dmrkit._kernels.basis import Model, complete_basis
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import reduced_residuals
from dmrkit._tuning import engine as tuning

# A probe whose residual sum of squares is below this is fitted exactly, and shows no variance.
_EXACT_FIT = 1e-16
# Floors for a sample that the model fits exactly: of its trust, of 1 - leverage, and of its variance over the median.
_LEAST_TRUST = 1e-3
_LEAST_FREEDOM = 1e-9
_LEAST_RELATIVE_VARIANCE = 1e-3
_TINY = 1e-300


class Weights(NamedTuple):
    """The samples' weights, and how much their variances differ along the tested terms."""

    roots: Floats
    """sqrt(w), by which the model's own root weights are multiplied. All are 1 if chance explains the differences."""
    sd_ratio: float
    """The SD of the group over that of the reference, or of the variable's high end over that of its low end.

    In a joint test it is the largest such ratio.
    """


def variance_weights(model: Model, values: Floats) -> Weights:
    """Return the weights w of section 1, from the probes x samples of S."""
    n_samples = values.shape[1]
    n_tested = model.n_tested
    # The variances are those of single samples, so subjects play no part.
    model = model._replace(subjects=model.subjects[:0], correlation=0.0)

    # e: the residuals of the whole model, 0 where a value is missing.
    residuals = reduced_residuals(model._replace(n_tested=0), values)
    residuals = residuals[np.nansum(residuals**2, axis=1) > _EXACT_FIT]
    if not len(residuals):
        return Weights(np.ones(n_samples), np.nan)
    n_values = np.count_nonzero(~np.isnan(residuals), axis=0).clip(1)  # s
    residuals = np.nan_to_num(residuals)

    # a = (1 - h) sqrt(s). A sample that the model all but fits, or that has few values, says little of its variance:
    # its residual keeps the share 1 - h of it, and the error of a mean of s squares falls with sqrt(s).
    design_basis = complete_basis(model).q
    leverage = (design_basis**2).sum(axis=0)
    trust = (1 - leverage).clip(_LEAST_TRUST) * np.sqrt(n_values)
    trust /= trust.max()

    # A: on an orthonormal basis, the regression's slopes are plain products, and independent of one another.
    estimable = design_basis.any(axis=1)
    regressors = np.linalg.qr((model.columns[estimable] * trust).T)[0]

    fitted = np.zeros(n_samples)  # f
    for _ in range(tuning.WEIGHT_STEPS):
        response = _log_variances(design_basis[estimable], residuals, n_values, fitted) * trust  # a (log v + f)
        slopes = response @ regressors  # b
        fitted = _fitted_log_variances(regressors, slopes, trust)
    sd_ratio = _sd_ratio(model, fitted)

    # sigma^2. Sampling alone gives the log of a mean of |S| squares a variance of 2 / |S|, so it is no less.
    n_slopes = len(slopes)  # k
    residual_df = n_samples - n_slopes
    scatter = np.sum((response - regressors @ slopes) ** 2) / residual_df
    scatter = max(scatter, 2 / len(residuals))

    covariates = slice(1, -n_tested)
    tested = slice(-n_tested, None)
    slopes[covariates] *= _share_beyond_chance(slopes[covariates], scatter)
    slopes[covariates] *= _covariate_discount(n_slopes, residual_df)
    slopes[tested] *= _share_beyond_chance(slopes[tested], scatter)

    # w = exp(-f), scaled to a mean of 1.
    roots = np.exp(-_fitted_log_variances(regressors, slopes, trust) / 2)
    return Weights(roots / np.sqrt(np.mean(roots**2)), sd_ratio)


def _log_variances(design_basis: Floats, residuals: Floats, n_values: Ints, fitted: Floats) -> Floats:
    """Return log v + f: each sample's log variance across the probes, in a fit that is weighted by exp(-f)."""
    # r: the residuals of the weighted fit, and h': its leverages.
    roots = np.exp(-fitted / 2)
    basis = np.linalg.qr((design_basis * roots).T)[0]
    leverage = (basis**2).sum(axis=1)
    weighted = residuals * roots
    weighted -= weighted @ basis @ basis.T

    # v = sum_j (r^2 / sum_i r^2) / (s (1 - h')). Each probe counts equally, however noisy it is.
    squares = np.square(weighted, out=weighted)
    probe_weights = 1 / squares.sum(axis=1)
    summed_shares = probe_weights @ squares
    variances = summed_shares / ((1 - leverage).clip(_LEAST_FREEDOM) * n_values)
    variances = variances.clip(_LEAST_RELATIVE_VARIANCE * np.median(variances))

    # Adding f undoes the weighting.
    return np.asarray(np.log(variances) + fitted)


def _fitted_log_variances(regressors: Floats, slopes: Floats, trust: Floats) -> Floats:
    """Return f = A b / a, without the intercept's part, which only sets the scale of all weights."""
    fitted = regressors[:, 1:] @ slopes[1:] / trust

    # Where the model all but fits a sample, f is an extrapolation, which must not let that sample outweigh the others.
    return fitted.clip(-tuning.LARGEST_LOG_VARIANCE * trust, tuning.LARGEST_LOG_VARIANCE)


def _share_beyond_chance(slopes: Floats, scatter: float) -> float:
    """Return max(1 - sigma^2 q_g / |b_g|^2, 0), which shrinks a group of slopes as James and Stein's estimator does."""
    by_chance = scatter * tails.chi2_critical(tuning.SLOPE_CHANCE_LEVEL, len(slopes))
    sum_of_squares = max(float(slopes @ slopes), _TINY)
    return max(1 - by_chance / sum_of_squares, 0)


def _covariate_discount(n_slopes: int, residual_df: int) -> float:
    """Return max(1 - (k / (n - k))^2, 0).

    Covariates that leave few degrees of freedom, as one for each pair does, would only repeat the residuals.
    """
    return max(1 - (n_slopes / residual_df) ** 2, 0)


def _sd_ratio(model: Model, log_variances: Floats) -> float:
    """Return :attr:`Weights.sd_ratio`, from log variances that have not been shrunk."""
    tested_columns = model.columns[-model.n_tested :]
    coefficients = np.linalg.lstsq(model.columns.T, log_variances)[0][-model.n_tested :]
    if model.n_tested == 1:
        log_variance_ratio = coefficients[0] * np.ptp(tested_columns)
    else:
        log_variance_ratio = np.ptp(coefficients @ tested_columns)
    return float(np.exp(log_variance_ratio / 2))
