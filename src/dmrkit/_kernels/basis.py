"""The QR decomposition of a design, on the samples that one probe was observed in.

A fit takes three steps. :func:`load_probe` brings the basis to a probe's samples and whitens its values, so that
generalised least squares becomes ordinary least squares. :func:`remove_nuisance` leaves the residuals of the reduced
model. Their products with the last rows of ``q`` are then what the tested terms explain.
"""

from typing import NamedTuple

import numpy as np

from dmrkit._kernels.jit import Floats, Ints, add_scaled, dot, fill, in_place, inlined, kernel

# A term is aliased if the terms before it leave less than this share of its sum of squares.
_ALIASED = 1e-14
# A sample or a subject is fitted exactly if its leverage is this close to 1.
_EXACT_FIT = 1e-9
# Below this, an entry of a unit vector is only rounding.
_ZERO_ENTRY = 1e-6
# Residuals are only rounding if they have less than this share of the values' sum of squares, or of the least one.
_ROUNDING_SHARE = 1e-22
_LEAST_SS = 1e-4


class Model(NamedTuple):
    """A linear model, as the kernels take it."""

    columns: Floats
    """Terms x samples: the nuisance terms, then the tested ones."""
    n_tested: int
    root_weights: Floats
    """Square roots of the sample weights."""
    subjects: Ints
    """Where each subject's samples start, and the last one's end. Empty for independent samples."""
    correlation: float
    """Between samples of one subject. At 1, each subject has an intercept of its own."""


class Basis(NamedTuple):
    """A whitened model on some of its samples."""

    seen: Floats
    """1 for each of those samples, and 0 for the others."""
    q: Floats
    """Terms x samples, with orthonormal rows. It is zero at the other samples, and for aliased terms."""
    r: Floats
    """The triangular factor of the tested terms, given the nuisance terms."""
    hc2_factor: Floats
    """Each sample's 1 / (1 - leverage), by which HC2 inflates its squared residual. Zero where the fit is exact."""
    counts: Ints
    """Indexed by the constants below."""


N_SEEN = 0
"""The number of samples."""
N_INTERCEPTS = 1
"""The number of intercepts: 1, or that of the subjects if each has its own."""
DF = 2
"""The residual degrees of freedom."""
N_ESTIMABLE = 3
"""The number of tested terms that are not aliased."""
N_FITTED_EXACTLY = 4
"""Above zero if a tested term rests on a sample or a subject that is fitted exactly, as a group of one is."""
_N_COUNTS = 5


@in_place
def whiten(model: Model, seen: Floats, values: Floats) -> None:
    """Weight a vector that is zero where not ``seen``, and remove its correlation within subjects, in place.

    Among m samples with the correlation rho, that takes 1 - sqrt((1 - rho) / (1 - rho + m rho)) of their mean from
    each. At rho = 1 it takes the whole weighted mean, as an intercept for the subject would.
    """
    root_weights = model.root_weights
    rho = model.correlation
    for i in range(len(values)):
        values[i] *= root_weights[i]
    for subject in range(len(model.subjects) - 1):
        first = model.subjects[subject]
        last = model.subjects[subject + 1]
        total = 0.0
        size = 0.0
        for i in range(first, last):
            intercept = seen[i] * (root_weights[i] if rho == 1.0 else 1.0)
            total += intercept * values[i]
            size += intercept * intercept
        if size > 0.0:
            share_taken = 1.0 - np.sqrt((1.0 - rho) / (1.0 - rho + size * rho))
            shift = share_taken * total / size
            for i in range(first, last):
                values[i] -= shift * seen[i] * (root_weights[i] if rho == 1.0 else 1.0)


@in_place
def _orthonormalise(model: Model, basis: Basis) -> int:
    """Fill ``q`` and ``r`` by modified Gram-Schmidt, count the estimable tested terms, and return the rank."""
    seen = basis.seen
    q = basis.q
    n_nuisance = len(q) - model.n_tested
    rank = 0
    basis.counts[N_ESTIMABLE] = 0
    for term in range(len(q)):
        row = q[term]
        for i in range(len(seen)):
            row[i] = model.columns[term, i] * seen[i]
        ss_before = dot(row, row)
        whiten(model, seen, row)
        for earlier in range(term):
            projection = dot(q[earlier], row)
            add_scaled(row, -projection, q[earlier])
            if earlier >= n_nuisance:
                basis.r[earlier - n_nuisance, term - n_nuisance] = projection

        ss_left = dot(row, row)
        is_new = ss_left > _ALIASED * ss_before
        scale = 1.0 / np.sqrt(ss_left) if is_new else 0.0
        for i in range(len(seen)):
            row[i] *= scale
        rank += is_new
        if term >= n_nuisance:
            basis.r[term - n_nuisance, term - n_nuisance] = np.sqrt(ss_left)
            basis.counts[N_ESTIMABLE] += is_new
    return rank


