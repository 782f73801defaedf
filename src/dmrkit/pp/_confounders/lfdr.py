"""Local false discovery rates, with the settings of the sva package (doi:10.1073/pnas.0808709105)."""

import numpy as np
from scipy import ndimage, special, stats

from dmrkit._kernels.jit import Floats

# Storey's lambda: p-values above it are taken to be null.
_NULL_FROM = 0.8
_BANDWIDTH_FACTOR = 1.5
_SMALLEST_P = 1e-8
# The density is computed on a grid that holds the z of any clipped p-value.
_GRID, _STEP = np.linspace(-6, 6, 4097, retstep=True)


def _kernel_density(z: Floats) -> Floats:
    """Return the Gaussian kernel density of ``z`` at each of its values."""
    # Silverman's rule, 0.9 min(SD, IQR / 1.34) n^(-1/5). Tied values can leave no IQR.
    spread = min(z.std(), stats.iqr(z) / 1.34) or z.std()
    bandwidth = max(_BANDWIDTH_FACTOR * 0.9 * spread * len(z) ** -0.2, _STEP)

    # Linear binning: a value is shared between the points of the grid on either side of it.
    cell, upper_share = np.divmod((z - _GRID[0]) / _STEP, 1)
    lower = cell.astype(int)
    counts = np.bincount(lower, 1 - upper_share, len(_GRID)) + np.bincount(lower + 1, upper_share, len(_GRID))

    smoothed = ndimage.gaussian_filter1d(counts, bandwidth / _STEP, mode="constant")
    return np.interp(z, _GRID, smoothed) / len(z) / _STEP


def local_fdr(p: Floats) -> Floats:
    """Return each test's probability of being null, which never falls as p rises. NaN stays NaN."""
    n_tests = np.count_nonzero(~np.isnan(p))
    order = np.argsort(p)[:n_tests]
    ascending = p[order]

    # lfdr = pi0 f0(z) / f(z), on the probit scale, where the null density f0 is the standard normal one.
    null_share = min(np.mean(ascending >= _NULL_FROM) / (1 - _NULL_FROM), 1)
    z = special.ndtri(ascending.clip(_SMALLEST_P, 1 - _SMALLEST_P))
    ratios = np.minimum(null_share * stats.norm.pdf(z) / _kernel_density(z), 1)

    rates = np.full(len(p), np.nan)
    rates[order] = np.maximum.accumulate(ratios)
    return rates
