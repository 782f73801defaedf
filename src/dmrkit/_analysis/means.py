"""Each sample's mean or median over a run of probes, in spite of missing values."""

from itertools import pairwise

import numpy as np

from dmrkit._core.values import Chunk
from dmrkit._inference.single import Rows
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import run_ids, run_means, unit_rows


def predict_missing(model: Model, values: Floats, *, with_effect: bool = False) -> Floats:
    """Return probes x samples with each missing value as the covariates and its subject predict it.

    Left out, it would pull a sample's summary towards the level of the other probes, and a gap that is more common in
    one group would pass for an effect. A test has to assume that there is none. That would shrink an estimate by the
    share of missing values, so for estimates the prediction is made ``with_effect`` of the tested terms.
    """
    rows = np.flatnonzero(np.isnan(values.sum(axis=1)))
    if not len(rows):
        return values
    gappy = values[rows]
    terms = unit_rows(model.columns) if with_effect else model.columns[: -model.n_tested]
    seen = ~np.isnan(gappy)

    # Least squares on each probe's own samples: its X'X is the sum of x x' over the samples that it has.
    outer_products = (terms[:, None] * terms).reshape(-1, terms.shape[1])
    gram = (seen @ outer_products.T).reshape(len(rows), len(terms), len(terms))
    # The columns have length 1, and this ridge leaves out those that a probe's samples cannot estimate.
    gram += 1e-10 * np.eye(len(terms))
    moments = np.nan_to_num(gappy) @ terms.T
    coefficients = np.linalg.solve(gram, moments[..., None])[..., 0]
    fitted = coefficients @ terms

    if len(model.subjects):
        # A sample shares its subject's mean residual, as far as the subject's samples are correlated.
        subject_residuals = np.nan_to_num(run_means((gappy - fitted).T, model.subjects))
        fitted += model.correlation * subject_residuals[run_ids(model.subjects)].T
    completed = values.copy()
    completed[rows] = np.where(seen, gappy, fitted)
    return completed


def summarise(values: Floats, observed: Floats, bounds: Ints, *, median: bool = False) -> Floats:
    """Return regions x samples of ``values``, missing where a sample has none of a region in ``observed``."""
    if values is observed and not median:
        return run_means(values, bounds)
    absent = np.logical_and.reduceat(np.isnan(observed), bounds[:-1])
    if not median:
        return np.where(absent, np.nan, run_means(values, bounds))
    summaries = np.full(absent.shape, np.nan)
    for row, (first, last) in enumerate(pairwise(bounds)):
        # Missing values sort last, so the median is the mean of the middle two among the first ``count``.
        ordered = np.sort(values[first:last], axis=0)
        count = np.sum(~np.isnan(ordered), axis=0)
        middle = np.stack([(count - 1) // 2, count // 2])
        summaries[row] = np.take_along_axis(ordered, middle, axis=0).mean(axis=0)
    return np.where(absent, np.nan, summaries)


def level_means(model: Model, values: Floats, bounds: Ints, *, with_effect: bool = False) -> Floats:
    """Return runs x samples of means, with missing values as :func:`predict_missing` has them."""
    return summarise(predict_missing(model, values, with_effect=with_effect), values, bounds)


def m_value_means(model: Model, chunk: Chunk) -> Rows:
    """Return the mean M-value of each run of a chunk. Sites from sequencing count by their precision."""
    if chunk.sds is None:
        return Rows(level_means(model, chunk.m_values, chunk.bounds))
    weights = chunk.sds[:, None] ** -2
    mean_weight = run_means(weights, chunk.bounds)
    means = level_means(model, chunk.m_values * weights, chunk.bounds) / mean_weight
    total_weight = mean_weight[:, 0] * np.diff(chunk.bounds)
    return Rows(means, sds=total_weight**-0.5)
