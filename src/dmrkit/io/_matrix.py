"""Which way a matrix lies, and which of its columns hold ids, annotation and values."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from dmrkit._core.checks import check_choice, check_unique
from dmrkit._core.report import listing, logger
from dmrkit.io._cells import NO_NUMBER, NUMBER
from dmrkit.io._columns import PROBE_COLUMNS, PROBE_ID, annotation, as_ids, find, is_counter, plain, probe_share
from dmrkit.io._measures import split_measures
from dmrkit.io._samples import SampleTable
from dmrkit.io._tables import Numbers, Table

type Orientation = Literal["rows", "columns"]

_ABOUT_PROBES = {
    *("chr", "chrom", "chromosome", "seqnames", "pos", "position", "start", "end", "width", "strand", "mapinfo"),
    *("genomiccoordinate", "genomebuild", "probeida", "probeidb", "addressaid", "addressbid", "entrezid"),
}
_SAMPLE_COLUMNS = ("sampleid", "samplename", "sample", "geoaccession")


@dataclass
class Matrix:
    """Samples x probes, with what their file says of each."""

    values: Numbers
    obs: pd.DataFrame
    var: pd.DataFrame
    layers: dict[str, Any]
    source: str


def _is_text(table: Table, column: int) -> bool:
    shown = [cell for cell in table.shown(column) if cell not in NO_NUMBER]
    return bool(shown) and not any(any(map(str.isdigit, cell[:2])) and NUMBER.match(cell) for cell in shown)


def _id_column(table: Table) -> int:
    """Return the first column, unless it is a saved index before the real ids."""
    named = find(table.header[:50], (*PROBE_COLUMNS, *_SAMPLE_COLUMNS))
    if named is not None:
        return named
    for column in range(min(len(table.header), 5)):
        if not is_counter(table, column):
            shown = table.shown(column)
            return column if not all(map(NUMBER.fullmatch, shown)) and len(set(shown)) == len(shown) else 0
    return 0


def _orient(table: Table, key: int, samples: SampleTable | None) -> Orientation:
    """Tell probes from samples by the form of their ids, else by the sample table, else by the corner cell."""
    down, across = pd.Index(table.shown(key)), pd.Index(table.header[key + 1 :][-200:])
    corner = plain(table.header[key])
    for rows, columns in (
        (probe_share(down) > 0.5, probe_share(across) > 0.5),
        (samples.knows(across), samples.knows(down)) if samples else (False, False),
        (corner in (*PROBE_COLUMNS, "geneid", "gene"), corner in _SAMPLE_COLUMNS),
    ):
        if rows != columns:
            return "rows" if rows else "columns"
    raise ValueError(
        f"Cannot tell whether the probes of {table.name} are its rows ({listing(down, limit=3)}) or its columns "
        f"({listing(across, limit=3)}). Pass probes_in='rows' or probes_in='columns'."
    )


def read_matrix(table: Table, probes_in: Orientation | None, dtype: DTypeLike, sheet: SampleTable | None) -> Matrix:
    """Read a matrix. The sample table can show which way it lies."""
    key, names = _id_column(table), pd.Index(table.header, dtype="str")
    probes_in = probes_in or _orient(table, key, sheet)
    check_choice("probes_in", probes_in, ("rows", "columns"))
    probe_like = np.asarray(names.str.fullmatch(PROBE_ID))
    counters = [column for column in range(key) if is_counter(table, column)]
    if probes_in == "columns" and probe_like.mean() > 0.5:
        # Phenotypes often sit beside the probes.
        beside = ~probe_like
    else:
        beside = np.array([plain(name) in _ABOUT_PROBES or _is_text(table, j) for j, name in enumerate(names)])
    if unnamed := [j + 1 for j in np.flatnonzero((names == "") & ~beside).tolist() if j > key and table.shown(j)]:
        raise ValueError(f"The columns {listing(unnamed)} of {table.name} have values but no name.")
    beside |= names == ""
    others = np.setdiff1d(np.flatnonzero(beside), [key, *counters])
    numeric = np.setdiff1d(np.flatnonzero(~beside), [key, *counters])
    if not len(numeric):
        raise ValueError(
            f"{table.name} has no columns of numbers; its first row is "
            f"{listing(table.preview[0] if table.preview else [])}."
        )
    if probe_share([table.header[key]]) and probes_in == "rows":
        raise ValueError(f"{table.name} has no header: its first row is the probe {table.header[key]!r}.")

    described, values = table.read([key, *others], numeric, dtype)
    ids = as_ids(described.pop(key), table, "probe ids" if probes_in == "rows" else "sample ids")
    described = annotation(table, described).set_axis(ids)
    if described.shape[1]:
        logger.warning("Keeping the columns %s of %s as annotation.", listing(described.columns), table.name)
    if probes_in == "rows":
        samples, values, layers = split_measures(names[numeric], values, table.name)
        return Matrix(values, pd.DataFrame(index=samples), described, layers, table.name)
    check_unique(names[numeric], f"The probe ids in {table.name}")
    samples, values, layers = split_measures(ids, np.ascontiguousarray(values.T), table.name)
    return Matrix(values, described.reindex(samples), pd.DataFrame(index=names[numeric]), layers, table.name)
