"""Turn the names and formulas of a call into the columns of a design matrix."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from scipy import linalg

from dmrkit._core.container import Samples
from dmrkit._design.formulas import parse
from dmrkit._design.variables import as_variable, blank_as_missing, find_level
from dmrkit._utils.checks import check_unique
from dmrkit._utils.text import listing

type Names = str | Sequence[str]

# Keeps a column's name from being taken for the intercept, a number or a function.
_MARK = "\N{INVISIBLE SEPARATOR}"
_INTERCEPT = Term([Factor("1", eval_method="literal")])
# Fractions that were saved with three decimals still sum to 1 within this.
_ROUNDED_SUM = 0.005
_ROUNDED_ZERO = 1e-7
_MOST_CODES = 9


def as_list(names: Names | None) -> list[str]:
    """Return one name, several or none as a list."""
    listed = [] if names is None else [names] if isinstance(names, str) else list(names)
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
    """The columns that were given by name: those of each ``obsm`` entry, and those of ``obs``."""


def _exact_fractions(table: pd.DataFrame) -> pd.DataFrame:
    """Return any fractions in which a solver has left traces of zeros, without them. They would pass for variation."""
    numbers = table.select_dtypes("floating")
    traces = (numbers.abs() < _ROUNDED_ZERO) & (numbers != 0)
    if not traces.any(axis=None):
        return table[[]]
    cleaned = table.assign(**numbers.mask(traces, 0.0))
    # A measurement may well be this small.
    return cleaned[_fractions_among(cleaned.dropna())]


def read_side(samples: Samples, names: Names | None) -> Side:
    """Look up names, and parse the entries that start with ``~``."""
    terms: list[Term] = []
    columns: dict[str, pd.Series] = {}
    sources: dict[str | None, list[str]] = {}
    formulas = [name for name in as_list(names) if name.startswith("~") and not samples.has_column(name)]
    for name in as_list(names):
        if name in formulas:
            parsed, used = parse(name)
            terms += parsed
            columns |= {column: samples.column(column) for column in used}
        else:
            table = samples.table(name)
            terms += [Term([Factor(column, eval_method="lookup")]) for column in table]
            columns |= {str(column): values for column, values in table.items()}
            sources.setdefault(None if samples.has_column(name) else name, []).extend(table)
    table = pd.DataFrame(
        {name: blank_as_missing(column) for name, column in columns.items()}, index=samples.adata.obs_names
    )
    for source in filter(lambda names: len(names) > 1, sources.values()):
        table = table.assign(**_exact_fractions(table[list(dict.fromkeys(source))]))
    return Side(list(dict.fromkeys(terms)), table, bool(formulas), list(sources.values()))


def _are_fractions(parts: pd.DataFrame) -> bool:
    """Say whether columns sum to 1 or to 100, and are not just the indicators of a factor."""
    whole = any(np.allclose(parts.sum(axis=1), total, rtol=_ROUNDED_SUM) for total in (1, 100))
    return whole and parts.any().sum() > 1 and not parts.isin([0, 1]).all(axis=None)


def _fractions_among(table: pd.DataFrame) -> list[str]:
    """Return the columns that are fractions of a whole, if there are any."""
    parts = table.select_dtypes("number").astype(float)
    parts = parts.loc[:, ((parts >= 0) & (parts <= 100)).all()]
    if not parts.empty and not _are_fractions(parts):
        # Among other covariates, the fractions are those that a fit of the constant needs.
        weights = np.linalg.lstsq(parts.to_numpy(), np.ones(len(parts)))[0]
        parts = parts.loc[:, (weights > weights.max() / 2) | ~parts.any()]
    return list(parts) if _are_fractions(parts) else []


def _implied_fractions(table: pd.DataFrame) -> list[str]:
    """If columns are fractions of a whole, return the largest, and any that are too rare to add to the others."""
    if table.shape[1] < 2 or not (fractions := _fractions_among(table)):
        return []
    parts = table[fractions].astype(float)
    largest = parts.mean().idxmax()
    others = parts.drop(columns=largest)
    r, order = linalg.qr(others - others.mean(), mode="r", pivoting=True)
    return [largest, *others.columns[order[np.count_nonzero(np.abs(np.diag(r)) > 1e-9) :]]]


@dataclass(frozen=True)
class Columns:
    """A design matrix whose last ``len(tested)`` columns are tested."""

    matrix: pd.DataFrame
    tested: list[str]
    """Short names of the tested columns."""
    contrast: str
    variables: pd.DataFrame
    """The tested variables, as numbers or levels."""
    added: list[str]
    """The lower-order terms of a tested interaction that were not given, as ``covariates=`` would name them."""
    coded: list[str]
    """A sentence for each column that may be a category, and is fitted as a number."""


def _codes(column: pd.Series) -> str:
    """List the values of a column that has only a few whole numbers, as a category's codes are."""
    values = np.unique(column) if column.dtype == float else np.empty(0)
    few = 2 < len(values) <= min(_MOST_CODES, len(column) / 2) and values[0] >= 0 and values[-1] <= _MOST_CODES
    return ", ".join(f"{value:g}" for value in values) if few and not (values % 1).any() else ""


