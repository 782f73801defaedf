"""Numbers that were rounded when a table was written."""

from typing import NamedTuple, Self

import numpy as np

from dmrkit._inference.student import Bounds, spread_rows
from dmrkit._kernels.jit import Floats

_MOST_DIGITS, _N_EXAMINED = 10, 2000
_SMALLEST = 1e-280


def _last_place(values: Floats) -> Floats:
    """Return the power of ten of each positive value's last digit that is not 0."""
    first = np.floor(np.log10(values))
    last = first - _MOST_DIGITS - 5
    for n_more in range(_MOST_DIGITS, -1, -1):
        digits = values / 10 ** (first - n_more)
        whole = np.abs(digits - np.rint(digits)) < 1e-14 * digits
        last[whole] = first[whole] - n_more
    return last


class Printed(NamedTuple):
    """A column of numbers."""

    values: Floats
    rounding: Floats
    """How far each may be from the number that was computed."""

    @classmethod
    def of(cls, values: Floats) -> Self:
        """Find the most decimals and the most significant digits in a column. Either may have been the limit."""
        sizes = np.abs(values)
        positive = sizes[sizes > _SMALLEST]
        if not len(positive):
            return cls(values, np.zeros(len(values)))
        examined = positive[spread_rows(positive, _N_EXAMINED)]
        last = _last_place(examined)
        most_further_digits = (np.floor(np.log10(examined)) - last).max()
        first = np.floor(np.log10(np.fmax(sizes, _SMALLEST)))
        return cls(values, 10 ** np.maximum(last.min(), first - most_further_digits) / 2)

    @property
    def size(self) -> Bounds:
        """The bounds of the absolute values."""
        sizes = np.abs(self.values)
        return Bounds((sizes - self.rounding).clip(0), sizes + self.rounding)

    def over(self, other: Self) -> Bounds:
        """Return the bounds of the size of a ratio."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return Bounds(self.size.low / other.size.high, self.size.high / other.size.low)
