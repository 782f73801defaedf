"""Windows of sites in a scan of counts: their pooled reads, and the best of them in each permutation."""

import numpy as np

from dmrkit._kernels.jit import Floats, Ints, kernel
from dmrkit._kernels.read_tables import poisson_deviance
from dmrkit._kernels.spans import disjoint

# A variance below this is what rounding leaves of a difference between running sums.
_NO_VARIANCE = 1e-9


@kernel
def pooled_residuals(
    scores: Floats, weights: Floats, first: Ints, last: Ints, shared_dispersion: float
) -> tuple[Floats, Floats]:
    """Return windows x samples of pooled residuals, and of their SD, which is NaN where a sample has no reads.

    ``scores`` are sites x samples of Pearson residuals r, and ``weights`` the independent reads w behind each.
    A sample's pooled residual is u = sum sqrt(w) r. The site's mean has taken up the share w / sum(w) of its variance,
    which leaves f w. The ``shared_dispersion`` phi' is the covariance of a sample's true levels at two sites of a
    window, in units of their binomial variances. So var(u) = sum f w + phi' ((sum sqrt(f) w)^2 - sum f w^2).
    """
    n_sites, n_samples = scores.shape
    totals = np.zeros((n_sites + 1, n_samples))
    own_variances = np.zeros((n_sites + 1, n_samples))
    loadings = np.zeros((n_sites + 1, n_samples))
    for site in range(n_sites):
        site_weight = weights[site].sum()
        for i in range(n_samples):
            w = weights[site, i]
            freedom = 1.0 - w / site_weight if w else 0.0
            totals[site + 1, i] = totals[site, i] + (np.sqrt(w) * scores[site, i] if w else 0.0)
            own_variances[site + 1, i] = own_variances[site, i] + freedom * w * (1.0 - shared_dispersion * w)
            loadings[site + 1, i] = loadings[site, i] + np.sqrt(freedom) * w

    pooled = np.empty((len(first), n_samples))
    sds = np.empty((len(first), n_samples))
    for window in range(len(first)):
        before = first[window]
        after = last[window]
        for i in range(n_samples):
            variance = own_variances[after, i] - own_variances[before, i]
            variance += shared_dispersion * (loadings[after, i] - loadings[before, i]) ** 2
            pooled[window, i] = totals[after, i] - totals[before, i]
            sds[window, i] = np.sqrt(variance) if variance > _NO_VARIANCE else np.nan
    return pooled, sds


@kernel
def limit_by_skew(z: Floats, from_reads: Floats, skewness: Floats) -> Floats:
    """Return z, but no more than the tail of a Poisson distribution with this skewness allows.

    ``from_reads`` is the same statistic with the variance that the reads predict, of which the skewness is known.
    """
    limited = np.empty(len(z))
    for k in range(len(z)):
        size = max(abs(z[k]), abs(from_reads[k]))
        limit = np.sqrt(poisson_deviance(size, 1.0, max(np.sign(z[k]) * skewness[k], 0.0)))
        limited[k] = np.copysign(min(abs(z[k]), limit), z[k])
    return limited


@kernel
def best_in_each_draw(
    z: Floats, intercept: Floats, slope: Floats, first: Ints, last: Ints, least: float
) -> tuple[Ints, Floats]:
    """Choose windows that do not overlap in each column of windows x draws of z, from the best one down to ``least``.

    A window has the squared equivalent z ``intercept + slope * z^2``. Returns the chosen ones' draws and equivalent z.
    """
    n_windows, n_draws = z.shape
    listed = np.empty((n_draws, n_windows), np.int32)
    n_listed = np.zeros(n_draws, np.int64)
    for window in range(n_windows):
        least_z2 = (least**2 - intercept[window]) / slope[window]
        for draw in range(n_draws):
            if z[window, draw] ** 2 > least_z2:
                listed[draw, n_listed[draw]] = window
                n_listed[draw] += 1

    draws = np.empty(n_listed.sum(), np.int64)
    equivalent_z = np.empty(n_listed.sum())
    n_chosen = 0
    for draw in range(n_draws):
        windows = listed[draw, : n_listed[draw]]
        squared = np.empty(len(windows))
        starts = np.empty(len(windows), np.int64)
        ends = np.empty(len(windows), np.int64)
        for k, window in enumerate(windows):
            squared[k] = intercept[window] + slope[window] * z[window, draw] ** 2
            starts[k] = first[window]
            ends[k] = last[window]
        for k in disjoint(starts, ends, np.argsort(-squared)):
            draws[n_chosen] = draw
            equivalent_z[n_chosen] = np.sqrt(squared[k])
            n_chosen += 1
    return draws[:n_chosen], equivalent_z[:n_chosen]
