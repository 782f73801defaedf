"""How much more a window's change varies between two samples than independent reads would make it.

One read covers several sites, and duplicates repeat it. What that adds is learnt from how the changes in neighbouring
windows differ. A broad change, which would pass for noise in the changes themselves, cancels in those.
"""

from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, stats

from dmrkit._core.source import Source
from dmrkit._core.values import Chunk, Values
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.read_tables import Links, TableSums, table_sums, window_links
from dmrkit._kernels.runs import bounds_from_sizes, members_of
from dmrkit._regions.scan.run_variances import sampled_runs
from dmrkit._regions.scan.sites import ScannedProbes
from dmrkit._tuning import scan as tuning

_FITTING_ROUNDS = 30


def pair_sums(pairs: Ints, chunk: Chunk) -> TableSums:
    """Return the running sums of a chunk's tables of reads."""
    assert chunk.reads is not None
    return table_sums(*chunk.reads, pairs)


def links_of(sums: TableSums, positions: Ints, first: Ints, last: Ints) -> Links:
    """Return how closely the sites of some windows are linked."""
    return window_links(sums, positions, first, last, tuning.READ_MEMORY)


class Changes(NamedTuple):
    """Runs x pairs of Mantel and Haenszel's difference in proportions. NaN where a pair's reads cannot differ."""

    estimate: Floats
    variance: Floats
    """If reads are independent."""
    links: Links


def _changes_in_chunk(pairs: Ints, positions: Ints, chunk: Chunk) -> Changes:
    sums = pair_sums(pairs, chunk)
    excess, information, variance = (np.diff(each[chunk.bounds], axis=0) for each in sums[:3])
    information = np.where(variance > 0, information, np.nan)
    links = links_of(sums, positions[chunk.span], chunk.bounds[:-1], chunk.bounds[1:])
    return Changes(excess / information, variance / information**2, links)


def changes_in(source: Source, values: Values, pairs: Ints, probes: ScannedProbes, first: Ints, last: Ints) -> Changes:
    """Read some runs of the scanned sites, and return their changes."""
    members = members_of(first, last)
    work = partial(_changes_in_chunk, pairs, probes.positions_of(members))
    return source.map_chunks(values, probes.columns[members], work, bounds_from_sizes(last - first))


def _fit_squares(squares: Floats, terms: Floats) -> Floats:
    """Return coefficients, none negative, with which ``squares`` are (1 + terms . coefficients) times chi-squared.

    This is Huber's estimate of scale: a square counts only up to a limit, so real changes have little say.
    """
    limit = tuning.LARGEST_NEIGHBOUR_SQUARE
    # The mean of a chi-squared on one degree of freedom that is cut off at that limit.
    expected = stats.chi2.cdf(limit, 3) + limit * stats.chi2.sf(limit, 1)
    coefficients = np.zeros(terms.shape[1])
    for _ in range(_FITTING_ROUNDS):
        factors = 1 + terms @ coefficients
        relative = np.minimum(squares / factors, limit) / expected
        # A square's SD is in proportion to its factor, so both sides are divided by that.
        coefficients = optimize.nnls(terms / factors[:, None], relative - 1 / factors)[0]
    return coefficients


class Inflation(NamedTuple):
    """A window's variance is 1 + own + near A + far B times that of independent reads. Each pair has its own."""

    own: Floats
    near: Floats
    far: Floats

    @classmethod
    def fit(
        cls, source: Source, values: Values, pairs: Ints, probes: ScannedProbes, clusters: Ints, distance: int
    ) -> Self:
        """Compare the changes in a sample of windows with those in windows that follow after ``distance`` sites."""
        first, last = sampled_runs(clusters, tuning.WINDOW_PRIOR_LENGTHS)
        # What is a site's own shows best beside the very next one, whose true change is most alike.
        lag = last - first + np.where(last - first > 1, distance, 0)
        has_neighbour = last + lag <= len(probes.columns)
        first, last, lag = (each[has_neighbour] for each in (first, last, lag))
        coefficients = np.zeros((3, len(pairs)))
        if not len(first):
            return cls._make(coefficients)
        here = changes_in(source, values, pairs, probes, first, last)
        further = changes_in(source, values, pairs, probes, first + lag, last + lag)

        # If reads are independent and both windows change alike, this is chi-squared on one degree of freedom.
        variance = here.variance + further.variance
        squares = (here.estimate - further.estimate) ** 2 / variance
        share = here.variance / variance
        near = share * here.links.near + (1 - share) * further.links.near
        far = share * here.links.far + (1 - share) * further.links.far
        for pair in range(len(pairs)):
            known = ~np.isnan(squares[:, pair])
            if known.sum() >= tuning.MIN_PRIOR_RUNS:
                terms = np.column_stack([np.ones(known.sum()), near[known, pair], far[known, pair]])
                coefficients[:, pair] = _fit_squares(squares[known, pair], terms)

        # Where most windows really change, as between a plant and its mutant, their differences are far beyond noise.
        own, of_near, of_far = coefficients
        return cls(own, of_near.clip(max=tuning.MOST_NEAR_CORRELATION), of_far.clip(max=tuning.MOST_FAR_CORRELATION))

    def of(self, links: Links) -> Floats:
        """Return windows x pairs of the factors."""
        return np.asarray(1 + self.own + self.near * links.near + self.far * links.far)
