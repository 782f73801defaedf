"""The tracks of a genome browser, each drawn on Axes whose x is the position in bases."""

from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.lines import Line2D
from matplotlib.text import Annotation, Text

from dmrkit._kernels.jit import Floats
from dmrkit.pl import _style as style
from dmrkit.pl._curves import MOST_UNSMOOTHED, Grouping, Smoother, group_curves
from dmrkit.pl._fitting import BeforeDrawing

# With more probes than this, the samples' own points are left out.
_MOST_PROBES = 400
# The intervals of fewer sequenced samples would fill the track.
_FEWEST_SEQUENCED = 3
# The height of a gene and its name, in inches.
_LANE = 0.18


def position_axis(ax: Axes, chromosome: object, build: str | None) -> None:
    """Label x in a unit that suits its range."""
    unit, size = (
        ("Mb", 1e6) if np.ptp(ax.get_xlim()) > 200_000 else ("kb", 1e3) if np.ptp(ax.get_xlim()) > 3000 else ("bp", 1)
    )
    ax.xaxis.set_major_formatter(lambda position, _: f"{position / size:,.10g}")
    ax.locator_params(axis="x", nbins=6)
    name = f"chromosome {chromosome}" if len(str(chromosome)) <= 2 else chromosome
    ax.set_xlabel(style.plain(f"Position on {name} ({f'{build}, ' if build else ''}{unit})"))


def _nudges(ax: Axes, n_places: int, n_groups: int) -> Floats:
    """Side by side, the groups do not hide each other."""
    return (np.arange(n_groups) - (n_groups - 1) / 2) * np.ptp(ax.get_xlim()) * min(0.03, 0.12 / n_places / n_groups)


def _broken(smoother: Smoother, values: Floats) -> Floats:
    return np.insert(values.astype(float), smoother.breaks, np.nan)


def draw_samples(
    ax: Axes,
    x: Floats,
    betas: Floats,
    groups: pd.Series,
    colours: dict[str, str],
    subjects: pd.Series | None,
    depth: Floats | None,
) -> None:
    """Draw probes x samples, and each group's mean with its 95% interval, in which a subject counts once."""
    smoother = Smoother.of(x, counts=depth is not None)
    smooth = smoother.kernel is not None
    curves = group_curves(smoother, betas, depth, Grouping.of(groups, subjects))
    intervals = depth is None or int(groups.value_counts().min()) >= _FEWEST_SEQUENCED
    sizes = np.full(betas.shape, 7.0) if depth is None else (7 * depth / np.median(depth[depth > 0])).clip(1, 40)
    faint = float(np.clip(12 / np.sqrt(betas.size), 0.06, 0.5)) / (1 + smooth)
    nudges = _nudges(ax, len(x), len(colours)) * (not smooth)
    for (level, colour), nudge, mean, margin in zip(colours.items(), nudges, curves.mean, curves.margin, strict=True):
        own = (groups == level).to_numpy()
        if len(x) <= _MOST_PROBES:
            points = np.repeat(x + nudge, own.sum()), betas[:, own].ravel(), sizes[:, own].ravel()
            ax.scatter(*points, colour, alpha=faint, linewidths=0, rasterized=betas.size > style.MOST_VECTOR_POINTS)
        name = f"{style.group_name(level, 24)} ({own.sum()})"
        along, line, band = (_broken(smoother, values) for values in (smoother.x + nudge, mean, margin))
        # Without a marker, a site that no line reaches would not show.
        look: dict[str, Any] = {"markersize": 2.5} if smooth else {"markersize": 5, "markeredgecolor": "white"}
        ax.plot(
            along,
            line,
            "o-",
            color=colour,
            linewidth=1.4,
            markeredgewidth=0.6 * (not smooth),
            label=name,
            zorder=4,
            **look,
        )
        if intervals and smooth:
            ax.fill_between(along, line - band, line + band, color=colour, alpha=0.2, linewidth=0, zorder=3)
        elif intervals:
            ax.vlines(x + nudge, mean - margin, mean + margin, color=colour, linewidth=1.6, zorder=3)
    if np.nanmin(betas, initial=0) >= 0 and np.nanmax(betas, initial=1) <= 1:
        ax.set_ylim(*np.clip(ax.get_ylim(), -0.03, 1.03))
    title = f"{style.wrapped(groups.name, 22)}\n{'smoothed ' * smooth}mean{', 95% CI' * intervals}"
    title += "" if depth is None else ",\nweighted by reads"
    style.legend_beside(ax, title=title, alignment="left")


def draw_depth(ax: Axes, x: Floats, depth: Floats, groups: pd.Series, colours: dict[str, str]) -> None:
    """Draw each group's mean number of reads."""
    smoother = Smoother.of(x, counts=True)
    means = group_curves(smoother, depth, None, Grouping.of(groups, None)).mean
    for colour, mean in zip(colours.values(), means, strict=True):
        ax.plot(
            _broken(smoother, smoother.x), _broken(smoother, mean), "o-", color=colour, linewidth=0.9, markersize=1.5
        )
    ax.set(ylabel="Mean\nreads", ylim=(0, None))


