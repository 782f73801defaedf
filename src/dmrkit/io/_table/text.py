"""The cells of delimited text, a batch at a time."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dmrkit._kernels.jit import Ints
from dmrkit.io._table import layout
from dmrkit.io._table.batches import Batch, TextTable
from dmrkit.io._table.cells import NUMBER
from dmrkit.io._table.packing import pack_cells
from dmrkit.io._table.streams import decode, line_blocks, records, whole_rows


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
        for block in whole_rows(line_blocks(self.path, self._skip)):
            ends = [found for end in layout.SECTION_ENDS if self.preamble and (found := block.find(end.encode())) >= 0]
            yield partial(self._parse, block[: min(ends)].rstrip(b' "') if ends else block, others, numeric)
            if ends:
                return
        if self.preamble and "!" in self.preamble[-1]:
            raise ValueError(f"{self.name} is cut short: it has no line !series_matrix_table_end.")
