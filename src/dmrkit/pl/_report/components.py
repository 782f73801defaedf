"""The samples' principal components, and which variables they follow."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.sparse.linalg import svds

from dmrkit._core.chunks import map_chunks
from dmrkit._core.container import Data
from dmrkit._core.values import Values
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.runs import filled, members_of
from dmrkit._kernels.values import standard_deviations
from dmrkit.pl import _style as style
from dmrkit.pl._groups import level_colours
from dmrkit.pl._report.variables import Variables

N_PROBES = 5000
_MOST_LOOKED_AT, _STRETCH = 2**20, 2**13
_N_COMPONENTS, _MOST_IN_LEGEND = 6, 10


def principal_components(values: Values, n_probes: int) -> tuple[Floats, Floats]:
    """Return samples x components of the most variable probes' M-values, and each one's share of their variance."""
    # Of a whole genome, the first sites of each stretch are looked at.
    starts = np.linspace(0, n_probes, _MOST_LOOKED_AT // _STRETCH, endpoint=False).astype(np.int64)
    columns = members_of(starts, np.minimum(starts + _STRETCH, np.r_[starts[1:], n_probes]))
    spread = map_chunks(values, columns, lambda chunk: standard_deviations(chunk.m_values), label="PCA", n_jobs=None)
    chosen = np.sort(columns[np.argsort(-spread)[: min(N_PROBES, np.count_nonzero(spread > 0))]])
    table = map_chunks(values, chosen, lambda chunk: filled(chunk.m_values), label="PCA", n_jobs=None)
    table -= table.mean(axis=1, keepdims=True)
    loadings, lengths, scores = svds(table, min(_N_COMPONENTS, min(table.shape) - 1), rng=0)
    signs = np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(len(lengths))])
    return (scores.T * lengths * signs)[:, ::-1], lengths[::-1] ** 2 / np.sum(table**2)


def _scatter(ax: Axes, data: Data, adata: AnnData, column: pd.Series, scores: Floats) -> None:
    if column.dtype != "category":
        points = ax.scatter(scores[:, 0], scores[:, 1], 14, column, linewidths=0)
        ax.figure.colorbar(points, ax=ax, shrink=0.7)
        return
    colours = level_colours(data, adata, str(column.name), column.cat.categories)
    for level, colour in colours.items():
        x, y = scores[(column == level).to_numpy(), :2].T
        ax.scatter(x, y, 14, color=colour, alpha=0.8, linewidths=0, label=style.plain(style.elided(level, 20)))
    if len(colours) <= _MOST_IN_LEGEND:
        style.legend_beside(ax, fontsize="x-small", handletextpad=0)


def draw_components(data: Data, adata: AnnData, variables: Variables, scores: Floats, shares: Floats) -> Figure:
    """Colour the first two components by the main variables, beside how much every variable explains of each."""
    shown = variables.main()
    explained = variables.explained.to_numpy()
    names = [f"PC{i + 1}\n{share:.0%}" for i, share in enumerate(shares)]
    n_rows = len(shown) // 2 + 1
    figure = Figure((10, max(3.6 * n_rows, 0.22 * n_rows * len(explained))), layout="constrained")
    for place, name in enumerate(shown, 1):
        ax = style.axes(figure.add_subplot(n_rows, 2, place), (0, 0))
        _scatter(ax, data, adata, variables.table[name], scores)
        ax.set(xlabel=f"PC1 ({shares[0]:.0%})", ylabel=f"PC2 ({shares[1]:.0%})")
        style.set_title(ax, name)
    ax = figure.add_subplot(n_rows, 2, len(shown) + 1)
    ax.imshow(explained, cmap="Blues", vmin=0, vmax=1, aspect="auto" if len(explained) > 4 else 0.7)
    for (row, component), share in np.ndenumerate(explained):
        ax.text(
            component, row, f"{share:.2f}", ha="center", va="center", size="x-small", color="w" if share > 0.55 else "k"
        )
    ax.set_xticks(range(len(names)), names, fontsize="small")
    ax.set_yticks(range(len(explained)), [style.wrapped(name, 20) for name in variables.table], fontsize="small")
    ax.spines[:].set_visible(False)
    style.set_title(ax, "Share of each component that a variable explains", "adjusted for its number of levels")
    return figure
