"""From the scan's best candidates to whole regions with a direction.

A probe has a z for each of a joint test's directions (:mod:`dmrkit._inference.directions`). A region's change lies
mostly along one combination of those, its *axis*. Along that, its probes have signed z as they do for a single term.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from dmrkit._core.chunks import join
from dmrkit._inference import tails
from dmrkit._kernels.extents import StepRules, fit_extents
from dmrkit._kernels.jit import Bools, Codes, Floats, Ints
from dmrkit._kernels.runs import members_of, observed_spans, reduce_spans
from dmrkit._kernels.spans import Spans, disjoint
from dmrkit._tuning import scan as tuning

DIRECTIONS = ("up", "down", "both")
UP, DOWN, BOTH = range(3)
_SIGN_OF_DIRECTION = np.array([1, -1, 0])


class Regions(NamedTuple):
    """Runs of probes from ``first`` up to but excluding ``last``, in the observed data."""

    first: Ints
    last: Ints
    equivalent_z: Floats

    @property
    def spans(self) -> Spans:
        """The same runs, without their statistic."""
        return observed_spans(self.first, self.last)

    def take(self, chosen: Bools | Ints) -> Self:
        """Return some of them."""
        return type(self)(self.first[chosen], self.last[chosen], self.equivalent_z[chosen])

    def shifted(self, start: int) -> Self:
        """Count the probes of a chunk from its ``start`` in the genome."""
        return self._replace(first=self.first + start, last=self.last + start)


def without_turns(candidates: Regions, z: Floats, n_probes: int) -> Regions:
    """Drop the candidates that span a turn: two strong probes whose changes are unlike, as when other groups change.

    Each of those is a hit by itself among ``n_probes``, and starts a region of its own. A single term has no turns.
    """
    chi2 = np.einsum("jk,jk->j", z, z)
    strong = np.flatnonzero(chi2 > tails.chi2_critical(tails.ALPHA / n_probes, z.shape[1]))
    axes = z[strong] / np.sqrt(chi2[strong, None])
    turns = np.abs(np.einsum("jk,jk->j", axes[:-1], axes[1:])) < tuning.LIKE_PATTERNS_COSINE
    before = strong[:-1][turns]
    after = np.r_[strong[1:][turns], len(z)]

    # The first turn that starts in a candidate is the first that can end in it.
    return candidates.take(after[np.searchsorted(before, candidates.first)] >= candidates.last)


def best_disjoint(candidates: Regions, share: Floats | float = 1.0) -> Regions:
    """Take candidates from the best one down, leaving out any that overlaps one taken. Return them in genome order.

    With a threshold, each is ranked by the ``share`` of its equivalent z that lies beyond it.
    """
    merit = share * candidates.equivalent_z
    reportable = np.flatnonzero((candidates.equivalent_z > tuning.MIN_REPORTED_Z) & (merit > 0))
    best_first = reportable[np.argsort(-merit[reportable], kind="stable")]
    chosen = candidates.take(disjoint(candidates.first, candidates.last, best_first))
    return chosen.take(np.argsort(chosen.first))


def trim_to_changed_probes(regions: Regions, candidates: Regions, z: Floats) -> Regions:
    """Return each region's core: its first to its last changed probe, with the z of the best candidate in there.

    After decorrelation, a probe that does not change sharpens the test of a correlated neighbour that does. It is then
    part of the best candidate, but not of the change. A region without a changed probe gets an equivalent z of 0.
    """
    # ``z`` is probes x directions, so the limit is the chi-squared that is as rare as a changed probe's z.
    limit = tails.chi2_critical(2 * special.ndtr(-tuning.CHANGED_PROBE_Z), z.shape[1])
    is_changed = np.einsum("jk,jk->j", z, z) > limit

    # One more position at each end gives every search below an answer.
    changed = np.r_[-1, np.flatnonzero(is_changed), len(z)]
    first = changed[np.searchsorted(changed, regions.first)]
    last = changed[np.searchsorted(changed, regions.last) - 1] + 1

    # A candidate can only lie in the last region that starts at or before it.
    region = np.searchsorted(regions.first, candidates.first, "right") - 1
    candidates = candidates.take(region >= 0)
    region = region[region >= 0]
    in_core = (candidates.first >= first[region]) & (candidates.last <= last[region])
    equivalent_z = np.zeros(len(first))
    np.maximum.at(equivalent_z, region[in_core], candidates.equivalent_z[in_core])
    return Regions(first, last, equivalent_z)


def main_axes(z: Floats, regions: Regions) -> Floats:
    """Return regions x directions of unit vectors, along which the probes' z and their sum have the most squares.

    The sum shows a shift that is weak in each probe, and the probes themselves a change that goes both ways.
    """
    axes = np.ones((len(regions.first), z.shape[1]))
    if z.shape[1] == 1:
        return axes
    for axis, first, last in zip(axes, regions.first, regions.last, strict=True):
        with_sum = np.vstack([z[first:last], z[first:last].sum(axis=0)])
        axis[:] = np.linalg.svd(with_sum, full_matrices=False).Vh[0]
    return axes


def along_axes(z: Floats, regions: Regions, axes: Floats) -> Floats:
    """Return each probe's z along the axis of its region, or 0 if it is in none."""
    members = members_of(regions.first, regions.last)
    along = np.zeros(len(z), z.dtype)
    along[members] = np.einsum("jk,jk->j", z[members], axes.repeat(regions.last - regions.first, axis=0))
    return along


