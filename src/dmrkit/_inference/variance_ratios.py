"""How far the probes' variance ratios are to be believed (docs/formulas.md, section 4).

A variance ratio rho is an effect's robust variance over its pooled one. It is above 1 where the samples that carry the
effect are noisier than the rest. Permutations mix those samples with the others, so they cannot show what that does to
a t. But they do show how much the ratios vary by chance, and whatever the observed design has beyond that is real.
"""

from typing import NamedTuple, Self

import numpy as np

from dmrkit._kernels.jit import Floats
from dmrkit._tuning import engine as tuning

# These keep the log of a ratio finite, and a spread above zero.
_LEAST_RATIO = 1e-6
_LEAST_SPREAD = 1e-6


class RatioSummary(NamedTuple):
    """The variance ratios of the probes in S, summarised as draws x directions."""

    mean: Floats
    """The mean of rho."""
    spread: Floats
    """V_b: the variance of log rho. It is taken only for the first draws."""
    squared_skewness: Floats
    """K_b: the mean of gamma^2."""

    @classmethod
    def of(cls, ratios: Floats, skewness: Floats, n_terms: int, n_spreads: int) -> Self:
        """Summarise probes x columns of rho and gamma, with the spread of the first ``n_spreads`` draws."""
        # V = 2 mean(max(log rho - median, 0)^2). Only high ratios make false hits, so the upper half stands for both.
        log_ratios = np.log(np.ascontiguousarray(ratios[:, : n_spreads * n_terms].T).clip(_LEAST_RATIO))
        above_median = (log_ratios - np.median(log_ratios, axis=1, keepdims=True)).clip(0)
        spread = 2 * np.mean(above_median**2, axis=1) + _LEAST_SPREAD

        squared_skewness = np.einsum("jb,jb->b", skewness, skewness) / len(skewness)
        return cls._make(each.reshape(-1, n_terms) for each in (ratios.mean(axis=0), spread, squared_skewness))


def genome_ratios(mean_ratios: Floats, n_probes: int) -> Floats:
    """Return G_b: each draw's mean ratio over ``n_probes``, shrunk towards 1."""
    return (n_probes * mean_ratios + tuning.PRIOR_PROBES) / (n_probes + tuning.PRIOR_PROBES)


class VariancePenalty(NamedTuple):
    """What the observed design's statistics are charged for variance ratios that really differ between probes."""

    weight: Floats
    """W: the weight of a probe's own ratio, against the genome's. Like the next, there is one for each direction."""
    allowance: Floats
    """L: a factor on the ratios of all probes, for what shrunken ratios leave uncorrected."""

    @classmethod
    def none(cls) -> Self:
        """Return the penalty that gives every probe the genome's ratio."""
        return cls(weight=np.zeros(1), allowance=np.ones(1))

    @classmethod
    def fit(cls, summary: RatioSummary, concentration: Floats) -> Self:
        """Return W and L, by comparing draw 0 with the permutations. ``concentration`` is each draw's kappa_b."""
        if len(summary.mean) < 2:
            return cls.none()

        # Chance gives more spread and skewness where a draw rests on fewer samples, so put all on draw 0's footing.
        relative_concentration = concentration / concentration[0]
        spread = summary.spread / relative_concentration[: len(summary.spread)]
        squared_skewness = summary.squared_skewness / relative_concentration

        # Empirical Bayes: log ratios differ between probes by sampling error, which the permutations measure, and by
        # real differences. The real share is the weight of a probe's own ratio.
        sampling_variance = np.median(spread[1:], axis=0)  # V~
        real_variance = _excess_over_permutations(spread)  # V+
        weight = real_variance / (real_variance + sampling_variance)

        # A shrunken ratio is uncertain, with a posterior variance of W V~ in logs. It is too low for the noisiest
        # probes, so all ratios are raised: in proportion to that variance at first, and then by less.
        uncertainty = weight * sampling_variance / (sampling_variance + tuning.HALF_ALLOWANCE_SPREAD)

        # Skewness that permutations remove lengthens one tail of the observed t. This is about sqrt(K+), unless slight.
        excess = _excess_over_permutations(squared_skewness)  # K+
        skewness = excess / np.sqrt(excess + tuning.SLIGHT_SKEWNESS**2).clip(_LEAST_SPREAD)

        log_allowance = tuning.SPREAD_ALLOWANCE * uncertainty + tuning.SKEWNESS_ALLOWANCE * skewness
        return cls(weight, np.exp(log_allowance))

    def apply(self, relative_ratios: Floats) -> Floats:
        """Return F_j0 / G_0 = L (1 + W max(rho / G_0 - 1, 0)), from probes x directions of rho / G_0.

        No probe is given less than the genome's ratio, since a ratio that is low by chance would make a false hit.
        """
        shrunken = 1 + self.weight * (relative_ratios - 1).clip(0)
        return np.asarray(shrunken * self.allowance)


def _excess_over_permutations(draws: Floats) -> Floats:
    """Return how far a summary of draw 0 lies above what chance gives the permutations, or 0."""
    by_chance = np.quantile(draws[1:], tuning.CHANCE_QUANTILE, axis=0)
    return np.asarray(draws[0] - by_chance).clip(0)
