"""Expression regressed on methylation, pair by pair.

Both sides have outliers, and two that meet in one sample make a correlation that no t tail allows for. Small p-values
must therefore be confirmed by the normal scores of the methylation's residuals. Under permutation, those correlate with
any vector about as a normal sample does, so their t tail holds whatever the expression looks like. Where ties or
covariates leave the scores far from normal, the saddlepoint gives the permutation tail instead.

Tumours vary more than normal tissue on both sides, so their residuals are not exchangeable, and a correlation rests on
the tumours alone. Residuals are therefore ranked in units of the SD that the covariates predict for them, and the test
has only the degrees of freedom of the samples that it rests on.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from dmrkit._inference.analytic import Analytic
from dmrkit._inference.tails import ALPHA, log_f_tail
from dmrkit._kernels import pairs
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import LinearFit, reduced_residuals
from dmrkit._kernels.runs import bounds_of

_MAX_SKEWNESS, _MAX_KURTOSIS = 0.5, 4.5
_LEAST_SD = 0.1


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
    predicted = sizes - reduced_residuals(nuisance._replace(subjects=nuisance.subjects[:0]), sizes)
    return (predicted / np.nanmean(sizes, axis=1, keepdims=True)).clip(_LEAST_SD)


def _normal_scores(nuisance: Model, residuals: Floats) -> Floats:
    """Return Blom's scores of each row, freed of the nuisance terms again."""
    n = residuals.shape[1]
    quantiles = special.ndtri((np.arange(2, 2 * n + 1) / 2 - 0.375) / (n + 0.25))
    # numpy sorts several times faster without NaN.
    orders = np.argsort(np.where(np.isnan(residuals), np.inf, residuals), axis=1)
    return reduced_residuals(nuisance, pairs.score_ranks(residuals, orders, quantiles))


def _confirm(nuisance: Model, x: Floats, y: Floats, x_rows: Ints, y_rows: Ints, slope: Floats) -> Floats:
    """Return the calibrated log p-value of each pair's normal scores; 0 if they contradict its ``slope``."""
    bounds = bounds_of(np.diff(x_rows) == 0)
    residuals = reduced_residuals(nuisance, x[x_rows[bounds[:-1]]])
    sds = _relative_sds(nuisance, residuals)
    scores = _normal_scores(nuisance, residuals / sds)
    skewness, kurtosis = pairs.shapes(scores)
    irregular = (np.abs(skewness) > _MAX_SKEWNESS) | (kurtosis > _MAX_KURTOSIS) | is_clustered(nuisance)
    scores *= sds
    model = nuisance._replace(columns=np.vstack([nuisance.columns, scores[0]]), n_tested=1)
    fit = LinearFit.empty(len(x_rows), 1)
    pairs.fit_pairs(model, scores, y, y_rows, bounds, irregular, fit)
    fit.df[:] *= pairs.effective_shares(sds, reduced_residuals(nuisance, y), y_rows, bounds)
    fit.log_permutation[~np.repeat(irregular, np.diff(bounds))] = -np.inf
    log_p = Analytic(model, calibrated=True).test(fit).log_p
    return np.where(fit.estimate[:, 0] * slope > 0, log_p, 0.0)


def test_pairs(nuisance: Model, x: Floats, y: Floats, x_rows: Ints, y_rows: Ints, *, calibrated: bool) -> PairTests:
    """Regress rows of ``y`` on rows of ``x``, which come in order, and on a model that has no tested term."""
    slope, r, df = pairs.correlate(nuisance, x, y, x_rows, y_rows)
    t = r * np.sqrt(df / np.maximum(1 - r * r, 1e-15))
    log_p = log_f_tail(t * t, 1, df)
    if calibrated and len(small := np.flatnonzero(log_p < np.log(ALPHA))):
        log_p[small] = np.maximum(log_p[small], _confirm(nuisance, x, y, x_rows[small], y_rows[small], slope[small]))
    return PairTests(slope, r, t, log_p)
