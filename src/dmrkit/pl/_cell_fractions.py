"""The samples' mixtures of cells."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmrkit._core.container import Data, Samples, modality
from dmrkit._core.params import Params
from dmrkit._core.results import Result, result_keys
from dmrkit.pl import _style as style
from dmrkit.pl._groups import as_groups, variables_of
from dmrkit.tl._compare_fractions import current_comparison, stored_fractions


def draw_fractions(ax: Axes, table: pd.DataFrame, test: Result, groups: pd.Series, colours: dict[str, str]) -> None:
    """Draw samples x cell types by group, with each type's adjusted p-value if ``test`` has them."""
    style.axes(ax, (0, 0))
    table = table.loc[groups.index, table.mean().sort_values(ascending=False).index]
    width, random = 0.8 / len(colours), np.random.default_rng(0)
    ink = {"color": style.INK, "linewidth": 0.8}
    boxes: dict[str, Any] = {"showfliers": False, "showcaps": False, "boxprops": ink, "medianprops": ink}
    for number, (level, colour) in enumerate(colours.items()):
        own = table[groups == level].dropna()
        y = np.arange(table.shape[1]) + (number - (len(colours) - 1) / 2) * width
        spread = y + random.uniform(-0.3, 0.3, own.shape) * width
        name = f"{style.group_name(level, 20)} ({len(own)})"
        ax.scatter(
            own,
            spread,
            9,
            colour,
            alpha=0.6,
            linewidths=0,
            label=name,
            rasterized=table.size > style.MOST_VECTOR_POINTS,
        )
        ax.boxplot(own, positions=y, widths=0.8 * width, orientation="horizontal", **boxes)

    names = [style.plain(style.elided(name, 22)) for name in table]
    lines = ["Cell fractions"]
    if "cell_types" in test.details:
        padj = test.details["cell_types"]["padj"].reindex(table.columns)
        names = [name + f"\np = {p:.2g}" * bool(pd.notna(p)) for name, p in zip(names, padj, strict=True)]
        lines = [f"Cell fractions, {test.params['contrast']}", "P-values are adjusted for the number of cell types"]
    ax.set_yticks(range(len(names)), names, fontsize="small")
    ax.set(xlabel="Fraction", ylim=(len(names) - 0.5, -0.5))
    if len(colours) > 1:
        style.legend_beside(ax, title=style.wrapped(groups.name, 22), alignment="left")
    style.set_title(ax, *lines)


def size_for(table: pd.DataFrame) -> tuple[float, float]:
    """Return a size in inches at which all cell types can be read."""
    return 7, min(1.5 + 0.45 * table.shape[1], 12)


def cell_fractions(
    data: Data, key: str | None = None, *, groupby: str | None = None, mod: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each cell type's fractions by group, with the p-values of :func:`dmrkit.tl.compare_fractions`.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        A stored comparison, or a table of fractions in ``obsm``. By default ``"compare_fractions"`` if that is stored
        and there is no ``groupby``, and else ``"cell_fractions"``.
    groupby
        The ``obs`` column to group the samples by; by default the tested one. A continuous variable is cut into
        tertiles.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> adata = dk.datasets.simulate(40, 600, n_regions=0)
    >>> fractions = np.random.default_rng(1).dirichlet([12, 5, 3], 40)
    >>> adata.obsm["cell_fractions"] = pd.DataFrame(fractions, adata.obs_names, ["Neutro", "T", "B"])
    >>> dk.tl.compare_fractions(adata, "group")
    >>> ax = dk.pl.cell_fractions(adata)
    """
    adata = modality(data, mod, key)
    compared = result_keys(adata, "compare_fractions")
    key = key or ("compare_fractions" if "compare_fractions" in compared and not groupby else "cell_fractions")
    test = current_comparison(data, adata, key) if key in compared else Result(params=Params(fractions=key))
    table = stored_fractions(Samples(data, adata), str(test.params["fractions"]))
    ax = style.axes(ax, size_for(table))
    draw_fractions(ax, table, test, *as_groups(data, adata, variables_of(data, adata, test.params, groupby)))
    return ax
