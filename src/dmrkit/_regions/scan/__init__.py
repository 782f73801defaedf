"""The statistics of ``tl.scan``. The manual's page on the scan states them in formulas.

Each probe has a z, from its moderated t, in the observed design and in every permutation. The scan combines those of
neighbours in several ways. To make these statistics comparable, each is turned into its *equivalent z*: the z that a
single probe would need to be as significant, once each candidate's part of the error rate is allowed for.

1. ``candidates`` lists the runs of probes that are tested, and divides the error rate among them.
2. ``equivalent_z`` finds the line that takes a candidate's statistic to its squared equivalent z.
3. ``run_variances`` moderates the variance of a sum of probes, with a prior for each length.
4. ``statistics`` computes every candidate's equivalent z in a chunk of probes, for any draws.
5. ``search`` runs all this over the genome, keeps the best candidates that do not overlap, and gets their p-values from
   the permutations. Start reading at its :func:`find_regions`.
6. ``extents`` moves the ends of hits to where the change ends, and gives each region a direction.
7. ``differences`` says which levels of a factor differ in each region.

In a joint test, a probe has a z for each of :mod:`dmrkit._inference.directions`, and squares are summed over those.

Every tuned constant is in :mod:`dmrkit._tuning.scan`.
"""
