"""Tests of whole regions, by the sum of their probes' squared z."""

from typing import Any

import numpy as np

from dmrkit._inference import tails
from dmrkit._inference.null import Null
from dmrkit._inference.scores import Scores
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.spans import running_sums

# These keep the moments of a region that has no variation above zero.
_LEAST_MEAN = 1e-9
_LEAST_VARIANCE = 1e-12


def square_sums(scores: Scores, mixing: Any, bounds: Ints) -> Floats:
    """Return regions x draws of sums of squared z, with the observed draw first.

    ``bounds`` are the regions' rows. The z are first multiplied by ``mixing``, a sparse matrix, unless that is None.
    """
    of_batches = []
    for draws in scores.draws():
        components = draws.z if mixing is None else mixing @ draws.z
        of_batches.append(np.diff(running_sums(components**2)[bounds], axis=0))
    return np.hstack(of_batches)


def standardise(sums: Floats, null: Null) -> Floats:
    """Turn regions x draws of sums into normal deviates. Add the permuted ones to ``null``, and return the observed.

    Each sum is judged as a scaled chi-squared with the mean and variance that its region has in the other permutations.
    That allows for correlation at any distance, and puts regions of all sizes on one scale.
    """
    mean, variance = _moments_of_others(sums, null.resolution.n_repeats)
    # Satterthwaite's degrees of freedom.
    df = (2 * mean**2 / variance.clip(_LEAST_VARIANCE)).clip(1)
    strength = tails.chi2_deviate(sums, mean, df)
    n_perms = sums.shape[1] - 1
    null.add(np.ascontiguousarray(strength[:, 1:]), np.arange(n_perms))
    return strength[:, 0]


def _moments_of_others(sums: Floats, n_repeats: int) -> tuple[Floats, Floats]:
    """Return regions x draws of the mean and variance of the permuted sums, each without the draw's own.

    The observed draw is not among the B permutations, so no permutation may be judged by itself either. Each
    arrangement recurs r = ``n_repeats`` times, as the observed one does, and is left out with its repeats.
    """
    n_perms = sums.shape[1] - 1  # B
    n_others = max(n_perms - n_repeats, 1)
    permuted_mean = sums[:, 1:].mean(axis=1, keepdims=True)
    deviation = sums - permuted_mean
    observed_share = n_repeats / (n_perms + n_repeats)
    overall_mean = permuted_mean + deviation[:, :1] * observed_share
    # From here on, this is what each draw has to take out of the permutations' moments.
    deviation[:, 0] = 0.0

    # A draw's r copies are replaced by the mean of all, the observed one included, since the mean of one or two others
    # alone can be near zero. For the observed draw, r copies of that mean are added.
    replaced_share = np.full(n_perms + 1, n_repeats / max(n_perms, 1))
    replaced_share[0] = observed_share
    mean = permuted_mean + (overall_mean - permuted_mean - deviation) * replaced_share
    mean = mean.clip(_LEAST_MEAN)

    # Leaving out r copies of a value lowers a sum of squares by r B / (B - r) times its squared deviation.
    squares = np.square(deviation, out=deviation)
    others_ss = (squares.sum(axis=1, keepdims=True) - squares * (n_repeats * n_perms / n_others)).clip(0)
    # Their mean takes the degrees of freedom of one arrangement, which are r.
    others_df = np.full(n_perms + 1, float(max(n_others - n_repeats, n_repeats)))
    others_df[0] = n_others
    variance = others_ss / others_df

    # A few permutations say little of a variance. So one more arrangement is counted, with the largest variance that a
    # sum of squared normal values can have: that of a chi-squared on one degree of freedom.
    prior_weight = min(n_repeats / n_perms, 1)
    variance += (2 * mean**2 - variance) * prior_weight
    return mean, variance
