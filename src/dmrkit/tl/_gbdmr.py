"""gbdmr: generalized beta regression on blocks of correlated CpGs. ``_kernels/gbeta.py`` states the likelihood."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.means import m_value_means
from dmrkit._analysis.moderated import overview
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import Study, prepare
from dmrkit._analysis.thresholds import Origin
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.source import Source
from dmrkit._core.tables import PValues, probe_table, result_table, status_labels
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._inference import tails
from dmrkit._inference.engine import Engine
from dmrkit._inference.intervals import with_intervals
from dmrkit._inference.linear import fitted_slopes, least_squares, statistic
from dmrkit._inference.moderation import fit_prior
from dmrkit._inference.single import Tested, row_tests
from dmrkit._inference.tails import Correction
from dmrkit._kernels import status
from dmrkit._kernels.basis import Model
from dmrkit._kernels.gbeta import BlockFits, fit_blocks
from dmrkit._kernels.jit import Codes, Floats
from dmrkit._kernels.runs import run_ids, run_means
from dmrkit._regions.blocks import Blocks, stored_or_new_blocks
from dmrkit._regions.tables import constant_within
from dmrkit._utils.seeds import Seed

# An M-value is a logit to base 2, and the model's coefficients are natural logits.
_LOGIT_PER_M = np.log(2)


class _Predictors(NamedTuple):
    """The design in the form that the kernel takes."""

    rows: Floats
    """Terms x samples, centred, orthogonal and of unit variance, with the tested terms last."""
    to_terms: Floats
    """The matrix that takes the coefficients of the tested rows to those of the design's own terms."""


class _Fits(NamedTuple):
    """The regressions of some blocks, with a row for each."""

    estimate: Floats
    delta_beta: Floats
    variance: Floats
    """The variance of the last estimate, according to the model."""
    shape: Floats
    loglik_null: Floats
    loglik: Floats
    status: Codes
    mean_test: Tested | None
    """The calibrated test of the block's mean M-value. None as published."""


def _orthogonal_predictors(model: Model) -> _Predictors:
    """Orthogonalise the design. The intercept drops out, since each CpG has its own."""
    k = model.n_tested
    columns = model.columns - model.columns.mean(axis=1, keepdims=True)
    nuisance = columns[:-k]
    tested = columns[-k:]
    if model.correlation == 1:
        # With each subject's means as covariates, the coefficients describe change within subjects.
        subject_means = np.repeat(run_means(columns.T, model.subjects), np.diff(model.subjects), axis=0).T
        lengths = np.linalg.norm(columns, axis=1, keepdims=True).clip(1e-100)
        nuisance = np.vstack([nuisance, subject_means / lengths])

    # The covariates may be aliased, so they are replaced by a basis of their span.
    basis, singular_values, _ = linalg.svd(nuisance.T, full_matrices=False)
    basis = basis[:, singular_values > 1e-8]

    # With X = Q R, the coefficients g of sqrt(n) Q are sqrt(n) R^-1 g for X.
    q, r = linalg.qr(np.hstack([basis, tested.T]), mode="economic")
    root_n = np.sqrt(len(q))
    return _Predictors(np.ascontiguousarray(q.T * root_n), root_n * np.linalg.inv(r[-k:, -k:]).T)


def _maximum_likelihood(predictors: _Predictors, chunk: Chunk) -> BlockFits:
    """Fit the model to each block of a chunk, without the tested terms and with them."""
    n_blocks = len(chunk.bounds) - 1
    n_tested = len(predictors.to_terms)
    fits = BlockFits(
        coefficients=np.full((n_blocks, n_tested), np.nan),
        last_variance=np.full(n_blocks, np.nan),
        shape=np.full(n_blocks, np.nan),
        loglik_null=np.full(n_blocks, np.nan),
        loglik=np.full(n_blocks, np.nan),
        status=np.zeros(n_blocks, np.int8),
    )
    # The model has no room for the zeros and ones of counts, which their M-values do not have.
    betas = chunk.values.to_betas(chunk.m_values) if chunk.reads else chunk.betas
    fit_blocks(betas, chunk.bounds, predictors.rows, n_tested, fits)
    return fits


