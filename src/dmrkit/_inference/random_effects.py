"""Tests of the mean of effects that differ between cohorts.

Cohort c has an estimate y with the sampling variance v, and the true effects vary by tau^2 about their mean. A few
cohorts hardly show tau^2, so a test that takes its estimate for the truth gives false hits. Hartung and Knapp's t
allows for that, but on k - 1 degrees of freedom it finds nothing in a genome.

The moderated test learns from all probes which values of tau^2 occur, as limma learns which variances do. Its p-value
is the normal tail at each value, averaged by how probable the probe's differences between cohorts make that value
(Ignatiadis and Sen, doi:10.48550/arXiv.2303.02887). docs/cohorts.md has the steps.
"""

from functools import partial
from typing import Literal, NamedTuple, Self

import numpy as np

from dmrkit._inference import tails
from dmrkit._inference.heterogeneity import Sampled
from dmrkit._inference.intervals import agreeing_margins
from dmrkit._inference.pooling import Between, Combined, Pooled, relative_variances
from dmrkit._inference.student import error_of
from dmrkit._kernels import pooling
from dmrkit._kernels.jit import Floats

type RandomTest = Literal["moderated", "adhoc", "z"]
"""The last two are named as in metafor."""

_MOST_STEPS = 200
_CONVERGED = 1e-9
# A step of Newton's method takes at most this part of any share, which so stays positive.
_LONGEST_STEP = 0.9


class SpreadPrior(NamedTuple):
    """How common each tau^2 is among the probes."""

    typical_errors: Floats
    """Each cohort's median sampling error."""
    shares: Floats
    """Entry g is the share of the probes at which tau^2 is 2^g - 1 times the variance of the most precise cohort."""

    @classmethod
    def fit(cls, cohorts: Sampled) -> Self:
        """Fit the shares by maximum likelihood in two ways, and take their mean.

        One fit sees only the differences between cohorts, which real effects leave alone. It misses what a confounder
        adds to many probes, when that happens to be alike in the cohorts, and a tau^2 that matters beside one large
        cohort but is lost in the noise of the small ones. The other takes every mean effect for 0. It sees those, but
        counts real effects as spread too.
        """
        typical_errors = np.nanmedian(cohorts.errors, axis=0)
        units = _units(cohorts.errors, typical_errors)
        # The values of tau^2 double until they can explain the largest estimate.
        largest_square = np.nanmax(cohorts.estimates**2 / units[:, None])
        n_values = 1 + int(np.ceil(np.log2(1 + largest_square)))
        likelihoods = partial(pooling.likelihoods, cohorts.estimates, cohorts.errors, units, _ratios(n_values))
        fits = [_mixture_shares(likelihoods(mean_is_zero)) for mean_is_zero in (False, True)]
        return cls(typical_errors, np.mean(fits, axis=0))

    def log_p(self, cohorts: Sampled, estimate: Floats, without: int) -> Floats:
        """Return the log of the chance that, with a mean effect of 0, a row's ``estimate`` is at least this large."""
        units = _units(cohorts.errors, self.typical_errors)
        ratios = _ratios(len(self.shares))
        p = pooling.averaged_tails(cohorts.estimates, cohorts.errors, estimate, units, ratios, self.shares, without)
        with np.errstate(divide="ignore"):
            return np.log(p.clip(max=1))


def _ratios(n_values: int) -> Floats:
    """Return the values of tau^2, in units: 0, 1, 3, 7 and so on."""
    return 2.0 ** np.arange(n_values) - 1


def _units(errors: Floats, typical_errors: Floats) -> Floats:
    """Return the variance to be expected of the most precise cohort at each probe, whether or not it has the probe."""
    return np.asarray(typical_errors.min() ** 2 * relative_variances(errors, typical_errors))


def _mixture_shares(likelihoods: Floats) -> Floats:
    """Return the shares of a mixture's components that maximise sum log(likelihoods @ shares), by Newton's method.

    One more row is spread evenly over the components, so that none is ruled out for not having been seen.
    """
    n_rows, n_components = likelihoods.shape
    prior_count = 1 / n_components
    shares = np.full(n_components, prior_count)
    memberships = np.empty_like(likelihoods)
    for _ in range(_MOST_STEPS):
        np.multiply(likelihoods, shares, out=memberships)
        memberships /= (likelihoods @ shares)[:, None]
        # Derivatives by relative changes of the shares. The last term is Lagrange's, and makes them sum to 1.
        gradient = memberships.sum(axis=0) + prior_count - (n_rows + 1) * shares
        curvature = memberships.T @ memberships + prior_count * np.eye(n_components)
        step = np.linalg.solve(curvature, gradient)
        shares *= 1 + step / max(1, -step.min() / _LONGEST_STEP)
        if np.abs(step).max() < _CONVERGED:
            break
    return shares


def _with_hartung_knapp(cohorts: Sampled, pooled: Pooled, without: int) -> Combined:
    """Return the modified test of Hartung and Knapp (doi:10.1186/s12874-015-0091-1). For one cohort, it is a z."""
    squares = (cohorts.estimates - pooled.estimate[:, None]) ** 2 / (cohorts.errors**2 + pooled.tau2[:, None])
    if without >= 0:
        squares[:, without] = 0
    df = pooled.df.clip(1)
    # The variance grows by the weighted mean square of the cohorts about their mean. It never shrinks.
    error = pooled.error * np.sqrt((np.nansum(squares, axis=1) / df).clip(1))
    several = pooled.df > 0
    log_p = np.where(several, tails.log_f_tail((pooled.estimate / error) ** 2, 1, df), pooled.log_p)
    critical = np.where(several, tails.t_critical(df), tails.Z_CRITICAL)
    return Combined(pooled.estimate, error, log_p, critical * error)


class RandomEffects(NamedTuple):
    """A way to combine cohorts whose effects may differ. All tests have the same estimate."""

    between: Between
    test: RandomTest
    prior: SpreadPrior | None = None
    """What the moderated test needs."""

    def combine(self, cohorts: Sampled, fixed: Combined, without: int = -1) -> Combined:
        """Combine the cohorts, but for that at position ``without``, given what ``fixed`` effects make of the same."""
        pooled = Pooled.of(cohorts.estimates, cohorts.errors, self.between, without)
        if self.test == "z":
            return pooled.combined
        hartung_knapp = _with_hartung_knapp(cohorts, pooled, without)
        if self.test == "adhoc":
            return hartung_knapp

        assert self.prior is not None
        estimate = pooled.estimate
        # The evidence is no stronger than at the probe's own tau^2, nor than by the cohorts' own p-values at none.
        log_p = np.maximum.reduce([self.prior.log_p(cohorts, estimate, without), pooled.log_p, fixed.log_p])
        error = error_of(estimate, pooled.error, tails.normal_deviate(log_p))

        # As with fixed effects, this error gives the p-value. That of a strong hit levels off, since a huge tau^2 is
        # never ruled out. Its interval need be no wider than Hartung and Knapp's, but is no narrower than that of fixed
        # effects, whose errors have the cohorts' own caution.
        widest = np.where(pooled.df > 0, hartung_knapp.margin, np.inf)
        margin = np.maximum(np.minimum(tails.Z_CRITICAL * error, widest), fixed.margin)
        return Combined(estimate, error, log_p, agreeing_margins(log_p, estimate, margin))
