"""Regions across cohorts that cannot share their samples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._analysis.arguments import Inference, check_inference
from dmrkit._analysis.registry import tool
from dmrkit._core.container import build_of
from dmrkit._core.params import Params
from dmrkit._core.results import Result, check_key
from dmrkit._core.source import Source
from dmrkit._core.tables import log_p_of, result_table, status_labels
from dmrkit._inference import tails
from dmrkit._inference.heterogeneity import Sampled, heterogeneity
from dmrkit._inference.intervals import with_intervals
from dmrkit._inference.pooling import Pooled
from dmrkit._kernels import status
from dmrkit._kernels.jit import Bools, Codes, Floats, Ints
from dmrkit._kernels.meta import Cohorts
from dmrkit._kernels.runs import bounds_from_sizes, bounds_of, span_means
from dmrkit._kernels.spans import Spans
from dmrkit._regions.subruns import count_tests
from dmrkit._regions.tables import span_result
from dmrkit._utils.checks import as_gap, check_between, check_choice
from dmrkit._utils.log import logger
from dmrkit._utils.text import found_at_both_rates
from dmrkit.io._summaries import KEY, keep_cohorts, probe_tests, without_samples
from dmrkit.tl._cohorts.agreement import check_factors, check_stated, check_units
from dmrkit.tl._cohorts.combine import (
    Estimates,
    Tests,
    combine_probes,
    combine_regions,
    find_regions,
    mean_effects,
    per_cohort,
)
from dmrkit.tl._cohorts.effects import Effects, stated
from dmrkit.tl._cohorts.independence import check_distinct
from dmrkit.tl._cohorts.matching import Summary, align_cohorts, analysed_probes, open_cohorts


class _Stacked(NamedTuple):
    """The probes of all cohorts, one cohort after another, with their effects rescaled."""

    cohorts: Cohorts
    """What the tests are made from."""
    estimate: Floats
    error: Floats
    """The standard error with which the estimate gives the cohort's calibrated p-value."""
    sampling_error: Floats
    sampling_df: Floats
    delta_beta: Floats
    df: Ints
    """The degrees of freedom of a correlation in the probe's cohort."""


def _stack(summaries: dict[str, AnnData], factors: Mapping[str, float], rows: Ints, *, calibrated: bool) -> _Stacked:
    """Lay out the cohorts' probes. ``rows`` is cohorts x the analysed probes: where each has them, or -1."""
    results = [Result.read(one, KEY) for one in summaries.values()]
    cohort_factors = [factors.get(name, 1.0) for name in summaries]
    sizes = np.array([len(result.probes) for result in results])
    table = pd.concat([result.probes for result in results], ignore_index=True)
    factor = np.repeat(cohort_factors, sizes)

    t = np.sign(factor) * table["statistic"].to_numpy()
    precision = table["sd"].to_numpy() / (np.abs(factor) * table["se"].to_numpy())
    calibrated_z = np.copysign(tails.normal_deviate(log_p_of(table)), t)
    # The probes' tests are correlated as their residuals are. dmrff takes the correlations of their values.
    kind = "partial_correlation" if calibrated else "correlation"
    correlation: Floats = np.vstack([np.asarray(one.varm[kind]) for one in summaries.values()])

    # A run up to an analysed probe stops after the last probe, at or before it, that the cohort has.
    offsets = bounds_from_sizes(sizes)[:-1, None]
    stops = np.ascontiguousarray(offsets + np.maximum.accumulate(rows, axis=1) + 1)
    starts = np.where(rows >= 0, stops - 1, stops)

    effects = [Effects.of(result).rescaled(own) for result, own in zip(results, cohort_factors, strict=True)]
    return _Stacked(
        Cohorts(precision, t, calibrated_z, correlation, np.ascontiguousarray(starts), stops),
        estimate=np.concatenate([own.estimate for own in effects]),
        error=np.concatenate([own.error for own in effects]),
        sampling_error=np.concatenate([own.sampling_error for own in effects]),
        sampling_df=np.concatenate([own.sampling_df for own in effects]),
        delta_beta=factor * table["delta_beta"].to_numpy(),
        df=np.repeat([result.params["n_samples"] - 2 for result in results], sizes),
    )


