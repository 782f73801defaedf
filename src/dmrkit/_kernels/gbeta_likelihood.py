"""The likelihood of generalized beta regression (Wu et al. 2024, doi:10.1186/s12859-024-05711-y), and its derivatives.

For sample i and CpG c of a block, let r_ic = beta / (1 - beta) and S_i = 1 + sum_c r_ic. Then (1 / S, r / S) is
Dirichlet with the parameters (b, alpha_i), where alpha_ic = level_c exp(x_i . gamma). With A_i = sum_c alpha_ic, a
sample's log-likelihood is

    lgamma(A + b) - lgamma(b) - sum_c lgamma(alpha_c) + sum_c alpha_c log(r_c / S) + b log(1 / S)

plus the constant -sum_c log(beta_c (1 - beta_c)). Dropping a CpG leaves a distribution of the same family, so the sums
run over a sample's observed CpGs.

The parameters ``theta`` are, in this order: each CpG's log level, the log of the shape b, and the coefficients gamma.
The reduced model is a prefix of the full one. Below, psi is the digamma function and psi' the trigamma function.
"""

from typing import NamedTuple

import numpy as np

from dmrkit._kernels.jit import Floats, add_scaled, dot, fill, in_place, inlined, kernel
from dmrkit._kernels.special import exp, fill_gammas, gammas, log

EXPECTED = 0.0
OBSERVED = 1.0
"""The two kinds of information differ by terms of mean 0, which are multiplied by one of these."""

# This many clipped betas can be multiplied without underflow, and then take one logarithm.
_FACTORS = 96


class Block(NamedTuple):
    """What the likelihood needs of a block's betas."""

    seen: Floats
    """CpGs x samples: 1 where there is a value, and else 0."""
    log_parts: Floats
    """CpGs x samples of log(r / S), zero where missing."""
    present: Floats
    """1 for each sample that has any CpG, and else 0."""
    log_rest: Floats
    """log(1 / S) of each sample."""
    complete: bool


class Derivatives(NamedTuple):
    """What :func:`evaluate` fills in."""

    gradient: Floats
    information: Floats
    """Only the lower triangle is used."""


class Room(NamedTuple):
    """Memory that all blocks reuse. Two arrays are quicker to pass around than the many rows of :class:`_Work`."""

    by_parameter: Floats
    by_sample: Floats


class _Work(NamedTuple):
    """What one evaluation computes on its way. Each array has an entry for each sample, unless noted."""

    levels: Floats
    """One for each CpG."""
    products: Floats
    """One for each row of the design."""
    factor: Floats
    """exp(x . gamma)"""
    total: Floats
    """A"""
    argument: Floats
    """What the gamma functions are taken of: first A + b, and then each CpG's alpha."""
    lgamma: Floats
    digamma: Floats
    trigamma: Floats
    digamma_total: Floats
    """psi(A + b)"""
    trigamma_total: Floats
    """psi'(A + b)"""
    score: Floats
    """The derivative of a sample's log-likelihood by its linear predictor."""
    weight: Floats
    """A sample's information on its linear predictor."""
    cpg_score: Floats
    """One CpG's part of ``score``."""
    scratch: Floats


@kernel
def make_room(n_parameters: int, n: int) -> Room:
    """Return room for blocks of ``n`` samples, and at most so many parameters."""
    return Room(np.empty((2, n_parameters)), np.empty((12, n)))


@inlined
def _name_rows(room: Room) -> _Work:
    p, s = room
    return _Work(p[0], p[1], s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7], s[8], s[9], s[10], s[11])


@inlined
def _start_from_moments(theta: Floats, size: int, n_values: float, residual_squares: float) -> None:
    """Replace the CpGs' mean logits in ``theta`` by their log levels, and set the log shape.

    A logit has mean psi(alpha) - psi(b) and variance psi'(alpha) + psi'(b), and for x above 1/2 these functions are
    close to log(x - 1/2) and 1 / (x - 1/2).
    """
    inverse_odds = 0.0
    for c in range(size):
        inverse_odds += exp(-theta[c]) / size
    shape_less_half = (1.0 + inverse_odds) * n_values / residual_squares
    for c in range(size):
        theta[c] = log(shape_less_half * exp(theta[c]) + 0.5)
    theta[size] = log(shape_less_half + 0.5)


