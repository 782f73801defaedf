"""The probes of a study of one or several arrays, and the way from each array's files to them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrkit._genome.coordinates import Genome, base_ids, canonical
from dmrkit._kernels.jit import Ints
from dmrkit._kernels.runs import bounds_of
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._annotation.addresses import KINDS, Addresses, named_controls, read_addresses, usable_controls
from dmrkit.io._assemble import with_coordinates
from dmrkit.io._idat.channel import count_addresses, read_channel
from dmrkit.io._idat.layout import fitting
from dmrkit.io._idat.sample import Row
from dmrkit.io._table.tables import Source

# The 27K has seven probes on Y, which are as bright in women.
FEWEST_FOR_SEX = 20


class Array(NamedTuple):
    """One array's part in a study."""

    manifest: Addresses
    ids: pd.Index
    """Its probes, in the study's order."""
    bounds: Ints
    """The runs of them that are one probe of the study."""

    def merged(self, row: Row) -> Row:
        """Return the mean of each probe's replicates that passed, with their best p-value and most beads."""
        if len(self.ids) == len(starts := self.bounds[:-1]):
            return row
        best = {"detection_p": np.minimum, "n_beads": np.maximum}
        merged: Row = {name: pick.reduceat(row[name], starts) for name, pick in best.items()}
        for name in row.keys() - best.keys():
            with np.errstate(invalid="ignore"):
                counts = np.add.reduceat(~np.isnan(row[name]), starts, dtype=np.float32)
                merged[name] = np.add.reduceat(np.nan_to_num(row[name]), starts) / counts
        return merged


def on_chromosome(var: pd.DataFrame, name: str) -> Ints:
    """Return the positions of the CpG probes on a chromosome."""
    if "Chromosome" not in var:
        return np.empty(0, np.int64)
    names = var["Chromosome"].astype("category")
    spellings = [each for each in names.cat.categories if canonical(each) == name]
    found = np.flatnonzero(names.isin(spellings))
    return found[~var.index[found].str.match(r"rs\d|ch[.\d]|nv-")]


def _manifests(files: dict[str, Path], sources: Sequence[Source]) -> tuple[dict[str, Addresses], Source]:
    """Return the manifest of each array that ``files`` has one of, and the first source that serves any."""
    if not sources and (other := files.get("other")):
        raise ValueError(
            f"{other} has {count_addresses(other):,} addresses, so it is of none of the arrays {listing(KINDS)}. Pass "
            "its manifest as probes=."
        )
    sources = sources or [name for name in KINDS if name in files]
    given = list(map(read_addresses, sources))
    found = {array: fitting(given, read_channel(file).addresses, file) for array, file in files.items()}
    first = next(
        source for source, own in zip(sources, given, strict=True) if any(own is each for each in found.values())
    )
    for array, manifest in found.items():
        controls = named_controls(array) if manifest.controls.empty and array in KINDS else manifest.controls
        found[array] = manifest._replace(controls=usable_controls(array, controls))
        if found[array].controls.empty:
            logger.warning(
                "%s describes no control probes, so they are not checked, and type I probes balance the dyes.",
                manifest.name,
            )
    return found, first


def _design(manifest: Addresses) -> pd.Series:
    return pd.Series(pd.Categorical.from_codes(np.int8(manifest.probes["b"] == 0), ["I", "II"]), manifest.probes.index)


def choose_probes(
    files: dict[str, Path], sources: Sequence[Source], build: str
) -> tuple[pd.DataFrame, dict[str, Array]]:
    """Return ``var`` in genome order, and each array's part. ``files`` has a file of each array."""
    manifests, first = _manifests(files, sources)
    designs = {array: _design(manifest) for array, manifest in manifests.items()}
    names = {array: base_ids(own.index) if len(designs) > 1 else own.index for array, own in designs.items()}
    shared, *others = (own.unique() for own in names.values())
    for other in others:
        shared = shared.intersection(other)
    if others:
        logger.warning("The arrays %s are joined on the %d probes that they share.", listing(designs), len(shared))
    if shared.empty:
        raise ValueError(f"The manifests of {listing(files.values())} have no probe in common.")
    var = with_coordinates(pd.DataFrame(index=shared), first, build).drop(columns="design", errors="ignore")
    placed = Genome.of(var).columns
    var, arrays = var.iloc[np.r_[placed, np.setdiff1d(np.arange(len(var)), placed)]], {}
    for array, design in designs.items():
        table = pd.DataFrame({"place": var.index.get_indexer(names[array]), "design": design})
        table = table[table["place"] >= 0].sort_values(["place", "design"], kind="stable")
        # A probe's replicates count only if they are of one type, so that its bias can be corrected.
        table = table[table["design"] == table.groupby("place")["design"].transform("first")]
        bounds = bounds_of(np.diff(table["place"]) == 0)
        arrays[array] = Array(manifests[array], table.index, bounds)
        var[f"design_{array}" if others else "design"] = table["design"].array[bounds[:-1]]
    return var, arrays
