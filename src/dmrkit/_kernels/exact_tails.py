"""The permutation tails of fitted scores, by the saddlepoint. Only tests that stand alone need them compiled.

Each score gets the smaller of two tails. That of the studentised statistic sum(x g) / sqrt(sum((x g)^2)) holds under
unequal variances. But a large effect is part of that denominator, and caps the statistic. There the plain correlation
sum(x g) serves.
"""

import numpy as np

from dmrkit._kernels.basis import DF, N_INTERCEPTS, N_SEEN, Basis, Model, complete_basis, load_probe, remove_nuisance
from dmrkit._kernels.jit import Floats, dot, kernel
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.saddlepoint import free_tail, within_tail

# These three were set by judgement. They are compiled in, since the callers are kernels too.
# The saddlepoint is slow, so it is kept for scores whose pooled t^2 is above this, which is a p below about 0.01,
_LEAST_POOLED_T2 = 6.6
# and whose robust t^2 is above this. For the others, the robust t is used as it is.
_LEAST_ROBUST_T2 = 2.0
# The plain tail sees a t divided by this, so that a noisier group cannot pass for a shifted one.
_PLAIN_DISCOUNT = 1.25

# A statistic is lowered by its rounding error, so that the observed arrangement is within its own tail.
_ROUNDED_DOWN = 1.0 - 1e-10
# Floors of divisors: of 1 - leverage, and of a variance over the explained sum of squares.
_LEAST_FREEDOM = 1e-9
_PERFECT_FIT = 1e-20


@kernel
def add_permutation_tails(model: Model, scores: Floats, fit: LinearFit) -> None:
    """Fill ``log_permutation`` of a robust fit of these scores to one tested term, for those that are strong."""
    n_samples = scores.shape[1]
    basis = complete_basis(model)
    direction = basis.q[-1]  # x
    residuals = np.empty(n_samples)
    for row in range(len(scores)):
        ss_tested = fit.ss_tested[row]
        pooled_variance = fit.ss_residual[row] / fit.df[row]
        robust_variance = fit.robust_variance[row]
        strong = ss_tested > _LEAST_POOLED_T2 * pooled_variance and ss_tested > _LEAST_ROBUST_T2 * robust_variance
        if not strong:
            continue

        # g: the residuals given the covariates. This also fits the basis to the score's own samples.
        load_probe(model, basis, scores[row], residuals)
        remove_nuisance(model, basis, residuals)

        # Scale g to length 1, and turn it so that x . g > 0.
        scale = np.copysign(1.0 / np.sqrt(dot(residuals, residuals)), dot(direction, residuals))
        for i in range(n_samples):
            residuals[i] *= scale

        weaker_t = np.sqrt(ss_tested / max(pooled_variance, robust_variance, _PERFECT_FIT * ss_tested))
        fit.log_permutation[row] = _permutation_tail(model, basis, direction, residuals, weaker_t)


@kernel
def _permutation_tail(model: Model, basis: Basis, x: Floats, g: Floats, weaker_t: float) -> float:
    """Return the log p-value of unit residuals ``g`` along a unit ``x``, given the weaker of the pooled and robust t.

    Fitting the covariates shrinks the observed residuals and no permuted ones, so their squares are scaled up again.
    """
    n_seen = basis.counts[N_SEEN]
    n_exchangeable = n_seen - basis.counts[N_INTERCEPTS]

    # The correlation that has the discounted t. At 0, the plain tail is not tried.
    t = weaker_t / _PLAIN_DISCOUNT
    correlation = 0.0
    if t * t > _LEAST_POOLED_T2:
        correlation = _ROUNDED_DOWN * t / np.sqrt(t * t + n_exchangeable - 1)

    squares = 0.0
    if len(model.subjects):
        # The units are subjects. Their squares are scaled by the degrees of freedom that the covariates took.
        for s in range(len(model.subjects) - 1):
            own = slice(model.subjects[s], model.subjects[s + 1])
            squares += dot(x[own], g[own]) ** 2
        squares *= n_exchangeable / (basis.counts[DF] + model.n_tested)
        studentised = _ROUNDED_DOWN * dot(x, g) / np.sqrt(squares)
        return within_tail(x, g, basis.seen, model.subjects, studentised, correlation)

    # The units are samples. Each square is scaled by the sample's leverage among the covariates.
    for i in range(len(x)):
        freedom = 1.0
        for j in range(len(basis.q) - model.n_tested):
            freedom -= basis.q[j, i] ** 2
        squares += (x[i] * g[i]) ** 2 / max(freedom, _LEAST_FREEDOM)
    # The intercept's leverage, 1 / n, shrinks the permuted residuals too.
    squares *= 1.0 - 1.0 / n_seen
    studentised = _ROUNDED_DOWN * dot(x, g) / np.sqrt(squares)
    return free_tail(x, g, basis.seen, studentised, correlation)
