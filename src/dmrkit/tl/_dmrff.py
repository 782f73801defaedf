"""dmrff: inverse-variance meta-analysis of neighbouring probes, allowing for their correlation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from dmrkit._analysis.arguments import Inference
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.tables import result_table
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import Names
from dmrkit._inference import tails
from dmrkit._inference.analytic import with_intervals
from dmrkit._inference.linear import fit_with_residuals, standard_error, with_finite_t
from dmrkit._inference.resampling import Resampling
from dmrkit._inference.scores import Draws, Scores, Strengths
from dmrkit._inference.tails import Correction
from dmrkit._kernels import status
from dmrkit._kernels.basis import Model
from dmrkit._kernels.dmrff import best_runs, search
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.runs import (
    bounds_from_sizes,
    bounds_of,
    consecutive,
    members_of,
    observed_spans,
    run_means,
    signs_beyond,
    spans_of,
    unit_rows,
)
from dmrkit._kernels.spans import Spans, find_spans
from dmrkit._kernels.values import standard_deviations
from dmrkit._methods.shared.method import Method, span_result
from dmrkit._utils.checks import as_gap, check_between
from dmrkit._utils.seeds import Seed

# By chance alone, a longer run is all but never held together by significant probes.
_LONGEST_BY_CHANCE = 50


def implicit_tests(cluster_sizes: Ints, p_cutoff: float) -> int:
    """Count the runs that the search tests without looking at them, because their probes make no candidate.

    dmrff counts only the sub-runs of its candidates, yet any run of a cluster would be one, had it been extreme.
    Each counts with the chance that both its ends are then significant. That is for independent probes, the worst case.
    """
    n_probes, length = cluster_sizes.sum(), np.arange(2, _LONGEST_BY_CHANCE + 1)
    sizes, n_clusters = np.unique(cluster_sizes, return_counts=True)
    n_runs = np.maximum(sizes - length[:, None] + 1, 0) @ n_clusters
    threshold, cutoff = tails.normal_deviate(np.log([tails.ALPHA / n_probes, p_cutoff]))
    significant = special.ndtr((threshold / np.sqrt(length) - cutoff) / np.sqrt(1 - 1 / length))
    return int(n_probes + n_runs @ significant**2)


def count_tests(cluster_sizes: Ints, candidate_sizes: Ints, p_cutoff: float, *, calibrated: bool) -> int:
    """Return the number of tests to correct for: the probes and the sub-runs of candidates, or the implicit ones."""
    explicit = int(cluster_sizes.sum() + np.maximum(candidate_sizes * (candidate_sizes - 1) // 2, 1).sum())
    return max(explicit, implicit_tests(cluster_sizes, p_cutoff)) if calibrated else explicit


class _Found(NamedTuple):
    """Rows are regions, in genome order, except where noted."""

    size: Ints
    estimate: Floats
    error: Floats
    delta_beta: Floats
    strengths: Strengths | None
    status: Codes
    """Per probe. The regions are consecutive runs of the probes whose status is OK."""
    candidate_size: Ints


@dataclass(frozen=True)
class _Search:
    """The search for one design."""

    model: Model
    engine: Resampling | None
    max_gap: int
    p_cutoff: float

    def call(self, chunk: Chunk, positions: Ints) -> _Found:
        """Find the regions among probes in genome order."""
        probes, residuals = fit_with_residuals(
            self.model, chunk.m_values, chunk.betas_if_any, robust=self.engine is not None
        )
        probes = with_finite_t(probes, chunk.sds)
        state = probes.status
        kept = np.flatnonzero(state == status.OK)
        # Where samples share a subject, only the variation that is left says how tests are correlated.
        values = chunk.m_values[kept]
        values = np.where(np.isnan(values), np.nan, residuals[kept]) if len(self.model.subjects) else values
        sd, positions = standard_deviations(values), positions[kept]
        estimate, error = probes.estimate[kept, 0] / sd, standard_error(probes)[kept] / sd
        t, critical = estimate / error, tails.t_critical(probes.df[kept], self.p_cutoff)
        candidates = spans_of(signs_beyond(t, critical), positions, self.max_gap, bridge=True)
        lengths, weights = search(values, candidates, 1 / error, t)

        firsts = np.flatnonzero(lengths)
        regions, bounds = observed_spans(firsts, firsts + lengths[firsts]), bounds_from_sizes(lengths[firsts])
        members, weights = members_of(regions.first, regions.last), weights / error
        information = np.add.reduceat(weights[members], bounds[:-1])
        combined = np.add.reduceat((weights * estimate)[members], bounds[:-1]) / information
        strengths = (
            self._strengths(Scores.of(self.engine, chunk.scores[kept]), regions, positions) if self.engine else None
        )
        state[np.delete(kept, members)] = status.OUTSIDE
        delta_beta, spanned = run_means(probes.beta_estimate[kept[members]], bounds), candidates.last - candidates.first
        return _Found(np.diff(bounds), combined, 1 / np.sqrt(information), delta_beta, strengths, state, spanned)

    def _strengths(self, scores: Scores, regions: Spans, positions: Ints) -> Strengths:
        """Combine the calibrated z of each region, and of the best run in each candidate of the permutations."""
        units, critical = unit_rows(scores.residuals), float(tails.normal_deviate(np.log([self.p_cutoff]))[0])

        def find(draws: Draws) -> tuple[Spans, Floats]:
            marks = np.ascontiguousarray(signs_beyond(draws.z, critical).T)
            spans = find_spans(marks, positions, self.max_gap, True) if len(draws.runs) else regions
            return spans, best_runs(units, spans, draws.z)

        return Strengths(*scores.search(find)[2:])


@dataclass(kw_only=True)
class Dmrff(Method):
    """To be removed."""

    name = "dmrff"
    citation = "dmrff (Suderman et al. 2018, doi:10.1101/508556)"
    key_added: str = "dmrff"
    max_gap: int = 500
    p_cutoff: float = 0.05

    @property
    def has_signed_statistic(self) -> bool:
        return True

    def compute(self) -> Result:
        check_between("p_cutoff", self.p_cutoff, 1e-100, 1)
        self.require_one_term()
        offsets, max_gap = self.places.offsets, as_gap("max_gap", self.max_gap)
        engine = self.engine(self.probe_sample.n_testable) if self.calibrated else None
        finder = _Search(self.model, engine, max_gap, self.p_cutoff)
        clusters = bounds_of(np.diff(offsets) <= max_gap)

        def work(chunk: Chunk) -> _Found:
            return finder.call(chunk, offsets[chunk.span])

        found = self.map_chunks(self.places.columns, work, clusters)
        z, margin = found.estimate / found.error, tails.Z_CRITICAL * found.error
        if found.strengths is None:
            n_tests = count_tests(np.diff(clusters), found.candidate_size, self.p_cutoff, calibrated=False)
            p_values = tails.corrected(tails.log_chi2_tail(z**2, 1), self.error_rate, n_tests)
        else:
            strength, null = found.strengths
            n_tested = np.count_nonzero(np.isin(found.status, (status.OK, status.OUTSIDE)))
            p_values = null.p_values(strength, self.error_rate, int(n_tested))
            margin = np.abs(found.estimate) * max(null.quantile(1 - tails.ALPHA), 0) / strength.clip(0.1)
        tests = result_table(found.estimate, found.delta_beta, z, with_intervals(p_values, found.estimate, margin))
        spans = consecutive(found.size)
        return span_result(self, found.status, spans, tests.assign(se=found.error), n_tests=p_values.n_tests)


@tool("method", "dmrff (Suderman et al. 2018, doi:10.1101/508556)")
def dmrff(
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
    return Dmrff(**locals()).run()
