"""Test statistics of many scores against a batch of permuted designs, given their products in single precision."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmrkit._kernels.jit import Bools, Floats, Ints, add_scaled, dot, fill, in_place, inlined, kernel
from dmrkit._kernels.special import log

type Singles = NDArray[np.float32]

STEPS = 4096
"""Vectors of length 1 are rounded to multiples of one over this. Their products are then exact in single precision, and
so the same in any order of summing."""
# The share of a score's variation that is too small to divide by, if it is exact and if it comes from such products.
_LEAST_SHARE, _LEAST_ROUNDED_SHARE = 1e-9, 1e-3
_LEAST_INFORMATION = 0.1
_SPARE_BINS = 16
# Neighbours are often equal but for rounding, as when both were weakened to ``notable``. Which of them rounding favours
# depends on the processor and on where their chunk starts, so statistics that are this close count as equal.
_ROUNDING = 1e-8


class Residuals(NamedTuple):
    """Scores given the covariates."""

    units: Singles
    """Scores x samples, at length 1, and zero where missing."""
    df: Floats
    prior_df: Floats
    prior_ss: Floats
    """What the prior adds to the residual sum of squares."""
    gap: Floats
    """How much information a missing sample takes with it, for each unit of its leverage."""


class Designs(NamedTuple):
    """A batch of permutations of the tested terms. Samples are in layers: every subject's first, then second, ..."""

    terms: Singles
    """Draws x terms x samples, orthonormal."""
    leverage: Singles
    """Samples x draws, as a mean over the terms."""
    inflation: Singles
    """Draws x subjects: makes up for what the fit takes from their residuals."""
    layers: Ints
    reliability: Floats
    """How far a score's own variance ratio counts in each draw."""
    scale: Floats
    """The variance ratio of the whole genome in each draw."""


@kernel
def pack(residuals: Floats, total: Floats, order: Ints, lost_df: Floats, free: Floats) -> tuple[Singles, Floats]:
    """Return the ``units`` and ``gap`` of residuals with these sums of squares, and with their samples in ``order``.

    ``free`` is one minus each of those samples' leverage among the covariates.
    """
    units, gap = np.empty(residuals.shape, np.float32), np.zeros(len(total))
    for row in range(len(units)):
        values, scale = residuals[row], STEPS / np.sqrt(total[row])
        for i in range(len(order)):
            steps = values[np.uint64(order[i])] * scale
            units[row, i] = np.copysign(max(np.rint(abs(steps)), 1.0) * (abs(steps) > 1e-6) / STEPS, steps)
        if lost_df[row] > 0:
            gap[row] = lost_df[row] / max(np.sum(free[units[row] == 0]), 1e-9)
    return units, gap


@in_place
def _explained(scores: Residuals, row: int, designs: Designs, products: Singles, shares: Floats, left: Floats) -> None:
    """Write the share of a score's variation that each draw explains, with the sign of a single term."""
    width, k = products.shape[1:]
    own = products[row].reshape(width * k)
    if k == 1:
        for b in range(width):
            shares[b] = own[b] * abs(own[b])
    else:
        for b in range(width):
            shares[b] = dot(products[row, b], products[row, b])
    if scores.gap[row]:
        fill(left, 1.0)
        for i in range(scores.units.shape[1]):
            if scores.units[row, i] == 0.0:
                add_scaled(left, -scores.gap[row], designs.leverage[i])
        for b in range(width):
            shares[b] /= max(left[b], _LEAST_INFORMATION)


@kernel
def explained_shares(scores: Residuals, designs: Designs, products: Singles) -> Floats:
    """Turn scores x draws x terms of products into scores x draws of :func:`_explained`."""
    out, left = np.empty(products.shape[:2]), np.empty(products.shape[1])
    for row in range(len(out)):
        _explained(scores, row, designs, products, out[row], left)
    return out


@inlined
def _ratio(
    scores: Residuals, row: int, designs: Designs, b: int, products: Singles, share: float, work: Singles
) -> tuple[float, float]:
    """Return the residual variance where the tested terms have their weight (HC2, by subject) over the pooled one.

    The second result is the skewness of the sum that is tested.
    """
    units, k, inflation, zero = scores.units[row], products.shape[2], designs.inflation[b], np.float32(0)
    size = 0.0
    for j in range(k):
        size += products[row, b, j] ** 2
    if size < 1e-12:
        return 1.0, 0.0
    direction, fitted = designs.terms[b, 0], np.float32(share / products[row, b, 0])
    if k > 1:
        direction, fitted = work[0], np.float32(share / np.sqrt(size))
        for i in range(len(units)):
            direction[i] = zero
        for j in range(k):
            part, term = np.float32(products[row, b, j] / np.sqrt(size)), designs.terms[b, j]
            for i in range(len(units)):
                direction[i] += part * term[i]
    total, cubes, sums = zero, zero, work[1]
    for layer in range(len(designs.layers) - 2, -1, -1):
        first, last = designs.layers[layer], designs.layers[layer + 1]
        values, weights = units[first:last], direction[first:last]
        if layer:
            for i in range(len(values)):
                own = weights[i] * (values[i] - fitted * weights[i])
                sums[i] += zero if values[i] == zero else own
            continue
        for i in range(len(values)):
            own = weights[i] * (values[i] - fitted * weights[i])
            own = sums[i] + (zero if values[i] == zero else own)
            total += inflation[i] * own * own
            cubes += inflation[i] * own * own * own
    for i in range(designs.layers[2] - designs.layers[1] if len(designs.layers) > 2 else 0):
        sums[i] = zero
    ratio = total * share / size * scores.df[row] / max(1.0 - share, _LEAST_ROUNDED_SHARE)
    return ratio, cubes / (total * np.sqrt(total) + 1e-30)


