"""The age that a clock predicts, against the one recorded."""

import numpy as np
import pandas as pd
from scipy import stats

from dmrkit._core.container import Samples
from dmrkit._core.results import result_keys
from dmrkit._design.variables import blank_as_missing
from dmrkit._utils.text import listing
from dmrkit.pp._checks.findings import Checked, Finding

_FEWEST_SAMPLES = 3
# The chance that a study with normal errors has a sample flagged.
_ALPHA = 0.01
# The median absolute deviation is as precise as an SD of this share of the samples.
_EFFICIENCY = 0.37
_MOST_IN_FIT = 2000


def recorded_ages(column: pd.Series) -> pd.Series:
    """Return a column as numbers, also if they are stored as text."""
    given = blank_as_missing(column)
    ages = pd.to_numeric(given.astype(object), errors="coerce").astype(float)
    if len(unread := given[given.notna() & ~np.isfinite(ages)]):
        raise ValueError(
            f"{column.name!r} has to hold ages as numbers in one unit, but has {listing(unread.unique())}."
        )
    # Horvath counts the months before birth as ages down to -1.
    if ages.min() < -1:
        raise ValueError(f"{column.name!r} has the age {ages.min():g}. If that is a code for unknown, set it to NaN.")
    return ages


def acceleration(predicted: pd.Series, recorded: pd.Series) -> pd.Series:
    """Return the residuals of the predicted ages, regressed on the recorded ones."""
    known = predicted.notna() & recorded.notna()
    if known.sum() < _FEWEST_SAMPLES:
        raise ValueError(f"Age acceleration needs three samples with a score and {recorded.name!r}, not {known.sum()}.")
    years = recorded - recorded[known].mean()
    # Among samples of one age, there is no slope to fit.
    slope = np.linalg.lstsq(years[known].to_frame(), predicted[known])[0][0]
    return predicted - predicted[known].mean() - slope * years


def far_from_recorded(clock: str, predicted: pd.Series, recorded: pd.Series) -> list[Finding]:
    """Name the samples that lie far from the line that most follow. A clock may be off for all of a tissue."""
    known = predicted.notna() & recorded.notna()
    if known.sum() <= _FEWEST_SAMPLES:
        return []
    predicted, recorded = predicted[known], recorded[known]
    # Siegel's repeated medians are not moved by the samples that are sought.
    some = slice(None, None, len(recorded) // _MOST_IN_FIT + 1)
    slope = stats.siegelslopes(predicted[some], recorded[some]).slope if recorded[some].nunique() > 1 else 0.0
    residuals = predicted - slope * recorded
    residuals -= residuals.median()
    spread = stats.median_abs_deviation(residuals, scale="normal")
    limit = spread * stats.t.isf(_ALPHA / 2 / len(residuals), _EFFICIENCY * (len(residuals) - 2))

    findings = []
    for sample, residual in residuals[(residuals.abs() > limit) & (spread > 0)].items():
        detail = (
            f"is recorded as {recorded[sample]:.3g}, but {clock} predicts {predicted[sample]:.3g}, where others of "
            f"that age get {predicted[sample] - residual:.3g}"
        )
        findings.append(Finding(str(sample), "flagged", "age", detail))
    return findings


def check_age(samples: Samples, usable: pd.Index) -> Checked:
    """Check the ``usable`` samples by each stored score that was given an age."""
    adata = samples.adata
    findings = []
    for key in result_keys(adata, "score"):
        age = adata.uns[key]["params"].get("age")
        if age and samples.has_column(age) and key in adata.obs:
            findings += far_from_recorded(key, samples.column(key)[usable], recorded_ages(samples.column(age))[usable])
    return Checked(pd.DataFrame(index=adata.obs_names), findings, [])
