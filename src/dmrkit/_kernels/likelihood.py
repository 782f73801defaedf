"""Logistic, conditional logistic and Cox regression by Newton's method, with each probe as the last predictor."""

from typing import NamedTuple

import numpy as np

from dmrkit._kernels.dmrff import factor
from dmrkit._kernels.jit import Floats, Ints, add_scaled, dot, fill, in_place, kernel
from dmrkit._kernels.matched import Sets, fill_moments, room_for_sets
from dmrkit._kernels.special import exp

_MOST_STEPS, _LONGEST_STEP, _RIDGE = 60, 5.0, 1e-10
# Steps end once they gain less than this. One that is still long then is on its way to an infinite estimate.
_CONVERGED, _STILL_LONG = 1e-10, 1e-2


class Outcome(NamedTuple):
    """What is predicted. For Cox's model, samples are sorted by stratum and then from the latest time down."""

    event: Floats
    ties: Ints
    """The bounds of runs of samples that join the risk set together; empty for logistic regression."""
    strata: Ints
    """The bounds of the strata, counted in those runs."""
    sets: Ints
    """The bounds of the matched sets of conditional logistic regression; else empty."""


class _Events(NamedTuple):
    """Cox's risk sets. Each event's is the samples from the start of its stratum to the end of its run of ties."""

    goes_on: Floats
    """For each sample, 0 where it starts a stratum, and in a second row where it starts a run of ties; else 1."""
    running: Floats
    """Sums over those two: of all samples, and of those with an event."""
    last: Ints
    """For each event, the last sample of its risk set."""
    gone: Floats
    """For each event, the share of those tied with it that Efron's method takes to have left."""
    inverse: Floats
    """For each event, one over the risk of its set."""
    hazards: Floats
    """For each run of ties, the hazard of a sample that survives it, and what one that does not is spared."""


class _Work(NamedTuple):
    seen: Floats
    eta: Floats
    risk: Floats
    weights: Floats
    residuals: Floats
    scaled: Floats
    means: Floats
    """Predictors x events: the mean over those at risk."""
    events: _Events
    sets: Sets
    step: Floats
    information: Floats


@kernel
def _room(n_columns: int, outcome: Outcome) -> _Work:
    n, ties = len(outcome.event), outcome.ties
    rows, goes_on = np.ones((8, n)), np.ones((2, n))
    for s in range(len(outcome.strata) - 1):
        goes_on[0, ties[outcome.strata[s]]] = 0.0
    for run in range(len(ties) - 1):
        goes_on[1, ties[run]] = 0.0
    events = _Events(goes_on, np.zeros((2, n)), np.zeros(n, np.int64), rows[6], rows[7], np.zeros((2, n)))
    square, means = np.zeros((n_columns, n_columns)), np.zeros((n_columns, n))
    sets = room_for_sets(n_columns, outcome.event, outcome.sets)
    return _Work(rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], means, events, sets, np.zeros(n_columns), square)


@in_place
def _logistic(event: Floats, work: _Work) -> None:
    for i in range(len(event)):
        mean = 1.0 / (1.0 + exp(-work.eta[i]))
        work.weights[i], work.residuals[i] = work.seen[i] * mean * (1.0 - mean), work.seen[i] * (event[i] - mean)


@in_place
def _conditional(columns: Floats, outcome: Outcome, work: _Work) -> None:
    """Fill the variances and residuals of being a case, given the number of cases in each set."""
    fill_moments(columns, work.eta, outcome.event, work.seen, outcome.sets, work.sets)
    for i in range(len(outcome.event)):
        expected = work.sets.expected[i]
        work.weights[i] = expected * (1.0 - expected)
        work.residuals[i] = work.seen[i] * outcome.event[i] - expected


@in_place
def _risk_set_means(column: Floats, event: Floats, work: _Work, means: Floats) -> None:
    goes_on, running, last, gone, inverse, _ = work.events
    total, tied, risk = 0.0, 0.0, work.risk
    for i in range(len(column)):
        own = risk[i] * column[i]
        running[0, i] = total = total * goes_on[0, i] + own
        running[1, i] = tied = tied * goes_on[1, i] + own * event[i]
    for e in range(len(means)):
        end = np.uint64(last[e])
        means[e] = (running[0, end] - gone[e] * running[1, end]) * inverse[e]


