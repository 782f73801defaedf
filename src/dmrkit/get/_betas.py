"""A study's betas as a table."""

import numpy as np
import pandas as pd

from dmrkit._core.betas import by_cpg, read_betas
from dmrkit._core.container import Data, modality
from dmrkit._core.params import Scale


def betas(data: Data, *, layer: str | None = None, scale: Scale | None = None, mod: str | None = None) -> pd.DataFrame:
    """Return CpGs x samples of betas in memory, as biolearn, pyaging and R's packages take them.

    Values that failed detection are NaN, M-values become betas, and EPIC v2's replicates are averaged under their
    CpG's plain id.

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
    >>> adata = dk.datasets.simulate(20, 600, n_regions=3)
    >>> dk.get.betas(adata).shape
    (600, 20)
    """
    adata = modality(data, mod)
    return by_cpg(read_betas(adata, np.arange(adata.n_vars), layer, scale))
