"""The arrays of a zarr store that is open: never read as zeros, and never erased while a study needs them."""

import gc
from collections.abc import Awaitable, Callable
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
            if sum(1 for _ in files) < np.prod(
                np.ceil(np.divide(array.shape, np.maximum(array.shards or array.chunks, 1)))
            ):
                raise ValueError(f"{path} lacks chunks of {name}, as after a copy that was cut short. Copy it again.")


class StoredArray:
    """An array for dask to read from, which notices if its store is moved, replaced or loses a chunk."""

    def __init__(self, root: Any, name: str, path: Path) -> None:
        array = root[name]
        self._array, self.path = array.with_config({"read_missing_chunks": not _needs_all_chunks(root, name)}), path
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim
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


def _guarded(delete: Callable[..., Awaitable[None]]) -> Callable[..., Awaitable[None]]:
    """Wrap the step with which every writer starts. A copy or a slice is anndata's own object, and cannot refuse."""

    @wraps(delete)
    async def delete_dir(store: LocalStore, prefix: str) -> None:
        folder = (store.root / prefix).resolve()

        def in_use() -> bool:
            return any(array._header.is_relative_to(folder) and array._header.exists() for array in list(_open))

        if in_use():
            gc.collect()
        if in_use():
            raise FileExistsError(
                f"A study's values are read from {folder}, and writing there would erase them. Write to a new path "
                "with dmrkit.io.write_zarr."
            )
        await delete(store, prefix)

    return delete_dir


@cache
def _guard_zarr() -> None:
    """Add the check to zarr, once. This is the one thing that dmrkit changes in another library.

    anndata's ``write_zarr`` empties its target before it reads a value, and passes through no code of dmrkit's first.
    Reading through hard links to the chunks would need no patch, but would not do: many shared and external disks have
    no hard links, a pickled study outlives them, and a write that fails halfway would still have erased the store.
    """
    LocalStore.delete_dir = _guarded(LocalStore.delete_dir)  # type: ignore[method-assign,assignment]


def _protect(array: StoredArray) -> None:
    """Keep an array's store from being erased for as long as the array exists."""
    _guard_zarr()
    _open.add(array)
