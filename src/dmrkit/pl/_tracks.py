"""The tracks of a genome browser, each drawn on Axes whose x is the position in bases."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmrkit._inference.tails import t_critical
from dmrkit._kernels.jit import Floats, Ints
from dmrkit.pl import _style as style

# With more probes than this, samples are left out and means are those of bins.
_MOST_PROBES, _N_BINS = 400, 120
# A line is not drawn across a gap of more than this share of the window.
_WIDEST_LINK = 0.15
# The intervals of fewer sequenced samples would fill the track.
_FEWEST_SEQUENCED = 4
_MOST_LANES = 4
# In inches: the width of a letter of a gene's name, and what the labels and the legend leave of a track's place.
_LETTER, _MARGINS = 0.07, 1.3


def position_axis(ax: Axes, chromosome: object, build: str | None) -> None:
    """Label x in a unit that suits its range."""
    unit, size = (
        ("Mb", 1e6) if np.ptp(ax.get_xlim()) > 200_000 else ("kb", 1e3) if np.ptp(ax.get_xlim()) > 3000 else ("bp", 1)
    )
    ax.xaxis.set_major_formatter(lambda position, _: f"{position / size:,.10g}")
    ax.locator_params(axis="x", nbins=6)
    name = f"chromosome {chromosome}" if len(str(chromosome)) <= 2 else chromosome
    ax.set_xlabel(style.plain(f"Position on {name} ({f'{build}, ' if build else ''}{unit})"))


def _bins(ax: Axes, x: Floats) -> tuple[Ints, Floats]:
    """Return each probe's bin, which among few probes is its own, and where the bins lie."""
    low, high = ax.get_xlim()
    bins = ((x - low) / (high - low) * _N_BINS).astype(int) if len(x) > _MOST_PROBES else np.arange(len(x))
    return bins, pd.Series(x).groupby(bins).mean().to_numpy()


def _nudges(ax: Axes, n_places: int, n_groups: int) -> Floats:
    """Side by side, the groups do not hide each other."""
    return (np.arange(n_groups) - (n_groups - 1) / 2) * np.ptp(ax.get_xlim()) * min(0.03, 0.12 / n_places / n_groups)


def _breaks(ax: Axes, x: Floats) -> Ints:
    return np.flatnonzero(np.diff(x) > _WIDEST_LINK * np.ptp(ax.get_xlim())) + 1


def _pool(values: pd.DataFrame, weights: pd.DataFrame, by: Ints | pd.Series) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the weighted means of groups of rows, and their weights."""
    sums, total = (table.groupby(by, observed=True).sum() for table in (values * weights, weights))
    return sums / total, total


def _mean_and_margin(values: pd.DataFrame, weights: pd.DataFrame) -> tuple[Floats, Floats]:
    """Return each column's weighted mean and half its 95% interval, which for equal weights is Student's."""
    shares, n = weights / weights.sum(), values.count()
    mean = (shares * values).sum(min_count=1)
    variance = ((shares * (values - mean)) ** 2 / (1 - shares)).sum().where(n > 1)
    return mean.to_numpy(), np.sqrt(variance.to_numpy()) * t_critical((n - 1).clip(1))


def draw_samples(
    ax: Axes,
    x: Floats,
    betas: pd.DataFrame,
    groups: pd.Series,
    colours: dict[str, str],
    subjects: pd.Series | None,
    depth: pd.DataFrame | None,
) -> None:
    """Draw samples x probes, and each group's mean with its 95% interval, in which a subject counts once."""
    weights, binned = betas.notna() * (1.0 if depth is None else depth), len(x) > _MOST_PROBES
    bins, x = _bins(ax, x)
    betas, weights = (table.T for table in _pool(betas.T, weights.T, bins))
    breaks, few = _breaks(ax, x), len(x) <= 60
    intervals = depth is None or int(groups.value_counts().min()) >= _FEWEST_SEQUENCED
    sizes = (7 * weights / weights[weights > 0].stack().median()).clip(1, 40)
    for nudge, (level, colour) in zip(_nudges(ax, len(x), len(colours)), colours.items(), strict=True):
        own, weight = betas[groups == level], weights[groups == level]
        if not binned:
            faint = float(np.clip(4 / np.sqrt(betas.size) * 3, 0.06, 0.5))
            points = np.tile(x + nudge, len(own)), own.to_numpy().ravel()
            ax.scatter(
                *points, sizes[groups == level].to_numpy().ravel(), colour, alpha=faint, linewidths=0, rasterized=True
            )
        name = f"{style.group_name(level, 24)} ({len(own)})"
        if subjects is not None:
            own, weight = _pool(own, weight, subjects)
        mean, margin = _mean_and_margin(own, own.notna() * 1.0 if depth is None else weight)
        line = np.insert(x + nudge, breaks, np.nan), np.insert(mean, breaks, np.nan)
        look = {"markersize": 5 if few else 2.5, "markeredgewidth": 0.6 * few, "markeredgecolor": "white", "zorder": 4}
        ax.plot(*line, "o-", color=colour, linewidth=1.2 if few else 0.7, label=name, **look)  # type: ignore[arg-type]
        if intervals:
            ax.vlines(x + nudge, mean - margin, mean + margin, color=colour, linewidth=1.6 if few else 0.7, zorder=3)
    if betas.min(axis=None) >= 0 and betas.max(axis=None) <= 1:
        ax.set_ylim(*np.clip(ax.get_ylim(), -0.03, 1.03))
    title = f"{style.wrapped(groups.name, 22)}\n{'bin ' * binned}mean{', 95% CI' * intervals}"
    title += "" if depth is None else ",\nweighted by reads"
    style.legend_beside(ax, title=title, alignment="left")


