"""Counts of methylated and of all reads, as two matrices."""

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import DTypeLike

from dmrkit._genome.builds import required_build
from dmrkit._kernels.jit import Bools
from dmrkit._utils.checks import check_count
from dmrkit._utils.text import listing
from dmrkit.io._assemble import check_options, open_samples
from dmrkit.io._counts.calls import Numbers, on_minus
from dmrkit.io._counts.study import count_study, from_matrices
from dmrkit.io._matrix import Matrix, Orientation, read_matrix
from dmrkit.io._table.names import find
from dmrkit.io._table.tables import Source, open_table

# A contig's own name may have any of the separators, so the position is the last number, or the last range.
_SITE = r"^(?P<chromosome>.+?)[:_.-](?P<start>\d+)(?:-(?P<end>\d+))?$"


def _aligned(matrix: Matrix, like: Matrix) -> Numbers:
    """Return a matrix's values in the order of another's samples and sites."""
    orders = []
    for what, own, wanted in (
        ("samples", matrix.obs.index, like.obs.index),
        ("sites", matrix.var.index, like.var.index),
    ):
        if len(odd := own.symmetric_difference(wanted)):
            raise ValueError(f"The {what} {listing(odd)} are in only one of {like.source} and {matrix.source}.")
        orders.append(own.get_indexer(wanted))
    return np.asarray(matrix.values[np.ix_(*orders)])


def _is_no_count(values: Numbers) -> Bools:
    return np.asarray((np.floor(values) < values) | (values < 0) | np.isinf(values))


def _check_counts(methylated: Matrix, coverage: Matrix, depth: Numbers) -> None:
    """Raise unless the values are counts, of which no more are methylated than there are."""
    reads = methylated.values
    faults = {
        f"{methylated.source} has no whole number of reads, but perhaps a proportion,": _is_no_count(reads),
        f"{coverage.source} has no whole number of reads": _is_no_count(depth),
        f"{methylated.source} has more reads than {coverage.source}, which has to count all of them,": reads > depth,
        f"{methylated.source} has no value, although {coverage.source} has reads,": np.isnan(reads) & (depth > 0),
        f"{coverage.source} has no value, although {methylated.source} has reads,": np.isnan(depth) & (reads > 0),
    }
    for fault, where in faults.items():
        if where.any():
            sample, site = np.unravel_index(where.argmax(), where.shape)
            raise ValueError(f"{fault} for {methylated.obs.index[sample]!r} at {methylated.var.index[site]!r}.")


def _places(matrix: Matrix, zero_based: bool | None) -> pd.DataFrame:
    """Return the pyranges columns of the sites, from their names."""
    names = matrix.var.index
    parts = names.to_series().str.extract(_SITE)
    if len(unplaced := names[parts["start"].isna()]):
        raise ValueError(f"{matrix.source} has sites such as {listing(unplaced)}. Name them by place, as 'chr1:10469'.")
    start = parts["start"].astype(np.int64)
    header = list(matrix.var)
    end_column = find(header, ["end"])
    end = parts["end"].astype(float).fillna(start) if end_column is None else matrix.var.iloc[:, end_column]

    # A site that ends where it starts counts from 1. Any other start may be from a BED file.
    is_open = (end != start).any() or (end_column is None and find(header, ["start"]) is not None)
    if is_open and zero_based is None:
        raise ValueError(f"The starts of {matrix.source} may count from 0 or from 1. Say which with zero_based=.")
    start = start - (not zero_based)
    end = np.maximum(end.to_numpy(np.int64), start + 1)
    if (end - start > 2).any():
        raise ValueError(f"{matrix.source} holds the counts of tiles or regions. Read those of single CpGs.")
    return pd.DataFrame({"Chromosome": parts["chromosome"], "Start": start, "End": end})


def _minus(matrix: Matrix) -> Bools | None:
    """Say which sites are on the minus strand, if the matrix gives strands."""
    column = find(list(matrix.var), ["strand"])
    if column is None or matrix.var.iloc[:, column].isin(["*", "."]).all():
        return None
    return on_minus(pd.Categorical(matrix.var.iloc[:, column]), matrix.source)


def read_counts(
    methylated: Source,
    coverage: Source,
    *,
    genome: str,
    samples: Source | None = None,
    min_depth: int = 1,
    min_samples: int = 1,
    zero_based: bool | None = None,
    sample_id: str | None = None,
    probes_in: Orientation | None = None,
    dtype: DTypeLike = np.float64,
) -> AnnData:
    r"""Read sequencing counts from two matrices, such as those of bsseq's ``getCoverage``.

    Sites are named by their place, as ``chr1:10469``, or have the columns ``chr`` and ``pos``, and optionally
    ``strand``. The counts of a CpG's two strands are added up, as by :func:`read_bisulfite`.

    Parameters
    ----------
    methylated
        The methylated reads of each site and sample, in any table that :func:`read_betas` takes.
    coverage
        All reads, for the same sites and samples in any order. An empty cell means none.
    genome
        The build that the reads were aligned to.
    samples
        A table with a row per sample. Its columns go to ``obs``.
    min_depth
        A value with fewer reads is missing.
    min_samples
        Keep the sites that have a value in at least this many samples.
    zero_based
        Whether positions count from 0. By default they count from 1, and it is needed if they may be a BED file's.
    sample_id
        The column of ``samples`` to join by. By default the one that holds the matrix's ids.
    probes_in
        ``"rows"`` or ``"columns"``, for the sites. Needed only where neither the ids nor the sample table show it.
    dtype
        ``float32`` halves the memory, and changes results in about their fifth digit.

    Returns
    -------
    Samples x sites, as from :func:`read_bisulfite`.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("methylated.csv").write_text("site,liver,lung\nchr1:101,6,4\nchr1:201,1,0\n")
    >>> _ = Path("coverage.csv").write_text("site,liver,lung\nchr1:101,8,8\nchr1:201,10,0\n")
    >>> dk.io.read_counts("methylated.csv", "coverage.csv", genome="hg38").to_df()
           chr1:101  chr1:201
    liver      0.75       0.1
    lung       0.50       NaN
    """
    check_options(None, dtype, None, None)
    check_count("min_depth", min_depth, 1)
    check_count("min_samples", min_samples, 1)
    build = required_build(genome)
    sheet = open_samples(samples, sample_id)
    known = sheet.ids if sheet else None

    of_methylated = read_matrix(open_table(methylated, "methylated"), probes_in, np.float64, known)
    of_all = read_matrix(open_table(coverage, "coverage"), probes_in, np.float64, known)
    depth = _aligned(of_all, like=of_methylated)
    _check_counts(of_methylated, of_all, depth)

    obs = of_methylated.obs if sheet is None else sheet.join(of_methylated.obs, of_methylated.source)
    places = _places(of_methylated, zero_based)
    calls = from_matrices(places, _minus(of_methylated), of_methylated.values, depth, of_methylated.source)
    return count_study(calls, obs, build, min_depth=min_depth, min_samples=min_samples, dtype=dtype)
