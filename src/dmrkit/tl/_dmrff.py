"""Regions by meta-analysis of neighbouring probes."""

from typing import Literal

import numpy as np

from dmrkit._core.container import Data
from dmrkit._core.results import test_table
from dmrkit._core.values import Scale
from dmrkit._design.terms import Names
from dmrkit._inference.analytic import conclude
from dmrkit._inference.tails import Correction
from dmrkit._kernels.runs import bounds_of, consecutive
from dmrkit._methods.dmrff import Dmrff, count_tests
from dmrkit._methods.shared.analysis import Analysis, Seed
from dmrkit._methods.shared.callers import store_spans
from dmrkit._utils.checks import as_gap, check_between
from dmrkit.tl._docs import shared_docs


@shared_docs
def dmrff(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    inference: Literal["calibrated", "published"] = "calibrated",
    correction: Correction = "bonferroni",
    max_gap: int = 500,
    p_cutoff: float = 0.05,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "dmrff",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find runs of probes that change in one direction, with dmrff (Suderman et al. 2018).

    It tests one term: a continuous variable, or one level against another.

    Parameters
    ----------
    {data}
    {design}
    max_gap
        The largest distance, in bases, between neighbouring significant probes of a candidate.
    p_cutoff
        The least-squares p-value below which a probe can start or extend a candidate.
    {n_perms}
    {source}
    {target}
    {rng}
    {run}

    Returns
    -------
    The copy, if asked for. Writes ``varm[key_added]`` (each probe's ``region``, that region's results and ``status``)
    and ``uns[key_added]`` (``params``, ``n_tests`` and ``regions``). ``regions`` has every piece of every candidate:
    ``estimate`` is in standard deviations of the M-values, with ``se``, ``ci_low`` and ``ci_high``, and ``statistic``
    is their ratio z.
    """
    run = Analysis("dmrff", locals())
    check_between("p_cutoff", p_cutoff, 1e-100, 1)
    run.require_one_term()
    genome, offsets = run.genome, run.genome.offsets
    method = Dmrff(run.inference(), as_gap("max_gap", max_gap), p_cutoff)
    clusters = bounds_of(np.diff(offsets) <= method.max_gap)
    found = run.walk(
        genome.columns, lambda chunk: method.call(chunk.m_values, chunk.betas_if_any, offsets[chunk.span]), clusters
    )

    n_tests = count_tests(np.diff(clusters), found.candidate_size, p_cutoff, calibrated=run.calibrated)
    verdict = conclude(found.evidence, found.estimate, correction, n_tests)
    tests = test_table(run.design.terms, found.estimate, found.delta_beta, found.estimate[:, 0] / found.error, verdict)
    spans = consecutive(found.size)
    return store_spans(run, found.status, spans, tests.assign(se=found.error), n_tests=n_tests)
