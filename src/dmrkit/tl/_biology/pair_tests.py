"""The p-values of ``eqtm``: expression regressed on methylation, pair by pair.

These do not come from the permutations that ``ewas`` uses. Those permute one design, and pool the statistics of all
probes under it. Here the predictor is the methylation, so each CpG or region has a design of its own, which only a few
genes share. Each p-value is therefore calculated from its pair alone, and nothing is random.

1. Least squares gives the slope and its t-test. As published, that is all.
2. Both sides have outliers, and two that meet in one sample make a correlation that no t tail allows for. So a pair
   with p < 0.05 is tested again, with the normal scores of the methylation's residuals as the predictor, and gets the
   larger p-value. Under permutation, normal scores correlate with any vector about as a normal sample does, so their
   t tail holds whatever the expression looks like. Where ties or covariates leave the scores far from normal, the
   saddlepoint approximation of the permutation tail has to agree.
3. Tumours vary more than normal tissue on both sides, so their residuals are not exchangeable, and a correlation rests
   on the tumours alone. In step 2, residuals are therefore ranked in units of the SD that the covariates predict for
   them, and the test has only the degrees of freedom of the samples that it rests on.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from dmrkit._inference.analytic import Analytic
from dmrkit._inference.tails import ALPHA, log_f_tail
from dmrkit._kernels import pairs
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.linear import LinearFit, reduced_residuals
from dmrkit._kernels.runs import bounds_of
from dmrkit._tuning import eqtm as tuning


class PairTests(NamedTuple):
    """One entry per pair; NaN where a side is constant or too few samples have both."""

    estimate: Floats
    correlation: Floats
    statistic: Floats
    log_p: Floats


def is_clustered(nuisance: Model) -> bool:
    """Say whether a subject has over two samples. They need not be exchangeable, so the tail has to be by subject."""
    return bool(np.diff(nuisance.subjects).max(initial=0) > 2)


def _relative_sds(nuisance: Model, residuals: Floats) -> Floats:
    """Return the size of each residual that the covariates predict, relative to its row's mean."""
    sizes = np.abs(residuals)
    covariates_alone = nuisance._replace(subjects=np.empty(0, np.int64))
    predicted = sizes - reduced_residuals(covariates_alone, sizes)
    return (predicted / np.nanmean(sizes, axis=1, keepdims=True)).clip(tuning.MIN_RELATIVE_SD)


def _normal_scores(nuisance: Model, residuals: Floats) -> Floats:
    """Return Blom's normal scores of each row, freed of the nuisance terms again."""
    n_samples = residuals.shape[1]
    ranks = np.arange(2, 2 * n_samples + 1) / 2  # 1, 1.5, 2, ..., since ties share their mean rank
    quantiles = special.ndtri((ranks - 3 / 8) / (n_samples + 1 / 4))
    # numpy sorts several times faster without NaN.
    orders = np.argsort(np.where(np.isnan(residuals), np.inf, residuals), axis=1)
    return reduced_residuals(nuisance, pairs.score_ranks(residuals, orders, quantiles))


def _far_from_normal(scores: Floats) -> Bools:
    skewness, kurtosis = pairs.shapes(scores)
    return (np.abs(skewness) > tuning.MAX_SKEWNESS) | (kurtosis > tuning.MAX_KURTOSIS)


def _test_normal_scores(nuisance: Model, x: Floats, y: Floats, x_rows: Ints, y_rows: Ints, slope: Floats) -> Floats:
    """Return the log p-value of each pair's normal scores; 0 if they contradict the sign of its ``slope``."""
    # Each run of pairs shares a row of x, whose scores are made once.
    bounds = bounds_of(np.diff(x_rows) == 0)
    residuals = reduced_residuals(nuisance, x[x_rows[bounds[:-1]]])
    sds = _relative_sds(nuisance, residuals)
    scores = _normal_scores(nuisance, residuals / sds)
    needs_saddlepoint = _far_from_normal(scores) | is_clustered(nuisance)

    # Back on the scale of the residuals, the scores of each run take their turn as the model's tested term.
    predictors = scores * sds
    model = nuisance._replace(columns=np.vstack([nuisance.columns, predictors[0]]), n_tested=1)
    fit = LinearFit.empty(len(x_rows), 1)
    pairs.fit_pairs(model, predictors, y, y_rows, bounds, needs_saddlepoint, fit)
    fit.df[:] *= pairs.effective_shares(sds, reduced_residuals(nuisance, y), y_rows, bounds)

    # For the other pairs the t tail is the permutation tail already, so no second one is to raise their p-values.
    fit.log_permutation[~np.repeat(needs_saddlepoint, np.diff(bounds))] = -np.inf
    log_p = Analytic(model, calibrated=True).test(fit).log_p
    same_sign = fit.estimate[:, 0] * slope > 0
    return np.where(same_sign, log_p, 0.0)


def test_pairs(nuisance: Model, x: Floats, y: Floats, x_rows: Ints, y_rows: Ints, *, calibrated: bool) -> PairTests:
    """Regress ``y[y_rows]`` on ``x[x_rows]`` and on a model that has no tested term. ``x_rows`` are sorted."""
    slope, correlation, df = pairs.correlate(nuisance, x, y, x_rows, y_rows)
    t = correlation * np.sqrt(df / np.maximum(1 - correlation**2, 1e-15))
    log_p = log_f_tail(t**2, 1, df)

    small = np.flatnonzero(log_p < np.log(ALPHA))
    if calibrated and len(small):
        of_scores = _test_normal_scores(nuisance, x, y, x_rows[small], y_rows[small], slope[small])
        log_p[small] = np.maximum(log_p[small], of_scores)
    return PairTests(slope, correlation, t, log_p)
