"""Tests of whether a change is larger than a threshold delta, up or down (docs/formulas.md, "A least change").

Permutations show what happens without any change. They cannot stand for a change of delta: where many probes have one,
their permuted statistics all follow that shared signal, and vary less than the probes' errors do. So a tool makes its
test as always, and its p-values are then weakened by what the change and its standard error allow.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from dmrkit._core.tables import PValues
from dmrkit._inference import tails
from dmrkit._inference.analytic import Analytic
from dmrkit._inference.linear import Prior, least_squares
from dmrkit._inference.moderation import fit_prior
from dmrkit._inference.read_effects import Scatter
from dmrkit._inference.single import Rows
from dmrkit._inference.tails import Correction
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.linear import LinearFit

# This share of the explained sum of squares keeps a residual one above zero.
_ROUNDING = 1e-12
# The exponential of more than this overflows.
_LARGEST_LOG = 700


class Changes(NamedTuple):
    """The errors of some changes, before their variances are moderated."""

    fit: LinearFit
    """One prior suits all its residual variances, and ``unit_error`` takes them to the scale of the change."""
    least_error: Floats
    """What is known beforehand of the standard error, as it is for counts. Otherwise 0."""

    @classmethod
    def of_values(cls, model: Model, rows: Rows) -> Self:
        """Return the changes in the rows' betas or, if they have none, in their values."""
        fit = least_squares(model, rows.values, sandwich=True)
        fit = fit._replace(ss_residual=fit.ss_residual + _ROUNDING * fit.ss_tested)
        if rows.betas is None:
            return cls(fit, np.zeros(len(fit.df)))

        # The variances of betas depend too much on their level to share a prior. So each is moderated by the same
        # factor as that of its M-values.
        of_betas = least_squares(model, rows.betas, sandwich=True)
        beta_ss_per_m = (of_betas.ss_residual + _ROUNDING * of_betas.ss_tested) / fit.ss_residual
        fit = of_betas._replace(
            unit_error=of_betas.unit_error * np.sqrt(beta_ss_per_m),
            ss_residual=fit.ss_residual,
            robust_variance=of_betas.robust_variance / beta_ss_per_m,
        )
        return cls(fit, np.zeros(len(fit.df)))

    @classmethod
    def of_reads(cls, design: LinearFit, scatter: Scatter) -> Self:
        """Return the changes in proportions. ``design`` is any fit to the same samples, for its degrees of freedom."""
        # The variance is the samples' over the model's, which counts as one more degree of freedom.
        df = np.minimum(design.df, design.robust_df)
        overdispersion = (df * (scatter.robust_error / scatter.model_error) ** 2 + 1) / (df + 1)
        fit = design._replace(
            unit_error=scatter.model_error,
            ss_residual=overdispersion * df,
            df=df,
            robust_variance=overdispersion,
            robust_df=df,
        )
        return cls(fit, scatter.model_error)


def _beyond(log_tail: Callable[[Floats], Floats], size: Floats, delta: float) -> Floats:
    """Return the log of the chance that an estimate is ``size`` from 0, on either side, if the true change is delta.

    ``log_tail`` takes a distance to the log of the chance that the estimate's error is larger, whatever its sign.
    """
    # p = P(error > size - delta) + P(error > size + delta).
    log_near = log_tail(np.abs(size - delta)) - np.log(2)
    log_near = np.where(size < delta, np.log1p(-np.exp(log_near)), log_near)
    log_far = log_tail(size + delta) - np.log(2)
    return np.asarray(np.logaddexp(log_near, log_far)).clip(max=0)


def treat(fit: LinearFit, prior: Prior, delta: float) -> tuple[Floats, Floats]:
    """Return t and log p of limma's ``treat`` (McCarthy and Smyth 2009, doi:10.1093/bioinformatics/btp053)."""
    estimate = fit.estimate[:, 0]
    size = np.abs(estimate)
    with np.errstate(divide="ignore", invalid="ignore"):
        error = fit.unit_error * np.sqrt(prior.shrink(fit.ss_residual / fit.df, fit.df))
        log_p = _beyond(lambda distance: tails.log_f_tail((distance / error) ** 2, 1, fit.df + prior.df), size, delta)
        return np.sign(estimate) * (size - delta).clip(0) / error, log_p


