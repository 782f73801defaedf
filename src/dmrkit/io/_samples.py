"""Joining a sample table to a matrix, by whichever of its columns holds the matrix's ids."""

import re
from itertools import combinations

import numpy as np
import pandas as pd

from dmrkit._core.codes import are_plain_labels, names_labels
from dmrkit._kernels.jit import Bools, Ints
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._table.cells import MISSING, NUMBER, as_text, typed
from dmrkit.io._table.names import check_identifiers, find, names_ids
from dmrkit.io._table.preview import Table
from dmrkit.io._table.spellings import ACCESSION, PLACE, KnownIds, as_in_r, best_spelling, composed, found_in

type Key = tuple[int, ...]
"""The columns that together give ids."""

_CHIP = ("sentrixid", "sentrixbarcode", "sentrixbarcodea", "slide", "chipid", "chip")
_WELL = ("sentrixposition", "sentrixpositiona", "array", "chipposition")
_ACCESSION = ("geoaccession", "accession", "gsm", "gsmid", "geoid", "samplegeoaccession", "sampleaccession")


def labels_as_categories(obs: pd.DataFrame) -> pd.DataFrame:
    """Keep the numbers of chips, plates, batches, pairs and subjects from being fitted as measurements."""
    return obs.assign(**{name: as_text(obs[name]).astype("category") for name in obs if names_labels(name)})


def measurements_as_numbers(obs: pd.DataFrame) -> pd.DataFrame:
    """Convert the measurements that R or pandas held as text, as GEOquery gives ages."""
    converted = {}
    for name, column in obs.items():
        if column.dtype != "str":
            continue
        present = column.mask(column.str.strip().isin(MISSING))
        levels = pd.Series(present.dropna().unique())
        if not are_plain_labels(name, levels) and levels.str.fullmatch(NUMBER.pattern).all():
            converted[name] = typed(present)
    return obs.assign(**converted)


