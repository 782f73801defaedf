"""Counts summed over tiles or regions, and over groups of samples or cells."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import DTypeLike
from scipy import sparse

from dmrkit._core.container import Data, Samples, metadata, record, record_build, set_metadata
from dmrkit._core.source import Source
from dmrkit._design.terms import Names, as_list
from dmrkit._design.variables import blank_as_missing, check_spelling
from dmrkit._genome.coordinates import COLUMNS, OPEN_END
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes, bounds_of, run_ids
from dmrkit._regions.given import Given, GivenLike
from dmrkit._utils.checks import check_choice, check_count, check_unique
from dmrkit._utils.log import logger
from dmrkit._utils.text import label
from dmrkit.io._counts.calls import Numbers
from dmrkit.pp._sums import Features, named_by_place, sum_reads, tiles_of


def _regions(source: Source, region: GivenLike) -> Features:
    given = Given(source, region)
    bounds = bounds_of(np.diff(given.owner) == 0)
    table = given.table.iloc[given.owner[bounds[:-1]]].reset_index(drop=True)

    # The chromosomes keep the study's spelling, and a whole one ends with its last site.
    spans = source.places.spans(given.probe, bounds)
    end = table["End"].mask(table["End"] == OPEN_END, spans["End"])
    var = named_by_place(table.assign(Chromosome=spans["Chromosome"], End=end, n_sites=np.diff(bounds)))

    # A region that is listed twice, as the promoter of two transcripts is, becomes one with both names.
    repeated = var.index.duplicated(keep=False)
    var.loc[repeated, "name"] = var[repeated].groupby(level=0)["name"].transform(lambda own: ";".join(own.unique()))
    first = ~var.index.duplicated()
    sizes = np.diff(bounds)
    return Features(var[first], given.columns[first.repeat(sizes)], bounds_from_sizes(sizes[first]))


def _sites(source: Source) -> Features:
    genome = source.places
    var = pd.DataFrame(source.adata.var).filter(["name", "n_sites"]).iloc[genome.columns]
    places = pd.DataFrame(dict(zip(COLUMNS, (genome.chromosome, genome.start, genome.end), strict=True)), var.index)
    return Features(places.join(var), genome.columns, np.arange(len(var) + 1))


def _groups(samples: Samples, by: list[str]) -> tuple[pd.DataFrame, Ints]:
    """Return the new ``obs``, and each sample's row in it, or -1 if it is in no group."""
    obs = samples.obs()
    if not by:
        return obs, np.arange(len(obs))
    keys = pd.DataFrame({name: blank_as_missing(samples.column(name)) for name in by})
    for _, column in keys.dropna().items():
        check_spelling(column)
    group = keys.groupby(by, observed=True).ngroup().fillna(-1).to_numpy(np.int64)
    if (group < 0).all():
        raise ValueError(f"No sample has a value of by={by!r}.")
    if (group < 0).any():
        logger.warning("Leaving out %d samples without a value of %s.", np.sum(group < 0), ", ".join(by))

    # A column is kept if it has one value in each group.
    members = obs.assign(**keys)[group >= 0].groupby(group[group >= 0])
    shared = members.nunique(dropna=False).le(1).all()
    new = members.first().loc[:, shared].assign(n_summed=members.size())
    names = pd.Index(["_".join(map(label, row)) for row in new[by].itertuples(index=False)])
    check_unique(names, "The groups' names")
    return new.set_axis(names), group


def _shrunken_residuals(methylated: Numbers, depth: Numbers, mean: Floats) -> Numbers:
    """Return (m - n p) / (n + 1), where p is the feature's ``mean``: a deviation that few reads keep near 0."""
    return np.divide(methylated - depth * mean.astype(np.float32), depth + np.float32(1), dtype=np.float32)


def _dense_matrices(methylated: Numbers, depth: Numbers, dtype: DTypeLike) -> dict[str, Any]:
    """Return ``X`` and the layers."""
    methylated, depth = np.ascontiguousarray(methylated), np.ascontiguousarray(depth)
    proportions = np.divide(methylated, depth, out=np.full(depth.shape, np.nan, dtype), where=depth > 0)
    residuals = _shrunken_residuals(methylated, depth, methylated.sum(axis=0) / depth.sum(axis=0))
    return {"X": proportions, "methylated": methylated, "coverage": depth, "residuals": residuals}


def _sparse_matrices(methylated: Any, depth: Any, dtype: DTypeLike) -> dict[str, Any]:
    """Return ``X`` and the layers, each with an entry wherever there are reads."""
    depth.eliminate_zeros()
    depth.sort_indices()
    feature = run_ids(depth.indptr)
    of_entries = np.asarray(methylated[depth.indices, feature])
    mean = np.bincount(feature, of_entries) / np.bincount(feature, depth.data)
    entries = {
        "X": np.divide(of_entries, depth.data, dtype=dtype),
        "methylated": of_entries,
        "coverage": depth.data,
        "residuals": _shrunken_residuals(of_entries, depth.data, mean[feature]),
    }
    layout = depth.indices, depth.indptr
    return {name: sparse.csc_matrix((own, *layout), depth.shape, copy=True) for name, own in entries.items()}


