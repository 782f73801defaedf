"""Which way a matrix lies, and which of its columns hold ids, annotation and values."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from dmrkit._kernels.jit import Bools
from dmrkit._utils.checks import check_choice, check_unique
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._measures import split_measures
from dmrkit.io._table.cells import NUMBER, check_digits
from dmrkit.io._table.columns import Numbers, storable
from dmrkit.io._table.margins import not_genes, not_probes, not_samples
from dmrkit.io._table.names import (
    CHROMOSOME,
    ONE_BASED,
    PLACES,
    PROBE_COLUMNS,
    PROBE_ID,
    SAMPLE_COLUMNS,
    find,
    names_ids,
    plain,
    probe_share,
)
from dmrkit.io._table.preview import Table
from dmrkit.io._table.spellings import KnownIds, are_samples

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
    return not table.is_fractional(column) if plain(table.header[column]) in _ABOUT_PROBES else table.is_text(column)


def _beside_samples(names: pd.Index, known: KnownIds | None) -> Bools:
    """Say which names are of summaries or annotation. The sample table can show that SD or Max is a sample."""
    found = not_samples(names)
    for j in np.flatnonzero(found).tolist():
        if plain(names[j]) not in ("total", "sum", "mean", "average"):
            found[j] = not are_samples([names[j]], known)
    return found


def _label_column(table: Table, known: KnownIds | None) -> int:
    """Return the column of probe or sample ids: by its name, else the first, unless that is a saved index."""
    named = find(table.header[:50], (*PROBE_COLUMNS, *SAMPLE_COLUMNS))
    if named is None and table.is_fractional(0):
        named = table.find(("geneid", "gene"))
    if named is not None and not table.is_fractional(named):
        return named
    first = next((j for j in range(min(len(table.header), 5)) if not table.is_counter(j)), 0)
    shown, name = table.shown(first), table.header[first]
    if not first or plain(name) in CHROMOSOME:
        return first
    if table.is_fractional(first) or len(set(shown)) < len(shown) or not shown:
        return 0
    if names_ids(name) or not all(map(NUMBER.fullmatch, shown)):
        return first
    if are_samples(shown, known) and shown != table.shown(0):
        raise ValueError(
            f"The sample ids of {table.name} may be its first column or {name!r}. Name that one 'sample_id'."
        )
    return 0


def _orient(table: Table, key: int, known: KnownIds | None) -> Orientation:
    """Tell probes from samples by the form of their ids, else by the sample table, else by the corner cell."""
    down, across = pd.Index(table.shown(key)), pd.Index(table.header[key + 1 :][-200:])
    corner = plain(table.header[key])
    for rows, columns in (
        (probe_share(down) > 0.5, probe_share(across) > 0.5),
        (are_samples(across, known), are_samples(down, known)),
        (corner in (*PROBE_COLUMNS, *CHROMOSOME, "geneid", "gene"), corner in SAMPLE_COLUMNS),
    ):
        if rows != columns:
            return "rows" if rows else "columns"
    raise ValueError(
        f"Cannot tell whether the probes of {table.name} are its rows ({listing(down, limit=3)}) or its columns "
        f"({listing(across, limit=3)}). Pass probes_in='rows' or probes_in='columns'."
    )


def read_matrix(table: Table, probes_in: Orientation | None, dtype: DTypeLike, known: KnownIds | None) -> Matrix:
    """Read a matrix. The ids of a sample table can show which way it lies."""
    key, names = _label_column(table, known), pd.Index(table.header, dtype="str")
    if table.is_fractional(key) or probe_share([table.header[key]]):
        raise ValueError(
            f"{table.name} has no header, or no column of ids: its first column, {table.header[key]!r}, holds "
            f"{listing(table.shown(key), limit=3)}. Save it with its row and column names."
        )
    check_digits(names.delete(key), f"the header of {table.name}")
    probes_in = probes_in or _orient(table, key, known)
    check_choice("probes_in", probes_in, ("rows", "columns"))
    probe_like = np.asarray(names.str.fullmatch(PROBE_ID))
    counters = [column for column in range(key) if table.is_counter(column)]
    if probes_in == "columns" and probe_share(names.delete(key)) > 0.5:
        # Phenotypes often sit beside the probes.
        beside = ~probe_like
    else:
        beside = np.array([_describes(table, j) for j in range(len(names))])
    margins = np.zeros(len(names), bool)
    candidates = np.setdiff1d(np.flatnonzero(~beside & (names != "")), [key, *counters])
    if probes_in == "rows":
        margins[candidates] = _beside_samples(names[candidates], known)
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

    columns = table.read([key, *others], numeric, dtype, skip)
    for column in others[~margins[others]] if probes_in == "rows" else []:
        cells = columns.text(column).dropna()
        if cells.str.fullmatch(r"-?\d[.,]\d+").sum() > len(cells) / 3:
            raise ValueError(f"{names[column]!r} in {table.name} has numbers, and text such as {cells.iloc[0]!r}.")
    position, what = table.find((*ONE_BASED, "start")), "probe ids" if probes_in == "rows" else "sample ids"
    if plain(table.header[key]) in CHROMOSOME and position is not None and position in others:
        # Sites from sequencing go by their place. The chromosome stays as annotation, after the other columns.
        check_digits(columns.cells[position], f"column {names[position]!r} of {table.name}")
        sites = columns.text(key) + ":" + columns.text(position)
        ids, others = replace(columns, cells=sites.to_frame(key)).ids(key, what), np.append(others, key)
    else:
        ids = columns.ids(key, what)
    described, values = columns.annotation(others).set_axis(ids), columns.numbers
    if described.shape[1]:
        logger.warning("Keeping the columns %s of %s as annotation.", listing(described.columns), table.name)
    if probes_in == "rows":
        corner = table.header[key] if plain(table.header[key]) in PROBE_COLUMNS else ""
        samples, values, layers = split_measures(names[numeric], values, table.name)
        return Matrix(values, pd.DataFrame(index=samples), described, layers, table.name, corner)
    check_unique(names[numeric], f"The probe ids in {table.name}")
    aside, values = _beside_samples(ids, known), values.T
    for i in np.flatnonzero(ids.map(plain).isin(_ABOUT_PROBES)):
        aside[i] = not (values[i] % 1 > 0).any()
    var = pd.DataFrame(values[aside].T, names[numeric], storable(ids[aside]))
    if aside.any():
        logger.warning("Keeping the rows %s of %s as annotation.", listing(ids[aside]), table.name)
        ids, values = ids[~aside], values[~aside]
    samples, values, layers = split_measures(ids, np.ascontiguousarray(values), table.name)
    return Matrix(values, described.reindex(samples), var, layers, table.name)
