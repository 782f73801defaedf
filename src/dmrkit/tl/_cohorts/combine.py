"""The tests of ``dmrff_meta``, which is their only user.

Tools that have samples take a region's p-value from permutations of the whole search. Here there are no samples, and
so nothing to permute. The p-values come from the normal distribution, of evidence that each cohort has calibrated.

For a run of probes in one cohort, let ``a`` be the probes' SDs over their standard errors, ``t`` their t statistics,
``z`` the signed normal deviates of their calibrated p-values, and ``R`` their correlations, with dmrff's ridge on the
diagonal. Generalised least squares of one effect, in SDs, then has

    information  I = a' R^-1 a,      score  U = a' R^-1 t,      calibrated score  V = a' R^-1 z.

Summed over the cohorts, these give dmrff's statistic ``sum(U) / sqrt(sum(I))`` (Suderman et al. 2018,
doi:10.1101/508556), by which the regions are found. The calibrated p-value is that of ``sum(V) / sqrt(sum(I))``, held
between 0 and dmrff's statistic. The search is paid for by the number of tests that the p-values are corrected for.
"""

from typing import NamedTuple

import numpy as np

from dmrkit._inference import tails
from dmrkit._inference.heterogeneity import Sampled
from dmrkit._inference.pooling import Pooled
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.meta import Cohorts, cohort_sums, split_candidates, variance_of_sums
from dmrkit._kernels.runs import observed_spans, signs_beyond, span_means, spans_of
from dmrkit._kernels.spans import Spans


class Estimates(NamedTuple):
    """The cohorts' effects, as probes or regions x cohorts; NaN where a cohort has none."""

    estimates: Floats
    errors: Floats
    pooled: Pooled
    """Their combination by fixed effects."""

    @classmethod
    def of(cls, estimates: Floats, errors: Floats) -> "Estimates":
        """Combine the cohorts, weighted by their inverse variances."""
        return cls(estimates, errors, Pooled.of(estimates, errors))

    @property
    def as_sampled(self) -> Sampled:
        """These, if their errors are sampling errors and are known."""
        return Sampled(self.estimates, self.errors, np.full(self.errors.shape, np.inf))


class Tests(NamedTuple):
    """The combined tests, with one row per probe or region."""

    in_sds: Estimates
    """dmrff's estimates U / I and errors 1 / sqrt(I), in SDs of each cohort's values."""
    log_p: Floats
    """The log of the two-sided p-value."""

    @property
    def statistic(self) -> Floats:
        """The z of dmrff."""
        return self.in_sds.pooled.z


def _combine(information: Floats, score: Floats, calibrated_score: Floats, *, calibrated: bool) -> Tests:
    """Test rows x cohorts of I, U and V."""
    information = np.where(information > 0, information, np.nan)
    in_sds = Estimates.of(score / information, information**-0.5)
    z = in_sds.pooled.z
    if calibrated:
        # The pooled error is 1 / sqrt(sum(I)).
        calibrated_z = calibrated_score.sum(axis=1) * in_sds.pooled.error
        # Calibration may weaken dmrff's evidence, but neither strengthen nor reverse it.
        z = np.clip(np.sign(z) * calibrated_z, 0, np.abs(z))
    return Tests(in_sds, tails.log_chi2_tail(z**2, 1))


def per_cohort(cohorts: Cohorts, values: Floats) -> Floats:
    """Return the analysed probes x cohorts of the values of all cohorts' probes; NaN where a cohort lacks one."""
    present = cohorts.stops > cohorts.starts
    return np.where(present, values[cohorts.starts.clip(max=len(values) - 1)], np.nan).T


def combine_probes(cohorts: Cohorts, *, calibrated: bool) -> Tests:
    """Test each probe alone, for which R is 1."""
    precision = np.nan_to_num(per_cohort(cohorts, cohorts.precision))
    t = np.nan_to_num(per_cohort(cohorts, cohorts.t))
    z = np.nan_to_num(per_cohort(cohorts, cohorts.calibrated_z))
    return _combine(precision**2, precision * t, precision * z, calibrated=calibrated)


def find_regions(cohorts: Cohorts, z: Floats, positions: Ints, max_gap: int, p_cutoff: float) -> tuple[Spans, Ints]:
    """Return the regions among probes with these combined ``z``, and the sizes of the candidates that they are from."""
    # A candidate joins close probes that are significant in one direction.
    signs = signs_beyond(z, tails.normal_deviate(np.log([p_cutoff])))
    _, first, last = spans_of(signs, positions, max_gap, bridge=True)

    # Its strongest run is a region, and so on in what is left on either side.
    lengths = split_candidates(cohorts, first, last)
    starts = np.flatnonzero(lengths)
    return observed_spans(starts, starts + lengths[starts]), last - first


def combine_regions(cohorts: Cohorts, spans: Spans, *, calibrated: bool) -> Tests:
    """Test each region."""
    information, score, calibrated_score = cohort_sums(cohorts, spans.first, spans.last)
    return _combine(information, score, calibrated_score, calibrated=calibrated)


def mean_effects(cohorts: Cohorts, probes: Estimates, errors: Floats, df: Ints, spans: Spans) -> Estimates:
    """Return each region's mean effect, given also the ``errors`` and ``df`` of all cohorts' probes.

    A cohort's differs from the region's by as much as its own probes differ from their combination, so that it does not
    matter which of them it has.
    """
    pooled = probes.pooled.estimate
    deviations = probes.estimates - pooled[:, None]
    estimates = span_means(pooled, spans)[:, None] + span_means(deviations, spans)

    # Cohorts x regions of where each region lies among a cohort's own probes.
    first = cohorts.starts[:, spans.first]
    last = cohorts.stops[:, spans.last - 1]
    n_probes = np.where(last > first, last - first, np.nan)
    # Each probe's correlation with the variable: r = t / sqrt(t^2 + df).
    with_variable = cohorts.t / np.sqrt(cohorts.t**2 + df)
    variances = variance_of_sums(cohorts.correlation, with_variable, errors, first.ravel(), last.ravel())
    mean_errors = np.sqrt(variances.reshape(first.shape).clip(1e-300)) / n_probes
    return Estimates.of(estimates, mean_errors.T)
