"""A quick look at every pair of an exposure and a probe, which says which pairs are worth their full test.

The screen is a partial correlation, from matrix products. It knows nothing of moderation, weights or permutations, so
it is not taken on trust: how far it falls short of the full test is measured on the sampled probes, and allowed for.
Where it is poor, as in a small study, more pairs get their full test.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from dmrkit._analysis.study import Study
from dmrkit._core.values import Chunk
from dmrkit._design.design import Design
from dmrkit._inference import tails
from dmrkit._kernels.basis import DF, complete_basis
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.linear import reduced_residuals
from dmrkit._kernels.runs import bounds_from_sizes
from dmrkit._tuning import exposures as tuning

# A pair's strength is the root of its chi-squared. It is rounded up to a grade, which takes one byte.
_GRADE_WIDTH = 1 / 16
_NO_TEST = 0
_ALWAYS_TESTED = 255
# A sum of squares this small is only rounding.
_CONSTANT = 1e-18


def _terms_of(design: Design, base: Study) -> Floats:
    """Return an exposure's terms x the samples of ``base``, NaN where it was not measured."""
    n_terms = len(design.terms)
    terms = np.full((n_terms, base.adata.n_obs), np.nan)
    terms[:, design.rows] = design.independent.columns[-n_terms:]
    terms = np.ascontiguousarray(terms[:, base.design.rows])
    return terms if base.design.pools is None else base.design.pools.average(terms)


def _directions(terms: Floats, base: Study) -> Floats:
    """Return the terms orthonormal, free of the covariates, and zero where they are missing."""
    residuals = np.nan_to_num(reduced_residuals(base.model, terms))
    return np.linalg.qr(residuals.T)[0].T


def _sums_of_squares(residuals: Floats, subsets: Bools) -> Floats:
    """Return probes x subsets of the samples: the sum of squares around the mean of the subset."""
    indicators = subsets.T.astype(float)
    sums = residuals @ indicators
    return np.asarray(residuals**2 @ indicators - sums**2 / subsets.sum(axis=1).clip(1))


class FullTests(NamedTuple):
    """An exposure's full tests of the probes that were sampled for it."""

    columns: Ints
    log_p: Floats
    """The smaller of the p-values with and without the hypothesis weight."""
    null_share: float
    """The share of true nulls among them, by which the FDR multiplies the exposure's p-values."""


@dataclass(frozen=True)
class Screen:
    """The strength of every pair, by the screen."""

    grades: NDArray[np.uint8]
    """Exposures x probes."""
    n_terms: Ints
    """Of each exposure."""

    @classmethod
    def of(cls, base: Study, designs: Sequence[Design]) -> Self:
        """Screen the exposures of ``designs`` in one pass. ``base`` has the covariates and no tested term."""
        model = base.model
        terms = [_terms_of(design, base) for design in designs]
        n_terms = np.array([len(own) for own in terms])
        first_terms = bounds_from_sizes(n_terms)[:-1]
        directions = np.vstack([_directions(own, base) for own in terms])
        # Exposures that were measured in the same samples share a total sum of squares.
        is_measured = [~np.isnan(own[0]) for own in terms]
        subsets, subset_of = np.unique(is_measured, axis=0, return_inverse=True)
        # The degrees of freedom that the covariates alone leave, on each exposure's samples.
        df = np.array([complete_basis(design.model).counts[DF] for design in designs]) + n_terms

        rule = base.hypothesis_weights

        def grade(chunk: Chunk) -> NDArray[np.uint8]:
            residuals = reduced_residuals(model, chunk.scores)
            np.nan_to_num(residuals, copy=False)

            # Probes x exposures: the squared partial correlation r^2, and its likelihood ratio -df log(1 - r^2).
            explained = np.add.reduceat((residuals @ directions.T) ** 2, first_terms, axis=1)
            total = _sums_of_squares(residuals, subsets)[:, subset_of]
            r_squared = np.minimum(explained / total.clip(_CONSTANT), 1 - 1e-15)
            likelihood_ratio = -df * np.log1p(-r_squared)

            # A weight w above 1 makes a pair stronger: adding 2 log w divides its p-value by about w.
            weights = np.ones(len(residuals)) if rule is None else rule.of(chunk.betas)
            strength = np.sqrt(likelihood_ratio + 2 * np.log(weights.clip(1))[:, None])

            grades = np.ceil(strength / _GRADE_WIDTH).clip(_NO_TEST + 1, _ALWAYS_TESTED).astype(np.uint8)
            missing_share = np.isnan(chunk.scores).mean(axis=1)
            grades[missing_share > tuning.MAX_MISSING_SHARE] = _ALWAYS_TESTED
            grades[total <= _CONSTANT] = _NO_TEST
            return grades

        grades = base.map_chunks(np.arange(base.adata.n_vars), grade)
        return cls(grades.T, n_terms)

    @property
    def n_pairs(self) -> int:
        """How many pairs have a probe that varies among the exposure's samples."""
        return int(np.count_nonzero(self.grades))

    def _least_p(self, exposure: int, sampled: FullTests, strictest: float) -> Floats:
        """Return, for each grade, the smallest p-value that an exposure's full test may give, weighted or not."""
        n_terms = self.n_terms[exposure]
        grades = self.grades[exposure, sampled.columns]

        # The strengths that the full tests' p-values stand for. A pair has only to pass the strictest cut, so what it
        # has beyond that is no shortfall.
        full_p = np.exp(sampled.log_p)
        full_strengths = np.sqrt(special.chdtri(n_terms, full_p.clip(strictest, 1)))
        comparable = ~np.isnan(full_strengths) & (grades != _NO_TEST)
        shortfall = np.max(full_strengths - grades * _GRADE_WIDTH, where=comparable, initial=0.0)

        # The largest shortfall among all probes exceeds that among the sampled ones.
        allowance = tuning.SHORTFALL_FACTOR * (shortfall + _GRADE_WIDTH)
        largest_strengths = np.arange(_ALWAYS_TESTED + 1) * _GRADE_WIDTH + allowance
        least = sampled.null_share * np.exp(tails.log_chi2_tail(largest_strengths**2, n_terms))
        least[_NO_TEST] = np.inf
        least[_ALWAYS_TESTED] = 0.0
        return least

    def candidates(self, sampled: Sequence[FullTests], max_p: float, max_fdr: float) -> tuple[float, Iterator[Ints]]:
        """Return a p-value beyond which no pair is within ``max_p`` or ``max_fdr``, and the probes that may reach it.

        Both ``sampled`` and the probes come by exposure.
        """
        n_pairs = max(self.n_pairs, 1)
        strictest = max(max_p, max_fdr / n_pairs)

        # Exposures x grades: the smallest p-value that a pair may have, and the number of such pairs.
        least_p = np.array([self._least_p(number, own, strictest) for number, own in enumerate(sampled)])
        counts = np.array([np.bincount(own, minlength=_ALWAYS_TESTED + 1) for own in self.grades])

        # Benjamini and Hochberg's cut, if every pair had its smallest p-value. The true cut is no higher.
        order = np.argsort(least_p, axis=None)
        ranks = counts.ravel()[order].cumsum()
        cuts = max_fdr * ranks / n_pairs
        cut = float(np.max(cuts, where=least_p.ravel()[order] <= cuts, initial=strictest))

        may_reach = least_p <= cut
        probes = (np.flatnonzero(by_grade[grades]) for by_grade, grades in zip(may_reach, self.grades, strict=True))
        return cut, probes
