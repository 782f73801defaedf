"""pyranges, imported without letting it configure the user's logging."""

import logging
import shutil
from collections.abc import Callable
from copy import deepcopy
from functools import wraps
from typing import Any

import pandas as pd

from dmrkit._utils.text import listing

# pyranges1 calls logging.basicConfig(level=INFO) on import, which does nothing while the root logger has a handler.
_placeholder = logging.NullHandler()
logging.root.addHandler(_placeholder)
try:
    from pyranges1 import PyRanges
finally:
    logging.root.removeHandler(_placeholder)

__all__ = ["Located", "PyRanges", "Table"]

_COLUMN_WIDTH = 11


def _keeping(method: Callable[..., Any]) -> Callable[..., Any]:
    """Return a method of PyRanges whose result has the class and the ``attrs`` of the table that it came from."""

    @wraps(method)
    def kept(self: PyRanges, *args: Any, **options: Any) -> Any:
        result = method(self, *args, **options)
        if type(result) is PyRanges:
            result.__class__ = type(self)
            result.attrs = deepcopy(self.attrs)
        return result

    return kept


class Located(PyRanges):  # type: ignore[misc]
    """A PyRanges that keeps its build when it is copied or cut. pyranges 1.3, which macOS and ARM get, drops it."""

    _constructor_from_mgr = _keeping(PyRanges._constructor_from_mgr)
    __getitem__ = _keeping(PyRanges.__getitem__)
    copy = _keeping(PyRanges.copy)
    drop = _keeping(PyRanges.drop)
    reindex = _keeping(PyRanges.reindex)


class Table(Located):
    """A PyRanges that prints its adjusted p-values first, and numbers short, as a terminal has little room."""

    def __str__(self, **options: Any) -> str:
        first = [
            name for name in ("Chromosome", "Start", "End", "padj", "n_cpgs", "delta_beta", "gene") if name in self
        ]
        table = pd.DataFrame(self[[*first, *self.columns.drop(first)]]).rename_axis(None)
        width, floats = options.get("max_total_width") or shutil.get_terminal_size().columns, "{:.3g}".format
        shown = table.iloc[:, : max(width // _COLUMN_WIDTH, 4)]
        text = shown.to_string(max_rows=20, min_rows=10, float_format=floats, max_colwidth=24) if len(table) else ""
        hidden = f" (not shown: {listing(table.columns[shown.shape[1] :], 3)})" * (shown.shape != table.shape)
        return f"{text}\nPyRanges with {len(table):,} rows and {table.shape[1]} columns{hidden}.".lstrip("\n")
