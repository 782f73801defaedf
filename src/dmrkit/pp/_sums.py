"""Reads summed over features, such as tiles, and over groups of samples."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from dmrkit._core.matrices import dense
from dmrkit._core.source import Source
from dmrkit._core.values import Chunk, Values
from dmrkit._kernels.jit import Bools, Ints
from dmrkit._kernels.runs import bounds_of, run_ids
from dmrkit.io._counts.calls import Numbers, narrowest

_ENTRIES_AT_ONCE = 2**24


class Features(NamedTuple):
    """What the sites are summed over."""

    var: pd.DataFrame
    """A row for each feature that has sites."""
    columns: Ints
    """The positions in the study's ``var`` of each feature's sites, one feature after another."""
    bounds: Ints


class _Sums(NamedTuple):
    """Features x groups of reads. A feature that reaches over several chunks has a row for each."""

    feature: Ints
    methylated: Numbers
    depth: Numbers


def named_by_place(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table of intervals, indexed as in ``chr1:2001-4000``."""
    names = table["Chromosome"].astype("str") + ":" + (table["Start"] + 1).astype("str") + "-"
    return table.set_axis(pd.Index(names + table["End"].astype("str")))


def tiles_of(source: Source, size: int, chosen: Bools | slice = slice(None)) -> Features:
    """Return the tiles of the ``chosen`` ones among the sites with coordinates."""
    genome = source.places
    chromosome = genome.chromosome[chosen]
    start = genome.start[chosen] // size * size
    bounds = bounds_of((np.diff(start) == 0) & (np.diff(chromosome.codes) == 0))
    first = bounds[:-1]
    table = pd.DataFrame({"Chromosome": chromosome[first], "Start": start[first], "End": start[first] + size})
    return Features(named_by_place(table.assign(n_sites=np.diff(bounds))), genome.columns[chosen], bounds)


def _sum_chunk(feature: Ints, members: sparse.csr_array, chunk: Chunk) -> _Sums:
    """Sum a chunk's reads, given the ``feature`` of each site of the pass, and samples x groups of ``members``."""
    assert chunk.reads is not None
    proportions, depth = chunk.reads
    depth = np.where(np.isnan(proportions), 0.0, depth)
    methylated = np.rint(np.nan_to_num(proportions) * depth)

    own = feature[chunk.span]
    starts = bounds_of(np.diff(own) == 0)[:-1]
    return _Sums(own[starts], *(narrowest(np.add.reduceat(reads, starts) @ members) for reads in (methylated, depth)))


def _whole_features(feature: Ints, parts: Numbers) -> Numbers:
    """Return groups x features, from the rows of their parts."""
    bounds = bounds_of(np.diff(feature) == 0)
    # No sum is larger than this, so none wraps around.
    most = int(parts.max(initial=0)) * int(np.diff(bounds).max())
    return narrowest(np.add.reduceat(parts, bounds[:-1], dtype=np.min_scalar_type(most))).T


def _sparse_sums(values: Values, features: Features, members: sparse.csr_array) -> tuple[Any, Any]:
    """Return groups x features of the methylated reads and of all reads, without making anything dense."""
    # The dispersion is estimated from a sample of the sites, which checks that X is the share of methylated reads.
    _ = values.dispersion
    sites = sparse.csc_array((np.ones(len(features.columns)), features.columns, features.bounds))
    sites.resize(values.matrix.shape[1], len(features.var))
    sites = sites.tocsr()
    to_groups = members.T.tocsr()

    sums: list[tuple[Any, Any]] = []
    step = _ENTRIES_AT_ONCE * values.matrix.shape[1] // max(values.coverage.nnz, 1) + 1
    for first in range(0, values.matrix.shape[1], step):
        part = slice(first, first + step)
        betas, depth = (sparse.csc_array(matrix[:, part])[values.rows] for matrix in (values.matrix, values.coverage))
        methylated = (betas * depth).astype(float).tocsc()
        # A value that is missing in X, as after min_depth=, has no reads that count.
        missing = sparse.csc_array((np.isnan(betas.data), betas.indices, betas.indptr), betas.shape)
        depth = depth.astype(float) - depth * missing
        methylated.data = np.rint(np.nan_to_num(methylated.data))
        sums.append((to_groups @ methylated @ sites[part], to_groups @ depth @ sites[part]))
    methylated, depth = (sum(parts[1:], parts[0]).tocsc() for parts in zip(*sums, strict=True))
    counts_type = narrowest(depth.data).dtype
    return methylated.astype(counts_type), depth.astype(counts_type)


def sum_reads(source: Source, values: Values, features: Features, group: Ints) -> tuple[Any, Any]:
    """Return groups x features of the methylated reads and of all reads, given the ``group`` of each sample."""
    members = sparse.csr_array((np.ones(len(group)), (np.arange(len(group)), group)))
    if sparse.issparse(values.coverage) and sparse.issparse(values.matrix):
        return _sparse_sums(values, features, members)
    sums = source.map_chunks(values, features.columns, partial(_sum_chunk, run_ids(features.bounds), members))
    return _whole_features(sums.feature, sums.methylated), _whole_features(sums.feature, sums.depth)


def sum_tiles(source: Source, size: int, chosen: Bools) -> AnnData:
    """Return all samples' counts over tiles of the ``chosen`` ones among the sites with coordinates."""
    rows = np.arange(source.adata.n_obs)
    features = tiles_of(source, size, chosen)
    methylated, depth = map(dense, sum_reads(source, source.values(rows), features, rows))
    with np.errstate(invalid="ignore"):
        return AnnData(methylated / depth, source.adata.obs[[]], features.var, layers={"coverage": depth})
