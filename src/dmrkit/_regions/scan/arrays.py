"""The two passes of the scan of an array: one that plans the tests, and one that makes them in every draw."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dmrkit._analysis.study import Study
from dmrkit._core.values import Chunk
from dmrkit._inference.engine import Engine
from dmrkit._inference.hypothesis_weights import HypothesisWeights
from dmrkit._inference.scores import Scores
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import bounds_of, unit_rows
from dmrkit._regions.scan.candidates import Plan
from dmrkit._regions.scan.run_variances import RunPrior, residual_variances, sampled_runs
from dmrkit._regions.scan.selection import Scanned, best_candidates
from dmrkit._regions.scan.sites import ScannedProbes
from dmrkit._regions.scan.statistics import ChunkTests
from dmrkit._tuning import scan as tuning


class _Dependence(NamedTuple):
    """How neighbouring probes vary together."""

    correlation: Floats
    """Of each probe with the next, given the covariates. It is 0 at a chunk's end, where a cluster ends too."""
    run_variances: Floats
    """The relative variances of the sums of the sampled runs."""


def _measure_dependence(engine: Engine, first: Ints, last: Ints, chunk: Chunk) -> _Dependence:
    """Return the correlations in a chunk, and the variances of those of the sampled runs that lie in it."""
    scores = Scores.of(engine, chunk.scores)
    unit_residuals = unit_rows(scores.residuals)
    correlation = np.einsum("ji,ji->j", unit_residuals[:-1], unit_residuals[1:])

    start = chunk.span.start
    here = slice(*np.searchsorted(first, [start, chunk.span.stop]))
    variances = residual_variances(scores, first[here] - start, last[here] - start)
    return _Dependence(np.r_[correlation, 0].astype(np.float32), variances)


@dataclass(frozen=True)
class _Scanner:
    """The tests of one genome."""

    engine: Engine
    plan: Plan
    prior: RunPrior
    weights: HypothesisWeights | None
    model: Model
    """The design without sample weights, from which the reported changes come."""
    min_delta: float | None

    def scan(self, chunk: Chunk) -> Scanned:
        """Test the candidates of some whole clusters, in all permutations and in the observed design."""
        scores = Scores.of(self.engine, chunk.scores)
        weights = np.ones(len(chunk.columns)) if self.weights is None else self.weights.of(chunk.betas)
        tests = ChunkTests.of(chunk, scores, self.plan, self.prior, weights)

        # Overlapping candidates show the same region, so a permutation counts only its peaks along each cluster.
        null = self.engine.empty_null()
        in_cluster, _ = self.plan.neighbours(chunk)
        for draws in scores.permuted():
            equivalent_z = tests.best_from_each_probe(draws)
            null.add(equivalent_z, draws.perms, in_cluster, tuning.MIN_REPORTED_Z)
            draws.count_small(null, weights)

        observed = scores.observed
        observed.count_small(null, weights)
        z = observed.z_by_direction[:, 0]
        candidates = tests.each_candidate(observed)
        n_probes = len(self.plan.in_cluster) + 1
        return Scanned(best_candidates(chunk, candidates, z, n_probes, self.model, self.min_delta), null)


def scan_array(study: Study, probes: ScannedProbes) -> Scanned:
    """Plan the tests in a first pass over the probes, and make them in a second."""
    engine = study.engine(len(probes.columns) // tuning.PROBES_PER_TEST)
    clusters = bounds_of(probes.in_cluster)

    first, last = sampled_runs(clusters, tuning.PRIOR_LENGTHS)
    dependence = study.map_chunks(probes.columns, partial(_measure_dependence, engine, first, last), clusters)
    plan = Plan.of(probes.in_cluster, dependence.correlation[:-1], engine.df, engine.model.n_tested)
    prior = RunPrior.fit(last - first, dependence.run_variances, np.full(len(first), float(engine.df)))

    scanner = _Scanner(engine, plan, prior, study.hypothesis_weights, study.model, study.min_delta)
    return study.map_chunks(probes.columns, scanner.scan, clusters)
