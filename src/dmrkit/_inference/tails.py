"""Tail probabilities in logs, so that they stay finite, and their correction for many tests."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from dmrkit._core.tables import PValues
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.values import cube_roots
from dmrkit._tuning import engine as tuning

type Correction = Literal["bonferroni", "fdr_bh"]

ALPHA = 0.05
Z_CRITICAL = float(-special.ndtri(ALPHA / 2))
# Below this, a tail is taken from an expansion in logs.
_UNDERFLOW = 1e-280


def log_f_tail(f: Floats, df_tested: float, df: Floats) -> Floats:
    """Return log P(F > f); with one tested term, that is the two-sided tail of t = sqrt(f)."""
    p = special.fdtrc(df_tested, df, f)
    with np.errstate(divide="ignore"):
        log_p = np.log(p)
        tiny = p < _UNDERFLOW
        if tiny.any():
            # The tail is the incomplete beta function I_x(a, b). This far out, the first terms of its continued
            # fraction are all but exact.
            a = df[tiny] / 2
            b = df_tested / 2
            x = a / (a + b * f[tiny])
            fraction = 1 - (a + b) * x / (a + 1) / (1 + (b - 1) * x / ((a + 1) * (a + 2)))
            log_p[tiny] = a * np.log(x) + b * np.log1p(-x) - np.log(a * fraction) - special.betaln(a, b)
    return log_p


def log_chi2_tail(chi2: Floats, df: float | Floats) -> Floats:
    """Return log P(chi-squared > chi2). At z^2 on one degree of freedom, that is log Q(z) of docs/formulas.md."""
    if np.all(df == 1):
        return np.log(2) + special.log_ndtr(-np.sqrt(chi2))
    p = special.chdtrc(df, chi2)
    log_p = np.log(np.maximum(p, _UNDERFLOW))

    # The tail is the incomplete gamma function at a and x. Far out, it comes from the start of its continued fraction.
    tiny = p < _UNDERFLOW
    a = np.broadcast_to(df, p.shape)[tiny] / 2
    x = chi2[tiny] / 2
    log_p[tiny] = a * np.log(x) - x - special.gammaln(a) - np.log(x + 1 - a + (a - 1) / (x + 3 - a))
    return log_p


def outlier_check_z() -> float:
    """Return the z beyond which a score's own variance ratio counts: 2.576 (section 5)."""
    return float(np.sqrt(chi2_critical(tuning.OUTLIER_CHECK_P, 1)))


def chi2_critical(level: float, df: int) -> float:
    """Return the chi-squared that has this upper tail."""
    return float(special.chdtri(max(df, 1), level))


def chi2_deviate(values: Floats, mean: Floats, df: Floats) -> Floats:
    """Return the z whose upper tail is about that of a scaled chi-squared, by Wilson and Hilferty's cube root."""
    # (value / mean)^(1/3) is nearly normal, with this variance and a mean of 1 - variance.
    variance = 2 / (9 * df)
    z = cube_roots(np.ravel(values)).reshape(values.shape)
    z *= 1 / (np.cbrt(mean) * np.sqrt(variance))
    z -= (1 - variance) / np.sqrt(variance)
    return z


def normal_deviate(log_p: Floats) -> Floats:
    """Return the |z| whose two-sided p-value this is."""
    return np.abs(special.ndtri_exp(log_p - np.log(2)))


def t_critical(df: ArrayLike, alpha: float = ALPHA) -> Floats:
    """Return the two-sided critical value, solving once for each distinct ``df``."""
    distinct, inverse = np.unique(np.asarray(df, dtype=float), return_inverse=True)
    return -special.stdtrit(distinct, alpha / 2)[inverse]


def rounded_t_critical(df: Floats) -> Floats:
    """Return :func:`t_critical` for fractional degrees of freedom, rounded so that few have to be solved for."""
    return t_critical(np.round(df, 2))


def log_fdr(log_p: Floats, n_tests: float) -> Floats:
    """Return the logs of Benjamini and Hochberg's q-values; NaN stays NaN."""
    # NaN is sorted last.
    order = np.argsort(log_p)[: np.count_nonzero(~np.isnan(log_p))]
    ranks = np.arange(1, len(order) + 1)

    # q is the least m p / rank among this p-value and all larger ones.
    scaled = log_p[order] + np.log(n_tests / ranks)
    log_q = log_p.copy()
    log_q[order] = np.minimum(np.minimum.accumulate(scaled[::-1])[::-1], 0.0)
    return log_q


def adjust(log_p: Floats, correction: Correction, n_tests: int) -> Floats:
    """Return adjusted p-values for the best of ``n_tests`` tests; NaN stays NaN."""
    if correction == "bonferroni":
        return np.minimum(np.exp(log_p) * n_tests, 1.0)
    return np.exp(log_fdr(log_p, n_tests))


def corrected(log_p: Floats, correction: Correction, n_tests: int, familywise: Floats | None = None) -> PValues:
    """Return p-values with both error rates. A better ``familywise`` one than Bonferroni's can be given."""
    fwer = adjust(log_p, "bonferroni", n_tests) if familywise is None else familywise
    return PValues(log_p, fwer, adjust(log_p, "fdr_bh", n_tests), correction, n_tests)


def inflation(log_p: Floats, df: int) -> float:
    """Return the genomic inflation factor: the median chi-squared behind the p-values, over the null's median."""
    tested = log_p[~np.isnan(log_p)]
    if not len(tested):
        return np.nan
    median_p = np.exp(np.median(tested))
    return float(special.chdtri(df, median_p) / special.chdtri(df, 0.5))
