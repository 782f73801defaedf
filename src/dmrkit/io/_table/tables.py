"""Opening any source as a table: text, spreadsheets, parquet, R's files and DataFrames."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import DTypeLike

from dmrkit._kernels.jit import Ints
from dmrkit._utils.text import label, listing
from dmrkit.io._table.cells import as_text, to_numbers
from dmrkit.io._table.columns import Columns
from dmrkit.io._table.layout import N_PREVIEW
from dmrkit.io._table.preview import Skip, Table
from dmrkit.io._table.r_objects import as_frame, load
from dmrkit.io._table.streams import MAX_FILE, checked_size
from dmrkit.io._table.text import Delimited
from dmrkit.io._table.workbooks import Sheet

type File = str | PathLike[str]
type Source = File | tuple[File, str] | pd.DataFrame


class FrameTable(Table):
    """Columns that have their types already. An index other than 0, 1, 2, ... is the first column."""

    def __init__(self, frame: pd.DataFrame, name: str) -> None:
        if frame.empty or frame.columns.nlevels > 1:
            raise ValueError(f"{name} needs one row of column names, and at least one row below it.")
        if any(frame.index.names) or not frame.index.equals(pd.RangeIndex(len(frame))):
            # reset_index warns of a wide table whose columns are stored apart, as read_csv leaves them.
            names = [level or "" for level in frame.index.names]
            ids = frame.iloc[:, :0].reset_index(names=names, allow_duplicates=True)
            frame = pd.concat([ids, frame.reset_index(drop=True)], axis=1)
        self.name, self._frame, self.header = name, frame, [str(column).strip() for column in frame.columns]
        first = frame.head(min(N_PREVIEW, 100_000 // frame.shape[1] + 2)).to_numpy(object, na_value="")
        self.preview = [list(map(label, row)) for row in first]

    def _read(self, others: Ints, numeric: Ints, dtype: DTypeLike, skip: Skip) -> Columns:
        labels = as_text(self._frame.iloc[:, others[0]])
        for column in others[1:] if labels.hasnans else []:
            labels = labels.where(labels.notna(), self._frame.iloc[:, column].astype("str").array)
        skipped = self._skipped(pd.Index(labels), skip)
        rows = self._frame[~skipped] if skipped.any() else self._frame
        frame = rows.iloc[:, others].set_axis(others, axis=1).reset_index(drop=True)
        values: Any = rows.iloc[:, numeric].set_axis(numeric, axis=1)
        for column in values.select_dtypes(exclude="number"):
            cells = pa.array(values[column].astype("str"))
            values[column] = to_numbers(cells, ".", self.name, frame.iloc[:, 0].array, [self.header[column]])
        return Columns(self.name, self.header, frame, np.array(values.to_numpy(dtype, na_value=np.nan).T, order="C"))


def path_of(source: File | tuple[File, str]) -> Path:
    """Return the file that a source names."""
    return Path(source[0] if isinstance(source, tuple) else source).expanduser()


def _names_a_sheet(source: tuple[object, ...]) -> bool:
    return len(source) == 2 and isinstance(source[0], str | PathLike) and isinstance(source[1], str | None)


def open_table(source: Source, what: str) -> Table:
    """Open a file by its suffix: xlsx, parquet, an R file, or else delimited text, which may be compressed."""
    if isinstance(source, pd.DataFrame | pd.Series):
        return FrameTable(pd.DataFrame(source), f"The DataFrame of {what}")
    if isinstance(source, list) or (isinstance(source, tuple) and not _names_a_sheet(source)):
        raise ValueError(
            f"Expected one table of {what}, but got {len(source)}. Join them into one first. Matrices can also be read "
            "one by one, and then joined with dmrkit.io.concat."
        )
    file, sheet = source if isinstance(source, tuple) else (source, None)
    path = Path(file).expanduser()
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return Sheet(path, sheet)
    if suffix in (".rds", ".rda", ".rdata"):
        frames = {name: frame for name, value in load(path).items() if (frame := as_frame(value)) is not None}
        if sheet not in frames and (sheet is not None or len(frames) != 1):
            raise ValueError(
                f"{path} holds the tables {listing(frames) or '(none)'}. Name one by passing (path, name), or use "
                "read_r."
            )
        return FrameTable(frames[sheet or next(iter(frames))], str(path))
    if sheet is not None:
        raise ValueError(f"{path} is not an xlsx workbook, so it has no sheet {sheet!r}.")
    if suffix in (".parquet", ".pq"):
        checked_size(path, MAX_FILE)
        try:
            return FrameTable(pd.read_parquet(path), str(path))
        except pa.ArrowInvalid as error:
            raise ValueError(f"{path} is cut short or not a parquet file: {error}") from error
    return Delimited(path)
