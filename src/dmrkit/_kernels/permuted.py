"""R^2, variance ratios and z of many scores in a batch of draws (docs/formulas.md, sections 3 to 5).

As on that page, j is a score, b a draw and i a sample. A joint test has several directions k in each draw. A *column*
is one direction of one draw, and a draw's columns lie side by side. ``products`` are the c_jb = u_j . t_b, as scores x
columns. Loops over samples are in single precision, in which twice as many fit into a vector register.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmrkit._kernels.jit import Floats, Ints, add_scaled, fill, in_place, inlined, kernel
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
    """t_b, as draws x directions x samples. The directions of a draw are orthonormal."""
    leverage: Singles
    """t^2, as samples x columns."""
    layers: Ints
    """Where each layer starts, and where the last one ends. Independent samples are one layer."""
    hc2_factors: Singles
    """lambda = 1 / (1 - t^2), as columns x subjects. It makes up for what the fit takes from a squared residual.

    A calibrated engine has divided these by the typical draw's mean rho, and with them every rho.
    """
    effective_size: Floats
    """nu_b = 1 / sum t^4: about how many samples or subjects each column rests on."""
    genome_ratio: Floats
    """G_b: the variance ratio of the whole genome in each column."""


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
    """Write R^2_jb of one score into ``r2``, with the sign of the effect (section 3).

    ``information`` is room to work in.
    """
    n_columns = products.shape[1]
    own_products = products[j]
    for column in range(n_columns):
        r2[column] = own_products[column] * abs(own_products[column])

    if scores.missing_factor[j]:
        # On the samples that the score has, a draw is shorter than 1. Its squared length is 1 - g_j sum_missing t^2.
        fill(information, 1.0)
        for i in range(scores.vectors.shape[1]):
            if scores.vectors[j, i] == 0.0:
                add_scaled(information, -scores.missing_factor[j], batch.leverage[i])
        for column in range(n_columns):
            r2[column] /= max(information[column], least_information)


@kernel
def signed_r2(scores: UnitScores, batch: DrawBatch, products: Singles, least_information: float) -> Floats:
    """Return scores x columns of R^2_jb, with the sign of the effect (section 3)."""
    r2 = np.empty(products.shape)
    information = np.empty(products.shape[1])
    for j in range(len(products)):
        _fill_r2(scores, j, batch, products, least_information, r2[j], information)
    return r2


@inlined
def _draw_total(values: Floats, b: int, n_terms: int) -> float:
    """Return the sum of the absolute values in one draw's columns."""
    total = 0.0
    for k in range(n_terms):
        total += abs(values[b * n_terms + k])
    return total


@inlined
def _slope(r2: float, product: float) -> np.float32:
    """Return the slope of u along a column, R^2 / c. That is c itself unless values are missing."""
    return np.float32(0 if product**2 < _LEAST_SQUARED_PRODUCT else abs(r2) / product)


@inlined
def _fill_residuals(u: Singles, terms: Singles, b: int, products: Singles, r2: Floats, residuals: Singles) -> None:
    """Write what all the directions of draw b leave of one score. A missing value stays zero."""
    n_terms = terms.shape[1]
    for i in range(len(u)):
        residuals[i] = u[i]
    for k in range(n_terms):
        slope = _slope(r2[b * n_terms + k], products[b * n_terms + k])
        t = terms[b, k]
        for i in range(len(u)):
            residuals[i] -= np.float32(0) if u[i] == np.float32(0) else slope * t[i]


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
    scores: UnitScores, j: int, batch: DrawBatch, b: int, k: int, products: Singles, r2: Floats, work: Singles
) -> tuple[float, float]:
    """Return rho_jb and gamma_jb of direction k (section 4), given the score's rows of ``products`` and of ``r2``.

    For several terms, the first row of ``work`` has to hold the draw's residuals. The second is zeros to work in.
    """
    n_terms = batch.terms.shape[1]
    column = b * n_terms + k
    squared_product = float(products[column]) ** 2
    if squared_product < _LEAST_SQUARED_PRODUCT:
        return 1.0, 0.0

    # The residuals of a single term are taken in the same pass as their moments.
    u = scores.vectors[j] if n_terms == 1 else work[0]
    slope = _slope(r2[column], products[column]) if n_terms == 1 else np.float32(0)
    squares, cubes = _error_moments(u, batch.terms[b, k], slope, batch.hc2_factors[column], batch.layers, work[1])

    # rho is HC2's variance, (R^2 / c^2) sum lambda epsilon^2, over the pooled variance, (1 - R^2) / d_j.
    robust_variance = squares * abs(r2[column]) / squared_product
    unexplained = max(1.0 - _draw_total(r2, b, n_terms), _LEAST_ROUNDED_UNEXPLAINED)
    ratio = robust_variance * scores.df[j] / unexplained
    skewness = cubes / (squares * np.sqrt(squares) + _TINY)
    return ratio, skewness


@kernel
def variance_ratios(scores: UnitScores, batch: DrawBatch, products: Singles, r2: Floats) -> tuple[Floats, Floats]:
    """Return scores x columns of rho_jb, and of gamma_jb (section 4)."""
    n_draws, n_terms, n_samples = batch.terms.shape
    ratios = np.empty(r2.shape)
    skewness = np.empty(r2.shape)
    work = np.zeros((2, n_samples), np.float32)
    for j in range(len(r2)):
        for b in range(n_draws):
            if n_terms > 1:
                _fill_residuals(scores.vectors[j], batch.terms, b, products[j], r2[j], work[0])
            for k in range(n_terms):
                column = b * n_terms + k
                ratios[j, column], skewness[j, column] = _ratio_and_skewness(
                    scores, j, batch, b, k, products[j], r2[j], work
                )
    return ratios, skewness


