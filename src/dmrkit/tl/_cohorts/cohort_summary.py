"""The table of probes that a consortium's plan asks of a cohort."""

from functools import partial
from os import PathLike
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.levels import group_members
from dmrkit._analysis.study import Study, prepare
from dmrkit._core.container import Data, build_of, placed_var
from dmrkit._core.group_means import sample_betas
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.source import Source
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._genome.coordinates import COLUMNS
from dmrkit._inference import tails
from dmrkit._inference.calibrate import enough_permutations
from dmrkit._inference.engine import Engine
from dmrkit._inference.intervals import agreeing_errors
from dmrkit._inference.linear import least_squares, with_finite_t
from dmrkit._inference.read_effects import ProbeEffects, own_effects
from dmrkit._inference.scores import Scores, Statistics
from dmrkit._kernels import status
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.linear import LinearFit
from dmrkit._utils.checks import check_choice
from dmrkit._utils.log import logger
from dmrkit.io._summaries import KEY, check_table_path, probe_tests, without_samples, write_table
from dmrkit.tl._cohorts.disclosure import Groups, Verdict, shared_params, without_genotypes
from dmrkit.tl._cohorts.sampling import robust_columns, robust_errors


class _Moments(NamedTuple):
    """The betas' descriptive statistics, each as probes x (all samples, then each level of the variable)."""

    n: Floats
    mean: Floats
    sd: Floats


class _Described(NamedTuple):
    """What one pass over the data finds for each probe."""

    fit: LinearFit
    effects: ProbeEffects
    moments: _Moments
    statistics: Statistics | None
    """The observed and the permuted statistics, if the p-values are calibrated."""
    verdict: Verdict
    robust: Floats


def _moments(chunk: Chunk, members: Floats) -> _Moments:
    """Describe a chunk's betas in the groups of ``members``, which is samples x groups of 0 and 1."""
    betas, depth = sample_betas(chunk)
    seen = ~np.isnan(betas)
    # Deviations from one of the probe's own values keep the sum of squares of a constant probe at exactly 0.
    origin = np.nan_to_num(np.fmax.reduce(betas, axis=1, keepdims=True))
    deviations = np.where(seen, betas - origin, 0.0)
    n = seen @ members
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = deviations @ members / n
        sum_of_squares = (deviations**2 @ members - n * mean**2).clip(0)
        sd = np.sqrt(sum_of_squares / np.where(n > 1, n - 1, np.nan))
        if depth is not None:
            # As in every table of counts, and as the effect has it, a mean is that of the reads.
            reads = np.where(seen, depth, 0.0)
            mean = deviations * reads @ members / (reads @ members)
    return _Moments(n, origin + mean, sd)


def _describe(
    study: Study, engine: Engine | None, groups: Groups, members: Floats, chunk: Chunk, *, on_betas: bool
) -> _Described:
    """Fit, test and describe the probes of a chunk, and say what may be shared of each."""
    values = chunk.linear_betas if on_betas else chunk.m_values
    fit = with_finite_t(least_squares(study.model, values, chunk.betas_if_any), chunk.sds)
    effects = own_effects(study.model, chunk, fit, on_betas=on_betas)
    statistics = None if engine is None else Scores.of(engine, chunk.scores).test_each()
    verdict = groups.judge(chunk, fit.df)
    robust = robust_errors(study.model, chunk, values, effects.error, verdict)
    return _Described(fit, effects, _moments(chunk, members), statistics, verdict, robust)


def _tests(described: _Described) -> tuple[pd.DataFrame, float]:
    """Return the table of the tests that may be shared, and the inflation factor of least squares."""
    fit, effects, _, statistics, verdict, robust = described
    state = fit.status
    state[~verdict.test] = status.TOO_FEW
    if statistics is not None:
        state[(state == status.OK) & np.isnan(statistics.observed)] = status.NOT_ESTIMABLE
    estimate = np.where(state == status.OK, effects.estimate[:, 0], np.nan)
    delta_beta = np.where(verdict.test, effects.delta_beta[:, 0], np.nan)

    # The t test of least squares, as in R's lm.
    ols_error = np.where(state == status.OK, effects.error, np.nan)
    ols_log_p = tails.log_f_tail((estimate / ols_error) ** 2, 1, fit.df)

    if statistics is None:
        error = ols_error
        log_p = ols_log_p
        margin = tails.t_critical(fit.df.clip(1)) * error
    else:
        # A meta-analysis takes estimate / error for a z, so the error is scaled until that gives the calibrated p.
        calibrated_log_p = statistics.null.p_values(statistics.observed, "fdr_bh").log_p
        error = agreeing_errors(estimate, ols_error, calibrated_log_p)
        log_p = tails.log_chi2_tail((estimate / error) ** 2, 1)
        margin = tails.Z_CRITICAL * error

    tests = probe_tests(estimate, error, estimate / error, log_p, delta_beta, state)
    tests = tests.assign(ci_low=estimate - margin, ci_high=estimate + margin, se_ols=ols_error)
    if statistics is not None:
        tests = tests.assign(**robust_columns(robust, estimate))
    return tests, tails.inflation(ols_log_p, 1)


