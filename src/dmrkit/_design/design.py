"""The one design builder: which samples, which contrast, and whether it can be tested.

A design need not have a tested term. A tool whose predictor changes from one test to the next, such as ``eqtm``, builds
one of the covariates and subjects alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from dmrkit._core.codes import check_column
from dmrkit._core.container import Samples, taken_as_is
from dmrkit._core.params import Params
from dmrkit._core.values import Pools
from dmrkit._design.contrasts import ALL_LEVELS, Contrast, Weighted
from dmrkit._design.matrix import check_rank
from dmrkit._design.terms import Columns, Names, as_list, build_columns, read_side
from dmrkit._design.usable import (
    check_groups_have_values,
    check_subjects_of_join,
    complete_rows,
    ordered_by_subject,
    read_weights,
    without_empty,
)
from dmrkit._design.variables import blank_as_missing
from dmrkit._kernels.basis import DF, N_ESTIMABLE, N_FITTED_EXACTLY, Model, complete_basis
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.runs import bounds_of, row_classes, run_ids, run_means
from dmrkit._utils.checks import check_choice
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing

type Level = Literal["within", "between"]
type Comparison = Literal[
    "samples", "within subjects", "between subjects", "within and between subjects", "correlated samples"
]

_LEVELS: dict[str | None, Level] = {"within subjects": "within", "between subjects": "between"}
_INDEPENDENT = np.empty(0, np.int64)
# The correlation within subjects that a model has until it is estimated from the values.
_PROVISIONAL_CORRELATION = 0.5


@dataclass(frozen=True)
class Design:
    """A model and the samples that it is for."""

    model: Model
    rows: Ints
    """Positions in ``obs``, ordered by subject and sample id, so that the user's order changes nothing."""
    pools: Pools | None
    """Between subjects, how ``rows`` are averaged into the model's samples."""
    comparison: Comparison
    terms: list[str]
    """The names of the tested columns. There may be none."""
    contrast: str
    """What is tested, in words."""
    variables: pd.DataFrame
    """The tested variables, one row for each of the model's samples."""
    row_variables: pd.DataFrame
    """The same for ``rows``, which differ from those between subjects."""
    independent: Model
    """The model of ``rows`` without their subjects."""
    groups: Ints
    """For ``rows``, a number for each combination of the tested variables' levels."""
    covariates: list[str]
    """As they were given, and the lower-order terms that a tested interaction needs."""
    coded: list[str]
    """A sentence for each column that may be a category, and is fitted as a number."""
    weighted: Weighted | None = None
    """The levels' weights, if one comparison of them was named."""

    @cached_property
    def fitted_exactly(self) -> Bools:
        """The samples on which a tested term rests alone. They have a leverage of 1, and so no residual."""
        basis = complete_basis(self.model)
        in_contrast = (np.abs(_tested_rows(basis.q, self.model.n_tested)) > 1e-6).any(axis=0)
        return in_contrast & (basis.hc2_factor == 0) & (basis.counts[N_FITTED_EXACTLY] > 0)

    @cached_property
    def single_samples(self) -> list[str]:
        """Those of them that are a group by themselves, and not just alone among their group at some covariate."""
        exact = self.fitted_exactly
        if not exact.any():
            return []
        return list(map(str, self.variables.index[exact & ~self.variables.duplicated(keep=False).to_numpy()]))

    @cached_property
    def has_replicates(self) -> bool:
        """Whether any residual degree of freedom is left."""
        return bool(complete_basis(self.model).counts[DF] > 0)

    @cached_property
    def compared_pair(self) -> Ints:
        """In a comparison of two samples, one row with the positions of the reference and of the other."""
        tested = complete_basis(self.model).q[-1]
        return np.array([[tested.argmin(), tested.argmax()]])

    def describe(self, names: pd.Index) -> Params:
        """Return what is stored of it with a result, given the ids of all samples."""
        params: Params = {
            "covariates": self.covariates,
            "contrast": self.contrast,
            "comparison": self.comparison,
            "samples_used": names[np.sort(self.rows)],
            "samples_dropped": names.delete(self.rows),
        }
        if self.coded:
            params["coded"] = self.coded
        if self.single_samples:
            params["single_samples"] = self.single_samples
        return params


