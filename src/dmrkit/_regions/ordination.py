"""Redundancy analysis: how much of a region's variation a design explains, and along which axes.

The region's M-values are regressed on the covariates, and their residuals on the tested terms. The RDA axes are the
principal components of those fitted values. Shares of variation, eigenvalues and the pseudo-F are defined as in vegan.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from dmrkit._inference.linear import least_squares
from dmrkit._inference.null import TIE
from dmrkit._kernels import status
from dmrkit._kernels.basis import DF, Basis, Model, complete_basis
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.linear import reduced_residuals
from dmrkit._kernels.runs import bounds_from_sizes
from dmrkit._kernels.values import standard_deviations

_PERMUTATIONS_AT_ONCE = 128


class SumsOfSquares(NamedTuple):
    """An entry for each probe. A region's R2 is the sum of its probes' ``fitted`` over that of their ``total``."""

    fitted: Floats
    """What the tested terms explain, given the covariates."""
    total: Floats
    """About the probe's mean, before any covariate is fitted."""
    status: Codes


class Ordination(NamedTuple):
    """The axes of one region, one for each tested term. A single term gets the first residual component as a second."""

    eigenvalues: Floats
    """Those of the fitted values, and last the largest of the residuals."""
    scores: Floats
    """Samples x axes."""
    arrows: Floats
    """Terms x axes: correlations with the fitted sample scores."""
    loadings: Floats
    """Probes x axes, of unit length."""
    correlations: Floats
    """Probes x axes: correlations with the sample scores."""


class RegionFits(NamedTuple):
    """The analyses of several regions. All fields but the last two have a row for each region."""

    pseudo_f: Floats
    r2: Floats
    r2_adj: Floats
    total_inertia: Floats
    """The sum of the probes' variances."""
    eigenvalues: Floats
    scores: Floats
    arrows: Floats
    loadings: Floats
    """A row for each probe of each region, as in ``correlations``."""
    correlations: Floats


def largest_entries(matrix: Floats) -> Floats:
    """Return the entry of largest magnitude in each column."""
    return matrix[np.abs(matrix).argmax(axis=0), np.arange(matrix.shape[1])]


def _first_component(values: Floats) -> tuple[float, Floats]:
    """Return the sum of squares along the first principal component of probes x samples, and its loadings."""
    n_probes, n_samples = values.shape
    # Y Y' and Y' Y have the same eigenvalues, so the smaller will do.
    few_probes = n_probes < n_samples
    gram = values @ values.T if few_probes else values.T @ values
    last = len(gram) - 1
    (sum_of_squares,), vector = linalg.eigh(gram, subset_by_index=(last, last))
    loadings = vector if few_probes else values @ vector / np.sqrt(max(sum_of_squares, 1e-300))
    return sum_of_squares, loadings


