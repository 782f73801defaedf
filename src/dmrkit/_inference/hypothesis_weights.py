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
    uneven_share: float
    """The share of the weights that follows the SDs."""

    @classmethod
    def fit(cls, betas: Floats, n_arrangements: float) -> Self:
        """Return the rule for a study, from the probes x samples of S."""
        # Among very few samples, a large SD is itself a large effect in one arrangement, or in its mirror image. The
        # other arrangements cannot show how far that goes.
        checked = max(1 - 2 * tuning.UNSEEN_ARRANGEMENTS / n_arrangements, 0)
        return cls(float(row_sds(betas).mean()), (1 - tuning.EVEN_WEIGHT_SHARE) * checked)

    def of(self, betas: Floats) -> Floats:
        """Return the weights of probes x samples of betas."""
        return np.asarray(1 + self.uneven_share * (row_sds(betas) / self.mean_sd - 1))


def with_weighted_rates(plain: PValues, weighted: PValues, weights: Floats) -> PValues:
    """Return each test's own p-value, with the error rates of its weighted statistic. Neither rate is below it."""
    p = np.exp(plain.log_p)
    return plain._replace(
        fwer=np.maximum(weighted.fwer, p),
        fdr=np.maximum(weighted.fdr, p),
        hypothesis_weights=np.where(np.isnan(p), np.nan, weights),
        null_share=weighted.null_share,
    )
