"""Least squares for many per-sample scores, each on its own observed samples."""

from typing import NamedTuple, Self

import numpy as np

from dmrkit._kernels import status
from dmrkit._kernels.basis import (
    DF,
    N_ESTIMABLE,
    N_FITTED_EXACTLY,
    N_SEEN,
    Basis,
    Model,
    complete_basis,
    load_probe,
    remove_nuisance,
    rounding_ss,
    whiten,
)
from dmrkit._kernels.jit import Bools, Codes, Floats, add_scaled, dot, fill, in_place, inlined, kernel


class LinearFit(NamedTuple):
    """One row per score. With several tested terms, the robust parts are along the combination that fits best."""

    estimate: Floats
    """Scores x tested terms."""
    beta_estimate: Floats
    """The same coefficients for the betas behind the scores."""
    unit_error: Floats
    """The last tested term's standard error at a residual variance of 1."""
    ss_tested: Floats
    """The sum of squares that the tested terms explain, given the nuisance terms."""
    ss_residual: Floats
    """The residual sum of squares of the whole model."""
    df: Floats
    """Its degrees of freedom."""
    robust_variance: Floats
    """The residual variance where the tested terms have their weight: HC2, or clustered by subject."""
    robust_df: Floats
    """Its degrees of freedom, by Satterthwaite's approximation."""
    log_permutation: Floats
    """Log of the studentised permutation tail; NaN where the t tails are large enough to be right."""
    status: Codes

    @classmethod
    def empty(cls, n_scores: int, n_tested: int) -> Self:
        """Return room for the kernels to fill."""
        return cls(
            estimate=np.full((n_scores, n_tested), np.nan),
            beta_estimate=np.full((n_scores, n_tested), np.nan),
            unit_error=np.full(n_scores, np.nan),
            ss_tested=np.full(n_scores, np.nan),
            ss_residual=np.full(n_scores, np.nan),
            df=np.full(n_scores, np.nan),
            robust_variance=np.full(n_scores, np.nan),
            robust_df=np.full(n_scores, np.nan),
            log_permutation=np.full(n_scores, np.nan),
            status=np.zeros(n_scores, np.int8),
        )


@in_place
def _back_substitute(r: Floats, coefficients: Floats) -> None:
    """Turn coefficients of the orthonormal basis into those of the terms, by solving R b = Q y in place."""
    for term in range(len(r) - 1, -1, -1):
        for later in range(term + 1, len(r)):
            coefficients[term] -= r[term, later] * coefficients[later]
        coefficients[term] /= r[term, term]


@in_place
def _sandwich(model: Model, basis: Basis, x: Floats, residuals: Floats) -> tuple[float, float]:
    """Return the robust variance of ``x . y`` for a unit ``x``, and its Satterthwaite degrees of freedom.

    Both are sums over the independent units, which are the samples or the subjects. With h a unit's leverage, the
    variance sums (x . residuals)^2 / (1 - h), and the inverse of the degrees of freedom sums (x . x)^2 / (1 - h).
    """
    inflation = basis.hc2_factor
    variance = 0.0
    inverse_df = 0.0
    if len(model.subjects):
        for subject in range(len(model.subjects) - 1):
            first = model.subjects[subject]
            error = 0.0
            share = 0.0
            for i in range(first, model.subjects[subject + 1]):
                error += x[i] * residuals[i]
                share += x[i] * x[i]
            variance += error * error * inflation[first]
            inverse_df += share * share * inflation[first]
    else:
        for i in range(len(x)):
            share = x[i] * x[i]
            variance += share * residuals[i] * residuals[i] * inflation[i]
            inverse_df += share * share * inflation[i]
    return variance, max(1.0 / inverse_df, 1.0)


@inlined
def _test_status(model: Model, basis: Basis, robust: bool, is_constant: bool) -> int:
    """Return why a score that has the samples of ``basis`` cannot be tested, or OK."""
    if basis.counts[DF] < 1:
        return status.TOO_FEW
    if basis.counts[N_ESTIMABLE] < model.n_tested:
        return status.NOT_ESTIMABLE
    # A sample that is fitted exactly has no residual to show its variance.
    if robust and basis.counts[N_FITTED_EXACTLY]:
        return status.TOO_FEW
    return status.CONSTANT if is_constant else status.OK


