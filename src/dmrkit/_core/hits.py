"""The probes behind a stored result: the members of its regions, those that were tested, and the hits."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.changes import large_enough
from dmrkit._core.container import placed_var
from dmrkit._core.results import Result
from dmrkit._kernels import status
from dmrkit._kernels.jit import Bools, Ints
from dmrkit._utils.checks import check_between, check_choice, check_count

type Direction = Literal["hyper", "hypo"]


class Hits(NamedTuple):
    """Over the probes of ``var``."""

    background: Bools
    """Those that could have been hits."""
    hit: Bools
    regions: pd.DataFrame | None = None
    """The significant regions, if the hits are their members."""


def probe_annotation(adata: AnnData, result: Result) -> pd.DataFrame:
    """Return ``var``, with what ``tl.annotate`` has added to a result in place of the manifest's columns."""
    return placed_var(adata).assign(**result.probes.filter(["gene", "gene_group", "gene_part", "island_relation"]))


def region_members(result: Result) -> tuple[Ints, Ints]:
    """Return the pairs of a row of ``regions`` and a position in ``var``, sorted, for the probes that are left."""
    if result.members is None:
        column = np.flatnonzero(~result.probes["region"].array.isna())
        ids = pd.Series(result.probes["region"].array[column])
    else:
        ids, column = result.members["region"], result.probes.index.get_indexer(result.members["probe_id"])
    row = result.regions.index.get_indexer(ids.to_numpy(np.int64))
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


def tested_probes(result: Result) -> Bools:
    """Return the probes that a result searched."""
    if not result.has_regions:
        return result.probes.get("pvalue", pd.Series(1.0, result.probes.index)).notna().to_numpy()
    if result.members is not None:
        return np.bincount(region_members(result)[1], minlength=len(result.probes)) > 0
    return result.probes["status"].isin([status.LABELS[status.OK], status.LABELS[status.OUTSIDE]]).to_numpy()


def find_hits(
    result: Result,
    key: str,
    alpha: float,
    min_cpgs: int = 1,
    direction: Direction | None = None,
    min_delta: float | None = None,
) -> Hits:
    """Return the probes of a result's hits, and their background."""
    check_count("min_cpgs", min_cpgs, 0)
    background = tested_probes(result)
    chosen = significant(result.tests, key, alpha, direction)
    chosen = chosen & large_enough(result.tests, result.params, key, min_delta)
    if not result.has_regions:
        if min_cpgs > 1:
            raise ValueError(f"{key!r} tests single probes, so min_cpgs= does not apply.")
        return Hits(background, background & chosen)
    (row, column), large = region_members(result), (result.regions["n_cpgs"] >= min_cpgs).to_numpy()

    def members_of(regions: Bools) -> Bools:
        return background & (np.bincount(column[regions[row]], minlength=len(background)) > 0)

    # Where regions were laid down before the test, those that are too small never had a chance.
    fixed = np.array_equal(members_of(np.ones_like(large)), background)
    return Hits(members_of(large) if fixed else background, members_of(large & chosen), result.regions[large & chosen])
