"""Hits whose betas fall in two or three clumps, as genotypes at a nearby SNP make them."""

from copy import deepcopy

import numpy as np
import pandas as pd

from dmrkit._core.container import Data, Samples
from dmrkit._core.hits import find_hits, region_members
from dmrkit._core.output import Output
from dmrkit._core.params import Params
from dmrkit._core.source import Source
from dmrkit._core.values import Chunk, Values
from dmrkit._design.provenance import current_result
from dmrkit._design.terms import read_side
from dmrkit._kernels.clumps import count_clumps
from dmrkit._kernels.jit import Ints
from dmrkit._utils.log import logger

_LEAST_DEPTH = 20
_MOST_LEVELS = 6


def _tested_groups(samples: Samples, params: Params, rows: Ints) -> Ints:
    """Return each sample's combination of the tested variables' levels. A measurement makes no groups."""
    table = read_side(samples, params.get("event") or params.get("variable")).table.iloc[rows]
    measured = [name for name, column in table.select_dtypes("number").items() if column.nunique() > _MOST_LEVELS]
    factors = list(table.columns.drop(measured))
    return (
        table.groupby(factors, dropna=False).ngroup().to_numpy(np.int64, copy=True)
        if factors
        else np.zeros(len(rows), np.int64)
    )


def flag_clumps(
    data: Data,
    key: str,
    *,
    alpha: float = 0.05,
    mod: str | None = None,
    key_added: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Mark the hits whose betas fall in two or three tight clumps, as the genotypes at a nearby SNP make them.

    Such a hit may be a difference in allele frequency. Clumps are at least 0.2 apart in beta, and six times the SD
    within them, with few samples in between. Those that are just the tested groups do not count. Look at a flagged
    probe with :func:`dmrkit.pl.probe`: sex and the subtypes of a tumour make clumps too. In sequencing, only values of
    20 reads or more are used.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The name of a stored result: its ``key_added``, which by default is usually the tool's name.
    alpha
        A hit has a ``padj`` below this.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Where to store the result with its new columns; by default in its own place.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores. The result does not depend on it.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. The hits' probes gain ``n_clumps``, which is 2 or 3 if they are flagged and
    else 1. Regions that are hits gain ``n_clumped``, their number of flagged probes. Both are missing for the rest.

    Examples
    --------
    >>> import numpy as np
    >>> adata = dk.datasets.simulate(60, 600, n_regions=0, large_region=False)
    >>> frequency = np.where(adata.obs["group"] == "case", 0.8, 0.2)
    >>> adata.X[:, 7] = 0.05 + 0.45 * np.random.default_rng(1).binomial(2, frequency)  # a SNP
    >>> dk.tl.ewas(adata, "group")
    >>> dk.tl.flag_clumps(adata, "ewas")
    >>> dk.get.regions(adata, "ewas", alpha=0.05)[["probe_id", "n_clumps"]].to_numpy().tolist()
    [['cg00000007', 3]]
    """
    source = Source("flag_clumps", data, mod, n_jobs=n_jobs, key=key)
    output = Output(source, key_added or key, copy, extends=True)
    adata = source.adata
    result = deepcopy(current_result(data, adata, key))
    params = result.params
    if not len(result.probes) or "samples_used" not in params or params.get("scale") == "linear":
        raise ValueError(f"{key!r} is no test of samples' methylation, so there are no betas to look at.")
    hits = find_hits(result, key, alpha)
    rows = adata.obs_names.get_indexer(pd.Index(params["samples_used"]))
    groups = _tested_groups(source.samples, params, rows)

    def count(chunk: Chunk) -> Ints:
        reads = chunk.reads
        betas = chunk.betas if reads is None else np.where(reads.depth >= _LEAST_DEPTH, reads.proportions, np.nan)
        return count_clumps(betas, groups, int(groups.max()) + 1)

    columns = np.flatnonzero(hits.hit)
    n_clumps = np.zeros(adata.n_vars, np.int8)
    if len(columns):
        n_clumps[columns] = source.map_chunks(Values(adata, params["layer"], params["scale"], rows), columns, count)
    result.probes = result.probes.assign(n_clumps=pd.arrays.IntegerArray(n_clumps, ~hits.hit))
    if result.has_regions:
        row, column = region_members(result)
        n_clumped = np.bincount(row, n_clumps[column] > 1, len(result.regions)).astype(np.int64)
        is_hit = (result.regions["padj"] < alpha).to_numpy()
        result.regions = result.regions.assign(n_clumped=pd.arrays.IntegerArray(n_clumped, ~is_hit))
    logger.info("flag_clumps: %d of the hits' %d probes fall in clumps.", (n_clumps > 1).sum(), len(columns))
    result.params |= {"key_added": output.key_added}
    return output.store(result, {})
