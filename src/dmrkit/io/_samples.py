"""Joining a sample table to a matrix, by whichever of its columns holds the matrix's ids."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dmrkit._kernels.jit import Ints
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._table.columns import annotation, check_identifiers, find, is_counter, names_ids
from dmrkit.io._table.tables import Table, as_text

_CHIP = ("sentrixid", "sentrixbarcode", "sentrixbarcodea", "slide", "chipid", "chip")
_WELL = ("sentrixposition", "sentrixpositiona", "array", "chipposition")
_LABEL = re.compile(
    r"(?i)(sample\W?_?)?(sentrix|slide|barcode|(bead)?chip|plate|batch|pair|subject|donor|patient|family)"
    r"([\W_]*(id|barcode([\W_]*a)?|number|no))?"
)


def labels_as_categories(obs: pd.DataFrame) -> pd.DataFrame:
    """Keep the numbers of chips, plates, batches, pairs and subjects from being fitted as measurements."""
    return obs.assign(**{name: as_text(obs[name]).astype("category") for name in obs if _LABEL.fullmatch(name)})


def _as_in_r(ids: pd.Index) -> pd.Index:
    """Return ids as R's make.names leaves them."""
    return ids.map(
        lambda name: re.sub(r"[^\w.]", ".", re.sub(r"^(?=[\d_]|[^\w.]|\.\d)", "X", name)), na_action="ignore"
    ).astype("str")


def _composed(ids: pd.Index) -> pd.Index:
    """Return ids in one Unicode form; macOS writes an accent apart from its letter."""
    return ids.astype("str").str.normalize("NFC")


def _by_chip(ids: pd.Index) -> pd.Index:
    """Return the chip and position within ids such as GSM1_200144450018_R04C01_Grn.idat."""
    bare = ids.str.replace(r"(_Grn|_Red)?(\.idat(\.gz)?)?$", "", regex=True)
    return _as_in_r(bare.str.replace(r"^(?:.*\D)?(\d+_R\d\dC\d\d).*", r"\1", regex=True))


def _by_accession(ids: pd.Index) -> pd.Index:
    return ids.str.replace(r"^(GSM\d+)[_. -].*", r"\1", regex=True)


# The ways in which an id of the matrix and one of the table can be the same. The last two are for names of IDAT files.
_SPELLINGS = (_as_in_r, _by_chip, _by_accession)


