"""The constants that shape the results of ``tl.scan``. Code reads them from here when it is called.

The permutations are scanned with the same constants as the observed design. So the constants decide which changes the
scan is best at finding and where its regions end, and the permutations decide the error rate.

Where a docstring gives an effect, that constant alone was switched off, on the same data and permutations. Effects are
points of power, which is the percentage of planted regions that are found:

- *large* and *small* are 4,410 chains of ``benchmarks/scan_grid.py`` in 200 samples (76% found) and in 20 (55%);
- *breast* is 900 regions planted in 60 of the breast tumours (72%);
- *counts* is 2,000 regions of ``benchmarks/counts.py``, ranked ahead of the first five false ones on average (78%).

Studies that are not named changed by less than 0.5 points.
"""

from typing import NamedTuple

# The candidates, and their shares of the error rate


class Shares(NamedTuple):
    """How the error rate is divided among the kinds of candidate. The shares sum to 1."""

    single_probes: float
    run_sums: float
    run_squares: float
    block_sums: float
    cluster_sums: float
    cluster_absolute_sums: float
    length_exponent: float
    """Among the runs of one statistic, each length gets a part in proportion to this power of it."""


ARRAY_SHARES = Shares(
    single_probes=0.38,
    run_sums=0.07,
    run_squares=0.06,
    block_sums=0.03,
    cluster_sums=0.38,
    cluster_absolute_sums=0.08,
    length_exponent=-0.5,
)
"""The shares were tuned for power on the planted chains of ``benchmarks/scan_grid.py``.

Without the sums of runs: breast -1.7. Squares of runs: large -5.9, small -0.6, breast -11.1. Blocks: breast -0.6. Sums
of clusters: large -2.2, small -1.5, breast +2.9. Absolute sums: large -2.5, small -3.1. An exponent of 0 changed power
by at most 0.2.
"""

SUM_LENGTHS = (2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16, 24, 32, 48, 64)
"""The lengths of the runs that are summed. Long runs of similar lengths say much the same. Set by judgement."""

MAX_LEVEL_OVER_BONFERRONI = 10
"""No candidate's level is more than this many times Bonferroni's for single probes.

A kind of candidate that the genome has few of would otherwise be tested very leniently. Set by judgement.
"""

CLUSTER_CUT_WINDOW = 2048
"""Clusters are cut at the widest gap in each window of this many probes, which bounds a chunk's memory.

It is the number of probes in a chunk, and was not tuned.
"""

BLOCK_CORRELATION = 0.5
"""Neighbours that are more correlated than this form a block, as they do by default in gbdmr.

It is also the most that a pair of neighbours adds to a cluster's weight. It was not tuned.
"""

CLUSTER_BASE_WEIGHT = 0.3
"""A cluster's part of the clusters' share is in proportion to this plus its sum of correlations between neighbours.

Tuned with the shares for arrays.

Without it: large -0.5, small -0.7.
"""

CLUSTER_MAX_WEIGHT = 4.5
"""The most that a cluster weighs, so that a few long ones do not take the whole share. Tuned with the shares."""

MAX_CHAIN_CORRELATION = 0.9
"""The largest correlation that the weights within a cluster's sum allow for. Set by judgement.

Without it, power changed by at most 0.2, and 17 of 2,443 hits changed in 3 against 3 of the tissue study.
"""

WEAK_CORRELATION = 0.25
"""Clusters whose neighbours' mean correlation is below this are tested by their absolute z too. Set by judgement.

With all short clusters tested so: small -0.9.
"""

# Decorrelation

LONGEST_WHITENED_RUN = 10
"""The most probes that are decorrelated together. The time grows with its square. Set by judgement."""

DF_PER_WHITENED_PROBE = 4
"""A run's correlation matrix is inverted only with this many residual degrees of freedom a probe. Set by judgement.

At 1: small -0.7.
"""

WHITENING_RIDGE = 0.05
"""Added to the diagonal of a run's correlation matrix, and the least variance that a decorrelated z is given.

Where probes are nearly the same, their z differ mostly by the noise of studentising, which the inverse would blow up.
Set by judgement.

Without it: breast -0.7, and hits overlap their planted regions a little less (Jaccard index -0.01).
"""

# The variance of a sum

PRIOR_LENGTHS = (2, 4, 8, 16, 32, 64, 128)
"""The lengths of run at which the prior is fitted. Set by judgement."""

MAX_PRIOR_RUNS = 1000
"""The most runs of one length that its prior is fitted to. Set by judgement.

It bounds the time and the memory. Without it, power changed by less than 0.1.
"""

MIN_PRIOR_RUNS = 20
"""A length with fewer runs takes its prior from the nearest lengths that have one. Set by judgement."""

MAX_PRIOR_DF = 50
"""The most degrees of freedom that the prior has, so that a run's own variance always counts. Set by judgement.

Without it: small +0.5.
"""

PRIOR_VARIANCE_OFFSET = 0.1
"""Added to the runs' relative variances before the prior is fitted to their logs.

Few reads can leave a run no variance at all, whose log would pass for a wide prior. Set by judgement.
"""

MIN_SUM_VARIANCE = 0.25
"""The least variance that a sum is given, as a share of what independent probes would have.

In a sum of probes that cancel out, what is left is mostly the noise of studentising. Set by judgement.

It changed no hit in the planted studies. It is a guard, for probes that mirror each other.
"""

