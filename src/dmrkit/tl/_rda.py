"""Redundancy analysis of given regions."""

from typing import Literal

import numpy as np
import pandas as pd

from dmrkit._core.analysis import Analysis, Seed
from dmrkit._core.checks import check_count
from dmrkit._core.container import Data, metadata
from dmrkit._core.coordinates import OPEN_END, RegionLike, as_regions
from dmrkit._core.report import listing, logger
from dmrkit._core.results import probe_table, status_labels, test_table
from dmrkit._core.terms import Names
from dmrkit._core.values import Scale
from dmrkit._kernels import status
from dmrkit._kernels.jit import Codes, Ints
from dmrkit._stats.inference import Verdict
from dmrkit._stats.rda import Rda, RegionFits, genome_share
from dmrkit._stats.runs import bounds_of
from dmrkit._stats.tails import Correction, adjust
from dmrkit.tl._docs import shared_docs

_N_TOP = 5


def _find_probes(run: Analysis, given: pd.DataFrame) -> tuple[Ints, Ints]:
    """Return the (region, probe) pairs, or say why there are none."""
    if given.empty:
        raise ValueError("region= holds no regions.")
    region, probe = run.genome.locate(given)
    if not len(probe):
        raise ValueError(
            f"There are no probes in {listing(given['name'])}. {run.genome.describe(metadata(run.adata).get('genome'))}"
        )
    return region, probe


def _loadings(run: Analysis, fits: RegionFits, axes: list[str], region: Ints, probe: Ints) -> pd.DataFrame:
    """Return a row for each probe of each region, ranked by its correlation with the fitted axes."""
    table = pd.DataFrame({"region": region, "probe_id": run.adata.var_names[run.genome.columns[probe]]})
    for name, values in (("loading", fits.loadings), ("correlation", fits.correlations)):
        table[[f"{name}_{axis}" for axis in axes]] = values
    table["probe_pvalue"] = np.exp(fits.probe_log_p)
    closeness = pd.Series((fits.correlations[:, : len(run.design.terms)] ** 2).sum(axis=1))
    table["rank"] = closeness.groupby(region).rank(method="first", ascending=False).astype(np.int64)
    return table


def _best_regions(run: Analysis, regions: pd.DataFrame, region: Ints, probe: Ints, state: Codes) -> pd.DataFrame:
    """Give each probe the result of the most significant region that it was used in."""
    ranking = regions.sort_values(["pvalue", "r2"], ascending=[True, False]).index.to_numpy()
    best = np.full(len(state), len(ranking))
    np.minimum.at(best, probe, np.argsort(ranking)[region])
    return probe_table(run.adata, regions, run.genome.columns, np.append(ranking, -1)[best], state)


@shared_docs
def rda_region(
    data: Data,
    variable: Names,
    *,
    region: RegionLike,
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
    region
        A PyRanges, or one or several regions as 1-based text: ``"chr17:37,700,000-38,000,000"``. They may overlap.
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
    ``uns[key_added]``: ``params``; ``regions``, numbered as given, with ``r2``, ``r2_adj``, ``r2_genome``,
    ``pvalue_genome``, eigenvalues and ``top_cpgs``; ``loadings``, with a row for each probe of each region; ``scores``
    (regions x ``samples`` x ``axes``) and ``arrows`` (regions x terms x ``axes``).
    """
    run = Analysis("rda_region", locals())
    check_count("n_perms", n_perms, 1)
    given, genome, terms = as_regions(region, metadata(run.adata).get("genome")), run.genome, run.design.terms
    run.params["region"] = region if isinstance(region, str) else given["name"]
    owner, probe = _find_probes(run, given)
    method = Rda(run.design.model, run.calibrated)
    sums = run.walk(genome.columns, lambda chunk: method.sums(chunk.m_values))

    usable, state = sums.status == status.OK, np.full(len(genome.columns), status.OUTSIDE, np.int8)
    state[probe] = sums.status[probe]
    if not usable[probe].any():
        raise ValueError(
            f"No probe in {listing(given['name'])} can be tested: {listing(status_labels(state[probe]).unique())}."
        )
    owner, probe = owner[usable[probe]], probe[usable[probe]]
    bounds = bounds_of(np.diff(owner) == 0)
    tested = owner[bounds[:-1]]
    if len(tested) < len(given):
        logger.warning("No result for regions without a usable probe: %s.", listing(given["name"].drop(tested)))
    permutations = run.permutations(n_perms, len(tested))
    fits = run.walk(
        genome.columns[probe],
        lambda chunk: method.fit(
            chunk.m_values, chunk.betas_if_any, sums.total[probe[chunk.span]], chunk.bounds, permutations
        ),
        bounds,
    )

    axes = [f"RDA{axis + 1}" for axis in range(len(terms))] + ["PC1"] * (len(terms) == 1)
    loadings = _loadings(run, fits, axes, owner, probe)
    log_p = np.log(fits.pvalue)
    verdict = Verdict(log_p, adjust(log_p, correction, len(tested)), log_p)
    results = test_table(terms, fits.estimate, fits.delta_beta, fits.statistic, verdict).drop(
        columns=["ci_low", "ci_high"]
    )
    results = results.set_axis(tested).assign(
        pvalue=fits.pvalue,
        r2=fits.r2,
        r2_adj=fits.r2_adj,
        r2_genome=sums.fitted[usable].sum() / sums.total[usable].sum(),
        pvalue_genome=genome_share(sums, genome.chromosome.codes.astype(np.int64), np.diff(bounds), fits.r2),
        df=len(terms),
        df_resid=method.df_residual,
        total_inertia=fits.total_inertia,
        **{f"eig{axis + 1}": fits.eigenvalues[:, axis] for axis in range(len(terms))},
        resid_eig1=fits.eigenvalues[:, -1],
    )
    top = loadings[loadings["rank"] <= _N_TOP].sort_values("rank").groupby("region")["probe_id"].agg(",".join)
    n_cpgs = pd.Series(genome.count_cpgs(probe, bounds), tested).reindex(given.index, fill_value=0)
    regions = given.drop(columns="name").assign(n_cpgs=n_cpgs).join(results)
    regions = regions.assign(name=given["name"], top_cpgs=top.reindex(given.index, fill_value=""))
    # A region given as a whole chromosome ends with that chromosome's last probe.
    last = pd.Series(np.maximum.reduceat(genome.end[probe], bounds[:-1]), index=tested).reindex(
        given.index, fill_value=1
    )
    regions["End"] = regions["End"].mask(regions["End"] == OPEN_END, last)

    scores, arrows = (np.full((len(given), *part.shape[1:]), np.nan) for part in (fits.scores, fits.arrows))
    scores[tested], arrows[tested] = fits.scores, fits.arrows
    samples = run.design.variables.rename(columns=lambda name: name.replace("/", "_")).rename_axis(None)
    entries = {
        "loadings": loadings,
        "scores": scores,
        "arrows": arrows,
        "samples": samples,
        "axes": np.array(axes, dtype=object),
    }
    return run.store(_best_regions(run, regions, owner, probe, state), regions=regions, n_tests=len(tested), **entries)
