"""The cells of delimited text, a batch at a time."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dmrkit._kernels.jit import Ints
from dmrkit.io._table import layout
from dmrkit.io._table.batches import Batch, TextTable
from dmrkit.io._table.cells import NUMBER
from dmrkit.io._table.streams import decode, line_blocks, records, whole_rows


def _regular_cells(block: bytes, delimiter: str, width: int) -> pa.Array | None:
    """Return each cell and then what separates it from the next, if every line has ``width`` plain cells.

    The array shares the block's bytes, so that Arrow converts all numbers at once. Its CSV reader pays for each column.
    """
    text = np.frombuffer(block := block if block.endswith(b"\n") else block + b"\n", np.uint8)
    ends = np.flatnonzero((text == ord(delimiter)) | (text == ord("\n")))
    quotes = np.flatnonzero(text == ord('"')) if b'"' in block else ends[:0]
    if len(quotes):
        ends = ends[np.searchsorted(quotes, ends) % 2 == 0]
    last = slice(width - 1, None, width)
    if len(quotes) % 2 or len(ends) % width or not np.array_equal(ends[text[ends] == ord("\n")], ends[last]):
        return None
    offsets = np.zeros(2 * len(ends) + 1, np.int32)
    offsets[1::2], offsets[2::2] = ends, ends + 1
    offsets[1::2][last] -= text[ends[last] - 1] == ord("\r")
    quoted = 2 * np.searchsorted(ends, quotes[::2])
    if (offsets[quoted] != quotes[::2]).any() or (offsets[quoted + 1] != quotes[1::2] + 1).any():
        return None
    offsets[quoted] += 1
    offsets[quoted + 1] -= 1
    return pa.Array.from_buffers(pa.string(), 2 * len(ends), [None, pa.py_buffer(offsets), pa.py_buffer(block)])


class Delimited(TextTable):
    """A text file. Without ``named``, it has no header, and its columns are numbered."""

    def __init__(self, path: Path, *, named: bool = True) -> None:
        self.path, self.name = path, str(path)
        sizes: list[int] = []

        def lines() -> Iterator[str]:
            for line in records(path):
                sizes.append(len(line))
                yield decode(line, path)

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
        self.above = rows[position] if position >= 0 else []
        """The row before the first of the table."""
        self._skip = sum(sizes[: start + (n_lines[position] if position >= 0 else 0)])

    @contextmanager
    def _splitting(self, lines: Iterable[str]) -> Iterator[Any]:
        try:
            yield layout.split(lines, self.delimiter)
        except csv.Error as error:
            raise ValueError(f"Cannot split {self.name} into cells; a quote may be left open: {error}") from error

    def _parse(self, block: bytes, others: Ints, numeric: Ints) -> Batch:
        if not block.isascii():
            decode(block, self.path)
        if (cells := _regular_cells(block, self.delimiter, len(self.header))) is not None:
            rows = np.arange(0, len(cells), 2 * len(self.header))
            texts, digits = (
                [cells.take(rows + 2 * j) for j in others],
                cells.take(np.add.outer(rows, 2 * numeric).ravel()),
            )
            return self._batch(texts, digits, numeric)
        # Row by row, a fault can be named. Illumina's own tables leave out empty cells at the end of a row.
        ragged = bool(self.preamble) and "[" in self.preamble[-1] and block.endswith((b"\n", b"\r"))
        with self._splitting(io.StringIO(decode(block, self.path), newline="")) as rows:
            return self._from_rows(rows, others, numeric, ragged=ragged)

    def _batches(self, others: Ints, numeric: Ints) -> Iterator[Callable[[], Batch]]:
        for block in whole_rows(line_blocks(self.path, self._skip)):
            ends = [found for end in layout.SECTION_ENDS if self.preamble and (found := block.find(end.encode())) >= 0]
            yield partial(self._parse, block[: min(ends)].rstrip(b' "') if ends else block, others, numeric)
            if ends:
                return
        if self.preamble and "!" in self.preamble[-1]:
            raise ValueError(f"{self.name} is cut short: it has no line !series_matrix_table_end.")
