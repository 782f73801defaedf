"""From per-sample scores to p-values and intervals: the part that all methods share.

A score is any number per sample whose association with the design is the test: a probe's M-values, a weighted sum
over a region, or the derivative of a block's likelihood.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from dmrkit._inference import tails
from dmrkit._inference.permutations import Null, Permutations, count_arrangements, identity
from dmrkit._kernels import permuted
from dmrkit._kernels.basis import Model, complete_basis
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import LinearFit, fit_scores
from dmrkit._kernels.runs import row_classes

DEFAULT_PERMUTATIONS = 999
# Up to this many samples or subjects, permuting the genome is cheap and no approximation is called for.
SMALL = 30
# A saddlepoint tail is used only if it can go this far below the Bonferroni threshold.
_HEADROOM = 100
# A robust variance this many standard errors above the pooled one is evidence that the variances are unequal.
_UNEQUAL = 3.0


class Prior(NamedTuple):
    """A scaled inverse chi-squared prior on each score's residual variance."""

    df: Floats
    variance: Floats

    @classmethod
    def flat(cls, n_scores: int) -> Self:
        """Return the prior that leaves variances as they are."""
        return cls(np.zeros(n_scores), np.zeros(n_scores))

    def of(self, scores: slice | Ints) -> Self:
        """Return the prior of some scores."""
        return type(self)(self.df[scores], self.variance[scores])

    def shrink(self, variance: Floats, df: Floats) -> Floats:
        """Return the posterior variance."""
        return (df * variance + self.df * self.variance) / (df + self.df)


class Evidence(NamedTuple):
    """What one chunk of scores says. In a small study ``strength`` and ``null`` replace ``log_p`` at the end."""

    log_p: Floats
    margin: Floats
    """Half the width of the 95% interval of the last tested term."""
    strength: Floats | None = None
    null: Null | None = None


class Verdict(NamedTuple):
    """Final results, one per test."""

    log_p: Floats
    padj: Floats
    margin: Floats


def least_squares(
    model: Model, scores: Floats, companions: Floats | None = None, *, robust: bool = False, saddlepoint: bool = False
) -> LinearFit:
    """Fit the model to each row of ``scores`` on its observed samples."""
    n = len(scores)
    estimate, companion = np.full((2, n, model.n_tested), np.nan)
    unit_error, ss_tested, ss_residual, df, robust_variance, robust_df, log_permutation = np.full((7, n), np.nan)
    fit = LinearFit(
        estimate,
        companion,
        unit_error,
        ss_tested,
        ss_residual,
        df,
        robust_variance,
        robust_df,
        log_permutation,
        np.zeros(n, np.int8),
    )
    fit_scores(model, scores, scores[:0] if companions is None else companions, robust, saddlepoint, fit)
    return fit


def fitted_slopes(model: Model, scores: Floats) -> Floats:
    """Return the estimates of :func:`least_squares` alone, by one product where no value is missing."""
    basis = complete_basis(model)
    slopes = scores @ np.linalg.solve(basis.r, basis.q[-model.n_tested :] * model.root_weights).T
    gappy = np.isnan(slopes[:, 0]) | (0 < model.correlation < 1)
    slopes[gappy] = least_squares(model, scores[gappy]).estimate
    return slopes


def standard_error(fit: LinearFit) -> Floats:
    """Return the least-squares standard error of the last tested term."""
    return fit.unit_error * np.sqrt(fit.ss_residual / np.maximum(fit.df, 1))


