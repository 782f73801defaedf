"""Tables of CpG weights, such as an epigenetic clock's."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from dmrkit._utils.text import listing
from dmrkit.io._table.names import plain
from dmrkit.io._table.preview import Table
from dmrkit.io._table.tables import Source, open_table

type WeightSource = Source | pd.Series | Mapping[str, float]

# The first is biolearn's and Horvath's name.
_NAMES = ("coefficienttraining", "weight", "weights", "coefficient", "coefficients", "coef")


class Weights(NamedTuple):
    """A linear model of betas."""

    of_probes: pd.Series
    """By id, and NaN where the table has none."""
    intercept: float | None
    column: str
    source: str


def _weight_column(table: Table, ids: int, name: str | None) -> int:
    if name is not None:
        if name not in table.header:
            raise KeyError(f"column={name!r} is not in {table.name}, which has {listing(table.header, 20)}.")
        return table.header.index(name)
    if (named := table.find(_NAMES)) is not None:
        return named
    others = [j for j in range(len(table.header)) if j != ids and not table.is_counter(j)]
    if len(others) != 1:
        names = listing([table.header[j] for j in others], 20) or "no other column than the ids"
        raise ValueError(f"Say with column= which column of {table.name} has the weights. It has {names}.")
    return others[0]


def read_weights(source: WeightSource, column: str | None = None, what: str = "weights") -> Weights:
    """Read probe ids and a number for each. A row called ``intercept`` or ``(Intercept)`` is that."""
    if isinstance(source, pd.Series | Mapping):
        given = pd.Series(source)
        source = pd.DataFrame({"probe_id": given.index, column or "weight": given.array})
    table = open_table(pd.DataFrame(source) if isinstance(source, pd.DataFrame) else source, what)
    ids = table.probe_column(("cpgmarker", "cpgs", "name", "id", "term"))
    ids = table.first_column() if ids is None else ids
    chosen = _weight_column(table, ids, column)
    columns = table.read([ids], [chosen], skip=None)
    numbers = pd.Series(columns.numbers[0], columns.ids(ids, "probe ids"))

    is_intercept = numbers.index.map(plain) == "intercept"
    intercept = float(numbers[is_intercept].sum(skipna=False)) if is_intercept.any() else None
    return Weights(numbers[~is_intercept], intercept, table.header[chosen], table.name)
