"""Reads from sequencing, as values that linear models can take.

A proportion's mean does not depend on its depth, as that of its logit does. So the models see the residuals of a
logistic regression on the covariates, which are linear in the proportions. Each sample's deviation is scaled by its
precision, so that all have the same variance.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special

from dmrkit._kernels.basis import Model
from dmrkit._kernels.counts import pearson_residuals
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.logistic import covariate_fits
from dmrkit._kernels.runs import row_classes

_DISPERSIONS = 1e-3, 0.5
# Files give proportions in whole percent at worst, which may have been cut off and not rounded.
_ROUNDING = 0.0101


def are_proportions_of(betas: Floats, methylated: Floats, depth: Floats) -> Bools:
    """Say which values are missing, or are methylated / depth or the (methylated + 0.5) / (depth + 1) of 0.1.0."""
    with np.errstate(invalid="ignore", divide="ignore"):
        plain = np.abs(betas - methylated / depth)
        shrunk = np.abs(betas - (methylated + 0.5) / (depth + 1))
    return np.isnan(plain) | (np.minimum(plain, shrunk) <= _ROUNDING)


def with_half_reads(proportions: Floats, n_reads: Floats) -> Floats:
    """Add half a read of each kind, which keeps log odds finite and all but unbiased.

    Proportions that are compared get the same ``n_reads``, so that their depths do not set them apart.
    """
    return (proportions * n_reads + 0.5) / (n_reads + 1)


def is_saturated(columns: Floats, subjects: Ints) -> bool:
    """Say whether terms give each kind of sample a mean of its own. A logistic fit is then the same as a linear one."""
    if len(subjects):
        return len(columns) == 1
    return bool(row_classes(columns).max() < np.count_nonzero(columns.any(axis=1)))


class Reads(NamedTuple):
    """Sites x samples."""

    proportions: Floats
    """NaN where there are no reads."""
    depth: Floats

    @classmethod
    def of(cls, betas: Floats, depth: Floats) -> Self:
        """Recover the counts. Rounding does so from (methylated + 0.5) / (depth + 1) too, which 0.1.0 stored."""
        with np.errstate(invalid="ignore"):
            return cls(np.rint(betas * depth) / depth, depth)

    def without_covariates(self, model: Model, dispersion: float) -> Floats:
        """Return the proportions less their logistic fit to the nuisance terms."""
        weights = np.where(np.isnan(self.proportions), 0.0, self.depth / (1 + (self.depth - 1) * dispersion))
        n_reads = weights.sum(axis=1, keepdims=True).clip(1)
        shrunk = with_half_reads(self.proportions, n_reads)
        return (shrunk - covariate_fits(model, shrunk, weights)) * (n_reads + 1) / n_reads

    def dispersion(self, model: Model) -> float:
        """Return the one dispersion at which the residuals of the whole model have the variance that it predicts."""

        def surplus(dispersion: float) -> float:
            residuals, sites = pearson_residuals(model._replace(n_tested=0), *self, dispersion, self.proportions)
            return float(np.nansum(residuals**2) - sites[2].clip(0).sum())

        low, high = _DISPERSIONS
        return (
            low if surplus(low) <= 0 else high if surplus(high) >= 0 else optimize.brentq(surplus, low, high, rtol=0.01)
        )


class Weighed(NamedTuple):
    """Sites x samples on three scales, given the covariates."""

    scores: Floats
    """Pearson residuals."""
    betas: Floats
    m_values: Floats
    sds: Floats
    """Of each site's M-values, as the model predicts it."""
    beta_sds: Floats
    """Likewise of its betas."""

    @classmethod
    def of(cls, reads: Reads, model: Model, dispersion: float, *, logistic: bool = False) -> Self:
        """Weigh each sample by its depth. With ``logistic``, the covariates add as logits and not as proportions."""
        centred = reads.without_covariates(model, dispersion) if logistic else reads.proportions
        scores, (mean, root_weight, _) = pearson_residuals(model, *reads, dispersion, centred)
        betas = mean[:, None] + (np.sqrt((mean * (1 - mean)).clip(0)) / root_weight)[:, None] * scores

        # Half a read of each kind keeps the logit finite. It also gives a site at which all reads agree the wide SD
        # that its M-value has, so that it counts for little in a region.
        n_reads = root_weight**2 * scores.shape[1]
        level = with_half_reads(mean, n_reads)
        beta_sds = np.sqrt(level * (1 - level)) / root_weight
        sds = beta_sds / (level * (1 - level) * np.log(2))
        m_values = (special.logit(level) / np.log(2))[:, None] + sds[:, None] * scores
        return cls(scores, betas, m_values, sds, beta_sds)
