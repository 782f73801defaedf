"""The tuned constants of ``_inference``, in the order of the sections of docs/formulas.md and in its symbols.

None has been fitted to a criterion. Each was set by judgement, and its docstring names the case that it is meant for.
That judgement was formed on null and planted studies from the design grid (docs/benchmarks/error_rates.md), which draws
on the breast, blood, colon and tissue examples, and on the tuning studies of benchmarks/real_effects.py. So the grid's
kinds of design are no independent test of these values.
docs/benchmarks/constants.md shows what switching each one off does to ``ewas``.

Code reads them as attributes of this module when it runs, and hands them to kernels as arguments. So a benchmark can
set them, and no compiled kernel holds an old value. Guards against rounding and overflow, and the constants of
published methods, stay beside the code that uses them.
"""

SAMPLED_PROBES = 1000
"""|S|: the number of probes from which the weights, the prior and the variance ratios are learnt.

More would cost time, and a sample's log variance already has an error of only sqrt(2 / |S|). Set by judgement.
"""

# 1. Sample weights

WEIGHT_STEPS = 4
"""How often the samples' variances are estimated, each time from a fit that is weighted by the last estimate.

An unweighted fit spreads a noisy group's errors over the quiet samples. Set by judgement, for small groups.
"""

LARGEST_LOG_VARIANCE = 6.0
"""The bound on a sample's fitted log variance f. Downwards, it is multiplied by the sample's trust a.

It keeps the weights finite where the regression extrapolates, as at the far end of a skewed variable. Set by judgement.
"""

SLOPE_CHANCE_LEVEL = 0.25
"""The upper tail of chi-squared at q_g. Slopes that are no larger than this level allows give no weights.

Weights that fit chance favour the observed design over its permutations. Set by judgement, for equal variances.
"""

# 3. Permutations

MOST_PERMUTATIONS = 999
"""The default number of permutations, and the most that single tests get. A conventional number."""

FEWEST_PERMUTATIONS = 199
"""The fewest permutations that single tests get by default: ten draws then lie beyond the 5% level. By judgement."""

ENOUGH_STATISTICS = 20_000_000
"""Between those limits, single tests get the permutations that give this many statistics over all probes.

It trades time against the depth to which the tail is counted. Set by judgement.
"""

LEAST_NOISE_VARIANCE = 0.1
"""The least variance of the noise that orders a sample, as a share of the mean variance.

The variances come from a linear regression, which can predict zero or less. Set by judgement, for confounded designs.
"""

LEAST_DRAW_LENGTH = 0.03
"""A draw is dropped if less than this is left of its unit length, once the covariates are removed.

An order that the covariates explain tests nothing, and scaling it up would only magnify rounding. Set by judgement.
"""

LEAST_INFORMATION = 0.1
"""The floor of the denominator of R^2: the share of a draw's information that is left in a probe's own samples.

That share is approximate, and can reach zero where the missing samples carry the draw. Set by judgement.
"""

# 4. Variance ratios

LEAST_RESIDUAL_SHARE = 0.05
"""The floor of 1 - t^2 in HC2's factor lambda, and of a draw's tau and the 1 - h in it.

A sample or subject that carries a whole draw has no residual to be scaled up. Set by judgement.
"""

PRIOR_PROBES = 20
"""The genome's ratio G_b is shrunk as if this many more probes had a ratio of 1.

In a study of a few probes, G_b would otherwise be each probe's own noisy ratio. Set by judgement.
"""

SPREAD_PERMUTATIONS = 64
"""The most permutations in which the spread V_b is taken. Its medians cost time. Set by judgement."""

EVEN_CONCENTRATION_SHARE = 0.5
"""The share of 1 / n, the concentration of a draw that rests on all samples alike, that is taken off kappa_b.

The larger it is, the more spread and skewness are expected of a concentrated draw. Set by judgement, for designs whose
draws differ in concentration: skewed variables, covariates and unequal weights.
"""

STRONG_EFFECT_P = 0.01
"""A probe with this least-squares p-value counts half in the summaries of section 4, and a stronger one less.

A higher one would also discount the noisy probes that make false hits. Set by judgement.
"""

SPREAD_ALLOWANCE = 0.35
"""The most that uncertain variance ratios add to the allowance a.

A shrunken ratio is too low for the noisiest probes, and those make the false hits. Set so that small groups that are
2.5 times as noisy on a fifth of the probes have about 4% false alarms.
"""

HALF_ALLOWANCE_SPREAD = 0.13
"""The permutations' median spread at which half of :data:`SPREAD_ALLOWANCE` applies.

Large groups show each probe's ratio well, and need little allowance. Set by judgement, together with that constant.
"""

SKEWNESS_ALLOWANCE = 2.3
"""What each unit of excess squared skewness adds to the allowance a.

The mean of a small, noisy and skewed group has a longer tail than permutations show, since they mix the groups. Set by
judgement, for such groups.
"""

