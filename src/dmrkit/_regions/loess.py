"""Local quadratic regression along the genome, as a sparse matrix."""

import numpy as np
from scipy import sparse

from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes, members_of, run_ids


def local_quadratic(positions: Floats, clusters: Ints, span: float) -> sparse.csr_array:
    """Return the matrix that fits a parabola at each position, with tricube weights out to ``span`` in its cluster."""
    cluster = run_ids(clusters)
    first = np.maximum(np.searchsorted(positions, positions - span, "right"), clusters[cluster])
    last = np.minimum(np.searchsorted(positions, positions + span), clusters[cluster + 1])

    # The entries of the matrix: one for each centre and each of its neighbours.
    bounds = bounds_from_sizes(last - first)
    centre = run_ids(bounds)
    neighbour = members_of(first, last)
    distance = positions[neighbour] - positions[centre]
    weight = (1 - np.abs(distance / span) ** 3) ** 3

    # X has the columns 1, d and d^2, so (X' W X)_ab = sum(w d^(a + b)). Scaling d to at most 1 keeps that invertible.
    furthest = np.maximum.reduceat(np.abs(distance), bounds[:-1]).clip(1)
    powers = np.vander(distance / furthest[centre], 5, increasing=True)
    moments = np.add.reduceat(weight[:, None] * powers, bounds[:-1])
    normal_matrix = moments[:, np.add.outer(np.arange(3), np.arange(3))]

    # The fit at the centre is the intercept: the first row of (X' W X)^-1 X' W.
    first_row = np.linalg.pinv(normal_matrix, rtol=1e-12, hermitian=True)[:, 0]
    entries = weight * (first_row[centre] * powers[:, :3]).sum(axis=1)
    return sparse.csr_array((entries, neighbour, bounds))
