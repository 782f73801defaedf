"""The columns that were read from a table, as ids, positions and annotation. Nothing here needs the file."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, count

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dmrkit._utils.checks import check_unique
from dmrkit._utils.log import logger
from dmrkit.io._table.cells import as_text, check_digits, positions, storable_type, typed
from dmrkit.io._table.names import check_identifiers

type Numbers = NDArray[np.floating]


def storable(names: Iterable[str]) -> list[str]:
    """Return names without "/", which h5ad cannot hold. Beside ``a_b``, ``a/b`` becomes ``a_b_2``."""
    stored = list(names)
    for j, name in enumerate(stored):
        if "/" in name:
            new = name.replace("/", "_")
            stored[j] = next(free for free in chain([new], (f"{new}_{n}" for n in count(2))) if free not in stored)
            if stored[j] != new:
                logger.warning("The column %r is stored as %r, since %r is taken.", name, stored[j], new)
    return stored


@dataclass
class Columns:
    """Some columns of the table ``name``, each known by its position in ``header``."""

    name: str
    header: list[str]
    cells: pd.DataFrame
    numbers: Numbers
    """The columns that were read as numbers x rows."""
    decimal: tuple[str, bool] | None = None
    """Where the cells are text: their decimal mark, and whether the table has shown it."""

    def text(self, column: int) -> pd.Series:
        """Return a column as text."""
        return as_text(self.cells[column])

    def positions(self, column: int) -> pd.Series:
        """Return a column of whole numbers as floats, NaN where it is missing."""
        return positions(self.cells[column].rename(self.header[column]), self.name)

    def ids(self, column: int, what: str) -> pd.Index:
        """Return a column as unique ids."""
        ids = pd.Index(self.text(column)).rename(None)
        if ids.hasnans:
            raise ValueError(f"Row {ids.isna().argmax() + 1} below the header of {self.name} has no id.")
        check_digits(ids, f"the {what} of {self.name}")
        check_unique(ids, f"The {what} in {self.name}")
        return ids

    def annotation(self, columns: Iterable[int], rows: NDArray[np.integer] | slice = slice(None)) -> pd.DataFrame:
        """Return columns under their names, typed by these rows for storing. Drop those without name and content."""
        cells = self.cells.iloc[rows]
        kept = [j for j in columns if self.header[j] or cells[j].notna().any()]
        names = pd.Index([self.header[j] or f"column_{j + 1}" for j in kept], dtype="str")
        check_unique(names, f"The column names of {self.name}")
        for j in kept:
            check_identifiers(self.header[j], cells[j], self.name)
        converted = (typed(cells[j], *self.decimal) if self.decimal else storable_type(cells[j]) for j in kept)
        return pd.DataFrame(dict(zip(storable(names), converted, strict=True)), index=cells.index)
