"""Coordinates and results as tables of their own, which can be changed without touching the object."""

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._analysis.effects import compares_methylation, probe_effects
from dmrkit._core.container import Data, build_of, modality, placed_var
from dmrkit._core.hits import region_members, significant
from dmrkit._core.results import Result
from dmrkit._core.tables import TEST_COLUMNS, with_tests
from dmrkit._design.provenance import current_result, stored_result
from dmrkit._design.terms import Names, as_list
from dmrkit._genome.coordinates import COLUMNS, Genome, lettered
from dmrkit._genome.links import join_lists
from dmrkit._genome.ranges import PyRanges, Table
from dmrkit._kernels.jit import Ints
from dmrkit._utils.checks import check_count
from dmrkit._utils.log import logger
from dmrkit.io._summaries import tests_key

_EFFECTS = ["estimate", "delta_beta"]


def on_build(table: pd.DataFrame, adata: AnnData, result: Result | None = None) -> PyRanges:
    """Return a PyRanges that knows its build, so that it cannot be applied to probes on another, and its contrast."""
    build = build_of(adata)
    located = (PyRanges if result is None else Table)(table.assign(Chromosome=lettered(table["Chromosome"], build)))
    if build:
        located.attrs["genome"] = build
    if result is not None and "contrast" in result.params:
        located.attrs["contrast"] = str(result.params["contrast"])
    if result is not None and not result.has_regions and result.effect_scale:
        # A meta-analysis must not mix M-values with betas.
        located.attrs["effect_scale"] = result.effect_scale
    return located


def ranges(data: Data, *, mod: str | None = None) -> PyRanges:
    """Return the probes that have coordinates as a PyRanges, in the order of ``var``.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.

    Returns
    -------
    ``Chromosome``, ``Start``, ``End``, ``probe_id`` and the other columns of ``var``. The index is each probe's
    position in ``var``.

    Examples
    --------
    >>> probes = dk.get.ranges(dk.datasets.simulate(20, 600, n_regions=3))
    >>> probes.columns.tolist()
    ['Chromosome', 'Start', 'End', 'probe_id', 'effect', 'genome']
    >>> len(probes[probes["Chromosome"] == "chr2"])
    100
    """
    adata = modality(data, mod)
    var = placed_var(adata)
    genome = Genome.of(var)
    located = {"Chromosome": genome.chromosome, "Start": genome.start, "End": genome.end}
    located["probe_id"] = var.index[genome.columns]
    others = var.drop(columns=list(located), errors="ignore").reset_index(drop=True)
    return on_build(pd.DataFrame(located, index=genome.columns).sort_index().join(others), adata)


def _own_effects(data: Data, adata: AnnData, key: str, result: Result, columns: Ints) -> pd.DataFrame:
    """Return the effects of some probes by themselves: those of summary statistics, or as the values give them now."""
    if not adata.n_obs:
        return pd.DataFrame(adata.varm[tests_key(adata)]).iloc[columns][_EFFECTS]
    try:
        current_result(data, adata, key)
    except (ValueError, KeyError) as error:
        logger.warning("The probes' own effects are left out. %s", error.args[0])
        return pd.DataFrame(columns=_EFFECTS, dtype=float)
    effects = probe_effects(data, adata, result.params, columns).set_axis(adata.var_names[columns])
    return effects.filter(regex="^estimate" if result.params["scale"] == "linear" else "^(estimate|delta_beta)")


def probes(data: Data, key: str, *, region: int | None = None, mod: str | None = None) -> pd.DataFrame:
    """Return a result's table of probes with their coordinates, in the order of ``var``.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The name of a stored result: its ``key_added``, which by default is usually the tool's name.
    region
        The id of a region, to get all its probes, including those that also lie in a more significant region. For a
        result of :func:`~dmrkit.tl.rda_region` they come with their loadings, correlations, ``probe_pvalue`` and
        ``rank``.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.

    Returns
    -------
    For a tool that finds regions, ``estimate`` (in M-values) and ``delta_beta`` are each probe's own, by least squares.
    ``region_estimate``, ``region_delta_beta`` and the p-values are those of its region.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.ewas(adata, "group")
    >>> table = dk.get.probes(adata, "ewas")  # like limma's topTable, but unsorted
    >>> table.loc[["cg00000391", "cg00000392"], ["Chromosome", "Start", "estimate", "delta_beta"]].round(1)
               Chromosome   Start  estimate  delta_beta
    cg00000391       chr4  497876       1.3         0.1
    cg00000392       chr4  498055       1.4         0.1
    """
    adata = modality(data, mod, key)
    result = stored_result(adata, key)
    Result.with_probes(adata, key)
    table = pd.concat([placed_var(adata).filter(COLUMNS), result.probes], axis=1)
    if region is not None and region not in result.regions.index:
        raise KeyError(f"{key!r} has no region {region!r}. Region ids are the index of get.regions.")
    if region is None or (pairs := result.members) is None:
        table = with_tests(table if region is None else table[table["region"].isin([region])], result.regions)
    else:
        members = pairs[pairs["region"] == region].set_index("probe_id").drop(columns="region")
        own = {name: result.regions.loc[region, name] for name in TEST_COLUMNS if name in result.regions}
        table = table[table.index.isin(members.index)].assign(region=region, **own).join(members)
    if not result.has_regions or (adata.n_obs and not compares_methylation(adata, result.params)):
        return table
    columns = adata.var_names.get_indexer(table.index[table["region"].notna()])
    effects = _own_effects(data, adata, key, result, columns)
    effects = effects.reindex(table.index, columns=list(dict.fromkeys([*_EFFECTS, *effects])))
    return table.assign(**effects, **table[_EFFECTS].add_prefix("region_"))


