"""Clouds of tests: drawn quickly however many there are, and with the best of them named."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from dmrkit._core.results import Result
from dmrkit._genome.coordinates import region_text
from dmrkit._genome.links import ENSEMBL, split_lists
from dmrkit._kernels.jit import Bools, Floats
from dmrkit.get._tables import probe_lists
from dmrkit.pl import _style as style
from dmrkit.pl._labels import Label, label_points
from dmrkit.tl._biology.region_genes import WINDOW

_MANY = 2000
# Of the points in one cell of this grid, which is finer than a marker, one is drawn.
_THIN_FROM, _CELLS = 20_000, (900, 300)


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


def count_hits(hit: Bools) -> str:
    """Say how many there are."""
    return f"{hit.sum():,} {'hit' if hit.sum() == 1 else 'hits'}"


def near_genes(tests: pd.DataFrame) -> pd.Series | None:
    """Return the gene that starts nearest to each test, if within the reach of :func:`dmrkit.get.genes`."""
    if "nearest_gene" not in tests:
        return None
    return tests["nearest_gene"].astype("str").where(tests["tss_distance"].astype(float).abs() <= WINDOW, "")


def first_genes(adata: AnnData, result: Result, tests: pd.DataFrame) -> pd.Series:
    """Return a gene for each test: its annotation's, else the manifest's, else the nearest, else an empty name."""
    lists = [tests.get("gene_name", tests.get("gene"))]
    if lists[0] is None and "gene" in adata.var:
        listed = adata.var["gene"].astype("str").fillna("")
        lists = [probe_lists(adata, result, tests.index, listed) if result.has_regions else listed[tests.index]]
    lists = [own.astype("str").fillna("") for own in (*lists, near_genes(tests)) if own is not None]
    named = split_lists(pd.Series("", tests.index).str.cat(lists, sep=";") if lists else pd.Series([], dtype="str"))
    symbols = named[~named["item"].str.match(ENSEMBL)]
    return symbols.groupby("row")["item"].first().reindex(range(len(tests)), fill_value="").set_axis(tests.index)


def name_best(
    ax: Axes, adata: AnnData, result: Result, tests: pd.DataFrame, x: Floats, hit: Bools, n: int, peak: float = -1
) -> None:
    """Label the strongest hits by their gene, or else by their name, id or place.

    Those within ``peak`` of a stronger one along x are part of it, and a gene is then named once.
    """
    y, rows = tests["neg_log10_p"].to_numpy(), np.flatnonzero(hit)
    ranked = rows[np.lexsort((-tests["statistic"].abs().to_numpy()[rows], -y[rows]))][: _MANY * bool(n)]
    best, labels = tests.iloc[ranked], list[Label]()
    for row, gene, (index, test) in zip(ranked, first_genes(adata, result, best), best.iterrows(), strict=True):
        name = test.get("name", test.get("probe_id", index if isinstance(index, str) else None))
        name = name if isinstance(name, str) and name.strip() else ""
        text = f"{name} ({gene})" if name and gene and gene != name and (peak < 0 or "name" in test) else gene or name
        text = text or region_text(test["Chromosome"], test["Start"], test["End"])
        if peak < 0 or not any(text == other or abs(x[row] - at) <= peak for other, at, *_ in labels):
            labels.append((text, x[row], y[row], False))
        if len(labels) == n:
            break
    label_points(ax, labels)
