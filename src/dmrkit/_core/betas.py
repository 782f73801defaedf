"""Plain betas, as a model that was trained elsewhere expects them: not clipped, and one for each CpG."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import special

from dmrkit._core.params import Scale
from dmrkit._core.values import Values
from dmrkit._genome.coordinates import base_ids
from dmrkit._kernels.jit import Ints


def read_betas(adata: AnnData, columns: Ints, layer: str | None, scale: Scale | None) -> pd.DataFrame:
    """Return probes x samples for the probes at ``columns``. Values that failed detection are missing."""
    values = Values(adata, layer, scale, np.arange(adata.n_obs))
    if values.scale == "linear":
        raise ValueError("This needs methylation, as betas or M-values, but these data have scale='linear'.")
    betas = values.unclipped(columns) if len(columns) else np.empty((0, adata.n_obs))
    if values.scale == "m":
        betas = special.expit(np.log(2) * betas)  # 2^M / (1 + 2^M)
    return pd.DataFrame(betas, adata.var_names[columns], adata.obs_names, copy=False)


def by_cpg(table: pd.DataFrame) -> pd.DataFrame:
    """Average the rows of EPIC v2's replicate probes, and drop their suffixes."""
    ids = base_ids(table.index)
    return table.set_axis(ids) if ids.is_unique else table.groupby(ids, sort=False).mean()
