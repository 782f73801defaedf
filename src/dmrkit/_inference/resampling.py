"""Every probe's studentised statistic in every permutation, from which a caller's null distribution is made."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dmrkit._inference.analytic import SMALL, Prior
from dmrkit._inference.permutations import Null, Permutations, identity
from dmrkit._kernels import permuted
from dmrkit._kernels.basis import DF, Basis, Model, complete_basis
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import reduced_residuals


class Strengths(NamedTuple):
    """Observed statistics on the scale of |z|, and those of the permuted genomes."""

    observed: Floats
    null: Null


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
    spread: Floats | None


def refits(model: Model) -> bool:
    """Say whether each permutation of a study is fitted in full."""
    return len(model.subjects) > 0 or model.columns.shape[1] <= SMALL


@dataclass(frozen=True)
class Deviates:
    """The permutations of a design with one tested term.

    A small or paired study has its residuals permuted and refitted. Any other has the residual of the tested term
    permuted instead (Winkler et al. 2014, doi 10.1016/j.neuroimage.2014.01.060). That gives the same estimates, and
    takes three matrix products whatever the number of covariates.
    """

    model: Model
    permutations: Permutations

    @cached_property
    def basis(self) -> Basis:
        """The model on all samples."""
        return complete_basis(self.model)

    def each_term(self) -> list["Deviates"]:
        """Split a joint test into its orthogonal terms, each adjusted for the others and permuted alike."""
        model, k = self.model, self.model.n_tested
        terms = self.basis.q[-k:] / model.root_weights
        columns = [np.vstack([model.columns[:-k], np.roll(terms, -1 - j, axis=0)]) for j in range(k)]
        return [Deviates(model._replace(columns=part, n_tested=1), self.permutations) for part in columns]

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
        x, spread = self.permutations.permuted_term(self.basis.q[-1], self.model.spreads, runs, orders)
        if not refits(self.model):
            x -= nuisance.T @ (nuisance @ x)
            size = np.linalg.norm(x, axis=0)
            # An order that the covariates explain tests nothing.
            size[size < 1e-6] = np.inf
            x /= size
        square = x**2 / np.maximum(1 - (nuisance**2).sum(axis=0)[:, None] - x**2, 1e-9)
        return Regressors(
            runs,
            orders,
            x * spread,
            square * spread**2,
            square * x * spread,
            (square * x**2).sum(axis=0),
            spread**2 if np.ptp(self.model.spreads) else None,
        )

    @cached_property
    def _batches(self) -> list[Regressors]:
        return [self._regressors(*batch) for batch in self.permutations]

    def draws(self, residuals: Floats, prior: Prior | None = None) -> Iterator["Draws"]:
        """Yield the observed order, which has no ``runs``, and then each batch of permutations."""
        levelled = residuals / self.model.spreads
        squares = levelled**2
        observed = self._regressors(np.zeros(1, np.int64), identity(residuals.shape[1]))
        for batch in (observed._replace(runs=observed.runs[:0]), *self._batches):
            yield Draws(self, batch, levelled, squares, prior)

    def tally(self, residuals: Floats, statistic: Callable[["Draws"], Floats], prior: Prior | None = None) -> Strengths:
        """Take a statistic, as tests x draws, of the observed order and of all permutations."""
        null, draws = Null.empty(self.permutations), self.draws(residuals, prior)
        observed = statistic(next(draws))[:, 0]
        for batch in draws:
            null.add(statistic(batch), batch.runs)
        return Strengths(np.maximum(observed, 0.0), null)


@dataclass(frozen=True)
class Draws:
    """Probes x draws under one batch of permutations. Each quantity is computed when it is asked for."""

    source: Deviates
    batch: Regressors
    levelled: Floats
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
        return self.levelled @ self.batch.linear

    @property
    def slope(self) -> Floats:
        """The estimate, at the observed design's precision."""
        return self.fitted / self.source.basis.r[0, 0]

    @cached_property
    def z(self) -> Floats:
        """The weaker of the pooled and the robust t, as a normal deviate."""
        model, batch = self.source.model, self.batch
        if refits(model):
            scores = self.levelled * (model.spreads / model.root_weights)
            prior = self.prior or Prior.flat(len(scores))
            return np.copysign(permuted.strengths(model, scores, batch.orders, *prior, not len(self.runs)), self.fitted)
        total = self.squares.sum(axis=1, keepdims=True) if batch.spread is None else self.squares @ batch.spread
        weighted = self.squares @ batch.square
        skewed, df = self.levelled @ batch.cube, float(self.source.basis.counts[DF])
        permuted.studentise(self.fitted, total, weighted, skewed, batch.quartic, df)
        return weighted
