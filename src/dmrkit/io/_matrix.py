"""Which way a matrix lies, and which of its columns hold ids, annotation and values."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from dmrkit._utils.checks import check_choice, check_unique
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._measures import split_measures
from dmrkit.io._samples import SampleTable
from dmrkit.io._table.cells import NO_NUMBER, NUMBER, check_digits
from dmrkit.io._table.columns import (
    CHROMOSOME,
    ONE_BASED,
    PLACES,
    PROBE_COLUMNS,
    PROBE_ID,
    SAMPLE_COLUMNS,
    annotation,
    as_ids,
    find,
    is_counter,
    is_fractional,
    names_ids,
    plain,
    probe_share,
    storable,
)
from dmrkit.io._table.margins import Mask, not_genes, not_probes, not_samples
from dmrkit.io._table.tables import Numbers, Table, as_text

type Orientation = Literal["rows", "columns"]

_ABOUT_PROBES = {
    *(*CHROMOSOME, *PLACES, "chromosomename", "chromosomescaffoldname", "width", "strand"),
    *("genomebuild", "probeida", "probeidb", "addressaid", "addressbid", "entrezid"),
}


@dataclass
class Matrix:
    """Samples x probes, with what their file says of each."""

    values: Numbers
    obs: pd.DataFrame
    var: pd.DataFrame
    layers: dict[str, Any]
    source: str
    id_name: str = ""
    """The header above the probe ids."""


def _describes(table: Table, column: int) -> bool:
    """Say whether a column is annotation: all text, or whole numbers under a name such as ``pos``."""
    if plain(table.header[column]) in _ABOUT_PROBES:
        return not is_fractional(table, column)
    shown = [cell for cell in table.shown(column) if cell not in NO_NUMBER]
    return bool(shown) and not any(map(NUMBER.match, shown))


def _beside_samples(names: pd.Index, sheet: SampleTable | None) -> Mask:
    """Say which names are of summaries or annotation. The sample table can show that SD or Max is a sample."""
    found = not_samples(names)
    for j in np.flatnonzero(found).tolist():
        if sheet and plain(names[j]) not in ("total", "sum", "mean", "average"):
            found[j] = not sheet.knows(names[[j]])
    return found


def _id_column(table: Table, sheet: SampleTable | None) -> int:
    """Return the column that is called so, else the first, unless that is a saved index before the real ids."""
    named = find(table.header[:50], (*PROBE_COLUMNS, *SAMPLE_COLUMNS))
    if named is None and is_fractional(table, 0):
        named = find(table.header, ("geneid", "gene"))
    if named is not None and not is_fractional(table, named):
        return named
    first = next((j for j in range(min(len(table.header), 5)) if not is_counter(table, j)), 0)
    shown, name = table.shown(first), table.header[first]
    if not first or plain(name) in CHROMOSOME:
        return first
    if is_fractional(table, first) or len(set(shown)) < len(shown) or not shown:
        return 0
    if names_ids(name) or not all(map(NUMBER.fullmatch, shown)):
        return first
    if sheet and sheet.knows(pd.Index(shown)) and shown != table.shown(0):
        raise ValueError(
            f"The sample ids of {table.name} may be its first column or {name!r}. Name that one 'sample_id'."
        )
    return 0


def _orient(table: Table, key: int, samples: SampleTable | None) -> Orientation:
    """Tell probes from samples by the form of their ids, else by the sample table, else by the corner cell."""
    down, across = pd.Index(table.shown(key)), pd.Index(table.header[key + 1 :][-200:])
    corner = plain(table.header[key])
    for rows, columns in (
        (probe_share(down) > 0.5, probe_share(across) > 0.5),
        (samples.knows(across), samples.knows(down)) if samples else (False, False),
        (corner in (*PROBE_COLUMNS, *CHROMOSOME, "geneid", "gene"), corner in SAMPLE_COLUMNS),
    ):
        if rows != columns:
            return "rows" if rows else "columns"
    raise ValueError(
        f"Cannot tell whether the probes of {table.name} are its rows ({listing(down, limit=3)}) or its columns "
        f"({listing(across, limit=3)}). Pass probes_in='rows' or probes_in='columns'."
    )


def read_matrix(table: Table, probes_in: Orientation | None, dtype: DTypeLike, sheet: SampleTable | None) -> Matrix:
    """Read a matrix. The sample table can show which way it lies."""
    key, names = _id_column(table, sheet), pd.Index(table.header, dtype="str")
    if is_fractional(table, key) or probe_share([table.header[key]]):
        raise ValueError(
            f"{table.name} has no header, or no column of ids: its first column, {table.header[key]!r}, holds "
            f"{listing(table.shown(key), limit=3)}. Save it with its row and column names."
        )
    check_digits(names.delete(key), f"the header of {table.name}")
    probes_in = probes_in or _orient(table, key, sheet)
    check_choice("probes_in", probes_in, ("rows", "columns"))
    probe_like = np.asarray(names.str.fullmatch(PROBE_ID))
    counters = [column for column in range(key) if is_counter(table, column)]
    if probes_in == "columns" and probe_share(names.delete(key)) > 0.5:
        # Phenotypes often sit beside the probes.
        beside = ~probe_like
    else:
        beside = np.array([_describes(table, j) for j in range(len(names))])
    margins = np.zeros(len(names), bool)
    candidates = np.setdiff1d(np.flatnonzero(~beside & (names != "")), [key, *counters])
    if probes_in == "rows":
        margins[candidates] = _beside_samples(names[candidates], sheet)
        skip = not_probes if probe_share(table.shown(key)) > 0.5 else not_genes
    else:
        margins[candidates], skip = not_genes(names[candidates]), None
    if unnamed := [j + 1 for j in np.flatnonzero((names == "") & ~beside).tolist() if j > key and table.shown(j)]:
        raise ValueError(f"The columns {listing(unnamed)} of {table.name} have values but no name.")
    beside |= margins | (names == "")
    others = np.setdiff1d(np.flatnonzero(beside), [key, *counters])
    numeric = np.setdiff1d(np.flatnonzero(~beside), [key, *counters])
    if not len(numeric):
        raise ValueError(
            f"{table.name} has no columns of numbers; its first row is "
            f"{listing(table.preview[0] if table.preview else [])}."
        )

    described, values = table.read([key, *others], numeric, dtype, skip)
    for column in others[~margins[others]] if probes_in == "rows" else []:
        cells = as_text(described[column]).dropna()
        if cells.str.fullmatch(r"-?\d[.,]\d+").sum() > len(cells) / 3:
            raise ValueError(f"{names[column]!r} in {table.name} has numbers, and text such as {cells.iloc[0]!r}.")
    ids, position = described.pop(key), find(table.header, (*ONE_BASED, "start"))
    if plain(table.header[key]) in CHROMOSOME and position in described:
        # Sites from sequencing go by their place.
        check_digits(described[position], f"column {names[position]!r} of {table.name}")
        described[key], ids = ids, as_text(ids) + ":" + as_text(described[position])
    ids = as_ids(ids, table, "probe ids" if probes_in == "rows" else "sample ids")
    described = annotation(table, described).set_axis(ids)
    if described.shape[1]:
        logger.warning("Keeping the columns %s of %s as annotation.", listing(described.columns), table.name)
    if probes_in == "rows":
        corner = table.header[key] if plain(table.header[key]) in PROBE_COLUMNS else ""
        samples, values, layers = split_measures(names[numeric], values, table.name)
        return Matrix(values, pd.DataFrame(index=samples), described, layers, table.name, corner)
    check_unique(names[numeric], f"The probe ids in {table.name}")
    aside, values = _beside_samples(ids, sheet), values.T
    for i in np.flatnonzero(ids.map(plain).isin(_ABOUT_PROBES)):
        aside[i] = not (values[i] % 1 > 0).any()
    var = pd.DataFrame(values[aside].T, names[numeric], storable(ids[aside]))
    if aside.any():
        logger.warning("Keeping the rows %s of %s as annotation.", listing(ids[aside]), table.name)
        ids, values = ids[~aside], values[~aside]
    samples, values, layers = split_measures(ids, np.ascontiguousarray(values), table.name)
    return Matrix(values, described.reindex(samples), var, layers, table.name)
