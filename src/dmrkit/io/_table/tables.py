"""The one table reader: text, spreadsheets, parquet and DataFrames behind one interface."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, DTypeLike, NDArray

from dmrkit._core.chunks import n_threads
from dmrkit._utils.log import logger
from dmrkit._utils.text import label, listing
from dmrkit.io._table.batches import Wanted
from dmrkit.io._table.cells import MISSING, decimal_mark, tidy, to_numbers, typed
from dmrkit.io._table.layout import N_PREVIEW, Row
from dmrkit.io._table.margins import Mask, totals
from dmrkit.io._table.r_objects import as_frame, load
from dmrkit.io._table.streams import MAX_FILE, checked_size
from dmrkit.io._table.text import Delimited
from dmrkit.io._table.workbooks import Sheet

type File = str | PathLike[str]
type Source = File | tuple[File, str] | pd.DataFrame
type Numbers = NDArray[np.floating]
type Skip = Callable[[pd.Index], Mask] | None

_MAX_THREADS = 4


def _in_order[T, U](work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """Map on threads, reading only a few items ahead."""
    threads, waiting = min(n_threads(None), _MAX_THREADS), deque[Future[U]]()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


class Table:
    """A header, the first rows as text to judge the columns by, and a way to read all rows."""

    name: str
    header: Row
    preview: list[Row]
    spill: BinaryIO | None = None
    """A scratch file for the numbers of a text table, if they may not fit in memory."""

    def read(
        self, others: ArrayLike, numeric: ArrayLike = (), dtype: DTypeLike = float, skip: Skip = totals
    ) -> tuple[pd.DataFrame, Numbers]:
        """Return the columns at the positions ``others`` under those numbers, and the ``numeric`` as columns x rows.

        Rows that ``skip`` picks by their label, the first filled cell among ``others``, are left out.
        """
        raise NotImplementedError

    def _skipped(self, labels: pd.Index, skip: Skip) -> Mask:
        skipped = np.zeros(len(labels), bool) if skip is None else skip(labels)
        if skipped.any():
            logger.warning("Leaving out the rows %s of %s, which sum up others.", listing(labels[skipped]), self.name)
        return skipped

    def typed(self, column: pd.Series) -> pd.Series:
        """Give a column from :meth:`read` the type of its content."""
        raise NotImplementedError

    def shown(self, column: int) -> list[str]:
        """Return a column's cells in the first rows, less the missing ones."""
        cells = (row[column].strip().replace("\N{MINUS SIGN}", "-") for row in self.preview if column < len(row))
        return [cell for cell in cells if cell not in MISSING]


class TextTable(Table):
    """Cells that are text."""

    def __init__(self, cells: Delimited | Sheet) -> None:
        self.cells, self.name, self.header, self.preview = cells, cells.name, cells.header, cells.preview
        self.decimal, self._certain = decimal_mark(
            chain.from_iterable(islice(row, 500) for row in self.preview), cells.delimiter
        )

    def read(
        self, others: ArrayLike, numeric: ArrayLike = (), dtype: DTypeLike = float, skip: Skip = totals
    ) -> tuple[pd.DataFrame, Numbers]:
        """Read in batches, so that the text is never held whole. Empty rows are left out."""
        wanted = Wanted(np.asarray(others, np.int64), np.asarray(numeric, np.int64), self.decimal)
        texts, values = [], np.empty((0, len(wanted.numbers)), dtype)
        for columns, numbers in _in_order(operator.call, self.cells.batches(wanted)):
            text = pa.table([tidy(column, MISSING) for column in columns], names=list(map(str, wanted.texts)))
            blank = np.flatnonzero(np.all([column.is_null().to_numpy() for column in text], axis=0))
            skipped = np.flatnonzero(self._skipped(pd.Index(pc.coalesce(*text.columns).to_pandas()), skip))
            if len(empty := np.r_[blank[np.isnan(numbers[blank]).all(axis=1)], skipped]):
                text, numbers = text.take(np.delete(np.arange(len(text)), empty)), np.delete(numbers, empty, axis=0)
            texts.append(text)
            if self.spill is not None:
                self.spill.write(np.ascontiguousarray(numbers, dtype).data)
                continue
            # Growing in place remaps pages, where joining parts would hold the matrix twice.
            values.resize((len(values) + len(numbers), len(wanted.numbers)), refcheck=False)
            values[len(values) - len(numbers) :] = numbers
        if self.spill is not None and self.spill.tell():
            self.spill.flush()
            values = np.memmap(self.spill, dtype, "r").reshape(-1, len(wanted.numbers))
        if not len(values):
            raise ValueError(f"{self.name} has no rows below its header.")
        return pa.concat_tables(texts).to_pandas().astype("str").set_axis(wanted.texts, axis=1), values.T

    def typed(self, column: pd.Series) -> pd.Series:
        """Return numbers where all cells are numbers."""
        return typed(column, self.decimal, self._certain)


