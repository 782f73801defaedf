"""The ordination of one region."""

from itertools import cycle

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from dmrkit._core.container import Data, modality
from dmrkit._core.results import Result
from dmrkit._kernels.jit import Floats
from dmrkit._utils.checks import check_count
from dmrkit._utils.text import listing
from dmrkit.pl import _style as style
from dmrkit.pl._groups import level_colours
from dmrkit.pl._labels import Label, label_points

_MARKERS = "os^Dv"


def _choose(regions: pd.DataFrame, region: int | str | None) -> int:
    """Return the id of the region with this id or name, or of the best one."""
    tested = regions.dropna(subset="pvalue").sort_values(["pvalue", "r2"], ascending=[True, False])
    matches = (
        tested if region is None else tested[(tested["name"] if isinstance(region, str) else tested.index) == region]
    )
    if matches.empty:
        raise KeyError(f"There is no tested region {region!r}. Give its id, or one of {listing(tested['name'])}.")
    return int(matches.index[0])


def _draw_groups(ax: Axes, data: Data, adata: AnnData, factors: pd.DataFrame, scores: Floats) -> list[Label]:
    """Colour samples by their combination of levels, and return a label for each level's centroid."""
    first, handles, names = factors.iloc[:, 0], [], []
    known = level_colours(data, adata, first.name, first.cat.categories) if factors.shape[1] == 1 else {}
    groups = factors.reset_index(drop=True).groupby(list(factors), observed=True)
    for i, ((levels, members), colour) in enumerate(zip(groups, cycle(style.PALETTE))):
        marker = _MARKERS[i // len(style.PALETTE) % len(_MARKERS)]
        x, y = scores[members.index].T
        handles.append(
            ax.scatter(x, y, s=18, color=known.get(levels[0], colour), marker=marker, alpha=0.7, linewidths=0)
        )
        names.append(style.plain(style.elided(", ".join(levels), 28)))
    title = style.wrapped(", ".join(factors), 26)
    style.legend_beside(ax, handles, names, title=title)

    labels: list[Label] = []
    for name, levels in factors.items():
        for level, (x, y) in pd.DataFrame(scores).groupby(levels.array, observed=True).mean().iterrows():
            ax.plot(x, y, "P", color=style.INK, markeredgecolor="white", markersize=9)
            text = f"{name} {level}" if factors.shape[1] > 1 or level.isdigit() else level
            labels.append((style.elided(text, 20), x, y, True))
    return labels


def rda_biplot(
    data: Data,
    key: str = "rda",
    *,
    region: int | str | None = None,
    n_cpgs: int = 5,
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a region's samples on its first two axes, with group centroids, continuous terms and the top CpGs.

    With one tested term, the second axis is the first principal component of the residuals. Arrows and CpGs are drawn
    at their correlations with the axes, scaled to the range of the samples.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The ``key_added`` of a result of :func:`~dmrkit.tl.rda_region`.
    region
        A region's id or name; by default the most significant one.
    n_cpgs
        How many of the CpGs that correlate most with the fitted axes to show.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.rda_region(adata, "group", region="chr5:1-100,000")
    >>> ax = dk.pl.rda_biplot(adata)
    """
    adata = modality(data, mod, key)
    result = Result.read(adata, key, "rda_region")
    params = result.params
    check_count("n_cpgs", n_cpgs, 0)
    chosen = _choose(result.regions, region)
    row = result.regions.index.get_loc(chosen)
    fit, scores, names = result.regions.loc[chosen], result.details["scores"][row, :, :2], result.details["axes"][:2]
    samples = result.details["samples"]
    factors = samples.select_dtypes("category")

    ax = style.axes(ax, (7, 5.5))
    ax.axhline(0, color=style.GREYS[1], linewidth=0.6, zorder=0)
    ax.axvline(0, color=style.GREYS[1], linewidth=0.6, zorder=0)
    if factors.shape[1]:
        labels = _draw_groups(ax, data, adata, factors, scores)
    else:
        labels = []
        points = ax.scatter(scores[:, 0], scores[:, 1], s=18, c=samples.iloc[:, 0], cmap="viridis", linewidths=0)
        ax.figure.colorbar(points, ax=ax, label=style.plain(samples.columns[0]), shrink=0.6)

    reach = np.abs(scores).max(axis=0)
    for term, tip in zip(params["terms"], 0.9 * reach * result.details["arrows"][row, :, :2], strict=True):
        if not any(term.startswith(f"{name}[") and ":" not in term.removeprefix(name) for name in factors):
            ax.annotate("", tip, (0, 0), arrowprops={"arrowstyle": "-|>", "color": style.INK, "shrinkA": 0})
            ax.update_datalim([tip])
            labels.append((term, tip[0], tip[1], True))
    loadings = result.details["loadings"]
    top = loadings[(loadings["region"] == chosen) & (loadings["rank"] <= n_cpgs)].sort_values("rank")
    places = reach * top[[f"correlation_{name}" for name in names]].to_numpy()
    ax.plot(*places.T, "x", color=style.INK, markersize=5)
    labels += [(probe, x, y, False) for probe, (x, y) in zip(top["probe_id"], places, strict=True)]

    shares = fit[["eig1", "resid_eig1" if names[1] == "PC1" else "eig2"]] / fit["total_inertia"]
    ax.set_xlabel(f"{names[0]} ({shares.iloc[0]:.1%} of variance)")
    ax.set_ylabel(f"{'Residual PC1' if names[1] == 'PC1' else names[1]} ({shares.iloc[1]:.1%} of variance)")
    ax.margins(0.1)
    summary = (
        f"{fit['name']}, {fit['n_cpgs']:,} probes: R\N{SUPERSCRIPT TWO} = {fit['r2']:.3f}, p = {fit['pvalue']:.2g}"
    )
    style.set_title(ax, params["contrast"], summary)
    label_points(ax, labels)
    return ax
