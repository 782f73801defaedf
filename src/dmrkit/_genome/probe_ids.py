"""The one rule by which a user's probe ids name a study's probes.

EPIC v2 adds a suffix to each id, as in ``cg00381604_BC11``, and other arrays and collapsed studies have none. Two ids
match if they are equal, or if one is the other without its suffix. So a plain id names all replicates of its CpG, a
full id names the plain probe too, and no replicate names another.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from dmrkit._genome.coordinates import COLUMNS, base_ids
from dmrkit._kernels.jit import Bools, Ints
from dmrkit._utils.text import listing


def is_snp(ids: pd.Index) -> Bools:
    """Say which probes measure a genotype."""
    return np.asarray(ids.astype("str").str.match(r"rs\d"))


def as_ids(ids: Iterable[str]) -> pd.Index:
    """Return ids without the spaces around them."""
    return pd.Index(ids if isinstance(ids, pd.Index | pd.Series) else list(ids), dtype="str").str.strip()


def merged_names(var: pd.DataFrame) -> pd.Index:
    """Return the probes' ids without their suffixes. Replicates that lie in different places keep theirs."""
    names = base_ids(var.index)
    if not set(COLUMNS) <= set(var) or names.is_unique:
        return names
    places = var[COLUMNS].reset_index(drop=True).assign(name=names).dropna().drop_duplicates()["name"]
    return names.where(~names.isin(places[places.duplicated()]), var.index)


def matching_pairs(given: pd.Index, probes: pd.Index) -> tuple[Ints, Ints]:
    """Return the positions in ``given`` and in ``probes`` of each pair of ids that match."""
    named = pd.DataFrame({"id": given, "cpg": base_ids(given), "row": np.arange(len(given))}).dropna()
    cpgs = base_ids(probes)
    near = np.flatnonzero(cpgs.isin(named["cpg"]))
    pairs = named.merge(pd.DataFrame({"probe": probes[near], "cpg": cpgs[near], "column": near}), on="cpg")
    pairs = pairs[(pairs["id"] == pairs["probe"]) | (pairs["id"] == pairs["cpg"]) | (pairs["probe"] == pairs["cpg"])]
    return pairs["row"].to_numpy(np.int64), pairs["column"].to_numpy(np.int64)


def named_by(given: pd.Index, probes: pd.Index) -> Bools:
    """Say which of ``probes`` any of the ``given`` ids names."""
    named = np.zeros(len(probes), bool)
    named[matching_pairs(given, probes)[1]] = True
    return named


def one_probe(given: str, probes: pd.Index) -> int:
    """Return the position of the probe that an id names."""
    columns = matching_pairs(as_ids([given]), probes)[1]
    if not len(columns):
        raise KeyError(f"There is no probe {given!r}.")
    if len(columns) > 1:
        raise ValueError(f"{given!r} has the replicates {listing(probes[columns])}. Name one of them.")
    return int(columns[0])
