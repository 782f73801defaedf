"""The constants of the screen and the p-values of ``exposures``. All were set by judgement."""

FIRST_PERMUTATIONS = 63
"""The permutations of the sampled probes that give an exposure its first null distribution.

With 1,000 probes, that is 63,000 permuted statistics. An exposure that may have hits gets the permutations of ``ewas``.
"""

MAX_MISSING_SHARE = 0.1
"""A probe that misses more of its values always gets the full test, as the screen takes missing residuals for zeros."""

SHORTFALL_FACTOR = 1.5
"""How many times the screen's largest shortfall among the sampled probes is allowed for among all probes.

A larger factor gives more pairs their full test, which costs time and loses no hit.
"""
