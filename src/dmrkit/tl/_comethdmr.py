"""coMethDMR: runs of co-methylated probes, each tested by a mixed model (Gomez et al. 2019).

For probe j of a run of k, and sample i of n, that model is

    M_ij = (fixed effects)_i + u_i + a_j + b_j x_i + e_ij,

where x is the tested term, u is a random effect of the sample, and a and b are the correlated random intercept and
slope of the probe. The simple model lacks a and b. Once missing values are predicted, the data are balanced. They then
split into independent strata, whose mean squares give the REML estimates without iteration.
"""

from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.means import level_means, m_value_means, predict_missing
from dmrkit._analysis.moderated import Tests, moderated_tests
from dmrkit._analysis.probes import fit_probes, usable
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import Study, prepare
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._core.tables import result_table
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._inference import tails
from dmrkit._inference.linear import fit_with_residuals, least_squares, with_finite_t
from dmrkit._inference.single import Rows
from dmrkit._inference.tails import Correction
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import (
    bounds_from_sizes,
    bounds_of,
    members_of,
    observed_spans,
    run_ids,
    run_means,
    spans_of,
    unit_rows,
)
from dmrkit._kernels.spans import Spans
from dmrkit._regions.tables import span_result
from dmrkit._utils.checks import as_gap, check_between, check_choice, check_count
from dmrkit._utils.seeds import Seed


class _MixedFits(NamedTuple):
    """The mixed models of some runs, with a row for each."""

    estimate: Floats
    delta_beta: Floats
    error: Floats


def _r_drop(model: Model, chunk: Chunk) -> Floats:
    """Return each probe's correlation with the sum of the others in its cluster, given the covariates."""
    _, residuals = fit_with_residuals(model, chunk.scores, sandwich=False)
    cluster_sums = np.add.reduceat(residuals, chunk.bounds[:-1])
    others = cluster_sums[run_ids(chunk.bounds)] - residuals
    return np.asarray(np.einsum("ji,ji->j", unit_rows(residuals), unit_rows(others)))


def _comethylated_runs(study: Study, kept: Ints, max_gap: int, least_r_drop: float, min_cpgs: int) -> Spans:
    """Return the runs of at least ``min_cpgs`` close probes, all of which correlate with their cluster."""
    positions = study.places.offsets[kept]
    clusters = bounds_of(np.diff(positions) <= max_gap)
    r_drop = study.map_chunks(study.places.columns[kept], partial(_r_drop, study.model), clusters)
    runs = spans_of(r_drop >= least_r_drop, positions, max_gap, bridge=False)
    long = runs.last - runs.first >= min_cpgs
    return observed_spans(runs.first[long], runs.last[long])


def _effect_means(model: Model, chunk: Chunk) -> Rows:
    """Return runs x samples of the mean M-values and betas that effects are estimated from."""
    m_values = level_means(model, chunk.m_values, chunk.bounds, with_effect=True)
    if chunk.betas_if_any is None:
        return Rows(m_values)
    return Rows(m_values, level_means(model, chunk.linear_betas, chunk.bounds, with_effect=True))


def _tested_means(model: Model, chunk: Chunk) -> Rows:
    """Return the means for the calibrated test, which permutes those with missing values predicted under the null."""
    under_null = m_value_means(model, chunk)
    if chunk.reads:
        return under_null
    return _effect_means(model, chunk)._replace(stand_in=under_null.values)


def _residual_variance(mean_squares: Floats, df: Floats) -> Floats:
    """Return REML's variance of e, given runs x strata of mean squares, of which the first is the residual one.

    No variance component is negative, so the strata that lie below the residual variance are pooled with it.
    """
    # Pool the residual stratum with the others from the smallest up. That lowers it until the next one lies above.
    order = np.argsort(np.c_[np.full(len(df), -np.inf), mean_squares[:, 1:]])
    mean_squares = np.take_along_axis(mean_squares, order, axis=1)
    df = np.take_along_axis(df, order, axis=1)
    pooled = np.cumsum(mean_squares * df, axis=1) / np.cumsum(df, axis=1)
    return np.asarray(pooled.min(axis=1))


