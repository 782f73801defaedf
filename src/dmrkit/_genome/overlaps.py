"""Which intervals overlap or lie nearest to which, by row number, however their chromosomes are spelt."""

import numpy as np
import pandas as pd

from dmrkit._genome.builds import check_same_build
from dmrkit._genome.coordinates import COLUMNS, canonical
from dmrkit._genome.ranges import PyRanges
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._utils.text import listing

# A join copies every column of both sides for each pair.
_BATCH = 50_000


def _ranges(table: pd.DataFrame) -> PyRanges:
    """Return the rows that cover any base, with their numbers and nothing that pyranges could take for a strand."""
    start, end = (table[name].to_numpy(float, na_value=np.nan) for name in COLUMNS[1:])
    start = np.maximum(start, 0)
    rows = np.flatnonzero((start < end) & table["Chromosome"].notna().to_numpy())
    names = table["Chromosome"].iloc[rows].astype("category").map(canonical).astype("category").array
    return PyRanges(
        {"Chromosome": names, "Start": start[rows].astype(np.int64), "End": end[rows].astype(np.int64), "row": rows}
    )


def check_comparable(
    probes: pd.DataFrame, build: str | None, features: pd.DataFrame, features_build: str | None, what: str
) -> None:
    """Raise if the probes and some features, such as genes, are on different builds or share no chromosome."""
    counted = f"The table of {len(features):,} {what}, to be matched with {len(probes):,} probes,"
    check_same_build(build, features_build, counted)
    ours, theirs = (table["Chromosome"].dropna().unique() for table in (probes, features))
    if set(map(canonical, ours)).isdisjoint(map(canonical, theirs)):
        raise ValueError(f"{counted} has none on their chromosomes: it has {listing(theirs)}, not {listing(ours)}.")


def overlapping(left: pd.DataFrame, right: pd.DataFrame) -> tuple[Ints, Ints]:
    """Return the pairs of rows that overlap, sorted."""
    ours, theirs, codes = _ranges(left), _ranges(right), [np.empty(0, np.int64)]
    for first in range(0, len(ours), _BATCH):
        pairs = ours.iloc[first : first + _BATCH].join_overlaps(theirs)
        codes.append(np.sort(pairs["row"].to_numpy(np.int64) << 32 | pairs["row_b"].to_numpy(np.int64)))
    joined = np.concatenate(codes)
    return joined >> 32, joined & (2**32 - 1)


def nearest(left: pd.DataFrame, right: pd.DataFrame) -> tuple[Ints, Floats]:
    """Return the nearest row of ``right`` (the first, in a tie) and its distance, 1 for neighbours; else -1 and NaN."""
    rows, distance = np.full(len(left), -1), np.full(len(left), np.nan)
    tied = pd.DataFrame(_ranges(left).nearest_ranges(_ranges(right)))
    found = tied.sort_values(["row", "row_b"]).drop_duplicates("row")
    rows[found["row"].to_numpy(np.int64)] = found["row_b"]
    distance[found["row"].to_numpy(np.int64)] = found["Distance"]
    return rows, distance


def clusters(table: pd.DataFrame, max_gap: int) -> Ints:
    """Label rows so that chains of close ones share a label. A row without coordinates stands alone."""
    labels = -1 - np.arange(len(table))
    joined = _ranges(table).cluster_overlaps(slack=max_gap)
    labels[joined["row"].to_numpy(np.int64)] = joined["Cluster"]
    return np.unique(labels, return_inverse=True)[1]
