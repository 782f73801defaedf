"""What the scan of an array tests, and how it divides the error rate among that, as weighted Bonferroni would.

Both follow from the probes' positions and from their correlations given the covariates. Neither depends on the tested
variable, so the same plan serves every permutation.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dmrkit._core.chunks import join
from dmrkit._core.values import Chunk
from dmrkit._inference.tails import ALPHA
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.runs import bounds_of, run_ids
from dmrkit._kernels.scan import Candidates
from dmrkit._regions.scan.equivalent_z import Lines, absolute_sum_critical_values, chi2_critical_values, lines_through
from dmrkit._tuning import scan as tuning

# Stands for the number of candidates of a kind that has none, so that nothing is divided by zero.
_NO_CANDIDATES = 1e-9


def _nominal_levels(share: Floats | float, n_candidates: Floats | Ints | float, n_probes: int) -> Floats:
    """Divide a share of the error rate equally among some candidates, and return the level of each."""
    each = share / np.maximum(np.atleast_1d(n_candidates), _NO_CANDIDATES)
    return ALPHA * np.minimum(each, tuning.MAX_LEVEL_OVER_BONFERRONI / n_probes)


def _run_levels(share: float, lengths: Ints, exponent: float, cluster_sizes: Ints) -> Floats:
    """Divide a share of the error rate among lengths, as a power of them, and then among the runs of each length."""
    length_shares = share * lengths**exponent / np.sum(lengths**exponent)
    n_runs = np.maximum(cluster_sizes - lengths[:, None] + 1, 0).sum(axis=1)
    return _nominal_levels(length_shares, n_runs, int(cluster_sizes.sum()))


def _in_block(in_cluster: Bools, correlation: Floats) -> Bools:
    """Say which probes share a correlated block with the next."""
    return in_cluster & (correlation > tuning.BLOCK_CORRELATION)


def _summed_correlations(in_cluster: Bools, correlation: Floats, clusters: Ints) -> Floats:
    """Return each cluster's sum of the correlations between neighbours, each kept between 0 and that of a block."""
    with_next = np.zeros(clusters[-1])
    np.clip(correlation, 0, tuning.BLOCK_CORRELATION, out=with_next[:-1], where=in_cluster)
    return np.add.reduceat(with_next, clusters[:-1])


