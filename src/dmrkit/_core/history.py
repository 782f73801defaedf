"""What was done to each sample's values, kept where ``anndata.concat`` does not drop it.

``uns["dmrkit"]`` describes a study as a whole, and a join loses it. So the entries that later steps depend on are
repeated for each sample, as JSON in ``obsm["dmrkit"]``. That also shows if the joined parts were treated differently.
"""

import json
from collections.abc import Mapping, Sequence
from operator import methodcaller
from typing import Any

import pandas as pd
from anndata import AnnData

KEY = "dmrkit"
_COLUMN = "history"

type History = Mapping[str, Any]


def _texts(adata: AnnData) -> pd.Series:
    """Return each sample's history as JSON. It is empty for samples that have none, as after an outer join."""
    if KEY not in adata.obsm:
        return pd.Series("{}", adata.obs_names, dtype="str")
    return pd.DataFrame(adata.obsm[KEY])[_COLUMN].astype("str").fillna("{}")


def histories(adata: AnnData) -> list[History]:
    """Return the distinct histories of a study's samples."""
    if KEY not in adata.obsm:
        return []
    return [json.loads(text) for text in _texts(adata).unique()]


def entry_by_sample(adata: AnnData, name: str) -> pd.Series:
    """Return one entry of each sample's history, which is missing where that has none."""
    texts = _texts(adata)
    return texts.map({text: json.loads(text).get(name) for text in texts.unique()})


def samples_by_step(adata: AnnData) -> dict[str, pd.Series]:
    """Return for each step of preprocessing the settings of the samples that have been through it."""
    steps = entry_by_sample(adata, "preprocessing").dropna()
    names = dict.fromkeys(name for own in steps for name in own)
    return {name: steps.map(methodcaller("get", name)).dropna() for name in names}


def shared(entries: Sequence[History]) -> dict[str, Any]:
    """Return what holds for all of some histories."""
    common = {}
    for name, value in entries[0].items() if entries else ():
        values = [entry.get(name) for entry in entries]
        if all(isinstance(each, Mapping) for each in values):
            common[name] = shared([entry[name] for entry in entries])
        elif all(each == value for each in values):
            common[name] = value
    return common


def extended(history: History, entries: History) -> dict[str, Any]:
    """Return a history with new entries. Steps of ``preprocessing`` are added to the earlier ones."""
    updated = {**history, **entries}
    if "preprocessing" in entries:
        updated["preprocessing"] = {**history.get("preprocessing", {}), **entries["preprocessing"]}
    return updated


def extend_histories(adata: AnnData, entries: History, *, earlier: bool = False) -> None:
    """Add entries to the history of each sample. ``earlier`` entries give way to its own."""
    texts = _texts(adata)
    own = {text: json.loads(text) for text in texts.unique()}
    merged = {text: extended(entries, one) if earlier else extended(one, entries) for text, one in own.items()}
    updated = {text: json.dumps(one) for text, one in merged.items()}
    adata.obsm[KEY] = texts.map(updated).astype("category").to_frame(_COLUMN)
