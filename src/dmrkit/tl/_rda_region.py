"""Redundancy analysis of given regions (Ruiz-Arenas and González 2017)."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import Study, prepare
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Params, Scale
from dmrkit._core.source import Source
from dmrkit._core.tables import PValues, result_table
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._inference import tails
from dmrkit._inference.engine import Engine
from dmrkit._inference.linear import least_squares
from dmrkit._inference.null import TIE
from dmrkit._inference.permutations import sample_orders
from dmrkit._inference.scores import Scores, Statistics
from dmrkit._inference.sums import square_sums, strengths
from dmrkit._inference.tails import Correction
from dmrkit._kernels import status
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.runs import run_ids, run_means
from dmrkit._regions.given import Given, GivenLike
from dmrkit._regions.ordination import Rda, RegionFits, SumsOfSquares
from dmrkit._regions.rda_probes import log_p_as_in_ewas, log_p_by_least_squares
from dmrkit._utils.seeds import Seed

_N_TOP_CPGS = 5
_PUBLISHED_PERMUTATIONS = 9999


class _Fits(NamedTuple):
    """The given regions' analyses, and the fits of their probes."""

    regions: RegionFits
    probes: LinearFit


def _fit(study: Study, given: Given, rda: Rda, sums: SumsOfSquares) -> _Fits:
    """Ordinate each region, and fit each of its probes alone."""
    totals = sums.total[given.probe]

    def fit_chunk(chunk: Chunk) -> _Fits:
        regions = rda.fit(chunk.m_values, totals[chunk.span], chunk.bounds)
        probes = least_squares(rda.model, chunk.m_values, chunk.betas_if_any, sandwich=study.calibrated)
        return _Fits(regions, probes)

    return study.map_chunks(given.columns, fit_chunk, given.bounds)


def _calibrated_p_values(study: Study, engine: Engine, given: Given) -> PValues:
    """Test each region's weighted sum of squared z against the permutations."""

    def test(chunk: Chunk) -> Statistics:
        scores = Scores.of(engine, chunk.scores)

        # A probe weighs as much as it varies, as in the pseudo-F. Each region's weights add up to 1, since running
        # sums keep their precision only if all regions have about the same total.
        variation = (scores.residuals**2).sum(axis=1)
        region_totals = np.add.reduceat(variation, chunk.bounds[:-1]).clip(1e-300)
        weights = variation / region_totals[run_ids(chunk.bounds)]
        sums = square_sums(scores, chunk.bounds, weights)

        null = engine.empty_null()
        return Statistics(strengths(sums, engine, null), null)

    observed, null = study.map_chunks(given.columns, test, given.bounds)
    return null.p_values(observed, study.error_rate)


def _published_p_values(study: Study, given: Given, rda: Rda) -> tuple[PValues, Params]:
    """Test each region's pseudo-F by permuting the reduced model's residuals, as vegan does, and say how often."""
    n_perms = study.procedure.n_perms or _PUBLISHED_PERMUTATIONS
    orders = sample_orders(study.model, n_perms, study.procedure.seed).each

    def test(chunk: Chunk) -> Floats:
        return rda.permutation_p_values(chunk.m_values, chunk.bounds, orders)

    p = study.map_chunks(given.columns, test, given.bounds)
    p_values = tails.corrected(np.log(p), study.error_rate, len(p))
    return p_values, {"null": "permutations", "n_arrangements": len(orders)}


