"""Every score's moderated t as a normal deviate z, in the observed design and in its permutations.

That is section 5 of docs/formulas.md. :class:`Scores` has what does not depend on the draw, and :class:`Draws` the
rest.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from dmrkit._inference import tails
from dmrkit._inference.directions import SCORE_STEP
from dmrkit._inference.engine import Engine
from dmrkit._inference.linear import Prior, fit_with_residuals
from dmrkit._inference.null import Null
from dmrkit._kernels import permuted, status
from dmrkit._kernels.hypothesis_weights import weight_below, weighted_z
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.permuted import DrawBatch, Singles, UnitScores
from dmrkit._kernels.spans import Spans
from dmrkit._tuning import engine as tuning


class Statistics(NamedTuple):
    """Observed statistics on the scale of |z|, and those of the permuted genomes."""

    observed: Floats
    null: Null


class Regions(NamedTuple):
    """The spans of probes that a search found, their statistics, and those of the permuted genomes."""

    first: Ints
    last: Ints
    statistic: Floats
    null: Null

    def shifted(self, start: int) -> Self:
        """Count the probes of a chunk from its ``start`` in the genome."""
        return self._replace(first=self.first + start, last=self.last + start)


@dataclass(frozen=True)
class Scores:
    """Some scores, ready to be tested against any draw."""

    engine: Engine
    fit: LinearFit
    """The weighted fit of the observed design."""
    residuals: Floats
    """Scores x samples, given the covariates; zero where a value is missing or there is no test."""
    units: UnitScores
    """The same residuals at length 1, as the kernels take them."""

    @classmethod
    def of(cls, engine: Engine, values: Floats, prior: Prior | None = None, betas: Floats | None = None) -> Self:
        """Fit scores x samples (section 2). Without a ``prior`` of their own, they get the engine's."""
        if prior is None:
            prior = engine.prior
        fit, residuals = fit_with_residuals(engine.model, values, betas, sandwich=not engine.rests_on_one_sample)
        tested = fit.status == status.OK

        # T_j. An infinite one gives a score that cannot be tested a z of 0 in every draw.
        total_ss = np.where(tested, fit.ss_tested + fit.ss_residual, np.inf)
        lost_df = np.where(tested, engine.df - fit.df, 0.0)
        vectors, missing_factor = permuted.unit_vectors(
            residuals, total_ss, engine.layout.order, lost_df, engine.sample_df
        )
        units = UnitScores(
            vectors=vectors,
            df=fit.df.clip(1),
            prior_df=np.full(len(values), prior.df),
            prior_ss_ratio=prior.df * prior.variance / total_ss,
            missing_factor=missing_factor,
        )
        return cls(engine, fit, residuals, units)

    @property
    def observed(self) -> "Draws":
        """Draw 0: the design as it is."""
        # Not cached: a Draws refers to its Scores, and that cycle would hold on to a chunk's memory.
        return Draws(self, self.engine.batches[0], perms=np.empty(0, np.int64))

    def permuted(self) -> Iterator["Draws"]:
        """Yield each batch of permutations."""
        first = 0
        for batch in self.engine.batches[1:]:
            last = first + len(batch.terms)
            yield Draws(self, batch, perms=np.arange(first, last))
            first = last

    def draws(self) -> Iterator["Draws"]:
        """Yield the observed design, and then the permutations."""
        yield self.observed
        yield from self.permuted()

    def test_each(self) -> Statistics:
        """Return each score's observed |z|, NaN where there is no test, and count all permuted ones for section 6."""
        (statistics,) = self.test_with_weights(np.ones((1, len(self.residuals))))
        return statistics

    def test_with_weights(self, weights: Floats) -> list[Statistics]:
        """Do as :meth:`test_each` for each row of hypothesis ``weights``, with the weighted z of section 6."""
        tested = self.fit.status == status.OK
        nulls = [self.engine.empty_null(self.engine.model.n_tested) for _ in weights]
        for draws in self.permuted():
            z = draws.z if tested.all() else draws.z[tested]
            for null, own in zip(nulls, weights, strict=True):
                null.add(weighted_z(z, own[tested]), draws.perms)
                draws.count_small(null, own)

        observed = self.observed
        statistics = []
        for null, own in zip(nulls, weights, strict=True):
            observed.count_small(null, own)
            statistics.append(Statistics(np.where(tested, weighted_z(observed.z, own)[:, 0], np.nan), null))
        return statistics

    def tally(
        self, statistic: Callable[["Draws"], Floats], linked: Bools | None = None, least: float = -np.inf
    ) -> Statistics:
        """Do as :meth:`test_each` for any ``statistic`` of tests x draws. See :meth:`Null.add` for the options."""
        null = self.engine.empty_null()
        for draws in self.permuted():
            null.add(statistic(draws), draws.perms, linked, least)
        return Statistics(statistic(self.observed)[:, 0], null)

    def search(self, find: Callable[["Draws"], tuple[Spans, Floats]]) -> Regions:
        """Look for regions in the observed design and in all permutations. ``find`` gives each a statistic like |z|."""
        null = self.engine.empty_null()
        for draws in self.permuted():
            spans, statistics = find(draws)
            null.add(statistics[None], draws.perms[spans.draw])
        spans, statistics = find(self.observed)
        return Regions(spans.first, spans.last, statistics, null)

    @property
    def total_ss(self) -> Floats:
        """T_j: the residual sum of squares given the covariates; NaN where there is no test."""
        return self.fit.ss_tested + self.fit.ss_residual

    @property
    def deviate_df(self) -> Floats:
        """The factor d_j + d_0 - 1/2 in Wallace's formula for z^2, in which J tested terms add (J - 1) / 2."""
        return self.units.df + self.units.prior_df + (self.engine.model.n_tested / 2 - 1)

    @property
    def scaled(self) -> Floats:
        """The residuals, scaled so that their product with a draw is its z wherever that is small."""
        # For a small R^2, Wallace's formula is z^2 = (d_j + d_0 - 1/2) R^2 T_j / (T_j + d_0 s_0^2).
        with_prior = np.nan_to_num(self.total_ss, nan=1.0) * (1 + self.units.prior_ss_ratio)
        return np.asarray(self.residuals * np.sqrt(self.deviate_df / with_prior)[:, None])

    @property
    def margin(self) -> Floats:
        """Half the width of the 95% interval of a single tested term's weighted estimate (section 7)."""
        df = self.units.df + self.units.prior_df
        moderated_variance = (self.fit.ss_residual + self.units.prior_ss_ratio * self.total_ss) / df
        observed = self.observed
        variance_ratio = observed.batch.genome_ratio[-1] * observed.relative_ratios[:, -1]  # F_j0
        standard_error = self.fit.unit_error * np.sqrt(moderated_variance * variance_ratio)
        allowed_df = df / (1 + self.engine.penalty.allowance[-1] * df)
        return np.asarray(tails.rounded_t_critical(allowed_df) * standard_error)