class SampleTable:
    """A sample table, and the ids that its rows can go by."""

    def __init__(self, table: Table, sample_id: str | None) -> None:
        self._table, header = table, table.header
        self._columns = table.read(range(len(header)), skip=None)[0]
        for j, column in self._columns.items():
            check_identifiers(header[j], column, table.name)
        self._keys: dict[tuple[int, ...], pd.Index] = {
            (j,): _composed(pd.Index(as_text(column))) for j, column in self._columns.items()
        }
        chip, well, path = (find(header, names) for names in (_CHIP, _WELL, ["basename"]))
        if chip is not None and well is not None:
            self._keys[chip, well] = self._keys[chip,] + "_" + self._keys[well,]
        if path is not None:
            self._keys[path, path] = self._keys[path,].str.replace(r".*[/\\]", "", regex=True)
        if sample_id is not None:
            if sample_id not in map(self._name, self._keys):
                raise KeyError(f"sample_id={sample_id!r} is not a column of {table.name}: {listing(header, limit=20)}.")
            self._keys = {key: ids for key, ids in self._keys.items() if self._name(key) == sample_id}

    def _spelling(self, ids: pd.Index, key: tuple[int, ...]) -> Callable[[pd.Index], pd.Index]:
        """Return the first spelling in which most of ``ids`` are found."""
        return max(_SPELLINGS, key=lambda spell: spell(ids).isin(spell(self._keys[key])).sum())

    def _found(self, ids: pd.Index, key: tuple[int, ...]) -> NDArray[np.bool_]:
        spell = self._spelling(ids, key)
        return spell(ids).isin(spell(self._keys[key]))

    def knows(self, ids: pd.Index) -> bool:
        """Say whether most of ``ids`` are samples of this table."""
        return any(self._found(_composed(ids), key).sum() > len(ids) / 2 for key in self._keys)

    def _name(self, key: tuple[int, ...]) -> str:
        return " + ".join(dict.fromkeys(self._table.header[j] or f"column {j + 1}" for j in key))

    def _rows(self, ids: pd.Index, key: tuple[int, ...]) -> Ints:
        """Return the row of each id: as it is spelt if all are there, else as both can be spelt."""
        own, wanted = self._keys[key], ids
        if not ids.isin(own).all():
            spell = self._spelling(ids, key)
            own, wanted = spell(own), spell(ids)
        rows = np.flatnonzero(own.isin(wanted))
        if not own[rows].is_unique or not wanted.is_unique:
            repeated = [*self._keys[key][rows][own[rows].duplicated(keep=False)], *ids[wanted.duplicated(keep=False)]]
            raise ValueError(
                f"Sample ids must be unique, but in {self._name(key)!r} of {self._table.name} these are repeated, or "
                f"cannot be told apart as the matrix spells them: {listing(dict.fromkeys(repeated))}."
            )
        return rows[own[rows].get_indexer(wanted)]

    def _choose(self, ids: pd.Index, source: str) -> tuple[int, ...]:
        found = {key: int(self._found(ids, key).sum()) for key in self._keys}
        if not (keys := [key for key in found if found[key] == len(ids)]):
            best = max(
                found, key=lambda key: (found[key], self._keys[key].nunique(), not is_counter(self._table, key[0]))
            )
            own, spell = self._keys[best].dropna(), self._spelling(ids, best)
            raise ValueError(
                f"{len(ids) - found[best]} of the {len(ids)} samples of {source} are not in {self._table.name}: "
                f"{listing(ids[~self._found(ids, best)])}. Its closest column, {self._name(best)!r}, has "
                f"these ids left: {listing(own[~spell(own).isin(spell(ids))]) or 'none'}."
            )
        keys = [key for key in keys if self._spelling(ids, key) is _as_in_r] or keys
        # Numbered samples are also found in a column that numbers the rows, and may be in one of batches or ages.
        if any(names_ids(self._table.header[key[0]]) for key in keys):
            keys = [key for key in keys if not is_counter(self._table, key[0])]
        keys = [key for key in keys if self._keys[key].dropna().is_unique] or keys[:1]
        if any(not np.array_equal(self._rows(ids, key), self._rows(ids, keys[0])) for key in keys[1:]):
            raise ValueError(
                f"The columns {listing(map(self._name, keys))} of {self._table.name} all hold the samples' ids, in "
                "different rows. Say which to join by with sample_id=."
            )
        return keys[0]

    def join(self, obs: pd.DataFrame, source: str) -> pd.DataFrame:
        """Return the table's row for each sample, beside what ``obs`` has already."""
        ids = _composed(obs.index)
        key = self._choose(ids, source)
        rows = self._rows(ids, key)
        own = self._keys[key][rows]
        if len(key) > 1 or not own.equals(ids):
            logger.warning("Matched samples by %s, as %r to %r.", self._name(key), ids[0], own[0])
        if len(rows) < len(self._columns):
            logger.warning("%d rows of %s are not in the matrix.", len(self._columns) - len(rows), self._table.name)
        counters = [j for j in self._columns if j < key[0] and is_counter(self._table, j)]
        in_index = len(key) == 1 and self._spelling(ids, key) is _as_in_r
        columns = self._columns.iloc[rows].drop(columns=counters + list(key) * in_index)
        added = labels_as_categories(annotation(self._table, columns)).set_axis(obs.index)
        joined = obs.rename(columns={name: f"{name}_matrix" for name in added}).join(added)
        # Where R has changed an id, the other side has the original.
        return joined.set_axis(pd.Index(np.where(_as_in_r(own) == ids, own, ids), dtype="str"))
