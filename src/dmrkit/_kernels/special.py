"""Special functions without branches or library calls, so that loops over them vectorise."""

import math
from functools import reduce
from typing import Any

import numpy as np
from numba import types

from dmrkit._kernels.jit import Floats, in_place, inlined, intrinsic

LN2 = math.log(2.0)
_HALF_LOG_2PI = 0.5 * math.log(2.0 * math.pi)
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))

# Series coefficients, highest power first.
_EXP = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
_ATANH = tuple(2 / k for k in range(19, 0, -2))
_TRIGAMMA = (-691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6)  # Bernoulli numbers B12 to B2
_DIGAMMA = tuple(b / k for b, k in zip(_TRIGAMMA, range(12, 0, -2), strict=True))
_LGAMMA = tuple(b / k for b, k in zip(_DIGAMMA, range(11, 0, -2), strict=True))

# From here on, the asymptotic series are good to 1e-12.
_ASYMPTOTIC = 8


def _bitcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@intrinsic(lambda x: np.float64(x).view(np.int64))
def _to_bits(_context: Any, _x: Any) -> Any:
    return types.int64(types.float64), _bitcast


@intrinsic(lambda bits: np.int64(bits).view(np.float64))
def _from_bits(_context: Any, _bits: Any) -> Any:
    return types.float64(types.int64), _bitcast


def _horner(_context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    x, coefficients = arguments
    total, fused = builder.extract_value(coefficients, 0), ("contract",)
    for k in range(1, len(signature.args[1])):
        total = builder.fadd(builder.fmul(total, x, flags=fused), builder.extract_value(coefficients, k), flags=fused)
    return total


@intrinsic(lambda x, coefficients: reduce(lambda total, next_one: total * x + next_one, coefficients))
def _polynomial(_context: Any, _x: Any, coefficients: Any) -> Any:
    """Evaluate a polynomial in straight-line code: LLVM leaves a loop here rolled, and its caller then scalar."""
    return types.float64(types.float64, coefficients), _horner


@inlined
def exp(x: float) -> float:
    """Return e to the ``x``, saturating beyond 700 either way."""
    x = min(max(x, -700.0), 700.0)
    k = np.floor(x * (1 / LN2) + 0.5)
    return _polynomial(x - k * LN2, _EXP) * _from_bits((np.int64(np.int32(k)) + 1023) << 52)


@inlined
def log(x: float) -> float:
    """Return the natural logarithm of a positive, finite ``x``."""
    bits = _to_bits(x)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = _from_bits(bits - (exponent << 52))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    return np.int32(exponent) * LN2 + s * _polynomial(s * s, _ATANH)


@inlined
def _gammas_of_large(x: float) -> tuple[float, float, float]:
    log_x = log(x)
    inverse = 1.0 / x
    square = inverse * inverse
    return (
        (x - 0.5) * log_x - x + _HALF_LOG_2PI + inverse * _polynomial(square, _LGAMMA),
        log_x - 0.5 * inverse - square * _polynomial(square, _DIGAMMA),
        inverse + square * (0.5 + inverse * _polynomial(square, _TRIGAMMA)),
    )


@inlined
def gammas(x: float) -> tuple[float, float, float]:
    """Return lgamma, digamma and trigamma of a positive ``x`` below 1e30."""
    # The recurrence contributes log P and its two derivatives, with P = x (x + 1) ... (x + 7), a quartic in y.
    y, dy = x * (x + 7.0), 2.0 * x + 7.0
    product, by_y = y * _polynomial(y, (1.0, 28.0, 252.0, 720.0)), _polynomial(y, (4.0, 84.0, 504.0, 720.0))
    first, second = by_y * dy, _polynomial(y, (12.0, 168.0, 504.0)) * dy * dy + 2.0 * by_y
    inverse = 1.0 / product
    slope = first * inverse
    lgamma, digamma, trigamma = _gammas_of_large(x + _ASYMPTOTIC)
    return lgamma - log(product), digamma - slope, trigamma + slope * slope - second * inverse


@in_place
def fill_gammas(x: Floats, lgamma: Floats, digamma: Floats, trigamma: Floats) -> None:
    """Evaluate :func:`gammas` over a vector, without the recurrence if no entry needs it."""
    n_small = 0
    for i in range(len(x)):
        n_small += x[i] < _ASYMPTOTIC
    if n_small:
        for i in range(len(x)):
            lgamma[i], digamma[i], trigamma[i] = gammas(x[i])
    else:
        for i in range(len(x)):
            lgamma[i], digamma[i], trigamma[i] = _gammas_of_large(x[i])
