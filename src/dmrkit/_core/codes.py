"""Codes for a missing value, such as -9 or ``unknown``, which would otherwise be fitted as if they were observed."""

import re

import numpy as np
import pandas as pd

from dmrkit._kernels.jit import Floats
from dmrkit._utils.text import listing

CODES = (-99999, -9999, -999, -99, -9, 99, 999, 9999, 99999)
# Questionnaires have several codes, as for "refused" and "not asked".
_IN_SURVEYS = (-9998, -998, -888, -777, -98, -97, -88, -77, -8, -7, 97, 98, 777, 888, 998, 999.9, 9998)
_R_MISSING_INTEGER = -(2**31)
# Smaller numbers are codes too, but only this far from the others: 9 beside 0, 1 and 2, or -1 beside ages.
_LEAST_GAP = dict.fromkeys((*CODES, *_IN_SURVEYS, _R_MISSING_INTEGER), 0.0) | {9: 6.0, -1: 2.0}
_WORDS = (
    r"null|nan?|n/a|unk|(not|un)(known|available|reported|recorded|specified|evaluated)|missing|nodata|\?+|#\S+[!?]"
)
# The M-value of the smallest beta that a float can tell from 1.
_LARGEST_M = 53
# No measurement is written like this: one digit as the code of a category, a leading zero, or the number of a chip.
_LABEL_NUMBER = r"\d|0\d+|\d{9,}"
_LABELS = re.compile(
    r"(?i)(sample\W?_?)?(sentrix|slide|barcode|(bead)?chip|plate|batch|pair|subject|donor|patient|family)"
    r"([\W_]*(id|barcode([\W_]*a)?|number|no))?"
)


def names_labels(name: str) -> bool:
    """Say whether a column's name shows that its numbers stand for chips, plates, batches, pairs or subjects."""
    return _LABELS.fullmatch(name) is not None


def are_plain_labels(name: str, levels: pd.Series) -> bool:
    """Say whether distinct texts that all read as numbers plainly name groups. Two give one model either way."""
    return len(levels) <= 2 or names_labels(name) or bool(levels.str.strip().str.fullmatch(_LABEL_NUMBER).all())


def _number_codes(values: Floats) -> list[float]:
    """Return the codes that stand apart from a column's other values, or that are its commonest by far."""
    present, found = [code for code in _LEAST_GAP if (values == code).any()], []
    for code in present:
        if len(others := values[~np.isin(values, [other for other in present if abs(other) >= 0.75 * abs(code)])]):
            gap, large = max(others.min() - code, code - others.max()), abs(code) >= 999
            apart = gap > _LEAST_GAP[code] and (large or code < 0 <= others.min() or gap > np.ptp(others) / 2)
            if apart or (large and np.sum(values == code) > 2 * np.unique(others, return_counts=True)[1].max()):
                found.append(code)
    return found


def _word_codes(levels: pd.Series) -> list[object]:
    text = levels.astype("str").str.strip()
    numbers = pd.to_numeric(text, errors="coerce")
    bare = text.str.lower().str.replace(r"[\s_'\[\]()<>.-]", "", regex=True)
    # Among levels that are words, any code stands apart. A dash is a level only beside a plus.
    codes = _number_codes(numbers.dropna().to_numpy(float)) if numbers.count() > len(levels) / 2 else CODES
    dashes = (bare == "") & ~text.str.contains("+", regex=False).any()
    return list(
        levels[bare.str.fullmatch(_WORDS) | text.str.fullmatch(r"\[[A-Za-z ]+\]") | dashes | numbers.isin(codes)]
    )


def check_column(column: pd.Series, as_is: list[str]) -> None:
    """Raise if a column of samples that is not to be taken ``as_is`` holds what may be a code for a missing value."""
    if column.name in as_is:
        return
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan)
        found: list[object] = [*_number_codes(values[np.isfinite(values)])]
    else:
        found = _word_codes(pd.Series(column.dropna().unique(), dtype=object))
    if found:
        marked = column.isin(found)
        raise ValueError(
            f"{column.name!r} is {listing(found)} for {listing(column.index[marked], limit=3)}, which may be a code "
            f"for a missing value. If so, blank it: adata.obs.loc[adata.obs[{column.name!r}].isin({found!r}), "
            f"{column.name!r}] = None. If it is real, say so: {keep_as_is([*as_is, str(column.name)])}."
        )


def keep_as_is(names: list[str]) -> str:
    """Return the statement that exempts columns, or the values ``X``, from these checks."""
    return f"adata.uns.setdefault('dmrkit', {{}})['as_is'] = {names!r}"


def codes_among(values: Floats, *, m_values: bool) -> list[float]:
    """Return what no measurement is likely to be: a code that is commoner than all values near it together.

    That may be so among all of some probes x samples, or in a single probe.
    """
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    if m_values and max(-low, high) > _LARGEST_M:
        return [float(low if -low > high else high)]
    found: list[float] = []
    for code in CODES:
        if low <= code <= high and (exact := np.sum(values == code, axis=1)).any():
            # Rounded values hit a whole number by chance.
            by_chance = np.allclose(values[0], values[0].round(4), rtol=1e-7, atol=0, equal_nan=True)
            surplus = 2 * exact - np.sum(np.abs(values - code) <= abs(code) / 9, axis=1)
            if max(surplus.max(), surplus.sum()) > by_chance:
                found.append(code)
    return found
