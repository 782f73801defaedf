"""Overlapping windows of many sizes, made of tiles so that each one's sum is a difference of running sums."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np

from dmrkit._kernels.jit import Ints
from dmrkit._kernels.runs import bounds_of, observed_spans
from dmrkit._kernels.spans import Spans
from dmrkit._tuning import rda as tuning

# The genome is scanned a stretch of about this many tiles at a time, which bounds the memory.
_TILES_PER_STRETCH = 2000


class Stretch(NamedTuple):
    """A part of the genome that no window leaves."""

    probes: slice
    grid: "Grid"
    """Its own tiles and windows, counted from its start."""


@dataclass(frozen=True)
class Grid:
    """The tiles that hold a probe, and the windows, which are sorted runs of those tiles."""

    tiles: Ints
    """The first probe of each tile, and the end of the last."""
    first: Ints
    """The first tile of each window."""
    last: Ints
    """The tile after each window's last."""

    @property
    def windows(self) -> Spans:
        """The windows, as spans of probes."""
        return observed_spans(self.tiles[self.first], self.tiles[self.last])

    def stretches(self) -> Iterator[Stretch]:
        """Cut the genome into stretches, at bounds between tiles that no window crosses."""
        # A window crosses the bounds from first + 1 to last - 1.
        changes = np.zeros(len(self.tiles) + 1, np.int64)
        np.add.at(changes, self.first + 1, 1)
        np.add.at(changes, self.last, -1)
        uncrossed = np.flatnonzero(changes.cumsum()[:-1] == 0)

        end = uncrossed[-1]
        wanted = np.arange(0, end, _TILES_PER_STRETCH)
        cuts = np.unique(np.append(uncrossed[np.searchsorted(uncrossed, wanted)], end))
        for low, high in pairwise(cuts):
            tiles = self.tiles[low : high + 1]
            inside = slice(np.searchsorted(self.first, low), np.searchsorted(self.first, high))
            own_grid = Grid(tiles - tiles[0], self.first[inside] - low, self.last[inside] - low)
            yield Stretch(slice(tiles[0], tiles[-1]), own_grid)


def _window_sizes(largest: int) -> Ints:
    """Return sizes in tiles, which grow geometrically from 2 to ``largest``."""
    n_sizes = 1 + ceil(np.log(largest / 2) / np.log(tuning.WINDOW_GROWTH))
    return np.unique(np.geomspace(2, largest, n_sizes).round().astype(np.int64))


def lay_grid(positions: Ints, min_size: int, max_size: int, min_cpgs: int) -> Grid:
    """Return the distinct windows of at least ``min_cpgs`` probes. A tile is half as wide as the smallest."""
    tile_width = max(min_size // 2, 1)
    tiles = bounds_of(np.diff(positions // tile_width) == 0)
    # Where each tile that holds a probe lies among all tiles, the empty ones included.
    places = positions[tiles[:-1]] // tile_width

    codes = []
    for size in _window_sizes(max_size // tile_width):
        # Windows start at multiples of the step. Only those up to a window's size before a probe can hold one.
        step = max(size // tuning.STEPS_PER_WINDOW, 1)
        steps_back = np.arange(ceil(size / step))[:, None]
        starts = np.unique((places // step - steps_back) * step)
        first = np.searchsorted(places, starts)
        last = np.searchsorted(places, starts + size)
        codes.append(first * len(tiles) + last)

    # One number for both ends sorts the windows, and merges those that hold the same probes.
    first, last = np.divmod(np.unique(np.concatenate(codes)), len(tiles))
    large_enough = tiles[last] - tiles[first] >= min_cpgs
    return Grid(tiles, first[large_enough], last[large_enough])
