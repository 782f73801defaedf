"""How much cohorts' estimates differ, beyond their sampling errors."""

from typing import NamedTuple

import numpy as np
from scipy import special

from dmrkit._inference.pooling import Between, Pooled
from dmrkit._kernels.jit import Floats


class Sampled(NamedTuple):
    """Rows x cohorts of estimates, and how much they would vary between samples of their cohort; NaN where missing.

    An error that was scaled to give a p-value is no such thing. It describes the cohort without the effect, and at a
    strong hit it can be several times too large.
    """

    estimates: Floats
    errors: Floats
    df: Floats
    """The errors' degrees of freedom, which may be infinite."""


def heterogeneity(cohorts: Sampled, between: Between | None = None) -> dict[str, Floats]:
    """Return the columns that say how much the cohorts disagree. I^2 is from Q, unless ``between`` estimates tau^2."""
    pooled = Pooled.of(cohorts.estimates, cohorts.errors, between)
    return {"q": pooled.q, "i2": pooled.i2, "pvalue_heterogeneity": _tail_of_q(pooled.q, pooled.df + 1, cohorts)}


def _tail_of_q(q: Floats, k: Floats, cohorts: Sampled) -> Floats:
    """Return the p-value of Cochran's Q of k cohorts, by Welch's test (doi:10.1093/biomet/38.3-4.330).

    Q is chi-squared only if the errors are known. Those of small cohorts are not, and their Q is larger by chance.
    """
    weights = cohorts.errors**-2.0
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = weights / np.nansum(weights, axis=1, keepdims=True)
        # How uncertain the weights are: 0 if all errors are known.
        uncertainty = np.nansum((1 - shares) ** 2 / cohorts.df, axis=1)
        f = q / (k - 1) / (1 + 2 * uncertainty * (k - 2) / (k**2 - 1))
        denominator_df = (k**2 - 1) / (3 * uncertainty)
    p = np.where(uncertainty > 0, special.fdtrc(k - 1, denominator_df, f), special.chdtrc(k - 1, q))
    return np.where(k > 1, p, np.nan)
