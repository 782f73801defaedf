"""A table's estimates, errors, statistics and p-values, compared with one another and made to agree."""

from typing import NamedTuple, Self

import numpy as np

from dmrkit._inference import tails
from dmrkit._inference.student import Bounds, fit_df, log_t_tail, spread_rows, t_of
from dmrkit._kernels.jit import Bools, Floats
from dmrkit._utils.log import logger
from dmrkit.io._printed import Printed

# Moderated, likelihood-ratio and permutation tests all differ from Wald's, but seldom by a factor of two and then some.
_FACTOR, _SLACK = 2.0, 0.3
_MOST_AT_ODDS = 0.25
_N_COMPARED = 2000
# With p above a half, either sign is about as likely. So many such rows cannot all be positive by chance.
_ENOUGH_FOR_SIGNS = 20
_ENOUGH_FOR_SIZES, _LEAST_SHRINKAGE = 200, 0.6
# Programs cut off their p-values at the precision of a float, 2e-16, or at the smallest float.
_LOG_HIGHEST_FLOOR = np.log(1e-15)
# The vagueness of a deviate whose p-value has a single digit, and that of a statistic that is exact for any purpose.
_ONE_DIGIT, _EXACT = 0.005, 1e-5


class Significance(NamedTuple):
    """A table's p-values."""

    log_p: Floats
    z: Bounds
    """Their normal deviates."""

    @classmethod
    def of_p(cls, log_p: Floats) -> Self:
        """Return p-values that were written as they are. Their logarithms hold what is too small for a float."""
        p = np.exp(log_p)
        # exp(log(p)) is not quite p, whose digits are to be counted.
        scale = 10 ** (12 - np.floor(np.log10(np.fmax(p, 1e-280))))
        printed = Printed.of(np.rint(p * scale) / scale)
        with np.errstate(divide="ignore"):
            ends = [np.where(printed.values > 1e-280, np.log(end.clip(max=1)), log_p) for end in printed.size]
        z = Bounds(tails.normal_deviate(ends[1]), tails.normal_deviate(ends[0]))
        lowest = np.nanmin(log_p[np.isfinite(log_p)], initial=0)
        if lowest < _LOG_HIGHEST_FLOOR and np.sum(log_p == lowest) > 1:
            z.high[log_p == lowest] = np.inf
        return cls(log_p, z)

    @classmethod
    def of_log10(cls, log10_p: Floats) -> Self:
        """Return p-values that were written as logarithms, with or without their minus sign."""
        ends = (tails.normal_deviate(-np.log(10) * end) for end in Printed.of(log10_p).size)
        return cls(-np.log(10) * np.abs(log10_p), Bounds(*ends))


class Tests(NamedTuple):
    """What a table says of each probe. NaN stands for what it does not say."""

    estimate: Floats
    error: Floats
    statistic: Floats
    log_p: Floats
    df: float
    """Of the statistic; infinite if it is normal."""


class ContradictionError(ValueError):
    """Some columns of a table cannot all be what they were taken for."""


def _has_no_signs(values: Floats, log_p: Floats) -> bool:
    """Say whether a column is positive even where there is no effect, as ratios, means and F statistics are."""
    unremarkable = log_p > np.log(0.5)
    return bool(not (values < 0).any() and np.sum(values[unremarkable] > 0) >= _ENOUGH_FOR_SIGNS)


def _ignores_p_values(estimate: Floats, log_p: Floats) -> bool:
    """Say whether estimates fail to shrink towards 0 as their p-values approach 1."""
    sizes = np.abs(estimate)
    near_one = sizes[(log_p > np.log(0.75)) & (sizes >= 0)]
    further = sizes[(log_p > np.log(0.05)) & (log_p < np.log(0.3)) & (sizes >= 0)]
    if 2 * min(len(near_one), len(further)) < _ENOUGH_FOR_SIZES:
        return False
    # The normal deviates of the first are a ninth of those of the second.
    return bool(np.median(near_one) > _LEAST_SHRINKAGE * np.median(further))


def _share_at_odds(t: Bounds, z: Bounds, df: float) -> float:
    """Return the share of statistics that are far from what their p-values say, even allowing for rounding."""
    rows = spread_rows(z.high + 0 * t.low, _N_COMPARED)
    if not len(rows):
        return 0.0
    implied, z = t.at(rows).as_normal(df), z.at(rows)
    at_odds = (implied.low > _FACTOR * z.high + _SLACK) | (z.low > _FACTOR * implied.high + _SLACK)
    # One odd row says nothing about a column.
    return float(at_odds.mean()) if at_odds.sum() > 1 else 0.0


def _check(estimate: Printed, error: Printed, statistic: Printed, given: Significance, df: float) -> None:
    """Raise if the columns contradict one another."""
    if _has_no_signs(estimate.values, given.log_p):
        raise ContradictionError("the effects are all positive, even where the p-values show no effect")
    if (share := _share_at_odds(estimate.over(error), given.z, df)) > _MOST_AT_ODDS:
        raise ContradictionError(f"for {share:.0%} of the probes, effect / error is far from what the p-value says")
    if (share := _share_at_odds(statistic.size, given.z, df)) > _MOST_AT_ODDS:
        raise ContradictionError(f"for {share:.0%} of the probes, the statistic is far from what the p-value says")
    product = estimate.values * statistic.values
    if np.sum(product < 0) > _MOST_AT_ODDS * np.sum(np.abs(product) > 0):
        raise ContradictionError(f"{np.sum(product < 0):,} of the effects have another sign than their statistics")
    if np.isnan(error.values).all() and _ignores_p_values(estimate.values, given.log_p):
        raise ContradictionError("the effects are no smaller where the p-values are near 1")


