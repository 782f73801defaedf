"""The tuned constants of the published methods, in their calibrated forms.

Each was set by judgement, and none by optimising a criterion. The constants that a paper or its software fixes stay
with the method, as do guards against rounding.
"""

# dmrff and dmrff_meta

LONGEST_RUN_BY_CHANCE = 50
"""The longest run of probes that counts among dmrff's implicit tests.

By chance alone, a longer run is all but never held together by significant probes.
"""

LEAST_Z_FOR_MARGIN = 0.1
"""The floor of the calibrated |z| by which a region's estimate is divided to give its interval, which stays finite."""

# combp and dmrcate on summary statistics

FEWEST_TO_TELL_SELECTION = 20
"""From this many probes on, a table is refused if its p-values look like those of the hits alone."""

NARROWEST_LAG_BIN = 50
"""The least width, in bases, of a bin in which the autocorrelation is estimated. It is the default of comb-p's step."""

MOST_LAG_BINS = 30
"""For wide windows the bins grow, so that about this many span the widest window."""

CORRELATION_CONCENTRATION = 3.0
"""The sum a + b of the beta distribution that the correlations of clusters follow around the genome's average.

It puts more clusters near 1 than real arrays have, which errs towards larger p-values.
"""

LEAST_MEAN_CORRELATION = 0.05
"""The least mean of that distribution. Some clusters are correlated, even where the average shows nothing."""

LARGEST_MEAN_CORRELATION = 0.95
"""The largest mean of that distribution, which has to be below 1."""

N_CORRELATIONS = 11
"""The number of evenly spaced correlations, from 0 to 1, at which that distribution is evaluated."""

# bumphunter and blockfinder

RIPPLE_ALLOWANCE = 1.0
"""How far the z of a smoothed bump may exceed that of its own unsmoothed values.

Smoothing makes ripples beside a strong bump, which their own values do not bear out. Few bumps are ripples, so the
unsmoothed z need not be quite as large as the genome-wide threshold.
"""

# globalp

LEAST_EIGENVALUE_SHARE = 1 / 900
"""A principal component of a region is dropped if its variance is at most this share of the first one's.

That is a condition number of 30, the usual rule of thumb for collinearity.
"""

DF_PER_COMPONENT = 2
"""The residual degrees of freedom that each component needs. As many components as samples would fit any variable."""

# Defaults that differ from the published ones

LASSO_MIN_CPGS = 3
"""The significant probes that a lasso of ``probe_lasso`` has to catch. The published default is 7."""

WINDOW_MAX_GAP = 2000
"""The largest distance, in bases, between neighbours in a run of ``sliding_window``. As published there is none."""

# diff_variance

HUBER_STEPS = 8
"""The steps of Huber's regression from which deviations are taken.

Medians keep an outlier from moving its group, and these steps keep it from tilting a slope.
"""

ISLAND_WINDOW = 1000
"""Without an annotation, ``blockfinder`` finds islands by the CpGs in this many bases around a site."""

ISLAND_CPGS = 40
"""An island has at least this many there. A GC content of 50% and an observed to expected ratio of 0.6 give 37.5."""

TILES_IN_SPAN = 50
"""In sequencing, ``blockfinder`` sums reads over tiles of ``span`` over this: 5 kb by default. Set by judgement."""

FEWEST_BLOCK_TILES = 7
"""A block has at least this many tiles, as one on an array has this many clusters."""

LEAST_BLOCK_CHANGE = 0.1
"""By default, a block's mean change in beta is above this. Set by judgement.

Whole samples differ by a few percent, as with the efficiency of conversion. In a small study that would be a block.
"""