def _mixed_model_error(model: Model, chunk: Chunk, *, random_slopes: bool) -> Floats:
    """Return the standard error of each run's fixed effect of x."""
    bounds = chunk.bounds
    starts = bounds[:-1]
    k = np.diff(bounds)
    values = predict_missing(model, chunk.m_values)
    n = values.shape[1]

    # Between samples: the residual mean square of the run's mean, times k, estimates var(e) + k var(u).
    means = level_means(model, values, bounds)
    fit = with_finite_t(least_squares(model, means), m_value_means(model, chunk).sds)
    between_samples = k * fit.ss_residual / fit.df

    # Between probes: a and b move a probe's deviations from that mean along the axes 1 and x. The covariance of these
    # coordinates is that of (a, b), in the units of the axes, plus var(e) I. Each eigenvalue is a stratum.
    x = model.columns[-1] - model.columns[-1].mean()
    axes = unit_rows(np.stack([np.ones(n), x])) if random_slopes else np.empty((0, n))
    deviations = values - means[run_ids(bounds)]
    coordinates = deviations @ axes.T
    covariance = np.add.reduceat(coordinates[:, :, None] * coordinates[:, None], starts) / (k - 1)[:, None, None]
    between_probes, directions = np.linalg.eigh(covariance)

    # What is left of the deviations, in the other dimensions, estimates var(e).
    n_other = n - len(axes)
    total = np.add.reduceat(np.einsum("ji,ji->j", deviations, deviations), starts) / (k - 1)
    residual = (total - between_probes.sum(axis=1)) / n_other

    mean_squares = np.c_[residual, between_samples, between_probes]
    df = np.c_[(k - 1) * n_other, fit.df, np.outer(k - 1, np.ones(len(axes)))]
    noise = _residual_variance(mean_squares, df)

    # var(b) is the part along x of what the eigenvalues have above var(e).
    excess = (between_probes - noise[:, None]).clip(0)
    slope_variance = np.sum(directions[:, 1:] ** 2 * excess[:, None], axis=(1, 2)) / (x @ x)

    # Var(estimate) = ((var(e) + k var(u)) (X'X)^-1 + var(b)) / k
    return np.asarray(np.sqrt((np.maximum(between_samples, noise) * fit.unit_error**2 + slope_variance) / k))


def _fit_mixed_models(model: Model, chunk: Chunk, *, random_slopes: bool) -> _MixedFits:
    """Fit the runs of a chunk. In balanced data, the estimate is that of least squares on the run's mean."""
    means = _effect_means(model, chunk)
    fit = least_squares(model, means.values, means.betas)
    error = _mixed_model_error(model, chunk, random_slopes=random_slopes)
    # Predicted values have neither an effect nor noise, so they shrink the error as they would the estimate.
    observed_share = run_means(1.0 - np.isnan(chunk.m_values), chunk.bounds).mean(axis=1)
    return _MixedFits(fit.estimate[:, 0], fit.beta_estimate[:, 0], error / observed_share)


def _wald_tests(study: Study, fits: _MixedFits) -> Tests:
    """Take each estimate over its standard error as normal."""
    z = fits.estimate / fits.error
    p_values = tails.corrected(tails.log_chi2_tail(z**2, 1), study.error_rate, len(z))
    table = result_table(fits.estimate, fits.delta_beta, z, p_values._replace(margin=tails.Z_CRITICAL * fits.error))
    table["se"] = fits.error
    return Tests(table, {"n_tests": len(z)}, {})


