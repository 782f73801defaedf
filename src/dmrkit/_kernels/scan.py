"""The scan's statistics of many short runs of probes, for a batch of draws at once.

``z`` is probes x directions x draws throughout, where a single tested term is the only direction. The innermost loops
run over the draws, so that they vectorise.
"""

from typing import NamedTuple

import numpy as np

from dmrkit._kernels.jit import Floats, Ints, add_scaled, dot, fill, kernel


class Candidates(NamedTuple):
    """Runs of probes from ``first`` up to but excluding ``last``.

    A run whose own statistic is X has the squared equivalent z ``intercept + slope * X``.
    """

    first: Ints
    last: Ints
    intercept: Floats
    slope: Floats


class SumVariances(NamedTuple):
    """What each candidate's sum is judged against."""

    total_ss: Floats
    """The sum of squares that the tested term can explain a share of, the prior's included."""
    df: Floats
    """The factor in Wallace's formula: the residual and prior degrees of freedom, plus J / 2 - 1."""


@kernel
def running_linear_scores(z: Floats, df: Floats, weights: Floats) -> Floats:
    """Return the weighted sums of the first 0, 1, 2, ... probes' linear scores, for each draw.

    A z is not linear in the values, so a sum of z has no simple variance. With r the correlation of a probe with the
    tested term, z^2 = -df log(1 - r^2), which is about df r^2 / (1 - r^2 / 2). Solving that gives the linear score
    sqrt(df) r = z / sqrt(1 + z^2 / (2 df)). The z^2 under the root is that of all directions together.
    """
    n_probes, n_directions, n_draws = z.shape
    running = np.zeros((n_probes + 1, n_directions, n_draws))
    divisors = np.empty(n_draws)
    for probe in range(n_probes):
        weight = weights[probe]
        curvature = 0.5 / df[probe]
        fill(divisors, 1.0)
        for direction in range(n_directions):
            values = z[probe, direction]
            for draw in range(n_draws):
                divisors[draw] += curvature * values[draw] * values[draw]
        for direction in range(n_directions):
            values = z[probe, direction]
            before = running[probe, direction]
            after = running[probe + 1, direction]
            for draw in range(n_draws):
                after[draw] = before[draw] + weight * values[draw] / np.sqrt(divisors[draw])
    return running


@kernel
def maximise_over_sums(
    running: Floats, candidates: Candidates, variances: SumVariances, min_denominator: float, rows: Ints, out: Floats
) -> None:
    """Test the sum of each candidate's linear scores, and keep the largest squared equivalent z in ``out``.

    ``running`` is from :func:`running_linear_scores`. Candidate ``c`` competes for the row ``rows[c]`` of ``out``.
    """
    _, n_directions, n_draws = running.shape
    further_ss = np.zeros(n_draws)
    for c in range(len(rows)):
        # What the directions after the first explain. The first is added below, so a single term takes one loop.
        if n_directions > 1:
            fill(further_ss, 0.0)
        for direction in range(1, n_directions):
            before = running[candidates.first[c], direction]
            after = running[candidates.last[c], direction]
            for draw in range(n_draws):
                further_ss[draw] += (after[draw] - before[draw]) ** 2

        before = running[candidates.first[c], 0]
        after = running[candidates.last[c], 0]
        largest = out[rows[c]]
        intercept = candidates.intercept[c]
        slope = candidates.slope[c] * variances.df[c]
        total_ss = variances.total_ss[c]
        floor = min_denominator * total_ss
        for draw in range(len(largest)):
            # With R^2 = explained_ss / total_ss, the sum's moderated t has z^2 = -df log(1 - R^2). That log's Pade
            # approximant, R^2 / (1 - R^2 / 2), is much quicker.
            explained_ss = further_ss[draw] + (after[draw] - before[draw]) ** 2
            minus_log = explained_ss / max(total_ss - 0.5 * explained_ss, floor)
            largest[draw] = max(largest[draw], intercept + slope * minus_log)


@kernel
def whitening_matrices(unit_residuals: Floats, lengths: Ints, longest: int, ridge: float) -> Floats:
    """Return, for the run of ``lengths[j]`` probes from each probe j, the matrix that decorrelates its z.

    Row k takes from the run's k-th probe its ridge regression on those before it, and scales the rest to variance 1.
    The matrix is lower triangular, so its first rows serve any shorter run from the same probe.
    """
    n_probes = len(unit_residuals)
    correlation_at_lag = np.zeros((n_probes, longest))
    for probe in range(n_probes):
        for lag in range(lengths[probe]):
            correlation_at_lag[probe, lag] = dot(unit_residuals[probe], unit_residuals[probe + lag])

    matrices = np.zeros((n_probes, longest, longest))
    ridged_variances = np.empty(longest)
    for first in range(n_probes):
        matrix = matrices[first]
        # Gram-Schmidt, in the inner product of the run's correlation matrix with the ridge added to its diagonal.
        for k in range(lengths[first]):
            matrix[k, k] = 1.0
            ridged_variances[k] = 1.0 + ridge
            for earlier in range(k):
                covariance = 0.0
                for i in range(earlier + 1):
                    covariance += matrix[earlier, i] * correlation_at_lag[first + i, k - i]
                add_scaled(matrix[k], -covariance / ridged_variances[earlier], matrix[earlier])
                ridged_variances[k] -= covariance * covariance / ridged_variances[earlier]
        for k in range(lengths[first]):
            # The ridge shapes the rows, but is no part of their variance. It is the least that they are given.
            variance = ridged_variances[k] - ridge * dot(matrix[k], matrix[k])
            scale = 1.0 / np.sqrt(max(variance, ridge))
            for i in range(k + 1):
                matrix[k, i] *= scale
    return matrices


@kernel
def maximise_over_whitened(
    z: Floats, matrices: Floats, candidates: Candidates, absolute: bool, rows: Ints, out: Floats
) -> None:
    """Test each candidate's decorrelated z, and keep the largest squared equivalent z in ``out``.

    The statistic is their sum of squares or, with ``absolute``, the square of the sum of their absolute values. With
    several directions, a probe's absolute value is the root of its sum of squares over those.
    Candidates are sorted by their first and then their last probe. ``c`` competes for the row ``rows[c]`` of ``out``.
    """
    _, n_directions, n_draws = z.shape
    total = np.empty(n_draws)
    squares = np.empty(n_draws)
    whitened = np.empty(n_draws)
    n_summed = 0
    for c in range(len(rows)):
        first = candidates.first[c]
        length = candidates.last[c] - first
        # A candidate that starts where the one before it did carries on that one's sum.
        if c == 0 or first != candidates.first[c - 1]:
            fill(total, 0.0)
            n_summed = 0
        for k in range(n_summed, length):
            fill(squares, 0.0)
            for direction in range(n_directions):
                fill(whitened, 0.0)
                for i in range(k + 1):
                    weight = matrices[first, k, i]
                    for draw in range(n_draws):
                        whitened[draw] += weight * z[first + i, direction, draw]
                for draw in range(n_draws):
                    squares[draw] += whitened[draw] * whitened[draw]
            if absolute:
                for draw in range(n_draws):
                    squares[draw] = np.sqrt(squares[draw])
            for draw in range(n_draws):
                total[draw] += squares[draw]
        n_summed = length

        largest = out[rows[c]]
        intercept = candidates.intercept[c]
        slope = candidates.slope[c]
        for draw in range(n_draws):
            statistic = total[draw] * total[draw] if absolute else total[draw]
            largest[draw] = max(largest[draw], intercept + slope * statistic)
