"""Each group's mean methylation along a stretch of the genome, with its 95% interval."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from dmrkit._inference.tails import t_critical
from dmrkit._kernels.jit import Floats, Ints

MOST_UNSMOOTHED = 60
"""More probes than this are smoothed, and so are counts, since few reads make a site's mean noisy."""
# The kernel's SD is this share of the stretch, or the typical gap between sites if that is more. It is cut at 3 SDs.
_BANDWIDTH, _CUT = 1 / 40, 3
# A line is not drawn across a gap of more than this share of the stretch.
_WIDEST_LINK = 0.15


class Smoother(NamedTuple):
    """Where a curve is evaluated, and how much each site counts there."""

    x: Floats
    kernel: Floats | None
    """Those places x sites. None leaves the sites as they are."""

    @classmethod
    def of(cls, x: Floats, *, counts: bool, n_places: int = 200) -> Self:
        """Choose it for the sites at ``x``, which ascend."""
        if not np.ptp(x) or (len(x) <= MOST_UNSMOOTHED and not counts):
            return cls(x, None)
        sd = max(_BANDWIDTH * np.ptp(x), min(float(np.median(np.diff(x))), _WIDEST_LINK / _CUT * np.ptp(x)))
        # A curve is shown only at sites, so never where there are no data.
        even = np.linspace(x[0], x[-1], n_places)
        places = np.unique(x if len(x) <= n_places else x[np.searchsorted(x, even).clip(max=len(x) - 1)])
        distances = (places[:, None] - x) / sd
        return cls(places, np.exp(-(distances**2) / 2) * (np.abs(distances) < _CUT))

    def apply(self, values: Floats, weights: Floats | float = 1.0) -> tuple[Floats, Floats]:
        """Return places x columns of the weighted means of sites x columns, and their weights."""
        weights = np.where(np.isnan(values), 0.0, weights)
        if self.kernel is None:
            return values, weights
        totals = self.kernel @ weights
        with np.errstate(invalid="ignore"):
            return self.kernel @ (np.nan_to_num(values) * weights) / totals, totals

    @property
    def breaks(self) -> Ints:
        """The places that a line does not join to the one before."""
        return (
            np.flatnonzero(np.diff(self.x) > _WIDEST_LINK * np.ptp(self.x)) + 1 if len(self.x) > 8 else np.zeros(0, int)
        )


class Grouping(NamedTuple):
    """Which samples are averaged into one unit, as a subject's are, and which group each unit is in."""

    units: Floats
    """Samples x units, 1 or 0."""
    groups: Ints
    n_groups: int

    @classmethod
    def of(cls, groups: pd.Series, subjects: pd.Series | None) -> Self:
        """Take a categorical column, and each sample's subject."""
        codes = groups.cat.codes.to_numpy(np.int64)
        owners = np.arange(len(groups)) if subjects is None else pd.factorize(subjects[groups.index])[0]
        pairs, unit = np.unique(np.c_[codes, owners], axis=0, return_inverse=True)
        return cls(np.eye(len(pairs))[unit.ravel()], pairs[:, 0], len(groups.cat.categories))


class Curves(NamedTuple):
    """Each is groups x places."""

    mean: Floats
    margin: Floats
    """Half the interval, which for equal weights is Student's."""
    n: Ints
    """How many samples or subjects have a value."""


def group_curves(smoother: Smoother, betas: Floats, depth: Floats | None, grouping: Grouping) -> Curves:
    """Summarise sites x samples. Each sample is smoothed first, so the interval is that between samples."""
    values, weights = smoother.apply(betas, 1.0 if depth is None else depth)
    totals = weights @ grouping.units
    means, margins, sizes = [], [], []
    with np.errstate(invalid="ignore", divide="ignore"):
        values = np.nan_to_num((np.nan_to_num(values) * weights) @ grouping.units / totals)
        weights = np.sign(totals) if depth is None else totals
        for group in range(grouping.n_groups):
            own = grouping.groups == group
            shares = weights[:, own] / weights[:, own].sum(axis=1, keepdims=True)
            n = np.count_nonzero(weights[:, own], axis=1)
            mean = (shares * values[:, own]).sum(axis=1)
            # The variance of a weighted mean, from the residuals, each scaled for its leverage (HC2).
            variance = ((shares * (values[:, own] - mean[:, None])) ** 2 / (1 - shares)).sum(axis=1)
            means.append(mean)
            margins.append(np.where(n > 1, np.sqrt(variance), np.nan))
            sizes.append(n)
    distinct, which = np.unique(sizes, return_inverse=True)
    critical = np.asarray(t_critical((distinct - 1).clip(1)))[which]
    return Curves(np.array(means), critical * margins, np.array(sizes))


def filling_view(x: Floats, start: float, end: float) -> tuple[float, float]:
    """Return the limits of an axis that holds the sites at ``x`` and the stretch from ``start`` to ``end``."""
    low, high = min(x.min(), start), max(x.max(), end)
    margin = max(0.04 * (high - low), 10)
    return low - margin, high + margin
