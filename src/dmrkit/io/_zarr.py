"""Stores that are chunked by probes, for studies that do not fit in memory."""

import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import repeat
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import zarr
from anndata import AnnData
from numpy.typing import DTypeLike

from dmrkit._core.matrices import dense
from dmrkit._core.values import is_methylation
from dmrkit._genome.coordinates import COLUMNS, Genome
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._utils.elements import REAL_NAMES, read_element, write_element
from dmrkit._utils.files import replacing
from dmrkit._utils.log import progress
from dmrkit._utils.portable import portable_names
from dmrkit.io._stored_arrays import StoredArray, check_chunks, mark_complete
from dmrkit.io._table.tables import File

_CHUNK_VALUES = 2**19
# Tools read about 2,000 probes at a time, and each read unpacks a whole chunk.
_WIDEST_CHUNK = 2**14
_ANNOTATION = ("obs", "var", "obsm", "varm", "obsp", "varp", "uns")


def check_new(path: File) -> Path:
    """Return a path for a store. None is ever replaced, since an open study may still read from it."""
    target = Path(path).expanduser()
    if find_spec("dask") is None:
        raise ModuleNotFoundError("Stores on disk need dask. Install it with: pip install 'dask[array]'.")
    if target.exists():
        raise FileExistsError(f"{target} exists. Choose another path.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent} to write {target.name} in.")
    return target


def _chunks(n_samples: int, n_probes: int) -> tuple[int, int]:
    return (n := max(n_samples, 1)), min(max(_CHUNK_VALUES // n, 16), _WIDEST_CHUNK, max(n_probes, 1))


@contextmanager
def new_store(
    annotation: AnnData, path: File, stand_ins: Mapping[str, str] | None = None
) -> Iterator[Callable[[str | None, DTypeLike], Any]]:
    """Write a study that has no matrices, and give a function that adds an empty layer, or ``X`` for None, to fill.

    ``stand_ins`` are for the layers whose names are not portable.
    """
    stand_ins = stand_ins or {}
    shape, chunks = annotation.shape, _chunks(*annotation.shape)

    def new(name: str | None, dtype: DTypeLike) -> Any:
        place = f"layers/{stand_ins.get(name, name)}" if name else "X"
        target = root.create_array(place, shape=shape, dtype=np.dtype(dtype), chunks=chunks)
        target.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        return target

    with replacing(check_new(path)) as temporary, zarr.config.set({"array.write_empty_chunks": True}):
        annotation.strings_to_categoricals()
        write_element(root := zarr.open_group(temporary, mode="w-"), "/", annotation)
        yield new
        if stand_ins:
            root["layers"].attrs[REAL_NAMES] = {stand_in: real for real, stand_in in stand_ins.items()}
        mark_complete(root)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            # As anndata does, list the store's contents in one file, which zarr says is no part of its format yet.
            zarr.consolidate_metadata(temporary)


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
    annotation = AnnData(**{name: getattr(adata, name) for name in _ANNOTATION})[:, order].copy()
    with new_store(annotation, path, portable_names(adata.layers)) as new:
        matrices: dict[str | None, Any] = {None: adata.X, **adata.layers}
        for name, matrix in matrices.items():
            read = partial(dense, methylation=not name and is_methylation(adata))
            _write_matrix(new(name, matrix.dtype), matrix, read, order, Path(path).expanduser().parent)


def open_store(path: Path) -> Any:
    """Return the root of an AnnData's store that has all its chunks."""
    root = zarr.open_group(path, mode="r")
    if root.attrs.get("encoding-type") != "anndata":
        raise ValueError(f"{path} is not the zarr store of an AnnData.")
    check_chunks(root, path)
    return root


def is_by_probes(path: Path) -> bool:
    """Say whether a store has the chunks of :func:`write_zarr`, so that tools can work from it, and dask is there."""
    values = open_store(path).get("X")
    chunks = getattr(values, "chunks", None)
    return find_spec("dask") is not None and chunks is not None and chunks == _chunks(*values.shape)


def read_zarr(path: File) -> AnnData:
    """Open a zarr store with ``X`` and the layers as dask arrays, which stay on disk. Needs the extra ``dask``.

    Save results to another path. Writing over the store would erase the values before they are read, so that is
    refused for as long as the study exists, or a slice, a copy or an unpickled copy of it. To refuse it, dmrkit adds a
    check to zarr's ``LocalStore``. A store that lacks chunks is an error. Sparse matrices are loaded.

    Parameters
    ----------
    path
        A store, best one from :func:`write_zarr`.

    Examples
    --------
    >>> dk.io.write_zarr(dk.datasets.simulate(20, 600, n_regions=3), "large.zarr")
    >>> adata = dk.io.read_zarr("large.zarr")
    >>> dk.tl.ewas(adata, "group")  # reads a chunk at a time
    >>> adata.varm["ewas"]["pvalue"].shape
    (600,)
    """
    import dask.array as da  # noqa: PLC0415 (optional)

    root = open_store(source := Path(path).expanduser().resolve())

    if "X" not in root:
        raise ValueError(f"The AnnData in {path} has no values.")

    def lazy(element: Any) -> Any:
        if not hasattr(element, "chunks"):
            return anndata.io.read_elem(element)
        return da.from_array(
            StoredArray(root, element.path, source), element.chunks, name=False, meta=np.empty((0, 0), element.dtype)
        )

    stored_layers: Any = root.get("layers", {})
    real_names = getattr(stored_layers, "attrs", {}).get(REAL_NAMES, {})
    layers = {real_names.get(name, name): lazy(stored_layers[name]) for name in stored_layers}
    annotation: dict[str, Any] = {name: read_element(root[name]) for name in _ANNOTATION if name in root}
    # The tools check the names. Checking them here too would take more memory than all else.
    with anndata.settings.override(check_uniqueness=False):
        return AnnData(lazy(root["X"]), layers=layers, **annotation)
