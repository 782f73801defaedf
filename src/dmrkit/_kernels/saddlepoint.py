"""The permutation tail of a studentised statistic, by a saddlepoint approximation.

The statistic is ``sum(u) / sqrt(sum(u^2))``, where each unit (a sample or a subject) adds one ``u`` out of a few that a
permutation can give it. It exceeds ``c`` just when ``sum(u - a u^2) >= c^2 / (4 a)`` for some ``a > 0``. For a fixed
``a`` that is the tail of a plain sum; the whole tail is that of the likeliest ``a``, times a factor for its neighbours.
At ``a = 0`` the same solver gives the tail of the plain ``sum(u)``.
"""

import math
from typing import NamedTuple

import numpy as np

from dmrkit._kernels.jit import Floats, Ints, dot, fill, in_place, kernel
from dmrkit._kernels.special import exp, log

_NODES = 16
_MAX_STEPS = 60
# A tail whose exponent is this far beyond another's adds nothing to their sum.
_NEGLIGIBLE = 6.0


class _Draws(NamedTuple):
    """Independent draws, conditional on their ``levels`` summing to zero."""

    u: Floats
    """Outcomes x units."""
    log_mass: Floats
    levels: Floats
    """Per outcome; all zero if there is no condition."""
    level_variance: float
    log_bound: float
    """Minus the log probability of the condition."""


@in_place
def _cumulants(draws: _Draws, a: float, s: float, t: float, work: Floats) -> tuple[float, ...]:
    """Return K(s, t) of the sums of the levels and of ``u - a u^2``, its derivatives, and the tilted sum(u^2)."""
    u, log_mass, levels = draws.u, draws.log_mass, draws.levels
    n = u.shape[1]
    for i in range(n):
        work[0, i] = -np.inf
    for j in range(len(u)):
        shift = s * levels[j]
        for i in range(n):
            exponent = log_mass[j, i] + shift + t * u[j, i] * (1.0 - a * u[j, i])
            work[4 + j, i] = exponent
            work[0, i] = exponent if exponent > work[0, i] else work[0, i]
    top, mass, mean_level, mean_h = work[0], work[1], work[2], work[3]
    fill(mass, 0.0)
    fill(mean_level, 0.0)
    fill(mean_h, 0.0)
    for j in range(len(u)):
        weights, level = work[4 + j], levels[j]
        for i in range(n):
            weights[i] = exp(weights[i] - top[i])
        for i in range(n):
            mass[i] += weights[i]
            mean_level[i] += weights[i] * level
            mean_h[i] += weights[i] * u[j, i] * (1.0 - a * u[j, i])
    k = k_s = k_t = k_ss = k_st = k_tt = squares = 0.0
    for i in range(n):
        k += top[i] + log(mass[i])
    for i in range(n):
        mass[i] = 1.0 / mass[i]
        mean_level[i] *= mass[i]
        mean_h[i] *= mass[i]
        k_s += mean_level[i]
        k_t += mean_h[i]
    for j in range(len(u)):
        level = levels[j]
        for i in range(n):
            weight, square = work[4 + j, i] * mass[i], u[j, i] * u[j, i]
            d_level, d_h = level - mean_level[i], u[j, i] - a * square - mean_h[i]
            k_ss += weight * d_level * d_level
            k_st += weight * d_level * d_h
            k_tt += weight * d_h * d_h
            squares += weight * square
    return k, k_s, k_t, k_ss, k_st, k_tt, squares


@in_place
def _log_tail(exponent: float, u: float, log_bound: float) -> float:
    """Return the log of Barndorff-Nielsen's tail, held under Chernoff's bound, which is exact at the edge."""
    w = math.sqrt(2.0 * exponent)
    if not (u > 0.0 and w > 1e-3):
        return min(log_bound - exponent, 0.0)
    z = w + math.log(u / w) / w
    if z < 30.0:
        tail = math.log(0.5 * math.erfc(z / math.sqrt(2.0)))
    else:
        tail = -0.5 * z * z - math.log(z * math.sqrt(2.0 * math.pi))
    return min(tail, log_bound - exponent)


