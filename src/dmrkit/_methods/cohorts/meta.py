"""Regions across cohorts that cannot share their samples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.arguments import documented
from dmrkit._core.call import Call
from dmrkit._core.container import build_of
from dmrkit._core.results import Result, check_key
from dmrkit._core.tables import result_table, status_labels
from dmrkit._inference import tails
from dmrkit._inference.analytic import with_intervals
from dmrkit._kernels import status
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.meta import Cohorts
from dmrkit._kernels.runs import bounds_from_sizes, bounds_of, span_means
from dmrkit._methods.cohorts import combine as method
from dmrkit._methods.cohorts.matching import Summary, align_cohorts, cohort_tests, open_cohorts
from dmrkit._methods.dmrff import count_tests
from dmrkit._methods.shared.method import Inference, check_inference, span_result
from dmrkit._utils.checks import as_gap, check_between
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._summaries import KEY, probe_tests, without_samples

_LEAST_SHARED = 0.25


def _heterogeneity(combined: method.Combined) -> dict[str, object]:
    return {name: getattr(combined, name) for name in ("q", "i2", "pvalue_heterogeneity")}


@documented
def dmrff_meta(
    summaries: Sequence[Summary] | Mapping[str, Summary],
    *,
    inference: Inference = "calibrated",
    correction: tails.Correction = "bonferroni",
    max_gap: int = 500,
    p_cutoff: float = 0.05,
    key_added: str = "dmrff_meta",
) -> AnnData:
    """Find regions by fixed-effects meta-analysis of cohorts, with dmrff (Suderman et al. 2018).

    Probes are matched by position, and those in every cohort are analysed. A region has at most 20 probes.

    Parameters
    ----------
    summaries
        Results of :func:`dmrff_summary` or their files, for the same contrast. A dict names the cohorts.
    max_gap
        The largest distance, in bases, between neighbouring significant probes of a candidate.
    p_cutoff
        The combined p-value below which a probe can start or extend a candidate.

    Returns
    -------
    A new AnnData without samples. ``varm["ewas"]`` has each probe's combination, and ``varm[key_added]`` and
    ``uns[key_added]`` are as for :func:`dmrff`. Both tables have Cochran's ``q``, its ``pvalue_heterogeneity`` and
    ``i2``; the regions also have each cohort's ``estimate_<name>`` and ``se_<name>``.
    """
    calibrated, cohorts = check_inference(inference, correction), open_cohorts(summaries)
    params = {"correction": correction, "max_gap": max_gap, "p_cutoff": p_cutoff, "key_added": key_added}
    max_gap = as_gap("max_gap", max_gap)
    check_between("p_cutoff", p_cutoff, 1e-100, 1)
    check_key(key_added, reserved=KEY)
    var, rows = align_cohorts(cohorts)
    everywhere, sizes = (rows >= 0).all(axis=0), np.array([one.n_vars for one in cohorts.values()])
    if everywhere.sum() < _LEAST_SHARED * sizes.min():
        raise ValueError(
            f"The cohorts share only {everywhere.sum():,} positions, of {listing(sizes)} probes. Are they on the same "
            "genome build?"
        )
    if not everywhere.all():
        logger.warning("Leaving out %d probes that are not in every cohort.", (~everywhere).sum())
    table = pd.concat(list(map(cohort_tests, cohorts.values())))
    t, precision = table["statistic"].to_numpy(copy=True), (table["sd"] / table["se"]).to_numpy(copy=True)
    z = np.copysign(tails.normal_deviate(-np.log(10) * table["neg_log10_p"].to_numpy()), t)
    correlation: Floats = np.vstack(
        [np.asarray(one.varm["partial_" * calibrated + "correlation"]) for one in cohorts.values()]
    )
    stacked = Cohorts(
        precision, t, z, correlation, np.ascontiguousarray(rows[:, everywhere] + bounds_from_sizes(sizes)[:-1, None])
    )

    probes, first = method.combine_probes(stacked, calibrated=calibrated), next(iter(cohorts.values()))
    delta_beta = np.average(table["delta_beta"].to_numpy()[stacked.shared], 0, precision[stacked.shared] ** 2)
    state = np.where(everywhere, status.OK, status.NOT_SHARED).astype(np.int8)
    log_p = tails.log_chi2_tail(probes.z**2, 1)
    tests = probe_tests(
        probes.estimate, probes.error, probes.estimate / probes.error, log_p, delta_beta, state[everywhere]
    )
    tests = tests.assign(**_heterogeneity(probes)).set_axis(np.flatnonzero(everywhere)).reindex(range(len(var)))
    shared = {"tool": "dmrff_meta", "contrast": Result.read(first, KEY).params["contrast"], "cohorts": list(cohorts)}
    shared["inference"] = inference
    build = next((named for one in cohorts.values() if (named := build_of(one))), None)
    adata = without_samples(var, tests.assign(status=status_labels(state)), build, shared)

    call = Call(adata)
    positions = call.places.offsets[everywhere]
    spans, candidates = method.find_regions(stacked, probes, positions, max_gap, p_cutoff)
    found, estimates, errors = method.combine_regions(stacked, spans, calibrated=calibrated)
    n_tests = count_tests(
        np.diff(bounds_of(np.diff(positions) <= max_gap)), candidates, p_cutoff, calibrated=calibrated
    )
    log_p = tails.log_chi2_tail(found.z**2, 1)
    p_values = with_intervals(
        tails.corrected(log_p, correction, n_tests), found.estimate, tails.Z_CRITICAL * found.error
    )
    regions = result_table(found.estimate, span_means(delta_beta, spans), found.estimate / found.error, p_values)
    regions = regions.assign(se=found.error, **_heterogeneity(found))
    for name, estimate, error in zip(cohorts, estimates.T, errors.T, strict=True):
        regions[f"estimate_{name}"], regions[f"se_{name}"] = estimate, error
    result = span_result(call, state, spans, regions, n_tests=n_tests)
    replace(result, params=shared | params).write(adata, key_added)
    return adata
