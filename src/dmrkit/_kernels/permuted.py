"""R^2, variance ratios and z of many scores in a batch of draws (docs/formulas.md, sections 3 to 5).

As on that page, j is a score, b a draw and i a sample. ``products`` are the c_jb = u_j . t_b, as scores x draws x
terms. Loops over samples are in single precision, in which twice as many fit into a vector register.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmrkit._kernels.jit import Floats, Ints, add_scaled, dot, fill, in_place, inlined, kernel
from dmrkit._kernels.special import log

type Singles = NDArray[np.float32]

STEPS = 4096
"""Vectors of length 1 are rounded to multiples of one over this. Their products are then exact in single precision, and
so the same in any order of summing."""
# An entry of fewer steps than this is the rounding error of a zero.
_NO_STEP = 1e-6
# The least 1 - R^2 that is divided by: if it may be exact, and if it comes from rounded vectors.
_LEAST_UNEXPLAINED = 1e-9
_LEAST_ROUNDED_UNEXPLAINED = 1e-3
# These keep other divisors above zero.
_LEAST_MISSING_DF = 1e-9
_LEAST_SQUARED_PRODUCT = 1e-12
_TINY = 1e-30


class UnitScores(NamedTuple):
    """Scores given the covariates, each scaled to a sum of squares of 1."""

    vectors: Singles
    """u_j, as scores x samples. An entry of zero marks a missing value."""
    df: Floats
    """d_j."""
    prior_df: Floats
    """d_0."""
    prior_ss_ratio: Floats
    """d_0 s_0^2 / T_j: what the prior adds to the residual sum of squares."""
    missing_factor: Floats
    """g_j: the information that a missing sample takes with it, for each unit of its t^2. Zero if none is missing."""


class DrawBatch(NamedTuple):
    """A batch of draws. Samples are in layers: every subject's first, then every subject's second, and so on."""

    terms: Singles
    """t_b, as draws x terms x samples. The terms of a draw are orthonormal."""
    leverage: Singles
    """t^2, as samples x draws; the mean over the terms."""
    layers: Ints
    """Where each layer starts, and where the last one ends. Independent samples are one layer."""
    hc2_factors: Singles
    """lambda = 1 / (1 - t^2), as draws x subjects. It makes up for what the fit takes from a squared residual.

    A calibrated engine has divided these by the typical draw's mean rho, and with them every rho.
    """
    effective_size: Floats
    """nu_b = 1 / sum t^4: about how many samples or subjects each draw rests on."""
    genome_ratio: Floats
    """G_b: the variance ratio of the whole genome in each draw."""


@kernel
def unit_vectors(
    residuals: Floats, total_ss: Floats, order: Ints, lost_df: Floats, sample_df: Floats
) -> tuple[Singles, Floats]:
    """Return u_j, rounded and with its samples in ``order``, and g_j (sections 2 and 3).

    ``lost_df`` are the degrees of freedom that each score loses to missing values, and ``sample_df`` is one minus each
    sample's leverage in Z.
    """
    vectors = np.empty(residuals.shape, np.float32)
    missing_factor = np.zeros(len(residuals))
    for j in range(len(residuals)):
        values = residuals[j]
        steps_per_unit = STEPS / np.sqrt(total_ss[j])
        for i in range(len(order)):
            # An unsigned index spares numba the check for a negative one.
            steps = values[np.uint64(order[i])] * steps_per_unit
            # Zero marks a missing value, so any other is rounded to at least one step.
            whole_steps = max(np.rint(abs(steps)), 1.0) if abs(steps) > _NO_STEP else 0.0
            vectors[j, i] = np.copysign(whole_steps / STEPS, steps)
        if lost_df[j] > 0:
            missing_df = np.sum(sample_df[vectors[j] == 0])
            missing_factor[j] = lost_df[j] / max(missing_df, _LEAST_MISSING_DF)
    return vectors, missing_factor


@in_place
def _fill_r2(
    scores: UnitScores,
    j: int,
    batch: DrawBatch,
    products: Singles,
    least_information: float,
    r2: Floats,
    information: Floats,
) -> None:
    """Write R^2_jb of one score into ``r2``, with the sign of a single term's effect (section 3).

    ``information`` is room to work in.
    """
    _, n_draws, n_terms = products.shape
    flat_products = products[j].reshape(n_draws * n_terms)
    if n_terms == 1:
        for b in range(n_draws):
            r2[b] = flat_products[b] * abs(flat_products[b])
    else:
        for b in range(n_draws):
            r2[b] = dot(products[j, b], products[j, b])

    if scores.missing_factor[j]:
        # On the samples that the score has, a draw is shorter than 1. Its squared length is 1 - g_j sum_missing t^2.
        fill(information, 1.0)
        for i in range(scores.vectors.shape[1]):
            if scores.vectors[j, i] == 0.0:
                add_scaled(information, -scores.missing_factor[j], batch.leverage[i])
        for b in range(n_draws):
            r2[b] /= max(information[b], least_information)


@kernel
def signed_r2(scores: UnitScores, batch: DrawBatch, products: Singles, least_information: float) -> Floats:
    """Return scores x draws of R^2_jb, with the sign of a single term's effect (section 3)."""
    n_scores, n_draws, _ = products.shape
    r2 = np.empty((n_scores, n_draws))
    information = np.empty(n_draws)
    for j in range(n_scores):
        _fill_r2(scores, j, batch, products, least_information, r2[j], information)
    return r2


