"""Error rates over several analyses, from those that each has for its own tests."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from dmrkit._kernels.jit import Floats


def _n_at_most(values: Floats) -> Floats:
    """Return how many of the values are at most each one. Missing ones stay so."""
    return np.asarray(stats.rankdata(values, method="max", nan_policy="omit"), float)


def fwer_over_all(own: Sequence[Floats]) -> list[Floats]:
    """Return Bonferroni's correction of each analysis's family-wise p-values."""
    return [np.minimum(len(own) * fwer, 1) for fwer in own]


def fdr_over_all(own: Sequence[Floats]) -> list[Floats]:
    """Return false discovery rates for the tests of all analyses in one list.

    This is Benjamini and Hochberg's procedure, in which every analysis may have as many false hits. It needs only each
    one's own rates, so it keeps what a method knows of its null distribution and of the tests that it does not list.
    """
    # A list of R hits at the rate q has q R false ones.
    n_false = np.concatenate([fdr * _n_at_most(fdr) for fdr in own])
    # If each of the K analyses is cut where it has that many, there are K times as many among all their hits.
    rate = len(own) * n_false / _n_at_most(n_false)

    # A test gets the lowest rate of any list that has it. Missing values sort last, and fmin passes over them.
    from_worst = np.argsort(n_false)[::-1]
    rate[from_worst] = np.fmin.accumulate(rate[from_worst])

    # An analysis is also read alone, so it may not gain hits from the others' many true ones.
    parts = np.split(rate.clip(max=1), np.cumsum([len(fdr) for fdr in own])[:-1])
    return [np.maximum(part, fdr) for part, fdr in zip(parts, own, strict=True)]
