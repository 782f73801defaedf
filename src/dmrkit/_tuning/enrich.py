"""The tuned constant of ``enrich``. Its error rates are in docs/benchmarks/biology.md."""

LOCUS_GAP = 1000
"""Hits up to this many bases apart count as one finding, since such CpGs are often methylated alike.

Set by judgement.
"""

# The background of ``tl.enrich_regions``

DENSITY_WINDOW = 1000
"""A region's CpG density is the number of measured CpGs in this many bases around its middle. Set by judgement."""

CLASSES_PER_DOUBLING = 2
"""Regions match if their CpGs, widths and densities are in the same classes, of which a doubling has this many."""

LEAST_WIDTH = 100
"""Added to a region's width in bases, since a feature overlaps any narrower region alike. Set by judgement."""

MATCHES_PER_HIT = 50
"""The background has this many stretches for each hit, so that its own sampling error is slight."""

FEWEST_MATCHES = 200_000
"""It has at least this many, so that hits of a rare density have matches too."""
