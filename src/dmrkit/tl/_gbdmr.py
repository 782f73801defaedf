"""Generalized beta regression on blocks."""

from typing import Literal

import numpy as np
import pandas as pd

from dmrkit._core.container import Data
from dmrkit._core.results import probe_table, status_labels, test_table
from dmrkit._core.values import Scale
from dmrkit._design.terms import Names
from dmrkit._inference.analytic import conclude
from dmrkit._inference.tails import Correction, inflation
from dmrkit._kernels import status
from dmrkit._kernels.runs import run_ids
from dmrkit._methods.gbdmr import Gbdmr
from dmrkit._methods.shared.analysis import Analysis, Seed
from dmrkit._methods.shared.blocks import block_bounds
from dmrkit.tl._docs import shared_docs


@shared_docs
def gbdmr(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    inference: Literal["calibrated", "published"] = "calibrated",
    correction: Correction = "bonferroni",
    blocks: str = "blocks",
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "gbdmr",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Test blocks of correlated CpGs by generalized beta regression (Wu et al. 2024).

    The default test is a calibrated score test; the published one is the likelihood ratio. A sample with missing values
    contributes its observed CpGs.

    Parameters
    ----------
    {data}
    {design}
    blocks
        The key of a result of :func:`segment_blocks`. If there is none under the default key, or if it was made from
        other data, the probes are segmented for this call.
    {n_perms}
    {source}
    {target}
    {rng}
    {run}

    Returns
    -------
    The copy, if asked for. Writes ``varm[key_added]`` (each probe's ``region``, that block's results and ``status``)
    and ``uns[key_added]`` (``params``, ``n_tests``, ``inflation`` and ``regions``). ``regions`` has every block:
    ``estimate`` is the change in the natural log odds of the mean beta, within ``ci_low`` and ``ci_high``, and
    ``kind`` is ``"DMP"`` for one CpG and ``"DMR"`` for several. ``shape``, ``loglik_null``, ``loglik`` and ``status``
    describe the fit.
    """
    run = Analysis("gbdmr", locals())
    if run.values.scale == "linear":
        raise ValueError("gbdmr models beta values, and these data are on the linear scale. Use ewas or rda_region.")
    if not run.calibrated and run.design.comparison != "samples":
        raise ValueError(
            f"gbdmr as published takes samples as independent and cannot honour subject={subject!r}. Use "
            "inference='calibrated'."
        )
    genome, bounds, method = run.genome, block_bounds(run, blocks), Gbdmr(run.inference())
    fits = run.walk(genome.columns, lambda chunk: method.fit(chunk.betas, chunk.bounds), bounds)

    n_tests = int(np.count_nonzero(fits.status == status.OK))
    verdict = conclude(fits.evidence, fits.estimate, correction, n_tests)
    tests = test_table(run.design.terms, fits.estimate, fits.delta_beta, fits.statistic, verdict)
    spans = genome.spans(np.arange(bounds[-1]), bounds)
    regions = pd.concat([spans, tests], axis=1).assign(
        kind=pd.Categorical.from_codes((spans["n_cpgs"] > 1).to_numpy(np.int8), pd.Index(["DMP", "DMR"])),
        shape=fits.shape,
        loglik_null=fits.loglik_null,
        loglik=fits.loglik,
        status=status_labels(fits.status),
    )
    block = run_ids(bounds)
    probes = probe_table(run.adata, regions, genome.columns, block, fits.status[block])
    return run.store(
        probes, regions=regions, n_tests=n_tests, inflation=inflation(verdict.log_p, len(run.design.terms))
    )
