"""A scan of large windows for changes in any direction, and for more of them than the genome has."""

from typing import Literal, NamedTuple

import numpy as np

from dmrkit._analysis.arguments import Procedure, Question, require_calibrated
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.probes import usable
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import Study, prepare
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._core.tables import result_table
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._inference.engine import Engine
from dmrkit._inference.linear import least_squares
from dmrkit._inference.null import Null
from dmrkit._inference.scores import Scores
from dmrkit._inference.sums import Sums, square_sums, strengths
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import span_means
from dmrkit._kernels.spans import running_sums
from dmrkit._regions.large_regions import choose_regions, excess_over_genome
from dmrkit._regions.ordination import Rda
from dmrkit._regions.tables import span_result
from dmrkit._regions.window_grid import Grid, lay_grid
from dmrkit._utils.checks import as_gap, check_count
from dmrkit._utils.seeds import Seed

_WINDOWS_AT_ONCE = 256


class _Squares(NamedTuple):
    """The squared z of the tested terms."""

    of_probes: Floats
    """Each probe's, in the observed design, as it is tested alone."""
    of_tiles: Sums


class _Scan(NamedTuple):
    """What one pass over the genome gives."""

    squares: Floats
    """Each probe's observed squared z."""
    strength: Floats
    """Each window's sum of squared z, as a z-score among its permutations."""
    null: Null
    """The strengths of all windows in the permutations."""


def _window_strengths(tile_sums: Sums, grid: Grid, engine: Engine, null: Null) -> Floats:
    """Return the strength of each window, and add those of its permutations to ``null``."""
    running = [running_sums(each) for each in tile_sums]
    strength = np.empty(len(grid.first))
    for start in range(0, len(strength), _WINDOWS_AT_ONCE):
        batch = slice(start, start + _WINDOWS_AT_ONCE)
        window_sums = Sums(*(each[grid.last[batch]] - each[grid.first[batch]] for each in running))
        strength[batch] = strengths(window_sums, engine, null)
    # A sum below its mean is no evidence.
    return strength.clip(0)


def _scan_windows(study: Study, columns: Ints, grid: Grid) -> _Scan:
    """Sum the squared z of the probes at ``columns`` over each window, in the observed design and its permutations."""
    engine = study.engine()

    def sum_tiles(chunk: Chunk) -> _Squares:
        scores = Scores.of(engine, chunk.scores)
        return _Squares(scores.observed.z[:, 0] ** 2, square_sums(scores, chunk.bounds))

    null = engine.empty_null()
    squares = []
    of_stretches = []
    for stretch in grid.stretches():
        summed = study.map_chunks(columns[stretch.probes], sum_tiles, stretch.grid.tiles)
        squares.append(summed.of_probes)
        of_stretches.append(_window_strengths(summed.of_tiles, stretch.grid, engine, null))
    return _Scan(np.concatenate(squares), np.concatenate(of_stretches), null)


@tool("method", "dmrkit's scan for large regions")
def rda_scan(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    contrast: LevelWeights | None = None,
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Literal["calibrated"] = "calibrated",
    correction: Correction | None = None,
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
        The baseline level; by default the first category, or the first in sorted order. ``"rest"`` is all other levels,
        each weighted by its number of samples.
    contrast
        Weights of the variable's levels that sum to 0, such as ``{"b": 0.5, "c": 0.5, "a": -1}``, in place of ``group``
        and ``reference``.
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
        The number of permutations; by default 999. If the design has no more distinct permutations than that, each is
        used once.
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
    require_calibrated("rda_scan", inference)
    check_count("min_cpgs", min_cpgs, 1)
    smallest = as_gap("min_size", min_size, 2)
    largest = as_gap("max_size", max_size, min_size)
    source = Source("rda_scan", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    study = prepare(source, question, Procedure(inference, correction, n_perms, rng))

    # Windows are laid over the probes that can be tested.
    model = study.model
    fit = study.map_chunks(
        study.places.columns, lambda chunk: least_squares(model, chunk.m_values, chunk.betas_if_any, sandwich=True)
    )
    kept = usable(study.tool, fit.status)
    columns = study.places.columns[kept]
    positions = study.places.offsets[kept]
    grid = lay_grid(positions, smallest, largest, min_cpgs)
    n_windows = len(grid.first)
    if not n_windows:
        raise ValueError(f"No window of up to {largest:,} bases holds min_cpgs={min_cpgs} probes that can be tested.")

    # Each window is tested twice: against permutations of the samples, and against the rest of the genome.
    scan = _scan_windows(study, columns, grid)
    excess = excess_over_genome(scan.squares, positions, grid.windows, study.procedure.seed)

    # A region keeps the tests of the window that it grew from. Its effects and R2 are those of its own probes.
    regions, origins = choose_regions(scan.squares, positions, grid.windows, scan.strength, excess, reach=largest)
    strength = scan.strength[origins]
    p_values = scan.null.p_values(strength, study.error_rate, n_windows)
    estimate = span_means(fit.estimate[kept], regions)
    delta_beta = span_means(fit.beta_estimate[kept], regions)
    sums = study.map_chunks(columns, lambda chunk: Rda(model).sums_of_squares(chunk.m_values))
    tests = result_table(estimate, delta_beta, strength, p_values, study.design.terms).assign(
        r2=span_means(sums.fitted, regions) / span_means(sums.total, regions),
        r2_genome=sums.fitted.sum() / sums.total.sum(),
        statistic_genome=excess.z[origins],
        padj_genome=excess.padj[origins],
    )
    result = span_result(source, fit.status, regions, tests, n_tests=n_windows)
    return store_tests(study, result, output, {"min_size": min_size, "max_size": max_size, "min_cpgs": min_cpgs})
