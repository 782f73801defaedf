"""Distinct arrangements of a design, and all of them if they are few (docs/formulas.md, section 3)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmrkit._inference.directions import rarest_first
from dmrkit._kernels.basis import Model, complete_basis
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import shows_each_variance
from dmrkit._kernels.runs import run_ids
from dmrkit._tuning import engine as tuning

# Arrangements are drawn in blocks of this many vectors, but of no fewer than this many draws.
_BLOCK_VECTORS = 256
_LEAST_BLOCK_DRAWS = 16
# After this many draws for each distinct arrangement, one of average probability is missed with a chance of exp(-16).
# Covariates make unbalanced arrangements rare, and some of those are missed.
_PATIENCE = 16
# Fingerprints that are this close are of the same arrangement, and entries that agree to these digits are tied.
_SAME_FINGERPRINT = 1e-10
_TIED_DIGITS = 9
_SAME_DIRECTION = 1e-9
# The covariates have to leave this share of the length of the vector that fingerprints are taken with.
_LEAST_UNEXPLAINED = 0.01
# Lets a draw that the covariates explain be factorised, so that it can be dropped afterwards.
_RIDGE = 1e-13
_TINY = 1e-300


class Arrangements(NamedTuple):
    """Distinct arrangements of a design."""

    each: NDArray[Any]
    """One arrangement in each row. The observed one is first."""
    share_drawn: float
    """E: 1 if no arrangement is left to draw, and otherwise the share of the random draws that were duplicates."""


def permuted_terms(model: Model, n_perms: int, seed: int) -> Arrangements:
    """Return the t_b of section 3, as draws x directions x samples.

    The tested terms' residuals are permuted, and again freed of the covariates. That is the scheme of Smith (Winkler et
    al. 2014, doi 10.1016/j.neuroimage.2014.01.060). Here the order comes from noise that is itself free of the
    covariates, so the draws stay balanced on them: where a covariate marks pairs, each keeps one case and one control.

    Subjects trade their levels. What varies within a subject only changes its sign, which keeps the size of that
    subject's own response.
    """
    rng = np.random.default_rng(seed)
    n_tested = model.n_tested
    basis = complete_basis(model).q
    n_samples = basis.shape[1]
    covariates = basis[:-n_tested]  # Z, orthonormal
    observed = rarest_first(basis[-n_tested:])  # t_0
    if n_tested == 1 and not len(model.subjects) and not shows_each_variance(model):
        return _each_sample_alone(observed, covariates, n_perms, rng)
    subjects = _Subjects(model)

    # Several terms move together, in the order of one combination of them. The projection of a fixed vector on the
    # terms is a combination that does not depend on which level is the reference.
    fixed_vector = _fixed_noise_beside(covariates)
    guide_coefficients = observed @ fixed_vector
    guide_between, guide_within = subjects.split(guide_coefficients @ observed)
    between, within = subjects.split(observed)
    sorted_between = between[:, np.argsort(np.round(guide_between, _TIED_DIGITS), kind="stable")]

    noise_sd = _noise_sd(model, observed)
    block_size = max(_BLOCK_VECTORS // n_tested, _LEAST_BLOCK_DRAWS)

    def without_covariates(rows: Floats) -> Floats:
        return rows - rows @ covariates.T @ covariates

    def draw_block() -> Floats:
        # Step 1: normal noise, freed of the covariates.
        noise = without_covariates(noise_sd * rng.normal(size=(block_size, n_samples)))
        noise_between, noise_within = subjects.split(noise)

        # Step 2: the sample or subject with the i-th smallest noise gets the i-th smallest entry of t_0.
        terms = sorted_between[:, _ranks(noise_between)]
        if subjects.repeated:
            # A subject's own contrast takes the sign that the noise has along it.
            signs = np.copysign(1.0, subjects.sums(noise_within * guide_within))
            terms = subjects.to_samples(terms) + within[:, None] * signs[:, subjects.of_sample]

        # Step 3: residuals given Z, at length 1.
        return _orthonormal(without_covariates(terms).transpose(1, 0, 2))

    def fingerprint(terms: Floats) -> Floats:
        return terms @ fixed_vector @ guide_coefficients

    return _distinct(observed, draw_block, fingerprint, n_perms)


def _each_sample_alone(observed: Floats, covariates: Floats, n_perms: int, rng: np.random.Generator) -> Arrangements:
    """Return the draws of a term that rests on one sample: those that rest on each of the others.

    That sample has no residual. Covariates would spread a permuted term over several, which have some.
    """
    n_samples = observed.shape[1]
    chosen = rng.permutation(n_samples)[: n_perms + 1] if n_samples > n_perms + 1 else np.arange(n_samples)
    indicators = (chosen[:, None] == np.arange(n_samples)).astype(float)
    others = _orthonormal((indicators - indicators @ covariates.T @ covariates)[:, None])
    is_observed = np.abs(others[:, 0] @ observed[0]) > 1 - _SAME_DIRECTION
    draws = np.concatenate([observed[None], others[~is_observed][:n_perms]])
    return Arrangements(draws, share_drawn=len(chosen) / n_samples)


def _noise_sd(model: Model, observed: Floats) -> Floats:
    """Return the SD of each sample's noise: the root of what a regression of t_0^2 on Z predicts.

    For two groups, t_0^2 is large on average where the rarer group is common. Samples with more noise get the extreme
    entries, which are that group's, more often. So cases that are common at one level of a covariate stay common there.
    """
    covariates = model.columns[: -model.n_tested].T
    leverage = (observed**2).sum(axis=0)
    predicted = covariates @ np.linalg.lstsq(covariates, leverage)[0]
    return np.sqrt(predicted.clip(tuning.LEAST_NOISE_VARIANCE * leverage.mean()))


def _orthonormal(terms: Floats) -> Floats:
    """Make the terms of each draw orthonormal, and drop the draws that the covariates explain."""
    # Gram-Schmidt by Cholesky's factor, whose diagonal has each term's length given those before it.
    factors = np.linalg.cholesky(terms @ terms.mT + _RIDGE * np.eye(terms.shape[1]))
    lengths = np.diagonal(factors, axis1=1, axis2=2)
    testable = lengths.min(axis=1) > tuning.LEAST_DRAW_LENGTH
    return np.asarray(np.linalg.inv(factors[testable]) @ terms[testable])


class _Subjects:
    """Splits vectors over the samples into a level for each subject, and what varies within the subjects."""

    def __init__(self, model: Model) -> None:
        self.repeated = len(model.subjects) > 0
        self.of_sample = run_ids(model.subjects)
        self._starts = model.subjects[:-1]
        self._levels = subject_levels(model)

    def sums(self, rows: Floats) -> Floats:
        """Sum each subject's samples, along the last axis."""
        return np.add.reduceat(rows, self._starts, axis=-1)

    def to_samples(self, between: Floats) -> Floats:
        """Return the vectors over the samples that have these levels, and nothing else."""
        return between[..., self.of_sample] * self._levels

    def split(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return the subjects' levels, and the rest. An independent sample is a subject, and has no rest."""
        if not self.repeated:
            return rows, np.zeros(rows.shape)
        between = self.sums(rows * self._levels)
        return between, rows - self.to_samples(between)


def subject_levels(model: Model) -> Floats:
    """Return each sample's entry in the unit vector along which its subject's level lies."""
    # A subject's own intercept is weighted as every column is.
    level = model.root_weights if model.correlation == 1 else np.ones(model.columns.shape[1])
    if not len(model.subjects):
        return level
    lengths = np.sqrt(np.add.reduceat(level**2, model.subjects[:-1]))
    return level / lengths[run_ids(model.subjects)]


def sample_orders(model: Model, n_perms: int, seed: int) -> Arrangements:
    """Return plain permutations of the samples that give distinct designs, for tests that move whole samples.

    If each subject has an intercept, its samples move only among themselves.
    """
    rng = np.random.default_rng(seed)
    n_samples = model.columns.shape[1]
    stratum = run_ids(model.subjects) if model.correlation == 1 else np.zeros(n_samples)

    # Samples with the same row of the design and the same weight get the same label, so swapping them is no new order.
    rows = np.vstack([model.columns, model.root_weights])
    scaled_rows = rows / np.abs(rows).max(axis=1, keepdims=True).clip(_TINY)
    labels = _fixed_noise(len(rows)) @ scaled_rows
    fixed_vector = _fixed_noise(n_samples)

    def draw_block() -> Ints:
        return np.argsort(stratum + rng.random((_BLOCK_VECTORS, n_samples)))

    def fingerprint(orders: Ints) -> Floats:
        return labels[orders] @ fixed_vector

    return _distinct(np.arange(n_samples), draw_block, fingerprint, n_perms)


def count_arrangements(labels: Ints) -> int:
    """Return the number of distinct orders of a vector: the multinomial coefficient."""
    count = 1
    n_placed = 0
    for size in np.unique(labels, return_counts=True)[1].tolist():
        n_placed += size
        count *= math.comb(n_placed, size)
    return count


def _distinct(
    observed: NDArray[Any],
    draw_block: Callable[[], NDArray[Any]],
    fingerprint: Callable[[NDArray[Any]], Floats],
    n_perms: int,
) -> Arrangements:
    """Draw until there are ``n_perms`` arrangements beside the observed one, or until no new ones turn up.

    ``fingerprint`` gives each arrangement one number, which another has only if it is the same.
    """
    kept = [observed[None]]
    known = fingerprint(observed[None])
    n_drawn = 0
    n_duplicates = 0
    while len(known) <= n_perms and n_drawn < _PATIENCE * len(known):
        block = draw_block()
        candidates = fingerprint(block)
        new = _first_occurrences(candidates, known)
        kept.append(block[new])
        known = np.r_[known, candidates[new]]
        # A block without any testable draw counts as one, so that the loop ends.
        n_drawn += max(len(block), 1)
        n_duplicates += len(block) - len(new)

    arrangements = np.concatenate(kept)
    if len(known) <= n_perms:
        # No new ones turn up. Put in the order of their fingerprints, the same ones give the same result for any seed.
        order = np.r_[0, 1 + np.argsort(known[1:])]
        return Arrangements(arrangements[order], share_drawn=1.0)
    # The more of the arrangements have been used up, the more often a random draw is a duplicate.
    return Arrangements(arrangements[: n_perms + 1], share_drawn=n_duplicates / n_drawn)


def _first_occurrences(candidates: Floats, known: Floats) -> Ints:
    """Return the positions of the fingerprints that equal neither a known one nor an earlier candidate."""
    every = np.r_[known, candidates]
    order = np.argsort(every)
    starts_of_equals = np.flatnonzero(np.diff(every[order], prepend=-np.inf) > _SAME_FINGERPRINT)
    earliest = np.sort(np.minimum.reduceat(order, starts_of_equals))
    return earliest[earliest >= len(known)] - len(known)


def _ranks(values: Floats) -> Ints:
    """Return the ranks within each row, from 0."""
    ranks = np.empty(values.shape, np.int64)
    np.put_along_axis(ranks, np.argsort(values), np.arange(values.shape[-1]), axis=-1)
    return ranks


def _fixed_noise(size: int, seed: int = 0) -> Floats:
    """Return a vector in general position, which is the same in every call."""
    return np.random.default_rng(seed).normal(size=size)


def _fixed_noise_beside(covariates: Floats) -> Floats:
    """Return the first fixed vector that the orthonormal ``covariates`` do not explain.

    A simulated covariate may come from the same generator and seed. All draws would be orthogonal to that vector.
    """
    seed = 0
    while True:
        vector = _fixed_noise(covariates.shape[1], seed)
        residuals = vector - (covariates @ vector) @ covariates
        if np.linalg.norm(residuals) > _LEAST_UNEXPLAINED * np.linalg.norm(vector):
            return vector
        seed += 1
