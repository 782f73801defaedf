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
    prior_share: Floats
    """d_0 s_0^2 / T_j: what the prior adds to the residual sum of squares."""
    missing_factor: Floats
    """g_j: the information that a missing sample takes with it, for each unit of its t^2. Zero if none is missing."""


class Designs(NamedTuple):
    """A batch of draws. Samples are in layers: every subject's first, then every subject's second, and so on."""

    terms: Singles
    """t_b, as draws x terms x samples. The terms of a draw are orthonormal."""
    leverage: Singles
    """t^2, as samples x draws; the mean over the terms."""
    layers: Ints
    """Where each layer starts, and where the last one ends. Independent samples are one layer."""
    hc2_factors: Singles
    """lambda = 1 / (1 - t^2), as draws x subjects. It makes up for what the fit takes from a squared residual."""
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
def _fill_shares(
    scores: UnitScores,
    j: int,
    designs: Designs,
    products: Singles,
    least_information: float,
    shares: Floats,
    information: Floats,
) -> None:
    """Write R^2_jb of one score into ``shares``, with the sign of a single term's effect (section 3).

    ``information`` is room to work in.
    """
    _, n_draws, n_terms = products.shape
    flat_products = products[j].reshape(n_draws * n_terms)
    if n_terms == 1:
        for b in range(n_draws):
            shares[b] = flat_products[b] * abs(flat_products[b])
    else:
        for b in range(n_draws):
            shares[b] = dot(products[j, b], products[j, b])

    if scores.missing_factor[j]:
        # On the samples that the score has, a draw is shorter than 1. Its squared length is 1 - g_j sum_missing t^2.
        fill(information, 1.0)
        for i in range(scores.vectors.shape[1]):
            if scores.vectors[j, i] == 0.0:
                add_scaled(information, -scores.missing_factor[j], designs.leverage[i])
        for b in range(n_draws):
            shares[b] /= max(information[b], least_information)


@kernel
def explained_shares(scores: UnitScores, designs: Designs, products: Singles, least_information: float) -> Floats:
    """Return scores x draws of R^2_jb, with the sign of a single term's effect (section 3)."""
    n_scores, n_draws, _ = products.shape
    shares = np.empty((n_scores, n_draws))
    information = np.empty(n_draws)
    for j in range(n_scores):
        _fill_shares(scores, j, designs, products, least_information, shares[j], information)
    return shares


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
    scores: UnitScores, j: int, designs: Designs, b: int, products: Singles, share: float, work: Singles
) -> tuple[float, float]:
    """Return rho_jb and gamma_jb (section 4), given R^2_jb as ``share``. ``work`` is two rows of zeros to work in."""
    n_terms = products.shape[2]
    squared_product = 0.0  # c^2
    for k in range(n_terms):
        squared_product += products[j, b, k] ** 2
    if squared_product < _LEAST_SQUARED_PRODUCT:
        return 1.0, 0.0

    # The slope of u along the draw is R^2 / c, which is c itself unless values are missing.
    if n_terms == 1:
        direction = designs.terms[b, 0]
        slope = np.float32(share / products[j, b, 0])
    else:
        direction = work[0]
        _fill_best_direction(designs.terms[b], products[j, b], np.sqrt(squared_product), direction)
        slope = np.float32(share / np.sqrt(squared_product))
    squares, cubes = _error_moments(
        scores.vectors[j], direction, slope, designs.hc2_factors[b], designs.layers, work[1]
    )

    # rho is HC2's variance, (R^2 / c^2) sum lambda epsilon^2, over the pooled variance, (1 - R^2) / d_j.
    robust_variance = squares * share / squared_product
    ratio = robust_variance * scores.df[j] / max(1.0 - share, _LEAST_ROUNDED_UNEXPLAINED)
    skewness = cubes / (squares * np.sqrt(squares) + _TINY)
    return ratio, skewness


@kernel
def variance_ratios(scores: UnitScores, designs: Designs, products: Singles, shares: Floats) -> tuple[Floats, Floats]:
    """Return scores x draws of rho_jb, and of gamma_jb (section 4)."""
    ratios = np.empty(shares.shape)
    skewness = np.empty(shares.shape)
    work = np.zeros((2, scores.vectors.shape[1]), np.float32)
    for j in range(shares.shape[0]):
        for b in range(shares.shape[1]):
            ratios[j, b], skewness[j, b] = _ratio_and_skewness(scores, j, designs, b, products, abs(shares[j, b]), work)
    return ratios, skewness


@inlined
def _deviate(share: float, prior_share: float, ratio: float, df: float) -> float:
    """Return z(F) of section 5: Wallace's normal deviate of a moderated t, and Bartlett's for several terms."""
    unexplained = max(1.0 - share, 0.0) + prior_share + _LEAST_UNEXPLAINED
    return np.sqrt(df * log(1.0 + share / (ratio * unexplained)))


@kernel
def deviates(
    scores: UnitScores,
    designs: Designs,
    products: Singles,
    exact_shares: Floats,
    relative_ratios: Floats,
    own_ratio_weights: Floats,
    notable: float,
    least_information: float,
) -> Floats:
    """Return scores x draws of the test statistic of section 5, with the sign of a single term's effect.

    ``relative_ratios`` are each score's F_jb / G_b, and ``own_ratio_weights`` each draw's nu_b / (nu_b + 30). R^2 comes
    from the products, unless ``exact_shares`` has rows. Even then rho does, so that it is the same as in any draw.
    """
    n_scores, n_draws, n_terms = products.shape
    out = np.empty((n_scores, n_draws))
    rounded_shares = np.empty(n_draws)
    information = np.empty(n_draws)
    work = np.zeros((2, scores.vectors.shape[1]), np.float32)
    for j in range(n_scores):
        _fill_shares(scores, j, designs, products, least_information, rounded_shares, information)
        shares = exact_shares[j] if len(exact_shares) else rounded_shares
        df = scores.df[j] + scores.prior_df[j] + 0.5 * n_terms - 1.0  # d_j + d_0 - 1/2 for one term
        prior_share = scores.prior_share[j]
        relative_ratio = relative_ratios[j]
        z = out[j]

        # z(F_jb). This loop has no branch, so it vectorises.
        for b in range(n_draws):
            ratio = relative_ratio * designs.genome_ratio[b]
            z[b] = np.copysign(_deviate(abs(shares[b]), prior_share, ratio, df), shares[b])

        # An outlier may be behind a notable z. It would also raise the score's own ratio, so that counts too.
        for b in range(n_draws):
            if abs(z[b]) > notable:
                genome_ratio = designs.genome_ratio[b]
                own_ratio, _ = _ratio_and_skewness(scores, j, designs, b, products, abs(rounded_shares[b]), work)
                shrunken_ratio = genome_ratio + own_ratio_weights[b] * (own_ratio - genome_ratio)  # F'
                if shrunken_ratio > relative_ratio * genome_ratio:
                    # It stays notable, so that it cannot fall below statistics that were not checked.
                    weakened = max(_deviate(abs(shares[b]), prior_share, shrunken_ratio, df), notable)
                    z[b] = np.copysign(weakened, z[b])
    return out