def statistic(fit: LinearFit, prior: Prior | None = None) -> Floats:
    """Return t for one tested term and F for several, with the pooled variance."""
    k = fit.estimate.shape[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        f = fit.ss_tested / k / (prior or Prior.flat(len(fit.df))).shrink(fit.ss_residual / fit.df, fit.df)
    return np.copysign(np.sqrt(f), fit.estimate[:, 0]) if k == 1 else f


def is_small(model: Model, n_tests: int) -> bool:
    """Say whether a design has too few arrangements for the tails of single tests to be of use."""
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
    return n_units <= SMALL or n_arrangements < _HEADROOM * n_tests / tails.ALPHA


@dataclass(frozen=True)
class Inference:
    """How scores are tested: as published, by calibrated tails, or by permuting the whole genome."""

    model: Model
    calibrated: bool
    permutations: Permutations | None = None

    def fit(self, scores: Floats, companions: Floats | None = None) -> LinearFit:
        """Fit the scores, with all that :meth:`weigh` needs."""
        saddlepoint = self.calibrated and self.permutations is None
        return least_squares(self.model, scores, companions, robust=self.calibrated, saddlepoint=saddlepoint)

    def weigh(self, fit: LinearFit, prior: Prior | None = None, *, unequal: bool = True) -> Evidence:
        """Return the pooled test or, if calibrated, the weaker of that and one that allows unequal variances.

        That second test is the permutation tail where the fit has one, and else the robust t. A permutation
        mixes the groups' variances, so where they are plainly ``unequal``, the robust t has to agree with it.
        """
        prior, k = prior or Prior.flat(len(fit.df)), self.model.n_tested
        with np.errstate(divide="ignore", invalid="ignore"):
            variance, df = prior.shrink(fit.ss_residual / fit.df, fit.df), fit.df + prior.df
            log_p = tails.log_f_tail(fit.ss_tested / k / variance, k, df)
            margin = tails.t_critical(df) * np.sqrt(variance)
            if self.calibrated:
                # The prior knows a probe's overall variance, and nothing of how it differs between the groups.
                ratio = np.where(fit.ss_residual > 0, fit.robust_variance * fit.df / fit.ss_residual, 1.0)
                spread = np.maximum(1 / fit.robust_df - 1 / fit.df, 0)
                variance, df = variance * ratio, 1 / (spread + 1 / df)
                guarded = tails.log_f_tail(fit.ss_tested / variance, 1, df)
                needed = unequal & (ratio - 1 > _UNEQUAL * np.sqrt(2 * spread))
                guarded = np.where(needed | np.isnan(fit.log_permutation), guarded, -np.inf)
                guarded = np.fmax(guarded, fit.log_permutation)
                if k > 1:
                    # The direction was chosen to fit best, which a chi-squared on k degrees of freedom pays for.
                    guarded = tails.log_chi2_tail(tails.normal_deviate(guarded) ** 2, k)
                log_p = np.maximum(log_p, guarded)
                margin = np.maximum(margin, tails.t_critical(np.round(df, 2)) * np.sqrt(variance))
        return Evidence(log_p, margin * fit.unit_error)

    def permute(
        self, evidence: Evidence, scores: list[Floats], prior: Prior | None = None, n_fitted: int = 0
    ) -> Evidence:
        """In a small study, add each test's statistic and those of its permutations: the weakest among ``scores``.

        The first ``n_fitted`` depend on the tested terms, so they cannot be permuted, and only weaken the observed one.
        """
        if self.permutations is None:
            return evidence
        tested = ~np.isnan(evidence.log_p)
        scores = [matrix[tested] for matrix in scores]
        df, variance = (part[tested] for part in prior or Prior.flat(len(tested)))

        def weakest(orders: Ints, observed: bool = False) -> Floats:
            each = [
                permuted.strengths(self.model, matrix, orders, df, variance, observed)
                for matrix in scores[0 if observed else n_fitted :]
            ]
            return reduce(np.minimum, each)

        null, strength = Null.empty(self.permutations), np.full(len(tested), np.nan)
        strength[tested] = weakest(identity(self.model.columns.shape[1]), observed=True)[:, 0]
        for runs, orders in self.permutations:
            null.add(weakest(orders), runs)
        return evidence._replace(strength=strength, null=null)


def conclude(evidence: Evidence, estimate: Floats, correction: tails.Correction, n_tests: int) -> Verdict:
    """Correct the whole genome's evidence for ``n_tests``. Each interval excludes zero just when p is below 0.05."""
    log_p, tested = evidence.log_p.copy(), ~np.isnan(evidence.log_p)
    if evidence.null is not None and evidence.strength is not None:
        log_p[tested] = np.log(evidence.null.pooled(evidence.strength[tested], n_tests))
    padj = tails.adjust(log_p, correction, n_tests)
    if evidence.null is not None and evidence.strength is not None and correction == "bonferroni":
        padj[tested] = evidence.null.familywise(evidence.strength[tested])

    margin, size = np.where(tested, evidence.margin, np.nan), np.abs(estimate[:, -1])
    at_odds = tested & ((margin < size) != (log_p < np.log(tails.ALPHA)))
    with np.errstate(divide="ignore"):
        margin[at_odds] = size[at_odds] * tails.Z_CRITICAL / tails.normal_deviate(log_p[at_odds])
    return Verdict(log_p, padj, margin)
