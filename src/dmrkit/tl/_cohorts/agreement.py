"""Whether cohorts estimate the same thing: one contrast, on one scale, in one unit."""

from collections.abc import Mapping
from itertools import combinations
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy import stats

from dmrkit._core.params import Params
from dmrkit._design.terms import without_codes
from dmrkit._inference import tails
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._utils.checks import check_choice
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._summaries import UNKNOWN_CONTRAST
from dmrkit.tl._cohorts.effects import STANDARDISED

# The priors of the checks of units and signs were set by judgement. They decide what is refused, and shape no p-value.
# The SD of the log ratio of two cohorts' errors: in one unit if their sizes are known and if not, and in two units.
_SD_WITH_SIZES = 0.55
_SD_WITHOUT_SIZES = 0.85
_SD_IN_OTHER_UNIT = 2.5
# The prior log odds of another unit, of the other sign, and of a cohort in which the others' hits have no effect.
_LOG_ODDS_OTHER_UNIT = -1.6
_LOG_ODDS_OTHER_SIGN = -4.8
_LOG_ODDS_NO_EFFECT = -3.0
# Cohorts' real effects differ by about this share.
_DIVERSITY = 0.25
_FEWEST_SHARED = 20


def check_stated(params: Mapping[str, Params]) -> None:
    """Raise if two cohorts state different contrasts or scales."""
    for (name, one), (other_name, other) in combinations(params.items(), 2):
        contrasts = [one["contrast"], other["contrast"]]
        if UNKNOWN_CONTRAST not in contrasts and without_codes(contrasts[0]) != without_codes(contrasts[1]):
            raise ValueError(
                f"The cohorts {name!r} and {other_name!r} test different things: {listing(contrasts)}. Give the "
                "variable and its levels the same names, and the same reference=."
            )
        scales = [one.get("effect"), other.get("effect")]
        if scales.count(STANDARDISED) == 1:
            bare, full = (name, other_name) if scales[0] == STANDARDISED else (other_name, name)
            raise ValueError(
                f"The cohort {bare!r} has statistics and sample sizes but no effects, so it cannot be combined with "
                f"the effects of {full!r}. METAL writes effects with SCHEME STDERR."
            )
        if all(scales) and scales[0] != scales[1]:
            raise ValueError(
                f"The effects of the cohort {name!r} are on the scale {scales[0]!r}, and those of {other_name!r} on "
                f"{scales[1]!r}. Make all summaries with the same effect=."
            )


def check_factors(rescale: Mapping[str, float] | None, names: list[str]) -> dict[str, float]:
    """Return ``rescale``, checked."""
    for name, factor in (rescale or {}).items():
        check_choice("rescale", name, names)
        if not isinstance(factor, Real) or not np.isfinite(float(factor)) or not factor:
            raise ValueError(f"rescale= takes a number other than 0 for each cohort, not {factor!r}.")
    return dict(rescale or {})


class _Suspicion(NamedTuple):
    """The posterior log odds that the second of two cohorts differs from the first by a mistake."""

    other_unit: float
    other_sign: float
    error_ratio: float
    """The second's standard errors over the first's, allowing for their sizes if those are known."""


def _suspicion(estimates: Floats, errors: Floats, sizes: Floats) -> _Suspicion:
    """Compare probes x two cohorts.

    Another unit moves errors and effects alike. A wider range of the variable moves the errors alone.
    """
    shared = ~np.isnan(estimates + errors).any(axis=1)
    if shared.sum() < _FEWEST_SHARED:
        return _Suspicion(-np.inf, -np.inf, 1.0)
    first, second = estimates[shared].T
    first_error, second_error = errors[shared].T

    # The evidence of the errors. In one unit they go as 1 / sqrt(n), and their log ratio is normal around 0.
    ratio = float(np.median(second_error / first_error))
    sd_in_same_unit = _SD_WITHOUT_SIZES
    if np.isfinite(sizes).all():
        ratio *= float(np.sqrt(sizes[1] / sizes[0]))
        sd_in_same_unit = _SD_WITH_SIZES
    in_same_unit, in_other_unit = stats.norm.logpdf(np.log(ratio), 0, [sd_in_same_unit, _SD_IN_OTHER_UNIT])
    other_unit = _LOG_ODDS_OTHER_UNIT + in_other_unit - in_same_unit

    # The evidence of the effects: the weighted slope of the second cohort's on the first's, at the first's hits.
    bonferroni_z = tails.normal_deviate(np.log([tails.ALPHA / shared.sum()]))
    hit = np.abs(first) > first_error * bonferroni_z
    if not hit.any():
        return _Suspicion(other_unit, -np.inf, ratio)
    weights = (first[hit] / second_error[hit]) ** 2
    slope = np.average(second[hit] / first[hit], weights=weights)
    sampling_variance = 1 / weights.sum()

    def log_density(expected: float, size: float) -> float:
        return float(stats.norm.logpdf(slope, expected, np.sqrt(sampling_variance + (_DIVERSITY * size) ** 2)))

    # Whatever its coding, the second cohort may lack the effects, and then has a slope of 0.
    no_effect = _LOG_ODDS_NO_EFFECT + log_density(0, min(ratio, 1))
    agreeing = np.logaddexp(log_density(1, 1), no_effect)
    scaled = np.logaddexp(log_density(ratio, ratio), no_effect)
    opposite = np.logaddexp(log_density(-1, 1), no_effect)
    return _Suspicion(other_unit + scaled - agreeing, _LOG_ODDS_OTHER_SIGN + opposite - agreeing, ratio)


