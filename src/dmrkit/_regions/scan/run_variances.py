"""The variance of sums of neighbouring probes, moderated as limma moderates that of single ones.

A few samples cannot show how a run's probes are correlated, and a real change makes them look correlated. The genome's
runs of that length can show it, so they give the prior. Variances here are relative: 1 is what the sum would have if
its probes were independent.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from dmrkit._inference.linear import Prior
from dmrkit._inference.moderation import moment_prior
from dmrkit._inference.scores import Scores
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes
from dmrkit._kernels.scan import Candidates, SumVariances
from dmrkit._kernels.spans import running_sums, span_norms
from dmrkit._tuning import scan as tuning


def _evenly_spaced_runs(clusters: Ints, length: int) -> Ints:
    """Cut the clusters into runs of one length, and return the first probes of some that are spread over the genome."""
    runs_before = bounds_from_sizes(np.diff(clusters) // length)
    n_runs = runs_before[-1]
    n_chosen = min(n_runs, tuning.MAX_PRIOR_RUNS)
    chosen = np.unique(np.linspace(0, n_runs, n_chosen, endpoint=False).astype(np.int64))
    cluster = np.searchsorted(runs_before, chosen, "right") - 1
    return clusters[cluster] + (chosen - runs_before[cluster]) * length


def sampled_runs(clusters: Ints, lengths: Sequence[int]) -> tuple[Ints, Ints]:
    """Return the ends of the runs that the priors are fitted to, sorted by their first probe."""
    first_by_length = [_evenly_spaced_runs(clusters, length) for length in lengths]
    first = np.concatenate(first_by_length)
    last = first + np.repeat(lengths, [len(part) for part in first_by_length])
    order = np.argsort(first, kind="stable")
    return first[order], last[order]


def _ss_of_sums(residuals: Floats, weights: Floats, first: Ints, last: Ints) -> Floats:
    """Add up each run's weighted rows of probes x samples, and return the sum of squares of that over the samples."""
    return span_norms(running_sums(residuals * weights[:, None]), first, last) ** 2


def _independent_variances(weights: Floats, first: Ints, last: Ints) -> Floats:
    """Return the variance of each run's weighted sum, if its probes were independent and had the variance 1."""
    running = np.r_[0, np.cumsum(weights**2)]
    return running[last] - running[first]


def residual_variances(scores: Scores, first: Ints, last: Ints) -> Floats:
    """Return the relative variance of some runs' sums, given the covariates and the tested terms."""
    tested = scores.engine.basis.q[-scores.engine.model.n_tested :]
    given_covariates = scores.scaled
    residuals = given_covariates - given_covariates @ tested.T @ tested
    return _ss_of_sums(residuals, np.ones(len(residuals)), first, last) / (last - first) / scores.engine.df


class RunPrior(NamedTuple):
    """limma's prior for the relative variance of a sum, at some lengths. Between them it is interpolated."""

    log_length: Floats
    df: Floats
    variance: Floats

    @classmethod
    def fit(cls, lengths: Ints, variances: Floats, residual_df: Floats) -> Self:
        """Fit the prior to the :func:`residual_variances` of runs, for each length that has enough of them."""
        priors = []
        for length in np.unique(lengths):
            own = lengths == length
            if own.sum() >= tuning.MIN_PRIOR_RUNS:
                df, variance = moment_prior(variances[own] + tuning.PRIOR_VARIANCE_OFFSET, residual_df[own], None)
                priors.append((np.log(length), min(df, tuning.MAX_PRIOR_DF), variance[0]))
        if not priors:
            # A prior without degrees of freedom moderates nothing.
            return cls(log_length=np.zeros(1), df=np.zeros(1), variance=np.ones(1))
        return cls._make(np.transpose(priors))

    def at(self, lengths: Ints) -> Prior:
        """Return the prior of runs of these lengths."""
        log_lengths = np.log(lengths)
        df = np.interp(log_lengths, self.log_length, self.df)
        return Prior(df, np.interp(log_lengths, self.log_length, self.variance))

    def moderate(self, sums: Candidates, scores: Scores, weights: Floats) -> SumVariances:
        """Return what the candidates' weighted sums are judged against, in any draw."""
        length = sums.last - sums.first
        prior_df, prior_variance = self.at(length)
        independent_variance = _independent_variances(weights, sums.first, sums.last)

        # The sum of squares is given the covariates only, so no permutation changes it. The prior adds its own.
        own_ss = _ss_of_sums(scores.scaled, weights, sums.first, sums.last)
        total_ss = own_ss + prior_df * prior_variance * independent_variance
        df = scores.engine.df + prior_df + (scores.engine.model.n_tested / 2 - 1)
        total_ss = np.maximum(total_ss, tuning.MIN_SUM_VARIANCE * df * independent_variance)

        # A single probe is moderated already. With its own degrees of freedom, its statistic is its z squared again.
        is_single = length == 1
        probe_df = scores.deviate_df[sums.first]
        return SumVariances(
            total_ss=np.where(is_single, probe_df * independent_variance, total_ss),
            df=np.where(is_single, probe_df, df),
        )
