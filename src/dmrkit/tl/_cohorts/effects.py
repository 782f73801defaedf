"""What a meta-analysis takes from one cohort's table of probes."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from dmrkit._core.params import Params
from dmrkit._core.results import Result
from dmrkit._core.tables import log_p_of
from dmrkit._inference import tails
from dmrkit._inference.student import error_of, normal_errors
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._tuning import cohorts as tuning
from dmrkit._utils.text import listing
from dmrkit.io._summaries import UNKNOWN_CONTRAST
from dmrkit.tl._cohorts.sampling import sampling_errors

STANDARDISED = "z per root of n"
"""The scale of a table that has only statistics and sample sizes, as METAL's default scheme writes it."""
# Below this p-value, an effect that is written as 0 cannot have been 0.
_NOTABLE = 0.01


def _column(tests: pd.DataFrame, *names: str) -> Floats:
    """Return the first of some columns that a table has, or else NaN."""
    present = [name for name in names if name in tests]
    return tests[present[0]].to_numpy(float, copy=True) if present else np.full(len(tests), np.nan)


def sample_counts(result: Result) -> Floats:
    """Return the samples behind each probe's test: as its table says, or else the study's; NaN if neither does."""
    if "n" in result.probes:
        return result.probes["n"].to_numpy(float)
    n_used = len(result.params.get("samples_used", ()))
    size = result.params.get("n_samples", n_used or np.nan)
    return np.full(len(result.probes), size, float)


def _is_standardised(result: Result) -> bool:
    """Say whether a table that was read from a file has statistics and sample sizes, but no effects."""
    if result.tool != "read_sumstats":
        return False
    tests = result.probes
    has_effects = not np.isnan(_column(tests, "estimate")).all()
    has_sized_statistics = np.isfinite(_column(tests, "statistic") * _column(tests, "n")).any()
    return bool(has_sized_statistics and not has_effects)


def stated(result: Result) -> Params:
    """Return what a result says it has estimated: its ``contrast``, and its scale as ``effect`` if that is known."""
    params: Params = {"contrast": result.params.get("contrast", UNKNOWN_CONTRAST)}
    scale = STANDARDISED if _is_standardised(result) else result.effect_scale
    if scale is not None:
        params["effect"] = scale
    return params


def _check_signs(tests: pd.DataFrame, log_p: Floats) -> None:
    """Raise if nothing shows the direction of some notable effects."""
    unsigned = (_column(tests, "estimate") == 0) & np.isnan(_column(tests, "statistic"))
    lost = unsigned & (log_p < np.log(_NOTABLE))
    if lost.any():
        raise ValueError(
            f"The effects of {lost.sum():,} probes with small p-values, such as {listing(tests.index[lost], limit=3)}, "
            "were rounded to 0 and have lost their signs. Use a table with more decimals."
        )


def _check_tests_are_of_no_effect(tests: pd.DataFrame, log_p: Floats) -> None:
    """Raise for tests against a threshold, whose statistic is 0 wherever the effect is below it."""
    has_effect = np.abs(_column(tests, "estimate")) > 0
    below = has_effect & (_column(tests, "statistic") == 0) & (log_p < np.log(tuning.NEARLY_ONE))
    if below.sum() > 1:
        raise ValueError(
            f"{below.sum():,} probes with an effect have a statistic of 0, such as "
            f"{listing(tests.index[below], limit=3)}, as in limma's topTreat. Such tests give no standard errors. Use "
            "the table of topTable."
        )


def _written_effects(tests: pd.DataFrame, log_p: Floats) -> tuple[Floats, Floats]:
    """Return a table's estimates, and their errors as it gives them or as its statistics imply."""
    _check_signs(tests, log_p)
    _check_tests_are_of_no_effect(tests, log_p)
    estimate = _column(tests, "estimate")
    return estimate, error_of(estimate, _column(tests, "se", "se_ols"), _column(tests, "statistic"))


def _standardised_effects(tests: pd.DataFrame, log_p: Floats) -> tuple[Floats, Floats]:
    """Return z / sqrt(n) and 1 / sqrt(n). Weighted by inverse variances, these give METAL's z by sample sizes."""
    n = _column(tests, "n")
    statistic = _column(tests, "statistic")
    error = np.where(n > 0, n, np.nan) ** -0.5
    z = np.copysign(tails.normal_deviate(log_p), statistic)
    return np.where(np.isfinite(statistic), z * error, np.nan), error


