"""What a user should know of a calibration: how much it reduced the statistics, and which samples look mislabelled.

Nothing here changes a p-value.
"""

from dataclasses import replace

import numpy as np

from dmrkit._inference.directions import rarest_first
from dmrkit._inference.engine import Engine
from dmrkit._inference.linear import fit_with_residuals
from dmrkit._inference.scores import Scores
from dmrkit._inference.variance_ratios import VariancePenalty
from dmrkit._kernels import status
from dmrkit._kernels.basis import Model, complete_basis
from dmrkit._kernels.jit import Bools, Floats, Ints

# Both look at this many probes: those with the strongest effects. A median over fewer could be one genetic variant's.
_N_STRONGEST = 11
# A mislabelled sample lies at least this many times as far from its fit as a typical one. That is 6 SDs.
_OUTLYING = 9
# A study of a few regions has no strongest probes that are independent of each other.
_FEWEST_PROBES = 200
# Samples that carry more of a comparison than this are a subgroup, as two of a level of five are.
_LARGEST_SHARE = 0.3
_LEAST_FREEDOM = 1e-6


def _strongest(strength: Floats) -> Ints:
    return np.argsort(strength)[-_N_STRONGEST:]


def reduction(engine: Engine, probes: Floats) -> float:
    """Return the factor by which unequal variances (section 4) divide the z of the strongest of the probes of S."""
    scores = Scores.of(engine, probes)
    observed = engine.batches[0]
    equal_variances = observed._replace(genome_ratio=np.ones(len(observed.genome_ratio)))
    unreduced = replace(engine, batches=[equal_variances], penalty=VariancePenalty.none())

    before = np.abs(replace(scores, engine=unreduced).observed.z[:, 0])
    after = np.abs(scores.observed.z[:, 0])
    if not before.any():
        return 1.0
    strongest = _strongest(before)
    return float(before[strongest].sum() / after[strongest].sum())


def mislabelled(model: Model, probes: Floats) -> Bools:
    """Say which samples have, at the strongest of the probes of S, the methylation of the variable's other end."""
    fit, residuals = fit_with_residuals(model, probes)
    residuals = residuals[fit.status == status.OK]
    suspect = np.zeros(probes.shape[1], bool)
    if len(residuals) < _FEWEST_PROBES:
        return suspect

    basis = complete_basis(model).q
    freedom = (1 - (basis**2).sum(axis=0)).clip(_LEAST_FREEDOM)
    directions = rarest_first(basis[-model.n_tested :])
    effects = residuals @ directions.T
    errors = np.where(residuals == 0, 0.0, residuals - effects @ directions)

    # A mislabelled sample would inflate an SD at just the probes that show it, so take a moderated median instead.
    scatter = np.median(np.abs(errors), axis=1)
    scatter += np.median(scatter) + _LEAST_FREEDOM

    for direction, effect in zip(directions, effects.T, strict=True):
        # A residual over the effect is how far along the direction a sample would have to move to fit.
        strongest = _strongest(np.abs(effect) / scatter)
        move = np.median(errors[strongest] / effect[strongest, None], axis=0)

        # Most probes have to put it over halfway to the other end. The division leaves it out of its own fit.
        over_halfway = -np.sign(direction) * move / freedom > np.ptp(direction) / 2
        if np.sum(direction[over_halfway] ** 2) > _LARGEST_SHARE:
            continue

        # The other samples have to fit far better, once these no longer pull at their fit.
        others = ~over_halfway
        misfit = np.abs(move - np.linalg.lstsq(basis.T[others], move[others])[0] @ basis)
        outlying = misfit > _OUTLYING * np.median(misfit[others])

        # Each has to add more to the scatter than they all do. Among many tumours, some just lack a change.
        dominant = misfit > np.linalg.norm(misfit[others])
        suspect |= over_halfway & outlying & dominant
    return suspect
