"""Logistic regression of an outcome of two levels on methylation."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import Study, prepare
from dmrkit._core.container import Data, Samples
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._design.design import Level
from dmrkit._design.terms import Names, as_list, read_side
from dmrkit._design.variables import blank_as_missing
from dmrkit._inference.tails import Correction
from dmrkit._regions.given import GivenLike
from dmrkit._utils.checks import check_choice
from dmrkit._utils.seeds import Seed
from dmrkit._utils.text import label, listing
from dmrkit.tl._epidemiology.coding import coded_case
from dmrkit.tl._epidemiology.outcomes import (
    DIFFERS_WITHIN_SUBJECTS,
    UNITS,
    Outcome,
    regress_outcome,
    require_independent_or_matched_if_published,
)


def _is_matched(outcome: pd.Series, subjects: pd.Series) -> bool:
    """Say whether most samples share their subject with one of the other outcome."""
    n_outcomes_in_set = outcome.groupby(subjects[outcome.index], observed=True).transform("nunique").dropna()
    return bool((n_outcomes_in_set > 1).mean() > 0.5)


def _completed(question: Question, samples: Samples) -> Question:
    """Fill in what was left out and the samples settle: the case, from its coding, and whether sets are matched."""
    side = read_side(samples, question.variable)
    if side.table.shape[1] != 1:
        return question
    outcome = side.table.iloc[:, 0].dropna()
    if question.group is None and question.reference is None and not side.has_formula:
        question = replace(question, group=coded_case(outcome.unique()))
    if question.subject is not None and question.comparison is None:
        subjects = blank_as_missing(samples.column(question.subject))
        # Sets of unequal make-up differ in their share of cases, but by design: that says nothing of methylation.
        if _is_matched(outcome, subjects):
            question = replace(question, comparison="within")
    return question


def _check_case_is_known(question: Question, outcome: pd.Series) -> None:
    """Raise unless the question or the coding says that the design's second level is the case."""
    if question.group is not None or question.reference is not None:
        return
    levels = outcome.cat.categories if outcome.dtype == "category" else sorted(outcome.unique())
    first, second = map(label, levels)
    if coded_case(levels) != second:
        by_name = "" if as_list(question.variable) == [outcome.name] else " Give the column's name, not a formula."
        raise ValueError(
            f"{outcome.name!r} has the levels {first!r} and {second!r}. Say which is the case, with "
            f"group={first!r} or group={second!r}: the odds of one are the inverse of the other's.{by_name}"
        )


def _outcome(study: Study) -> Outcome:
    """Return who is a case, which is the design's second level."""
    design = study.design
    column = design.variables.iloc[:, 0]
    if design.variables.shape[1] > 1 or column.nunique() != 2 or len(design.terms) > 1:
        raise ValueError(
            f"logistic needs an outcome of two levels, but {listing(design.variables)} has "
            f"{len(design.variables.drop_duplicates())}. Leave the samples of the other levels out, or merge them."
        )
    # The tested column is centred, so it is positive for the cases. Between subjects, it has their means.
    tested = design.model.columns[-1]
    if design.pools is not None and len(np.unique(tested.round(9))) > 2:
        raise ValueError(DIFFERS_WITHIN_SUBJECTS)
    _check_case_is_known(study.question, column)

    words = design.contrast
    if column.dtype != "category":
        low, high = map(label, sorted(column.unique()))
        words = f"{column.name}: {high} vs {low}"
    return Outcome(words, "odds ratio", event=(tested > 0).astype(float))


@tool("model", "logistic regression of the outcome on methylation")
def logistic(
    data: Data,
    variable: Names,
    *,
    region: GivenLike | None = None,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    correction: Correction = "fdr_bh",
    per: Literal["sd", "m", "percent"] = "sd",
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "logistic",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Regress a disease or any outcome of two levels on each CpG, or on the mean of given regions.

    Estimates are those of R's ``glm``. If most samples share their ``subject`` with one of the other outcome, as in a
    matched case-control study, or with ``comparison="within"``, they are those of the exact conditional likelihood, as
    in R's ``clogit``. With ``inference="published"``, p-values are Wald's.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column of the outcome, which has two levels. The odds are those of ``group``, or of the level that
        is not ``reference``. Both can be left out if the levels are 1 and 0, true and false, yes and no, or case and
        control.
    region
        Regions, given as for :func:`region_mean`, whose mean is the predictor. By default each probe is.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    group
        The level of the cases.
    reference
        The level of the controls.
    subject
        The ``obs`` column that marks paired or repeated samples.
    comparison
        ``"within"`` uses only differences within subjects, as a paired test does, and ``"between"`` compares the
        subjects' means. By default matched sets are compared within; otherwise all samples are used, with standard
        errors clustered by subject.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for Wald's, which need
        independent samples or a comparison within or between subjects.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``.
    per
        The change that a ratio is for: one ``"sd"`` of the M-values, one unit of ``"m"``, or one ``"percent"``
        point of beta.
    n_perms
        The number of permutations; by default 999. All tests contribute to the null distribution, so large studies
        need fewer, down to 199 from 20,000 tests on. ``inference="published"`` does not permute.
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
    A copy if ``copy=True``, otherwise None. Writes a result like that of :func:`ewas` or, with ``region``, of
    :func:`region_mean`. ``estimate`` is the log of the ratio, ``se`` the standard error that agrees with the
    p-value, and ``se_wald`` Wald's. Where methylation separates the outcomes perfectly, the estimate is missing
    and ``status`` is ``"not converged"``. ``odds_ratio`` has its confidence interval in ``odds_ratio_low`` and
    ``odds_ratio_high``.

    Examples
    --------
    >>> adata = dk.datasets.simulate(200, 600, n_regions=3, large_region=False)
    >>> dk.tl.logistic(adata, "group", reference="control", covariates=["age"], region=adata.uns["truth"])
    >>> dk.get.regions(adata, "logistic").sort_index()["odds_ratio"].round(1).tolist()
    [0.3, 3.4, 9.6]
    """
    check_choice("per", per, UNITS)
    source = Source("logistic", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = _completed(Question(variable, covariates, group, reference, subject, comparison), source.samples)
    procedure = Procedure(inference, correction, n_perms, rng)
    study = prepare(source, question, procedure, needs_coordinates=False)
    require_independent_or_matched_if_published(study)

    study, result = regress_outcome(study, _outcome(study), region, per)
    return store_tests(study, result, output, {"per": per}, unit="other", signed=True)
