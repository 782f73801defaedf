"""R's objects as pandas tables."""

import gc
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dmrkit.io._streams import checked_size

MAX_R_FILE = 20 * 2**30


def load(path: Path) -> dict[str, Any]:
    """Return the objects of an ``.rda`` file by name; that of an ``.rds`` file has an empty one."""
    import rdata  # noqa: PLC0415 (slow to import)

    def sequence(state: Any) -> tuple[Any, Any]:
        """Expand an integer sequence; rdata 1.1 cuts a descending one short."""
        (n, start, step), (info, _) = state.value, rdata.parser.DEFAULT_ALTREP_MAP[b"compact_intseq"](state)
        return info, (start + step * np.arange(n)).astype(np.int32)

    checked_size(path, MAX_R_FILE)
    collecting = gc.isenabled()
    # The parser makes several objects for each string, and collecting garbage among them takes most of its time.
    gc.disable()
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            compact = {**rdata.parser.DEFAULT_ALTREP_MAP, b"compact_intseq": sequence}
            parsed = rdata.parser.parse_file(path, altrep_constructor_dict=compact)
            content = rdata.conversion.convert(parsed, default_encoding="utf-8")
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # rdata has no error type of its own
        raise ValueError(f"{path} is cut short or not a file from R's saveRDS or save: {error!r}") from error
    finally:
        if collecting:
            gc.enable()
    named = parsed.object.info.type == rdata.parser.RObjectType.LIST
    return {str(name): value for name, value in content.items()} if named else {"": content}


def slot(value: Any, name: str) -> Any:
    """Return a slot of an S4 object, or None if it is absent or NULL."""
    content = getattr(value, "__dict__", {}).get(name)
    return None if isinstance(content, str) and content == "\x01NULL\x01" else content


def class_of(value: Any) -> str:
    """Return the class of an S4 object, or the Python type of any other."""
    return type(value).__name__ if slot(value, "class") is None else str(slot(value, "class")[0])


def _names(names: Any, n: int) -> pd.Index:
    return pd.RangeIndex(n) if names is None else pd.Index(np.asarray(names), dtype="str")


def _vector(value: Any) -> Any:
    if class_of(value) == "Rle":
        return pd.Series(_vector(slot(value, "values"))).repeat(slot(value, "lengths")).array
    if isinstance(value, np.ma.MaskedArray):
        return pd.Series(value.data).convert_dtypes().mask(np.ma.getmaskarray(value)).array
    return value.to_numpy() if hasattr(value, "dims") else value


def as_frame(value: Any) -> pd.DataFrame | None:
    """Return a matrix, a data.frame or Bioconductor's DataFrame as a table, and None for anything else."""
    if isinstance(value, pd.DataFrame):
        frame = value.rename(columns=str)
        return frame.reset_index(drop=True) if isinstance(frame.index, pd.RangeIndex) else frame
    if getattr(value, "ndim", 0) == 2:
        names = [value.coords.get(dim) for dim in value.dims] if hasattr(value, "dims") else [None, None]
        index, columns = map(_names, names, value.shape)
        return pd.DataFrame(value if isinstance(value, np.ndarray) else value.to_numpy(), index, columns, copy=False)
    if slot(value, "nrows") is None:
        return None
    listed = slot(value, "listData")
    columns = {str(name): _vector(column) for name, column in listed.items()} if isinstance(listed, Mapping) else {}
    index = _names(slot(value, "rownames"), slot(value, "nrows")[0])
    return pd.DataFrame({name: column for name, column in columns.items() if getattr(column, "ndim", 0) == 1}, index)


def from_granges(ranges: Any) -> pd.DataFrame:
    """Return a GRanges with the pyranges columns, and its other columns."""
    spans, others = slot(ranges, "ranges"), as_frame(slot(ranges, "elementMetadata"))
    start = np.asarray(slot(spans, "start"), np.int64) - 1
    located = {"Chromosome": _vector(slot(ranges, "seqnames")), "Start": start, "End": start + slot(spans, "width")}
    table = pd.DataFrame(located, _names(slot(spans, "NAMES"), len(start)))
    assert others is not None
    return pd.concat([table, others.drop(columns=list(located), errors="ignore").set_axis(table.index)], axis=1)
