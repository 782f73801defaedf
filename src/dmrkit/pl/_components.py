"""The samples' principal components, and which columns of the sample table they follow."""

from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text

from dmrkit._core.container import Data, Samples, modality
from dmrkit._design.terms import Names, as_list
from dmrkit._kernels.jit import Floats
from dmrkit._utils.checks import check_count
from dmrkit.pl import _style as style
from dmrkit.pl._associations import N_SHOWN, Variables, coded, outliers
from dmrkit.pl._fitting import BeforeDrawing
from dmrkit.pl._groups import level_colours
from dmrkit.pl._labels import label_points

_MOST_IN_LEGEND, _MOST_NAMED = 10, 8
# In points.
_CELL_SIZE = (19, 8)
# In inches.
_NARROW = 5.5


def _scatter(ax: Axes, data: Data, adata: AnnData, column: pd.Series, scores: Floats) -> None:
    unknown = column.isna().to_numpy()
    x, y = scores[:, :2].T
    ax.scatter(x[unknown], y[unknown], 14, color=style.GREYS[1], linewidths=0)
    if column.dtype != "category":
        points = ax.scatter(x[~unknown], y[~unknown], 14, column[~unknown], linewidths=0)
        ax.figure.colorbar(points, ax=ax, shrink=0.7)
        return
    colours = level_colours(data, adata, str(column.name), column.cat.categories)
    for level, colour in colours.items():
        x, y = scores[(column == level).to_numpy(), :2].T
        ax.scatter(x, y, 14, color=colour, alpha=0.8, linewidths=0, label=style.plain(style.elided(level, 16)))
    if 1 < len(colours) <= _MOST_IN_LEGEND:
        style.legend_beside(ax, fontsize="x-small", handletextpad=0)


def _show_if_room(ax: Axes, numbers: list[Text], renderer: RendererBase) -> None:
    cell = np.abs(np.diff(ax.transData.transform([(0, 0), (1, 1)]), axis=0)[0])
    for number in numbers:
        number.set_visible(bool((cell >= renderer.points_to_pixels(np.array(_CELL_SIZE))).all()))


def _matrix(ax: Axes, variables: Variables, shares: Floats, least_rows: int) -> None:
    style.set_title(
        ax, "Share of each component that a column explains", "Adjusted for its levels; bold if significant"
    )
    if variables.explained.empty:
        style.say_empty(ax, "No column of the\nsample table varies")
        return
    explained = variables.explained.to_numpy()
    ax.imshow(explained, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    numbers = []
    for (row, component), share in np.ndenumerate(explained):
        colour = "white" if share > 0.55 else style.INK
        weight = "bold" if variables.significant.iloc[row, component] else "normal"
        numbers.append(
            ax.text(component, row, f"{share:.2f}", ha="center", va="center", size=7, c=colour, weight=weight)
        )
    ax.add_artist(BeforeDrawing(partial(_show_if_room, ax, numbers)))
    names = [f"PC{i + 1}\n{share:.0%}" for i, share in enumerate(shares[: explained.shape[1]])]
    ax.set_xticks(range(len(names)), names, fontsize="small")
    ax.set_yticks(
        range(len(explained)), [style.plain(style.elided(name, 22)) for name in variables.table], size="small"
    )
    # A few rows keep the height that they would have among more.
    ax.set_ylim(max(len(explained), least_rows) - 0.5, -0.5)
    ax.spines["bottom"].set_position(("data", len(explained) - 0.5))
    ax.spines[:].set_visible(False)


def draw_components(
    ax: Axes | None,
    data: Data,
    adata: AnnData,
    variables: Variables,
    scores: Floats,
    shares: Floats,
    shown: pd.DataFrame,
) -> Figure:
    """Colour the first two components by each column of ``shown``, beside how much every variable explains of each."""
    if shown.columns.empty:
        shown = shown.assign(Samples=pd.Categorical(["all"] * len(shown)))
    ax = style.axes(ax, size_of(variables, shown))
    figure, n_panels = ax.figure, shown.shape[1]
    # In a narrow place, the matrix goes below the panels.
    is_wide = ax.bbox.width > _NARROW * figure.dpi
    grid = style.split(ax, n_panels, 2) if is_wide else style.split(ax, n_panels + 1, 1)
    outlying = outliers(pd.DataFrame(scores, shown.index)).index[:_MOST_NAMED]
    places = scores[shown.index.get_indexer(outlying), :2]
    for row, (name, column) in enumerate(shown.items()):
        panel = style.axes(figure.add_subplot(grid[row, 0]), (0, 0))
        _scatter(panel, data, adata, column, scores)
        panel.scatter(places[:, 0], places[:, 1], 60, facecolors="none", edgecolors=style.INK, linewidths=0.8)
        label_points(
            panel, [(style.elided(sample, 24), x, y, False) for sample, (x, y) in zip(outlying, places, strict=True)]
        )
        panel.set(xlabel=f"PC1 ({shares[0]:.0%})", ylabel=f"PC2 ({shares[1]:.0%})")
        panel.margins(0.1)
        style.set_title(panel, str(name) + ", outliers ringed" * bool(len(outlying)))
    _matrix(
        style.axes(figure.add_subplot(grid[:, 1] if is_wide else grid[n_panels]), (0, 0)),
        variables,
        shares,
        6 * n_panels * is_wide,
    )
    root = panel.get_figure(root=True)
    assert root is not None
    return root


def size_of(variables: Variables, shown: pd.DataFrame) -> tuple[float, float]:
    """Return a size in inches at which all panels and rows can be read."""
    return 10, max(1 + 2.6 * max(shown.shape[1], 1), 1.2 + 0.18 * len(variables.explained))


def components(
    data: Data, *, color: Names = (), n_comps: int = N_SHOWN, mod: str | None = None, ax: Axes | None = None
) -> Figure:
    """Draw how each principal component relates to every column of the sample table, and name outlying samples.

    A cell is the adjusted R squared of a component on a column. Whole numbers count as levels where that fits better,
    as it does for plates. Chips and their rows are taken from sample ids such as ``9247377093_R02C01``. Columns with
    about one level for each sample, such as ids, explain anything and are left out.

    An outlier is unusually far from its nearest samples, over all stored components.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData, after :func:`dmrkit.pp.pca`.
    color
        The ``obs`` columns to colour the samples by, a panel each. By default the two that explain most of PC1 and PC2.
    n_comps
        How many components to relate to the columns.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        A subplot to replace with the panels; by default they get a new figure.

    Examples
    --------
    >>> adata = dk.datasets.simulate(20, 600, n_regions=3)
    >>> dk.pp.pca(adata)
    >>> figure = dk.pl.components(adata, color="group")
    """
    check_count("n_comps", n_comps, 1)
    adata = modality(data, mod)
    if "X_pca" not in adata.obsm or "pca" not in adata.uns:
        raise KeyError("There are no principal components. Run dmrkit.pp.pca first.")
    scores: Floats = np.asarray(adata.obsm["X_pca"], float)
    shares = np.asarray(adata.uns["pca"]["variance_ratio"])
    if scores.shape[1] < 2:
        raise ValueError("This plot needs two components. Run dmrkit.pp.pca with more.")
    samples = Samples(data, adata)
    obs = samples.obs()
    variables = Variables.of(obs[[]], obs, None, scores[:, :n_comps], shares[:n_comps])
    chosen = {name: variables.table.get(name) for name in as_list(color) or variables.main(2)}
    shown = {name: coded(samples.column(name)) if column is None else column for name, column in chosen.items()}
    return style.shown_once(draw_components(ax, data, adata, variables, scores, shares, pd.DataFrame(shown, obs.index)))
