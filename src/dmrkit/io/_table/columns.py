"""What the names of columns and the form of ids say."""

import re
from collections.abc import Iterable
from itertools import chain, count

import pandas as pd

from dmrkit._utils.checks import check_unique
from dmrkit._utils.log import logger
from dmrkit.io._table.cells import NUMBER, check_digits
from dmrkit.io._table.margins import not_probes
from dmrkit.io._table.tables import Table, as_text

PROBE_ID = (
    r"(?i)(cg|rs|nv|ctl_)\d+(_\w+)?|ch[.\d]\S+|nv-\S+|(chr)?\w{1,2}:\d+(-\d+)?|chr\w+[:_.-]\d+\S*|ENS[A-Z]*G\d+\S*"
)
PROBE_COLUMNS = ("ilmnid", "probeid", "idref", "targetid", "cpgid", "cpg", "probe", "compositeelementref")
SAMPLE_COLUMNS = ("sampleid", "samplename", "sample", "geoaccession")
CHROMOSOME = ("cpgchrm", "chromosome", "chrom", "chr", "seqnames")
ONE_BASED = ("mapinfo", "position", "pos", "genomiccoordinate")
PLACES = (
    *(*ONE_BASED, "bp", "start", "end", "stop", "chromstart", "chromend", "cpgbeg", "cpgend", "txstart", "txend"),
    *("startposition", "endposition", "genestart", "geneend", "genestartbp", "geneendbp"),
)
_IDENTIFIER = re.compile(r"(?i).*(sentrix|slide|barcode|chip|array|plate|batch|basename).*|(.*[\W_])?id")


def plain(name: str) -> str:
    """Return a column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).lower()


def find(header: list[str], names: Iterable[str]) -> int | None:
    """Return the position of the first of the plain ``names`` that the header has."""
    plains = list(map(plain, header))
    return next((plains.index(name) for name in names if name in plains), None)


def is_unnamed(name: str) -> bool:
    """Say whether a name is none, or one that pandas or R made up."""
    return re.fullmatch(r"(unnamed\d+|x\d?|v1|index|level0|\d?)", plain(name)) is not None and not name.isdigit()


def is_counter(table: Table, column: int) -> bool:
    """Say whether a column is empty or may just number the rows, as a saved index does."""
    return is_unnamed(table.header[column]) and all(map(str.isdigit, table.shown(column)))


def names_ids(name: str) -> bool:
    """Say whether a column is called as one of ids is."""
    return plain(name).endswith("id") or plain(name) in SAMPLE_COLUMNS


def is_fractional(table: Table, column: int) -> bool:
    """Say whether a column holds numbers of which some are not whole, as values do and ids and positions do not."""
    numbers = [cell for cell in table.shown(column) if NUMBER.fullmatch(cell)]
    return len(numbers) > len(table.shown(column)) / 2 and any(float(cell.replace(",", ".")) % 1 for cell in numbers)


def probe_share(ids: Iterable[str]) -> float:
    """Return the share of ids that are formed as those of probes, sites or genes are. Summaries do not count."""
    names = pd.Index(list(ids), dtype="str")
    formed = names[~not_probes(names)].str.fullmatch(PROBE_ID)
    return float(formed.mean()) if len(formed) else 0.0


def as_ids(column: pd.Series, table: Table, what: str) -> pd.Index:
    """Return a column as unique ids."""
    ids = pd.Index(as_text(column)).rename(None)
    if ids.hasnans:
        raise ValueError(f"Row {ids.isna().argmax() + 1} below the header of {table.name} has no id.")
    check_digits(ids, f"the {what} of {table.name}")
    check_unique(ids, f"The {what} in {table.name}")
    return ids


def check_identifiers(name: str, cells: pd.Series, source: str) -> None:
    """Raise if a column of chips, ids or positions has lost digits. A measurement may well be rounded."""
    if _IDENTIFIER.fullmatch(name) or plain(name) in (*SAMPLE_COLUMNS, *PLACES):
        check_digits(cells, f"column {name!r} of {source}")


def storable(names: Iterable[str]) -> list[str]:
    """Return names without "/", which h5ad cannot hold. Beside ``a_b``, ``a/b`` becomes ``a_b_2``."""
    stored = list(names)
    for j, name in enumerate(stored):
        if "/" in name:
            new = name.replace("/", "_")
            stored[j] = next(free for free in chain([new], (f"{new}_{n}" for n in count(2))) if free not in stored)
            if stored[j] != new:
                logger.warning("The column %r is stored as %r, since %r is taken.", name, stored[j], new)
    return stored


def annotation(table: Table, columns: pd.DataFrame) -> pd.DataFrame:
    """Name and type columns from ``table.read``, for storing; drop those with neither name nor content."""
    kept = [column for column in columns if table.header[column] or columns[column].notna().any()]
    names = pd.Index([table.header[column] or f"column_{column + 1}" for column in kept], dtype="str")
    check_unique(names, f"The column names of {table.name}")
    for column in kept:
        check_identifiers(table.header[column], columns[column], table.name)
    return pd.DataFrame(
        dict(zip(storable(names), (table.typed(columns[column]) for column in kept), strict=True)), index=columns.index
    )
