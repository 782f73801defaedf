"""The upper tail of Wallenius' noncentral hypergeometric distribution, for many urns at once.

Give each ball an exponential clock whose rate is its weight, and draw them as they ring. At least ``x`` of ``n`` balls
are red just when the x-th red clock rings before the (n - x + 1)-th white one. Both times are order statistics, so the
tail is one integral of a beta density times a beta tail, and counts need not be whole.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from dmrkit._kernels.jit import Bools, Floats

# The integral is over log time. The first grid spans this range, and each later one the part of the one before it in
# which the logarithm of the integrand is within _DEPTH of its peak.
_LOG_TIME_FROM = -60.0
_LOG_TIME_TO = 25.0
_GRID_SIZES = (24, 24, 24, 72)
_DEPTH = 30.0
_ROUNDING = 1e-9


class _Ring(NamedTuple):
    """The time T at which the a-th of a + b - 1 clocks of one rate rings: 1 - exp(-rate T) is Beta(a, b)."""

    a: Floats
    b: Floats


def _choose(condition: Bools, one: _Ring, other: _Ring) -> _Ring:
    """Return ``one`` for the urns in which the condition holds, and ``other`` for the rest."""
    return _Ring(np.where(condition, one.a, other.a), np.where(condition, one.b, other.b))


def _log_beta_cdf(a: Floats, b: Floats, log_u: Floats, log_1_minus_u: Floats) -> Floats:
    """Return log P(Beta(a, b) < u)."""
    u = np.exp(log_u)
    cdf = special.betainc(a, b, u)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Where that underflows, its series is all but geometric: u^a (1 - u)^b / (a B(a, b)) / (1 - ratio).
        log_first_term = a * log_u + b * log_1_minus_u - np.log(a) - special.betaln(a, b)
        ratio = (a + b) * u / (a + 1)
        return np.where(cdf > 1e-280, np.log(cdf), log_first_term - np.log1p(-ratio))


def _log_density(ring: _Ring, log_time: Floats) -> Floats:
    """Return the log density of log T, for clocks of rate 1."""
    time = np.exp(log_time)
    return log_time + (ring.a - 1) * np.log(-np.expm1(-time)) - ring.b * time - special.betaln(ring.a, ring.b)


def _log_tail(ring: _Ring, rate: Floats, log_time: Floats, before: Bools) -> Floats:
    """Return log P(T < time) for the urns marked ``before``, and log P(T > time) for the others."""
    # The chances that one clock is still silent, and that it has rung.
    log_silent = -rate * np.exp(log_time)
    log_rung = np.log(-np.expm1(log_silent))
    # P(Beta(a, b) > u) = P(Beta(b, a) < 1 - u).
    a, b = _choose(before, ring, _Ring(ring.b, ring.a))
    return _log_beta_cdf(a, b, np.where(before, log_rung, log_silent), np.where(before, log_silent, log_rung))


def _log_race(ring: _Ring, rival: _Ring, rival_rate: Floats, rival_first: Bools) -> Floats:
    """Return the log probability that the rival is before ``ring``, whose rate is 1, or where not so marked, after."""
    urns = np.arange(len(rival_rate))
    low = np.full(len(urns), _LOG_TIME_FROM)
    high = np.full(len(urns), _LOG_TIME_TO)
    for n_nodes in _GRID_SIZES:
        log_times = np.linspace(low, high, n_nodes)  # nodes x urns
        log_integrand = _log_density(ring, log_times) + _log_tail(rival, rival_rate, log_times, rival_first)

        # The next grid reaches one node beyond those that matter, on both sides.
        matters = log_integrand > log_integrand.max(axis=0) - _DEPTH
        first = matters.argmax(axis=0)
        last = n_nodes - 1 - matters[::-1].argmax(axis=0)
        low = log_times[np.maximum(first - 1, 0), urns]
        high = log_times[np.minimum(last + 1, n_nodes - 1), urns]

    # The trapezoid rule, in which the ends have no weight to speak of.
    step = log_times[1] - log_times[0]
    return special.logsumexp(log_integrand, axis=0) + np.log(step)


def log_upper_tail(x: Floats, red: Floats, white: Floats, n: float, odds: Floats) -> Floats:
    """Return log P(at least ``x`` of ``n`` balls drawn are red), where a red ball weighs ``odds`` white ones."""
    # Every draw has at least max(0, n - white) red balls, so up to there the probability is 1.
    uncertain = (x > _ROUNDING) & (x > n - white + _ROUNDING)
    x = x[uncertain]
    odds = odds[uncertain]
    red_ring = _Ring(x, red[uncertain] - x + 1)
    white_ring = _Ring(n - x + 1, white[uncertain] - n + x)

    # The time that varies less is the one to integrate over, since the other's tail is then smooth on the grid.
    over_white = white_ring.a >= red_ring.a
    log_p = np.zeros(len(uncertain))
    log_p[uncertain] = _log_race(
        ring=_choose(over_white, white_ring, red_ring),
        rival=_choose(over_white, red_ring, white_ring),
        rival_rate=np.where(over_white, odds, 1 / odds),
        rival_first=over_white,
    )
    return np.minimum(log_p, 0.0)
