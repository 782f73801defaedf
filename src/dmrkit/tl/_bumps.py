"""Regions by bump hunting, among probes and among clusters of open-sea probes."""

from typing import Literal

import numpy as np

from dmrkit._core.container import Data
from dmrkit._core.values import Chunk, Scale
from dmrkit._design.terms import Names
from dmrkit._inference.resampling import Strengths
from dmrkit._inference.tails import Correction
from dmrkit._kernels import status
from dmrkit._kernels.jit import Bools, Floats
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.runs import bounds_from_sizes, bounds_of
from dmrkit._kernels.spans import Spans
from dmrkit._methods.blockfinder import Clusters, collapse
from dmrkit._methods.bumphunter import MIN_SMOOTHED, BumpHunter, Bumps, pick_cutoff
from dmrkit._methods.region_mean import level_means
from dmrkit._methods.shared.analysis import Analysis, Seed
from dmrkit._methods.shared.callers import (
    effect_table,
    fit_probes,
    permutation_verdict,
    span_means,
    store_spans,
    usable,
)
from dmrkit._utils.checks import as_gap, check_between, check_choice
from dmrkit._utils.text import listing
from dmrkit.tl._docs import shared_docs


def _hunt(run: Analysis, fit: LinearFit, units: Clusters, max_gap: int, span: int | None) -> Data | None:
    """Hunt among ``units`` of the usable probes, each one probe or the mean of several, and store the bumps."""
    cutoff, bootstrap = run.params["cutoff"], run.params["resampling"] == "bootstrap"
    check_choice("resampling", run.params["resampling"], ("permutation", "bootstrap"))
    if cutoff is not None:
        check_between("cutoff", cutoff, 1e-8, np.inf if run.values.scale == "linear" else 1)
    if bootstrap and (run.calibrated or len(run.design.model.subjects)):
        raise ValueError(
            "resampling='bootstrap' is for inference='published' and independent samples. The default permutes "
            "residuals, which allows for covariates and subjects."
        )
    sizes, middle = np.diff(units.bounds), units.middle
    if span is not None:
        counts = np.diff(bounds_of(np.diff(middle) <= max_gap))
        smoothed = np.repeat(counts >= MIN_SMOOTHED, counts)
        fit.status[usable(run, fit.status)[np.repeat(~smoothed, sizes)]] = status.ISOLATED
        sizes, middle = sizes[smoothed], middle[smoothed]
    kept, bounds = usable(run, fit.status), bounds_from_sizes(sizes)
    groups, columns = bounds_of(np.diff(middle) <= max_gap), run.genome.columns[kept]
    method = BumpHunter(run.deviates(), run.calibrated, bootstrap, max_gap, span)

    def rows(chunk: Chunk) -> tuple[Floats, Floats]:
        first, last = groups[chunk.runs.start], groups[chunk.runs.stop]
        single = last - first == len(chunk.columns)
        return chunk.betas if single else level_means(
            run.design.model, chunk.betas, bounds[first : last + 1] - bounds[first]
        ), middle[first:last]

    def call(chunk: Chunk) -> Bumps:
        bumps, shift = method.call(*rows(chunk), cutoff), groups[chunk.runs.start]
        return bumps._replace(first=bumps.first + shift, last=bumps.last + shift)

    if cutoff is None and not run.calibrated:
        cutoff = pick_cutoff(run.walk(columns, lambda chunk: method.null_coefficients(*rows(chunk)), bounds[groups]))
    bumps = run.walk(columns, call, bounds[groups])
    # As published, a p-value is the share of null bumps that are as large.
    n_tests = len(middle) if run.calibrated else max(round(bumps.null.histogram.sum() / len(bumps.null.best)), 1)
    verdict = permutation_verdict(run, Strengths(bumps.strength, bumps.null), max(n_tests, len(bumps.total)))
    spans, area = Spans(np.zeros_like(bumps.first), bounds[bumps.first], bounds[bumps.last]), np.abs(bumps.total)
    tests = effect_table(
        bumps.total / (bumps.last - bumps.first),
        span_means(spans)(fit.companion[kept, 0]),
        np.copysign(bumps.strength, bumps.total) if run.calibrated else area,
        verdict,
    )
    return store_spans(run, fit.status, spans, tests.assign(area=area), n_tests=n_tests, cutoff=cutoff or np.nan)


