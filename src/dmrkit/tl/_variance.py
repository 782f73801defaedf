"""Tests of differential variability."""

from copy import copy as shallow_copy
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from dmrkit._core.container import Data
from dmrkit._core.values import Chunk, Scale
from dmrkit._design.terms import Names
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Floats
from dmrkit._methods.diff_variance import deviations
from dmrkit._methods.shared.analysis import Analysis, Seed
from dmrkit._methods.shared.moderated import moderated_tests
from dmrkit.tl._docs import shared_docs


def _deviations(run: Analysis, chunk: Chunk, *, blind: bool = False) -> tuple[Floats, Floats | None]:
    """Score single samples whatever the subjects: a pair lies equally far from its own mean, and means vary less."""
    design, single = run.design, shallow_copy(chunk.values)
    model, groups, single.pools = design.independent, design.groups if run.calibrated else None, None
    if blind:
        model, groups = model._replace(columns=model.columns[: -model.n_tested]), np.zeros_like(design.groups)

    def score(values: Floats) -> Floats:
        scores = deviations(model, values, groups)
        return scores if design.pools is None else design.pools.average(scores)

    chunk = replace(chunk, values=single)
    return score(chunk.m_values), None if blind or chunk.betas_if_any is None else score(chunk.betas)


@shared_docs
def diff_variance(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    inference: Literal["calibrated", "published"] = "calibrated",
    correction: Correction = "fdr_bh",
    trend: bool = True,
    robust: bool = True,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "diff_variance",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Test whether each probe's M-values vary more in some samples than in others (DiffVar, Phipson and Oshlack 2014).

    This is the moderated test of :func:`ewas` on absolute residuals, scaled for leverage. As published they are taken
    from the fitted means. The default takes them from each group's median, since skewed probes are false hits
    otherwise.

    Parameters
    ----------
    {data}
    {design}
    trend
        Let the prior variance depend on a probe's mean deviation.
    robust
        Fit the prior so that a few very variable probes do not weaken it, and shrink those less.
    {n_perms}
    {source}
    {target}
    {rng}
    {run}

    Returns
    -------
    The copy, if asked for. Writes the same slots as :func:`ewas`. ``estimate`` is the change in the mean absolute
    deviation of the M-values and ``delta_beta`` that of the betas, so both are positive where ``group`` varies more.
    """
    run = Analysis("diff_variance", locals(), correlated=inference == "published")
    table, summary = moderated_tests(
        run,
        np.arange(run.adata.n_vars),
        partial(_deviations, run),
        trend=trend,
        robust=robust,
        blind=lambda chunk: _deviations(run, chunk, blind=True)[0],
    )
    return run.store(table.set_axis(run.adata.var_names), **summary)
