"""The tests of several comparisons of groups, as one table."""

import pandas as pd
from anndata import AnnData

from dmrkit._core.changes import beyond
from dmrkit._core.container import Data, build_of, modality
from dmrkit._core.results import Result, result_keys
from dmrkit.get._probes import probes
from dmrkit.get._regions import regions
from dmrkit.get._tables import filtered


def _tests(adata: AnnData, key: str, alpha: float | None, min_delta: float | None) -> pd.DataFrame:
    """Return one comparison's regions or probes, best first, with their ids as a column."""
    result = Result.read(adata, key)
    if result.has_regions:
        return pd.DataFrame(regions(adata, key, alpha=alpha, min_delta=min_delta)).reset_index(names="region")
    table = probes(adata, key).sort_values("neg_log10_p", ascending=False, kind="stable")
    return filtered(table, result, key, alpha, min_delta).reset_index(names="probe_id")


def comparisons(
    data: Data,
    key: str = "groups",
    *,
    alpha: float | None = None,
    min_delta: float | None = None,
    mod: str | None = None,
) -> pd.DataFrame:
    """Return all comparisons of :func:`~dmrkit.tl.compare_groups` as one table, each sorted by p-value.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The result's ``key_added``.
    alpha
        Keep the rows whose ``padj`` is below this.
    min_delta
        Keep those whose ``delta_beta`` is beyond this, up or down, as :func:`regions` does.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.

    Returns
    -------
    ``group`` and ``reference``, the ``probe_id`` or the id of the ``region`` within its comparison, and the columns of
    :func:`probes` or :func:`regions`. ``padj`` holds for the whole table, and ``padj_alone`` for one comparison.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> adata.obs["arm"] = ["a", "a", "b", "b"] * 15
    >>> adata.obs.loc[adata.obs["group"] == "case", "arm"] = "case"
    >>> dk.tl.compare_groups(adata, "arm")
    >>> dk.get.comparisons(adata).groupby(["group", "reference"]).size().to_dict()
    {('a', 'rest'): 600, ('b', 'rest'): 600, ('case', 'rest'): 600}
    """
    adata = modality(data, mod, key)
    listed = Result.read(adata, key, "compare_groups").details["comparisons"]
    stored = result_keys(adata)
    tables = []
    for own_key, group, reference in listed[["group", "reference"]].itertuples():
        if own_key not in stored or Result.read(adata, own_key).params.get("compared_in") != key:
            raise ValueError(f"The comparison {own_key!r} of {key!r} was deleted or replaced. Make them again.")
        table = _tests(adata, own_key, alpha, min_delta)
        threshold = beyond(Result.read(adata, own_key).params)
        table.insert(0, "group", group)
        table.insert(1, "reference", reference)
        tables.append(table)
    joined = pd.concat(tables, ignore_index=True)
    if threshold:
        joined.attrs["contrast"] = f"each group vs its reference, {threshold}"
    if build := build_of(adata):
        joined.attrs["genome"] = build
    return joined
