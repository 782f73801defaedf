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

# A double is a sign, an exponent with this bias, and a mantissa of this many bits.
_EXPONENT_BIAS = 1023
_MANTISSA_BITS = 52
# Within this, e to the x is a normal double.
_MAX_EXP_ARGUMENT = 700.0

# Series coefficients, highest power first.
_EXP = tuple(1 / math.factorial(k) for k in range(12, -1, -1))  # exp(x), in x
_ATANH = tuple(2 / k for k in range(19, 0, -2))  # 2 atanh(s) / s, in s^2
# Stirling's series and its two derivatives, in 1 / x^2: B_k / (k (k - 1)), B_k / k and B_k for k = 12, 10, ..., 2.
_TRIGAMMA = (-691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6)  # the Bernoulli numbers B_k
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
    """Write Horner's rule as LLVM instructions, in which each multiplication may be fused with its addition."""
    x, coefficients = arguments
    fused = ("contract",)
    total = builder.extract_value(coefficients, 0)
    for k in range(1, len(signature.args[1])):
        product = builder.fmul(total, x, flags=fused)
        total = builder.fadd(product, builder.extract_value(coefficients, k), flags=fused)
    return total


@intrinsic(lambda x, coefficients: reduce(lambda total, next_one: total * x + next_one, coefficients))
def _polynomial(_context: Any, _x: Any, coefficients: Any) -> Any:
    """Evaluate a polynomial in straight-line code: LLVM leaves a loop here rolled, and its caller then scalar."""
    return types.float64(types.float64, coefficients), _horner


@inlined
def exp(x: float) -> float:
    """Return e to the ``x``, saturating beyond 700 either way."""
    x = min(max(x, -_MAX_EXP_ARGUMENT), _MAX_EXP_ARGUMENT)
    # exp(x) = 2^k exp(x - k log 2). With the nearest whole k, the remainder is small enough for Taylor's series.
    k = np.floor(x * (1 / LN2) + 0.5)
    two_to_the_k = _from_bits((np.int64(np.int32(k)) + _EXPONENT_BIAS) << _MANTISSA_BITS)
    return _polynomial(x - k * LN2, _EXP) * two_to_the_k


@inlined
def log(x: float) -> float:
    """Return the natural logarithm of a positive, finite ``x``."""
    # x = 2^exponent * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
    bits = _to_bits(x)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = _from_bits(bits - (exponent << _MANTISSA_BITS))
    # log(mantissa) = 2 atanh(s), whose series converges quickly since |s| < 0.18.
    s = (mantissa - 1.0) / (mantissa + 1.0)
    return np.int32(exponent) * LN2 + s * _polynomial(s * s, _ATANH)


@inlined
def _gammas_of_large(x: float) -> tuple[float, float, float]:
    """Return lgamma, digamma and trigamma by their asymptotic series."""
    log_x = log(x)
    inverse = 1.0 / x
    square = inverse * inverse
    lgamma = (x - 0.5) * log_x - x + _HALF_LOG_2PI + inverse * _polynomial(square, _LGAMMA)
    digamma = log_x - 0.5 * inverse - square * _polynomial(square, _DIGAMMA)
    trigamma = inverse + square * (0.5 + inverse * _polynomial(square, _TRIGAMMA))
    return lgamma, digamma, trigamma


@inlined
def gammas(x: float) -> tuple[float, float, float]:
    """Return lgamma, digamma and trigamma of a positive ``x`` below 1e30."""
    # lgamma(x) = lgamma(x + 8) - log P, with P = x (x + 1) ... (x + 7). The other two are its derivatives.
    # Pairing the factors from both ends gives P = y (y + 6) (y + 10) (y + 12), with y = x (x + 7).
    y = x * (x + 7.0)
    dy_dx = 2.0 * x + 7.0
    p = y * _polynomial(y, (1.0, 28.0, 252.0, 720.0))
    dp_dy = _polynomial(y, (4.0, 84.0, 504.0, 720.0))
    d2p_dy2 = _polynomial(y, (12.0, 168.0, 504.0))
    dp_dx = dp_dy * dy_dx
    d2p_dx2 = d2p_dy2 * dy_dx * dy_dx + 2.0 * dp_dy

    # (log P)' = P' / P, and (log P)'' = P'' / P - (P' / P)^2.
    inverse = 1.0 / p
    log_slope = dp_dx * inverse
    lgamma, digamma, trigamma = _gammas_of_large(x + _ASYMPTOTIC)
    return lgamma - log(p), digamma - log_slope, trigamma + log_slope * log_slope - d2p_dx2 * inverse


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
