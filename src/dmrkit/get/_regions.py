"""A result's table of regions."""

from dmrkit._core.container import Data, modality
from dmrkit._design.provenance import stored_result
from dmrkit._genome.ranges import PyRanges
from dmrkit._utils.checks import check_count
from dmrkit._utils.log import logger
from dmrkit.get._tables import on_build, probe_lists, ranked, unplaced


def regions(
    data: Data,
    key: str,
    *,
    alpha: float | None = None,
    min_delta: float | None = None,
    min_cpgs: int = 1,
    mod: str | None = None,
) -> PyRanges:
    """Return a result's regions as a PyRanges, sorted by p-value and indexed by region id.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The result's ``key_added``. For :func:`~dmrkit.tl.ewas`, each probe with coordinates is a region.
    alpha
        Keep the regions whose ``padj`` is below this.
    min_delta
        Keep those whose ``delta_beta`` is beyond this, up or down; for data that are no betas, their ``estimate``.
        In a joint test of levels, it is the largest difference between two. This filters, and changes no p-value.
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
    table = ranked(adata, result, key, alpha, min_delta)
    if not result.has_regions and (n := len(unplaced(adata, result, key, alpha, min_delta))):
        logger.warning("Leaving out %d probes without coordinates. get.probes has them.", n)
    table = table[table["n_cpgs"] >= min_cpgs]
    if result.has_regions and len(result.probes):
        table = table.assign(probe_ids=probe_lists(adata, result, table.index, adata.var_names))
    return on_build(table.copy(), adata, result)
