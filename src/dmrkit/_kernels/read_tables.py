"""Two samples' reads at each site as a 2 x 2 table, and the test of those tables over windows of sites."""

from typing import NamedTuple

import numpy as np

from dmrkit._kernels.jit import Floats, Ints, inlined, kernel

# A variance below this is what rounding leaves of a difference between running sums.
_NO_VARIANCE = 1e-9
# Below this relative excess, the Poisson deviance is the square of the score.
_NO_SKEW = 1e-4
# The exponential of minus this is as good as 0.
_FORGOTTEN = 40.0


class TableSums(NamedTuple):
    """Sums over the first 0, 1, 2, ... sites, for each pair of samples.

    A site has n_a and n_b reads, N in all, of which the share p is methylated. If the reads are alike, the methylated
    ones of b are hypergeometric.
    """

    excess: Floats
    """Their number less its mean. That is I (p_b - p_a)."""
    information: Floats
    """I = n_a n_b / N."""
    variance: Floats
    """Their variance, I p (1 - p) N / (N - 1)."""
    own_variance: Floats
    """That of the excess if the samples keep their own proportions."""
    right_skew: Floats
    left_skew: Floats
    """Their third cumulants where those are positive, and minus those that are negative."""


@kernel
def table_sums(proportions: Floats, depth: Floats, pairs: Ints) -> TableSums:
    """Return the running sums of sites x samples of counts. Each row of ``pairs`` has the samples a and b."""
    sums = np.zeros((6, len(proportions) + 1, len(pairs)))
    for site in range(len(proportions)):
        for pair in range(len(pairs)):
            for quantity in range(len(sums)):
                sums[quantity, site + 1, pair] = sums[quantity, site, pair]
            p_a = proportions[site, pairs[pair, 0]]
            p_b = proportions[site, pairs[pair, 1]]
            if np.isnan(p_a) or np.isnan(p_b):
                continue
            n_a = depth[site, pairs[pair, 0]]
            n_b = depth[site, pairs[pair, 1]]
            n = n_a + n_b
            p = (n_a * p_a + n_b * p_b) / n
            information = n_a * n_b / n
            variance = information * p * (1 - p) * n / (n - 1)
            third_cumulant = variance * (1 - 2 * p) * (n_a - n_b) / max(n - 2, 1.0)

            after = sums[:, site + 1, pair]
            after[0] += information * (p_b - p_a)
            after[1] += information
            after[2] += variance
            after[3] += information**2 * (p_a * (1 - p_a) / n_a + p_b * (1 - p_b) / n_b)
            after[4] += max(third_cumulant, 0.0)
            after[5] += max(-third_cumulant, 0.0)
    return TableSums(sums[0], sums[1], sums[2], sums[3], sums[4], sums[5])


class Links(NamedTuple):
    """Windows x pairs of what perfectly correlated sites would add to the variance, in units of that variance.

    Both are multiplied by sqrt(4 p (1 - p)) at the window's level p, since sites near 0 or 1 are less correlated.
    """

    near: Floats
    """A: if the correlation of two sites falls exponentially with their distance."""
    far: Floats
    """B: if it does not fall. For L like sites, that is L - 1."""


