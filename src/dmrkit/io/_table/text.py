"""The cells of delimited text, a batch at a time."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from dmrkit.io._table import layout
from dmrkit.io._table.batches import Batch, Wanted, from_cells, from_rows
from dmrkit.io._table.cells import NO_NUMBER, NUMBER
from dmrkit.io._table.layout import Row
from dmrkit.io._table.streams import decode, line_blocks, records, whole_rows

# Arrow's CSV reader pays a price for each column of each block, so the cells of wider rows go into one array.
_WIDE = 2_000


class Delimited:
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
        rows, ends = [], [start]
        for row in self._split(self._count(head[start:], ends)):
            rows.append(row)
            ends.append(ends[-1])
        if named:
            position, self.header = layout.find_header(rows, self.name)
        else:
            position = (
                next((i for i, row in enumerate(rows) if any(NUMBER.fullmatch(cell.strip()) for cell in row[1:3])), 0)
                - 1
            )
            self.header = [str(i + 1) for i in range(len(rows[position + 1]))]
        self.above = rows[position] if position >= 0 else []
        """The row before the first of the table."""
        self.preview = rows[position + 1 :]
        self._skip = sum(sizes[: ends[position] if position >= 0 else start])

    @staticmethod
    def _count(lines: list[str], ends: list[int]) -> Iterator[str]:
        """Note how many lines have been read; a quoted cell may span several."""
        for line in lines:
            ends[-1] += 1
            yield line

    def _split(self, lines: Iterable[str]) -> Iterator[Row]:
        try:
            yield from layout.split(lines, self.delimiter)
        except csv.Error as error:
            raise ValueError(f"Cannot split {self.name} into cells; a quote may be left open: {error}") from error

    def _parse_wide(self, block: bytes, wanted: Wanted) -> Batch:
        """Split at every separator. Raise if that may be wrong, as where quotes enclose one."""
        rows = pc.split_pattern(pa.array(block.splitlines(), pa.string()), self.delimiter)
        if (rows.value_lengths().to_numpy() != len(self.header)).any():
            raise ValueError("The rows differ in length.")
        cells = rows.flatten()
        if b'"' in block:
            quoted = pc.match_substring(cells, '"')
            if not pc.all(pc.match_substring_regex(cells.filter(quoted), '^"[^"]*"$')).as_py():
                raise ValueError("Some quotes do not enclose a cell.")
            cells = pc.utf8_trim(cells, '"')
        return from_cells(cells, wanted, self.header, self.name)

    def _parse_regular(self, block: bytes, wanted: Wanted) -> Batch:
        texts, numbers = (list(map(str, columns.tolist())) for columns in (wanted.texts, wanted.numbers))
        names = list(map(str, range(len(self.header))))
        table = arrow_csv.read_csv(
            pa.py_buffer(block),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
            arrow_csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=b'"' in block),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(texts, pa.string()) | dict.fromkeys(numbers, pa.float64()),
                include_columns=texts + numbers,
                null_values=NO_NUMBER,
                decimal_point=wanted.decimal,
            ),
        )
        values = np.empty((len(table), len(numbers)))
        if values.size:
            values = table.select(numbers).combine_chunks().to_batches()[0].to_tensor(null_to_nan=True).to_numpy()
        return [table[name].combine_chunks() for name in texts], values

    def _parse(self, block: bytes, wanted: Wanted) -> Batch:
        with suppress(ValueError):
            if len(self.header) >= _WIDE:
                return self._parse_wide(block, wanted)
            if not (b'"' in block and self.delimiter.encode() + b' "' in block):
                return self._parse_regular(block, wanted)
        # Row by row, a fault can be named. Illumina's own tables leave out empty cells at the end of a row.
        ragged = bool(self.preamble) and "[" in self.preamble[-1] and block.endswith((b"\n", b"\r"))
        rows = self._split(io.StringIO(decode(block, self.path), newline=""))
        return from_rows(rows, wanted, self.header, self.name, ragged=ragged)

    def batches(self, wanted: Wanted) -> Iterator[Callable[[], Batch]]:
        """Yield the work of parsing each block, which may be done on any thread."""
        for block in whole_rows(line_blocks(self.path, self._skip)):
            ends = [found for end in layout.SECTION_ENDS if self.preamble and (found := block.find(end.encode())) >= 0]
            yield partial(self._parse, block[: min(ends)].rstrip(b' "') if ends else block, wanted)
            if ends:
                return
        if self.preamble and "!" in self.preamble[-1]:
            raise ValueError(f"{self.name} is cut short: it has no line !series_matrix_table_end.")
