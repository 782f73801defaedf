"""Moderated tests of single probes."""

from typing import Literal

import numpy as np

from dmrkit._core.container import Data
from dmrkit._core.values import Scale
from dmrkit._design.terms import Names
from dmrkit._inference.tails import Correction
from dmrkit._methods.shared.analysis import Analysis, Seed
from dmrkit._methods.shared.moderated import moderated_tests, probe_scores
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
    table, summary = moderated_tests(run, np.arange(run.adata.n_vars), probe_scores, trend=trend, robust=robust)
    return run.store(table.set_axis(run.adata.var_names), **summary)
