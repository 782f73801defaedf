"""The CpGs or regions that ``eqtm`` tests, which are its *units*, and their tables in its result."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrkit._core.container import placed_var
from dmrkit._core.hits import region_members, significant
from dmrkit._core.results import Result
from dmrkit._core.source import Source
from dmrkit._core.tables import LEADING
from dmrkit._genome.coordinates import COLUMNS
from dmrkit._kernels import status
from dmrkit._kernels.jit import Ints
from dmrkit._kernels.runs import bounds_from_sizes, bounds_of, run_ids
from dmrkit._regions.given import Given, GivenLike
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing

_STATES = (*status.LABELS, "no gene nearby")
_NO_GENE_NEARBY = len(status.LABELS)
# As a position, this stands for no row. Reindexing by it gives missing values.
_NONE = -1


class Units(NamedTuple):
    """The CpGs or regions to test."""

    table: pd.DataFrame
    """Their coordinates, by probe id or region number."""
    columns: Ints
    """The positions in ``var`` of their probes, one unit after another."""
    bounds: Ints
    """Where each unit's probes start in ``columns``, and the last one's end."""
    are_regions: bool


def _single_probes(source: Source, columns: Ints) -> Units:
    table = placed_var(source.adata)[COLUMNS].iloc[columns]
    return Units(table, columns, np.arange(len(columns) + 1), are_regions=False)


def _regions(source: Source, regions: pd.DataFrame, owner: Ints, columns: Ints) -> Units:
    """Return the regions that have probes, given each probe's row in ``regions`` and its position in ``var``."""
    rows, sizes = np.unique(owner, return_counts=True)
    table = regions[regions.columns.intersection([*COLUMNS, "name"])].iloc[rows]
    bounds = bounds_from_sizes(sizes)
    if not len(rows):
        return Units(table, columns, bounds, are_regions=True)

    # Sort the probes by region, and within it along the genome.
    genome = source.places
    place_of = np.zeros(source.adata.n_vars, np.int64)
    place_of[genome.columns] = np.arange(len(genome.columns))
    places = place_of[columns]
    places = places[np.lexsort((places, owner))]

    # A region is measured only where it has probes, so distances count from those.
    table = table.assign(**genome.spans(places, bounds).set_axis(table.index))
    return Units(table, genome.columns[places], bounds, are_regions=True)


def _given_regions(source: Source, region: GivenLike) -> Units:
    given = Given(source, region)
    without_probes = given.table["name"].drop(np.unique(given.owner))
    if len(without_probes):
        logger.warning("Leaving out regions without probes: %s.", listing(without_probes))
    return _regions(source, given.table.set_axis(given.ids), given.owner, given.columns)


def _of_result(source: Source, key: str, alpha: float | None) -> Units:
    """Return a result's regions or, if it has none, its probes. With ``alpha``, take only the significant ones."""
    result = Result.with_probes(source.adata, key)
    if not result.has_regions:
        columns = source.places.columns
        if alpha is not None:
            columns = columns[significant(result.probes, key, alpha)[columns]]
        return _single_probes(source, columns)

    owner, columns = region_members(result)
    if alpha is not None:
        chosen = significant(result.regions, key, alpha)[owner]
        owner = owner[chosen]
        columns = columns[chosen]
    return _regions(source, result.regions, owner, columns)


def choose_units(source: Source, region: GivenLike | None, alpha: float | None) -> Units:
    """Return the given regions, or the hits of the result under ``source.key``, or else every CpG."""
    if source.key is not None and region is not None:
        raise ValueError("Give the key of a result or region=, not both.")
    if region is not None:
        return _given_regions(source, region)
    if source.key is not None:
        return _of_result(source, source.key, alpha)
    return _single_probes(source, source.places.columns)


def strongest_pairs(units: Units, pairs: pd.DataFrame, unit: Ints, n_nearby: Ints) -> pd.DataFrame:
    """Return each unit's strongest pair, its number of tested genes, and its status.

    ``unit`` is the unit of each row of ``pairs``, in order, and ``n_nearby`` counts each unit's genes, tested or not.
    """
    strongest = np.full(len(units.table), _NONE)
    if len(unit):
        bounds = bounds_of(np.diff(unit) == 0)
        strength = pairs["neg_log10_p"].to_numpy()
        is_top = strength == np.maximum.reduceat(strength, bounds[:-1])[run_ids(bounds)]
        # Of tied pairs the first is taken, so it is written last.
        top = np.flatnonzero(is_top)[::-1]
        strongest[unit[top]] = top

    n_genes = np.bincount(unit, minlength=len(units.table))
    state = np.select([n_genes > 0, n_nearby > 0], [status.OK, status.NOT_ESTIMABLE], _NO_GENE_NEARBY)
    without_unit_ids = pairs.iloc[:, 1:]
    return without_unit_ids.reindex(strongest).assign(n_genes=n_genes, status=state).set_axis(units.table.index)


def unit_result(source: Source, units: Units, strongest: pd.DataFrame) -> Result:
    """Give each probe the result of the strongest unit that it is in, and describe the regions if there are any."""
    probe_ids = source.adata.var_names
    unit = run_ids(units.bounds)

    # Units may overlap. They are written from the weakest on, so that the strongest stays.
    order = np.argsort(strongest["neg_log10_p"].fillna(-1).to_numpy()[unit], kind="stable")
    unit_of_probe = np.full(len(probe_ids), _NONE)
    unit_of_probe[units.columns[order]] = unit[order]
    in_unit = unit_of_probe != _NONE

    state = np.full(len(probe_ids), status.NO_COORDINATES)
    state[source.places.columns] = status.OUTSIDE
    state[in_unit] = strongest["status"].to_numpy()[unit_of_probe[in_unit]]

    probes = strongest.reset_index(drop=True).reindex(unit_of_probe).set_axis(probe_ids)
    probes = probes.fillna({"n_genes": 0}).astype({"n_genes": int})
    probes["status"] = pd.Categorical.from_codes(state, _STATES)
    if not units.are_regions:
        return Result(probes)

    region_ids = strongest.index.to_numpy(np.int64)
    region_of_probe = np.append(region_ids, _NONE)[unit_of_probe]
    probes.insert(0, "region", pd.arrays.IntegerArray(region_of_probe, mask=~in_unit))
    regions = units.table.join(strongest)
    regions["status"] = pd.Categorical.from_codes(strongest["status"], _STATES)
    regions = regions.reindex(columns=list(dict.fromkeys([*LEADING, *regions])))
    members = pd.DataFrame({"region": region_ids[unit], "probe_id": probe_ids[units.columns]})
    return Result(probes, regions, {"members": members})
