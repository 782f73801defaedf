"""A matrix of gene expression with its sample table and the genes' coordinates."""

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import DTypeLike

from dmrkit._core.container import record
from dmrkit._genome.coordinates import COLUMNS
from dmrkit._utils.checks import check_choice
from dmrkit._utils.log import logger
from dmrkit.io._annotation.gene_tables import coordinate_columns
from dmrkit.io._annotation.genes import place_genes, read_genes
from dmrkit.io._assemble import assemble, check_options, open_samples
from dmrkit.io._matrix import Orientation, read_matrix
from dmrkit.io._table.names import SAMPLE_COLUMNS, plain, probe_share
from dmrkit.io._table.preview import Table
from dmrkit.io._table.spellings import KnownIds, are_samples
from dmrkit.io._table.tables import Source, open_table

# No logarithm of a count or an intensity comes near this.
_MAX_LOGGED = 100


def _orient(table: Table, known: KnownIds | None, transcripts: pd.DataFrame | None) -> Orientation:
    """Genes are in rows, unless the header names genes or the first column names samples."""
    key = table.first_column()
    across, down = pd.Index(table.header[key + 1 :][-200:]), pd.Index(table.shown(key))
    if are_samples(across, known) != are_samples(down, known):
        return "rows" if are_samples(across, known) else "columns"
    named = transcripts is not None and across.isin(transcripts["gene"]).sum() > down.isin(transcripts["gene"]).sum()
    return "columns" if named or probe_share(across) > 0.5 or plain(table.header[key]) in SAMPLE_COLUMNS else "rows"


def read_expression(
    source: Source,
    *,
    samples: Source | None = None,
    genes: Source | None = None,
    genome: str | None = None,
    sample_id: str | None = None,
    genes_in: Orientation | None = None,
    dtype: DTypeLike = np.float64,
) -> AnnData:
    r"""Read normalised expression, to join the methylation in a MuData.

    Tables may have any of the forms that :func:`read_betas` takes.

    Parameters
    ----------
    source
        Genes x samples, on a logarithmic scale. The values are stored as they are.
    samples
        A table with a row per sample, or an Illumina sample sheet. Its columns go to ``obs``.
    genes
        A GTF or GFF3, or a table with ``gene_id``, ``chrom``, 1-based ``start`` and ``end``, and perhaps ``strand`` and
        ``gene``. By default the matrix's own such columns, if it has them. Genes are matched by id, whatever their
        Ensembl version, or else by name.
    genome
        The build of the coordinates, such as ``"hg38"``. It is never guessed.
    sample_id
        The column of ``samples`` to join by. By default the one that holds the matrix's ids.
    genes_in
        ``"rows"`` or ``"columns"``. By default rows, unless the ids or the sample table show otherwise.
    dtype
        ``float32`` halves the memory, and changes results in about their fifth digit.

    Returns
    -------
    Samples x genes on the ``"linear"`` scale, with ``Chromosome``, ``Start``, ``End``, ``strand`` and the name,
    ``gene``, in ``var``.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("log_cpm.csv").write_text("gene_id,s1,s2\nERBB2,9.1,5.4\nGRB7,6.2,3.3\n")
    >>> rna = dk.io.read_expression("log_cpm.csv")
    >>> rna.to_df()
        ERBB2  GRB7
    s1    9.1   6.2
    s2    5.4   3.3
    """
    check_options("linear", dtype, None, genome)
    check_choice("genes_in", genes_in or "rows", ("rows", "columns"))
    transcripts = None if genes is None else read_genes(genes, genome)
    sheet, table = open_samples(samples, sample_id), open_table(source, "expression")
    known = sheet.ids if sheet else None
    matrix = read_matrix(table, genes_in or _orient(table, known, transcripts), dtype, known)
    if (own := coordinate_columns(list(matrix.var))) is not None:
        if transcripts is None:
            described = matrix.var.drop(columns="gene_id", errors="ignore").rename_axis("gene_id")
            transcripts = read_genes(described, genome)
        matrix.var = matrix.var.drop(columns=matrix.var.columns[own])
    if transcripts is not None:
        placed, genome = place_genes(matrix.var.index, transcripts), transcripts.attrs["genome"]
        # pyranges would match by strand if there were a column called Strand.
        matrix.var = placed.join(matrix.var.drop(columns=[*placed, "Strand"], errors="ignore"))
    expression = assemble(matrix, sheet, None, genome, "linear")
    if transcripts is not None and transcripts["gene_id"].duplicated().any():
        expression.uns["transcripts"] = transcripts[["gene_id", "gene", *COLUMNS, "strand"]].astype(
            {"strand": "category"}
        )
        expression.uns["transcripts"].attrs = {}
        record(expression, has_transcripts=True)
    if (highest := np.nanmax(matrix.values)) > _MAX_LOGGED:
        logger.warning(
            "%s has values up to %.6g, so they are not logarithms. Normalise them and take logs before testing.",
            table.name,
            highest,
        )
    return expression
