"""A scan of large windows for changes in any direction, and for more of them than the genome has."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dmrkit._analysis.arguments import Inference
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.tables import result_table
from dmrkit._design.design import Level
from dmrkit._design.terms import Names
from dmrkit._inference import tails
from dmrkit._inference.linear import least_squares
from dmrkit._inference.null import TIE, Null
from dmrkit._inference.resampling import Resampling
from dmrkit._inference.scores import Scores, Strengths
from dmrkit._inference.sums import square_sums, standardise
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.runs import bounds_of, members_of, observed_spans, span_means
from dmrkit._kernels.spans import Spans, running_sums
from dmrkit._methods.shared.method import Method, span_result, usable
from dmrkit._regions.ordination import Rda
from dmrkit._utils.checks import as_gap, check_count
from dmrkit._utils.seeds import Seed

# Windows grow by about this factor, and move by a quarter of their size or by one tile.
_GROWTH = 1.5
_WINDOWS_AT_ONCE = 256
# The genome is scanned a stretch of about this many tiles at a time, which bounds the memory.
_STRETCH = 2000
_N_SHUFFLES = 199
_CLUSTER_GAP = 1000
# For the comparison with the genome, no probe counts for more than this quantile, so that it takes many.
_CAP = 0.99
_LEVELS = (0.5, 0.8, 0.95, 0.99)
_NOTABLE = 2.0
_N_REFINEMENTS = 4


class TileSums(NamedTuple):
    """The squared z of all tested terms."""

    probes: Floats
    """Observed."""
    tiles: Floats
    """Tiles x arrangements, the observed one first."""


@dataclass(frozen=True)
class Grid:
    """Tiles of half the smallest window that hold a probe, and the windows as spans of them."""

    tiles: Ints
    first: Ints
    last: Ints

    @property
    def stretches(self) -> list[tuple[slice, slice]]:
        """Parts of the genome that no window leaves: the tiles and the windows of each."""
        crossing = np.zeros(len(self.tiles) + 1, np.int64)
        np.add.at(crossing, self.first + 1, 1)
        np.add.at(crossing, self.last, -1)
        free = np.flatnonzero(crossing.cumsum()[:-1] == 0)
        bounds = np.unique(np.r_[free[np.searchsorted(free, np.arange(0, free[-1], _STRETCH))], free[-1]])
        cuts = np.searchsorted(self.first, bounds)
        return [(slice(*a), slice(*b)) for a, b in zip(pairwise(bounds), pairwise(cuts), strict=True)]


def lay_grid(positions: Ints, min_size: int, max_size: int, min_cpgs: int) -> Grid:
    """Return the distinct windows of at least ``min_cpgs`` probes, sorted."""
    width = max(min_size // 2, 1)
    tiles = bounds_of(np.diff(positions // width) == 0)
    number, ratio = positions[tiles[:-1]] // width, max_size // width / 2
    spans = []
    for size in np.unique(
        np.geomspace(2, 2 * ratio, 1 + int(np.ceil(np.log(ratio) / np.log(_GROWTH)))).round().astype(int)
    ):
        step = max(size // 4, 1)
        starts = np.unique((number // step - np.arange(-(-size // step))[:, None]) * step)
        spans.append(np.searchsorted(number, starts) * len(tiles) + np.searchsorted(number, starts + size))
    first, last = np.divmod(np.unique(np.concatenate(spans)), len(tiles))
    enough = tiles[last] - tiles[first] >= min_cpgs
    return Grid(tiles, first[enough], last[enough])


def tile_sums(scores: Scores, tiles: Ints) -> TileSums:
    """Sum the squared z over each tile's probes, in every arrangement."""
    return TileSums(scores.observed.z[:, 0] ** 2, square_sums(scores, None, tiles))


def association(tiles: Floats, first: Ints, last: Ints, null: Null) -> Floats:
    """Return the strength of each window of tiles, and add those of its permutations to ``null``."""
    running, observed = running_sums(tiles), np.empty(len(first))
    for low in range(0, len(first), _WINDOWS_AT_ONCE):
        part = slice(low, low + _WINDOWS_AT_ONCE)
        observed[part] = standardise(running[last[part]] - running[first[part]], null)
    return observed.clip(0)


