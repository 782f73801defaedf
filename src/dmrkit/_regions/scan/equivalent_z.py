"""One scale for all the scan's statistics: the z that a single probe would need to be as significant.

A candidate is tested at a nominal level of its own, at which its statistic X has the critical value c. A single probe
at Bonferroni's level has the critical value c1 for its z squared. The candidate's squared equivalent z is

    c1 + (h / h1) (X - c),

where h and h1 are the hazards at c and c1: how fast the logs of the two tails fall there. So a candidate reaches c1
just when it reaches its own level, and nearby a tenfold smaller p-value moves all candidates equally far. The nominal
distributions only rank the candidates. P-values come from permutations.
"""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from dmrkit._inference.tails import ALPHA
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.scan import Candidates

# The grid on which the distribution of a sum of |z| is convolved. Its end is for one direction.
_GRID_STEP = 0.02
_GRID_END = 32


class CriticalValues(NamedTuple):
    """Where statistics reach their nominal levels."""

    value: Floats
    hazard: Floats
    """The density over the tail probability, at that value."""


def chi2_critical_values(levels: Floats, df: Ints | int) -> CriticalValues:
    """Return the critical values of chi-squared statistics."""
    value = special.chdtri(df, levels)
    return CriticalValues(value, hazard=stats.chi2.pdf(value, df) / levels)


def absolute_sum_critical_values(level: float, lengths: Ints, n_terms: int) -> CriticalValues:
    """Return the critical values of the squared sum of independent |z|, for the ``lengths`` 2, 3, and so on.

    Each |z| is the root of a chi-squared on ``n_terms`` degrees of freedom.
    """
    edges = np.arange(0, _GRID_END * np.sqrt(n_terms), _GRID_STEP)
    masses_of_one = -np.diff(special.chdtrc(n_terms, edges**2))
    masses = masses_of_one
    value = np.empty(len(lengths))
    hazard = np.empty(len(lengths))
    for i, length in enumerate(lengths):
        masses = np.convolve(masses, masses_of_one)[: len(masses_of_one)]
        tail = masses[::-1].cumsum()[::-1]
        first_beyond = int(np.argmax(tail < level))
        # Each term lies half a step above its bin's edge on average, and the sum's bin starts half a step below that.
        critical_sum = edges[first_beyond] + (length - 1) * _GRID_STEP / 2
        value[i] = critical_sum**2
        # One step of the sum is 2 * sum * step of its square.
        hazard[i] = np.log(tail[first_beyond] / tail[first_beyond + 1]) / (2 * critical_sum * _GRID_STEP)
    return CriticalValues(value, hazard)


class Lines(NamedTuple):
    """For each kind of candidate, the line from its statistic to its squared equivalent z."""

    intercept: Floats
    slope: Floats

    def candidates(self, first: Ints, last: Ints, kind: Ints) -> Candidates:
        """Return these runs of probes as candidates, each with the line of its ``kind``."""
        return Candidates(first, last, self.intercept[kind], self.slope[kind])


def lines_through(critical: CriticalValues, n_probes: int) -> Lines:
    """Return the lines that match these critical values to that of a single probe among ``n_probes``."""
    single = chi2_critical_values(np.array([ALPHA / n_probes]), df=1)
    slope = critical.hazard / single.hazard
    return Lines(intercept=single.value - slope * critical.value, slope=slope)
