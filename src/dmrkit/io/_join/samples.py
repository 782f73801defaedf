"""The sample table of a join."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from anndata import AnnData
from pandas.api import types

from dmrkit._core.container import metadata
from dmrkit._utils.log import logger
from dmrkit._utils.text import label as as_label
from dmrkit._utils.text import listing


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
    if all(map(types.is_numeric_dtype, parts)) or all(part.dtype == parts[0].dtype for part in parts):
        return pd.concat(parts).reindex(ids)
    if any(map(types.is_numeric_dtype, parts)):
        logger.warning("%r has numbers in some studies and text in others, so it becomes text.", name)
    column = pd.concat([part.astype(object).map(as_label, na_action="ignore").astype("str") for part in parts])
    factors = [part.cat for part in parts if part.dtype == "category"]
    if not factors:
        return column.reindex(ids)
    # The first study's baseline stays the baseline.
    levels = [*(as_label(level) for factor in factors for level in factor.categories), *column.dropna().unique()]
    ordered = any(factor.ordered for factor in factors)
    return column.reindex(ids).astype(pd.CategoricalDtype(list(dict.fromkeys(levels)), ordered))


def joined_table(tables: list[pd.DataFrame], ids: pd.Index) -> pd.DataFrame:
    """Return all columns of tables of different samples."""
    names = dict.fromkeys(name for table in tables for name in table)
    columns = {name: _stacked(name, [table[name] for table in tables if name in table], ids) for name in names}
    return pd.DataFrame(columns, ids)


def joined_obs(studies: Mapping[str, AnnData], label: str) -> pd.DataFrame:
    """Return the studies' sample tables as one, with each sample's source as ``label``."""
    if taken := [
        name for name, study in studies.items() if label in study.obs and metadata(study).get("joined_as") != label
    ]:
        raise ValueError(f"{listing(taken)} has a column {label!r} already. Choose another with label=.")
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
    return obs
