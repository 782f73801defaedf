"""Clouds of tests: drawn quickly however many there are, and with the best of them named."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmrkit._genome.coordinates import region_text
from dmrkit._kernels.jit import Bools, Floats
from dmrkit.pl import _style as style
from dmrkit.pl._labels import Placer

type Label = tuple[object, float, float, dict[str, Any]]
"""Text, x, y and text properties."""

_MANY = 2000
# Of the points in one cell of this grid, which is finer than a marker, one is drawn.
_THIN_FROM, _CELLS = 20_000, (1500, 600)


def draw_layers(ax: Axes, x: Floats, y: Floats, layers: Sequence[tuple[Bools, str]]) -> None:
    """Draw the chosen points in each colour, one layer above the other."""
    if not len(x):
        ax.text(0.5, 0.5, "No regions", transform=ax.transAxes, ha="center", color=style.GREYS[0])
    if thin := len(x) > _THIN_FROM:
        across, up = ((v - v.min()) / (np.ptp(v) or 1) * (n - 1) for v, n in zip((x, y), _CELLS, strict=True))
        cell = across.astype(np.int64) * _CELLS[1] + up.astype(np.int64)
    for chosen, colour in layers:
        shown = np.flatnonzero(chosen)
        if thin:
            owner = np.full(_CELLS[0] * _CELLS[1], -1)
            owner[cell[shown]] = shown
            shown = owner[owner >= 0]
        size = 3 if len(x) > 200 else 6
        ax.plot(x[shown], y[shown], "o", color=colour, markersize=size, markeredgewidth=0, rasterized=len(x) > _MANY)


def label_points(ax: Axes, labels: Sequence[Label]) -> None:
    """Write each label beside its point, inside the axes and clear of the others, or else not at all."""
    line = {"arrowstyle": "-", "color": style.GREYS[0], "linewidth": 0.5, "shrinkA": 0, "shrinkB": 2}
    shared: dict[str, Any] = {
        "fontsize": "x-small",
        "color": style.INK,
        "va": "bottom",
        "in_layout": False,
        "zorder": 5,
    }
    shared["bbox"] = {"fc": "white", "ec": "none", "alpha": 0.75, "pad": 0.5}
    texts = [
        ax.annotate(style.plain(text), (x, y), (5, 3), textcoords="offset points", arrowprops=line, **shared | look)
        for text, x, y, look in labels
    ]
    if texts:
        ax.add_artist(Placer(ax, texts))


def count_hits(hit: Bools) -> str:
    """Say how many there are."""
    return f"{hit.sum():,} {'hit' if hit.sum() == 1 else 'hits'}"


def name_best(ax: Axes, tests: pd.DataFrame, x: Floats, hit: Bools, n_labels: int) -> None:
    """Label the strongest hits by their name, id or place, and by their first gene if they are annotated."""
    y, rows = tests["neg_log10_p"].to_numpy(), np.flatnonzero(hit)
    rows = rows[np.lexsort((-tests["statistic"].abs().to_numpy()[rows], -y[rows]))[:n_labels]]
    labels: list[Label] = []
    for row, (index, test) in zip(rows, tests.iloc[rows].iterrows(), strict=True):
        name = test.get("name", test.get("probe_id", index if isinstance(index, str) else None))
        genes = test.get("gene_name", test.get("gene"))
        gene = genes.split(";")[0] if isinstance(genes, str) else ""
        place = name or gene or region_text(test["Chromosome"], test["Start"], test["End"])
        labels.append((f"{name} ({gene})" if name and gene and gene != name else gene or place, x[row], y[row], {}))
    label_points(ax, labels)
