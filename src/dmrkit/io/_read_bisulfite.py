"""Counts of methylated reads, from bisulfite or nanopore sequencing."""

from collections.abc import Mapping

import numpy as np
from anndata import AnnData
from numpy.typing import DTypeLike

from dmrkit.io._assemble import open_samples
from dmrkit.io._counts.choice import Choice, Context
from dmrkit.io._counts.files import read_files
from dmrkit.io._counts.naming import Files, check_distinct, describe_samples, name_files
from dmrkit.io._table.tables import File, Source


def read_bisulfite(
    files: Files,
    *,
    genome: str,
    samples: Source | None = None,
    min_depth: int = 1,
    min_samples: int = 1,
    zero_based: bool | None = None,
    modification: str | None = None,
    context: Context | None = None,
    sample_id: str | None = None,
    dtype: DTypeLike = np.float64,
    sparse: bool = False,
    store: File | None = None,
) -> AnnData:
    r"""Read a file of counts per sample, from bisulfite, nanopore or PacBio sequencing.

    The formats of Bismark, modkit, modbam2bed, pb-CpG-tools, nanopolish, ENCODE, MethylDackel, BISCUIT, ALLCools,
    CGmapTools, methylKit and DSS are detected from the content. The counts of a CpG's two strands are added up; where
    files give no strands, two cytosines are taken for one CpG if they are adjacent in any of the samples. It is an
    error if a file repeats another, or if samples share too few sites to be on one genome build.

    Parameters
    ----------
    files
        Paths by sample id, or paths whose names, without their suffixes, are the ids. ``samples`` may also list the
        files, or have the ids as they were before Trim Galore and Bismark added to them.
    genome
        The build that the reads were aligned to.
    samples
        A table with a row per sample, or an Illumina sample sheet. Its columns go to ``obs``.
    min_depth
        A value with fewer reads is missing. The tools weight values by depth, so there is seldom a reason to raise
        this.
    min_samples
        Keep the sites that have a value in at least this many samples.
    zero_based
        Whether positions count from 0, as after Bismark's ``--zero_based``. Needed for such a cytosine report, and for
        a coverage file whose sites end one after they start. BED formats always count from 0.
    modification
        What to read from bedMethyl: a code such as ``"h"``, or a name such as ``"5hmC"``. By default ``"m"``, or
        else the combined ``"C"``.
    context
        ``"CG"``, ``"CHG"``, ``"CHH"``, ``"CH"`` for both of those, or ``"all"``. By default CpGs, or the motifs of a
        bedMethyl file that has none. From a file that names no contexts, ``"all"`` reads cytosines outside CpGs.
    sample_id
        The column of ``samples`` to join by. By default the one that holds the matrix's ids.
    dtype
        ``float32`` halves the memory, and changes results in about their fifth digit.
    sparse
        For single cells: hold only the values that have reads, in sparse matrices. ``layers["coverage"]`` then tells a
        missing value from a zero. :func:`dmrkit.pp.aggregate` makes tiles of them that scanpy can take.
    store
        For a whole genome: a new zarr store to write the study to, a chromosome at a time. The result reads from there.

    Returns
    -------
    Samples x sites, in genome order and named as ``chr1:910856``. ``X`` is the fraction of reads that are methylated,
    and ``layers["methylated"]`` and ``layers["coverage"]`` are the counts.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("liver.cov").write_text("chr1\t101\t101\t75\t6\t2\nchr1\t201\t201\t10\t1\t9\n")  # as from Bismark
    >>> _ = Path("lung.cov").write_text("chr1\t101\t101\t50\t4\t4\n")
    >>> adata = dk.io.read_bisulfite(["liver.cov", "lung.cov"], genome="hg38")
    >>> adata.to_df()
           chr1:101  chr1:201
    liver      0.75       0.1
    lung       0.50       NaN
    """
    paths = name_files(files)
    if paths.empty:
        raise ValueError("files= holds no files.")
    check_distinct(paths)
    obs = describe_samples(paths, open_samples(samples, sample_id), named=isinstance(files, Mapping))
    return read_files(
        paths,
        obs,
        genome,
        Choice(modification, context),
        zero_based=zero_based,
        min_depth=min_depth,
        min_samples=min_samples,
        dtype=dtype,
        sparse=sparse,
        store=store,
    )