def _completed_log_p(given: Significance, t: Floats, t_bounds: Bounds, df: float) -> Floats:
    """Return the p-values as given, or from the statistic where they are 0, cut off or rounded to one digit."""
    log_p = given.log_p.copy()
    zero = np.isneginf(log_p)
    lowest = np.nanmin(log_p[~zero], initial=-1)
    with np.errstate(invalid="ignore"):
        vague = given.z.vagueness > np.maximum(t_bounds.vagueness, _ONE_DIGIT)
    rows = np.flatnonzero(zero | vague)
    implied = log_t_tail(t[rows], df)
    z = tails.normal_deviate(implied)
    within_rounding = (z >= given.z.low[rows]) & (z <= given.z.high[rows])
    better = zero[rows] | within_rounding
    log_p[rows[better]] = implied[better]
    if zero.any():
        logger.warning("%d p-values are 0. Each is taken from its statistic, or as the smallest other one.", zero.sum())
        log_p[zero & ~np.isfinite(log_p)] = lowest
    return log_p


def _signs(estimate: Floats, statistic: Floats, direction: Floats) -> Floats:
    """Return each effect's sign, or NaN. One that was printed as -0.0000 has kept it, unless it was saved again."""
    zero = estimate == 0
    zeros_have_signs = np.signbit(estimate[zero]).any()
    signs = np.where(zero & ~zeros_have_signs, direction, np.copysign(1, estimate))
    signs[np.isnan(estimate)] = np.nan
    return np.where(np.abs(statistic) > 0, np.sign(statistic), signs)


def _unrounded(estimate: Printed, error: Printed, t: Floats) -> tuple[Floats, Floats]:
    """Return estimates and errors within their rounding whose ratio is ``t``, or else as they were written."""
    with np.errstate(divide="ignore", invalid="ignore"):
        low = np.fmax(error.size.low, estimate.size.low / np.abs(t))
        high = np.fmin(error.size.high, estimate.size.high / np.abs(t))
        # An estimate stays as it was written if some error fits it.
        fitting = np.abs(estimate.values / t)
        chosen = np.where((fitting > low) & (fitting < high), fitting, (low + high) / 2)
        possible: Bools = (low <= high) & np.isfinite(chosen * t * estimate.values)
        new_estimate = np.where(possible & (chosen != fitting), chosen * t, estimate.values)
    return new_estimate, np.where(possible & ~np.isnan(error.values), chosen, error.values)


def _from_statistics(error: Printed, t: Floats, df: Floats) -> Significance:
    """Return the p-values of a table that has none."""
    errors = error.values
    lost = (errors == 0) & np.isnan(t) & (error.rounding > np.nanmin(errors[errors > 0], initial=np.inf) / 100)
    if lost.any() or (errors == 0).all():
        raise ContradictionError("some errors are 0 after rounding, and there are no p-values to restore them from")
    if np.sum(t > 0) >= _ENOUGH_FOR_SIZES and not (t <= 0).any():
        raise ContradictionError("the effects are all positive")
    log_p = log_t_tail(t, np.inf)
    stated = np.isfinite(df) & (df > 0)
    log_p[stated] = tails.log_f_tail(t[stated] ** 2, 1, df[stated])
    z = tails.normal_deviate(log_p)
    return Significance(log_p, Bounds(z, z))


def reconcile(
    estimates: Floats, errors: Floats, statistics: Floats, given: Significance, stated_df: Floats, direction: Floats
) -> Tests:
    """Raise if a table's columns contradict one another, and else restore what rounding has taken from any of them.

    ``direction`` has the signs of effects that some other column shows.
    """
    has_p_values = not np.isnan(given.log_p).all()
    if _has_no_signs(statistics, given.log_p) or ((estimates < 0).any() and not (statistics <= 0).any()):
        # An F or a chi-squared.
        statistics = np.full(len(statistics), np.nan)
    estimate, error, statistic = map(Printed.of, (estimates, errors, statistics))
    if not error.rounding.any():
        # Errors that are all 0 do not show their decimals.
        error = Printed(errors, np.full(len(errors), np.nanmin(estimate.rounding)))

    own = ~np.isnan(statistics)
    t = np.where(own, statistics, estimates / np.where(errors > 0, errors, np.nan))
    t_bounds = Bounds(*np.where(own, statistic.size, estimate.over(error)))
    if not has_p_values:
        given = _from_statistics(error, t, stated_df)
    df = fit_df(t_bounds, given.z)
    _check(estimate, error, statistic, given, df)
    if not has_p_values:
        return Tests(estimates, errors, t, given.log_p, df)

    log_p = _completed_log_p(given, t, t_bounds, df)
    with np.errstate(invalid="ignore"):
        coarse = (t_bounds.vagueness > given.z.vagueness + _EXACT) | (errors == 0)
    rows = np.flatnonzero(coarse & np.isfinite(log_p))
    size = t_of(log_p[rows], df).clip(t_bounds.low[rows], t_bounds.high[rows])
    t[rows] = _signs(estimates, statistics, direction)[rows] * np.where(np.isinf(size), np.abs(t[rows]), size)

    with np.errstate(invalid="ignore"):
        rounded = (estimate.over(error).vagueness > _EXACT) | (estimates == 0)
    estimates, errors = _unrounded(estimate, error, np.where(rounded, t, np.nan))
    return Tests(estimates, errors, t, log_p, df)
