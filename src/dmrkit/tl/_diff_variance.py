"""Scores whose mean is a probe's variability.

DiffVar (Phipson and Oshlack 2014, doi 10.1186/s13059-014-0465-4) takes deviations from the fitted means. One outlier
then moves those of its whole group, which passes for evidence from every sample. Deviations from the median (Brown and
Forsythe 1974, doi 10.1080/01621459.1974.10482955) stay as they were.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.moderated import moderated_tests
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import prepare
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._core.values import Chunk
from dmrkit._design.design import Design, Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._inference.single import Rows
from dmrkit._inference.tails import Correction
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.residuals import resistant_residuals
from dmrkit._kernels.runs import row_classes
from dmrkit._tuning import callers as tuning
from dmrkit._utils.seeds import Seed

_ROUNDING = 1e-9


def _cells(model: Model, groups: Ints) -> Ints:
    """Split ``groups`` for as long as the model has a mean for each part, as for the four cells of an interaction."""
    span = linalg.orth(np.vstack([model.columns, np.eye(groups.max() + 1)[:, groups]]).T)
    for column in model.columns[::-1]:
        parts = np.eye(groups.max() + 1)[:, groups] * (column == column[0])
        if len(np.unique(column)) == 2 and np.allclose(parts @ span @ span.T, parts):
            groups = row_classes(np.array([groups, column]))
    return groups


def _group_medians(residuals: Floats, groups: Ints) -> Floats:
    """Return probes x groups. Of two middle values, take the one on the side where most of a probe's residuals lie.

    Halfway between them, a small group that is split between two modes would be far out in every sample.
    """
    lower = np.count_nonzero(residuals < -_ROUNDING, axis=1) >= np.count_nonzero(residuals > _ROUNDING, axis=1)
    medians = np.empty((len(residuals), groups.max() + 1))
    for group in range(medians.shape[1]):
        ordered = np.sort(np.compress(groups == group, residuals, axis=1))
        n_seen = np.count_nonzero(~np.isnan(ordered), axis=1)
        medians[:, group] = ordered[np.arange(len(ordered)), (n_seen - lower) // 2]
    return medians


def deviations(model: Model, values: Floats, groups: Ints | None = None) -> Floats:
    """Return probes x samples of absolute deviations from the model's means, or from the medians of ``groups``."""
    residuals, scales = resistant_residuals(
        model._replace(n_tested=0), values, 0 if groups is None else tuning.HUBER_STEPS
    )
    if groups is not None:
        residuals -= np.take(_group_medians(residuals, groups), groups, axis=1)
    np.abs(residuals, out=residuals)
    return np.multiply(residuals, scales, out=residuals)


def _sample_deviations(design: Design, cells: Ints | None, chunk: Chunk, *, on_betas: bool = False) -> Floats:
    """Score single samples whatever the subjects: a pair is equally far from its mean, and means vary less."""
    samples = chunk.unpooled
    scores = deviations(design.independent, samples.linear_betas if on_betas else samples.scores, cells)
    return scores if design.pools is None else design.pools.average(scores)


@tool("method", "DiffVar (Phipson and Oshlack 2014, doi:10.1186/s13059-014-0465-4)")
def diff_variance(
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
    correction: Correction = "fdr_bh",
    trend: bool = True,
    robust: bool = True,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "diff_variance",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Test whether each probe's M-values vary more in some samples than in others (DiffVar, Phipson and Oshlack 2014).

    This is the moderated test of :func:`ewas` on absolute residuals, scaled for leverage. With
    ``inference="published"``, the residuals are deviations from the fitted means. By default they are deviations from
    each group's median, since probes with skewed values would otherwise be false positives.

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
        The ``obs`` column that marks paired or repeated samples.
    comparison
        ``"within"`` uses only differences within subjects, as a paired test does, and ``"between"`` compares the
        subjects' means. By default all samples are used, with standard errors clustered by subject.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``.
    trend
        Let the prior variance depend on a probe's mean deviation.
    robust
        Protect the prior from probes with outlying variances, as limma's ``eBayes(robust=TRUE)`` does.
    n_perms
        The number of permutations; by default 999. All probes contribute to the null distribution, so large studies
        need fewer, down to 199: from 20,000 probes on. The published method takes none.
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
    A copy if ``copy=True``, otherwise None. Writes the same slots as :func:`ewas`. ``estimate`` is the change in the
    mean absolute deviation of the M-values and ``delta_beta`` that of the betas, so both are positive where ``group``
    varies more.

    Examples
    --------
    >>> adata = dk.datasets.simulate(100, 600, effect=0)
    >>> adata.X[adata.obs["group"] == "case", 0] = [0.1, 0.3, 0.5, 0.7, 0.9] * 10  # one CpG varies widely in cases
    >>> dk.tl.diff_variance(adata, "group")
    >>> adata.varm["diff_variance"].query("padj < 0.01").index.tolist()
    ['cg00000000']
    """
    source = Source("diff_variance", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    study = prepare(source, question, procedure, needs_coordinates=False, consensus_as_published=True)

    design = study.design
    cells = _cells(design.independent, design.groups) if study.calibrated else None
    deviations_of = partial(_sample_deviations, design, cells)
    study = replace(study, scores=deviations_of)

    def without_betas(chunk: Chunk) -> Rows:
        return Rows(deviations_of(chunk))

    def with_betas(chunk: Chunk) -> Rows:
        return Rows(deviations_of(chunk), deviations_of(chunk, on_betas=True))

    read = without_betas if study.values.scale == "linear" else with_betas
    every_probe = np.arange(study.adata.n_vars)
    tests = moderated_tests(study, every_probe, read, trend=trend, robust=robust, read_for_prior=without_betas)
    result = tests.of_probes(study.adata.var_names)
    return store_tests(study, result, output, {"trend": trend, "robust": robust}, unit="other", signed=True)
