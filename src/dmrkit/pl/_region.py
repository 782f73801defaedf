"""A stretch of the genome, as a browser shows it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dmrkit._analysis.effects import compares_methylation, probe_effects
from dmrkit._core.container import Data, Samples, build_of, genome_of, modality, placed_var
from dmrkit._core.depth import depth_at, is_sequenced
from dmrkit._core.results import Result
from dmrkit._core.values import Values, is_methylation, read_probes
from dmrkit._design.provenance import current_result
from dmrkit._design.terms import Names, as_list
from dmrkit._genome.coordinates import COLUMNS, RegionLike, canonical, region_text
from dmrkit._genome.links import split_lists
from dmrkit._kernels.jit import Ints
from dmrkit._utils.checks import check_count
from dmrkit.get._tables import on_build, ranked
from dmrkit.io._annotation.genes import features_for_probes, genes_for_probes
from dmrkit.io._summaries import tests_key
from dmrkit.io._table.tables import File, Source
from dmrkit.pl import _style as style
from dmrkit.pl import _tracks as tracks
from dmrkit.pl._expression import draw_expression, nearby_genes
from dmrkit.pl._groups import as_groups, variables_of
from dmrkit.pl._haplotypes import by_level
from dmrkit.pl._stored import extent, window
from dmrkit.pl._tests import headline, stored_tests
from dmrkit.tl._biology.region_genes import Expression

_LEAST_FLANK, _EXPRESSION_HEIGHT = 1000, 1.7


def _within(table: pd.DataFrame, view: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that overlap the view."""
    chromosome, start, end = view.loc[0, COLUMNS]
    same = table["Chromosome"].astype("category").map(canonical).astype("str") == canonical(chromosome)
    return pd.DataFrame(table)[same & (table["Start"] < end) & (table["End"] > start)]


def _genes(var: pd.DataFrame, view: pd.DataFrame, genes: pd.DataFrame | None) -> pd.DataFrame | None:
    """Return the genes in view: as given, or else as far as their probes reach."""
    if genes is None:
        if "gene" not in var:
            return None
        near = _within(var.dropna(subset=COLUMNS), view)
        links = split_lists(near["gene"])
        genes = near[COLUMNS].iloc[links["row"]].assign(gene=links["item"].array, strand="")
    extents = {"gene": "first", "Start": "min", "End": "max", "strand": "first"}
    near = _within(genes, view)
    shown = near.reindex(columns=list(extents)).astype({"Start": float, "End": float, "strand": "str"})
    # One name may have several loci.
    loci = near.get("gene_id", near["gene"]).to_numpy()
    return style.with_symbols(shown.groupby(loci).agg(extents).reset_index(drop=True))


def _islands(
    var: pd.DataFrame, source: File | pd.DataFrame | None, genome: str | None, build: str | None, near: pd.DataFrame
) -> pd.DataFrame | None:
    """Return the islands as given, or else as the manifest names them for the probes that are ``near``."""
    if source is not None:
        return features_for_probes(source, var, build, genome)
    if "island_name" not in var:
        return None
    named = near["island_name"].astype("str").drop_duplicates().str.extract(r"^(\w+):(\d+)-(\d+)$").dropna()
    return named.set_axis(COLUMNS, axis=1).astype({"Start": int, "End": int})


def _expression(data: Data, adata: AnnData, genes: Source | None, genome: str | None) -> Expression | None:
    """Return the expression of a MuData, if it has one other modality whose genes can be placed."""
    others = {name: other for name, other in getattr(data, "mod", {}).items() if not is_methylation(other)}
    placed = [
        name for name, other in others.items() if other is not adata and (genes is not None or "Start" in other.var)
    ]
    return Expression.of(data, adata, placed[0], genes, genome) if len(placed) == 1 else None


