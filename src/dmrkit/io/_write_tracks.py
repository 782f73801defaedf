"""Each group's methylation, and their differences, as tracks for a genome browser."""

from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from dmrkit._core.container import Data
from dmrkit._core.group_means import group_means
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._design.variables import as_variable, blank_as_missing, find_level
from dmrkit._genome.coordinates import COLUMNS, Genome, for_browsers, region_text
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.runs import bounds_of, run_means
from dmrkit._utils.checks import check_choice
from dmrkit._utils.files import replacing
from dmrkit._utils.text import as_file_names
from dmrkit.io._table.tables import File

_DECIMALS = 4
_MOST_GROUPS = 100


def _intervals(genome: Genome, means: Floats) -> tuple[pd.DataFrame, Floats]:
    """Return the distinct intervals, and their means. Replicate probes are averaged."""
    starts, ends = genome.offsets, genome.end_offsets
    same = (np.diff(starts) == 0) & (np.diff(ends) == 0)
    if len(overlapping := np.flatnonzero(~same & (starts[1:] < ends[:-1]))):
        first = overlapping[0]
        one, other = (region_text(genome.chromosome[j], genome.start[j], genome.end[j]) for j in (first, first + 1))
        raise ValueError(f"A track has one value at each base, but {one} overlaps {other}. Write the sites, or tiles.")

    bounds = bounds_of(same)
    places = genome.spans(np.arange(len(means)), bounds)[COLUMNS]
    places["Chromosome"] = places["Chromosome"].cat.rename_categories(lambda name: for_browsers(name, genome.build))
    return places, run_means(means, bounds)


def _write_bedgraph(track: pd.DataFrame, name: str, path: Path) -> None:
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with path.open("wb") as file:
        file.write(f'track type=bedGraph name="{name}"\n'.encode())
        csv.write_csv(pa.Table.from_pandas(track, preserve_index=False), file, options)


def _write_bigwig(track: pd.DataFrame, _: str, path: Path) -> None:
    import pybigtools  # noqa: PLC0415 (optional)

    # A study does not know its chromosomes' lengths, and a browser needs only that the values lie within them.
    lengths = track.groupby("Chromosome", observed=True)["End"].max().to_dict()
    pybigtools.open(str(path), "w").write(lengths, track.itertuples(index=False, name=None))


_WRITERS: dict[str, tuple[str, Callable[[pd.DataFrame, str, Path], None]]] = {
    "bedgraph": (".bedGraph", _write_bedgraph),
    "bigwig": (".bw", _write_bigwig),
}


def _groups(source: Source, variable: str) -> pd.Series:
    """Return the level of each sample that has one."""
    column = blank_as_missing(source.samples.column(variable)).dropna()
    groups = as_variable(column, tested=True, as_levels=True)
    if not 0 < groups.nunique() <= _MOST_GROUPS:
        raise ValueError(f"{variable!r} has {groups.nunique()} levels. Tracks are for 1 to {_MOST_GROUPS} groups.")
    return groups


def write_tracks(
    data: Data,
    variable: str,
    folder: File,
    *,
    reference: object = None,
    file_format: Literal["bedgraph", "bigwig"] = "bedgraph",
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    n_jobs: int | None = None,
) -> list[Path]:
    """Write each group's mean beta, and its difference from the reference, as tracks for a genome browser.

    The means are those of ``mean_beta_<level>`` in a result: for counts, a group's methylated reads over all its reads.
    The differences are not adjusted for covariates. A track leaves out the sites at which a group has no value.
    Probes at one position are averaged, and regions that overlap are refused. Chromosomes are named as by
    :func:`write_regions`.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column of the groups.
    folder
        Where to write files such as ``case.bedGraph`` and ``case_vs_control.bedGraph``. It is made if it is not there,
        and files of those names are replaced.
    reference
        The baseline level; by default the first category, or the first in sorted order.
    file_format
        ``"bedgraph"`` or ``"bigwig"``, which is better for a whole genome and needs ``pip install pybigtools``.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores.

    Returns
    -------
    The files, with the groups' before the differences.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> [path.name for path in dk.io.write_tracks(adata, "group", "tracks", reference="control")]
    ['control.bedGraph', 'case.bedGraph', 'case_vs_control.bedGraph']
    """
    check_choice("file_format", file_format, _WRITERS)
    if file_format == "bigwig" and find_spec("pybigtools") is None:
        raise ImportError("Writing bigWig needs pybigtools: pip install pybigtools.")
    source = Source("write_tracks", data, mod, layer, scale, n_jobs)
    groups = _groups(source, variable)
    levels = list(groups.cat.categories)
    baseline = levels[0] if reference is None else find_level(groups, "reference", reference)

    members = pd.get_dummies(groups, dtype=float).to_numpy()
    values = source.values(source.adata.obs_names.get_indexer(groups.index))
    means = source.map_chunks(values, source.places.columns, lambda chunk: group_means(chunk, members)[:, :-1])
    places, means = _intervals(source.places, means)

    tracks = list(zip(levels, means.T, strict=True))
    of_baseline = means[:, levels.index(baseline)]
    tracks += [(f"{level}_vs_{baseline}", mean - of_baseline) for level, mean in tracks if level != baseline]
    for name, track in tracks:
        if np.isnan(track).all():
            raise ValueError(f"The track {name!r} would be empty: no site has the values that it needs.")

    suffix, write = _WRITERS[file_format]
    folder = Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / (name + suffix) for name in as_file_names(name for name, _ in tracks)]
    # No file is replaced until all have been written.
    with ExitStack() as files:
        for path, (_, track) in zip(paths, tracks, strict=True):
            table = places.assign(value=track.round(_DECIMALS)).dropna(subset="value")
            write(table, path.stem, files.enter_context(replacing(path)))
    return paths