@inlined
def _fill_best_direction(terms: Singles, products: Singles, length: float, direction: Singles) -> None:
    """Write the unit combination of one draw's terms that fits a score best, given their products and its length."""
    for i in range(len(direction)):
        direction[i] = np.float32(0)
    for k in range(len(terms)):
        coefficient = np.float32(products[k] / length)
        term = terms[k]
        for i in range(len(direction)):
            direction[i] += coefficient * term[i]


@inlined
def _error_part(t: np.float32, u: np.float32, slope: np.float32) -> np.float32:
    """Return epsilon = t (u - t slope): one sample's part in the error of the slope, or 0 if it is missing."""
    part = t * (u - slope * t)
    return np.float32(0) if u == np.float32(0) else part


@inlined
def _error_moments(
    u: Singles, t: Singles, slope: np.float32, hc2_factors: Singles, layers: Ints, later_parts: Singles
) -> tuple[np.float32, np.float32]:
    """Return sum lambda epsilon^2 and sum lambda epsilon^3, where a subject's epsilon is the sum of its samples'.

    ``later_parts`` is room to work in. It has to be zero, and is left so.
    """
    n_layers = len(layers) - 1
    for layer in range(n_layers - 1, 0, -1):
        layer_u = u[layers[layer] : layers[layer + 1]]
        layer_t = t[layers[layer] : layers[layer + 1]]
        for i in range(len(layer_u)):
            later_parts[i] += _error_part(layer_t[i], layer_u[i], slope)

    # The first layer has every subject.
    squares = np.float32(0)
    cubes = np.float32(0)
    for i in range(layers[1]):
        error = later_parts[i] + _error_part(t[i], u[i], slope)
        squares += hc2_factors[i] * error * error
        cubes += hc2_factors[i] * error * error * error

    if n_layers > 1:
        for i in range(layers[2] - layers[1]):
            later_parts[i] = np.float32(0)
    return squares, cubes


@inlined
def _ratio_and_skewness(
    scores: UnitScores, j: int, batch: DrawBatch, b: int, products: Singles, r2: float, work: Singles
) -> tuple[float, float]:
    """Return rho_jb and gamma_jb (section 4), given R^2_jb. ``work`` is two rows of zeros to work in."""
    n_terms = products.shape[2]
    squared_product = 0.0  # c^2
    for k in range(n_terms):
        squared_product += products[j, b, k] ** 2
    if squared_product < _LEAST_SQUARED_PRODUCT:
        return 1.0, 0.0

    # The slope of u along the draw is R^2 / c, which is c itself unless values are missing.
    if n_terms == 1:
        direction = batch.terms[b, 0]
        slope = np.float32(r2 / products[j, b, 0])
    else:
        direction = work[0]
        _fill_best_direction(batch.terms[b], products[j, b], np.sqrt(squared_product), direction)
        slope = np.float32(r2 / np.sqrt(squared_product))
    squares, cubes = _error_moments(scores.vectors[j], direction, slope, batch.hc2_factors[b], batch.layers, work[1])

    # rho is HC2's variance, (R^2 / c^2) sum lambda epsilon^2, over the pooled variance, (1 - R^2) / d_j.
    robust_variance = squares * r2 / squared_product
    ratio = robust_variance * scores.df[j] / max(1.0 - r2, _LEAST_ROUNDED_UNEXPLAINED)
    skewness = cubes / (squares * np.sqrt(squares) + _TINY)
    return ratio, skewness


