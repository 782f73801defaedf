"""Logistic regression of the proportions of methylated reads, by iteratively reweighted least squares."""

import numpy as np

from dmrkit._kernels.basis import N_ESTIMABLE, Basis, Model, complete_basis, load_probe, mark_stale
from dmrkit._kernels.jit import Floats, add_scaled, dot, in_place, kernel

_MOST_STEPS = 40
# Far from the optimum, Newton's step overshoots. None may move a logit by more than this.
_LONGEST_STEP = 3.0
_CONVERGED = 1e-5
# A linear fit follows, and takes up what is left.
_NEARLY_CONVERGED = 0.1


@in_place
def _fit_site(
    weighted: Model, basis: Basis, n_terms: int, proportions: Floats, reads: Floats, tolerance: float, work: Floats
) -> None:
    """Fit the first ``n_terms`` terms to proportions that lie strictly between 0 and 1, or are missing.

    ``work`` gets the fitted logits, and then the working values of the last step. ``weighted`` and ``basis`` are left
    with that step's weights.
    """
    logits = work[0]
    working = work[1]
    residuals = work[2]
    roots = weighted.root_weights
    n = len(proportions)

    # Every sample starts at the logit of all reads together.
    methylated = total = 0.0
    for i in range(n):
        if not np.isnan(proportions[i]):
            methylated += reads[i] * proportions[i]
            total += reads[i]
    for i in range(n):
        logits[i] = np.log(methylated / (total - methylated)) if total else 0.0

    for _ in range(_MOST_STEPS):
        # The working values eta + (y - p) / (p (1 - p)) are regressed on the terms, with weights reads * p (1 - p).
        for i in range(n):
            fitted = 1.0 / (1.0 + np.exp(-logits[i]))
            variance = max(fitted * (1.0 - fitted), 1e-12)
            working[i] = logits[i] + (proportions[i] - fitted) / variance
            roots[i] = 1.0 if np.isnan(proportions[i]) else np.sqrt(reads[i] * variance)
        mark_stale(basis)
        load_probe(weighted, basis, working, residuals)
        for term in range(n_terms):
            add_scaled(residuals, -dot(basis.q[term], residuals), basis.q[term])

        # The new logits are the working values less their residuals.
        steps = residuals
        longest = 0.0
        for i in range(n):
            steps[i] = working[i] - residuals[i] / roots[i] - logits[i] if basis.seen[i] else 0.0
            longest = max(longest, abs(steps[i]))
        add_scaled(logits, _LONGEST_STEP / max(longest, _LONGEST_STEP), steps)
        if longest < tolerance:
            return


@kernel
def covariate_fits(model: Model, proportions: Floats, reads: Floats) -> Floats:
    """Return sites x samples of the proportions that the nuisance terms predict, if their effects add as logits."""
    n = proportions.shape[1]
    n_terms = len(model.columns) - model.n_tested
    weighted = Model(model.columns[:n_terms], 0, np.ones(n), model.subjects, model.correlation)
    basis = complete_basis(weighted)
    work = np.empty((3, n))
    fitted = np.empty(proportions.shape)
    for site in range(len(fitted)):
        _fit_site(weighted, basis, n_terms, proportions[site], reads[site], _NEARLY_CONVERGED, work)
        for i in range(n):
            fitted[site, i] = 1.0 / (1.0 + np.exp(-work[0, i]))
    return fitted


@kernel
def log_odds_ratios(model: Model, proportions: Floats, reads: Floats) -> tuple[Floats, Floats]:
    """Return rows x tested terms of the whole model's coefficients, and the binomial error of the last one."""
    n = proportions.shape[1]
    k = model.n_tested
    weighted = Model(model.columns, k, np.ones(n), model.subjects, model.correlation)
    basis = complete_basis(weighted)
    tested = basis.q[len(basis.q) - k :]
    work = np.empty((3, n))
    estimates = np.full((len(proportions), k), np.nan)
    errors = np.full(len(proportions), np.nan)
    for row in range(len(proportions)):
        _fit_site(weighted, basis, len(basis.q), proportions[row], reads[row], _CONVERGED, work)
        if basis.counts[N_ESTIMABLE] < k:
            continue
        # The last step's weighted least squares, solved backwards: R estimates = Q' values.
        whitened = work[2]
        load_probe(weighted, basis, work[1], whitened)
        for term in range(k - 1, -1, -1):
            estimate = dot(tested[term], whitened)
            for later in range(term + 1, k):
                estimate -= basis.r[term, later] * estimates[row, later]
            estimates[row, term] = estimate / basis.r[term, term]
        errors[row] = 1.0 / basis.r[-1, -1]
    return estimates, errors
