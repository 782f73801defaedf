"""Turn the names and formulas of a call into the columns of a design matrix."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor, Term

from dmrkit._core.container import Samples
from dmrkit._design.contrasts import ALL_LEVELS, Contrast, Weighted, check_has_levels, check_weights, order_levels
from dmrkit._design.formulas import is_column, parse
from dmrkit._design.fractions import exact_fractions, implied_fractions
from dmrkit._design.matrix import check_widths, evaluate, new_directions
from dmrkit._design.variables import as_variable, blank_as_missing
from dmrkit._kernels.jit import Ints
from dmrkit._utils.checks import check_unique
from dmrkit._utils.text import listing

type Names = str | Sequence[str]
type LevelWeights = Mapping[Any, float]

_MOST_CODES = 9


def as_list(names: Names | None) -> list[str]:
    """Return one name, several or none as a list."""
    if names is None:
        return []
    listed = [names] if isinstance(names, str) else list(names)
    if isinstance(names, pd.Series | pd.DataFrame) or not all(isinstance(name, str) for name in listed):
        raise TypeError("Variables and covariates are given by name. Put the values in obs first.")
    return [str(name) for name in listed]


@dataclass(frozen=True)
class Side:
    """The tested variables or the covariates: their terms, and the sample columns behind them."""

    terms: list[Term]
    table: pd.DataFrame
    has_formula: bool
    sources: list[list[str]]
    """The columns that were given by name: those of each ``obsm`` entry, and those of ``obs``.

    Fractions of a whole are sought within each of these sets.
    """


def read_side(samples: Samples, names: Names | None) -> Side:
    """Look up names, and parse the entries that start with ``~``."""
    terms: list[Term] = []
    columns: dict[str, pd.Series] = {}
    by_source: dict[str | None, list[str]] = {}
    has_formula = False
    for name in as_list(names):
        in_obs = samples.has_column(name)
        if name.startswith("~") and not in_obs:
            has_formula = True
            parsed, used = parse(name)
            terms += parsed
            columns |= {column: samples.column(column) for column in used}
        else:
            named = samples.table(name)
            terms += [Term([Factor(column, eval_method="lookup")]) for column in named]
            columns |= {str(column): values for column, values in named.items()}
            by_source.setdefault(None if in_obs else name, []).extend(named)

    cleaned = {name: blank_as_missing(column) for name, column in columns.items()}
    table = pd.DataFrame(cleaned, index=samples.adata.obs_names)
    sources = [list(dict.fromkeys(source)) for source in by_source.values()]
    for source in sources:
        if len(source) > 1:
            table = table.assign(**exact_fractions(table[source]))
    return Side(list(dict.fromkeys(terms)), table, has_formula, sources)


@dataclass(frozen=True)
class Columns:
    """A design matrix: the intercept, the other nuisance columns, and last the tested ones, if there are any."""

    matrix: pd.DataFrame
    tested: list[str]
    """Short names of the tested columns."""
    contrast: str
    """What is tested, in words."""
    variables: pd.DataFrame
    """The tested variables, as numbers or levels."""
    added: list[str]
    """The lower-order terms of a tested interaction that were not given, as ``covariates=`` would name them."""
    coded: list[str]
    """A sentence for each column that may be a category, and is fitted as a number."""
    weighted: Weighted | None
    """The levels' weights, if one comparison of them was named."""


def _codes(column: pd.Series) -> str:
    """List the values of a column that has only a few small whole numbers, as a category's codes are."""
    if column.dtype != float:
        return ""
    values = np.unique(column)
    few = 2 < len(values) <= min(_MOST_CODES, len(column) / 2)
    if not few or values[0] < 0 or values[-1] > _MOST_CODES or (values % 1).any():
        return ""
    return ", ".join(f"{value:g}" for value in values)


def without_codes(contrast: str) -> str:
    """Return a contrast without its list of a variable's values, which may differ between sets of samples."""
    return re.sub(r" \([\d, ]+ as a number\)", "", contrast)


def _coded_as_numbers(terms: list[Term], data: pd.DataFrame) -> list[str]:
    """Return a sentence for each column that may be a category, and is fitted as a number."""
    names = [factor.expr for term in terms for factor in term.factors if is_column(factor)]
    codes = {name: _codes(data[name]) for name in names}
    return [f"{name} has the values {values}, and is fitted as a number" for name, values in codes.items() if values]


def _in_words(term: Term, variables: pd.DataFrame, weighted: Weighted | None) -> str:
    """Describe the contrast that a tested term makes."""
    if weighted is not None:
        return f"{variables.columns[0]}: {weighted.tested} vs {weighted.baseline}"
    name = str(term).strip("`")
    if name not in variables:
        return str(term)
    if isinstance(variables[name].dtype, pd.CategoricalDtype):
        baseline, *others = variables[name].cat.categories
        return f"{name}: {', '.join(others)} vs {baseline}"
    codes = _codes(variables[name])
    return f"per unit of {name} ({codes} as a number)" if codes else f"per unit of {name}"


def _lower_orders(tested: list[Term], covariates: list[Term]) -> list[Term]:
    """Return the terms that the tested interactions are built from, and that the model lacks."""
    parts: list[Term] = []
    for term in tested:
        for degree in range(1, term.degree):
            parts += [Term(list(factors)) for factors in combinations(term.factors, degree)]
    return [term for term in dict.fromkeys(parts) if term not in tested and term not in covariates]


