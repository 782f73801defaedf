"""dmrff: inverse-variance meta-analysis of neighbouring probes, allowing for their correlation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import Study, prepare
from dmrkit._analysis.thresholds import Origin
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._core.tables import PValues, result_table
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._inference import tails
from dmrkit._inference.engine import Engine
from dmrkit._inference.intervals import with_intervals
from dmrkit._inference.linear import fit_with_residuals, standard_error, with_finite_t
from dmrkit._inference.scores import Draws, Scores, Statistics
from dmrkit._inference.tails import Correction
from dmrkit._kernels import status
from dmrkit._kernels.basis import Model
from dmrkit._kernels.dmrff import best_runs, search
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.runs import (
    bounds_from_sizes,
    bounds_of,
    members_of,
    observed_spans,
    reduce_spans,
    run_means,
    signs_beyond,
    spans_from_sizes,
    spans_of,
    unit_rows,
)
from dmrkit._kernels.spans import Spans, find_spans
from dmrkit._kernels.values import standard_deviations
from dmrkit._regions.subruns import count_tests
from dmrkit._regions.tables import span_result
from dmrkit._tuning import callers as tuning
from dmrkit._utils.checks import as_gap, check_between
from dmrkit._utils.seeds import Seed


class _Found(NamedTuple):
    """What the search found. Rows are regions, in genome order, except where noted."""

    size: Ints
    estimate: Floats
    error: Floats
    delta_beta: Floats
    statistics: Statistics | None
    """The calibrated |z|, and those of the permutations. None as published."""
    status: Codes
    """One for each probe. The regions are consecutive runs of the probes whose status is OK."""
    candidate_size: Ints
    """One for each candidate."""


@dataclass(frozen=True)
class _Search:
    """dmrff's search for one design. Without an ``engine``, it is as published."""

    model: Model
    engine: Engine | None
    offsets: Ints
    """The positions of all probes with coordinates."""
    max_gap: int
    p_cutoff: float

    def in_chunk(self, chunk: Chunk) -> _Found:
        """Find the regions among a chunk's probes."""
        calibrated = self.engine is not None
        fit, residuals = fit_with_residuals(self.model, chunk.m_values, chunk.betas_if_any, sandwich=calibrated)
        fit = with_finite_t(fit, chunk.sds)
        kept = np.flatnonzero(fit.status == status.OK)
        positions = self.offsets[chunk.span][kept]
        values = chunk.m_values[kept]
        if len(self.model.subjects):
            # Where samples share a subject, only the variation that is left says how tests are correlated.
            values = np.where(np.isnan(values), np.nan, residuals[kept])

        # Each probe's least-squares estimate and standard error, in units of its SD.
        sd = standard_deviations(values)
        estimate = fit.estimate[kept, 0] / sd
        error = standard_error(fit)[kept] / sd
        t = estimate / error

        # A candidate is a run of significant probes of one sign, with all the probes between them.
        signs = signs_beyond(t, tails.t_critical(fit.df[kept], self.p_cutoff))
        candidates = spans_of(signs, positions, self.max_gap, bridge=True)

        # Each is cut into regions: the sub-run with the largest |z|, and then likewise on each side of it.
        length_from, solved = search(values, candidates, 1 / error, t)
        first = np.flatnonzero(length_from)
        size = length_from[first]
        regions = observed_spans(first, first + size)
        members = members_of(regions.first, regions.last)
        bounds = bounds_from_sizes(size)

        # Generalized least squares, with Omega = (se se') * (R + 0.05 I) and the weights w = Omega^-1 1:
        # S^2 = 1 / sum(w), and B = S^2 sum(w * estimate).
        weights = solved / error
        information = reduce_spans(np.add, weights, regions)
        combined = reduce_spans(np.add, weights * estimate, regions) / information

        statistics = None
        if self.engine is not None:
            statistics = self._statistics(Scores.of(self.engine, chunk.scores[kept]), regions, positions)

        state = fit.status
        state[np.delete(kept, members)] = status.OUTSIDE
        return _Found(
            size=size,
            estimate=combined,
            error=1 / np.sqrt(information),
            delta_beta=run_means(fit.beta_estimate[kept[members]], bounds),
            statistics=statistics,
            status=state,
            candidate_size=candidates.last - candidates.first,
        )

    def _statistics(self, scores: Scores, regions: Spans, positions: Ints) -> Statistics:
        """Combine the calibrated z of each region, and of the best run in each candidate of the permutations."""
        units = unit_rows(scores.residuals)
        critical = float(tails.normal_deviate(np.log([self.p_cutoff]))[0])

        def find(draws: Draws) -> tuple[Spans, Floats]:
            spans = regions
            if len(draws.perms):
                # Each permutation has candidates of its own.
                signs = np.ascontiguousarray(signs_beyond(draws.z, critical).T)
                spans = find_spans(signs, positions, self.max_gap, bridge=True)
            return spans, best_runs(units, spans, draws.z)

        found = scores.search(find)
        return Statistics(found.statistic, found.null)


