"""The look that all plots share."""

import textwrap
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.gridspec import GridSpecFromSubplotSpec

from dmrkit._core.params import Params
from dmrkit._genome.links import ENSEMBL
from dmrkit._utils.text import rate_of
from dmrkit.pl._fitting import fitter_of

# Okabe and Ito's colours, which stay apart for colour-blind readers.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#F0E442", "#000000")
BLUE, RED, GREEN = PALETTE[:3]
GREYS = ("#6E7781", "#B1B8C0")
INK = "#24292F"
MOST_VECTOR_POINTS = 2000
"""More points than this are saved as a picture, also in a PDF file."""
MINUS_LOG_P = r"$-\log_{10}\,p$"
# The height of a line of a legend in font sizes, and its smallest font in points.
_LINE, _SMALLEST_LEGEND = 1.4, 6


def axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """Return ``ax`` or a new one, without its upper and right frame."""
    if ax is None:
        import matplotlib.pyplot as plt  # noqa: PLC0415 (slow to import)

        _, ax = plt.subplots(figsize=size, layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    fitter_of(ax)
    return ax


def split(ax: Axes, n_rows: int, n_columns: int, **look: Any) -> GridSpecFromSubplotSpec:
    """Remove a subplot, and return a grid in its place."""
    if (place := ax.get_subplotspec()) is None:
        raise ValueError("The panels take the place of ax=, so it has to come from subplots.")
    ax.figure.delaxes(ax)
    return place.subgridspec(n_rows, n_columns, **look)


def plain(text: object) -> str:
    """Keep text from users' files from being read as mathematics."""
    return str(text).replace("$", r"\$")


def elided(text: object, width: int) -> str:
    """Cut the middle out of a long name. Its ends are what tells it from others."""
    text, tail = str(text), width // 2
    return text if len(text) <= width else f"{text[: width - tail - 1]}\N{HORIZONTAL ELLIPSIS}{text[-tail:]}"


def set_title(ax: Axes, *lines: str) -> None:
    """Title a plot."""
    text = "\n".join(plain(elided(line, 100)) for line in lines)
    fitter_of(ax).title = ax.set_title(text, loc="left", fontsize="medium")


def group_name(level: str, width: int) -> str:
    """Shorten a group's name. In a combination of levels, each keeps its place."""
    return plain(", ".join(elided(part, width) for part in level.split(", ", 2)))


def with_symbols(genes: pd.DataFrame) -> pd.DataFrame:
    """Leave out the genes that have only an Ensembl id, unless all do."""
    unnamed = genes["gene"].str.match(ENSEMBL)
    return genes if unnamed.all() else genes[~unnamed]


def _close(figure: Figure) -> None:
    import matplotlib.pyplot as plt  # noqa: PLC0415 (slow to import)

    plt.close(figure)


def shown_once(figure: Figure) -> Figure:
    """Keep Jupyter from drawing a figure both as a cell's value and again at the cell's end."""
    if figure.canvas.manager is not None and "inline" in mpl.get_backend():
        vars(figure)["_repr_html_"] = partial(_close, figure)
    return figure


def wrapped(text: object, width: int) -> str:
    """Fit a label into two lines."""
    return plain(textwrap.fill(str(text), width, max_lines=2, placeholder=" \N{HORIZONTAL ELLIPSIS}"))


def rate_name(params: Params) -> str:
    """Say which error rate a result's ``padj`` is."""
    return rate_of(params["correction"])


def error_rate(params: Params, alpha: float) -> str:
    """Say what a result's hits are held to."""
    return f"{100 * alpha:g}% {rate_name(params)}, {params['inference']}"


def legend_beside(ax: Axes, *entries: Any, fontsize: str = "small", **look: Any) -> None:
    """Put the legend to the right of the plot, in smaller letters and more columns if it would be too tall."""
    labels = entries[1] if entries else ax.get_legend_handles_labels()[1]
    n_lines = sum(str(text).count("\n") + 1 for text in [*labels, look.get("title", "")])
    # In points. A layout has yet to give the axes their margins.
    height = 0.9 * ax.bbox.height * 72 / ax.figure.dpi
    # In a narrow figure, the legend would leave the plot too little.
    width = ax.figure.bbox.width * 72 / ax.figure.dpi
    largest = min(FontProperties(size=fontsize).get_size_in_points(), max(width / 55, _SMALLEST_LEGEND))
    size = float(np.clip(height / (_LINE * n_lines + 1), _SMALLEST_LEGEND, largest))
    n_columns = int(np.ceil(_LINE * size * n_lines / height))
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": n_columns, "labelspacing": 0.3}
    legend = ax.legend(*entries, frameon=False, fontsize=size, title_fontsize=size, **place, **look)
    # The fitter makes room for it.
    legend.set_in_layout(False)


def against_chance(ax: Axes) -> None:
    """Draw the diagonal and the labels of a QQ plot."""
    ax.axline((0, 0), slope=1, color=INK, linestyle="--", linewidth=0.8, label="Chance")
    ax.set(xlabel=f"Expected {MINUS_LOG_P}", ylabel=f"Observed {MINUS_LOG_P}", xlim=(0, None), ylim=(0, None))


def say_empty(ax: Axes, reason: str) -> None:
    """Say why there is nothing to see."""
    ax.text(0.5, 0.5, reason, transform=ax.transAxes, ha="center", va="center", color=GREYS[0])
    ax.set(xticks=[], yticks=[])