@kernel
def variance_ratios(scores: UnitScores, batch: DrawBatch, products: Singles, r2: Floats) -> tuple[Floats, Floats]:
    """Return scores x draws of rho_jb, and of gamma_jb (section 4)."""
    ratios = np.empty(r2.shape)
    skewness = np.empty(r2.shape)
    work = np.zeros((2, scores.vectors.shape[1]), np.float32)
    for j in range(r2.shape[0]):
        for b in range(r2.shape[1]):
            ratios[j, b], skewness[j, b] = _ratio_and_skewness(scores, j, batch, b, products, abs(r2[j, b]), work)
    return ratios, skewness


@inlined
def _deviate(r2: float, prior_ss_ratio: float, ratio: float, df: float) -> float:
    """Return z(F) of section 5: Wallace's normal deviate of a moderated t, and Bartlett's for several terms."""
    unexplained = max(1.0 - r2, 0.0) + prior_ss_ratio + _LEAST_UNEXPLAINED
    return np.sqrt(df * log(1.0 + r2 / (ratio * unexplained)))


@kernel
def deviates(
    scores: UnitScores,
    batch: DrawBatch,
    products: Singles,
    exact_r2: Floats,
    relative_ratios: Floats,
    own_ratio_weights: Floats,
    outlier_check_z: float,
    least_information: float,
) -> Floats:
    """Return scores x draws of the test statistic of section 5, with the sign of a single term's effect.

    ``relative_ratios`` are each score's F_jb / G_b, and ``own_ratio_weights`` each draw's nu_b / (nu_b + 30). R^2 comes
    from the products, unless ``exact_r2`` has rows. Even then rho does, so that it is the same as in any draw.
    """
    n_scores, n_draws, n_terms = products.shape
    out = np.empty((n_scores, n_draws))
    rounded_r2 = np.empty(n_draws)
    information = np.empty(n_draws)
    work = np.zeros((2, scores.vectors.shape[1]), np.float32)
    for j in range(n_scores):
        _fill_r2(scores, j, batch, products, least_information, rounded_r2, information)
        r2 = exact_r2[j] if len(exact_r2) else rounded_r2
        df = scores.df[j] + scores.prior_df[j] + 0.5 * n_terms - 1.0  # d_j + d_0 - 1/2 for one term
        prior_ss_ratio = scores.prior_ss_ratio[j]
        relative_ratio = relative_ratios[j]
        z = out[j]

        # z(F_jb). This loop has no branch, so it vectorises.
        for b in range(n_draws):
            ratio = relative_ratio * batch.genome_ratio[b]
            z[b] = np.copysign(_deviate(abs(r2[b]), prior_ss_ratio, ratio, df), r2[b])

        # An outlier may be behind a large z. It would also raise the score's own ratio, so that counts too.
        for b in range(n_draws):
            if abs(z[b]) > outlier_check_z:
                genome_ratio = batch.genome_ratio[b]
                own_ratio, _ = _ratio_and_skewness(scores, j, batch, b, products, abs(rounded_r2[b]), work)
                shrunken_ratio = genome_ratio + own_ratio_weights[b] * (own_ratio - genome_ratio)  # F'
                if shrunken_ratio > relative_ratio * genome_ratio:
                    # It stays at that limit, so that it cannot fall below statistics that were not checked.
                    weakened = max(_deviate(abs(r2[b]), prior_ss_ratio, shrunken_ratio, df), outlier_check_z)
                    z[b] = np.copysign(weakened, z[b])
    return out