@in_place
def _sum_tail(
    draws: _Draws, r: float, a: float, start: tuple[float, float], give_up: float, work: Floats
) -> tuple[float, ...]:
    """Solve Skovgaard's saddlepoint for ``sum(u - a u^2) = r``: return the log tail, exponent, s, t and sum(u^2)."""
    s = t = exponent = spread = 0.0
    squares = r / a
    step_s, step_t = start
    for _ in range(_MAX_STEPS):
        k, k_s, k_t, k_ss, k_st, k_tt, tilted = _cumulants(draws, a, s + step_s, t + step_t, work)
        if not (t + step_t) * r - k > exponent:
            step_s, step_t = 0.4 * step_s, 0.4 * step_t
            continue
        s, t, squares = s + step_s, t + step_t, tilted
        exponent = t * r - k
        spread = (k_ss * k_tt - k_st * k_st) / draws.level_variance if draws.level_variance else k_tt
        # The ridge keeps the step finite when there is no condition, or a single draw is all that still varies.
        k_ss, k_tt = k_ss * (1 + 1e-9) + 1e-20, k_tt * (1 + 1e-9) + 1e-20
        determinant = k_ss * k_tt - k_st * k_st
        step_s, step_t = (-k_tt * k_s - k_st * (r - k_t)) / determinant, (k_ss * (r - k_t) + k_st * k_s) / determinant
        if exponent > give_up or step_t * (r - k_t) - step_s * k_s < 1e-4:
            break
        shrink = 1.0 / max(1.0, 0.5 * step_t / t, -1.5 * step_t / t)
        step_s, step_t = shrink * step_s, shrink * step_t
    return _log_tail(exponent, t * math.sqrt(max(spread, 0.0)), draws.log_bound), exponent, s, t, squares


@in_place
def _descend(draws: _Draws, c: float, squares: float, give_up: float, work: Floats) -> tuple[float, float, float]:
    """Follow ``a = c / (2 sqrt(squares))`` to a fixed point: return the log tail, exponent and squares there."""
    here, previous, previous_image = math.log(squares), np.nan, np.nan
    start = (0.0, c / math.sqrt(squares))
    best, lowest, found, contraction = -np.inf, np.inf, squares, 0.0
    for _ in range(12):
        a = 0.5 * c * math.exp(-0.5 * here)
        limit = min(give_up, lowest + _NEGLIGIBLE)
        tail, exponent, s, t, tilted = _sum_tail(draws, c * c / (4.0 * a), a, start, limit, work)
        if exponent > limit:
            break
        if exponent < lowest:
            best, lowest, found = tail, exponent, tilted
        image = math.log(tilted)
        if not np.isnan(previous):
            contraction = min(max((image - previous_image) / (here - previous), 0.0), 0.9)
        step = min(max((image - here) / (1.0 - contraction), -1.5), 1.5)
        if t == 0.0 or abs(step) < 1e-9:
            break
        if not np.isnan(previous) and abs(0.25 * t * a * (tilted - math.exp(here)) * step) < 0.01:
            break
        step = math.copysign(max(abs(step), 0.05), step)
        previous, previous_image, here, start = here, image, here + step, (s, t * math.exp(-0.5 * step))
    return best - 0.5 * math.log(1.0 - contraction), lowest, found


@kernel
def _two_sided(
    draws: _Draws, c: float, r: float, observed: float, expected: float, log_floor: float, give_up: float
) -> float:
    """Return the log of twice the smaller upper tail, of ``c`` or ``r``, given the observed and expected sum(u^2).

    An outlier gives the tail two modes, with and without it, so the search may start from both sums.
    """
    work = np.empty((4 + len(draws.u), draws.u.shape[1]))
    tail, exponent, found = _descend(draws, c, observed, give_up, work)
    if not 0.6 * min(observed, found) < expected < max(observed, found) / 0.6:
        other, _, elsewhere = _descend(draws, c, expected, min(exponent + _NEGLIGIBLE, give_up), work)
        distinct = abs(math.log(elsewhere / found)) > 0.5
        tail = np.logaddexp(tail, other) if distinct else max(tail, other)
    if r > 0.0:
        tail = min(tail, _sum_tail(draws, r, 0.0, (0.0, r / expected), give_up, work)[0])
    return min(math.log(2.0) + max(tail, log_floor), 0.0)


