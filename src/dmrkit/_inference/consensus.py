"""limma's consensus correlation within subjects (Smyth et al. 2005, doi 10.1093/bioinformatics/bti270)."""

import numpy as np
from scipy import linalg, stats

from dmrkit._kernels.basis import Model
from dmrkit._kernels.components import variance_components
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import bounds_of, filled, run_ids
from dmrkit._tuning import engine as tuning

# As in limma: how far inside its range a correlation is kept, and the share that is trimmed at each end of their mean.
_INSIDE_RANGE = 0.01
_TRIMMED = 0.15
# Eigenvalues, or their differences, below this are rounding. So is this share of the values' sum of squares.
_ZERO_EIGENVALUE = 1e-9
_CONSTANT = 1e-22


def probe_correlations(model: Model, values: Floats) -> Floats:
    """Return each probe's REML estimate of the correlation within subjects; NaN if it has none."""
    subjects = run_ids(model.subjects)
    columns = model.columns * model.root_weights
    values = values * model.root_weights

    # Probes that lack the same samples share one decomposition.
    correlations = np.empty(len(values))
    patterns, pattern_of_probe = np.unique(~np.isnan(values), axis=0, return_inverse=True)
    for pattern, seen in enumerate(patterns):
        probes = pattern_of_probe == pattern
        correlations[probes] = _subject_shares(columns[:, seen], subjects[seen], values[probes][:, seen])

    # Among g samples, a common correlation cannot be below -1 / (g - 1).
    lowest = 1 / (1 - np.diff(model.subjects).max())
    return np.clip(correlations, lowest + _INSIDE_RANGE, 1 - _INSIDE_RANGE)


def _subject_shares(columns: Floats, subjects: Ints, values: Floats) -> Floats:
    """Return the subjects' share of the variance of each of some probes that have the same samples."""
    unknown = np.full(len(values), np.nan)
    n_samples = len(subjects)
    starts = bounds_of(np.diff(subjects) == 0)[:-1]
    sizes = np.diff(np.r_[starts, n_samples])
    if n_samples <= len(columns) + 2 or not 1 < len(sizes) < n_samples - 1:
        return unknown
    basis = linalg.orth(columns.T)
    residuals = values - values @ basis @ basis.T

    # With U the subjects' indicators and H the hat matrix, take the eigenvectors of U'(I - H)U. Along them the
    # residuals are independent, with the variance (residual variance + eigenvalue x subject variance).
    summed_basis = np.add.reduceat(basis, starts)
    eigenvalues, vectors = np.linalg.eigh(np.diag(sizes) - summed_basis @ summed_basis.T)
    vectors = vectors[:, eigenvalues > _ZERO_EIGENVALUE]
    eigenvalues = eigenvalues[eigenvalues > _ZERO_EIGENVALUE]
    squares = (np.add.reduceat(residuals, starts, axis=1) @ vectors) ** 2 / eigenvalues
    dfs = np.ones(len(eigenvalues))

    # All other directions lie within the subjects, and have the eigenvalue 0.
    df_within = n_samples - basis.shape[1] - len(eigenvalues)
    if df_within:
        ss_within = np.maximum((residuals**2).sum(axis=1) - squares.sum(axis=1), 0)
        eigenvalues = np.r_[eigenvalues, 0.0]
        dfs = np.r_[dfs, df_within]
        squares = np.c_[squares, ss_within]
    if np.ptp(eigenvalues) < _ZERO_EIGENVALUE:
        # All directions have the same variance, so its two parts cannot be told apart.
        return unknown

    components = variance_components(eigenvalues, dfs, np.ascontiguousarray(squares))
    varying = squares.sum(axis=1) > _CONSTANT * (values**2).sum(axis=1)
    return np.divide(components[:, 1], components.sum(axis=1), out=unknown, where=varying)


def consensus(correlations: Floats) -> float:
    """Return the trimmed mean of the probes' correlations, on Fisher's scale."""
    known = correlations[~np.isnan(correlations)]
    if not len(known):
        raise ValueError(
            "The correlation within subjects cannot be estimated: too few of them have repeated samples, or the "
            "covariates already tell them apart. Use inference='calibrated'."
        )
    return float(np.tanh(stats.trim_mean(np.arctanh(known), _TRIMMED)))


def working_correlation(model: Model, values: Floats) -> float:
    """Return the consensus of some probes, for a test whose validity does not rest on it. It is never negative."""
    has_values = ~np.isnan(values).all(axis=1)
    # With their missing values filled in, all probes share one decomposition.
    correlations = probe_correlations(model, filled(values[has_values]))
    if np.isnan(correlations).all():
        return tuning.UNKNOWN_CORRELATION
    return max(consensus(correlations), 0.0)