def _signs_of_likeness(patterns: Floats) -> Ints:
    """Give sorted hits signs that change wherever a pattern is unlike the one before. A pattern of zeros gets 0."""
    one_way = np.flatnonzero(patterns.any(axis=1))
    cosines = np.einsum("hk,hk->h", patterns[one_way[:-1]], patterns[one_way[1:]])
    signs = np.zeros(len(patterns), np.int64)
    signs[one_way] = 1
    signs[one_way[1:]] = np.cumprod(np.where(cosines > tuning.LIKE_PATTERNS_COSINE, 1, -1))
    return signs


def directions(z: Floats, spans: Spans) -> Codes:
    """Say which way each span's probes move, as positions in ``DIRECTIONS``."""
    ss_up = reduce_spans(np.add, np.maximum(z, 0) ** 2, spans)
    ss_down = reduce_spans(np.add, np.minimum(z, 0) ** 2, spans)
    main_direction = np.where(ss_down > ss_up, DOWN, UP)

    # It is both ways if each way has a probe beyond chance, with Bonferroni's correction in a long span,
    correction = np.minimum(tuning.UNCORRECTED_DIRECTION_PROBES / (spans.last - spans.first), 1)
    critical_z = -special.ndtri(special.ndtr(-tuning.CHANGED_PROBE_Z) * correction)
    some_up = reduce_spans(np.maximum, z, spans) > critical_z
    some_down = reduce_spans(np.minimum, z, spans) < -critical_z
    # and if the lesser way is not negligible beside the other.
    comparable = np.minimum(ss_up, ss_down) > tuning.MIN_LESSER_DIRECTION * np.maximum(ss_up, ss_down)
    return np.where(some_up & some_down & comparable, BOTH, main_direction).astype(np.int8)


def _in_pieces(joined: Regions, hits: Regions, positions: NDArray[np.integer], max_width: int) -> Regions:
    """Replace the ``joined`` regions that are too wide by the ``hits`` that they are made of, in narrower groups."""
    too_wide = positions[joined.last - 1] - positions[joined.first] >= max_width
    middles = (hits.first + hits.last - 1) // 2
    pieces = [joined.take(~too_wide)]
    for first, last, equivalent_z in zip(*joined.take(too_wide), strict=True):
        members = slice(*np.searchsorted(middles, [first, last]))
        starts = np.maximum(hits.first[members], first)
        ends = np.minimum(hits.last[members], last)
        if not len(starts):
            pieces.append(Regions(np.array([first]), np.array([last]), np.array([equivalent_z])))
            continue

        # Each piece takes the next hit, and as many more as fit.
        n_fitting = np.searchsorted(positions[ends - 1], positions[starts].astype(np.int64) + max_width)
        bounds = np.zeros(len(starts) + 1, bool)
        hit = 0
        while hit < len(starts):
            bounds[hit] = True
            hit = max(n_fitting[hit], hit + 1)
        leading = np.flatnonzero(bounds)
        strongest = np.maximum.reduceat(hits.equivalent_z[members], leading)
        pieces.append(Regions(starts[leading], np.maximum.reduceat(ends, leading), strongest))
    narrow = join(pieces)
    return narrow.take(np.argsort(narrow.first))


def whole_regions(
    regions: Regions,
    cores: Regions,
    z: Floats,
    close: Bools,
    threshold: float,
    positions: NDArray[np.integer],
    max_width: int,
) -> Regions:
    """Give the hits among sorted regions the extent of their change, and drop the other regions that they then cover.

    A hit has an equivalent z of at least ``threshold``. ``close`` says which probes are near the next. No hit grows
    wider than ``max_width``.
    """
    # A core that is a hit by itself stands for its region.
    core_is_hit = cores.equivalent_z >= threshold
    regions = Regions(
        np.where(core_is_hit, cores.first, regions.first),
        np.where(core_is_hit, cores.last, regions.last),
        np.where(core_is_hit, cores.equivalent_z, regions.equivalent_z),
    )
    is_hit = regions.equivalent_z >= threshold
    hits = regions.take(is_hit)
    others = regions.take(~is_hit)

    # A hit's pattern is its axis, turned the way that its probes change.
    axes = main_axes(z, hits)
    direction = directions(along_axes(z, hits, axes), hits.spans)
    patterns = _SIGN_OF_DIRECTION[direction, None] * axes
    signs = _signs_of_likeness(patterns)
    rules = StepRules(tuning.CHANGED_PROBE_Z, tuning.EXTENT_ROUNDS, tuning.MAX_SEARCH_LOSS)
    joined = Regions(*fit_extents(z, close, hits.first, hits.last, hits.equivalent_z, patterns, signs, rules))
    hits = _in_pieces(joined, hits, positions, max_width)

    # A region overlaps no hit if every hit that starts before its end has ended by its start.
    n_started = np.searchsorted(hits.first, others.last)
    n_ended = np.searchsorted(hits.last, others.first, "right")
    reported = join([hits, others.take(n_started == n_ended)])
    return reported.take(np.argsort(reported.first))
