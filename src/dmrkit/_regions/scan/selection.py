"""The choice among a chunk's candidates in the observed design."""

from typing import NamedTuple

import numpy as np

from dmrkit._analysis.thresholds import probe_changes
from dmrkit._core.values import Chunk
from dmrkit._inference.null import Null
from dmrkit._inference.threshold import share_beyond
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats
from dmrkit._regions.scan.extents import Regions, best_disjoint, trim_to_changed_probes, without_turns
from dmrkit._regions.scan.sites import Best


class Scanned(NamedTuple):
    """What the scan of some clusters leaves."""

    best: Best
    null: Null
    """The equivalent z of the permutations."""


def best_candidates(
    chunk: Chunk, candidates: Regions, z: Floats, n_probes: int, model: Model, min_delta: float | None
) -> Best:
    """Choose candidates that do not overlap, given the chunk's probes x directions of z, and the genome's size."""
    candidates = without_turns(candidates, z, n_probes)
    of_candidates: Floats | float = 1.0
    of_probes: Floats | float = 1.0
    if min_delta:
        # A large change is not to be diluted by smaller ones beside it, so each counts by its share beyond delta.
        changes = probe_changes(model, chunk)
        running = np.r_[0, np.cumsum(changes)]
        means = (running[candidates.last] - running[candidates.first]) / (candidates.last - candidates.first)
        of_candidates = share_beyond(means, min_delta)
        of_probes = share_beyond(changes, min_delta)[:, None]
    best = best_disjoint(candidates, of_candidates)
    cores = trim_to_changed_probes(best, candidates, z)
    return Best(best, cores, of_probes * z).shifted(chunk.span.start)
