"""A region's mean or median, taken for one probe (Wang et al. 2012)."""

from functools import partial
from typing import Literal

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.means import m_value_means, predict_missing, summarise
from dmrkit._analysis.moderated import moderated_tests
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import Study, prepare
from dmrkit._analysis.thresholds import Origin
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._inference.single import Rows
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.values import CLIP, m_values
from dmrkit._regions.given import Given, GivenLike
from dmrkit._utils.checks import check_choice
from dmrkit._utils.seeds import Seed

type Summary = Literal["mean", "median"]


def _summaries(study: Study, summary: Summary, chunk: Chunk, *, with_effect: bool) -> Floats:
    """Return regions x samples of mean or median betas."""
    values = chunk.betas
    if study.calibrated:
        values = predict_missing(study.model, values, with_effect=with_effect)
    summaries = summarise(values, chunk.betas, chunk.bounds, median=summary == "median")
    # A prediction can lie outside the range of betas.
    return summaries if study.values.scale == "linear" else summaries.clip(CLIP, 1 - CLIP)


def _permuted_summaries(study: Study, summary: Summary, chunk: Chunk) -> Floats:
    """Return what the calibrated test permutes, in which missing values are predicted under the null hypothesis."""
    if summary == "mean":
        # The M-value of a mean beta would move with the betas' variance. The mean M-value does not.
        return m_value_means(study.model, chunk).values
    medians = _summaries(study, summary, chunk, with_effect=False)
    return medians if study.values.scale == "linear" else m_values(medians)


def _read(study: Study, summary: Summary, chunk: Chunk) -> Rows:
    """Return a row for each region of a chunk."""
    if chunk.reads:
        return m_value_means(study.model, chunk)
    summaries = _summaries(study, summary, chunk, with_effect=True)
    permuted = _permuted_summaries(study, summary, chunk) if study.calibrated else None
    if study.values.scale == "linear":
        return Rows(summaries, stand_in=permuted)
    return Rows(m_values(summaries), summaries, stand_in=permuted)


@tool("method", "IMA's region means (Wang et al. 2012, doi:10.1093/bioinformatics/bts013)")
def region_mean(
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
    min_delta: float | None = None,
    inference: Inference = "calibrated",
    correction: Correction | None = None,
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
    """Test the mean or median beta of each given region like a single probe, as IMA does (Wang et al. 2012).

    The test is that of :func:`ewas`. By default a missing value is predicted from the other samples, so that it
    does not bias a sample's summary. With ``inference="published"``, it is left out.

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
    min_delta
        Test whether the change in beta, ``delta_beta``, is beyond this, up or down. For data that are no betas, it is a
        change in their values, and ``inference="published"`` then gives limma's ``treat``.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
    summary
        ``"mean"`` or ``"median"``: how a region's betas become one value for each sample.
    n_perms
        The number of permutations; by default 999. All probes contribute to the null distribution, so large studies
        need fewer, down to 199: from 20,000 regions on. The published method takes none.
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
    A copy if ``copy=True``, otherwise None. Writes ``varm[key_added]`` (each probe's best ``region``, its results
    and ``status``) and ``uns[key_added]``: ``params``, ``n_tests``, each region's probes in ``members``, and
    ``regions``, with their ``name``. Regions from a table keep its index as their ids; others are numbered from 0. The
    other columns are those of :func:`ewas`, for the M-value of the summary.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.region_mean(adata, "group", region=["chr1:1-25,000", "chr5:22,000-25,000"])  # or region="gene"
    >>> dk.get.regions(adata, "region_mean", alpha=0.01)[["Chromosome", "n_cpgs", "delta_beta"]].round(1)
      Chromosome  n_cpgs  delta_beta
    1       chr5      12         0.1
    """
    check_choice("summary", summary, ("mean", "median"))
    source = Source("region_mean", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    study = prepare(source, question, procedure, consensus_as_published=True, min_delta=min_delta)
    if summary == "median" and study.values.coverage is not None:
        raise ValueError("The median of proportions depends on their depth. With counts, use summary='mean'.")

    given = Given(source, region)
    # IMA takes whatever values a sample has. A probe that a whole group lacks would only dilute the others.
    given.keep_observed(study, None if study.repeats_limma else study.model)
    read = partial(_read, study, summary)
    tests = moderated_tests(study, given.columns, read, given.bounds)
    result = given.tested_result(tests)
    options = {"min_delta": min_delta, "region": region, "summary": summary}
    origin = Origin(summaries=read, engine_z=tests.engine_z)
    return store_tests(study, result, output, options, signed=True, origin=origin)
