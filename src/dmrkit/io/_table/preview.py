"""An open table: what its header and its first rows say of each column, before any is read whole."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike

from dmrkit._kernels.jit import Bools, Ints
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._table.cells import MISSING, NO_NUMBER, NUMBER
from dmrkit.io._table.columns import Columns
from dmrkit.io._table.layout import Row
from dmrkit.io._table.margins import totals
from dmrkit.io._table.names import PROBE_COLUMNS, find, is_unnamed, probe_share

type Skip = Callable[[pd.Index], Bools] | None


class Table(ABC):
    """A header, the first rows as text to judge the columns by, and a way to read all rows."""

    name: str
    header: Row
    preview: list[Row]
    spill: BinaryIO | None = None
    """A scratch file for the numbers of a text table, if they may not fit in memory."""

    def read(
        self, others: ArrayLike, numeric: ArrayLike = (), dtype: DTypeLike = float, skip: Skip = totals
    ) -> Columns:
        """Read the columns at the positions ``others`` as they are, and at the ascending ``numeric`` as numbers.

        Rows that ``skip`` picks by their label, the first filled cell among ``others``, are left out. So ids go first.
        """
        return self._read(np.asarray(others, np.int64), np.asarray(numeric, np.int64), dtype, skip)

    @abstractmethod
    def _read(self, others: Ints, numeric: Ints, dtype: DTypeLike, skip: Skip) -> Columns: ...

    def _skipped(self, labels: pd.Index, skip: Skip) -> Bools:
        # Most batches hold only numbered ids, and need no look at the long patterns.
        if skip is None or labels.astype("str").str.fullmatch(r"[A-Za-z]+\d{4,}(_[TB][CO]\d+)?").all():
            return np.zeros(len(labels), bool)
        skipped = skip(labels)
        if skipped.any():
            logger.warning("Leaving out the rows %s of %s, which sum up others.", listing(labels[skipped]), self.name)
        return skipped

    def _first_cells(self, column: int) -> Iterator[str]:
        return (row[column].strip().replace("\N{MINUS SIGN}", "-") for row in self.preview if column < len(row))

    def shown(self, column: int) -> list[str]:
        """Return a column's cells in the first rows, less the missing ones."""
        return [cell for cell in self._first_cells(column) if cell not in MISSING]

    def find(self, names: Iterable[str]) -> int | None:
        """Return the position of the first of the plain ``names`` that the header has."""
        return find(self.header, names)

    def is_counter(self, column: int) -> bool:
        """Say whether a column is empty or may just number the rows, as a saved index does."""
        return is_unnamed(self.header[column]) and all(map(str.isdigit, self.shown(column)))

    def is_text(self, column: int) -> bool:
        """Say whether a column has text, and nothing that begins as a number does."""
        return not any(map(NUMBER.match, self._first_cells(column))) and not set(self.shown(column)) <= set(NO_NUMBER)

    def is_fractional(self, column: int) -> bool:
        """Say whether a column holds numbers of which some are not whole, as values do and ids and positions do not."""
        numbers = [float(cell.replace(",", ".")) for cell in self.shown(column) if NUMBER.fullmatch(cell)]
        return len(numbers) > len(self.shown(column)) / 2 and any(number % 1 for number in numbers)

    def first_column(self) -> int:
        """Return the first column that is no saved index."""
        return next((j for j in range(len(self.header)) if not self.is_counter(j)), 0)

    def probe_column(self, other_names: Iterable[str]) -> int | None:
        """Return the column of probe ids: by its name, else by the form of its cells, else by ``other_names``."""
        shaped = next((j for j in range(len(self.header)) if probe_share(self.shown(j)) > 0.5), None)
        return next((j for j in (self.find(PROBE_COLUMNS), shaped, self.find(other_names)) if j is not None), None)
