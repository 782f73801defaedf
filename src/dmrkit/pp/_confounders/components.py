"""Principal components from the Gram matrix: the samples x samples of inner products over the probes."""

import numpy as np
from scipy import linalg

from dmrkit._kernels.jit import Floats
from dmrkit._regions.ordination import largest_entries

ROUNDING = 1e-10
"""A sum of squares below this share of the total is rounding error."""


def residual_gram(gram: Floats, terms: Floats) -> Floats:
    """Return the Gram matrix of the residuals on orthonormal rows: (I - H) G (I - H), with the hat matrix H."""
    one_side = gram - terms.T @ (terms @ gram)
    return one_side - one_side @ terms.T @ terms


def all_components(gram: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues, largest first, and their vectors as columns."""
    eigenvalues, vectors = linalg.eigh(gram, driver="evd")
    return eigenvalues[::-1], vectors[:, ::-1]


def leading_components(gram: Floats, n_components: int) -> tuple[Floats, Floats]:
    """Return the first few of :func:`all_components`, which is quicker."""
    eigenvalues, vectors = linalg.eigh(gram, subset_by_index=(len(gram) - n_components, len(gram) - 1))
    return eigenvalues[::-1], vectors[:, ::-1]


def count_above_noise(eigenvalues: Floats, n_probes: int, df: int) -> int:
    """Return how many of the descending eigenvalues of residuals on ``df`` degrees of freedom lie beyond noise."""
    n_nonzero = min(df, n_probes)
    singular_values = np.sqrt(eigenvalues[:n_nonzero].clip(ROUNDING * eigenvalues[0]))

    # Marchenko and Pastur: noise with the SD s has singular values up to s (sqrt(n_probes) + sqrt(df)).
    noise_sd = np.sqrt(np.sum(singular_values**2) / (df * n_probes))
    edge = noise_sd * (np.sqrt(n_probes) + np.sqrt(df))

    # That holds for independent probes of one variance. Real ones spread the noise further, to both sides, so it may
    # also reach as far above the median as the smallest value lies below it.
    mirrored_edge = 2 * np.median(singular_values) - singular_values[-1]
    return int(np.count_nonzero(singular_values > max(edge, mirrored_edge)))


def with_fixed_signs(components: Floats) -> Floats:
    """Turn each column so that its largest entry is positive, since an eigenvector's sign is arbitrary."""
    return np.asarray(components * np.sign(largest_entries(components)))
