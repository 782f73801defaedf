"""Statistics that may be Student's t, in tables that do not state their degrees of freedom."""

from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special

from dmrkit._inference import tails
from dmrkit._inference.intervals import agreeing_errors
from dmrkit._kernels.jit import Floats, Ints

# The degrees of freedom are fitted to at most this many rows, which saves time, and need at least this many.
_MOST_ROWS = 500
_FEWEST_ROWS = 3
# A z, or a misfit in z, that is below this is rounding.
_NEGLIGIBLE = 1e-7
_MOST_DF = 1e7


class Bounds(NamedTuple):
    """What is known of the sizes of some statistics, which may have been rounded."""

    low: Floats
    high: Floats

    def at(self, rows: Ints) -> Self:
        """Return those of some rows."""
        return type(self)(self.low[rows], self.high[rows])

    def as_normal(self, df: float) -> Self:
        """Return bounds of t as bounds of the normal deviate with the same p-value."""
        return type(self)(t_to_z(self.low, df), t_to_z(self.high, df))

    @property
    def vagueness(self) -> Floats:
        """How far apart the bounds are: as a difference near 0, and as a ratio far from it."""
        return np.log1p(self.high) - np.log1p(self.low)


def log_t_tail(t: Floats, df: float) -> Floats:
    """Return the logarithm of the two-sided p-value. With infinite ``df``, t is normal."""
    if np.isinf(df):
        return tails.log_chi2_tail(t**2, 1)
    with np.errstate(invalid="ignore"):
        return tails.log_f_tail(t**2, 1, np.full(len(t), df))


def t_to_z(t: Floats, df: float) -> Floats:
    """Return the size of the normal deviate that has the same p-value."""
    return np.abs(t) if np.isinf(df) else tails.normal_deviate(log_t_tail(t, df))


def t_of(log_p: Floats, df: float) -> Floats:
    """Return the size of the t that has this two-sided p-value; infinite if no float can hold the p-value of a t."""
    if np.isinf(df):
        return tails.normal_deviate(log_p)
    return np.abs(special.stdtrit(df, np.exp(log_p) / 2))


def spread_rows(order_by: Floats, most: int) -> Ints:
    """Return up to ``most`` rows, evenly spread from the smallest finite value to the largest."""
    rows = np.flatnonzero(np.isfinite(order_by))
    rows = rows[np.argsort(order_by[rows])]
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(np.int64)]


def fit_df(t: Bounds, z: Bounds) -> float:
    """Return the degrees of freedom with which statistics best give their p-values, whose normal deviates are ``z``.

    They are infinite unless Student's distribution fits better than the normal one.
    """
    rows = spread_rows(np.where(np.isfinite(t.low), z.high, np.nan), _MOST_ROWS)
    if len(rows) < _FEWEST_ROWS:
        return np.inf
    t = t.at(rows)
    z = z.at(rows)

    def misfit(inverse_df: float) -> float:
        """Return the mean gap between the range of z that a t implies, and the range that its p-value allows."""
        implied = t.as_normal(1 / inverse_df if inverse_df else np.inf)
        gap = np.maximum(implied.low - z.high, z.low - implied.high)
        # Absolute gaps, each of limited size, let most rows decide: those with missing values have fewer df.
        return float(gap.clip(0, 1).mean())

    normal_misfit = misfit(0)
    if normal_misfit < _NEGLIGIBLE:
        return np.inf
    best = optimize.minimize_scalar(misfit, bounds=(1 / _MOST_DF, 1), method="bounded", options={"xatol": 1e-11})
    return float(1 / best.x) if best.fun < normal_misfit - _NEGLIGIBLE else np.inf


def error_of(estimate: Floats, error: Floats, statistic: Floats) -> Floats:
    """Return the error that a statistic was made with. limma's moderated t has another than the ``error`` beside it."""
    with np.errstate(divide="ignore", invalid="ignore"):
        implied = np.abs(estimate / statistic)
    return np.where(np.isfinite(implied) & (implied > 0), implied, error)


def normal_errors(estimate: Floats, error: Floats, log_p: Floats) -> tuple[Floats, Floats, float]:
    """Return errors with which ``estimate / error`` is the normal deviate of ``log_p``, null errors, and the df.

    A null error comes from the variance of the model without the effect. Unlike the usual error, it is independent of
    t where there is no effect, so it can weigh a cohort's test without favouring those that are extreme by chance.
    """
    t = np.abs(estimate / error)
    deviate = tails.normal_deviate(log_p)
    df = fit_df(Bounds(t, t), Bounds(deviate, deviate))

    # First the errors are widened for Student's distribution, by t / z.
    z = t_to_z(t, df)
    widened = error * np.divide(t, z, out=np.ones(len(t)), where=z > _NEGLIGIBLE)
    # Then they are scaled for what that does not explain, such as a likelihood ratio or permutations.
    agreeing = agreeing_errors(estimate, widened, log_p)

    # The null model's sum of squares is (df + t^2) error^2, on df + 1 degrees of freedom.
    null_error = error * np.sqrt(1 + (t**2 - 1) / (df + 1))
    return agreeing, null_error * agreeing / widened, df
