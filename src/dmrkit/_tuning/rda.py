"""The tuned constants of ``rda_scan``, and one of ``globalp``, which also sums squares.

They were set by judgement. The error rates with all of them are in docs/benchmarks/error_rates.md. The scan's power
and the overlap of its regions with planted ones are in docs/benchmarks/power.md.
"""

DIFFERENCE_ALLOWANCE = 3
"""In ``globalp``, a component that is a difference of probes is charged this many times a probe's allowance a.

Chosen among 2 and 3, so that 6 of 36 samples that are 2.5 times as noisy on a fifth of the probes give about 5% false
alarms.
"""

# The windows of rda_scan

WINDOW_GROWTH = 1.5
"""The factor between one size of window and the next. A smaller one fits regions better, and makes more tests."""

STEPS_PER_WINDOW = 4
"""A window moves by its size over this number, and by at least one tile."""

# The comparison with the rest of the genome, which gives padj_genome

N_GENOME_SHUFFLES = 199
"""How many genomes with shuffled clusters make the null distribution. The smallest ``padj_genome`` is 1 / 200."""

CLUSTER_GAP = 1000
"""Neighbours up to this many bases apart are shuffled together, so that their correlation is in the null too."""

CAP_QUANTILE = 0.99
"""No squared z counts for more than this quantile of the genome's, so that a few strong probes make no large region."""

# From windows to regions. These decide which regions are reported and where they end, and change no window's p-value.

NOTABLE_Z = 2.0
"""A window is reported if its ``statistic`` is above this, and its ends are refined if ``statistic_genome`` is too."""

GRADE_QUANTILES = (0.5, 0.8, 0.95, 0.99)
"""The quantiles of the genome's squared z that sort probes into grades, whose frequencies tell a region's ends."""

PRIOR_PROBES = 4
"""How many probes with the genome's frequencies of the grades are added to a region's, so that none is zero."""

N_REFINEMENTS = 4
"""How often a region's frequencies of the grades, and then its ends, are estimated."""
