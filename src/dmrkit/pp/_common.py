"""What the preprocessing steps share: their last arguments, and the way they change an object."""

from collections.abc import Iterator
from contextlib import contextmanager

from anndata import AnnData

from dmrkit._core.container import Data, modality
from dmrkit._core.docs import Fragments

shared_docs = Fragments(
    data="""
        data
            Samples x probes, as an AnnData or a modality of a MuData.
        """,
    detection="""
        max_detection_p
            A value fails if its ``layers["detection_p"]`` is above this. Without that layer, none does.
        """,
    target="""
        mod
            The modality of a MuData; by default its only one, or its only one with methylation.
        copy
            Return a changed copy, and leave ``data`` as it is.
        """,
)


@contextmanager
def changing(data: Data, mod: str | None) -> Iterator[AnnData]:
    """Give the modality to change, and bring a MuData's axes up to date afterwards."""
    if not isinstance(data, AnnData) and data.is_view:
        raise ValueError("A slice of a MuData cannot be changed. Call its .copy() first, or pass copy=True.")
    yield modality(data, mod)
    if not isinstance(data, AnnData):
        data.update()