def _fit_chunk(model: Model, predictors: _Predictors, engine: Engine | None, chunk: Chunk) -> _Fits:
    """Fit the blocks of a chunk and, given an engine, test their mean M-values."""
    fits = _maximum_likelihood(predictors, chunk)
    estimate = fits.coefficients @ predictors.to_terms
    variance = fits.last_variance * predictors.to_terms[-1, -1] ** 2
    delta_beta = run_means(fitted_slopes(model, chunk.linear_betas), chunk.bounds)

    means = m_value_means(model, chunk)
    mean_test = None if engine is None else row_tests(engine, model, means)
    linear = least_squares(model, means.values) if mean_test is None else mean_test.fit

    # A design that cannot be estimated on a block's samples is the cause of whatever the fit then reported.
    design_failed = (linear.status != status.OK) & (fits.status != status.CONSTANT)
    state = np.where(design_failed, linear.status, fits.status)

    if mean_test is not None:
        # The test of the mean needs no beta fit. Without noise, that fit's shape grows without bound, and its
        # coefficient tends to the shift of the logits.
        noiseless = (state == status.PERFECT_FIT) & (linear.status == status.OK)
        estimate[noiseless] = _LOGIT_PER_M * linear.estimate[noiseless]
        state[noiseless] = status.OK
        mean_test.statistics.observed[state != status.OK] = np.nan

    for column in (estimate, delta_beta, variance, fits.shape, fits.loglik_null, fits.loglik):
        column[state != status.OK] = np.nan
    return _Fits(estimate, delta_beta, variance, fits.shape, fits.loglik_null, fits.loglik, state, mean_test)


def _likelihood_ratio_test(study: Study, fits: _Fits) -> tuple[Floats, PValues]:
    """Return the published statistic, and its p-value as a chi-squared with a degree of freedom for each term."""
    chi2 = 2 * np.maximum(fits.loglik - fits.loglik_null, 0)
    log_p = tails.log_chi2_tail(chi2, len(study.design.terms))
    n_tests = int(np.count_nonzero(fits.status == status.OK))
    p_values = tails.corrected(log_p, study.error_rate, n_tests)
    wald_margin = tails.Z_CRITICAL * np.sqrt(fits.variance)
    return chi2, with_intervals(p_values, fits.estimate[:, -1], wald_margin)


def _test_of_means(study: Study, fits: _Fits, mean_test: Tested) -> tuple[Floats, PValues]:
    """Return the moderated t or F of each block's mean M-value, and its p-value from the permutations."""
    prior = fit_prior(mean_test.fit, calibrated=True)
    moderated = np.where(fits.status == status.OK, statistic(mean_test.fit, prior), np.nan)
    p_values = mean_test.p_values(study.error_rate)
    return moderated, with_intervals(p_values, fits.estimate[:, -1], _LOGIT_PER_M * mean_test.margin)


def _result(study: Study, blocks: Blocks, fits: _Fits, statistics: Floats, p_values: PValues) -> Result:
    """Return the tables of all blocks and probes."""
    terms = study.design.terms
    kept = blocks.kept
    regions = study.places.spans(kept, blocks.bounds)
    regions = regions.join(result_table(fits.estimate, fits.delta_beta, statistics, p_values, terms))
    has_several = (regions["n_cpgs"] > 1).to_numpy(np.int8)
    regions = regions.assign(
        kind=pd.Categorical.from_codes(has_several, pd.Index(["DMP", "DMR"])),
        shape=fits.shape,
        loglik_null=fits.loglik_null,
        loglik=fits.loglik,
        status=status_labels(fits.status),
    )

    # A probe in a block has the status of that block's fit.
    state = blocks.state.copy()
    state[kept] = fits.status[run_ids(blocks.bounds)]
    probes = probe_table(study.adata, regions, study.places.columns, blocks.ids, state)

    constant = constant_within(study.source, blocks.state, kept[blocks.bounds[:-1]], kept[blocks.bounds[1:] - 1])
    return Result(probes, regions, overview(p_values, len(terms)), constant=constant)


