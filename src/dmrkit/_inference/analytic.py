"""P-values of tests that have no permuted genome to be compared with: the published ones, and those of eqtm."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dmrkit._inference import tails
from dmrkit._inference.linear import Prior
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.linear import LinearFit
from dmrkit._tuning import engine as tuning


class Evidence(NamedTuple):
    """The p-values and intervals of some scores."""

    log_p: Floats
    margin: Floats
    """Half the width of the 95% interval of the last tested term."""


@dataclass(frozen=True)
class Analytic:
    """Tests by t and F tails as published or, if calibrated, by tails that allow for outliers and unequal variances."""

    model: Model
    calibrated: bool
    """That is for one tested term, and needs a fit with the sandwich variance."""

    def test(self, fit: LinearFit, prior: Prior | None = None) -> Evidence:
        """Return the pooled test or, if calibrated, the weaker of that and one that allows unequal variances."""
        if prior is None:
            prior = Prior.flat(len(fit.df))
        n_tested = self.model.n_tested
        with np.errstate(divide="ignore", invalid="ignore"):
            # The moderated F (Smyth 2004). With a flat prior it is the ordinary one.
            variance = prior.shrink(fit.ss_residual / fit.df, fit.df)
            df = fit.df + prior.df
            log_p = tails.log_f_tail(fit.ss_tested / n_tested / variance, n_tested, df)
            margin = tails.t_critical(df) * np.sqrt(variance) * fit.unit_error
            if not self.calibrated:
                return Evidence(log_p, margin)
            robust = self._robust_test(fit, variance, df)
            return Evidence(np.maximum(log_p, robust.log_p), np.maximum(margin, robust.margin))

    def _robust_test(self, fit: LinearFit, pooled_variance: Floats, pooled_df: Floats) -> Evidence:
        """Return the permutation tail where the fit has one, and else the t with a robust variance (HC2)."""
        # The prior knows a score's overall variance, and nothing of how it differs between the groups. So the
        # moderated variance is multiplied by the score's own ratio of the robust to the pooled one.
        ratio = np.where(fit.ss_residual > 0, fit.robust_variance * fit.df / fit.ss_residual, 1.0)
        variance = pooled_variance * ratio

        # A variance on d degrees of freedom has a relative variance of 2 / d, and those of a product's factors add.
        ratio_inverse_df = np.maximum(1 / fit.robust_df - 1 / fit.df, 0)
        df = 1 / (ratio_inverse_df + 1 / pooled_df)
        robust_log_p = tails.log_f_tail(fit.ss_tested / variance, 1, df)

        # A permutation mixes the groups' variances, so where they are plainly unequal, the robust t has to agree.
        ratio_error = np.sqrt(2 * ratio_inverse_df)
        plainly_unequal = ratio - 1 > tuning.UNEQUAL_VARIANCE_ERRORS * ratio_error
        needs_robust_t = plainly_unequal | np.isnan(fit.log_permutation)
        log_p = np.fmax(np.where(needs_robust_t, robust_log_p, -np.inf), fit.log_permutation)
        return Evidence(log_p, tails.rounded_t_critical(df) * np.sqrt(variance) * fit.unit_error)
