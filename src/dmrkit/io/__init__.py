"""Read methylation data into an AnnData."""

from dmrkit.io._betas import read_betas

__all__ = ["read_betas"]
