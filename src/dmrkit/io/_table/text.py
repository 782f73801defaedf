"""The cells of delimited text, a batch at a time."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from dmrkit._kernels.jit import Ints
from dmrkit.io._table import layout
from dmrkit.io._table.batches import Batch, TextTable, in_order
from dmrkit.io._table.cells import MISSING, NUMBER, positions
from dmrkit.io._table.margins import totals
from dmrkit.io._table.packing import pack_cells
from dmrkit.io._table.streams import decode, line_blocks, records, whole_rows

type Cells = Literal["labels", "places", "counts", "numbers"]

_IN_ARROW = {
    "labels": pa.dictionary(pa.int32(), pa.string()),
    "places": pa.int64(),
    "counts": pa.int64(),
    "numbers": pa.float64(),
}


class Delimited(TextTable):
    """A text file. Without ``named``, it has no header, and its columns are numbered.

    With ``spaces``, those separate cells as tabs do.
    """

    def __init__(self, path: Path, *, named: bool = True, spaces: bool = False) -> None:
        self.path, self.name, self._spaces = path, str(path), spaces
        sizes: list[int] = []

        def lines() -> Iterator[str]:
            for line in records(path):
                sizes.append(len(line))
                yield decode(self._separated(line), path)

        head, start = layout.head(lines(), self.name)
        self.preamble, self.delimiter = head[:start], layout.find_delimiter(head[start:], self.name)
        with self._splitting(head[start:]) as reader:
            # A quoted cell may span several lines.
            rows, n_lines = zip(*((row, reader.line_num) for row in reader), strict=True)
        if named:
            position, header = layout.find_header(rows, self.name)
        else:
            placed = (i for i, row in enumerate(rows) if any(NUMBER.fullmatch(cell.strip()) for cell in row[1:3]))
            position = next(placed, 0) - 1
            header = [str(j + 1) for j in range(len(rows[position + 1]))]
        super().__init__(header, list(rows[position + 1 :]), self.delimiter)
        self.above: layout.Row = next((row for row in reversed(rows[: position + 1]) if any(map(str.strip, row))), [])
        """The last row with any content before the first of the table."""
        self._skip = sum(sizes[: start + (n_lines[position] if position >= 0 else 0)])

    def _separated(self, text: bytes) -> bytes:
        return text.replace(b" ", b"\t") if self._spaces else text

    @contextmanager
    def _splitting(self, lines: Iterable[str]) -> Iterator[Any]:
        try:
            yield layout.split(lines, self.delimiter)
        except csv.Error as error:
            raise ValueError(f"Cannot split {self.name} into cells; a quote may be left open: {error}") from error

    def _parse(self, block: bytes, others: Ints, numeric: Ints) -> Batch:
        if not block.isascii():
            decode(block, self.path)
        kinds = np.bincount(numeric, minlength=len(self.header))
        if (packed := pack_cells(block, self.delimiter, kinds)) is not None:
            (cells, digits), rest = packed, np.flatnonzero(kinds == 0)
            texts = [cells[int(j) :: len(rest)] for j in np.searchsorted(rest, others)]
            return self._batch(texts, digits, numeric)
        # Row by row, a fault can be named. Illumina's own tables leave out empty cells at the end of a row.
        ragged = bool(self.preamble) and "[" in self.preamble[-1] and block.endswith((b"\n", b"\r"))
        with self._splitting(io.StringIO(decode(block, self.path), newline="")) as rows:
            return self._from_rows(rows, others, numeric, ragged=ragged)

    def _batches(self, others: Ints, numeric: Ints) -> Iterator[Callable[[], Batch]]:
        return (partial(self._parse, block, others, numeric) for block in self._blocks())

    def _plain_columns(self, block: bytes, wanted: Mapping[int, Cells]) -> dict[int, Any] | None:
        """Parse rows as a program writes them, which is several times as fast. Return None for any others."""
        types = {self.header[j]: _IN_ARROW[kind] for j, kind in wanted.items()}
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(column_names=self.header, use_threads=False, block_size=len(block) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter),
                pyarrow.csv.ConvertOptions(
                    column_types=types, include_columns=list(types), null_values=[], decimal_point=self._decimal[0]
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = {}
        for (j, kind), column in zip(wanted.items(), table.columns, strict=True):
            columns[j] = column.to_pandas().array if kind == "labels" else column.to_numpy()
            if kind == "labels" and any(name != name.strip() or name in MISSING for name in columns[j].categories):
                return None
        first = next((columns[j].categories for j, kind in wanted.items() if kind == "labels"), None)
        return None if first is not None and totals(first).any() else columns

    def _any_columns(self, block: bytes, wanted: Mapping[int, Cells]) -> dict[int, Any]:
        others = np.array([j for j, kind in wanted.items() if kind in ("labels", "places")])
        numeric = np.setdiff1d(list(wanted), others)
        text, numbers = self._tidied(self._parse(block, others, numeric), others, totals)
        columns: dict[int, Any] = dict(zip(numeric.tolist(), numbers.T, strict=True))
        for j, column in zip(others.tolist(), text.columns, strict=True):
            cells = column.to_pandas().astype("str").rename(self.header[j])
            columns[j] = pd.Categorical(cells) if wanted[j] == "labels" else positions(cells, self.name).to_numpy()
        return columns

    def stream(self, wanted: Mapping[int, Cells]) -> Iterator[dict[int, Any]]:
        """Yield some columns of a long table, some rows at a time: labels as categories, and the rest as arrays."""
        empty = True
        for columns in in_order(
            lambda block: self._plain_columns(block, wanted) or self._any_columns(block, wanted), self._blocks()
        ):
            if len(next(iter(columns.values()))):
                empty = False
                yield columns
        if empty:
            raise ValueError(f"{self.name} has no rows below its header.")

    def _blocks(self) -> Iterator[bytes]:
        for block in map(self._separated, whole_rows(line_blocks(self.path, self._skip))):
            ends = [found for end in layout.SECTION_ENDS if self.preamble and (found := block.find(end.encode())) >= 0]
            yield block[: min(ends)].rstrip(b' "') if ends else block
            if ends:
                return
        if self.preamble and "!" in self.preamble[-1]:
            raise ValueError(f"{self.name} is cut short: it has no line !series_matrix_table_end.")
