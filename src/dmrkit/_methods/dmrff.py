"""dmrff: inverse-variance meta-analysis of neighbouring probes, allowing for their correlation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from dmrkit._core.results import Result
from dmrkit._core.tables import result_table
from dmrkit._core.values import Chunk
from dmrkit._inference import tails
from dmrkit._inference.analytic import Analytic, Evidence
from dmrkit._inference.linear import least_squares, standard_error, without_perfect_fits
from dmrkit._inference.permutations import Null, identity
from dmrkit._inference.resampling import Resampling
from dmrkit._kernels import permuted, status
from dmrkit._kernels.basis import Model, complete_basis
from dmrkit._kernels.dmrff import region_scores, search
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.linear import reduced_residuals
from dmrkit._kernels.runs import bounds_from_sizes, bounds_of, consecutive, members_of, run_ids, run_means, signs_beyond
from dmrkit._kernels.spans import Spans, find_spans
from dmrkit._kernels.values import standard_deviations
from dmrkit._methods.shared.method import Method, span_result
from dmrkit._utils.checks import as_gap, check_between

type _Finder = Callable[[Floats, Floats], tuple[Ints, Floats, Spans]]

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


def _without_own_trends(model: Model, residuals: Floats) -> Floats:
    """Remove each subject's own slope on the tested term, unless that leaves too little, as it does in pairs.

    Weights from correlations that include those slopes would suit the observed order better than any permutation.
    """
    x, starts, subject = complete_basis(model).q[-1], model.subjects[:-1], run_ids(model.subjects)
    if len(x) < 2.5 * len(starts):
        return residuals
    slopes = np.add.reduceat(np.nan_to_num(residuals) * x, starts, axis=1) / np.add.reduceat(x * x, starts)
    return np.ascontiguousarray(residuals - slopes[:, subject] * x)


class _Found(NamedTuple):
    """Rows are regions, in genome order, except where noted."""

    size: Ints
    estimate: Floats
    error: Floats
    delta_beta: Floats
    evidence: Evidence
    status: Codes
    """Per probe. The regions are consecutive runs of the probes whose status is OK."""
    candidate_size: Ints


@dataclass(frozen=True)
class _Search:
    """The search for one design."""

    engine: Analytic
    max_gap: int
    p_cutoff: float

    def call(self, m_values: Floats, betas: Floats | None, positions: Ints) -> _Found:
        """Find the regions among probes x samples in genome order."""
        engine, model = self.engine, self.engine.model
        probes = without_perfect_fits(least_squares(model, m_values, betas, robust=engine.calibrated))
        state, kept = probes.status, np.flatnonzero(probes.status == status.OK)
        residuals = reduced_residuals(model, m_values[kept])
        # Where subjects have intercepts of their own, only the variation within them says how tests are correlated.
        values = residuals if len(model.subjects) else m_values[kept]
        sd = standard_deviations(values)
        residuals = residuals / sd[:, None]
        if engine.permutes and len(model.subjects):
            values = _without_own_trends(model, values)
        estimate = probes.estimate[kept, 0] / sd
        error, df = standard_error(probes)[kept] / sd, probes.df[kept]
        if engine.calibrated and len(model.subjects):
            # Subjects with trends of their own would otherwise turn most of the genome into candidates.
            floor = 1e-10 * (probes.ss_tested + probes.ss_residual) / np.maximum(probes.df, 1)
            error = (probes.unit_error * np.sqrt(np.maximum(probes.robust_variance, floor)))[kept] / sd
            df = np.round(probes.robust_df[kept], 2)
        critical, positions = tails.t_critical(df, self.p_cutoff), positions[kept]

        def find(estimate: Floats, error: Floats) -> tuple[Ints, Floats, Spans]:
            t = estimate / error
            candidates = find_spans(signs_beyond(t, critical), positions, self.max_gap, True)
            return *search(values, candidates, 1 / error, t), candidates

        lengths, weights, candidates = find(estimate[None], error[None])
        runs, firsts = np.divmod(np.flatnonzero(lengths), len(kept) or 1)
        size = lengths[0, firsts]
        bounds = bounds_from_sizes(size)
        members = members_of(firsts, firsts + size)
        weights /= error
        information = np.add.reduceat(weights[0, members], bounds[:-1])
        combined = np.add.reduceat((weights[0] * estimate)[members], bounds[:-1]) / information
        evidence = Evidence(tails.log_chi2_tail(combined**2 * information, 1), tails.Z_CRITICAL / np.sqrt(information))

        if engine.calibrated:
            # A region's estimate is the slope of a weighted sum of its probes, which can be tested like one probe.
            scores = region_scores(residuals, weights, runs, firsts, size, identity(residuals.shape[1]))
            scores /= information[:, None]
            summed = engine.test(engine.fit(scores))
            evidence = Evidence(np.maximum(evidence.log_p, summed.log_p), np.maximum(evidence.margin, summed.margin))
            if isinstance(engine, Resampling):
                evidence = evidence._replace(strength=self._strengths(scores), null=self._null(engine, residuals, find))

        state[np.delete(kept, members)] = status.OUTSIDE
        delta_beta = run_means(probes.beta_estimate[kept[members]], bounds)
        spanned = candidates.last - candidates.first
        return _Found(size, combined, 1 / np.sqrt(information), delta_beta, evidence, state, spanned)

    def _strengths(self, scores: Floats) -> Floats:
        fit = least_squares(self.engine.model, scores, robust=True)
        return permuted.fitted_strengths(self.engine.model, fit)

    def _null(self, engine: Resampling, residuals: Floats, find: _Finder) -> Null:
        """Run the whole search on each permutation."""
        model, permutations = engine.model, engine.permutations
        null, standardised = Null.empty(permutations), residuals / model.relative_sds
        for runs, orders in permutations:
            estimate, error = (np.ascontiguousarray(part.T) for part in permuted.estimates(model, residuals, orders))
            lengths, weights, _ = find(estimate, error)
            found, firsts = np.divmod(np.flatnonzero(lengths), len(residuals) or 1)
            scores = region_scores(standardised, weights / error, found, firsts, lengths[found, firsts], orders)
            null.add(self._strengths(scores * model.relative_sds).reshape(1, -1), runs[found])
        return null


@dataclass(kw_only=True)
class Dmrff(Method):
    """Find runs of probes that change in one direction, with dmrff (Suderman et al. 2018).

    It tests one term: a continuous variable, or one level against another.

    Parameters
    ----------
    max_gap
        The largest distance, in bases, between neighbouring significant probes of a candidate.
    p_cutoff
        The least-squares p-value below which a probe can start or extend a candidate.

    Returns
    -------
    {regions_written} ``regions`` has every piece of every candidate: ``estimate`` is in standard deviations of the
    M-values, with ``se``, ``ci_low`` and ``ci_high``, and ``statistic`` is their ratio z.
    """

    name = "dmrff"
    citation = "dmrff (Suderman et al. 2018, doi:10.1101/508556)"
    key_added: str = "dmrff"
    max_gap: int = 500
    p_cutoff: float = 0.05

    def compute(self) -> Result:
        check_between("p_cutoff", self.p_cutoff, 1e-100, 1)
        self.require_one_term()
        offsets, finder = self.places.offsets, _Search(self.engine(), as_gap("max_gap", self.max_gap), self.p_cutoff)
        clusters = bounds_of(np.diff(offsets) <= finder.max_gap)

        def work(chunk: Chunk) -> _Found:
            return finder.call(chunk.m_values, chunk.betas_if_any, offsets[chunk.span])

        found = self.map_chunks(self.places.columns, work, clusters)
        n_tests = count_tests(np.diff(clusters), found.candidate_size, self.p_cutoff, calibrated=self.calibrated)
        p_values = finder.engine.conclude(found.evidence, found.estimate, n_tests, self.error_rate)
        tests = result_table(found.estimate, found.delta_beta, found.estimate / found.error, p_values)
        return span_result(self, found.status, consecutive(found.size), tests.assign(se=found.error), n_tests=n_tests)
