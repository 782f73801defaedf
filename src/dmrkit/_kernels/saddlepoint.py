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

# These constants set how exactly the approximation is computed. All were set by judgement.
# A variable's values are put on a grid of this many nodes.
_NODES = 16
_MOST_NEWTON_STEPS = 60
_MOST_FIXED_POINT_STEPS = 12
# Newton's steps end when they would add less than about this to the exponent, and likewise the search for ``a``.
_NEWTON_GAIN = 1e-4
_FIXED_POINT_GAIN = 0.01
# A step that does not raise the exponent is cut to this share.
_BACKTRACK = 0.4
# The bounds on a step in log sum(u^2), and on the slope from which it is extrapolated.
_SHORTEST_STEP = 0.05
_LONGEST_STEP = 1.5
_MOST_CONTRACTION = 0.9
# An expected sum(u^2) within this factor of those that were searched hides no second mode.
_NEAR = 0.6
# Two searches have found different modes if their log sum(u^2) differ by more than this.
_DISTINCT = 0.5
# A tail whose exponent is this far beyond another's adds nothing to their sum.
_NEGLIGIBLE = 6.0
# The work array has this many rows for each unit's moments, and then one for each outcome.
_N_MOMENTS = 4


class _Draws(NamedTuple):
    """Independent draws, conditional on their ``levels`` summing to zero."""

    u: Floats
    """Outcomes x units: what a unit adds to the sum."""
    log_mass: Floats
    """Outcomes x units: the log probability of that."""
    levels: Floats
    """Per outcome; all zero if there is no condition."""
    level_variance: float
    """The variance of the sum of the levels."""
    log_bound: float
    """Minus the log probability of the condition."""


class _Cumulants(NamedTuple):
    """K(s, t) = log E exp(s sum(levels) + t sum(h)) with h = u - a u^2, and its derivatives by s and t."""

    k: float
    k_s: float
    k_t: float
    k_ss: float
    k_st: float
    k_tt: float
    squares: float
    """The mean of sum(u^2) in the distribution that s and t have tilted."""


class _Saddlepoint(NamedTuple):
    """The solution for one ``a``."""

    log_tail: float
    exponent: float
    """t r - K(s, t). The tail is about the exponential of minus this."""
    s: float
    t: float
    squares: float
    """The tilted mean of sum(u^2)."""


class _Mode(NamedTuple):
    """The likeliest ``a`` that one search has found."""

    log_tail: float
    exponent: float
    squares: float


@in_place
def _cumulants(draws: _Draws, a: float, s: float, t: float, work: Floats) -> _Cumulants:
    """Return the cumulant generating function at (s, t). The units are independent, so it is a sum over them."""
    u = draws.u
    log_mass = draws.log_mass
    levels = draws.levels
    n = u.shape[1]

    # Each outcome's tilted log mass, and each unit's largest, which is taken out so that nothing overflows.
    for i in range(n):
        work[0, i] = -np.inf
    for j in range(len(u)):
        shift = s * levels[j]
        for i in range(n):
            exponent = log_mass[j, i] + shift + t * u[j, i] * (1.0 - a * u[j, i])
            work[_N_MOMENTS + j, i] = exponent
            work[0, i] = exponent if exponent > work[0, i] else work[0, i]
    largest = work[0]

    # Each unit's tilted mass, and its sums of the level and of h.
    mass = work[1]
    mean_level = work[2]
    mean_h = work[3]
    fill(mass, 0.0)
    fill(mean_level, 0.0)
    fill(mean_h, 0.0)
    for j in range(len(u)):
        weights = work[_N_MOMENTS + j]
        level = levels[j]
        for i in range(n):
            weights[i] = exp(weights[i] - largest[i])
        for i in range(n):
            mass[i] += weights[i]
            mean_level[i] += weights[i] * level
            mean_h[i] += weights[i] * u[j, i] * (1.0 - a * u[j, i])
    k = 0.0
    for i in range(n):
        k += largest[i] + log(mass[i])

    # The first derivatives are the tilted means. From here on, the row of masses holds their inverses.
    k_s = k_t = 0.0
    for i in range(n):
        mass[i] = 1.0 / mass[i]
        mean_level[i] *= mass[i]
        mean_h[i] *= mass[i]
        k_s += mean_level[i]
        k_t += mean_h[i]

    # The second derivatives are the tilted variances and the covariance.
    k_ss = k_st = k_tt = squares = 0.0
    for j in range(len(u)):
        level = levels[j]
        for i in range(n):
            probability = work[_N_MOMENTS + j, i] * mass[i]
            square = u[j, i] * u[j, i]
            level_deviation = level - mean_level[i]
            h_deviation = u[j, i] - a * square - mean_h[i]
            k_ss += probability * level_deviation * level_deviation
            k_st += probability * level_deviation * h_deviation
            k_tt += probability * h_deviation * h_deviation
            squares += probability * square
    return _Cumulants(k, k_s, k_t, k_ss, k_st, k_tt, squares)


