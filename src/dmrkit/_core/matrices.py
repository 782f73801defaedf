"""Columns of a matrix that may be sparse, backed or lazy."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse

from dmrkit._kernels.jit import Floats, Ints

_WINDOW_VALUES, _WINDOWS_KEPT = 2**20, 4


def matrices(adata: AnnData) -> dict[str | None, Any]:
    """Return the layers by name, and ``X`` under None."""
    return {**adata.layers, None: adata.X}


def _computed(matrix: Any) -> Any:
    if not hasattr(matrix, "dask"):
        return matrix
    from dask.local import get_sync  # noqa: PLC0415 (optional)

    # The caller has its own threads, and needs the values here.
    return matrix.compute(scheduler=get_sync)


def is_sparse(matrix: Any) -> bool:
    """Say whether a matrix is sparse, in memory or in the chunks of a lazy array."""
    return bool(sparse.issparse(getattr(matrix, "_meta", matrix)))


def as_stored(matrix: Any) -> NDArray[Any]:
    """Return part of a matrix of counts as an array of its own type."""
    matrix = _computed(matrix)
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


def dense(matrix: Any, *, methylation: bool = False) -> Floats:
    """Return part of a matrix as an array. Of ``methylation``, what a sparse matrix leaves out need not be zero."""
    matrix = _computed(matrix)
    if not sparse.issparse(matrix):
        return np.asarray(matrix, dtype=np.float64)
    if methylation and matrix.nnz < math.prod(matrix.shape):
        raise ValueError(
            "The values are a sparse matrix with gaps, which may be zeros or probes that were not measured: "
            "anndata.concat(join='outer') leaves such gaps. Make each study dense before joining them, and the gaps "
            "become NaN. If they are real zeros, set adata.X = adata.X.toarray(); for expression, pass scale='linear'."
        )
    return np.asarray(matrix.toarray(), dtype=np.float64)


def _are_near(columns: Ints) -> bool:
    return bool(columns[-1] - columns[0] < 4 * len(columns))


def take(matrix: Any, columns: Ints) -> Any:
    """Return sorted, distinct columns. On disk, one slice is much faster than a list of most of its columns."""
    first, last = columns[0], columns[-1] + 1
    if not _are_near(columns):
        return matrix[:, columns]
    return matrix[:, first:last] if last - first == len(columns) else matrix[:, first:last][:, columns - first]


class ReadAhead:
    """Serves a pass over a lazy matrix of few samples, in which one chunk of probes is not worth a read of its own."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix
        self.width = width = 2 ** (_WINDOW_VALUES // matrix.shape[0]).bit_length()
        self._window = lru_cache(_WINDOWS_KEPT)(lambda first: _computed(matrix[:, first : first + width]))

    def take(self, columns: Ints) -> Any:
        """Return sorted, distinct columns."""
        first = columns[0] - columns[0] % self.width
        if (
            not isinstance(getattr(self.matrix, "_meta", None), np.ndarray)
            or columns[-1] - columns[0] >= self.width / 2
        ):
            return take(self.matrix, columns)
        here, beyond = np.split(columns - first, [np.searchsorted(columns, first + self.width)])
        parts = [self._window(first)[:, here]]
        return np.hstack([*parts, self._window(first + self.width)[:, beyond - self.width]] if len(beyond) else parts)
