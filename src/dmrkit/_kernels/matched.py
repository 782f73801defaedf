"""The exact conditional likelihood of matched sets (Gail, Lubin and Rubinstein 1981, doi:10.1093/biomet/68.3.703).

Given that a set has d cases, each choice of d members has a probability in proportion to the product of their odds.
The sum over all choices is built up one member at a time, so a set of n members costs n * d steps for each predictor.

Multiplying all odds of a set by one number changes nothing. They are scaled so that, if the members fell ill
independently, about d of them would. Every partial sum is then a probability, and nothing overflows in a large set.
"""

from typing import NamedTuple

import numpy as np

from dmrkit._kernels.jit import Floats, Ints, dot, fill, in_place, inlined, kernel
from dmrkit._kernels.special import exp

# A probability below this changes no digit of a result.
_NEGLIGIBLE = 1e-40
_MOST_HALVINGS = 60


class Sets(NamedTuple):
    """Room for the recursion, and what it finds."""

    ill: Floats
    """For each sample, the probability of being a case if the members were independent."""
    well: Floats
    """One minus that, without the rounding of a subtraction."""
    later: Floats
    """[i, r]: the probability that r of a set's members from the i-th on are cases."""
    earlier: Floats
    """[r]: the probability that the members so far leave r of the set's cases to the others."""
    earlier_sums: Floats
    """[predictor, r]: the same, times the mean sum of the predictor over the cases so far."""
    expected: Floats
    """For each sample, the probability of being a case, given the number of cases in its set."""
    covariances: Floats
    """[predictor, sample]: the covariance of being a case with the predictor's sum over the set's earlier cases."""


@kernel
def room_for_sets(n_columns: int, event: Floats, bounds: Ints) -> Sets:
    """Make room for the largest of the sets that have these ``bounds``."""
    n_samples = len(event) if len(bounds) else 0
    most_members = 0
    most_cases = 0
    for s in range(len(bounds) - 1):
        own = event[bounds[s] : bounds[s + 1]]
        most_members = max(most_members, len(own))
        most_cases = max(most_cases, int(dot(own, own)))
    return Sets(
        np.zeros(n_samples),
        np.zeros(n_samples),
        np.zeros((most_members + 1, most_cases + 1)),
        np.zeros(most_cases + 2),
        np.zeros((n_columns, most_cases + 2)),
        np.zeros(n_samples),
        np.zeros((n_columns, n_samples)),
    )


@inlined
def _scale_odds(eta: Floats, seen: Floats, n_cases: int, ill: Floats, well: Floats) -> None:
    """Fill each member's probabilities, with an intercept at which the set expects its cases to within a half."""
    lowest = np.inf
    highest = -np.inf
    for i in range(len(eta)):
        if seen[i]:
            lowest = min(lowest, eta[i])
            highest = max(highest, eta[i])
    # Bisection. At one end no member has higher odds than the set as a whole, and at the other none has lower ones.
    log_odds = np.log(n_cases / (dot(seen, seen) - n_cases))
    low = log_odds - highest
    high = log_odds - lowest
    for _ in range(_MOST_HALVINGS):
        intercept = (low + high) / 2
        excess = -float(n_cases)
        for i in range(len(eta)):
            odds = seen[i] * exp(eta[i] + intercept)
            well[i] = 1.0 / (1.0 + odds)
            ill[i] = odds * well[i]
            excess += ill[i]
        if abs(excess) <= 0.5:
            return
        if excess > 0:
            high = intercept
        else:
            low = intercept


@inlined
def _count_later_cases(ill: Floats, well: Floats, n_cases: int, later: Floats) -> None:
    """Fill ``Sets.later``, from the last member back to the first."""
    n_members = len(ill)
    fill(later[n_members, : n_cases + 1], 0.0)
    later[n_members, 0] = 1.0
    for i in range(n_members - 1, -1, -1):
        without = later[i + 1]
        row = later[i]
        row[0] = well[i] * without[0]
        for r in range(n_cases):
            probability = well[i] * without[r + 1] + ill[i] * without[r]
            row[r + 1] = probability if probability > _NEGLIGIBLE else 0.0


@inlined
def _add_member(columns: Floats, sample: int, low: int, high: int, sets: Sets) -> None:
    """Count one more sample among the earlier members, for r from ``low`` to ``high``. As a case, it lowers r by 1."""
    ill = sets.ill[sample]
    well = sets.well[sample]
    earlier = sets.earlier[low : high + 2]
    for j in range(len(columns)):
        sums = sets.earlier_sums[j, low : high + 2]
        value = columns[j, sample]
        for r in range(len(sums) - 1):
            sums[r] = well * sums[r] + ill * (sums[r + 1] + value * earlier[r + 1])
    for r in range(len(earlier) - 1):
        earlier[r] = well * earlier[r] + ill * earlier[r + 1]


@inlined
def _forget(r: int, sets: Sets) -> None:
    sets.earlier[r] = 0.0
    fill(sets.earlier_sums[:, r], 0.0)


@inlined
def _condition(columns: Floats, first: int, last: int, n_cases: int, sets: Sets) -> None:
    """Fill one set's ``expected``, and put in ``covariances`` the mean products that those are made from."""
    for r in range(n_cases + 2):
        _forget(r, sets)
    sets.earlier[n_cases] = 1.0
    total = sets.later[0, n_cases]
    # Outside low <= r <= high, nothing that matters is left.
    low = high = n_cases
    for sample in range(first, last):
        # The sample is a case if the earlier members leave r >= 1 cases, and the later ones have r - 1.
        least = max(low, 1)
        later = sets.later[sample - first + 1, least - 1 : high]
        share = sets.ill[sample] / total
        sets.expected[sample] = share * dot(later, sets.earlier[least:])
        for j in range(len(columns)):
            sets.covariances[j, sample] = share * dot(later, sets.earlier_sums[j, least:])

        low = least - 1
        _add_member(columns, sample, low, high, sets)
        n_left = last - sample - 1
        while high > low and (high > n_left or sets.earlier[high] < _NEGLIGIBLE):
            _forget(high, sets)
            high -= 1
        while low < high and sets.earlier[low] < _NEGLIGIBLE:
            _forget(low, sets)
            low += 1


@in_place
def fill_moments(columns: Floats, eta: Floats, event: Floats, seen: Floats, bounds: Ints, sets: Sets) -> None:
    """Fill ``expected`` and ``covariances`` at the linear predictor ``eta``. Members not ``seen`` leave their sets."""
    for s in range(len(bounds) - 1):
        first = bounds[s]
        last = bounds[s + 1]
        own = seen[first:last]
        n_cases = int(dot(own, event[first:last]))
        if n_cases == 0 or n_cases == dot(own, own):
            # There is only one choice of cases, so the set says nothing.
            for sample in range(first, last):
                sets.expected[sample] = seen[sample] * event[sample]
                fill(sets.covariances[:, sample], 0.0)
            continue
        ill = sets.ill[first:last]
        well = sets.well[first:last]
        _scale_odds(eta[first:last], own, n_cases, ill, well)
        _count_later_cases(ill, well, n_cases, sets.later)
        _condition(columns, first, last, n_cases, sets)
        # A covariance is the mean product less the product of the means.
        for j in range(len(columns)):
            expected_sum = 0.0
            for sample in range(first, last):
                sets.covariances[j, sample] -= sets.expected[sample] * expected_sum
                expected_sum += sets.expected[sample] * columns[j, sample]