@inlined
def _odds(r2: float, whole_r2: float, prior_ss_ratio: float, ratio: float) -> float:
    """Return x(F) of section 5: a column's moderated t squared, over its degrees of freedom."""
    unexplained = max(1.0 - whole_r2, 0.0) + prior_ss_ratio + _LEAST_UNEXPLAINED
    return abs(r2) / (ratio * unexplained)


@inlined
def _deviate(odds: float, df: float) -> float:
    """Return z of section 5: Wallace's normal deviate of a moderated t."""
    return np.sqrt(df * log(1.0 + odds))


@inlined
def _part_of_deviate(odds: float, whole_odds: float, df: float, allowance: float) -> float:
    """Return a direction's z. Bartlett's chi-squared of all directions is divided in proportion to their odds."""
    # The allowance leaves the same t on df / s degrees of freedom.
    s = 1.0 + allowance * df
    return _deviate(s * whole_odds, df / s) * np.sqrt(odds / (whole_odds + _TINY))


@kernel
def deviates(
    scores: UnitScores,
    batch: DrawBatch,
    products: Singles,
    exact_r2: Floats,
    relative_ratios: Floats,
    allowance: Floats,
    own_ratio_weights: Floats,
    outlier_check_z: float,
    least_information: float,
) -> Floats:
    """Return scores x columns of the test statistic of section 5, with the sign of the effect.

    ``relative_ratios`` are the F_jb / G_b, as scores x directions, ``allowance`` is each direction's a, and
    ``own_ratio_weights`` are each column's nu_b / (nu_b + 30). R^2 comes from the products, unless ``exact_r2`` has
    rows. Even then rho does, so that it is the same as in any draw.
    """
    n_draws, n_terms, n_samples = batch.terms.shape
    n_scores, n_columns = products.shape
    out = np.empty((n_scores, n_columns))
    rounded_r2 = np.empty(n_columns)
    information = np.empty(n_columns)
    odds = np.empty(n_columns)
    whole_odds = np.empty(n_columns)
    column_allowance = allowance[np.arange(n_columns) % n_terms]
    work = np.zeros((2, n_samples), np.float32)
    for j in range(n_scores):
        _fill_r2(scores, j, batch, products, least_information, rounded_r2, information)
        r2 = exact_r2[j] if len(exact_r2) else rounded_r2
        df = scores.df[j] + scores.prior_df[j] + 0.5 * n_terms - 1.0  # d_j + d_0 - 1/2 for one term
        prior_ss_ratio = scores.prior_ss_ratio[j]
        z = out[j]

        # z(F_jb). The loops that take logs have no branch, so they vectorise.
        if n_terms == 1:
            relative_ratio = relative_ratios[j, 0]
            s = 1.0 + allowance[0] * df
            for b in range(n_draws):
                odds[b] = _odds(r2[b], abs(r2[b]), prior_ss_ratio, relative_ratio * batch.genome_ratio[b])
                z[b] = np.copysign(_deviate(s * odds[b], df / s), r2[b])
        else:
            for b in range(n_draws):
                first = b * n_terms
                whole_r2 = _draw_total(r2, b, n_terms)
                for k in range(n_terms):
                    ratio = relative_ratios[j, k] * batch.genome_ratio[first + k]
                    odds[first + k] = _odds(r2[first + k], whole_r2, prior_ss_ratio, ratio)
                fill(whole_odds[first : first + n_terms], _draw_total(odds, b, n_terms))
            for column in range(n_columns):
                part = _part_of_deviate(odds[column], whole_odds[column], df, column_allowance[column])
                z[column] = np.copysign(part, r2[column])

        # An outlier may be behind a large z. It would also raise the score's own ratio, so that counts too.
        for column in range(n_columns):
            if abs(z[column]) > outlier_check_z:
                b, k = divmod(column, n_terms)
                if n_terms > 1:
                    _fill_residuals(scores.vectors[j], batch.terms, b, products[j], rounded_r2, work[0])
                own_ratio, _ = _ratio_and_skewness(scores, j, batch, b, k, products[j], rounded_r2, work)
                genome_ratio = batch.genome_ratio[column]
                given_ratio = relative_ratios[j, k] * genome_ratio
                shrunken_ratio = genome_ratio + own_ratio_weights[column] * (own_ratio - genome_ratio)  # F'
                if shrunken_ratio > given_ratio:
                    own_odds = odds[column] * given_ratio / shrunken_ratio
                    other_odds = _draw_total(odds, b, n_terms) - odds[column]
                    weakened = _part_of_deviate(own_odds, own_odds + other_odds, df, allowance[k])
                    # It stays at that limit, so that it cannot fall below statistics that were not checked.
                    z[column] = np.copysign(max(weakened, outlier_check_z), z[column])
    return out


@kernel
def to_normal_scores(z: Floats, normal_scores: Floats, step: float) -> None:
    """Replace scores x columns of z by their normal scores, which are directions x multiples of ``step``.

    Between those, and beyond the last one, the scores are linear in z.
    """
    n_terms, n_listed = normal_scores.shape
    for j in range(len(z)):
        row = z[j]
        for k in range(n_terms):
            listed = normal_scores[k]
            for column in range(k, len(row), n_terms):
                position = abs(row[column]) / step
                below = min(int(position), n_listed - 2)
                score = listed[below] + (position - below) * (listed[below + 1] - listed[below])
                row[column] = np.copysign(score, row[column])
