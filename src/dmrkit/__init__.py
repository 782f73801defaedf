"""Differentially methylated regions in AnnData, with p-values that hold."""

from dmrkit import datasets, get, io, pl, pp, tl
from dmrkit._core.results import VERSION as __version__  # noqa: N811

__all__ = ["__version__", "datasets", "get", "io", "pl", "pp", "tl"]
