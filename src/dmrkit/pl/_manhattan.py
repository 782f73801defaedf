"""Evidence along the genome."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmrkit._core.container import Data, genome_of, modality
from dmrkit._core.results import Result
from dmrkit._genome.coordinates import Genome, RegionLike, as_regions, canonical
from dmrkit._kernels.jit import Bools, Floats
from dmrkit._kernels.runs import bounds_of
from dmrkit._utils.checks import check_count
from dmrkit._utils.text import listing
from dmrkit.pl import _style as style
from dmrkit.pl._points import count_hits, draw_layers, name_best
from dmrkit.pl._tests import headline, stored_tests
from dmrkit.pl._tracks import position_axis

# Hits within this share of the axis are one peak.
_PEAK = 0.005
_MOST_NAMED = 40


def chromosome_extents(genome: Genome, tests: pd.DataFrame) -> pd.DataFrame:
    """Lay the chromosomes along one axis, on which position p of each lies at ``shift + p``."""
    starts = bounds_of(np.diff(genome.chromosome.codes) == 0)[:-1]
    ends = {"first": genome.start[starts], "last": np.maximum.reduceat(genome.end, starts)}
    spans = pd.DataFrame(ends, genome.chromosome.categories)
    if "n_cpgs" in tests:
        # After slicing, stored regions can lie where no probe is left.
        stored = tests.groupby("Chromosome", observed=True).agg(first=("Start", "min"), last=("End", "max"))
        spans = pd.concat([spans, stored])
    spans["name"] = spans.index.astype(str)
    by_chromosome = spans.groupby(spans["name"].map(canonical).to_numpy(), sort=False)
    extents = by_chromosome.agg({"first": "min", "last": "max", "name": "first"})
    lengths = extents["last"] - extents["first"]
    widths = lengths + 0.005 * lengths.sum()
    extents["shift"] = widths.cumsum() - widths - extents["first"] if len(extents) > 1 else 0
    return extents


def _mark(ax: Axes, regions: pd.DataFrame, x: Floats, extents: pd.DataFrame) -> Bools:
    """Shade regions, and return which tests have their middle in one."""
    inside = np.zeros(len(x), bool)
    for chromosome, start, end in zip(
        regions["Chromosome"].map(canonical), regions["Start"], regions["End"], strict=True
    ):
        first, last, shift = extents.loc[chromosome, ["first", "last", "shift"]]
        low, high = shift + np.clip([start, end], first, last)
        ax.axvspan(low, high, color=style.GREEN, alpha=0.2, linewidth=1, zorder=0)
        inside |= (x >= low) & (x <= high)
    return inside


def chromosome_names(extents: pd.DataFrame) -> pd.Series:
    """Return the chromosomes' names by their middles. Of thousands of contigs, only the longest can have room."""
    extents = extents.loc[(extents["last"] - extents["first"]).nlargest(_MOST_NAMED).index]
    middles = extents["shift"] + (extents["first"] + extents["last"]) / 2
    # Two dozen names fit only without UCSC's prefix. Any other name stays as it was read.
    return extents["name"].str.replace(r"^chr(?=(\d+|[XYM])$)", "", regex=True).set_axis(middles).sort_index()


def hit_threshold(result: Result, y: Floats, hit: Bools, alpha: float) -> float:
    """Return the height above which all tests are hits. Those with a large hypothesis weight can be hits below it."""
    bonferroni = np.log10(max(result.details["n_tests"], 1) / alpha)
    highest_other = y[~hit].max(initial=0)

    # Permutations and the FDR can admit hits below Bonferroni's line; the weakest of them then sets it.
    return float(y[hit & (y >= highest_other)].min(initial=max(bonferroni, highest_other)))


def manhattan(
    data: Data,
    key: str,
    *,
    alpha: float = 0.05,
    highlight: RegionLike | None = None,
    n_labels: int = 5,
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each test of a result at its position in the genome.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The result's ``key_added``. A region is one point, at its middle.
    alpha
        Tests whose ``padj`` is below this are hits. They are coloured, and all above the dashed line are hits.
    highlight
        Regions to shade, as a PyRanges or as text such as ``"chr17:37,700,000-38,000,000"``.
    n_labels
        How many of the highest peaks to label: by gene, if the result is annotated or the manifest has genes.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.ewas(adata, "group")
    >>> ax = dk.pl.manhattan(adata, "ewas")
    >>> ax.figure.savefig("manhattan.pdf")
    """
    result = stored_tests(adata := modality(data, mod, key), key, alpha)
    check_count("n_labels", n_labels, 0)
    params, tests, genome = result.params, result.tests, genome_of(adata)
    if not result.has_regions:
        wanted = ("statistic", "padj", "neg_log10_p", "gene", "gene_name", "nearest_gene", "tss_distance")
        shown = [name for name in wanted if name in tests]
        tests = (
            tests[shown].iloc[genome.columns].assign(Chromosome=genome.chromosome, Start=genome.start, End=genome.end)
        )
    tests = tests.dropna(subset="neg_log10_p")
    extents, marked = (
        chromosome_extents(genome, tests),
        as_regions([] if highlight is None else highlight, genome.build),
    )
    if len(unknown := marked["name"][~marked["Chromosome"].map(canonical).isin(extents.index)]):
        raise ValueError(f"Cannot highlight {listing(unknown)}. {genome.describe()}")
    chromosome = pd.Categorical(tests["Chromosome"].array)
    row = extents.index.get_indexer(chromosome.categories.map(canonical))[chromosome.codes]
    x = extents["shift"].to_numpy()[row] + (tests["Start"] + tests["End"]).to_numpy() / 2
    y, hit = tests["neg_log10_p"].to_numpy(), (tests["padj"] < alpha).to_numpy()

    ax = style.axes(ax, (10, 3.8))
    inside = _mark(ax, marked, x, extents)
    rest = ~hit & ~inside
    layers = [rest & (row % 2 == 0), rest & (row % 2 == 1), hit & ~inside, inside]
    draw_layers(ax, x, y, list(zip(layers, (*style.GREYS, style.RED, style.GREEN), strict=True)))
    threshold = hit_threshold(result, y, hit, alpha)
    ax.axhline(threshold, color=style.INK, linestyle="--", linewidth=0.8)
    low, high = (extents["shift"] + extents["first"]).min(), (extents["shift"] + extents["last"]).max()
    ax.set_xlim(low - 0.01 * (high - low), high + 0.01 * (high - low))
    ax.set(ylim=(0, 1.12 * y.max(initial=max(threshold, 1))), ylabel=style.MINUS_LOG_P)
    if len(extents) == 1:
        position_axis(ax, extents["name"].iloc[0], genome.build)
    else:
        names = chromosome_names(extents)
        ax.set_xticks(names.index, list(map(style.plain, names)), fontsize="small")
        ax.set_xlabel("Chromosome")
    style.set_title(ax, headline(params), f"{count_hits(hit)} at {style.error_rate(params, alpha)}")
    name_best(ax, adata, result, tests, x, hit, n_labels, _PEAK * (high - low))
    return ax
