"""Ids by the million. pandas would make a Python string of each, and keep a table of a hundred bytes for each."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

PIECE = 2**18


def pieces(ids: pd.Index) -> Iterator[NDArray[np.object_]]:
    """Yield the ids as Python's strings, some at a time."""
    return (ids[first : first + PIECE].to_numpy(object) for first in range(0, max(len(ids), 1), PIECE))


def in_one_piece(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Join the chunks that pandas may keep text in, which some of pyarrow's functions refuse."""
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def hashes(ids: pd.Index) -> NDArray[np.uint64]:
    """Return a number for each id that looks random, and is the same in every run."""
    return np.concatenate([pd.util.hash_array(piece, categorize=False) for piece in pieces(ids)])


def among(ids: pd.Index, others: pd.Index) -> NDArray[np.bool_]:
    """Say which ids are among many others. pandas' ``isin`` would take those one by one."""
    ours, theirs = (pa.array(each.astype("str"), pa.large_string()) for each in (ids, others))
    return np.asarray(compute.is_in(ours, in_one_piece(theirs)))


def positions(ids: pd.Index, wanted: pd.Index) -> NDArray[np.int64]:
    """Return where a few ids are among many, or -1."""
    found = np.flatnonzero(ids.isin(wanted))
    return np.append(found, -1)[ids[found].get_indexer(wanted)]


def levels_of(column: pd.Series) -> pd.Index:
    """Return a column's distinct values. ``dropna`` on the column itself would look its ids up."""
    return pd.Index(column.unique()).dropna()
