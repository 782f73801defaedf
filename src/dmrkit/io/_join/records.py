"""What a join keeps of ``uns`` and ``obsm``: all that is true of a sample whatever the others are."""

import json
from collections.abc import Mapping
from copy import deepcopy

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core import history
from dmrkit._core.container import metadata, set_metadata, taken_as_is
from dmrkit._core.results import result_keys
from dmrkit._core.values import detection_limits
from dmrkit._utils.ids import among
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._idat.controls import components
from dmrkit.io._join.samples import joined_table

_OF_THE_STUDY = ("format", "genome", "as_is", "max_missing", "n_sparse_sites", "scale", "joined_as")
# These are relative to the other samples.
_COMPONENTS = ("X_pca", "X_umap", "X_tsne", "control_pcs")


def _histories(study: AnnData) -> pd.DataFrame:
    """Return each sample's history. A study of an earlier release has it in ``uns`` alone."""
    samples = AnnData(obs=pd.DataFrame(index=study.obs_names))
    if history.KEY in study.obsm:
        samples.obsm[history.KEY] = pd.DataFrame(study.obsm[history.KEY])
    entries = {name: value for name, value in metadata(study).items() if name not in _OF_THE_STUDY}
    if "detection_p" in study.layers and len(limits := np.unique(detection_limits(study))) == 1:
        entries["max_detection_p"] = limits[0]
    plain = json.loads(json.dumps(entries, default=lambda value: value.tolist()))
    history.extend_histories(samples, plain, earlier=True)
    return pd.DataFrame(samples.obsm[history.KEY])


def _kept_results(studies: list[AnnData]) -> list[str]:
    """Return the estimates of single samples that all studies have made in the same way, as their digests show."""

    def recipe(study: AnnData, key: str) -> str | None:
        return study.uns[key].get("recipe") if key in result_keys(study) else None

    first = studies[0]
    return [
        key
        for key in result_keys(first)
        if recipe(first, key) and all(recipe(study, key) == recipe(first, key) for study in studies)
    ]


def _join_tables(joined: AnnData, studies: list[AnnData], left_out: set[str]) -> None:
    """Join the tables of ``obsm``."""
    for key in dict.fromkeys(key for study in studies for key in study.obsm if key not in left_out):
        having = [study for study in studies if key in study.obsm]
        tables = [pd.DataFrame(study.obsm[key]).set_axis(study.obs_names) for study in having]
        table = joined_table(tables, joined.obs_names)
        joined.obsm[key] = table if isinstance(having[0].obsm[key], pd.DataFrame) else table.to_numpy()
    if all("technical" in study.obsm for study in studies):
        joined.obsm["control_pcs"] = components(pd.DataFrame(joined.obsm["technical"]))


def join_records(joined: AnnData, named: Mapping[str, AnnData], lost: pd.Index) -> None:
    """Give the join its scale, its samples' histories and tables, and the lists of what was dropped."""
    studies = list(named.values())
    kept = _kept_results(studies)
    stale = {key for study in studies for key in result_keys(study)} - set(kept)
    if stale:
        logger.warning("The results %s are not kept. Compute them again for the joined study.", listing(sorted(stale)))
    _join_tables(joined, studies, {*stale, *_COMPONENTS, history.KEY})
    joined.obsm[history.KEY] = pd.concat(map(_histories, studies)).astype("str").astype("category")
    if partly := [step for step, own in history.samples_by_step(joined).items() if len(own) < joined.n_obs]:
        logger.warning("Only some of the studies have been through %s, which is a batch effect.", listing(partly))
    for key in kept:
        joined.uns[key] = deepcopy(studies[0].uns[key])
    # Age acceleration is a residual among one study's samples.
    scores = {key for study in studies for key in result_keys(study, "score")}
    outdated = [*(scores & stale), *(f"{key}_acceleration" for key in scores)]
    joined.obs = pd.DataFrame(joined.obs).drop(columns=outdated, errors="ignore")

    set_metadata(joined, scale=metadata(studies[0]).get("scale", "beta"))
    if as_is := list(dict.fromkeys(taken_as_is(*studies))):
        set_metadata(joined, as_is=as_is)
    if "transcripts" in studies[0].uns:
        joined.uns["transcripts"] = studies[0].uns["transcripts"].copy()

    unshared = pd.DataFrame({"reason": pd.Series("not in every study", lost, dtype="str")})
    for key, ids, more in (("dropped_samples", joined.obs_names, []), ("dropped_probes", joined.var_names, [unshared])):
        if tables := [*(study.uns[key] for study in studies if key in study.uns), *filter(len, more)]:
            dropped = pd.concat(tables).astype("str")
            joined.uns[key] = dropped[~dropped.index.duplicated() & ~among(dropped.index, ids)]