class SampleTable:
    """A sample table, read whole, and the ids that its rows can go by."""

    def __init__(self, table: Table, sample_id: str | None) -> None:
        self._columns = columns = table.read(range(len(table.header)), skip=None)
        self._counters = {j for j in columns.cells if table.is_counter(j)}
        for j, cells in columns.cells.items():
            check_identifiers(table.header[j], cells, table.name)
        keys: dict[Key, pd.Index] = {(j,): composed(pd.Index(columns.text(j))) for j in columns.cells}
        chip, well, path = map(table.find, (_CHIP, _WELL, ["basename"]))
        if chip is not None and well is not None:
            keys[chip, well] = keys[chip,].str.replace(r"[.,]0+$", "", regex=True) + "_" + keys[well,]
        if path is not None:
            keys[path, path] = keys[path,].str.replace(r".*[/\\]", "", regex=True)
        self._keys = {key: ids for key, ids in keys.items() if sample_id in (None, self._name(key))}
        if not self._keys:
            raise KeyError(f"sample_id={sample_id!r} is not a column of {table.name}: {listing(table.header, 20)}.")
        accession = table.find(_ACCESSION)
        self._of_files = [key for key in self._keys if len(key) == 2 or key == (accession,)]
        """The keys that name a sample's IDAT files."""
        self.ids: KnownIds = list(self._keys.values())

    def _name(self, key: Key) -> str:
        return " + ".join(dict.fromkeys(self._columns.header[j] or f"column {j + 1}" for j in key))

    def _rows(self, ids: pd.Index, key: Key) -> Ints:
        """Return the row of each id: as it is spelt if all are there, else as both can be spelt."""
        own, wanted = self._keys[key], ids
        if not ids.isin(own).all():
            spell = best_spelling(ids, self._keys[key])
            own, wanted = spell(own), spell(ids)
        rows = np.flatnonzero(own.isin(wanted))
        if not own[rows].is_unique or not wanted.is_unique:
            repeated = [*self._keys[key][rows][own[rows].duplicated(keep=False)], *ids[wanted.duplicated(keep=False)]]
            raise ValueError(
                f"Sample ids must be unique, but in {self._name(key)!r} of {self._columns.name} these are repeated, or "
                f"cannot be told apart as the matrix spells them: {listing(dict.fromkeys(repeated))}."
            )
        return rows[own[rows].get_indexer(wanted)]

    def _choose(self, ids: pd.Index, source: str) -> Key:
        found = {key: int(found_in(ids, self._keys[key]).sum()) for key in self._keys}
        if not (keys := [key for key in found if found[key] == len(ids)]):
            best = max(found, key=lambda key: (found[key], self._keys[key].nunique(), key[0] not in self._counters))
            own, spell = self._keys[best].dropna(), best_spelling(ids, self._keys[best])
            raise ValueError(
                f"{len(ids) - found[best]} of the {len(ids)} samples of {source} are not in {self._columns.name}: "
                f"{listing(ids[~found_in(ids, self._keys[best])])}. Its closest column, {self._name(best)!r}, has "
                f"these ids left: {listing(own[~spell(own).isin(spell(ids))]) or 'none'}."
            )
        keys = [key for key in keys if best_spelling(ids, self._keys[key]) is as_in_r] or keys
        # Numbered samples are also found in a column that numbers the rows, and may be in one of batches or ages.
        if any(names_ids(self._columns.header[key[0]]) for key in keys):
            keys = [key for key in keys if key[0] not in self._counters]
        keys = [key for key in keys if self._keys[key].dropna().is_unique] or keys[:1]
        if any(not np.array_equal(self._rows(ids, key), self._rows(ids, keys[0])) for key in keys[1:]):
            raise ValueError(
                f"The columns {listing(map(self._name, keys))} of {self._columns.name} all hold the samples' ids, in "
                "different rows. Say which to join by with sample_id=."
            )
        return keys[0]

    def _check_agreement(self, ids: pd.Index, key: Key, rows: Ints) -> None:
        """Raise if a sample's id and the columns of its row name different chips, positions or accessions."""
        named_as_files = any(re.search(pattern, own) for pattern in (PLACE, ACCESSION) for own in ids)
        if len(self._keys) == 1 or not (named_as_files or key in self._of_files):
            return
        names = {repr(self._name(other)): self._keys[other][rows] for other in self._of_files}
        names["the sample's own name"] = ids
        for pattern in (PLACE, ACCESSION):
            parts = {name: own.str.extract(pattern, expand=False).str.upper() for name, own in names.items()}
            for (name, first), (other_name, second) in combinations(parts.items(), 2):
                if len(clashes := np.flatnonzero(first.notna() & second.notna() & (first != second))):
                    raise ValueError(
                        f"{self._columns.name} contradicts itself in the rows of {listing(ids[clashes], limit=3)}: "
                        f"{name} has {first[clashes[0]]} where {other_name} has {second[clashes[0]]}. Correct it, or "
                        "say which column to join by with sample_id=."
                    )

    def folders(self) -> list[str]:
        """Return the folders that minfi's column ``Basename`` names."""
        paths = [] if (j := find(self._columns.header, ["basename"])) is None else self._columns.text(j).dropna()
        return list(dict.fromkeys(path.replace("\\", "/").rpartition("/")[0] for path in paths))

    def listed(self, ids: pd.Index) -> Bools:
        """Say which of ``ids`` the table has, in the column that has most of them."""
        return max((found_in(composed(ids), own) for own in self.ids), key=np.sum)

    def _others(self, key: Key, rows: Ints) -> list[str]:
        others = np.setdiff1d(np.arange(len(self._columns.cells)), rows)
        return [f"row {row + 1}" if pd.isna(own := self._keys[key][row]) else own for row in others]

    def left_over(self, ids: pd.Index, source: str) -> list[str]:
        """Return the rows that are none of ``ids``, by their own ids or else their numbers."""
        key = self._choose(composed(ids), source)
        return self._others(key, self._rows(composed(ids), key))

    def join(self, obs: pd.DataFrame, source: str) -> pd.DataFrame:
        """Return the table's row for each sample, beside what ``obs`` has already."""
        ids = composed(obs.index)
        key = self._choose(ids, source)
        rows = self._rows(ids, key)
        self._check_agreement(ids, key, rows)
        own = self._keys[key][rows]
        if not own.equals(ids):
            logger.warning("Matched samples by %s, as %r to %r.", self._name(key), ids[0], own[0])
        if unused := self._others(key, rows):
            logger.warning("%d rows of %s have no data: %s.", len(unused), self._columns.name, listing(unused))
        in_index = len(key) == 1 and best_spelling(ids, self._keys[key]) is as_in_r
        dropped = {j for j in self._counters if j < key[0]} | set(key if in_index else ())
        kept = (j for j in self._columns.cells if j not in dropped)
        added = self._columns.annotation(kept, rows)
        if self._columns.decimal is None:
            # The columns of a text file have been typed by its decimal mark.
            added = measurements_as_numbers(added)
        added = labels_as_categories(added).set_axis(obs.index)
        joined = obs.rename(columns={name: f"{name}_matrix" for name in added}).join(added)
        # Where R has changed an id, the other side has the original.
        return joined.set_axis(pd.Index(np.where(as_in_r(own) == ids, own, ids), dtype="str"))
