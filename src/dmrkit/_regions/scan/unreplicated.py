"""The scan of the reads of two samples, or of the two haplotypes of each of several people.

Nothing shows how samples vary, so what is tested is whether their reads differ. Reads are not quite independent: one
covers several sites, and duplicates repeat it. How much that adds to a window's variance is taken from how the changes
in neighbouring windows differ. A broad change, which would pass for noise in the changes themselves, cancels in those.

There is nothing to permute, so the error rates are those of a weighted Bonferroni correction over the windows.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from dmrkit._core.source import Source
from dmrkit._core.tables import PValues
from dmrkit._core.values import Chunk, Values
from dmrkit._inference import tails
from dmrkit._kernels import status
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.read_tables import TableSums, table_sums, window_z
from dmrkit._kernels.runs import bounds_from_sizes, members_of
from dmrkit._regions.scan.extents import Regions, best_disjoint, trim_to_changed_probes
from dmrkit._regions.scan.run_variances import sampled_runs
from dmrkit._regions.scan.sites import Best, ScannedProbes, ScanResult, report_regions
from dmrkit._regions.scan.windows import Grid
from dmrkit._tuning import scan as tuning


def pair_status(pairs: Ints, chunk: Chunk) -> Codes:
    """Say which sites add to a window: those at which some pair has reads on both sides, and reads of both kinds."""
    assert chunk.reads is not None
    totals = chunk.reads.proportions[:, pairs].sum(axis=2)
    has_reads = ~np.isnan(totals).all(axis=1)
    varies = ((totals > 0) & (totals < 2)).any(axis=1)
    return np.select([~has_reads, ~varies], [status.TOO_FEW, status.CONSTANT], status.OK).astype(np.int8)


def _sums(pairs: Ints, chunk: Chunk) -> TableSums:
    assert chunk.reads is not None
    return table_sums(*chunk.reads, pairs)


class _Changes(NamedTuple):
    """Runs x pairs of Mantel and Haenszel's difference in proportions. NaN where a pair's reads cannot differ."""

    estimate: Floats
    variance: Floats


def _changes_in_runs(pairs: Ints, chunk: Chunk) -> _Changes:
    sums = _sums(pairs, chunk)
    excess, information, variance = (np.diff(each[chunk.bounds], axis=0) for each in sums[:3])
    information = np.where(variance > 0, information, np.nan)
    return _Changes(excess / information, variance / information**2)


class Inflation(NamedTuple):
    """The factor by which a window's variance exceeds that of independent reads, at some lengths."""

    log_length: Floats
    factors: Floats
    """Lengths x pairs."""

    @classmethod
    def fit(cls, source: Source, values: Values, pairs: Ints, grid: Grid, distance: int) -> Self:
        """Compare the changes in a sample of windows with those in windows that follow after ``distance`` sites."""
        first, last = sampled_runs(grid.clusters, tuning.WINDOW_PRIOR_LENGTHS)
        lag = last - first + distance
        has_neighbour = last + lag <= grid.n_sites
        first, last, lag = (each[has_neighbour] for each in (first, last, lag))
        lengths = np.array(tuning.WINDOW_PRIOR_LENGTHS)
        factors = np.ones((len(lengths), len(pairs)))
        if not len(first):
            return cls(np.log(lengths), factors)

        def changes(lag: Ints | int) -> _Changes:
            columns = grid.probes.columns[members_of(first + lag, last + lag)]
            return source.map_chunks(values, columns, partial(_changes_in_runs, pairs), bounds_from_sizes(last - first))

        # If reads are independent and both windows change alike, this is chi-squared on one degree of freedom.
        here = changes(0)
        further = changes(lag)
        squares = (here.estimate - further.estimate) ** 2 / (here.variance + further.variance)
        expected = tails.chi2_critical(1 - tuning.INFLATION_QUANTILE, 1)
        for row, length in zip(factors, lengths, strict=True):
            for pair, own in enumerate(squares[last - first == length].T):
                if np.count_nonzero(~np.isnan(own)) >= tuning.MIN_PRIOR_RUNS:
                    row[pair] = np.nanquantile(own, tuning.INFLATION_QUANTILE) / expected

        # No window varies less than independent reads do, nor less than a shorter one. If each read covered all of its
        # L sites and were the same at each, that would add L - 1. Anything beyond is a patchy change, and no noise.
        factors = np.maximum.accumulate(factors.clip(1))
        return cls(np.log(lengths), np.minimum(factors, factors[0] + lengths[:, None] - 1))

    def of(self, lengths: Ints) -> Floats:
        """Return windows x pairs of the factors for these lengths."""
        distinct, which = np.unique(lengths, return_inverse=True)
        by_pair = [np.interp(np.log(distinct), self.log_length, own) for own in self.factors.T]
        return np.column_stack(by_pair)[which]