def without_codes(contrast: str) -> str:
    """Return a contrast as it is in any sample of the variable."""
    return re.sub(r" \([\d, ]+ as a number\)", "", contrast)


def _describe(variables: pd.DataFrame, terms: list[Term], group: str | None) -> str:
    words = []
    for term in map(str, terms):
        name = term.strip("`")
        if name not in variables:
            words.append(term)
        elif isinstance(variables[name].dtype, pd.CategoricalDtype):
            baseline, *others = variables[name].cat.categories
            words.append(f"{name}: {group or ', '.join(others)} vs {baseline}")
        else:
            codes = _codes(variables[name])
            words.append(f"per unit of {name}" + f" ({codes} as a number)" * bool(codes))
    return "; ".join(words)


def _lower_orders(tested: list[Term], covariates: list[Term]) -> list[Term]:
    """Return the terms that the tested interactions are built from, and that the model lacks."""
    parts = (
        Term(list(factors))
        for term in tested
        for degree in range(1, term.degree)
        for factors in combinations(term.factors, degree)
    )
    return [term for term in dict.fromkeys(parts) if term not in tested and term not in covariates]


def _as_argument(term: Term) -> str:
    looked_up = [factor.eval_method is Factor.EvalMethod.LOOKUP for factor in term.factors]
    if looked_up == [True]:
        return str(term.factors[0].expr)
    return "~ " + ":".join(f"`{f.expr}`" if quote else f.expr for f, quote in zip(term.factors, looked_up, strict=True))


def _marked(factor: Factor) -> Factor:
    looked_up = factor.eval_method is Factor.EvalMethod.LOOKUP
    return Factor(_MARK + factor.expr + _MARK, eval_method="lookup") if looked_up else factor


def _evaluate(terms: list[Term], data: pd.DataFrame) -> tuple[pd.DataFrame, list[list[int]]]:
    """Return the design matrix, which starts with the intercept, and the positions of each term's columns."""
    marked = [Term([_marked(factor) for factor in term.factors]) for term in terms]
    formula = SimpleFormula([_INTERCEPT, *marked], _ordering="degree")
    try:
        with np.errstate(all="ignore"):
            matrix = formula.get_model_matrix(
                data.join(data.add_prefix(_MARK).add_suffix(_MARK)), context={}, na_action="ignore"
            )
    except FormulaicError as error:
        raise ValueError(f"Cannot evaluate the formula: {str(error).replace(_MARK, '')}") from error
    table = pd.DataFrame(matrix.to_numpy(float), data.index, matrix.columns.str.replace(_MARK, ""))
    if not (finite := np.isfinite(table.to_numpy())).all():
        raise ValueError(
            f"{listing(table.columns[~finite.all(axis=0)])} is not finite for "
            f"{listing(data.index[~finite.all(axis=1)])}."
        )
    return table, [list(matrix.model_spec.term_indices[term]) for term in marked]


def _check_widths(terms: list[Term], data: pd.DataFrame) -> None:
    """Refuse an interaction that has more columns than there are samples, before it is built."""
    for term in terms:
        widths = (len(_evaluate([Term([factor])], data)[1][0]) for factor in term.factors)
        if term.degree > 1 and (width := math.prod(widths)) >= len(data):
            raise ValueError(
                f"{str(term)!r} has {width:,} columns and there are only {len(data)} usable samples, which leaves no "
                "residual degrees of freedom."
            )