def aggregate(
    data: Data,
    *,
    tiles: int | None = None,
    region: GivenLike | None = None,
    by: Names = (),
    min_samples: int = 1,
    dtype: DTypeLike = np.float64,
    mod: str | None = None,
    n_jobs: int | None = None,
) -> AnnData:
    r"""Sum the reads of a sequencing study over tiles or regions, and over groups of samples or cells (pseudobulk).

    Parameters
    ----------
    data
        Samples x sites with ``layers["coverage"]``, in memory or on disk. It is not changed.
    tiles
        The length in bases of tiles that cover the genome. By default, and without ``region``, sites stay as they are.
    region
        Regions in place of tiles, given as for :func:`dmrkit.tl.region_mean`. They may overlap.
    by
        The ``obs`` columns whose combinations are summed, such as ``["donor", "cell_type"]``.
    min_samples
        Keep the tiles or regions that have reads in at least this many of the new samples.
    dtype
        ``float32`` halves the memory of ``X``.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores.

    Returns
    -------
    A new study of counts, in memory, whose features are named as ``chr1:2001-4000``. ``X`` is the share of reads that
    are methylated, and NaN where there are none. ``layers["residuals"]`` has no missing values, and is for scanpy's
    PCA. ``var["n_sites"]`` and ``obs["n_summed"]`` count what was summed. Other columns of ``obs`` are kept if they
    have one value in each group. Sparse counts stay sparse, unless they are summed ``by`` groups.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("liver.cov").write_text("chr1\t101\t101\t75\t6\t2\nchr1\t201\t201\t0\t0\t2\n")
    >>> _ = Path("lung.cov").write_text("chr1\t101\t101\t50\t4\t4\nchr1\t2501\t2501\t100\t3\t0\n")
    >>> dk.pp.aggregate(dk.io.read_bisulfite(["liver.cov", "lung.cov"], genome="hg38"), tiles=2000).to_df()
           chr1:1-2000  chr1:2001-4000
    liver          0.6             NaN
    lung           0.5             1.0
    """
    check_count("min_samples", min_samples, 1)
    check_choice("dtype", np.dtype(dtype).name, ("float32", "float64"))
    if tiles is not None and region is not None:
        raise ValueError("Give tiles= or region=, and not both.")
    if tiles is None and region is None and not as_list(by):
        raise ValueError("Say what to sum over, with tiles=, region= or by=.")
    source = Source("aggregate", data, mod, n_jobs=n_jobs)
    obs, group = _groups(source.samples, as_list(by))
    rows = np.flatnonzero(group >= 0)
    values = source.values(rows)
    if values.coverage is None:
        raise ValueError(
            "This study has no counts of reads to sum: it lacks layers['coverage']. For an array, "
            "dmrkit.tl.region_mean tests the means of regions."
        )

    summed_over = metadata(source.adata).get("summed_over")
    if summed_over and (tiles is not None or region is not None):
        raise ValueError(f"These reads are already summed over {summed_over}, which cannot be split. Sum the sites.")
    if tiles is not None:
        check_count("tiles", tiles, 1)
        features = tiles_of(source, tiles)
        summed_over = f"tiles of {tiles:,} bases"
    elif region is not None:
        features = _regions(source, region)
        summed_over = "regions"
    else:
        features = _sites(source)
    methylated, depth = sum_reads(source, values, features, group[rows])

    kept = np.asarray((depth > 0).sum(axis=0)).ravel() >= min_samples
    if not kept.any():
        raise ValueError(f"Nothing has reads in min_samples={min_samples} of the {len(obs)} samples.")
    methylated, depth = methylated[:, kept], depth[:, kept]
    if sparse.issparse(depth) and as_list(by):
        # Groups of cells have reads nearly everywhere.
        methylated, depth = methylated.toarray(), depth.toarray()
    matrices = (_sparse_matrices if sparse.issparse(depth) else _dense_matrices)(methylated, depth, dtype)
    study = AnnData(matrices.pop("X"), obs=obs, var=features.var[kept].copy(), layers=matrices)
    set_metadata(study, scale="beta")
    summed_by = " and ".join(as_list(by)) or metadata(source.adata).get("summed_by")
    summed = {"summed_over": summed_over, "summed_by": summed_by}
    record(study, **{name: words for name, words in summed.items() if words})
    if source.places.build:
        record_build(study, source.places.build)
    logger.info("aggregate: %d samples x %d features.", *study.shape)
    return study