@kernel
def free_tail(x: Floats, g: Floats, seen: Floats, c: float, r: float) -> float:
    """Return the two-sided log p-value of ``c > 0`` for ``u = x g``, or of the sum ``r > 0`` if that is smaller.

    The seen entries of ``x`` are drawn from their own distribution, given their sum. For two values that is a
    permutation.
    """
    n = int(dot(seen, seen))
    values, scores = np.empty(n), np.empty(n)
    low, high, mean_x, mean_g = np.inf, -np.inf, dot(x, seen) / n, dot(g, seen) / n
    kept = 0
    for i in range(len(x)):
        if seen[i]:
            values[kept], scores[kept] = x[i] - mean_x, g[i] - mean_g
            low, high = min(low, values[kept]), max(high, values[kept])
            kept += 1

    # Splitting each value between its two grid nodes keeps the mean and the range.
    counts, spacing, observed = np.zeros(_NODES), (high - low) / (_NODES - 1), 0.0
    for i in range(n):
        position = (values[i] - low) / spacing
        node = min(int(position), _NODES - 2)
        counts[node] += node + 1.0 - position
        counts[node + 1] += position - node
        observed += (values[i] * scores[i]) ** 2
    u, log_mass, levels = np.empty((_NODES, n)), np.empty((_NODES, n)), np.empty(_NODES)
    used, variance = 0, 0.0
    for node in range(_NODES):
        if counts[node] > 1e-6:
            levels[used] = level = low + node * spacing
            variance += counts[node] * level * level
            fill(log_mass[used], math.log(counts[node] / n))
            for i in range(n):
                u[used, i] = level * scores[i]
            used += 1

    log_bound = max(0.5 * math.log(2.0 * math.pi * variance) - math.log(high - low), 0.0)
    draws = _Draws(u[:used], log_mass[:used], levels[:used], variance, log_bound)
    log_floor = -math.lgamma(n + 1.0)
    if used == 2:
        log_floor += math.lgamma(counts[0] + 1.0) + math.lgamma(n - counts[0] + 1.0)
    return _two_sided(
        draws, c, r, observed, variance * dot(scores, scores) / n, log_floor, log_bound + _NEGLIGIBLE - log_floor
    )


@kernel
def within_tail(x: Floats, g: Floats, seen: Floats, subjects: Ints, c: float, r: float) -> float:
    """Do as :func:`free_tail` for ``u`` a subject's ``x . g``, with its samples rotated and reflected.

    These are all permutations of up to three samples, and a subgroup, so still an exact test, of more.
    """
    n_subjects, largest = len(subjects) - 1, 0
    for s in range(n_subjects):
        largest = max(largest, subjects[s + 1] - subjects[s])
    u, log_mass = np.zeros((2 * largest, n_subjects)), np.full((2 * largest, n_subjects), -1e300)
    members = np.empty(largest, np.int64)
    observed = expected = log_floor = 0.0
    for s in range(n_subjects):
        size = 0
        for i in range(subjects[s], subjects[s + 1]):
            if seen[i]:
                members[size] = i
                size += 1
        if not size:
            log_mass[0, s] = 0.0
            continue
        mean = 0.0
        for shift in range(size):
            for i in range(size):
                u[shift, s] += x[members[i]] * g[members[(shift + i) % size]]
                u[size + shift, s] += x[members[i]] * g[members[(shift + size - i) % size]]
            mean += u[shift, s] / size
        ties = 0
        for j in range(2 * size):
            u[j, s] -= mean
            log_mass[j, s] = -math.log(2 * size)
            ties += abs(u[j, s] - u[0, s]) < 1e-12
            expected += u[j, s] ** 2 / (2 * size)
        observed += u[0, s] ** 2
        log_floor += math.log(ties / (2 * size))
    draws = _Draws(u, log_mass, np.zeros(len(u)), 0.0, 0.0)
    return _two_sided(draws, c, r, observed, expected, log_floor, _NEGLIGIBLE - log_floor)
