"""The one design builder: which samples, which contrast, and whether it can be tested."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from dmrkit._core.codes import check_column
from dmrkit._core.container import Samples, taken_as_is
from dmrkit._core.params import Params
from dmrkit._core.values import Pools
from dmrkit._design.terms import Columns, Names, as_list, build_columns, read_side
from dmrkit._design.variables import blank_as_missing, check_spelling
from dmrkit._kernels.basis import DF, N_ESTIMABLE, N_EXACT, Model, complete_basis
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.runs import bounds_of, row_classes, run_ids, run_means
from dmrkit._utils.checks import check_choice
from dmrkit._utils.log import logger
from dmrkit._utils.text import label, listing

type Level = Literal["within", "between"]
type Comparison = Literal[
    "samples", "within subjects", "between subjects", "within and between subjects", "correlated samples"
]

_LEVELS: dict[str | None, Level] = {"within subjects": "within", "between subjects": "between"}
_INDEPENDENT = np.empty(0, np.int64)


class Contrast(NamedTuple):
    """The one level of the variable to test, and its baseline."""

    group: object = None
    reference: object = None


ALL_LEVELS = Contrast()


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
    contrast: str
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
        return params


def _check_rank(matrix: pd.DataFrame) -> None:
    """Raise if no residual degree of freedom is left, or if a column is a combination of those before it."""
    n, width = matrix.shape
    if n <= width:
        raise ValueError(
            f"The model has {width} columns ({listing(matrix.columns, limit=10)}) and only {n} usable samples, which "
            "leaves no residual degrees of freedom. Use fewer covariates or levels."
        )
    centred = matrix.to_numpy()[:, 1:] - matrix.to_numpy()[:, 1:].mean(axis=0)
    r = np.linalg.qr(centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300), mode="r")
    if len(aliased := np.flatnonzero(np.abs(np.diag(r)) < 1e-6)):
        j, names = aliased[0], matrix.columns[1:]
        partners = names[:j][np.abs(linalg.solve_triangular(r[:j, :j], r[:j, j])) > 1e-6]
        raise ValueError(
            f"{names[j]!r} is aliased with {listing(partners, limit=10) or 'the intercept'}: it follows from them, as "
            "when batches are nested in the phenotype, so their effects cannot be told apart. Leave one of them out."
        )


def _model(
    matrix: Floats, n_tested: int, weights: Floats, subjects: Ints = _INDEPENDENT, correlation: float = 0.0
) -> Model:
    """Centre the columns and scale the nuisance ones, which changes no test and keeps the kernels well conditioned."""
    columns = np.ascontiguousarray((matrix - matrix.mean(axis=0)).T)
    columns[np.ptp(columns, axis=1) <= 1e-12 * np.abs(matrix).max(axis=0)] = 0.0
    columns[0] = 1.0
    columns[:-n_tested] /= np.maximum(np.linalg.norm(columns[:-n_tested], axis=1, keepdims=True), 1e-300)
    return Model(columns, n_tested, np.sqrt(weights / weights.mean()), subjects, correlation)


def _groups(variables: pd.DataFrame) -> Ints:
    codes = [column.cat.codes for _, column in variables.select_dtypes("category").items()]
    return row_classes(np.array([np.zeros(len(variables)), *codes]))


def is_testable(model: Model) -> bool:
    """Say whether the tested terms can be estimated, with degrees of freedom left, and rest on no single sample."""
    counts = complete_basis(model).counts
    return bool(counts[N_ESTIMABLE] == model.n_tested and counts[DF] > 0 and not counts[N_EXACT])


def _with_subjects(
    design: Design, columns: Columns, weights: Floats, subjects: pd.Series, bounds: Ints, level: Level | None
) -> Design:
    """Compare samples at the ``level`` that is asked for, or else at every level at which the tested terms vary."""
    matrix, k = columns.matrix.to_numpy(), len(design.terms)
    within = _model(matrix, k, weights, bounds, 1.0)
    between = _model(run_means(matrix, bounds), k, 1 / run_means(1 / weights, bounds))
    if level is None:
        tested, starts = matrix[:, -k:], bounds[:-1]
        varies_within = not np.allclose(tested, tested[starts][run_ids(bounds)], 0, 1e-9 * np.abs(tested).max())
        level = "between" if not varies_within else None if between.columns[-k:].any() else "within"
    # The correlation is a stand-in, until it has been estimated from the values.
    model = {"within": within, "between": between, None: _model(matrix, k, weights, bounds, 0.5)}[level]
    if not is_testable(model) or len(bounds) < 3:
        raise ValueError(
            f"With subject={subjects.name!r}, {design.contrast} cannot be tested {level or 'within and between'} "
            f"subjects: it has to vary {level or 'among'} them, and each group needs at least two of the "
            f"{len(bounds) - 1} subjects. Test one contrast at a time, or use fewer covariates."
        )
    if level is None:
        return replace(design, model=model, comparison="within and between subjects")
    if level == "between":
        variables = design.variables.iloc[bounds[:-1]].set_axis(subjects.iloc[bounds[:-1]].to_numpy())
        mixed = (np.maximum.reduceat(matrix, bounds[:-1]) != np.minimum.reduceat(matrix, bounds[:-1])).any(axis=1)
        return replace(
            design, model=between, pools=Pools(bounds, mixed), comparison="between subjects", variables=variables
        )
    share = np.add.reduceat((complete_basis(within).q[-k:] ** 2).sum(axis=0), bounds[:-1])
    kept = (share > 1e-14)[run_ids(bounds)]
    model = _model(matrix[kept], k, weights[kept], bounds_of(np.diff(run_ids(bounds)[kept]) == 0), 1.0)
    if not kept.all():
        logger.warning(
            "Comparing within %d subjects; the %d samples of the others say nothing about that.",
            len(model.subjects) - 1,
            (~kept).sum(),
        )
    return replace(
        design,
        model=model,
        rows=design.rows[kept],
        comparison="within subjects",
        variables=design.variables[kept],
        row_variables=design.variables[kept],
        independent=_model(matrix[kept], k, weights[kept]),
        groups=_groups(design.variables[kept]),
    )


def _usable_rows(table: pd.DataFrame) -> Ints:
    """Return the samples that have every column, by id."""
    missing = table.isna().to_numpy()
    complete = ~missing.any(axis=1)
    lacking = listing(table.columns[missing.any(axis=0)].unique())
    if not complete.any():
        raise ValueError(f"No sample is left after dropping those with a missing value in {lacking}.")
    if not complete.all():
        logger.warning(
            "Dropping %d samples with a missing value in %s: %s.",
            (~complete).sum(),
            lacking,
            listing(table.index[~complete]),
        )
    rows = np.flatnonzero(complete)
    return rows[np.argsort(table.index[rows].to_numpy(str))]


def _with_values(rows: Ints, empty: Bools, names: pd.Index) -> Ints:
    """Drop the samples that have no value. In the design, they would be permuted like any other."""
    dropped = names[rows[empty[rows]]]
    if len(dropped) == len(rows):
        raise ValueError("No sample has any value: all are missing, failed detection or have no reads.")
    if len(dropped):
        logger.warning("Dropping %d samples that have no value at any probe: %s.", len(dropped), listing(dropped))
    return rows[~empty[rows]]


def _read_weights(samples: Samples, name: str | None) -> pd.Series:
    if name is None:
        return pd.Series(1.0, index=samples.adata.obs_names)
    column = samples.column(name)
    weights = pd.to_numeric(column, errors="coerce").astype(float)
    if (invalid := column.notna() & ~weights.between(0, np.inf, inclusive="left")).any():
        raise ValueError(
            f"The weights in {name!r} must be finite numbers of at least 0; they are not for "
            f"{listing(column.index[invalid])}."
        )
    return weights.where(weights > 0)


def level_of(comparison: str | None) -> Level | None:
    """Return the ``comparison=`` that repeats a stored one."""
    return _LEVELS.get(comparison)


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
) -> Design:
    """Build a design. With ``correlated``, subjects stay in the model, for the caller to fit their correlation.

    A sample needs the columns in ``also`` too, and is dropped if it is ``empty`` of values. ``screen`` looks for
    missing-value codes, which is of no use for a design that has been tested already.
    """
    check_choice("comparison", comparison or "within", ("within", "between"))
    tested, adjusted = read_side(samples, variable), read_side(samples, covariates)
    sample_weights = _read_weights(samples, weights)
    subjects = None if subject is None else blank_as_missing(samples.column(subject))
    others = [blank_as_missing(samples.column(name)) for name in also] + ([] if subjects is None else [subjects])
    table = pd.concat([tested.table, adjusted.table, sample_weights, *others], axis=1)
    rows = _usable_rows(table)
    if empty is not None:
        rows = _with_values(rows, empty, table.index)
    if subjects is not None:
        check_spelling(subjects.iloc[rows])
        subjects = subjects.astype(object).map(label)
        rows = rows[np.argsort(subjects.to_numpy(str)[rows], kind="stable")]
        subjects = subjects.iloc[rows]

    columns, row_weights = build_columns(tested, adjusted, rows, *contrast), sample_weights.to_numpy()[rows]
    for _, column in table.iloc[rows].items() if screen else ():
        check_column(column, list(dict.fromkeys(taken_as_is(samples.adata, samples.data))))
    _check_rank(columns.matrix)
    model = _model(columns.matrix.to_numpy(), len(columns.tested), row_weights)
    variables, named = columns.variables, as_list(covariates) + columns.added
    if columns.added:
        logger.warning("Adjusting for %s too, as the test of an interaction has to.", listing(columns.added))
    for coded in columns.coded:
        logger.warning("%s. If they are groups, make it a factor with .astype('category'), or --factor.", coded)
    described = columns.tested, columns.contrast, variables, variables
    design = Design(model, rows, None, "samples", *described, model, _groups(variables), named, columns.coded)
    if subjects is not None and not subjects.is_unique:
        bounds = bounds_of(np.diff(pd.factorize(subjects)[0]) == 0)
        if correlated and comparison is None:
            return replace(design, model=model._replace(subjects=bounds), comparison="correlated samples")
        return _with_subjects(design, columns, row_weights, subjects, bounds, comparison)
    if comparison == "within" or (comparison and subject is None):
        raise ValueError(f"comparison={comparison!r} needs subject=, and subjects that have several samples.")

    basis = complete_basis(model)
    if calibrated and basis.counts[N_EXACT]:
        alone = (basis.inflation == 0) & (np.abs(basis.q[-model.n_tested :]) > 1e-6).any(axis=0)
        raise ValueError(
            f"{design.contrast} rests on the single samples {listing(design.variables.index[alone])}, and one sample "
            "does not show how much its group varies. Drop or merge that level, or choose two others with group= and "
            "reference=."
        )
    return design
