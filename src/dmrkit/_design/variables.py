"""Decide what a sample column is, numbers or levels, and refuse what would be tested as something else."""

import re
import unicodedata
from collections import Counter

import numpy as np
import pandas as pd
from natsort import natsorted
from pandas.api import types

from dmrkit._core.codes import are_plain_labels
from dmrkit._utils.text import label, listing

# Nobody tests a factor with more levels than this if they are numbers, dates or doses.
_MAX_NUMBERED_LEVELS = 12
_INVISIBLE = "[\\s\u200b-\u200d\ufeff]"
_BLANKS = ("", ".", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan")
_QUANTITY = r"(?i)[<>~$€£≤≥]?=?\s*[+-]?\d+([.,]\d+)?\s*([a-zµμ%°][a-z/.° ]{0,11}[23²]?|\+)?(\s*\d+\s*[a-z]{1,7})?"
_NAMED_NUMBER = r"^\s*(?P<name>[^:=]*[^\W\d][^:=]*?)\s*[:=]\s*(?P<number>[+-]?\d+(?:[.,]\d+)?)(?:\s*[A-Za-z]+)?\s*$"
_DATE = r"(?i)(\d{1,4}[-/. ](\d{1,2}|[a-z]{3,9})[-/. ]\d{1,4}|[a-z]{3,9}\.? \d{1,2},? \d{4})([T ]\d{1,2}:.*)?"


def blank_as_missing(column: pd.Series) -> pd.Series:
    """Give text one Unicode form, and treat what can only stand for a missing value as one."""
    if types.is_numeric_dtype(column):
        return column
    levels = column.cat.categories if column.dtype == "category" else column.dropna().unique()
    forms = {level: _composed(level) for level in levels}
    if any(level != form for level, form in forms.items()):
        known = list(dict.fromkeys(forms.values()))
        dtype = pd.CategoricalDtype(known, column.cat.ordered) if column.dtype == "category" else column.dtype
        column = column.astype(object).map(forms).astype(dtype)
    blanks = [form for form in forms.values() if str(form).strip() in _BLANKS]
    return column.mask(column.isin(blanks)) if blanks else column


def _composed(level: object) -> object:
    return unicodedata.normalize("NFC", level) if isinstance(level, str) else level


def check_spelling(column: pd.Series) -> None:
    """Raise if two levels differ only in case or spaces."""
    levels = [label(level) for level in column.unique()]
    folded = [re.sub(_INVISIBLE, "", unicodedata.normalize("NFKC", level).casefold()) for level in levels]
    counts = Counter(folded)
    clashes = [level for level, form in zip(levels, folded, strict=True) if counts[form] > 1]
    if clashes and not getattr(column.dtype, "ordered", False):
        raise ValueError(
            f"{column.name!r} has levels that differ only in case or spaces: "
            f"{listing(sorted(clashes, key=str.casefold))}. Spell each group one way or, if they do differ, "
            "make it an ordered Categorical."
        )


def _are_labels(column: pd.Series, levels: pd.Series) -> bool:
    """Say whether levels that all read as numbers are plainly the names of groups.

    That a column is a Categorical says nothing if its categories are text, since saving a study makes it one.
    """
    if isinstance(column.dtype, pd.CategoricalDtype) and types.is_numeric_dtype(column.cat.categories):
        return True
    return are_plain_labels(str(column.name), levels)


def _check_bare_numbers(
    column: pd.Series, levels: pd.Series, numeric: pd.Series, *, tested: bool, as_levels: bool
) -> None:
    """Raise for numbers that are stored as text, or that a few stray words have made text."""
    has_commas = levels[numeric].str.contains(",").any()
    first = ", after replacing its decimal commas by points" if has_commas else ""
    fix = (
        f"If it is a measurement, convert it with pandas.to_numeric{first}. If these are labels, as of pairs or doses, "
        "make it an ordered Categorical."
    )
    if not numeric.all() and numeric.sum() > (~numeric).sum():
        raise ValueError(
            f"{column.name!r} holds numbers, but is text because of {listing(levels[~numeric])}. Set that to NaN. {fix}"
        )
    are_labels = as_levels or _are_labels(column, levels)
    too_many_to_test = tested and len(levels) > _MAX_NUMBERED_LEVELS
    if numeric.all() and (not are_labels or too_many_to_test):
        raise ValueError(
            f"{column.name!r} holds {len(levels)} different numbers as text or categories, such as {levels[0]!r}. {fix}"
        )


def _check_named_numbers(column: pd.Series, levels: pd.Series) -> None:
    """Raise for numbers that follow their name, as GEO writes a characteristic: "age: 50"."""
    named = levels.str.extract(_NAMED_NUMBER).dropna()
    if len(named) <= len(levels) / 2 or named["name"].nunique() != 1:
        return
    name = named["name"].iloc[0]
    if not are_plain_labels(name, named["number"]):
        raise ValueError(
            f"{column.name!r} holds numbers after a name, such as {levels[named.index[0]]!r}, and would be a "
            f"factor of {len(levels)} levels. Use a column of the numbers alone, as GEOquery's {name + ':ch1'!r} "
            "is, or make it an ordered Categorical if these are labels."
        )


def _check_dates_and_quantities(column: pd.Series, levels: pd.Series, numeric: pd.Series, *, tested: bool) -> None:
    """Raise for dates, or numbers with units. A few can be batches or doses, but those have several samples each."""

    def refuse(pattern: str, what: str, conversion: str) -> None:
        written = levels[~numeric & levels.str.strip().str.fullmatch(pattern)]
        if len(written) and len(written) + numeric.sum() > len(levels) / 2:
            raise ValueError(
                f"{column.name!r} holds {what} as text, such as {written.iloc[0]!r}, and would be a factor of "
                f"{len(levels)} levels. Convert it to {conversion}, or make it an ordered Categorical if these are "
                "labels."
            )

    few_samples_each = 2 * len(levels) > len(column)
    many_levels = len(levels) > _MAX_NUMBERED_LEVELS
    if few_samples_each or (many_levels and tested):
        refuse(_DATE, "dates", "days or years, with pandas.to_datetime")
    if few_samples_each or many_levels:
        refuse(_QUANTITY, "numbers with units or signs", "plain numbers")


def _check_not_numbers(column: pd.Series, *, tested: bool, as_levels: bool) -> None:
    """Raise for a measurement that would be fitted as a factor. ``as_levels`` says that the call asks for one."""
    labels = [label(level) for level in column.unique()]
    if not any(re.search(r"\d", text) for text in labels):
        return
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        return
    levels = pd.Series(labels)
    numeric = pd.to_numeric(levels.str.strip().str.replace(",", "."), errors="coerce").notna()
    _check_bare_numbers(column, levels, numeric, tested=tested, as_levels=as_levels)
    if not as_levels:
        _check_named_numbers(column, levels)
    _check_dates_and_quantities(column, levels, numeric, tested=tested)


def _check_storable(column: pd.Series) -> None:
    """Raise if two levels would name the same column of a result, which cannot have a slash."""
    levels = column.cat.categories
    clashes = levels[levels.str.replace("/", "_").duplicated(keep=False)]
    if len(clashes):
        raise ValueError(
            f"{column.name!r} has the levels {listing(clashes)}, which are the same once '/' is stored as '_'. "
            "Rename one."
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
        finite = np.isfinite(numbers)
        if not finite.all():
            raise ValueError(
                f"{column.name!r} is infinite for {listing(column.index[~finite])}. Set it to NaN to drop them."
            )
        if not as_levels:
            return numbers
    else:
        _check_not_numbers(column, tested=tested, as_levels=as_levels)
        check_spelling(column)
    if column.dtype != "category":
        # Saving a study sorts its text like this, so the baseline is the same afterwards: "day2" before "day10".
        order = sorted if types.is_numeric_dtype(column) else natsorted
        column = column.astype(pd.CategoricalDtype(order(column.unique())))
    levels = column.cat.remove_unused_categories().cat.rename_categories(label).cat.as_unordered()
    if tested:
        _check_storable(levels)
    return levels


def find_level(column: pd.Series, argument: str, value: object) -> str:
    """Return the level that ``group=``, ``reference=`` or an entry of ``contrast=`` names."""
    level = label(_composed(value))
    if level not in column.cat.categories:
        named = f"{value!r} in contrast=" if argument == "contrast" else f"{argument}={value!r}"
        raise ValueError(
            f"{named} is not a level of {column.name!r} among the usable samples: "
            f"{listing(column.cat.categories, limit=12)}."
        )
    return level