def _check_agreement(
    summaries: dict[str, AnnData], t: Floats, effects: Estimates, factors: Mapping[str, float]
) -> Params:
    """Raise unless the cohorts are distinct and estimate the same thing, and return what that is."""
    results = {name: Result.read(one, KEY) for name, one in summaries.items()}
    said = {name: stated(result) for name, result in results.items()}
    n_samples = np.array([result.params["n_samples"] for result in results.values()])
    check_stated(said)
    check_distinct(list(summaries), t.T)
    check_units(said, effects.estimates, effects.errors, n_samples, factors)
    return next(iter(said.values()))


def _sampled_probes(stacked: _Stacked, estimates: Floats) -> Sampled:
    """Return the analysed probes' changes in M-values, with their sampling errors."""
    cohorts = stacked.cohorts
    return Sampled(estimates, per_cohort(cohorts, stacked.sampling_error), per_cohort(cohorts, stacked.sampling_df))


def _sampled_regions(stacked: _Stacked, probes: Estimates, spans: Spans) -> Sampled:
    """Return the regions' mean changes in M-values, with their sampling errors."""
    means = mean_effects(stacked.cohorts, probes, stacked.sampling_error, stacked.df, spans)
    return Sampled(means.estimates, means.errors, span_means(per_cohort(stacked.cohorts, stacked.sampling_df), spans))


def _probe_table(tests: Tests, effects: Estimates, sampled: Sampled, delta_beta: Floats, state: Codes) -> pd.DataFrame:
    """Return a row for each probe of any cohort, of which those whose ``state`` is OK were analysed."""
    analysed = np.flatnonzero(state == status.OK)
    pooled = effects.pooled
    table = probe_tests(pooled.estimate, pooled.error, tests.statistic, tests.log_p, delta_beta, state[analysed])
    table = table.assign(**heterogeneity(sampled)).set_axis(analysed).reindex(range(len(state)))
    return table.assign(status=status_labels(state))


def _for_all_probes(values: Floats, analysed: Bools) -> Floats:
    """Return the analysed probes x cohorts with a row of NaN for each other probe."""
    every = np.full((len(analysed), values.shape[1]), np.nan)
    every[analysed] = values
    return every


def _region_table(
    tests: Tests, effects: Estimates, delta_beta: Floats, correction: tails.Correction, n_tests: int
) -> pd.DataFrame:
    """Return the regions' tests."""
    pooled = effects.pooled
    p_values = tails.corrected(tests.log_p, correction, n_tests)
    p_values = with_intervals(p_values, pooled.estimate, tails.Z_CRITICAL * pooled.error)
    return result_table(pooled.estimate, delta_beta, tests.statistic, p_values).assign(se=pooled.error)


def _cohort_columns(effects: Estimates, sampled: Sampled, names: list[str]) -> dict[str, Floats]:
    """Return the regions' heterogeneity, and each cohort's effect."""
    columns = heterogeneity(sampled)
    for c, name in enumerate(names):
        columns[f"estimate_{name}"] = effects.estimates[:, c]
        columns[f"se_{name}"] = effects.errors[:, c]
        columns[f"se_sampling_{name}"] = sampled.errors[:, c]
    return columns


