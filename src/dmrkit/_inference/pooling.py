"""Meta-analysis of estimates and their standard errors."""

from typing import Literal, NamedTuple, Self

import numpy as np
from scipy import special, stats

from dmrkit._inference import tails
from dmrkit._inference.analytic import agreeing_errors
from dmrkit._kernels import pooling
from dmrkit._kernels.jit import Floats

type Between = Literal["REML", "DL"]
"""How the variance between cohorts is estimated."""

_METHODS = {None: pooling.FIXED, "DL": pooling.DL, "REML": pooling.REML}
# limma's prior is seldom worth more degrees of freedom than this on methylation.
_MOST_PRIOR_DF = 10
_UNREMARKABLE_Z, _LARGEST_MEAN_SQUARE, _FEWEST_PROBES = 2.0, 9.0, 20
# A slope whose square is no more than this many of its sampling variances may be chance.
_CHANCE = 3.0


class Pooled(NamedTuple):
    """One row per probe or region."""

    estimate: Floats
    error: Floats
    tau2: Floats
    q: Floats
    df: Floats
    i2: Floats

    @classmethod
    def of(
        cls,
        estimates: Floats,
        errors: Floats,
        between: Between | None = None,
        without: int = -1,
        null_errors: Floats | None = None,
        inflation: Floats | float = 1.0,
    ) -> Self:
        """Combine rows x cohorts, by fixed effects unless the variance ``between`` them is to be estimated.

        A small cohort's error is itself an estimate. Where it is too small by chance, the cohort has both an extreme z
        and a large weight, so the combined z is not normal. Weighted by ``null_errors`` it is, and the combined error
        is then scaled to give that z. Where cohorts are combined, its variance is multiplied by ``inflation``.
        """
        estimates, errors = (np.require(part, float, ["C", "W"]) for part in (estimates, errors))
        pooled = cls(*pooling.pool(estimates, errors, _METHODS[between], without))
        if null_errors is None:
            return pooled
        fixed = pooled if between is None else cls.of(estimates, errors, None, without)
        # Stouffer's z: sum(z / null error) / sqrt(sum(1 / null error^2)).
        z = cls.of(estimates / errors * null_errors, null_errors, None, without).z
        z_in_direction = (z * np.sign(fixed.estimate)).clip(0)
        error = agreeing_errors(fixed.estimate, fixed.error, tails.log_chi2_tail(z_in_direction**2, 1))
        error *= np.sqrt(np.where(pooled.df > 0, inflation, 1))
        return pooled._replace(error=pooled.error * error / fixed.error)

    @property
    def z(self) -> Floats:
        """The estimate over its error."""
        return self.estimate / self.error

    @property
    def log_p(self) -> Floats:
        """Two-sided."""
        return tails.log_chi2_tail(self.z**2, 1)

    @property
    def heterogeneity(self) -> dict[str, Floats]:
        """The columns that say how much the cohorts disagree."""
        p = np.where(self.df > 0, special.chdtrc(self.df.clip(1), self.q), np.nan)
        return {"q": self.q, "i2": self.i2, "pvalue_heterogeneity": p}


def moderation_inflation(z: Floats, null_errors: Floats, df: float) -> Floats:
    """Return the null variance of each probe's combined z, from probes x cohorts of z that may be moderated.

    A moderated t is right on average over the probes, but too large where the true variance is above the prior's. That
    is so at the same probes in every cohort, and adds up. The cohorts' differences show by how much, whatever effects
    they share: under limma's model their variance falls in a straight line with the probe's precision. ``df`` are those
    of the smallest cohort.
    """
    pooled = Pooled.of(z * null_errors, null_errors)
    fitted = (pooled.df > 0) & (np.abs(pooled.z) < _UNREMARKABLE_Z)
    if fitted.sum() < _FEWEST_PROBES:
        return np.ones(len(z))
    log_errors = np.log(null_errors)
    log_errors -= np.nanmedian(log_errors, axis=0)
    precision = np.exp(-2 * np.nansum(log_errors, axis=1) / (pooled.df + 1).clip(1))
    # A few nearly constant probes would otherwise decide the slope.
    precision = precision.clip(max=np.quantile(precision[fitted], 0.95))
    mean_square = (pooled.q[fitted] / pooled.df[fitted]).clip(max=_LARGEST_MEAN_SQUARE)
    if not np.ptp(precision[fitted]) or not np.ptp(mean_square):
        return np.ones(len(z))
    line = stats.linregress(precision[fitted], mean_square / mean_square.mean())
    if line.slope >= 0:
        return np.ones(len(z))
    slope = line.slope * max(1 - _CHANCE * (line.stderr / line.slope) ** 2, 0)
    return np.asarray(1 + slope * (precision - precision[fitted].mean())).clip(1, 1 + _MOST_PRIOR_DF / df)
