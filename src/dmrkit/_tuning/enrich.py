"""The tuned constant of ``enrich``. Its error rates are in docs/benchmarks/biology.md."""

LOCUS_GAP = 1000
"""Hits up to this many bases apart count as one finding, since such CpGs are often methylated alike.

Set by judgement.
"""
