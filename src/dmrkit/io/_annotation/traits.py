"""Known associations of CpGs with traits."""

import pandas as pd

from dmrkit._genome.probe_ids import matching_pairs
from dmrkit._utils.text import listing
from dmrkit.io._table.names import PROBE_COLUMNS
from dmrkit.io._table.tables import Source, open_table

# The EWAS Catalog's table of results names its traits only within the ids of the studies.
_TRAIT = ("trait", "traits", "phenotype", "studyid")


def read_traits(source: Source, probes: pd.Index) -> pd.DataFrame:
    """Return the pairs of a ``row`` of ``probes`` and a ``trait``."""
    table = open_table(source, "traits")
    key, trait = table.find(PROBE_COLUMNS), table.find(_TRAIT)
    if key is None or trait is None:
        raise ValueError(f"{table.name} needs columns such as probe_id and trait, but has {listing(table.header, 15)}.")
    columns = table.read([key, trait])
    known = pd.DataFrame({"id": columns.text(key), "trait": columns.text(trait)}).dropna()
    listed, rows = matching_pairs(pd.Index(known["id"]), probes)
    if not len(rows):
        raise ValueError(
            f"None of the {known['id'].nunique():,} probes of {table.name} ({listing(known['id'][:2])}) is among the "
            f"{len(probes):,} of the data ({listing(probes[:2])})."
        )
    return pd.DataFrame({"row": rows, "trait": known["trait"].iloc[listed].str.replace(";", ",").array})
