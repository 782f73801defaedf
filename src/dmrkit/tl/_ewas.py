"""Moderated tests of single probes."""

from functools import partial

import numpy as np

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.moderated import moderated_tests, probe_rows
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import prepare
from dmrkit._analysis.thresholds import Origin
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._inference.tails import Correction
from dmrkit._utils.seeds import Seed


@tool("method", "limma's moderated test of each probe (Smyth 2004, doi:10.2202/1544-6115.1027)")
def ewas(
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
    correction: Correction = "fdr_bh",
    trend: bool = False,
    robust: bool = False,
    weights: str | None = None,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "ewas",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Test each probe's M-values with limma's moderated t, or its moderated F for several terms (Smyth 2004).

    ``estimate`` and ``statistic`` are limma's. By default the p-values come from permutations of a weighted form of
    that statistic, as the manual's page of formulas states, so they do not follow from ``statistic`` alone. The error
    rates allow for the share of true nulls, and on arrays favour the probes whose betas vary.

    Each probe is tested on the samples that have a value for it. Coordinates are not needed. With
    ``inference="published"``, ``subject`` fits limma's consensus correlation, as ``duplicateCorrelation`` does.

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
    min_delta
        Test whether the change in beta, ``delta_beta``, is beyond this, up or down. For data that are no betas, it is a
        change in their values, and ``inference="published"`` then gives limma's ``treat``.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``.
    trend
        Let the prior variance depend on a probe's mean, as limma's ``eBayes(trend=TRUE)`` does.
    robust
        Protect the prior from probes with outlying variances, as limma's ``eBayes(robust=TRUE)`` does.
    weights
        An ``obs`` column of sample weights, proportional to precision. A weight of 0 drops the sample.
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
    A copy if ``copy=True``, otherwise None. Writes ``uns[key_added]`` (``params``, ``n_tests``, ``inflation``,
    ``prior_df``) and ``varm[key_added]``: ``estimate`` (the change in M-values, limma's ``logFC``) with ``ci_low`` and
    ``ci_high``, ``delta_beta``, ``statistic``, ``pvalue``, ``padj``, ``fwer``, ``fdr``, ``neg_log10_p``, the
    unmoderated ``se_ols``, each group's mean beta, and ``status``. By default, ``extrapolated`` marks the p-values that
    lie beyond what the permutations show, ``hypothesis_weight`` is a probe's part of the error rate on arrays, and
    ``uns`` has the ``null_share``.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.ewas(adata, "group", reference="control", covariates=["age", "sex"])
    >>> hits = adata.varm["ewas"].query("padj < 0.001")
    >>> print(len(hits), "hits;", (adata.var["effect"] != 0).sum(), "CpGs were planted")
    23 hits; 23 CpGs were planted
    """
    source = Source("ewas", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    study = prepare(
        source,
        question,
        procedure,
        needs_coordinates=False,
        consensus_as_published=True,
        weights=weights,
        min_delta=min_delta,
    )

    every_probe = np.arange(study.adata.n_vars)
    tests = moderated_tests(study, every_probe, partial(probe_rows, study), trend=trend, robust=robust)
    result = tests.of_probes(study.adata.var_names)
    options = {"min_delta": min_delta, "trend": trend, "robust": robust, "weights": weights}
    return store_tests(study, result, output, options, signed=True, origin=Origin(engine_z=tests.engine_z))
