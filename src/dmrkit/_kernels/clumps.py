"""Whether a probe's betas fall in two or three clumps, by k-means."""

import numpy as np

from dmrkit._kernels.jit import Floats, Ints, in_place, kernel

# Neighbouring clumps are this far apart in beta, and by so many SDs within clumps. Cutting evenly spread values gives
# 3.5 SDs.
_LEAST_DISTANCE, _LEAST_SDS = 0.2, 6
# The SD of a few values is often small by chance, so it is averaged with that of so many values of this SD.
_PRIOR_DF, _PRIOR_SD = 4, 0.05
# The middle third of the way between two clumps holds at most one stray sample and this share of the smaller clump.
# A peak's long tail, which the SD of all values hides, puts about a third there.
_MOST_BETWEEN = 0.1
_N_ROUNDS = 8


@in_place
def _lie_apart(betas: Floats, n_clumps: int, clump: Ints, work: Floats) -> bool:
    """Fill in each value's clump, or -1 if it is missing, and say whether the clumps are tight and far apart."""
    centres, sums, sizes = work[0], work[1], work[2]
    low, high = np.inf, -np.inf
    for beta in betas:
        low = beta if beta < low else low
        high = beta if beta > high else high
    if not high - low >= (n_clumps - 1) * _LEAST_DISTANCE:
        return False
    for k in range(n_clumps):
        centres[k] = low + k * (high - low) / (n_clumps - 1)

    for _ in range(_N_ROUNDS):
        for k in range(n_clumps):
            sums[k] = sizes[k] = 0.0
        for i in range(len(betas)):
            clump[i] = -1
            if not np.isnan(betas[i]):
                nearest = 0
                for k in range(1, n_clumps):
                    nearest += betas[i] > (centres[k - 1] + centres[k]) / 2
                clump[i] = nearest
                sums[nearest] += betas[i]
                sizes[nearest] += 1
        for k in range(n_clumps):
            if not sizes[k]:
                return False
            centres[k] = sums[k] / sizes[k]

    for k in range(1, n_clumps):
        middle, reach = (centres[k - 1] + centres[k]) / 2, (centres[k] - centres[k - 1]) / 6
        n_between = 0
        for beta in betas:
            n_between += abs(beta - middle) < reach
        if n_between > 1 + _MOST_BETWEEN * min(sizes[k - 1], sizes[k]):
            return False

    squares = _PRIOR_DF * _PRIOR_SD**2
    df = _PRIOR_DF - n_clumps
    for i in range(len(betas)):
        if clump[i] >= 0:
            squares += (betas[i] - centres[clump[i]]) ** 2
            df += 1
    distance = min(centres[1] - centres[0], centres[n_clumps - 1] - centres[n_clumps - 2])
    return bool(distance >= max(_LEAST_DISTANCE, _LEAST_SDS * np.sqrt(squares / df)))


@in_place
def _n_outside(clump: Ints, groups: Ints, sizes: Ints) -> int:
    """Return how many samples lie outside their group's main clump. ``sizes`` has room for groups x clumps."""
    for group in range(len(sizes)):
        sizes[group, 0] = sizes[group, 1] = sizes[group, 2] = 0
    for i in range(len(clump)):
        if clump[i] >= 0:
            sizes[groups[i], clump[i]] += 1
    outside = 0
    for group in range(len(sizes)):
        first, second, third = sizes[group, 0], sizes[group, 1], sizes[group, 2]
        outside += first + second + third - max(first, second, third)
    return outside


@kernel
def count_clumps(betas: Floats, groups: Ints, n_groups: int) -> Ints:
    """Return 2 or 3 for the probes x samples that fall in so many clumps, unless those are just the groups. Else 1."""
    counts = np.empty(len(betas), np.int64)
    clump = np.empty(len(groups), np.int64)
    sizes = np.empty((n_groups, 3), np.int64)
    work = np.empty((3, 3))
    for j in range(len(betas)):
        counts[j] = 1
        for n_clumps in range(2, 4):
            if _lie_apart(betas[j], n_clumps, clump, work) and _n_outside(clump, groups, sizes) >= 2:
                counts[j] = n_clumps
    return counts
