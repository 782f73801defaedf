"""dmrff across cohorts: what each shares, and the fixed-effects combination of their regions."""

from typing import NamedTuple

import numpy as np

from dmrkit._core.values import Chunk
from dmrkit._inference import tails
from dmrkit._inference.pooling import Pooled
from dmrkit._inference.resampling import Resampling
from dmrkit._inference.scores import Scores, Strengths
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.linear import reduced_residuals
from dmrkit._kernels.meta import Cohorts, cohort_sums, split_candidates, variance_of_sums
from dmrkit._kernels.runs import filled, observed_spans, signs_beyond, span_means, spans_of, unit_rows
from dmrkit._kernels.spans import Spans
from dmrkit._kernels.values import standard_deviations
from dmrkit.tl._cohorts.disclosure import SMALLEST_GROUP, Groups

N_NEIGHBOURS = 20


class Shared(NamedTuple):
    """What a cohort tells of each probe beyond its least-squares fit."""

    sd: Floats
    strengths: Strengths
    correlation: Floats
    partial_correlation: Floats
    """Given the covariates, which is how the probes' tests are correlated."""


class Combined(NamedTuple):
    """One row per probe or region."""

    pooled: Pooled
    z: Floats
    """If calibrated, no larger than that of ``pooled``."""
    estimates: Floats
    errors: Floats
    """Rows x cohorts."""


def _lagged_products(rows: Floats, n_own: int) -> Floats:
    """Return the inner product of each of the first ``n_own`` rows with each of its next neighbours."""
    rows = np.vstack([rows, np.zeros((N_NEIGHBOURS, rows.shape[1]))])
    lags = [np.einsum("ji,ji->j", rows[:n_own], rows[lag : n_own + lag]) for lag in range(1, N_NEIGHBOURS + 1)]
    return np.stack(lags, axis=1)


def _next_correlations(values: Floats, n_own: int) -> Floats:
    units = filled(values)
    return _lagged_products(unit_rows(units - units.mean(axis=1, keepdims=True)), n_own)


def describe(model: Model, engine: Resampling, groups: Groups, chunk: Chunk, unadjusted: Bools) -> Shared:
    """Describe the probes of a chunk, which reaches on to their next neighbours.

    Where ``unadjusted`` numbers may not be shared, those given the covariates stand in for them.
    """
    m_values, n_own = chunk.m_values, chunk.bounds[-1]
    residuals = reduced_residuals(model, m_values)
    values = residuals if len(model.subjects) else np.where(unadjusted[:, None], m_values, residuals)
    strengths = Scores.of(engine, chunk.scores[:n_own]).test_each()
    # A correlation is a sum over the people who have both probes.
    enough = _lagged_products(groups.people_seen(chunk), n_own) >= SMALLEST_GROUP
    correlations = (enough * _next_correlations(part, n_own) for part in (values, residuals))
    return Shared(standard_deviations(values[:n_own]), strengths, *correlations)


def combine(information: Floats, score: Floats, calibrated_score: Floats | None) -> Combined:
    """Weigh the cohorts, which are columns, by their information."""
    known = np.where(information > 0, information, np.nan)
    pooled = Pooled.of(estimates := score / known, errors := known**-0.5)
    z = pooled.z
    if calibrated_score is not None:
        z *= np.clip(calibrated_score.sum(axis=1) * pooled.error * z / np.maximum(z**2, 1e-300), 0, 1)
    return Combined(pooled, z, estimates, errors)


def per_cohort(cohorts: Cohorts, values: Floats) -> Floats:
    """Return the analysed probes x cohorts of the values of all cohorts' probes; NaN where a cohort lacks one."""
    return np.where(cohorts.stops > cohorts.starts, values[cohorts.starts.clip(max=len(values) - 1)], np.nan).T


def combine_probes(cohorts: Cohorts, *, calibrated: bool) -> Combined:
    """Combine each probe."""
    precision, t, z = (np.nan_to_num(per_cohort(cohorts, part)) for part in cohorts[:3])
    return combine(precision**2, precision * t, precision * z if calibrated else None)


def find_regions(
    cohorts: Cohorts, probes: Combined, positions: Ints, max_gap: int, p_cutoff: float
) -> tuple[Spans, Ints]:
    """Return the regions among the probes, and the sizes of the candidates that they come from."""
    marks = signs_beyond(probes.pooled.z, tails.normal_deviate(np.log([p_cutoff])))
    _, first, last = spans_of(marks, positions, max_gap, bridge=True)
    lengths = split_candidates(cohorts, first, last)
    starts = np.flatnonzero(lengths)
    return observed_spans(starts, starts + lengths[starts]), last - first


def combine_regions(cohorts: Cohorts, spans: Spans, *, calibrated: bool) -> Combined:
    """Combine each region, in SDs of each cohort's values."""
    information, score, calibrated_score = cohort_sums(cohorts, spans.first, spans.last)
    return combine(information, score, calibrated_score if calibrated else None)


def mean_effects(cohorts: Cohorts, probes: Combined, errors: Floats, df: Ints, spans: Spans) -> tuple[Floats, Floats]:
    """Return regions x cohorts of the mean effect and its error, from the ``errors`` and ``df`` of all cohorts' probes.

    A cohort's differs from the region's by as much as its own probes differ from their combination, so that it does not
    matter which of them it has.
    """
    pooled, first, last = probes.pooled.estimate, cohorts.starts[:, spans.first], cohorts.stops[:, spans.last - 1]
    estimates = span_means(pooled, spans)[:, None] + span_means(probes.estimates - pooled[:, None], spans)
    t = cohorts.t
    variances = variance_of_sums(cohorts.correlation, t / np.sqrt(t**2 + df), errors, first.ravel(), last.ravel())
    variances = variances.reshape(first.shape)
    return estimates, (np.sqrt(variances.clip(1e-300)) / np.where(last > first, last - first, np.nan)).T