@shared_docs
def bumphunter(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    inference: Literal["calibrated", "published"] = "calibrated",
    correction: Correction = "bonferroni",
    cutoff: float | None = None,
    max_gap: int = 500,
    smooth: bool = False,
    span: int = 1000,
    resampling: Literal["permutation", "bootstrap"] = "permutation",
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "bumphunter",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find runs of probes whose betas change by more than a cutoff, with bumphunter (Jaffe et al. 2012).

    Parameters
    ----------
    {data}
    {design}
    cutoff
        The size of coefficient, on the beta scale, from which a probe is part of a bump. By default it is what 1% of
        the null coefficients exceed: each probe's own or, as published, those of the whole genome.
    max_gap
        The largest distance, in bases, between neighbouring probes of a cluster.
    smooth
        Smooth the coefficients by local quadratic regression, which leaves out clusters of fewer than seven probes.
    span
        How far smoothing reaches to each side, in bases.
    resampling
        ``"bootstrap"`` draws the full model's residuals with replacement, as bumphunter advises with covariates. It
        needs ``inference="published"``; the default's permutations allow for covariates.
    {always_perms}
    {source}
    {target}
    {rng}
    {run}

    Returns
    -------
    {regions_written} ``estimate`` is a bump's mean coefficient and ``area`` the size of their sum. ``statistic`` is
    that area or, by default, its z. ``uns[key_added]["cutoff"]`` is the cutoff, if all probes have the same.
    """
    run = Analysis("bumphunter", locals())
    fit = fit_probes(run, on_betas=True)
    positions = run.genome.offsets[usable(run, fit.status)]
    units = Clusters(np.arange(len(positions) + 1), positions.astype(float))
    return _hunt(run, fit, units, as_gap("max_gap", max_gap), as_gap("span", span, 1) if smooth else None)


def _open_sea(run: Analysis, column: str) -> Bools:
    """Say which of the probes with coordinates are in the open sea."""
    if column not in run.adata.var:
        raise KeyError(
            f"blockfinder uses open-sea probes, but var has no column {column!r}. Add a manifest with "
            "pp.add_coordinates, or name a boolean column with open_sea=. An array's name gives islands, if its "
            "annotation can be downloaded."
        )
    labels = run.adata.var[column].astype("str").str.replace(r"[\W_]", "", regex=True).str.lower()
    chosen = labels.isin(["opensea", "true"]).to_numpy()[run.genome.columns]
    if not chosen.any():
        raise ValueError(
            f"No probe is 'OpenSea' or True in var[{column!r}], which has {listing(run.adata.var[column].unique())}."
        )
    return chosen


@shared_docs
def blockfinder(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    inference: Literal["calibrated", "published"] = "calibrated",
    correction: Correction = "bonferroni",
    cutoff: float | None = None,
    span: int = 250_000,
    max_gap: int = 500,
    max_width: int = 1500,
    open_sea: str = "island_relation",
    resampling: Literal["permutation", "bootstrap"] = "permutation",
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "blockfinder",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find blocks of hundreds of kilobases in which open-sea methylation changes, as minfi does (Aryee et al. 2014).

    Close open-sea probes are averaged into clusters, whose coefficients are smoothed and searched for bumps.

    Parameters
    ----------
    {data}
    {design}
    cutoff
        The size of coefficient, on the beta scale, from which a cluster is part of a block. By default it is what 1% of
        the null coefficients exceed: each cluster's own or, as published, those of the whole genome.
    span
        How far smoothing reaches to each side, and the largest gap in a block, in bases. Stretches with fewer than
        seven clusters are left out.
    max_gap
        The largest distance between neighbouring probes of a cluster.
    max_width
        The largest width of a cluster.
    open_sea
        The ``var`` column that is ``"OpenSea"`` or ``True`` for the probes to use.
    resampling
        ``"bootstrap"`` draws the full model's residuals with replacement, as bumphunter advises with covariates. It
        needs ``inference="published"``; the default's permutations allow for covariates.
    {always_perms}
    {source}
    {target}
    {rng}
    {run}

    Returns
    -------
    {regions_written} The columns are those of :func:`bumphunter`, and ``n_cpgs`` counts open-sea CpGs.
    """
    run = Analysis("blockfinder", locals())
    chosen, fit = _open_sea(run, open_sea), fit_probes(run, on_betas=True)
    fit.status[~chosen] = status.NOT_OPEN_SEA
    units = collapse(
        run.genome.offsets[usable(run, fit.status)], as_gap("max_gap", max_gap), as_gap("max_width", max_width, 1)
    )
    span = as_gap("span", span, 1)
    return _hunt(run, fit, units, span, span)
