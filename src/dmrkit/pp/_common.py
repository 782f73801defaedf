"""The way in which the steps that drop or merge change an object."""

from collections.abc import Iterator
from contextlib import contextmanager

from anndata import AnnData

from dmrkit._core.container import Data, modality


@contextmanager
def changing(data: Data, mod: str | None) -> Iterator[AnnData]:
    """Give the modality to change, and bring a MuData's axes up to date afterwards."""
    if not isinstance(data, AnnData) and data.is_view:
        raise ValueError("A slice of a MuData cannot be changed. Call its .copy() first, or pass copy=True.")
    yield modality(data, mod)
    if not isinstance(data, AnnData):
        data.update()