def level_of(comparison: str | None) -> Level | None:
    """Return the ``comparison=`` that repeats a stored one."""
    return _LEVELS.get(comparison)


def _tested_rows(rows: Floats, n_tested: int) -> Floats:
    """Return the last ``n_tested`` rows, which may be none, of an array that has a row for each term."""
    return rows[len(rows) - n_tested :]


def _model(
    matrix: Floats, n_tested: int, weights: Floats, subjects: Ints = _INDEPENDENT, correlation: float = 0.0
) -> Model:
    """Centre the columns and scale the nuisance ones, which changes no test and keeps the kernels well conditioned."""
    columns = np.ascontiguousarray((matrix - matrix.mean(axis=0)).T)
    constant = np.ptp(columns, axis=1) <= 1e-12 * np.abs(matrix).max(axis=0)
    columns[constant] = 0.0
    columns[0] = 1.0  # the intercept

    nuisance = columns[: len(columns) - n_tested]
    nuisance /= np.maximum(np.linalg.norm(nuisance, axis=1, keepdims=True), 1e-300)
    return Model(columns, n_tested, np.sqrt(weights / weights.mean()), subjects, correlation)


def _groups(variables: pd.DataFrame) -> Ints:
    """Return a number for each combination of levels. Without a categorical variable, all samples are one group."""
    codes = [column.cat.codes for _, column in variables.select_dtypes("category").items()]
    return row_classes(np.array([np.zeros(len(variables)), *codes]))


def is_testable(model: Model) -> bool:
    """Say whether the tested terms can be estimated, with degrees of freedom left, and rest on no single sample."""
    counts = complete_basis(model).counts
    return bool(counts[N_ESTIMABLE] == model.n_tested and counts[DF] > 0 and not counts[N_FITTED_EXACTLY])


def _refuse_single_samples(design: Design) -> None:
    """Raise if a tested term rests on a single sample."""
    alone = design.variables.index[design.fitted_exactly]
    if len(alone):
        raise ValueError(
            f"{design.contrast} rests on the single samples {listing(alone)}, and one sample does not "
            "show how much its group varies. Drop or merge that level, or choose two others with group= and "
            "reference=. scan can compare one sample with controls, or the reads of two samples."
        )


@dataclass(frozen=True)
class _Repeats:
    """A design matrix in which some subjects have several samples, side by side."""

    matrix: Floats
    n_tested: int
    weights: Floats
    subjects: pd.Series
    """The subject of each sample."""
    bounds: Ints
    """Where each subject's samples start, and the last one's end."""

    def model(self, level: Level | None) -> Model:
        """Return the model that compares samples at a level, or with None at both."""
        if level == "between":
            # The variance of a subject's mean is taken as proportional to its samples' mean variance, 1 / weight.
            weights = 1 / run_means(1 / self.weights, self.bounds)
            return _model(run_means(self.matrix, self.bounds), self.n_tested, weights)
        # At a correlation of 1, each subject has an intercept of its own.
        correlation = 1.0 if level == "within" else _PROVISIONAL_CORRELATION
        return _model(self.matrix, self.n_tested, self.weights, self.bounds, correlation)

    def only_level(self) -> Level | None:
        """Return the level at which the tested terms vary, if they do at just one."""
        tested = _tested_rows(self.matrix.T, self.n_tested)
        of_first_sample = tested[:, self.bounds[:-1]][:, run_ids(self.bounds)]
        tolerance = 1e-9 * np.abs(tested).max(initial=0.0)
        varies_within = not np.allclose(tested, of_first_sample, rtol=0, atol=tolerance)
        varies_between = bool(_tested_rows(self.model("between").columns, self.n_tested).any())
        if varies_within == varies_between:
            return None
        return "within" if varies_within else "between"


