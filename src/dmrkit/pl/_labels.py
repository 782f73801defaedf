"""Names beside points, placed when the plot is drawn so that they are clear of the points and of each other."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import PathCollection
from matplotlib.text import Annotation, Text

from dmrkit._kernels.jit import Floats
from dmrkit.pl import _style as style
from dmrkit.pl._fitting import BeforeDrawing, pixels

type Label = tuple[object, float, float, bool]
"""Text, x, y and whether it is bold. A bold one is shown even if it has to cover points."""

# In points: the cells in which room is counted, a marker's radius, and the furthest that a label goes.
_CELL, _MARKER, _REACH = 2, 3, 90
_WRITTEN = 10**6


def _markers(ax: Axes) -> Floats:
    """Return where all markers lie, in pixels."""
    clouds = [np.asarray(line.get_xydata()) for line in ax.lines if line.get_marker() not in ("None", "", None)]
    clouds += [np.asarray(cloud.get_offsets()) for cloud in ax.collections if isinstance(cloud, PathCollection)]
    return ax.transData.transform(np.vstack([np.empty((0, 2)), *clouds]))


def _place(ax: Axes, labels: list[Annotation], renderer: RendererBase) -> None:
    """Give each label, in order, the nearest free place, or hide it."""
    cell = pixels(_CELL, renderer)
    shape = np.maximum(np.array(ax.bbox.size) // cell, 1).astype(int)
    cells = (_markers(ax) - ax.bbox.p0) // cell
    cells = cells[((cells >= 0) & (cells < shape)).all(axis=1)].astype(int)
    taken = np.zeros(shape, np.int64)
    taken[cells[:, 0], cells[:, 1]] = 1
    margin = int(np.ceil(_MARKER / _CELL))

    for label in labels:
        label.set_visible(True)
        size = np.ceil(np.array(Text.get_window_extent(label, renderer).size) / cell).astype(int)
        width, height = size + 2 * margin
        # The sum of each window of that size, from cumulative sums.
        sums = np.pad(taken.cumsum(axis=0).cumsum(axis=1), (1, 0))
        covered = sums[width:, height:] - sums[:-width, height:] - sums[width:, :-height] + sums[:-width, :-height]
        point = (ax.transData.transform(label.xy) - ax.bbox.p0) / cell
        across = np.arange(covered.shape[0])[:, None] + width / 2 - point[0]
        up = np.arange(covered.shape[1]) + height / 2 - point[1]
        apart = np.hypot((np.abs(across) - width / 2).clip(0), (np.abs(up) - height / 2).clip(0))
        # Of places that are equally near, those in line with the point look best.
        cost = apart + 0.05 * np.hypot(across, up) + 2 * covered
        allowed = (covered < (_WRITTEN if label.get_fontweight() == "bold" else 1)) & (apart * _CELL <= _REACH)
        label.set_visible(bool(allowed.any()))
        if not allowed.any():
            continue
        x, y = np.unravel_index(np.where(allowed, cost, np.inf).argmin(), cost.shape)
        label.set_position((across[x, 0] * _CELL, up[y] * _CELL))
        taken[x + margin : x + width - margin, y + margin : y + height - margin] = _WRITTEN


def label_points(ax: Axes, labels: Sequence[Label]) -> None:
    """Write each label beside its point, if there is room."""
    written = [
        ax.annotate(
            style.plain(text),
            (x, y),
            (0, 8),
            textcoords="offset points",
            ha="center",
            va="center",
            size=8.5 if bold else 7,
            weight="bold" if bold else "normal",
            color=style.INK,
            arrowprops={"arrowstyle": "-", "color": style.GREYS[0], "linewidth": 0.5, "shrinkA": 0, "shrinkB": 2},
            bbox={"fc": "white", "ec": "none", "alpha": 0.75, "pad": 0.5},
            in_layout=False,
        )
        for text, x, y, bold in labels
        if np.isfinite([x, y]).all()
    ]
    if written:
        ax.add_artist(BeforeDrawing(partial(_place, ax, written)))