def _test_runs(study: Study, columns: Ints, bounds: Ints, *, random_slopes: bool) -> Tests:
    """Test the runs of the probes at ``columns``: by the moderated t of their means or, as published, by the model."""
    if not len(columns):
        if study.calibrated:
            # A calibrated result states its permutations, even if it has no test.
            study.engine()
        return _wald_tests(study, _MixedFits(np.empty(0), np.empty(0), np.empty(0)))

    if study.calibrated:
        tests = moderated_tests(study, columns, partial(_tested_means, study.model), bounds)
        return tests._replace(table=tests.table.drop(columns=["se_ols", "status"]))

    fit_chunk = partial(_fit_mixed_models, study.model, random_slopes=random_slopes)
    return _wald_tests(study, study.map_chunks(columns, fit_chunk, bounds))


@tool("method", "coMethDMR (Gomez et al. 2019, doi:10.1093/nar/gkz590)")
def comethdmr(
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
    correction: Correction | None = None,
    max_gap: int = 200,
    r_drop: float = 0.4,
    mixed_model: Literal["random_slopes", "simple"] = "random_slopes",
    min_cpgs: int = 3,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "comethdmr",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find runs of co-methylated CpGs and test each, with coMethDMR (Gomez et al. 2019).

    In each cluster of close probes, it keeps those whose M-values, adjusted for the covariates, correlate with the mean
    of the others. With ``inference="published"``, each run of them is tested by a linear mixed model, which equals
    lme4's if no value is missing. The default tests the same estimate by the moderated t of the run's mean.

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
        The ``obs`` column that marks paired or repeated samples. The published method does not allow for them.
    comparison
        ``"within"`` uses only differences within subjects, as a paired test does, and ``"between"`` compares the
        subjects' means. By default all samples are used, with standard errors clustered by subject. The published
        method takes neither.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
    max_gap
        The largest distance, in bases, between neighbouring probes of a cluster.
    r_drop
        The minimum correlation of a probe with the mean of the rest of its cluster: ``rDropThresh_num``.
    mixed_model
        With ``inference="published"``, ``"random_slopes"`` gives each probe a random intercept and slope
        (``randCoef``), and ``"simple"`` has only a random intercept for each sample.
    min_cpgs
        The minimum number of probes in a cluster and in a run.
    n_perms
        The number of permutations; by default 999. All runs contribute to the null distribution, so large studies need
        fewer, down to 199: from 20,000 runs on. The published method takes none.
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
    A copy if ``copy=True``, otherwise None. Writes ``varm[key_added]`` (each probe's ``region``, that region's
    results and ``status``) and ``uns[key_added]`` (``params``, ``n_tests`` and ``regions``). ``regions`` has every run,
    with the change in its mean M-value as ``estimate``. With ``inference="published"``, ``statistic`` is Wald's z, and
    ``se`` the model's standard error.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.comethdmr(adata, "group", covariates=["age", "sex"])
    >>> hits = dk.get.regions(adata, "comethdmr", alpha=0.05)
    >>> hits[["Chromosome", "Start", "n_cpgs"]].sort_values(["Chromosome", "Start"], ignore_index=True)
      Chromosome   Start  n_cpgs
    0       chr4  497600       6
    1       chr4  508095       5
    2       chr5   22781      12
    """
    check_count("min_cpgs", min_cpgs, 2)
    check_between("r_drop", r_drop, -1, 1)
    check_choice("mixed_model", mixed_model, ("random_slopes", "simple"))
    gap = as_gap("max_gap", max_gap)
    source = Source("comethdmr", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    study = prepare(source, question, procedure)
    study.require_independent_if_published()

    state = fit_probes(study).status
    kept = usable(study.tool, state)
    runs = _comethylated_runs(study, kept, gap, r_drop, min_cpgs)
    columns = study.places.columns[kept[members_of(runs.first, runs.last)]]
    bounds = bounds_from_sizes(runs.last - runs.first)
    tests = _test_runs(study, columns, bounds, random_slopes=mixed_model == "random_slopes")

    result = span_result(source, state, runs, tests.table, **tests.details)
    options = {"max_gap": max_gap, "r_drop": r_drop, "mixed_model": mixed_model, "min_cpgs": min_cpgs}
    return store_tests(study, result, output, options, signed=True)
