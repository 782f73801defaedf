"""How far the probes' variance ratios are to be believed (docs/formulas.md, section 4).

A variance ratio rho is an effect's robust variance over its pooled one. It is above 1 where the samples that carry the
effect are noisier than the rest. Permutations mix those samples with the others, so they cannot show what that does to
a t. But they do show how much the ratios vary by chance, and whatever the observed design has beyond that is real.

Only probes without an effect can be false hits, so all this is learnt from probes whose effect is weak. At a strong
one, a sample that is mislabelled, or a tumour that lacks the change, is an outlier that says nothing of the others.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from dmrkit._kernels.jit import Floats
from dmrkit._tuning import engine as tuning

# These keep the log of a ratio finite, and a spread above zero.
_LEAST_RATIO = 1e-6
_LEAST_SPREAD = 1e-6
# These keep the log of 1 - R^2 finite, and a sum of weights above zero.
_LEAST_UNEXPLAINED = 1e-4
_LEAST_WEAKNESS = 1e-9


def weakness(r2: Floats, df: Floats) -> Floats:
    """Return probes x columns of omega = p / (p + 0.01), with p from least squares. Strong effects make it small."""
    # Wallace's formula, without a prior.
    chi2 = (0.5 - df[:, None]) * np.log(np.maximum(1 - np.abs(r2), _LEAST_UNEXPLAINED))
    p = special.erfc(np.sqrt(chi2 / 2))
    return np.asarray(p / (p + tuning.STRONG_EFFECT_P) + _LEAST_WEAKNESS)


class RatioSummary(NamedTuple):
    """The variance ratios of the probes in S, summarised as draws x directions."""

    mean: Floats
    """The mean of rho."""
    spread: Floats
    """V_b: the variance of log rho. It is taken only for the first draws."""
    squared_skewness: Floats
    """K_b: the mean of gamma^2."""

    @classmethod
    def of(cls, ratios: Floats, skewness: Floats, weights: Floats, n_terms: int, n_spreads: int) -> Self:
        """Summarise probes x columns of rho and gamma by weighted means, with the spread of ``n_spreads`` draws."""
        shares = weights / weights.sum(axis=0)
        mean = np.einsum("jb,jb->b", shares, ratios)
        squared_skewness = np.einsum("jb,jb,jb->b", shares, skewness, skewness)

        # V = 2 mean(max(log rho - median, 0)^2). Only high ratios make false hits, so the upper half stands for both.
        with_spread = slice(n_spreads * n_terms)
        log_ratios = np.log(np.ascontiguousarray(ratios[:, with_spread].T).clip(_LEAST_RATIO))
        shares = np.ascontiguousarray(shares[:, with_spread].T)
        above_median = (log_ratios - _weighted_medians(log_ratios, shares)[:, None]).clip(0)
        spread = 2 * np.vecdot(shares, above_median**2) + _LEAST_SPREAD
        return cls._make(each.reshape(-1, n_terms) for each in (mean, spread, squared_skewness))


def _weighted_medians(rows: Floats, shares: Floats) -> Floats:
    """Return the median of each row, whose ``shares`` sum to 1. It is interpolated, so that rounding cannot move it."""
    medians = np.empty(len(rows))
    for i, order in enumerate(np.argsort(rows)):
        in_order = shares[i, order]
        medians[i] = np.interp(0.5, in_order.cumsum() - in_order / 2, rows[i, order])
    return medians


def genome_ratios(mean_ratios: Floats, n_probes: float, replicated: Floats, typically_replicated: Floats) -> Floats:
    """Return G_b: each draw's mean ratio over ``n_probes``, shrunk towards 1. The last two arguments are tau."""
    ratios = (n_probes * mean_ratios + tuning.PRIOR_PROBES) / (n_probes + tuning.PRIOR_PROBES)

    # A draw that rests on one sample or subject fits it exactly, so its ratio is low whatever the variances are.
    ratios = np.maximum(ratios, 1 + replicated * (ratios - 1))

    # It also takes up more of that subject's own response than a draw does that is better replicated.
    return np.asarray(ratios * np.maximum(typically_replicated / replicated, 1))


class VariancePenalty(NamedTuple):
    """What the observed design's statistics are charged for variance ratios that really differ between probes."""

    weight: Floats
    """W: the weight of a probe's own ratio, against the genome's. Like the next, there is one for each direction."""
    allowance: Floats
    """a: what is added to one over the degrees of freedom of all probes, for what shrunken ratios leave uncorrected."""

    @classmethod
    def none(cls) -> Self:
        """Return the penalty that gives every probe the genome's ratio."""
        return cls(weight=np.zeros(1), allowance=np.zeros(1))

    @classmethod
    def fit(cls, summary: RatioSummary, concentration: Floats, n_weak: float) -> Self:
        """Return W and a, by comparing draw 0 with the permutations. ``concentration`` is each draw's kappa_b."""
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

        # A shrunken ratio is uncertain, and too low for the noisiest probes. As in Welch's test, an uncertain variance
        # costs degrees of freedom. That matters little for a moderate t, and much for one that could be the best of a
        # genome. The cost is that of the sampling variance, up to a limit, as far as the differences are real.
        uncertainty = weight**2 * sampling_variance / (sampling_variance + tuning.HALF_ALLOWANCE_SPREAD)

        # Skewness that permutations remove lengthens one tail of the observed t.
        excess_skewness = _excess_over_permutations(squared_skewness)  # K+
        allowance = tuning.SPREAD_ALLOWANCE * uncertainty + tuning.SKEWNESS_ALLOWANCE * excess_skewness

        # If all probes are strong, the summaries are theirs after all. So one more weak probe counts, which needs none.
        return cls(weight, allowance * n_weak / (n_weak + 1))

    def apply(self, relative_ratios: Floats) -> Floats:
        """Return F_j0 / G_0 = 1 + W max(rho / G_0 - 1, 0), from probes x directions of rho / G_0.

        No probe is given less than the genome's ratio, since a ratio that is low by chance would make a false hit.
        """
        return np.asarray(1 + self.weight * (relative_ratios - 1).clip(0))


def _excess_over_permutations(draws: Floats) -> Floats:
    """Return how far a summary of draw 0 lies above the permutations' median, or 0."""
    return np.asarray(draws[0] - np.median(draws[1:], axis=0)).clip(0)
