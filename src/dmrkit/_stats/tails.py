"""Tail probabilities in logs, so that they stay finite, and their correction for many tests."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from dmrkit._kernels.jit import Floats

type Correction = Literal["bonferroni", "fdr_bh"]

ALPHA = 0.05
Z_CRITICAL = float(-special.ndtri(ALPHA / 2))
_UNDERFLOW = 1e-280


def log_f_tail(f: Floats, df_tested: float, df: Floats) -> Floats:
    """Return log P(F > f); with one tested term, that is the two-sided tail of t = sqrt(f)."""
    p = special.fdtrc(df_tested, df, f)
    with np.errstate(divide="ignore"):
        log_p = np.log(p)
        if (tiny := p < _UNDERFLOW).any():
            # The first terms of the incomplete beta's continued fraction, which is all but exact this far out.
            a, b = df[tiny] / 2, df_tested / 2
            x = a / (a + b * f[tiny])
            fraction = 1 - (a + b) * x / (a + 1) / (1 + (b - 1) * x / ((a + 1) * (a + 2)))
            log_p[tiny] = a * np.log(x) + b * np.log1p(-x) - np.log(a * fraction) - special.betaln(a, b)
    return log_p


def log_chi2_tail(chi2: Floats, df: int) -> Floats:
    """Return log P(chi-squared > chi2)."""
    if df == 1:
        return np.log(2) + special.log_ndtr(-np.sqrt(chi2))
    p = special.chdtrc(df, chi2)
    log_p = np.log(np.maximum(p, _UNDERFLOW))
    tiny = p < _UNDERFLOW
    a, x = df / 2, chi2[tiny] / 2
    log_p[tiny] = a * np.log(x) - x - special.gammaln(a) - np.log(x + 1 - a + (a - 1) / (x + 3 - a))
    return log_p


def normal_deviate(log_p: Floats) -> Floats:
    """Return the |z| whose two-sided p-value this is."""
    return np.abs(special.ndtri_exp(log_p - np.log(2)))


def t_critical(df: ArrayLike, alpha: float = ALPHA) -> Floats:
    """Return the two-sided critical value, solving once for each distinct ``df``."""
    distinct, inverse = np.unique(np.asarray(df, dtype=float), return_inverse=True)
    return -special.stdtrit(distinct, alpha / 2)[inverse]


def adjust(log_p: Floats, correction: Correction, n_tests: int) -> Floats:
    """Return adjusted p-values for the best of ``n_tests`` tests; NaN stays NaN."""
    p = np.exp(log_p)
    if correction == "bonferroni":
        return np.minimum(p * n_tests, 1.0)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    scaled = p[order] * n_tests / np.arange(1, len(order) + 1)
    p[order] = np.minimum(np.minimum.accumulate(scaled[::-1])[::-1], 1.0)
    return p


def inflation(log_p: Floats, df: int) -> float:
    """Return lambda: the median chi-squared behind the p-values, over its expectation."""
    tested = log_p[~np.isnan(log_p)]
    if not len(tested):
        return np.nan
    return float(special.chdtri(df, np.exp(np.median(tested))) / special.chdtri(df, 0.5))
