"""The upper tail of Wallenius' noncentral hypergeometric distribution, for many urns at once.

Give each ball an exponential clock whose rate is its weight, and draw them as they ring. At least ``x`` of ``n`` balls
are red just when the x-th red clock rings before the (n - x + 1)-th white one. Both times are order statistics, so the
tail is one integral of a beta density times a beta tail, and counts need not be whole.
"""

import numpy as np
from scipy import special

from dmrkit._kernels.jit import Floats

_LOG_TIMES = (-60.0, 25.0)
# Each grid spans the part of the one before it where the integrand is within _DEPTH of its peak, in logs.
_GRIDS = (24, 24, 24, 72)
_DEPTH = 30.0


def _log_beta_tail(a: Floats, b: Floats, log_u: Floats, log_rest: Floats) -> Floats:
    """Return log P(Beta(a, b) < u). Where that underflows, its series is all but geometric."""
    u = np.exp(log_u)
    tail = special.betainc(a, b, u)
    with np.errstate(divide="ignore", invalid="ignore"):
        series = a * log_u + b * log_rest - np.log(a) - special.betaln(a, b) - np.log1p(-(a + b) * u / (a + 1))
        return np.where(tail > 1e-280, np.log(tail), series)


def _log_race(a: Floats, b: Floats, c: Floats, d: Floats, rate: Floats, first: Floats) -> Floats:
    """Return the log probability that a time comes ``first``, or else second, in a race with another.

    The other is ``-log(1 - Beta(a, b))``, and is integrated over; this one is ``-log(1 - Beta(c, d)) / rate``.
    """
    low, high = (np.full(len(a), bound) for bound in _LOG_TIMES)
    every = np.arange(len(a))
    for n_nodes in _GRIDS:
        nodes = np.linspace(low, high, n_nodes)
        time = np.exp(nodes)
        rung, silent = np.log(-np.expm1(-rate * time)), -rate * time
        density = nodes + (a - 1) * np.log(-np.expm1(-time)) - b * time - special.betaln(a, b)
        swapped = [np.where(first, one, other) for one, other in ((c, d), (d, c), (rung, silent), (silent, rung))]
        integrand = density + _log_beta_tail(*swapped)
        near = integrand > integrand.max(axis=0) - _DEPTH
        low = nodes[np.maximum(near.argmax(axis=0) - 1, 0), every]
        high = nodes[np.minimum(n_nodes - near[::-1].argmax(axis=0), n_nodes - 1), every]
    return special.logsumexp(integrand, axis=0) + np.log(nodes[1] - nodes[0])


def log_upper_tail(x: Floats, red: Floats, white: Floats, n: float, odds: Floats) -> Floats:
    """Return log P(at least ``x`` of ``n`` balls drawn are red), where a red ball weighs ``odds`` white ones."""
    log_p = np.zeros(len(x))
    open_ = (x > 1e-9) & (x > n - white + 1e-9)
    x, red, white, odds = (values[open_] for values in (x, red, white, odds))
    reds, whites = np.array([x, red - x + 1]), np.array([n - x + 1, white - n + x])
    # The time that varies less is the one to integrate over, since the other's tail is then smooth on the grid.
    over_white = whites[0] >= reds[0]
    (a, b), (c, d) = np.where(over_white, whites, reds), np.where(over_white, reds, whites)
    log_p[open_] = _log_race(a, b, c, d, np.where(over_white, odds, 1 / odds), over_white)
    return np.minimum(log_p, 0.0)