@tool("other", "dmrff's meta-analysis (Suderman et al. 2018, doi:10.1101/508556)", settings=["max_gap", "p_cutoff"])
def dmrff_meta(
    summaries: Sequence[Summary] | Mapping[str, Summary],
    *,
    inference: Inference = "calibrated",
    correction: tails.Correction = "bonferroni",
    max_gap: int = 500,
    p_cutoff: float = 0.05,
    rescale: Mapping[str, float] | None = None,
    key_added: str = "dmrff_meta",
) -> AnnData:
    """Find regions by fixed-effects meta-analysis of cohorts, with dmrff (Suderman et al. 2018).

    Probes are matched by position. By default all are analysed; with ``inference="published"``, only those that every
    cohort has. A region has at most 20 probes of each cohort. The cohorts' units and contrasts are checked as by
    :func:`meta`, and so is that none is given twice.

    Summaries have no samples, so there is nothing to permute, and the p-values are not made as those of :func:`dmrff`
    are. By default each cohort's calibrated p-values of single probes are turned into z-scores, which are combined with
    dmrff's weights and referred to the normal distribution. A p-value is never smaller than that of the region's
    ``statistic``. It is corrected for every run of close probes that the search could have chosen.

    Parameters
    ----------
    summaries
        Results of :func:`dmrff_summary` or their files, for the same contrast. A dict names the cohorts.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``.
    max_gap
        The largest distance, in bases, between neighbouring significant probes of a candidate.
    p_cutoff
        The combined p-value below which a probe can start or extend a candidate.
    rescale
        A factor for a cohort's effects, as for :func:`meta`.
    key_added
        Where to store the result.

    Returns
    -------
    A new AnnData without samples. ``varm["ewas"]`` has each probe's meta-analysis, and ``varm[key_added]`` and
    ``uns[key_added]`` are as for :func:`dmrff`. Both tables have Cochran's ``q``, its ``pvalue_heterogeneity`` and
    ``i2``; the regions also have each cohort's ``estimate_<name>``, ``se_<name>``, and the ``se_sampling_<name>`` that
    ``q`` is from. Estimates are changes in M-values, averaged over a region, or, with ``inference="published"``, in SDs
    of the M-values.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> north, south = adata[:30].copy(), adata[30:].copy()  # two cohorts
    >>> summaries = [dk.tl.dmrff_summary(cohort, "group") for cohort in (north, south)]
    >>> meta = dk.tl.dmrff_meta(summaries)
    >>> len(dk.get.regions(meta, "dmrff_meta", alpha=0.05, min_cpgs=2))
    3
    """
    calibrated = check_inference(inference)
    check_choice("correction", correction, ("bonferroni", "fdr_bh"))
    gap = as_gap("max_gap", max_gap)
    check_between("p_cutoff", p_cutoff, 1e-100, 1)
    check_key(key_added, reserved=KEY)

    # Match the cohorts' probes, and check that they can be combined.
    opened = open_cohorts(summaries)
    names = list(opened)
    factors = check_factors(rescale, names)
    var, rows = align_cohorts(opened)
    analysed = analysed_probes(rows, calibrated=calibrated)
    stacked = _stack(opened, factors, rows[:, analysed], calibrated=calibrated)
    cohorts = stacked.cohorts
    in_m_values = Estimates.of(per_cohort(cohorts, stacked.estimate), per_cohort(cohorts, stacked.error))
    params: Params = {"tool": "dmrff_meta", "cohorts": names, "inference": inference}
    params |= _check_agreement(opened, per_cohort(cohorts, cohorts.t), in_m_values, factors)
    if not calibrated:
        params["effect"] = "sd"

    # Single probes.
    probes = combine_probes(cohorts, calibrated=calibrated)
    probe_effects = in_m_values if calibrated else probes.in_sds
    sampled = _sampled_probes(stacked, in_m_values.estimates) if calibrated else probe_effects.as_sampled
    delta_beta = Pooled.of(per_cohort(cohorts, stacked.delta_beta), probe_effects.errors).estimate
    state = np.where(analysed, status.OK, status.NOT_SHARED).astype(np.int8)
    build = next(filter(None, map(build_of, opened.values())), None)
    adata = without_samples(var, _probe_table(probes, probe_effects, sampled, delta_beta, state), build, params)
    every_probe = Sampled(*(_for_all_probes(matrix, analysed) for matrix in sampled))
    keep_cohorts(adata, names, every_probe, _for_all_probes(probe_effects.errors, analysed))

    # Regions.
    source = Source("dmrff_meta", adata)
    positions = source.places.offsets[analysed]
    spans, candidate_sizes = find_regions(cohorts, probes.statistic, positions, gap, p_cutoff)
    regions = combine_regions(cohorts, spans, calibrated=calibrated)
    effects = mean_effects(cohorts, in_m_values, stacked.error, stacked.df, spans) if calibrated else regions.in_sds
    sampled = _sampled_regions(stacked, in_m_values, spans) if calibrated else effects.as_sampled
    cluster_sizes = np.diff(bounds_of(np.diff(positions) <= gap))
    n_tests = count_tests(cluster_sizes, candidate_sizes, p_cutoff, calibrated=calibrated)
    table = _region_table(regions, effects, span_means(delta_beta, spans), correction, n_tests)
    table = table.assign(**_cohort_columns(effects, sampled, names))

    options: Params = {"correction": correction, "max_gap": max_gap, "p_cutoff": p_cutoff, "key_added": key_added}
    result = span_result(source, state, spans, table, n_tests=n_tests)
    replace(result, params=params | options).write(adata, key_added)
    logger.info("dmrff_meta: %d cohorts: %s.", len(names), found_at_both_rates(table, "regions", correction))
    return adata
