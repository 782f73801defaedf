"""Regular rows as arrays of cells, whose numbers Arrow converts at once. Its CSV reader pays for each column."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dmrkit._kernels.jit import Ints, kernel

type Bytes = NDArray[np.uint8]

_NEWLINE, _RETURN, _QUOTE = b'\n\r"'


@kernel
def _pack(text: Bytes, delimiter: int, kinds: Ints, packed: Bytes, offsets: NDArray[np.int32], counts: Ints) -> bool:
    """Append each cell to those of its column's kind, and say whether all rows were regular."""
    at = column = 0
    while at < len(text):
        kind, quoted = kinds[column], text[at] == _QUOTE
        end = at + quoted
        shift = offsets[kind, counts[kind]] - end
        # The text ends with a line, and a quoted cell is known to be closed. Unsigned positions need no check.
        while True:
            byte = text[np.uint64(end)]
            if byte == _QUOTE or (not quoted and (byte == delimiter or byte in (_NEWLINE, _RETURN))):
                break
            packed[np.uint64(kind), np.uint64(end + shift)] = byte
            end += 1
        counts[kind] += 1
        offsets[kind, counts[kind]] = end + shift
        column = column + 1 if column + 1 < len(kinds) else 0
        end += quoted
        end += column == 0 and text[end] == _RETURN
        if text[end] != (delimiter if column else _NEWLINE):
            return False
        at = end + 1
    return True


def pack_cells(block: bytes, delimiter: str, kinds: Ints) -> list[pa.Array] | None:
    """Return the cells of the columns of kind 0 and of kind 1, row by row; None if a row or a quote is irregular."""
    if b'"' in block and block.count(b'"') % 2:
        return None
    text = np.frombuffer(block if block.endswith(b"\n") else block + b"\n", np.uint8)
    packed, offsets = np.empty((2, len(text)), np.uint8), np.empty((2, len(text) + 1), np.int32)
    offsets[:, 0] = counts = np.zeros(2, np.int64)
    if not _pack(text, ord(delimiter), kinds, packed, offsets, counts):
        return None
    parts = zip(counts, map(pa.py_buffer, offsets), map(pa.py_buffer, packed), strict=True)
    return [pa.StringArray.from_buffers(*part) for part in parts]
