"""The cells of a spreadsheet, a batch at a time."""

import datetime
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import batched, islice
from pathlib import Path
from typing import Any

from dmrkit._kernels.jit import Ints
from dmrkit._utils.text import listing
from dmrkit.io._table import layout
from dmrkit.io._table.batches import Batch, TextTable
from dmrkit.io._table.layout import Row
from dmrkit.io._table.streams import checked_size

MAX_WORKBOOK = 2 * 2**30
MAX_WORKBOOK_CELLS = 50_000_000


def _as_text(value: object) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return "" if value is None else str(value).upper() if isinstance(value, bool) else str(value)


class Sheet(TextTable):
    """One sheet of a workbook; by default the only one that holds a table."""

    def __init__(self, path: Path, sheet: str | None) -> None:
        import openpyxl  # noqa: PLC0415 (slow to import)

        checked_size(path, MAX_WORKBOOK)
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK:
                    raise ValueError(f"{path} expands to over {MAX_WORKBOOK // 2**30} GiB, which is the limit.")
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        except (zipfile.BadZipFile, KeyError) as error:
            raise ValueError(f"{path} is cut short or not an xlsx workbook: {error}") from error
        try:
            tables = [page.title for page in book if sum(len(row) > 1 for row in islice(self._rows(page), 200)) > 1]
            if sheet not in book.sheetnames and (sheet is not None or len(tables) != 1):
                raise ValueError(
                    f"{path} has tables in the sheets {listing(tables) or '(none)'}. Name one by passing (path, sheet)."
                )
            self.name = f"{path}, sheet {sheet or tables[0]!r}"
            rows = list(self._rows(book[sheet or tables[0]]))
        finally:
            book.close()
        width = max(map(len, rows), default=0)
        if width * len(rows) > MAX_WORKBOOK_CELLS:
            raise ValueError(f"{self.name} spans over {MAX_WORKBOOK_CELLS:,} cells, which is the limit.")
        start = next((i + 1 for i, row in enumerate(rows) if row and layout.SECTION_START.fullmatch(row[0])), 0)
        head = [row + [""] * (width - len(row)) for row in rows[start : start + layout.N_PREVIEW]]
        position, header = layout.find_header(head, self.name)
        super().__init__(header, head[position + 1 :])
        self._body = rows[start + position + 1 :]

    @staticmethod
    def _rows(page: Any) -> Iterator[Row]:
        # The size that a sheet declares is often wrong.
        page.reset_dimensions()
        for values in page.iter_rows(values_only=True):
            row = list(map(_as_text, values))
            while row and not row[-1]:
                row.pop()
            yield row

    def _batches(self, others: Ints, numeric: Ints) -> Iterator[Callable[[], Batch]]:
        return (partial(self._from_rows, rows, others, numeric, ragged=True) for rows in batched(self._body, 10_000))
