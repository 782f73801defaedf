"""DMRcate: squared t statistics under a Gaussian kernel (Peters et al. 2015)."""

from typing import NamedTuple

import numpy as np
from scipy import special

from dmrkit._inference import tails
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import reduce_spans, spans_of
from dmrkit._kernels.spans import Spans
from dmrkit._methods.shared.windows import Smoother, Windows

_SUPPORT = 5


class Regions(NamedTuple):
    """One row per region. The last three combine its probes' own p-values, as false discovery rates among regions."""

    spans: Spans
    log_p: Floats
    """Of its strongest smoothed probe."""
    min_smoothed_fdr: Floats
    stouffer: Floats
    hmfdr: Floats
    fisher: Floats


def _deviate(sums: Floats, total: Floats, variance: Floats) -> Floats:
    """Match Satterthwaite's chi-squared, and take its deviate."""
    return tails.chi2_deviate(sums, total, total**2 / variance)


def smoother(positions: Ints, sd: float) -> Smoother:
    """Return the kernel sums of squared statistics."""
    reach = int(_SUPPORT * sd)
    first, last = np.searchsorted(positions, positions - reach), np.searchsorted(positions, positions + reach, "right")
    return Smoother(Windows(first, last, positions, 1 / sd), np.square, 1.0, _deviate)


def regions(windows: Windows, t: Floats, log_p: Floats, fdr: float, max_gap: int) -> Regions:
    """Keep as many smoothed probes as there are discoveries among the single ones, and join those that are close."""
    total, squares = windows.total_weight(), windows.total_weight(2)
    smoothed = tails.log_chi2_tail(windows.sums(t[:, None] ** 2)[:, 0] * total / squares, total**2 / squares)
    log_q = tails.log_fdr(smoothed, len(t))
    n_kept = np.count_nonzero(tails.adjust(log_p, "fdr_bh", len(t)) < fdr)
    spans = spans_of(log_q <= np.r_[-np.inf, np.sort(log_q)][n_kept], windows.positions, max_gap, bridge=True)

    size = spans.last - spans.first
    combined = (
        special.log_ndtr(reduce_spans(np.add, special.ndtri_exp(log_p), spans) / np.sqrt(size)),
        np.log(size) - reduce_spans(np.logaddexp, -log_p, spans),
        tails.log_chi2_tail(-2 * reduce_spans(np.add, log_p, spans), 2.0 * size),
    )
    strongest, lowest = (reduce_spans(np.minimum, values, spans) for values in (smoothed, log_q))
    return Regions(spans, strongest, np.exp(lowest), *(tails.adjust(part, "fdr_bh", len(size)) for part in combined))
