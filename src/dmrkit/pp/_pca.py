"""Principal components of the most variable probes, in the slots that scanpy uses."""

from typing import NamedTuple

import numpy as np
from anndata import AnnData

from dmrkit._core.chunks import map_chunks
from dmrkit._core.container import Data, modality
from dmrkit._core.depth import is_whole_genome
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._core.values import Chunk, Values
from dmrkit._genome.probe_ids import is_snp
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import filled, members_of
from dmrkit._kernels.values import standard_deviations
from dmrkit._utils.checks import check_count
from dmrkit._utils.log import logger

N_PROBES, N_COMPONENTS = 5000, 50
_MOST_LOOKED_AT, _STRETCH = 2**20, 2**13


class Components(NamedTuple):
    """Principal components, the largest first."""

    scores: Floats
    """Samples x components."""
    variances: Floats
    shares: Floats
    """Of the chosen probes' variance."""
    columns: Ints
    """Those probes' positions in ``var``."""
    loadings: Floats
    """Those probes x components."""


def _spread(chunk: Chunk) -> Floats:
    """Return each probe's SD, to which a missing value adds nothing. So one with few values is not chosen."""
    return np.nan_to_num(standard_deviations(filled(chunk.scores)))


def principal_components(
    adata: AnnData, values: Values, n_comps: int = N_COMPONENTS, n_probes: int = N_PROBES, n_jobs: int | None = None
) -> Components:
    """Choose the most variable probes in one pass, and decompose them."""
    import scanpy  # noqa: PLC0415 (slow to import)

    # Of a whole genome, the first sites of each stretch are looked at.
    starts = np.linspace(0, adata.n_vars, _MOST_LOOKED_AT // _STRETCH, endpoint=False).astype(np.int64)
    columns = members_of(starts, np.minimum(starts + _STRETCH, np.r_[starts[1:], adata.n_vars]))
    spread = map_chunks(values, columns, _spread, label="PCA", n_jobs=n_jobs)
    if values.coverage is None:
        spread[is_snp(adata.var_names[columns])] = 0
    n_varying = int(np.count_nonzero(spread > 1e-9))
    if min(len(values.rows), n_varying) < 3:
        raise ValueError(
            f"A PCA needs three samples and three probes that vary, not {len(values.rows)} and {n_varying}."
        )
    chosen = np.sort(columns[np.argsort(-spread, kind="stable")[: min(n_probes, n_varying)]])
    table = map_chunks(values, chosen, lambda chunk: filled(chunk.scores), label="PCA", n_jobs=n_jobs)

    n_comps = min(n_comps, min(table.shape) - 1)
    scores, loadings, shares, variances = scanpy.pp.pca(table.T, n_comps, dtype="float64", return_info=True)
    return Components(scores, variances, shares, chosen, loadings.T)


def pca(
    data: Data,
    n_comps: int = N_COMPONENTS,
    *,
    n_probes: int = N_PROBES,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Compute principal components of the most variable probes, for ``scanpy.pl.pca`` and ``scanpy.pp.neighbors``.

    It uses M-values or, for counts, Pearson residuals, in which a value counts by its depth. A missing value is set to
    its probe's mean, and SNP probes are left out. Of over a million sites, a million are searched, in stretches along
    the genome.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData. The values may be in a store.
    n_comps
        The number of components, if the study has so many.
    n_probes
        How many of the most variable probes to use.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores. The result does not depend on it.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. As ``scanpy.pp.pca``, it writes ``obsm["X_pca"]``, ``uns["pca"]`` with
    ``variance`` and ``variance_ratio``, and the loadings ``varm["PCs"]``, which are 0 for probes that were not used. A
    whole genome in a store gets no loadings.

    Examples
    --------
    >>> adata = dk.datasets.simulate(20, 600, n_regions=3, missing=0.02)
    >>> dk.pp.pca(adata, 5)
    >>> adata.obsm["X_pca"].shape
    (20, 5)
    """
    check_count("n_comps", n_comps, 1)
    check_count("n_probes", n_probes, 3)
    source = Source("pca", data, mod, layer, scale, n_jobs)
    values = source.values(np.arange(source.adata.n_obs))
    found = principal_components(source.adata, values, n_comps, n_probes, n_jobs)
    logger.info("pca: %d components of the %d most variable probes.", len(found.shares), len(found.columns))

    data = data.copy() if copy else data
    adata = modality(data, mod)
    adata.obsm["X_pca"] = found.scores
    params = {"zero_center": True, "n_probes": len(found.columns)}
    adata.uns["pca"] = {"params": params, "variance": found.variances, "variance_ratio": found.shares}
    if not is_whole_genome(adata):
        loadings = np.zeros((adata.n_vars, len(found.shares)), np.float32)
        loadings[found.columns] = found.loadings
        adata.varm["PCs"] = loadings
    return data if copy else None
