"""The segmentation of least description length (Kolde et al. 2016, doi:10.1093/bioinformatics/btw304).

The innermost loops run over a batch of draws, and so vectorise.
"""

import numpy as np

from dmrkit._kernels.jit import Floats, Ints, add_scaled, fill, kernel
from dmrkit._kernels.special import log


@kernel
def best_lengths(fitted: Floats, squares: Floats, clusters: Ints, n: int, longest: int, penalty: float) -> Floats:
    """Return probes x draws: the length of the last segment, in the best segmentation of a cluster up to each probe.

    A segment's probes share one slope and one variance. ``squares`` are their sums of squares without the slope,
    ``fitted`` the signed roots of what a slope of their own explains, and ``penalty`` is twice a segment's cost in
    nats. By dynamic programming, cost[j] = min over sizes k of (cost[j - k] + penalty + the deviance of those k).
    """
    n_draws = fitted.shape[1]
    lengths = np.ones(fitted.shape)
    cost = np.zeros((len(fitted) + 1, n_draws))
    prior_ss = np.empty(n_draws)
    sum_fitted = np.empty(n_draws)
    for c in range(len(clusters) - 1):
        low = clusters[c]
        high = clusters[c + 1]
        if high - low == 1:
            continue

        # The variance has a prior of n values at the mean of the cluster's residual variances, RSS / (n - 2).
        fill(prior_ss, 1e-300)
        for j in range(low, high):
            for b in range(n_draws):
                prior_ss[b] += max(squares[j] - fitted[j, b] ** 2, 0.0) * (n / (n - 2.0) / (high - low))

        fill(cost[low], 0.0)
        for j in range(low, high):
            best_cost = cost[j + 1]
            best_size = lengths[j]
            fill(best_cost, np.inf)
            fill(sum_fitted, 0.0)
            sum_squares = 0.0
            # The last segment grows to the left, a probe at a time.
            for size in range(1, min(longest, j + 1 - low) + 1):
                first = j + 1 - size
                cost_before = cost[first]
                sum_squares += squares[first]
                add_scaled(sum_fitted, 1.0, fitted[first])

                n_values = float(n * size)
                per_probe = 1.0 / size
                unbias = n_values / (n_values - 2.0)
                per_df = 1.0 / (n + n_values - 2.0)
                for b in range(n_draws):
                    # A shared slope explains (sum of fitted)^2 / size.
                    rss = max(sum_squares - sum_fitted[b] * sum_fitted[b] * per_probe, 0.0)
                    variance = (prior_ss[b] + unbias * rss) * per_df
                    # The deviance is minus twice the normal log-likelihood, without its constant.
                    candidate = cost_before[b] + penalty + n_values * log(variance) + rss / variance
                    best_size[b] = size if candidate <= best_cost[b] else best_size[b]
                    best_cost[b] = min(candidate, best_cost[b])
    return lengths


@kernel
def segment_strengths(lengths: Floats, running: Floats, norms: Floats) -> Floats:
    """Trace each draw's best segmentation back from the last probe, given its :func:`best_lengths`.

    Returns probes x draws. A segment's last probe has its absolute sum, from the ``running`` sums, divided by
    ``norms[probe, size - 1]``. Other probes have -1.
    """
    n_probes, n_draws = lengths.shape
    out = np.empty((n_probes, n_draws))
    next_end = np.full(n_draws, n_probes - 1)
    for j in range(n_probes - 1, -1, -1):
        for b in range(n_draws):
            # The strength is computed even where it is not used, which is quicker than a branch.
            size = int(lengths[j, b])
            strength = abs(running[j + 1, b] - running[j + 1 - size, b]) / norms[j, size - 1]
            ends_here = next_end[b] == j
            out[j, b] = strength if ends_here else -1.0
            next_end[b] -= size if ends_here else 0
    return out
