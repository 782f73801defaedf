"""Steps that change the values: trimming outliers, and M-values for scanpy."""

from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.chunks import map_chunks
from dmrkit._core.container import FORMAT, Data, metadata, modality, record
from dmrkit._core.depth import is_sequenced
from dmrkit._core.params import Scale
from dmrkit._core.values import DEFAULT_DETECTION_P, Values
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.runs import filled
from dmrkit._utils.checks import check_between
from dmrkit._utils.log import logger
from dmrkit.pp._common import changing
from dmrkit.pp._qc import parts


def _fences(values: Floats, iqr: float) -> Floats:
    """Return the lowest and the highest value that stays, for samples x probes. Quartiles are R's by default."""
    ordered, last = np.sort(values, axis=0), (np.count_nonzero(~np.isnan(values), axis=0) - 1).clip(0)
    places = np.outer([0.25, 0.75], last)
    below, above = (np.take_along_axis(ordered, end(places).astype(int), 0) for end in (np.floor, np.ceil))
    low, high = below + places % 1 * (above - below)
    return np.stack([low - iqr * (high - low), high + iqr * (high - low)])


def _trimmed(values: Any, low: Any, high: Any) -> Any:
    return np.where((values < low) | (values > high), np.nan, values)


def trim_outliers(data: Data, *, iqr: float = 3.0, mod: str | None = None, copy: bool = False) -> Data | None:
    """Set the values in ``X`` that lie far beyond their probe's quartiles to missing, as many consortia require.

    The calibrated tests do not need this. It also removes real changes that fewer than a quarter of the samples have.
    ``obs["n_trimmed"]`` and ``var["n_trimmed"]`` count the values. A study on disk stays there, unchanged.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    iqr
        How many interquartile ranges below the first quartile or above the third an outlier lies.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3)
    >>> adata.X[0, 0] = 0.999
    >>> dk.pp.trim_outliers(adata)
    >>> print(adata.X[0, 0], adata.var["n_trimmed"].iloc[0])
    nan 1
    """
    check_between("iqr", iqr, 0, np.inf)
    adata = modality(data, mod)
    if is_sequenced(adata) or adata.isbacked:
        raise ValueError(
            "A backed h5ad cannot be changed. Load it with .to_memory(), or write a store with io.write_zarr."
            if adata.isbacked
            else "In sequencing, a value far from the others mostly has few reads, which the tools allow for."
        )
    fences, by_probe, by_sample = np.empty((2, adata.n_vars)), np.zeros(adata.n_vars, int), np.zeros(adata.n_obs, int)
    for part, values, undetected in parts(adata, None):
        fences[:, part] = _fences(np.where(undetected, np.nan, values), iqr)
        outside = (values < fences[0, part]) | (values > fences[1, part])
        by_probe[part], by_sample = outside.sum(axis=0), by_sample + outside.sum(axis=1)
    data = data.copy() if copy else data
    with changing(data, mod) as adata:
        if adata.is_view:
            adata._inplace_subset_var(np.ones(adata.n_vars, bool))
        matrix: Any = adata.X
        adata.X = _trimmed(matrix.toarray() if hasattr(matrix, "toarray") else matrix, *fences)
        for table, counts in ((adata.obs, by_sample), (adata.var, by_probe)):
            table["n_trimmed"] = counts + table.get("n_trimmed", 0)
        record(adata, trimmed_iqr=float(iqr))
    logger.info("Trimmed %d values of %d probes.", by_probe.sum(), np.count_nonzero(by_probe))
    return data if copy else None


def m_values(data: Data, *, layer: str | None = None, scale: Scale | None = None, mod: str | None = None) -> AnnData:
    """Return a study of M-values without missing values, in memory, for ``scanpy.pp.pca`` and ``scanpy.pp.combat``.

    A missing value is filled with its probe's mean, and marked by a 1 in ``layers["detection_p"]``, so that dmrkit's
    tools still take it as missing. Probes that do not vary are left out, as are stored results.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.

    Examples
    --------
    >>> import numpy as np
    >>> adata = dk.datasets.simulate(20, 600, n_regions=3, missing=0.02)
    >>> m_values = dk.pp.m_values(adata)  # ready for scanpy.pp.pca(m_values)
    >>> print(m_values.shape, np.isnan(m_values.X).sum())
    (20, 600) 0
    """
    adata = modality(data, mod)
    values = Values(adata, layer, scale, np.arange(adata.n_obs))
    if values.scale == "linear":
        raise ValueError("These data have scale='linear', so they are not methylation, and have no M-values.")
    table = map_chunks(values, np.arange(adata.n_vars), lambda chunk: chunk.m_values, label="M-values", n_jobs=None)
    varies = np.fmax.reduce(table, axis=1) - np.fmin.reduce(table, axis=1) > 1e-12
    table = table if varies.all() else table[varies]
    study = AnnData(
        filled(table).T,
        pd.DataFrame(adata.obs).copy(),
        pd.DataFrame(adata.var)[varies].copy(),
        {"dmrkit": {**metadata(adata), "format": FORMAT, "scale": "m"}},
        obsm=deepcopy(dict(adata.obsm)),
        layers={"detection_p": np.isnan(table).T.astype(np.float32)},
    )
    record(study, max_detection_p=DEFAULT_DETECTION_P)
    return study
