"""Which stretch of a stored result a plot shows."""

import numpy as np
import pandas as pd

from dmrkit._core.results import Result
from dmrkit._genome.coordinates import COLUMNS, OPEN_END, Genome, RegionLike, as_regions
from dmrkit._genome.probe_ids import as_ids, named_by


def extent(chosen: pd.Series) -> pd.DataFrame:
    """Return what :func:`window` chose as a table of one region."""
    return chosen[COLUMNS].to_frame().T.infer_objects().reset_index(drop=True)


def _called(tests: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the regions that have a name, or the probes that it names."""
    if "name" in tests:
        return tests[tests["name"] == name]
    return tests[named_by(as_ids([name]), pd.Index(tests.get("probe_id", [None] * len(tests)), dtype="str"))]


def window(result: Result, tests: pd.DataFrame, region: int | RegionLike | None, genome: Genome) -> pd.Series:
    """Return the extent of a region given by its id, name or place; by default of the first of ``tests``."""
    if region is None and tests.empty:
        raise ValueError("This result has no regions. Say where to look with region=.")
    if region is None:
        return tests.iloc[0]
    if isinstance(region, int | np.integer):
        if region not in tests.index or not result.has_regions:
            raise KeyError(f"There is no region {region}. Region ids are the index of get.regions.")
        return tests.loc[region]
    if isinstance(region, str) and len(named := _called(tests, region)):
        return named.iloc[0]
    given = as_regions(region, genome.build)
    if len(given) != 1:
        raise ValueError(f"One region can be drawn at a time, not {len(given)}.")
    inside = genome.locate(given)[1]
    if not len(inside):
        raise ValueError(f"There are no probes in {given['name'][0]!r}. {genome.describe()}")
    return given.replace({"End": {OPEN_END: genome.end[inside].max()}}).iloc[0]