def excess(squares: Floats, positions: Ints, first: Ints, last: Ints, seed: int) -> tuple[Floats, Floats]:
    """Return how far windows of probes stand above the genome, and the family-wise p-value of that.

    The null distribution is the best window of genomes whose clusters of close probes are put in a random order.
    """
    values, clusters = np.minimum(squares, np.quantile(squares, _CAP)), bounds_of(np.diff(positions) <= _CLUSTER_GAP)
    mean, size = max(values.mean(), 1e-9), last - first
    variance = max(np.sum(np.add.reduceat(values - mean, clusters[:-1]) ** 2) / len(values), 1e-12)
    df = np.maximum(2 * size * mean**2 / variance, 1)

    def strengths(order: Ints) -> Floats:
        running = np.r_[0, values[members_of(clusters[order], clusters[order + 1])].cumsum()]
        return tails.chi2_deviate(running[last] - running[first], size * mean, df)

    rng, observed = np.random.default_rng([seed, 2]), strengths(np.arange(len(clusters) - 1))
    best = np.sort([strengths(rng.permutation(len(clusters) - 1)).max() for _ in range(_N_SHUFFLES)])
    return observed, 1 - np.searchsorted(best, observed - (1 - TIE)) / (_N_SHUFFLES + 1)


def _refine(level: Ints, background: Floats, free: Bools, first: int, last: int) -> tuple[int, int]:
    """Move a window's ends to where its probes stop looking like those in it, and start looking like the genome's."""
    blocked = np.r_[-1, np.flatnonzero(~free), len(free)]
    low, high = blocked[blocked < first][-1] + 1, blocked[blocked >= last][0]
    for _ in range(_N_REFINEMENTS):
        inside = (np.bincount(level[first:last], minlength=len(background)) + 4 * background) / (last - first + 4)
        running = np.r_[0, np.log(inside / background)[level[low:high]].cumsum()]
        # The new span overlaps the old one, so that it stays the same region.
        lowest = np.minimum.accumulate(running[: last - low])
        ends = np.arange(first + 1, high + 1) - low
        end = ends[np.argmax(running[ends] - lowest[np.minimum(ends, last - low) - 1])]
        first, last = low + int(np.argmin(running[: min(end, last - low)])), low + int(end)
    return first, last


def choose(
    squares: Floats, positions: Ints, windows: Spans, strength: Floats, standing: tuple[Floats, Floats], reach: int
) -> tuple[Spans, Ints]:
    """Return regions that do not overlap, and the window that each grew from.

    Windows that stand out from the genome come first. Only those above it have ends to refine, by up to ``reach``.
    """
    height, padj = standing
    order = np.lexsort((-strength, np.where(padj < tails.ALPHA, -height, np.inf)))
    level = np.searchsorted(np.quantile(squares, _LEVELS), squares)
    background = (np.bincount(level, minlength=len(_LEVELS) + 1) + 0.5) / (len(level) + 0.5 * (len(_LEVELS) + 1))
    free, unseen, found = np.ones(len(squares), bool), np.ones(len(squares), bool), []
    for window in order[strength[order] > _NOTABLE]:
        first, last = int(windows.first[window]), int(windows.last[window])
        if not (unseen[first] and unseen[last - 1] and unseen[first:last].all()):
            continue
        unseen[first:last] = False
        if height[window] > _NOTABLE:
            low, high = np.searchsorted(positions, [positions[first] - reach, positions[last - 1] + reach + 1])
            ends = _refine(level[low:high], background, free[low:high], first - low, last - low)
            first, last = low + ends[0], low + ends[1]
        free[first:last] = unseen[first:last] = False
        found.append((first, last, window))
    starts, stops, seeds = np.array(sorted(found), np.int64).reshape(-1, 3).T
    return observed_spans(starts, stops), seeds


