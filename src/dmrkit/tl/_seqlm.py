"""seqlm: segments of least description length, each tested by its mean (Kolde et al. 2016)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.means import level_means
from dmrkit._analysis.probes import fit_probes, usable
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
from dmrkit._inference import tails
from dmrkit._inference.engine import Engine
from dmrkit._inference.linear import fit_with_residuals, least_squares, standard_error, statistic, with_finite_t
from dmrkit._inference.scores import Draws, Scores, Statistics
from dmrkit._inference.tails import Correction
from dmrkit._kernels import status
from dmrkit._kernels.basis import DF, Model, complete_basis
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.runs import bounds_of, run_means, spans_from_sizes
from dmrkit._kernels.seqlm import best_lengths, segment_strengths
from dmrkit._kernels.spans import running_sums, span_norms
from dmrkit._regions.tables import span_result
from dmrkit._utils.checks import as_gap, check_count
from dmrkit._utils.seeds import Seed

# seqlm takes log2(10 n) bits to describe a coefficient that was estimated from n samples.
_PRECISION = 10


class _Segments(NamedTuple):
    """Segments that together hold every probe, with a row for each."""

    size: Ints
    fit: LinearFit
    """The fit of each segment's mean beta."""
    statistics: Statistics | None
    """The calibrated |z|, and those of the permutations. None as published."""


def _segment_bounds(lengths: Floats, longest: int) -> Ints:
    """Trace the best segmentation of one draw back through its :func:`best_lengths`."""
    # Without any evidence, a segment's last probe gets a strength of 0, and the others -1.
    no_evidence = np.zeros((len(lengths) + 1, 1))
    marks = segment_strengths(lengths, no_evidence, np.ones((len(lengths), longest)))
    return np.r_[0, np.flatnonzero(marks >= 0) + 1]


def _segment_norms(residuals: Floats, longest: int) -> Floats:
    """Return probes x sizes: the length of the summed residuals of each segment, by its last probe and its size - 1."""
    norms = np.ones((len(residuals), longest))
    last, n_before = np.nonzero(np.arange(len(residuals))[:, None] >= np.arange(longest))
    norms[last, n_before] = span_norms(running_sums(residuals), last - n_before, last + 1).clip(1e-9)
    return norms


@dataclass(frozen=True)
class _Segmenter:
    """The segmentation for one design. Without an ``engine``, it is as published."""

    model: Model
    engine: Engine | None
    max_cpgs: int
    largest_cluster: int

    def _best_lengths(self, fitted: Floats, squares: Floats, clusters: Ints, longest: int) -> Floats:
        """Segment each draw, at the cost of a segment that seqlm sets."""
        # seqlm fits an intercept and a slope. This is the sample size at which that has the design's residual df.
        n = int(complete_basis(self.model).counts[DF]) + 2
        # A segment costs log(10 n) for each of its two coefficients, and log(largest cluster) for each of its two ends.
        cost = 2 * np.log(_PRECISION * n * self.largest_cluster)
        return best_lengths(fitted, squares, clusters, n, longest, 2 * cost)

    def in_chunk(self, chunk: Chunk) -> _Segments:
        """Segment a chunk's clusters, and fit each segment's mean beta."""
        betas = chunk.linear_betas
        longest = min(self.max_cpgs, int(np.diff(chunk.bounds).max()))
        probes, residuals = fit_with_residuals(self.model, betas)
        fitted = np.nan_to_num(np.copysign(np.sqrt(probes.ss_tested[:, None]), probes.estimate))
        lengths = self._best_lengths(fitted, (residuals**2).sum(axis=1), chunk.bounds, longest)
        bounds = _segment_bounds(lengths, longest)
        sizes = np.diff(bounds)

        fit = least_squares(self.model, level_means(self.model, betas, bounds, with_effect=True))
        if chunk.beta_sds is not None:
            # For counts, depth predicts the SD of a mean of independent sites.
            fit = with_finite_t(fit, np.sqrt(run_means(chunk.beta_sds**2, bounds) / sizes))
        if self.engine is None:
            return _Segments(sizes, fit, None)

        at_each_probe, null = self._statistics(Scores.of(self.engine, chunk.scores), lengths, chunk.bounds, longest)
        return _Segments(sizes, fit, Statistics(at_each_probe[bounds[1:] - 1], null))

    def _statistics(self, scores: Scores, observed_lengths: Floats, clusters: Ints, longest: int) -> Statistics:
        """Return each segment's |z| at its last probe. Every permutation is segmented anew.

        With e_j the residuals of probe j, that is |sum(|e_j| z_j)| / |sum(e_j)|.
        """
        squares = (scores.residuals**2).sum(axis=1)
        probe_norms = np.sqrt(squares)[:, None]
        segment_norms = _segment_norms(scores.residuals, longest)

        def strength(draws: Draws) -> Floats:
            lengths = observed_lengths
            if len(draws.perms):
                lengths = self._best_lengths(draws.fitted, squares, clusters, longest)
            return segment_strengths(lengths, running_sums(draws.z * probe_norms), segment_norms)

        # The probes that end no segment have -1, and are not counted.
        return scores.tally(strength, least=0.0)


