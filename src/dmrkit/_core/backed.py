"""Keep anndata from writing a slice of a backed study over the file that it is read from.

It would replace ``obs`` and ``var`` and leave ``X`` as it was, after which the file no longer opens. A slice is
anndata's own object, so the only place for the check is its writer.
"""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import anndata
from anndata import AnnData


def _guarded(write: Callable[..., None]) -> Callable[..., None]:
    @wraps(write)
    def write_h5ad(filepath: Any, adata: AnnData, *args: Any, **kwargs: Any) -> None:
        path = Path(filepath)
        if adata.isbacked and adata.is_view and path.exists() and path.samefile(str(adata.filename)):
            raise FileExistsError(f"This slice is read from {filepath}, so it cannot be written there. Use a new path.")
        write(filepath, adata, *args, **kwargs)

    return write_h5ad


anndata.io.write_h5ad = _guarded(anndata.io.write_h5ad)
