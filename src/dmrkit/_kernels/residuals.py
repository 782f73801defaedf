"""Residuals on the nuisance terms: resistant to outliers, or weighted and complete for a decomposition."""

import numpy as np
from numpy.typing import NDArray

from dmrkit._kernels.basis import N_SEEN, Basis, Model, complete_basis, load_probe, remove_nuisance, rounding_ss
from dmrkit._kernels.jit import Floats, add_scaled, dot, in_place, kernel


@in_place
def _fill_residuals(model: Model, basis: Basis, values: Floats, residuals: Floats) -> bool:
    """Write a probe's residuals on the nuisance terms, zero where missing. Say whether they are more than rounding."""
    load_probe(model, basis, values, residuals)
    ss_values = dot(residuals, residuals)
    remove_nuisance(model, basis, residuals)
    return dot(residuals, residuals) > rounding_ss(ss_values)


@kernel
def resistant_residuals(model: Model, values: Floats, n_steps: int) -> tuple[Floats, Floats]:
    """Return the residuals on all nuisance terms, NaN where missing, and 1 / sqrt(1 - leverage).

    Each step moves the fit from least squares towards Huber's, cut at the mean absolute residual.
    """
    basis = complete_basis(model)
    n_samples = values.shape[1]
    all_residuals = np.empty(values.shape)
    all_scales = np.empty(values.shape)
    winsorised = np.empty(n_samples)
    for probe in range(len(values)):
        residuals = all_residuals[probe]
        varies = _fill_residuals(model, basis, values[probe], residuals)
        cut = 0.0
        for i in range(n_samples):
            cut += abs(residuals[i])
        cut /= basis.counts[N_SEEN]

        # At Huber's fit, the terms explain nothing of the winsorised residuals. Each step takes out what they do.
        for _ in range(n_steps):
            for i in range(n_samples):
                value = residuals[i]
                value = -cut if value < -cut else value
                winsorised[i] = cut if value > cut else value
            for term in range(len(basis.q)):
                add_scaled(residuals, -dot(basis.q[term], winsorised), basis.q[term])

        for i in range(n_samples):
            value = residuals[i] if varies else 0.0
            residuals[i] = value if basis.seen[i] else np.nan
        scales = all_scales[probe]
        for i in range(n_samples):
            scales[i] = np.sqrt(basis.hc2_factor[i])
    return all_residuals, all_scales


@kernel
def weighted_residuals(model: Model, values: Floats, weights: Floats, out: NDArray[np.floating]) -> None:
    """Write each probe's residuals on the nuisance terms times its weight; zero where missing, or if constant.

    ``out`` may be ``values``.
    """
    basis = complete_basis(model)
    residuals = np.empty(values.shape[1])
    for probe in range(len(values)):
        varies = _fill_residuals(model, basis, values[probe], residuals)
        weight = weights[probe] if varies else 0.0
        for i in range(len(residuals)):
            out[probe, i] = weight * residuals[i]
