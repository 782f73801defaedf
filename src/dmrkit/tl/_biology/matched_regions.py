"""A background for hits: stretches of the tested probes that are as long, as wide and as dense in CpGs."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from dmrkit._genome.coordinates import Genome
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._tuning import enrich as tuning

# Bisection finds the saddlepoint between minus and plus this, to within rounding.
_LARGEST_TILT = 50.0
_BISECTIONS = 60
# Nearer the mean than this z, the saddlepoint's correction is only rounding.
_CENTRAL_Z = 1e-3


def _classes(values: Ints) -> Ints:
    """Put positive numbers into classes of equal ratio."""
    return np.floor(tuning.CLASSES_PER_DOUBLING * np.log2(values)).astype(np.int64)


def _stretches(sizes: Ints, n_probes: int) -> tuple[Ints, Ints]:
    """Return the ends of evenly spaced stretches of probes, whose numbers of probes are distributed as ``sizes``."""
    total = max(tuning.FEWEST_MATCHES, tuning.MATCHES_PER_HIT * len(sizes))
    first, last = [], []
    for size, count in zip(*np.unique(sizes, return_counts=True), strict=True):
        n_starts = n_probes - size + 1
        n_chosen = min(total * count // len(sizes), n_starts)
        first.append((np.arange(n_chosen) + 0.5) * n_starts // n_chosen)
        last.append(first[-1] + size)
    return np.concatenate(first).astype(np.int64), np.concatenate(last).astype(np.int64)


class Background(NamedTuple):
    """Some hits, followed by the stretches that match any of them."""

    regions: pd.DataFrame
    stratum: Ints
    """Which of them are alike."""
    n_hits: int

    @classmethod
    def of(cls, genome: Genome, tested: Ints, constant: Ints, first: Ints, last: Ints) -> Self:
        """Match hits that reach from ``first`` up to ``last`` among the ``tested`` probes of a genome."""
        n_hits = len(first)
        others = _stretches(last - first, len(tested))
        first = np.r_[first, others[0]]
        last = np.r_[last, others[1]]
        leftmost = tested[first]
        rightmost = tested[last - 1]

        # Density counts the CpGs around a region's middle that were tested, and those that were too ``constant`` to be.
        offsets = genome.offsets
        width = offsets[rightmost] - offsets[leftmost]
        middle = offsets[leftmost] + width // 2
        reach = tuning.DENSITY_WINDOW // 2
        measured = offsets[np.union1d(tested, constant)]
        density = np.searchsorted(measured, middle + reach) - np.searchsorted(measured, middle - reach)
        traits = np.column_stack([_classes(last - first), _classes(width + tuning.LEAST_WIDTH), _classes(density + 1)])
        stratum = np.unique(traits, axis=0, return_inverse=True)[1].ravel()

        # No hit is like a stretch that crosses from one chromosome to the next.
        matched = np.isin(stratum, stratum[:n_hits])
        leftmost = leftmost[matched]
        places = {"Chromosome": genome.chromosome[leftmost], "Start": genome.start[leftmost]}
        regions = pd.DataFrame(places | {"End": genome.end[rightmost[matched]]})
        return cls(regions, np.unique(stratum[matched], return_inverse=True)[1], n_hits)

    @property
    def hits_by_stratum(self) -> Ints:
        """The number of hits in each stratum."""
        return np.bincount(self.stratum[: self.n_hits])

    def chances(self, overlaps: Bools) -> Floats:
        """Return each stratum's share of regions that overlap a set. The hits count, so no overlap is impossible."""
        return np.bincount(self.stratum, overlaps) / np.bincount(self.stratum)


def log_upper_tail(observed: Ints, sizes: Ints, chances: Floats) -> Floats:
    """Return log P(X >= observed) for sums of binomials, whose ``chances`` are sets x strata of these ``sizes``.

    This is Barndorff-Nielsen's saddlepoint approximation, with Daniels' correction for whole numbers.
    """
    log_odds = special.logit(chances)
    target = observed - 0.5

    # The tilt s that moves the mean to the target.
    low = np.full(len(observed), -_LARGEST_TILT)
    high = -low
    for _ in range(_BISECTIONS):
        tilt = (low + high) / 2
        tilted = special.expit(log_odds + tilt[:, None])
        too_low = tilted @ sizes < target
        low = np.where(too_low, tilt, low)
        high = np.where(too_low, high, tilt)

    # r is the root of the deviance at that tilt, and u its Wald statistic. The tail is that of z = r + log(u / r) / r.
    deviance = 2 * (special.rel_entr(tilted, chances) + special.rel_entr(1 - tilted, 1 - chances)) @ sizes
    r = np.sign(tilt) * np.sqrt(deviance.clip(0))
    u = 2 * np.sinh(tilt / 2) * np.sqrt((tilted * (1 - tilted)) @ sizes)
    with np.errstate(divide="ignore", invalid="ignore"):
        z = np.where(np.abs(r) > _CENTRAL_Z, r + np.log(u / r) / r, r)
    # Overlaps that were certain are no evidence.
    return np.where(target > (chances == 1) @ sizes, special.log_ndtr(-z), 0.0)
