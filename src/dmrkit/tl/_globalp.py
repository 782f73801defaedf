"""GlobalP: the z of a region's probes against their correlation, on as many degrees of freedom (Lent et al. 2018)."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.probes import fit_probes
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import prepare
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._core.tables import result_table
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._inference import tails
from dmrkit._inference.engine import Engine
from dmrkit._inference.linear import fit_with_residuals, statistic, with_finite_t
from dmrkit._inference.scores import Scores, Statistics
from dmrkit._inference.sums import strengths, whitened_sums
from dmrkit._inference.tails import Correction
from dmrkit._kernels.basis import DF, Model, complete_basis
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes, run_means, unit_rows
from dmrkit._regions.given import Given, GivenLike
from dmrkit._tuning import callers as tuning
from dmrkit._tuning import rda as sum_tuning
from dmrkit._utils.seeds import Seed


class _Tests(NamedTuple):
    """The tests of some regions, with a row for each."""

    chi2: Floats
    df: Ints
    statistics: Statistics | None
    """The calibrated statistics on the scale of z, and those of the permutations. None as published."""


def _whitener(units: Floats, most: int) -> Floats:
    """Return the components x probes W for which |W z|^2 = z' R^-1 z, within at most ``most`` principal components.

    The rows of ``units`` have length 1, so that R = units units'. With units = U S V', W = S^-1 U'.
    """
    vectors, singular_values, _ = linalg.svd(units, full_matrices=False)
    eigenvalues = singular_values**2
    rank = int(np.count_nonzero(eigenvalues > tuning.LEAST_EIGENVALUE_SHARE * eigenvalues[0]))
    count = min(rank, most)
    return (vectors[:, :count] / singular_values[:count]).T


def _whiteners(model: Model, residuals: Floats, bounds: Ints) -> list[Floats]:
    """Return the :func:`_whitener` of each region, from its probes' residuals given the covariates."""
    most = max(int(complete_basis(model).counts[DF]) // tuning.DF_PER_COMPONENT, 1)
    units = unit_rows(residuals)
    return [_whitener(units[first:last], most) for first, last in pairwise(bounds)]


def _statistics(model: Model, engine: Engine, chunk: Chunk) -> Statistics:
    """Return the statistic of the calibrated z, standardised by each region's own permutations."""
    scores = Scores.of(engine, chunk.scores)
    # These residuals have the sample weights. Without them, the leading components would be the noisier samples'.
    whiteners = _whiteners(model, scores.residuals, chunk.bounds)
    whiten_all = sparse.block_diag([sparse.coo_array(each) for each in whiteners], "csr")
    n_components = np.array([len(each) for each in whiteners])
    sums = whitened_sums(scores, whiten_all, bounds_from_sizes(n_components))

    # All components but the first are differences of probes. These cancel the noise that probes share and keep what
    # only some have, so their variances are more unequal than the probes' own.
    allowance_factor = (1 + sum_tuning.DIFFERENCE_ALLOWANCE * (n_components - 1)) / n_components
    null = engine.empty_null()
    return Statistics(strengths(sums, engine, null, allowance_factor), null)


def _test_chunk(model: Model, engine: Engine | None, chunk: Chunk) -> _Tests:
    """Test the regions of a chunk."""
    fit, residuals = fit_with_residuals(model, chunk.m_values, sandwich=False)
    t = statistic(with_finite_t(fit, chunk.sds))
    whiteners = _whiteners(model, residuals, chunk.bounds)
    t_by_region = np.split(t, chunk.bounds[1:-1])
    chi2 = np.array([np.sum((whitener @ own) ** 2) for whitener, own in zip(whiteners, t_by_region, strict=True)])
    df = np.array([len(whitener) for whitener in whiteners])
    statistics = None if engine is None else _statistics(model, engine, chunk)
    return _Tests(chi2, df, statistics)


@tool("method", "GlobalP (Lent et al. 2018, doi:10.1186/s12863-018-0637-4)")
def globalp(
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
    key_added: str = "globalp",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Test given regions for a change in any direction, with GlobalP (Lent et al. 2018).

    The statistic is ``z' inv(R) z``, where ``z`` has the probes' t statistics and ``R`` their correlations, adjusted
    for the covariates. Principal components of ``R`` with almost no variance are left out, and the number kept is
    at most half the residual degrees of freedom, so ``df`` can be below ``n_cpgs``.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to test, or a formula with one tested term, such as ``"~ er:age"``.
    region
        A PyRanges; the path of a BED file; 1-based text such as ``"chr17:37,700,000-38,000,000"``, or a list of it;
        or a column of ``var``, such as ``"gene"``, whose every label is a region. Regions may overlap.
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
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
    n_perms
        The number of permutations; by default 999. The published method takes none.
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
    ``regions``, with their ``name``. Regions from a table keep its index as their ids; others are numbered from 0.
    ``statistic`` is chi-squared on ``df`` degrees of freedom, and ``estimate`` the mean over the probes.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.globalp(adata, "group", region=["chr1:1-50,000", "chr5:1-50,000"], covariates=["age"])  # or "gene"
    >>> dk.get.regions(adata, "globalp", alpha=0.01)["Chromosome"].tolist()
    ['chr5']
    """
    source = Source("globalp", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    study = prepare(source, question, procedure)

    given = Given(source, region)
    fit = fit_probes(study, unmoderated=True)
    engine = study.engine() if study.calibrated else None
    given.keep(fit.status)
    chi2, df, statistics = study.map_chunks(given.columns, partial(_test_chunk, study.model, engine), given.bounds)
    if statistics is None:
        p_values = tails.corrected(tails.log_chi2_tail(chi2, df.astype(float)), study.error_rate, len(df))
    else:
        p_values = statistics.null.p_values(statistics.observed, study.error_rate)

    estimate = run_means(fit.estimate[given.probe], given.bounds)
    delta_beta = run_means(fit.beta_estimate[given.probe], given.bounds)
    tests = result_table(estimate, delta_beta, chi2, p_values)
    tests["df"] = df
    return store_tests(study, given.result(tests, members=given.members), output, {"region": region})