def _published_p_values(study: Study, found: _Found, cluster_sizes: Ints, p_cutoff: float) -> PValues:
    """Take z = B / S as normal, and correct for the probes and the sub-runs of the candidates."""
    z = found.estimate / found.error
    n_tests = count_tests(cluster_sizes, found.candidate_size, p_cutoff, calibrated=False)
    p_values = tails.corrected(tails.log_chi2_tail(z**2, 1), study.error_rate, n_tests)
    return with_intervals(p_values, found.estimate, tails.Z_CRITICAL * found.error)


def _calibrated_p_values(study: Study, found: _Found, statistics: Statistics) -> PValues:
    """Compare each region with the best sub-runs of the candidates in the permutations."""
    n_probes = np.count_nonzero(np.isin(found.status, (status.OK, status.OUTSIDE)))
    p_values = statistics.null.p_values(statistics.observed, study.error_rate, int(n_probes))

    # The standard error that a calibrated z implies is |B| / z, and the critical value is that of the permutations.
    critical = max(statistics.null.quantile(1 - tails.ALPHA), 0)
    margin = np.abs(found.estimate) * critical / statistics.observed.clip(tuning.LEAST_Z_FOR_MARGIN)
    return with_intervals(p_values, found.estimate, margin)


@tool("method", "dmrff (Suderman et al. 2018, doi:10.1101/508556)")
def dmrff(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    contrast: LevelWeights | None = None,
    subject: str | None = None,
    comparison: Level | None = None,
    min_delta: float | None = None,
    inference: Inference = "calibrated",
    correction: Correction | None = None,
    max_gap: int = 500,
    p_cutoff: float = 0.05,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "dmrff",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find runs of probes that change in one direction, with dmrff (Suderman et al. 2018).

    It tests one term: a continuous variable, or one level against another.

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
    min_delta
        Test whether a region's mean change in beta, ``delta_beta``, is beyond this, up or down. For data that are no
        betas, it is a mean change in their values. The regions and their estimates stay as they are.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
    max_gap
        The largest distance, in bases, between neighbouring significant probes of a candidate.
    p_cutoff
        The least-squares p-value below which a probe can start or extend a candidate.
    n_perms
        The number of permutations; by default 999. All probes contribute to the null distribution, so large studies
        need fewer, down to 199: from 20,000 probes on. The published method takes none.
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
    results and ``status``) and ``uns[key_added]`` (``params``, ``n_tests`` and ``regions``). ``regions`` has all
    sub-regions that the candidates were split into, significant or not: ``estimate`` is in standard deviations of the
    M-values, with ``se``, ``ci_low`` and ``ci_high``, and ``statistic`` is the z-score ``estimate / se``.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.dmrff(adata, "group", covariates=["age", "sex"])
    >>> hits = dk.get.regions(adata, "dmrff", alpha=0.05)
    >>> hits.groupby("Chromosome", observed=True)["n_cpgs"].sum().to_dict()  # CpGs in significant regions
    {'chr4': 11, 'chr5': 12}
    """
    check_between("p_cutoff", p_cutoff, 1e-100, 1)
    gap = as_gap("max_gap", max_gap)
    source = Source("dmrff", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    study = prepare(source, question, procedure, min_delta=min_delta)
    study.require_one_term()

    places = study.places
    clusters = bounds_of(np.diff(places.offsets) <= gap)
    engine = study.engine(study.probe_sample.n_testable) if study.calibrated else None
    finder = _Search(study.model, engine, places.offsets, gap, p_cutoff)
    found = study.map_chunks(places.columns, finder.in_chunk, clusters)

    if found.statistics is None:
        p_values = _published_p_values(study, found, np.diff(clusters), p_cutoff)
    else:
        p_values = _calibrated_p_values(study, found, found.statistics)
    tests = result_table(found.estimate, found.delta_beta, found.estimate / found.error, p_values)
    tests["se"] = found.error
    result = span_result(source, found.status, spans_from_sizes(found.size), tests, n_tests=p_values.n_tests)
    options = {"min_delta": min_delta, "max_gap": max_gap, "p_cutoff": p_cutoff}
    origin = Origin(searched=True, engine_z=None if found.statistics is None else found.statistics.observed)
    return store_tests(study, result, output, options, signed=True, origin=origin)
