"""A result that is adjusted for surrogate variables, beside the same analysis without them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._analysis import registry
from dmrkit._core.container import Data
from dmrkit._core.results import Result, result_keys
from dmrkit._design.terms import as_list
from dmrkit.pl._report.tables import Table, as_table


class Comparison(NamedTuple):
    """What the page shows of the two."""

    n_hits: int | None
    """Of the crude analysis, if it could be run."""
    table: Table | None
    warning: str


def surrogates_of(adata: AnnData, result: Result) -> dict[str, Result]:
    """Return the stored surrogate variables that a result is adjusted for."""
    stored = [name for name in as_list(result.params.get("covariates")) if name in result_keys(adata)]
    return {name: found for name in stored if (found := Result.read(adata, name)).tool == "sva"}


def _without(data: Data, adata: AnnData, mod: str | None, result: Result, keys: list[str]) -> Result:
    if result.details.get("inputs", {}).get("n_probes", adata.n_vars) != adata.n_vars:
        raise ValueError("The object no longer has the probes that were tested.")
    others = [name for name in result.params["covariates"] if name not in keys]
    return registry.repeat(result, data, covariates=others, mod=mod)


def _advice(result: Result, used: list[Result]) -> str:
    def design(each: Result) -> tuple[list[str], list[str]]:
        return as_list(each.params["variable"]), as_list(each.params["subject"])

    if any(design(found) != design(result) for found in used):
        return "They were estimated for another variable or subject column. Estimate them for this analysis."
    return (
        "That is right if they are a batch. If they are the variable's own biology, such as a subtype or a mixture of "
        "cells, real differences were removed: estimate them with tied='keep' (--tied keep), or say what is technical "
        "with batch= or controls=."
    )


def compare(data: Data, adata: AnnData, mod: str | None, result: Result, alpha: float) -> Comparison | None:
    """Repeat an analysis without its surrogate variables, if it has any."""
    if not (used := surrogates_of(adata, result)) or result.tool not in registry.tools("method", "model"):
        return None
    try:
        both = [_without(data, adata, mod, result, list(used)), result]
    except (ValueError, KeyError) as error:
        return Comparison(None, None, f"This could not be repeated without the surrogate variables. {error.args[0]}")
    crude, adjusted = hits = [int((each.tests["padj"] < alpha).sum()) for each in both]
    rows = {
        "Analysis": ["crude: without surrogate variables", "adjusted"],
        "Hits": hits,
        "Inflation": [each.details.get("inflation", np.nan) for each in both],
    }
    warning = ""
    if 2 * adjusted < crude:
        warning = (
            f"Adjusting for surrogate variables removed most hits: {crude:,} without them, {adjusted:,} with them. "
            + _advice(result, list(used.values()))
        )
    return Comparison(crude, as_table(pd.DataFrame(rows).dropna(axis=1, how="all")), warning)
