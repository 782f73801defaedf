"""A result's table of probes."""

import pandas as pd
from anndata import AnnData

from dmrkit._analysis.effects import compares_methylation, probe_effects
from dmrkit._core.container import Data, modality, placed_var
from dmrkit._core.results import Result
from dmrkit._core.tables import TEST_COLUMNS, with_tests
from dmrkit._design.provenance import current_result, stored_result
from dmrkit._genome.coordinates import COLUMNS
from dmrkit._kernels.jit import Ints
from dmrkit._utils.log import logger
from dmrkit.io._summaries import tests_key

_EFFECTS = ["estimate", "delta_beta"]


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
    ``region_estimate``, ``region_delta_beta`` and the p-values are those of its region. Haplotypes have only those.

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
    if result.tool == "allele_specific":
        return table.rename(columns={name: f"region_{name}" for name in _EFFECTS})
    if not result.has_regions or (adata.n_obs and not compares_methylation(adata, result.params)):
        return table
    columns = adata.var_names.get_indexer(table.index[table["region"].notna()])
    effects = _own_effects(data, adata, key, result, columns)
    effects = effects.reindex(table.index, columns=list(dict.fromkeys([*_EFFECTS, *effects])))
    return table.assign(**effects, **table[_EFFECTS].add_prefix("region_"))
