"""The arrays of a zarr store that is open: never read as zeros, and never erased while a study needs them."""

import gc
from collections.abc import Awaitable, Callable
from functools import wraps
from pathlib import Path
from typing import Any
from weakref import WeakSet

import zarr
from zarr.errors import ChunkNotFoundError
from zarr.storage import LocalStore

from dmrkit._core.files import stamp

COMPLETE = "dmrkit_all_chunks"
"""Marks a store in which even chunks of zeros were written. zarr leaves those out, and reads any gap as zeros."""

_open: WeakSet["StoredArray"] = WeakSet()


def _is_whole(array: Any) -> bool:
    return bool(array.nchunks_initialized == array.nchunks or not array.size)


def check_chunks(root: zarr.Group, path: Path, *, methylation: bool) -> None:
    """Raise if an array lacks a chunk that cannot be one of zeros, as none of ``methylation`` is."""
    complete = COMPLETE in root.attrs
    for name, array in root.members(max_depth=None):
        needed = complete or (methylation and name in ("X", "X/data", "X/indptr"))
        if needed and isinstance(array, zarr.Array) and not _is_whole(array):
            raise ValueError(f"{path} lacks chunks of {name}, as after a copy that was cut short. Copy it again.")


class StoredArray:
    """An array for dask to read from, which notices if its store is moved, replaced or loses a chunk."""

    def __init__(self, array: Any, path: Path) -> None:
        self._array, self.path = array.with_config({"read_missing_chunks": not _is_whole(array)}), path
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim
        self._header = path / array.path / ("zarr.json" if array.metadata.zarr_format == 3 else ".zarray")
        # Other machines number a shared disk otherwise.
        self._stamp = stamp(self._header)[2:]
        _open.add(self)

    def __getitem__(self, part: Any) -> Any:
        """Read some values."""
        try:
            values = self._array[part]
        except (ChunkNotFoundError, RuntimeError) as error:
            raise OSError(f"{self.path} is damaged, or was moved while it was open: {error}") from error
        if not self._header.exists() or stamp(self._header)[2:] != self._stamp:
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


LocalStore.delete_dir = _guarded(LocalStore.delete_dir)  # type: ignore[method-assign,assignment]
