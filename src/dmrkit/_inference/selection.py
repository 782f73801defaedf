"""Whether p-values are those of all tests, or of the hits alone."""

import numpy as np

from dmrkit._kernels.jit import Floats

# In a whole table, more than 1% of p-values are above a half, even between tissues.
_HIGH_QUANTILE, _UNLIKELY = 0.99, 1e-6


def selection_among(log_p: Floats, fewest: int) -> str | None:
    """Say what shows that at least ``fewest`` p-values are a selection of the best, if anything does."""
    log_p = log_p[~np.isnan(log_p)]
    if len(log_p) < fewest:
        return None
    high = float(np.quantile(log_p, _HIGH_QUANTILE, method="higher"))
    if high >= np.log(0.5) or len(log_p) * high >= np.log(_UNLIKELY):
        return None
    share = "All" if high == log_p.max() else "Nearly all"
    return f"{share} of the {len(log_p):,} p-values are {np.exp(high):.2g} or less, so they are a selection of the best"
