"""EPIC v2's several probes for one CpG."""

from typing import Literal

import numpy as np
import pandas as pd

from dmrkit._core.container import Data, modality
from dmrkit._core.matrices import dense, matrices
from dmrkit._core.values import is_methylation
from dmrkit._genome.probe_ids import merged_names
from dmrkit._kernels.runs import bounds_of, run_means
from dmrkit._utils.checks import check_choice, check_unique
from dmrkit._utils.log import logger
from dmrkit.pp._common import changing


def collapse_replicates(
    data: Data, *, method: Literal["mean", "detection"] = "mean", mod: str | None = None, copy: bool = False
) -> Data | None:
    """Merge EPIC v2's replicate probes, whose ids differ only in a suffix such as ``_BC11``, and drop the suffixes.

    Replicates that map to different positions stay apart, with their suffixes. ``var["n_replicates"]`` counts the
    probes behind each.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    method
        ``"mean"`` averages the observed values in ``X`` and each layer, and keeps the worst detection p-value.
        ``"detection"`` keeps the replicate with the lowest mean detection p-value.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Examples
    --------
    >>> import pandas as pd
    >>> ids = ["cg00381604_BC11", "cg00381604_BC12", "cg00000029_TC21"]
    >>> adata = dk.io.read_betas(pd.DataFrame(dict(s1=[0.2, 0.4, 0.9], s2=[0.5, 0.7, 0.8]), index=ids))
    >>> dk.pp.collapse_replicates(adata)
    >>> adata.to_df()
        cg00381604  cg00000029
    s1         0.3         0.9
    s2         0.6         0.8
    """
    check_choice("method", method, ("mean", "detection"))
    adata = modality(data, mod)
    check_unique(adata.var_names, "Probe ids (var_names)")
    if method == "detection" and "detection_p" not in adata.layers:
        raise ValueError("method='detection' needs layers['detection_p']. Use method='mean'.")
    var = pd.DataFrame(adata.var)
    unplaced = var.reindex(columns=["Start"])["Start"].isna().to_numpy()
    table = pd.DataFrame({"name": merged_names(var), "unplaced": unplaced, "id": var.index, "rank": 0.0})
    size = table.groupby("name")["id"].transform("size")
    repeated = np.flatnonzero(size > 1)
    if method == "detection":
        detection = dense(matrices(adata)["detection_p"][:, repeated])
        table.loc[repeated, "rank"] = np.nan_to_num(detection, nan=1).mean(axis=0)
    members = table.iloc[repeated].sort_values(["name", "unplaced", "rank", "id"])
    bounds = bounds_of(np.diff(pd.factorize(members["name"])[0]) == 0) if len(members) else np.zeros(1, np.int64)
    chosen = members.index[bounds[:-1]]
    kept = np.union1d(np.flatnonzero(size == 1), chosen)
    combined = {}
    if method == "mean" and len(members):
        for name, matrix in matrices(adata).items():
            values = dense(matrix[:, members.index], methylation=name is None and is_methylation(adata)).T
            combined[name] = (
                np.fmax.reduceat(values, bounds[:-1]) if name == "detection_p" else run_means(values, bounds)
            )

    logger.info("Collapsing %d replicate probes into %d.", len(members), len(chosen))
    data = data.copy() if copy else data
    with changing(data, mod) as adata:
        adata._inplace_subset_var(kept)
        for name, values in combined.items():
            matrices(adata)[name][:, np.searchsorted(kept, chosen)] = values.T
        adata.var_names = pd.Index(table["name"].iloc[kept]).rename(None)
        adata.var["n_replicates"] = np.maximum(size.to_numpy()[kept], adata.var.get("n_replicates", 1))
    return data if copy else None
