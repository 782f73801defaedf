"""The design matrix of some terms, as formulaic codes it, and the checks of its columns."""

import math

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from scipy import linalg

from dmrkit._design.formulas import is_column
from dmrkit._utils.text import listing

# Keeps a column's name from being taken for the intercept, a number or a function.
_MARK = "\N{INVISIBLE SEPARATOR}"
_INTERCEPT = Term([Factor("1", eval_method="literal")])


def _marked(factor: Factor) -> Factor:
    return Factor(_MARK + factor.expr + _MARK, eval_method="lookup") if is_column(factor) else factor


def evaluate(terms: list[Term], data: pd.DataFrame) -> tuple[pd.DataFrame, dict[Term, list[int]]]:
    """Return the design matrix, which starts with the intercept, and the positions of each term's columns."""
    marked = {term: Term([_marked(factor) for factor in term.factors]) for term in terms}
    formula = SimpleFormula([_INTERCEPT, *marked.values()], _ordering="degree")
    # Expressions such as log(age) still use the plain names.
    under_both_names = data.join(data.add_prefix(_MARK).add_suffix(_MARK))
    try:
        with np.errstate(all="ignore"):
            coded = formula.get_model_matrix(under_both_names, context={}, na_action="ignore")
    except FormulaicError as error:
        raise ValueError(f"Cannot evaluate the formula: {str(error).replace(_MARK, '')}") from error

    matrix = pd.DataFrame(coded.to_numpy(float), data.index, coded.columns.str.replace(_MARK, ""))
    finite = np.isfinite(matrix.to_numpy())
    if not finite.all():
        raise ValueError(
            f"{listing(matrix.columns[~finite.all(axis=0)])} is not finite for "
            f"{listing(data.index[~finite.all(axis=1)])}."
        )
    return matrix, {term: list(coded.model_spec.term_indices[marked[term]]) for term in terms}


def _width(factor: Factor, data: pd.DataFrame) -> int:
    """Return the number of columns of a main effect."""
    term = Term([factor])
    _, positions = evaluate([term], data)
    return len(positions[term])


def check_widths(terms: list[Term], data: pd.DataFrame) -> None:
    """Refuse an interaction that has more columns than there are samples, before it is built."""
    interactions = [term for term in terms if term.degree > 1]
    for term in interactions:
        width = math.prod(_width(factor, data) for factor in term.factors)
        if width >= len(data):
            raise ValueError(
                f"{str(term)!r} has {width:,} columns and there are only {len(data)} usable samples, which leaves no "
                "residual degrees of freedom."
            )


def new_directions(matrix: pd.DataFrame, given: list[int], extra: list[int]) -> list[int]:
    """Return those of the ``extra`` columns that the ``given`` ones do not span, as a spline spans its variable."""
    unit_columns = matrix.to_numpy() / np.linalg.norm(matrix, axis=0).clip(1e-300)
    new: list[int] = []
    for position in extra:
        column = unit_columns[:, position]
        earlier = unit_columns[:, given + new]
        residual = column - earlier @ np.linalg.lstsq(earlier, column)[0]
        if np.linalg.norm(residual) > 1e-9:
            new.append(position)
    return new


def check_rank(matrix: pd.DataFrame, least_df: int = 1) -> None:
    """Raise if too few residual degrees of freedom are left, or if a column is a combination of those before it."""
    n_samples, width = matrix.shape
    if n_samples == 2 and least_df:
        raise ValueError(
            "Two samples leave no residual degrees of freedom. Only scan and blockfinder can compare them, if they "
            "are counts of reads, and without subject= or covariates."
        )
    if n_samples - width < least_df:
        raise ValueError(
            f"The model has {width} columns ({listing(matrix.columns, limit=10)}) and only {n_samples} usable samples, "
            "which leaves no residual degrees of freedom. Use fewer covariates or levels."
        )

    # Centring removes the intercept. For unit columns, |R[j, j]| is then the length of what is new in column j.
    names = matrix.columns[1:]
    columns = matrix.to_numpy()[:, 1:]
    centred = columns - columns.mean(axis=0)
    r = np.linalg.qr(centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300), mode="r")
    aliased = np.flatnonzero(np.abs(np.diag(r)) < 1e-6)
    if not len(aliased):
        return

    first = aliased[0]
    coefficients = linalg.solve_triangular(r[:first, :first], r[:first, first])
    partners = names[:first][np.abs(coefficients) > 1e-6]
    raise ValueError(
        f"{names[first]!r} is aliased with {listing(partners, limit=10) or 'the intercept'}: it follows from them, as "
        "when batches are nested in the phenotype, so their effects cannot be told apart. Leave one of them out."
    )
