"""What a meta-analysis takes from one cohort's table of probes."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from dmrkit._core.results import Result
from dmrkit._inference import tails
from dmrkit._inference.student import error_of, normal_errors
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._utils.text import listing
from dmrkit.io._summaries import UNKNOWN_CONTRAST

STANDARDISED = "z per root of n"
"""The scale of a table that has only statistics and sample sizes, as METAL's default scheme writes it."""
_LOG_NOTABLE = np.log(0.01)
_LOG_NEARLY_ONE = np.log(0.9)


def _column(tests: pd.DataFrame, *names: str) -> Floats:
    """Return the first of some columns that a table has, or else NaN."""
    present = [name for name in names if name in tests]
    return tests[present[0]].to_numpy(float, copy=True) if present else np.full(len(tests), np.nan)


def _is_standardised(result: Result) -> bool:
    estimate, statistic, n = (_column(result.probes, name) for name in ("estimate", "statistic", "n"))
    return bool(result.tool == "read_sumstats" and np.isnan(estimate).all() and np.isfinite(statistic * n).any())


def stated(result: Result) -> dict[str, Any]:
    """Return what a result says it has estimated."""
    own = {"contrast": result.params.get("contrast", UNKNOWN_CONTRAST), "effect": result.effect_scale}
    if _is_standardised(result):
        own["effect"] = STANDARDISED
    return {name: value for name, value in own.items() if value is not None}


def _check_signs(tests: pd.DataFrame, log_p: Floats) -> None:
    lost = (_column(tests, "estimate") == 0) & np.isnan(_column(tests, "statistic")) & (log_p < _LOG_NOTABLE)
    if lost.any():
        raise ValueError(
            f"The effects of {lost.sum():,} probes with small p-values, such as {listing(tests.index[lost], limit=3)}, "
            "were rounded to 0 and have lost their signs. Use a table with more decimals."
        )


def _check_tests_are_of_no_effect(tests: pd.DataFrame, log_p: Floats) -> None:
    """Raise for tests against a threshold, whose statistic is 0 wherever the effect is below it."""
    below = (_column(tests, "statistic") == 0) & (np.abs(_column(tests, "estimate")) > 0) & (log_p < _LOG_NEARLY_ONE)
    if below.sum() > 1:
        raise ValueError(
            f"{below.sum():,} probes with an effect have a statistic of 0, such as "
            f"{listing(tests.index[below], limit=3)}, as in limma's topTreat. Such tests give no standard errors. Use "
            "the table of topTable."
        )


def _rounding_of_errors(tests: pd.DataFrame) -> Floats | float:
    """Return each error as it was written, over what it was restored to with the help of the p-value."""
    if "se_written" not in tests:
        return 1.0
    written, restored = _column(tests, "se_written"), _column(tests, "se")
    if (zero := (written == 0) & (restored > 0)).any():
        written[zero] = np.median(restored[zero])
    return written / np.where(restored > 0, restored, np.nan)


class Effects(NamedTuple):
    """One entry per probe; NaN where the cohort has no test."""

    estimate: Floats
    error: Floats
    """Such that ``estimate / error`` is the normal deviate of the cohort's own p-value."""
    null_error: Floats
    """What weighs that deviate. Where there is no effect, the two are independent."""
    t: Floats
    """The estimate over its plain error. Between independent cohorts, this varies by at least 1."""
    df: float
    """Of that t, as its p-values show; infinite if it is normal."""
    assumed: Bools
    """Where the error is only the cohort's typical one. An effect of exactly 0 with a t of 0 does not show its own."""

    @classmethod
    def of(cls, result: Result) -> Self:
        """Return those of a table of probes."""
        tests = result.probes
        log_p = -np.log(10) * _column(tests, "neg_log10_p")
        estimate, statistic = _column(tests, "estimate"), _column(tests, "statistic")
        if _is_standardised(result):
            n = _column(tests, "n")
            error = np.where(n > 0, n, np.nan) ** -0.5
            estimate = error * np.copysign(tails.normal_deviate(log_p), statistic) + 0 * statistic
        else:
            _check_signs(tests, log_p)
            _check_tests_are_of_no_effect(tests, log_p)
            error = error_of(estimate, _column(tests, "se", "se_ols"), statistic)
        error[np.isnan(estimate + log_p) | ~(error > 0)] = np.nan
        # Left out, such probes would have only the other cohorts' effects, and those would look too large.
        assumed = np.isnan(error) & (estimate == 0) & (log_p >= _LOG_NEARLY_ONE)
        error[assumed] = pd.Series(error).median()
        estimate[np.isnan(error)] = np.nan
        is_calibrated = result.tool == "cohort_summary"
        t = estimate / (_column(tests, "se_ols") if is_calibrated else error)
        if "se_wald" in tests:
            # cox and logistic have fitted their errors to their p-values, as far as the estimates allow.
            return cls(estimate, error, error, t, np.inf, assumed)
        error, null_error, df = normal_errors(estimate, error, log_p)
        # An error that was restored from a p-value is not independent of it, as the one that was written is.
        rounding = np.where(assumed, 1.0, _rounding_of_errors(tests))
        return cls(estimate, error, null_error * rounding, t, df, assumed)

    def rescaled(self, factor: float) -> Self:
        """Return these in another unit, or with another reference."""
        return self._replace(
            estimate=factor * self.estimate,
            error=abs(factor) * self.error,
            null_error=abs(factor) * self.null_error,
            t=np.sign(factor) * self.t,
        )

    def averaged(self, owner: Ints) -> Self:
        """Return the means over replicate probes, each of which has the number of its CpG as ``owner``.

        Replicates measure the same DNA, so their mean is taken to be no more precise than each.
        """
        parts = (self.estimate, self.error, self.null_error, self.t)
        estimate, error, null_error, t = (pd.Series(part).groupby(owner).mean().to_numpy() for part in parts)
        assumed = pd.Series(self.assumed).groupby(owner).all().to_numpy()
        return type(self)(estimate, error, null_error, t, self.df, assumed)
