"""The tuned constants with which ``meta`` and ``dmrff_meta`` read a cohort's table.

The thresholds at which the cohort tools refuse their input change no p-value, and stay beside their checks.
"""

NEARLY_ONE = 0.9
"""The p-value from which a test is taken to have found nothing at all.

A probe with an effect of exactly 0, no standard error and such a p-value counts with its cohort's typical error. A
statistic of 0 beside an effect and a smaller p-value is no test of "no effect". Set by judgement, for limma's tables of
rounded values.
"""
