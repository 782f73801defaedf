"""BED files: a chromosome, a start and an end, with or without a line that names the columns."""

from pathlib import Path

import pandas as pd

from dmrkit._genome.coordinates import as_regions
from dmrkit.io._table.columns import Columns
from dmrkit.io._table.text import Delimited


def open_bed(path: Path) -> Delimited:
    """Return its table, whose columns are numbered from 1 unless the file names them."""
    table = Delimited(path, named=False)
    if len(table.header) < 3:
        raise ValueError(f"{path} is not a BED file, which has a chromosome, a start and an end in each row.")
    if len(table.above) == len(table.header) and all(map(str.strip, table.above[:3])):
        table.header = [name.strip() for name in table.above]
    return table


def bed_places(columns: Columns) -> pd.DataFrame:
    """Return the first three columns as coordinates."""
    places = pd.DataFrame({"Chromosome": columns.text(0), "Start": columns.positions(1), "End": columns.positions(2)})
    if (lacking := places.isna().any(axis=1).to_numpy()).any():
        raise ValueError(f"Row {lacking.argmax() + 1} of {columns.name} lacks its chromosome, start or end.")
    return places


def read_bed(path: Path) -> pd.DataFrame:
    """Return its regions, named by the fourth column."""
    table = open_bed(path)
    columns = table.read(range(min(len(table.header), 4)))
    names = columns.cells[3].replace(".", None) if 3 in columns.cells else None
    return as_regions(bed_places(columns).assign(Name=names))
