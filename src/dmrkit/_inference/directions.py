"""A joint test as a sum of single ones (docs/formulas.md, "Several tested terms").

The chi-squared of J terms is the sum of J squared z, along any orthonormal *directions* in their span. An outlier in a
rare level gives one of those z a long tail, which would set the threshold for all. So the directions are chosen to keep
a rare level apart, and each has variance ratios and a null distribution of its own, which makes its z normal.

All directions share the permutations. :attr:`Draws.z_by_direction` has their signed z, which by chance are about
independent and normal, and :attr:`Draws.z` the root of their sum of squares. The chi-squared of a region is likewise a
sum over the directions, with J times the degrees of freedom. A single term is its own only direction.
"""

import numpy as np

from dmrkit._inference import tails
from dmrkit._inference.null import Null
from dmrkit._kernels.jit import Floats

SCORE_STEP = 0.25
"""The spacing of the z at which a direction's normal scores are listed. Between them, they are interpolated."""
_N_SCORES = 41
# Leverages that agree to these digits are tied.
_TIED_DIGITS = 9


def rarest_first(terms: Floats) -> Floats:
    """Return orthonormal terms x samples turned to their directions, by Gram-Schmidt with pivoting.

    Each direction is what the terms still fit of the sample that has the most leverage. For a factor, that is the
    rarest level against the rest, then the next rarest against those that remain, and so on: Helmert's contrasts. They
    do not depend on which level is the reference.
    """
    remaining = terms
    rotation = []
    for _ in range(len(terms)):
        leverage = (remaining**2).sum(axis=0)
        pivot = remaining[:, np.argmax(leverage.round(_TIED_DIGITS))]
        combination = pivot / np.linalg.norm(pivot)
        remaining = remaining - np.outer(combination, combination @ remaining)
        # This leaves a single term its sign.
        rotation.append(combination * np.copysign(1.0, combination[-1]))
    return np.asarray(np.array(rotation) @ terms)


def normal_scores(null: Null) -> Floats:
    """Return Q^-1(p(z)) at z = 0, 0.25, ..., from one direction's permuted |z|. No score is larger than its z."""
    z: Floats = np.arange(_N_SCORES, dtype=np.float64) * SCORE_STEP
    log_p = null.p_values(z, "fdr_bh", n_places=1).log_p
    return np.minimum(tails.normal_deviate(log_p), z)
