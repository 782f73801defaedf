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

# A residual sum of squares below this share of the explained one is rounding.
_PERFECT_FIT = 1e-20


class Prior(NamedTuple):
    """A scaled inverse chi-squared prior on each score's residual variance (docs/formulas.md, section 2)."""

    df: Floats
    """d_0."""
    variance: Floats
    """s_0^2."""

    @classmethod
    def flat(cls, n_scores: int) -> Self:
        """Return the prior that leaves variances as they are."""
        return cls(np.zeros(n_scores), np.zeros(n_scores))

    def of(self, scores: slice | Ints | Bools) -> Self:
        """Return the prior of some scores."""
        return type(self)(self.df[scores], self.variance[scores])

    def shrink(self, variance: Floats, df: Floats) -> Floats:
        """Return the moderated variance, (d s^2 + d_0 s_0^2) / (d + d_0)."""
        return (df * variance + self.df * self.variance) / (df + self.df)


def least_squares(model: Model, scores: Floats, betas: Floats | None = None, *, sandwich: bool = False) -> LinearFit:
    """Fit the model to each row of ``scores`` on its observed samples, with HC2's variance too if ``sandwich``."""
    return _fit(model, scores, betas, None, sandwich=sandwich)


def fit_with_residuals(
    model: Model, scores: Floats, betas: Floats | None = None, *, sandwich: bool = True
) -> tuple[LinearFit, Floats]:
    """Return :func:`least_squares`, and the residuals on the covariates: zero where missing, or if there is no test."""
    residuals = np.zeros(scores.shape)
    return _fit(model, scores, betas, residuals, sandwich=sandwich), residuals


def _fit(model: Model, scores: Floats, betas: Floats | None, residuals: Floats | None, *, sandwich: bool) -> LinearFit:
    """Call the kernel, which takes an array without rows for one that is not wanted."""
    no_rows = scores[:0]
    if betas is None:
        betas = no_rows
    if residuals is None:
        residuals = no_rows
    fit = LinearFit.empty(len(scores), model.n_tested)
    fit_scores(model, scores, betas, sandwich, fit, residuals)
    return fit


def with_finite_t(fit: LinearFit, sds: Floats | None) -> LinearFit:
    """Prepare a fit for a t that is not moderated, which is infinite where the model reproduces the values exactly.

    Counts often are, as when all reads of one group are methylated and none of the other. But their SD is known
    beforehand, and ``sds`` counts as one more degree of freedom. Without it, such scores are marked as untestable.
    """
    if sds is not None:
        variance = (fit.ss_residual + sds**2) / (fit.df + 1)
        return fit._replace(ss_residual=variance * fit.df)
    perfect = (fit.status == status.OK) & (fit.ss_residual <= _PERFECT_FIT * fit.ss_tested)
    fit.status[perfect] = status.PERFECT_FIT
    return fit


def in_units_of(fit: LinearFit, sds: Floats) -> LinearFit:
    """Return a fit to counts with its sums of squares over their expected variances, so that one prior suits all."""
    fit = with_finite_t(fit, sds)
    return fit._replace(ss_tested=fit.ss_tested / sds**2, ss_residual=fit.ss_residual / sds**2)


def fitted_slopes(model: Model, scores: Floats) -> Floats:
    """Return the estimates of :func:`least_squares` alone, by one product where no value is missing."""
    # The estimates are R^-1 Q' sqrt(w) y, with the QR factors of the tested terms given the covariates.
    basis = complete_basis(model)
    coefficient_weights = np.linalg.solve(basis.r, basis.q[-model.n_tested :] * model.root_weights)
    slopes = scores @ coefficient_weights.T

    # That does not allow for missing values, nor for a correlation within subjects.
    needs_fit = np.isnan(slopes[:, 0]) | (0 < model.correlation < 1)
    slopes[needs_fit] = least_squares(model, scores[needs_fit]).estimate
    return slopes


def standard_error(fit: LinearFit) -> Floats:
    """Return the least-squares standard error of the last tested term."""
    return fit.unit_error * np.sqrt(fit.ss_residual / np.maximum(fit.df, 1))


def statistic(fit: LinearFit, prior: Prior | None = None) -> Floats:
    """Return t for one tested term and F for several, with the pooled variance, moderated if there is a ``prior``."""
    if prior is None:
        prior = Prior.flat(len(fit.df))
    n_tested = fit.estimate.shape[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = prior.shrink(fit.ss_residual / fit.df, fit.df)
        f = fit.ss_tested / n_tested / variance
    if n_tested > 1:
        return f
    return np.copysign(np.sqrt(f), fit.estimate[:, 0])
