"""Regions that the user gives, which may overlap: their probes, and the tables of their results."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from dmrkit._analysis.moderated import Tests
from dmrkit._analysis.study import Study
from dmrkit._core.params import Params
from dmrkit._core.results import Result
from dmrkit._core.source import Source
from dmrkit._core.tables import probe_table, status_labels
from dmrkit._core.values import Chunk
from dmrkit._genome.builds import check_build_in_name
from dmrkit._genome.coordinates import OPEN_END, Genome, RegionLike, as_regions
from dmrkit._genome.links import split_lists
from dmrkit._kernels import status
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Codes, Ints
from dmrkit._kernels.linear import estimable
from dmrkit._kernels.runs import bounds_of
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._annotation.bed import read_bed

type GivenLike = RegionLike | PathLike[str]


def _from_labels(labels: pd.Series, genome: Genome) -> tuple[pd.DataFrame, Ints, Ints]:
    """Make a region of each label on each chromosome. Semicolons separate the labels of one probe."""
    pairs = split_lists(labels.iloc[genome.columns]).rename(columns={"item": "name", "row": "probe"})
    if pairs.empty:
        raise ValueError(f"var[{labels.name!r}] is empty for every probe with coordinates.")
    pairs = pairs.drop_duplicates(["name", "probe"])
    pairs["region"] = pairs.groupby(["name", genome.chromosome.codes[pairs["probe"]]], sort=False).ngroup()
    pairs = pairs.sort_values(["region", "probe"])
    region, probe = pairs["region"].to_numpy(np.int64), pairs["probe"].to_numpy(np.int64)
    bounds = bounds_of(np.diff(region) == 0)
    table = genome.spans(probe, bounds).drop(columns="n_cpgs")
    return table.assign(name=pd.array(pairs["name"].iloc[bounds[:-1]], dtype="str")), region, probe


class Given:
    """The regions that a tool was given, and after :meth:`keep` those of their probes that can be tested."""

    def __init__(self, source: Source, region: GivenLike) -> None:
        self.source = source
        self.params: Params = {}
        """What is stored of ``region``, where the argument itself cannot be."""
        build = source.places.build
        self._index = region.index if isinstance(region, pd.DataFrame) else None
        if isinstance(region, str) and region in source.adata.var:
            self.table, self.owner, self.probe = _from_labels(source.adata.var[region], source.places)
            return
        if isinstance(region, PathLike) or (isinstance(region, str) and region.lower().endswith((".bed", ".bed.gz"))):
            check_build_in_name(build, str(region))
            self.table = as_regions(read_bed(Path(region).expanduser()), build)
        else:
            self.table = as_regions(region, build)
        self.params["region"] = region if isinstance(region, str) else self.table["name"]
        if self.table.empty:
            raise ValueError("region= holds no regions.")
        self.owner, self.probe = source.places.locate(self.table)
        if not len(self.probe):
            columns = f" Nor is it a column of var, which has {listing(source.adata.var, limit=12)}."
            raise ValueError(
                f"There are no probes in {listing(self.table['name'])}. {source.places.describe()}"
                + columns * (isinstance(region, str) and ":" not in region)
            )

    @classmethod
    def of_members(cls, source: Source, names: pd.Series, owner: Ints, probe: Ints) -> Self:
        """Return regions that are lists of probes, sorted by ``owner``, which counts the ``names``."""
        given = cls.__new__(cls)
        given.source = source
        given.params = {}
        given._index = names.index
        given.owner = owner
        given.probe = probe
        table = source.places.spans(probe, bounds_of(np.diff(owner) == 0)).drop(columns="n_cpgs")
        given.table = table.assign(name=names.array)
        return given

    @property
    def ids(self) -> pd.Index:
        """The regions' numbers: those that they came with, as the hits of a result do, or else from 0."""
        index = self._index
        own = index is not None and pd.api.types.is_integer_dtype(index) and index.is_unique and (index >= 0).all()
        return pd.Index(np.asarray(index, np.int64)) if own else self.table.index

    def keep(self, state: Codes) -> None:
        """Drop the probes whose ``state``, which is for all with coordinates, is not OK."""
        self._state = np.full(len(state), status.OUTSIDE, np.int8)
        self._state[self.probe] = state[self.probe]
        usable = state[self.probe] == status.OK
        if not usable.any():
            reasons = listing(status_labels(state[self.probe]).unique())
            raise ValueError(f"No probe in {listing(self.table['name'])} can be tested: {reasons}.")
        constant = state[self.probe] == status.CONSTANT
        self._constant = self.owner[constant], self.source.places.columns[self.probe[constant]]
        self.owner, self.probe = self.owner[usable], self.probe[usable]
        self.bounds = bounds_of(np.diff(self.owner) == 0)
        self.tested = self.owner[self.bounds[:-1]]
        if len(self.tested) < len(self.table):
            left = listing(self.table["name"].drop(self.tested))
            logger.warning("No result for regions without a usable probe: %s.", left)

    def keep_observed(self, study: Study, model: Model | None = None) -> None:
        """Drop the probes that have no value, and those that say nothing of a ``model``'s tested terms."""

        def states(chunk: Chunk) -> Codes:
            state = np.full(len(chunk.columns), status.OK, np.int8)
            if model is not None:
                state[~estimable(model, chunk.betas)] = status.NOT_ESTIMABLE
            state[np.isnan(chunk.betas).all(axis=1)] = status.TOO_FEW
            return state

        inside = np.unique(self.probe)
        state = np.full(len(study.places.columns), status.OK, np.int8)
        state[inside] = study.map_chunks(study.places.columns[inside], states)
        self.keep(state)

    @property
    def columns(self) -> Ints:
        """The positions in ``var`` of each region's probes, one region after another."""
        return self.source.places.columns[self.probe]

    @property
    def members(self) -> pd.DataFrame:
        """A row for each probe of each region."""
        return pd.DataFrame({"region": self.ids[self.owner], "probe_id": self.source.adata.var_names[self.columns]})

    def tested_result(self, tests: Tests) -> Result:
        """Return :meth:`result` for moderated tests of the regions, with each region's probes."""
        result = self.result(tests.table, members=self.members, **tests.details)
        return replace(result, params=result.params | tests.params)

    def result(self, tests: pd.DataFrame, **details: Any) -> Result:
        """Return all given regions, with a row of ``tests`` for each tested one. A probe gets its best region's."""
        genome, index = self.source.places, self.table.index
        spans = genome.spans(self.probe, self.bounds).set_axis(self.tested)
        regions = self.table.drop(columns="name").assign(n_cpgs=spans["n_cpgs"].reindex(index, fill_value=0))
        # A region given as a whole chromosome ends with that chromosome's last probe.
        regions["End"] = regions["End"].mask(regions["End"] == OPEN_END, spans["End"].reindex(index, fill_value=1))
        tests = tests.set_axis(self.tested)
        flags = tests.select_dtypes(bool).reindex(index, fill_value=False)
        regions = regions.join(tests).assign(**flags, name=self.table["name"]).set_axis(self.ids)
        ranking = np.lexsort((-regions["statistic"].abs(), -regions["neg_log10_p"]))
        best = np.full(len(self._state), len(ranking))
        np.minimum.at(best, self.probe, np.argsort(ranking)[self.owner])
        probes = probe_table(self.source.adata, regions, genome.columns, np.append(ranking, -1)[best], self._state)
        return Result(
            probes, regions, {"n_tests": len(self.tested)} | details, params=self.params, constant=self._constant
        )
