"""Readers that make an annotated AnnData from the files that a study comes in, and writers of results."""

from dmrkit.io._annotation.read_manifest import read_manifest
from dmrkit.io._concat import concat
from dmrkit.io._read_betas import read_betas
from dmrkit.io._read_bisulfite import read_bisulfite
from dmrkit.io._read_counts import read_counts
from dmrkit.io._read_expression import read_expression
from dmrkit.io._read_geo import read_geo
from dmrkit.io._read_haplotypes import read_haplotypes
from dmrkit.io._read_idats import read_idats
from dmrkit.io._read_r import read_r
from dmrkit.io._read_sumstats import read_sumstats
from dmrkit.io._read_zarr import read_zarr
from dmrkit.io._write_regions import write_regions
from dmrkit.io._write_tracks import write_tracks
from dmrkit.io._write_zarr import write_zarr

__all__ = [
    "concat",
    "read_betas",
    "read_bisulfite",
    "read_counts",
    "read_expression",
    "read_geo",
    "read_haplotypes",
    "read_idats",
    "read_manifest",
    "read_r",
    "read_sumstats",
    "read_zarr",
    "write_regions",
    "write_tracks",
    "write_zarr",
]