@in_place
def _cox(columns: Floats, outcome: Outcome, work: _Work) -> int:
    """Fill the expected events, martingale residuals and risk sets' means, with Efron's ties. Count the events."""
    event, ties, risk, count = outcome.event, outcome.ties, work.risk, 0
    _, _, last, gone, inverse, hazards = work.events
    for i in range(len(event)):
        risk[i] = work.seen[i] * exp(work.eta[i])
    for s in range(len(outcome.strata) - 1):
        total = 0.0
        for run in range(outcome.strata[s], outcome.strata[s + 1]):
            tied, n_events, hazard, spared, i = 0.0, 0, 0.0, 0.0, ties[run]
            while i < ties[run + 1]:
                ended = event[i] * risk[i]
                total, tied, n_events, i = total + risk[i], tied + ended, n_events + (ended > 0.0), i + 1
            first = count
            while count < first + n_events:
                last[count], gone[count] = i - 1, (count - first) / n_events
                inverse[count] = 1.0 / (total - gone[count] * tied)
                hazard, spared, count = hazard + inverse[count], spared + gone[count] * inverse[count], count + 1
            hazards[0, run], hazards[1, run] = hazard, spared
        cumulative = 0.0
        for run in range(outcome.strata[s + 1] - 1, outcome.strata[s] - 1, -1):
            cumulative += hazards[0, run]
            for i in range(ties[run], ties[run + 1]):
                work.weights[i] = risk[i] * (cumulative - event[i] * hazards[1, run])
                work.residuals[i] = work.seen[i] * event[i] - work.weights[i]
    for j in range(len(columns)):
        _risk_set_means(columns[j], event, work, work.means[j, :count])
    return count


@in_place
def _solve(columns: Floats, n_events: int, work: _Work) -> float:
    """Fill Newton's step and the factor of the information, and return what the step gains."""
    upper, step, gain = work.information, work.step, 0.0
    for j in range(len(columns)):
        column = columns[j]
        for i in range(len(column)):
            work.scaled[i] = work.weights[i] * column[i]
        step[j] = dot(column, work.residuals)
        for k in range(j, len(columns)):
            upper[j, k] = dot(work.scaled, columns[k]) - dot(work.means[j, :n_events], work.means[k, :n_events])
            # The members of a matched set are not independent. Without sets, these rows are empty.
            upper[j, k] += dot(work.sets.covariances[j], columns[k]) + dot(work.sets.covariances[k], column)
        upper[j, j] += _RIDGE
    factor(upper, 0, len(columns), upper)
    for j in range(len(columns)):
        for k in range(j):
            step[j] -= upper[k, j] * step[k]
        gain += step[j] ** 2 / upper[j, j]
    for j in range(len(columns) - 1, -1, -1):
        step[j] /= upper[j, j]
        for k in range(j + 1, len(columns)):
            step[j] -= upper[j, k] * step[k]
    return gain


@in_place
def _newton(columns: Floats, outcome: Outcome, work: _Work) -> float:
    """Climb from the linear predictor in ``work``, and return how far the last coefficient moved; NaN if for ever."""
    moved = 0.0
    for _ in range(_MOST_STEPS):
        n_events = 0
        if len(outcome.ties):
            n_events = _cox(columns, outcome, work)
        elif len(outcome.sets):
            _conditional(columns, outcome, work)
        else:
            _logistic(outcome.event, work)
        gain, last = _solve(columns, n_events, work), work.step[-1] if len(columns) else 0.0
        if gain < _CONVERGED:
            return moved + last if abs(last) < _STILL_LONG else np.nan
        fill(work.scaled, 0.0)
        for j in range(len(columns)):
            add_scaled(work.scaled, work.step[j], columns[j])
        longest = _LONGEST_STEP
        for change in work.scaled:
            longest = max(longest, abs(change))
        add_scaled(work.eta, _LONGEST_STEP / longest, work.scaled)
        moved += last * _LONGEST_STEP / longest
    return np.nan


@kernel
def fit_covariates(columns: Floats, outcome: Outcome) -> tuple[Floats, Floats]:
    """Return the linear predictor and the residuals of the model without a probe."""
    work = _room(len(columns), outcome)
    fill(work.eta, 0.0)
    _newton(columns, outcome, work)
    return work.eta, work.residuals


@kernel
def fit_probes(covariates: Floats, outcome: Outcome, start: Floats, values: Floats) -> Floats:
    """Return three rows: the coefficient of one SD of each row of ``values``, its Wald error, and that SD."""
    n, out = len(start), np.full((3, len(values)), np.nan)
    work, columns = _room(len(covariates) + 1, outcome), np.empty((len(covariates) + 1, n))
    for j in range(len(covariates)):
        for i in range(n):
            columns[j, i] = covariates[j, i]
    probe, seen = columns[-1], work.seen
    for row in range(len(values)):
        for i in range(n):
            value = values[row, i]
            seen[i], probe[i], work.eta[i] = not np.isnan(value), 0.0 if np.isnan(value) else value, start[i]
        count = dot(seen, seen)
        add_scaled(probe, -dot(probe, seen) / count, seen)
        sd = np.sqrt(dot(probe, probe) / (count - 1.0))
        if sd > 1e-10:
            for i in range(n):
                probe[i] /= sd
            out[0, row] = _newton(columns, outcome, work)
            out[1, row], out[2, row] = np.nan if np.isnan(out[0, row]) else work.information[-1, -1] ** -0.5, sd
    return out