@kernel
def window_links(sums: TableSums, positions: Ints, first: Ints, last: Ints, memory: float) -> Links:
    """Sum the products of the sites' SDs over the pairs of sites in each window. ``memory`` is in bases."""
    n_sites = len(positions)
    n_pairs = sums.variance.shape[1]
    links = Links(np.zeros((len(first), n_pairs)), np.zeros((len(first), n_pairs)))
    distances = np.zeros(n_sites + 1)
    decay = np.zeros(n_sites + 1)
    for site in range(1, n_sites):
        gap = min(abs(positions[site] - positions[site - 1]) / memory, _FORGOTTEN)
        distances[site] = distances[site - 1] + gap
        decay[site] = np.exp(-gap)
    distances[n_sites] = distances[n_sites - 1] + _FORGOTTEN

    sd = np.empty(n_sites)
    summed_sd = np.zeros(n_sites + 1)
    behind = np.zeros(n_sites)
    ahead = np.zeros(n_sites + 1)
    products = np.zeros(n_sites + 1)
    for pair in range(n_pairs):
        # The decayed SDs of the sites before each one, and of that site and those after it.
        for site in range(n_sites):
            sd[site] = np.sqrt(max(sums.variance[site + 1, pair] - sums.variance[site, pair], 0.0))
            if site:
                behind[site] = decay[site] * (behind[site - 1] + sd[site - 1])
            summed_sd[site + 1] = summed_sd[site] + sd[site]
            products[site + 1] = products[site] + sd[site] * behind[site]
        for site in range(n_sites - 1, -1, -1):
            ahead[site] = sd[site] + decay[site + 1] * ahead[site + 1]

        for window in range(len(first)):
            before = first[window]
            after = last[window]
            variance = sums.variance[after, pair] - sums.variance[before, pair]
            if variance < _NO_VARIANCE:
                continue
            level = np.sqrt(min(4 * variance / (sums.information[after, pair] - sums.information[before, pair]), 1.0))
            # The running sum includes the products with sites before the window, which are taken out.
            inside = ahead[before] - np.exp(distances[before] - distances[after]) * ahead[after]
            near = 2 * (products[after] - products[before] - behind[before] * inside) / variance
            far = (summed_sd[after] - summed_sd[before]) ** 2 / variance - 1
            links.near[window, pair] = level * max(near, 0.0)
            links.far[window, pair] = level * max(far, 0.0)
    return links


@inlined
def poisson_deviance(excess: float, variance: float, skew: float) -> float:
    """Return z^2 for a positive excess, from the tail of the scaled Poisson distribution that has these cumulants.

    A shallow sample beside a deep one has a long tail on one side, which excess^2 / variance would take for a change.
    """
    x = excess * skew / variance**2
    if x < _NO_SKEW:
        return excess**2 / variance
    return 2 * variance**3 / skew**2 * ((1 + x) * np.log1p(x) - x)


@kernel
def window_z(sums: TableSums, first: Ints, last: Ints, inflation: Floats, min_delta: float) -> Floats:
    """Return windows x pairs of the Cochran-Mantel-Haenszel z, or NaN where a pair's reads cannot differ.

    Each variance is multiplied by its ``inflation``. Only the part of a change that is beyond ``min_delta`` counts.
    """
    z = np.empty(inflation.shape)
    for window in range(len(first)):
        before = first[window]
        after = last[window]
        for pair in range(z.shape[1]):
            variance = sums.variance[after, pair] - sums.variance[before, pair]
            if variance < _NO_VARIANCE:
                z[window, pair] = np.nan
                continue
            excess = sums.excess[after, pair] - sums.excess[before, pair]
            skews = sums.right_skew if excess > 0 else sums.left_skew
            skew = skews[after, pair] - skews[before, pair]

            # The reads' variance moves from the pooled one to the samples' own, as the null moves to the estimate.
            allowed = min_delta * (sums.information[after, pair] - sums.information[before, pair])
            beyond = max(abs(excess) - allowed, 0.0)
            own_variance = sums.own_variance[after, pair] - sums.own_variance[before, pair]
            variance += max(own_variance - variance, 0.0) * allowed / max(abs(excess), allowed, _NO_VARIANCE)
            z[window, pair] = np.copysign(
                np.sqrt(poisson_deviance(beyond, variance, skew) / inflation[window, pair]), excess
            )
    return z


def independent_z(proportions: Floats, depth: Floats, pairs: Ints, bounds: Ints) -> Floats:
    """Return runs x pairs of :func:`window_z` for any change, if the reads are independent."""
    no_inflation = np.ones((len(bounds) - 1, len(pairs)))
    return window_z(table_sums(proportions, depth, pairs), bounds[:-1], bounds[1:], no_inflation, 0.0)
