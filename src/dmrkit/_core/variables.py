"""Decide what a sample column is, numbers or levels, and refuse what would be tested as something else."""

import numpy as np
import pandas as pd
from pandas.api import types

from dmrkit._core.report import listing

# Beyond this many levels, digits stored as text are taken for a measurement and not for labels.
_MAX_NUMBERED_LEVELS = 12


def blank_as_missing(column: pd.Series) -> pd.Series:
    """Treat empty text as a missing value."""
    return column if types.is_numeric_dtype(column) else column.mask(column.astype("str").str.strip() == "")


def label(level: object) -> str:
    """Return a level as text, the same for 1 and 1.0."""
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


def check_spelling(column: pd.Series) -> None:
    """Raise if two levels differ only in case or spaces."""
    levels = pd.Series([label(level) for level in column.unique()])
    folded = levels.str.casefold().str.replace(r"\s+", "", regex=True)
    if (clashes := folded.duplicated(keep=False)).any():
        raise ValueError(
            f"{column.name!r} has levels that differ only in case or spaces: "
            f"{listing(sorted(levels[clashes], key=str.casefold))}. Spell each group one way."
        )


def _check_not_numbers(column: pd.Series, *, tested: bool) -> None:
    levels = pd.Series([label(level) for level in column.unique()])
    numeric = pd.to_numeric(levels.str.strip().str.replace(",", "."), errors="coerce").notna()
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if declared and column.cat.ordered:
        return
    fix = "Convert it with pandas.to_numeric, or make it an ordered Categorical if these are labels."
    if not numeric.all() and numeric.sum() > (~numeric).sum():
        raise ValueError(
            f"{column.name!r} holds numbers, but is text because of {listing(levels[~numeric])}. Set that to NaN. {fix}"
        )
    if numeric.all() and len(levels) > _MAX_NUMBERED_LEVELS and (tested or not declared):
        raise ValueError(
            f"{column.name!r} holds {len(levels)} different numbers as text or categories, such as {levels[0]!r}. {fix}"
        )


def as_variable(column: pd.Series, *, tested: bool, as_levels: bool = False) -> pd.Series:
    """Return a column without missing values as floats, or as a categorical with text levels, the baseline first."""
    column = column.infer_objects()
    if types.is_datetime64_any_dtype(column) or types.is_timedelta64_dtype(column):
        raise ValueError(f"{column.name!r} holds dates or times. Convert it to numbers, or to text for batches.")
    if column.nunique() < 2:
        raise ValueError(
            f"{column.name!r} has only one value, {label(column.iloc[0])!r}, in the {len(column)} samples that can be "
            "used."
        )
    if types.is_numeric_dtype(column) and not types.is_bool_dtype(column):
        numbers = column.astype(float)
        if not (finite := np.isfinite(numbers)).all():
            raise ValueError(
                f"{column.name!r} is infinite for {listing(column.index[~finite])}. Set it to NaN to drop them."
            )
        if not as_levels:
            return numbers
    else:
        check_spelling(column)
        _check_not_numbers(column, tested=tested)
    levels = column.astype("category").cat.remove_unused_categories()
    return levels.cat.rename_categories(label).cat.as_unordered()


def find_level(column: pd.Series, argument: str, value: object) -> str:
    """Return the level that ``group=`` or ``reference=`` names."""
    if (level := label(value)) not in column.cat.categories:
        raise ValueError(
            f"{argument}={value!r} is not a level of {column.name!r} among the usable samples: "
            f"{listing(column.cat.categories, limit=12)}."
        )
    return level
