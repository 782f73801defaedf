"""Regions by meta-analysis of neighbouring probes."""

from typing import Literal

import numpy as np
import pandas as pd

from dmrkit._core.analysis import Analysis, Seed
from dmrkit._core.checks import check_between, check_count
from dmrkit._core.container import Data
from dmrkit._core.coordinates import CHROMOSOME_SPACING
from dmrkit._core.results import probe_table, test_table
from dmrkit._core.terms import Names
from dmrkit._core.values import Scale
from dmrkit._kernels import status
from dmrkit._stats.dmrff import Dmrff, implicit_tests
from dmrkit._stats.inference import conclude
from dmrkit._stats.runs import bounds_from_sizes, bounds_of, run_ids
from dmrkit._stats.tails import Correction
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
    check_count("max_gap", max_gap, 0)
    check_between("p_cutoff", p_cutoff, 1e-100, 1)
    if len(run.design.terms) > 1:
        raise ValueError(
            f"dmrff tests one term, but this is a joint test of {run.design.contrast}. Pick a contrast with group= and "
            "reference=, or use gbdmr, ewas or rda_region."
        )
    genome, offsets = run.genome, run.genome.offsets
    method = Dmrff(run.inference(), min(int(max_gap), CHROMOSOME_SPACING // 2), p_cutoff)
    clusters = bounds_of(np.diff(offsets) <= method.max_gap)
    found = run.walk(
        genome.columns, lambda chunk: method.call(chunk.m_values, chunk.betas_if_any, offsets[chunk.span]), clusters
    )

    n_tests = len(offsets) + int(found.n_tests.sum())
    if run.calibrated:
        n_tests = max(n_tests, implicit_tests(np.diff(clusters), p_cutoff))
    verdict = conclude(found.evidence, found.estimate, correction, n_tests)
    tests = test_table(run.design.terms, found.estimate, found.delta_beta, found.estimate[:, 0] / found.error, verdict)
    members, bounds = np.flatnonzero(found.status == status.OK), bounds_from_sizes(found.size)
    regions = pd.concat([genome.spans(members, bounds), tests], axis=1).assign(se=found.error)
    region = np.full(len(offsets), -1)
    region[members] = run_ids(bounds)
    return run.store(
        probe_table(run.adata, regions, genome.columns, region, found.status), regions=regions, n_tests=n_tests
    )