def _whitened_lengths(df: int) -> Ints:
    """Return the lengths of the runs that are decorrelated."""
    longest = min(df // tuning.DF_PER_WHITENED_PROBE, tuning.LONGEST_WHITENED_RUN)
    return np.arange(2, longest + 1)


def _all_runs(clusters: Ints, lengths: Ints, lines: Lines) -> Candidates:
    """Return every run of these lengths that lies within a cluster, sorted by its first and then its last probe."""
    cluster_end = clusters[1:][run_ids(clusters)]
    room = cluster_end - np.arange(clusters[-1])
    first, kind = np.nonzero(room[:, None] >= lengths)
    return lines.candidates(np.ascontiguousarray(first), first + lengths[kind], kind)


@dataclass(frozen=True)
class Plan:
    """The candidates of a genome, each kind with its line to the equivalent z. They are listed a chunk at a time."""

    in_cluster: Bools
    """Whether each probe but the last shares a cluster with the next."""
    correlation: Floats
    """Of each probe but the last with the next, given the covariates."""
    sum_lengths: Ints
    """The lengths of the runs that are summed, 1 included."""
    square_lengths: Ints
    """The lengths of the runs whose decorrelated z are squared and summed."""
    weakly_correlated: Bools
    """Which clusters are tested by the sum of their absolute z."""
    run_sum_lines: Lines
    """One for each of ``sum_lengths``."""
    block_sum_line: Lines
    cluster_sum_lines: Lines
    """One for each cluster."""
    run_square_lines: Lines
    """One for each of ``square_lengths``."""
    absolute_sum_lines: Lines
    """For clusters of 2, 3, ... probes."""

    @classmethod
    def of(cls, in_cluster: Bools, correlation: Floats, df: int, n_terms: int) -> Self:
        """Divide the error rate among the candidates, for ``n_terms`` tested and ``df`` residual degrees of freedom."""
        shares = tuning.ARRAY_SHARES
        clusters = bounds_of(in_cluster)
        sizes = np.diff(clusters)
        n_probes = clusters[-1]

        def chi2_lines(levels: Floats, n_squares: Ints | int = 1) -> Lines:
            return lines_through(chi2_critical_values(levels, n_squares * n_terms), n_probes)

        # Single probes, and sums of runs.
        single_level = _nominal_levels(shares.single_probes, n_probes, n_probes)
        run_lengths = np.array(tuning.SUM_LENGTHS)
        run_sum_levels = _run_levels(shares.run_sums, run_lengths, shares.length_exponent, sizes)

        # Sums of blocks.
        in_block = _in_block(in_cluster, correlation)
        starts_block = in_block & ~np.r_[False, in_block][:-1]
        block_level = _nominal_levels(shares.block_sums, starts_block.sum(), n_probes)

        # Sums of whole clusters. Correlated probes tend to change together, so their cluster gets a larger part.
        summed_correlation = _summed_correlations(in_cluster, correlation, clusters)
        weights = np.minimum(tuning.CLUSTER_BASE_WEIGHT + summed_correlation, tuning.CLUSTER_MAX_WEIGHT)
        cluster_levels = _nominal_levels(shares.cluster_sums * weights, weights[sizes > 1].sum(), n_probes)

        # Sums of squares of runs.
        square_lengths = _whitened_lengths(df)
        square_levels = _run_levels(shares.run_squares, square_lengths, shares.length_exponent, sizes)

        # Sums of absolute values. They are for changes in both directions where decorrelating does little for those.
        absolute_lengths = _whitened_lengths(df)
        weakly_correlated = summed_correlation < tuning.WEAK_CORRELATION * (sizes - 1)
        weakly_correlated &= np.isin(sizes, absolute_lengths)
        (absolute_level,) = _nominal_levels(shares.cluster_absolute_sums, weakly_correlated.sum(), n_probes)
        absolute_critical = absolute_sum_critical_values(absolute_level, absolute_lengths, n_terms)

        return cls(
            in_cluster=in_cluster,
            correlation=correlation,
            sum_lengths=np.r_[1, run_lengths],
            square_lengths=square_lengths,
            weakly_correlated=weakly_correlated,
            run_sum_lines=chi2_lines(np.r_[single_level, run_sum_levels]),
            block_sum_line=chi2_lines(block_level),
            cluster_sum_lines=chi2_lines(cluster_levels),
            run_square_lines=chi2_lines(square_levels, n_squares=square_lengths),
            absolute_sum_lines=lines_through(absolute_critical, n_probes),
        )

    def neighbours(self, chunk: Chunk) -> tuple[Bools, Floats]:
        """Return ``in_cluster`` and ``correlation`` for the pairs of neighbours in a chunk."""
        pairs = slice(chunk.span.start, chunk.span.stop - 1)
        return self.in_cluster[pairs], self.correlation[pairs]

    def plain_sums(self, chunk: Chunk) -> Candidates:
        """Return a chunk's single probes, runs and correlated blocks. Like all below, they count from its start."""
        runs = _all_runs(chunk.bounds, self.sum_lengths, self.run_sum_lines)
        bounds = bounds_of(_in_block(*self.neighbours(chunk)))
        chosen = np.flatnonzero(np.diff(bounds) > 1)
        blocks = self.block_sum_line.candidates(bounds[chosen], bounds[chosen + 1], np.zeros_like(chosen))
        return join([runs, blocks])

    def cluster_sums(self, chunk: Chunk) -> Candidates:
        """Return a chunk's clusters of several probes."""
        chosen = np.flatnonzero(np.diff(chunk.bounds) > 1)
        in_genome = chunk.runs.start + chosen
        return self.cluster_sum_lines.candidates(chunk.bounds[chosen], chunk.bounds[chosen + 1], in_genome)

    def run_squares(self, chunk: Chunk) -> Candidates:
        """Return a chunk's runs that are short enough to be decorrelated."""
        return _all_runs(chunk.bounds, self.square_lengths, self.run_square_lines)

    def absolute_sums(self, chunk: Chunk) -> Candidates:
        """Return a chunk's short, weakly correlated clusters."""
        chosen = np.flatnonzero(self.weakly_correlated[chunk.runs])
        first = chunk.bounds[chosen]
        last = chunk.bounds[chosen + 1]
        return self.absolute_sum_lines.candidates(first, last, last - first - 2)

    def cluster_weights(self, chunk: Chunk) -> Floats:
        """Return each probe's weight in its cluster's sum, in which evidence that neighbours repeat counts less.

        The best weights for a common shift are the row sums of the inverse correlation matrix. For a Markov chain those
        are 1 less r / (1 + r) for each of the probe's two neighbours, where r is their correlation.
        """
        in_cluster, correlation = self.neighbours(chunk)
        r = np.where(in_cluster, correlation.astype(float).clip(0, tuning.MAX_CHAIN_CORRELATION), 0.0)
        repeated = r / (1 + r)
        return 1 - (np.r_[0, repeated] + np.r_[repeated, 0])
