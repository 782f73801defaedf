"""Formulas. They are stored with results and run again by null_check, so a stranger's must be harmless."""

import ast
import math
from typing import Any

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Factor, Term
from formulaic.utils.code import sanitize_variable_names

# The limits on a formula's characters, its terms, the variables of an interaction, and the columns of a spline.
MAX_LENGTH = 2000
MAX_TERMS = 1000
MAX_DEGREE = 6
MAX_BASIS = 100

_BASES = ("bs", "cr", "cc", "poly")
_FUNCTIONS = (
    *("C", "I", *_BASES, "center", "scale", "log", "log2", "log10", "exp"),
    *("np.log", "np.log2", "np.log10", "np.log1p", "np.exp", "np.sqrt", "np.abs"),
)
_ARITHMETIC = (
    *(ast.Expression, ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple, ast.keyword),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop),
)


def is_column(factor: Factor) -> bool:
    """Say whether a factor is a column's name, and not an expression such as ``log(age)``."""
    return factor.eval_method is Factor.EvalMethod.LOOKUP


def _size(node: ast.AST) -> float:
    """Bound the constants of an expression and what arithmetic makes of them. A variable, being floats, counts as 1."""
    if isinstance(node, ast.Constant):
        return abs(node.value) if isinstance(node.value, int | float) else 1.0
    if isinstance(node, ast.BinOp):
        left = max(_size(node.left), 1.0)
        right = max(_size(node.right), 1.0)
        if isinstance(node.op, ast.LShift) or _repeats(node.left) or _repeats(node.right):
            return math.inf
        if isinstance(node.op, ast.Pow):
            return math.pow(left, right)
        return max(float(left) * right, left + right)
    return max(map(_size, ast.iter_child_nodes(node)), default=1.0)


def _repeats(node: ast.AST) -> bool:
    """Say whether this is text or a list, which multiplying makes longer."""
    return isinstance(node, ast.List | ast.Tuple) or isinstance(getattr(node, "value", None), str | bytes)


def _names_in(node: ast.AST, formula: str) -> list[str]:
    """Return the variables of an expression that is only arithmetic and known functions."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call) and (function := ast.unparse(node.func)) in _FUNCTIONS:
        children.remove(node.func)
        widths = [*node.args[1:2], *(word for word in node.keywords if word.arg in ("df", "degree"))]
        if function in _BASES and max(map(_size, widths), default=0) > MAX_BASIS:
            raise ValueError(f"{ast.unparse(node)} in {formula!r} has over {MAX_BASIS} columns, which is the limit.")
    elif not isinstance(node, _ARITHMETIC):
        raise ValueError(
            f"{formula!r} uses {ast.unparse(node)}; a formula may use arithmetic and {', '.join(_FUNCTIONS)}."
        )
    if isinstance(node, ast.Name):
        return [node.id]
    return [name for child in children for name in _names_in(child, formula)]


def _count_terms(node: Any) -> float:
    """Bound the terms that formulaic would make of a parsed formula, before it merges those that are the same."""
    if not isinstance(node, ASTNode):
        return 1.0
    counts = [_count_terms(part) for part in node.args]
    symbol = node.operator.symbol
    if symbol in ("**", "^"):
        power = str(node.args[1])
        return math.pow(max(counts[0], 2), int(power) if power.isdigit() else 1)
    if symbol == ":":
        return math.prod(counts)
    if symbol == "*":
        # a * b is a + b + a:b.
        return sum(counts) + math.prod(counts)
    return sum(counts)


def _terms(text: str) -> tuple[list[Term], list[str]]:
    """Parse a formula, and raise OverflowError if it is past a limit."""
    if _count_terms(DefaultFormulaParser().get_ast(text)) > MAX_TERMS:
        raise OverflowError
    formula = Formula(text)
    if not isinstance(formula, SimpleFormula):
        raise ValueError(f"{text!r} must be one sum of terms, such as '~ age + sex'.")
    terms = [term for term in formula if term.degree]
    if max((term.degree for term in terms), default=0) > MAX_DEGREE:
        raise OverflowError

    names = []
    for factor in (factor for term in terms for factor in term.factors):
        if is_column(factor):
            names.append(factor.expr)
        else:
            aliases: dict[str, str] = {}
            tree = ast.parse(sanitize_variable_names(factor.expr, {}, aliases), mode="eval")
            names.extend(aliases.get(name, name) for name in _names_in(tree, text))
            if math.isinf(_size(tree)):
                raise OverflowError
    return terms, names


def parse(text: str) -> tuple[list[Term], list[str]]:
    """Return the terms of a formula other than the intercept, and the ``obs`` columns that they use."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"A formula has at most {MAX_LENGTH:,} characters, not {len(text):,}. Pass a list of names.")
    try:
        return _terms(text)
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"Cannot read the formula {text!r}: {error}") from error
    except (OverflowError, RecursionError) as error:
        raise ValueError(
            f"The formula {text!r} is past the limits: {MAX_TERMS:,} terms, {MAX_DEGREE} variables in an interaction, "
            "and arithmetic on numbers that a float can hold."
        ) from error