def _withhold(moments: _Moments, verdict: Verdict) -> None:
    """Blank the means and SDs that may not be shared."""
    moments.mean[~verdict.test] = np.nan
    moments.mean[~verdict.unadjusted, 1:] = np.nan
    moments.sd[~verdict.unadjusted] = np.nan

    n_withheld = np.sum(~verdict.test)
    if n_withheld:
        logger.info("%d probes have values for too few people, and are shared without results.", n_withheld)
    n_bare = np.sum(verdict.test & ~verdict.unadjusted)
    if n_bare:
        logger.info("%d probes are shared without SDs or levels' means, which would show people's values.", n_bare)


def _descriptive_columns(moments: _Moments, levels: pd.Index, scale: Scale) -> dict[str, np.ndarray]:
    """Return the columns of ``n``, the mean and the SD: for all samples, and then for each level."""
    unit = "" if scale == "linear" else "_beta"
    suffixes = ["", *(f"_{level}" for level in levels)]
    columns: dict[str, np.ndarray] = {}
    for j, suffix in enumerate(suffixes):
        columns[f"n{suffix}"] = moments.n[:, j].astype(np.int64)
        columns[f"mean{unit}{suffix}"] = moments.mean[:, j]
        columns[f"sd{unit}{suffix}"] = moments.sd[:, j]
    return columns


def cohort_summary(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    contrast: LevelWeights | None = None,
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    effect: Literal["beta", "m"] = "beta",
    path: str | PathLike[str] | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    n_jobs: int | None = None,
) -> AnnData:
    """Make the table that a cohort sends to a consortium, or to :func:`meta`. It holds no data on single samples.

    No number rests on fewer than five people. It is an error if a level that is compared is smaller, and a probe at
    which it is smaller has no result. Where any other level of the variable or of a covariate is smaller, the SDs and
    the levels' means are missing. Probes that measure genotypes are left out.

    Effects are those of least squares, and for counts those of the reads. By default each standard error is scaled so
    that ``estimate / se`` gives the calibrated p-value. Any meta-analysis program that combines such tables then
    controls its error rate. At a strong hit that is more than the sampling error, so :func:`meta` judges heterogeneity
    by ``se_robust``, which allows for unequal variances and is withheld with the SDs. For counts, a mean is that of the
    reads, and an SD that of the samples.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to test, or a formula with one tested term, such as ``"~ er:age"``.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    group
        The level to compare with ``reference``, if there are more than two. Other levels stay in the model.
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
        ``"calibrated"``, or ``"published"`` for the standard errors and p-values of R's ``lm``.
    effect
        The scale of ``estimate`` and ``se``: ``"beta"``, as most analysis plans ask, or ``"m"``.
    path
        Also write the table to this ``.tsv``, ``.tsv.gz`` or ``.csv`` file, with 1-based positions, and with the
        contrast, the scale and the build in columns.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores. The result does not depend on it.

    Returns
    -------
    A new AnnData without samples. ``varm["ewas"]`` has ``estimate``, ``se``, ``ci_low``, ``ci_high``, ``pvalue``, and
    ``n``, ``mean_beta`` and ``sd_beta`` for all samples and for each level of the variable. ``uns["ewas"]`` has the
    genomic inflation factor, lambda, as ``inflation``, and that of least squares as ``inflation_ols``. ``data`` is not
    changed.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> summary = dk.tl.cohort_summary(adata, "group", covariates=["age", "sex"], path="cohort.tsv.gz")
    >>> summary.varm["ewas"].loc[["cg00000391"], ["estimate", "se", "n", "n_case", "mean_beta_case"]].round(2)
                estimate    se   n  n_case  mean_beta_case
    cg00000391      0.12  0.01  60      30            0.23
    """
    check_choice("effect", effect, ("beta", "m"))
    if path is not None:
        check_table_path(path)
    source = Source("cohort_summary", data, mod, layer, scale, n_jobs)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    study = prepare(source, question, Procedure(inference), needs_coordinates=False)
    adata = study.adata

    groups = Groups.of(study, with_means=True)
    columns = without_genotypes(adata.var_names, np.arange(adata.n_vars))
    levels = group_members(study.design)
    levels = levels.drop(columns=groups.too_small(levels))
    members = np.c_[np.ones(len(levels)), levels]

    engine = study.make_engine(enough_permutations(study.probe_sample.n_testable)) if study.calibrated else None
    describe = partial(_describe, study, engine, groups, members, on_betas=effect == "beta")
    described = study.map_chunks(columns, describe)
    tests, inflation_ols = _tests(described)
    _withhold(described.moments, described.verdict)
    tests = tests.assign(**_descriptive_columns(described.moments, levels.columns, study.values.scale))

    params = shared_params(study)
    params["effect"] = "linear" if study.values.scale == "linear" else effect
    var = placed_var(adata).filter(COLUMNS).iloc[columns]
    summary = without_samples(var, tests, build_of(adata), params, details={"inflation_ols": inflation_ols})
    inflation = Result.read(summary, KEY).details["inflation"]
    logger.info("cohort_summary: lambda is %.3f, and %.3f by least squares.", inflation, inflation_ols)
    if path is not None:
        write_table(summary, path)
    return summary
