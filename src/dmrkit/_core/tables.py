"""The tables of regions and of probes that all results share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike, NDArray

from dmrkit._core.depth import is_whole_genome
from dmrkit._genome.coordinates import COLUMNS
from dmrkit._kernels import status
from dmrkit._kernels.jit import Bools, Codes, Floats, Ints

TEST_COLUMNS = ["estimate", "delta_beta", "statistic", "pvalue", "padj", "neg_log10_p", "fwer", "fdr"]
LEADING = [*COLUMNS, "n_cpgs", *TEST_COLUMNS]


class PValues(NamedTuple):
    """What an engine concludes, one entry per test."""

    log_p: Floats
    fwer: Floats
    fdr: Floats
    correction: str
    """Which of those two is ``padj``."""
    n_tests: int
    """The number of tests or, where a search chose them, how many it finds by chance."""
    extrapolated: Bools | None = None
    """Which p-values lie beyond what the permutations show, if there are any permutations."""
    margin: Floats | None = None
    """Half the width of the 95% interval, if the test has one."""
    hypothesis_weights: Floats | None = None
    """Each test's weight in the error rates, unless all have the same."""
    null_share: float | None = None
    """The share of true nulls that the error rates allow for, if it was estimated."""

    @property
    def columns(self) -> dict[str, Floats]:
        """The columns that a table has of them."""
        return {
            "pvalue": np.exp(self.log_p),
            "padj": np.array(self.fdr if self.correction == "fdr_bh" else self.fwer),
            "neg_log10_p": np.abs(self.log_p) / np.log(10),
            "fwer": self.fwer,
            "fdr": self.fdr,
        }


def log_p_of(tests: pd.DataFrame) -> Floats:
    """Return the natural logs of a table's p-values, which are exact where ``pvalue`` has underflowed to 0."""
    return np.asarray(-np.log(10) * tests["neg_log10_p"].to_numpy(float))


def status_labels(codes: Codes) -> pd.Categorical:
    """Return status codes in words."""
    return pd.Categorical.from_codes(codes, pd.Index(status.LABELS))


def result_table(
    estimate: Floats, delta_beta: Floats, statistic: Floats, p_values: PValues, terms: Sequence[str] = ()
) -> pd.DataFrame:
    """Return the columns that all tests share. Effects may be tests x ``terms``; a joint test has a column for each."""
    effects = {"estimate": np.c_[estimate], "delta_beta": np.c_[delta_beta]}
    joint = len(terms) > 1
    columns: dict[str, ArrayLike] = {
        name: np.full(len(statistic), np.nan) if joint else values[:, 0] for name, values in effects.items()
    }
    columns |= {"statistic": statistic, **p_values.columns}
    if p_values.extrapolated is not None:
        columns["extrapolated"] = p_values.extrapolated
    if p_values.hypothesis_weights is not None:
        columns["hypothesis_weight"] = p_values.hypothesis_weights
    if p_values.margin is not None:
        centre = np.asarray(columns["estimate"])
        columns |= {"ci_low": centre - p_values.margin, "ci_high": centre + p_values.margin}
    if joint:
        columns |= {f"{name}_{term}": values[:, j] for name, values in effects.items() for j, term in enumerate(terms)}
    return pd.DataFrame(columns)


def tests_at(regions: pd.DataFrame, rows: NDArray[np.integer]) -> dict[str, Floats]:
    """Return the columns that all tests share for some rows, in which -1 stands for no region."""
    return {name: np.append(regions[name].to_numpy(), np.nan)[rows] for name in TEST_COLUMNS if name in regions}


def copy_to_probes(probes: pd.DataFrame, regions: pd.DataFrame) -> pd.DataFrame:
    """Return a :func:`probe_table` with these columns of its regions brought up to date, if it repeats them."""
    if "padj" not in probes:
        return probes
    rows = regions.index.get_indexer(probes["region"].to_numpy(np.int64, na_value=-1))
    return probes.assign(**tests_at(regions, rows))


def with_tests(probes: pd.DataFrame, regions: pd.DataFrame) -> pd.DataFrame:
    """Return some of a :func:`probe_table` with its regions' results, which a whole genome's does not hold."""
    if "region" not in probes or "padj" in probes:
        return probes
    rows = regions.index.get_indexer(probes["region"].to_numpy(np.int64, na_value=-1))
    return probes.drop(columns="status").assign(**tests_at(regions, rows), status=probes["status"])


def probe_table(
    adata: AnnData, regions: pd.DataFrame, columns: Ints, region: NDArray[np.integer], state: Codes
) -> pd.DataFrame:
    """Give each probe its region and, unless they are a whole genome's, that region's result.

    ``region`` (a row of ``regions``, or -1) and ``state`` are for the probes at ``columns``; others lack coordinates.
    """
    rows = np.full(adata.n_vars, -1, np.int32)
    rows[columns] = region
    codes = np.full(adata.n_vars, status.NO_COORDINATES, np.int8)
    codes[columns] = state
    ids = pd.arrays.IntegerArray(np.append(regions.index, -1)[rows], rows < 0)
    shared = {} if is_whole_genome(adata) else tests_at(regions, rows)
    return pd.DataFrame({"region": ids, **shared, "status": status_labels(codes)}, index=adata.var_names, copy=False)