@dataclass(kw_only=True)
class RdaScan(Method):
    """To be removed."""

    name = "rda_scan"
    citation = "dmrkit's scan for large regions"
    has_published_form = False
    key_added: str = "rda_scan"
    min_size: int = 50_000
    max_size: int = 1_000_000
    min_cpgs: int = 5

    def _scan_windows(self, engine: Resampling, columns: Ints, grid: Grid) -> tuple[Floats, Strengths]:
        """Return each probe's squared z, and each window's association."""
        null, squares, strengths = engine.empty_null(), [], []
        for tiles, windows in grid.stretches:
            bounds = grid.tiles[tiles.start : tiles.stop + 1]
            own, bounds = columns[bounds[0] : bounds[-1]], bounds - bounds[0]
            sums = self.map_chunks(own, lambda chunk: tile_sums(Scores.of(engine, chunk.scores), chunk.bounds), bounds)
            first, last = grid.first[windows] - tiles.start, grid.last[windows] - tiles.start
            squares.append(sums.probes)
            strengths.append(association(sums.tiles, first, last, null))
        return np.concatenate(squares), Strengths(np.concatenate(strengths), null)

    def compute(self) -> Result:
        check_count("min_cpgs", self.min_cpgs, 1)
        min_size, max_size = as_gap("min_size", self.min_size, 2), as_gap("max_size", self.max_size, self.min_size)
        model, genome = self.model, self.places
        fit = self.map_chunks(
            genome.columns, lambda chunk: least_squares(model, chunk.m_values, chunk.betas_if_any, robust=True)
        )
        kept = usable(self, fit.status)
        columns, positions = genome.columns[kept], genome.offsets[kept]
        grid, engine = lay_grid(positions, min_size, max_size, self.min_cpgs), self.engine()
        if not len(grid.first):
            raise ValueError(
                f"No window of up to {max_size:,} bases holds min_cpgs={self.min_cpgs} probes that can be tested."
            )
        squares, (strength, null) = self._scan_windows(engine, columns, grid)
        windows = observed_spans(grid.tiles[grid.first], grid.tiles[grid.last])
        height, padj_genome = excess(squares, positions, windows.first, windows.last, self.seed)
        spans, seeds = choose(squares, positions, windows, strength, (height, padj_genome), max_size)
        p_values = null.p_values(strength[seeds], self.error_rate, len(grid.first))
        sums = self.map_chunks(columns, lambda chunk: Rda(model, True).sums(chunk.m_values))
        estimate, delta_beta = span_means(fit.estimate[kept], spans), span_means(fit.beta_estimate[kept], spans)
        tests = result_table(estimate, delta_beta, strength[seeds], p_values, self.design.terms).assign(
            r2=span_means(sums.fitted, spans) / span_means(sums.total, spans),
            r2_genome=sums.fitted.sum() / sums.total.sum(),
            statistic_genome=height[seeds],
            padj_genome=padj_genome[seeds],
        )
        return span_result(self, fit.status, spans, tests, n_tests=len(grid.first))


@tool("method", "dmrkit's scan for large regions")
def rda_scan(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    correction: Correction | None = None,
    min_size: int = 50000,
    max_size: int = 1000000,
    min_cpgs: int = 5,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "rda_scan",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find large regions whose probes change in any direction, by scanning windows of many sizes.

    ``padj`` says whether a region is associated at all. In tumours nearly every one is, and ``padj_genome`` says
    whether it is more so than the rest of the genome. Both p-values are those of the window in which the region was
    found, before its ends were refined. To draw the regions, pass them to :func:`rda_region`, whose own p-values do not
    allow for this search.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to test, a list of them to test jointly, or a formula such as ``"~ er:age"``.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    group
        The one level to compare with ``reference``; other levels stay in the model. By default all are tested jointly.
    reference
        The baseline level; by default the first category, or the first in sorted order.
    subject
        The ``obs`` column that marks paired or repeated samples.
    comparison
        ``"within"`` uses only differences within subjects, as a paired test does, and ``"between"`` compares the
        subjects' means. By default all samples are used, with standard errors clustered by subject.
    inference
        Only ``"calibrated"``, since this method has no published form.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
    min_size
        The smallest window, in bases.
    max_size
        The largest window, in bases.
    min_cpgs
        The minimum number of probes in a window.
    n_perms
        The number of permutations; by default 999. All probes contribute to the null distribution, so large studies
        need fewer, down to 199: from 20,000 tests of single probes or blocks on, and from a million probes in ``scan``.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Where to store the result.
    rng
        The seed of the random numbers.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores. The result does not depend on it.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes ``varm[key_added]`` (each probe's ``region``, that region's
    results and ``status``) and ``uns[key_added]`` (``params``, ``n_tests`` and ``regions``). ``statistic`` is the
    window's z-score, ``statistic_genome`` its z-score relative to the rest of the genome, and ``r2`` and ``r2_genome``
    are as in :func:`rda_region`.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 1800, n_regions=0, effect=3)  # has one large region, on chr1
    >>> dk.tl.rda_scan(adata, "group", covariates=["age"])
    >>> dk.get.regions(adata, "rda_scan", alpha=0.001)["Chromosome"].tolist()
    ['chr1']
    """
    return RdaScan(**locals()).run()