@in_place
def _log_tail(exponent: float, wald: float, log_bound: float) -> float:
    """Return the log of Barndorff-Nielsen's tail, held under Chernoff's bound, which is exact at the edge."""
    chernoff = log_bound - exponent
    root = math.sqrt(2.0 * exponent)
    if not (wald > 0.0 and root > 1e-3):
        return min(chernoff, 0.0)
    # The modified likelihood root r* is standard normal.
    z = root + math.log(wald / root) / root
    if z < 30.0:
        tail = math.log(0.5 * math.erfc(z / math.sqrt(2.0)))
    else:
        # Before erfc underflows, the tail is the density over z.
        tail = -0.5 * z * z - math.log(z * math.sqrt(2.0 * math.pi))
    return min(tail, chernoff)


@in_place
def _sum_tail(
    draws: _Draws, r: float, a: float, start: tuple[float, float], give_up: float, work: Floats
) -> _Saddlepoint:
    """Solve Skovgaard's saddlepoint for ``sum(u - a u^2) = r``, by Newton's method from (s, t) = ``start``.

    The saddlepoint maximises the exponent t r - K(s, t). Once that is above ``give_up``, the tail no longer matters.
    """
    s = t = exponent = variance = 0.0
    squares = r / a
    step_s, step_t = start
    for _ in range(_MOST_NEWTON_STEPS):
        at = _cumulants(draws, a, s + step_s, t + step_t, work)
        if not (t + step_t) * r - at.k > exponent:
            step_s *= _BACKTRACK
            step_t *= _BACKTRACK
            continue
        s += step_s
        t += step_t
        exponent = t * r - at.k
        squares = at.squares
        # Under the condition, Skovgaard's ratio of determinants takes the place of the variance of the sum.
        variance = at.k_tt
        if draws.level_variance:
            variance = (at.k_ss * at.k_tt - at.k_st * at.k_st) / draws.level_variance

        # Newton's step solves K'' step = gradient.
        # The ridge keeps it finite when there is no condition, or a single draw is all that still varies.
        gradient_s = -at.k_s
        gradient_t = r - at.k_t
        k_ss = at.k_ss * (1 + 1e-9) + 1e-20
        k_tt = at.k_tt * (1 + 1e-9) + 1e-20
        determinant = k_ss * k_tt - at.k_st * at.k_st
        step_s = (k_tt * gradient_s - at.k_st * gradient_t) / determinant
        step_t = (k_ss * gradient_t - at.k_st * gradient_s) / determinant
        gain = step_t * gradient_t + step_s * gradient_s
        if exponent > give_up or gain < _NEWTON_GAIN:
            break

        # One step changes t by at most a factor of 3.
        shrink = 1.0 / max(1.0, 0.5 * step_t / t, -1.5 * step_t / t)
        step_s *= shrink
        step_t *= shrink
    wald = t * math.sqrt(max(variance, 0.0))
    return _Saddlepoint(_log_tail(exponent, wald, draws.log_bound), exponent, s, t, squares)


