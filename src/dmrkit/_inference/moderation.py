"""Empirical Bayes priors for residual variances (docs/formulas.md, section 2).

Under the prior, a probe's residual variance s^2 is s_0^2 times an F on d and d_0 degrees of freedom. Smyth 2004 (doi
10.2202/1544-6115.1027) finds d_0 and s_0^2 from the moments of log s^2. Phipson et al. 2016 (doi 10.1214/16-AOAS920)
use winsorised moments, and shrink outlying variances less. The constants here are limma's, so that the results are too.
"""

import numpy as np
from scipy import interpolate, optimize, special, stats

from dmrkit._inference.linear import Prior
from dmrkit._inference.tails import log_f_tail
from dmrkit._kernels import status
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.linear import LinearFit

# The shares of the log variances that the robust fit winsorises, at their low and high ends.
_WINSORISED_LOW = 0.05
_WINSORISED_HIGH = 0.10
_FEWEST_FOR_ROBUST = 10
# A trend has one more knot from each of these numbers of probes on. The robust one is a lowess.
_PROBES_FOR_KNOTS = (3, 6, 30)
_LOWESS_SPAN = 0.4
_LOWESS_STEP = 0.01
# Variances of zero are raised to these shares of the median, in the plain fit and in the robust one.
_LEAST_VARIANCE = 1e-5
_LEAST_ROBUST_VARIANCE = 1e-12

# Stands for a prior of infinite weight where a distribution function needs a number.
_UNLIMITED_DF = 1e9
_QUADRATURE_NODES = 64
_TINY = 1e-300


def fit_prior(fit: LinearFit, level: Floats | None = None, *, calibrated: bool, robust: bool = False) -> Prior:
    """Fit the prior to the probes that have degrees of freedom, with a trend in ``level`` if given.

    limma also counts the probes that cannot be tested. A ``calibrated`` prior does not, as many constant ones wreck it.
    """
    df = np.where(fit.status == status.OK, fit.df, 0.0) if calibrated else fit.df
    used = df > 0
    prior = Prior.flat(len(df))
    if used.sum() < 2:
        return prior

    variance = fit.ss_residual[used] / df[used]
    used_level = None if level is None else level[used]
    if robust and used.sum() >= _FEWEST_FOR_ROBUST:
        prior.df[used], prior.variance[used] = _robust_prior(variance, df[used], used_level)
    else:
        prior.df[used], prior.variance[used] = moment_prior(variance, df[used], used_level)
    return _capped(prior, fit.ss_residual, df)


def _capped(prior: Prior, ss_residual: Floats, df: Floats) -> Prior:
    """Return a prior that is worth no more degrees of freedom than all other probes have together.

    As in limma, that limits the degrees of freedom of the t, and not the shrinkage.
    """
    total_df = df[df > 0].sum()
    others_df = total_df - np.maximum(df, 0)
    capped = (df > 0) & (prior.df > others_df)
    moderated = prior.of(capped).shrink(ss_residual[capped] / df[capped], df[capped])

    # The prior variance that gives the same moderated variance with the smaller d_0.
    variance = prior.variance.copy()
    variance[capped] = ((moderated * total_df - ss_residual[capped]) / others_df[capped]).clip(0)
    return Prior(np.minimum(prior.df, others_df), variance)


def moment_prior(variance: Floats, df: Floats, level: Floats | None) -> tuple[float, Floats]:
    """Return d_0 and each probe's s_0^2, by Smyth's moments."""
    variance = _above_zero(variance, _LEAST_VARIANCE)
    # The special functions are slow, and there are few distinct degrees of freedom.
    distinct_df, df_of_probe = np.unique(df, return_inverse=True)

    # e = log s^2 - digamma(d / 2) + log(d / 2) is unbiased for the log of the true variance.
    log_variance = np.log(variance) - _log_chi2_mean(distinct_df)[df_of_probe]
    basis = _trend_basis(level, len(variance))
    trend = basis @ np.linalg.lstsq(basis, log_variance)[0]

    # Around its trend, e has the variance trigamma(d / 2) + trigamma(d_0 / 2): sampling error, and real differences.
    total_variance = np.sum((log_variance - trend) ** 2) / (len(variance) - basis.shape[1])
    sampling_variance = special.polygamma(1, distinct_df / 2)[df_of_probe].mean()
    real_variance = total_variance - sampling_variance
    if real_variance <= 2 / _UNLIMITED_DF:
        # The probes differ by no more than chance, so they share one variance, or that of the trend.
        shared = np.full(len(variance), variance.mean()) if level is None else np.exp(trend)
        return _UNLIMITED_DF, shared

    def mismatch(log_df: float) -> float:
        return special.polygamma(1, np.exp(log_df) / 2) - real_variance

    prior_df = np.exp(optimize.brentq(mismatch, -20, 25, xtol=1e-13))
    return prior_df, np.exp(trend + _log_chi2_mean(prior_df))


def _above_zero(variance: Floats, least_share: float) -> Floats:
    """Raise variances to a share of their median, or of 1 if that is zero, so that their logs are finite."""
    return np.maximum(variance, least_share * (np.median(variance) or 1.0))


def _log_chi2_mean(df: Floats | float) -> Floats:
    """Return the mean of log(chi-squared / df)."""
    return np.asarray(special.digamma(df / 2) - np.log(df / 2))


def _trend_basis(level: Floats | None, n_probes: int) -> Floats:
    """Return a natural cubic spline basis with up to four knots at quantiles of ``level``, or just an intercept."""
    if level is not None:
        n_knots = 1 + sum(n_probes >= needed for needed in _PROBES_FOR_KNOTS)
        knots = np.unique(np.quantile(level, np.linspace(0, 1, n_knots)))
        if len(knots) > 1:
            return np.asarray(interpolate.CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(level))
    return np.ones((n_probes, 1))


