"""The scan of the reads of two samples, or of the two haplotypes of each of several people.

Nothing shows how samples vary, so what is tested is whether their reads differ. Reads are not independent, and
``inflation`` says how much that adds to their variance.

There is nothing to permute, so the error rates are those of a weighted Bonferroni correction over the windows.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dmrkit._core.source import Source
from dmrkit._core.tables import PValues
from dmrkit._core.values import Chunk, Values
from dmrkit._inference import tails
from dmrkit._kernels import status
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.read_tables import TableSums, window_z
from dmrkit._regions.scan.extents import Regions, best_disjoint, trim_to_changed_probes
from dmrkit._regions.scan.inflation import Inflation, changes_in, links_of, pair_sums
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

    def _z(self, chunk: Chunk, sums: TableSums, first: Ints, last: Ints) -> Floats:
        links = links_of(sums, self.grid.probes.positions_of(chunk.span), first, last)
        return window_z(sums, first, last, self.inflation.of(links), self.min_delta)

    def scan(self, chunk: Chunk) -> Best:
        """Test the windows of some whole clusters."""
        first, last, kind = self.grid.windows(chunk)
        sums = pair_sums(self.pairs, chunk)
        z = self._z(chunk, sums, first, last)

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
            site_z = _along_strongest(site_z, best, np.nan_to_num(self._z(chunk, sums, best.first, best.last)))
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
    distance: int,
) -> ScanResult:
    """Find where the reads of ``pairs`` of samples differ. See :meth:`Inflation.fit` for ``distance``."""
    grid = Grid.of(probes)
    inflation = Inflation.fit(source, values, pairs, probes, grid.clusters, distance)
    scanner = _Scanner(pairs, grid, inflation, float(min_delta or 0))
    best = source.map_chunks(values, probes.columns, scanner.scan, grid.clusters)
    found = report_regions(best, probes, partial(_p_values, grid.n_sites), "fdr_bh", correction)
    first, last, _ = found.regions
    if not len(first):
        return found._replace(inflation=np.empty((0, len(pairs))))
    return found._replace(inflation=inflation.of(changes_in(source, values, pairs, probes, first, last).links))
