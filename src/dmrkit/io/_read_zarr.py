"""Open a store without reading its values."""

from pathlib import Path
from typing import Any

import anndata
import numpy as np
from anndata import AnnData

from dmrkit._utils.elements import REAL_NAMES, read_element
from dmrkit.io._stored_arrays import StoredArray
from dmrkit.io._table.tables import File
from dmrkit.io._zarr import ANNOTATION_SLOTS, open_store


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
    annotation: dict[str, Any] = {name: read_element(root[name]) for name in ANNOTATION_SLOTS if name in root}
    # The tools check the names. Checking them here too would take more memory than all else.
    with anndata.settings.override(check_uniqueness=False):
        return AnnData(lazy(root["X"]), layers=layers, **annotation)