def _robust_prior(variance: Floats, df: Floats, level: Floats | None) -> tuple[Floats, Floats]:
    """Return each probe's d_0 and s_0^2, by Phipson's winsorised moments."""
    variance = _above_zero(variance, _LEAST_ROBUST_VARIANCE)
    plain_df, plain_variance = moment_prior(variance, df, level)

    # From here on, all probes are taken to have the same degrees of freedom.
    full_df = float(df.max())
    fewer = df < full_df
    ratio = variance[fewer] / plain_variance[fewer]
    variance[fewer] = plain_variance[fewer] * _same_quantile(ratio, df[fewer], full_df, plain_df)

    log_variance = np.log(variance)
    trend = np.zeros(len(variance)) if level is None else _lowess(log_variance, level)
    deviation = log_variance - trend
    low, high = np.quantile(deviation, [_WINSORISED_LOW, 1 - _WINSORISED_HIGH])
    winsorised = np.clip(deviation, low, high)

    def surplus(log_df: float) -> float:
        """Return how much more a winsorised log F would vary than the probes do. It falls as d_0 grows."""
        _, expected_variance = _winsorised_moments(full_df, np.exp(log_df))
        return expected_variance - winsorised.var(ddof=1)

    # d_0 is where the surplus is zero, between the plain estimate and infinity.
    if surplus(np.log(_UNLIMITED_DF)) >= 0:
        prior_df = _UNLIMITED_DF
    elif plain_df == _UNLIMITED_DF:
        return np.full(len(variance), plain_df), plain_variance
    elif surplus(np.log(plain_df)) > 0:
        prior_df = np.exp(optimize.brentq(surplus, np.log(plain_df), np.log(_UNLIMITED_DF)))
    else:
        prior_df = plain_df

    expected_mean, _ = _winsorised_moments(full_df, prior_df)
    prior_variance = np.exp(trend + winsorised.mean() - expected_mean)
    return _outlier_df(variance / prior_variance, full_df, prior_df), prior_variance


def _same_quantile(f: Floats, df: Floats, new_df: float, prior_df: float) -> Floats:
    """Return the F on ``new_df`` and d_0 degrees of freedom whose quantile is that of ``f`` on ``df`` and d_0."""
    upper = np.maximum(special.fdtrc(df, prior_df, f), _TINY)
    lower = np.maximum(special.fdtr(df, prior_df, f), _TINY)
    # The smaller tail is the precise one. The upper tail of an F is the lower one of its reciprocal.
    return np.where(upper < lower, 1 / special.fdtri(prior_df, new_df, upper), special.fdtri(new_df, prior_df, lower))


def _lowess(log_variance: Floats, level: Floats) -> Floats:
    """Return a trend of the log variances that resists outliers."""
    from statsmodels.nonparametric.smoothers_lowess import lowess  # noqa: PLC0415 (slow to import)

    return lowess(log_variance, level, frac=_LOWESS_SPAN, delta=_LOWESS_STEP * np.ptp(level), return_sorted=False)


def _winsorised_moments(df: float, prior_df: float) -> tuple[float, float]:
    """Return the mean and variance of log F after winsorising."""
    # Winsorising leaves a point mass at each limit. Between them, Gauss-Legendre quadrature runs over the quantiles.
    nodes, weights = special.roots_sh_legendre(_QUADRATURE_NODES)
    inner = 1 - (_WINSORISED_LOW + _WINSORISED_HIGH)
    quantiles = _WINSORISED_LOW + inner * np.r_[0, 1, nodes]
    masses = np.r_[_WINSORISED_LOW, _WINSORISED_HIGH, inner * weights]
    log_f = np.log(special.fdtri(df, prior_df, quantiles))
    mean = masses @ log_f
    return mean, masses @ (log_f - mean) ** 2


def _outlier_df(f: Floats, df: float, prior_df: float) -> Floats:
    """Return each probe's d_0, which is lower where its F = s^2 / s_0^2 is larger than its rank explains."""
    n_probes = len(f)
    log_tail = log_f_tail(f, df, np.full(n_probes, prior_df))
    # The chance that a probe is no outlier: its tail under the prior, over the share of probes that are as large.
    empirical_tail = (stats.rankdata(-f) - 0.5) / n_probes
    not_outlier = np.exp(np.minimum(log_tail - np.log(empirical_tail), 0))
    largest_first = np.argsort(log_tail)

    if prior_df == _UNLIMITED_DF:
        dfs = np.where(not_outlier < 1, not_outlier * n_probes * df, prior_df)[largest_first]
    else:
        # An outlier's prior is so flat that the largest variance would be its median: two fixed-point steps find it.
        outlier_df = prior_df
        for _ in range(2):
            outlier_df *= np.log(0.5) / log_f_tail(f.max(keepdims=True), df, np.array([outlier_df]))[0]
        dfs = np.full(n_probes, prior_df)
        if (not_outlier < 1).any():
            dfs = (outlier_df + not_outlier * (prior_df - outlier_df))[largest_first]
        # The very largest variances share their mean d_0, as far as that mean keeps falling.
        running_mean = dfs.cumsum() / np.arange(1, n_probes + 1)
        dfs[: running_mean.argmin() + 1] = running_mean.min()

    # A smaller variance never has a smaller d_0.
    return np.maximum.accumulate(dfs)[np.argsort(largest_first)]
