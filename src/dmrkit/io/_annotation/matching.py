"""Genes and islands that fit some probes."""

import pandas as pd

from dmrkit._genome.overlaps import check_comparable
from dmrkit.io._annotation.genes import read_genes, read_islands
from dmrkit.io._table.tables import File, Source


def genes_for(source: Source, genome: str | None, var: pd.DataFrame, build: str | None) -> pd.DataFrame:
    """Read and check."""
    genes = read_genes(source, genome)
    check_comparable(var, build, genes.drop_duplicates("gene_id"), genes.attrs["genome"], "genes")
    return genes


def islands_for(source: File | pd.DataFrame, genome: str | None, var: pd.DataFrame, build: str | None) -> pd.DataFrame:
    """Read and check."""
    islands = read_islands(source, genome)
    check_comparable(var, build, islands, islands.attrs["genome"], "islands")
    return islands
