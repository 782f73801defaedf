"""What text files and workbooks are read in: some rows, with some columns as text and others as numbers."""

from collections.abc import Iterable, Iterator
from itertools import batched, chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dmrkit._kernels.jit import Floats, Ints
from dmrkit._utils.text import listing
from dmrkit.io._table.cells import to_numbers
from dmrkit.io._table.layout import Row

type Batch = tuple[list[pa.Array], Floats]
"""Some columns as text, and others as rows x columns of numbers."""


class Wanted(NamedTuple):
    """The positions of the columns to read."""

    texts: Ints
    numbers: Ints
    decimal: str


def from_cells(cells: pa.Array, wanted: Wanted, header: Row, name: str) -> Batch:
    """Convert the cells of whole rows, which follow each other in one array."""
    starts = np.arange(0, len(cells), len(header))
    texts = [cells.take(starts + column) for column in wanted.texts]
    numeric = cells.take((starts[:, None] + wanted.numbers).ravel())
    numbers = to_numbers(numeric, wanted.decimal, name, map(str, texts[0]), [header[j] for j in wanted.numbers])
    return texts, numbers.reshape(len(starts), len(wanted.numbers))


def _full_rows(rows: Iterable[Row], width: int, name: str, *, ragged: bool) -> Iterator[Row]:
    for row in rows:
        if any(map(str.strip, row)):
            if any(map(str.strip, row[width:])) or (len(row) < width and not ragged):
                raise ValueError(
                    f"{name} has {width} columns, but its row {listing(row, limit=3)} has {len(row)}. The file may be "
                    "cut short, or a cell may hold the separator."
                )
            yield row[:width] + [""] * (width - len(row))


def from_rows(rows: Iterable[Row], wanted: Wanted, header: Row, name: str, *, ragged: bool) -> Batch:
    """Convert rows of cells, leaving out the empty ones. With ``ragged``, a row may lack its last cells."""
    cells = chain.from_iterable(_full_rows(rows, len(header), name, ragged=ragged))
    # Python's strings take several times the room of Arrow's, so few are held at a time.
    parts = [pa.array(part, pa.string()) for part in batched(cells, 100_000)]
    return from_cells(pa.chunked_array(parts, pa.string()).combine_chunks(), wanted, header, name)
