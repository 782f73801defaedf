"""Tests of whole regions, by the sum of their probes' squared z.

A single probe's observed z is reduced for unequal variances, to hold the far tail (docs/formulas.md, section 4). In a
sum those reductions would add up, and move the whole sum below its permutations. So the z that are summed have only the
genome's variance ratio in every draw, and it is the region that is charged for unequal variances, once.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dmrkit._inference import tails
from dmrkit._inference.engine import Engine
from dmrkit._inference.null import Null
from dmrkit._inference.scores import Scores
from dmrkit._inference.variance_ratios import VariancePenalty
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.permuted import UnitScores
from dmrkit._kernels.runs import unit_rows
from dmrkit._kernels.spans import running_sums

# These keep the moments of a region that has no variation above zero.
_LEAST_MEAN = 1e-9
_LEAST_VARIANCE = 1e-12
# With these odds, log(1 + odds) / odds is 1.
_LEAST_ODDS = 1e-300


class Sums(NamedTuple):
    """Sums over the probes of some regions, with a row for each. Those of two regions add up to those of both."""

    squares: Floats
    """Regions x draws of the weighted squared z, with the observed draw first."""
    ratios: Floats
    """Regions x directions of the weighted variance ratios rho / G, in the observed design."""
    weights: Floats
    """One column of the weights themselves."""
    squared_ratios: Floats
    """Regions x directions of the squares of the weighted ratios, each shrunk by W."""
    squared_weights: Floats


def square_sums(scores: Scores, bounds: Ints, weights: Floats | None = None) -> Sums:
    """Return the sums of the regions whose probes are between ``bounds``. Without ``weights``, all weigh the same."""
    column = np.ones((len(scores.residuals), 1)) if weights is None else weights[:, None]
    squares = [_by_region(column * z**2, bounds) for z in _unreduced_z(scores)]
    return _with_ratios(np.hstack(squares), scores, column, bounds)


def whitened_sums(scores: Scores, whitener: sparse.csr_array, bounds: Ints) -> Sums:
    """Return the sums over uncorrelated components of the probes. ``bounds`` are each region's rows of ``whitener``."""
    squares = [_by_region((whitener @ z) ** 2, bounds) for z in _unreduced_z(scores)]

    # A component is a difference of probes, so it can have a much higher variance ratio than any of them.
    vectors = unit_rows(whitener @ scores.units.vectors).astype(np.float32)
    zeros = np.zeros(len(vectors))
    units = UnitScores(vectors, df=zeros + scores.engine.df, prior_df=zeros, prior_ss_ratio=zeros, missing_factor=zeros)
    return _with_ratios(np.hstack(squares), replace(scores, units=units), np.ones((len(vectors), 1)), bounds)


def _by_region(rows: Floats, bounds: Ints) -> Floats:
    return np.diff(running_sums(rows)[bounds], axis=0)


def _unreduced_z(scores: Scores) -> Iterator[Floats]:
    """Yield the z of each batch of draws, the observed one first, which is treated as the permutations are."""
    unreduced = replace(scores, engine=replace(scores.engine, penalty=VariancePenalty.none()))
    return (draws.z for draws in unreduced.draws())


def _with_ratios(squares: Floats, scores: Scores, weights: Floats, bounds: Ints) -> Sums:
    """Return the regions' ``squares`` with the sums of their scores' variance ratios. ``weights`` is a column."""
    observed = scores.observed
    ratios = observed.ratios_and_skewness()[0] / observed.batch.genome_ratio
    shrunken = 1 + scores.engine.penalty.weight * (ratios - 1)
    terms = (weights * ratios, weights, (weights * shrunken) ** 2, weights**2)
    return Sums(squares, *(_by_region(each, bounds) for each in terms))


def strengths(sums: Sums, engine: Engine, null: Null, allowance_factor: Floats | float = 1.0) -> Floats:
    """Return each region's statistic, a normal deviate, and add those of its permutations to ``null``.

    ``allowance_factor`` multiplies the allowance that each region is charged.
    """
    n_independent = _independent_probes(sums.squares[:, 1:], engine.model.n_tested)
    excess = sums.ratios / sums.weights.clip(_LEAST_MEAN) - 1

    # Where the samples that carry the effect are noisier than elsewhere, the observed sum has a larger mean.
    squares = sums.squares.copy()
    squares[:, 0] /= _region_ratios(excess, n_independent, engine)

    # Where they are noisier on only some probes, those dominate the sum, and it varies more.
    observed = standardise(squares, null) / np.sqrt(_variance_inflation(sums, excess, n_independent, engine))

    # The ratios are uncertain, which gives it a longer tail too. So the deviate is taken for a t on 1 / a degrees
    # of freedom, and made normal again by Wallace's formula. That leaves its median where it is.
    allowance = allowance_factor * engine.penalty.allowance.mean()  # a
    odds = np.maximum(allowance * observed**2, _LEAST_ODDS)
    return np.asarray(observed * np.sqrt(np.log1p(odds) / odds))


