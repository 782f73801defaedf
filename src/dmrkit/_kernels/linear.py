"""Least squares for many per-sample scores, each on its own observed samples."""

from typing import NamedTuple, Self

import numpy as np

from dmrkit._kernels import status
from dmrkit._kernels.basis import (
    DF,
    N_ESTIMABLE,
    N_EXACT,
    N_SEEN,
    Basis,
    Model,
    complete_basis,
    constant_below,
    observe,
    remove_nuisance,
    whiten,
)
from dmrkit._kernels.jit import Bools, Codes, Floats, add_scaled, dot, fill, in_place, kernel


class LinearFit(NamedTuple):
    """One row per score. With several tested terms, the robust parts are along the combination that fits best."""

    estimate: Floats
    """Scores x tested terms."""
    beta_estimate: Floats
    """The same coefficients for the betas behind the scores."""
    unit_error: Floats
    """The last tested term's standard error at a residual variance of 1."""
    ss_tested: Floats
    ss_residual: Floats
    df: Floats
    robust_variance: Floats
    """The residual variance where the tested terms have their weight: HC2, or clustered by subject."""
    robust_df: Floats
    log_permutation: Floats
    """Log of the studentised permutation tail; NaN where the t tails are large enough to be right."""
    status: Codes

    @classmethod
    def empty(cls, n_scores: int, n_tested: int) -> Self:
        """Return room for the kernels to fill."""
        estimates, others = np.full((2, n_scores, n_tested), np.nan), np.full((7, n_scores), np.nan)
        return cls._make([*estimates, *others, np.zeros(n_scores, np.int8)])


@in_place
def _back_substitute(r: Floats, coefficients: Floats) -> None:
    for j in range(len(r) - 1, -1, -1):
        for k in range(j + 1, len(r)):
            coefficients[j] -= r[j, k] * coefficients[k]
        coefficients[j] /= r[j, j]


@in_place
def _sandwich(model: Model, basis: Basis, x: Floats, residuals: Floats) -> tuple[float, float]:
    """Return the robust variance of ``x . y`` for a unit ``x``, and its Satterthwaite degrees of freedom."""
    variance = concentration = 0.0
    inflation = basis.inflation
    if len(model.subjects):
        for s in range(len(model.subjects) - 1):
            score = share = 0.0
            for i in range(model.subjects[s], model.subjects[s + 1]):
                score += x[i] * residuals[i]
                share += x[i] * x[i]
            variance += score * score * inflation[model.subjects[s]]
            concentration += share * share * inflation[model.subjects[s]]
    else:
        for i in range(len(x)):
            share = x[i] * x[i]
            variance += share * residuals[i] * residuals[i] * inflation[i]
            concentration += share * share * inflation[i]
    return variance, max(1.0 / concentration, 1.0)


@kernel
def fit_scores(model: Model, scores: Floats, betas: Floats, robust: bool, out: LinearFit, reduced: Floats) -> None:
    """Fill ``out``, which starts as NaN, for each row of ``scores``. ``betas`` may have no rows.

    So may ``reduced``, which starts as zero and gets the residuals on the nuisance terms, where there is a test.
    """
    basis = complete_basis(model)
    counts, n = basis.counts, scores.shape[1]
    tested = basis.q[len(basis.q) - model.n_tested :]
    g, x, residuals, other = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    for row in range(len(scores)):
        observe(model, basis, scores[row], g)
        size = dot(g, g)
        remove_nuisance(model, basis, g)
        ss_reduced, ss_tested = dot(g, g), 0.0
        estimate = out.estimate[row]
        fill(x, 0.0)
        for k in range(len(tested)):
            estimate[k] = dot(tested[k], g)
            add_scaled(x, estimate[k], tested[k])
            ss_tested += estimate[k] * estimate[k]
        for i in range(n):
            residuals[i] = g[i] - x[i]
        ss_residual = dot(residuals, residuals)
        out.ss_residual[row], out.df[row] = ss_residual, counts[DF]

        if counts[DF] < 1:
            out.status[row] = status.TOO_FEW
        elif counts[N_ESTIMABLE] < model.n_tested:
            out.status[row] = status.NOT_ESTIMABLE
        elif robust and counts[N_EXACT]:
            out.status[row] = status.TOO_FEW
        elif ss_reduced <= constant_below(size):
            out.status[row] = status.CONSTANT
        if out.status[row] != status.OK:
            fill(estimate, np.nan)
            continue

        if len(reduced):
            add_scaled(reduced[row], 1.0, g)
        out.ss_tested[row], out.unit_error[row] = ss_tested, 1.0 / basis.r[-1, -1]
        _back_substitute(basis.r, estimate)
        if len(betas):
            for i in range(n):
                value = betas[row, i]
                other[i] = value if basis.seen[i] else 0.0
            whiten(model, basis.seen, other)
            for k in range(len(tested)):
                out.beta_estimate[row, k] = dot(tested[k], other)
            _back_substitute(basis.r, out.beta_estimate[row])
        if not robust:
            continue

        direction = tested[0]
        if len(tested) > 1 and ss_tested > 0.0:
            direction, scale = x, 1.0 / np.sqrt(ss_tested)
            for i in range(n):
                x[i] *= scale
        out.robust_variance[row], out.robust_df[row] = _sandwich(model, basis, direction, residuals)


def testable(model: Model, scores: Floats) -> Bools:
    """Say which scores vary, and have the samples that a test needs. Without tested terms, that is any two."""
    if not model.n_tested:
        return np.nansum(reduced_residuals(model, scores) ** 2, axis=1) > constant_below(1.0)
    fit = LinearFit.empty(len(scores), model.n_tested)
    # A group needs two samples with a value, unless the design gives it only one.
    robust = not complete_basis(model).counts[N_EXACT]
    fit_scores(model, scores, scores[:0], robust, fit, scores[:0])
    return np.asarray(fit.status == status.OK)


@kernel
def estimable(model: Model, scores: Floats) -> Bools:
    """Say for each score whether its observed samples determine the tested terms, however poorly."""
    basis = complete_basis(model)
    out = np.empty(len(scores), np.bool_)
    whitened = np.empty(scores.shape[1])
    for row in range(len(scores)):
        observe(model, basis, scores[row], whitened)
        out[row] = basis.counts[N_ESTIMABLE] == model.n_tested and basis.counts[N_SEEN] > 0
    return out


@kernel
def reduced_residuals(model: Model, scores: Floats) -> Floats:
    """Return the whitened residuals of each score on the nuisance terms, NaN where it is missing."""
    basis = complete_basis(model)
    out = np.empty(scores.shape)
    for row in range(len(scores)):
        observe(model, basis, scores[row], out[row])
        remove_nuisance(model, basis, out[row])
        for i in range(scores.shape[1]):
            if not basis.seen[i]:
                out[row, i] = np.nan
    return out
