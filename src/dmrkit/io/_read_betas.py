"""A matrix of values with its sample and probe tables."""

import tempfile

import numpy as np
from anndata import AnnData
from numpy.typing import DTypeLike

from dmrkit._core.params import Scale
from dmrkit._utils.files import blaming
from dmrkit.io._assemble import assemble, check_options, open_samples, own_probes
from dmrkit.io._matrix import Orientation, read_matrix
from dmrkit.io._read_zarr import read_zarr
from dmrkit.io._table.tables import File, Source, open_table
from dmrkit.io._write_zarr import write_zarr
from dmrkit.io._zarr import check_new


def read_betas(
    source: Source,
    *,
    samples: Source | None = None,
    probes: Source | None = None,
    genome: str | None = None,
    scale: Scale = "beta",
    sample_id: str | None = None,
    probes_in: Orientation | None = None,
    dtype: DTypeLike = np.float64,
    store: File | None = None,
) -> AnnData:
    r"""Read a matrix, and join its sample and probe tables by id.

    Each table is delimited text (plain, gzip, bzip2 or zstd), xlsx, parquet or a DataFrame. Name one sheet of a
    workbook by passing ``(path, sheet)``.

    Parameters
    ----------
    source
        The matrix, with probes in rows or in columns. Detection p-values among its columns become a layer. Methylated
        and unmethylated signals become betas, as M / (M + U + 100).
    samples
        A table with a row per sample, or an Illumina sample sheet. Its columns go to ``obs``.
    probes
        A manifest or table of coordinates, or ``"450k"``, ``"epic"`` or ``"epicv2"``: see :func:`read_manifest`.
    genome
        The build of the coordinates, such as ``"hg19"``. It is never guessed.
    scale
        ``"m"`` if the values are M-values, ``"linear"`` for expression. They are stored as they are.
    sample_id
        The column of ``samples`` to join by. By default the one that holds the matrix's ids.
    probes_in
        ``"rows"`` or ``"columns"``. Needed only where neither the ids nor the sample table show it.
    dtype
        ``float32`` halves the memory, and changes results in about their fifth digit.
    store
        For a matrix too large to load: a new zarr store to write it to, as :func:`write_zarr` lays it out. The result
        reads from there, and has its probes in genome order.

    Returns
    -------
    Samples x probes, with the pyranges columns ``Chromosome``, ``Start`` and ``End`` in ``var``, and
    ``layers["detection_p"]`` if the file has those.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("betas.csv").write_text("probe,s1,s2\ncg00000029,0.81,0.42\ncg00000108,0.10,0.12\n")
    >>> _ = Path("samples.csv").write_text("sample,group\ns2,case\ns1,control\n")
    >>> adata = dk.io.read_betas("betas.csv", samples="samples.csv")
    >>> adata.to_df().join(adata.obs)
        cg00000029  cg00000108    group
    s1        0.81        0.10  control
    s2        0.42        0.12     case
    >>> adata = dk.io.read_betas("betas.csv", samples="samples.csv", probes="450k", genome="hg19")  # doctest: +SKIP
    """
    check_options(scale, dtype, probes, genome)
    sheet, table = open_samples(samples, sample_id), open_table(source, "values")

    def read() -> AnnData:
        matrix = read_matrix(table, probes_in, dtype, sheet.ids if sheet else None)
        return assemble(matrix, sheet, own_probes(matrix, probes, genome), genome, scale)

    if store is None:
        return read()
    with blaming(target := check_new(store)), tempfile.TemporaryFile(dir=target.parent) as table.spill:
        write_zarr(read(), store)
    return read_zarr(store)
