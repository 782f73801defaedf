"""The constants of the model for counts of reads. Code reads them from here when it is called."""

DISPERSION_SITES = 2000
"""How many sites the dispersion is estimated from. Set by judgement."""

MIN_DISPERSION = 1e-3
"""The least beta-binomial dispersion that a study is given.

A sample then weighs no more than 1,000 independent reads, however deep it is. Set by judgement.
"""

MAX_DISPERSION = 0.5
"""The largest dispersion that a study is given.

A deep sample then weighs as much as two independent reads. Set by judgement.
"""

PSEUDO_READS = 0.5
"""The reads of each kind that are added before a logit is taken.

Half a read is the usual continuity correction, which makes the log odds all but unbiased. It was not tuned.
"""
