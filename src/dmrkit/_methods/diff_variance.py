"""Scores whose mean is a probe's variability.

DiffVar (Phipson and Oshlack 2014, doi 10.1186/s13059-014-0465-4) takes deviations from the fitted means. One outlier
then moves those of its whole group, which passes for evidence from every sample. Deviations from the median (Brown and
Forsythe 1974, doi 10.1080/01621459.1974.10482955) stay as they were.
"""

import numpy as np

from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.residuals import resistant_residuals

# Medians keep an outlier from moving its group, and these steps keep it from tilting a slope.
_HUBER_STEPS = 8
_ROUNDING = 1e-9


def _group_medians(residuals: Floats, groups: Ints) -> Floats:
    """Return probes x groups. Of two middle values, take the one on the side where most of a probe's residuals lie.

    Halfway between them, a small group that is split between two modes would be far out in every sample.
    """
    lower = np.count_nonzero(residuals < -_ROUNDING, axis=1) >= np.count_nonzero(residuals > _ROUNDING, axis=1)
    medians = np.empty((len(residuals), groups.max() + 1))
    for group in range(medians.shape[1]):
        ordered = np.sort(np.compress(groups == group, residuals, axis=1))
        n_seen = np.count_nonzero(~np.isnan(ordered), axis=1)
        medians[:, group] = ordered[np.arange(len(ordered)), (n_seen - lower) // 2]
    return medians


def deviations(model: Model, values: Floats, groups: Ints | None = None) -> Floats:
    """Return probes x samples of absolute deviations from the model's means, or from the medians of ``groups``."""
    residuals, scales = resistant_residuals(model._replace(n_tested=0), values, 0 if groups is None else _HUBER_STEPS)
    if groups is not None:
        residuals -= np.take(_group_medians(residuals, groups), groups, axis=1)
    return np.abs(residuals) * scales
