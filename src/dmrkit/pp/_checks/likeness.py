"""Whether a sample is like any other. One whose values stand beside the wrong probes has an ordinary distribution."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import stats

from dmrkit._core.sampling import some_columns
from dmrkit._core.values import read_probes
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import filled
from dmrkit.pp._checks.findings import Checked, Finding
from dmrkit.pp._distributions import array_values

_FEWEST_SAMPLES = 3
_FEWEST_PROBES, _MOST_PROBES = 100, 3000
# In a study of probes that were chosen to vary, no two samples may be alike.
_LEAST_TYPICAL = 0.5
_N_DEVIATIONS = 5
# As shares of the typical correlation. On whole arrays, a lone sample of another tissue or a tumour reaches about 0.8.
_LOWEST_LIMIT, _HIGHEST_LIMIT = 0.5, 0.75


def _closest_correlations(betas: Floats) -> Floats:
    """Return each sample's highest correlation with another, given probes x samples."""
    centred = betas - betas.mean(axis=0)
    unit = centred / np.linalg.norm(centred, axis=0).clip(1e-9)
    correlations = unit.T @ unit
    np.fill_diagonal(correlations, -1)
    return correlations.max(axis=1)


def check_likeness(adata: AnnData, cpgs: Ints, usable: pd.Index) -> Checked:
    """Compare each ``usable`` sample with the one most like it, so that a tissue of two samples is no outlier."""
    betas = read_probes(array_values(adata), some_columns(adata.var_names, _MOST_PROBES, cpgs)).betas
    betas = betas[:, adata.obs_names.get_indexer(usable)]
    betas = betas[~np.isnan(betas).all(axis=1)]
    if len(usable) < _FEWEST_SAMPLES or len(betas) < _FEWEST_PROBES:
        return Checked(pd.DataFrame(index=adata.obs_names), [], ["outliers, as there are too few samples or probes"])

    closest = pd.Series(_closest_correlations(filled(np.ascontiguousarray(betas))), usable, name="closest_sample")
    typical = closest.median()
    if typical < _LEAST_TYPICAL:
        return Checked(closest.to_frame(), [], ["outliers, as few samples are like any other"])

    spread = stats.median_abs_deviation(closest, scale="normal")
    limit = np.clip(typical - _N_DEVIATIONS * spread, _LOWEST_LIMIT * typical, _HIGHEST_LIMIT * typical)
    detail = "is like no other sample: its best correlation is {:z.2f}, where {:.2f} is typical"
    findings = [
        Finding(sample, "flagged", "outlier", detail.format(correlation, typical))
        for sample, correlation in closest[closest < limit].items()
    ]
    return Checked(closest.to_frame(), findings, [])