def _stack(ax: Axes | None, heights: Sequence[float], below: float) -> list[Axes]:
    """Return Axes that share x, and one of the height ``below`` that does not, in a new figure or for ``ax``."""
    ax = style.axes(ax, (9, sum(heights) + 1.1 + below + 0.6 * bool(below)))
    if (place := ax.get_subplotspec()) is None:
        raise ValueError("The tracks take the place of ax=, so it has to come from subplots.")
    ratios, figure = [*heights, *[below] * bool(below)], ax.figure
    grid = place.subgridspec(len(ratios), 1, height_ratios=ratios, hspace=0.04)
    ax.remove()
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
    genome: str | None = None,
    expression: bool = True,
    alpha: float = 0.05,
    mod: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw a region's samples and group means, its probes' effects and p-values, the hits, genes and islands.

    Means and their 95% intervals are unadjusted. Effects and p-values are those of each probe alone, under the result's
    design. Beyond 400 probes, the means are those of bins, without the samples. In sequencing, means are weighted by
    depth, a sample's point grows with its reads, and a track shows each group's mean depth. Intervals then need four
    samples in each group.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The name of a stored result: its ``key_added``, which by default is usually the tool's name.
    region
        A region's id or name, or a range such as ``"chr17:37,700,000-38,000,000"``; by default the strongest region.
    flank
        How many bases to add on each side. By default none to a range, and to a region half its width or 1,000.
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
    genome
        The build of ``genes`` and ``islands``, unless their file names give it.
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
    places, tests = genome_of(adata), ranked(adata, result, key)
    chosen = window(result, tests, region, places)
    if flank is None:
        flank = max(int(chosen["End"] - chosen["Start"]) // 2, _LEAST_FLANK) if "padj" in chosen else 0
    check_count("flank", flank, 0)
    start, end = max(chosen["Start"] - flank, 0), chosen["End"] + flank
    view = pd.DataFrame({"Chromosome": [chosen["Chromosome"]], "Start": [start], "End": [end]})
    if not len(inside := places.locate(view)[1]):
        raise ValueError(f"No probe is left in {region_text(chosen['Chromosome'], start, end)}.")
    columns = places.columns[inside]
    # A CpG is drawn at its 1-based position, and a tile at its middle.
    x = (places.start[inside] + 1 + places.end[inside]) / 2

    haplotypes = None
    if result.tool == "allele_specific":
        in_region = places.columns[places.locate(extent(chosen))[1]]
        haplotypes, effects = by_level(Samples(data, adata), params, in_region, columns)
    elif compares_methylation(adata, params):
        effects = probe_effects(data, adata, params, columns).filter(regex="^(delta_beta|neg_log10_p)")
    else:
        effects = _stored_effects(adata.varm[key if adata.n_obs else tests_key(adata)], columns)
    if not result.has_regions:
        effects["neg_log10_p"] = result.probes["neg_log10_p"].to_numpy()[columns]
    hits = {name: on_build(ranked(adata, Result.read(adata, name), name, alpha), adata) for name in keys}
    bars = {name: _within(table, view).assign(colour=style.INK) for name, table in hits.items()}
    if (shores := _islands(var, islands, genome, build, var.iloc[columns])) is not None:
        bars["CpG islands"] = _within(shores, view).assign(colour=style.GREEN)
    measured = _expression(data, adata, genes, genome) if expression and compares_methylation(adata, params) else None
    placed = measured.transcripts if measured else None
    placed = placed if genes is None or measured else genes_for_probes(genes, var, build, genome=genome)
    named = _genes(var, view, placed)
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
    top.set_xlim(start - 0.01 * (end - start), end + 0.01 * (end - start))

    linear = params.get("scale") == "linear"
    if adata.n_obs:
        values = Values(adata, params["layer"], params["scale"], adata.obs_names.get_indexer(groups.index))
        betas = pd.DataFrame(read_probes(values, columns).betas.T, groups.index)
        subjects = Samples(data, adata).column(subject) if (subject := params.get("subject")) else None
        depth = None
        if is_sequenced(adata):
            depth = pd.DataFrame(depth_at(adata, columns), adata.obs_names).loc[groups.index]
            tracks.draw_depth(axes["depth"], x, depth, groups, colours)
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
        x, effects["neg_log10_p"], 3 if len(x) > 400 else 12, style.GREYS[0], linewidths=0, rasterized=len(x) > 400
    )
    axes["p"].set(ylabel=style.MINUS_LOG_P, ylim=(0, 1.15 * np.nanmax(effects["neg_log10_p"].to_numpy(), initial=2)))
    tracks.draw_bars(axes["bars"], bars)
    if named is not None and "genes" in axes:
        tracks.draw_genes(axes["genes"], named)
        axes["genes"].set_ylabel("Genes" if placed is not None else "Probes\nof genes", fontsize="small")
    for one in axes.values() if flank else ():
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