@dataclass(frozen=True)
class Rda:
    """The analysis for one design. Its methods take M-values as probes x samples."""

    model: Model

    @cached_property
    def _basis(self) -> Basis:
        return complete_basis(self.model)

    @property
    def _tested(self) -> Floats:
        """Orthonormal rows that span the tested terms' residuals on the covariates."""
        return self._basis.q[-self.model.n_tested :]

    @property
    def df_residual(self) -> int:
        """The residual degrees of freedom."""
        return int(self._basis.counts[DF])

    def _residuals(self, values: Floats) -> Floats:
        """Return the residuals on the covariates. A missing value is what they predict, so it adds nothing."""
        residuals = reduced_residuals(self.model, values)
        residuals[np.isnan(residuals)] = 0.0
        return residuals

    def _fitted_squares(self, residuals: Floats) -> Floats:
        """Return each probe's sum of squares along the tested terms."""
        return np.asarray(((residuals @ self._tested.T) ** 2).sum(axis=1))

    def sums_of_squares(self, values: Floats, *, complete_only: bool = False) -> SumsOfSquares:
        """Return each probe's sums of squares. With ``complete_only``, one with a missing value is marked unusable."""
        fit = least_squares(self.model, values)
        n_observed = np.count_nonzero(~np.isnan(values), axis=1)
        incomplete = n_observed < values.shape[1]
        if complete_only:
            fit.status[incomplete] = status.INCOMPLETE

        # Least squares fits an incomplete probe on its own samples, but a region's probes have to share one design.
        fitted = fit.ss_tested
        fitted[incomplete] = self._fitted_squares(self._residuals(values[incomplete]))
        total = standard_deviations(values) ** 2 * (n_observed - 1)
        return SumsOfSquares(fitted, total, fit.status)

    def fit(self, values: Floats, totals: Floats, bounds: Ints) -> RegionFits:
        """Analyse the regions between ``bounds``, whose probes have the total sums of squares ``totals``."""
        n_tested = self.model.n_tested
        n_samples = values.shape[1]
        residuals = self._residuals(values)

        starts = bounds[:-1]
        ss_total = np.add.reduceat(totals, starts)
        ss_reduced = np.add.reduceat((residuals**2).sum(axis=1), starts)
        ss_fitted = np.add.reduceat(self._fitted_squares(residuals), starts)

        # Mean squares: about the mean, after the covariates, and after the whole model, where rounding sets a floor.
        ms_total = ss_total / (n_samples - 1)
        ms_reduced = ss_reduced / (self.df_residual + n_tested)
        ms_residual = np.maximum(ss_reduced - ss_fitted, 1e-15 * ss_reduced) / self.df_residual

        ordinations = [self._ordinate(region) for region in np.split(residuals, bounds[1:-1])]
        return RegionFits(
            pseudo_f=ss_fitted / n_tested / ms_residual,
            r2=ss_fitted / ss_total,
            # The adjusted R2 of the whole model, 1 - ms_residual / ms_total, less that of the covariates alone.
            r2_adj=(ms_reduced - ms_residual) / ms_total,
            total_inertia=ms_total,
            eigenvalues=np.stack([each.eigenvalues for each in ordinations]),
            scores=np.stack([each.scores for each in ordinations]),
            arrows=np.stack([each.arrows for each in ordinations]),
            loadings=np.vstack([each.loadings for each in ordinations]),
            correlations=np.vstack([each.correlations for each in ordinations]),
        )

    def _ordinate(self, residuals: Floats) -> Ordination:
        """Return the principal components of a region's fitted values, and the first of what is left."""
        n_probes, n_samples = residuals.shape
        n_tested = self.model.n_tested

        # The fitted values are coefficients @ tested, with orthonormal rows, so the coefficients have the same SVD.
        # Rows of zeros give a region with fewer probes than terms its remaining, empty axes.
        coefficients = residuals @ self._tested.T
        padded = np.vstack([coefficients, np.zeros((n_tested, n_tested))])
        loadings, singular_values, rotation = linalg.svd(padded, full_matrices=False)
        loadings = loadings[:n_probes]
        loadings[:, singular_values <= 1e-12 * singular_values[0]] = 0.0
        scores = residuals.T @ loadings

        # The columns of r are the terms in the orthonormal basis, so these are the cosines between terms and axes.
        terms = self._basis.r
        arrows = (rotation @ terms / np.linalg.norm(terms, axis=0)).T

        # The sign of an axis is arbitrary. A fitted one points with the term that it follows most.
        orientation = largest_entries(arrows)

        unexplained = residuals - coefficients @ self._tested
        ss_component, component = _first_component(unexplained)
        if n_tested == 1:
            # A biplot needs two axes. The residual one is uncorrelated with the term, and points with its top probe.
            loadings = np.hstack([loadings, component])
            scores = np.hstack([scores, unexplained.T @ component])
            arrows = np.hstack([arrows, [[0.0]]])
            orientation = np.append(orientation, largest_entries(component))

        signs = np.where(orientation < 0, -1.0, 1.0)
        scores = scores * signs
        norms = np.outer(np.linalg.norm(residuals, axis=1), np.linalg.norm(scores, axis=0))
        return Ordination(
            eigenvalues=np.append(singular_values**2, ss_component) / (n_samples - 1),
            scores=scores,
            arrows=arrows * signs,
            loadings=loadings * signs,
            correlations=residuals @ scores / np.maximum(norms, 1e-300),
        )

    def permutation_p_values(self, values: Floats, bounds: Ints, orders: Ints) -> Floats:
        """Return vegan's p-value of each region: the share of ``orders`` of its residuals that reach its pseudo-F.

        ``orders`` is permutations x samples, and starts with the observed one.
        """
        n_samples = values.shape[1]
        n_tested = self.model.n_tested

        # Only inner products between samples matter. The R of a QR decomposition has the same, in fewer rows.
        regions = np.split(self._residuals(values), bounds[1:-1])
        regions = [np.linalg.qr(region, mode="r") if len(region) > n_samples else region for region in regions]
        starts = bounds_from_sizes(np.array([len(region) for region in regions]))[:-1]
        rows = np.vstack(regions)
        ss_reduced = np.add.reduceat((rows**2).sum(axis=1), starts)[:, None]

        # Permuted residuals still sum to zero, so the intercept has nothing to fit.
        terms = self._basis.q[1:]

        def f_ratios(batch: Ints) -> Floats:
            """Return regions x permutations of the pseudo-F, without its constant degrees of freedom."""
            # Permuting the terms is the same as permuting the residuals, and they are fewer.
            permuted_terms = np.take(terms, batch.T, axis=1)
            ss_by_term = np.add.reduceat((rows @ permuted_terms) ** 2, starts, axis=1)
            ss_fitted = ss_by_term[-n_tested:].sum(axis=0)
            # With this floor, perfect fits tie whatever their rounding errors.
            ss_residual = np.maximum(ss_reduced - ss_by_term.sum(axis=0), 1e-6 * ss_reduced)
            return np.asarray(ss_fitted / ss_residual)

        observed = f_ratios(orders[:1])
        n_reaching = np.zeros(len(regions))
        for first in range(0, len(orders), _PERMUTATIONS_AT_ONCE):
            permuted = f_ratios(orders[first : first + _PERMUTATIONS_AT_ONCE])
            n_reaching += (permuted >= TIE * observed).sum(axis=1)
        return n_reaching / len(orders)
