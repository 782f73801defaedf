"""How complete and how well detected samples and probes are."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.chunks import CHUNK_VALUES
from dmrkit._core.container import Data, modality
from dmrkit._core.depth import depth_at, is_sequenced
from dmrkit._core.matrices import dense, is_sparse, matrices
from dmrkit._core.values import detection_limits, failed, is_methylation
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._utils.checks import check_between
from dmrkit._utils.text import listing

_DEEP = 10


def parts(adata: AnnData, max_detection_p: float | None) -> Iterator[tuple[slice, Floats, Bools]]:
    """Yield runs of probes with their values, and which of the observed ones failed detection."""
    if max_detection_p is not None:
        check_between("max_detection_p", max_detection_p, 0, 1)
    limit = detection_limits(adata)[:, None] if max_detection_p is None else max_detection_p
    matrix, detection = matrices(adata)[None], matrices(adata).get("detection_p")
    if matrix is None or 0 in adata.shape:
        raise ValueError(f"There are no values in this object of shape {adata.shape}.")
    step = 8 * CHUNK_VALUES // adata.n_obs + 1
    for first in range(0, adata.n_vars, step):
        part = slice(first, first + step)
        if is_sequenced(adata) and is_sparse(matrix):
            values = np.where(depth_at(adata, part) > 0, dense(matrix[:, part]), np.nan)
        else:
            values = dense(matrix[:, part], methylation=is_methylation(adata))
        yield part, values, ~np.isnan(values) & (detection is not None and failed(dense(detection[:, part]), limit))


def n_unusable(adata: AnnData, max_detection_p: float | None, *, by_probe: bool) -> Ints:
    """Return how many values of each probe or sample are missing, and below that how many failed."""
    counts = np.zeros((2, adata.shape[by_probe]), np.int32)
    for part, values, undetected in parts(adata, max_detection_p):
        counts[:, part if by_probe else slice(None)] += np.sum([np.isnan(values), undetected], axis=2 - by_probe)
    return counts  # type: ignore[return-value]


def quality(adata: AnnData, max_detection_p: float | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the metrics of the samples and of the probes."""
    n_sums = 3 + 2 * is_sequenced(adata)
    by_sample, by_probe = np.zeros((n_sums, adata.n_obs)), np.zeros((n_sums, adata.n_vars))
    for part, values, undetected in parts(adata, max_detection_p):
        reads = [depth := depth_at(adata, part), depth >= _DEEP] if is_sequenced(adata) else []
        for row, counted in enumerate([np.isnan(values), undetected, np.nan_to_num(values), *reads]):
            by_sample[row] += counted.sum(axis=1)
            by_probe[row, part] = counted.sum(axis=0)

    def table(sums: Floats, index: pd.Index, n: int) -> pd.DataFrame:
        missing, undetected, total = sums[:3]
        metrics = {"frac_missing": missing / n, "frac_failed": undetected / n}
        metrics["mean"] = np.divide(total, n - missing, out=np.full(len(index), np.nan), where=missing < n)
        metrics |= dict(zip(("mean_coverage", "frac_10x"), sums[3:] / n, strict=False))
        return pd.DataFrame(metrics, index)

    return table(by_sample, adata.obs_names, adata.n_vars), table(by_probe, adata.var_names, adata.n_obs)


def qc_metrics(
    data: Data, *, max_detection_p: float | None = None, mod: str | None = None, copy: bool = False
) -> Data | None:
    """Add ``frac_missing``, ``frac_failed`` and ``mean`` to ``obs`` and ``var``.

    Sequencing also gets ``mean_coverage``, in which a site without reads counts as 0, and ``frac_10x``, the fraction of
    values with at least 10 reads.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    max_detection_p
        A value fails if its ``layers["detection_p"]`` is above this, and every tool then takes it as missing. The
        default is 0.01. A filter records the limit that it is given, for the tools and for later filters.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Examples
    --------
    >>> adata = dk.datasets.simulate(20, 600, n_regions=3)
    >>> adata.X[0, :300] = float("nan")
    >>> dk.pp.qc_metrics(adata)
    >>> adata.obs["frac_missing"].head(3).tolist()
    [0.5, 0.0, 0.0]
    """
    samples, probes = quality(modality(data, mod), max_detection_p)
    for slot, table in (("obs", modality(data, mod).obs), ("var", modality(data, mod).var)):
        if (own := set(samples) & set(table)) and not {"frac_missing", "frac_failed"} <= own:
            raise ValueError(f"{slot} has your own {listing(sorted(own))}, which would be lost. Rename that first.")
    data = data.copy() if copy else data
    adata = modality(data, mod)
    for name in samples:
        adata.obs[name], adata.var[name] = samples[name], probes[name]
    return data if copy else None
