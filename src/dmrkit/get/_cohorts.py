"""The cohorts behind one result of a meta-analysis."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.hits import region_members
from dmrkit._core.results import Result
from dmrkit._genome.coordinates import COLUMNS, region_text
from dmrkit._genome.probe_ids import named_by, one_probe
from dmrkit._inference.heterogeneity import Sampled, heterogeneity
from dmrkit._inference.pooling import Combined, Pooled, fixed_effects
from dmrkit._inference.random_effects import RandomEffects, SpreadPrior
from dmrkit._kernels.jit import Floats, Ints
from dmrkit.io._summaries import (
    COHORT_DF,
    COHORT_ERRORS,
    COHORT_ESTIMATES,
    COHORT_NULL_ERRORS,
    COHORT_SAMPLING_ERRORS,
    tests_key,
)


class _Test(NamedTuple):
    """One probe or region, as a row of cohorts."""

    sampled: Sampled
    errors: Floats
    null_errors: Floats | None = None
    inflation: float = 1.0

    def combine(self, random: RandomEffects | None, without: int = -1) -> Combined:
        """Combine the cohorts, or all but one: by fixed effects, unless there is a model of ``random`` ones."""
        fixed = fixed_effects(self.sampled.estimates, self.errors, self.null_errors, self.inflation, without)
        return fixed if random is None else random.combine(self.sampled, fixed, without)


def _stored(data: AnnData, name: str, rows: Ints) -> Floats:
    return np.array(pd.DataFrame(data.varm[name]).iloc[rows], float, order="C")


def _sampled(data: AnnData, rows: Ints) -> Sampled:
    estimates = _stored(data, COHORT_ESTIMATES, rows)
    if COHORT_SAMPLING_ERRORS not in data.varm:
        # Earlier releases used one kind of error for everything.
        return Sampled(estimates, _stored(data, COHORT_ERRORS, rows), np.full(estimates.shape, np.inf))
    return Sampled(estimates, _stored(data, COHORT_SAMPLING_ERRORS, rows), _stored(data, COHORT_DF, rows))


def _of_probe(data: AnnData, probes: Result, probe: str) -> _Test:
    rows = data.var_names.get_indexer(pd.Index([probe]))
    test = _Test(_sampled(data, rows), _stored(data, COHORT_ERRORS, rows))
    if COHORT_NULL_ERRORS not in data.varm:
        return test
    inflation = probes.probes["variance_inflation"].loc[probe]
    return test._replace(null_errors=_stored(data, COHORT_NULL_ERRORS, rows), inflation=inflation)


def _mean_row(values: Floats) -> Floats:
    """Return each cohort's mean over the probes that it has."""
    return np.array([pd.DataFrame(values).mean()])


def _of_region(data: AnnData, result: Result, region: int, names: pd.Index) -> _Test:
    row, column = region_members(result)
    inside = column[row == result.regions.index.get_loc(region)]
    probes = _sampled(data, inside)
    df = _mean_row(np.where(np.isnan(probes.estimates), np.nan, probes.df))
    if result.tool == "dmrff_meta":
        own = result.regions.loc[[region]]
        sampling = "se_sampling_" if f"se_sampling_{names[0]}" in own else "se_"
        estimates, errors, sampling_errors = (np.array(own[kind + names]) for kind in ("estimate_", "se_", sampling))
        return _Test(Sampled(estimates, sampling_errors, df), errors)

    # A cohort differs from the region's mean as its probes do from their combination, whichever of them it has.
    errors = _stored(data, COHORT_ERRORS, inside)
    pooled = Pooled.of(probes.estimates, errors).estimate[:, None]
    estimates = _mean_row(pooled) + _mean_row(probes.estimates - pooled)
    return _Test(Sampled(estimates, _mean_row(probes.errors), df), _mean_row(errors))


def _random_effects(probes: Result, *, of_region: bool) -> RandomEffects:
    """Return the model that the meta-analysis used. What it has learnt about probes does not hold for regions."""
    params = probes.params
    between = params.get("tau2", "REML")
    # dmrff_meta names no test, and nor did earlier releases, which had only the normal one.
    test = params.get("test", "adhoc" if params["inference"] == "calibrated" else "z")
    if test != "moderated":
        return RandomEffects(between, test)
    if of_region:
        return RandomEffects(between, "adhoc")
    return RandomEffects(between, test, SpreadPrior(**probes.details["spread_prior"]))


def _chosen(data: AnnData, result: Result, test: str | int | None) -> str | int:
    """Return the id of the probe or region that is asked for."""
    chosen: str | int = result.tests["neg_log10_p"].idxmax() if test is None else test
    if not result.has_regions and isinstance(chosen, int | np.integer) and 0 <= chosen < data.n_vars:
        # As in the index of get.regions.
        chosen = data.var_names[int(chosen)]
    if isinstance(chosen, str) and not result.has_regions and named_by(pd.Index([chosen]), data.var_names).any():
        chosen = data.var_names[one_probe(chosen, data.var_names)]
    if chosen not in result.tests.index:
        unit = "region" if result.has_regions else "probe"
        raise KeyError(f"There is no {unit} {chosen!r}. A probe is named by its id, and a region by its id and key=.")
    return chosen


def _rows(parts: list[Combined]) -> pd.DataFrame:
    estimate, error, log_p, margin = np.hstack([np.empty((4, 0)), *parts])
    ends = {"ci_low": estimate - margin, "ci_high": estimate + margin}
    return pd.DataFrame({"estimate": estimate, "se": error, **ends, "pvalue": np.exp(log_p)})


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
    ``se``, ``ci_low``, ``ci_high``, ``pvalue``; the same with ``_without``, for the chosen model without that cohort;
    and the cohort's ``weight`` in that model. A cohort's ``se`` gives its p-value, and heterogeneity and random effects
    come from its ``se_sampling``. A region's random effects have the modified test of Hartung and Knapp. ``attrs`` has
    the test's ``name``, ``q``, ``i2`` and ``pvalue_heterogeneity``.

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
    names = pd.DataFrame(data.varm[COHORT_ESTIMATES]).columns
    probes = Result.read(data, tests_key(data))
    result = Result.read(data, key or tests_key(data))
    chosen = _chosen(data, result, test)
    if result.has_regions:
        one = _of_region(data, result, int(chosen), names)
        name = region_text(*result.regions.loc[chosen, COLUMNS])
    else:
        one = _of_probe(data, probes, str(chosen))
        name = str(chosen)

    sampled = one.sampled
    random = _random_effects(probes, of_region=result.has_regions)
    is_random = probes.params.get("model") == "random"
    present = np.flatnonzero(~np.isnan(sampled.estimates[0]))
    errors = one.errors[0, present]
    sampling_errors = sampled.errors[0, present]
    tau2 = Pooled.of(sampled.estimates, sampled.errors, random.between).tau2
    weights = 1 / (sampling_errors**2 + tau2) if is_random else 1 / errors**2

    own = _rows([Combined.normal(sampled.estimates[0, present], errors)])
    own = own.assign(se_sampling=sampling_errors, weight=weights / weights.sum())
    without = _rows([one.combine(random if is_random else None, int(c)) for c in present])
    both = _rows([one.combine(None), one.combine(random)])
    table = pd.concat([own.join(without.add_suffix("_without")), both])
    table = table.set_axis([*names[present], "Fixed effects", "Random effects"])
    differences = heterogeneity(sampled, random.between if is_random else None)
    table.attrs = {"name": name, **{column: float(value[0]) for column, value in differences.items()}}
    return table