def _between_subjects(design: Design, repeats: _Repeats, model: Model) -> Design:
    """Return the design that has one sample for each subject: the mean of its own."""
    starts = repeats.bounds[:-1]
    variables = design.variables.iloc[starts].set_axis(repeats.subjects.iloc[starts].to_numpy())
    differs = np.maximum.reduceat(repeats.matrix, starts) != np.minimum.reduceat(repeats.matrix, starts)
    pools = Pools(repeats.bounds, mixed=differs.any(axis=1))
    return replace(design, model=model, pools=pools, comparison="between subjects", variables=variables)


def _informative_subjects(model: Model) -> Bools:
    """Say which subjects bear on a comparison within subjects."""
    if not model.n_tested:
        # Whatever is compared later, it takes two samples.
        return np.diff(model.subjects) > 1
    leverage = (_tested_rows(complete_basis(model).q, model.n_tested) ** 2).sum(axis=0)
    return np.add.reduceat(leverage, model.subjects[:-1]) > 1e-14


def _within_subjects(design: Design, repeats: _Repeats, model: Model) -> Design:
    """Return the design with an intercept for each subject, without the subjects that say nothing of the contrast."""
    subject_of = run_ids(repeats.bounds)
    kept = _informative_subjects(model)[subject_of]
    bounds = bounds_of(np.diff(subject_of[kept]) == 0)
    if not kept.all():
        logger.warning(
            "Comparing within %d subjects; the %d samples of the others say nothing about that.",
            len(bounds) - 1,
            (~kept).sum(),
        )
    independent = _model(repeats.matrix[kept], repeats.n_tested, repeats.weights[kept])
    variables = design.variables[kept]
    return replace(
        design,
        model=independent._replace(subjects=bounds, correlation=1.0),
        rows=design.rows[kept],
        comparison="within subjects",
        variables=variables,
        row_variables=variables,
        independent=independent,
        groups=_groups(variables),
    )


def _level_of_variation(design: Design, repeats: _Repeats) -> Level | None:
    """Return the only level that bears on the test, or None for both."""
    level = repeats.only_level()
    if level != "between" or design.weighted is None:
        return level
    # Subjects that have several levels, such as patients before and after treatment, mix those in their means. To
    # compare controls with just one of them then takes the differences within the subjects too.
    mixes_levels = (design.groups != design.groups[repeats.bounds[:-1]][run_ids(repeats.bounds)]).any()
    return None if mixes_levels and not is_testable(repeats.model("between")) else level


def _with_subjects(design: Design, repeats: _Repeats, comparison: Level | None) -> Design:
    """Compare samples at the level that is asked for, or else at every level at which the tested terms vary."""
    level = comparison or _level_of_variation(design, repeats)
    model = repeats.model(level)
    n_subjects = len(repeats.bounds) - 1
    if not is_testable(model) or n_subjects < 2:
        raise ValueError(
            f"With subject={repeats.subjects.name!r}, {design.contrast or 'a variable'} cannot be tested "
            f"{level or 'within and between'} subjects: it has to vary {level or 'among'} them, and each group needs "
            f"at least two of the {n_subjects} subjects. Test one contrast at a time, or use fewer covariates."
        )
    if level == "between":
        return _between_subjects(design, repeats, model)
    if level == "within":
        return _within_subjects(design, repeats, model)
    return replace(design, model=model, comparison="within and between subjects")


def _of_independent_samples(columns: Columns, rows: Ints, weights: Floats, covariates: list[str]) -> Design:
    """Return the design that takes no account of subjects, and say how it differs from what the call names."""
    if columns.added:
        logger.warning("Adjusting for %s too, as the test of an interaction has to.", listing(columns.added))
    for sentence in columns.coded:
        logger.warning("%s. If they are groups, make it a factor with .astype('category'), or --factor.", sentence)
    model = _model(columns.matrix.to_numpy(), len(columns.tested), weights)
    return Design(
        model=model,
        rows=rows,
        pools=None,
        comparison="samples",
        terms=columns.tested,
        contrast=columns.contrast,
        variables=columns.variables,
        row_variables=columns.variables,
        independent=model,
        groups=_groups(columns.variables),
        covariates=covariates + columns.added,
        coded=columns.coded,
        weighted=columns.weighted,
    )