def draw_depth(ax: Axes, x: Floats, depth: pd.DataFrame, groups: pd.Series, colours: dict[str, str]) -> None:
    """Draw each group's mean number of reads."""
    bins, x = _bins(ax, x)
    breaks = _breaks(ax, x)
    for nudge, (level, colour) in zip(_nudges(ax, len(x), len(colours)), colours.items(), strict=True):
        mean = depth[groups == level].mean().groupby(bins).mean().to_numpy()
        line = np.insert(x + nudge, breaks, np.nan), np.insert(mean, breaks, np.nan)
        ax.plot(*line, "o-", color=colour, linewidth=0.7, markersize=2)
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
    """Draw each probe's effect as a stem or, in a joint test, as a dot for each term. A level keeps its colour."""
    ax.axhline(0, color=style.GREYS[1], linewidth=0.6)
    many = len(x) > _MOST_PROBES
    for (term, effect), colour in zip(effects.items(), cycle(_term_colours(effects.columns, colours))):
        if effects.shape[1] == 1:
            ax.vlines(x, 0, effect, color=style.GREYS[0], linewidth=0.3 if many else 0.8, rasterized=many)
        name = style.plain(style.elided(term, 26))
        ax.scatter(x, effect, 2 if many else 10, colour, linewidths=0, label=name, rasterized=many, zorder=3)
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


def draw_genes(ax: Axes, genes: pd.DataFrame) -> None:
    """Pack genes into a few lanes, the longest first, and name those that there is room for."""
    low, high = ax.get_xlim()
    genes = genes.assign(Start=genes["Start"].clip(low), End=genes["End"].clip(upper=high))
    letter = _LETTER * (high - low) / max(ax.bbox.width / ax.figure.dpi - _MARGINS, 1)
    lanes: list[list[tuple[float, float]]] = [[] for _ in range(_MOST_LANES)]
    for gene in genes.iloc[np.argsort(genes["Start"] - genes["End"], kind="stable")].itertuples():
        arrows = {"+": "{} \N{RIGHTWARDS ARROW}", "-": "\N{LEFTWARDS ARROW} {}"}
        name = arrows.get(gene.strand, "{}").format(gene.gene[:20])
        half = (len(name) + 1) * letter / 2
        middle = float(np.clip((gene.Start + gene.End) / 2, low + half, high - half))
        left, right = min(gene.Start, middle - half), max(gene.End, middle + half)
        free = (i for i, taken in enumerate(lanes) if all(right < a or b < left for a, b in taken))
        lane = next(free, _MOST_LANES)
        ax.plot([gene.Start, gene.End], [lane, lane], "s-", color=style.INK, linewidth=2.5, markersize=1.5)
        if lane < _MOST_LANES:
            lanes[lane].append((left, right))
            label = style.plain(name)
            ax.annotate(
                label, (middle, lane), (0, 2.5), textcoords="offset points", ha="center", size=7, style="italic"
            )
    ax.set(yticks=[], ylim=(max(ax.dataLim.y1, 1.0) + 0.3, -0.9))
    ax.spines["left"].set_visible(False)
