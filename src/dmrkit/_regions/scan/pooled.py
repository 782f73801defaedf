"""The scan of counts with replicates. Each sample's reads are pooled over a window, which is then tested as a probe is.

One site has too few reads to show how the samples vary, and may lack reads in most of them. So a window is studentised
once, after the pooling. The engine learns the samples' weights and the variance ratios from windows too.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from dmrkit._analysis.study import Study
from dmrkit._core.values import Chunk
from dmrkit._inference.engine import Engine
from dmrkit._inference.linear import least_squares
from dmrkit._inference.scores import Draws, Scores
from dmrkit._inference.tails import ALPHA
from dmrkit._kernels import status
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.linear import estimable, reduced_residuals, testable
from dmrkit._kernels.pooled_reads import best_in_each_draw, limit_by_skew, pooled_residuals
from dmrkit._kernels.runs import bounds_from_sizes, members_of
from dmrkit._kernels.spans import running_sums
from dmrkit._regions.scan.equivalent_z import Lines, chi2_critical_values, lines_through
from dmrkit._regions.scan.extents import Regions
from dmrkit._regions.scan.run_variances import RunPrior, sampled_runs
from dmrkit._regions.scan.selection import Scanned, best_candidates
from dmrkit._regions.scan.sites import ScannedProbes
from dmrkit._regions.scan.windows import Grid
from dmrkit._tuning import engine as engine_tuning
from dmrkit._tuning import scan as tuning


def _chance_of_lacking_a_group(groups: Ints, n_seen: Ints) -> Floats:
    """Return a bound on the chance that so many samples, drawn at random, include none of some group."""
    n_samples = len(groups)
    by_number = stats.hypergeom.pmf(0, n_samples, np.bincount(groups)[:, None], np.arange(n_samples + 1)).sum(axis=0)
    return np.asarray(by_number[n_seen])


def site_status(groups: Ints, chunk: Chunk) -> Codes:
    """Say which sites add to a window, given the samples' ``groups``: those at which the samples differ.

    If only the sites with reads in every group were kept, the observed design would have more to show than its
    permutations. So a site that lacks a group is left out only if chance hardly explains that, as after a join.
    """
    assert chunk.reads is not None
    proportions = chunk.reads.proportions
    n_seen = np.count_nonzero(~np.isnan(proportions), axis=1)
    varies = np.nanmax(proportions, axis=1, initial=0) > 0
    varies &= np.nanmin(proportions, axis=1, initial=1) < 1
    lacks_a_group = ~estimable(chunk.values.model, proportions)
    lacks_a_group &= _chance_of_lacking_a_group(groups, n_seen) < tuning.ONE_SIDED_CHANCE
    causes = [n_seen < 2, lacks_a_group, ~varies]
    return np.select(causes, [status.TOO_FEW, status.NOT_ESTIMABLE, status.CONSTANT], status.OK).astype(np.int8)


def _pool(chunk: Chunk, first: Ints, last: Ints) -> tuple[Floats, Floats]:
    assert chunk.reads is not None
    dispersion = chunk.values.dispersion
    weights = chunk.reads.weights(dispersion)
    return pooled_residuals(chunk.sample_scores, weights, first, last, tuning.SHARED_DISPERSION * dispersion)


def window_scores(chunk: Chunk, first: Ints, last: Ints) -> Floats:
    """Return windows x the model's samples of pooled residuals, in units of their SD."""
    pooled, sds = _pool(chunk, first, last)
    pooled /= sds
    return pooled if chunk.values.pools is None else chunk.values.pools.average(pooled)


def _third_cumulants(chunk: Chunk, first: Ints, last: Ints) -> Floats:
    """Return what the sampling of reads gives the :func:`window_scores`. It is large for few reads near 0 or 1."""
    assert chunk.reads is not None
    proportions, depth = chunk.reads
    weights = chunk.reads.weights(chunk.values.dispersion)
    mean = np.nansum(weights * proportions, axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)

    # A proportion of n reads has the third cumulant v (1 - 2 mean) / n^2, and is pooled with the factor w / sqrt(v).
    of_sites = weights**3 / np.fmax(depth, 1) ** 2 * (1 - 2 * mean) / np.sqrt(mean * (1 - mean))
    running = running_sums(of_sites)
    cumulants = (running[last] - running[first]) / _pool(chunk, first, last)[1] ** 3
    pools = chunk.values.pools
    return cumulants if pools is None else pools.average(cumulants) / np.diff(pools.bounds) ** 2


def _scores_of_runs(chunk: Chunk) -> Floats:
    return window_scores(chunk, chunk.bounds[:-1], chunk.bounds[1:])


def _window_prior(model: Model, lengths: Ints, scores: Floats) -> RunPrior:
    """Fit limma's prior to windows x samples of pooled residuals that can be tested."""
    fit = least_squares(model, scores)
    prior = RunPrior.fit(lengths, fit.ss_residual / fit.df, fit.df)
    # A study with too few windows for a prior has the variance of 1 that the reads predict, as one degree of freedom.
    return prior._replace(df=prior.df.clip(1))


