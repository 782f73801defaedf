"""A stretch of the genome, as a browser shows it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dmrkit._analysis.effects import compares_methylation, probe_effects
from dmrkit._core.container import Data, Samples, build_of, modality, placed_var
from dmrkit._core.depth import depth_at, is_sequenced
from dmrkit._core.group_means import sample_betas
from dmrkit._core.results import Result
from dmrkit._core.values import Values, read_probes
from dmrkit._design.provenance import current_result
from dmrkit._design.terms import Names, as_list
from dmrkit._genome.coordinates import COLUMNS, RegionLike, region_text
from dmrkit._kernels.jit import Ints
from dmrkit.io._annotation.genes import features_for_probes, genes_for_probes
from dmrkit.io._summaries import tests_key
from dmrkit.io._table.tables import File, Source
from dmrkit.pl import _style as style
from dmrkit.pl import _tracks as tracks
from dmrkit.pl._expression import draw_expression, nearby_genes, placed_expression
from dmrkit.pl._groups import as_groups, variables_of
from dmrkit.pl._haplotypes import by_level
from dmrkit.pl._stored import extent
from dmrkit.pl._stretch import Stretch
from dmrkit.pl._tests import headline, stored_tests
from dmrkit.tl._biology.annotate import Features

_EXPRESSION_HEIGHT = 1.7


def _stack(ax: Axes | None, heights: Sequence[float], below: float) -> list[Axes]:
    """Return Axes that share x, and one of the height ``below`` that does not, in a new figure or for ``ax``."""
    ax = style.axes(ax, (9, sum(heights) + 1.1 + below + 0.6 * bool(below)))
    ratios, figure = [*heights, *[below] * bool(below)], ax.figure
    grid = style.split(ax, len(ratios), 1, height_ratios=ratios, hspace=0.04)
    stacked = [style.axes(figure.add_subplot(grid[row]), (0, 0)) for row in range(len(ratios))]
    for track in stacked[: len(heights) - 1]:
        track.sharex(stacked[len(heights) - 1])
        track.tick_params(labelbottom=False)
    return stacked


def region(
    data: Data,
    key: str,
    region: int | RegionLike | None = None,
    *,
    flank: int | None = None,
    others: Names = (),
    groupby: str | None = None,
    genes: Source | None = None,
    islands: File | pd.DataFrame | None = None,
    features: Features | Mapping[str, Features] | None = None,
    genome: str | None = None,
    expression: bool = True,
    alpha: float = 0.05,
    mod: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw a region's samples and group means, its probes' effects and p-values, the hits, genes and islands.

    Means and their 95% intervals are unadjusted. Effects and p-values are those of each probe alone, under the result's
    design. For a result of single probes the p-values are its own. For one of regions they are by least squares,
    without moderation, and so larger in a small study.

    For counts, and for more than 60 probes, each sample is smoothed with a Gaussian kernel before the means are taken,
    and the intervals are bands. Beyond 400 probes, the samples' points are left out. In sequencing, means are weighted
    by depth, a sample's point grows with its reads, and a track shows each group's mean depth. Bands then need
    three samples in each group.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The name of a stored result: its ``key_added``, which by default is usually the tool's name.
    region
        A region's id or name, or a range such as ``"chr17:37,700,000-38,000,000"``; by default the strongest region.
    flank
        How many bases to add on each side. By default none to a range. A region gets the probes within half its
        width or 1,000 bases, and the axis ends at the last of them.
    others
        More results whose hits to show.
    groupby
        The ``obs`` column to group the samples by; by default the tested one, or the combinations of several, as in an
        interaction. A continuous variable is cut into tertiles.
    genes
        Genes as for :func:`~dmrkit.tl.annotate`. By default those of a MuData's expression, or else each gene of
        ``var["gene"]``, from its first probe to its last. A gene's transcripts are drawn as one.
    islands
        CpG islands, as a BED file or a PyRanges; by default those that ``var["island_name"]`` names.
    features
        Your own features, such as enhancers, as a BED file or a PyRanges. A dict of them names a track for each.
    genome
        The build of ``genes``, ``islands`` and ``features``, unless their file names give it.
    expression
        With a MuData, add the expression of the five closest genes within 100 kb, tested as in
        :func:`dmrkit.get.genes`.
    alpha
        A hit has a ``padj`` below this.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        A subplot to replace with the tracks; by default they get a new figure.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.scan(adata, "group")
    >>> figure = dk.pl.region(adata, "scan")  # the most significant region
    >>> figure.savefig("region.pdf")
    """
    adata, keys = modality(data, mod, key), dict.fromkeys([key, *as_list(others)])
    for name in keys:
        current_result(data, adata, name)
    result = stored_tests(adata, key, alpha)
    params, var, build = result.params, placed_var(adata), build_of(adata)
    stretch = Stretch.of(adata, result, key, region, flank)
    chosen, columns, x = stretch.chosen, stretch.columns, stretch.x

    haplotypes = None
    if result.tool == "allele_specific":
        haplotypes, effects = by_level(Samples(data, adata), params, stretch.in_region, columns)
    elif compares_methylation(adata, params):
        effects = probe_effects(data, adata, params, columns).filter(regex="^(delta_beta|neg_log10_p)")
    else:
        effects = _stored_effects(adata.varm[key if adata.n_obs else tests_key(adata)], columns)
    if not result.has_regions:
        effects["neg_log10_p"] = result.probes["neg_log10_p"].to_numpy()[columns]
    bars = {name: stretch.hits(Result.read(adata, name), alpha).assign(colour=style.INK) for name in keys}
    shores = stretch.islands() if islands is None else features_for_probes(islands, var, build, genome)
    if shores is not None:
        bars["CpG islands"] = stretch.within(shores).assign(colour=style.GREEN)
    for name, source in (features if isinstance(features, Mapping) else {"Features": features}).items():
        if source is not None:
            own = features_for_probes(source, var, build, genome, "features")
            bars[str(name)] = stretch.within(own).assign(colour=style.PALETTE[3])
    measured = (
        placed_expression(data, adata, genes, genome) if expression and compares_methylation(adata, params) else None
    )
    placed = measured.transcripts if measured else None
    placed = placed if genes is None or measured else genes_for_probes(genes, var, build, genome=genome)
    named = stretch.genes(placed)
    expressed = nearby_genes(data, adata, params, measured, extent(chosen)) if measured else pd.DataFrame()
    heights = {"samples": 2.6 * bool(adata.n_obs), "depth": 0.7 * is_sequenced(adata)}
    heights |= {"effects": 1.0 * (effects.shape[1] > 1), "p": 1.0}
    heights |= {
        "bars": 0.1 + 0.2 * len(bars),
        "genes": 0 if named is None or named.empty else 0.5 + 0.4 * (len(named) > 3),
    }
    heights = {name: height for name, height in heights.items() if height}
    colours: dict[str, str] = {}
    if adata.n_obs:
        variables = variables_of(data, adata, params, groupby) if groupby or haplotypes is None else haplotypes
        groups, colours = as_groups(data, adata, variables)
    stacked = _stack(ax, list(heights.values()), _EXPRESSION_HEIGHT * (not expressed.empty))
    axes = dict(zip(heights, stacked, strict=False))
    if measured and not expressed.empty:
        draw_expression(stacked[-1], measured, expressed, groups, colours)
    top, *_, bottom = axes.values()
    top.set_xlim(stretch.limits)

    linear = params.get("scale") == "linear"
    if adata.n_obs:
        values = Values(adata, params["layer"], params["scale"], adata.obs_names.get_indexer(groups.index))
        betas, depth = sample_betas(read_probes(values, columns))
        subjects = Samples(data, adata).column(subject) if (subject := params.get("subject")) else None
        depth = None if depth is None else np.nan_to_num(depth)
        if is_sequenced(adata):
            tracks.draw_depth(axes["depth"], x, depth_at(adata, columns)[values.rows].T, groups, colours)
        tracks.draw_samples(top, x, betas, groups, colours, subjects, depth)
        top.set_ylabel("Value" if linear else "Beta")
    if "effects" in axes:
        tracks.draw_effects(
            axes["effects"],
            x,
            effects.drop(columns="neg_log10_p").rename(columns=lambda name: name.removeprefix("delta_beta_")),
            colours,
        )
        axes["effects"].set_ylabel(
            str(params.get("effect", "")).replace(" ", "\n", 1)
            if "n_events" in params
            else "Estimate"
            if linear or "estimate" in effects
            else "Change\nin beta"
        )
    axes["p"].scatter(
        x,
        effects["neg_log10_p"],
        3 if len(x) > 400 else 12,
        style.GREYS[0],
        linewidths=0,
        rasterized=len(x) > style.MOST_VECTOR_POINTS,
    )
    axes["p"].set(ylabel=style.MINUS_LOG_P, ylim=(0, 1.15 * np.nanmax(effects["neg_log10_p"].to_numpy(), initial=2)))
    tracks.draw_bars(axes["bars"], bars)
    if named is not None and "genes" in axes:
        tracks.draw_genes(axes["genes"], named)
        axes["genes"].set_ylabel("Genes" if placed is not None else "Probes\nof genes", fontsize="small")
    for one in axes.values() if stretch.end > chosen["End"] else ():
        one.axvspan(chosen["Start"], chosen["End"], color=style.GREYS[1], alpha=0.2, linewidth=0, zorder=0)
    tracks.position_axis(bottom, chosen["Chromosome"], build)
    place = chosen["name"] if "name" in chosen else region_text(*chosen[COLUMNS])
    style.set_title(
        top, headline(params), place + (f", padj = {chosen['padj']:.2g}" if pd.notna(chosen.get("padj")) else "")
    )
    figure = top.get_figure(root=True)
    assert figure is not None
    figure.align_ylabels(stacked)
    return style.shown_once(figure)


def _stored_effects(tests: Any, columns: Ints) -> pd.DataFrame:
    """Return the stored p-values, after the changes in beta or else the estimates, if there are any."""
    table = pd.DataFrame(tests).iloc[columns].reset_index(drop=True)
    known = [name for name in ("delta_beta", "estimate") if name in table and table[name].notna().any()]
    return table[[*known[:1], "neg_log10_p"]]
