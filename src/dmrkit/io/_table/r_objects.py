"""R's objects as pandas tables."""

import gc
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._table.streams import checked_size

MAX_R_FILE = 20 * 2**30
_MAX_DEPTH = 5000


class Unreadable(NamedTuple):
    """An object of a kind that cannot be converted, such as a function."""

    cause: str


@contextmanager
def _parsing() -> Iterator[None]:
    """Pause the collection of garbage, which takes most of the time among the parser's many small objects.

    The parser also goes one call deeper for each object of a workspace.
    """
    collecting = gc.isenabled()
    max_depth = sys.getrecursionlimit()
    gc.disable()
    sys.setrecursionlimit(max(max_depth, _MAX_DEPTH))
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    finally:
        sys.setrecursionlimit(max_depth)
        if collecting:
            gc.enable()


def _quiet(values: Any) -> Any:
    """Replace R's NA, a signalling NaN that numpy warns of, by the ordinary one."""
    return np.where(np.isnan(values), np.nan, values) if getattr(values, "dtype", None) == np.float64 else values


def _plain_columns(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Return the columns that are vectors, as the one-column matrix from R's scale() counts."""
    vectors = {str(name): _vector(column) for name, column in columns.items()}
    if others := [name for name, vector in vectors.items() if getattr(vector, "ndim", 0) != 1]:
        logger.warning("Leaving out the columns %s, which hold lists or matrices.", listing(others))
    return {name: vector for name, vector in vectors.items() if name not in others}


def _integer64(stored: Any, _: Mapping[str, Any]) -> Any:
    """Return bit64's integers, which lie in the bits of doubles, with the smallest as NA. A matrix becomes floats."""
    whole = np.asarray(stored, np.float64).view(np.int64)
    missing = whole == np.iinfo(np.int64).min
    if whole.ndim == 1:
        return pd.arrays.IntegerArray(whole, missing)
    values = np.where(missing, np.nan, whole)
    return stored.copy(data=values) if hasattr(stored, "dims") else values


def _with_slots(columns: Any, slots: Mapping[str, Any]) -> SimpleNamespace:
    """Return an S4 object that extends a data frame, as methylKit's do. rdata would keep only its columns."""
    return SimpleNamespace(**slots, columns=columns)


def _convert(stored: Any) -> Any:
    from rdata import conversion, parser  # noqa: PLC0415 (slow to import)

    code = {
        parser.RObjectType.CLO: "a function",
        parser.RObjectType.LANG: "a call or a formula",
        parser.RObjectType.DOT: "a function's arguments",
    }

    class Converter(conversion.SimpleConverter):
        def _convert_next(self, data: Any) -> Any:
            """Pass over code, on most of which rdata fails."""
            kind = getattr(getattr(data, "info", None), "type", None)
            if kind in code:
                return Unreadable(code[kind])
            if kind == parser.RObjectType.PROM:
                # An argument's value, which is NULL if R never evaluated it.
                return self._convert_next(data.value[0])
            return super()._convert_next(data)

    constructors = conversion.DEFAULT_CLASS_MAP | {
        "data.frame": lambda value, attrs: conversion.dataframe_constructor(_plain_columns(value), attrs),
        "integer64": _integer64,
        **dict.fromkeys(("methylRaw", "methylBase"), _with_slots),
        "Date": lambda days, _: (
            pd.to_datetime(_quiet(np.ma.filled(days.astype(float), np.nan)), unit="D").strftime("%Y-%m-%d").array
        ),
    }
    try:
        return Converter(constructors, default_encoding="utf-8").convert(stored)
    except MemoryError:
        raise
    except Exception as error:  # rdata has no error type of its own
        return Unreadable(repr(error))


def load(path: Path) -> dict[str, Any]:
    """Return the objects of an ``.rda`` file by name; that of an ``.rds`` file has an empty one."""
    from rdata import parser  # noqa: PLC0415 (slow to import)

    from dmrkit.io._table.r_parser import parse  # noqa: PLC0415 (imports rdata)

    checked_size(path, MAX_R_FILE)
    with _parsing():
        try:
            stored: Any = parse(path)
        except (MemoryError, PermissionError):
            raise
        except Exception as error:
            raise ValueError(f"{path} is cut short or not a file from R's saveRDS or save: {error!r}") from error
        objects = {} if stored.info.type == parser.RObjectType.LIST else {"": _convert(stored)}
        while stored.info.type == parser.RObjectType.LIST:
            objects[str(_convert(stored.tag))], stored = _convert(stored.value[0]), stored.value[1]
    return objects


def slot(value: Any, name: str) -> Any:
    """Return a slot of an S4 object, or None if it is absent or NULL."""
    content = getattr(value, "__dict__", {}).get(name)
    return None if isinstance(content, str) and content == "\x01NULL\x01" else content


def class_of(value: Any) -> str:
    """Return the class of an S4 object, or the Python type of any other."""
    if isinstance(value, Unreadable):
        return f"object that cannot be read: {value.cause}"
    return type(value).__name__ if slot(value, "class") is None else str(slot(value, "class")[0])


def _names(names: Any, n: int) -> pd.Index:
    return pd.RangeIndex(n) if names is None else pd.Index(np.asarray(names), dtype="str")


def _vector(value: Any) -> Any:
    if class_of(value) == "Rle":
        return pd.Series(_vector(slot(value, "values"))).repeat(slot(value, "lengths")).array
    if getattr(value, "shape", ())[1:] == (1,):
        value = (value.to_numpy() if hasattr(value, "to_numpy") else value)[:, 0]
    if isinstance(value, np.ma.MaskedArray):
        return pd.Series(value.data).convert_dtypes().mask(np.ma.getmaskarray(value)).array
    return _quiet(value.to_numpy() if hasattr(value, "dims") else value)


def as_frame(value: Any) -> pd.DataFrame | None:
    """Return a matrix, a data.frame or Bioconductor's DataFrame as a table, and None for anything else."""
    if isinstance(value, pd.DataFrame):
        frame = value.rename(columns=str)
        return frame.reset_index(drop=True) if isinstance(frame.index, pd.RangeIndex) else frame
    if getattr(value, "ndim", 0) == 2:
        names = [value.coords.get(dim) for dim in value.dims] if hasattr(value, "dims") else [None, None]
        index, columns = map(_names, names, value.shape)
        return pd.DataFrame(
            _quiet(value if isinstance(value, np.ndarray) else value.to_numpy()), index, columns, copy=False
        )
    if slot(value, "nrows") is None:
        return None
    listed = slot(value, "listData")
    index = _names(slot(value, "rownames"), slot(value, "nrows")[0])
    return pd.DataFrame(_plain_columns(listed) if isinstance(listed, Mapping) else {}, index)


def strands_of(ranges: Any) -> Any:
    """Return the strand of each range of a GRanges: +, - or *."""
    return _vector(slot(ranges, "strand"))


def from_granges(ranges: Any) -> pd.DataFrame:
    """Return a GRanges with the pyranges columns, and its other columns."""
    spans, others = slot(ranges, "ranges"), as_frame(slot(ranges, "elementMetadata"))
    start = np.asarray(slot(spans, "start"), np.int64) - 1
    located = {"Chromosome": _vector(slot(ranges, "seqnames")), "Start": start, "End": start + slot(spans, "width")}
    table = pd.DataFrame(located, _names(slot(spans, "NAMES"), len(start)))
    if (unmapped := (start < 0) | (table["Chromosome"] == "*")).any():
        table = table.astype({"Start": "Int64", "End": "Int64"}).mask(unmapped)
    assert others is not None
    return pd.concat([table, others.drop(columns=list(located), errors="ignore").set_axis(table.index)], axis=1)
