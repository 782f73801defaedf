"""Saddlepoint approximations to the permutation tail of an inner product ``x . g``."""

import math

import numpy as np

from dmrkit._kernels.jit import Floats, Ints, dot, fill, kernel
from dmrkit._kernels.special import exp, log

_NODES = 32
_MAX_EXPONENT = 600.0
_MAX_STEPS = 60
# A tail whose exponent is this far beyond the other's adds nothing to their sum.
_NEGLIGIBLE = 15.0


@kernel
def _log_tail(exponent: float, u: float, log_bound: float) -> float:
    """Return the log of Barndorff-Nielsen's tail, held under Chernoff's bound, which is exact at the edge."""
    w = math.sqrt(2.0 * max(exponent, 0.0))
    if not (u > 0.0 and w > 1e-3):
        return min(log_bound - exponent, 0.0)
    z = w + math.log(u / w) / w
    if z < 30.0:
        tail = math.log(0.5 * math.erfc(z / math.sqrt(2.0)))
    else:
        tail = -0.5 * z * z - math.log(z * math.sqrt(2.0 * math.pi))
    return min(tail, log_bound - exponent)


@kernel
def _log_sum(a: float, b: float) -> float:
    return min(max(a, b) + math.log1p(math.exp(-abs(a - b))), 0.0)


@kernel
def _cumulants(masses: Floats, g: Floats, s: float, t: float, work: Floats) -> tuple[float, ...]:
    """Return K(s, t), its gradient and its Hessian for draws from ``masses`` on 0, 1, 2, ..., tilted by s + t g.

    On an even grid the moment generating function is a polynomial in one exponential.
    """
    base, value, first, second = work[0], work[1], work[2], work[3]
    limit = _MAX_EXPONENT / max(len(masses) - 1, 4)
    for i in range(len(g)):
        base[i] = exp(min(max(s + t * g[i], -limit), limit))
    fill(value, 0.0)
    fill(first, 0.0)
    fill(second, 0.0)
    for node in range(len(masses) - 1, -1, -1):
        mass = masses[node]
        for i in range(len(g)):
            value[i] = value[i] * base[i] + mass
            first[i] = first[i] * base[i] + mass * node
            second[i] = second[i] * base[i] + mass * node * node
    k = k_s = k_t = k_ss = k_st = k_tt = 0.0
    for i in range(len(g)):
        inverse = 1.0 / value[i]
        mean = first[i] * inverse
        variance = max(second[i] * inverse - mean * mean, 0.0)
        tilt = s + t * g[i]
        k += log(value[i]) + mean * (tilt - min(max(tilt, -limit), limit))
        k_s += mean
        k_t += mean * g[i]
        k_ss += variance
        k_st += variance * g[i]
        k_tt += variance * g[i] * g[i]
    return k, k_s, k_t, k_ss, k_st, k_tt


@kernel
def _conditional_tail(
    masses: Floats, g: Floats, total: float, variance: float, r: float, give_up: float, work: Floats
) -> tuple[float, float]:
    """Return Skovgaard's log P(x . g beyond r | sum of x = total), and the exponent of that tail."""
    s = t = exponent = 0.0
    step_s, step_t = 0.0, r / (variance * dot(g, g))
    null_curvature = len(g) * variance
    determinant = 0.0
    for _ in range(_MAX_STEPS):
        k, k_s, k_t, k_ss, k_st, k_tt = _cumulants(masses, g, s + step_s, t + step_t, work)
        reached = (s + step_s) * total + (t + step_t) * r - k
        if not reached > exponent:
            step_s, step_t = 0.25 * step_s, 0.25 * step_t
            continue
        s, t, exponent = s + step_s, t + step_t, reached
        determinant = k_ss * k_tt - k_st * k_st
        if exponent > give_up:
            break
        # The ridge keeps the step finite when a single draw is all that still varies.
        k_ss, k_tt = k_ss * (1 + 1e-9) + 1e-12, k_tt * (1 + 1e-9) + 1e-14
        ridged = k_ss * k_tt - k_st * k_st
        step_s = (k_tt * (total - k_s) - k_st * (r - k_t)) / ridged
        step_t = (k_ss * (r - k_t) - k_st * (total - k_s)) / ridged
        if step_s * (total - k_s) + step_t * (r - k_t) < 1e-7:
            break
        if abs(step_t) > 2.0 * abs(t):
            shrink = 2.0 * abs(t / step_t)
            step_s, step_t = shrink * step_s, shrink * step_t
    u = abs(t) * math.sqrt(max(determinant, 0.0) / null_curvature)
    log_bound = max(0.5 * math.log(2.0 * math.pi * null_curvature) - math.log(len(masses) - 1), 0.0)
    return _log_tail(exponent, u, log_bound), exponent


