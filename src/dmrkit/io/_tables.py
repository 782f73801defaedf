"""Tab-separated tables whose first column holds ids."""

from os import PathLike

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from dmrkit._core.checks import check_unique

type Source = str | PathLike[str]

# "None" and "null" are not here: they are ordinary levels of a treatment or a genotype.
_MISSING = ["", "NA", "NaN", "nan", "N/A", "#N/A"]


def read_table(path: Source, what: str) -> pd.DataFrame:
    """Read a file, compressed or not, indexed by its first column as text."""
    parse = csv.ParseOptions(delimiter="\t")
    # One row of a large cohort is longer than the default block.
    read = csv.ReadOptions(block_size=2**24)
    try:
        with csv.open_csv(path, read, parse) as reader:
            names = pd.Index(reader.schema.names)
        if len(names) < 2:
            raise ValueError(
                f"{path} has only one column; {what} must be separated by tabs, with ids in the first column."
            )
        convert = csv.ConvertOptions(
            column_types={names[0]: pa.string()},
            null_values=_MISSING,
            strings_can_be_null=True,
            true_values=[],
            false_values=[],
        )
        check_unique(names.str.strip(), f"The column names of {path}")
        table: pd.DataFrame = csv.read_csv(path, read, parse, convert).to_pandas(date_as_object=False)
    except FileNotFoundError:
        raise
    except (pa.ArrowInvalid, UnicodeDecodeError, OSError) as error:
        raise ValueError(
            f"Cannot read {what} from {path} as tab-separated UTF-8 text with one header row: {error}"
        ) from error
    table = table.dropna(how="all").rename(columns=str.strip)
    ids = table.pop(table.columns[0]).str.strip()
    if ids.isna().any():
        raise ValueError(f"Row {ids.index[ids.isna()][0] + 1} below the header of {path} has no id.")
    table.index = pd.Index(ids).rename(None)
    check_unique(table.index, f"The ids in {path}")
    return table
