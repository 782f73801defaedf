"""Tables of CpG weights, such as an epigenetic clock's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from dmrkit._genome.links import split_lists
from dmrkit._utils.text import listing
from dmrkit.io._table import r_objects
from dmrkit.io._table.names import plain
from dmrkit.io._table.preview import Table
from dmrkit.io._table.tables import Source, open_table, path_of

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


def _named_vectors(objects: Mapping[str, Any]) -> dict[str, pd.Series]:
    """Return R's vectors that have names, also those in a list."""
    vectors: dict[str, pd.Series] = {}
    for name, value in objects.items():
        if isinstance(value, Mapping):
            vectors |= _named_vectors(value)
        elif getattr(value, "ndim", 0) == 1 and len(getattr(value, "coords", ())):
            vectors[str(name)] = value.to_series().rename(index=str).rename_axis("probe_id")
    return vectors


def _as_table(source: WeightSource, column: str | None) -> Source:
    """Turn weights by id into a table with a column of ids."""
    if isinstance(source, pd.Series | Mapping):
        given = pd.Series(source)
        return pd.DataFrame({"probe_id": given.index, column or "weight": given.array})
    if isinstance(source, pd.DataFrame):
        return pd.DataFrame(source)
    if path_of(source).suffix.lower() in (".rds", ".rda", ".rdata") and not isinstance(source, tuple):
        vectors = _named_vectors(r_objects.load(path_of(source)))
        ids = pd.Index([probe for vector in vectors.values() for probe in vector.index], name="probe_id").unique()
        if vectors:
            # A clock has no weight for the CpGs of the others.
            return pd.DataFrame({name: vector.reindex(ids, fill_value=0) for name, vector in vectors.items()})
    return source


def _by_probe(weights: pd.Series) -> pd.Series:
    """Share each region's weight among its probes, which are listed as ``A;B``."""
    probes = split_lists(weights.index.to_series())
    if len(probes) == len(weights):
        return weights
    shares = weights.to_numpy()[probes["row"]] / probes.groupby("row")["row"].transform("size")
    return shares.groupby(probes["item"], sort=False).sum(skipna=False).rename_axis(None)


def read_weights(source: WeightSource, column: str | None = None, what: str = "weights") -> Weights:
    """Read probe ids and a number for each. A row called ``intercept`` or ``(Intercept)`` is that."""
    table = open_table(_as_table(source, column), what)
    ids = table.find(["probeids"])
    ids = table.probe_column(("cpgmarker", "cpgs", "name", "id", "term")) if ids is None else ids
    ids = table.first_column() if ids is None else ids
    chosen = _weight_column(table, ids, column)
    columns = table.read([ids], [chosen], skip=None)
    numbers = pd.Series(columns.numbers[0], columns.ids(ids, "probe ids"))

    is_intercept = numbers.index.map(plain) == "intercept"
    intercept = float(numbers[is_intercept].sum(skipna=False)) if is_intercept.any() else None
    name = "the table" if isinstance(source, pd.DataFrame | pd.Series | Mapping) else table.name
    return Weights(_by_probe(numbers[~is_intercept]), intercept, table.header[chosen], name)