def _probe_states(study: Study) -> Codes:
    """Say which of the probes with coordinates can be part of a segment."""
    fit = fit_probes(study, on_betas=True)
    # A constant probe cannot be tested alone, but it can be part of a segment.
    state = np.where(fit.status == status.CONSTANT, status.OK, fit.status).astype(np.int8)
    if not study.calibrated:
        state[fit.df < complete_basis(study.model).counts[DF]] = status.INCOMPLETE
    return state


@tool("method", "seqlm (Kolde et al. 2016, doi:10.1093/bioinformatics/btw304)")
def seqlm(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    contrast: LevelWeights | None = None,
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    correction: Correction | None = None,
    max_gap: int = 1000,
    max_cpgs: int = 50,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "seqlm",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Cut the genome into segments whose betas change alike, and test each, with seqlm (Kolde et al. 2016).

    With ``inference="published"``, probes with missing values are left out.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to test, or a formula with one tested term, such as ``"~ er:age"``.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    group
        The level to compare with ``reference``, if there are more than two. Other levels stay in the model.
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
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
    max_gap
        The largest distance, in bases, between neighbouring probes of a segment.
    max_cpgs
        The maximum number of probes in a segment.
    n_perms
        The number of permutations; by default 999. The published method takes none.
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
    results and ``status``) and ``uns[key_added]`` (``params``, ``n_tests`` and ``regions``). ``regions`` has every
    segment, with the ``estimate``, ``se`` and t ``statistic`` of its mean beta.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.seqlm(adata, "group", covariates=["age", "sex"])
    >>> hits = dk.get.regions(adata, "seqlm", alpha=0.05)
    >>> hits.groupby("Chromosome", observed=True)["n_cpgs"].sum().to_dict()  # CpGs in significant segments
    {'chr4': 11, 'chr5': 12}
    """
    check_count("max_cpgs", max_cpgs, 1)
    gap = as_gap("max_gap", max_gap)
    source = Source("seqlm", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    study = prepare(source, question, procedure)

    state = _probe_states(study)
    engine = study.engine() if study.calibrated else None
    kept = usable(study.tool, state)
    clusters = bounds_of(np.diff(study.places.offsets[kept]) <= gap)
    segmenter = _Segmenter(study.model, engine, max_cpgs, int(np.diff(clusters).max()))
    sizes, fit, statistics = study.map_chunks(study.places.columns[kept], segmenter.in_chunk, clusters)

    # A probe has the status of its segment.
    state[kept] = np.repeat(fit.status, sizes)
    tested = fit.status == status.OK
    t = statistic(fit)[tested]
    if statistics is None:
        p_values = tails.corrected(tails.log_f_tail(t**2, 1, fit.df[tested]), study.error_rate, len(sizes))
    else:
        p_values = statistics.null.p_values(statistics.observed[tested], study.error_rate)

    estimate = fit.estimate[tested, 0]
    delta_beta = np.full(len(estimate), np.nan) if study.values.scale == "linear" else estimate
    tests = result_table(estimate, delta_beta, t, p_values)
    tests["se"] = standard_error(fit)[tested]
    result = span_result(source, state, spans_from_sizes(sizes[tested]), tests, n_tests=p_values.n_tests)
    return store_tests(study, result, output, {"max_gap": max_gap, "max_cpgs": max_cpgs}, unit="beta", signed=True)
