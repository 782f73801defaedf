"""The scan's two passes over the genome: one that plans the tests, and one that makes them in every draw."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from dmrkit._analysis.study import Study
from dmrkit._analysis.thresholds import probe_changes
from dmrkit._core.tables import PValues
from dmrkit._core.values import Chunk
from dmrkit._inference import tails
from dmrkit._inference.calibrate import default_correction
from dmrkit._inference.engine import Engine
from dmrkit._inference.hypothesis_weights import HypothesisWeights
from dmrkit._inference.null import Null
from dmrkit._inference.scores import Scores
from dmrkit._inference.threshold import share_beyond
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Bools, Codes, Floats, Ints
from dmrkit._kernels.runs import bounds_of, unit_rows
from dmrkit._regions.scan.candidates import Plan, cut_long_clusters
from dmrkit._regions.scan.extents import (
    Regions,
    along_axes,
    best_disjoint,
    directions,
    main_axes,
    trim_to_changed_probes,
    whole_regions,
    without_turns,
)
from dmrkit._regions.scan.run_variances import RunPrior, residual_variances, sampled_runs
from dmrkit._regions.scan.statistics import ChunkTests, probe_weights
from dmrkit._tuning import scan as tuning


class ScannedProbes(NamedTuple):
    """The probes that can be tested, in genome order. A whole genome has many, so little is kept of each."""

    columns: Ints
    """Their positions in ``var``."""
    close: Bools
    """Whether each but the last is within ``max_gap`` of the next."""
    in_cluster: Bools
    """Likewise, but false where a very long cluster is cut. No candidate crosses such a cut, but a region may."""

    @classmethod
    def of(cls, columns: Ints, positions: Ints, max_gap: int) -> Self:
        """Find the clusters of probes, from ``positions`` along the whole genome."""
        gaps = np.diff(positions)
        close = gaps <= max_gap
        return cls(columns.astype(np.int32), close, cut_long_clusters(gaps, close))


class ScanResult(NamedTuple):
    """Regions that do not overlap, in genome order."""

    regions: Regions
    direction: Codes
    """Positions in ``extents.DIRECTIONS``."""
    p_values: PValues
    z: Floats
    """Each probe's z along its region's axis, or 0 outside the regions. For one tested term, the axis is that term."""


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
    variances = residual_variances(scores, probe_weights(chunk), first[here] - start, last[here] - start)
    return _Dependence(np.r_[correlation, 0].astype(np.float32), variances)


class _Scanned(NamedTuple):
    """What the scan of some clusters leaves."""

    best: Regions
    """The best observed candidates that do not overlap."""
    cores: Regions
    """Each of those, trimmed to its changed probes."""
    z: Floats
    """Probes x directions of the observed z or, with a threshold, of its share that lies beyond that."""
    null: Null
    """The equivalent z of the permutations."""


@dataclass(frozen=True)
class _Scanner:
    """The tests of one genome."""

    engine: Engine
    plan: Plan
    prior: RunPrior
    peak_distance: int
    weights: HypothesisWeights | None
    model: Model
    """The design without sample weights, from which the reported changes come."""
    min_delta: float | None

    def _shares_beyond(self, chunk: Chunk, candidates: Regions) -> tuple[Floats | float, Floats | float]:
        """Return the share of each candidate's mean change that is beyond the threshold, and of each probe's."""
        if not self.min_delta:
            return 1.0, 1.0
        changes = probe_changes(self.model, chunk)
        running = np.r_[0, np.cumsum(changes)]
        means = (running[candidates.last] - running[candidates.first]) / (candidates.last - candidates.first)
        return share_beyond(means, self.min_delta), share_beyond(changes, self.min_delta)[:, None]

    def scan(self, chunk: Chunk) -> _Scanned:
        """Test the candidates of some whole clusters, in all permutations and in the observed design."""
        scores = Scores.of(self.engine, chunk.scores)
        weights = np.ones(len(chunk.columns)) if self.weights is None else self.weights.of(chunk.betas)
        tests = ChunkTests.of(chunk, scores, self.plan, self.prior, weights)

        # Overlapping candidates show the same region, so a permutation counts only its peaks along each cluster.
        null = self.engine.empty_null()
        in_cluster, _ = self.plan.neighbours(chunk)
        for draws in scores.permuted():
            equivalent_z = tests.best_from_each_probe(draws)
            null.add(equivalent_z, draws.perms, in_cluster, tuning.MIN_REPORTED_Z, self.peak_distance)
            draws.count_small(null, weights)

        observed = scores.observed
        observed.count_small(null, weights)
        z = observed.z_by_direction[:, 0]
        candidates = without_turns(tests.each_candidate(observed), z, len(self.plan.in_cluster) + 1)

        # With a threshold, a large change is not to be diluted by smaller ones beside it.
        of_candidates, of_probes = self._shares_beyond(chunk, candidates)
        best = best_disjoint(candidates, of_candidates)
        cores = trim_to_changed_probes(best, candidates, z)
        return _Scanned(best.shifted(chunk.span.start), cores.shifted(chunk.span.start), of_probes * z, null)


def _scan_genome(study: Study, probes: ScannedProbes) -> _Scanned:
    """Plan the tests in a first pass over the probes, and make them in a second."""
    engine = study.engine(len(probes.columns) // tuning.PROBES_PER_TEST)
    clusters = bounds_of(probes.in_cluster)

    first, last = sampled_runs(clusters)
    dependence = study.map_chunks(probes.columns, partial(_measure_dependence, engine, first, last), clusters)
    shares = tuning.ARRAY_SHARES if study.values.coverage is None else tuning.SEQUENCING_SHARES
    plan = Plan.of(probes.in_cluster, dependence.correlation[:-1], engine.df, engine.model.n_tested, shares)
    prior = RunPrior.fit(last - first, dependence.run_variances, engine.df)

    scanner = _Scanner(
        engine, plan, prior, shares.peak_distance, study.hypothesis_weights, study.model, study.min_delta
    )
    return study.map_chunks(probes.columns, scanner.scan, clusters)


def find_regions(study: Study, probes: ScannedProbes) -> ScanResult:
    """Scan the probes, and return the regions with their p-values. Regions count their ends among ``probes``."""
    best, cores, z, null = _scan_genome(study, probes)
    # Any probe could have started a region. A maximum over candidates is no z, so its tail is fitted freely.
    p_values = partial(null.p_values, n_places=len(z), tail_fit="free")

    # Hits are decided at the design's default error rate, so the regions do not depend on the one that is asked for.
    is_hit = p_values(best.equivalent_z, default_correction(study.model)).columns["padj"] < tails.ALPHA
    threshold = best.equivalent_z[is_hit].min(initial=np.inf)
    regions = whole_regions(best, cores, z, probes.close, threshold)
    z_along = along_axes(z, regions, main_axes(z, regions))
    direction = directions(z_along, regions.spans)
    return ScanResult(regions, direction, p_values(regions.equivalent_z, study.error_rate), z_along)
