"""The values of a join. Arrays, sparse matrices and stores each stay what they are."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.spatial.distance import cdist

from dmrkit._core.depth import is_sequenced
from dmrkit._core.matrices import dense, matrices
from dmrkit._core.sampling import some_columns
from dmrkit._core.values import Values, detection_limits, failed, is_methylation
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import bounds_of, run_means

_COUNTS = ("coverage", "methylated")
# Replicates are as good as the best of them.
_BEST = {"detection_p": np.fmin, "n_beads": np.fmax}
# Two samples are one if so many values agree to the last of three decimals. Technical replicates differ by 0.02.
_N_COMPARED, _FEWEST_COMPARED, _ROUNDING = 2000, 20, 1e-3


def _merged_replicates(study: AnnData, name: str | None, columns: Ints, bounds: Ints) -> Floats:
    """Return samples x CpGs from runs of ``columns``: the mean of the replicates that passed detection."""
    values = dense(matrices(study)[name][:, columns])
    if name in _BEST:
        return _BEST[name].reduceat(values, bounds[:-1], axis=1)
    means = run_means(values.T, bounds).T
    if "detection_p" not in study.layers:
        return means
    undetected = failed(dense(matrices(study)["detection_p"][:, columns]), detection_limits(study)[:, None])
    of_passed = run_means(np.where(undetected, np.nan, values).T, bounds).T
    # Where none passed, the detection p-value still says so.
    return np.where(np.logical_and.reduceat(undetected, bounds[:-1], axis=1), means, of_passed)


def _sparse_part(study: AnnData, name: str | None, places: Ints, n_probes: int) -> Any:
    matrix = sparse.coo_matrix(matrices(study)[name])
    kept = places[matrix.col] >= 0
    entries = matrix.data[kept], (matrix.row[kept], places[matrix.col[kept]])
    return sparse.csc_matrix(entries, shape=(study.n_obs, n_probes))


def _as_array(study: AnnData, name: str | None) -> Any:
    """Return a matrix as an array, or as a lazy one if it is that."""
    matrix = matrices(study)[name]
    if hasattr(matrix, "dask") or not sparse.issparse(matrix):
        return matrix if hasattr(matrix, "dask") else np.asarray(matrix)
    if name is None and is_sequenced(study):
        return np.where(matrices(study)["coverage"].toarray() > 0, matrix.toarray(), np.nan)
    return dense(matrix, methylation=name is None and is_methylation(study)).astype(matrix.dtype)


def _dense_part(study: AnnData, name: str | None, places: Ints, n_probes: int) -> Any:
    """Return one study's rows of a matrix of the join."""
    if name not in matrices(study):
        betas = _dense_part(study, None, places, n_probes)
        if name == "methylated":
            depth = _dense_part(study, "coverage", places, n_probes)
            return np.rint(np.nan_to_num(betas) * depth).astype(depth.dtype)
        # A value without a detection p-value has not failed.
        return np.full_like(betas, np.nan, dtype=np.float32)

    matrix = _as_array(study, name)
    kept = np.flatnonzero(places >= 0)
    origins = np.full(n_probes, -1)
    origins[places[kept]] = kept
    part = matrix[:, origins.clip(0)]
    if (origins < 0).any():
        gap = np.zeros((), matrix.dtype) if name in (*_COUNTS, "n_beads") else np.float32(np.nan)
        part = np.where(origins >= 0, part, gap)

    repeated = kept[np.bincount(places[kept])[places[kept]] > 1]
    if len(repeated):
        repeated = repeated[np.argsort(places[repeated], kind="stable")]
        bounds = bounds_of(np.diff(places[repeated]) == 0)
        part[:, places[repeated[bounds[:-1]]]] = _merged_replicates(study, name, repeated, bounds).astype(part.dtype)
    return part


def _joined(studies: Mapping[str, AnnData], name: str | None, places: Mapping[str, Ints], n_probes: int) -> Any:
    if all(is_sequenced(study) and sparse.issparse(matrices(study).get(name)) for study in studies.values()):
        parts = [_sparse_part(study, name, places[source], n_probes) for source, study in studies.items()]
        return sparse.vstack(parts, format="csc")
    matrix = np.concatenate([_dense_part(study, name, places[source], n_probes) for source, study in studies.items()])
    # A pass reads some probes of all samples at a time.
    return matrix.rechunk({0: -1}) if hasattr(matrix, "dask") else np.ascontiguousarray(matrix)  # type: ignore[attr-defined]


def joined_matrices(
    studies: Mapping[str, AnnData], places: Mapping[str, Ints], n_probes: int
) -> tuple[Any, dict[str, Any]]:
    """Return ``X`` and every layer that any study has. ``places`` say where each study's probes go."""
    names = dict.fromkeys(name for study in studies.values() for name in matrices(study) if name)
    return _joined(studies, None, places, n_probes), {name: _joined(studies, name, places, n_probes) for name in names}


def check_distinct_values(joined: AnnData, sources: pd.Series, shared: Ints) -> None:
    """Raise if samples of two studies have the same values at some of the ``shared`` probes."""
    columns = some_columns(joined.var_names, _N_COMPARED, shared)
    values = Values(joined, None, None, np.arange(joined.n_obs)).unclipped(columns).T
    # In sequencing, many sites are wholly methylated in any sample.
    telling = (~np.isnan(values) & (values != 0) & (values != 1)).sum(axis=1) >= _FEWEST_COMPARED
    values = np.nan_to_num(values, nan=-1)
    # Only samples with nearly the same sum need comparing.
    sums = values.sum(axis=1)
    for row in np.flatnonzero(telling):
        near = np.abs(sums - sums[row]) <= _ROUNDING * len(columns)
        others = np.flatnonzero(near & (sources != sources.iloc[row]).to_numpy())
        same = others[cdist(values[[row]], values[others], "chebyshev")[0] <= _ROUNDING]
        if len(same):
            pair = [f"{joined.obs_names[each]!r} of {sources.iloc[each]!r}" for each in (row, same[0])]
            raise ValueError(f"{' and '.join(pair)} have the same values, so they are one sample. Drop either.")
