"""Coordinates and results as tables of their own, which can be changed without touching the object."""

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import Data, build_of, modality, placed_var, stored_result
from dmrkit._core.results import LEADING
from dmrkit._design.provenance import warn_if_outdated
from dmrkit._genome.coordinates import COLUMNS, Genome, lettered
from dmrkit._genome.ranges import PyRanges
from dmrkit._utils.checks import check_between, check_count


def on_build(table: pd.DataFrame, adata: AnnData) -> PyRanges:
    """Return a PyRanges that knows its build, so that it cannot be applied to probes on another."""
    build = build_of(adata)
    located = PyRanges(table.assign(Chromosome=lettered(table["Chromosome"], build)))
    if build:
        located.attrs["genome"] = build
    return located


def ranges(data: Data, *, mod: str | None = None) -> PyRanges:
    """Return the probes that have coordinates as a PyRanges, in the order of ``var``.

    Parameters
    ----------
    data
        An AnnData or a MuData.
    mod
        The modality of a MuData.

    Returns
    -------
    ``Chromosome``, ``Start``, ``End``, ``probe_id`` and the other columns of ``var``. The index is each probe's
    position in ``var``.
    """
    adata = modality(data, mod)
    var = placed_var(adata)
    genome = Genome.of(var)
    located = {
        "Chromosome": genome.chromosome,
        "Start": genome.start,
        "End": genome.end,
        "probe_id": var.index[genome.columns],
    }
    others = var.drop(columns=list(located), errors="ignore").reset_index(drop=True)
    return on_build(pd.DataFrame(located, index=genome.columns).sort_index().join(others), adata)


def probes(data: Data, key: str, *, region: int | None = None, mod: str | None = None) -> pd.DataFrame:
    """Return a result's table of probes with their coordinates, in the order of ``var``.

    Parameters
    ----------
    data
        An AnnData or a MuData.
    key
        The result's ``key_added``.
    region
        The id of a region, to get all its members, also those whose best region is another. For a result of
        :func:`~dmrkit.tl.rda_region` they come with their loadings, correlations, ``probe_pvalue`` and ``rank``.
    mod
        The modality of a MuData.
    """
    adata = modality(data, mod, key)
    result = stored_result(adata, key)
    if key not in adata.varm:
        raise KeyError(f"{key!r} has no table of probes in varm.")
    warn_if_outdated(adata, key)
    table = pd.concat([placed_var(adata).filter(COLUMNS), adata.varm[key]], axis=1)
    if region is None:
        return table
    if "regions" not in result or region not in result["regions"].index:
        raise KeyError(f"{key!r} has no region {region!r}. Region ids are the index of get.regions.")
    if (pairs := result.get("members", result.get("loadings"))) is None:
        return table[table["region"].isin([region])]
    members = pairs[pairs["region"] == region].set_index("probe_id").drop(columns="region")
    own = {name: result["regions"].loc[region, name] for name in LEADING[4:]}
    return table[table.index.isin(members.index)].assign(region=region, **own).join(members)


def regions(data: Data, key: str, *, alpha: float | None = None, min_cpgs: int = 1, mod: str | None = None) -> PyRanges:
    """Return a result's regions as a PyRanges, sorted by p-value and indexed by region id.

    Parameters
    ----------
    data
        An AnnData or a MuData.
    key
        The result's ``key_added``. For :func:`~dmrkit.tl.ewas`, each probe with coordinates is a region.
    alpha
        Keep the regions whose ``padj`` is below this.
    min_cpgs
        Keep the regions with at least this many CpGs.
    mod
        The modality of a MuData.
    """
    adata = modality(data, mod, key)
    result = stored_result(adata, key)
    check_count("min_cpgs", min_cpgs, 0)
    if "regions" in result:
        warn_if_outdated(adata, key)
        table = result["regions"]
    else:
        located, tests = pd.DataFrame(ranges(adata)), probes(adata, key).drop(columns=COLUMNS).reset_index(drop=True)
        table = located[COLUMNS].assign(n_cpgs=1).join(tests).assign(probe_id=located["probe_id"])
    table = table[table["n_cpgs"] >= min_cpgs]
    if alpha is not None:
        check_between("alpha", alpha, 0, 1)
        if "padj" not in table:
            raise ValueError(f"{key!r} holds no tests, so alpha= does not apply.")
        table = table[table["padj"] < alpha]
    if "neg_log10_p" in table:
        table = table.iloc[np.lexsort((-table["statistic"].abs(), -table["neg_log10_p"]))]
    return on_build(table.copy(), adata)
