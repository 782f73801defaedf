"""Tests of regions that are given beforehand."""

from typing import Literal

import numpy as np

from dmrkit._core.container import Data
from dmrkit._core.values import Chunk, Scale
from dmrkit._design.terms import Names
from dmrkit._inference.tails import Correction, log_chi2_tail
from dmrkit._kernels import status
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.runs import run_means
from dmrkit._kernels.values import m_values
from dmrkit._methods import globalp as method
from dmrkit._methods.region_mean import predict_missing, summarise
from dmrkit._methods.shared.analysis import Analysis, Seed
from dmrkit._methods.shared.callers import effect_table, fit_probes, permutation_verdict, published_verdict
from dmrkit._methods.shared.given import Given, GivenLike
from dmrkit._methods.shared.moderated import moderated_tests
from dmrkit._utils.checks import check_choice
from dmrkit.tl._docs import shared_docs


@shared_docs
def globalp(
    data: Data,
    variable: Names,
    *,
    region: GivenLike,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    inference: Literal["calibrated", "published"] = "calibrated",
    correction: Correction = "bonferroni",
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "globalp",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Test given regions for any change, by their probes' z against their correlation: GlobalP (Lent et al. 2018).

    Directions in which a region's probes are collinear are left out, so ``df`` can be below ``n_cpgs``.

    Parameters
    ----------
    {data}
    {given}
    {design}
    {always_perms}
    {source}
    {target}
    {rng}
    {run}

    Returns
    -------
    {given_written} ``statistic`` is chi-squared on ``df`` degrees of freedom, and ``estimate`` the mean over the
    probes.
    """
    run = Analysis("globalp", locals())
    run.refuse_permutations()
    given, fit, deviates = Given(run, region), fit_probes(run), run.deviates()
    given.keep(fit.status)
    chi2, df, strengths = run.walk(
        given.columns,
        lambda chunk: method.globalp(deviates, chunk.m_values, chunk.bounds, calibrated=run.calibrated),
        given.bounds,
    )
    if strengths is None:
        verdict = published_verdict(run, log_chi2_tail(chi2, df.astype(float)), len(df))
    else:
        verdict = permutation_verdict(run, strengths, len(df))
    estimate, delta_beta = (run_means(part[given.probe, 0], given.bounds) for part in (fit.estimate, fit.companion))
    tests = effect_table(estimate, delta_beta, chi2, verdict).assign(df=df)
    return given.store(given.regions(tests), members=given.members)


@shared_docs
def region_mean(
    data: Data,
    variable: Names,
    *,
    region: GivenLike,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    inference: Literal["calibrated", "published"] = "calibrated",
    correction: Correction = "bonferroni",
    summary: Literal["mean", "median"] = "mean",
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "region_mean",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Test the mean or median beta of given regions as :func:`ewas` tests a probe, as IMA does (Wang et al. 2012).

    By default a missing value is predicted from the covariates, so that gaps do not move a sample's summary. As
    published it is left out.

    Parameters
    ----------
    {data}
    {given}
    {design}
    summary
        How a region's betas become one value for each sample.
    {n_perms}
    {source}
    {target}
    {rng}
    {run}

    Returns
    -------
    {given_written} The other columns are those of :func:`ewas`, for the M-value of the summary.
    """
    run = Analysis("region_mean", locals(), correlated=inference == "published")
    check_choice("summary", summary, ("mean", "median"))
    given = Given(run, region)
    empty = run.walk(run.genome.columns, lambda chunk: np.isnan(chunk.betas).all(axis=1))
    given.keep(np.where(empty, status.TOO_FEW, status.OK).astype(np.int8))

    def scores(chunk: Chunk) -> tuple[Floats, Floats | None]:
        values = chunk.betas
        if run.calibrated and np.isnan(values).any():
            values = run.values.to_betas(predict_missing(run.design.model, chunk.m_values))
        values = summarise(values, chunk.betas, chunk.bounds, median=summary == "median")
        return (values, None) if run.values.scale == "linear" else (m_values(values), values)

    tests, described = moderated_tests(run, given.columns, scores, given.bounds)
    return given.store(given.regions(tests), members=given.members, **described)
