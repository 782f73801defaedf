"""The scan: every candidate in every permutation, and the strongest observed ones that do not overlap."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dmrkit._core.results import Result
from dmrkit._core.tables import result_table
from dmrkit._kernels.jit import Codes
from dmrkit._methods.shared.method import Method, fit_chunk, span_result, usable
from dmrkit._regions.scan.extents import DIRECTIONS
from dmrkit._regions.scan.search import ScannedProbes, find_regions
from dmrkit._tuning import scan as tuning
from dmrkit._utils.checks import as_gap


@dataclass(kw_only=True)
class Scan(Method):
    """Find single CpGs and small regions, whether their CpGs change in one direction or both, correlated or not.

    Every probe, every short run of neighbours, every correlated block and every cluster is a candidate. Permutations
    give all of them one family-wise threshold, and the strongest that do not overlap are reported.

    Parameters
    ----------
    inference
        Only ``"calibrated"``, since this method has no published form.
    max_gap
        The largest distance, in bases, between neighbouring probes of a region.

    Returns
    -------
    {regions_written} ``direction`` is ``"up"``, ``"down"`` or ``"both"``, ``estimate`` the mean change in M-values, and
    ``statistic`` the z-score that a single probe would need to be equally significant.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.scan(adata, "group", reference="control", covariates=["age", "sex"])
    >>> hits = dk.get.regions(adata, "scan", alpha=0.05)
    >>> hits[["Chromosome", "Start", "n_cpgs", "direction"]].sort_values(["Chromosome", "Start"], ignore_index=True)
      Chromosome   Start  n_cpgs direction
    0       chr4  497600       6        up
    1       chr4  508095       5        up
    2       chr5   22781      12        up
    """

    name = "scan"
    citation = "dmrkit's scan for small regions"
    has_published_form = False
    key_added: str = "scan"
    max_gap: int = 1000

    def _probes(self) -> tuple[Codes, ScannedProbes]:
        """Return each probe's state, and those that can be tested."""
        max_gap = as_gap("max_gap", self.max_gap)
        self.require_one_term()
        state = self.map_chunks(self.places.columns, lambda chunk: fit_chunk(self, chunk).status)
        kept = usable(self, state)
        return state, ScannedProbes.of(self.places.columns[kept], self.places.offsets[kept], max_gap)

    def compute(self) -> Result:
        state, probes = self._probes()
        engine = self.engine(len(probes.columns) // tuning.PROBES_PER_TEST)
        regions, direction, p_values = find_regions(self.values, probes, engine, self.error_rate, self.n_jobs)
        unknown = np.full(len(direction), np.nan)
        tests = result_table(unknown, unknown, regions.equivalent_z, p_values)
        tests["direction"] = pd.Categorical.from_codes(direction, pd.Index(DIRECTIONS))
        return span_result(self, state, regions.spans, tests, n_tests=p_values.n_tests)
