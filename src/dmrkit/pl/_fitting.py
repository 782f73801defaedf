"""Text that fits its plot. It is fitted when the figure is laid out or drawn, since only then is the room known."""

import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from dmrkit._kernels.jit import Floats

# In points.
_SMALLEST_FONT, _GAP = 5.5, 1.5
# A layout moves the axes a little after it has asked, so it is told of a little less room.
_SLACK = 0.96


class BeforeDrawing(Artist):
    """Calls a function with the renderer, before any other part of some axes is drawn."""

    zorder = -np.inf

    def __init__(self, prepare: Callable[[RendererBase], None]) -> None:
        super().__init__()
        self.prepare = prepare
        self.set_in_layout(False)

    def draw(self, renderer: RendererBase) -> None:
        """Prepare the others. There is nothing to see of this one."""
        self.prepare(renderer)


def pixels(points: float, renderer: RendererBase) -> float:
    """Return a length in points as one in pixels."""
    return float(np.asarray(renderer.points_to_pixels(points)))


def _length(text: Text, renderer: RendererBase) -> float:
    box = text.get_window_extent(renderer)
    return float(box.height if text.get_rotation() == 90 else box.width)


def _wrap(text: Text, wording: str, room: float, renderer: RendererBase) -> None:
    """Break the lines that are longer than ``room`` pixels."""
    lines = []
    for line in wording.split("\n"):
        text.set_text(line)
        n_letters = len(line)
        # Mathematics cannot be broken, and is short.
        breakable = "$" not in line.replace(r"\$", "")
        while breakable and n_letters > 8 and (length := _length(text, renderer)) > room:
            n_letters = max(min(n_letters - 1, int(n_letters * room / length) + 1), 8)
            text.set_text(textwrap.fill(line, n_letters, break_on_hyphens=False))
        lines.append(text.get_text())
    text.set_text("\n".join(lines))


def _spans(labels: list[Text], along_x: bool, renderer: RendererBase) -> Floats:
    """Return where each label begins and ends along its axis. Slanted ones need only the room of their height."""
    spans = []
    for label in labels:
        box = label.get_window_extent(renderer)
        if along_x and label.get_rotation() % 90:
            n_lines = label.get_text().count("\n") + 1
            height = pixels(1.6 * n_lines * float(label.get_fontsize()), renderer)
            spans.append((box.x1 - height, box.x1))
        else:
            spans.append(tuple(box.intervalx if along_x else box.intervaly))
    return np.array(spans)


def _fit_ticks(axis: Axis, size: float, renderer: RendererBase) -> None:
    """Shrink tick labels until they stand apart. If that is not enough, show only some of them."""
    low, high = sorted(axis.get_view_interval())
    ticks = axis.get_major_ticks(len(axis.get_majorticklocs()))
    labels = [tick.label1 for tick in ticks if low <= tick.get_loc() <= high and tick.label1.get_text()]
    if len(labels) < 2:
        return
    along_x = axis.axis_name == "x"  # type: ignore[attr-defined]
    gap = pixels(_GAP if along_x and not labels[0].get_rotation() else 0, renderer)
    for label in labels:
        label.set(fontsize=size, visible=True)
    spans = _spans(labels, along_x, renderer)
    order = np.argsort(spans.mean(axis=1))
    distances = np.diff(spans[order].mean(axis=1))
    widths = np.diff(spans[order])[:, 0]
    factor = ((distances - gap) / (widths[1:] + widths[:-1]) * 2).min()
    if factor >= 1:
        return
    for label in labels:
        label.set_fontsize(max(0.97 * factor * size, min(_SMALLEST_FONT, size)))
    reached = -np.inf
    for row, (start, end) in zip(order, _spans(labels, along_x, renderer)[order], strict=True):
        labels[row].set_visible(bool(start >= reached))
        reached = end + gap if start >= reached else reached


class TextFitter(Artist):
    """Wraps the title and the labels of some axes, and keeps their tick labels apart."""

    zorder = -np.inf

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self.ax = ax
        self.title: Text | None = None
        self._wordings: dict[Text, tuple[str, str]] = {}
        """Each text as it was given, and as it was last fitted."""
        self._sizes: dict[Axis, float] = {}
        self.set_clip_on(False)

    def _fit_text(self, text: Text, room: float, renderer: RendererBase) -> None:
        given, fitted = self._wordings.get(text, ("", ""))
        given = given if text.get_text() == fitted else text.get_text()
        _wrap(text, given, room, renderer)
        self._wordings[text] = given, text.get_text()

    def _title_room(self) -> float:
        """Return the width from the axes' left to their right or, with nothing beside them, to the figure's."""
        box, figure = self.ax.bbox, self.ax.figure
        beside = any(other.bbox.x0 > box.x1 and other.bbox.y0 < box.y1 < other.bbox.y1 + 1 for other in figure.axes)
        return float((box.x1 if beside else figure.bbox.x1 - 4) - box.x0)

    def _fit(self, renderer: RendererBase, share: float) -> None:
        ax = self.ax
        if self.title is not None:
            self._fit_text(self.title, share * self._title_room(), renderer)
        if not ax.axison:
            return
        for axis, length in ((ax.xaxis, ax.bbox.width), (ax.yaxis, ax.bbox.height)):
            self._fit_text(axis.label, share * 1.1 * length, renderer)
            if axis.get_tick_params().get("labelbottom", axis.get_tick_params().get("labelleft", True)):
                shown = axis.get_majorticklabels()
                size = self._sizes.setdefault(axis, float(shown[0].get_fontsize())) if shown else 0
                _fit_ticks(axis, size, renderer)

    def draw(self, renderer: RendererBase) -> None:
        """Fit the text to the axes' final size."""
        self._fit(renderer, 1)

    def get_tightbbox(self, renderer: Any = None) -> Bbox | None:
        """Tell a layout what the fitted text needs: above the axes, below them, and for a legend beside them."""
        ax = self.ax
        self._fit(renderer, _SLACK)
        left, bottom, right, top = ax.bbox.extents
        if self.title is not None:
            top = max(top, self.title.get_window_extent(renderer).y1)
        for axis in (ax.xaxis, ax.yaxis) if ax.axison else ():
            if (box := axis.get_tightbbox(renderer, for_layout_only=True)) is not None:
                left, bottom = min(left, box.x0), min(bottom, box.y0)
        if (legend := ax.get_legend()) is not None:
            # Were a tall legend's height counted too, each layout would shrink the axes further.
            right = max(right, legend.get_window_extent(renderer).x1)
        return Bbox.from_extents(left, bottom, right, top)


def fitter_of(ax: Axes) -> TextFitter:
    """Return the fitter of some axes, which is added the first time."""
    fitter = next((artist for artist in ax.artists if isinstance(artist, TextFitter)), None)
    if fitter is None:
        ax.add_artist(fitter := TextFitter(ax))
    return fitter