def _rounding_of_errors(tests: pd.DataFrame) -> Floats | float:
    """Return each error as it was written, over what it was restored to with the help of the p-value."""
    if "se_written" not in tests:
        return 1.0
    written = _column(tests, "se_written")
    restored = _column(tests, "se")
    rounded_to_zero = (written == 0) & (restored > 0)
    if rounded_to_zero.any():
        written[rounded_to_zero] = np.median(restored[rounded_to_zero])
    return written / np.where(restored > 0, restored, np.nan)


class Effects(NamedTuple):
    """A cohort's effects, with one entry per probe; NaN where it has no test."""

    estimate: Floats
    error: Floats
    """The standard error with which ``estimate / error`` is the normal deviate of the cohort's own p-value."""
    null_error: Floats
    """The error in the model without the effect, which weighs that deviate. Under the null, they are independent."""
    t: Floats
    """The estimate over its plain error. Between independent cohorts, this varies by at least 1."""
    df: float
    """The degrees of freedom of that t, as its p-values show; infinite if it is normal."""
    assumed: Bools
    """Where the error is only the cohort's typical one. An effect of exactly 0 with a t of 0 does not show its own."""
    sampling_error: Floats
    """How much the estimate would vary between samples of the cohort, whatever its p-value."""
    sampling_df: Floats
    """The degrees of freedom of that error."""

    @classmethod
    def of(cls, result: Result) -> Self:
        """Return the effects in a table of probes."""
        tests = result.probes
        log_p = log_p_of(tests)
        if _is_standardised(result):
            estimate, error = _standardised_effects(tests, log_p)
        else:
            estimate, error = _written_effects(tests, log_p)
        error[np.isnan(estimate + log_p) | ~(error > 0)] = np.nan

        # Left out, such probes would have only the other cohorts' effects, and those would look too large.
        assumed = np.isnan(error) & (estimate == 0) & (log_p >= np.log(tuning.NEARLY_ONE))
        error[assumed] = pd.Series(error).median()
        estimate[np.isnan(error)] = np.nan

        # cohort_summary has scaled its errors to its p-values, and keeps the plain ones beside them.
        plain_error = _column(tests, "se_ols") if result.tool == "cohort_summary" else error
        t = estimate / plain_error
        n = sample_counts(result)
        if "se_wald" in tests:
            # cox and logistic have fitted their errors to their p-values, as far as the estimates allow.
            return cls(estimate, error, error, t, np.inf, assumed, *sampling_errors(tests, n, error, np.inf))
        agreeing_error, null_error, df = normal_errors(estimate, error, log_p)
        # An error that was restored from a p-value is not independent of it, as the one that was written is.
        rounding = np.where(assumed, 1.0, _rounding_of_errors(tests))
        if result.tool == "dmrff_summary":
            # Its errors are those of least squares, and its p-values those of no t.
            tests = tests.assign(se_ols=error)
        sampling = sampling_errors(tests, n, error, df)
        return cls(estimate, agreeing_error, null_error * rounding, t, df, assumed, *sampling)

    def rescaled(self, factor: float) -> Self:
        """Return these in another unit, or with another reference."""
        return self._replace(
            estimate=factor * self.estimate,
            error=abs(factor) * self.error,
            null_error=abs(factor) * self.null_error,
            sampling_error=abs(factor) * self.sampling_error,
            t=np.sign(factor) * self.t,
        )

    def averaged(self, owner: Ints) -> Self:
        """Return the means over replicate probes, each of which has the number of its CpG as ``owner``.

        Replicates measure the same DNA, so their mean is taken to be no more precise than each.
        """

        def mean(values: Floats) -> Floats:
            return pd.Series(values).groupby(owner).mean().to_numpy()

        return self._replace(
            estimate=mean(self.estimate),
            error=mean(self.error),
            null_error=mean(self.null_error),
            sampling_error=mean(self.sampling_error),
            sampling_df=pd.Series(self.sampling_df).groupby(owner).min().to_numpy(),
            t=mean(self.t),
            assumed=pd.Series(self.assumed).groupby(owner).all().to_numpy(),
        )
