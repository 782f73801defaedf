"""What the preprocessing steps share: their last arguments, and the way they change an object."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
from anndata import AnnData

from dmrkit._core.container import Data, Samples, modality
from dmrkit._methods.shared.analysis import Tool
from dmrkit._utils.docs import Fragments

shared_docs = Fragments(
    data="""
        data
            Samples x probes, as an AnnData or a modality of a MuData.
        """,
    detection="""
        max_detection_p
            A value fails if its ``layers["detection_p"]`` is above this, and every tool then takes it as missing. The
            default is 0.01. A filter records the limit that it is given, for the tools and for later filters.
        """,
    source="""
        layer
            The layer to use instead of ``X``.
        scale
            ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
        key_added
            Where to store the result, and so its name among ``covariates``.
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


def store_covariates(tool: Tool, samples: pd.DataFrame, **entries: Any) -> Data | None:
    """Write a result whose table of samples goes to ``obsm``."""
    key = tool.params["key_added"]
    if Samples(tool.data, tool.adata).has_column(key):
        raise ValueError(f"obs has a column {key!r}, which covariates=[{key!r}] would mean. Choose another key_added.")
    copy = tool.store(None, **entries)
    modality(tool.data if copy is None else copy, tool.params["mod"]).obsm[key] = samples
    return copy