# 5. The test statistic

OUTLIER_CHECK_P = 0.01
"""A statistic beyond the z of this p-value, 2.576, is checked against its probe's own variance ratio.

The check costs a pass over the samples, so it is kept for statistics that could become hits. Set by judgement.
"""

OWN_RATIO_PRIOR_SAMPLES = 30
"""In that check, the genome's ratio counts as much as this many samples, against the nu_b of the probe's own.

The ratio of a small group is mostly chance. Set by judgement, for outliers.
"""

# 6. P-values and error rates

TAIL_START_COUNT = 10
"""The fitted tail starts no further out than where this many permuted statistics are left: the first term of z_1.

P-values with fewer are marked as extrapolated. A count of ten has a relative error of a third. Set by judgement.
"""

TAIL_START_PER_PERMUTATION = 0.2
"""Nor does it start further out than where this many are left for each permutation: the second term of z_1.

Many permutations repeat the outliers of the same few probes, so their counts are less sure than they seem. Set by
judgement.
"""

TAIL_WIDTH_COUNT_FACTOR = 10
"""The tail's width is measured at z_2, which this many times as many statistics reach as z_1. Set by judgement."""

TAIL_AT_MOST_ONE_IN = 10
"""Neither z_1 nor z_2 is reached by more than one in this many permuted statistics.

With few probes or arrangements, they would otherwise lie in the bulk of the distribution. Set by judgement.
"""

TAIL_WIDTH_TOLERANCE = 0.985
"""The factor on z_2 in theta. A tail that is this close to the normal one's width is not widened.

Far out, a slight error in the width changes p-values by orders of magnitude. Set by judgement.
"""

STRAYS_PER_PERMUTATION = 0.003
"""In the far tail, this many statistics for each permutation are taken off the count that bounds a p-value.

One stray permuted statistic would otherwise hold up the p-values of all hits below it. Set by judgement.
"""

MOST_STRAYS = 10 / 3
"""The limit on those, which applies beyond 1,111 permutations: a third of :data:`TAIL_START_COUNT`. By judgement."""

UNSEEN_ARRANGEMENTS = 3
"""The FDR counts the false hits of this many more arrangements: the 3 in m (pi_0 + 3 E r / B).

A few arrangements do not show how much one can differ from the others. For the same reason, a design with up to twice
this many has no hypothesis weights. Set by judgement, for 3 against 3 and the like.
"""

FEW_ARRANGEMENTS = 256
"""Up to this many arrangements, ``padj`` is by default the FDR, since the family-wise rate has almost no power.

Eight pairs have as many, and 5 against 5 a few less. Set by judgement. It chooses a column, and changes no p-value.
"""

EVEN_WEIGHT_SHARE = 0.25
"""The share of the hypothesis weights that all probes get alike. The rest follows the SD of their betas.

No weight is below it, which bounds what an effect at a quiet probe can lose. Set by judgement, on the tuning
studies of benchmarks/real_effects.py.
"""

# Subjects

UNKNOWN_CORRELATION = 0.5
"""The working correlation within subjects, where no probe gives an estimate. The middle of its range, by judgement."""

# Tests that have no permuted genome (analytic.py). No p-value of ewas depends on the constants from here on.

UNEQUAL_VARIANCE_ERRORS = 3.0
"""A robust variance this many standard errors above the pooled one shows that the variances are unequal.

The robust t then has to agree with a permutation tail. Set by judgement, for 75 cases at 1.5 times the SD.
"""

NEAR_ZERO_CHI2 = 0.25
"""Added to both squared statistics, where a standard error is scaled to agree with a p-value.

Near zero their ratio is chance, and the error should keep its size. Set by judgement.
"""

LEAST_ERROR_SCALE = 0.5
"""That scaling leaves at least this share of a standard error. Set by judgement."""

# Moderated statistics in a meta-analysis (pooling.py)

UNREMARKABLE_Z = 2.0
"""The inflation is fitted to probes whose combined z is below this, as real effects may differ. Set by judgement."""

FEWEST_INFLATION_PROBES = 20
"""With fewer such probes, no inflation is fitted. Set by judgement."""

PRECISION_CAP_QUANTILE = 0.95
"""Precisions are capped at this quantile, or a few nearly constant probes would decide the slope. Set by judgement."""

LARGEST_MEAN_SQUARE = 9.0
"""Cochran's Q over its degrees of freedom is capped at this, so that outlying probes count less. Set by judgement."""

SLOPE_CHANCE_VARIANCES = 3.0
"""A slope whose square is no more than this many of its sampling variances is put down to chance. Set by judgement."""

MOST_PRIOR_DF = 10
"""The inflation is at most what a prior of these degrees of freedom can cause.

limma's prior is seldom worth more on methylation. Set by judgement.
"""