def _new_directions(matrix: pd.DataFrame, given: list[int], extra: list[int]) -> list[int]:
    """Return those of the ``extra`` columns that the ``given`` ones do not span, as a spline spans its variable."""
    columns, kept = matrix.to_numpy() / np.linalg.norm(matrix, axis=0).clip(1e-300), list(given)
    for j in extra:
        left = columns[:, j] - columns[:, kept] @ np.linalg.lstsq(columns[:, kept], columns[:, j])[0]
        kept += [j] * bool(np.linalg.norm(left) > 1e-9)
    return kept[len(given) :]


def _declared_factors(terms: list[Term]) -> set[str]:
    """Return the columns that a formula makes factors of, as ``C(pair)`` does."""
    matches = (re.match(r"C\(\s*`?([^`,)]+)", factor.expr) for term in terms for factor in term.factors)
    return {match[1].strip() for match in matches if match}


def build_columns(variable: Side, covariates: Side, rows: np.ndarray, group: object, reference: object) -> Columns:
    """Code the terms on the samples in ``rows``. With ``group``, the variable's other levels become covariates."""
    if shared := [term for term in variable.terms if term in covariates.terms]:
        raise ValueError(f"{listing(shared)} cannot be both tested and a covariate.")
    if not variable.terms:
        raise ValueError("Give a variable to test.")
    plain = not variable.has_formula
    chosen = group is not None or reference is not None
    if chosen and not (plain and len(variable.terms) == 1):
        raise ValueError(
            "group= and reference= apply to a single variable. For several, order each one's categories, baseline "
            "first."
        )

    adjusted = covariates.table.iloc[rows]
    implied = [
        name for source in covariates.sources for name in _implied_fractions(adjusted[list(dict.fromkeys(source))])
    ]
    factors = _declared_factors([*covariates.terms, *variable.terms])

    def is_factor(column: pd.Series) -> bool:
        # Numbers stay numbers here, since another term of the formula may use them so.
        return column.name in factors and not pd.api.types.is_numeric_dtype(column)

    frame = {
        name: column.astype(float)
        if name in implied
        else as_variable(column, tested=False, as_levels=is_factor(column))
        for name, column in adjusted.items()
    }
    for name, column in variable.table.iloc[rows].items():
        indicator = plain and name not in frame and column.isin([0, 1]).all()
        frame[name] = as_variable(column, tested=True, as_levels=chosen or bool(indicator) or is_factor(column))
    first = variable.table.columns[0]
    if chosen:
        levels = list(frame[first].cat.categories)
        level = None if group is None else find_level(frame[first], "group", group)
        default = next(x for x in levels if x != level)
        baseline = find_level(frame[first], "reference", default if reference is None else reference)
        if level == baseline:
            raise ValueError(f"group= and reference= are both {level!r}.")
        # The chosen level goes last, where the tested columns are.
        frame[first] = frame[first].cat.reorder_categories(sorted(levels, key=lambda x: (x != baseline) + (x == level)))
        group = level

    data, lower = pd.DataFrame(frame), _lower_orders(variable.terms, covariates.terms)
    terms = [*covariates.terms, *lower, *variable.terms]
    _check_widths(terms, data)
    matrix, positions = _evaluate(terms, data)
    of_term = dict(zip(terms, positions, strict=True))
    tested = [index for term in variable.terms for index in of_term[term]]
    tested = tested if group is None else tested[-1:]
    if not tested:
        raise ValueError(f"The covariates already span {listing(variable.terms)}, so nothing is left to test.")
    extra = [index for term in lower for index in of_term[term]]
    given = [j for j, name in enumerate(matrix.columns) if j not in tested + extra and not (j and name in implied)]
    extra = _new_directions(matrix, given, extra)
    added = [_as_argument(term) for term in lower if set(of_term[term]) & set(extra)]
    names = [str(name).replace("[T.", "[").replace("/", "_") for name in matrix.columns[tested]]
    check_unique(pd.Index(names), "The tested terms, in which '/' is stored as '_',")
    variables = data[variable.table.columns]
    contrast = _describe(variables, variable.terms, None if group is None else str(group))
    plainly = [f.expr for term in terms for f in term.factors if f.eval_method is Factor.EvalMethod.LOOKUP]
    codes = {name: _codes(data[name]) for name in plainly}
    coded = [f"{name} has the values {own}, and is fitted as a number" for name, own in codes.items() if own]
    return Columns(matrix.iloc[:, given + extra + tested], names, contrast, variables, added, coded)
