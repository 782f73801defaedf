"""What text files and workbooks are read in: some rows, with some columns as text and others as numbers."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dmrkit._kernels.jit import Floats, Ints
from dmrkit._utils.text import listing
from dmrkit.io._table.cells import BadCellError, to_numbers
from dmrkit.io._table.layout import Row

type Batch = tuple[list[pa.Array], Floats]
"""Some columns as text, and others as rows x columns of numbers."""


class Wanted(NamedTuple):
    """The positions of the columns to read."""

    texts: Ints
    numbers: Ints
    decimal: str


def from_rows(rows: Iterable[Row], wanted: Wanted, header: Row, name: str, *, ragged: bool) -> Batch:
    """Convert rows of cells, leaving out the empty ones. With ``ragged``, a row may lack its last cells."""
    kept, width = [], len(header)
    for row in rows:
        if any(map(str.strip, row)):
            if any(map(str.strip, row[width:])) or (len(row) < width and not ragged):
                raise ValueError(
                    f"{name} has {width} columns, but its row {listing(row, limit=3)} has {len(row)}. The file may be "
                    "cut short, or a cell may hold the separator."
                )
            kept.append(row[:width] + [""] * (width - len(row)))
    cells = np.array(kept, dtype=object).reshape(len(kept), width)
    try:
        numbers = to_numbers(pa.array(cells[:, wanted.numbers].ravel(), pa.string()), wanted.decimal)
    except BadCellError as error:
        i, j = divmod(error.position, len(wanted.numbers))
        raise error.named(name, cells[i, wanted.texts[0]], header[wanted.numbers[j]]) from None
    texts = [pa.array(cells[:, column], pa.string()) for column in wanted.texts]
    return texts, numbers.reshape(len(cells), len(wanted.numbers))
