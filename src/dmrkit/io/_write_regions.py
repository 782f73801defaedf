"""Tables of regions as BED, text or a spreadsheet."""

import io
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from dmrkit._genome.coordinates import COLUMNS, as_regions, for_browsers
from dmrkit._utils.checks import check_choice
from dmrkit._utils.files import replacing
from dmrkit.io._table.tables import File
from dmrkit.io._write_text import write_text

_MAX_SHEET_ROWS = 1_048_575


def _bed(table: pd.DataFrame, path: Path) -> None:
    named = [table[name] for name in ("name", "probe_id") if name in table]
    given = named[0] if named else "region_" + table["region"].astype("str")
    strength = table["neg_log10_p"] if "neg_log10_p" in table else pd.Series(0, table.index)
    build = table.attrs.get("genome")
    bed = as_regions(table, build)
    names = bed["Chromosome"].astype("category")
    bed = bed.assign(
        Chromosome=names.map({name: for_browsers(name, build) for name in names.cat.categories}).astype("str"),
        name=given.astype("str").str.replace(r'[^!-~]|"', "_", regex=True).str[:255].replace("", np.nan).fillna("."),
        score=(10 * strength).fillna(0).clip(0, 1000).round().astype(int),
        strand=".",
    )
    rows = pa.Table.from_pandas(pd.DataFrame(bed).sort_values(COLUMNS), preserve_index=False)
    with pa.output_stream(path) as stream:
        csv.write_csv(rows, stream, csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none"))


def _xlsx(table: pd.DataFrame, path: Path) -> None:
    import openpyxl  # noqa: PLC0415 (slow to import)
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell  # noqa: PLC0415

    if len(table) > _MAX_SHEET_ROWS:
        raise ValueError(
            f"A sheet holds {_MAX_SHEET_ROWS:,} rows, not {len(table):,}. Write a tsv, or filter by alpha=."
        )
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("regions")
    sheet.freeze_panes = "A2"

    def cell(value: object) -> object:
        if pd.isna(value):
            return None
        if isinstance(value, int | float) and np.isfinite(value):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", str(value)))
        text.data_type, text.number_format = "s", "@"
        return text

    for row in [list(table), *table.to_numpy(object).tolist()]:
        sheet.append(list(map(cell, row)))
    # On a full disk, openpyxl would leave its archive open.
    book.save(archive := io.BytesIO())
    path.write_bytes(archive.getvalue())


def _stated(table: pd.DataFrame, about: Mapping[Hashable, object]) -> dict[str, object]:
    """Return the columns that let a file be understood by itself."""
    said = {
        "coordinates": "0-based half-open" * ("Start" in table),
        "genome": about.get("genome"),
        "contrast": about.get("contrast"),
        "effect_scale": about.get("effect_scale"),
    }
    codes = np.zeros(len(table), np.int8)
    stated: dict[str, object] = {
        name: pd.Categorical.from_codes(codes, pd.Index([text])) for name, text in said.items() if text
    }
    if set(COLUMNS) <= set(table):
        first, last = (
            (table[name] + shift).astype("Int64").astype("str") for name, shift in (("Start", 1), ("End", 0))
        )
        stated = {"position_1based": table["Chromosome"].astype("str") + ":" + first + "-" + last, **stated}
    return {name: column for name, column in stated.items() if name not in table}


def write_regions(regions: pd.DataFrame, path: File) -> None:
    """Write regions as BED, tsv or xlsx, as the suffix of ``path`` says. An existing file is replaced.

    All three have 0-based, half-open coordinates. BED has six columns, sorted by position, and 10 x ``neg_log10_p`` up
    to 1000 as the score. Its chromosomes are named as in ``chr17`` on UCSC's builds, such as hg38 and mm10, and on any
    other genome as they were read. The others have each region's id, all its columns, ``position_1based`` as a genome
    browser and the report write it, and the ``coordinates``, ``genome`` and ``contrast``. So that spreadsheets never
    run text as a formula, in a tsv, text that starts with ``=``, ``+``, ``-`` or ``@`` gets an apostrophe before it. A
    file that dmrkit has read as an input is not replaced.

    Parameters
    ----------
    regions
        A PyRanges, as from :func:`dmrkit.get.regions`.
    path
        Ends in ``.bed``, ``.tsv``, ``.bed.gz``, ``.tsv.gz`` or ``.xlsx``.

    Examples
    --------
    >>> from pathlib import Path
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.scan(adata, "group")
    >>> dk.io.write_regions(dk.get.regions(adata, "scan", alpha=0.05), "hits.bed")
    >>> len(Path("hits.bed").read_text().splitlines())
    3
    """
    if not isinstance(regions, pd.DataFrame):
        raise TypeError(f"Expected regions as from dmrkit.get.regions, not {type(regions).__name__}.")
    target, table = Path(path).expanduser(), pd.DataFrame(regions)
    writers: dict[str, Callable[[pd.DataFrame, Path], None]] = {".bed": _bed, ".bed.gz": _bed}
    writers |= {".tsv": write_text, ".tsv.gz": write_text, ".xlsx": _xlsx}
    suffix = "".join(target.suffixes[-2 if target.suffix == ".gz" else -1 :]).lower()
    check_choice("The suffix of path", suffix, writers)
    index = "region" if pd.api.types.is_integer_dtype(table.index) else "probe_id"
    table = table.reset_index(drop=True) if index in table else table.reset_index(names=index)
    table = table.assign(**_stated(table, regions.attrs))
    table.attrs = regions.attrs
    with replacing(target) as temporary:
        writers[suffix](table, temporary)
