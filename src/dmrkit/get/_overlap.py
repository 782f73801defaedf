"""What several results have in common."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Literal

import pandas as pd
from anndata import AnnData

from dmrkit._core.container import Data, build_of, modality
from dmrkit._core.hits import find_hits
from dmrkit._core.results import Result
from dmrkit._design.terms import as_list
from dmrkit._genome.builds import check_same_build
from dmrkit._genome.coordinates import COLUMNS, canonical
from dmrkit._genome.ranges import PyRanges
from dmrkit._utils.checks import check_between, check_choice, check_unique
from dmrkit.get._regions import regions
from dmrkit.get._tables import on_build

type Results = dict[str, tuple[AnnData, str]]


def _results(data: Data | Mapping[str, Data], keys: str | Sequence[str], mod: str | None) -> Results:
    """Name each result by its key, by its cohort, or by both."""
    keys = as_list(keys)
    check_unique(pd.Index(keys), "keys")
    if isinstance(data, list | tuple):
        raise TypeError("Name the cohorts by passing a dict, such as {'discovery': a, 'replication': b}.")
    if isinstance(data, dict):
        named = {f"{name}: {key}" if keys[1:] else str(name): (one, key) for name, one in data.items() for key in keys}
    else:
        named = {key: (data, key) for key in keys}
    if len(named) < 2:
        raise ValueError("An overlap needs at least two results: several keys, or a dict of several objects.")
    return {name: (modality(one, mod, key), key) for name, (one, key) in named.items()}


def _probe_hits(adata: AnnData, key: str, alpha: float) -> pd.Series:
    found = find_hits(Result.with_probes(adata, key), key, alpha)
    return pd.Series(found.hit, adata.var_names, "boolean").where(found.background)


def _merged(results: Results, alpha: float) -> PyRanges:
    for (_, (one, _)), (name, (other, _)) in combinations(results.items(), 2):
        check_same_build(build_of(one), build_of(other), f"The result {name!r}")
    hits = [
        pd.DataFrame(regions(*result, alpha=alpha))[COLUMNS].assign(result=name) for name, result in results.items()
    ]
    table = pd.concat(hits, ignore_index=True).astype({"Chromosome": "str"})
    table["Chromosome"] = table.groupby(table["Chromosome"].map(canonical))["Chromosome"].transform("first")
    cluster = PyRanges(table).cluster_overlaps()["Cluster"] if len(table) else table["Start"]
    merged = table.groupby(cluster).agg({"Chromosome": "first", "Start": "min", "End": "max"})
    found = {name: (table["result"] == name).groupby(cluster).any() for name in results}
    merged = pd.concat([merged, pd.DataFrame(found)], axis=1).reset_index(drop=True)
    return on_build(merged.assign(n_results=merged[list(results)].sum(axis=1)), next(iter(results.values()))[0])


def overlap(
    data: Data | dict[str, Data],
    keys: str | Sequence[str],
    *,
    level: Literal["probes", "regions"] = "probes",
    alpha: float = 0.05,
    mod: str | None = None,
) -> pd.DataFrame:
    """Return which hits several results share, across methods or across cohorts.

    Parameters
    ----------
    data
        An AnnData or a MuData, or a dict of them by the cohort's name.
    keys
        The results to compare; each cohort needs all of them.
    level
        ``"probes"`` matches the probes in hits by id, so cohorts may be on different builds. ``"regions"`` merges hits
        that overlap.
    alpha
        A hit has a ``padj`` below this.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.

    Returns
    -------
    A row for each probe or merged region that is a hit in any result, a column for each result that says whether it is
    one there, and their count ``n_results``. Probes are the index, and are missing in a result that could not test
    them; regions come as a PyRanges.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.scan(adata, "group")
    >>> dk.tl.dmrff(adata, "group")
    >>> shared = dk.get.overlap(adata, ["scan", "dmrff"], level="regions")
    >>> shared["n_results"].tolist()  # how many of the methods found each region
    [2, 2, 2]
    """
    check_choice("level", level, ("probes", "regions"))
    check_between("alpha", alpha, 0, 1)
    results = _results(data, keys, mod)
    if level == "regions":
        return _merged(results, alpha)
    table = pd.concat({name: _probe_hits(*result, alpha) for name, result in results.items()}, axis=1)
    if not table.notna().all(axis=1).any():
        counts = ", ".join(f"{name}: {count:,}" for name, count in table.count().items())
        raise ValueError(f"No probe id was tested in all results ({counts}). Compare by position with level='regions'.")
    count = table.sum(axis=1).astype(int)
    return table.assign(n_results=count)[count > 0]