def _refuse(message: str, *, rescaled: bool) -> None:
    """Raise, unless the user has chosen a factor already and may know better."""
    if not rescaled:
        raise ValueError(message)
    logger.warning("Even after rescaling: %s", message)


def _other_unit_message(name: str, typical: str, ratio: float, *, sizes_known: bool) -> str:
    direction = "larger" if ratio > 1 else "smaller"
    allowance = ", for their sizes" if sizes_known else ""
    return (
        f"The standard errors of the cohort {name!r} are {max(ratio, 1 / ratio):.3g} times {direction} than those of "
        f"{typical!r}{allowance}. One may have the variable in another unit, as months and years are, or percentages "
        f"in place of betas. Convert its effects by a factor, as in rescale={{{name!r}: 12}} for months to years. No "
        "factor converts M-values to betas: analyse all cohorts on one scale. If the units do agree, pass "
        f"rescale={{{name!r}: 1}}."
    )


def _refuse_signs(names: list[str], sides: tuple[Ints, Ints], is_stated: Bools, factors: Mapping[str, float]) -> None:
    """Name the side to turn round. The other is that of the cohorts that state their contrast, or else the larger."""
    odd, others = sorted(sides, key=lambda side: (is_stated[side].sum(), len(side)))
    odd_names = [names[c] for c in odd]
    name = odd_names[0]
    _refuse(
        f"The effects of {listing(odd_names)} are the opposite of those of {listing(names[c] for c in others)}, as "
        f"with another reference level. To turn a cohort round, pass rescale={{{name!r}: -1}}; if it is right, "
        f"rescale={{{name!r}: 1}}.",
        rescaled=set(odd_names) <= set(factors),
    )


def _typical_cohort(judged: Ints, errors: Floats, sizes: Floats) -> int:
    """Return the cohort with the median standard error, allowing for the sizes if all are known."""
    median_errors = np.array([np.nanmedian(errors[:, c]) for c in judged])
    if np.isfinite(sizes).all():
        median_errors *= np.sqrt(sizes[judged])
    return int(judged[np.argsort(median_errors)[len(judged) // 2]])


def check_units(
    params: Mapping[str, Params], estimates: Floats, errors: Floats, sizes: Floats, factors: Mapping[str, float]
) -> None:
    """Raise if probes x cohorts show one whose unit or sign is not the others'."""
    names = list(params)
    # With a factor of 1, the user vouches for a cohort.
    judged = np.array([c for c, name in enumerate(names) if factors.get(name) != 1], int)
    if len(judged) < 2:
        return
    is_stated = np.array([own["contrast"] != UNKNOWN_CONTRAST and "effect" in own for own in params.values()])
    typical = _typical_cohort(judged, errors, sizes)

    opposite = np.zeros(len(names), bool)
    for c in judged[judged != typical]:
        pair = [typical, c]
        rescaled = names[c] in factors or names[typical] in factors
        # A stated contrast of two levels leaves no room for another unit or sign. That of a number does.
        compares_levels = "per unit of" not in params[names[c]]["contrast"]
        if is_stated[pair].all() and compares_levels and not rescaled:
            continue
        suspicion = _suspicion(estimates[:, pair], errors[:, pair], sizes[pair])
        opposite[c] = suspicion.other_sign > 0
        if suspicion.other_unit > 0:
            sizes_known = bool(np.isfinite(sizes[pair]).all())
            message = _other_unit_message(names[c], names[typical], suspicion.error_ratio, sizes_known=sizes_known)
            _refuse(message, rescaled=rescaled)
    if opposite.any():
        _refuse_signs(names, (judged[opposite[judged]], judged[~opposite[judged]]), is_stated, factors)
