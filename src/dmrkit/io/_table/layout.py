"""Where a table begins among the first rows of a file, and what separates its cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from dmrkit.io._table.cells import NO_NUMBER, NUMBER

type Row = list[str]

N_PREVIEW = 200
MAX_PREAMBLE = 10_000
_PREVIEW_BYTES = 4 * 2**20

# Illumina's sample sheets and manifests, and GEO's series matrices, mark their table.
SECTION_START = re.compile(
    r'\W?"?(\[(Data|Assay|Sample Methylation Profile)\]|!series_matrix_table_begin)"?[\s,;"]*', re.I
)
SECTION_ENDS = ("[Controls]", "!series_matrix_table_end")


def split(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Return a reader of rows; spaces may pad the cells."""
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def head(lines: Iterable[str], name: str) -> tuple[list[str], int]:
    """Return the first lines, far enough to show the table, and how many of them lie before its section."""
    kept: list[str] = []
    start = n_shown = size = 0
    for line in lines:
        kept.append(line)
        if SECTION_START.fullmatch(line):
            start, n_shown, size = len(kept), 0, 0
        elif line.lstrip(' "').startswith(SECTION_ENDS):
            return kept[:-1], start
        elif line.strip() and not line.lstrip(' "').startswith(("!", "#")):
            n_shown, size = n_shown + 1, size + len(line)
        if n_shown >= N_PREVIEW or (n_shown > 2 and size > _PREVIEW_BYTES):
            break
        if len(kept) > MAX_PREAMBLE:
            raise ValueError(f"{name} has no table in its first {MAX_PREAMBLE:,} lines, which is the limit.")
    return kept, start


def _regularity(lines: list[str], delimiter: str) -> float:
    """Return the share of rows that have the usual number of cells; R's header, with one fewer, counts half."""
    try:
        widths = [len(row) for row in split(lines, delimiter)]
    except csv.Error:
        return 0
    counts = Counter(width for width in widths if width > 1)
    if not counts:
        return 0
    width = max(counts, key=lambda width: (counts[width], width))
    first = widths.index(width)
    return (counts[width] + 0.5 * (first > 0 and widths[first - 1] == width - 1)) / len(widths)


def find_delimiter(lines: list[str], name: str) -> str:
    """Return the separator that makes the most regular table; spaces only if no other does."""
    lines = [line for line in lines if line.strip() and not line.startswith(("!", "# ", "##"))]
    if not lines:
        raise ValueError(f"{name} is empty.")
    scores = {delimiter: _regularity(lines, delimiter) for delimiter in "\t;,|"}
    best = max(scores, key=scores.__getitem__)
    if scores[best] < 0.5 < _regularity(lines, " "):
        return " "
    return best


def _names_numbers(row: Row, last: Row) -> bool:
    """Say whether ``row`` is as wide as ``last``, which has numbers, and has text above each of them."""
    above = [cell.strip() for cell, below in zip(row, last, strict=False) if NUMBER.fullmatch(below.strip())]
    return (
        len(row) == len(last) and bool(above) and not any(NUMBER.fullmatch(cell) or cell in NO_NUMBER for cell in above)
    )


def find_header(rows: Sequence[Row], name: str) -> tuple[int, Row]:
    """Return the position of the first row that names the columns in use, and those names."""
    filled = [{j for j, cell in enumerate(row) if cell.strip()} for row in rows]
    tabular = [i for i, cells in enumerate(filled) if len(cells) > 1]
    if not tabular:
        raise ValueError(f"{name} has no table of two or more columns. Separate them by tabs, commas or semicolons.")
    body = tabular[len(tabular) // 2 :]
    used, width = set().union(*(filled[i] for i in body)), Counter(len(rows[i]) for i in body).most_common(1)[0][0]
    counts = Counter(j for i in tabular[len(tabular) // 3 :] for j in filled[i])
    most = max(counts.values())
    # The ids' column may have no name. In a sparse matrix, no other is mostly filled.
    needed = {j for j in used if 2 * counts[j] > most} - {min(used)} or used - {min(used)}
    for i, row in enumerate(rows):
        names = [cell.strip() for cell in row]
        if names and names[0].startswith("# ") and len(row) != width:
            continue
        short = len(row) == width - 1 and len(filled[i]) == len(row) and width - 1 in used and len(row) + (i == 0) > 1
        if not (short or needed <= filled[i] or len(filled[i]) > max(2, 0.75 * len(used))):
            continue
        # A title with separators in it can have the shape of a header. Any two of these signs give it away.
        following = next((j for j in tabular if j > i), i + 1)
        titled = following < len(rows) and _names_numbers(rows[following], rows[body[-1]])
        if (short or not used - {min(used)} <= filled[i]) + (following > i + 1) + titled >= 2:
            continue
        return i, ["", *names] if short else names + [""] * (width - len(names))
    raise ValueError(f"{name} has no row that names its columns.")
