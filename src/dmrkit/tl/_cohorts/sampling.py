"""The sampling errors that a cohort shares, and that a meta-analysis reads, to tell how much cohorts differ."""

import numpy as np
import pandas as pd

from dmrkit._core.values import Chunk
from dmrkit._inference.linear import least_squares
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats
from dmrkit.tl._cohorts.disclosure import Verdict


def robust_errors(model: Model, chunk: Chunk, values: Floats, error: Floats, verdict: Verdict) -> Floats:
    """Return probes x (the error that allows for unequal variances, its degrees of freedom); NaN if withheld.

    This is HC2's, clustered by subject, which for two groups is Welch's. The ``error`` of counts allows for them
    already. With the pooled error it shows each group's SD, so it is shared only where those may be.
    """
    fit = least_squares(model, values, sandwich=True)
    robust = error if chunk.reads else fit.unit_error * np.sqrt(fit.robust_variance)
    shared = verdict.unadjusted & (robust > 0) & ~np.isnan(fit.robust_df)
    return np.where(shared[:, None], np.c_[robust, fit.robust_df], np.nan)


def robust_columns(robust: Floats, estimate: Floats) -> dict[str, Floats]:
    """Return :func:`robust_errors` as a summary's columns, for the probes that have an estimate."""
    error, df = np.where(np.isnan(estimate), np.nan, robust.T)
    return {"se_robust": error, "df_robust": df}


def sampling_errors(tests: pd.DataFrame, n: Floats, error: Floats, df: float) -> tuple[Floats, Floats]:
    """Return each probe's best sampling error in a table, and its degrees of freedom.

    ``error`` and ``df`` are those of the table's own statistic, and ``n`` its numbers of samples, or NaN.
    """
    # Few tables say how many terms their model has. It has at least two.
    residual_df = np.where(n > 2, n - 2, df)
    known = {"se_wald": np.inf, "se_ols": residual_df, "se_robust": tests.get("df_robust", residual_df)}

    errors = error
    dfs = np.full(len(tests), df)
    # The later ones are the better.
    for name, own_df in known.items():
        if name in tests:
            own = tests[name].to_numpy(float)
            usable = (own > 0) & ~np.isnan(error)
            errors = np.where(usable, own, errors)
            dfs = np.where(usable, own_df, dfs)
    return errors, dfs
