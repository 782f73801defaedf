"""Whether p-values are those of all tests, or of the hits alone."""

import numpy as np

from dmrkit._kernels.jit import Floats

# In a whole table, more than 1% of p-values are above a half, even between tissues.
_HIGH_QUANTILE = 0.99
# A short table may lack those by chance. That is ruled out where its probability is below this.
_UNLIKELY = 1e-6


def selection_among(log_p: Floats, fewest: int) -> str | None:
    """Say what shows that at least ``fewest`` p-values are a selection of the best, if anything does."""
    log_p = log_p[~np.isnan(log_p)]
    if len(log_p) < fewest:
        return None
    log_high = float(np.quantile(log_p, _HIGH_QUANTILE, method="higher"))
    # n uniform p-values are all below p with the probability p^n.
    log_chance = len(log_p) * log_high
    if log_high >= np.log(0.5) or log_chance >= np.log(_UNLIKELY):
        return None
    share = "All" if log_high == log_p.max() else "Nearly all"
    high = np.exp(log_high)
    return f"{share} of the {len(log_p):,} p-values are {high:.2g} or less, so they are a selection of the best"
