"""A study of counts, in memory or in a store, from each sample's rows."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from anndata import AnnData, settings
from numpy.typing import DTypeLike
from scipy.sparse import csc_matrix, get_index_dtype

from dmrkit._core.container import record_build, set_metadata
from dmrkit._genome.coordinates import in_genome_order
from dmrkit._kernels.jit import Bools, Ints
from dmrkit._utils.files import blaming
from dmrkit._utils.log import logger, progress
from dmrkit.io._counts.calls import Calls, Numbers, narrowest
from dmrkit.io._counts.choice import Choice
from dmrkit.io._counts.likeness import Comparison
from dmrkit.io._counts.loaded import Cytosines, as_calls
from dmrkit.io._counts.sites import Chromosome, tally
from dmrkit.io._counts.spool import Sample
from dmrkit.io._read_zarr import read_zarr
from dmrkit.io._zarr import new_store

_BLOCK_VALUES = 2**21


def _sites(chromosomes: dict[str, Chromosome]) -> pd.DataFrame:
    """Return ``var``. Its names are made in Arrow, as Python's strings would take four times the memory."""
    starts = {name: own.starts for name, own in chromosomes.items() if len(own.starts)}
    text = pa.large_string()
    names = [
        pc.binary_join_element_wise(pa.scalar(name, text), pa.array(own + 1).cast(text), pa.scalar(":", text))
        for name, own in starts.items()
    ]
    chromosome = pd.Categorical(list(starts), list(starts)).repeat([len(own) for own in starts.values()])
    start = np.concatenate(list(starts.values()), dtype=np.int64)
    columns = {"Chromosome": chromosome, "Start": start, "End": start + 1}
    return pd.DataFrame(columns, pd.Index(pd.array(pa.chunked_array(names), dtype="str")), copy=False)


def _fill(
    new: Callable[[str | None, DTypeLike], Any], chromosomes: Sequence[Chromosome], min_depth: int, dtype: DTypeLike
) -> dict[str | None, Any]:
    """Make ``X``, under None, and the layers, and write them some sites at a time."""
    counts = narrowest(np.array([own.deepest for own in chromosomes])).dtype
    matrices = {None: new(None, dtype), "coverage": new("coverage", counts), "methylated": new("methylated", counts)}
    step, done = _BLOCK_VALUES // len(chromosomes[0].depth) + 1, 0
    blocks = [(own, first) for own in chromosomes for first in range(0, len(own.kept), step)]
    for own, first in progress(blocks, "Writing counts", len(blocks)):
        kept = own.kept[first : first + step]
        methylated, depth = (
            np.stack([sample.read(first, first + step)[kept] for sample in layer])
            for layer in (own.methylated, own.depth)
        )
        values = np.divide(methylated, depth, out=np.full(depth.shape, np.nan), where=depth >= min_depth)
        for matrix, block in zip(matrices.values(), (values, depth, methylated), strict=True):
            matrix[:, done : done + depth.shape[1]] = block
        done += depth.shape[1]
    return matrices


def _sparse_matrices(chromosomes: Sequence[Chromosome], min_depth: int, dtype: DTypeLike) -> dict[str | None, Any]:
    """Return ``X``, under None, and the layers, with an entry for each value that has reads."""
    n_entries = np.concatenate([_entries_by_site(own) for own in chromosomes])
    index_type = get_index_dtype(maxval=int(n_entries.sum()))
    starts = np.r_[0, np.cumsum(n_entries)].astype(index_type)
    counts = narrowest(np.array([own.deepest for own in chromosomes])).dtype
    samples = np.empty(starts[-1], index_type)
    methylated = np.empty(starts[-1], counts)
    depth = np.empty(starts[-1], counts)

    # The matrices are by columns, so each sample in turn takes the next free entry of each of its sites.
    next_free = starts[:-1].copy()
    n_before = 0
    for own in progress(chromosomes, "Writing counts", len(chromosomes)):
        column = n_before + np.cumsum(own.kept) - 1
        for sample, listed in enumerate(own.listed):
            sites = listed.read()
            kept = own.kept[sites]
            columns = column[sites[kept]]
            entries = next_free[columns]
            next_free[columns] += 1
            samples[entries] = sample
            methylated[entries] = own.methylated[sample].read()[kept]
            depth[entries] = own.depth[sample].read()[kept]
        n_before += len(own.starts)

    values = np.divide(methylated, depth, dtype=dtype)
    values[depth < min_depth] = np.nan
    shape = len(chromosomes[0].depth), len(n_entries)
    entries_of = {None: values, "coverage": depth, "methylated": methylated}
    # Each matrix has its own indices, since scipy changes those in place.
    return {name: csc_matrix((own, samples.copy(), starts.copy()), shape) for name, own in entries_of.items()}


