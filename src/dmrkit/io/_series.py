"""The description of the samples in a GEO series matrix."""

import re
from collections import Counter

import pandas as pd

from dmrkit._utils.text import listing
from dmrkit.io._samples import labels_as_categories
from dmrkit.io._table.cells import MISSING, typed
from dmrkit.io._table.layout import split
from dmrkit.io._table.names import check_identifiers
from dmrkit.io._table.text import Delimited

_FIELDS = ("geo_accession", "title", "source_name", "description", "platform_id")


def is_series_matrix(table: Delimited) -> bool:
    """Say whether a file describes samples above its table, as GEO's do."""
    return any(field == "geo_accession" for field, _ in _sample_rows(table))


def _sample_rows(series: Delimited) -> list[tuple[str, list[str]]]:
    """Return each field and its cells. Rows are split one by one, so that a stray quote stays within its own."""
    lines = (re.sub(r"[\r\n]+", " ", line.strip("\r\n")) for line in series.preamble if "!sample_" in line[:12].lower())
    rows = ([cell.strip() for cell in next(split([line], series.delimiter))] for line in lines)
    return [(tag.lower().removeprefix("!sample_").removesuffix("_ch1"), cells) for tag, *cells in rows]


def describe_samples(series: Delimited) -> pd.DataFrame:
    """Return a row per sample. A characteristic goes by its own key, since samples need not list the same ones."""
    columns: dict[str, dict[int, str]] = {}
    seen = Counter[str]()
    rows = _sample_rows(series)
    n_samples = next((sum(map(bool, cells)) for field, cells in rows if field == "geo_accession"), 0)
    if not n_samples:
        raise ValueError(
            f"{series.name} is no series matrix: it has no !Sample_geo_accession above a table. Try read_betas."
        )
    for field, cells in rows:
        seen[field] += 1
        if field in (*_FIELDS, "characteristics") and (len(cells) < n_samples or any(cells[n_samples:])):
            raise ValueError(
                f"{series.name} has {n_samples} samples, but {len(cells)} cells in its row of {field} that begins "
                f"{listing(cells[:1])}. A cell may hold a tab or a stray quote."
            )
        for sample, cell in enumerate(cells if field in (*_FIELDS, "characteristics") else []):
            key, value = field if seen[field] == 1 else f"{field}_{seen[field]}", cell
            if field == "characteristics" and ":" in cell:
                key, _, value = cell.partition(": " if ": " in cell else ":")
                key = f"{key}_characteristic" if key in _FIELDS else key
            if value.strip() not in MISSING:
                column = columns.setdefault(key.strip() or field, {})
                column[sample] = "; ".join(filter(None, (column.get(sample), value.strip())))
        for sample, cell in enumerate(cells if field.startswith("supplementary_file") else []):
            if chip := re.search(r"\d{9,}_R\d\dC\d\d", cell):
                columns.setdefault("idat", {})[sample] = chip[0]
    described = pd.DataFrame(columns, dtype="str").sort_index()
    for name, column in described.items():
        check_identifiers(name, column, series.name)
    return labels_as_categories(described.apply(typed))