MIN_PADE_DENOMINATOR = 0.25
"""The least value of 1 - R^2 / 2 in a sum's statistic, which keeps it positive and finite.

The probes' z are adjusted one by one, so a sum's R^2 is not bounded by 1. Set by judgement.

It changed no hit in the planted studies. It is a guard, for runs that the tested term fits almost exactly.
"""

# Windows of counts

WINDOW_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
"""The numbers of sites in a window. Windows of similar lengths say much the same. Set by judgement."""

WINDOW_OVERLAP = 4
"""Windows of one length start this many times in that length. The time grows with it. At 8: counts +0.5."""

FEW_SITES = 4
"""A window with fewer sites than this is short, and a group with fewer is no candidate. Set by judgement."""

FEW_SITES_WEIGHT = 0.25
"""The part of the error rate that each short length gets, over that of the others. Tuned on counts. At 1: -1.4."""

GROUP_GAPS = (500, 250, 125)
"""Groups of sites with no gap above one of these many bases are candidates, as whole clusters are.

Without the groups: counts -3.7. The benchmark's regions often end at a gap, which favours them.
"""

GROUP_SHARE = 0.3
"""The groups' share of the error rate. Tuned on counts. At 0.5: -0.5."""

WINDOW_PRIOR_LENGTHS = (1, 2, 4, 8, 16, 32, 64)
"""The lengths of window from which the engine, the prior and the inflation are learnt. Set by judgement."""

SHARED_DISPERSION = 0.3
"""The share of the dispersion that the sites of a window have in common, so that pooling does not average it away.

It decides how much more a deep sample or window counts than a shallow one. Tuned on counts. At 0: -1.4. At 1: -2.5.
"""

ONE_SIDED_CHANCE = 0.01
"""A site without reads in some group is left out if that is less likely than this. Set by judgement."""

READ_MEMORY = 200.0
"""Without replicates, the correlation of a read's near sites falls by a factor of e over this many bases.

That is about a short read, and a nucleosome. How strong the correlation is, is fitted. Set by judgement.
"""

LARGEST_NEIGHBOUR_SQUARE = 4.0
"""In that fit, a difference between neighbouring windows counts up to this many variances. Set by judgement."""

MOST_NEAR_CORRELATION = 0.7
"""The largest correlation of adjacent sites on a read that the fit may give. Beyond it, changes are taken as real.

Real replicates show up to 0.2. Tuned as ``NEIGHBOUR_DISTANCE`` is.
"""

MOST_FAR_CORRELATION = 0.1
"""The same for sites at any distance. Real replicates show up to 0.01."""

NEIGHBOUR_DISTANCE = 8
"""How many sites lie between those windows. Closer ones share their reads, and further ones differ by real changes.

Tuned on simulated reads, and on the Arabidopsis and the lung samples of ``benchmarks/unreplicated.py``.
"""

HAPLOTYPE_NEIGHBOUR_DISTANCE = 128
"""The same for haplotypes. Set by judgement.

Phased reads are long, and the same ones cover adjacent windows. Few windows differ between haplotypes, so distant ones
can be used.
"""

# One sample against controls

SINGLE_SAMPLE_QUANTILE = 0.9
"""This quantile of a sample's t^2 over the genome measures how noisy it is. Set by judgement."""

# P-values

PROBES_PER_TEST = 50
"""The scan gets the permutations of one single test for this many probes, so that any array gets all 999.

Only a whole genome of counts gets fewer, to save time. Set by judgement.
"""

MIN_REPORTED_Z = 2.0
"""Candidates with a smaller equivalent z are neither reported nor counted in the permutations. Set by judgement."""

# The ends and the direction of a region

WIDTH_IN_GAPS = 10
"""By default, hits are joined up to this many times ``max_gap``, so that tiles can be joined too."""

LEAST_MAX_WIDTH = 10_000
"""That default is at least this many bases, which holds a large CpG island with its shores."""

CHANGED_PROBE_Z = 2.0
"""A probe beyond this z counts as changed, for a region's core, its ends and its direction. Set by judgement."""

EXTENT_ROUNDS = 3
"""How often the height and the ends of a hit's change are fitted in turn. Set by judgement.

With one round, 12% of the hits in counts end elsewhere, and fit a little worse (Jaccard index -0.007).
"""

MAX_SEARCH_LOSS = 12.0
"""The search for a hit's end stops once the log-likelihood is this far below its best. Set by judgement.

Without it, 2% of the hits in counts end elsewhere, and fit a little worse (Jaccard index -0.007).
"""

LIKE_PATTERNS_COSINE = 0.5**0.5
"""In a joint test, neighbouring hits are joined only if the cosine between their patterns of change is above this.

Either pattern then explains over half of the other. Set by judgement. It has no effect on a test of one term.
"""

UNCORRECTED_DIRECTION_PROBES = 4
"""In a region of more probes than this, a probe needs a larger z to show a second direction. Set by judgement.

Without the correction, 31 of 2,657 hits in the cell lines' counts changed their direction or their ends.
"""

MIN_LESSER_DIRECTION = 0.1
"""A region changes both ways only if the lesser has this share of the other's sum of z squared. Set by judgement.

Without it, 36 of 2,657 hits in the cell lines' counts changed their direction or their ends.
"""
