"""Whether cohorts estimate the same thing: one contrast, on one scale, in one unit."""

from collections.abc import Mapping
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
from scipy import stats

from dmrkit._design.terms import without_codes
from dmrkit._inference import tails
from dmrkit._kernels.jit import Floats
from dmrkit._utils.checks import check_choice
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._summaries import UNKNOWN_CONTRAST
from dmrkit.tl._cohorts.effects import STANDARDISED

# The SD of the log ratio of two cohorts' errors: in one unit if their sizes are known and if not, and in two units.
_SIZED, _UNSIZED, _OTHER_UNIT = 0.55, 0.85, 2.5
# The log odds of a mistake before looking, and of a cohort in which the others' hits have no effect.
_MISTAKE, _NO_EFFECT = -1.6, -3.0
# Cohorts' real effects differ by about this share.
_DIVERSITY = 0.25
_FEWEST_SHARED = 20


def check_stated(params: Mapping[str, Mapping[str, Any]]) -> None:
    """Raise if two cohorts state different contrasts or scales."""
    for (name, one), (other_name, other) in combinations(params.items(), 2):
        contrasts, effects = ([own.get(key) for own in (one, other)] for key in ("contrast", "effect"))
        if UNKNOWN_CONTRAST not in contrasts and len({without_codes(str(text)) for text in contrasts}) > 1:
            raise ValueError(
                f"The cohorts {name!r} and {other_name!r} test different things: {listing(contrasts)}. Give the "
                "variable and its levels the same names, and the same reference=."
            )
        if effects.count(STANDARDISED) == 1:
            bare, full = (name, other_name) if effects[0] == STANDARDISED else (other_name, name)
            raise ValueError(
                f"The cohort {bare!r} has statistics and sample sizes but no effects, so it cannot be combined with "
                f"the effects of {full!r}. METAL writes effects with SCHEME STDERR."
            )
        if all(effects) and effects[0] != effects[1]:
            raise ValueError(
                f"The effects of the cohort {name!r} are on the scale {effects[0]!r}, and those of {other_name!r} on "
                f"{effects[1]!r}. Make all summaries with the same effect=."
            )


def check_factors(rescale: Mapping[str, float] | None, names: list[str]) -> dict[str, float]:
    """Return ``rescale``, checked."""
    for name, factor in (rescale or {}).items():
        check_choice("rescale", name, names)
        if not isinstance(factor, Real) or not np.isfinite(float(factor)) or not factor:
            raise ValueError(f"rescale= takes a number other than 0 for each cohort, not {factor!r}.")
    return dict(rescale or {})


def _suspicion(estimates: Floats, errors: Floats, sizes: Floats) -> tuple[float, float, float]:
    """Compare probes x two cohorts. Return the log odds of another unit and of the other sign, and the errors' ratio.

    Another unit moves errors and effects alike. A wider range of the variable moves the errors alone.
    """
    shared = ~np.isnan(estimates + errors).any(axis=1)
    if shared.sum() < _FEWEST_SHARED:
        return -np.inf, -np.inf, 1.0
    (first, second), (first_error, second_error) = estimates[shared].T, errors[shared].T
    sized = bool(np.isfinite(sizes).all())
    ratio = float(np.median(second_error / first_error) * (np.sqrt(sizes[1] / sizes[0]) if sized else 1))
    same, other = stats.norm.logpdf(np.log(ratio), 0, [_SIZED if sized else _UNSIZED, _OTHER_UNIT])
    hit = np.abs(first) > first_error * tails.normal_deviate(np.log([tails.ALPHA / shared.sum()]))
    if not hit.any():
        return _MISTAKE + other - same, -np.inf, ratio
    weights = (first[hit] / second_error[hit]) ** 2
    slope, variance = np.average(second[hit] / first[hit], weights=weights), 1 / weights.sum()
    expected = np.array([1, ratio, -1, 0])
    spread = _DIVERSITY * np.array([1, ratio, 1, min(ratio, 1)])
    *fits, nothing = stats.norm.logpdf(slope, expected, np.sqrt(variance + spread**2))
    agreeing, scaled, opposite = np.logaddexp(fits, _NO_EFFECT + nothing)
    return _MISTAKE + other - same + scaled - agreeing, 3 * _MISTAKE + opposite - agreeing, ratio


def _refuse(message: str, *, rescaled: bool) -> None:
    """Raise, unless the user has chosen a factor already and may know better."""
    if not rescaled:
        raise ValueError(message)
    logger.warning("Even after rescaling: %s", message)


def check_units(
    params: Mapping[str, Mapping[str, Any]],
    estimates: Floats,
    errors: Floats,
    sizes: Floats,
    factors: Mapping[str, float],
) -> None:
    """Raise if probes x cohorts show one whose unit or sign is not the others'."""
    names = list(params)
    judged = np.array([c for c, name in enumerate(names) if factors.get(name) != 1], int)
    scale = np.sqrt(sizes) if np.isfinite(sizes).all() else np.ones(len(names))
    stated = np.array([own["contrast"] != UNKNOWN_CONTRAST and "effect" in own for own in params.values()])
    if len(judged) < 2:
        return
    typical = judged[np.argsort([np.nanmedian(errors[:, c]) * scale[c] for c in judged])[len(judged) // 2]]
    opposite = np.zeros(len(names), bool)
    for c in judged[judged != typical]:
        name, other, pair = names[c], names[typical], [typical, c]
        if stated[pair].all() and "per unit of" not in params[name]["contrast"] and not {name, other} & set(factors):
            continue
        unit, sign, ratio = _suspicion(estimates[:, pair], errors[:, pair], sizes[pair])
        opposite[c] = sign > 0
        if unit > 0:
            _refuse(
                f"The standard errors of the cohort {name!r} are {max(ratio, 1 / ratio):.3g} times "
                f"{'larger' if ratio > 1 else 'smaller'} than those of {other!r}"
                f"{', for their sizes' * bool(np.isfinite(sizes[pair]).all())}. One may have the variable in another "
                "unit, as months and years are, or percentages in place of betas. Convert its effects by a factor, as "
                f"in rescale={{{name!r}: 12}} for months to years. No factor converts M-values to betas: analyse all "
                "cohorts on one scale. If the units do agree, pass "
                f"rescale={{{name!r}: 1}}.",
                rescaled=bool({name, other} & set(factors)),
            )
    if opposite.any():
        # The side to keep is that of the cohorts that state their contrast, or else the larger one.
        sides = judged[opposite[judged]], judged[~opposite[judged]]
        odd, others = sorted(sides, key=lambda side: (stated[side].sum(), len(side)))
        odd_names, name = [names[c] for c in odd], names[odd[0]]
        _refuse(
            f"The effects of {listing(odd_names)} are the opposite of those of {listing(names[c] for c in others)}, as "
            f"with another reference level. To turn a cohort round, pass rescale={{{name!r}: -1}}; if it is right, "
            f"rescale={{{name!r}: 1}}.",
            rescaled=set(odd_names) <= set(factors),
        )