def build_design(
    samples: Samples,
    variable: Names,
    covariates: Names | None = (),
    contrast: Contrast = ALL_LEVELS,
    *,
    subject: str | None = None,
    weights: str | None = None,
    also: Sequence[str] = (),
    comparison: Level | None = None,
    calibrated: bool = True,
    correlated: bool = False,
    screen: bool = True,
    empty: Bools | None = None,
    needs_variable: bool = True,
    allows_single_samples: bool = False,
) -> Design:
    """Choose the samples, code the terms, and check that the model can be fitted and tested.

    Parameters
    ----------
    samples
        Where columns are looked up.
    variable, covariates, contrast, subject, weights, comparison
        A tool's arguments.
    also
        Further ``obs`` columns that a sample has to have.
    calibrated
        Whether the test needs each group's own variance, which a single sample does not show.
    correlated
        Whether the caller fits the correlation within subjects. The model then only marks them.
    screen
        Whether to look for missing-value codes, which is of no use for a design that has been tested already.
    empty
        Which samples have no value at any probe.
    needs_variable
        If False, ``variable`` may be empty, for a design of the covariates and subjects alone.
    allows_single_samples
        Whether a test of one term may rest on single samples, and need not leave a residual degree of freedom.
    """
    check_choice("comparison", comparison or "within", ("within", "between"))

    # Look up every column that a sample has to have.
    tested = read_side(samples, variable)
    adjusted = read_side(samples, covariates)
    if needs_variable and not tested.terms:
        raise ValueError("Give a variable to test.")
    sample_weights = read_weights(samples, weights)
    subjects = None if subject is None else blank_as_missing(samples.column(subject))
    others = [blank_as_missing(samples.column(name)) for name in also]
    if subjects is not None:
        others.append(subjects)
    required = pd.concat([tested.table, adjusted.table, sample_weights, *others], axis=1)

    # Keep the samples that have them all.
    rows = complete_rows(required)
    if empty is not None:
        check_groups_have_values(tested.table.iloc[rows], empty[rows])
        rows = without_empty(rows, empty, required.index)
    if subjects is not None:
        check_subjects_of_join(samples, subjects.iloc[rows])
        rows, subjects = ordered_by_subject(rows, subjects)
    row_weights = sample_weights.to_numpy()[rows]

    # Code the terms on those samples, as if they were independent.
    columns = build_columns(tested, adjusted, rows, contrast)
    if screen:
        real_values = list(dict.fromkeys(taken_as_is(samples.adata, samples.data)))
        for _, column in required.iloc[rows].items():
            check_column(column, real_values)
    allows_single_samples &= subjects is None or subjects.is_unique
    check_rank(columns.matrix, least_df=0 if allows_single_samples else 1)
    design = _of_independent_samples(columns, rows, row_weights, as_list(covariates))

    if subjects is None or subjects.is_unique:
        # Subjects of one sample each can still be compared with each other.
        if comparison == "within" or (comparison == "between" and subjects is None):
            raise ValueError(f"comparison={comparison!r} needs subject=, and subjects that have several samples.")
        if calibrated and not (allows_single_samples and len(design.terms) == 1 and design.single_samples):
            _refuse_single_samples(design)
        return design

    bounds = bounds_of(np.diff(pd.factorize(subjects)[0]) == 0)
    if correlated and comparison is None:
        return replace(design, model=design.model._replace(subjects=bounds), comparison="correlated samples")
    repeats = _Repeats(columns.matrix.to_numpy(), len(columns.tested), row_weights, subjects, bounds)
    return _with_subjects(design, repeats, comparison)
