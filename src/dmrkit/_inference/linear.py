"""Least-squares fits of scores, and their t and F statistics.

A score is any number per sample whose association with the design is the test: a probe's M-values, a weighted sum over
a region, or the derivative of a block's likelihood.
"""

from typing import NamedTuple, Self

import numpy as np

from dmrkit._kernels import status
from dmrkit._kernels.basis import Model, complete_basis
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.linear import LinearFit, fit_scores


class Prior(NamedTuple):
    """A scaled inverse chi-squared prior on each score's residual variance."""

    df: Floats
    variance: Floats

    @classmethod
    def flat(cls, n_scores: int) -> Self:
        """Return the prior that leaves variances as they are."""
        return cls(np.zeros(n_scores), np.zeros(n_scores))

    def of(self, scores: slice | Ints | Bools) -> Self:
        """Return the prior of some scores."""
        return type(self)(self.df[scores], self.variance[scores])

    def shrink(self, variance: Floats, df: Floats) -> Floats:
        """Return the posterior variance."""
        return (df * variance + self.df * self.variance) / (df + self.df)


def least_squares(model: Model, scores: Floats, betas: Floats | None = None, *, robust: bool = False) -> LinearFit:
    """Fit the model to each row of ``scores`` on its observed samples."""
    fit = LinearFit.empty(len(scores), model.n_tested)
    fit_scores(model, scores, scores[:0] if betas is None else betas, robust, fit, scores[:0])
    return fit


def fit_with_residuals(
    model: Model, scores: Floats, betas: Floats | None = None, *, robust: bool = True
) -> tuple[LinearFit, Floats]:
    """Return :func:`least_squares`, and the residuals on the covariates: zero where missing, or if there is no test."""
    fit, residuals = LinearFit.empty(len(scores), model.n_tested), np.zeros(scores.shape)
    fit_scores(model, scores, scores[:0] if betas is None else betas, robust, fit, residuals)
    return fit, residuals


def with_finite_t(fit: LinearFit, sds: Floats | None) -> LinearFit:
    """Prepare a fit for a t that is not moderated, which is infinite where the model reproduces the values exactly.

    Counts often are, as when all reads of one group are methylated and none of the other. But their SD is known
    beforehand, and ``sds`` counts as one more degree of freedom. Without it, such scores are marked as untestable.
    """
    if sds is not None:
        variance = (fit.ss_residual + sds**2) / (fit.df + 1)
        return fit._replace(ss_residual=variance * fit.df)
    fit.status[(fit.status == status.OK) & (fit.ss_residual <= 1e-20 * fit.ss_tested)] = status.PERFECT_FIT
    return fit


def in_units_of(fit: LinearFit, sds: Floats) -> LinearFit:
    """Return a fit to counts with its sums of squares over their expected variances, so that one prior suits all."""
    fit = with_finite_t(fit, sds)
    return fit._replace(ss_tested=fit.ss_tested / sds**2, ss_residual=fit.ss_residual / sds**2)


def fitted_slopes(model: Model, scores: Floats) -> Floats:
    """Return the estimates of :func:`least_squares` alone, by one product where no value is missing."""
    basis = complete_basis(model)
    slopes = scores @ np.linalg.solve(basis.r, basis.q[-model.n_tested :] * model.root_weights).T
    gappy = np.isnan(slopes[:, 0]) | (0 < model.correlation < 1)
    slopes[gappy] = least_squares(model, scores[gappy]).estimate
    return slopes


def standard_error(fit: LinearFit) -> Floats:
    """Return the least-squares standard error of the last tested term."""
    return fit.unit_error * np.sqrt(fit.ss_residual / np.maximum(fit.df, 1))


def statistic(fit: LinearFit, prior: Prior | None = None) -> Floats:
    """Return t for one tested term and F for several, with the pooled variance."""
    k = fit.estimate.shape[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        f = fit.ss_tested / k / (prior or Prior.flat(len(fit.df))).shrink(fit.ss_residual / fit.df, fit.df)
    return np.copysign(np.sqrt(f), fit.estimate[:, 0]) if k == 1 else f