@dataclass(frozen=True)
class Draws:
    """Scores x draws for one batch of draws. Each quantity is computed when it is asked for."""

    scores: Scores
    batch: DrawBatch
    perms: Ints
    """The numbers of the permutations, from 0. Empty for the observed design."""

    @property
    def is_observed(self) -> bool:
        """Whether this is draw 0."""
        return not len(self.perms)

    @cached_property
    def z(self) -> Floats:
        """The test statistic of section 5, with the effect's sign; for several terms, the root of a chi-squared."""
        parts = self.z_by_direction
        if parts.shape[2] == 1:
            return parts[:, :, 0]
        return np.sqrt(np.einsum("jbk,jbk->jb", parts, parts))

    @cached_property
    def z_by_direction(self) -> Floats:
        """Scores x draws x directions of the signed z that a joint test is the sum of. See :mod:`.directions`."""
        engine = self.scores.engine
        # For permutations, the kernel takes R^2 from the products as it goes, which saves a pass over them.
        exact_r2 = self.r2 if self.is_observed else np.empty((0, 1))
        allowance = np.full(engine.model.n_tested, engine.penalty.allowance if self.is_observed else 0.0)
        effective_size = self.batch.effective_size
        own_ratio_weights = effective_size / (effective_size + tuning.OWN_RATIO_PRIOR_SAMPLES)
        z = permuted.deviates(
            self.scores.units,
            self.batch,
            self._products,
            exact_r2,
            self.relative_ratios,
            allowance,
            own_ratio_weights,
            tails.outlier_check_z(),
            tuning.LEAST_INFORMATION,
        )
        if engine.normal_scores is not None:
            permuted.to_normal_scores(z, engine.normal_scores, SCORE_STEP)
        return z.reshape(len(z), len(self.batch.terms), engine.model.n_tested)

    def count_small(self, null: Null, weights: Floats) -> None:
        """Add up the ``weights`` of the scores whose z is small, from which ``null`` has the share of true nulls.

        If there are fewer weights than scores, only the first scores count.
        """
        counted = slice(len(weights))
        median_z = np.sqrt(tails.chi2_critical(0.5, self.scores.engine.model.n_tested))
        weights = np.where(self.scores.fit.status[counted] == status.OK, weights, 0.0)
        draws = 0 if self.is_observed else 1 + self.perms
        null.n_small[draws] += np.squeeze(weight_below(self.z[counted], weights, median_z))

    @property
    def fitted(self) -> Floats:
        """The root of the sum of squares that the tested term explains, sqrt(R^2 T_j), with the effect's sign."""
        explained_ss = np.abs(self.r2) * np.nan_to_num(self.scores.total_ss)[:, None]
        return np.copysign(np.sqrt(explained_ss), self.r2)

    @property
    def slope(self) -> Floats:
        """The estimate, as if each draw had the length of the observed term."""
        return self.fitted / self.scores.engine.basis.r[0, 0]

    def ratios_and_skewness(self) -> tuple[Floats, Floats]:
        """Return scores x columns of the variance ratios rho, and of the skewness gamma (section 4)."""
        return permuted.variance_ratios(self.scores.units, self.batch, self._products, self._r2_from_products)

    @cached_property
    def relative_ratios(self) -> Floats:
        """Scores x directions of F_jb / G_b: the variance ratio that each is given, over the genome's (section 4)."""
        if not self.is_observed:
            # A permutation has no real differences left.
            return np.ones((len(self.scores.residuals), self.scores.engine.model.n_tested))
        ratios, _ = self.ratios_and_skewness()
        return self.scores.engine.penalty.apply(ratios / self.batch.genome_ratio)

    @cached_property
    def _products(self) -> Singles:
        """c_jb = u_j . t_b, as scores x columns (section 3). This one product is most of the engine's work."""
        terms = self.batch.terms
        return self.scores.units.vectors @ terms.reshape(-1, terms.shape[2]).T

    @cached_property
    def _r2_from_products(self) -> Floats:
        """R^2_jb by the formula of section 3, with the sign of the effect."""
        return permuted.signed_r2(self.scores.units, self.batch, self._products, tuning.LEAST_INFORMATION)

    @cached_property
    def r2(self) -> Floats:
        """The same, but exact for the observed design, which has been fitted to each score's own samples."""
        rounded = self._r2_from_products
        if not self.is_observed:
            return rounded
        fit = self.scores.fit
        with np.errstate(invalid="ignore"):
            # The directions divide the exact R^2 as they do the rounded one.
            is_joint = self.scores.engine.model.n_tested > 1
            shares = rounded / np.abs(rounded).sum(axis=1, keepdims=True) if is_joint else np.sign(fit.estimate)
            return np.nan_to_num(shares * (fit.ss_tested / self.scores.total_ss)[:, None])
