"""Where the change that a hit of the scan belongs to starts and ends.

A change is taken as a step: z is normal with variance 1, and has the mean 2 c inside the region and 0 outside. Taking
in a probe then adds 2 c (z - c) to the log-likelihood, so probes count in favour if their z is above the cutoff c.

``z`` is probes x directions. What counts is its part along the hit's *pattern*: a unit vector over the directions,
which for a single tested term is the sign of the change.
"""

from typing import NamedTuple

import numpy as np

from dmrkit._kernels.jit import Bools, Floats, Ints, dot, in_place, kernel


class StepRules(NamedTuple):
    """The settings of the fit. :mod:`dmrkit._tuning.scan` explains each."""

    max_cutoff: float
    n_rounds: int
    max_search_loss: float


@in_place
def _best_stretch(z: Floats, pattern: Floats, cutoff: float, first: int, last: int) -> tuple[int, int]:
    """Return the stretch within these probes that has the largest sum of z less the cutoff (Kadane's algorithm)."""
    best_ends = (first, last)
    best_total = 0.0
    start = first
    total = 0.0
    for probe in range(first, last):
        if total <= 0.0:
            start = probe
            total = 0.0
        total += dot(pattern, z[probe]) - cutoff
        if total > best_total:
            best_total = total
            best_ends = (start, probe + 1)
    return best_ends


@in_place
def _extend(z: Floats, close: Bools, pattern: Floats, cutoff: float, end: int, limit: int, max_loss: float) -> int:
    """Walk from the probe ``end`` towards the probe ``limit``, and return the end with the largest likelihood."""
    step = 1 if limit > end else -1
    best_total = 0.0
    total = 0.0
    probe = end
    while probe != limit and close[min(probe, probe + step)]:
        probe += step
        total += dot(pattern, z[probe]) - cutoff
        if total > best_total:
            best_total = total
            end = probe
        if 2.0 * cutoff * (best_total - total) >= max_loss:
            break
    return end


@in_place
def _fit_step(
    z: Floats, close: Bools, pattern: Floats, first: int, last: int, low: int, high: int, rules: StepRules
) -> tuple[int, int]:
    """Fit a step's height and its ends in turn, within the probes ``low:high``. Return the ends."""
    for _ in range(rules.n_rounds):
        height = 0.0
        for probe in range(first, last):
            height += dot(pattern, z[probe])
        height /= last - first
        if height <= 0.0:
            break
        cutoff = min(height / 2.0, rules.max_cutoff)
        first, last = _best_stretch(z, pattern, cutoff, first, last)
        first = _extend(z, close, pattern, cutoff, first, low, rules.max_search_loss)
        last = _extend(z, close, pattern, cutoff, last - 1, high - 1, rules.max_search_loss) + 1
    return first, last


@kernel
def fit_extents(
    z: Floats,
    close: Bools,
    first: Ints,
    last: Ints,
    equivalent_z: Floats,
    patterns: Floats,
    signs: Ints,
    rules: StepRules,
) -> tuple[Ints, Ints, Floats]:
    """Move the ends of sorted hits to where their change ends, and join those that then touch.

    ``close`` says which probes are near the next. A hit with the sign 0 changes both ways, and keeps its ends. Hits of
    opposite signs are not joined. Returns the regions' ends, and the largest equivalent z of each one's hits.
    """
    n_hits = len(first)
    region_first = np.empty(n_hits, np.int64)
    region_last = np.empty(n_hits, np.int64)
    region_z = np.empty(n_hits)
    n_regions = 0
    previous_sign = 0
    next_unlike = 0
    for hit in range(n_hits):
        sign = signs[hit]
        previous = n_regions - 1

        # A hit may grow over its neighbours of the same sign, but stops at those of another.
        low = 0
        if n_regions:
            low = region_first[previous] if sign == previous_sign else region_last[previous]
        while next_unlike < n_hits and (next_unlike <= hit or signs[next_unlike] == sign):
            next_unlike += 1
        high = first[next_unlike] if next_unlike < n_hits else len(z)

        start = first[hit]
        stop = last[hit]
        if sign:
            start, stop = _fit_step(z, close, patterns[hit], start, stop, low, high, rules)

        joins = False
        if n_regions and sign * previous_sign >= 0:
            overlaps = start < region_last[previous]
            adjoins = start == region_last[previous] and close[start - 1]
            joins = overlaps or adjoins

        if joins:
            region_last[previous] = max(region_last[previous], stop)
            region_z[previous] = max(region_z[previous], equivalent_z[hit])
        else:
            region_first[n_regions] = start
            region_last[n_regions] = stop
            region_z[n_regions] = equivalent_z[hit]
            n_regions += 1
        previous_sign = sign
    return region_first[:n_regions], region_last[:n_regions], region_z[:n_regions]
