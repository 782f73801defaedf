"""Logistic, conditional logistic and Cox regression by Newton's method, with each probe as the last predictor."""

from typing import NamedTuple

import numpy as np

from dmrkit._kernels.dmrff import factor
from dmrkit._kernels.jit import Floats, Ints, add_scaled, dot, fill, in_place, kernel
from dmrkit._kernels.matched import Sets, fill_moments, room_for_sets
from dmrkit._kernels.special import exp

_MOST_STEPS = 60
# Far from the optimum, Newton's step overshoots. None may move a linear predictor by more than this.
_LONGEST_STEP = 5.0
_RIDGE = 1e-10
# Steps end once they gain less than this.
_CONVERGED = 1e-10
# A step that is still this long then is on its way to an infinite estimate.
_STILL_LONG = 1e-2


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

    in_stratum: Floats
    """For each sample, 0 where it starts a stratum, and else 1."""
    in_tie: Floats
    """For each sample, 0 where it starts a run of ties, and else 1."""
    stratum_sums: Floats
    """For each sample, a running sum over its stratum."""
    tied_sums: Floats
    """For each sample, a running sum over the events of its run of ties."""
    last: Ints
    """For each event, the last sample of its risk set."""
    gone: Floats
    """For each event, the share of those tied with it that Efron's method takes to have left."""
    inverse: Floats
    """For each event, one over the risk of its set."""
    hazard: Floats
    """For each run of ties, the baseline hazard of a sample that survives it."""
    spared: Floats
    """For each run of ties, how much of that a sample with an event in it is spared."""


class _Work(NamedTuple):
    """Room for one fit."""

    seen: Floats
    """For each sample, 1 if it has a value, and else 0."""
    eta: Floats
    """The linear predictor."""
    risk: Floats
    """Its exponential, in Cox's model."""
    weights: Floats
    """Each sample's variance, or in Cox's model its expected number of events."""
    residuals: Floats
    """The observed less the expected events."""
    scratch: Floats
    means: Floats
    """Predictors x events: the mean over those at risk."""
    events: _Events
    sets: Sets
    step: Floats
    information: Floats
    """The information matrix, and then its factor U' D U."""


@kernel
def _room(n_columns: int, outcome: Outcome) -> _Work:
    """Make room for a model with this many predictors."""
    n = len(outcome.event)
    ties = outcome.ties
    in_stratum = np.ones(n)
    for s in range(len(outcome.strata) - 1):
        in_stratum[ties[outcome.strata[s]]] = 0.0
    in_tie = np.ones(n)
    for run in range(len(ties) - 1):
        in_tie[ties[run]] = 0.0
    events = _Events(
        in_stratum=in_stratum,
        in_tie=in_tie,
        stratum_sums=np.zeros(n),
        tied_sums=np.zeros(n),
        last=np.zeros(n, np.int64),
        gone=np.zeros(n),
        inverse=np.zeros(n),
        hazard=np.zeros(n),
        spared=np.zeros(n),
    )
    return _Work(
        seen=np.ones(n),
        eta=np.zeros(n),
        risk=np.zeros(n),
        weights=np.zeros(n),
        residuals=np.zeros(n),
        scratch=np.zeros(n),
        means=np.zeros((n_columns, n)),
        events=events,
        sets=room_for_sets(n_columns, outcome.event, outcome.sets),
        step=np.zeros(n_columns),
        information=np.zeros((n_columns, n_columns)),
    )


@in_place
def _logistic(event: Floats, work: _Work) -> None:
    """Fill the variances and residuals of being a case."""
    for i in range(len(event)):
        expected = 1.0 / (1.0 + exp(-work.eta[i]))
        work.weights[i] = work.seen[i] * expected * (1.0 - expected)
        work.residuals[i] = work.seen[i] * (event[i] - expected)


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
    """Fill each event's mean of a predictor over its risk set, weighted by risk."""
    events = work.events
    total = tied = 0.0
    for i in range(len(column)):
        weighted = work.risk[i] * column[i]
        total = total * events.in_stratum[i] + weighted
        tied = tied * events.in_tie[i] + weighted * event[i]
        events.stratum_sums[i] = total
        events.tied_sums[i] = tied
    for e in range(len(means)):
        # An unsigned index needs no check for counting from the end.
        end = np.uint64(events.last[e])
        means[e] = (events.stratum_sums[end] - events.gone[e] * events.tied_sums[end]) * events.inverse[e]


