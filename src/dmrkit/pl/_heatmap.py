"""The samples' methylation in a region, or at the best hits, as a heatmap."""

from itertools import cycle
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from scipy.cluster import hierarchy

from dmrkit._core.container import Data, genome_of, modality
from dmrkit._core.group_means import sample_betas
from dmrkit._core.hits import region_members
from dmrkit._core.results import Result
from dmrkit._core.values import Values, read_probes
from dmrkit._design.provenance import current_result, stored_result
from dmrkit._design.terms import Names, as_list
from dmrkit._genome.coordinates import COLUMNS, RegionLike, region_text
from dmrkit._kernels.jit import Ints
from dmrkit._utils.checks import check_between, check_count
from dmrkit.get._tables import ranked
from dmrkit.pl import _style as style
from dmrkit.pl._groups import as_groups, variables_of
from dmrkit.pl._points import count_hits, first_genes
from dmrkit.pl._stored import extent, window
from dmrkit.pl._tests import headline

_MOST_ROWS, _MOST_NAMED, _N_TOP = 5000, 60, 50
# The height of a strip of colours, as a share of the heatmap's.
_STRIP = 0.04
# For further annotations, so that no colour has two meanings.
_MUTED = ("#332288", "#DDCC77", "#882255", "#88CCEE", "#117733", "#CC6677", "#999933", "#AA4499", "#44AA99", "#661100")
_THIRDS = ("#D9DDE1", "#8C959F", "#32383F")


class _Rows(NamedTuple):
    """What is drawn."""

    betas: pd.DataFrame
    """Named rows x samples."""
    caption: str


def _of_region(adata: AnnData, result: Result, key: str, region: int | RegionLike | None, values: Values) -> _Rows:
    genome = genome_of(adata)
    chosen = window(result, ranked(adata, result, key), region, genome)
    columns = genome.columns[genome.locate(extent(chosen))[1]]
    if not 0 < len(columns) <= _MOST_ROWS:
        raise ValueError(f"From 1 to {_MOST_ROWS:,} probes can be drawn, and this region has {len(columns):,}.")
    betas = sample_betas(read_probes(values, columns))[0]
    return _Rows(pd.DataFrame(betas, adata.var_names[columns]), region_text(*chosen[COLUMNS]))


def _region_means(result: Result, ids: pd.Index, values: Values) -> pd.DataFrame:
    """Return regions x samples of mean betas or, in counts, of the methylated reads over all reads."""
    row, column = region_members(result)
    row = ids.get_indexer(result.regions.index)[row]
    betas, depth = sample_betas(read_probes(values, column[row >= 0]))
    weights = np.where(np.isnan(betas), 0, 1 if depth is None else depth)
    sums, totals = (pd.DataFrame(table).groupby(row[row >= 0]).sum() for table in (betas * weights, weights))
    return (sums / totals).reindex(range(len(ids)))


def _of_best(adata: AnnData, result: Result, key: str, n_top: int, alpha: float, values: Values) -> _Rows:
    if "padj" not in result.tests or not len(tests := result.tests.dropna(subset="padj")):
        raise ValueError(f"{key!r} has no tests, so there are no best ones to draw.")
    hit = (tests["padj"] < alpha).to_numpy()
    tests = tests[hit] if hit.any() else tests
    best = tests.iloc[np.lexsort((-tests["statistic"].abs(), -tests["neg_log10_p"]))[:n_top]]
    if result.has_regions:
        betas = _region_means(result, best.index, values)
        names = list(map(region_text, *(best[name] for name in COLUMNS)))
    else:
        betas = pd.DataFrame(sample_betas(read_probes(values, adata.var_names.get_indexer(best.index)))[0])
        names = list(best.index)
    names = [f"{name} {gene}".strip() for name, gene in zip(names, first_genes(adata, result, best), strict=True)]
    unit = "regions" if result.has_regions else "CpGs"
    caption = f"The best {len(best):,} of {count_hits(hit)}" if hit.any() else f"No hits; the best {len(best):,} {unit}"
    betas = betas.set_axis(names)
    return _Rows(betas.iloc[_clustered(betas.sub(betas.mean(axis=1), axis=0))], caption)


def _clustered(centred: pd.DataFrame) -> Ints:
    """Return an order of the rows in which those that are alike stand together."""
    if len(centred) < 2:
        return np.arange(len(centred))
    return hierarchy.leaves_list(hierarchy.linkage(centred.fillna(0), "ward"))


def _annotate(ax: Axes, strips: list[tuple[pd.Series, dict[str, str]]], order: pd.Index) -> None:
    """Draw a strip of colours below the samples for each variable, and one legend for all."""
    below = style.axes(ax.inset_axes((0, -0.01 - _STRIP * len(strips), 1, _STRIP * len(strips))), (0, 0))
    pixels = [[to_rgb(colours.get(level, "white")) for level in groups.reindex(order)] for groups, colours in strips]
    below.imshow(np.array(pixels), aspect="auto", interpolation="none")
    below.set_yticks(range(len(strips)), [style.plain(style.elided(groups.name, 24)) for groups, _ in strips], size=7)
    below.set_xticks([])
    below.tick_params(length=0)
    below.spines[:].set_visible(False)

    handles, names = [], []
    for groups, colours in strips:
        sizes = groups.reindex(order).value_counts()
        handles += [Patch(visible=False), *(Patch(color=colour) for colour in colours.values())]
        names += [style.plain(style.elided(groups.name, 20))]
        names += [f"{style.group_name(level, 18)} ({sizes[level]})" for level in colours]
    style.legend_beside(ax, handles, names, handlelength=1)


