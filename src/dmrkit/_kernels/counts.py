"""Regressions of the proportions of methylated reads, in which each site has weights of its own."""

import numpy as np

from dmrkit._kernels.basis import DF, N_ESTIMABLE, Model, complete_basis, observe, remove_nuisance
from dmrkit._kernels.jit import Floats, add_scaled, dot, fill, kernel


@kernel
def pearson_residuals(
    model: Model, proportions: Floats, depth: Floats, dispersion: float, centred: Floats
) -> tuple[Floats, Floats]:
    """Fit the nuisance terms to each site's proportions, with weights that their depth and the dispersion give.

    What is fitted is ``centred``: the proportions themselves, or what an earlier fit has left of them.

    Returns sites x samples of residuals in SDs of the beta-binomial distribution, NaN where missing, and three rows:
    each site's weighted mean, the mean root of its weights, and its degrees of freedom.
    """
    n = proportions.shape[1]
    roots, out, sites = np.ones(n), np.empty(proportions.shape), np.zeros((3, len(proportions)))
    weighted = Model(model.columns, model.n_tested, roots, model.subjects, model.correlation)
    basis = complete_basis(weighted)
    for row in range(len(out)):
        total = methylated = root_total = count = 0.0
        for i in range(n):
            missing = np.isnan(proportions[row, i])
            weight = 1.0 if missing else depth[row, i] / (1.0 + (depth[row, i] - 1.0) * dispersion)
            roots[i] = np.sqrt(weight)
            if not missing:
                total, methylated = total + weight, methylated + weight * proportions[row, i]
                root_total, count = root_total + roots[i], count + 1.0
        # The weights are new, so the basis has to be rebuilt even if the same samples are seen.
        basis.seen[0] = -1.0
        observe(weighted, basis, centred[row], out[row])
        remove_nuisance(weighted, basis, out[row])
        mean = methylated / total if count else 0.5
        scale = 1.0 / np.sqrt(mean * (1.0 - mean)) if 1e-12 < mean < 1.0 - 1e-12 else 0.0
        for i in range(n):
            out[row, i] = scale * out[row, i] if basis.seen[i] else np.nan
        sites[0, row], sites[1, row] = mean, root_total / count if count else 1.0
        sites[2, row] = basis.counts[DF] if scale else 0.0
    return out, sites


@kernel
def coefficient_weights(model: Model, proportions: Floats, sample_weights: Floats) -> tuple[Floats, Floats]:
    """Fit the whole model to each site's proportions by least squares, with these weights for its samples.

    Returns terms x sites x samples of the weights with which the proportions sum to each tested coefficient, and sites
    x samples of residuals, scaled up for their leverage. Both are zero for a sample without reads, and at a site where
    the tested terms cannot be estimated.
    """
    n_sites, n = proportions.shape
    k = model.n_tested
    weights = np.zeros((k, n_sites, n))
    residuals = np.zeros((n_sites, n))
    roots = np.ones(n)
    weighted = Model(model.columns, k, roots, model.subjects, model.correlation)
    basis = complete_basis(weighted)
    tested = basis.q[len(basis.q) - k :]
    for site in range(n_sites):
        for i in range(n):
            missing = np.isnan(proportions[site, i])
            roots[i] = 1.0 if missing else model.root_weights[i] * np.sqrt(sample_weights[site, i])
        # The weights are new, so the basis has to be rebuilt even if the same samples are seen.
        basis.seen[0] = -1.0
        own = residuals[site]
        observe(weighted, basis, proportions[site], own)
        if basis.counts[N_ESTIMABLE] < k:
            fill(own, 0.0)
            continue

        for axis in basis.q:
            add_scaled(own, -dot(axis, own), axis)
        for i in range(n):
            own[i] *= np.sqrt(basis.inflation[i]) / roots[i]

        # The coefficients are inv(R) Q sqrt(W) y. R is triangular, so their weights follow from the last to the first.
        for term in range(k - 1, -1, -1):
            row = weights[term, site]
            for i in range(n):
                row[i] = tested[term, i] * roots[i] / basis.r[term, term]
            for later in range(term + 1, k):
                add_scaled(row, -basis.r[term, later] / basis.r[term, term], weights[later, site])
    return weights, residuals
