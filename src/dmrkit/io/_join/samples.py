"""The sample table of a join."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd
from anndata import AnnData
from pandas.api import types

from dmrkit._core.container import metadata
from dmrkit._utils.log import logger
from dmrkit._utils.text import label as as_label
from dmrkit._utils.text import listing

# A column with more values holds ids, as of chips, and no coding such as M and F.
_MOST_GROUPS = 6


def _check_each_once(sources: pd.Series) -> None:
    repeated = sources[sources.index.duplicated(keep=False)]
    if len(repeated):
        raise ValueError(
            f"The samples {listing(repeated.index.unique())} are in more than one of {listing(repeated.unique())}. "
            "Drop them from all but one or, if they are different samples, give them different ids."
        )


def _stacked(name: str, parts: list[pd.Series], ids: pd.Index) -> pd.Series:
    """Return one column for all samples, in a type that can be saved. It is missing for those of no part."""
    parts = [part for part in parts if part.notna().any()] or parts
    if all(map(types.is_bool_dtype, parts)):
        column = pd.concat(parts).astype("boolean").reindex(ids)
        return column if column.hasnans else column.astype(bool)
    if all(map(types.is_numeric_dtype, parts)):
        # Among numbers, True is 1.
        parts = [part.astype(float if part.hasnans else int) if types.is_bool_dtype(part) else part for part in parts]
    if all(map(types.is_numeric_dtype, parts)) or all(part.dtype == parts[0].dtype for part in parts):
        return pd.concat(parts).reindex(ids)
    if any(map(types.is_numeric_dtype, parts)):
        logger.warning("%r is text in only some of the studies, and becomes text in all.", name)
    column = pd.concat([part.astype(object).map(as_label, na_action="ignore").astype("str") for part in parts])
    factors = [part.cat for part in parts if part.dtype == "category"]
    if not factors:
        return column.reindex(ids)
    # The first study's baseline stays the baseline, unless an order is stated. Then the fullest one counts.
    factors.sort(key=lambda factor: -len(factor.categories) * factor.ordered)
    levels = [*(as_label(level) for factor in factors for level in factor.categories), *column.dropna().unique()]
    ordered = any(factor.ordered for factor in factors)
    return column.reindex(ids).astype(pd.CategoricalDtype(list(dict.fromkeys(levels)), ordered))


def joined_table(tables: list[pd.DataFrame], ids: pd.Index) -> pd.DataFrame:
    """Return all columns of tables of different samples."""
    names = dict.fromkeys(name for table in tables for name in table)
    columns = {name: _stacked(name, [table[name] for table in tables if name in table], ids) for name in names}
    return pd.DataFrame(columns, ids)


def _coded_apart(tables: list[pd.DataFrame], name: str) -> bool:
    """Say whether two studies sort their samples into groups of one column under wholly different names."""
    columns = [table[name].dropna() for table in tables if name in table]
    if all(map(types.is_numeric_dtype, columns)):
        return False
    groups = [
        set(map(as_label, column)) for column in columns if 1 < column.nunique() <= min(_MOST_GROUPS, len(column) / 2)
    ]
    return any(one.isdisjoint(other) for one, other in combinations(groups, 2))


def joined_obs(studies: Mapping[str, AnnData], label: str) -> pd.DataFrame:
    """Return the studies' sample tables as one, with each sample's source as ``label``."""
    if taken := [
        name for name, study in studies.items() if label in study.obs and metadata(study).get("joined_as") != label
    ]:
        raise ValueError(f"There is a column {label!r} in {listing(taken)} already. Choose another with label=.")
    tables = [pd.DataFrame(study.obs) for study in studies.values()]
    ids = tables[0].index.append([table.index for table in tables[1:]]).rename(None)
    codes = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    sources = pd.Series(pd.Categorical.from_codes(codes, pd.Index(list(studies))), ids)
    _check_each_once(sources)

    tables = [
        table if label in table else table.assign(**{label: pd.Categorical([name] * len(table))})
        for name, table in zip(studies, tables, strict=True)
    ]
    obs = joined_table(tables, ids)
    if partial := [name for name in obs if not all(name in table for table in tables)]:
        logger.warning("Not every study has the columns %s. They are missing for the others.", listing(partial))
    if apart := [name for name in obs if name != label and _coded_apart(tables, name)]:
        logger.warning("The studies share no value of %s. Rename those that mean the same.", listing(apart))
    return obs