@in_place
def _cox(columns: Floats, outcome: Outcome, work: _Work) -> int:
    """Fill the expected events, martingale residuals and risk sets' means, with Efron's ties. Count the events."""
    event = outcome.event
    ties = outcome.ties
    risk = work.risk
    events = work.events
    for i in range(len(event)):
        risk[i] = work.seen[i] * exp(work.eta[i])

    count = 0
    for s in range(len(outcome.strata) - 1):
        # From the latest time down, each run of ties joins the risk set.
        total_risk = 0.0
        for run in range(outcome.strata[s], outcome.strata[s + 1]):
            tied_risk = 0.0
            n_tied = 0
            i = ties[run]
            while i < ties[run + 1]:
                ended = event[i] * risk[i]
                total_risk += risk[i]
                tied_risk += ended
                n_tied += ended > 0.0
                i += 1

            # Efron: at the k-th of d tied events, k / d of their risk has left the set.
            hazard = spared = 0.0
            first = count
            while count < first + n_tied:
                gone = (count - first) / n_tied
                inverse = 1.0 / (total_risk - gone * tied_risk)
                events.last[count] = i - 1
                events.gone[count] = gone
                events.inverse[count] = inverse
                hazard += inverse
                spared += gone * inverse
                count += 1
            events.hazard[run] = hazard
            events.spared[run] = spared

        # From the earliest time up, a sample's expected events are its risk times the cumulative hazard.
        cumulative = 0.0
        for run in range(outcome.strata[s + 1] - 1, outcome.strata[s] - 1, -1):
            cumulative += events.hazard[run]
            for i in range(ties[run], ties[run + 1]):
                work.weights[i] = risk[i] * (cumulative - event[i] * events.spared[run])
                work.residuals[i] = work.seen[i] * event[i] - work.weights[i]

    for j in range(len(columns)):
        _risk_set_means(columns[j], event, work, work.means[j, :count])
    return count


@in_place
def _solve(columns: Floats, n_events: int, work: _Work) -> float:
    """Fill Newton's step I^-1 U and the factor of the information I, and return the gain U' I^-1 U."""
    upper = work.information
    step = work.step
    weighted = work.scratch
    for j in range(len(columns)):
        column = columns[j]
        for i in range(len(column)):
            weighted[i] = work.weights[i] * column[i]
        # The score is X' residuals. The information is X' W X, less the products of Cox's risk sets' means.
        step[j] = dot(column, work.residuals)
        for k in range(j, len(columns)):
            upper[j, k] = dot(weighted, columns[k]) - dot(work.means[j, :n_events], work.means[k, :n_events])
            # The members of a matched set are not independent. Without sets, these rows are empty.
            upper[j, k] += dot(work.sets.covariances[j], columns[k]) + dot(work.sets.covariances[k], column)
        upper[j, j] += _RIDGE

    # Substitute forwards, and then backwards.
    factor(upper, 0, len(columns), upper)
    gain = 0.0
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
        gain = _solve(columns, n_events, work)
        last_step = work.step[-1] if len(columns) else 0.0
        if gain < _CONVERGED:
            return moved + last_step if abs(last_step) < _STILL_LONG else np.nan

        changes = work.scratch
        fill(changes, 0.0)
        for j in range(len(columns)):
            add_scaled(changes, work.step[j], columns[j])
        longest = _LONGEST_STEP
        for change in changes:
            longest = max(longest, abs(change))
        damping = _LONGEST_STEP / longest
        add_scaled(work.eta, damping, changes)
        moved += damping * last_step
    return np.nan


@kernel
def fit_covariates(columns: Floats, outcome: Outcome) -> tuple[Floats, Floats]:
    """Return the linear predictor and the residuals of the model without a probe."""
    work = _room(len(columns), outcome)
    _newton(columns, outcome, work)
    return work.eta, work.residuals


@kernel
def fit_probes(covariates: Floats, outcome: Outcome, start: Floats, values: Floats) -> Floats:
    """Return three rows: the coefficient of one SD of each row of ``values``, its Wald error, and that SD.

    Each fit begins at ``start``, the linear predictor of the covariates alone.
    """
    n = len(start)
    work = _room(len(covariates) + 1, outcome)
    columns = np.empty((len(covariates) + 1, n))
    for j in range(len(covariates)):
        for i in range(n):
            columns[j, i] = covariates[j, i]
    probe = columns[-1]
    seen = work.seen

    out = np.full((3, len(values)), np.nan)
    for row in range(len(values)):
        for i in range(n):
            value = values[row, i]
            seen[i] = not np.isnan(value)
            probe[i] = 0.0 if np.isnan(value) else value
            work.eta[i] = start[i]

        # Standardise the values that there are.
        n_seen = dot(seen, seen)
        add_scaled(probe, -dot(probe, seen) / n_seen, seen)
        sd = np.sqrt(dot(probe, probe) / (n_seen - 1.0))
        if not sd > 1e-10:
            continue
        for i in range(n):
            probe[i] /= sd

        coefficient = _newton(columns, outcome, work)
        out[0, row] = coefficient
        # The factor's last pivot is the information on the probe, given the covariates.
        out[1, row] = np.nan if np.isnan(coefficient) else work.information[-1, -1] ** -0.5
        out[2, row] = sd
    return out