def _term_colours(terms: pd.Index, colours: dict[str, str]) -> list[str]:
    """Return the colours of terms such as ``visit[day2]``: those of their levels, or else ones that no level has."""
    if not 1 < len(terms) <= 3:
        return [style.INK]
    of_levels = [colour for term in terms for level, colour in colours.items() if _names_level(term, level)]
    if len(of_levels) == len(terms):
        return of_levels
    return [colour for colour in style.PALETTE if colour not in colours.values()] or [style.INK]


def _names_level(term: str, level: str) -> bool:
    # Stored names have no slashes.
    return term.partition("[")[2] == level.replace("/", "_") + "]"


def draw_effects(ax: Axes, x: Floats, effects: pd.DataFrame, colours: dict[str, str]) -> None:
    """Draw each probe's effect as a stem, or as a dot for each term. Many get a curve. A level keeps its colour."""
    ax.axhline(0, color=style.GREYS[1], linewidth=0.6)
    many = len(x) > MOST_UNSMOOTHED
    smoother = Smoother.of(x, counts=False)
    for (term, effect), colour in zip(effects.items(), cycle(_term_colours(effects.columns, colours))):
        name = style.plain(style.elided(term, 26))
        if many:
            ax.scatter(x, effect, 3, colour, alpha=0.3, linewidths=0, rasterized=len(x) > style.MOST_VECTOR_POINTS)
            curve = smoother.apply(effect.to_numpy(float)[:, None])[0][:, 0]
            ax.plot(_broken(smoother, smoother.x), _broken(smoother, curve), color=colour, linewidth=1.2, label=name)
            continue
        if effects.shape[1] == 1:
            ax.vlines(x, 0, effect, color=style.GREYS[0], linewidth=0.8)
        ax.scatter(x, effect, 10, colour, linewidths=0, label=name, zorder=3)
    if 1 < effects.shape[1] <= 3:
        style.legend_beside(ax, fontsize="x-small")


def draw_bars(ax: Axes, rows: dict[str, pd.DataFrame]) -> None:
    """Draw a row of intervals for each name, in each interval's ``colour``."""
    for row, table in enumerate(rows.values()):
        spans = list(zip(table["Start"], table["End"] - table["Start"], strict=True))
        ax.broken_barh(spans, (row - 0.3, 0.6), color=list(table["colour"]), linewidth=1.2)
    ax.set_yticks(range(len(rows)), [style.wrapped(name, 16) for name in rows], fontsize="small")
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)


def _pack_genes(ax: Axes, genes: list[tuple[Line2D, Annotation]], renderer: RendererBase) -> None:
    """Put each gene into the first lane that has room for it and its name. One that fits none loses its name."""
    low, high = ax.get_xlim()
    n_lanes = max(int(ax.bbox.height / (_LANE * ax.figure.dpi)), 1)
    lanes: list[list[tuple[float, float]]] = [[] for _ in range(n_lanes)]
    for line, name in genes:
        name.set_visible(True)
        start, end = np.asarray(line.get_xdata())
        half = (Text.get_window_extent(name, renderer).width / 2 + 3) * (high - low) / ax.bbox.width
        middle = float(np.clip((start + end) / 2, low + half, high - half))
        left, right = min(start, middle - half), max(end, middle + half)
        free = (i for i, taken in enumerate(lanes) if all(right < a or b < left for a, b in taken))
        lane = next(free, None)
        name.set_visible(lane is not None)
        height = 0.02 if lane is None else 1 - (lane + 0.85) / len(lanes)
        line.set_ydata([height, height])
        name.xy = middle, height
        if lane is not None:
            lanes[lane].append((left, right))


def draw_genes(ax: Axes, genes: pd.DataFrame) -> None:
    """Draw genes, the longest first. One that lies beside the view is named at its edge, with its distance."""
    low, high = ax.get_xlim()
    arrows = {"+": "{} \N{RIGHTWARDS ARROW}", "-": "\N{LEFTWARDS ARROW} {}"}
    drawn = []
    for gene in genes.iloc[np.argsort(genes["Start"] - genes["End"], kind="stable")].itertuples():
        name = arrows.get(gene.strand, "{}").format(gene.gene[:20])
        if (distance := max(gene.Start - high, low - gene.End)) > 0:
            name += f" ({distance:,.0f} bp away)"
        ends = np.clip([gene.Start, gene.End], low, high)
        (line,) = ax.plot(ends, [0, 0], "s-", color=style.INK, linewidth=2.5, markersize=1.5)
        look: dict[str, Any] = {"ha": "center", "size": 7, "style": "italic", "in_layout": False}
        drawn.append(
            (line, ax.annotate(style.plain(name), (ends.mean(), 0), (0, 3), textcoords="offset points", **look))
        )
    ax.add_artist(BeforeDrawing(partial(_pack_genes, ax, drawn)))
    ax.set(yticks=[], ylim=(0, 1))
    ax.spines["left"].set_visible(False)
