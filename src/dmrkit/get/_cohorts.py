"""The cohorts behind one result of a meta-analysis."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.hits import region_members
from dmrkit._core.results import Result
from dmrkit._genome.coordinates import COLUMNS, region_text
from dmrkit._genome.probe_ids import named_by, one_probe
from dmrkit._inference import tails
from dmrkit._inference.pooling import Pooled
from dmrkit._kernels.jit import Floats
from dmrkit.io._summaries import COHORT_ERRORS, COHORT_ESTIMATES, COHORT_NULL_ERRORS, tests_key


def _tables(data: AnnData) -> list[pd.DataFrame]:
    return [pd.DataFrame(data.varm[name]) for name in (COHORT_ESTIMATES, COHORT_ERRORS)]


def _of_region(data: AnnData, result: Result, region: int, names: pd.Index) -> tuple[Floats, Floats]:
    if result.tool == "dmrff_meta":
        own = result.regions.loc[region]
        return own["estimate_" + names].to_numpy(float), own["se_" + names].to_numpy(float)
    row, column = region_members(result)
    inside = column[row == result.regions.index.get_loc(region)]
    estimates, errors = (table.iloc[inside] for table in _tables(data))
    pooled = pd.Series(Pooled.of(estimates.to_numpy(), errors.to_numpy()).estimate, estimates.index)
    return (pooled.mean() + estimates.sub(pooled, axis=0).mean()).to_numpy(), errors.mean().to_numpy()


def cohorts(data: AnnData, test: str | int | None = None, *, key: str | None = None) -> pd.DataFrame:
    """Return each cohort's part in the meta-analysis of one CpG or region, and the result without that cohort.

    Parameters
    ----------
    data
        A result of :func:`~dmrkit.tl.meta` or :func:`~dmrkit.tl.dmrff_meta`.
    test
        A probe's id, or with ``key`` a region's; by default the strongest.
    key
        A result of regions. Unless it is that of :func:`~dmrkit.tl.dmrff_meta`, the probes' correlations are not known:
        a region's standard error is then the mean of its probes' standard errors, which is an upper bound.

    Returns
    -------
    A row for each cohort that has the test, and then ``"Fixed effects"`` and ``"Random effects"``: ``estimate``,
    ``se``, ``ci_low``, ``ci_high``, ``pvalue``, the cohort's ``weight`` in the model that was chosen, and that model's
    ``estimate_without``, ``se_without`` and ``pvalue_without``. ``attrs`` has the test's ``name``, ``q``, ``i2`` and
    ``pvalue_heterogeneity``.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> north, south = adata[:30].copy(), adata[30:].copy()  # two cohorts
    >>> tables = dict(north=dk.tl.cohort_summary(north, "group"), south=dk.tl.cohort_summary(south, "group"))
    >>> meta = dk.tl.meta(tables)
    >>> dk.get.cohorts(meta)["estimate"].round(1).to_dict()  # for the most significant CpG
    {'north': 0.1, 'south': 0.1, 'Fixed effects': 0.1, 'Random effects': 0.1}
    """
    if COHORT_ESTIMATES not in data.varm:
        raise ValueError("These data have no cohorts. Pass what dmrkit.tl.meta or dmrkit.tl.dmrff_meta returns.")
    params, names = Result.read(data, tests_key(data)).params, _tables(data)[0].columns
    result = Result.read(data, key or tests_key(data))
    chosen = result.tests["neg_log10_p"].idxmax() if test is None else test
    if not result.has_regions and isinstance(chosen, int | np.integer) and 0 <= chosen < data.n_vars:
        # As in the index of get.regions.
        chosen = data.var_names[int(chosen)]
    if isinstance(chosen, str) and not result.has_regions and named_by(pd.Index([chosen]), data.var_names).any():
        chosen = data.var_names[one_probe(chosen, data.var_names)]
    if chosen not in result.tests.index:
        unit = "region" if result.has_regions else "probe"
        raise KeyError(f"There is no {unit} {chosen!r}. A probe is named by its id, and a region by its id and key=.")
    pooling: dict[str, Any] = {}
    if result.has_regions:
        estimates, errors = _of_region(data, result, int(chosen), names)
    else:
        estimates, errors = (table.loc[chosen].to_numpy(float) for table in _tables(data))
        if COHORT_NULL_ERRORS in data.varm:
            pooling["null_errors"] = pd.DataFrame(data.varm[COHORT_NULL_ERRORS]).loc[[chosen]].to_numpy(float)
            pooling["inflation"] = result.probes.loc[chosen, "variance_inflation"]
    pool = partial(Pooled.of, estimates[None], errors[None], **pooling)
    present, between = np.flatnonzero(~np.isnan(estimates)), params.get("tau2", "REML")
    both = [pool(between=method) for method in (None, between)]
    random = params.get("model") == "random"
    without = [pool(between=between if random else None, without=int(c)) for c in present]
    weights = 1 / (errors[present] ** 2 + both[random].tau2)

    def rows(estimate: Floats, error: Floats) -> pd.DataFrame:
        ends = {"ci_low": estimate - tails.Z_CRITICAL * error, "ci_high": estimate + tails.Z_CRITICAL * error}
        p = np.exp(tails.log_chi2_tail((estimate / error) ** 2, 1))
        return pd.DataFrame({"estimate": estimate, "se": error, **ends, "pvalue": p})

    def rows_of(pooled: list[Pooled]) -> pd.DataFrame:
        return rows(*np.array([(one.estimate[0], one.error[0]) for one in pooled]).reshape(-1, 2).T)

    own = rows(estimates[present], errors[present]).assign(weight=weights / weights.sum())
    own = own.join(rows_of(without)[["estimate", "se", "pvalue"]].add_suffix("_without"))
    table = pd.concat([own, rows_of(both)]).set_axis([*names[present], "Fixed effects", "Random effects"])
    name = region_text(*result.regions.loc[chosen, COLUMNS]) if result.has_regions else chosen
    table.attrs = {"name": name, **{name: float(value[0]) for name, value in both[random].heterogeneity.items()}}
    return table
