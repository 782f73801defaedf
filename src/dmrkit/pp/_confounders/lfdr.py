"""Local false discovery rates, with the settings of the sva package."""

import numpy as np
from scipy import ndimage, special, stats

from dmrkit._kernels.jit import Floats

_NULL_FROM, _SMOOTHING, _SMALLEST_P = 0.8, 1.5, 1e-8
_GRID, _STEP = np.linspace(-6, 6, 4097, retstep=True)


def _density(z: Floats) -> Floats:
    """Return a Gaussian kernel density at ``z``, by linear binning, with a multiple of Silverman's bandwidth."""
    spread = min(z.std(), stats.iqr(z) / 1.34) or z.std()
    bandwidth = max(_SMOOTHING * 0.9 * spread * len(z) ** -0.2, _STEP)
    cell, part = np.divmod((z - _GRID[0]) / _STEP, 1)
    counts = sum(np.bincount(cell.astype(int) + side, share, len(_GRID)) for side, share in enumerate((1 - part, part)))
    return np.interp(z, _GRID, ndimage.gaussian_filter1d(counts, bandwidth / _STEP, mode="constant")) / len(z) / _STEP


def local_fdr(p: Floats) -> Floats:
    """Return each test's probability of being null, which never falls as p rises; NaN stays NaN."""
    order, rates = np.argsort(p)[: np.count_nonzero(~np.isnan(p))], np.full(len(p), np.nan)
    z = special.ndtri(p[order].clip(_SMALLEST_P, 1 - _SMALLEST_P))
    null_share = min(np.mean(p[order] >= _NULL_FROM) / (1 - _NULL_FROM), 1)
    rates[order] = np.maximum.accumulate(np.minimum(null_share * stats.norm.pdf(z) / _density(z), 1))
    return rates