def _independent_probes(permuted: Floats, n_terms: int) -> Floats:
    """Return a column of how many independent probes each region is worth, from regions x permutations of its sums."""
    # Satterthwaite's degrees of freedom are 2 E^2 / Var. The 1 / B keeps them below what the permutations can show.
    n_perms = max(permuted.shape[1], 1)
    mean = (permuted.sum(axis=1) / n_perms).clip(_LEAST_MEAN)
    relative_variance = np.vecdot(permuted, permuted) / n_perms / mean**2 - 1
    df = 1 / (relative_variance.clip(0) / 2 + 1 / n_perms)
    return np.asarray(df / n_terms).clip(1)[:, None]


def _region_ratios(excess: Floats, n_independent: Floats, engine: Engine) -> Floats:
    """Return each region's variance ratio over the genome's, shrunk towards 1 by as much as it may be chance."""
    # Each independent probe gives the region's own ratio the odds W / (1 - W). One probe's low ratio is not believed,
    # here as in a single test, since chance would make false hits of those.
    weight = engine.penalty.weight
    odds = (n_independent - (excess < 0)) * weight / (1 - weight)
    return np.asarray(1 + np.mean(excess * odds / (1 + odds), axis=1))


def _variance_inflation(sums: Sums, excess: Floats, n_independent: Floats, engine: Engine) -> Floats:
    """Return the factor by which unequal ratios within each region raise the variance of its sum, at a given mean."""
    # The probes' own variances add up as sum (w F)^2, where the permutations have sum w^2.
    mean_ratio = 1 + engine.penalty.weight * excess
    of_own = sums.squared_ratios / sums.squared_weights.clip(_LEAST_VARIANCE) / mean_ratio**2

    # They are only this share of the sum's variance. The rest comes from the correlations between probes.
    own_share = (n_independent * sums.squared_weights / (sums.weights**2).clip(_LEAST_VARIANCE)).clip(max=1)
    return np.asarray(1 + np.mean(own_share * (of_own - 1), axis=1).clip(0))


def standardise(sums: Floats, null: Null) -> Floats:
    """Turn regions x draws of sums into normal deviates. Add the permuted ones to ``null``, and return the observed.

    Each sum is judged as a scaled chi-squared with the mean and variance that its region has in the other permutations.
    That allows for correlation at any distance, and puts regions of all sizes on one scale.
    """
    mean, variance = _moments_of_others(sums, null.resolution.n_repeats)
    # Satterthwaite's degrees of freedom.
    df = (2 * mean**2 / variance.clip(_LEAST_VARIANCE)).clip(1)
    strength = tails.chi2_deviate(sums, mean, df)
    n_perms = sums.shape[1] - 1
    null.add(np.ascontiguousarray(strength[:, 1:]), np.arange(n_perms))
    return strength[:, 0]


def _moments_of_others(sums: Floats, n_repeats: int) -> tuple[Floats, Floats]:
    """Return regions x draws of the mean and variance of the permuted sums, each without the draw's own.

    The observed draw is not among the B permutations, so no permutation may be judged by itself either. Each
    arrangement recurs r = ``n_repeats`` times, as the observed one does, and is left out with its repeats.
    """
    n_perms = sums.shape[1] - 1  # B
    n_others = max(n_perms - n_repeats, 1)
    permuted_mean = sums[:, 1:].mean(axis=1, keepdims=True)
    deviation = sums - permuted_mean
    observed_share = n_repeats / (n_perms + n_repeats)
    overall_mean = permuted_mean + deviation[:, :1] * observed_share
    # From here on, this is what each draw has to take out of the permutations' moments.
    deviation[:, 0] = 0.0

    # A draw's r copies are replaced by the mean of all, the observed one included, since the mean of one or two others
    # alone can be near zero. For the observed draw, r copies of that mean are added.
    replaced_share = np.full(n_perms + 1, n_repeats / max(n_perms, 1))
    replaced_share[0] = observed_share
    mean = permuted_mean + (overall_mean - permuted_mean - deviation) * replaced_share
    mean = mean.clip(_LEAST_MEAN)

    # Leaving out r copies of a value lowers a sum of squares by r B / (B - r) times its squared deviation.
    squares = np.square(deviation, out=deviation)
    others_ss = (squares.sum(axis=1, keepdims=True) - squares * (n_repeats * n_perms / n_others)).clip(0)
    # Their mean takes the degrees of freedom of one arrangement, which are r.
    others_df = np.full(n_perms + 1, float(max(n_others - n_repeats, n_repeats)))
    others_df[0] = n_others
    variance = others_ss / others_df

    # A few permutations say little of a variance. So one more arrangement is counted, with the largest variance that a
    # sum of squared normal values can have: that of a chi-squared on one degree of freedom.
    prior_weight = min(n_repeats / n_perms, 1)
    variance += (2 * mean**2 - variance) * prior_weight
    return mean, variance
