"""Dropping probes or samples, with a record of the reasons."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData, settings

from dmrkit._core.container import Data, metadata, modality, record, set_metadata
from dmrkit._core.depth import MAX_MISSING, is_sequenced
from dmrkit._kernels.jit import Bools
from dmrkit._utils.checks import check_between
from dmrkit._utils.log import logger
from dmrkit.pp._common import changing
from dmrkit.pp._qc_metrics import n_unusable

MAX_MISSING_ON_ARRAYS = {"probes": 0.05, "samples": 0.1}


def _most_missing(adata: AnnData, what: str, share_missing: float) -> float:
    """Return the default share of its values that a probe or a sample may miss, given the study's own share."""
    if not is_sequenced(adata):
        return MAX_MISSING_ON_ARRAYS[what]
    # Filtering again would raise the bar each time, so the first limit stays.
    recorded = metadata(adata).get("max_missing", {}).get(what)
    # A single cell has reads at few sites, so the limit is on what it lacks of an average one's.
    return float(1 - (1 - MAX_MISSING[what]) * (1 - share_missing) if recorded is None else recorded)


def drop_failing(
    data: Data,
    mod: str | None,
    copy: bool,
    what: Literal["probes", "samples"],
    reasons: Mapping[str, Bools],
    max_missing: float,
    max_detection_p: float | None,
) -> Data | None:
    """Drop what has any of the reasons, and record the first that applies."""
    adata = modality(data, mod)
    ids = adata.var_names if what == "probes" else adata.obs_names
    codes = np.select(list(reasons.values()), list(np.arange(len(reasons), dtype=np.int8)), np.int8(-1))
    kept = codes < 0
    reason = pd.Series(pd.Categorical.from_codes(codes[~kept], pd.Index(reasons)), ids[~kept]).astype("str")
    if not isinstance(adata.uns.get(f"dropped_{what}", pd.DataFrame()), pd.DataFrame):
        raise ValueError(f"uns['dropped_{what}'] is where dropped {what} are listed. Rename the entry that is there.")
    counts = ", ".join(f"{count:,} {name}" for name, count in reason.value_counts().items())
    if not kept.any():
        raise ValueError(f"That would drop all {what}: {counts}.")
    if kept.all():
        logger.info("Keeping all %d %s.", len(ids), what)
    else:
        logger.warning("Dropping %d of %d %s. %s", (~kept).sum(), len(ids), what, counts)
    data = data.copy() if copy else data
    # Dropping repeats no id, and checking a genome's would take more memory than all else.
    with changing(data, mod) as adata, settings.override(check_uniqueness=False):
        # The two methods that scanpy's filters use; anndata has no public way to subset in place.
        if adata.is_view or not kept.all():
            (adata._inplace_subset_var if what == "probes" else adata._inplace_subset_obs)(kept)
        adata.uns[f"dropped_{what}"] = pd.concat([adata.uns.get(f"dropped_{what}"), reason.to_frame("reason")])
        limits = {**metadata(adata).get("max_missing", {}), what: float(max_missing)}
        set_metadata(adata, max_missing=limits)
        if max_detection_p is not None:
            record(adata, max_detection_p=float(max_detection_p))
    return data if copy else None


def unusable(
    adata: AnnData, what: Literal["probes", "samples"], max_missing: float | None, max_detection_p: float | None
) -> tuple[dict[str, Bools], float]:
    """Return which probes or samples have too few values, by the reason, and the share that they may miss."""
    check_between("max_missing", 0 if max_missing is None else max_missing, 0, 1)
    missing, undetected = n_unusable(adata, max_detection_p, by_probe=what == "probes")
    n_values = adata.shape[what == "samples"]
    if max_missing is None:
        max_missing = _most_missing(adata, what, float(missing.mean()) / n_values)
    most = (max_missing + 1e-12) * n_values
    return {"missing": missing > most, "failed detection": missing + undetected > most}, max_missing