@kernel
def fit_scores(model: Model, scores: Floats, betas: Floats, robust: bool, out: LinearFit, reduced: Floats) -> None:
    """Fill ``out``, which starts as NaN, for each row of ``scores``. ``betas`` may have no rows.

    So may ``reduced``, which starts as zero and gets the residuals on the nuisance terms, where there is a test.
    """
    basis = complete_basis(model)
    tested = basis.q[len(basis.q) - model.n_tested :]
    n_samples = scores.shape[1]
    y = np.empty(n_samples)
    fitted = np.empty(n_samples)
    residuals = np.empty(n_samples)
    whitened_betas = np.empty(n_samples)
    for row in range(len(scores)):
        # The reduced model. From here on, y is its residuals.
        load_probe(model, basis, scores[row], y)
        ss_values = dot(y, y)
        remove_nuisance(model, basis, y)
        is_constant = dot(y, y) <= rounding_ss(ss_values)

        # The whole model: project y on the tested terms.
        estimate = out.estimate[row]
        ss_tested = 0.0
        fill(fitted, 0.0)
        for term in range(len(tested)):
            estimate[term] = dot(tested[term], y)
            add_scaled(fitted, estimate[term], tested[term])
            ss_tested += estimate[term] * estimate[term]
        for i in range(n_samples):
            residuals[i] = y[i] - fitted[i]
        out.ss_residual[row] = dot(residuals, residuals)
        out.df[row] = basis.counts[DF]

        out.status[row] = _test_status(model, basis, robust, is_constant)
        if out.status[row] != status.OK:
            fill(estimate, np.nan)
            continue
        _back_substitute(basis.r, estimate)
        out.ss_tested[row] = ss_tested
        out.unit_error[row] = 1.0 / basis.r[-1, -1]
        if len(reduced):
            add_scaled(reduced[row], 1.0, y)

        if len(betas):
            for i in range(n_samples):
                beta = betas[row, i]
                whitened_betas[i] = beta if basis.seen[i] else 0.0
            whiten(model, basis.seen, whitened_betas)
            for term in range(len(tested)):
                out.beta_estimate[row, term] = dot(tested[term], whitened_betas)
            _back_substitute(basis.r, out.beta_estimate[row])

        if robust:
            direction = tested[0]
            if len(tested) > 1 and ss_tested > 0.0:
                # The combination of several terms that fits best is their fitted values, at length 1.
                scale = 1.0 / np.sqrt(ss_tested)
                for i in range(n_samples):
                    fitted[i] *= scale
                direction = fitted
            out.robust_variance[row], out.robust_df[row] = _sandwich(model, basis, direction, residuals)


def shows_each_variance(model: Model) -> bool:
    """Say whether every sample that bears on the test has a residual, as a robust variance needs."""
    return not complete_basis(model).counts[N_FITTED_EXACTLY]


def testable(model: Model, scores: Floats) -> Bools:
    """Say which scores vary, and have the samples that a test needs. Without tested terms, that is any two."""
    if not model.n_tested:
        return np.nansum(reduced_residuals(model, scores) ** 2, axis=1) > rounding_ss(1.0)
    fit = LinearFit.empty(len(scores), model.n_tested)
    # A group needs two samples with a value, unless the design gives it only one.
    robust = shows_each_variance(model)
    no_rows = scores[:0]
    fit_scores(model, scores, no_rows, robust, fit, no_rows)
    return np.asarray(fit.status == status.OK)


@kernel
def estimable(model: Model, scores: Floats) -> Bools:
    """Say for each score whether its observed samples determine the tested terms, however poorly."""
    basis = complete_basis(model)
    out = np.empty(len(scores), np.bool_)
    whitened = np.empty(scores.shape[1])
    for row in range(len(scores)):
        load_probe(model, basis, scores[row], whitened)
        out[row] = basis.counts[N_ESTIMABLE] == model.n_tested and basis.counts[N_SEEN] > 0
    return out


@kernel
def reduced_residuals(model: Model, scores: Floats) -> Floats:
    """Return the whitened residuals of each score on the nuisance terms, NaN where it is missing."""
    basis = complete_basis(model)
    out = np.empty(scores.shape)
    for row in range(len(scores)):
        load_probe(model, basis, scores[row], out[row])
        remove_nuisance(model, basis, out[row])
        for i in range(scores.shape[1]):
            if not basis.seen[i]:
                out[row, i] = np.nan
    return out
