"""The choice of engine. This is the only place where the size or the shape of a study decides anything."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from dmrkit._inference import tails
from dmrkit._inference.analytic import Analytic
from dmrkit._inference.permutations import Permutations, count_arrangements, mirror_within
from dmrkit._inference.resampling import Resampling
from dmrkit._inference.strata import Strata
from dmrkit._inference.variance_ratios import relative_sds
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.runs import row_classes
from dmrkit._utils.log import logger

type Statistic = Literal["linear", "search", "region"]
"""One score per sample; any function of all probes' z-scores; or one that is tested for each region by itself."""

DEFAULT_PERMUTATIONS = 999
# Up to this many samples or subjects, refitting every permutation is cheap and no approximation is called for.
_SMALL = 30
# A saddlepoint tail is used only if it can go this far below the Bonferroni threshold.
_HEADROOM = 100
# As many as eight pairs have, and a few more than 5 against 5.
_FEW_ARRANGEMENTS = 256


class Request(NamedTuple):
    """What a method has to have tested, and what the user asked for."""

    statistic: Statistic
    n_tests: int
    calibrated: bool
    correction: tails.Correction
    n_perms: int | None
    seed: int
    some_probes: Callable[[], Floats]
    """Reads the M-values of a sample of the probes."""


def _size(model: Model) -> tuple[int, float]:
    """Return a design's number of samples or subjects, and of the arrangements that a test can count on."""
    if len(model.subjects):
        # Whatever their sizes, subjects are only certain to have two arrangements each.
        n_units = len(model.subjects) - 1
        n_arrangements: float = 2**n_units
    else:
        n_units = model.columns.shape[1]
        classes = row_classes(model.columns[-model.n_tested :])
        n_arrangements, sizes = count_arrangements(classes), np.bincount(classes)
        if len(sizes) == model.n_tested + 1 > 2:
            # One level may be all that differs, and its tail is then charged for the choice among the levels.
            floor = tails.normal_deviate(np.array([-math.log(math.comb(n_units, sizes.min()))]))
            n_arrangements = math.exp(min(-tails.log_chi2_tail(floor**2, model.n_tested)[0], 700))
    return n_units, n_arrangements


def default_correction(model: Model) -> tails.Correction:
    """Return the family-wise error rate, unless the design has too few arrangements for that to find anything."""
    return "fdr_bh" if _size(model)[1] <= _FEW_ARRANGEMENTS else "bonferroni"


def is_small(model: Model, n_tests: int) -> bool:
    """Say whether a design has too few arrangements for the tails of single tests to be of use."""
    n_units, n_arrangements = _size(model)
    return n_units <= _SMALL or n_arrangements < _HEADROOM * n_tests / tails.ALPHA


def _resolution(permutations: Permutations, n_tests: int, *, warn: bool = True) -> dict[str, object]:
    """Describe permutations, and warn if no p-value from them survives correction for ``n_tests``."""
    if warn and permutations.smallest_p * n_tests >= tails.ALPHA:
        logger.warning(
            "The smallest p-value that %d arrangements of the samples can reach is %.3g, so no family-wise padj can be "
            "below %g. %s",
            len(permutations),
            permutations.smallest_p,
            tails.ALPHA,
            "This design has no more." if permutations.complete else "Raise n_perms, if the design has more.",
        )
    return {"n_arrangements": len(permutations), "smallest_p": permutations.smallest_p}


def choose_engine(model: Model, request: Request) -> tuple[Analytic, dict[str, object]]:
    """Return the way to a design's null distribution, and what to record of it with the result."""
    statistic, n_tests, calibrated, correction, n_perms, seed, some_probes = request
    if statistic == "linear" and not (calibrated and (n_perms or is_small(model, n_tests))):
        return Analytic(model, calibrated), {"null": "calibrated tails" if calibrated else "published"}
    refits = statistic == "linear" or len(model.subjects) > 0 or model.columns.shape[1] <= _SMALL
    permutations = Permutations(model, n_perms or DEFAULT_PERMUTATIONS, seed)
    if statistic == "region":
        # Such a statistic is studentised over its region, and needs no other allowance for unequal variances.
        return Resampling(model, calibrated, permutations, refits), _resolution(permutations, n_tests)
    if not calibrated:
        return Resampling(model, calibrated, permutations, refits), {"null": "published"}
    permutations = replace(permutations, mirror=mirror_within(model), strata=None if refits else Strata.of(model))
    sds = relative_sds(model, some_probes())
    resolution = _resolution(permutations, 1, warn=correction == "bonferroni")
    record = {"null": "permutations", "spread_ratio": sds.max() / sds.min(), **resolution}
    return Resampling(model._replace(relative_sds=sds), calibrated, permutations, refits), record
