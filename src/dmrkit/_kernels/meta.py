"""dmrff's search over several cohorts, each known only by its probes' statistics and nearest correlations."""

from typing import NamedTuple

import numpy as np

from dmrkit._kernels.dmrff import RIDGE, factor, strongest_runs
from dmrkit._kernels.jit import Floats, Ints, in_place, kernel

# The rows of a run's sums: a' R^-1 a, a' R^-1 t and a' R^-1 z, for the precisions a and the correlations R.
_INFORMATION = 0
_SCORE = 1
_CALIBRATED_SCORE = 2


class Cohorts(NamedTuple):
    """The probes of all cohorts, one cohort after another."""

    precision: Floats
    """A probe's SD over its standard error."""
    t: Floats
    calibrated_z: Floats
    """The normal deviate of a probe's calibrated p-value, with the sign of its t."""
    correlation: Floats
    """Each probe's correlations with the next ones. A run may be as long as this is wide."""
    starts: Ints
    """Cohorts x the probes that are analysed: where a run from each starts."""
    stops: Ints
    """Likewise, where a run up to each stops."""


@in_place
def _sums(cohorts: Cohorts, first: int, size: int, upper: Floats, sums: Floats) -> None:
    """Write the information, the score and the calibrated score of the runs of 1 to ``size`` probes from ``first``."""
    for i in range(size):
        upper[i, i] = 1.0 + RIDGE
        for j in range(i + 1, size):
            upper[i, j] = cohorts.correlation[first + i, j - i - 1]
        sums[_INFORMATION, i] = cohorts.precision[first + i]
        sums[_SCORE, i] = cohorts.t[first + i]
        sums[_CALIBRATED_SCORE, i] = cohorts.calibrated_z[first + i]

    # With R = U' D U, a' R^-1 v is the sum over i of (U'^-1 a)_i (U'^-1 v)_i / D_i. A shorter run has the first terms.
    factor(upper, 0, size, upper)
    for i in range(size):
        weight = sums[_INFORMATION, i] / upper[i, i]
        for row in range(3):
            # Entry i is solved. Take it out of the later ones, and put the sum so far in its place.
            for j in range(i + 1, size):
                sums[row, j] -= upper[i, j] * sums[row, i]
            before = sums[row, i - 1] if i else 0.0
            sums[row, i] = before + weight * sums[row, i]


@kernel
def split_candidates(cohorts: Cohorts, first: Ints, last: Ints) -> Ints:
    """Return the length of each region at its first probe. A cohort adds nothing to a run too long for it."""
    starts = cohorts.starts
    stops = cohorts.stops
    width = cohorts.correlation.shape[1]
    upper = np.empty((width, width))
    sums = np.empty((3, width))
    lengths = np.zeros(starts.shape[1], np.int64)
    for candidate in range(len(first)):
        low = first[candidate]
        high = last[candidate]
        # The sums over the cohorts for each sub-run, by its first and its last probe.
        information = np.full((high - low, high - low), 1e-300)
        score = np.zeros((high - low, high - low))
        for c in range(len(starts)):
            for i in range(low, high):
                longest = min(stops[c, high - 1] - starts[c, i], width)
                _sums(cohorts, starts[c, i], longest, upper, sums)
                for j in range(i, high):
                    n_own = stops[c, j] - starts[c, i]
                    if 0 < n_own <= longest:
                        information[i - low, j - low] += sums[_INFORMATION, n_own - 1]
                        score[i - low, j - low] += sums[_SCORE, n_own - 1]
        strongest_runs(np.abs(score) / np.sqrt(information), lengths[low:high])
    return lengths


@kernel
def cohort_sums(cohorts: Cohorts, first: Ints, last: Ints) -> Floats:
    """Return (information, score, calibrated score) x regions x cohorts."""
    starts = cohorts.starts
    width = cohorts.correlation.shape[1]
    upper = np.empty((width, width))
    sums = np.empty((3, width))
    out = np.zeros((3, len(first), len(starts)))
    for region in range(len(first)):
        for c in range(len(starts)):
            start = starts[c, first[region]]
            n_own = cohorts.stops[c, last[region] - 1] - start
            if 0 < n_own <= width:
                _sums(cohorts, start, n_own, upper, sums)
                for row in range(3):
                    out[row, region, c] = sums[row, n_own - 1]
    return out


@kernel
def variance_of_sums(correlation: Floats, with_variable: Floats, errors: Floats, first: Ints, last: Ints) -> Floats:
    """Return the variance of the sum of each span's estimates. Probes too far apart to have a correlation have none.

    What the probes share through their correlations ``with_variable`` is no part of their errors.
    """
    variances = np.zeros(len(first))
    for span in range(len(first)):
        for i in range(first[span], last[span]):
            variances[span] += errors[i] ** 2
            for j in range(i + 1, min(last[span], i + 1 + correlation.shape[1])):
                # The partial correlation given the variable: (r_ij - r_i r_j) / sqrt((1 - r_i^2) (1 - r_j^2)).
                unexplained = np.sqrt((1.0 - with_variable[i] ** 2) * (1.0 - with_variable[j] ** 2))
                partial = (correlation[i, j - i - 1] - with_variable[i] * with_variable[j]) / unexplained
                variances[span] += 2.0 * errors[i] * errors[j] * min(max(partial, -1.0), 1.0)
    return variances