@in_place
def _descend(draws: _Draws, c: float, squares: float, give_up: float, work: Floats) -> _Mode:
    """Find the likeliest ``a``: that at which ``a = c / (2 sqrt(squares))``, for the tilted mean of sum(u^2).

    The search is on the log of that sum, from ``squares``, by the secant method.
    """
    log_squares = math.log(squares)
    previous = previous_image = np.nan
    start = (0.0, c / math.sqrt(squares))
    best = _Mode(-np.inf, np.inf, squares)
    contraction = 0.0
    for _ in range(_MOST_FIXED_POINT_STEPS):
        a = 0.5 * c * math.exp(-0.5 * log_squares)
        limit = min(give_up, best.exponent + _NEGLIGIBLE)
        point = _sum_tail(draws, c * c / (4.0 * a), a, start, limit, work)
        if point.exponent > limit:
            break
        if point.exponent < best.exponent:
            best = _Mode(point.log_tail, point.exponent, point.squares)

        # With the slope of the map from log_squares to its image, the fixed point is this step away.
        image = math.log(point.squares)
        has_slope = not np.isnan(previous)
        if has_slope:
            slope = (image - previous_image) / (log_squares - previous)
            contraction = min(max(slope, 0.0), _MOST_CONTRACTION)
        step = (image - log_squares) / (1.0 - contraction)
        step = min(max(step, -_LONGEST_STEP), _LONGEST_STEP)
        if point.t == 0.0 or abs(step) < 1e-9:
            break
        # What the step would take off the exponent: half its derivative by log_squares, times the step.
        gain = 0.25 * point.t * a * (point.squares - math.exp(log_squares)) * step
        if has_slope and abs(gain) < _FIXED_POINT_GAIN:
            break

        step = math.copysign(max(abs(step), _SHORTEST_STEP), step)
        previous = log_squares
        previous_image = image
        log_squares += step
        start = (point.s, point.t * math.exp(-0.5 * step))

    # The neighbouring values of a multiply the tail by 1 / sqrt(1 - contraction).
    return _Mode(best.log_tail - 0.5 * math.log(1.0 - contraction), best.exponent, best.squares)


@kernel
def _two_sided(
    draws: _Draws, c: float, r: float, observed: float, expected: float, log_floor: float, give_up: float
) -> float:
    """Return the log of twice the smaller upper tail, of ``c`` or ``r``, given the observed and expected sum(u^2).

    An outlier gives the tail two modes, with and without it, so the search may start from both sums. No tail is below
    ``log_floor``, the log probability of the observed arrangement.
    """
    work = np.empty((_N_MOMENTS + len(draws.u), draws.u.shape[1]))
    mode = _descend(draws, c, observed, give_up, work)
    tail = mode.log_tail
    if not _NEAR * min(observed, mode.squares) < expected < max(observed, mode.squares) / _NEAR:
        other = _descend(draws, c, expected, min(mode.exponent + _NEGLIGIBLE, give_up), work)
        distinct = abs(math.log(other.squares / mode.squares)) > _DISTINCT
        tail = np.logaddexp(tail, other.log_tail) if distinct else max(tail, other.log_tail)
    if r > 0.0:
        plain = _sum_tail(draws, r, 0.0, (0.0, r / expected), give_up, work)
        tail = min(tail, plain.log_tail)
    return min(math.log(2.0) + max(tail, log_floor), 0.0)


