"""The arrays of a zarr store that is open: never read as zeros, and never erased while a study needs them."""

import gc
from functools import cache, wraps
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
import zarr
from anndata.io import read_elem
from zarr.errors import ChunkNotFoundError
from zarr.storage import LocalStore

COMPLETE = "dmrkit_all_chunks"
"""Marks an array of which even chunks of zeros were written. zarr leaves those out, and reads any gap as zeros."""

_open: WeakSet["StoredArray"] = WeakSet()


def _needs_all_chunks(root: Any, name: str) -> bool:
    """Say whether a chunk that an array lacks cannot be one of zeros, as none of betas or M-values is."""
    if name not in ("X", "X/data", "X/indptr") or COMPLETE in root[name].attrs:
        return COMPLETE in root[name].attrs or name in ("var/Start", "var/End")
    return "uns/dmrkit/scale" not in root or str(read_elem(root["uns/dmrkit/scale"])) != "linear"


def mark_complete(root: Any) -> None:
    """Note that every array of a store has all its chunks."""
    for _, array in root.members(max_depth=None):
        if isinstance(array, zarr.Array) and array.ndim:
            array.attrs[COMPLETE] = True


def check_chunks(root: Any, path: Path) -> None:
    """Raise if a store lacks any of the files of an array that needs them all."""
    for name, array in root.members(max_depth=None):
        if isinstance(array, zarr.Array) and array.ndim and _needs_all_chunks(root, name):
            files = (file for _, _, names in (path / name).walk() for file in names if file[-1].isdigit())
            shape_of_file = np.maximum(array.shards or array.chunks, 1)
            n_expected = np.prod(np.ceil(np.divide(array.shape, shape_of_file)))
            if sum(1 for _ in files) < n_expected:
                raise ValueError(f"{path} lacks chunks of {name}, as after a copy that was cut short. Copy it again.")


class StoredArray:
    """An array for dask to read from, which notices if its store is moved, replaced or loses a chunk."""

    def __init__(self, root: Any, name: str, path: Path) -> None:
        array = root[name]
        self._array = array.with_config({"read_missing_chunks": not _needs_all_chunks(root, name)})
        self.path = path
        self.shape = array.shape
        self.dtype = array.dtype
        self.ndim = array.ndim
        self._header = path / name / ("zarr.json" if array.metadata.zarr_format == 3 else ".zarray")
        self._stamp = self._header.stat().st_mtime_ns
        _protect(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Protect the store for a copy too: one that is unpickled, deep-copied or sent to another process."""
        vars(self).update(state)
        _protect(self)

    def __getitem__(self, part: Any) -> Any:
        """Read some values."""
        try:
            values = self._array[part]
        except (ChunkNotFoundError, RuntimeError) as error:
            raise OSError(f"{self.path} is damaged, or was moved while it was open: {error}") from error
        if not self._header.exists() or self._header.stat().st_mtime_ns != self._stamp:
            raise OSError(f"{self.path} was moved or replaced while it was open. Open it again with read_zarr.")
        return values


def _is_in_use(folder: Path) -> bool:
    """Say whether a folder holds an array that some study reads from."""
    return any(array._header.is_relative_to(folder) and array._header.exists() for array in list(_open))


def _check_erasable(folder: Path) -> None:
    if not _is_in_use(folder):
        return
    # A study that the user has dropped may live on in a reference cycle.
    gc.collect()
    if _is_in_use(folder):
        raise FileExistsError(
            f"A study's values are read from {folder}, and writing there would erase them. Write to a new path "
            "with dmrkit.io.write_zarr."
        )


@cache
def _guard_zarr() -> None:
    """Add a check to zarr's two ways of erasing a folder, once. This is all that dmrkit changes in another library.

    anndata's writers empty their target before they read a value. They pass through no code of dmrkit's first, since a
    copy or a slice of a study is anndata's own object. docs/scale.md says why hard links or permissions would not do.
    """
    delete_dir = LocalStore.delete_dir
    clear = LocalStore.clear

    @wraps(delete_dir)
    async def checked_delete_dir(store: LocalStore, prefix: str) -> None:
        _check_erasable((store.root / prefix).resolve())
        await delete_dir(store, prefix)

    @wraps(clear)
    async def checked_clear(store: LocalStore) -> None:
        _check_erasable(store.root.resolve())
        await clear(store)

    LocalStore.delete_dir = checked_delete_dir  # type: ignore[method-assign,assignment]
    LocalStore.clear = checked_clear  # type: ignore[method-assign,assignment]


def _protect(array: StoredArray) -> None:
    """Keep an array's store from being erased for as long as the array exists."""
    _guard_zarr()
    _open.add(array)
