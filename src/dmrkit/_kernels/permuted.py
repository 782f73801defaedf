"""Test statistics of many scores under a batch of Freedman-Lane permutations, vectorised over the batch."""

import numpy as np

from dmrkit._kernels import status
from dmrkit._kernels.basis import DF, N_INTERCEPTS, N_SEEN, Basis, Model, complete_basis, observe, remove_nuisance
from dmrkit._kernels.jit import Bools, Floats, Ints, add_scaled, dot, fill, in_place, inlined, kernel
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.special import log

# Keeps a perfect fit finite, and equal among permutations that tie.
_FLOOR = 1e-10
# Rounded values fit some orders perfectly. Without a prior that is no test, in the observed order or in any other.
_PERFECT = 1e-12


@in_place
def _permute(model: Model, basis: Basis, residuals: Floats, orders: Ints, out: Floats, shift: Floats) -> None:
    """Write samples x permutations of the residuals, each subject's centred again. This spends ``residuals``."""
    seen, weights = basis.seen, model.root_weights
    n, width = orders.shape
    for i in range(n):
        residuals[i] /= model.relative_sds[i]
    for i in range(n):
        spread = model.relative_sds[i]
        if basis.counts[N_SEEN] == n:
            for b in range(width):
                out[i, b] = spread * residuals[np.uint64(orders[i, b])]
        elif not seen[i]:
            fill(out[i], 0.0)
        else:
            # Following a cycle past the missing samples leaves a uniform permutation of the observed ones.
            for b in range(width):
                source = orders[i, b]
                while not seen[source]:
                    source = orders[source, b]
                out[i, b] = spread * residuals[source]
    for s in range(len(model.subjects) - 1):
        fill(shift, 0.0)
        size = 0.0
        for i in range(model.subjects[s], model.subjects[s + 1]):
            add_scaled(shift, weights[i], out[i])
            size += seen[i] * weights[i] * weights[i]
        for i in range(model.subjects[s], model.subjects[s + 1]):
            if seen[i]:
                add_scaled(out[i], -weights[i] / size, shift)


@in_place
def _regress(basis: Basis, values: Floats, coefficients: Floats, ss_residual: Floats) -> None:
    """Replace each column of ``values`` by its residuals."""
    q = basis.q
    width = values.shape[1]
    for j in range(len(q)):
        for b in range(width):
            coefficients[j, b] = 0.0
        for i in range(len(values)):
            entry = q[j, i]
            for b in range(width):
                coefficients[j, b] += entry * values[i, b]
    fill(ss_residual, 0.0)
    for i in range(len(values)):
        for j in range(len(q)):
            entry = q[j, i]
            for b in range(width):
                values[i, b] -= entry * coefficients[j, b]
        for b in range(width):
            ss_residual[b] += values[i, b] * values[i, b]


@in_place
def _sandwich(model: Model, basis: Basis, residuals: Floats, coefficients: Floats, work: Floats) -> None:
    """Fill the first two rows of ``work`` with the robust variance and its concentration, along the fitted values."""
    variance, concentration, x, score, share = work[0], work[1], work[2], work[3], work[4]
    n, width = residuals.shape
    for row in range(len(work)):
        fill(work[row], 0.0)
    subject = 1
    for i in range(n):
        inflation = basis.inflation[i]
        entry = basis.q[-1, i]
        for b in range(width):
            x[b] = entry * coefficients[len(coefficients) - 1, b]
        for j in range(len(coefficients) - model.n_tested, len(coefficients) - 1):
            add_scaled(x, basis.q[j, i], coefficients[j])
        if not len(model.subjects):
            for b in range(width):
                square = x[b] * x[b]
                variance[b] += inflation * square * residuals[i, b] * residuals[i, b]
                concentration[b] += inflation * square * square
            continue
        for b in range(width):
            score[b] += x[b] * residuals[i, b]
            share[b] += x[b] * x[b]
        if i + 1 == model.subjects[subject]:
            subject += 1
            for b in range(width):
                variance[b] += inflation * score[b] * score[b]
                concentration[b] += inflation * share[b] * share[b]
                score[b] = share[b] = 0.0


@inlined
def _strength(
    paired: bool, ss_tested: float, ss_residual: float, df: float, robust_ss: float, robust_df: float
) -> float:
    """Return the weaker of the pooled and the robust t, each turned into a normal deviate by Wallace's formula.

    A subject's samples need not be exchangeable, as when each has a trend of its own. Only the robust t allows that.
    """
    pooled = (df - 0.5) * log(1.0 + ss_tested / ss_residual)
    robust = (robust_df - 0.5) * log(1.0 + ss_tested / robust_ss)
    return np.sqrt(max(robust if paired else min(pooled, robust), 0.0))


@kernel
def fitted_strengths(model: Model, fit: LinearFit) -> Floats:
    """Return the statistic of :func:`strengths` for scores that are already fitted; 0 where there is no test."""
    out, paired = np.zeros(len(fit.df)), len(model.subjects) > 0
    for row in range(len(out)):
        if fit.status[row] == status.OK and fit.ss_residual[row] > _PERFECT * fit.ss_tested[row]:
            floor, robust_df = _FLOOR * (fit.ss_tested[row] + fit.ss_residual[row]), fit.robust_df[row]
            robust_ss = robust_df * fit.robust_variance[row] + floor
            out[row] = _strength(
                paired, fit.ss_tested[row], fit.ss_residual[row] + floor, fit.df[row], robust_ss, robust_df
            )
    return out


