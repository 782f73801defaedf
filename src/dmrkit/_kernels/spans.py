"""Stretches of consecutive probes: finding them, and summing over them."""

from typing import NamedTuple

import numpy as np

from dmrkit._kernels.jit import Codes, Floats, Ints, kernel


class Spans(NamedTuple):
    """Probes ``first`` up to but excluding ``last``, each in one draw: the observed data or a permutation."""

    draw: Ints
    first: Ints
    last: Ints


@kernel
def find_spans(marks: Codes, positions: Ints, max_gap: int, bridge: bool) -> Spans:
    """Join neighbours with the same mark other than 0, in each row of draws x probes, across gaps up to ``max_gap``.

    With ``bridge``, unmarked probes between them do not end a span, and become part of it.
    """
    most_spans = np.count_nonzero(marks)
    draws = np.empty(most_spans, np.int64)
    first = np.empty(most_spans, np.int64)
    last = np.empty(most_spans, np.int64)
    n_spans = 0
    for draw in range(marks.shape[0]):
        previous = -1
        for probe in range(marks.shape[1]):
            if not marks[draw, probe]:
                continue
            continues_span = (
                previous >= 0
                and marks[draw, previous] == marks[draw, probe]
                and positions[probe] - positions[previous] <= max_gap
                and (bridge or previous == probe - 1)
            )
            if not continues_span:
                draws[n_spans] = draw
                first[n_spans] = probe
                n_spans += 1
            last[n_spans - 1] = probe + 1
            previous = probe
    return Spans(draws[:n_spans], first[:n_spans], last[:n_spans])


@kernel
def span_sums(values: Floats, spans: Spans) -> Floats:
    """Return each span's sum in its column of probes x draws."""
    out = np.zeros(len(spans.first))
    for s in range(len(out)):
        for j in range(spans.first[s], spans.last[s]):
            out[s] += values[j, spans.draw[s]]
    return out


@kernel
def observed_means(values: Floats, bounds: Ints) -> Floats:
    """Return the mean of each column's observed values in each run of rows; NaN if there are none."""
    out = np.zeros((len(bounds) - 1, values.shape[1]))
    count = np.zeros(values.shape[1])
    for run in range(len(out)):
        for j in range(bounds[run], bounds[run + 1]):
            for i in range(len(count)):
                value = values[j, i]
                out[run, i] += 0.0 if np.isnan(value) else value
                count[i] += 0.0 if np.isnan(value) else 1.0
        for i in range(len(count)):
            out[run, i] /= count[i]
            count[i] = 0.0
    return out


@kernel
def running_sums(rows: Floats) -> Floats:
    """Return the sums of the first 0, 1, 2, ... rows."""
    out = np.zeros((rows.shape[0] + 1, rows.shape[1]))
    for j in range(rows.shape[0]):
        for i in range(rows.shape[1]):
            out[j + 1, i] = out[j, i] + rows[j, i]
    return out


@kernel
def span_norms(running: Floats, first: Ints, last: Ints) -> Floats:
    """Return the Euclidean norm of the sum of each span's rows, given their :func:`running_sums`."""
    out = np.empty(len(first))
    for s in range(len(first)):
        before = running[first[s]]
        after = running[last[s]]
        squares = 0.0
        for i in range(len(before)):
            squares += (after[i] - before[i]) ** 2
        out[s] = np.sqrt(squares)
    return out


@kernel
def disjoint(first: Ints, last: Ints, order: Ints) -> Ints:
    """Go through spans in ``order``, and return those that overlap none taken before."""
    n_probes = last.max() if len(last) else 0
    covered = np.zeros(n_probes, np.bool_)
    chosen = np.empty(len(order), np.int64)
    n_chosen = 0
    for s in order:
        if not covered[first[s] : last[s]].any():
            covered[first[s] : last[s]] = True
            chosen[n_chosen] = s
            n_chosen += 1
    return chosen[:n_chosen]
