"""Reads from sequencing, as values that linear models can take.

A proportion's mean does not depend on its depth, as that of its logit does. So the models see the residuals of a
logistic regression on the covariates, which are linear in the proportions. Each sample's deviation is scaled by its
precision, so that all have the same variance.

That precision is beta-binomial. From n reads, a proportion with the mean mu has the variance mu (1 - mu) / w, where
w = n / (1 + (n - 1) phi), and phi is the dispersion that all sites share.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special

from dmrkit._kernels.basis import Model
from dmrkit._kernels.counts import pearson_residuals
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.logistic import covariate_fits
from dmrkit._kernels.runs import row_classes
from dmrkit._tuning import counts as tuning

# Files give proportions in whole percent at worst, which may have been cut off and not rounded.
_ROUNDING = 0.0101
# The relative error to which the dispersion is solved for.
_DISPERSION_TOLERANCE = 0.01


def are_proportions_of(betas: Floats, methylated: Floats, depth: Floats) -> Bools:
    """Say which values are missing, or are methylated / depth or the (methylated + 0.5) / (depth + 1) of 0.1.0."""
    with np.errstate(invalid="ignore", divide="ignore"):
        from_plain = np.abs(betas - methylated / depth)
        from_shrunk = np.abs(betas - (methylated + 0.5) / (depth + 1))
    return np.isnan(from_plain) | (np.minimum(from_plain, from_shrunk) <= _ROUNDING)


def with_half_reads(proportions: Floats, n_reads: Floats) -> Floats:
    """Add half a read of each kind, which keeps log odds finite and all but unbiased.

    Proportions that are compared get the same ``n_reads``, so that their depths do not set them apart.
    """
    return (proportions * n_reads + tuning.PSEUDO_READS) / (n_reads + 2 * tuning.PSEUDO_READS)


def is_saturated(columns: Floats, subjects: Ints) -> bool:
    """Say whether terms give each kind of sample a mean of its own. A logistic fit is then the same as a linear one."""
    if len(subjects):
        return len(columns) == 1
    n_kinds = row_classes(columns).max() + 1
    n_terms = np.count_nonzero(columns.any(axis=1))
    return bool(n_kinds <= n_terms)


class Reads(NamedTuple):
    """The counts of some sites, as sites x samples."""

    proportions: Floats
    """The share of the reads that are methylated. NaN where there are no reads."""
    depth: Floats

    @classmethod
    def of(cls, betas: Floats, depth: Floats) -> Self:
        """Recover the counts. Rounding does so from (methylated + 0.5) / (depth + 1) too, which 0.1.0 stored."""
        with np.errstate(invalid="ignore"):
            return cls(np.rint(betas * depth) / depth, depth)

    def weights(self, dispersion: float) -> Floats:
        """Return how many independent reads each proportion is worth: n / (1 + (n - 1) phi), or 0 if it is missing."""
        return np.where(np.isnan(self.proportions), 0.0, self.depth / (1 + (self.depth - 1) * dispersion))

    def dispersion(self, model: Model) -> float:
        """Return the dispersion at which Pearson's chi-squared of the whole model equals its degrees of freedom.

        Both are summed over the sites. The chi-squared falls as the dispersion grows.
        """
        whole_model = model._replace(n_tested=0)

        def excess(dispersion: float) -> float:
            fit = pearson_residuals(whole_model, self.proportions, self.proportions, self.weights(dispersion))
            return float(np.nansum(fit.residuals**2) - fit.df.clip(0).sum())

        if excess(tuning.MIN_DISPERSION) <= 0:
            return tuning.MIN_DISPERSION
        if excess(tuning.MAX_DISPERSION) >= 0:
            return tuning.MAX_DISPERSION
        return optimize.brentq(excess, tuning.MIN_DISPERSION, tuning.MAX_DISPERSION, rtol=_DISPERSION_TOLERANCE)


def _logistic_residuals(model: Model, proportions: Floats, weights: Floats) -> Floats:
    """Return the proportions less their logistic fit to the nuisance terms."""
    n_reads = weights.sum(axis=1, keepdims=True).clip(1)
    # Half a read keeps the fit finite where a covariate separates the methylated reads from the others.
    shrunk = with_half_reads(proportions, n_reads)
    residuals = shrunk - covariate_fits(model, shrunk, weights)
    # It also shrank the differences between samples, which this undoes.
    return residuals * (n_reads + 2 * tuning.PSEUDO_READS) / n_reads


class ScaledResiduals(NamedTuple):
    """The same residuals given the covariates on three scales, each as sites x samples."""

    scores: Floats
    """Pearson residuals."""
    betas: Floats
    """The site's mean, plus the scores in SDs of a proportion of typical depth."""
    m_values: Floats
    """The site's log2 odds, plus the scores times ``sds``."""
    sds: Floats
    """The SD of each site's M-values, as the model predicts it."""
    beta_sds: Floats
    """The SD of each site's betas, as the model predicts it."""

    @classmethod
    def of(cls, reads: Reads, model: Model, dispersion: float, *, logistic: bool = False) -> Self:
        """Weigh each sample by its depth. With ``logistic``, the covariates add as logits and not as proportions."""
        weights = reads.weights(dispersion)
        response = _logistic_residuals(model, reads.proportions, weights) if logistic else reads.proportions
        scores, mean, root_weight, _ = pearson_residuals(model, response, reads.proportions, weights)
        typical_sd = np.sqrt((mean * (1 - mean)).clip(0)) / root_weight
        betas = mean[:, None] + typical_sd[:, None] * scores

        # Half a read of each kind keeps the logit finite. It also gives a site at which all reads agree the wide SD
        # that its M-value has, so that it counts for little in a region.
        n_reads = root_weight**2 * scores.shape[1]
        level = with_half_reads(mean, n_reads)
        beta_sds = np.sqrt(level * (1 - level)) / root_weight
        # The delta method: M = log2(p / (1 - p)) has the slope 1 / (p (1 - p) log 2).
        sds = beta_sds / (level * (1 - level) * np.log(2))
        m_level = special.logit(level) / np.log(2)
        m_values = m_level[:, None] + sds[:, None] * scores
        return cls(scores, betas, m_values, sds, beta_sds)
