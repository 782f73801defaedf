"""BED files: a chromosome, a start and an end, with or without a line that names the columns."""

from pathlib import Path

import pandas as pd

from dmrkit._genome.coordinates import as_regions
from dmrkit.io._table.cells import positions
from dmrkit.io._table.tables import Table, TextTable, as_text
from dmrkit.io._table.text import Delimited


def open_bed(path: Path) -> Table:
    """Return its table, whose columns are numbered from 1 unless the file names them."""
    cells = Delimited(path, named=False)
    if len(cells.header) < 3:
        raise ValueError(f"{path} is not a BED file, which has a chromosome, a start and an end in each row.")
    if len(cells.above) == len(cells.header) and all(map(str.strip, cells.above[:3])):
        cells.header = [name.strip() for name in cells.above]
    return TextTable(cells)


def bed_places(table: Table, cells: pd.DataFrame) -> pd.DataFrame:
    """Return the first three columns as coordinates."""
    start, end = (positions(cells[j].rename(table.header[j]), table.name) for j in (1, 2))
    places = pd.DataFrame({"Chromosome": as_text(cells[0]), "Start": start, "End": end})
    if (lacking := places.isna().any(axis=1).to_numpy()).any():
        raise ValueError(f"Row {lacking.argmax() + 1} of {table.name} lacks its chromosome, start or end.")
    return places


def read_bed(path: Path) -> pd.DataFrame:
    """Return its regions, named by the fourth column."""
    table = open_bed(path)
    cells = table.read(range(min(len(table.header), 4)))[0]
    return as_regions(bed_places(table, cells).assign(Name=cells[3].replace(".", None) if 3 in cells else None))
