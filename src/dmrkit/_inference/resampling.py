"""The resampling engine: every probe's z-score in every permutation, and p-values from the best of each."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import ClassVar, NamedTuple, Self

import numpy as np

from dmrkit._core.tables import PValues
from dmrkit._inference import tails
from dmrkit._inference.analytic import Analytic, Evidence
from dmrkit._inference.linear import Prior
from dmrkit._inference.permutations import Null, Permutations, identity
from dmrkit._inference.tails import Correction
from dmrkit._kernels import permuted
from dmrkit._kernels.basis import DF, Basis, complete_basis
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import reduced_residuals
from dmrkit._kernels.spans import Spans


class Strengths(NamedTuple):
    """Observed statistics on the scale of |z|, and those of the permuted genomes."""

    observed: Floats
    null: Null


class Regions(NamedTuple):
    """The spans of probes that a search found, their strengths, and those of the permuted genomes."""

    first: Ints
    last: Ints
    strength: Floats
    null: Null

    def shifted(self, start: int) -> Self:
        """Count the probes of a chunk from its ``start`` in the genome."""
        return self._replace(first=self.first + start, last=self.last + start)


class Regressors(NamedTuple):
    """A batch of permutations of the tested term, as samples x draws: what residuals are multiplied by."""

    runs: Ints
    orders: Ints
    linear: Floats
    """The term itself, at length 1."""
    square: Floats
    cube: Floats
    """With ``square``, gives the HC2 variance around the fit."""
    quartic: Floats
    sds: Floats | None


@dataclass(frozen=True)
class Resampling(Analytic):
    """Tests by permuting the whole genome.

    Either the probes' residuals are permuted and refitted (Freedman and Lane), or the residual of the tested term is
    permuted instead (Winkler et al. 2014, doi 10.1016/j.neuroimage.2014.01.060). That gives the same estimates, and
    takes three matrix products whatever the number of covariates.
    """

    permutes: ClassVar[bool] = True
    permutations: Permutations
    refits: bool

    @cached_property
    def basis(self) -> Basis:
        """The model on all samples."""
        return complete_basis(self.model)

    def each_term(self) -> list[Self]:
        """Split a joint test into its orthogonal terms, each adjusted for the others and permuted alike."""
        model, k = self.model, self.model.n_tested
        terms = self.basis.q[-k:] / model.root_weights
        columns = [np.vstack([model.columns[:-k], np.roll(terms, -1 - j, axis=0)]) for j in range(k)]
        return [replace(self, model=model._replace(columns=part, n_tested=1)) for part in columns]

    def residuals(self, values: Floats) -> Floats:
        """Return probes x samples given the covariates. A missing value is 0, and the others make up for its slope."""
        residuals = reduced_residuals(self.model, values)
        missing = np.isnan(residuals)
        if missing.any():
            residuals[missing] = 0.0
            residuals /= 1 - missing.mean(axis=1, keepdims=True).clip(max=0.999)
        return residuals

    def _regressors(self, runs: Ints, orders: Ints) -> Regressors:
        nuisance = self.basis.q[:-1]
        x, sds = self.permutations.permuted_term(self.basis.q[-1], self.model.relative_sds, runs, orders)
        if not self.refits:
            x -= nuisance.T @ (nuisance @ x)
            size = np.linalg.norm(x, axis=0)
            # An order that the covariates explain tests nothing.
            size[size < 1e-6] = np.inf
            x /= size
        square = x**2 / np.maximum(1 - (nuisance**2).sum(axis=0)[:, None] - x**2, 1e-9)
        return Regressors(
            runs,
            orders,
            x * sds,
            square * sds**2,
            square * x * sds,
            (square * x**2).sum(axis=0),
            sds**2 if np.ptp(self.model.relative_sds) else None,
        )

    @cached_property
    def _batches(self) -> list[Regressors]:
        return [self._regressors(*batch) for batch in self.permutations]

    def draws(self, residuals: Floats, prior: Prior | None = None) -> Iterator["Draws"]:
        """Yield the observed order, which has no ``runs``, and then each batch of permutations."""
        standardised = residuals / self.model.relative_sds
        squares = standardised**2
        observed = self._regressors(np.zeros(1, np.int64), identity(residuals.shape[1]))
        for batch in (observed._replace(runs=observed.runs[:0]), *self._batches):
            yield Draws(self, batch, standardised, squares, prior)

    def tally(self, residuals: Floats, statistic: Callable[["Draws"], Floats], prior: Prior | None = None) -> Strengths:
        """Take a statistic, as tests x draws, of the observed order and of all permutations."""
        null, draws = Null.empty(self.permutations), self.draws(residuals, prior)
        observed = statistic(next(draws))[:, 0]
        for batch in draws:
            null.add(statistic(batch), batch.runs)
        return Strengths(np.maximum(observed, 0.0), null)

    def search(self, residuals: Floats, find: Callable[["Draws"], tuple[Spans, Floats]]) -> Regions:
        """Look for regions in the observed order and in all permutations. ``find`` gives each a strength like |z|."""
        null, draws = Null.empty(self.permutations), self.draws(residuals)
        found, strength = find(next(draws))
        for batch in draws:
            spans, strengths = find(batch)
            null.add(strengths[None], batch.runs[spans.draw])
        return Regions(found.first, found.last, strength, null)

    def permute(
        self, evidence: Evidence, scores: Iterable[Floats], prior: Prior | None = None, n_fitted: int = 0
    ) -> Evidence:
        """Add each linear test's statistic and those of its permutations: the weakest among ``scores``.

        The first ``n_fitted`` depend on the tested terms, so they cannot be permuted, and only weaken the observed one.
        """
        tested = ~np.isnan(evidence.log_p)
        every, prior = [matrix[tested] for matrix in scores], (prior or Prior.flat(len(tested))).of(tested)

        def weakest(matrices: list[Floats], orders: Ints, observed: bool) -> Floats:
            return reduce(
                np.minimum, (permuted.strengths(self.model, one, orders, *prior, observed) for one in matrices)
            )

        null, strength = Null.empty(self.permutations), np.full(len(tested), np.nan)
        strength[tested] = weakest(every, identity(self.model.columns.shape[1]), True)[:, 0]
        for runs, orders in self.permutations:
            null.add(weakest(every[n_fitted:], orders, False), runs)
        return evidence._replace(strength=strength, null=null)

    def p_values(self, evidence: Evidence, n_tests: int, correction: Correction) -> PValues:
        """Return p-values from all permuted statistics together, and family-wise ones from the best of each run."""
        assert evidence.strength is not None
        assert evidence.null is not None
        (log_p, familywise), tested = np.full((2, len(evidence.log_p)), np.nan), ~np.isnan(evidence.log_p)
        in_all, in_others = evidence.null.pooled(strength := evidence.strength[tested], max(n_tests, 1))
        log_p[tested] = np.log(in_all)
        if self.calibrated:
            # Real hits recur in the observed arrangement, which in a small study is much of the null distribution.
            # The others alone cannot show how rare a statistic beyond them is, so the normal tail has to agree.
            apart = np.maximum(np.log(in_others), tails.log_chi2_tail(strength**2, 1))
            log_p[tested] = np.minimum(log_p[tested], apart)
        familywise[tested] = evidence.null.familywise(strength)
        return tails.corrected(log_p, correction, n_tests, familywise)

    def conclude_search(self, observed: Floats, null: Null, n_tests: int, correction: Correction) -> PValues:
        """Return the :meth:`p_values` of regions. The observed genome is one of the runs, and reaches them all.

        Beyond the strongest of the random permutations a calibrated ``pvalue`` falls as a normal tail does. That ranks
        the hits, and changes no ``padj``.
        """
        null.best[0], strongest, zeros = np.inf, null.best[1:].max(initial=0.0), np.zeros(len(observed))
        p_values = self.p_values(Evidence(zeros, zeros, observed, null), n_tests, correction)
        if (
            self.calibrated
            and len(self.permutations) > self.permutations.n_perms
            and (beyond := observed > strongest).any()
        ):
            fall = tails.log_chi2_tail(observed[beyond] ** 2, 1) - tails.log_chi2_tail(np.array([strongest**2]), 1)
            p_values.log_p[beyond] = p_values.log_p[beyond].max() + fall
        return p_values


@dataclass(frozen=True)
class Draws:
    """Probes x draws under one batch of permutations. Each quantity is computed when it is asked for."""

    source: Resampling
    batch: Regressors
    standardised: Floats
    squares: Floats
    prior: Prior | None
    """Moderates the variances of a study that is refitted; in a larger one it has no weight to speak of."""

    @property
    def runs(self) -> Ints:
        """The numbers of the permutations."""
        return self.batch.runs

    @cached_property
    def fitted(self) -> Floats:
        """The signed root of the sum of squares that the tested term explains."""
        return self.standardised @ self.batch.linear

    @property
    def slope(self) -> Floats:
        """The estimate, at the observed design's precision."""
        return self.fitted / self.source.basis.r[0, 0]

    @cached_property
    def z(self) -> Floats:
        """The weaker of the pooled and the robust t, as a normal deviate."""
        model, batch = self.source.model, self.batch
        if self.source.refits:
            scores = self.standardised * (model.relative_sds / model.root_weights)
            prior = self.prior or Prior.flat(len(scores))
            return np.copysign(permuted.strengths(model, scores, batch.orders, *prior, not len(self.runs)), self.fitted)
        total = self.squares.sum(axis=1, keepdims=True) if batch.sds is None else self.squares @ batch.sds
        weighted = self.squares @ batch.square
        skewed, df = self.standardised @ batch.cube, float(self.source.basis.counts[DF])
        permuted.studentise(self.fitted, total, weighted, skewed, batch.quartic, df)
        return weighted
