"""Generalized beta regression on blocks of CpGs, by Newton's method. ``gbeta_likelihood`` states the model."""

from typing import NamedTuple

import numpy as np

from dmrkit._kernels import status
from dmrkit._kernels.gbeta_likelihood import (
    EXPECTED,
    OBSERVED,
    Block,
    Derivatives,
    Room,
    evaluate,
    make_room,
    prepare_block,
)
from dmrkit._kernels.jit import Codes, Floats, Ints, dot, in_place, kernel
from dmrkit._kernels.special import exp

_MIN_SAMPLES = 3
_MAX_PASSES = 200
# No parameter moves further than this in one step.
_MAX_STEP = 3.0
# A fit's last step, taken without a further pass, is the first with a Newton decrement below this. The reduced fit is
# evaluated again as the start of the full one, so it can end sooner. Both log-likelihoods are then good to 1e-8.
_CONVERGED = 1e-6
_REDUCED_CONVERGED = 2e-3
# Fisher scoring converges only linearly, so its last step has to be much smaller.
_SCORING_CONVERGED = 1e-12
# A shape beyond exp(this) means a standard deviation below 1e-5: the model reproduces the data.
_MAX_LOG_SHAPE = 22.0


class BlockFits(NamedTuple):
    """The fits of some blocks, with a row for each."""

    coefficients: Floats
    """The coefficients of the tested rows of the design."""
    last_variance: Floats
    """The model's own variance of the last coefficient."""
    shape: Floats
    loglik_null: Floats
    loglik: Floats
    status: Codes


@in_place
def _newton_step(information: Floats, gradient: Floats, size: int, step: Floats, skip_aliased: bool) -> float:
    """Solve I step = g, and return the Newton decrement g' I^-1 g, or -1 if I is not positive definite.

    ``information`` becomes its Cholesky factor L, with the reciprocals on the diagonal. With ``skip_aliased``, a
    parameter that has no information of its own does not move.
    """
    decrement = 0.0
    for j in range(size):
        # Row j of L.
        for k in range(j + 1):
            value = information[j, k]
            for c in range(k):
                value -= information[j, c] * information[k, c]
            if k < j:
                information[j, k] = value * information[k, k]
            elif value > 1e-12 * information[j, j] and value > 1e-12:
                information[j, j] = 1.0 / np.sqrt(value)
            elif skip_aliased:
                information[j, j] = 0.0
            else:
                return -1.0

        # Entry j of L^-1 g, whose squared length is the decrement.
        value = gradient[j]
        for c in range(j):
            value -= information[j, c] * step[c]
        step[j] = value * information[j, j]
        decrement += step[j] * step[j]

    # Backwards through L'.
    for j in range(size - 1, -1, -1):
        step[j] *= information[j, j]
        value = step[j]
        for c in range(j):
            step[c] -= information[j, c] * value
    return decrement


@in_place
def _maximise(
    block: Block,
    design: Floats,
    n_terms: int,
    theta: Floats,
    loglik: float,
    derivatives: Derivatives,
    room: Room,
    step: Floats,
    converged: float,
) -> tuple[float, float, int]:
    """Climb from ``theta``, where ``loglik`` and ``derivatives`` were evaluated.

    Returns the maximum, the variance of the last parameter and a status.
    """
    n_cpgs = len(block.seen)
    size = n_cpgs + 1 + n_terms
    gradient, information = derivatives
    accepted = True
    for _ in range(_MAX_PASSES):
        if accepted:
            if theta[n_cpgs] > _MAX_LOG_SHAPE:
                return np.nan, np.nan, status.PERFECT_FIT

            decrement = _newton_step(information, gradient, size, step, False)
            tolerance = converged
            if decrement < 0.0:
                # Where the observed information is not positive definite, take a step of Fisher scoring.
                evaluate(block, design, n_terms, theta, EXPECTED, room, derivatives)
                decrement = _newton_step(information, gradient, size, step, True)
                tolerance = _SCORING_CONVERGED

            longest = _MAX_STEP
            for j in range(size):
                longest = max(longest, abs(step[j]))
            for j in range(size):
                step[j] *= _MAX_STEP / longest
                theta[j] += step[j]

            if decrement < tolerance:
                # On a quadratic, the step gains half the decrement. The last diagonal entry of I^-1 is 1 / L^2.
                return loglik + 0.5 * decrement, information[size - 1, size - 1] ** 2, status.OK
        else:
            # The last step lowered the likelihood, so half of it is taken back.
            for j in range(size):
                step[j] *= 0.5
                theta[j] -= step[j]

        reached, noise = evaluate(block, design, n_terms, theta, OBSERVED, room, derivatives)
        accepted = loglik - noise <= reached < np.inf
        if accepted:
            loglik = reached
    return np.nan, np.nan, status.NOT_CONVERGED


@kernel
def fit_blocks(betas: Floats, bounds: Ints, design: Floats, n_tested: int, out: BlockFits) -> None:
    """Fit the reduced and the full model to each run of probes between ``bounds``; ``out`` starts as NaN.

    The rows of ``design`` are centred, orthogonal and of unit variance, with the tested ones last.
    """
    n_terms, n = design.shape
    n_reduced = n_terms - n_tested

    # All blocks share room for the most parameters that any has.
    most = 0
    for b in range(len(bounds) - 1):
        most = max(most, bounds[b + 1] - bounds[b] + 1 + n_terms)
    theta = np.empty(most)
    step = np.empty(most)
    derivatives = Derivatives(np.empty(most), np.empty((most, most)))
    room = make_room(most, n)

    for b in range(len(bounds) - 1):
        own = betas[bounds[b] : bounds[b + 1]]
        n_cpgs = len(own)
        block, constant = prepare_block(own, design, n_reduced, theta[: n_cpgs + 1 + n_terms], room)
        if dot(block.present, block.present) < _MIN_SAMPLES:
            out.status[b] = status.TOO_FEW
            continue
        if np.isnan(constant):
            out.status[b] = status.CONSTANT
            continue

        start, _ = evaluate(block, design, n_reduced, theta, OBSERVED, room, derivatives)
        _, _, state = _maximise(block, design, n_reduced, theta, start, derivatives, room, step, _REDUCED_CONVERGED)
        out.status[b] = state
        if state != status.OK:
            continue

        # The full model starts from the reduced fit, with the tested coefficients at 0.
        loglik_null, _ = evaluate(block, design, n_terms, theta, OBSERVED, room, derivatives)
        loglik, variance, state = _maximise(
            block, design, n_terms, theta, loglik_null, derivatives, room, step, _CONVERGED
        )
        out.status[b] = state
        if state != status.OK:
            continue

        out.loglik_null[b] = loglik_null + constant
        out.loglik[b] = loglik + constant
        out.shape[b] = exp(theta[n_cpgs])
        out.last_variance[b] = variance
        for k in range(n_tested):
            out.coefficients[b, k] = theta[n_cpgs + 1 + n_reduced + k]
