"""The one number by which a plot or a table shows the size of a test's effect."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrkit._core.changes import change_column
from dmrkit._core.params import Params
from dmrkit._kernels.jit import Floats

_OF_SUMMARIES = {"beta": "Change in beta", "m": "Change in M-value", "sd": "Change in SDs of M-values"}


class Effect(NamedTuple):
    """Each test's effect, NaN if it has none."""

    values: Floats
    name: str
    column: str


def _name(column: str, params: Params) -> str:
    effect = str(params.get("effect"))
    if effect.startswith("log "):
        return effect.capitalize()
    if column == "estimate":
        return _OF_SUMMARIES.get(effect, "Estimate")
    return "Change in the spread of betas" if params.get("tool") == "diff_variance" else "Change in beta"


def effect_of(tests: pd.DataFrame, params: Params) -> Effect:
    """Return the change in beta, or else the estimate. Of a joint test, it is the largest among the terms."""
    terms = list(params.get("terms", []))
    columns = ["delta_beta", "estimate"]
    if params.get("min_delta") and change_column(params) == "estimate":
        columns.reverse()
    for column in columns:
        effects = tests.reindex(columns=[f"{column}_{term}" for term in terms] if terms[1:] else [column]).to_numpy(
            float
        )
        if not len(effects) or not np.isnan(effects).all():
            break
    largest = np.take_along_axis(effects, np.nan_to_num(np.abs(effects)).argmax(axis=1)[:, None], axis=1)[:, 0]
    per_unit = len(terms) < 2 and str(params.get("contrast")).startswith("per unit of")
    name = _name(column, params) + " per unit" * per_unit + " (largest term)" * (len(terms) > 1)
    return Effect(largest, name, column)
