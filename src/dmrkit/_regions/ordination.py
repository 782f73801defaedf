"""Redundancy analysis: how much of a region's variation a design explains, and along which axes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from dmrkit._inference.analytic import Analytic
from dmrkit._inference.linear import least_squares
from dmrkit._inference.null import TIE
from dmrkit._kernels import status
from dmrkit._kernels.basis import DF, Basis, Model, complete_basis
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.linear import reduced_residuals
from dmrkit._kernels.runs import bounds_from_sizes, run_means
from dmrkit._kernels.values import standard_deviations

_BATCH = 128


class Sums(NamedTuple):
    """Each probe's share of the R2 of any region that it is in."""

    fitted: Floats
    total: Floats
    status: Codes


class Ordination(NamedTuple):
    """The axes of one region: one for each tested term, and at least two, the second then a residual component."""

    eigenvalues: Floats
    """Of the fitted values, and last the largest of the residuals."""
    scores: Floats
    """Samples x axes."""
    arrows: Floats
    """Terms x axes: correlations with the fitted sample scores."""
    loadings: Floats
    correlations: Floats
    """Probes x axes: correlations with the sample scores."""


class RegionFits(NamedTuple):
    """One row per region, and in the last three fields one per probe. Shares of variation are defined as in vegan."""

    estimate: Floats
    delta_beta: Floats
    statistic: Floats
    r2: Floats
    r2_adj: Floats
    total_inertia: Floats
    eigenvalues: Floats
    scores: Floats
    arrows: Floats
    loadings: Floats
    correlations: Floats
    probe_log_p: Floats


def genome_share(sums: Sums, chromosomes: Ints, sizes: Ints, r2: Floats) -> Floats:
    """Return for each region the share of runs of as many usable probes, within a chromosome, that reach its R2."""
    usable = sums.status == status.OK
    fitted, total = (np.concatenate([[0.0], part[usable].cumsum()]) for part in (sums.fitted, sums.total))
    chromosomes, shares = chromosomes[usable], np.empty(len(r2))
    for size in np.unique(sizes):
        within = chromosomes[size - 1 :] == chromosomes[: len(chromosomes) - size + 1]
        runs = np.sort(((fitted[size:] - fitted[:-size]) / (total[size:] - total[:-size]))[within])
        shares[sizes == size] = np.maximum(len(runs) - np.searchsorted(runs, r2[sizes == size] * TIE), 1) / len(runs)
    return shares


