"""The layout of a zarr store, and how one is made and opened."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from anndata import AnnData
from numpy.typing import DTypeLike

from dmrkit._utils.elements import REAL_NAMES, write_element
from dmrkit._utils.files import replacing
from dmrkit.io._stored_arrays import check_chunks, mark_complete
from dmrkit.io._table.tables import File

_CHUNK_VALUES = 2**19
# Tools read about 2,000 probes at a time, and each read unpacks a whole chunk.
_WIDEST_CHUNK = 2**14
ANNOTATION_SLOTS = ("obs", "var", "obsm", "varm", "obsp", "varp", "uns")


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
