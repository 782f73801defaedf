"""Rows of plain decimal numbers, several times as fast as a general parser. Anything else is left to that parser."""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from dmrkit._kernels.jit import Floats, Ints, exact, intrinsic

type Bytes = NDArray[np.uint8]

SKIP, TEXT = -1, -2

_NEWLINE, _RETURN, _QUOTE, _PLUS, _MINUS, _ZERO, _E, _N, _A = b'\n\r"+-0eNa'
_LOWER = 32
# The powers of ten that a float holds exactly, and the digits that an integer does.
_POWERS = np.array([float(10**k) for k in range(23)])
_FULL = 10**17


@intrinsic
def _fma(_context: Any, _a: Any, _b: Any, _c: Any) -> Any:
    return types.float64(*[types.float64] * 3), lambda _, builder, __, arguments: builder.fma(*arguments)


@exact
def _digits(text: Bytes, at: int, value: int) -> tuple[int, int]:
    """Append the digits at ``at`` to ``value``, while it has room; return where they end, and the new value."""
    while True:
        digit = text[np.uint64(at)] - _ZERO
        if digit < 0 or digit > 9 or value >= _FULL:
            return at, value
        value = 10 * value + digit
        at += 1


@exact
def _number(text: Bytes, start: int, decimal: int) -> tuple[int, float]:
    """Return where the number at ``start`` ends, and its value. Nothing, NA and NaN are missing."""
    negative = text[np.uint64(start)] == _MINUS
    whole, mantissa = _digits(text, start + negative, 0)
    if whole == start + negative:
        if text[start] == _N and text[start + 1] | _LOWER == _A:
            return start + (2 if text[start + 1] != _A else 3 if text[start + 2] == _N else 0), np.nan
        return start, np.nan
    end, places = whole, 0
    if text[np.uint64(whole)] == decimal:
        end, mantissa = _digits(text, whole + 1, mantissa)
        places = end - whole - 1
    if text[np.uint64(end)] | _LOWER == _E and text[end + 1] in (_PLUS, _MINUS):
        last, power = _digits(text, end + 2, 0)
        end, places = (last if last > end + 2 else end), places + (power if text[end + 1] == _MINUS else -power)
    if not 0 <= places < len(_POWERS):
        return start, np.nan
    high, scale = float(mantissa), _POWERS[np.uint64(places)]
    value = high / scale
    if mantissa > 2**53:
        # The mantissa was rounded on its way to a float; the exact remainder puts that right.
        value += (_fma(-value, scale, high) + (mantissa - int(high))) / scale
    return end, -value if negative else value


@exact
def parse_rows(
    text: Bytes, delimiter: int, decimal: int, slots: Ints, values: Floats, letters: Bytes, ends: Ints
) -> bool:
    """Parse as many lines as ``values`` has rows, and say whether all were plain. ``text`` ends with a newline.

    ``slots`` gives each column's place in ``values``, or SKIP or TEXT. Text cells are joined in ``letters``, and where
    each ends is written to ``ends`` from its second entry on.
    """
    at = n_letters = n_texts = 0
    for row in range(len(values)):
        for column in range(len(slots)):
            slot = slots[column]
            if slot >= 0:
                at, values[row, np.uint64(slot)] = _number(text, at, decimal)
            else:
                quoted = text[at] == _QUOTE
                at += quoted
                while text[at] not in (_NEWLINE, _RETURN, _QUOTE) and (quoted or text[at] != delimiter):
                    letters[n_letters] = text[at]
                    n_letters += slot == TEXT
                    at += 1
                if quoted and text[at] != _QUOTE:
                    return False
                at += quoted
                n_texts += slot == TEXT
                ends[n_texts] = n_letters
            last = column == len(slots) - 1
            at += last and text[at] == _RETURN
            if text[np.uint64(at)] != (_NEWLINE if last else delimiter):
                return False
            at += 1
    return True
