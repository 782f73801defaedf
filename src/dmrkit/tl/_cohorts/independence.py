"""Whether two tables of statistics come from the same samples."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from dmrkit._kernels.jit import Floats

# Independent cohorts differ as much as chance makes them, or more. Probes are correlated, so two small cohorts can
# differ by less, but hardly by less than this share. docs/benchmarks/cohorts.md has the measurements.
_LEAST_HETEROGENEITY = 0.35
# The other constants were set by judgement. This many correlated probes count as one independent difference.
_PROBES_PER_DF = 5
# How often chance may make two independent cohorts with few probes look like one.
_FALSE_ALARMS = 1e-4
_MOST_COMPARED = 20_000
# A few outlying differences should not hide that all others are small.
_LARGEST_SQUARE = 9.0


def heterogeneity(one: Floats, other: Floats) -> tuple[float, int]:
    """Return the variance of the differences between two cohorts' statistics, over that of chance, and their number."""
    shared = np.flatnonzero(np.isfinite(one + other) & ((one != 0) | (other != 0)))
    if not len(shared):
        return np.inf, 0
    stride = 1 + len(shared) // _MOST_COMPARED
    one = one[shared[::stride]].astype(float)
    other = other[shared[::stride]].astype(float)
    if one @ other < 0:
        # The same cohort may have been run with the other reference.
        other = -other

    # For independent z without an effect, these are two independent chi-squared variables with 1 df.
    squared_sum = (one + other) ** 2 / 2
    squared_difference = (one - other) ** 2 / 2
    # Where both cohorts' errors are too large, their sums vary less than by chance too.
    chance_variance = min(squared_sum.mean(), 1.0)
    # A covariate changes strong statistics most. Choosing by the sum leaves independent cohorts' differences alone.
    weaker = squared_sum <= np.median(squared_sum)
    variance = squared_difference[weaker].clip(max=_LARGEST_SQUARE).mean()
    return float(variance / chance_variance), int(weaker.sum())


def are_same_cohort(one: Floats, other: Floats) -> bool:
    """Say whether two sets of statistics are far more alike than those of different samples can be."""
    ratio, n_probes = heterogeneity(one, other)
    df = max(n_probes / _PROBES_PER_DF, 1)
    chance_of_so_little = stats.chi2.cdf(ratio * df, df)
    return bool(ratio < _LEAST_HETEROGENEITY and chance_of_so_little < _FALSE_ALARMS)


def check_distinct(names: list[str], statistics: NDArray[np.floating]) -> None:
    """Raise if cohorts x probes of t statistics show a cohort that is given twice."""
    for (name, one), (other_name, other) in combinations(zip(names, statistics, strict=True), 2):
        if are_same_cohort(one, other):
            ratio, _ = heterogeneity(one, other)
            raise ValueError(
                f"The cohorts {name!r} and {other_name!r} have the same samples, which would count twice: their "
                f"statistics differ by only {ratio:.0%} of the variance that chance gives. One "
                "may be the other saved again, or run with other covariates. Keep one of them."
            )
