"""anndata's elements in zarr or HDF5, with long columns of text taken in pieces.

anndata makes a Python string of every name at once, which for the CpGs of a genome takes several gigabytes.

In zarr, a name that some file system forbids is stored under a stand-in, and is restored when it is read.
"""

from collections.abc import Callable, Mapping
from typing import Any

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
from anndata.experimental import read_dispatched, write_dispatched

from dmrkit._utils.portable import portable_names

REAL_NAMES = "dmrkit_real_names"
"""The attribute of a group that gives the real name of each member that has a stand-in."""

_PIECE = 2**18
_TEXT = {"encoding-type": "nullable-string-array", "encoding-version": "0.1.0", "na-value": "NaN"}


def _names_in(element: Any) -> list[object]:
    """Return the names under which an element's members are stored."""
    if isinstance(element, pd.DataFrame):
        return [*element.columns, element.index.name]
    return list(element) if isinstance(element, Mapping) else []


def _renamed(element: Any, new_names: Mapping[Any, str]) -> Any:
    if isinstance(element, pd.DataFrame):
        index_name = element.index.name
        return element.rename(columns=new_names).rename_axis(new_names.get(index_name, index_name))
    return {new_names.get(name, name): member for name, member in element.items()}


def _write(write: Callable[..., None], store: Any, name: str, element: Any, *, dataset_kwargs: Any, **_: Any) -> None:
    if not isinstance(store, h5py.Group) and (stand_ins := portable_names(_names_in(element))):
        write(store, name, _renamed(element, stand_ins), dataset_kwargs=dataset_kwargs)
        store[name].attrs[REAL_NAMES] = {stand_in: real for real, stand_in in stand_ins.items()}
        return
    if not (isinstance(element, pd.arrays.ArrowStringArray) and element.dtype == "str" and len(element) > _PIECE):
        write(store, name, element, dataset_kwargs=dataset_kwargs)
        return
    group = store.require_group(name)
    group.attrs.update(_TEXT)
    if isinstance(group, h5py.Group):
        values = group.create_dataset("values", element.shape, h5py.string_dtype())
    else:
        values = group.create_array("values", shape=element.shape, dtype=str, chunks=(_PIECE,))
    values.attrs.update({"encoding-type": "string-array", "encoding-version": "0.2.0"})
    for first in range(0, len(element), _PIECE):
        values[first : first + _PIECE] = element[first : first + _PIECE].to_numpy(na_value="")
    write_element(group, "mask", element.isna())


def write_element(group: Any, name: str, element: Any) -> None:
    """Write anything that anndata can, in its format."""
    write_dispatched(group, name, element, _write)


def _read(read: Callable[[Any], Any], _: str, element: Any, **__: Any) -> Any:
    if REAL_NAMES in element.attrs:
        return _renamed(read(element), element.attrs[REAL_NAMES])
    if dict(element.attrs) != _TEXT or (n := element["values"].shape[0]) <= _PIECE:
        return read(element)
    values, mask = element["values"], element["mask"][:]
    parts = (slice(first, first + _PIECE) for first in range(0, n, _PIECE))
    pieces = [pa.array(np.asarray(values[part], object), pa.large_string(), mask=mask[part]) for part in parts]
    return pd.array(pa.chunked_array(pieces), dtype="str")


def read_element(element: Any) -> Any:
    """Read an element of a zarr store."""
    return read_dispatched(element, _read)