@kernel
def prepare_block(betas: Floats, design: Floats, n_reduced: int, theta: Floats, room: Room) -> tuple[Block, float]:
    """Return a block's statistics and the constant of its log-likelihood, and start ``theta`` from the logits.

    The constant is NaN if the block does not vary.
    """
    size, n = betas.shape
    seen = np.empty((size, n))
    log_parts = np.empty((size, n))
    present = np.zeros(n)
    log_rest = np.empty(n)

    odds_total = room.by_sample[0]
    sum_of_deviations = room.by_sample[1]
    jacobian = room.by_sample[2]
    fill(odds_total, 1.0)
    fill(sum_of_deviations, 0.0)
    fill(theta, 0.0)

    constant = sum_squares = n_values = 0.0
    for c in range(size):
        # For now, log_parts holds the logits. A missing beta stands at 1/2, whose logit adds nothing.
        n_seen = sum_logit = 0.0
        for i in range(n):
            missing = np.isnan(betas[c, i])
            beta = 0.5 if missing else betas[c, i]
            weight = 0.0 if missing else 1.0
            odds = beta / (1.0 - beta)
            logit = log(odds)
            seen[c, i] = weight
            log_parts[c, i] = logit
            jacobian[i] = 1.0 if missing else beta * (1.0 - beta)
            n_seen += weight
            sum_logit += logit
            odds_total[i] += weight * odds
        n_values += n_seen

        for low in range(0, n, _FACTORS):
            factors = jacobian[low : low + _FACTORS]
            product = 1.0
            for i in range(len(factors)):
                product *= factors[i]
            constant -= log(product)

        mean_logit = sum_logit / n_seen
        theta[c] = mean_logit
        for i in range(n):
            deviation = seen[c, i] * (log_parts[c, i] - mean_logit)
            sum_of_deviations[i] += deviation
            sum_squares += deviation * deviation
            present[i] = max(present[i], seen[c, i])

    for i in range(n):
        log_rest[i] = -log(odds_total[i])
    for c in range(size):
        for i in range(n):
            log_parts[c, i] = seen[c, i] * (log_parts[c, i] + log_rest[i])
    block = Block(seen, log_parts, present, log_rest, n_values == size * n)
    if sum_squares <= 1e-20 * n_values:
        return block, np.nan

    # The coefficients start at those of least squares on the logits, which is simple for orthogonal rows.
    explained = 0.0
    for j in range(n_reduced):
        coefficient = dot(design[j], sum_of_deviations) / (n * size)
        theta[size + 1 + j] = coefficient
        explained += n * size * coefficient**2
    residual_squares = max(sum_squares - explained, 1e-3 * sum_squares)
    _start_from_moments(theta, size, n_values, residual_squares)
    return block, constant


@inlined
def _dots(rows: Floats, count: int, vector: Floats, out: Floats) -> None:
    """Write the products of a vector with the first rows, three at a time so that it is read less often."""
    for j in range(0, count, 3):
        # Beyond the last row, that one is taken again.
        k = min(j + 1, count - 1)
        m = min(j + 2, count - 1)
        row_j, row_k, row_m = rows[j], rows[k], rows[m]
        sum_j = sum_k = sum_m = 0.0
        for i in range(len(vector)):
            sum_j += row_j[i] * vector[i]
            sum_k += row_k[i] * vector[i]
            sum_m += row_m[i] * vector[i]
        out[j], out[k], out[m] = sum_j, sum_k, sum_m


@inlined
def _set_alphas(block: Block, design: Floats, n_terms: int, theta: Floats, shape: float, work: _Work) -> None:
    """Fill in the levels and the factors, whose products are the alphas, and each sample's A and A + b."""
    size, n = block.seen.shape
    fill(work.factor, 0.0)
    for j in range(n_terms):
        add_scaled(work.factor, theta[size + 1 + j], design[j])
    for i in range(n):
        work.factor[i] = exp(work.factor[i])

    fill(work.total, 0.0)
    for c in range(size):
        work.levels[c] = exp(theta[c])
        add_scaled(work.total, work.levels[c], block.seen[c])
    for i in range(n):
        work.total[i] *= work.factor[i]
        work.argument[i] = work.total[i] + shape


