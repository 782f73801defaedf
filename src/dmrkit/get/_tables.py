"""What the tables of stored results share: their order, their build and their lists of probes."""

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.changes import beyond, large_enough
from dmrkit._core.container import build_of, placed_var
from dmrkit._core.hits import region_members, significant
from dmrkit._core.results import Result
from dmrkit._genome.coordinates import COLUMNS, Genome, lettered
from dmrkit._genome.links import join_lists
from dmrkit._genome.ranges import Located, PyRanges, Table


def on_build(table: pd.DataFrame, adata: AnnData, result: Result | None = None) -> PyRanges:
    """Return a PyRanges that knows its build, so that it cannot be applied to probes on another, and its contrast."""
    build = build_of(adata)
    located = (Located if result is None else Table)(table.assign(Chromosome=lettered(table["Chromosome"], build)))
    if build:
        located.attrs["genome"] = build
    if result is not None and "contrast" in result.params:
        located.attrs["contrast"] = ", ".join(filter(None, [str(result.params["contrast"]), beyond(result.params)]))
    if result is not None and not result.has_regions and result.effect_scale:
        # A meta-analysis must not mix M-values with betas.
        located.attrs["effect_scale"] = result.effect_scale
    return located


def probe_ranges(adata: AnnData) -> PyRanges:
    """Return the probes that have coordinates, indexed by their position in ``var``."""
    var = placed_var(adata)
    genome = Genome.of(var)
    located = {"Chromosome": genome.chromosome, "Start": genome.start, "End": genome.end}
    located["probe_id"] = var.index[genome.columns]
    others = var.drop(columns=list(located), errors="ignore").reset_index(drop=True)
    return on_build(pd.DataFrame(located, index=genome.columns).sort_index().join(others), adata)


def filtered(
    table: pd.DataFrame, result: Result, key: str, alpha: float | None, min_delta: float | None
) -> pd.DataFrame:
    """Return the rows with a ``padj`` below ``alpha`` and a change beyond ``min_delta``, if those are given."""
    chosen = large_enough(table, result.params, key, min_delta)
    if alpha is not None:
        chosen = chosen & significant(table, key, alpha)
    return table if chosen.all() else table[chosen]


def ranked(
    adata: AnnData, result: Result, key: str, alpha: float | None = None, min_delta: float | None = None
) -> pd.DataFrame:
    """Return a result's regions, or else its probes with coordinates, best first; with ``alpha``, only the hits."""
    table = result.regions
    if not result.has_regions:
        Result.with_probes(adata, key)
        located, tests = pd.DataFrame(probe_ranges(adata)), result.probes.reset_index(drop=True)
        table = located[COLUMNS].assign(n_cpgs=1).join(tests).assign(probe_id=located["probe_id"])
    table = filtered(table, result, key, alpha, min_delta)
    if "neg_log10_p" in table:
        table = table.iloc[np.lexsort((-table["statistic"].abs(), -table["neg_log10_p"]))]
    return table


def unplaced(
    adata: AnnData, result: Result, key: str, alpha: float | None = None, min_delta: float | None = None
) -> pd.DataFrame:
    """Return the tests of single probes that :func:`ranked` leaves out, as they have no coordinates."""
    tests = result.probes[placed_var(adata)[COLUMNS].isna().any(axis=1).to_numpy()]
    return filtered(tests, result, key, alpha, min_delta)


def probe_lists(adata: AnnData, result: Result, ids: pd.Index, names: pd.Index | pd.Series) -> pd.Series:
    """Return for some regions the ``names`` of their probes as ``A;B``, along the genome."""
    row, column = region_members(result)
    row = ids.get_indexer(result.regions.index)[row]
    row, column = row[row >= 0], column[row >= 0]
    order = np.lexsort((placed_var(adata)["Start"].array[column].to_numpy(float, na_value=np.nan), row))
    # Taking by position would first join the pieces that a genome's names are kept in.
    wanted, (distinct, position) = np.zeros(len(names), bool), np.unique(column[order], return_inverse=True)
    wanted[distinct] = True
    return join_lists(row[order], pd.Series(names.array[wanted][position]), len(ids)).set_axis(ids)
