"""The p-values of single probes that ``rda_region`` lists with their loadings. They are not those of ``ewas``.

``ewas`` ranks a probe among the permuted statistics of all probes, and gets its small p-values from their number. A
given region may hold only a handful of probes. Their pooled permutations would resolve no small p-value, and a probe's
would depend on which other regions were given. So each probe is tested on its own values alone, with no variance prior,
no learnt sample weights and no random numbers. No other number of the result depends on these p-values.
"""

from typing import NamedTuple

import numpy as np

from dmrkit._inference import tails
from dmrkit._inference.linear import least_squares
from dmrkit._kernels.basis import Model
from dmrkit._kernels.exact_tails import add_permutation_tails
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.linear import LinearFit
from dmrkit._tuning import rda as tuning


class ProbeTests(NamedTuple):
    """A row for each probe."""

    estimate: Floats
    """Probes x tested terms."""
    beta_estimate: Floats
    """The same coefficients for the betas."""
    log_p: Floats


def _pooled_log_p(fit: LinearFit, n_tested: int) -> Floats:
    """Return the log p-value of the ordinary F test, which takes all samples to have one variance."""
    pooled_variance = fit.ss_residual / fit.df
    return tails.log_f_tail(fit.ss_tested / n_tested / pooled_variance, n_tested, fit.df)


def _robust_log_p(fit: LinearFit, n_tested: int) -> Floats:
    """Return the log p-value of a test that allows for outliers and unequal variances.

    It is the studentised permutation tail for the strong probes, which have one, and the robust t's for the others.
    """
    # The sandwich variance (HC2, or clustered by subject) with Satterthwaite's degrees of freedom, as in Welch's test.
    robust_df = np.minimum(fit.robust_df, fit.df)
    log_p_of_t = tails.log_f_tail(fit.ss_tested / fit.robust_variance, 1, robust_df)

    # With equal variances, robust / pooled variance has the mean 1 and the variance 2 (1 / robust_df - 1 / df).
    variance_ratio = np.where(fit.ss_residual > 0, fit.robust_variance * fit.df / fit.ss_residual, 1.0)
    ratio_error = np.sqrt(2 * (1 / robust_df - 1 / fit.df))
    unequal = variance_ratio - 1 > tuning.UNEQUAL_VARIANCE_Z * ratio_error

    # A permutation mixes the groups' variances. Where they are plainly unequal, the robust t has to agree with it.
    permutation_suffices = ~np.isnan(fit.log_permutation) & ~unequal
    log_p = np.where(permutation_suffices, fit.log_permutation, np.fmax(fit.log_permutation, log_p_of_t))
    if n_tested == 1:
        return log_p

    # Several terms are tested along their best combination. A chi-squared on as many df pays for that choice.
    return tails.log_chi2_tail(tails.normal_deviate(log_p) ** 2, n_tested)


def each_probe_alone(model: Model, values: Floats, betas: Floats | None, *, calibrated: bool) -> ProbeTests:
    """Test each row of ``values`` by the F test or, if ``calibrated``, by the weaker of that and a robust test."""
    fit = least_squares(model, values, betas, robust=calibrated)

    # A perfect fit has an infinite F, and a probe that cannot be tested has NaN.
    with np.errstate(divide="ignore", invalid="ignore"):
        log_p = _pooled_log_p(fit, model.n_tested)
        if calibrated:
            add_permutation_tails(model, values, fit)
            log_p = np.maximum(log_p, _robust_log_p(fit, model.n_tested))
    return ProbeTests(fit.estimate, fit.beta_estimate, log_p)