@kernel
def free_tail(x: Floats, g: Floats, seen: Floats, c: float, r: float) -> float:
    """Return the two-sided log p-value of ``c > 0`` for ``u = x g``, or of the sum ``r > 0`` if that is smaller.

    The seen entries of ``x`` are drawn from their own distribution, given their sum. For two values that is a
    permutation.
    """
    # The seen entries, centred.
    n = int(dot(seen, seen))
    mean_x = dot(x, seen) / n
    mean_g = dot(g, seen) / n
    values = np.empty(n)
    scores = np.empty(n)
    low = np.inf
    high = -np.inf
    kept = 0
    for i in range(len(x)):
        if seen[i]:
            values[kept] = x[i] - mean_x
            scores[kept] = g[i] - mean_g
            low = min(low, values[kept])
            high = max(high, values[kept])
            kept += 1

    # Splitting each value between its two grid nodes keeps the mean and the range.
    counts = np.zeros(_NODES)
    spacing = (high - low) / (_NODES - 1)
    observed = 0.0
    for i in range(n):
        position = (values[i] - low) / spacing
        node = min(int(position), _NODES - 2)
        counts[node] += node + 1.0 - position
        counts[node + 1] += position - node
        observed += (values[i] * scores[i]) ** 2

    # Each node that has any values is an outcome of every sample's draw.
    u = np.empty((_NODES, n))
    log_mass = np.empty((_NODES, n))
    levels = np.empty(_NODES)
    n_outcomes = 0
    variance = 0.0
    for node in range(_NODES):
        if counts[node] > 1e-6:
            level = low + node * spacing
            levels[n_outcomes] = level
            variance += counts[node] * level * level
            fill(log_mass[n_outcomes], math.log(counts[node] / n))
            for i in range(n):
                u[n_outcomes, i] = level * scores[i]
            n_outcomes += 1

    # The chance that the levels sum to zero is about their range times the normal density there.
    log_bound = max(0.5 * math.log(2.0 * math.pi * variance) - math.log(high - low), 0.0)
    draws = _Draws(u[:n_outcomes], log_mass[:n_outcomes], levels[:n_outcomes], variance, log_bound)
    # The observed arrangement is one of n!, or for two groups one of n choose k.
    log_floor = -math.lgamma(n + 1.0)
    if n_outcomes == 2:
        log_floor += math.lgamma(counts[0] + 1.0) + math.lgamma(n - counts[0] + 1.0)
    expected = variance * dot(scores, scores) / n
    return _two_sided(draws, c, r, observed, expected, log_floor, log_bound + _NEGLIGIBLE - log_floor)


@kernel
def within_tail(x: Floats, g: Floats, seen: Floats, subjects: Ints, c: float, r: float) -> float:
    """Do as :func:`free_tail` for ``u`` a subject's ``x . g``, with its samples rotated and reflected.

    These are all permutations of up to three samples, and a subgroup, so still an exact test, of more.
    """
    n_subjects = len(subjects) - 1
    largest = 0
    for s in range(n_subjects):
        largest = max(largest, subjects[s + 1] - subjects[s])
    # A smaller subject has fewer outcomes, and no mass at the others.
    u = np.zeros((2 * largest, n_subjects))
    log_mass = np.full((2 * largest, n_subjects), -1e300)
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

        # The rotations, of which the first is the observed arrangement, and then their reflections.
        mean = 0.0
        for shift in range(size):
            for i in range(size):
                u[shift, s] += x[members[i]] * g[members[(shift + i) % size]]
                u[size + shift, s] += x[members[i]] * g[members[(shift + size - i) % size]]
            mean += u[shift, s] / size

        n_outcomes = 2 * size
        n_as_observed = 0
        for j in range(n_outcomes):
            u[j, s] -= mean
            log_mass[j, s] = -math.log(n_outcomes)
            n_as_observed += abs(u[j, s] - u[0, s]) < 1e-12
            expected += u[j, s] ** 2 / n_outcomes
        observed += u[0, s] ** 2
        log_floor += math.log(n_as_observed / n_outcomes)
    draws = _Draws(u, log_mass, np.zeros(len(u)), 0.0, 0.0)
    return _two_sided(draws, c, r, observed, expected, log_floor, _NEGLIGIBLE - log_floor)