@in_place
def _fill_sample_inflation(model: Model, basis: Basis) -> int:
    """Fill ``hc2_factor`` from each sample's leverage, and return how often a tested term rests on an exact fit."""
    q = basis.q
    hc2_factor = basis.hc2_factor
    # A sample's leverage is the sum of squares of its column of q.
    fill(hc2_factor, 1.0)
    for term in range(len(q)):
        for i in range(len(hc2_factor)):
            hc2_factor[i] -= q[term, i] * q[term, i]
    n_fitted_exactly = 0
    for i in range(len(hc2_factor)):
        is_exact = hc2_factor[i] < _EXACT_FIT
        n_fitted_exactly += is_exact
        hc2_factor[i] = 0.0 if is_exact else 1.0 / hc2_factor[i]

    n_exact = 0
    if n_fitted_exactly:
        for term in range(len(q) - model.n_tested, len(q)):
            for i in range(len(hc2_factor)):
                n_exact += hc2_factor[i] == 0.0 and abs(q[term, i]) > _ZERO_ENTRY
    return n_exact


@in_place
def _fill_subject_inflation(model: Model, basis: Basis) -> int:
    """Fill ``hc2_factor`` from each subject's leverage, and return how many that matter are fitted exactly.

    With x a tested row of q and H the hat matrix, both on the subject's samples, that leverage is x'Hx / x'x.
    """
    q = basis.q
    n_exact = 0
    for subject in range(len(model.subjects) - 1):
        first = model.subjects[subject]
        last = model.subjects[subject + 1]
        x_x = 0.0
        x_h_x = 0.0
        for tested in range(len(q) - model.n_tested, len(q)):
            for term in range(len(q)):
                product = 0.0
                for i in range(first, last):
                    product += q[tested, i] * q[term, i]
                x_h_x += product * product
                if term == tested:
                    x_x += product
        is_exact = x_x - x_h_x <= _EXACT_FIT * x_x
        n_exact += is_exact and x_x > _ZERO_ENTRY**2
        for i in range(first, last):
            basis.hc2_factor[i] = 0.0 if is_exact else x_x / (x_x - x_h_x)
    return n_exact


@in_place
def _rebuild(model: Model, basis: Basis) -> None:
    """Fill the rest of ``basis`` for the samples that it has ``seen``."""
    seen = basis.seen
    counts = basis.counts
    rank = _orthonormalise(model, basis)
    if len(model.subjects) and model.correlation == 1.0:
        # Whitening has taken out the subjects' intercepts, so they are not in q. Each costs a degree of freedom.
        counts[N_INTERCEPTS] = 0
        for subject in range(len(model.subjects) - 1):
            own = seen[model.subjects[subject] : model.subjects[subject + 1]]
            counts[N_INTERCEPTS] += dot(own, own) > 0.0
        rank += counts[N_INTERCEPTS]
        counts[N_FITTED_EXACTLY] = _fill_subject_inflation(model, basis)
    else:
        counts[N_INTERCEPTS] = 1
        counts[N_FITTED_EXACTLY] = _fill_sample_inflation(model, basis)
    counts[N_SEEN] = int(dot(seen, seen))
    counts[DF] = counts[N_SEEN] - rank


@kernel
def complete_basis(model: Model) -> Basis:
    """Return the basis on all samples."""
    n_terms, n_samples = model.columns.shape
    seen = np.empty(n_samples)
    fill(seen, 1.0)
    q = np.empty((n_terms, n_samples))
    r = np.zeros((model.n_tested, model.n_tested))
    basis = Basis(seen, q, r, np.empty(n_samples), np.empty(_N_COUNTS, np.int64))
    _rebuild(model, basis)
    return basis


@in_place
def load_probe(model: Model, basis: Basis, values: Floats, out: Floats) -> None:
    """Fit ``basis`` to the samples that ``values`` has, and write the whitened values to ``out``, zero if missing."""
    n_changes = 0
    for i in range(len(values)):
        value = values[i]
        seen = 0.0 if np.isnan(value) else 1.0
        n_changes += seen != basis.seen[i]
        basis.seen[i] = seen
        out[i] = 0.0 if np.isnan(value) else value
    # Most probes have the same samples as the one before, and so the same basis.
    if n_changes:
        _rebuild(model, basis)
    whiten(model, basis.seen, out)


@inlined
def mark_stale(basis: Basis) -> None:
    """Make the next :func:`load_probe` rebuild the basis even for the same samples, as it must after new weights."""
    basis.seen[0] = -1.0


@in_place
def remove_nuisance(model: Model, basis: Basis, values: Floats) -> None:
    """Turn whitened values into residuals of the reduced model, in place."""
    for term in range(len(basis.q) - model.n_tested):
        add_scaled(values, -dot(basis.q[term], values), basis.q[term])


@in_place
def rounding_ss(size: float) -> float:
    """Return the residual sum of squares that is only rounding, for values whose squares sum to ``size``."""
    return _ROUNDING_SHARE * max(size, _LEAST_SS)
