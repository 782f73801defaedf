"""Redundancy analysis of given regions."""

from typing import Literal

import numpy as np
import pandas as pd

from dmrkit._core.container import Data
from dmrkit._core.results import test_table
from dmrkit._core.values import Scale
from dmrkit._design.terms import Names
from dmrkit._inference.analytic import Verdict
from dmrkit._inference.tails import Correction, adjust
from dmrkit._kernels import status
from dmrkit._methods.shared.analysis import Analysis, Seed
from dmrkit._methods.shared.given import Given, GivenLike
from dmrkit._methods.shared.ordination import Rda, RegionFits, genome_share
from dmrkit._utils.checks import check_count
from dmrkit.tl._docs import shared_docs

_N_TOP = 5


def _loadings(given: Given, fits: RegionFits, axes: list[str], n_terms: int) -> pd.DataFrame:
    """Return a row for each probe of each region, ranked by its correlation with the fitted axes."""
    table = given.members
    for name, values in (("loading", fits.loadings), ("correlation", fits.correlations)):
        table[[f"{name}_{axis}" for axis in axes]] = values
    table["probe_pvalue"] = np.exp(fits.probe_log_p)
    closeness = pd.Series((fits.correlations[:, :n_terms] ** 2).sum(axis=1))
    table["rank"] = closeness.groupby(given.owner).rank(method="first", ascending=False).astype(np.int64)
    return table


@shared_docs
def rda_region(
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
    n_perms: int = 9999,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "rda",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Test given regions of any size, whatever the directions of their changes (Ruiz-Arenas and González 2017).

    Redundancy analysis regresses a region's M-values on the design and takes the principal components of the fit. The
    default permutes a studentised pseudo-F and uses every observed value; the published form is vegan's, on the probes
    without missing values.

    Parameters
    ----------
    {data}
    {given}
    {design}
    n_perms
        The number of permutations; if the design has no more arrangements than that, each is used once.
    {source}
    {target}
    {rng}
    {run}

    Returns
    -------
    The copy, if asked for. Writes ``varm[key_added]`` (each probe's best ``region``, its results and ``status``) and
    ``uns[key_added]``: ``params``; ``regions``, under their given ids, with ``r2``, ``r2_adj``, ``r2_genome``,
    ``pvalue_genome``, eigenvalues and ``top_cpgs``; ``loadings``, with a row for each probe of each region; ``scores``
    (regions x ``samples`` x ``axes``) and ``arrows`` (regions x terms x ``axes``).
    """
    run = Analysis("rda_region", locals())
    check_count("n_perms", n_perms, 1)
    given, genome, terms = Given(run, region), run.genome, run.design.terms
    method = Rda(run.design.model, run.calibrated)
    sums = run.walk(genome.columns, lambda chunk: method.sums(chunk.m_values))
    given.keep(sums.status)
    usable, tested, totals = sums.status == status.OK, given.tested, sums.total[given.probe]
    permutations = run.permutations(n_perms, len(tested))
    fits = run.walk(
        given.columns,
        lambda chunk: method.fit(chunk.m_values, chunk.betas_if_any, totals[chunk.span], chunk.bounds, permutations),
        given.bounds,
    )

    axes = [f"RDA{axis + 1}" for axis in range(len(terms))] + ["PC1"] * (len(terms) == 1)
    loadings = _loadings(given, fits, axes, len(terms))
    log_p = np.log(fits.pvalue)
    verdict = Verdict(log_p, adjust(log_p, correction, len(tested)), log_p)
    results = test_table(terms, fits.estimate, fits.delta_beta, fits.statistic, verdict).drop(
        columns=["ci_low", "ci_high"]
    )
    results = results.assign(
        pvalue=fits.pvalue,
        r2=fits.r2,
        r2_adj=fits.r2_adj,
        r2_genome=sums.fitted[usable].sum() / sums.total[usable].sum(),
        pvalue_genome=genome_share(sums, genome.chromosome.codes.astype(np.int64), np.diff(given.bounds), fits.r2),
        df=len(terms),
        df_resid=method.df_residual,
        total_inertia=fits.total_inertia,
        **{f"eig{axis + 1}": fits.eigenvalues[:, axis] for axis in range(len(terms))},
        resid_eig1=fits.eigenvalues[:, -1],
    )
    top = loadings[loadings["rank"] <= _N_TOP].sort_values("rank").groupby("region")["probe_id"].agg(",".join)
    regions = given.regions(results).assign(top_cpgs=top.reindex(given.ids, fill_value="").array)

    scores, arrows = (np.full((len(regions), *part.shape[1:]), np.nan) for part in (fits.scores, fits.arrows))
    scores[tested], arrows[tested] = fits.scores, fits.arrows
    samples = run.design.variables.rename(columns=lambda name: name.replace("/", "_")).rename_axis(None)
    entries = {
        "loadings": loadings,
        "scores": scores,
        "arrows": arrows,
        "samples": samples,
        "axes": np.array(axes, dtype=object),
    }
    return given.store(regions, **entries)
