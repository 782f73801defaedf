"""Regions by segmentation."""

from typing import Literal

import numpy as np

from dmrkit._core.container import Data
from dmrkit._core.values import Scale
from dmrkit._design.terms import Names
from dmrkit._inference.analytic import standard_error, statistic
from dmrkit._inference.tails import Correction, log_f_tail
from dmrkit._kernels import status
from dmrkit._kernels.basis import DF
from dmrkit._kernels.runs import bounds_of, consecutive
from dmrkit._methods.seqlm import Seqlm
from dmrkit._methods.shared.analysis import Analysis, Seed
from dmrkit._methods.shared.callers import (
    effect_table,
    fit_probes,
    permutation_verdict,
    published_verdict,
    store_spans,
    usable,
)
from dmrkit._utils.checks import as_gap, check_count
from dmrkit.tl._docs import shared_docs


@shared_docs
def seqlm(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    inference: Literal["calibrated", "published"] = "calibrated",
    correction: Correction = "bonferroni",
    max_gap: int = 1000,
    max_cpgs: int = 50,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "seqlm",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Cut the genome into segments whose betas change alike, and test each, with seqlm (Kolde et al. 2016).

    As published, probes with missing values are left out.

    Parameters
    ----------
    {data}
    {design}
    max_gap
        The largest distance, in bases, between neighbouring probes of a segment.
    max_cpgs
        The most probes of a segment.
    {always_perms}
    {source}
    {target}
    {rng}
    {run}

    Returns
    -------
    {regions_written} ``regions`` has every segment, with the ``estimate``, ``se`` and t ``statistic`` of its mean beta.
    """
    run = Analysis("seqlm", locals())
    run.refuse_permutations()
    check_count("max_cpgs", max_cpgs, 1)
    fit, deviates = fit_probes(run, on_betas=True), run.deviates()
    # A constant probe cannot be tested alone, but it can be part of a segment.
    state = np.where(fit.status == status.CONSTANT, status.OK, fit.status).astype(np.int8)
    if not run.calibrated:
        state[fit.df < deviates.basis.counts[DF]] = status.INCOMPLETE
    kept = usable(run, state)
    clusters = bounds_of(np.diff(run.genome.offsets[kept]) <= as_gap("max_gap", max_gap))
    method = Seqlm(deviates, run.calibrated, max_cpgs, int(np.diff(clusters).max()))
    size, means, strengths = run.walk(
        run.genome.columns[kept], lambda chunk: method.call(chunk.betas, chunk.bounds), clusters
    )

    t, tested = statistic(means), means.status == status.OK
    if strengths is None:
        verdict = published_verdict(run, log_f_tail(t[tested] ** 2, 1, means.df[tested]), len(size))
    else:
        verdict = permutation_verdict(run, strengths._replace(observed=strengths.observed[tested]), len(size))
    state[kept] = np.repeat(means.status, size)
    estimate = means.estimate[tested, 0]
    delta_beta = np.full(len(estimate), np.nan) if run.values.scale == "linear" else estimate
    tests = effect_table(estimate, delta_beta, t[tested], verdict).assign(se=standard_error(means)[tested])
    return store_spans(run, state, consecutive(size[tested]), tests, n_tests=len(size))
