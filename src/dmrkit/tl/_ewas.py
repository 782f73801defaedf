"""Moderated tests of single probes."""

from dataclasses import replace
from typing import Literal

import numpy as np

from dmrkit._core.analysis import Analysis, Seed
from dmrkit._core.container import Data
from dmrkit._core.results import status_labels, test_table
from dmrkit._core.terms import Names
from dmrkit._core.values import Chunk, Scale
from dmrkit._kernels import status
from dmrkit._kernels.linear import LinearFit
from dmrkit._stats.consensus import consensus, probe_correlations
from dmrkit._stats.inference import Evidence, Prior, conclude, standard_error, statistic
from dmrkit._stats.moderation import fit_prior
from dmrkit._stats.runs import run_means
from dmrkit._stats.tails import Correction, inflation
from dmrkit.tl._docs import shared_docs


@shared_docs
def ewas(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    inference: Literal["calibrated", "published"] = "calibrated",
    correction: Correction = "fdr_bh",
    trend: bool = False,
    robust: bool = False,
    weights: str | None = None,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "ewas",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Test each probe's M-values with limma's moderated t, or its moderated F for several terms (Smyth 2004).

    Each probe uses its observed samples, and needs no coordinates. As published, ``subject`` fits limma's consensus
    correlation.

    Parameters
    ----------
    {data}
    {design}
    trend
        Let the prior variance depend on a probe's mean.
    robust
        Fit the prior so that a few very variable probes do not weaken it, and shrink those less.
    weights
        An ``obs`` column of sample weights, proportional to precision. A weight of 0 drops the sample.
    {n_perms}
    {source}
    {target}
    {rng}
    {run}

    Returns
    -------
    The copy, if asked for. Writes ``uns[key_added]`` (``params``, ``n_tests``, ``inflation``, ``prior_df``) and
    ``varm[key_added]``: ``estimate`` (in M-values) with ``ci_low`` and ``ci_high``, ``delta_beta``, ``statistic``,
    ``pvalue``, ``padj``, ``neg_log10_p``, the unmoderated ``se_ols``, and ``status``.
    """
    run = Analysis("ewas", locals(), correlated=inference == "published")
    columns, test, k = np.arange(run.adata.n_vars), run.inference(), len(run.design.terms)
    if run.design.comparison == "correlated samples":
        correlation = consensus(run.walk(columns, lambda chunk: probe_correlations(run.design.model, chunk.m_values)))
        test = replace(test, model=test.model._replace(correlation=correlation))
        run.params["correlation"] = correlation

    fit = run.walk(columns, lambda chunk: test.fit(chunk.m_values, chunk.betas_if_any))
    level = (
        run.walk(columns, lambda chunk: run_means(chunk.m_values.T, np.array([0, len(run.design.variables)]))[0])
        if trend
        else None
    )
    # limma counts constant probes, and many of them would wreck the prior.
    prior_df = np.where(fit.status == status.CONSTANT, 0, fit.df) if run.calibrated else fit.df
    prior = fit_prior(fit.ss_residual, prior_df, level, robust=robust)

    def weigh(chunk: Chunk) -> Evidence:
        part, part_prior = (
            LinearFit._make(field[chunk.span] for field in fit),
            Prior._make(field[chunk.span] for field in prior),
        )
        evidence = test.weigh(part, part_prior)
        return evidence if test.permutations is None else test.permute(evidence, [chunk.m_values], part_prior)

    n_tests = int(np.count_nonzero(fit.status == status.OK))
    verdict = conclude(run.walk(columns, weigh), fit.estimate, correction, n_tests)
    table = test_table(run.design.terms, fit.estimate, fit.companion, statistic(fit, prior), verdict)
    table["se_ols"] = standard_error(fit) if k == 1 else np.nan
    table["status"] = status_labels(fit.status)
    summary = {"n_tests": n_tests, "inflation": inflation(verdict.log_p, k), "prior_df": float(prior.df.max())}
    return run.store(table.set_axis(run.adata.var_names), **summary)
