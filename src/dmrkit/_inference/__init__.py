"""The route from a design and values to p-values. docs/formulas.md states it, and the code uses that page's symbols.

A *score* is one number per sample that is tested against the design, such as a probe's M-values. A *draw* is one
arrangement of the tested terms: draw 0 is the observed one, and the others are permutations. Draws are
tested in *batches*. The *engine* is the draws together with what a sample of probes has shown of the noise.

========================  ==================  ======================================================================
Section of the page       File                What it is for
========================  ==================  ======================================================================
1. Sample weights         weights.py          A noisier group counts for less
2. The variance prior     moderation.py       Probes share what they know of their variances, as in limma
3. Permutations           permutations.py     Draws that show what chance gives; engine.py holds them
4. Variance ratios        variance_ratios.py  Allows for unequal variances, which permutations would hide
5. The test statistic     scores.py           Each score's z in each draw; the loops are in _kernels/permuted.py
6. P-values, error rates  null.py             Compares the observed z with the permuted ones of the whole genome
7. Estimates, intervals   single.py           Unweighted estimates, with intervals that agree with the p-values
========================  ==================  ======================================================================

``ewas`` takes these steps in three calls:

1. ``calibrate.calibrated_engine`` does sections 1 to 4, once, on the sample of probes.
2. ``single.row_tests`` does section 5 for each chunk of probes, and counts the permuted z.
3. ``single.Tested.p_values`` does sections 6 and 7, once the chunks are joined. Joining them is what pools the
   permuted z of the whole genome, by ``Null.merge``.

directions.py divides a joint test into single ones, and hypothesis_weights.py has the weights of section 6.
diagnostics.py says what the calibration cost, and threshold.py has the test of a least change.

The tuned constants are in _tuning/engine.py. linear.py has the least-squares fits, and tails.py the distributions.

The other files serve particular tools: sums.py tests given regions, consensus.py estimates the correlation within
subjects, read_effects.py takes effect sizes from counts, and analytic.py has the tests that need no permuted genome.
intervals.py makes errors agree with p-values, and families.py joins several comparisons. pooling.py,
random_effects.py, heterogeneity.py, student.py and selection.py work on summary statistics.
"""