def _entries_by_site(chromosome: Chromosome) -> Ints:
    """Return the number of samples with reads at each kept site."""
    n_samples = np.zeros(len(chromosome.kept), np.int64)
    for listed in chromosome.listed:
        n_samples[listed.read()] += 1
    return n_samples[chromosome.kept]


def _annotation(chromosomes: dict[str, Chromosome], obs: pd.DataFrame, build: str) -> AnnData:
    var = _sites(chromosomes)
    # The names are unique as they are made, and checking that would take more memory than all else.
    with settings.override(check_uniqueness=False):
        study = AnnData(obs=obs, var=var)
    n_covered = sum(own.n_covered for own in chromosomes.values())
    set_metadata(study, scale="beta", n_sparse_sites=n_covered - len(var))
    record_build(study, build)
    return study


def _tallied(
    samples: Iterable[Iterable[Calls]],
    files: Sequence[str],
    file: BinaryIO,
    min_depth: int,
    min_samples: int,
    *,
    sparse: bool,
) -> dict[str, Chromosome]:
    """Return the chromosomes in genome order, by their names."""
    spellings: dict[str, str] = {}
    spooled = [Sample(batches, file, spellings) for batches in samples]
    names = in_genome_order(spellings)
    largest = int(np.argmax([sample.n_covered for sample in spooled]))
    comparison = Comparison(len(spooled), largest)
    found = list(tally(spooled, names, file, min_depth, min_samples, comparison, sparse=sparse))
    if files:
        comparison.check(files)
    n_kept, n_covered = sum(len(own.starts) for own in found), sum(own.n_covered for own in found)
    if not n_kept:
        raise ValueError(
            f"No site has min_depth={min_depth} reads in min_samples={min_samples} samples. The deepest has "
            f"{max(own.deepest for own in found)}."
        )
    logger.info(
        "Keeping %d of %d sites: those with %d or more reads in %d samples.", n_kept, n_covered, min_depth, min_samples
    )
    return {spellings[name]: own for name, own in zip(names, found, strict=True)}


def count_study(
    samples: Iterable[Iterable[Calls]],
    obs: pd.DataFrame,
    build: str,
    *,
    files: Sequence[str] = (),
    min_depth: int = 1,
    min_samples: int = 1,
    dtype: DTypeLike = np.float64,
    sparse: bool = False,
    store: Path | None = None,
) -> AnnData:
    """Return the study of ``samples``, which are in the order of ``obs``.

    Samples that come from separate ``files`` are checked against one another.
    """
    folder = Path(tempfile.gettempdir()) if store is None else store.parent
    with blaming(store or folder), tempfile.TemporaryFile(dir=folder) as file:
        samples = progress(samples, "Reading counts", len(obs))
        found = _tallied(samples, files, file, min_depth, min_samples, sparse=sparse)
        # Arrow keeps what it has freed, which numpy cannot use.
        pa.default_memory_pool().release_unused()
        if store is None:
            study = _annotation(found, obs, build)
            if sparse:
                matrices = _sparse_matrices(list(found.values()), min_depth, dtype)
            else:
                matrices = _fill(lambda _, kind: np.empty(study.shape, kind), list(found.values()), min_depth, dtype)
            study.X = matrices.pop(None)
            study.layers.update(matrices)
            return study
        with new_store(_annotation(found, obs, build), store) as new:
            _fill(new, list(found.values()), min_depth, dtype)
    return read_zarr(store)


def from_matrices(
    places: pd.DataFrame, minus: Bools | None, methylated: Numbers, depth: Numbers, source: str
) -> Iterable[list[Calls]]:
    """Yield the rows of samples x cytosines, whose ``places`` have the pyranges columns. NaN is no reads."""
    stranded = places.assign(strand="*" if minus is None else np.where(minus, "-", "+"))
    for own, reads in zip(methylated, depth, strict=True):
        yield [as_calls(Cytosines(stranded, own, reads), Choice(None, None), source)]
