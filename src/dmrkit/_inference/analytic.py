"""P-values and intervals of tests that stand alone, with no permuted genome to be compared with."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dmrkit._core.tables import PValues
from dmrkit._inference import tails
from dmrkit._inference.linear import Prior, least_squares
from dmrkit._kernels.basis import Model
from dmrkit._kernels.exact_tails import add_permutation_tails
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.linear import LinearFit

# A robust variance this many standard errors above the pooled one is evidence that the variances are unequal.
_UNEQUAL = 3.0
_NEAR_ZERO, _MOST_GAINED = 0.25, 0.5


class Evidence(NamedTuple):
    """What some scores say."""

    log_p: Floats
    margin: Floats
    """Half the width of the 95% interval of the last tested term."""


@dataclass(frozen=True)
class Analytic:
    """Tests by t and F tails as published or, if calibrated, by tails that allow for outliers and unequal variances."""

    model: Model
    calibrated: bool

    def fit(self, scores: Floats, betas: Floats | None = None) -> LinearFit:
        """Fit the scores, with all that :meth:`test` needs."""
        fit = least_squares(self.model, scores, betas, robust=self.calibrated)
        if self.calibrated:
            add_permutation_tails(self.model, scores, fit)
        return fit

    def test(self, fit: LinearFit, prior: Prior | None = None) -> Evidence:
        """Return the pooled test or, if calibrated, the weaker of that and one that allows unequal variances.

        That second test is the permutation tail where the fit has one, and else the robust t. A permutation
        mixes the groups' variances, so where they are plainly unequal, the robust t has to agree with it.
        """
        prior, k = prior or Prior.flat(len(fit.df)), self.model.n_tested
        with np.errstate(divide="ignore", invalid="ignore"):
            variance, df = prior.shrink(fit.ss_residual / fit.df, fit.df), fit.df + prior.df
            log_p = tails.log_f_tail(fit.ss_tested / k / variance, k, df)
            margin = tails.t_critical(df) * np.sqrt(variance)
            if self.calibrated:
                # The prior knows a probe's overall variance, and nothing of how it differs between the groups.
                ratio = np.where(fit.ss_residual > 0, fit.robust_variance * fit.df / fit.ss_residual, 1.0)
                spread = np.maximum(1 / fit.robust_df - 1 / fit.df, 0)
                variance, df = variance * ratio, 1 / (spread + 1 / df)
                guarded = tails.log_f_tail(fit.ss_tested / variance, 1, df)
                needed = ratio - 1 > _UNEQUAL * np.sqrt(2 * spread)
                guarded = np.where(needed | np.isnan(fit.log_permutation), guarded, -np.inf)
                guarded = np.fmax(guarded, fit.log_permutation)
                if k > 1:
                    # The direction was chosen to fit best, which a chi-squared on k degrees of freedom pays for.
                    guarded = tails.log_chi2_tail(tails.normal_deviate(guarded) ** 2, k)
                log_p = np.maximum(log_p, guarded)
                margin = np.maximum(margin, tails.t_critical(np.round(df, 2)) * np.sqrt(variance))
        return Evidence(log_p, margin * fit.unit_error)


def agreeing_errors(estimate: Floats, error: Floats, log_p: Floats) -> Floats:
    """Scale standard errors so that each estimate over its own is the normal deviate of a calibrated p-value.

    Where both are near zero their ratio is chance, and an error keeps its size.
    """
    squares = (estimate / error) ** 2 + _NEAR_ZERO, tails.normal_deviate(log_p) ** 2 + _NEAR_ZERO
    return np.asarray(error * np.sqrt(squares[0] / squares[1]).clip(_MOST_GAINED))


def agreeing_margins(log_p: Floats, estimate: Floats, margin: Floats) -> Floats:
    """Return half the widths of intervals, each of which excludes zero just when p is below 0.05."""
    tested = ~np.isnan(log_p)
    size = np.abs(estimate)
    margin = np.where(tested, margin, np.nan)
    at_odds = tested & ((margin < size) != (log_p < np.log(tails.ALPHA)))
    with np.errstate(divide="ignore", invalid="ignore"):
        margin[at_odds] = size[at_odds] * tails.Z_CRITICAL / tails.normal_deviate(log_p[at_odds])
    return margin


def with_intervals(p_values: PValues, estimate: Floats, margin: Floats) -> PValues:
    """Add the intervals of :func:`agreeing_margins`."""
    return p_values._replace(margin=agreeing_margins(p_values.log_p, estimate, margin))
