"""Regions across cohorts that cannot share their samples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._analysis.registry import tool
from dmrkit._core.call import Call
from dmrkit._core.container import build_of
from dmrkit._core.results import Result, check_key
from dmrkit._core.tables import result_table, status_labels
from dmrkit._inference import tails
from dmrkit._inference.analytic import with_intervals
from dmrkit._inference.pooling import Pooled
from dmrkit._kernels import status
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.meta import Cohorts
from dmrkit._kernels.runs import bounds_from_sizes, bounds_of, span_means
from dmrkit._methods.shared.method import Inference, check_inference, span_result
from dmrkit._utils.checks import as_gap, check_between
from dmrkit._utils.log import logger
from dmrkit._utils.text import found_among, listing
from dmrkit.io._summaries import KEY, keep_cohorts, probe_tests, without_samples
from dmrkit.tl._cohorts import combine as method
from dmrkit.tl._cohorts.agreement import check_factors, check_stated, check_units
from dmrkit.tl._cohorts.effects import Effects, stated
from dmrkit.tl._cohorts.independence import check_distinct
from dmrkit.tl._cohorts.matching import Summary, align_cohorts, open_cohorts
from dmrkit.tl._dmrff import count_tests

_LEAST_SHARED = 0.25


def _stack(table: pd.DataFrame, correlation: Floats, rows: Ints, sizes: Ints) -> Cohorts:
    """Lay out the cohorts' probes, for the analysed ones at ``rows`` of each."""
    t, precision = table["statistic"].to_numpy(copy=True), (table["sd"] / table["se"]).to_numpy(copy=True)
    z = np.copysign(tails.normal_deviate(-np.log(10) * table["neg_log10_p"].to_numpy()), t)
    stops = np.ascontiguousarray(np.maximum.accumulate(rows, axis=1) + 1 + bounds_from_sizes(sizes)[:-1, None])
    return Cohorts(precision, t, z, correlation, stops - (rows >= 0), stops)