def _share_of_genome_reaching(r2: Floats, sizes: Ints, sums: SumsOfSquares, chromosomes: Ints) -> Floats:
    """Return for each region the share of runs of as many usable probes, within a chromosome, that reach its R2."""
    usable = sums.status == status.OK
    running_fitted = np.r_[0.0, sums.fitted[usable].cumsum()]
    running_total = np.r_[0.0, sums.total[usable].cumsum()]
    chromosomes = chromosomes[usable]

    shares = np.empty(len(r2))
    for size in np.unique(sizes):
        fitted = running_fitted[size:] - running_fitted[:-size]
        total = running_total[size:] - running_total[:-size]
        on_one_chromosome = chromosomes[: len(total)] == chromosomes[size - 1 :]
        r2_of_runs = np.sort((fitted / total)[on_one_chromosome])

        # A region that is no run of neighbours can beat them all. It then counts itself, so that no share is zero.
        of_this_size = sizes == size
        n_reaching = len(r2_of_runs) - np.searchsorted(r2_of_runs, TIE * r2[of_this_size])
        shares[of_this_size] = np.maximum(n_reaching, 1) / len(r2_of_runs)
    return shares


def _region_table(
    study: Study, given: Given, rda: Rda, sums: SumsOfSquares, fits: _Fits, p_values: PValues
) -> pd.DataFrame:
    """Return a row for each region that was tested."""
    terms = study.design.terms
    regions = fits.regions
    usable = sums.status == status.OK
    chromosomes = study.places.chromosome.codes.astype(np.int64)

    estimate = run_means(fits.probes.estimate, given.bounds)
    delta_beta = run_means(fits.probes.beta_estimate, given.bounds)
    table = result_table(estimate, delta_beta, regions.pseudo_f, p_values, terms).assign(
        r2=regions.r2,
        r2_adj=regions.r2_adj,
        r2_genome=sums.fitted[usable].sum() / sums.total[usable].sum(),
        pvalue_genome=_share_of_genome_reaching(regions.r2, np.diff(given.bounds), sums, chromosomes),
        df=len(terms),
        df_resid=rda.df_residual,
        total_inertia=regions.total_inertia,
    )
    names = [f"eig{axis + 1}" for axis in range(len(terms))] + ["resid_eig1"]
    return table.join(pd.DataFrame(regions.eigenvalues, columns=names))


def _loadings_table(given: Given, fits: _Fits, probe_log_p: Floats, axes: list[str], n_terms: int) -> pd.DataFrame:
    """Return a row for each probe of each region, ranked by its correlation with the fitted axes."""
    correlations = fits.regions.correlations
    table = given.members
    table[[f"loading_{axis}" for axis in axes]] = fits.regions.loadings
    table[[f"correlation_{axis}" for axis in axes]] = correlations
    table["probe_pvalue"] = np.exp(probe_log_p)
    closeness = pd.Series((correlations[:, :n_terms] ** 2).sum(axis=1))
    table["rank"] = closeness.groupby(given.owner).rank(method="first", ascending=False).astype(np.int64)
    return table


def _ordination(study: Study, given: Given, fits: _Fits, probe_log_p: Floats) -> dict[str, Any]:
    """Return what a biplot is drawn from, as it is stored."""
    n_terms = len(study.design.terms)
    axes = [f"RDA{axis + 1}" for axis in range(n_terms)]
    if n_terms == 1:
        axes.append("PC1")

    def for_all_given(of_tested: Floats) -> Floats:
        filled = np.full((len(given.ids), *of_tested.shape[1:]), np.nan)
        filled[given.tested] = of_tested
        return filled

    # A column with a slash in its name could not be saved.
    samples = study.design.variables.rename(columns=lambda name: name.replace("/", "_")).rename_axis(None)
    return {
        "loadings": _loadings_table(given, fits, probe_log_p, axes, n_terms),
        "scores": for_all_given(fits.regions.scores),
        "arrows": for_all_given(fits.regions.arrows),
        "samples": samples,
        "axes": np.array(axes, dtype=object),
    }


def _top_cpgs(loadings: pd.DataFrame, region_ids: pd.Index) -> pd.Series:
    """Return the ids of each region's best-ranked probes, joined by commas."""
    top = loadings[loadings["rank"] <= _N_TOP_CPGS].sort_values("rank")
    return top.groupby("region")["probe_id"].agg(",".join).reindex(region_ids, fill_value="")


