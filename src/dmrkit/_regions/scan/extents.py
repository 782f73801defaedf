"""From the scan's best candidates to whole regions with a direction."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from dmrkit._core.chunks import join
from dmrkit._kernels.extents import StepRules, fit_extents
from dmrkit._kernels.jit import Bools, Codes, Floats, Ints
from dmrkit._kernels.runs import observed_spans, reduce_spans
from dmrkit._kernels.spans import Spans, disjoint
from dmrkit._tuning import scan as tuning

DIRECTIONS = ("up", "down", "both")
_UP, _DOWN, _BOTH = range(3)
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


def best_disjoint(candidates: Regions) -> Regions:
    """Take candidates from the best one down, leaving out any that overlaps one taken. Return them in genome order."""
    reportable = np.flatnonzero(candidates.equivalent_z > tuning.MIN_REPORTED_Z)
    best_first = reportable[np.argsort(-candidates.equivalent_z[reportable], kind="stable")]
    chosen = candidates.take(disjoint(candidates.first, candidates.last, best_first))
    return chosen.take(np.argsort(chosen.first))


def trim_to_changed_probes(regions: Regions, candidates: Regions, z: Floats) -> Regions:
    """Return each region's core: its first to its last changed probe, with the z of the best candidate in there.

    After decorrelation, a probe that does not change sharpens the test of a correlated neighbour that does. It is then
    part of the best candidate, but not of the change. A region without a changed probe gets an equivalent z of 0.
    """
    # One more position at each end gives every search below an answer.
    changed = np.r_[-1, np.flatnonzero(np.abs(z) > tuning.CHANGED_PROBE_Z), len(z)]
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


def directions(z: Floats, spans: Spans) -> Codes:
    """Say which way each span's probes move, as positions in ``DIRECTIONS``."""
    ss_up = reduce_spans(np.add, np.maximum(z, 0) ** 2, spans)
    ss_down = reduce_spans(np.add, np.minimum(z, 0) ** 2, spans)
    main_direction = np.where(ss_down > ss_up, _DOWN, _UP)

    # It is both ways if each way has a probe beyond chance, with Bonferroni's correction in a long span,
    correction = np.minimum(tuning.UNCORRECTED_DIRECTION_PROBES / (spans.last - spans.first), 1)
    critical_z = -special.ndtri(special.ndtr(-tuning.CHANGED_PROBE_Z) * correction)
    some_up = reduce_spans(np.maximum, z, spans) > critical_z
    some_down = reduce_spans(np.minimum, z, spans) < -critical_z
    # and if the lesser way is not negligible beside the other.
    comparable = np.minimum(ss_up, ss_down) > tuning.MIN_LESSER_DIRECTION * np.maximum(ss_up, ss_down)
    return np.where(some_up & some_down & comparable, _BOTH, main_direction).astype(np.int8)


def whole_regions(regions: Regions, cores: Regions, z: Floats, close: Bools, threshold: float) -> Regions:
    """Give the hits among sorted regions the extent of their change, and drop the other regions that they then cover.

    A hit has an equivalent z of at least ``threshold``. ``close`` says which probes are near the next.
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

    signs = _SIGN_OF_DIRECTION[directions(z, hits.spans)]
    rules = StepRules(tuning.CHANGED_PROBE_Z, tuning.EXTENT_ROUNDS, tuning.MAX_SEARCH_LOSS)
    hits = Regions(*fit_extents(z, close, hits.first, hits.last, hits.equivalent_z, signs, rules))

    # A region overlaps no hit if every hit that starts before its end has ended by its start.
    n_started = np.searchsorted(hits.first, others.last)
    n_ended = np.searchsorted(hits.last, others.first, "right")
    reported = join([hits, others.take(n_started == n_ended)])
    return reported.take(np.argsort(reported.first))
