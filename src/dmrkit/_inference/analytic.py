"""The analytic engine: p-values and intervals for any statistic that is linear in the samples."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from dmrkit._core.tables import PValues
from dmrkit._inference import tails
from dmrkit._inference.linear import Prior, least_squares
from dmrkit._inference.permutations import Null
from dmrkit._inference.tails import Correction
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.linear import LinearFit

# A robust variance this many standard errors above the pooled one is evidence that the variances are unequal.
_UNEQUAL = 3.0


class Evidence(NamedTuple):
    """What one chunk of scores says. If they were permuted, ``strength`` and ``null`` replace ``log_p`` at the end."""

    log_p: Floats
    margin: Floats
    """Half the width of the 95% interval of the last tested term."""
    strength: Floats | None = None
    null: Null | None = None


@dataclass(frozen=True)
class Analytic:
    """Tests by t and F tails as published or, if calibrated, by tails that allow for outliers and unequal variances."""

    permutes: ClassVar[bool] = False
    model: Model
    calibrated: bool

    def fit(self, scores: Floats, betas: Floats | None = None) -> LinearFit:
        """Fit the scores, with all that :meth:`test` needs."""
        saddlepoint = self.calibrated and not self.permutes
        return least_squares(self.model, scores, betas, robust=self.calibrated, saddlepoint=saddlepoint)

    def test(self, fit: LinearFit, prior: Prior | None = None, *, unequal: bool = True) -> Evidence:
        """Return the pooled test or, if calibrated, the weaker of that and one that allows unequal variances.

        That second test is the permutation tail where the fit has one, and else the robust t. A permutation
        mixes the groups' variances, so where they are plainly ``unequal``, the robust t has to agree with it.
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
                needed = unequal & (ratio - 1 > _UNEQUAL * np.sqrt(2 * spread))
                guarded = np.where(needed | np.isnan(fit.log_permutation), guarded, -np.inf)
                guarded = np.fmax(guarded, fit.log_permutation)
                if k > 1:
                    # The direction was chosen to fit best, which a chi-squared on k degrees of freedom pays for.
                    guarded = tails.log_chi2_tail(tails.normal_deviate(guarded) ** 2, k)
                log_p = np.maximum(log_p, guarded)
                margin = np.maximum(margin, tails.t_critical(np.round(df, 2)) * np.sqrt(variance))
        return Evidence(log_p, margin * fit.unit_error)

    def permute(
        self, evidence: Evidence, scores: Iterable[Floats], prior: Prior | None = None, n_fitted: int = 0
    ) -> Evidence:
        """Add what permutations of the scores show, which for this engine is nothing."""
        return evidence

    def p_values(self, evidence: Evidence, n_tests: int, correction: Correction) -> PValues:
        """Correct the whole genome's evidence for ``n_tests``."""
        return tails.corrected(evidence.log_p, correction, n_tests)

    def conclude(self, evidence: Evidence, estimate: Floats, n_tests: int, correction: Correction) -> PValues:
        """Return :meth:`p_values` with the intervals of the last tested term."""
        return with_intervals(self.p_values(evidence, n_tests, correction), np.c_[estimate][:, -1], evidence.margin)


def with_intervals(p_values: PValues, estimate: Floats, margin: Floats) -> PValues:
    """Add intervals, each of which excludes zero just when p is below 0.05."""
    log_p, tested, size = p_values.log_p, ~np.isnan(p_values.log_p), np.abs(estimate)
    margin = np.where(tested, margin, np.nan)
    at_odds = tested & ((margin < size) != (log_p < np.log(tails.ALPHA)))
    with np.errstate(divide="ignore"):
        margin[at_odds] = size[at_odds] * tails.Z_CRITICAL / tails.normal_deviate(log_p[at_odds])
    return p_values._replace(margin=margin)