@kernel
def variance_ratios(scores: Residuals, designs: Designs, products: Singles, shares: Floats) -> Floats:
    """Return scores x draws of both results of :func:`_ratio`."""
    out, work = np.empty((2, *shares.shape)), np.zeros((2, scores.units.shape[1]), np.float32)
    for row in range(len(shares)):
        for b in range(shares.shape[1]):
            out[0, row, b], out[1, row, b] = _ratio(scores, row, designs, b, products, abs(shares[row, b]), work)
    return out


@inlined
def _deviate(share: float, prior_ss: float, ratio: float, df: float) -> float:
    """Return the root of the chi-squared that matches a moderated F, by Bartlett's formula; for one term, Wallace's."""
    return np.sqrt(df * log(1.0 + share / (ratio * (max(1.0 - share, 0.0) + prior_ss + _LEAST_SHARE))))


@kernel
def deviates(
    scores: Residuals, designs: Designs, products: Singles, exact: Floats, least: Floats, notable: float
) -> Floats:
    """Return scores x draws of the moderated t as a normal deviate, at a variance ratio of at ``least`` each score's.

    Beyond ``notable``, a score whose own ratio is above the genome's is weakened by it, as one with an outlier is.
    That ratio comes from the shares of the products, and so does the t, unless there are ``exact`` ones.
    """
    out, work = np.empty(products.shape[:2]), np.zeros((2, scores.units.shape[1]), np.float32)
    shares, left = np.empty(products.shape[1]), np.empty(products.shape[1])
    for row in range(len(out)):
        _explained(scores, row, designs, products, shares, left)
        df, prior_ss = scores.df[row] + scores.prior_df[row] + 0.5 * products.shape[2] - 1.0, scores.prior_ss[row]
        z, signed, floor = out[row], exact[row] if len(exact) else shares, least[row]
        for b in range(len(z)):
            z[b] = np.copysign(_deviate(abs(signed[b]), prior_ss, floor * designs.scale[b], df), signed[b])
        for b in range(len(z)):
            if abs(z[b]) > notable:
                share, scale = abs(shares[b]), designs.scale[b]
                own = scale + designs.reliability[b] * (
                    _ratio(scores, row, designs, b, products, share, work)[0] - scale
                )
                if own > floor * scale:
                    z[b] = np.copysign(max(_deviate(abs(signed[b]), prior_ss, own, df), notable), z[b])
    return out


@kernel
def tally(
    values: Floats, runs: Ints, linked: Bools, reach: int, least: float, edges: Floats, best: Floats, counts: Ints
) -> None:
    """Add rows of null statistics, whose columns belong to ``runs``, to each run's maximum and to the pooled counts.

    Those below ``least`` are left out. Of rows that are ``linked`` to the one before, only those are counted that
    are the largest within ``reach`` rows.
    """
    low, per_unit, n_bins, width = edges[0], 1.0 / (edges[1] - edges[0]), len(counts), values.shape[1]
    # What is left out goes to spare bins. That is quicker than a branch which cannot be predicted.
    bins, found = np.empty(width, np.int64), np.zeros(n_bins + _SPARE_BINS, np.int64)
    most, bar = np.empty(width), np.empty(width)
    fill(most, -np.inf)
    for row in range(values.shape[0]):
        own, first, last = values[row], row, row
        while linked[first] and row - first < reach:
            first -= 1
        while linked[last + 1] and last - row < reach:
            last += 1
        fill(bar, least)
        for other in range(first, last + 1):
            for b in range(width):
                value = values[other, b] - _ROUNDING
                bar[b] = bar[b] if value <= bar[b] else value
        for b in range(width):
            value, place = own[b], np.int32(min(max((own[b] - low) * per_unit, 0.0), n_bins - 1.0))
            most[b] = value if (value >= bar[b]) & (value > most[b]) else most[b]
            bins[b] = place if value >= bar[b] else n_bins + (b & (_SPARE_BINS - 1))
        for b in range(width):
            found[np.uint64(bins[b])] += 1
    for b in range(width):
        best[runs[b]] = max(best[runs[b]], most[b])
    for i in range(n_bins):
        counts[i] += found[i]
