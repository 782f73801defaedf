"""Codes for a missing value, such as -9 or ``unknown``, which would otherwise be fitted as if they were observed."""

import numpy as np
import pandas as pd

from dmrkit._kernels.jit import Floats
from dmrkit._utils.text import listing

CODES = (-99999, -9999, -999, -99, -9, 99, 999, 9999, 99999)
# Smaller numbers are codes too, but only this far from the others: 9 beside 0, 1 and 2, or -1 beside ages.
_LEAST_GAP = dict.fromkeys(CODES, 0.0) | {9: 6.0, -1: 2.0}
_WORDS = r"null|unk|(not|un)(known|available|reported|recorded|specified)|missing|nodata|\?+"
# The M-value of the smallest beta that a float can tell from 1.
_LARGEST_M = 53


def _number_codes(values: Floats) -> list[int]:
    """Return the codes that stand apart from a column's other values, or that are its commonest by far."""
    present = [code for code in _LEAST_GAP if (values == code).any()]
    found = []
    for code in present:
        others = values[~np.isin(values, [other for other in present if abs(other) >= abs(code)])]
        if not len(others):
            continue
        gap, large = max(others.min() - code, code - others.max()), abs(code) >= 999
        apart = gap > _LEAST_GAP[code] and (large or code < 0 <= others.min() or gap > np.ptp(others) / 2)
        if apart or (large and np.sum(values == code) > 2 * np.unique(others, return_counts=True)[1].max()):
            found.append(code)
    return found


def check_column(column: pd.Series) -> None:
    """Raise if a column of samples holds what may be a code for a missing value."""
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan)
        found: list[object] = [*_number_codes(values[np.isfinite(values)])]
    else:
        levels = pd.Series(column.dropna().unique(), dtype=object)
        numbers = pd.to_numeric(levels.astype("str"), errors="coerce")
        words = levels.astype("str").str.lower().str.replace(r"[\s_'\[\]()<>.-]", "", regex=True).str.fullmatch(_WORDS)
        # Among levels that are words, any code stands apart.
        codes = _number_codes(numbers.dropna().to_numpy(float)) if numbers.count() > len(levels) / 2 else CODES
        found = list(levels[words | numbers.isin(codes)])
    if found:
        marked = column.isin(found)
        raise ValueError(
            f"{column.name!r} is {listing(found)} for {listing(column.index[marked], limit=3)}, which may be a code "
            f"for a missing value. If so, blank it: adata.obs.loc[adata.obs[{column.name!r}].isin({found!r}), "
            f"{column.name!r}] = None. If it is real, say so: {keep_as_is(str(column.name))}."
        )


def keep_as_is(name: str) -> str:
    """Return the statement that exempts a column, or the values ``X``, from these checks."""
    return f"adata.uns.setdefault('dmrkit', {{}})['as_is'] = [{name!r}]"


def codes_among(values: Floats, *, m_values: bool) -> list[float]:
    """Return what no measurement is likely to be: a code that is commoner than all values near it together."""
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    if m_values and max(-low, high) > _LARGEST_M:
        return [float(low if -low > high else high)]
    found: list[float] = []
    for code in CODES:
        if low <= code <= high and (count := np.count_nonzero(values == code)):
            # Rounded values hit a whole number by chance.
            by_chance = np.allclose(values[0], values[0].round(4), rtol=1e-7, atol=0, equal_nan=True)
            if count > np.count_nonzero(np.abs(values - code) <= abs(code) / 9) - count + by_chance:
                found.append(code)
    return found
