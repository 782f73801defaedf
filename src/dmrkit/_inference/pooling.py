"""Meta-analysis of estimates and their standard errors."""

from typing import Literal, NamedTuple, Self

import numpy as np
from scipy import stats

from dmrkit._inference import tails
from dmrkit._inference.intervals import agreeing_errors
from dmrkit._kernels import pooling
from dmrkit._kernels.jit import Floats
from dmrkit._tuning import engine as tuning

type Between = Literal["REML", "DL"]
"""How the variance between cohorts is estimated."""

_METHODS = {None: pooling.FIXED, "DL": pooling.DL, "REML": pooling.REML}


class Combined(NamedTuple):
    """What a meta-analysis reports of each probe or region, by any model and test."""

    estimate: Floats
    error: Floats
    log_p: Floats
    margin: Floats
    """Half the width of the 95% interval."""

    @classmethod
    def normal(cls, estimate: Floats, error: Floats) -> Self:
        """Take estimate / error for a z."""
        return cls(estimate, error, tails.log_chi2_tail((estimate / error) ** 2, 1), tails.Z_CRITICAL * error)


class Pooled(NamedTuple):
    """The cohorts' estimates, combined with inverse-variance weights. One entry per probe or region."""

    estimate: Floats
    error: Floats
    tau2: Floats
    """The variance of the true effects between the cohorts; 0 with fixed effects."""
    q: Floats
    """Cochran's Q."""
    df: Floats
    """Its degrees of freedom: the cohorts that have an estimate, less one."""
    i2: Floats
    """The share of the estimates' variance that is not sampling error."""

    @classmethod
    def of(cls, estimates: Floats, errors: Floats, between: Between | None = None, without: int = -1) -> Self:
        """Combine rows x cohorts, by fixed effects unless the variance ``between`` them is to be estimated.

        The cohort at position ``without`` is left out, unless that is -1.
        """
        estimates = np.require(estimates, float, ["C", "W"])
        errors = np.require(errors, float, ["C", "W"])
        return cls(*pooling.pool(estimates, errors, _METHODS[between], without))

    @property
    def z(self) -> Floats:
        """The estimate over its error."""
        return self.estimate / self.error

    @property
    def log_p(self) -> Floats:
        """The log of the two-sided normal p-value of z."""
        return tails.log_chi2_tail(self.z**2, 1)

    @property
    def combined(self) -> Combined:
        """The normal test."""
        return Combined.normal(self.estimate, self.error)


def fixed_effects(
    estimates: Floats, errors: Floats, null_errors: Floats | None, inflation: Floats | float, without: int = -1
) -> Combined:
    """Combine rows x cohorts of estimates, and of the errors that give their p-values.

    A small cohort's error is itself an estimate. Where it is too small by chance, the cohort has both an extreme z and
    a large weight, so the combined z is not normal. Weighted by ``null_errors`` it is, and the combined error is then
    scaled to give that z. Where cohorts are combined, its variance is multiplied by ``inflation``.
    """
    pooled = Pooled.of(estimates, errors, without=without)
    if null_errors is None:
        return pooled.combined

    # Stouffer's z = sum(z / null error) / sqrt(sum(1 / null error^2)), which is a pooling of z x null error.
    stouffer_z = Pooled.of(estimates / errors * null_errors, null_errors, without=without).z
    # It is no evidence for an estimate of the other sign.
    supporting_z = (stouffer_z * np.sign(pooled.estimate)).clip(0)

    error = agreeing_errors(pooled.estimate, pooled.error, tails.log_chi2_tail(supporting_z**2, 1))
    error *= np.sqrt(np.where(pooled.df > 0, inflation, 1))
    return Combined.normal(pooled.estimate, error)


def relative_variances(errors: Floats, typical_errors: Floats) -> Floats:
    """Return how noisy each probe is: the geometric mean, over its cohorts, of its variance over their typical one."""
    log_ratios = np.log(errors / typical_errors)
    n_cohorts = np.count_nonzero(~np.isnan(log_ratios), axis=1).clip(1)
    return np.asarray(np.exp(2 * np.nansum(log_ratios, axis=1) / n_cohorts))


def moderation_inflation(z: Floats, null_errors: Floats, df: float) -> Floats:
    """Return the null variance of each probe's combined z, from probes x cohorts of z that may be moderated.

    A moderated t is right on average over the probes, but too large where the true variance is above the prior's. That
    is so at the same probes in every cohort, and adds up. The cohorts' differences show by how much, whatever effects
    they share: under limma's model their variance falls in a straight line with the probe's precision. ``df`` are those
    of the smallest cohort.
    """
    no_inflation = np.ones(len(z))
    pooled = Pooled.of(z * null_errors, null_errors)
    used = (pooled.df > 0) & (np.abs(pooled.z) < tuning.UNREMARKABLE_Z)
    if used.sum() < tuning.FEWEST_INFLATION_PROBES:
        return no_inflation

    precision = 1 / relative_variances(null_errors, np.nanmedian(null_errors, axis=0))
    precision = precision.clip(max=np.quantile(precision[used], tuning.PRECISION_CAP_QUANTILE))

    # Q over its degrees of freedom estimates the variance of a probe's z.
    mean_square = (pooled.q[used] / pooled.df[used]).clip(max=tuning.LARGEST_MEAN_SQUARE)
    if not np.ptp(precision[used]) or not np.ptp(mean_square):
        return no_inflation
    line = stats.linregress(precision[used], mean_square / mean_square.mean())
    if line.slope >= 0:
        return no_inflation

    # The slope is shrunk by what chance explains of it.
    slope = line.slope * max(1 - tuning.SLOPE_CHANCE_VARIANCES * (line.stderr / line.slope) ** 2, 0)
    inflation = 1 + slope * (precision - precision[used].mean())
    # Moderation can shrink a variance at most to d / (d + d_0) of itself.
    return np.asarray(inflation).clip(1, 1 + tuning.MOST_PRIOR_DF / df)
