"""Sample sheets as archives and laboratories hand them out, brought to one table with a row for each sample."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._series import describe_samples, is_series_matrix
from dmrkit.io._table.cells import as_text
from dmrkit.io._table.names import plain
from dmrkit.io._table.preview import Table
from dmrkit.io._table.tables import FrameTable, Source, open_table
from dmrkit.io._table.text import Delimited

_CHANNEL_FILE = r"(?i)^(?:.*[/\\])?(?P<sample>.+)[_.-](?P<channel>grn|green|red)\.idat(?:\.gz)?$"
# These describe a file. Two channels may or may not share them, as when an archive was split in parts.
_OF_A_FILE = re.compile(r"comment.*|.*(file|uri|url|md5|size|date|time)(id|name|path|sum)?\d*|protocolref\d*")


def _is_sdrf(table: Table) -> bool:
    """Say whether a sheet is in MAGE-TAB's format, as ArrayExpress's are."""
    return table.find(["arraydatafile", "protocolref"]) is not None


def _numbered(header: Sequence[str]) -> list[str]:
    """Add a number to the names that repeat, as ``Protocol REF`` does in an SDRF."""
    seen = Counter[str]()
    names = []
    for name in header:
        seen[name] += 1
        names.append(f"{name}_{seen[name]}" if name and seen[name] > 1 else name)
    return names


def _as_frame(table: Table) -> pd.DataFrame:
    """Return all columns with their types. Row names keep their empty header."""
    columns = table.read(range(len(table.header)), skip=None)
    if _is_sdrf(table):
        columns.header = _numbered(table.header)
    frame = columns.annotation(columns.cells).reset_index(drop=True)
    return frame if table.header[0] else frame.rename(columns={"column_1": ""})


def _channel_files(frame: pd.DataFrame) -> pd.DataFrame | None:
    """Return each row's ``sample`` and ``channel``, if a column lists both IDAT files of a sample."""
    for _, column in frame.items():
        files = as_text(column).str.extract(_CHANNEL_FILE)
        if (files.groupby("sample")["channel"].nunique() > 1).any():
            return files
    return None


def _merge_channels(frame: pd.DataFrame, samples: pd.Series, name: str) -> pd.DataFrame:
    """Return a row for each of ``samples``, without the columns that tell its channels apart."""
    rows = frame.groupby(samples, sort=False)
    differs = rows.nunique()[rows.size() > 1] > 1
    for column in differs.columns[differs.any() & ~differs.all()]:
        if not _OF_A_FILE.fullmatch(plain(column)):
            raise ValueError(
                f"{name} has a row for each IDAT file, but the rows of {listing(differs.index[differs[column]])} "
                f"disagree in {column!r}. Correct or remove that column."
            )
    of_channels = differs.columns[differs.any()]
    logger.info("%s has a row for each channel. Leaving out %s, in which they differ.", name, listing(of_channels))
    return rows.first().drop(columns=of_channels).rename_axis("idat" if "idat" not in frame else "")


def _open_sheet(source: Source) -> Table:
    table = open_table(source, "samples")
    if isinstance(table, Delimited) and is_series_matrix(table):
        return FrameTable(describe_samples(table), table.name)
    names_files = any(".idat" in cell.lower() for row in table.preview for cell in row)
    if not names_files and not _is_sdrf(table):
        return table
    frame = _as_frame(table)
    if (files := _channel_files(frame)) is not None:
        frame = _merge_channels(frame, files["sample"], table.name)
    elif not _is_sdrf(table):
        return table
    return FrameTable(frame, table.name)


def _stacked(tables: Sequence[Table]) -> Table:
    """Return the rows of several sheets. Their columns may differ in order, case and punctuation."""
    frames = []
    spellings: dict[str, str] = {}
    for frame in map(_as_frame, tables):
        own = Counter(map(plain, frame))
        names = {name: spellings.setdefault(plain(name), name) for name in frame if own[plain(name)] == 1}
        frames.append(frame.rename(columns=names))
    stacked = pd.concat(frames, ignore_index=True)
    for table, frame in zip(tables, frames, strict=True):
        if len(lacking := stacked.columns.difference(frame.columns)):
            logger.warning("%s lacks %s, which another sheet has.", table.name, listing(lacking))
    # A column of numbers in one sheet and of text in another is text.
    mixed = {name: as_text(column) for name, column in stacked.items() if column.dtype == np.dtype(object)}
    return FrameTable(stacked.assign(**mixed), " + ".join(dict.fromkeys(table.name for table in tables)))


def open_sheets(sources: Source | list[Source]) -> Table:
    """Open a sample table, a GEO series matrix, a sheet with a row for each IDAT file, or a list of any of them."""
    if not isinstance(sources, list):
        return _open_sheet(sources)
    if not sources:
        raise ValueError("samples= is an empty list. Pass a sample table, or one for each plate.")
    tables = list(map(_open_sheet, sources))
    return tables[0] if len(tables) == 1 else _stacked(tables)
