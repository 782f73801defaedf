"""GlobalP: the z of a region's probes against their correlation, on as many degrees of freedom (Lent et al. 2018)."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg

from dmrkit._inference import tails
from dmrkit._inference.analytic import least_squares, statistic
from dmrkit._inference.resampling import Deviates, Draws, Strengths
from dmrkit._kernels.basis import DF
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes, unit_rows

# Directions in which the probes vary less than this share of the most are collinear: a condition number of 30.
_COLLINEAR = 1 / 900


class Tests(NamedTuple):
    """One row per region."""

    chi2: Floats
    df: Ints
    strengths: Strengths | None


def _whitener(units: Floats, most: int) -> Floats:
    """Return components x probes that turn correlated probes into uncorrelated scores, at most ``most`` of them."""
    vectors, lengths, _ = linalg.svd(units, full_matrices=False)
    count = min(int(np.count_nonzero(lengths**2 > _COLLINEAR * lengths[0] ** 2)), most)
    return (vectors[:, :count] / lengths[:count]).T


def globalp(deviates: Deviates, values: Floats, bounds: Ints, *, calibrated: bool) -> Tests:
    """Test the regions of probes x samples that lie between ``bounds``."""
    units, t = unit_rows(deviates.residuals(values)), statistic(least_squares(deviates.model, values))
    # As many components as samples would fit any variable perfectly.
    most = max(int(deviates.basis.counts[DF]) // 2, 1)
    regions = [(part, _whitener(units[part], most)) for part in (slice(*ends) for ends in pairwise(bounds))]
    df = np.array([len(whitener) for _, whitener in regions])
    chi2 = np.array([np.sum((whitener @ t[part]) ** 2) for part, whitener in regions])
    if not calibrated:
        return Tests(chi2, df, None)

    starts, count = bounds_from_sizes(df)[:-1], df[:, None].astype(float)

    def strength(draws: Draws) -> Floats:
        return tails.chi2_deviate(np.add.reduceat(draws.z**2, starts), count, count)

    components = np.vstack([whitener @ units[part] for part, whitener in regions])
    return Tests(chi2, df, deviates.tally(components, strength))