def ranked(adata: AnnData, result: Result, key: str, alpha: float | None = None) -> pd.DataFrame:
    """Return a result's regions, or else its probes with coordinates, best first; with ``alpha``, only the hits."""
    table = result.regions
    if not result.has_regions:
        Result.with_probes(adata, key)
        located, tests = pd.DataFrame(ranges(adata)), result.probes.reset_index(drop=True)
        table = located[COLUMNS].assign(n_cpgs=1).join(tests).assign(probe_id=located["probe_id"])
    if alpha is not None:
        table = table[significant(table, key, alpha)]
    if "neg_log10_p" in table:
        table = table.iloc[np.lexsort((-table["statistic"].abs(), -table["neg_log10_p"]))]
    return table


def unplaced(adata: AnnData, result: Result, key: str, alpha: float | None = None) -> pd.DataFrame:
    """Return the tests of single probes that :func:`ranked` leaves out, as they have no coordinates."""
    tests = result.probes[placed_var(adata)[COLUMNS].isna().any(axis=1).to_numpy()]
    return tests if alpha is None else tests[significant(tests, key, alpha)]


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


def regions(data: Data, key: str, *, alpha: float | None = None, min_cpgs: int = 1, mod: str | None = None) -> PyRanges:
    """Return a result's regions as a PyRanges, sorted by p-value and indexed by region id.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The result's ``key_added``. For :func:`~dmrkit.tl.ewas`, each probe with coordinates is a region.
    alpha
        Keep the regions whose ``padj`` is below this.
    min_cpgs
        Use the regions with at least this many CpGs.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.

    Returns
    -------
    The :doc:`columns that all methods share </data_model>`, the method's own, any annotation, and ``probe_ids``. A
    result of single probes has ``probe_id`` instead.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.scan(adata, "group")
    >>> hits = dk.get.regions(adata, "scan", alpha=0.05)
    >>> hits[["Chromosome", "Start", "n_cpgs", "direction"]].sort_values(["Chromosome", "Start"], ignore_index=True)
      Chromosome   Start  n_cpgs direction
    0       chr4  497600       6        up
    1       chr4  508095       5        up
    2       chr5   22781      12        up
    """
    adata = modality(data, mod, key)
    result = stored_result(adata, key)
    check_count("min_cpgs", min_cpgs, 0)
    table = ranked(adata, result, key, alpha)
    if not result.has_regions and (n := len(unplaced(adata, result, key, alpha))):
        logger.warning("Leaving out %d probes without coordinates. get.probes has them.", n)
    table = table[table["n_cpgs"] >= min_cpgs]
    if result.has_regions and len(result.probes):
        table = table.assign(probe_ids=probe_lists(adata, result, table.index, adata.var_names))
    return on_build(table.copy(), adata, result)


def block_sizes(data: Data, keys: Names = "gbdmr", *, alpha: float = 0.05, mod: str | None = None) -> pd.DataFrame:
    """Count hits by their number of CpGs, as Table 1 of the gbdmr paper does. A hit of one CpG is a DMP.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    keys
        The results to count, each of which gets a column.
    alpha
        A hit has a ``padj`` below this.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.

    Returns
    -------
    A row for each size, and then the totals ``"DMPs"``, ``"DMRs"`` and ``"CpGs in DMRs"``.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.gbdmr(adata, "group")
    >>> dk.get.block_sizes(adata).loc[["DMPs", "DMRs", "CpGs in DMRs"], "gbdmr"].to_dict()
    {'DMPs': 0, 'DMRs': 3, 'CpGs in DMRs': 23}
    """
    sizes = {}
    for key in as_list(keys):
        adata = modality(data, mod, key)
        sizes[key] = ranked(adata, stored_result(adata, key), key, alpha)["n_cpgs"].value_counts()
    table = pd.DataFrame(sizes).fillna(0).astype(int).sort_index()
    several = table[table.index > 1]
    totals = {"DMPs": table[table.index == 1], "DMRs": several, "CpGs in DMRs": several.mul(several.index, axis=0)}
    return pd.concat([table, pd.DataFrame({name: part.sum() for name, part in totals.items()}).T]).rename_axis("n_cpgs")