class Weakened(NamedTuple):
    """The tests of a threshold, one by one."""

    log_p: Floats
    near_zero: Floats
    """g: the p-value that a change of delta would have. It is 1 for a threshold of 0, and soon falls to 0."""


def weakened(model: Model, log_p: Floats, size: Floats, changes: Changes, delta: float) -> Weakened:
    """Turn the p-values of any change into those of a change beyond delta, given its estimated ``size``."""
    fit = changes.fit
    prior = fit_prior(fit, calibrated=True)
    df = np.fmax(fit.df + prior.df, 1.0)

    # The error that the tool's p-value implies is size / t, with t from z by Wallace's formula. It has all the tool's
    # caution, but is that of M-values: it is too small for a change in beta that a few samples carry.
    own_t = np.sqrt(df * np.expm1(np.minimum(tails.normal_deviate(log_p) ** 2 / (df - 0.5), _LARGEST_LOG)))
    size = np.maximum(size, _ROUNDING * delta)

    def implied_tail(distance: Floats | float) -> Floats:
        log_t2 = 2 * np.log(own_t * distance / size)
        return tails.log_chi2_tail((df - 0.5) * np.logaddexp(0, log_t2 - np.log(df)), 1)

    # The change's own error is the pooled one, the robust one, or what is known beforehand: whichever gives less.
    def direct_tail(distance: Floats) -> Floats:
        at_distance = fit._replace(ss_tested=(distance / fit.unit_error) ** 2)
        from_samples = Analytic(model, calibrated=True).test(at_distance, prior).log_p
        return np.fmax(np.nan_to_num(from_samples), tails.log_chi2_tail((distance / changes.least_error) ** 2, 1))

    with np.errstate(divide="ignore", invalid="ignore"):
        implied_z = tails.normal_deviate(_beyond(implied_tail, size, delta))
        direct_z = tails.normal_deviate(_beyond(direct_tail, size, delta))
        near_zero = np.exp(implied_tail(delta))

    # The weaker of the two counts, except that a threshold of 0 has to leave the tool's own test.
    z = implied_z - (1 - near_zero) * (implied_z - direct_z).clip(0)
    return Weakened(np.maximum(tails.log_chi2_tail(z**2, 1), log_p), near_zero)


def with_threshold(own: PValues, tests: Weakened, log_places_per_test: float) -> PValues:
    """Return the p-values and error rates of a threshold, from the tool's ``own`` and the ``tests`` of its places.

    The rates are Bonferroni's, and Benjamini and Hochberg's. What the tool gains on those, from correlated tests or
    from the share of true nulls, is kept only as far as the threshold cannot be told from 0.
    """
    log_p = np.minimum(tests.log_p + log_places_per_test, 0.0)
    kept_gain = np.mean(tests.near_zero[~np.isnan(own.log_p)])
    n_places = own.n_tests * np.exp(log_places_per_test)

    def rate(own_rate: Floats, correction: Correction) -> Floats:
        own_nominal = tails.adjust(own.log_p - log_places_per_test, correction, n_places)
        nominal = tails.adjust(tests.log_p, correction, n_places)
        with np.errstate(divide="ignore", invalid="ignore"):
            gain = np.fmin(own_rate / own_nominal, 1.0)
            # A rate is not below its p-value, except as far as the tool's own is.
            least = np.exp(log_p) * np.fmin(own_rate / np.exp(own.log_p), 1.0) ** tests.near_zero
        return np.maximum(nominal * gain**kept_gain, np.maximum(own_rate, least))

    return PValues(log_p, rate(own.fwer, "bonferroni"), rate(own.fdr, "fdr_bh"), own.correction, own.n_tests)
