"""The samples' methylation in a region, as a heatmap."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmrkit._core.container import Data, genome_of, modality
from dmrkit._core.values import Values, read_probes
from dmrkit._design.provenance import current_result
from dmrkit._genome.coordinates import COLUMNS, RegionLike, region_text
from dmrkit._kernels.runs import bounds_from_sizes
from dmrkit.get._tables import ranked
from dmrkit.pl import _style as style
from dmrkit.pl._groups import as_groups, variables_of
from dmrkit.pl._stored import extent, window
from dmrkit.pl._tests import headline

_MOST_PROBES, _MOST_NAMED = 5000, 40


def heatmap(
    data: Data,
    key: str,
    region: int | RegionLike | None = None,
    *,
    center: bool = False,
    groupby: str | None = None,
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a region's CpGs x samples, with the samples in groups and sorted by their mean.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The name of a stored result: its ``key_added``, which by default is usually the tool's name.
    region
        A region's id or name, or a range such as ``"chr17:37,700,000-38,000,000"``; by default the strongest region.
    center
        Subtract each CpG's mean, so that small changes show beside the large differences between CpGs.
    groupby
        The ``obs`` column to group the samples by; by default the tested one, or the combinations of several, as in an
        interaction. A continuous variable is cut into tertiles.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.scan(adata, "group")
    >>> ax = dk.pl.heatmap(adata, "scan", center=True)
    """
    adata = modality(data, mod, key)
    result, genome = current_result(data, adata, key), genome_of(adata)
    if not adata.n_obs:
        raise ValueError("A heatmap needs samples, and summary statistics have none.")
    params, chosen = result.params, window(result, ranked(adata, result, key), region, genome)
    inside = genome.locate(extent(chosen))[1]
    if not 0 < len(inside) <= _MOST_PROBES:
        raise ValueError(f"From 1 to {_MOST_PROBES:,} probes can be drawn, and this region has {len(inside):,}.")
    groups, colours = as_groups(data, adata, variables_of(data, adata, params, groupby))
    values = Values(adata, params["layer"], params["scale"], adata.obs_names.get_indexer(groups.index))
    betas = pd.DataFrame(read_probes(values, genome.columns[inside]).betas)
    away = betas.sub(betas.mean(axis=1), axis=0)
    shown = (away if center else betas).to_numpy()[:, np.lexsort((away.mean(), groups.cat.codes))]

    ax = style.axes(ax, (8, float(np.clip(2 + 0.13 * len(inside), 3, 7))))
    name, limit = "Value" if values.scale == "linear" else "Beta", np.quantile(away.abs().fillna(0), 0.99) or 1
    low, high = (-limit, limit) if center else (None, None) if values.scale == "linear" else (0, 1)
    image = ax.imshow(
        shown, "RdBu_r" if center else "viridis", aspect="auto", interpolation="none", vmin=low, vmax=high
    )
    ax.set_facecolor(style.GREYS[1])
    label = f"{name} minus the CpG's mean" if center else name
    ax.figure.colorbar(image, ax=ax, label=label, shrink=0.8, extend="both" if center else "neither")
    sizes = groups.value_counts(sort=False)
    edges = bounds_from_sizes(sizes.to_numpy()) - 0.5
    for colour, left, right in zip(colours.values(), edges, edges[1:], strict=False):
        ax.axvspan(left, right, -0.035, -0.01, color=colour, linewidth=0, clip_on=False)
    ax.vlines(edges[1:-1], -0.5, len(inside) - 0.5, color="white", linewidth=2)
    names = [f"{style.wrapped(level, 18)}\n({size})" for level, size in sizes.items()]
    ax.set_xticks((edges[1:] + edges[:-1]) / 2, names, fontsize="small")
    ticks = np.arange(0, len(inside), -(-len(inside) // _MOST_NAMED))
    ax.set_yticks(ticks, [style.plain(probe) for probe in adata.var_names[genome.columns[inside[ticks]]]], fontsize=7)
    ax.tick_params(axis="x", length=0, pad=12)
    ax.spines[:].set_visible(False)
    ax.set_xlabel(style.plain(groups.name))
    style.set_title(ax, *[headline(params)] * ("contrast" in params), region_text(*chosen[COLUMNS]))
    return ax
