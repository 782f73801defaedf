"""From the text of cells to numbers and typed columns."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dmrkit._kernels.jit import Floats
from dmrkit._utils.ids import in_one_piece
from dmrkit._utils.log import logger
from dmrkit._utils.text import label, listing

type Labels = Sequence[str] | NDArray[np.object_] | pd.Index

# "None" and "null" are ordinary levels of a treatment or a genotype, so they are missing only among numbers.
MISSING = ["", "NA", "NaN", "nan", "N/A", "n/a", "#N/A", "<NA>"]
NO_NUMBER = [*MISSING, "NULL", "null", "None", "."]

_NUMBER = r"[+-]?(\d+{0}?\d*|{0}\d+)([eE][+-]?\d+)?"
NUMBER = re.compile(_NUMBER.format("[.,]"))
# 1,234 and 1.234 are each a thousand in some countries and about one in others.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_SCIENTIFIC = r"\d(?:[.,](\d+)[eE]\+?|[eE]\+)(\d{1,2})"


def decimal_mark(cells: Iterable[str], delimiter: str) -> tuple[str, bool]:
    """Return the mark that most of the unambiguous numbers use, and whether any does. Semicolons suggest commas."""
    numbers = [cell for cell in map(str.strip, cells) if NUMBER.fullmatch(cell)]
    commas, points = (sum(mark in cell and not _GROUPED.fullmatch(cell) for cell in numbers) for mark in ",.")
    if commas or points:
        return "," if commas > points else ".", True
    return "," if delimiter == ";" else ".", False


def _without(cells: pa.Array, missing: list[str]) -> pa.Array:
    cells = in_one_piece(cells)
    # Looking up every cell would take half as long as converting it.
    short = pc.less_equal(pc.binary_length(cells), max(map(len, missing))).fill_null(False)
    absent = pc.replace_with_mask(short, short, pc.is_in(cells.filter(short), pa.array(missing)))
    return pc.if_else(absent, None, cells) if absent.true_count else cells


def tidy(cells: pa.Array, missing: list[str]) -> pa.Array:
    """Strip spaces, and turn the marks of missing values into nulls."""
    return _without(pc.utf8_trim_whitespace(cells), missing)


def to_numbers(cells: pa.Array, decimal: str, source: str, rows: Labels, columns: Labels) -> Floats:
    """Return text as numbers, NaN where it is missing. The cells run row by row, and an error names their place."""
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            # Cells that fail a cast are slow, and missing ones are common.
            return _without(cells, NO_NUMBER).cast(pa.float64()).to_numpy(zero_copy_only=False)
    cells = pc.replace_substring(tidy(cells, NO_NUMBER), "\N{MINUS SIGN}", "-")
    valid = pc.match_substring_regex(cells, f"^({_NUMBER.format(f'[{decimal}]')}|[+-]?(?i:inf))$")
    if (position := pc.index(valid, False).as_py()) >= 0:
        row, column = divmod(position, len(columns))
        raise ValueError(
            f"{source} has {cells[position].as_py()!r} in row {rows[row]!r}, column {columns[column]!r}, where a "
            f"number with the decimal mark {decimal!r} is expected."
        )
    return pc.replace_substring(cells, decimal, ".").cast(pa.float64()).to_numpy(zero_copy_only=False)


def as_text(column: pd.Series) -> pd.Series:
    """Return ids as text, the same for 7 and 7.0; missing ones stay missing."""
    if pd.api.types.is_float_dtype(column):
        column = column.map(label, na_action="ignore")
    return column.astype("str").str.strip()


def typed(column: pd.Series, decimal: str = ".", certain: bool = False) -> pd.Series:
    """Return a column of text as numbers if that loses nothing; codes such as 007 stay text.

    Where the table has shown its decimal mark, the other mark may group thousands.
    """
    separator = "[" + {".": ",", ",": "."}[decimal] * certain + "' \xa0\u202f]"
    original = column
    grouped = column.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{decimal}]\d+)?")
    column = column.mask(grouped, column[grouped].str.replace(separator, "", regex=True))
    present = column.dropna()
    numeric = present.str.fullmatch(_NUMBER.format(f"[{decimal}]"))
    if not numeric.all() or present.str.match(r"0\d|\d{16,}$").any():
        if not numeric.all() and present.str.fullmatch(NUMBER.pattern).mean() > 0.5:
            logger.warning("A column of numbers stays text because of %s.", listing(present[~numeric].unique()))
        return original
    numbers = column.str.replace(decimal, ".").astype(float)
    whole = len(present) == len(column) and present.str.fullmatch(r"[+-]?\d+").all()
    return numbers.astype(np.int64) if whole else numbers


def storable_type(column: pd.Series) -> pd.Series:
    """Return a column that has a type already in that type, unless h5ad cannot hold it."""
    column = column.infer_objects()
    if column.dtype == "category" and not pd.api.types.is_string_dtype(column.cat.categories):
        # Numbers that were declared a factor stay one. As text, only an order says that they are no measurement.
        labels = column.cat.rename_categories(label)
        return labels.cat.as_ordered() if column.cat.categories.dtype.kind in "iuf" else labels
    if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
        if column.hasnans and pd.api.types.is_integer_dtype(column) and (column.abs() > 2**53).any():
            return column
        return column.astype(float if column.hasnans else getattr(column.dtype, "numpy_dtype", column.dtype))
    return column if column.dtype in ("category", "bool", "boolean") else column.astype("str")


def _is_rounded(cell: str) -> bool:
    """Say whether a whole number in scientific notation lacks digits. R writes 1e+05 where it is exact and shorter."""
    match = re.fullmatch(_SCIENTIFIC, cell)
    assert match
    decimals, exponent = match[1] or "", int(match[2])
    from_r = "e" in cell and not decimals.endswith("0") and len(cell) - 1 <= exponent < 9
    return len(decimals) < exponent and not from_r


def check_digits(cells: pd.Series | pd.Index, where: str) -> None:
    """Raise if ids or positions were rounded by a spreadsheet, as to 2.00144E+11 or 2.00144E+11_R01C01."""
    text = pd.Series(cells).astype("str").str.strip()
    numbers = text[text.str.fullmatch(_SCIENTIFIC)]
    chips = text[text.str.contains(r"\d[eE][+.]?\d\d_R\d\dC\d\d")]
    # Saved once more, as numbers, chips show zeros in place of their last six digits.
    padded = text.str.fullmatch(r"[1-9]\d{5}0{6}(\.0)?(_R\d\dC\d\d)?") & ~text.str.contains("0{11}")
    zeros = text[padded] if (padded | text.isna()).all() else []
    if (cell := next(chain(filter(_is_rounded, numbers), chips, zeros), None)) is not None:
        raise ValueError(
            f"{cell!r} in {where} has lost digits, as a long number does in a spreadsheet. Restore them from the "
            "original file, and format the column as text before saving."
        )


def positions(column: pd.Series, source: str) -> pd.Series:
    """Return a column of whole numbers as floats, NaN where it is missing. Digits may be grouped by thousands."""
    numbers = column
    if not pd.api.types.is_numeric_dtype(column):
        text = column.astype("str")
        if (text.str.fullmatch("[0-9]{1,15}") | text.isna()).all():
            return pd.Series(pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False), index=column.index)
        check_digits(text, f"column {column.name!r} of {source}")
        text = text.str.replace(r"^(\d),(\d+[eE])", r"\1.\2", regex=True)
        grouped = text.str.fullmatch(r"[1-9]\d{0,2}([,.' \xa0\x{202f}]\d{3})+").fillna(False)
        # Only a second point shows that points group digits, and are not decimal.
        grouped &= ~text.str.contains(".", regex=False) | (text.str.count(r"\.") > 1).any()
        text = text.mask(grouped, text[grouped].str.replace(r"\D", "", regex=True))
        numbers = pd.to_numeric(text.mask(text.str.fullmatch(r"[1-9]\d{0,2}\.\d{3}")), errors="coerce")
    numbers = pd.Series(numbers.to_numpy(float, na_value=np.nan), index=column.index)
    if len(invalid := column[(column.notna() & ~((numbers >= 0) & (numbers % 1 == 0))).to_numpy()]):
        raise ValueError(
            f"{source} has {str(invalid.iloc[0])!r} in row {invalid.index[0]!r}, column {column.name!r}, where a whole "
            "number of at least 0 is expected."
        )
    return numbers
