"""Make extreme values missing."""

from typing import Any

import numpy as np

from dmrkit._core.container import Data, modality, record
from dmrkit._core.depth import is_sequenced
from dmrkit._kernels.jit import Floats
from dmrkit._utils.checks import check_between
from dmrkit._utils.log import logger
from dmrkit.pp._common import changing
from dmrkit.pp._qc_metrics import parts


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
