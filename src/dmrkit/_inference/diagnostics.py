"""What a user should know of a calibration: how much it reduced the statistics, and which samples look mislabelled.

Nothing here changes a p-value.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from dmrkit._inference import tails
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
# It lies at least this share of the way to the other end. A normal tissue with some tumour in it does not.
_LEAST_MOVE = 0.75
# With the other label, its residual variance is at most this many times that of the samples there.
_MOST_MISFIT = 2
# A study of a few regions has no strongest probes that are independent of each other.
_FEWEST_PROBES = 200
# Samples that carry more of a comparison than this are a subgroup, as two of a level of five are.
_LARGEST_SHARE = 0.3
# A swap makes two samples wrong. Where more are, the study is large, and they hardly sway the choice of probes.
_N_LEFT_OUT = 2
# This share of the typical residual sum of squares is added to each probe's.
_PRIOR_SHARE = 0.25
# A probe with a p-value below this is clearly changed: chance gives one such in S.
_CHANGED_P = 0.001
# No sample is named unless at most this share of the permutations has probes as strong.
_CHANCE_LEVEL = 0.02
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


def _stands_out(engine: Engine, probes: Floats) -> bool:
    """Say whether the strongest probes are beyond chance. Random labels can nearly match a sex or a tissue too."""
    strengths = []
    for draws in Scores.of(engine, probes).draws():
        strengths += list(np.sort(np.abs(draws.z), axis=0)[-_N_STRONGEST])
    n_repeats = engine.resolution.n_repeats
    n_reaching = np.sum(np.array(strengths[1:]) >= strengths[0])
    return bool((n_reaching + n_repeats) / (engine.n_perms + n_repeats) <= _CHANCE_LEVEL)


class _Fit(NamedTuple):
    """The fit of some probes along one direction, in which some samples have no say."""

    effect: Floats
    errors: Floats
    """Probes x samples."""
    influence: Floats
    """How much each sample's value adds to the effect."""
    freedom: Floats
    """One minus each sample's leverage. It is 0 for those that have no say."""

    @classmethod
    def of(cls, residuals: Floats, basis: Floats, direction: Floats, used: Bools) -> Self:
        """Fit probes x samples by an orthonormal ``basis``, whose span has the ``direction``."""
        inverse = np.linalg.pinv(basis.T * used[:, None])
        coefficients = residuals @ inverse.T
        leverage = np.einsum("ki,ki->i", basis, inverse)
        along = basis @ direction
        return cls(coefficients @ along, residuals - coefficients @ basis, along @ inverse, used * (1 - leverage))

    def strengths_without_each(self) -> Floats:
        """Return probes x samples of t^2, over its degrees of freedom, if that sample had no say either."""
        used = self.freedom > _LEAST_FREEDOM
        freedom = np.where(used, self.freedom, np.inf)
        ss = np.sum(self.errors[:, used] ** 2, axis=1, keepdims=True)

        # The formulas for deleting one observation. The typical sum of squares keeps chance agreement from counting.
        effect = self.effect[:, None] - self.errors * self.influence / freedom
        ss_left = ss - self.errors**2 / freedom + _PRIOR_SHARE * np.median(ss)
        return np.asarray(effect**2 / (ss_left * (self.influence @ self.influence + self.influence**2 / freedom)))


def _signature(residuals: Floats, basis: Floats, direction: Floats) -> tuple[Floats, Floats]:
    """Return the strongest probes' effects and errors, without the two samples that weaken those the most.

    With a mislabelled sample in it, a fit would favour the probes at which that sample happens to match its label.
    """
    used = np.ones(len(direction), bool)
    for _ in range(_N_LEFT_OUT):
        strengths = _Fit.of(residuals, basis, direction, used).strengths_without_each()
        of_strongest = np.partition(strengths, -_N_STRONGEST, axis=0)[-_N_STRONGEST]
        worst = np.argmax(np.where(used, of_strongest, -1))
        used[worst] = False
    fit = _Fit.of(residuals, basis, direction, used)

    # A t without the last sample is the t of this fit. The very strongest probes alone would favour those at which the
    # samples that were left out happen to be outliers, so every probe counts that is clearly changed.
    df = max(fit.freedom.sum(), 1.0)
    chosen = tails.log_f_tail(df * strengths[:, worst], 1, np.full(len(strengths), df)) < np.log(_CHANGED_P)
    chosen[_strongest(strengths[:, worst])] = True

    # A missing value has a residual of 0, and is no evidence against its sample.
    return fit.effect[chosen], np.where(residuals[chosen] == 0, 0.0, fit.errors[chosen])


def _at_the_other_end(residuals: Floats, basis: Floats, direction: Floats) -> Bools:
    """Say which samples lie at the wrong end of one direction."""
    # An error over the effect is how far along the direction a sample would have to move to fit.
    effect, errors = _signature(residuals, basis, direction)
    move = np.median(errors / effect[:, None], axis=0)

    # Most probes have to put it near the other end.
    moved = -np.sign(direction) * move > _LEAST_MOVE * np.ptp(direction)
    if np.sum(direction[moved] ** 2) > _LARGEST_SHARE:
        return np.zeros(len(direction), bool)

    # The other samples have to fit far better, once these no longer pull at their fit.
    others = ~moved
    misfit = np.abs(move - np.linalg.lstsq(basis.T[others], move[others])[0] @ basis)
    outlying = misfit > _OUTLYING * np.median(misfit[others])

    # Each has to add more to the scatter than they all do. Among many tumours, some just lack a change.
    dominant = misfit > np.linalg.norm(misfit[others])
    return np.asarray(moved & outlying & dominant)


def _fit_the_other_end(residuals: Floats, basis: Floats, direction: Floats, suspect: Bools) -> Bools:
    """Say which suspects are like the samples at the other end, at all probes. A tumour has changes of its own."""
    fit = _Fit.of(residuals, basis, direction, ~suspect)
    fitting = np.zeros(len(suspect), bool)
    for sample in np.flatnonzero(suspect):
        peers = (direction * direction[sample] < 0) & (fit.freedom > _LEAST_FREEDOM)
        if peers.any():
            relabelled = fit.errors[:, sample] - fit.effect * (np.median(direction[peers]) - direction[sample])
            peers_variance = np.mean(fit.errors[:, peers] ** 2 / fit.freedom[peers])
            fitting[sample] = np.mean(relabelled[residuals[:, sample] != 0] ** 2) < _MOST_MISFIT * peers_variance
    return fitting


def mislabelled(engine: Engine, model: Model, probes: Floats) -> Bools:
    """Say which samples have, at the strongest of the probes of S, the methylation of the variable's other end.

    ``model`` is the design without the engine's sample weights. A joint test has no one other end, and names nobody.
    """
    nobody = np.zeros(probes.shape[1], bool)
    fit, residuals = fit_with_residuals(model, probes)
    residuals = residuals[fit.status == status.OK]
    if model.n_tested > 1 or len(residuals) < _FEWEST_PROBES:
        return nobody

    basis = complete_basis(model).q
    with np.errstate(divide="ignore", invalid="ignore"):
        moved = _at_the_other_end(residuals, basis, basis[-1])
    if not moved.any() or not _stands_out(engine, probes):
        return nobody
    return _fit_the_other_end(residuals, basis, basis[-1], moved)
