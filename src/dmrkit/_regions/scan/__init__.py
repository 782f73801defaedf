"""The statistics of ``tl.scan``. The manual's page on the scan states them in formulas.

The scan tests runs of neighbouring probes in several ways. To make these statistics comparable, each is turned into its
*equivalent z*: the z that a single probe would need to be as significant, once each candidate's part of the error rate
is allowed for.

Start reading at :func:`.search.scan_result`, which chooses among three scans:

- ``arrays`` combines the z of probes. ``candidates`` lists the runs that are tested and divides the error rate among
  them, ``run_variances`` moderates the variance of a sum, and ``statistics`` computes the equivalent z in any draws.
- ``pooled`` pools each sample's reads over the ``windows`` of a study of counts, and tests those as probes.
- ``unreplicated`` tests two samples' reads over the same windows. ``inflation`` gives their variance, and
  ``haplotypes`` pairs samples for it.

They share the rest:

- ``equivalent_z`` finds the line that takes a candidate's statistic to its squared equivalent z.
- ``selection`` keeps the best candidates that do not overlap, and ``sites`` makes regions of them.
- ``extents`` moves the ends of hits to where the change ends, and gives each region a direction.
- ``differences`` says which levels of a factor differ in each region.

In a joint test, a probe has a z for each of :mod:`dmrkit._inference.directions`, and squares are summed over those.

Every tuned constant is in :mod:`dmrkit._tuning.scan`.
"""
