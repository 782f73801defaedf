"""The number of tests that dmrff's search among the sub-runs of its candidates amounts to."""

import numpy as np
from scipy import special

from dmrkit._inference import tails
from dmrkit._kernels.jit import Ints
from dmrkit._tuning import callers as tuning


def _implicit_tests(cluster_sizes: Ints, p_cutoff: float) -> int:
    """Count the runs that the search tests without looking at them, because their probes make no candidate.

    dmrff counts only the sub-runs of its candidates, yet any run of a cluster would be one, had it been extreme.
    Each counts with the chance that both its ends are then significant. That is for independent probes, the worst case.
    """
    n_probes = cluster_sizes.sum()
    length = np.arange(2, tuning.LONGEST_RUN_BY_CHANCE + 1)

    # A cluster of m probes has m - k + 1 runs of length k.
    sizes, n_clusters = np.unique(cluster_sizes, return_counts=True)
    n_runs = np.maximum(sizes - length[:, None] + 1, 0) @ n_clusters

    # Given that a run's z is at the genome-wide threshold, each probe's z is N(threshold / sqrt(k), 1 - 1 / k).
    threshold, cutoff = tails.normal_deviate(np.log([tails.ALPHA / n_probes, p_cutoff]))
    end_is_significant = special.ndtr((threshold / np.sqrt(length) - cutoff) / np.sqrt(1 - 1 / length))
    return int(n_probes + n_runs @ end_is_significant**2)


def count_tests(cluster_sizes: Ints, candidate_sizes: Ints, p_cutoff: float, *, calibrated: bool) -> int:
    """Return the number of tests to correct for: the probes and the sub-runs of candidates, or the implicit ones."""
    # As published: all probes, and max(k (k - 1) / 2, 1) for each candidate of k probes.
    n_subruns = np.maximum(candidate_sizes * (candidate_sizes - 1) // 2, 1)
    explicit = int(cluster_sizes.sum() + n_subruns.sum())
    if not calibrated:
        return explicit
    return max(explicit, _implicit_tests(cluster_sizes, p_cutoff))