@tool("method", "gbdmr (Wu et al. 2024, doi:10.1186/s12859-024-05711-y)", settings=["rho", "max_gap"])
def gbdmr(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    contrast: LevelWeights | None = None,
    subject: str | None = None,
    comparison: Level | None = None,
    min_delta: float | None = None,
    inference: Inference = "calibrated",
    correction: Correction | None = None,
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

    The published test is the likelihood ratio. The model shifts the logits of all CpGs in a block by the same amount,
    and by default that shift is tested by the moderated t of their mean. A sample with missing values contributes its
    observed CpGs.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to test, a list of them to test jointly, or a formula such as ``"~ er:age"``.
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
        The ``obs`` column that marks paired or repeated samples. The published method does not allow for them.
    comparison
        ``"within"`` uses only differences within subjects, as a paired test does, and ``"between"`` compares the
        subjects' means. By default all samples are used, with standard errors clustered by subject. The published
        method takes neither.
    min_delta
        Test whether a block's mean change in beta, ``delta_beta``, is beyond this, up or down. For data that are no
        betas, it is a mean change in their values. The blocks and their estimates stay as they are.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
    blocks
        The key of a result of :func:`segment_blocks`. If it was made from other data, the probes are segmented again.
        If there is none under the default key, they are segmented on the samples of this design.
    n_perms
        The number of permutations; by default 999. All blocks contribute to the null distribution, so large studies
        need fewer, down to 199: from 20,000 blocks on. The published method takes none.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"`` or ``"m"``; by default as recorded in ``uns["dmrkit"]``, else betas.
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
    A copy if ``copy=True``, otherwise None. Writes ``varm[key_added]`` (each probe's ``region``, that block's results
    and ``status``) and ``uns[key_added]`` (``params``, ``n_tests``, ``inflation`` and ``regions``). ``regions`` has
    every block: ``estimate`` is the change in the natural log odds of the mean beta, with the confidence interval
    ``ci_low`` to ``ci_high``, and ``kind`` is ``"DMP"`` for one CpG and ``"DMR"`` for several. ``shape``,
    ``loglik_null``, ``loglik`` and ``status`` describe the fit.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.gbdmr(adata, "group", covariates=["age", "sex"])
    >>> hits = dk.get.regions(adata, "gbdmr", alpha=0.05)
    >>> hits[["Chromosome", "Start", "n_cpgs"]].sort_values(["Chromosome", "Start"], ignore_index=True)
      Chromosome   Start  n_cpgs
    0       chr4  497600       6
    1       chr4  508095       5
    2       chr5   22781      12
    """
    source = Source("gbdmr", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    study = prepare(source, question, procedure, min_delta=min_delta)
    if study.values.scale == "linear":
        raise ValueError("gbdmr models beta values, and these data are on the linear scale. Use ewas or rda_region.")
    study.require_independent_if_published()

    segments, segment_params = stored_or_new_blocks(study, blocks)
    engine = study.engine(len(segments.bounds) - 1) if study.calibrated else None
    fit_chunk = partial(_fit_chunk, study.model, _orthogonal_predictors(study.model), engine)
    fits = study.map_chunks(study.places.columns[segments.kept], fit_chunk, segments.bounds)

    if fits.mean_test is None:
        statistics, p_values = _likelihood_ratio_test(study, fits)
    else:
        statistics, p_values = _test_of_means(study, fits, fits.mean_test)
    result = _result(study, segments, fits, statistics, p_values)
    options = {"min_delta": min_delta, "blocks": blocks, **segment_params}
    origin = Origin(engine_z=None if fits.mean_test is None else fits.mean_test.statistics.observed)
    return store_tests(study, result, output, options, unit="logit", signed=study.calibrated, origin=origin)
