"""Large regions, found without knowing where to look."""

from typing import Literal

import numpy as np

from dmrkit._core.container import Data
from dmrkit._core.results import test_table
from dmrkit._core.values import Scale
from dmrkit._design.terms import Names
from dmrkit._inference.analytic import least_squares
from dmrkit._inference.permutations import Null
from dmrkit._inference.resampling import Strengths
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.spans import Spans
from dmrkit._methods import rda_scan as method
from dmrkit._methods.shared.analysis import Analysis, Seed
from dmrkit._methods.shared.callers import permutation_verdict, span_means, store_spans, usable
from dmrkit._methods.shared.ordination import Rda
from dmrkit._utils.checks import as_gap, check_choice, check_count
from dmrkit.tl._docs import shared_docs


def _scan_windows(run: Analysis, columns: Ints, grid: method.Grid) -> tuple[Floats, Strengths]:
    """Return each probe's squared z, and each window's association."""
    terms = run.deviates().each_term()
    null, squares, strengths = Null.empty(terms[0].permutations), [], []
    for tiles, windows in grid.stretches:
        bounds = grid.tiles[tiles.start : tiles.stop + 1]
        sums = run.walk(
            columns[bounds[0] : bounds[-1]],
            lambda chunk: method.tile_sums(terms, chunk.m_values, chunk.bounds),
            bounds - bounds[0],
        )
        first, last = grid.first[windows] - tiles.start, grid.last[windows] - tiles.start
        squares.append(sums.probes)
        strengths.append(method.association(sums.tiles, first, last, null).observed)
    return np.concatenate(squares), Strengths(np.concatenate(strengths), null)


@shared_docs
def rda_scan(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    inference: Literal["calibrated"] = "calibrated",
    correction: Correction = "bonferroni",
    min_size: int = 50_000,
    max_size: int = 1_000_000,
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
    whether it is more so than the rest of the genome. Both belong to the window that a region was refined from. To draw
    the regions, pass them to :func:`rda_region`, whose own p-values do not allow for this search.

    Parameters
    ----------
    {data}
    {contrast}
    {own_inference}
    min_size
        The smallest window, in bases.
    max_size
        The largest.
    min_cpgs
        The fewest probes of a window.
    {always_perms}
    {source}
    {target}
    {rng}
    {run}

    Returns
    -------
    {regions_written} ``statistic`` is the window's z, ``statistic_genome`` its z against the genome, and ``r2`` and
    ``r2_genome`` are as in :func:`rda_region`.
    """
    run = Analysis("rda_scan", locals())
    check_choice("inference", inference, ("calibrated",))
    check_count("min_cpgs", min_cpgs, 1)
    min_size, max_size = as_gap("min_size", min_size, 2), as_gap("max_size", max_size, min_size)
    genome, model = run.genome, run.design.model
    fit = run.walk(genome.columns, lambda chunk: least_squares(model, chunk.m_values, chunk.betas_if_any, robust=True))
    kept = usable(run, fit.status)
    columns, positions = genome.columns[kept], genome.offsets[kept]
    grid = method.lay_grid(positions, min_size, max_size, min_cpgs)
    if not len(grid.first):
        raise ValueError(f"No window of up to {max_size:,} bases holds min_cpgs={min_cpgs} probes that can be tested.")

    squares, strengths = _scan_windows(run, columns, grid)
    windows = Spans(np.zeros_like(grid.first), grid.tiles[grid.first], grid.tiles[grid.last])
    height, padj_genome = method.excess(squares, positions, windows.first, windows.last, run.params["rng"])
    spans, seeds = method.choose(squares, positions, windows, strengths.observed, (height, padj_genome), max_size)
    verdict = permutation_verdict(run, strengths._replace(observed=strengths.observed[seeds]), len(grid.first))

    sums, mean = run.walk(columns, lambda chunk: Rda(model, True).sums(chunk.m_values)), span_means(spans)
    tests = test_table(
        run.design.terms, mean(fit.estimate[kept]), mean(fit.companion[kept]), strengths.observed[seeds], verdict
    )
    tests = tests.drop(columns=["ci_low", "ci_high"]).assign(
        r2=mean(sums.fitted) / mean(sums.total),
        r2_genome=sums.fitted.sum() / sums.total.sum(),
        statistic_genome=height[seeds],
        padj_genome=padj_genome[seeds],
    )
    return store_spans(run, fit.status, spans, tests, n_tests=len(grid.first))
