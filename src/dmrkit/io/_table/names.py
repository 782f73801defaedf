"""What the names of columns and the form of ids say."""

import re
from collections.abc import Iterable

import pandas as pd

from dmrkit._genome.coordinates import COLUMNS
from dmrkit.io._table.cells import check_digits
from dmrkit.io._table.margins import not_probes

PROBE_ID = (
    r"(?i)(cg|rs|nv|ctl_)\d+(_\w+)?|ch[.\d]\S+|nv-\S+|(chr)?\w{1,2}:\d+(-\d+)?|chr\w+[:_.-]\d+\S*|ENS[A-Z]*G\d+\S*"
)
PROBE_COLUMNS = ("ilmnid", "probeid", "idref", "targetid", "cpgid", "cpg", "probe", "compositeelementref")
SAMPLE_COLUMNS = ("sampleid", "samplename", "sample", "geoaccession")
CHROMOSOME = ("cpgchrm", "chromosome", "chrom", "chr", "seqnames")
ONE_BASED = ("mapinfo", "position", "pos", "genomiccoordinate")
ZERO_BASED = ("cpgbeg", "chromstart", "txstart")
PLACES = (
    *(*ONE_BASED, *ZERO_BASED, "bp", "start", "end", "stop", "chromend", "cpgend", "txend"),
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


def names_ids(name: str) -> bool:
    """Say whether a column is called as one of ids is."""
    return plain(name).endswith("id") or plain(name) in SAMPLE_COLUMNS


def counts_from_zero(header: list[str], start: int) -> bool | None:
    """Say whether the positions in a column count from 0. A bare ``start`` leaves that open, unless it is pyranges'."""
    if plain(header[start]) != "start":
        return plain(header[start]) in ZERO_BASED
    return True if set(COLUMNS) <= set(header) else None


def probe_share(ids: Iterable[str]) -> float:
    """Return the share of ids that are formed as those of probes, sites or genes are. Summaries do not count."""
    names = pd.Index(list(ids), dtype="str")
    formed = names[~not_probes(names)].str.fullmatch(PROBE_ID)
    return float(formed.mean()) if len(formed) else 0.0


def check_identifiers(name: str, cells: pd.Series, source: str) -> None:
    """Raise if a column of chips, ids or positions has lost digits. A measurement may well be rounded."""
    if _IDENTIFIER.fullmatch(name) or plain(name) in (*SAMPLE_COLUMNS, *PLACES):
        check_digits(cells, f"column {name!r} of {source}")