@inlined
def _cpg_terms(
    block: Block,
    c: int,
    design: Floats,
    n_terms: int,
    shape: float,
    observed: float,
    loglik: float,
    work: _Work,
    out: Derivatives,
) -> float:
    """Fill in the derivatives by one CpG's log level, and return ``loglik`` with its terms added.

    Its parts are added to each sample's ``score`` and ``weight``. In one sample,

        the score of log alpha_c is  s_c = alpha_c (psi(A + b) - psi(alpha_c) + log(r_c / S)),
        its information with log alpha_d is  [c = d] (alpha_c^2 psi'(alpha_c) - s_c) - alpha_c alpha_d psi'(A + b),
        and that with log b is  -b alpha_c psi'(A + b).
    """
    size, n = block.seen.shape
    seen = block.seen
    log_parts = block.log_parts
    level = work.levels[c]
    for i in range(n):
        work.argument[i] = level * work.factor[i]
    fill_gammas(work.argument, work.lgamma, work.digamma, work.trigamma)

    score = 0.0
    for i in range(n):
        alpha = seen[c, i] * work.argument[i]
        loglik += alpha * log_parts[c, i] - seen[c, i] * work.lgamma[i]
        work.cpg_score[i] = alpha * (work.digamma_total[i] - work.digamma[i] + log_parts[c, i])
        score += work.cpg_score[i]
    out.gradient[c] = score
    add_scaled(work.score, 1.0, work.cpg_score)

    # The linear predictor moves every log alpha_d, so the information with it is the sum over d.
    with_predictor = work.scratch
    curvature = with_shape = 0.0
    for i in range(n):
        alpha = seen[c, i] * work.argument[i]
        diagonal = alpha * alpha * work.trigamma[i]
        curvature += diagonal
        with_shape += alpha * work.trigamma_total[i]
        with_predictor[i] = diagonal - alpha * work.trigamma_total[i] * work.total[i] - observed * work.cpg_score[i]
    add_scaled(work.weight, 1.0, with_predictor)
    out.information[size, c] = -shape * with_shape
    _dots(design, n_terms, with_predictor, work.products)
    for j in range(n_terms):
        out.information[size + 1 + j, c] = work.products[j]

    # alpha_c alpha_d psi'(A + b) is level_d times this. Without missing values, its sum is the same for every d.
    per_level = work.scratch
    complete_sum = 0.0
    for i in range(n):
        per_level[i] = seen[c, i] * work.argument[i] * work.trigamma_total[i] * work.factor[i]
        complete_sum += per_level[i]
    for d in range(c + 1):
        shared_sum = complete_sum if block.complete else dot(per_level, seen[d])
        out.information[c, d] = -work.levels[d] * shared_sum
    out.information[c, c] += curvature - observed * score
    return loglik


@inlined
def _coefficient_terms(size: int, design: Floats, n_terms: int, shape: float, work: _Work, out: Derivatives) -> None:
    """Fill in the derivatives by the coefficients: the gradient X score, and the information X diag(weight) X'."""
    n = design.shape[1]
    first = size + 1
    _dots(design, n_terms, work.score, out.gradient[first:])

    # A sample's information between its linear predictor and log b is -b A psi'(A + b).
    for i in range(n):
        work.scratch[i] = -shape * work.trigamma_total[i] * work.total[i]
    _dots(design, n_terms, work.scratch, work.products)

    for j in range(n_terms):
        out.information[first + j, size] = work.products[j]
        for i in range(n):
            work.scratch[i] = design[j, i] * work.weight[i]
        _dots(design, j + 1, work.scratch, out.information[first + j, first:])


@in_place
def evaluate(
    block: Block, design: Floats, n_terms: int, theta: Floats, observed: float, room: Room, out: Derivatives
) -> tuple[float, float]:
    """Return the log-likelihood, less its constant, and its rounding noise; fill in its derivatives.

    The model has the first ``n_terms`` rows of the design. ``observed`` is :data:`OBSERVED` or :data:`EXPECTED`.
    """
    size = len(block.seen)
    n = len(block.present)
    work = _name_rows(room)
    shape = exp(theta[size])
    _set_alphas(block, design, n_terms, theta, shape, work)
    fill_gammas(work.argument, work.lgamma, work.digamma_total, work.trigamma_total)
    lgamma_shape, digamma_shape, trigamma_shape = gammas(shape)

    # The terms that hold b, and their derivatives by it. A sample with no CpG has A = 0, and its terms cancel.
    loglik = magnitude = slope = curvature = 0.0
    for i in range(n):
        loglik += work.lgamma[i] - lgamma_shape + shape * block.log_rest[i]
        magnitude += abs(work.lgamma[i])
        slope += work.digamma_total[i] - digamma_shape + block.log_rest[i]
        curvature += trigamma_shape - work.trigamma_total[i]

    # The chain rule, from b to log b.
    out.gradient[size] = shape * slope
    out.information[size, size] = shape * shape * curvature - observed * out.gradient[size]

    fill(work.score, 0.0)
    fill(work.weight, 0.0)
    for c in range(size):
        loglik = _cpg_terms(block, c, design, n_terms, shape, observed, loglik, work, out)
    _coefficient_terms(size, design, n_terms, shape, work, out)
    return loglik, 1e-14 * (magnitude + n)