@dataclass(frozen=True)
class _Scanner:
    """The tests of one genome."""

    engine: Engine
    grid: Grid
    lines: Lines
    """One for each kind of window."""
    prior: RunPrior
    model: Model
    """The design without sample weights, from which the reported changes come."""
    min_delta: float | None

    def _site_z(self, chunk: Chunk, observed: Draws) -> Floats:
        """Return sites x directions of z. A site with too few samples for a t has the z that its reads give it."""
        n_sites = len(chunk.columns)
        residuals = np.nan_to_num(reduced_residuals(self.engine.model, chunk.scores))
        from_reads = residuals[:, self.engine.layout.order] @ self.engine.batches[0].terms[0].T
        has_t = observed.scores.fit.status[:n_sites, None] == status.OK
        return np.where(has_t, observed.z_by_direction[:n_sites, 0], from_reads)

    def _observed_chi2(self, chunk: Chunk, observed: Draws, first: Ints, last: Ints) -> Floats:
        """Return each window's z^2, limited by the skew of its reads.

        One methylated read of two is far out beside deep samples that have none, and yet no rare event. Permutations
        put a deep sample in its place, and so do not show that.
        """
        z = observed.z_by_direction[:, 0].copy()
        notable = np.flatnonzero(np.abs(z).max(axis=1) > tuning.CHANGED_PROBE_Z)
        cumulants = _third_cumulants(chunk, first[notable], last[notable])
        has_reads = ~np.isnan(cumulants)

        # Each direction is a weighted sum of the samples that have reads.
        order = np.argsort(self.engine.layout.order)
        for direction, term in enumerate(self.engine.batches[0].terms[0][:, order].astype(float)):
            contrast = term * self.engine.model.root_weights
            sd = np.sqrt(has_reads @ contrast**2)
            skewness = np.nan_to_num(cumulants) @ contrast**3 / sd**3
            from_reads = observed.scores.residuals[notable] @ term / sd
            z[notable, direction] = limit_by_skew(z[notable, direction], from_reads, skewness)
        return np.sum(z**2, axis=1)

    def scan(self, chunk: Chunk) -> Scanned:
        """Test the windows of some whole clusters, in all permutations and in the observed design."""
        first, last, kind = self.grid.windows(chunk)
        scores = Scores.of(self.engine, window_scores(chunk, first, last), self.prior.at(last - first))
        intercept = self.lines.intercept[kind]
        slope = self.lines.slope[kind]
        # The share of true nulls is that of the single sites, which come first.
        site_weights = np.ones(len(chunk.columns))

        # Regions are chosen in each permutation as they are in the observed design.
        null = self.engine.empty_null()
        for draws in scores.permuted():
            z = np.ascontiguousarray(draws.z)
            draw, equivalent_z = best_in_each_draw(z, intercept, slope, first, last, tuning.MIN_REPORTED_Z)
            null.add(equivalent_z[None], draws.perms[draw])
            draws.count_small(null, site_weights)

        observed = scores.observed
        observed.count_small(null, site_weights)
        squared = intercept + slope * self._observed_chi2(chunk, observed, first, last)
        candidates = Regions(first, last, np.sqrt(squared.clip(0)))
        z = self._site_z(chunk, observed)
        return Scanned(best_candidates(chunk, candidates, z, self.grid.n_sites, self.model, self.min_delta), null)


def scan_pooled(study: Study, probes: ScannedProbes) -> Scanned:
    """Learn from a sample of the windows, and then test them all."""
    grid = Grid.of(probes)
    first, last = sampled_runs(grid.clusters, tuning.WINDOW_PRIOR_LENGTHS)
    columns = probes.columns[members_of(first, last)]
    sample = study.map_chunks(columns, _scores_of_runs, bounds_from_sizes(last - first))
    can_be_tested = testable(study.model, sample)
    if not can_be_tested.any():
        raise ValueError(
            f"No stretch of sites has the reads to test {study.design.contrast}: that takes reads in every group that "
            "is compared, and in two samples of a group that has several."
        )
    sample = sample[can_be_tested]
    lengths = (last - first)[can_be_tested]

    step = -(-len(sample) // engine_tuning.SAMPLED_PROBES)
    engine = study.engine(grid.n_sites // tuning.PROBES_PER_TEST, np.ascontiguousarray(sample[::step]))
    prior = _window_prior(engine.model, lengths, sample)
    critical = chi2_critical_values(grid.weights * ALPHA / grid.n_sites, engine.model.n_tested)
    scanner = _Scanner(engine, grid, lines_through(critical, grid.n_sites), prior, study.model, study.min_delta)
    return study.map_chunks(probes.columns, scanner.scan, grid.clusters)
