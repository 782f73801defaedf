"""The probes behind a stored result: the members of its regions, those that were tested, and the hits."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import placed_var, stored_result
from dmrkit._kernels import status
from dmrkit._kernels.jit import Bools, Ints
from dmrkit._utils.checks import check_between, check_choice, check_count

type Direction = Literal["hyper", "hypo"]


def probe_result(adata: AnnData, key: str) -> tuple[Mapping[str, Any], pd.DataFrame]:
    """Return ``uns[key]`` and ``varm[key]``. A table of summary statistics needs nothing in ``uns``."""
    table = adata.varm.get(key)
    result = {} if isinstance(table, pd.DataFrame) and key not in adata.uns else stored_result(adata, key)
    if not isinstance(table, pd.DataFrame):
        raise KeyError(f"{key!r} has no table of probes in varm.")
    return result, table


def probe_annotation(adata: AnnData, key: str | None) -> pd.DataFrame:
    """Return ``var``, with what ``tl.annotate`` has added to a result in place of the manifest's columns."""
    var = placed_var(adata)
    if key is None:
        return var
    table, added = probe_result(adata, key)[1], ("gene", "gene_group", "gene_part", "island_relation")
    return var.assign(**{name: table[name] for name in added if name in table})


def region_members(adata: AnnData, key: str) -> tuple[Ints, Ints]:
    """Return the pairs of a row of ``regions`` and a position in ``var``, sorted, for the probes that are left."""
    result, table = probe_result(adata, key)
    listed = result.get("members", result.get("loadings"))
    if listed is None:
        column = np.flatnonzero(table["region"].notna())
        ids = table["region"].iloc[column]
    else:
        ids, column = listed["region"], adata.var_names.get_indexer(listed["probe_id"])
    row = result["regions"].index.get_indexer(ids.to_numpy(np.int64))
    order = np.lexsort((column, row))
    order = order[(row[order] >= 0) & (column[order] >= 0)]
    return row[order], column[order]


def significant(tests: pd.DataFrame, key: str, alpha: float, direction: Direction | None = None) -> Bools:
    """Return which of a result's regions or probes are hits."""
    check_between("alpha", alpha, 0, 1)
    if "padj" not in tests:
        raise ValueError(f"{key!r} holds no tests with a padj, so it has no hits.")
    chosen = tests["padj"] < alpha
    if direction is not None:
        check_choice("direction", direction, ("hyper", "hypo"))
        effect = tests.get("estimate", pd.Series(np.nan, tests.index))
        if (chosen & effect.isna()).any():
            raise ValueError(f"The hits of {key!r} have no single estimate, as in a joint test. Drop direction=.")
        chosen &= effect > 0 if direction == "hyper" else effect < 0
    return chosen.to_numpy(bool)


class Hits(NamedTuple):
    """Over the probes of ``var``."""

    background: Bools
    """Those that could have been hits."""
    hit: Bools
    regions: pd.DataFrame | None = None
    """The significant regions, if the hits are their members."""


def tested_probes(adata: AnnData, key: str | None) -> Bools:
    """Return the probes that a result searched; without one, all."""
    result, table = ({}, pd.DataFrame(index=adata.var_names)) if key is None else probe_result(adata, key)
    if "regions" not in result:
        return table.get("pvalue", pd.Series(1.0, table.index)).notna().to_numpy()
    assert key is not None
    if "members" in result or "loadings" in result:
        return np.bincount(region_members(adata, key)[1], minlength=adata.n_vars) > 0
    return table["status"].isin([status.LABELS[status.OK], status.LABELS[status.OUTSIDE]]).to_numpy()


def find_hits(adata: AnnData, key: str, alpha: float, min_cpgs: int = 1, direction: Direction | None = None) -> Hits:
    """Return the probes of a result's hits, and their background."""
    check_count("min_cpgs", min_cpgs, 0)
    (result, table), background = probe_result(adata, key), tested_probes(adata, key)
    if "regions" not in result:
        if min_cpgs > 1:
            raise ValueError(f"{key!r} tests single probes, so min_cpgs= does not apply.")
        return Hits(background, background & significant(table, key, alpha, direction))
    regions, (row, column) = result["regions"], region_members(adata, key)

    def members_of(chosen: Bools) -> Bools:
        return background & (np.bincount(column[chosen[row]], minlength=adata.n_vars) > 0)

    large = (regions["n_cpgs"] >= min_cpgs).to_numpy()
    chosen = large & significant(regions, key, alpha, direction)
    # Where regions were laid down before the test, those that are too small never had a chance.
    fixed = np.array_equal(members_of(np.ones(len(regions), bool)), background)
    return Hits(members_of(large) if fixed else background, members_of(chosen), regions[chosen])


def result_of_tool(adata: AnnData, key: str, tool: str) -> Mapping[str, Any]:
    """Return ``uns[key]``, which ``tool`` must have written."""
    result = stored_result(adata, key)
    if (maker := result["params"]["tool"]) != tool:
        raise ValueError(f"{key!r} is a result of {maker}. Run dmrkit.tl.{tool}, and pass its key_added.")
    return result
