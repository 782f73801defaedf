"""Which levels of a factor are compared, and the coding that makes that comparison one column of the design."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from natsort import natsorted

from dmrkit._design.variables import find_level
from dmrkit._kernels.jit import Floats
from dmrkit._utils.checks import check_unique
from dmrkit._utils.text import listing

REST = "rest"
# Weights may miss a sum of 0 by this share of their sizes, as thirds that were typed with six digits do.
_ROUNDING = 1e-6


class Contrast(NamedTuple):
    """The arguments that name levels: one and its baseline, or else weights."""

    group: object = None
    reference: object = None
    weights: Mapping[Any, float] | None = None

    @property
    def names_levels(self) -> bool:
        """Whether any of them is given."""
        return any(argument is not None for argument in self)


ALL_LEVELS = Contrast()


class Weighted(NamedTuple):
    """A single comparison of a factor's levels: the sum of their means times weights."""

    weights: pd.Series
    """Of every level. The first is negative and the last positive, and they sum to 0."""
    against_rest: bool = False
    """Whether all levels but the last stand together for the other samples."""

    @property
    def tested(self) -> str:
        """The levels with positive weights, in words."""
        return _as_sum(self.weights[self.weights > 0])

    @property
    def baseline(self) -> str:
        """Those with negative weights."""
        return REST if self.against_rest else _as_sum(-self.weights[self.weights < 0])

    def recode(self, indicators: Floats) -> Floats:
        """Turn the indicators of all levels but the first into columns, of which the last has the contrast as slope.

        With the intercept they span the same space. Let c be the weights, and x the last column. If its values at the
        levels have c'x = 1, and those of each other column have c'z = 0, then the levels' means mu have c'mu as the
        coefficient of x. For one level against another, the columns stay as they are.
        """
        weights = self.weights.to_numpy()[1:]
        # x marks the tested side. It has two values, like that of two groups, however many levels there are.
        positive = weights > 0
        tested = indicators[:, positive].sum(axis=1) / weights[positive].sum()
        # A level's indicator has c'z = its weight, which that multiple of x takes away.
        others = indicators[:, :-1] - np.outer(tested, weights[:-1])
        return np.c_[others, tested]


def _as_sum(weights: pd.Series) -> str:
    """Write levels with their weights, in an order that is the same in every cohort."""
    factors = {level: f"{weights[level]:.4g}*" for level in natsorted(weights.index)}
    return " + ".join(level if factor == "1*" else factor + level for level, factor in factors.items())


def check_weights(contrast: Contrast) -> None:
    """Raise for weights that are no contrast, whatever the study."""
    weights = contrast.weights
    if weights is None:
        return
    if contrast.group is not None or contrast.reference is not None:
        raise ValueError("contrast= already says which levels are compared. Leave out group= and reference=.")
    if not isinstance(weights, Mapping):
        raise TypeError(
            f"contrast= takes a dict of the levels' weights, such as {{'b': 0.5, 'c': 0.5, 'a': -1}}, not {weights!r}."
        )
    for level, weight in weights.items():
        if not isinstance(weight, Real) or not math.isfinite(weight):
            raise ValueError(f"The weight of {level!r} in contrast= must be a finite number, not {weight!r}.")

    positive = sum(float(weight) for weight in weights.values() if weight > 0)
    negative = sum(float(weight) for weight in weights.values() if weight < 0)
    if not (positive or negative):
        raise ValueError("contrast= has no weight other than 0, so it compares nothing.")
    if abs(positive + negative) > _ROUNDING * (positive - negative):
        raise ValueError(
            f"The weights in contrast= must sum to 0, or they would test the level of methylation and not a "
            f"difference. The positive ones sum to {positive:.7g}, and the negative ones to {negative:.7g}."
        )


def check_has_levels(column: pd.Series) -> None:
    """Raise for a measurement, whose every value would become a level of a contrast."""
    is_number = pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)
    if is_number and column.nunique() > 2:
        raise ValueError(
            f"{column.name!r} holds numbers, so it has no levels to compare. If they are the codes of groups, make it "
            "a factor with .astype('category'), or --factor."
        )


def _as_given(column: pd.Series, given: Mapping[Any, float]) -> Weighted:
    named = pd.Index([find_level(column, "contrast", level) for level in given])
    check_unique(named, "The levels in contrast=")
    weights = pd.Series([float(weight) for weight in given.values()], named)
    weights = weights.reindex(column.cat.categories, fill_value=0.0)
    return Weighted(weights.sort_values(kind="stable"))


def _against_rest(column: pd.Series, group: object) -> Weighted:
    """Weigh the other levels by their numbers of samples. Without covariates, that is the mean of those samples."""
    if group is None:
        raise ValueError(
            f"reference='rest' needs group=, one of {listing(column.cat.categories, limit=12)}. To compare each "
            "level with the rest, use dmrkit.tl.compare_groups."
        )
    level = find_level(column, "group", group)
    sizes = column.value_counts(sort=False).reindex(column.cat.categories).drop(level)
    weights = (-sizes / sizes.sum()).sort_values(kind="stable")
    weights[level] = 1.0
    # A rest of one level is called by its name.
    return Weighted(weights, against_rest=len(sizes) > 1)


def means_rest(column: pd.Series, reference: object) -> bool:
    """Say whether ``reference`` stands for all other levels. A level that is called "rest" goes first."""
    return isinstance(reference, str) and reference == REST and REST not in column.cat.categories


def _with_baseline_first(column: pd.Series, group: object, reference: object) -> tuple[pd.Series, Weighted | None]:
    levels = list(column.cat.categories)
    tested = None if group is None else find_level(column, "group", group)
    if reference is None:
        reference = next(level for level in levels if level != tested)
    baseline = find_level(column, "reference", reference)
    if tested == baseline:
        raise ValueError(f"group= and reference= are both {tested!r}.")

    others = [level for level in levels if level not in (baseline, tested)]
    if tested is None:
        return column.cat.reorder_categories([baseline, *others]), None
    weights = pd.Series({baseline: -1.0, **dict.fromkeys(others, 0.0), tested: 1.0})
    return column.cat.reorder_categories(weights.index), Weighted(weights)


def order_levels(column: pd.Series, contrast: Contrast) -> tuple[pd.Series, Weighted | None]:
    """Put the baseline first and the tested levels last. Return their weights too, unless all are tested jointly."""
    if contrast.weights is not None:
        weighted = _as_given(column, contrast.weights)
    elif means_rest(column, contrast.reference):
        weighted = _against_rest(column, contrast.group)
    else:
        return _with_baseline_first(column, contrast.group, contrast.reference)
    return column.cat.reorder_categories(weighted.weights.index), weighted
