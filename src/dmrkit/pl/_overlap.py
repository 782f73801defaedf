"""The hits that results share."""

from collections.abc import Sequence
from itertools import product
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmrkit import get
from dmrkit._core.container import Data, modality
from dmrkit._core.results import Result
from dmrkit._design.terms import as_list
from dmrkit._genome.coordinates import COLUMNS
from dmrkit.pl import _style as style

# The centres of circles of radius 1.
_CIRCLES = {2: np.array([[-0.55, 0], [0.55, 0]]), 3: np.array([[-0.55, 0.32], [0.55, 0.32], [0, -0.64]])}
_MOST_BARS = 15


def _venn(ax: Axes, found: pd.DataFrame) -> None:
    centres, turn = _CIRCLES[found.shape[1]], np.linspace(0, 2 * np.pi, 200)
    for (x, y), colour, name in zip(centres, style.PALETTE, found, strict=False):
        ax.fill(x + np.cos(turn), y + np.sin(turn), facecolor=(colour, 0.22), edgecolor=colour)
        text, below = f"{style.wrapped(name, 20)}\n{found[name].sum():,}", y < -0.5
        height, side = (y - 1.05, "top") if below else (y + 1.05, "bottom")
        ax.text(1.7 * x, height, text, ha="center", va=side, color=colour, weight="bold")
    for member in list(product([False, True], repeat=len(centres)))[1:]:
        x, y = centres[list(member)].mean(axis=0) * (1.75 if sum(member) == 1 else 2.0)
        ax.text(x, y, f"{(found.to_numpy() == member).all(axis=1).sum():,}", ha="center", va="center")
    ax.set(xlim=(-2, 2), ylim=(centres[:, 1].min() - 1.55, centres[:, 1].max() + 1.55), aspect="equal")
    ax.set_axis_off()


def _upset(ax: Axes, found: pd.DataFrame) -> None:
    """Draw a bar for each of the largest combinations, above dots for its results."""
    counts = found.value_counts().head(_MOST_BARS)
    bars = ax.bar(range(len(counts)), counts, color=style.BLUE, width=0.7)
    ax.bar_label(bars, fmt="{:,.0f}", fontsize="x-small", padding=2)
    rows = -0.11 * counts.max() * (np.arange(found.shape[1]) + 0.8)
    for place, member in enumerate(map(np.array, counts.index)):
        ax.scatter(np.full(len(rows), place), rows, 36, np.where(member, style.INK, "#E1E4E8"), linewidths=0, zorder=3)
        ax.plot([place, place], [rows[member].min(), rows[member].max()], color=style.INK, linewidth=1.2, zorder=4)
    ax.set(xticks=[], xlim=(-0.7, max(len(counts), 6) - 0.3))
    ax.set_yticks(rows, [f"{style.wrapped(name, 28)} ({found[name].sum():,})" for name in found], fontsize="small")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)


def overlap(
    data: Data | dict[str, Data],
    keys: str | Sequence[str],
    *,
    level: Literal["probes", "regions"] = "probes",
    alpha: float = 0.05,
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw :func:`dmrkit.get.overlap`: a Venn diagram of two or three results, or the 15 largest combinations of more.

    The circles are not to scale. A probe that a result could not test is not among its hits.

    Parameters
    ----------
    data
        An AnnData or a MuData, or a dict of them by the cohort's name.
    keys
        The results to compare.
    level
        Whether to count ``"probes"`` or merged ``"regions"``.
    alpha
        A hit has a ``padj`` below this.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.scan(adata, "group")
    >>> dk.tl.dmrff(adata, "group")
    >>> ax = dk.pl.overlap(adata, ["scan", "dmrff"], level="regions")
    """
    table = pd.DataFrame(get.overlap(data, keys, level=level, alpha=alpha, mod=mod))
    found = table.drop(columns=[*COLUMNS, "n_results"], errors="ignore").fillna(False).astype(bool)
    ax = style.axes(ax, (5, 4.6) if found.shape[1] in _CIRCLES else (7.5, 4.6))
    if found.empty:
        style.say_empty(ax, "No result has a hit")
    else:
        (_venn if found.shape[1] in _CIRCLES else _upset)(ax, found)
    objects = list(data.values()) if isinstance(data, dict) else [data]
    stored = [Result.read(modality(one, mod, key), key).params for one in objects for key in as_list(keys)]
    names = pd.Series(found.columns).groupby(np.array([style.rate_name(params) for params in stored])).agg(", ".join)
    rates = [f"{100 * alpha:g}% {rate}" + f": {which}" * (len(names) > 1) for rate, which in names.items()]
    unit = "CpGs in hits" if level == "probes" else "merged regions"
    contrasts = "; ".join(sorted({params["contrast"] for params in stored}))
    style.set_title(ax, contrasts, f"{len(found):,} {unit} at {'; '.join(rates)}")
    return ax
