"""The tuned constants with which ``meta`` and ``dmrff_meta`` read a cohort's table.

The thresholds at which the cohort tools refuse their input change no p-value, and stay beside their checks.
"""

NEARLY_ONE = 0.9
"""The p-value from which a test is taken to have found nothing at all.

A probe with an effect of exactly 0, no standard error and such a p-value counts with its cohort's typical error. A
statistic of 0 beside an effect and a smaller p-value is no test of "no effect". Set by judgement, for limma's tables of
rounded values.
"""

# The empirical null of a cohort (empirical_null.py)

EFFECT_DISTANCE_RANGE = (2.0, 10.0)
"""How far from the null the real effects of either sign are centred, in SDs of the null.

Components that came closer could take over the null's own shoulders. Set by judgement.
"""

EFFECT_SPREAD_RANGE = (1.0, 10.0)
"""The SD of those effects' z-scores over the null's. They have its noise and more. The upper end is by judgement."""

PRIOR_NULL_SCORES = 20
"""This many more z-scores are taken to be null, so that the other two components do not fit chance. By judgement."""