@dataclass(frozen=True)
class Rda:
    """The analysis for one design."""

    model: Model
    calibrated: bool

    @cached_property
    def _basis(self) -> Basis:
        return complete_basis(self.model)

    @property
    def _tested(self) -> Floats:
        return self._basis.q[-self.model.n_tested :]

    @property
    def df_residual(self) -> int:
        """The residual degrees of freedom."""
        return int(self._basis.counts[DF])

    def _residuals(self, values: Floats) -> Floats:
        """Return probes x samples given the covariates; a missing value is what they predict, so it adds nothing."""
        residuals = reduced_residuals(self.model, values)
        residuals[np.isnan(residuals)] = 0.0
        return residuals

    def sums(self, values: Floats) -> Sums:
        """Return each probe's sums of squares. As published, a probe with a missing value is left out."""
        fit = least_squares(self.model, values)
        state, fitted = fit.status, fit.ss_tested
        n_seen = np.count_nonzero(~np.isnan(values), axis=1)
        gappy = n_seen < values.shape[1]
        if not self.calibrated:
            state[gappy] = status.INCOMPLETE
        fitted[gappy] = ((self._residuals(values[gappy]) @ self._tested.T) ** 2).sum(axis=1)
        return Sums(fitted, standard_deviations(values) ** 2 * (n_seen - 1), state)

    def fit(self, values: Floats, betas: Floats | None, totals: Floats, bounds: Ints) -> RegionFits:
        """Analyse the regions between ``bounds``, whose probes have the sums of squares ``totals``."""
        k, df, n = self.model.n_tested, self.df_residual, values.shape[1]
        residuals = self._residuals(values)
        squares = totals, (residuals**2).sum(axis=1), ((residuals @ self._tested.T) ** 2).sum(axis=1)
        total, reduced, fitted = (np.add.reduceat(part, bounds[:-1]) for part in squares)
        unexplained, inertia = np.maximum(reduced - fitted, 1e-15 * reduced) / df, total / (n - 1)
        regions = np.split(residuals, bounds[1:-1])
        eigenvalues, scores, arrows, loadings, correlations = zip(*map(self._ordinate, regions), strict=True)
        analytic = Analytic(self.model, self.calibrated)
        probes = analytic.fit(values, betas)
        return RegionFits(
            estimate=run_means(probes.estimate, bounds),
            delta_beta=run_means(probes.beta_estimate, bounds),
            statistic=fitted / k / unexplained,
            r2=fitted / total,
            r2_adj=(reduced / (df + k) - unexplained) / inertia,
            total_inertia=inertia,
            eigenvalues=np.stack(eigenvalues),
            scores=np.stack(scores),
            arrows=np.stack(arrows),
            loadings=np.vstack(loadings),
            correlations=np.vstack(correlations),
            probe_log_p=analytic.test(probes).log_p,
        )

    def _ordinate(self, residuals: Floats) -> Ordination:
        """Return the principal components of a region's fitted values, and the first of what is left."""
        tested, (n_probes, n) = self._tested, residuals.shape
        k = len(tested)
        coefficients = residuals @ tested.T
        # Rows of zeros give a region with fewer probes than terms its remaining, empty axes.
        loadings, lengths, rotation = linalg.svd(np.vstack([coefficients, np.zeros((k, k))]), full_matrices=False)
        loadings = loadings[:n_probes] * (lengths > 1e-12 * lengths[0])
        arrows = (rotation @ self._basis.r / np.linalg.norm(self._basis.r, axis=0)).T
        scores = residuals.T @ loadings

        left = residuals - coefficients @ tested
        gram = left @ left.T if n_probes < n else left.T @ left
        largest, vector = linalg.eigh(gram, subset_by_index=(len(gram) - 1, len(gram) - 1))
        if k == 1:
            component = vector if n_probes < n else left @ vector / np.sqrt(max(largest[0], 1e-300))
            loadings, scores = np.hstack([loadings, component]), np.hstack([scores, left.T @ component])
            arrows = np.hstack([arrows, [[0.0]]])

        # Each fitted axis points with the term that it follows most; a residual one, with its leading probe.
        leading = np.where(np.arange(scores.shape[1]) < k, _extreme(arrows), _extreme(loadings))
        signs = np.where(leading < 0, -1.0, 1.0)
        scores, arrows, loadings = scores * signs, arrows * signs, loadings * signs
        norms = np.outer(np.linalg.norm(residuals, axis=1), np.linalg.norm(scores, axis=0))
        eigenvalues = np.r_[lengths**2, largest] / (n - 1)
        return Ordination(eigenvalues, scores, arrows, loadings, residuals @ scores / np.maximum(norms, 1e-300))

    def permutation_p_values(self, values: Floats, bounds: Ints, orders: Ints) -> Floats:
        """Return vegan's p-value of each region: the share of ``orders`` of its residuals that reach its pseudo-F."""
        n, k = values.shape[1], self.model.n_tested
        # Only inner products between samples matter, so a region never needs more columns than there are samples.
        regions = np.split(self._residuals(values), bounds[1:-1])
        factors = [np.linalg.qr(part, mode="r") if len(part) > n else part for part in regions]
        starts, stacked = bounds_from_sizes(np.array([len(part) for part in factors]))[:-1], np.vstack(factors)
        # Permuted residuals still sum to zero, so the intercept has nothing to fit.
        reduced, q = np.add.reduceat((stacked**2).sum(axis=1), starts)[:, None], self._basis.q[1:]

        def ratios(batch: Ints) -> Floats:
            squares = np.add.reduceat((stacked @ np.take(q, batch.T, axis=1)) ** 2, starts, axis=1)
            return np.asarray(squares[-k:].sum(axis=0) / np.maximum(reduced - squares.sum(axis=0), 1e-6 * reduced))

        observed, batches = ratios(orders[:1]) * TIE, np.split(orders, np.arange(_BATCH, len(orders), _BATCH))
        return np.sum([(ratios(batch) >= observed).sum(axis=1) for batch in batches], axis=0) / len(orders)


def _extreme(matrix: Floats) -> Floats:
    """Return the entry of largest magnitude in each column."""
    return matrix[np.abs(matrix).argmax(axis=0), np.arange(matrix.shape[1])]