@tool("method", "redundancy analysis (Ruiz-Arenas and González 2017, doi:10.1186/s12859-017-1986-0)")
def rda_region(
    data: Data,
    variable: Names,
    *,
    region: GivenLike,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    contrast: LevelWeights | None = None,
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    correction: Correction | None = None,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "rda",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Test given regions of any size, whatever the directions of their changes (Ruiz-Arenas and González 2017).

    Redundancy analysis regresses a region's M-values on the design and takes the principal components of the fit. By
    default the test is a permutation test of the probes' squared moderated t statistics, weighted by their variances as
    in the pseudo-F, and uses every observed value. The published form is vegan's, on the probes without missing values.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to test, a list of them to test jointly, or a formula such as ``"~ er:age"``.
    region
        A PyRanges; the path of a BED file; 1-based text such as ``"chr17:37,700,000-38,000,000"``, or a list of it;
        or a column of ``var``, such as ``"gene"``, whose every label is a region. Regions may overlap.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    group
        The one level to compare with ``reference``; other levels stay in the model. By default all are tested jointly.
    reference
        The baseline level; by default the first category, or the first in sorted order. ``"rest"`` is all other levels,
        each weighted by its number of samples.
    contrast
        Weights of the variable's levels that sum to 0, such as ``{"b": 0.5, "c": 0.5, "a": -1}``, in place of ``group``
        and ``reference``.
    subject
        The ``obs`` column that marks paired or repeated samples.
    comparison
        ``"within"`` uses only differences within subjects, as a paired test does, and ``"between"`` compares the
        subjects' means. By default all samples are used, with standard errors clustered by subject.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
    n_perms
        The number of permutations: by default 999, and 9,999 with ``inference="published"``. If the design has no more
        distinct permutations than that, each is used once.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Where to store the result.
    rng
        The seed of the random numbers.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores. The result does not depend on it.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes ``varm[key_added]`` (each probe's best ``region``, its results and
    ``status``) and ``uns[key_added]``: ``params``; ``regions``, under their given ids, with ``r2``, ``r2_adj``,
    ``r2_genome``, ``pvalue_genome``, eigenvalues and ``top_cpgs``; ``loadings``, with a row for each probe of each
    region; ``scores`` (regions x ``samples`` x ``axes``) and ``arrows`` (regions x terms x ``axes``).
    ``probe_pvalue`` in ``loadings`` comes from the test of :func:`ewas`, or as published from the ordinary F test.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.rda_region(adata, "group", region=["chr1:1-100,000", "chr5:1-100,000"], covariates=["age"])
    >>> dk.get.regions(adata, "rda")[["Chromosome", "n_cpgs", "r2"]].round(1)
      Chromosome  n_cpgs   r2
    1       chr5      28  0.3
    0       chr1      12  0.0
    """
    source = Source("rda_region", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    study = prepare(source, question, procedure, permutes_as_published=True)
    rda = Rda(study.model)
    given = Given(source, region)

    # All probes are read, since a region's R2 is compared with the genome's. vegan takes no missing values.
    complete_only = not study.calibrated
    sums = study.map_chunks(
        study.places.columns, lambda chunk: rda.sums_of_squares(chunk.m_values, complete_only=complete_only)
    )
    given.keep(sums.status)
    fits = _fit(study, given, rda, sums)

    params: Params = {}
    if study.calibrated:
        engine = study.engine()
        p_values = _calibrated_p_values(study, engine, given)
        usable = study.places.columns[sums.status == status.OK]
        probe_log_p = log_p_as_in_ewas(study, engine, given.columns, usable)
    else:
        p_values, params = _published_p_values(study, given, rda)
        probe_log_p = log_p_by_least_squares(study, given.columns)

    ordination = _ordination(study, given, fits, probe_log_p)
    result = given.result(_region_table(study, given, rda, sums, fits, p_values), **ordination)
    result.regions["top_cpgs"] = _top_cpgs(ordination["loadings"], given.ids)
    return store_tests(study, replace(result, params=result.params | params), output, {"region": region})
