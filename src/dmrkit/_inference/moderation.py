"""Empirical Bayes priors for residual variances.

Smyth 2004 (doi 10.2202/1544-6115.1027) matches the moments of the log variances to those of a scaled F distribution.
Phipson et al. 2016 (doi 10.1214/16-AOAS920) match winsorised moments, and shrink outlying variances less.
"""

import numpy as np
from scipy import interpolate, optimize, special, stats

from dmrkit._inference.linear import Prior
from dmrkit._inference.tails import log_f_tail
from dmrkit._kernels import status
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.linear import LinearFit

_WINSORISED = np.array([0.05, 0.10])
# Stands for a prior of infinite weight where a distribution function needs a number.
_UNLIMITED_DF = 1e9


def _log_chi2_mean(df: Floats | float) -> Floats:
    """Return the mean of log(chi-squared / df)."""
    return np.asarray(special.digamma(df / 2) - np.log(df / 2))


def _trend_basis(level: Floats | None, n: int) -> Floats:
    """Return a natural cubic spline basis with up to four knots at quantiles of ``level``, or just an intercept."""
    if level is not None:
        knots = np.unique(np.quantile(level, np.linspace(0, 1, 1 + sum(n >= least for least in (3, 6, 30)))))
        if len(knots) > 1:
            return np.asarray(interpolate.CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(level))
    return np.ones((n, 1))


def moment_prior(variance: Floats, df: Floats, level: Floats | None) -> tuple[float, Floats]:
    """Return the prior's degrees of freedom and each probe's prior variance."""
    variance = np.maximum(variance, 1e-5 * (np.median(variance) or 1.0))
    distinct, inverse = np.unique(df, return_inverse=True)
    unbiased = np.log(variance) - _log_chi2_mean(distinct)[inverse]
    basis = _trend_basis(level, len(variance))
    fitted = basis @ np.linalg.lstsq(basis, unbiased)[0]
    spread = np.sum((unbiased - fitted) ** 2) / (len(variance) - basis.shape[1])
    excess = spread - special.polygamma(1, distinct / 2)[inverse].mean()
    if excess <= 2 / _UNLIMITED_DF:
        return _UNLIMITED_DF, np.full(len(variance), variance.mean()) if level is None else np.exp(fitted)
    prior_df = np.exp(optimize.brentq(lambda x: special.polygamma(1, np.exp(x) / 2) - excess, -20, 25, xtol=1e-13))
    return prior_df, np.exp(fitted + _log_chi2_mean(prior_df))


def _winsorised_moments(df: float, prior_df: float) -> tuple[float, float]:
    """Return the mean and variance of log F after winsorising, by quadrature over its quantiles."""
    nodes, weights = special.roots_sh_legendre(64)
    low, inner = _WINSORISED[0], 1 - _WINSORISED.sum()
    values = np.log(special.fdtri(df, prior_df, np.r_[low, low + inner, low + inner * nodes]))
    masses = np.r_[_WINSORISED, inner * weights]
    mean = masses @ values
    return mean, masses @ (values - mean) ** 2


def _outlier_df(ratio: Floats, df: float, prior_df: float) -> Floats:
    """Lower the prior's weight for variances that are larger than their rank explains."""
    n = len(ratio)
    log_tail = log_f_tail(ratio, df, np.full(n, prior_df))
    typical = np.exp(np.minimum(log_tail - np.log((stats.rankdata(-ratio) - 0.5) / n), 0))
    order = np.argsort(log_tail)
    if prior_df == _UNLIMITED_DF:
        weights = np.where(typical < 1, typical * n * df, prior_df)[order]
    else:
        # An outlier's prior is so flat that the largest variance would be its median: two fixed-point steps find it.
        flat = prior_df
        for _ in range(2):
            flat *= np.log(0.5) / log_f_tail(ratio.max(keepdims=True), df, np.array([flat]))[0]
        weights = (flat + typical * (prior_df - flat))[order] if (typical < 1).any() else np.full(n, prior_df)
        running_mean = weights.cumsum() / np.arange(1, n + 1)
        weights[: running_mean.argmin() + 1] = running_mean.min()
    return np.maximum.accumulate(weights)[np.argsort(order)]


def _robust_prior(variance: Floats, df: Floats, level: Floats | None) -> tuple[Floats, Floats]:
    """Return each probe's prior degrees of freedom and variance."""
    variance = np.maximum(variance, 1e-12 * (np.median(variance) or 1.0))
    prior_df, scale = moment_prior(variance, df, level)
    most = float(df.max())
    # A probe with missing values takes the variance that has the same quantile at the full degrees of freedom.
    fewer = df < most
    ratio = variance[fewer] / scale[fewer]
    upper, lower = special.fdtrc(df[fewer], prior_df, ratio), special.fdtr(df[fewer], prior_df, ratio)
    upper, lower = np.maximum(upper, 1e-300), np.maximum(lower, 1e-300)
    variance[fewer] = scale[fewer] * np.where(
        upper < lower, 1 / special.fdtri(prior_df, most, upper), special.fdtri(most, prior_df, lower)
    )

    log_variance = np.log(variance)
    centre = np.zeros(len(variance))
    if level is not None:
        from statsmodels.nonparametric.smoothers_lowess import lowess  # noqa: PLC0415 (slow to import)

        centre = lowess(log_variance, level, frac=0.4, delta=0.01 * np.ptp(level), return_sorted=False)
    deviation = log_variance - centre
    winsorised = np.clip(deviation, *np.quantile(deviation, [_WINSORISED[0], 1 - _WINSORISED[1]]))

    def surplus(log_df: float) -> float:
        return _winsorised_moments(most, np.exp(log_df))[1] - winsorised.var(ddof=1)

    if surplus(np.log(_UNLIMITED_DF)) >= 0:
        prior_df = _UNLIMITED_DF
    elif prior_df == _UNLIMITED_DF:
        return np.full(len(variance), prior_df), scale
    elif surplus(np.log(prior_df)) > 0:
        prior_df = np.exp(optimize.brentq(surplus, np.log(prior_df), np.log(_UNLIMITED_DF)))
    scale = np.exp(centre + winsorised.mean() - _winsorised_moments(most, prior_df)[0])
    return _outlier_df(variance / scale, most, prior_df), scale


def fit_prior(fit: LinearFit, level: Floats | None = None, *, calibrated: bool, robust: bool = False) -> Prior:
    """Fit the prior to the probes that have degrees of freedom, with a trend in ``level`` if given."""
    # limma counts probes that cannot be tested too. Many constant ones would wreck the prior.
    ss_residual = fit.ss_residual
    df = np.where(calibrated & (fit.status != status.OK), 0, fit.df)
    prior, used = Prior.flat(len(df)), df > 0
    if used.sum() < 2:
        return prior
    arguments = ss_residual[used] / df[used], df[used], None if level is None else level[used]
    prior.df[used], prior.variance[used] = (
        _robust_prior(*arguments) if robust and used.sum() >= 10 else moment_prior(*arguments)
    )
    # No prior is worth more than all other probes together. That limits the degrees of freedom, and not the shrinkage.
    capped = used & (prior.df > df[used].sum() - df)
    posterior = prior.of(np.flatnonzero(capped)).shrink(ss_residual[capped] / df[capped], df[capped])
    np.minimum(prior.df, df[used].sum() - np.maximum(df, 0), out=prior.df)
    prior.variance[capped] = ((posterior * df[used].sum() - ss_residual[capped]) / prior.df[capped]).clip(0)
    return prior
