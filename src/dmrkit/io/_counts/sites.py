"""From each sample's rows to counts at the sites that all share, with one sample of one chromosome in memory."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from dmrkit._kernels.jit import Bools, Ints
from dmrkit._utils.log import progress
from dmrkit.io._counts import strands
from dmrkit.io._counts.calls import Numbers, narrowest
from dmrkit.io._counts.likeness import Comparison, Reference
from dmrkit.io._counts.spool import Sample, Spooled, spool

_UNPAIRED = ("stranded", "unstranded")


class _Places(NamedTuple):
    """What any sample lists on a chromosome, and the two ways to pair its cytosines."""

    whole: Spooled
    cytosines: Spooled
    in_cpgs: Spooled
    otherwise: Spooled


class Chromosome(NamedTuple):
    """Each sample's counts at the sites of a chromosome, and which of those are kept."""

    kept: Bools
    starts: Ints
    """Of the kept sites."""
    methylated: list[Spooled]
    depth: list[Spooled]
    n_covered: int
    deepest: int
    listed: list[Spooled]
    """For a sparse study, the sites that each sample's counts are at. Those are the ones with reads."""


def _pooled(samples: list[Sample], name: str, places: Ints) -> Ints:
    total, keys = np.zeros_like(places), (2 * places).astype(np.uint32)
    for rows in (sample.rows(name) for sample in samples):
        before = np.r_[0, np.cumsum(rows.depth, dtype=np.int64)]
        total += before[np.searchsorted(rows.keys, keys, "right")] - before[np.searchsorted(rows.keys, keys)]
    return total


def _survey(samples: list[Sample], name: str, file: BinaryIO, evidence: Counter[str]) -> _Places:
    listed = cytosines = np.empty(0, np.uint32)
    for sample in samples:
        if sample.kind in _UNPAIRED:
            cytosines = strands.distinct(cytosines, sample.rows(name).keys)
        else:
            listed = strands.distinct(listed, sample.rows(name).keys >> 1)
    whole = listed.astype(np.int64)
    if not len(cytosines):
        return _Places(spool(file, whole), *[spool(file, cytosines)] * 3)
    if unstranded := [sample for sample in samples if sample.kind == "unstranded"]:
        pairing = strands.by_runs(cytosines, partial(_pooled, unstranded, name), whole)
    else:
        pairing = strands.by_strand(cytosines, whole)
    evidence.update(pairing.evidence)
    ways = (spool(file, sites.astype(np.int32)) for sites in (pairing.in_cpgs, pairing.otherwise))
    return _Places(spool(file, whole), spool(file, cytosines), *ways)


class _Sites:
    """The sites of a chromosome, and the site of each cytosine."""

    def __init__(self, name: str, places: _Places, in_cpgs: bool) -> None:
        moved = (places.in_cpgs if in_cpgs else places.otherwise).read()
        self.starts = strands.distinct(places.whole.read(), moved)
        self._name = name
        self._cytosines = places.cytosines.read()
        self._site_of = np.searchsorted(self.starts, moved)
        self._left_out = np.flatnonzero(self.starts == strands.LEFT_OUT)

    def counts(self, sample: Sample) -> tuple[Numbers, Numbers]:
        """Return a sample's methylated reads and depth at every site."""
        rows = sample.rows(self._name)
        if sample.kind in _UNPAIRED:
            at = self._site_of[np.searchsorted(self._cytosines, rows.keys)]
        else:
            at = np.searchsorted(self.starts, rows.keys >> 1)
        methylated = np.bincount(at, rows.methylated, len(self.starts))
        depth = np.bincount(at, rows.depth, len(self.starts))
        methylated[self._left_out] = depth[self._left_out] = 0
        return narrowest(methylated), narrowest(depth)


def tally(
    samples: list[Sample],
    names: list[str],
    file: BinaryIO,
    min_depth: int,
    min_samples: int,
    comparison: Comparison,
    *,
    sparse: bool,
) -> Iterator[Chromosome]:
    """Add up the rows of each site, and keep the sites that have ``min_depth`` reads in ``min_samples`` samples.

    On the way, ``comparison`` gets to see all counts.
    """
    evidence = Counter[str]()
    surveys = [_survey(samples, name, file, evidence) for name in progress(names, "Pairing strands", len(names))]
    in_cpgs = strands.all_in_cpgs(evidence)
    for name, places in progress(zip(names, surveys, strict=True), "Adding up", len(names)):
        sites = _Sites(name, places, in_cpgs)
        _, depth_of_largest = sites.counts(samples[comparison.largest])
        reference = Reference(sites.starts, depth_of_largest > 0)

        n_deep = np.zeros(len(sites.starts), np.int32)
        covered = np.zeros(len(sites.starts), bool)
        methylated, depth, listed = [], [], []
        deepest = 0
        for sample, likeness in zip(samples, comparison.samples, strict=True):
            own, reads = sites.counts(sample)
            likeness.add(own, reads, reference)
            at: Ints | slice = slice(None)
            if sparse:
                at = np.flatnonzero(reads)
                listed.append(spool(file, at.astype(np.int32)))
            methylated.append(spool(file, own[at]))
            depth.append(spool(file, reads[at]))
            n_deep += reads >= min_depth
            covered |= reads > 0
            deepest = max(deepest, int(reads.max(initial=0)))
        kept = n_deep >= min_samples
        starts: Any = sites.starts[kept].astype(np.int32)
        yield Chromosome(kept, starts, methylated, depth, int(covered.sum()), deepest, listed)
