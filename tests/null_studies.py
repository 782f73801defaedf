"""Whether a tool holds its error rate, from its runs on studies in which nothing is associated.

A count of false alarms in a few dozen runs cannot tell 5% from 10%. Two things can. The smallest padj of a run should
be uniform or larger, which uses every run and not one in twenty. And the runs of related cases can be counted together.
"""

import numpy as np
from scipy import stats

# A sound tool fails each check this seldom.
BY_CHANCE = 1 / 300


def smallest_padj(table, column="padj"):
    return np.nanmin([1, *table[column]])


def assert_holds_its_rate(smallest, familywise=None):
    """Check the smallest padj of some runs. Where that is an FDR, which need not be uniform, give the fwer too.

    A tool that makes twice the tests that it corrects for fails this four times in five with 40 runs. One that has
    false alarms in 10% of the runs, and is otherwise sound, fails nine times in ten with 500.
    """
    smallest = np.ravel(smallest)
    assert np.sum(smallest <= 0.05) <= stats.binom.isf(BY_CHANCE, len(smallest), 0.05)
    mean = np.mean(smallest if familywise is None else familywise)
    assert mean >= stats.norm.ppf(BY_CHANCE, 0.5, np.sqrt(1 / 12 / len(smallest)))
