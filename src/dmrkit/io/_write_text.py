"""Tables as delimited text."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

_ROWS = 2**16


def _cells(column: pd.Series) -> pa.Array:
    """Return a column, with an apostrophe before text that a spreadsheet would run as a formula."""
    if column.dtype.kind in "fiu":
        return pa.array(column)
    if column.dtype == "category":
        return _cells(column.cat.categories.to_series()).take(pa.array(codes := column.array.codes, mask=codes < 0))
    if column.dtype == bool:
        return pc.if_else(column.to_numpy(), "True", "False")
    text = pa.array(column.astype("str"), pa.large_string())
    guarded = pc.replace_substring_regex(text, r"(?s)^([\s\pZ]+[=+@-]|[=+@-].)", r"'\1")
    return (
        pc.if_else(column.map(pd.api.types.is_number).to_numpy(bool), text, guarded)
        if column.dtype == object
        else guarded
    )


def write_text(table: pd.DataFrame, path: Path, separator: str = "\t", na_rep: str = "") -> None:
    """Write a table in which no text is a formula. Text is quoted only in the rows around one that needs it."""
    header = pd.DataFrame([table.columns.astype("str")])
    with pa.output_stream(path) as stream:
        for part in (header, *(table.iloc[first : first + _ROWS] for first in range(0, len(table), _ROWS))):
            columns = [_cells(column) for _, column in part.items()]
            columns = [
                cells.cast("large_string").fill_null(na_rep) if na_rep and cells.null_count else cells
                for cells in columns
            ]
            texts = (cells for cells, dtype in zip(columns, part.dtypes, strict=True) if dtype.kind not in "fiub")
            plain = not any(
                pc.any(pc.match_substring_regex(cells.cast("large_string"), f'[{separator}"\r\n]')).as_py()
                for cells in texts
            )
            options = csv.WriteOptions(
                include_header=False, delimiter=separator, quoting_style="none" if plain else "needed"
            )
            csv.write_csv(pa.table(columns, list(map(str, range(len(columns))))), stream, options)
