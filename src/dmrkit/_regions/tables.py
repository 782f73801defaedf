"""The result of a caller whose regions are spans of neighbouring probes, and do not overlap."""

from typing import Any

import numpy as np
import pandas as pd

from dmrkit._core.results import Result
from dmrkit._core.source import Source
from dmrkit._core.tables import probe_table
from dmrkit._kernels import status
from dmrkit._kernels.jit import Codes, Ints
from dmrkit._kernels.runs import bounds_from_sizes, members_of, run_ids
from dmrkit._kernels.spans import Spans


def span_result(source: Source, state: Codes, spans: Spans, tests: pd.DataFrame, **details: Any) -> Result:
    """Return regions that are spans of the probes whose ``state`` is OK, with a row of ``tests`` each."""
    # The regions' probes, one region after another, as positions among all probes with coordinates.
    bounds = bounds_from_sizes(spans.last - spans.first)
    members = np.flatnonzero(state == status.OK)[members_of(spans.first, spans.last)]
    regions = pd.concat([source.places.spans(members, bounds), tests], axis=1)

    region_of_probe = np.full(len(state), -1, np.int32)
    region_of_probe[members] = run_ids(bounds)
    outside = (state == status.OK) & (region_of_probe < 0)
    state = np.where(outside, np.int8(status.OUTSIDE), state)
    probes = probe_table(source.adata, regions, source.places.columns, region_of_probe, state)

    constant = constant_within(source, state, members[bounds[:-1]], members[bounds[1:] - 1])
    return Result(probes, regions, details, constant=constant)


def constant_within(source: Source, state: Codes, first: Ints, last: Ints) -> tuple[Ints, Ints]:
    """Return :attr:`Result.constant` for sorted regions, given their ends among the probes with coordinates."""
    constant = np.flatnonzero(state == status.CONSTANT)
    # The last region that starts before each. Before the first region that is -1, whose end is the -1 appended here.
    row = np.searchsorted(first, constant) - 1
    inside = constant < np.append(last, -1)[row]
    return row[inside], source.places.columns[constant[inside]]
