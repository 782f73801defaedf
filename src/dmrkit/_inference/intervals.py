"""Standard errors and intervals that agree with a calibrated p-value."""

import numpy as np

from dmrkit._core.tables import PValues
from dmrkit._inference import tails
from dmrkit._kernels.jit import Floats
from dmrkit._tuning import engine as tuning


def agreeing_errors(estimate: Floats, error: Floats, log_p: Floats) -> Floats:
    """Scale standard errors so that each estimate over its own is about the normal deviate of a calibrated p-value."""
    # The scale is z by the error over z by the p-value. Near zero that ratio is chance, so it is drawn towards 1.
    chi2_by_error = (estimate / error) ** 2 + tuning.NEAR_ZERO_CHI2
    chi2_by_p_value = tails.normal_deviate(log_p) ** 2 + tuning.NEAR_ZERO_CHI2
    scale = np.sqrt(chi2_by_error / chi2_by_p_value).clip(tuning.LEAST_ERROR_SCALE)
    return np.asarray(error * scale)


def agreeing_margins(log_p: Floats, estimate: Floats, margin: Floats) -> Floats:
    """Return half the widths of intervals that exclude zero just when p is below 0.05 (docs/formulas.md, section 7)."""
    tested = ~np.isnan(log_p)
    margin = np.where(tested, margin, np.nan)
    size = np.abs(estimate)
    excludes_zero = margin < size
    significant = log_p < np.log(tails.ALPHA)

    # Where the two disagree, the interval is the normal one that has this p-value: 1.96 |estimate| / Q^-1(p).
    at_odds = tested & (excludes_zero != significant)
    with np.errstate(divide="ignore", invalid="ignore"):
        margin[at_odds] = size[at_odds] * tails.Z_CRITICAL / tails.normal_deviate(log_p[at_odds])
    return margin


def with_intervals(p_values: PValues, estimate: Floats, margin: Floats) -> PValues:
    """Add the intervals of :func:`agreeing_margins`."""
    return p_values._replace(margin=agreeing_margins(p_values.log_p, estimate, margin))
