"""dmrff's search for the strongest sub-runs of each candidate (Suderman et al. 2018, doi:10.1101/508556).

Let C = R + 0.05 I be the correlation of a run's probes with a ridge, p their precisions 1 / se, and t their estimates
over se. The run's information is p' C^-1 p, its score is p' C^-1 t, and z = score / sqrt(information).
"""

import numpy as np

from dmrkit._kernels.correlation import pearson
from dmrkit._kernels.jit import Floats, Ints, dot, in_place, kernel
from dmrkit._kernels.spans import Spans

RIDGE = 0.05
"""What dmrff adds to the diagonal of a correlation matrix, even of a single probe."""


@in_place
def factor(correlation: Floats, first: int, last: int, upper: Floats) -> None:
    """Factor a diagonal block as U' D U, and write the unit upper triangle U to ``upper``, with D on its diagonal.

    Pairwise correlations need not be positive definite, so this takes no square root, as Cholesky's factor would.
    """
    for i in range(first, last):
        for j in range(i, last):
            upper[i, j] = correlation[i, j]

    # Gaussian elimination, which keeps each multiplier in the place of the entry that it removed.
    for i in range(first, last):
        for j in range(i + 1, last):
            multiplier = upper[i, j] / upper[i, i]
            pivot_row = upper[i, j:last]
            row = upper[j, j:last]
            for k in range(len(row)):
                row[k] -= multiplier * pivot_row[k]
            upper[i, j] = multiplier


@kernel
def _all_z(correlation: Floats, precision: Floats, t: Floats, upper: Floats) -> Floats:
    """Return |z| of every sub-run, by first and last probe, in cubic time.

    With C = U' D U, a = U'^-1 p and b = U'^-1 t, the information is sum(a^2 / D) and the score sum(a b / D). Their
    partial sums are those of the shorter runs, so one forward solve gives all runs from one first probe. Dropping that
    probe adds d c c' to the rest of U' D U, where d is its entry of D and c its row of U: an update of rank one.
    """
    size = len(t)
    z = np.zeros((size, size))
    vectors = np.empty((3, size))
    a = vectors[0]
    b = vectors[1]
    c = vectors[2]
    factor(correlation, 0, size, upper)
    for first in range(size):
        for j in range(first, size):
            a[j] = precision[j]
            b[j] = t[j]
            c[j] = upper[first, j]
        d = upper[first, first]

        information = score = 0.0
        for j in range(first, size):
            a_j = a[j]
            b_j = b[j]
            pivot = upper[j, j]
            information += a_j * a_j / pivot
            score += a_j * b_j / pivot
            if information > 0.0:
                z[first, j] = abs(score) / np.sqrt(information)

            # One step of the forward solves. Loops over slices from 0 vectorise.
            row = upper[j, j + 1 :]
            rest_a = a[j + 1 :]
            rest_b = b[j + 1 :]
            for k in range(len(row)):
                rest_a[k] -= a_j * row[k]
                rest_b[k] -= b_j * row[k]

            # This row has been used, and is updated for the runs that start at the next probe.
            if j > first:
                c_j = c[j]
                upper[j, j] = pivot + d * c_j * c_j
                gain = d * c_j / upper[j, j]
                d *= pivot / upper[j, j]
                rest_c = c[j + 1 :]
                for k in range(len(row)):
                    rest_c[k] -= c_j * row[k]
                    row[k] += gain * rest_c[k]
    return z


@in_place
def _solve(correlation: Floats, precision: Floats, first: int, last: int, upper: Floats, out: Floats) -> None:
    """Write C^-1 p of one run to ``out``."""
    factor(correlation, first, last, upper)
    # Forwards through U'.
    for i in range(first, last):
        out[i] = precision[i]
        for j in range(first, i):
            out[i] -= upper[j, i] * out[j]
    # Backwards through D U.
    for i in range(last - 1, first - 1, -1):
        out[i] /= upper[i, i]
        for j in range(i + 1, last):
            out[i] -= upper[i, j] * out[j]


@kernel
def strongest_runs(z: Floats, lengths: Ints) -> None:
    """Take the run with the largest ``z[first, last]``, then likewise on each side; set its length at its first."""
    # A stack of the stretches that are still to be cut, as their starts and stops.
    pending = np.empty((len(z) + 1, 2), np.int64)
    pending[0, 0] = 0
    pending[0, 1] = len(z)
    n_pending = 1
    while n_pending:
        n_pending -= 1
        low = pending[n_pending, 0]
        high = pending[n_pending, 1]

        first = last = low
        for i in range(low, high):
            for j in range(i, high):
                if z[i, j] > z[first, last]:
                    first, last = i, j
        lengths[first] = last + 1 - first

        for start, stop in ((low, first), (last + 1, high)):
            if stop > start:
                pending[n_pending, 0] = start
                pending[n_pending, 1] = stop
                n_pending += 1


@kernel
def _split(values: Floats, precision: Floats, t: Floats, lengths: Ints, weights: Floats) -> None:
    """Cut a candidate into regions: set ``lengths`` at each one's first probe, and fill ``weights``."""
    size = len(t)
    correlation = np.empty((size, size))
    for i in range(size):
        correlation[i, i] = 1.0 + RIDGE
        for j in range(i + 1, size):
            r = pearson(values[i], values[j])
            correlation[i, j] = 0.0 if np.isnan(r) else r

    upper = np.empty((size, size))
    strongest_runs(_all_z(correlation, precision, t, upper), lengths)
    for first in range(size):
        if lengths[first]:
            _solve(correlation, precision, first, first + lengths[first], upper, weights)


@kernel
def search(values: Floats, candidates: Spans, precision: Floats, t: Floats) -> tuple[Ints, Floats]:
    """Find the regions in the candidates.

    Returns each region's length at its first probe, with 0 elsewhere, and C^-1 p at the probes of each region.
    """
    lengths = np.zeros(len(t), np.int64)
    weights = np.zeros(len(t))
    for c in range(len(candidates.first)):
        first = candidates.first[c]
        last = candidates.last[c]
        if last - first == 1:
            lengths[first] = 1
            weights[first] = precision[first] / (1.0 + RIDGE)
        else:
            part = slice(first, last)
            _split(values[part], precision[part], t[part], lengths[part], weights[part])
    return lengths, weights


@kernel
def best_runs(units: Floats, spans: Spans, z: Floats) -> Floats:
    """Return the largest |z| of any sub-run of each span of probes x draws, for residuals of length 1."""
    out = np.empty(len(spans.first))
    for s in range(len(out)):
        first = spans.first[s]
        size = spans.last[s] - first
        draw = spans.draw[s]
        if size == 1:
            out[s] = abs(z[first, draw]) / np.sqrt(1.0 + RIDGE)
            continue

        # Spans are many and short, so one allocation serves all four arrays. Every z has a precision of 1.
        room = np.ones((2, size + 1, size))
        correlation = room[0, :size]
        precision = room[0, size]
        upper = room[1, :size]
        own_z = room[1, size]
        for i in range(size):
            own_z[i] = z[first + i, draw]
            correlation[i, i] = 1.0 + RIDGE
            for j in range(i + 1, size):
                correlation[i, j] = dot(units[first + i], units[first + j])
        out[s] = _all_z(correlation, precision, own_z, upper).max()
    return out
