"""The size of a change, which ``min_delta`` is compared with: in betas, or in the values if those are no betas."""

from numbers import Real

import numpy as np
import pandas as pd

from dmrkit._core.params import Params
from dmrkit._kernels.jit import Bools, Floats

_CHANGED = {"beta": "beta", "m": "M-values", "linear": "the values"}
# On any other scale than betas, these report an estimate that is a mean change in the values.
_IN_UNITS_OF_THE_VALUES = {"ewas", "region_mean", "scan", "dmrcate", "combp", "comethdmr", "sliding_window"}


def check_min_delta(min_delta: object, scale: str | None) -> None:
    """Raise unless ``min_delta`` is None, or a change that values on this scale can exceed."""
    if min_delta is None:
        return
    if not isinstance(min_delta, Real) or isinstance(min_delta, bool) or not 0 <= float(min_delta) < np.inf:
        raise ValueError(f"min_delta is the size of a change, up or down: a number of 0 or more, not {min_delta!r}.")
    if scale == "beta" and float(min_delta) >= 1:
        raise ValueError(
            f"min_delta={min_delta!r} is a change in beta, which cannot exceed 1. If it is a percentage, divide it by "
            "100."
        )


def beyond(params: Params) -> str:
    """Return the words that say what threshold a result has tested, if any."""
    min_delta = params.get("min_delta")
    return f"a change in {_CHANGED[params.get('scale') or 'beta']} beyond {min_delta:g}" if min_delta else ""


def change_column(params: Params) -> str | None:
    """Return the column of a result that has the change in its stored values, if one has."""
    if (params.get("scale") or "beta") == "beta":
        return "delta_beta"
    return "estimate" if params.get("tool") in _IN_UNITS_OF_THE_VALUES else None


def _sizes(tests: pd.DataFrame, params: Params, key: str) -> Floats:
    """Return the size of each change. In a joint test of levels, it is the largest difference between two of them."""
    column = change_column(params)
    if column is None:
        raise ValueError(
            f"{key!r} was made from values that are no betas, and {params['tool']} reports no change in those. Drop "
            "min_delta=, and filter the table by one of its columns."
        )
    terms = list(params.get("terms", ()))
    if len(terms) < 2:
        return np.abs(tests.reindex(columns=[column]).to_numpy(float)[:, 0])

    prefix = "mean_" if params.get("scale") == "linear" else "mean_beta_"
    n_levels = tests.columns.str.startswith(prefix).sum()
    if n_levels != len(terms) + 1:
        raise ValueError(
            f"{key!r} is a joint test of terms that are not the levels of one variable, so its changes have no single "
            "size. Drop min_delta=, or test one term."
        )
    # Each term is a level's difference from the reference, which itself is at 0.
    differences = tests.reindex(columns=[f"{column}_{term}" for term in terms]).to_numpy(float)
    return np.asarray(np.ptp(np.c_[np.zeros(len(tests)), differences], axis=1), float)


def large_enough(tests: pd.DataFrame, params: Params, key: str, min_delta: float | None) -> Bools:
    """Say which of a result's regions or probes have an estimated change beyond ``min_delta``. This is no test."""
    check_min_delta(min_delta, params.get("scale") or "beta")
    if not min_delta:
        return np.ones(len(tests), bool)
    sizes = _sizes(tests, params, key)
    tested = tests["padj"].notna() if "padj" in tests else np.ones(len(tests), bool)
    if tested.any() and np.isnan(sizes).all():
        raise ValueError(f"{key!r} has no {change_column(params)} for min_delta= to be compared with. Drop min_delta=.")
    return np.asarray(sizes > min_delta)
