"""Sums over the neighbours of each probe, and over the pairs among them."""

import numpy as np

from dmrkit._kernels.jit import Floats, Ints, add_scaled, dot, in_place, inlined, kernel


@inlined
def _weight(distance: int, sharpness: float) -> float:
    return np.exp(-0.5 * (distance * sharpness) ** 2) if sharpness else 1.0


@kernel
def window_sums(first: Ints, last: Ints, positions: Ints, sharpness: float, values: Floats) -> Floats:
    """Sum each window's rows under a Gaussian weight of SD ``1 / sharpness`` around the probe that it belongs to."""
    out = np.zeros((len(first), values.shape[1]))
    for j in range(len(first)):
        for i in range(first[j], last[j]):
            add_scaled(out[j], _weight(positions[i] - positions[j], sharpness), values[i])
    return out


@kernel
def pair_sums(first: Ints, last: Ints, positions: Ints, sharpness: float, starts: Ints, band: Floats) -> Floats:
    """Sum ``band`` over each window's pairs, weighted as in :func:`window_sums`.

    The values of probe i with the probes after it begin at ``band[starts[i]]``.
    """
    out = np.zeros(len(first))
    weights = np.empty(len(positions))
    for j in range(len(first)):
        for i in range(first[j], last[j]):
            weights[i] = _weight(positions[i] - positions[j], sharpness)
        for i in range(first[j], last[j]):
            out[j] += weights[i] * dot(weights[i + 1 : last[j]], band[starts[i] :])
    return out


@kernel
def pair_products(rows: Floats, left: Ints, right: Ints) -> Floats:
    """Return the inner products of pairs of rows."""
    out = np.empty(len(left))
    for pair in range(len(left)):
        out[pair] = dot(rows[left[pair]], rows[right[pair]])
    return out


@kernel
def look_up(z: Floats, table: Floats, step: float) -> Floats:
    """Interpolate a function of |z| that is tabulated from 0 in equal steps, continuing its last one."""
    out = np.empty(z.shape)
    for j in range(z.shape[0]):
        for b in range(z.shape[1]):
            place = abs(z[j, b]) / step
            # An unsigned index spares numba the check for a negative one.
            k = np.uint64(min(place, len(table) - 2.0))
            out[j, b] = table[k] + (place - k) * (table[k + np.uint64(1)] - table[k])
    return out


@in_place
def _centred_ranks(counts: Floats, levels: Ints, total: float, at_level: Floats, out: Floats) -> float:
    """Rank probes that each occur ``counts`` times, around a mean rank of 0; return the ranks' sum of squares.

    ``total`` is the sum of the counts, and ``at_level`` is room to work in.
    """
    for level in range(len(at_level)):
        at_level[level] = 0.0
    for i in range(len(counts)):
        at_level[levels[i]] += counts[i]

    below = squares = 0.0
    for level in range(len(at_level)):
        count = at_level[level]
        # Ties share the mid-rank below + (count + 1) / 2, and the mean of all ranks is (total + 1) / 2.
        at_level[level] = below + (count - total) / 2
        squares += count * at_level[level] ** 2
        below += count

    for i in range(len(counts)):
        out[i] = at_level[levels[i]]
    return squares


@kernel
def lagged_spearman(start: Ints, end: Ints, levels: Ints, edges: Ints) -> Floats:
    """Return the rank correlation of the pairs whose gap lies in each bin, NaN if it has none, without listing them.

    ``levels`` are dense ranks from 0. Within a bin, a probe counts once for each pair that it is in.
    """
    m = len(start)
    out = np.full(len(edges) - 1, np.nan)
    # In the bin that ends at edges[k], probe i is the left one of a pair with each probe from low[i] up to high[i].
    low = np.empty(m, np.int64)
    high = np.arange(1, m + 1)
    times_left = np.empty(m)
    times_right_steps = np.empty(m + 1)
    left_rank = np.empty(m)
    right_rank = np.empty(m)
    work = np.empty(m)
    for k in range(len(edges)):
        times_right_steps[:] = 0.0
        n_pairs = 0.0
        for i in range(m):
            low[i] = j = high[i]
            while j < m and start[j] - end[i] < edges[k]:
                j += 1
            high[i] = j
            times_left[i] = j - low[i]
            # The running sum of these steps is how often each probe is the right one.
            times_right_steps[low[i]] += 1.0
            times_right_steps[j] -= 1.0
            n_pairs += times_left[i]
        # The first pass only skips the pairs below the first edge.
        if k == 0 or n_pairs < 2:
            continue

        left_squares = _centred_ranks(times_left, levels, n_pairs, work, left_rank)
        right_squares = _centred_ranks(np.cumsum(times_right_steps[:m]), levels, n_pairs, work, right_rank)
        products = 0.0
        for i in range(m):
            for j in range(low[i], high[i]):
                products += left_rank[i] * right_rank[j]
        out[k - 1] = products / np.sqrt(left_squares * right_squares)
    return out
