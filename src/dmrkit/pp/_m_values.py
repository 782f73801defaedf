"""A study's M-values, as an object of their own."""

from copy import deepcopy

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.chunks import map_chunks
from dmrkit._core.container import Data, metadata, modality, record, set_metadata
from dmrkit._core.params import Scale
from dmrkit._core.values import DEFAULT_DETECTION_P, Values
from dmrkit._kernels.runs import filled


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
        ``"beta"`` or ``"m"``; by default as recorded in ``uns["dmrkit"]``, else betas.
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
        obsm=deepcopy(dict(adata.obsm)),
        layers={"detection_p": np.isnan(table).T.astype(np.float32)},
    )
    set_metadata(study, **{**metadata(adata), "scale": "m"})
    record(study, max_detection_p=DEFAULT_DETECTION_P)
    return study