@kernel
def free_tail(x: Floats, g: Floats, seen: Floats, r: float) -> float:
    """Return log P(|x . g| >= r) when the seen entries of ``x`` are drawn from their own distribution, given their sum."""
    n = int(dot(seen, seen))
    values, scores, work = np.empty(n), np.empty(n), np.empty((4, n))
    low, high, centre = np.inf, -np.inf, dot(g, seen) / n
    kept = 0
    for i in range(len(x)):
        if seen[i]:
            values[kept], scores[kept] = x[i], g[i] - centre
            low, high = min(low, x[i]), max(high, x[i])
            kept += 1

    # Splitting each value between its two grid nodes keeps the mean and the range, and errs on the wide side.
    n_inner = 0
    for i in range(n):
        n_inner += min(values[i] - low, high - values[i]) > 1e-9 * (high - low)
    masses = np.zeros(_NODES if n_inner else 2)
    spacing = (high - low) / (len(masses) - 1)
    for i in range(n):
        position = (values[i] - low) / spacing
        node = min(int(position), len(masses) - 2)
        share = min(position - node, 1.0)
        masses[node] += (1.0 - share) / n
        masses[node + 1] += share / n
    mean = square = 0.0
    for node in range(len(masses)):
        mean += masses[node] * node
        square += masses[node] * node * node

    total, variance = n * mean, square - mean * mean
    upper, exponent = _conditional_tail(masses, scores, total, variance, r / spacing, np.inf, work)
    lower, _ = _conditional_tail(masses, scores, total, variance, -r / spacing, exponent + _NEGLIGIBLE, work)
    both = _log_sum(upper, lower)
    if n_inner:
        return both
    one_arrangement = math.lgamma(total + 1.0) + math.lgamma(n - total + 1.0) - math.lgamma(n + 1.0)
    return max(both, one_arrangement + (math.log(2.0) if abs(2.0 * total - n) < 0.5 else 0.0))


@kernel
def _sum_tail(atoms: Floats, bounds: Ints, r: float, give_up: float) -> tuple[float, float]:
    """Return log P(sum beyond r) for one atom drawn from each group, and the exponent of that tail."""
    variance = 0.0
    for s in range(len(bounds) - 1):
        group = atoms[bounds[s] : bounds[s + 1]]
        variance += dot(group, group) / max(len(group), 1)
    t = exponent = curvature = 0.0
    step = r / variance
    for _ in range(_MAX_STEPS):
        tilt = t + step
        k = k_t = k_tt = 0.0
        for s in range(len(bounds) - 1):
            if bounds[s + 1] == bounds[s]:
                continue
            top, mass, first, second = -np.inf, 0.0, 0.0, 0.0
            for a in range(bounds[s], bounds[s + 1]):
                top = max(top, tilt * atoms[a])
            for a in range(bounds[s], bounds[s + 1]):
                weight = exp(tilt * atoms[a] - top)
                mass += weight
                first += weight * atoms[a]
                second += weight * atoms[a] * atoms[a]
            k += top + log(mass / (bounds[s + 1] - bounds[s]))
            k_t += first / mass
            k_tt += max(second / mass - (first / mass) ** 2, 0.0)
        if not tilt * r - k > exponent:
            step *= 0.25
            continue
        t, exponent, curvature = tilt, tilt * r - k, k_tt
        step = min(max((r - k_t) / (k_tt + 1e-12 * variance), -2.0 * abs(t)), 2.0 * abs(t))
        if exponent > give_up or step * (r - k_t) < 1e-7:
            break
    return _log_tail(exponent, abs(t) * math.sqrt(curvature), 0.0), exponent


@kernel
def within_tail(x: Floats, g: Floats, seen: Floats, subjects: Ints, r: float) -> float:
    """Return log P(|x . g| >= r) when each subject's samples are rotated and reflected.

    These are all permutations of up to three samples, and a subgroup, so still an exact test, of more.
    """
    atoms, bounds, members = np.empty(2 * len(x)), np.zeros(len(subjects), np.int64), np.empty(len(x), np.int64)
    observed_mass = 0.0
    for s in range(len(subjects) - 1):
        size = 0
        for i in range(subjects[s], subjects[s + 1]):
            members[size] = i
            size += int(seen[i])
        first = bounds[s]
        bounds[s + 1] = first + 2 * size
        for shift in range(size):
            rotated = reflected = 0.0
            for i in range(size):
                rotated += x[members[i]] * g[members[(shift + i) % size]]
                reflected += x[members[i]] * g[members[(shift + size - i) % size]]
            atoms[first + shift], atoms[first + size + shift] = rotated, reflected
        if size:
            ties, mean = 0, 0.0
            for a in range(first, bounds[s + 1]):
                ties += abs(atoms[a] - atoms[first]) < 1e-12
                mean += atoms[a] / (2 * size)
            for a in range(first, bounds[s + 1]):
                atoms[a] -= mean
            observed_mass += math.log(ties / (2 * size))
    upper, exponent = _sum_tail(atoms, bounds, r, _NEGLIGIBLE - observed_mass)
    lower, _ = _sum_tail(atoms, bounds, -r, exponent + _NEGLIGIBLE)
    return max(_log_sum(upper, lower), observed_mass)
