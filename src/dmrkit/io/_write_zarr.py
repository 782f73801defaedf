"""Write a study as a store that is chunked by probes."""

import tempfile
from collections.abc import Callable
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from dmrkit._core.matrices import dense
from dmrkit._core.values import is_methylation
from dmrkit._genome.coordinates import COLUMNS, Genome
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._utils.log import progress
from dmrkit._utils.portable import portable_names
from dmrkit.io._table.tables import File
from dmrkit.io._zarr import ANNOTATION_SLOTS, new_store


def _write_matrix(target: Any, matrix: Any, read: Callable[[Any], Floats], order: Ints, scratch: Path) -> None:
    n, width, in_order = matrix.shape[0], target.chunks[1], bool((np.diff(order) > 0).all())
    by_probes = hasattr(matrix, "dask") and matrix.chunksize[1] <= 16 * width and in_order
    with tempfile.TemporaryFile(dir=scratch) as file:
        if not (by_probes or isinstance(matrix, np.ndarray) or hasattr(matrix, "tocsc")):
            import dask.array as da  # noqa: PLC0415 (optional)
            from dask.local import get_sync  # noqa: PLC0415 (optional)

            # Read once as it lies, into a file in which every probe is one piece. Its room is taken first, since a
            # mapped file that finds the disk full kills the process.
            file.writelines(repeat(bytes(n * matrix.dtype.itemsize), matrix.shape[1]))
            file.flush()
            spilled = np.memmap(file, matrix.dtype, "r+", shape=matrix.shape, order="F")
            lazy = matrix if hasattr(matrix, "dask") else da.from_array(matrix, chunks=("auto", -1))
            lazy.map_blocks(read, meta=np.empty((0, 0))).store(spilled, lock=False, scheduler=get_sync)
            matrix = spilled
        for first in progress(range(0, len(order), width), f"Writing {target.basename}", -(-len(order) // width)):
            part = slice(first, first + width)
            target[:, part] = read(matrix[:, part if in_order else order[part]])


def _missing_without_reads(stacked: Any) -> Floats:
    """Return sparse proportions, which have their depths below them, with NaN where there are no reads."""
    proportions, depth = np.vsplit(dense(stacked), 2)
    return np.where(depth > 0, proportions, np.nan)


def write_zarr(adata: AnnData, path: File) -> None:
    """Write a study as zarr with its probes in genome order, and ``X`` and the layers in chunks of a few probes.

    That is how tools read it; anndata's own chunks span all probes. The study may be in memory, backed or in dask.
    :func:`read_betas` writes such a store from a text matrix.

    Each column is a folder of the store, so a character that Windows forbids, such as the ``:`` of an interaction, is
    stored as ``_``. :func:`read_zarr` restores the names; anndata's own reader does not.

    Parameters
    ----------
    adata
        The study, with any results. ``raw`` is not written.
    path
        A new folder. It appears only when it is complete.

    Examples
    --------
    >>> import anndata
    >>> adata = dk.datasets.simulate(20, 600, n_regions=3)
    >>> dk.io.write_zarr(adata, "study.zarr")
    >>> anndata.read_zarr("study.zarr").shape  # dk.io.read_zarr leaves the values on disk
    (20, 600)
    """
    if not isinstance(adata, AnnData) or adata.X is None:
        raise TypeError("write_zarr takes an AnnData with values. Of a MuData, pass one modality.")
    placed = Genome.of(adata.var).columns if set(COLUMNS) <= set(adata.var) else np.empty(0, np.int64)
    order = np.r_[placed, np.setdiff1d(np.arange(adata.n_vars), placed)]
    annotation = AnnData(**{name: getattr(adata, name) for name in ANNOTATION_SLOTS})[:, order].copy()
    with new_store(annotation, path, portable_names(adata.layers)) as new:
        matrices: dict[str | None, Any] = {None: adata.X, **adata.layers}
        for name, matrix in matrices.items():
            read: Callable[[Any], Floats] = partial(dense, methylation=not name and is_methylation(adata))
            target = new(name, matrix.dtype)
            if not name and sparse.issparse(matrix) and "coverage" in adata.layers:
                matrix = sparse.vstack([sparse.csc_array(own) for own in (matrix, adata.layers["coverage"])], "csc")
                read = _missing_without_reads
            _write_matrix(target, matrix, read, order, Path(path).expanduser().parent)