def as_text(column: pd.Series) -> pd.Series:
    """Return ids as text, the same for 7 and 7.0; missing ones stay missing."""
    if pd.api.types.is_float_dtype(column):
        column = column.map(label, na_action="ignore")
    return column.astype("str").str.strip()


class FrameTable(Table):
    """Columns that have their types already. An index other than 0, 1, 2, ... is the first column."""

    def __init__(self, frame: pd.DataFrame, name: str) -> None:
        if frame.empty or frame.columns.nlevels > 1:
            raise ValueError(f"{name} needs one row of column names, and at least one row below it.")
        if any(frame.index.names) or not frame.index.equals(pd.RangeIndex(len(frame))):
            frame = frame.reset_index(names=[level or "" for level in frame.index.names], allow_duplicates=True)
        self.name, self._frame, self.header = name, frame, [str(column).strip() for column in frame.columns]
        first = frame.head(min(N_PREVIEW, 100_000 // frame.shape[1] + 2)).to_numpy(object, na_value="")
        self.preview = [list(map(label, row)) for row in first]

    def read(
        self, others: ArrayLike, numeric: ArrayLike = (), dtype: DTypeLike = float, skip: Skip = totals
    ) -> tuple[pd.DataFrame, Numbers]:
        """Return copies."""
        texts, numbers = (np.asarray(columns, np.int64) for columns in (others, numeric))
        labels = as_text(self._frame.iloc[:, texts[0]])
        for column in texts[1:] if labels.hasnans else []:
            labels = labels.where(labels.notna(), self._frame.iloc[:, column].astype("str").array)
        skipped = self._skipped(pd.Index(labels), skip)
        rows = self._frame[~skipped] if skipped.any() else self._frame
        frame = rows.iloc[:, texts].set_axis(texts, axis=1).reset_index(drop=True)
        values: Any = rows.iloc[:, numbers].set_axis(numbers, axis=1)
        for column in values.select_dtypes(exclude="number"):
            cells = pa.array(values[column].astype("str"))
            values[column] = to_numbers(cells, ".", self.name, frame.iloc[:, 0].array, [self.header[column]])
        return frame, np.array(values.to_numpy(dtype, na_value=np.nan).T, order="C")

    def typed(self, column: pd.Series) -> pd.Series:
        """Keep the type, unless h5ad cannot hold it."""
        column = column.infer_objects()
        if column.dtype == "category" and not pd.api.types.is_string_dtype(column.cat.categories):
            return column.cat.rename_categories(label)
        if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
            if column.hasnans and pd.api.types.is_integer_dtype(column) and (column.abs() > 2**53).any():
                return column
            return column.astype(float if column.hasnans else getattr(column.dtype, "numpy_dtype", column.dtype))
        return column if column.dtype in ("category", "bool", "boolean") else column.astype("str")


def open_table(source: Source, what: str) -> Table:
    """Open a file by its suffix: xlsx, parquet, an R file, or else delimited text, which may be compressed."""
    if isinstance(source, pd.DataFrame | pd.Series):
        return FrameTable(pd.DataFrame(source), f"The DataFrame of {what}")
    file, sheet = source if isinstance(source, tuple) else (source, None)
    path = Path(file).expanduser()
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return TextTable(Sheet(path, sheet))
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
    return TextTable(Delimited(path))
