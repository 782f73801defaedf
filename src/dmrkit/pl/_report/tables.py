"""The report's tables, as cells of text that know their rank."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import natsort_key

from dmrkit._core.container import metadata
from dmrkit._core.params import Params
from dmrkit._genome.coordinates import COLUMNS, region_text

_GROUPS = ["stands_out", "direction", "differences"]
_EFFECTS = ["delta_beta", "odds_ratio", "hazard_ratio", "r2", "r2_genome", "i2"]
_P_VALUES = ["pvalue", "padj", "fwer", "fdr", "pvalue_genome", "padj_genome"]
_SHOWN = ["probe_id", "name", "n_cpgs", "gene", *_GROUPS, *_EFFECTS, *_P_VALUES]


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


def test_rows(tests: pd.DataFrame, correction: str) -> Table:
    """Format regions or probes: their place, and the columns that a reader looks at first."""
    same_as_padj = "fdr" if correction == "fdr_bh" else "fwer"
    shown = tests[[name for name in _SHOWN if name in tests and name != same_as_padj]].dropna(axis=1, how="all")
    if "delta_beta" not in shown:
        shown = shown.join(tests.filter(regex="^(delta_beta_|estimate$)").dropna(axis=1, how="all"))
    if "gene" in shown:
        shown["gene"] = [", ".join(dict.fromkeys(genes.split(";"))) for genes in shown["gene"].astype("str").fillna("")]
    if set(COLUMNS) <= set(tests):
        shown.insert(0, "position (1-based)", list(map(region_text, *(tests[name] for name in COLUMNS))))
    return as_table(shown)


def usage(adata: AnnData, params: Params, state: pd.Series) -> tuple[Table, Table]:
    """Count the samples and probes that were used and dropped, by reason, and list the dropped samples."""
    none = pd.DataFrame({"reason": pd.Series(dtype="str")})
    samples, probes = (adata.uns.get(f"dropped_{what}", none)["reason"].astype("str") for what in ("samples", "probes"))
    why = "no value of the variable or a covariate" + ", or nothing to compare within its subject" * (
        params.get("comparison") == "within subjects"
    )
    unusable = pd.Series(why, pd.Index(params.get("samples_dropped", []), dtype="str"))
    samples = pd.concat([samples, unusable])
    states, usable = state.array.value_counts(), ["ok", "outside regions"]
    untested = probes.value_counts().add(states.rename(str).drop(usable, errors="ignore"), fill_value=0).astype(int)
    used = {"Samples": len(params.get("samples_used", [])), "Probes": int(states.filter(usable).sum())}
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
    listed = pd.DataFrame({"sample": np.asarray(samples.index), "reason": samples.to_numpy()})
    return as_table(pd.DataFrame(rows, columns=["what", "outcome", "count"])), as_table(listed)
