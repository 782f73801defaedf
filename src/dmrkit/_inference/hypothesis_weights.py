"""Weights that give the probes which vary more a larger part of the error rate (docs/formulas.md, section 6).

Real changes are commoner, and larger in beta, where betas vary. No permutation changes a probe's SD, so the weighted
statistic can be permuted like any other, and the error rates hold whether or not the weights are apt.
"""

from typing import NamedTuple, Self

import numpy as np

from dmrkit._core.tables import PValues
from dmrkit._kernels.hypothesis_weights import row_sds
from dmrkit._kernels.jit import Floats
from dmrkit._tuning import engine as tuning


class HypothesisWeights(NamedTuple):
    """The rule that gives a probe its weight. The weights have a mean of 1 in S."""

    mean_sd: float

    @classmethod
    def fit(cls, betas: Floats) -> Self:
        """Return the rule for a study, from the probes x samples of S."""
        return cls(float(row_sds(betas).mean()))

    def of(self, betas: Floats) -> Floats:
        """Return the weights of probes x samples of betas."""
        relative_sds = row_sds(betas) / self.mean_sd
        return np.asarray(tuning.EVEN_WEIGHT_SHARE + (1 - tuning.EVEN_WEIGHT_SHARE) * relative_sds)


def with_weighted_rates(plain: PValues, weighted: PValues, weights: Floats) -> PValues:
    """Return each test's own p-value, with the error rates of its weighted statistic. Neither rate is below it."""
    p = np.exp(plain.log_p)
    return plain._replace(
        fwer=np.maximum(weighted.fwer, p),
        fdr=np.maximum(weighted.fdr, p),
        hypothesis_weights=np.where(np.isnan(p), np.nan, weights),
        null_share=weighted.null_share,
    )