def heatmap(
    data: Data,
    key: str,
    region: int | RegionLike | None = None,
    *,
    n_top: int | None = None,
    center: bool = False,
    groupby: str | None = None,
    annotations: Names = (),
    cluster: bool = False,
    alpha: float = 0.05,
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the best hits x samples, or a region's CpGs x samples, above strips of the samples' annotation.

    Hits that are alike stand together, and a region's CpGs are in genome order. Missing values are grey.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The name of a stored result: its ``key_added``, which by default is usually the tool's name.
    region
        A region's id or name, or a range such as ``"chr17:37,700,000-38,000,000"``. By default the strongest region
        or, for a result of single probes, the best 50 hits.
    n_top
        Draw so many of the best hits, in place of one region. A row is then a CpG, or a region's mean.
    center
        Subtract each CpG's mean, so that small changes show beside the large differences between CpGs.
    groupby
        The ``obs`` column to group the samples by; by default the tested one, or the combinations of several, as in an
        interaction. A continuous variable is cut into tertiles.
    annotations
        More ``obs`` columns to show below the samples.
    cluster
        Order the samples by Ward's clustering of the rows that are drawn, and not by group and mean. Hits were chosen
        to tell the groups apart, so that they do is no confirmation.
    alpha
        A hit has a ``padj`` below this. If there is none, the best tests are drawn.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.scan(adata, "group")
    >>> ax = dk.pl.heatmap(adata, "scan", center=True)
    >>> dk.tl.ewas(adata, "group")
    >>> ax = dk.pl.heatmap(adata, "ewas", annotations=["sex", "age"])
    """
    adata = modality(data, mod, key)
    params = current_result(data, adata, key).params
    result = stored_result(adata, key)
    if not adata.n_obs:
        raise ValueError("A heatmap needs samples, and summary statistics have none.")
    if region is not None and n_top is not None:
        raise ValueError("Pass either region= or n_top=.")
    check_count("n_top", _N_TOP if n_top is None else n_top, 1)
    check_between("n_top", n_top or 1, 1, _MOST_ROWS)
    groups, colours = as_groups(data, adata, variables_of(data, adata, params, groupby))
    strips, muted = [(groups, colours)], cycle(_MUTED)
    for name in as_list(annotations):
        column = variables_of(data, adata, params, name)
        levels, own = as_groups(data, adata, column)
        if not any(f"{name}_colors" in holder.uns for holder in (data, adata)):
            own = dict(zip(own, muted if column[name].dtype == "category" else _THIRDS, strict=False))
        strips.append((levels, own))

    values = Values(adata, params["layer"], params["scale"], adata.obs_names.get_indexer(groups.index))
    if region is None and (n_top is not None or not result.has_regions):
        betas, caption = _of_best(adata, result, key, n_top or _N_TOP, alpha, values)
    else:
        betas, caption = _of_region(adata, result, key, region, values)
    away = betas.sub(betas.mean(axis=1), axis=0)
    order = _clustered(away.T) if cluster else np.lexsort((away.mean(), groups.cat.codes))
    shown = (away if center else betas).to_numpy()[:, order]

    ax = style.axes(ax, (8, float(np.clip(2.4 + 0.115 * len(shown), 4, 9))))
    name, limit = "Value" if values.scale == "linear" else "Beta", np.quantile(away.abs().fillna(0), 0.99) or 1
    low, high = (-limit, limit) if center else (None, None) if values.scale == "linear" else (0, 1)
    image = ax.imshow(
        shown, "RdBu_r" if center else "viridis", aspect="auto", interpolation="none", vmin=low, vmax=high
    )
    ax.set_facecolor(style.GREYS[1])
    label = f"{name} minus the row's mean" if center else name
    ends = "both" if center else "neither"
    ax.figure.colorbar(image, ax=ax, label=label, location="bottom", shrink=0.6, aspect=30, pad=0.02, extend=ends)
    if not cluster:
        edges = np.flatnonzero(np.diff(groups.cat.codes.to_numpy()[order])) + 0.5
        ax.vlines(edges, -0.5, len(shown) - 0.5, color="white", linewidth=2)
    ticks = np.arange(0, len(shown), -(-len(shown) // _MOST_NAMED))
    ax.set_yticks(ticks, [style.plain(style.elided(row, 40)) for row in betas.index[ticks]], fontsize=7)
    ax.set_xticks([])
    ax.spines[:].set_visible(False)
    _annotate(ax, strips, groups.index[order])
    style.set_title(ax, *[headline(params)] * ("contrast" in params), caption)
    return ax