def _along_strongest(site_z: Floats, best: Regions, patterns: Floats) -> Floats:
    """Return each site's z of several people, combined as they differ in the strongest region that is in reach.

    A region's row of ``patterns`` has each person's z, and so also says which way that person's phase falls.
    """
    axes = np.zeros(site_z.shape)
    reach = tuning.WINDOW_LENGTHS[-1]
    unit_patterns = patterns / np.linalg.norm(patterns, axis=1, keepdims=True)
    weakest_first = np.argsort(best.equivalent_z)
    for margin in (reach, 0):
        for region in weakest_first:
            axes[max(best.first[region] - margin, 0) : best.last[region] + margin] = unit_patterns[region]
    return np.vecdot(site_z, axes)[:, None]


@dataclass(frozen=True)
class _Scanner:
    """The tests of one genome."""

    pairs: Ints
    grid: Grid
    inflation: Inflation
    min_delta: float

    def _z(self, sums: TableSums, first: Ints, last: Ints) -> Floats:
        return window_z(sums, first, last, self.inflation.of(last - first), self.min_delta)

    def scan(self, chunk: Chunk) -> Best:
        """Test the windows of some whole clusters."""
        first, last, kind = self.grid.windows(chunk)
        sums = _sums(self.pairs, chunk)
        z = self._z(sums, first, last)

        # Squares add up whichever way each pair differs. A sum that is below its mean will not be reported.
        chi2 = np.nansum(z**2, axis=1)
        df = np.count_nonzero(~np.isnan(z), axis=1)
        notable = np.flatnonzero(chi2 > df)
        log_p = tails.log_chi2_tail(chi2[notable], df[notable].astype(float))
        weighted_log_p = np.minimum(log_p - np.log(self.grid.weights[kind[notable]]), 0)
        candidates = Regions(first[notable], last[notable], tails.normal_deviate(weighted_log_p))
        best = best_disjoint(candidates)

        site_z = np.nan_to_num(z[: len(chunk.columns)])
        if len(self.pairs) > 1:
            site_z = _along_strongest(site_z, best, np.nan_to_num(self._z(sums, best.first, best.last)))
        return Best(best, trim_to_changed_probes(best, candidates, site_z), site_z).shifted(chunk.span.start)


def _p_values(n_sites: int, equivalent_z: Floats, correction: tails.Correction) -> PValues:
    """Return the p-values of an equivalent z, which are those of one of ``n_sites`` single tests."""
    return tails.corrected(tails.log_chi2_tail(equivalent_z**2, 1), correction, n_sites)


def scan_pairs(
    source: Source,
    values: Values,
    pairs: Ints,
    probes: ScannedProbes,
    correction: tails.Correction,
    min_delta: float | None,
    distance: int = 0,
) -> ScanResult:
    """Find where the reads of ``pairs`` of samples differ. See :meth:`Inflation.fit` for ``distance``."""
    grid = Grid.of(probes)
    inflation = Inflation.fit(source, values, pairs, grid, distance)
    scanner = _Scanner(pairs, grid, inflation, float(min_delta or 0))
    best = source.map_chunks(values, probes.columns, scanner.scan, grid.clusters)
    found = report_regions(best, probes, partial(_p_values, grid.n_sites), "fdr_bh", correction)
    return found._replace(inflation=inflation.of(found.regions.last - found.regions.first))