def _as_argument(term: Term) -> str:
    """Return a term as it would be written in ``covariates=``."""
    if len(term.factors) == 1 and is_column(term.factors[0]):
        return str(term.factors[0].expr)
    return "~ " + ":".join(f"`{factor.expr}`" if is_column(factor) else factor.expr for factor in term.factors)


def _declared_factors(terms: list[Term]) -> set[str]:
    """Return the columns that a formula makes factors of, as ``C(pair)`` does."""
    matches = (re.match(r"C\(\s*`?([^`,)]+)", factor.expr) for term in terms for factor in term.factors)
    return {match[1].strip() for match in matches if match}


def _numbers_and_levels(
    variable: Side, covariates: Side, rows: Ints, implied: list[str], *, levels_are_named: bool
) -> pd.DataFrame:
    """Return each sample column that the terms use, as floats or as a categorical."""
    declared = _declared_factors([*covariates.terms, *variable.terms])

    def is_declared(column: pd.Series) -> bool:
        # Numbers stay numbers here, since another term of the formula may use them so.
        return column.name in declared and not pd.api.types.is_numeric_dtype(column)

    typed: dict[Hashable, pd.Series] = {}
    for name, column in covariates.table.iloc[rows].items():
        if name in implied:
            # It is not fitted, so it may be constant.
            typed[name] = column.astype(float)
        else:
            typed[name] = as_variable(column, tested=False, as_levels=is_declared(column))

    for name, column in variable.table.iloc[rows].items():
        # A tested column of zeros and ones marks two groups, unless another term may need it as a number.
        is_indicator = not variable.has_formula and name not in typed and bool(column.isin([0, 1]).all())
        as_levels = levels_are_named or is_indicator or is_declared(column)
        typed[name] = as_variable(column, tested=True, as_levels=as_levels)
    return pd.DataFrame(typed, index=covariates.table.index[rows])


def _check_named_levels(variable: Side, rows: Ints, contrast: Contrast) -> None:
    """Raise if the arguments that name levels cannot apply to this variable."""
    check_weights(contrast)
    if contrast.names_levels and (variable.has_formula or len(variable.terms) != 1):
        named = "group= and reference= apply" if contrast.weights is None else "contrast= applies"
        raise ValueError(f"{named} to a single variable. For several, order each one's categories, baseline first.")
    if contrast.weights is not None:
        check_has_levels(variable.table.iloc[rows, 0])


def build_columns(variable: Side, covariates: Side, rows: Ints, contrast: Contrast = ALL_LEVELS) -> Columns:
    """Code the terms on the samples in ``rows``. Of a single contrast, the factor's other directions are nuisance."""
    shared = [term for term in variable.terms if term in covariates.terms]
    if shared:
        raise ValueError(f"{listing(shared)} cannot be both tested and a covariate.")
    _check_named_levels(variable, rows, contrast)

    # Fractions of a whole sum to the intercept, so those that the others imply are left out of the matrix.
    adjusted = covariates.table.iloc[rows]
    implied = [name for source in covariates.sources for name in implied_fractions(adjusted[source])]

    data = _numbers_and_levels(variable, covariates, rows, implied, levels_are_named=contrast.names_levels)
    weighted = None
    if contrast.names_levels:
        name = variable.table.columns[0]
        data[name], weighted = order_levels(data[name], contrast)

    # An interaction is tested given its main effects, whether or not they were named as covariates.
    lower_terms = _lower_orders(variable.terms, covariates.terms)
    terms = [*covariates.terms, *lower_terms, *variable.terms]
    check_widths(terms, data)
    matrix, positions = evaluate(terms, data)

    # Sort the matrix's columns into three sets: tested, of the lower-order terms, and given as covariates.
    tested = [position for term in variable.terms for position in positions[term]]
    if variable.terms and not tested:
        raise ValueError(f"The covariates already span {listing(variable.terms)}, so nothing is left to test.")
    if weighted is not None:
        matrix.iloc[:, tested] = weighted.recode(matrix.iloc[:, tested].to_numpy())
        tested = tested[-1:]
        matrix = matrix.rename(columns={matrix.columns[tested[0]]: f"{variable.table.columns[0]}[T.{weighted.tested}]"})
    lower = [position for term in lower_terms for position in positions[term]]
    given = [0]  # the intercept
    for position in range(1, matrix.shape[1]):
        if position not in tested + lower and matrix.columns[position] not in implied:
            given.append(position)
    lower = new_directions(matrix, given, lower)

    # formulaic writes a level as "er[T.positive]", and a stored column's name cannot have a slash.
    tested_names = [str(name).replace("[T.", "[").replace("/", "_") for name in matrix.columns[tested]]
    check_unique(pd.Index(tested_names), "The tested terms, in which '/' is stored as '_',")
    variables = data[variable.table.columns]
    return Columns(
        matrix=matrix.iloc[:, given + lower + tested],
        tested=tested_names,
        contrast="; ".join(_in_words(term, variables, weighted) for term in variable.terms),
        variables=variables,
        added=[_as_argument(term) for term in lower_terms if set(positions[term]) & set(lower)],
        coded=_coded_as_numbers(terms, data),
        weighted=weighted,
    )
