"""Samples' counts in a scratch file, from which they come back a chromosome at a time."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmrkit._genome.coordinates import canonical
from dmrkit.io._counts.calls import Calls, Kind, Numbers, narrowest

type Keys = NDArray[np.uint32]
"""Twice the 0-based place of each row, plus one on the minus strand."""


@dataclass(frozen=True, slots=True)
class Spooled:
    """A vector in the scratch file."""

    file: BinaryIO
    offset: int
    dtype: np.dtype[Any]
    size: int

    def read(self, first: int = 0, last: int | None = None) -> Numbers:
        """Return it, or a part."""
        self.file.seek(self.offset + first * self.dtype.itemsize)
        n = (self.size if last is None else min(last, self.size)) - first
        return np.frombuffer(self.file.read(n * self.dtype.itemsize), self.dtype)


def spool(file: BinaryIO, vector: Numbers) -> Spooled:
    """Append a vector to the scratch file."""
    offset = file.seek(0, os.SEEK_END)
    file.write(np.ascontiguousarray(vector).data)
    return Spooled(file, offset, vector.dtype, len(vector))


class Rows(NamedTuple):
    """One sample's rows on one chromosome."""

    keys: Keys
    methylated: Numbers
    depth: Numbers


class Sample:
    """One sample's rows, which may come in any order. ``spellings`` gets each chromosome's name as first seen."""

    def __init__(self, batches: Iterable[Calls], file: BinaryIO, spellings: dict[str, str]) -> None:
        self._pieces: dict[str, list[list[Spooled]]] = defaultdict(list)
        self.kind: Kind = "whole"
        self.n_covered = 0
        """The number of rows that have reads."""
        rank = 0
        for calls in batches:
            if calls.rank > rank:
                self._pieces.clear()
                self.n_covered = 0
                self.kind, rank = calls.kind, calls.rank
            elif self.kind != "whole":
                # One merged CpG shows that a file has been through merging.
                self.kind = calls.kind
            self.n_covered += int(np.count_nonzero(calls.depth))
            codes, keys = calls.chromosome.codes, calls.start.astype(np.uint32) * np.uint32(2) + calls.minus
            columns = [keys, narrowest(calls.methylated), narrowest(calls.depth)]
            if (codes[1:] < codes[:-1]).any():
                order = np.argsort(codes, kind="stable")
                codes, columns = codes[order], [column[order] for column in columns]
            for first, last in pairwise([0, *np.flatnonzero(np.diff(codes)) + 1, len(codes)]):
                name = calls.chromosome.categories[codes[first]]
                spellings.setdefault(chromosome := canonical(name), name)
                self._pieces[chromosome].append([spool(file, column[first:last]) for column in columns])

    def rows(self, chromosome: str) -> Rows:
        """Return the sorted rows on a chromosome, of which there may be none."""
        if chromosome not in self._pieces:
            return Rows(np.empty(0, np.uint32), np.empty(0, np.uint16), np.empty(0, np.uint16))
        columns = zip(*self._pieces[chromosome], strict=True)
        rows = Rows(*(np.concatenate([piece.read() for piece in pieces]) for pieces in columns))
        if (rows.keys[1:] > rows.keys[:-1]).all():
            return rows
        order = np.unique(rows.keys, return_index=True)[1] if self.kind == "motifs" else rows.keys.argsort(stable=True)
        return Rows(*(column[order] for column in rows))
