"""The correlation of neighbouring probes, and the blocks that it makes."""

from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmrkit._core.container import Data, genome_of, modality
from dmrkit._core.values import Values, read_probes
from dmrkit._design.provenance import current_result
from dmrkit._genome.coordinates import RegionLike, region_text
from dmrkit._kernels.runs import bounds_of
from dmrkit._utils.checks import check_count
from dmrkit.get._tables import ranked
from dmrkit.pl import _style as style
from dmrkit.pl._stored import extent, window

_MOST_PROBES, _MOST_NAMED, _FLANK = 1000, 45, 8


def block_heatmap(
    data: Data,
    key: str = "blocks",
    region: int | RegionLike | None = None,
    *,
    flank: int | None = None,
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the Pearson correlations of consecutive probes' betas, with a frame around each block or region.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The ``key_added`` of :func:`~dmrkit.tl.segment_blocks`, or of any tool that finds regions.
    region
        A region's id, or a range such as ``"chr1:900,000-920,000"``; by default the strongest region or largest block.
    flank
        How many probes to add on each side; by default eight to a region, and none to a range.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.segment_blocks(adata)
    >>> ax = dk.pl.block_heatmap(adata)
    """
    adata = modality(data, mod, key)
    result, genome = current_result(data, adata, key), genome_of(adata)
    if not result.has_regions or not adata.n_obs:
        raise ValueError(f"This plot needs samples and a result with regions, which {key!r} does not have.")
    tests, params = ranked(adata, result, key), result.params
    tests = tests if "padj" in tests else tests.sort_values("n_cpgs", ascending=False, kind="stable")
    chosen = window(result, tests, region, genome)
    flank = _FLANK * ("n_cpgs" in chosen) if flank is None else flank
    check_count("flank", flank, 0)
    inside = genome.locate(extent(chosen))[1]
    if not 0 < len(inside) + 2 * flank * bool(len(inside)) <= _MOST_PROBES:
        raise ValueError(f"From 1 to {_MOST_PROBES:,} probes can be drawn, and this region has {len(inside):,}.")
    shown = np.arange(max(inside[0] - flank, 0), min(inside[-1] + flank + 1, len(genome.columns)))
    shown = shown[genome.chromosome.codes[shown] == genome.chromosome.codes[inside[0]]]
    columns, values = genome.columns[shown], Values(adata, params["layer"], params["scale"], np.arange(adata.n_obs))
    correlation = pd.DataFrame(read_probes(values, columns).betas.T).corr(min_periods=3)

    ax = style.axes(ax, (6.4, 5.6))
    image = ax.imshow(correlation, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="Correlation", shrink=0.6, ticks=[-1, -0.5, 0, 0.5, 1])
    ids = result.probes["region"].iloc[columns].fillna(-1).to_numpy(np.int64)
    bounds = bounds_of(np.diff(ids) == 0)
    for first, last in pairwise(bounds):
        if ids[first] >= 0 and last > first + 1:
            x, y = np.array([[first, last, last, first, first], [first, first, last, last, first]]) - 0.5
            ax.plot(x, y, color=style.INK, linewidth=1.4)
    ticks = np.arange(0, len(shown), -(-len(shown) // _MOST_NAMED))
    ax.set_yticks(ticks, [style.wrapped(name, 24) for name in adata.var_names[columns[ticks]]], fontsize=6)
    ax.set_xticks(ticks, [f"{end:,}" for end in genome.end[shown[ticks]]], fontsize=6, rotation=90)
    ax.spines[:].set_visible(False)
    ax.set_xlabel("Position")
    place = region_text(chosen["Chromosome"], genome.start[shown[0]], genome.end[shown[-1]])
    style.set_title(ax, place, f"{len(shown):,} probes; frames from {params['tool']}")
    return ax
