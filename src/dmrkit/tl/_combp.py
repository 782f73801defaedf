"""Regions by combining the p-values of neighbouring probes."""

from typing import Literal

import pandas as pd

from dmrkit._core.container import Data
from dmrkit._core.values import Scale
from dmrkit._design.terms import Names
from dmrkit._inference.tails import Correction
from dmrkit._methods.combp import Combp
from dmrkit._methods.shared.analysis import Seed
from dmrkit._methods.shared.callers import (
    effect_table,
    from_pvalues,
    published_verdict,
    smoothed_verdict,
    span_means,
    store_spans,
)
from dmrkit._utils.checks import as_gap, check_between, check_count
from dmrkit.tl._docs import shared_docs


@shared_docs
def combp(
    data: Data,
    variable: Names | None = None,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    inference: Literal["calibrated", "published"] = "calibrated",
    correction: Correction = "bonferroni",
    q_cutoff: float = 0.05,
    max_gap: int = 750,
    max_lag: int = 750,
    step: int = 50,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "combp",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find regions of small p-values, whatever their directions, with comb-p (Pedersen et al. 2012).

    It starts from least-squares p-values on M-values. On summary statistics from :func:`dmrkit.io.read_sumstats`,
    leave out ``variable``.

    Parameters
    ----------
    {data}
    {design}
    q_cutoff
        The false discovery rate at which a probe's smoothed p-value starts or extends a region: comb-p's ``--seed``.
    max_gap
        The most bases between such probes of one region: ``--dist``.
    max_lag
        How far, in bases, p-values are smoothed: ``--acf-dist``.
    step
        The width of the bins of their autocorrelation.
    {always_perms}
    {source}
    {target}
    {rng}
    {run}

    Returns
    -------
    {regions_written} ``estimate`` is the mean over a region's probes, ``statistic`` their combined z, and
    ``n_significant`` of them are below ``q_cutoff``, the best at ``min_q``. ``uns[key_added]["autocorrelation"]`` has
    the bins used for smoothing.
    """
    run, probes = from_pvalues("combp", locals())
    check_between("q_cutoff", q_cutoff, 0, 1)
    check_count("step", step, 1)
    check_between("max_lag", as_gap("max_lag", max_lag, 1), 1, 1_000_000)
    method = Combp(run.genome.offsets[probes.kept], run.genome.end_offsets[probes.kept], probes.log_p, max_lag, step)
    peaks, n_tests = method.peaks(q_cutoff, as_gap("max_gap", max_gap)), len(probes.t)
    if run.calibrated:
        verdict = smoothed_verdict(run, probes, method.smoother, peaks.spans)
    else:
        verdict = published_verdict(run, peaks.log_p, n_tests, peaks.sidak)
    mean = span_means(peaks.spans)
    tests = effect_table(mean(probes.estimate), mean(probes.delta_beta), peaks.z, verdict)
    tests = tests.assign(min_q=peaks.min_q, n_significant=peaks.n_significant)
    edges, correlation = method.autocorrelation
    bins = pd.DataFrame({"lag_min": edges[:-1], "lag_max": edges[1:], "correlation": correlation})
    return store_spans(run, probes.state, peaks.spans, tests, n_tests=n_tests, autocorrelation=bins)