def _columns(combined: method.Combined) -> dict[str, Floats]:
    return {"se": combined.pooled.error, **combined.pooled.heterogeneity}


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

    Parameters
    ----------
    summaries
        Results of :func:`dmrff_summary` or their files, for the same contrast. A dict names the cohorts.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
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
    ``i2``; the regions also have each cohort's ``estimate_<name>`` and ``se_<name>``. Estimates are changes in
    M-values, averaged over a region, or, with ``inference="published"``, in SDs of the M-values.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> north, south = adata[:30].copy(), adata[30:].copy()  # two cohorts
    >>> summaries = [dk.tl.dmrff_summary(cohort, "group") for cohort in (north, south)]
    >>> meta = dk.tl.dmrff_meta(summaries)
    >>> len(dk.get.regions(meta, "dmrff_meta", alpha=0.05, min_cpgs=2))
    3
    """
    calibrated, cohorts = check_inference(inference, correction), open_cohorts(summaries)
    params = {"correction": correction, "max_gap": max_gap, "p_cutoff": p_cutoff, "key_added": key_added}
    max_gap = as_gap("max_gap", max_gap)
    check_between("p_cutoff", p_cutoff, 1e-100, 1)
    check_key(key_added, reserved=KEY)
    var, rows = align_cohorts(cohorts)
    everywhere, sizes = (rows >= 0).all(axis=0), np.array([one.n_vars for one in cohorts.values()])
    shared_with_any = ((rows >= 0) & ((rows >= 0).sum(axis=0) > 1)).sum(axis=1).min()
    if (n_shared := shared_with_any if calibrated else everywhere.sum()) < _LEAST_SHARED * sizes.min():
        raise ValueError(
            f"The cohorts share only {n_shared:,} positions, of {listing(sizes)} probes. Are they on the same "
            "genome build?"
        )
    analysed, names = everywhere | calibrated, list(cohorts)
    if not analysed.all():
        logger.warning("Leaving out %d probes that are not in every cohort.", (~analysed).sum())
    results, factors = {name: Result.read(one, KEY) for name, one in cohorts.items()}, check_factors(rescale, names)
    factor = np.repeat([factors.get(name, 1.0) for name in names], sizes)
    table = pd.concat([result.probes for result in results.values()], ignore_index=True)
    table[["delta_beta", "se", "statistic"]] *= np.c_[factor, np.abs(factor), np.sign(factor)]
    rescaled = [Effects.of(result).rescaled(factors.get(name, 1.0)) for name, result in results.items()]
    effects, errors, t = np.hstack([(own.estimate, own.error, own.t) for own in rescaled])
    correlation: Floats = np.vstack(
        [np.asarray(one.varm["partial_" * calibrated + "correlation"]) for one in cohorts.values()]
    )
    stacked = _stack(table, correlation, rows[:, analysed], sizes)
    each = method.per_cohort(stacked, effects), method.per_cohort(stacked, errors)
    check_stated(said := {name: stated(result) for name, result in results.items()})
    check_distinct(names, method.per_cohort(stacked, t).T)
    check_units(said, *each, np.array([result.params["n_samples"] for result in results.values()]), factors)

    probes = method.combine_probes(stacked, calibrated=calibrated)
    shown = method.Combined(Pooled.of(*each), probes.z, *each) if calibrated else probes
    delta_beta = Pooled.of(method.per_cohort(stacked, table["delta_beta"].to_numpy()), shown.errors).estimate
    state = np.where(analysed, status.OK, status.NOT_SHARED).astype(np.int8)
    log_p = tails.log_chi2_tail(probes.z**2, 1)
    tests = probe_tests(shown.pooled.estimate, shown.pooled.error, probes.pooled.z, log_p, delta_beta, state[analysed])
    tests = tests.assign(**_columns(shown)).set_axis(np.flatnonzero(analysed)).reindex(range(len(var)))
    shared = {"tool": "dmrff_meta", **said[names[0]], "cohorts": names, "inference": inference}
    shared |= {} if calibrated else {"effect": "sd"}
    build = next((named for one in cohorts.values() if (named := build_of(one))), None)
    adata = without_samples(var, tests.assign(status=status_labels(state)), build, shared)
    kept = np.where(analysed, np.cumsum(analysed) - 1, -1)
    keep_cohorts(adata, names, *(np.vstack([part, np.full(len(names), np.nan)])[kept] for part in shown[2:]))

    call = Call(adata)
    positions = call.places.offsets[analysed]
    spans, candidates = method.find_regions(stacked, probes, positions, max_gap, p_cutoff)
    tested = found = method.combine_regions(stacked, spans, calibrated=calibrated)
    if calibrated:
        df = np.repeat([result.params["n_samples"] - 2 for result in results.values()], sizes)
        means = method.mean_effects(stacked, shown, errors, df, spans)
        found = method.Combined(Pooled.of(*means), tested.z, *means)
    clusters, (estimate, error, *_) = np.diff(bounds_of(np.diff(positions) <= max_gap)), found.pooled
    n_tests, log_p = (
        count_tests(clusters, candidates, p_cutoff, calibrated=calibrated),
        tails.log_chi2_tail(found.z**2, 1),
    )
    p_values = with_intervals(tails.corrected(log_p, correction, n_tests), estimate, tails.Z_CRITICAL * error)
    regions = result_table(estimate, span_means(delta_beta, spans), tested.pooled.z, p_values).assign(**_columns(found))
    for name, own, own_error in zip(names, found.estimates.T, found.errors.T, strict=True):
        regions[f"estimate_{name}"], regions[f"se_{name}"] = own, own_error
    result = span_result(call, state, spans, regions, n_tests=n_tests)
    replace(result, params=shared | params).write(adata, key_added)
    logger.info("dmrff_meta: %d cohorts: %s.", len(names), found_among(regions["padj"], "regions", correction))
    return adata
