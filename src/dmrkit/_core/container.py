"""One way into an AnnData or a MuData."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from dmrkit._core.history import extend_histories, extended, histories, shared
from dmrkit._genome.builds import required_build
from dmrkit._genome.coordinates import Genome, lettered, with_places_of_ids
from dmrkit._utils.checks import check_choice
from dmrkit._utils.ids import levels_of
from dmrkit._utils.text import listing

if TYPE_CHECKING:
    from mudata import MuData

type Data = AnnData | MuData

FORMAT = 1


def metadata(adata: AnnData) -> Mapping[str, Any]:
    """Return ``uns["dmrkit"]``, with what a join has dropped from it. It is empty for an object that the user built."""
    stored: Mapping[str, Any] = adata.uns.get("dmrkit", {})
    if stored.get("format", FORMAT) > FORMAT:
        raise ValueError(
            f"These data are in dmrkit format {stored['format']}; this release reads up to {FORMAT}. Upgrade dmrkit."
        )
    return extended(shared(histories(adata)), stored)


def set_metadata(adata: AnnData, **entries: Any) -> None:
    """Add entries to ``uns["dmrkit"]``. Nothing else writes there."""
    adata.uns["dmrkit"] = {"format": FORMAT, **extended(metadata(adata), entries)}


def record(adata: AnnData, **entries: Any) -> None:
    """Note what was done to the values: in ``uns["dmrkit"]``, and with each sample so that it survives a join."""
    set_metadata(adata, **entries)
    extend_histories(adata, entries)


def taken_as_is(*holders: Data) -> list[str]:
    """Return the columns in which the user has said that missing-value codes are real."""
    return [str(name) for holder in holders for name in np.ravel(holder.uns.get("dmrkit", {}).get("as_is", []))]


def build_of(adata: AnnData) -> str | None:
    """Return the probes' build. ``var["genome"]`` has it too, since anndata.concat drops ``uns``."""
    var: pd.DataFrame = adata.var
    named = {required_build(name) for name in levels_of(var["genome"])} if "genome" in var else set()
    if len(named) > 1:
        raise ValueError(
            f"The probes' positions are on several genome builds: var['genome'] has {listing(sorted(named))}. Place "
            "them all on one with dmrkit.pp.add_coordinates."
        )
    return metadata(adata).get("genome") or next(iter(named), None)


def record_build(adata: AnnData, build: str) -> None:
    """Note the build of the positions in ``var``."""
    set_metadata(adata, genome=build)
    if "Start" in adata.var:
        # Given a Series, numpy looks for attributes among its names, of which pandas then keeps a large table.
        codes = -adata.var["Start"].isna().to_numpy(np.int8)
        adata.var["genome"] = pd.Categorical.from_codes(codes, pd.Index([build]))


def modality(data: Data, mod: str | None, key: str | None = None) -> AnnData:
    """Return the AnnData to work on: ``mod``, else the one modality that holds ``key``, or else methylation."""
    if isinstance(data, AnnData):
        if mod is not None:
            raise ValueError(f"mod={mod!r} selects from a MuData, but this is an AnnData.")
        return data
    if not hasattr(data, "mod"):
        raise TypeError(f"Expected an AnnData or a MuData, not {type(data).__name__}.")
    if mod is not None:
        check_choice("mod", mod, data.mod)
        return data.mod[mod]
    everything = list(data.mod.values())
    holding = [adata for adata in everything if key in adata.uns]
    methylation = [adata for adata in everything if metadata(adata).get("scale") in ("beta", "m")]
    candidates = holding or methylation or everything
    if len(candidates) != 1:
        raise ValueError(f"Say which modality to use with mod=, one of {listing(data.mod)}.")
    return candidates[0]


@dataclass(frozen=True)
class Samples:
    """What is known of a modality's samples: from itself, else from the MuData, else from the other modalities."""

    data: Data
    adata: AnnData

    @property
    def _holders(self) -> tuple[Data, ...]:
        return self.adata, self.data, *getattr(self.data, "mod", {}).values()

    @property
    def names(self) -> list[str]:
        """The ``obs`` columns."""
        return list(dict.fromkeys(str(name) for holder in self._holders for name in holder.obs))

    def has_column(self, name: str) -> bool:
        """Say whether ``name`` is an ``obs`` column."""
        return any(name in holder.obs for holder in self._holders)

    def column(self, name: str) -> pd.Series:
        """Return an ``obs`` column."""
        if not self.has_column(name):
            raise KeyError(f"{name!r} is not a column of obs, which has {listing(self.names, limit=30) or 'none'}.")
        holders = [holder for holder in (self.adata, self.data) if name in holder.obs][:1]
        holders = holders or [other for other in getattr(self.data, "mod", {}).values() if name in other.obs]
        first, *others = (holder.obs[name].reindex(self.adata.obs_names) for holder in holders)
        if any(not first.astype("str").equals(other.astype("str")) for other in others):
            raise ValueError(f"The other modalities disagree on {name!r}. Put the one to use in the MuData's obs.")
        return first

    def obs(self) -> pd.DataFrame:
        """Return all columns but those on which other modalities disagree."""
        obs = pd.DataFrame(index=self.adata.obs_names)
        for name in self.names:
            with suppress(ValueError):
                obs[name] = self.column(name)
        return obs

    def obsm(self, names: Iterable[str]) -> dict[str, pd.DataFrame]:
        """Return the ``obsm`` entries that some of ``names`` mean, as tables. An ``obs`` column has the first claim."""
        tables = {}
        for name in names:
            holders = [holder for holder in (self.adata, self.data) if name in holder.obsm]
            if not holders or self.has_column(name):
                continue
            table = holders[0].obsm[name]
            if not isinstance(table, pd.DataFrame):
                values = table.toarray() if sparse.issparse(table) else np.asarray(table)
                table = pd.DataFrame(values, holders[0].obs_names)
            tables[name] = table.reindex(self.adata.obs_names)
        return tables

    def table(self, name: str) -> pd.DataFrame:
        """Return an ``obs`` column, or the columns of an ``obsm`` entry with its name before theirs."""
        table = self.obsm([name]).get(name)
        if table is None:
            return self.column(name).to_frame()
        return table.rename(columns=lambda column: f"{name}[{column}]")


def placed_var(adata: AnnData) -> pd.DataFrame:
    """Return ``var``, with the chromosomes named as genes and regions name them."""
    var = with_places_of_ids(pd.DataFrame(adata.var))
    build = build_of(adata)
    return var.assign(Chromosome=lettered(var["Chromosome"], build)) if "Chromosome" in var else var


def genome_of(adata: AnnData) -> Genome:
    """Return the probes that have coordinates, in genome order."""
    return Genome.of(placed_var(adata), build_of(adata))
