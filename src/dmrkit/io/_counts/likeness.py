"""Whether files can be the samples of one study: none is a copy of another, and all are on one genome.

Sharing few sites shows no fault, since single cells share a few percent. But where two samples of one genome have
reads close together, they list the very same cytosines, and in two builds they do so only by chance. Each sample is
compared with the one that has the most sites.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit.io._counts.calls import Numbers

# With fewer sites, two samples may have the same counts by chance.
_MIN_SITES_OF_COPY = 20
# Sites within half a read of each other are near.
_REACH = 50
# Near sites are judged this many at a time, and two thirds of them decide: some stretches are alike in two builds.
_STRETCH = 100
# One site is used in every so many bases, so that a stretch rests on many reads even where sites are dense.
_SPACING = 20
# CpGs are at most 1 base in 10, even in islands. So in one genome, near sites coincide over 10 times as often as by
# chance, and 4 times is asked for. Less is asked of sites that lie closer, as those of all contexts do.
_MAX_ENRICHMENT = 4
_DENSITY_WITHOUT_ENRICHMENT = 0.25
# A sample that shares more of its sites is never refused.
_FEW_SHARED = 0.2
_HARDLY_ANY = 0.05
# At this mean depth, sites are not missing by chance.
_DEEP = 20


class Reference:
    """The sites of one chromosome, and what the sample with the most sites has around each."""

    def __init__(self, sites: Ints, covered: Bools) -> None:
        own = sites[covered]
        n_near = np.searchsorted(own, sites + _REACH, "right") - np.searchsorted(own, sites - _REACH)
        self.bins = sites // _SPACING
        self.covered = covered
        self.near: Bools = n_near > 0
        self.spanned: Bools = (sites >= own[0]) & (sites <= own[-1]) if len(own) else covered

        # The chance that a position near the reference's sites is one of them.
        density = n_near / (2 * _REACH + 1)
        self.expected: Floats = np.maximum(np.minimum(_MAX_ENRICHMENT * density, _DENSITY_WITHOUT_ENRICHMENT), density)


@dataclass
class _Likeness:
    """What has been seen of one sample, over the chromosomes so far."""

    n_sites: int = 0
    n_reads: int = 0
    n_shared: int = 0
    n_spanned: int = 0
    n_agreeing: int = 0
    n_disagreeing: int = 0
    pending: Floats = field(default_factory=lambda: np.empty(0))
    """Observed less expected matches, at the near sites that do not fill a stretch yet."""
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)

    def add(self, methylated: Numbers, depth: Numbers, reference: Reference) -> None:
        covered = depth > 0
        self.n_sites += int(np.count_nonzero(covered))
        self.n_reads += int(depth.sum())
        self.n_shared += int(np.count_nonzero(covered & reference.covered))
        self.n_spanned += int(np.count_nonzero(covered & reference.spanned))
        self.digest.update(methylated.data)
        self.digest.update(depth.data)

        near = np.flatnonzero(covered & reference.near)
        near = near[np.diff(reference.bins[near], prepend=-1) > 0]
        excess = np.concatenate([self.pending, reference.covered[near] - reference.expected[near]])
        n_judged = len(excess) - len(excess) % _STRETCH
        agrees = excess[:n_judged].reshape(-1, _STRETCH).sum(axis=1) >= 0
        self.n_agreeing += int(np.count_nonzero(agrees))
        self.n_disagreeing += int(np.count_nonzero(~agrees))
        self.pending = excess[n_judged:].copy()

    @property
    def is_deep(self) -> bool:
        return self.n_reads >= _DEEP * self.n_sites

    def is_foreign_to(self, reference: "_Likeness") -> bool:
        """Say whether this sample shares fewer sites with the reference than sparse coverage can explain."""
        if self.n_sites < _STRETCH or self.n_shared >= _FEW_SHARED * self.n_sites:
            return False
        if self.n_spanned < _HARDLY_ANY * self.n_sites:
            # Its sites are on other chromosomes, or on other parts of them.
            return True
        if self.n_agreeing or self.n_disagreeing:
            return self.n_disagreeing > 2 * self.n_agreeing
        # Panels of amplicons are too far apart in two builds to have near sites.
        return self.is_deep and reference.is_deep and not self.n_shared


class Comparison:
    """The samples' likeness, gathered a chromosome at a time. ``largest`` is the one with the most sites."""

    def __init__(self, n_samples: int, largest: int) -> None:
        self.largest = largest
        self.samples = [_Likeness() for _ in range(n_samples)]

    def check(self, files: Sequence[str]) -> None:
        """Raise if a file repeats another, or hardly overlaps the largest."""
        seen: dict[bytes, str] = {}
        reference = self.samples[self.largest]
        for file, sample in zip(files, self.samples, strict=True):
            digest = sample.digest.digest()
            if digest in seen and sample.n_sites >= _MIN_SITES_OF_COPY:
                raise ValueError(
                    f"{seen[digest]} and {file} have the same counts at all {sample.n_sites:,} sites, so one is a copy "
                    "of the other. Each sample needs a file of its own."
                )
            seen[digest] = file
            if sample.is_foreign_to(reference):
                raise ValueError(
                    f"The sites of {file} and {files[self.largest]} hardly overlap: they share {sample.n_shared:,} of "
                    f"{sample.n_sites:,}, too few even for sparse coverage. Check that all samples were aligned to one "
                    "genome build, and that all files count positions and name chromosomes alike."
                )
