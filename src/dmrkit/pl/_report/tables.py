"""The report's tables, as cells of text that know their rank."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import natsort_key

from dmrkit._core.container import metadata
from dmrkit._core.params import Params
from dmrkit._core.results import Result

_MOST_SETS = 25
_OF_SETS = {
    "name": "Set",
    "n_hit_genes": "Genes with a hit",
    "n_genes": "Genes",
    "observed": "Loci in the set",
    "fold_enrichment": "Fold enrichment",
    "pvalue": "P-value",
    "padj": "Adjusted p",
}


class Cell(NamedTuple):
    """What is shown, and where it sorts in its column: from 1, or 0 if it is empty."""

    text: str
    rank: int
    number: bool


class Table(NamedTuple):
    """Rows of cells under their names."""

    header: list[str]
    rows: list[tuple[Cell, ...]]


def _naturally(text: str) -> Any:
    """Sort the numbers in text, as in a region's place, by their size."""
    return natsort_key(text.replace(",", ""))


def _cells(column: pd.Series) -> list[Cell]:
    number = pd.api.types.is_numeric_dtype(column)
    column = column if number else column.astype("str").replace("", None)
    ranks = {
        value: i for i, value in enumerate(sorted(column.dropna().unique(), key=float if number else _naturally), 1)
    }
    style = "{:,}" if pd.api.types.is_integer_dtype(column) else "{:.3g}" if number else "{}"
    return [
        Cell("", 0, number) if pd.isna(value) else Cell(style.format(value), ranks[value], number) for value in column
    ]


def as_table(frame: pd.DataFrame) -> Table:
    """Format a DataFrame."""
    return Table(list(frame), list(zip(*(_cells(column) for _, column in frame.items()), strict=True)))


def enrichment_rows(result: Result) -> Table:
    """Format the best sets of genes or regions."""
    terms = result.details["terms"]
    if result.tool == "enrich_regions":
        terms = terms[terms["observed"] > 0].assign(name=lambda table: table.index)
    else:
        terms = terms[terms["n_hit_genes"] > 0].drop(columns="observed")
        terms["name"] = terms["name"].str.replace("_", " ")
    return as_table(terms.head(_MOST_SETS).filter(_OF_SETS).rename(columns=_OF_SETS))


def usage(adata: AnnData, params: Params, state: pd.Series | None) -> tuple[Table, Table]:
    """Count the samples and probes that were used and dropped, by reason, and list the dropped samples."""
    none = pd.DataFrame({"reason": pd.Series(dtype="str")})
    samples, probes = (adata.uns.get(f"dropped_{what}", none)["reason"].astype("str") for what in ("samples", "probes"))
    why = "no value of the variable or a covariate" + ", or nothing to compare within its subject" * (
        params.get("comparison") == "within subjects"
    )
    unusable = pd.Series(why, pd.Index(params.get("samples_dropped", []), dtype="str"))
    samples = pd.concat([samples, unusable])
    state = pd.Series(pd.Categorical.from_codes(np.zeros(adata.n_vars, np.int8), ["ok"])) if state is None else state
    states, usable = state.array.value_counts(), ["ok", "outside regions"]
    untested = probes.value_counts().add(states.rename(str).drop(usable, errors="ignore"), fill_value=0).astype(int)
    used = {"Samples": len(params.get("samples_used", adata.obs_names)), "Probes": int(states.filter(usable).sum())}
    sparse = {"Samples": 0, "Probes": int(metadata(adata).get("n_sparse_sites", 0))}
    rows = [
        (what, outcome, count)
        for what, reasons in (("Samples", samples.value_counts()), ("Probes", untested.sort_values(ascending=False)))
        for outcome, count in [
            ("used", used[what]),
            ("not read: too few samples with reads", sparse[what]),
            *reasons.rename("dropped: {}".format).items(),
        ]
        if count
    ]
    listed = pd.DataFrame({"Sample": np.asarray(samples.index), "Reason": samples.to_numpy()})
    return as_table(pd.DataFrame(rows, columns=["What", "Outcome", "Count"])), as_table(listed)
