"""Evidence along the genome."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dmrkit import get
from dmrkit._core.checks import check_between, check_count
from dmrkit._core.container import Data, metadata, modality, stored_result
from dmrkit._core.coordinates import Genome, RegionLike, as_regions, canonical, region_text
from dmrkit._core.report import listing
from dmrkit.pl import _style as style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _extents(genome: Genome, tests: pd.DataFrame) -> pd.DataFrame:
    """Lay the chromosomes along one axis, on which position p of each lies at ``shift + p``."""
    # After slicing, stored regions can lie where no probe is left.
    probes = pd.DataFrame({"Chromosome": genome.chromosome, "Start": genome.start, "End": genome.end})
    spans = pd.concat(
        [
            table.groupby("Chromosome", observed=True).agg(first=("Start", "min"), last=("End", "max"))
            for table in (probes, tests)
        ]
    )
    extents = spans.groupby(spans.index.astype(str).map(canonical), sort=False).agg({"first": "min", "last": "max"})
    lengths = extents["last"] - extents["first"]
    widths = lengths + 0.005 * lengths.sum()
    extents["shift"] = widths.cumsum() - widths - extents["first"] if len(extents) > 1 else 0
    return extents


def _mark(ax: Axes, regions: pd.DataFrame, tests: pd.DataFrame, extents: pd.DataFrame) -> np.ndarray:
    """Shade regions, and return which tests have their middle in one."""
    inside = np.zeros(len(tests), bool)
    for chromosome, start, end in zip(
        regions["Chromosome"].map(canonical), regions["Start"], regions["End"], strict=True
    ):
        first, last, shift = extents.loc[chromosome]
        low, high = shift + np.clip([start, end], first, last)
        ax.axvspan(low, high, color=style.GREEN, alpha=0.2, linewidth=1, zorder=0)
        inside |= tests["x"].between(low, high).to_numpy()
    return inside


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
    """Draw each test of a result at its place in the genome.

    Parameters
    ----------
    data
        An AnnData or a MuData.
    key
        The result's ``key_added``. A region is one point, at its middle.
    alpha
        Tests whose ``padj`` is below this are hits. They are coloured, and a dashed line marks the threshold.
    highlight
        Regions to shade, as a PyRanges or as text such as ``"chr17:37,700,000-38,000,000"``.
    n_labels
        How many of the best hits to label.
    mod
        The modality of a MuData.
    ax
        Where to draw; by default a new figure.
    """
    adata = modality(data, mod, key)
    result = stored_result(adata, key)
    params = result["params"]
    check_between("alpha", alpha, 1e-300, 1)
    check_count("n_labels", n_labels, 0)
    if "correction" not in params:
        raise ValueError(f"{key!r} is a result of {params['tool']}, which tests nothing along the genome.")
    genome, tests = Genome.of(adata.var), pd.DataFrame(get.regions(adata, key)).dropna(subset="neg_log10_p")
    extents, build = _extents(genome, tests), metadata(adata).get("genome")
    marked = as_regions([] if highlight is None else highlight, build)
    if len(unknown := marked["name"][~marked["Chromosome"].map(canonical).isin(extents.index)]):
        raise ValueError(f"Cannot highlight {listing(unknown)}. {genome.describe(build)}")
    row = extents.index.get_indexer(tests["Chromosome"].astype("category").map(canonical))
    tests["x"] = extents["shift"].to_numpy()[row] + (tests["Start"] + tests["End"]) / 2

    ax = style.axes(ax, (10, 3.8))
    inside, hit = _mark(ax, marked, tests, extents), (tests["padj"] < alpha).to_numpy()
    rest = ~hit & ~inside
    layers = [rest & (row % 2 == 0), rest & (row % 2 == 1), hit & ~inside, inside]
    for shown, colour in zip(layers, (*style.GREYS, style.RED, style.GREEN), strict=True):
        size = 3 if len(tests) > 200 else 6
        points = tests.loc[shown, ["x", "neg_log10_p"]].to_numpy().T
        ax.plot(*points, "o", color=colour, markersize=size, markeredgewidth=0, rasterized=len(tests) > 2000)

    # Permutations and the FDR can admit hits below Bonferroni's line; the weakest of them then sets it.
    threshold = tests["neg_log10_p"].to_numpy()[hit].min(initial=np.log10(max(result["n_tests"], 1) / alpha))
    ax.axhline(threshold, color=style.INK, linestyle="--", linewidth=0.8)
    ax.set_ylim(0, 1.12 * tests["neg_log10_p"].to_numpy().max(initial=max(threshold, 1)))
    ax.set_ylabel(style.MINUS_LOG_P)
    low, high = (extents["shift"] + extents["first"]).min(), (extents["shift"] + extents["last"]).max()
    ax.set_xlim(low - 0.01 * (high - low), high + 0.01 * (high - low))
    if len(extents) == 1:
        ax.xaxis.set_major_formatter(lambda position, _: f"{position / 1e6:.9g}")
        ax.set_xlabel(style.plain(f"Position on chromosome {extents.index[0]} (Mb)"))
    else:
        wide = extents[extents["last"] - extents["first"] > 0.01 * (high - low)]
        ax.set_xticks(
            wide["shift"] + (wide["first"] + wide["last"]) / 2, map(style.plain, wide.index), fontsize="small"
        )
        ax.set_xlabel("Chromosome")
    rate = "FDR" if params["correction"] == "fdr_bh" else "family-wise error"
    found = f"{hit.sum():,} {'hit' if hit.sum() == 1 else 'hits'} at {100 * alpha:g}% {rate}, {params['inference']}"
    style.set_title(ax, f"{params['tool']}, {params['contrast']}", found)

    best = tests[hit].head(n_labels)
    names = best.get(
        "probe_id", best.get("name", list(map(region_text, best["Chromosome"], best["Start"], best["End"])))
    )
    style.label_points(ax, [(*label, {}) for label in zip(names, best["x"], best["neg_log10_p"], strict=True)])
    return ax
