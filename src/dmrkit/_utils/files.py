"""Writing that never leaves half a file, and never replaces an input."""

import errno
import filecmp
import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import pandas as pd
from anndata import AnnData

from dmrkit._utils.elements import write_element

_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_inputs: set[tuple[int, ...]] = set()
_recordings: list["Inputs"] = []


def _identity(path: Path) -> tuple[int, ...]:
    """Tell a file from all others, under any of its names."""
    found = path.stat()
    return found.st_dev, found.st_ino, found.st_size


def note_input(path: Path) -> None:
    """Remember that a reader has opened this file, so that no writer replaces it."""
    _inputs.add(_identity(path))
    for recording in _recordings:
        recording.add(path)


class Inputs:
    """Some files and folders, each of which is known under any of its names."""

    def __init__(self) -> None:
        self._identities: set[tuple[int, ...]] = set()

    def add(self, path: Path) -> None:
        """Take in a path, if there is anything at it."""
        if os.path.exists(path):  # noqa: PTH110 (a name that is too long for a path is no error)
            self._identities.add(_identity(path)[:2])

    def has(self, path: Path) -> bool:
        """Say whether a path leads to one of them."""
        return os.path.exists(path) and _identity(path)[:2] in self._identities  # noqa: PTH110


@contextmanager
def recording_inputs() -> Iterator[Inputs]:
    """Collect the files that readers open, on any thread."""
    recording = Inputs()
    _recordings.append(recording)
    try:
        yield recording
    finally:
        _recordings.remove(recording)


def _check_replaceable(target: Path, own_kind: Callable[[Path], bool] | None) -> None:
    if not target.is_file():
        raise FileExistsError(f"{target} is not a file that can be replaced. Choose another path.")
    in_store = any((target.parent / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))
    in_store |= any((folder / "zarr.json").exists() for folder in target.parents)
    if in_store or not (own_kind(target) if own_kind else not h5py.is_hdf5(target)):
        raise FileExistsError(f"{target} holds other data, which writing there would erase. Choose another path.")
    if not os.access(target, os.W_OK):
        raise PermissionError(f"{target} is read-only. Choose another path.")


@contextmanager
def replacing(path: str | PathLike[str], own_kind: Callable[[Path], bool] | None = None) -> Iterator[Path]:
    """Give a place to write to, and move what was written to ``path`` only if that succeeds.

    A file that is there must be of the writer's ``own_kind``, by default any but a stored study. It keeps its mode,
    and a link to it stays a link.
    """
    named = Path(path).expanduser()
    target = named.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent} to write {target.name} in.")
    if target.exists():
        _check_replaceable(target, own_kind)
    with blaming(named), tempfile.TemporaryDirectory(dir=target.parent, prefix=".dmrkit-") as folder:
        written = Path(folder, named.name)
        yield written
        if target.exists():
            if _identity(target) in _inputs and not filecmp.cmp(written, target, shallow=False):
                raise FileExistsError(f"{named} was read as an input. Choose another path, or delete it first.")
            shutil.copymode(target, written)
        written.replace(target)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Word a failure of the disk with the path that the user gave, not with that of a temporary file."""
    try:
        yield
    except OSError as error:
        if error.errno not in _OF_THE_DISK:
            raise
        raise OSError(error.errno, f"Could not write {path}: {os.strerror(error.errno)}") from error


def _most_bytes(element: Any) -> int:
    """Return a bound on the room that something takes in HDF5, where each string has 40 bytes of its own."""
    if isinstance(element, AnnData):
        slots = ("X", "layers", "obs", "var", "obsm", "varm", "obsp", "varp", "uns")
        return sum(_most_bytes(getattr(element, name)) for name in slots)
    if isinstance(element, Mapping):
        return sum(_most_bytes(value) for name, value in element.items() if name is not None)
    if isinstance(element, pd.DataFrame):
        n_texts = 1 + sum(dtype in ("str", object) for dtype in element.dtypes)
        return int(element.memory_usage().sum()) + 40 * n_texts * len(element) + 2**13 * element.shape[1] + 2**13
    return int(getattr(element, "nbytes", 0)) + 2**13


def write_h5ad(adata: AnnData, path: Path) -> None:
    """Write a study. HDF5 crashes on a full disk, so the file is laid out in memory, or else its room is checked."""
    adata.strings_to_categoricals()
    for table in adata.varm.values():
        if isinstance(table, pd.DataFrame) and table.shape[1]:
            adata.strings_to_categoricals(table)
    if hasattr(adata.X, "dask"):
        import dask  # noqa: PLC0415 (optional)

        if shutil.disk_usage(path.parent).free < _most_bytes(adata):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        with h5py.File(path, "w") as file, dask.config.set(scheduler="synchronous"):
            write_element(file, "/", adata)
        return
    with h5py.File(image := io.BytesIO(), "w") as file:
        write_element(file, "/", adata)
    path.write_bytes(image.getvalue())
