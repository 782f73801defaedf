"""Regressions of the proportions of methylated reads, in which each site has weights of its own."""

from typing import NamedTuple

import numpy as np

from dmrkit._kernels.basis import DF, N_ESTIMABLE, Model, complete_basis, load_probe, mark_stale, remove_nuisance
from dmrkit._kernels.jit import Floats, add_scaled, dot, fill, kernel

# A site whose mean is this close to 0 or 1 has reads of one kind only.
_ALL_ALIKE = 1e-12


class PearsonFit(NamedTuple):
    """The fit of the nuisance terms to each site's proportions."""

    residuals: Floats
    """Sites x samples, in SDs of the beta-binomial distribution. NaN where missing, and 0 if all reads agree."""
    mean: Floats
    """Each site's weighted mean."""
    root_weight: Floats
    """The mean root of its samples' weights."""
    df: Floats
    """Its residual degrees of freedom, or 0 if all reads agree."""


@kernel
def pearson_residuals(model: Model, response: Floats, proportions: Floats, weights: Floats) -> PearsonFit:
    """Fit the nuisance terms to each site by weighted least squares, and divide the residuals by their SD.

    A proportion has the variance mean (1 - mean) / weight. The ``response`` is the proportions themselves, or what an
    earlier fit has left of them.
    """
    n_sites, n_samples = proportions.shape
    fit = PearsonFit(np.empty((n_sites, n_samples)), np.empty(n_sites), np.empty(n_sites), np.empty(n_sites))
    root_weights = np.ones(n_samples)
    weighted = Model(model.columns, model.n_tested, root_weights, model.subjects, model.correlation)
    basis = complete_basis(weighted)
    for site in range(n_sites):
        n_seen = 0.0
        total_weight = 0.0
        total_root_weight = 0.0
        total_methylated = 0.0
        for i in range(n_samples):
            root_weights[i] = 1.0
            if not np.isnan(proportions[site, i]):
                root_weights[i] = np.sqrt(weights[site, i])
                n_seen += 1.0
                total_weight += weights[site, i]
                total_root_weight += root_weights[i]
                total_methylated += weights[site, i] * proportions[site, i]
        mean = total_methylated / total_weight if n_seen else 0.5
        varies = _ALL_ALIKE < mean < 1.0 - _ALL_ALIKE

        # Whitening multiplies by the root of the weight, which leaves the variance mean (1 - mean).
        residuals = fit.residuals[site]
        mark_stale(basis)
        load_probe(weighted, basis, response[site], residuals)
        remove_nuisance(weighted, basis, residuals)
        inverse_sd = 1.0 / np.sqrt(mean * (1.0 - mean)) if varies else 0.0
        for i in range(n_samples):
            residuals[i] = inverse_sd * residuals[i] if basis.seen[i] else np.nan

        fit.mean[site] = mean
        fit.root_weight[site] = total_root_weight / n_seen if n_seen else 1.0
        fit.df[site] = basis.counts[DF] if varies else 0.0
    return fit


@kernel
def coefficient_weights(model: Model, proportions: Floats, sample_weights: Floats) -> tuple[Floats, Floats]:
    """Fit the whole model to each site's proportions by least squares, with these weights for its samples.

    Returns terms x sites x samples of the weights with which the proportions sum to each tested coefficient, and sites
    x samples of residuals, scaled up for their leverage. Both are zero for a sample without reads, and at a site where
    the tested terms cannot be estimated.
    """
    n_sites, n_samples = proportions.shape
    n_tested = model.n_tested
    weights = np.zeros((n_tested, n_sites, n_samples))
    all_residuals = np.zeros((n_sites, n_samples))
    root_weights = np.ones(n_samples)
    weighted = Model(model.columns, n_tested, root_weights, model.subjects, model.correlation)
    basis = complete_basis(weighted)
    tested = basis.q[len(basis.q) - n_tested :]
    for site in range(n_sites):
        for i in range(n_samples):
            missing = np.isnan(proportions[site, i])
            root_weights[i] = 1.0 if missing else model.root_weights[i] * np.sqrt(sample_weights[site, i])
        residuals = all_residuals[site]
        mark_stale(basis)
        load_probe(weighted, basis, proportions[site], residuals)
        if basis.counts[N_ESTIMABLE] < n_tested:
            fill(residuals, 0.0)
            continue

        # The residuals of the whole model, over sqrt(1 - leverage) as in HC2, and back on the scale of proportions.
        for axis in basis.q:
            add_scaled(residuals, -dot(axis, residuals), axis)
        for i in range(n_samples):
            residuals[i] *= np.sqrt(basis.hc2_factor[i]) / root_weights[i]

        # The coefficients are inv(R) Q sqrt(W) y. R is triangular, so their weights follow from the last to the first.
        for term in range(n_tested - 1, -1, -1):
            row = weights[term, site]
            for i in range(n_samples):
                row[i] = tested[term, i] * root_weights[i] / basis.r[term, term]
            for later in range(term + 1, n_tested):
                add_scaled(row, -basis.r[term, later] / basis.r[term, term], weights[later, site])
    return weights, all_residuals