@kernel
def strengths(
    model: Model, scores: Floats, orders: Ints, prior_df: Floats, prior_variance: Floats, observed: bool
) -> Floats:
    """Return scores x permutations of the statistic that small studies are tested by.

    ``orders`` is samples x permutations. The pooled variance is shrunk to the prior, and the robust one with it.
    """
    basis = complete_basis(model)
    n, width = orders.shape
    out, paired, counts = np.empty((len(scores), width)), len(model.subjects) > 0, basis.counts
    g, values, coefficients = np.empty(n), np.empty((n, width)), np.empty((len(basis.q), width))
    ss_tested, ss_residual, work = np.empty(width), np.empty(width), np.empty((5, width))
    for row in range(len(scores)):
        observe(model, basis, scores[row], g)
        remove_nuisance(model, basis, g)
        floor = _FLOOR * dot(g, g)
        _permute(model, basis, g, orders, values, ss_tested)
        _regress(basis, values, coefficients, ss_residual)
        _sandwich(model, basis, values, coefficients, work)
        fill(ss_tested, floor * _FLOOR)
        for j in range(len(coefficients) - model.n_tested, len(coefficients)):
            for b in range(width):
                ss_tested[b] += coefficients[j, b] * coefficients[j, b]
        # A permutation spreads the residuals over the directions of the covariates too, which lowers their variance.
        df = counts[DF]
        kept = 1.0 if observed else (df + model.n_tested) / (counts[N_SEEN] - counts[N_INTERCEPTS])
        extra_ss = kept * prior_df[row] * prior_variance[row] + floor
        total_df = df + prior_df[row]
        for b in range(width):
            fit, pooled_ss = ss_tested[b], ss_residual[b] + extra_ss
            ratio = (df * work[0, b] / fit + floor) / (ss_residual[b] + floor)
            spread = max(min(work[1, b] / (fit * fit + 1e-300), 1.0) - 1.0 / df, 0.0)
            # In a joint test, few degrees of freedom would count against an effect just for lying in one small level.
            robust_df = 1.0 / (spread + 1.0 / total_df) if paired or model.n_tested == 1 else total_df
            out[row, b] = _strength(
                paired, fit, pooled_ss, total_df, ratio * pooled_ss * robust_df / total_df, robust_df
            )
            out[row, b] *= (prior_df[row] > 0.0) | (ss_residual[b] > _PERFECT * fit)
    return out


@kernel
def estimates(model: Model, scores: Floats, orders: Ints) -> tuple[Floats, Floats]:
    """Return scores x permutations of the least-squares estimate of one tested term, and of its standard error.

    Within subjects, that error is the robust one.
    """
    basis = complete_basis(model)
    n, width = orders.shape
    estimate, error = np.empty((len(scores), width)), np.empty((len(scores), width))
    g, values, coefficients = np.empty(n), np.empty((n, width)), np.empty((len(basis.q), width))
    ss_residual, work = np.empty(width), np.empty((5, width))
    for row in range(len(scores)):
        observe(model, basis, scores[row], g)
        remove_nuisance(model, basis, g)
        floor = _FLOOR * dot(g, g)
        _permute(model, basis, g, orders, values, ss_residual)
        _regress(basis, values, coefficients, ss_residual)
        unit, inverse_df = 1.0 / basis.r[0, 0], 1.0 / basis.counts[DF]
        if len(model.subjects):
            _sandwich(model, basis, values, coefficients, work)
            for b in range(width):
                fit = coefficients[len(coefficients) - 1, b] ** 2
                ss_residual[b] = work[0, b] / (fit * inverse_df) if fit > floor else ss_residual[b]
        for b in range(width):
            slope = coefficients[len(coefficients) - 1, b]
            perfect = ss_residual[b] <= _PERFECT * slope * slope
            estimate[row, b] = 0.0 if perfect else unit * slope
            error[row, b] = unit * (abs(slope) if perfect else np.sqrt(max(ss_residual[b], floor) * inverse_df))
    return estimate, error


@in_place
def studentise(fitted: Floats, total: Floats, weighted: Floats, skewed: Floats, quartic: Floats, df: float) -> None:
    """Turn ``weighted`` into the signed statistic of :func:`strengths`, from scores x permutations of sums.

    For residuals g, a unit regressor x and HC2 weights h, those are of ``x g``, ``g g`` (one column will do),
    ``h x x g g`` and ``h x x x g``; ``quartic`` is the sum of ``h x x x x``.
    """
    shared = total.shape[1] == 1
    for j in range(fitted.shape[0]):
        for b in range(fitted.shape[1]):
            c, ss = fitted[j, b], total[j, 0] if shared else total[j, b]
            floor, robust_df = _FLOOR * ss + 1e-300, 1.0 / min(max(quartic[b], 1.0 / df), 1.0)
            robust = max(weighted[j, b] + c * (c * quartic[b] - 2.0 * skewed[j, b]), 0.0)
            size = _strength(False, c * c, max(ss - c * c, 0.0) + floor, df, robust * robust_df + floor, robust_df)
            weighted[j, b] = size if c > 0.0 else -size


@in_place
def tally(values: Floats, runs: Ints, apart: Bools, bin_width: float, best: Floats, histogram: Ints) -> None:
    """Add rows of null statistics, whose columns belong to ``runs``, to each run's maximum and to the pooled counts.

    Negative ones are left out. The runs that are ``apart`` are counted in the second row.
    """
    for row in range(values.shape[0]):
        for b in range(values.shape[1]):
            value = values[row, b]
            if value >= 0.0:
                best[runs[b]] = max(best[runs[b]], value)
                histogram[int(apart[runs[b]]), min(int(value / bin_width), histogram.shape[1] - 1)] += 1
