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
from dmrkit._inference.linear import Prior, least_squares, with_finite_t
from dmrkit._inference.moderation import fit_prior
from dmrkit._inference.read_effects import Scatter
from dmrkit._inference.single import Rows
from dmrkit._inference.tails import Correction
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import LinearFit, shows_each_variance

# This share of the explained sum of squares keeps a residual one above zero.
_ROUNDING = 1e-12
# The exponential of this is still far from overflowing.
_LARGEST_LOG = 500


class Changes(NamedTuple):
    """Two fits that each give the error of some changes. The rows of each share a variance prior."""

    direct: LinearFit
    """Of the changes themselves. Its ``unit_error`` takes a residual SD to their scale."""
    tested: LinearFit
    """Of the values that tools test. The error that it implies is the change over its t."""
    least_error: Floats | None = None
    """For counts, the standard error that the beta-binomial distribution predicts."""
    log_n_sites: Floats | None = None
    """For counts, what the priors' trend follows: the longer a run, the more its sites' correlation matters."""

    @classmethod
    def of_values(cls, model: Model, rows: Rows) -> Self:
        """Return the changes in the rows' betas or, if they have none, in their values."""
        tested = _fit(model, rows.values)
        tested = tested._replace(ss_residual=tested.ss_residual + _ROUNDING * tested.ss_tested)
        if rows.betas is None:
            return cls(tested, tested)

        # The variances of betas depend too much on their level to share a prior. So each is moderated by the same
        # factor as that of its M-values.
        of_betas = _fit(model, rows.betas)
        beta_ss_per_m = (of_betas.ss_residual + _ROUNDING * of_betas.ss_tested) / tested.ss_residual
        direct = of_betas._replace(
            unit_error=of_betas.unit_error * np.sqrt(beta_ss_per_m),
            ss_residual=tested.ss_residual,
            robust_variance=of_betas.robust_variance / beta_ss_per_m,
        )
        return cls(direct, tested)

    @classmethod
    def of_reads(cls, model: Model, rows: Rows, scatter: Scatter, n_sites: Ints) -> Self:
        """Return the changes in proportions, given the rows of scaled residuals that tools test."""
        tested = _fit(model, rows.standardised)

        # What is moderated is the samples' robust variance over that of correlated sites, which counts as one more
        # degree of freedom.
        df = np.minimum(tested.df, tested.robust_df)
        overdispersion = (df * (scatter.robust_error / scatter.correlated_error) ** 2 + 1) / (df + 1)
        direct = tested._replace(unit_error=scatter.correlated_error, ss_residual=overdispersion * df, df=df)
        tested = with_finite_t(tested, np.ones(len(df)))
        return cls(_pooled(direct), _pooled(tested), scatter.model_error, np.log(n_sites))


def _pooled(fit: LinearFit) -> LinearFit:
    """Return a fit whose robust variance is its residual one."""
    return fit._replace(robust_variance=fit.ss_residual / fit.df.clip(1), robust_df=fit.df)


def _fit(model: Model, values: Floats) -> LinearFit:
    """Return a fit with a robust variance. A single sample has none of its own, and is given that of the others."""
    if shows_each_variance(model):
        return least_squares(model, values, sandwich=True)
    return _pooled(least_squares(model, values))


def share_beyond(changes: Floats, delta: float) -> Floats:
    """Return the share of each change that lies beyond a positive delta: 1 - delta / |change|, or 0."""
    return 1 - delta / np.maximum(np.abs(changes), delta)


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


def _scaled_z(z: Floats, factor: Floats, wallace_df: Floats) -> Floats:
    """Return the z of a t that is multiplied by ``factor``, by Wallace's z^2 = D log(1 + t^2 / df), D = df - 1/2."""
    t2_per_df = np.expm1(np.minimum(z**2 / wallace_df, _LARGEST_LOG))
    return np.sqrt(wallace_df * np.log1p(factor**2 * t2_per_df))


class Weakened(NamedTuple):
    """The tests of a threshold, one by one."""

    log_p: Floats
    near_zero: Floats
    """g: the least p-value that a change of delta would have. It is 1 for a threshold of 0, and soon falls."""


def weakened(
    model: Model,
    log_p: Floats,
    size: Floats,
    changes: Changes,
    delta: float,
    engine_z: Floats | None,
    allowance: float,
) -> Weakened:
    """Turn the p-values of any change into those of a change beyond delta, given its estimated ``size``.

    A tool may have the ``engine_z`` behind its p-values. That has the engine's caution too, and stays large where a
    strong effect shows in the permutations and so limits the p-value. ``allowance`` is the engine's a.
    """
    direct, tested, least_error, level = changes
    direct_prior = fit_prior(direct, level, calibrated=True)
    tested_prior = fit_prior(tested, level, calibrated=True)
    weaker_of_pooled_and_robust = Analytic(model, calibrated=True).test
    size = np.maximum(size, _ROUNDING * delta)
    own_z = tails.normal_deviate(log_p)
    cautious_z = own_z if engine_z is None else np.maximum(own_z, engine_z)

    # The t behind such a z has the degrees of freedom that the allowance left it.
    wallace_df = np.fmax(tested.df + tested_prior.df, 1.0) - 0.5
    wallace_df = 1 / (1 / wallace_df + allowance)

    def log_tails(distance: Floats | float) -> Floats:
        """Return, for each of three standard errors, the log of the chance that the error is above ``distance``."""
        # The change's own error is too small where a skewed group happens to agree. The one that the M-values imply is
        # too small where a few samples carry the change in beta.
        as_direct = direct._replace(ss_tested=(distance / direct.unit_error) ** 2)
        as_tested = tested._replace(ss_tested=tested.ss_tested * (distance / size) ** 2)

        # Both rest on a few residuals. The third has what the genome shows: the model of the reads, or else the
        # caution of the tool's own test.
        third_z = _scaled_z(cautious_z, distance / size, wallace_df) if least_error is None else distance / least_error
        each = [
            weaker_of_pooled_and_robust(as_direct, direct_prior).log_p,
            weaker_of_pooled_and_robust(as_tested, tested_prior).log_p,
            tails.log_chi2_tail(third_z**2, 1),
        ]
        # An error that cannot be estimated may be of any size.
        return np.nan_to_num(each, neginf=-np.inf)

    with np.errstate(divide="ignore", invalid="ignore"):
        threshold_z = tails.normal_deviate(_beyond(log_tails, size, delta).max(axis=0))
        by_residuals = log_tails(delta)[:2].min(axis=0)
    by_own_test = tails.log_chi2_tail((own_z * delta / size) ** 2, 1)
    near_zero = np.exp(np.minimum(by_residuals, by_own_test))

    # The weaker of the two tests counts, except that a threshold of 0 has to leave the tool's own.
    z = own_z - (1 - near_zero) * (own_z - threshold_z).clip(0)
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
