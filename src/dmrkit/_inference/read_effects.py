"""Effect sizes from counts of reads, with their standard errors.

The tests see each sample's deviation scaled by its precision. Coefficients of such values shrink when groups differ in
depth, so the effects come from the reads themselves:

1. Each site's proportions are regressed on the design. Samples that are alike in the design pool their reads, and count
   as many as they are. So two groups differ by their pooled proportions, and a deeper one has no more say in a
   covariate's slope. A region's ``delta_beta`` is the mean over its sites.
2. A coefficient is a weighted sum of the samples' proportions. Those with positive weights have a mean, and those with
   negative weights another: for two groups, the groups' proportions. Their log odds ratio is the change in M-values.
3. With covariates, an interaction or a continuous variable, that ratio is not a logistic regression's coefficient. The
   difference between the two is taken from each sample's total reads over the run, and added. So a single site's
   estimate is that of the logistic regression in any design.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from dmrkit._core.counts import Reads, is_saturated, with_half_reads
from dmrkit._core.values import Chunk
from dmrkit._inference import tails
from dmrkit._inference.linear import standard_error
from dmrkit._kernels import status
from dmrkit._kernels.basis import DF, Model, complete_basis
from dmrkit._kernels.counts import coefficient_weights
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.linear import LinearFit, shows_each_variance
from dmrkit._kernels.logistic import log_odds_ratios
from dmrkit._kernels.runs import bounds_from_sizes, row_classes, run_ids, run_means

# The correction for a logistic regression's further parameters takes at most half of an estimate.
_LEAST_DEFLATION = 0.5
# Keeps a divisor above zero, where a run has no reads.
_FEWEST_READS = 1e-3
_TINY = 1e-300


class Effect(NamedTuple):
    """A change on one scale. Rows are runs of sites, and are NaN where no site has the reads to estimate it."""

    estimate: Floats
    """Runs x tested terms."""
    error: Floats
    """The standard error of the last term."""
    margin: Floats
    """Half the width of its 95% interval."""


class Scatter(NamedTuple):
    """Three standard errors of the last term's change."""

    robust_error: Floats
    """From the samples' residuals over the run (HC2, clustered by subject). This allows for correlated sites."""
    model_error: Floats
    """From the beta-binomial distribution, since a few samples may by chance agree more closely than it allows."""
    correlated_error: Floats
    """The same, if a sample's true proportions deviate alike at all the sites of a run."""


class ReadEffects(NamedTuple):
    """The same changes in proportions and in their log2 odds."""

    betas: Effect
    m_values: Effect
    scatter: Scatter
    """Of the change in proportions."""


class ProbeEffects(NamedTuple):
    """What is reported of single probes."""

    estimate: Floats
    delta_beta: Floats
    """Probes x tested terms."""
    error: Floats
    """The standard error of the last term's estimate, not moderated."""


def own_effects(model: Model, chunk: Chunk, fit: LinearFit, *, on_betas: bool = False) -> ProbeEffects:
    """Return the effects of a ``fit`` to a chunk's M-values or betas or, if those are counts, the reads' effects."""
    if not chunk.reads:
        return ProbeEffects(fit.estimate, fit.beta_estimate, standard_error(fit))
    effects = read_effects(model, chunk)
    on_scale = effects.betas if on_betas else effects.m_values
    reported = ProbeEffects(on_scale.estimate.copy(), effects.betas.estimate, on_scale.error)
    for column in reported:
        column[fit.status != status.OK] = np.nan
    return reported


def read_effects(model: Model, chunk: Chunk, bounds: Ints | None = None, turned: Bools | None = None) -> ReadEffects:
    """Return the effects of the tested terms on each site of a chunk of counts, or on each run of them.

    At sites that are ``turned``, the unmethylated reads are what is counted.
    """
    reads = chunk.pooled_reads
    assert reads is not None
    if turned is not None:
        reads = reads._replace(proportions=np.where(turned[:, None], 1 - reads.proportions, reads.proportions))
    if bounds is None:
        bounds = np.arange(len(chunk.columns) + 1)
    subjects = model.subjects
    if model.correlation < 1:
        # The subjects then matter for the error alone.
        model = model._replace(subjects=subjects[:0], correlation=0.0)
    has_reads = ~np.isnan(reads.proportions)
    proportions = np.nan_to_num(reads.proportions)
    depth = np.where(has_reads, reads.depth, 1.0)

    # Steps 1 and 2.
    weights, residuals = _regress(model, reads)
    with np.errstate(invalid="ignore", divide="ignore"):
        terms = [_Coefficient(of_term, proportions, depth, bounds) for of_term in weights]
    last = terms[-1]
    residuals = residuals * _for_single_samples(model, weights[-1])

    df = _degrees_of_freedom(model, subjects, _run_sums(has_reads, bounds) > 0)
    errors = _Errors(
        upper=last.upper.noise(residuals, depth, chunk.values.dispersion, bounds),
        lower=last.lower.noise(residuals, depth, chunk.values.dispersion, bounds),
        subjects=subjects,
        n_sites=np.where(last.n_sites > 0, last.n_sites, np.nan),
        t_critical=tails.t_critical(df),
    )
    ones = np.ones(len(bounds) - 1)
    betas = errors.effect([term.delta_beta for term in terms], upper_slope=ones, lower_slope=ones)
    scatter = errors.scatter(upper_slope=ones, lower_slope=ones)
    m_values = errors.effect([term.delta_m for term in terms], last.slope_of_m(last.upper), last.slope_of_m(last.lower))
    if len(model.columns) == 2 and is_saturated(model.columns, model.subjects):
        # For two groups alone, there is nothing to add.
        return ReadEffects(betas, m_values, scatter)

    # Step 3, on the reads of the sites at which the terms could be estimated.
    estimable = weights[-1].any(axis=1, keepdims=True)
    counted_depth = np.where(has_reads & estimable, depth, 0.0)
    total_depth = _run_sums(counted_depth, bounds)
    with np.errstate(invalid="ignore", divide="ignore"):
        totals = Reads(_run_sums(proportions * counted_depth, bounds) / total_depth, total_depth)
        return ReadEffects(betas, _as_logistic(model, totals, m_values), scatter)


def _for_single_samples(model: Model, weights: Floats) -> Floats | float:
    """Return the factor by which residuals grow, to stand also for the samples that are a group and so have none."""
    if shows_each_variance(model):
        return 1.0
    squares = weights**2
    with_residuals = squares @ (complete_basis(model).hc2_factor > 0)
    return np.sqrt(squares.sum(axis=1) / np.where(with_residuals > 0, with_residuals, np.inf))[:, None]


def _run_sums(values: Floats, bounds: Ints) -> Floats:
    return np.add.reduceat(values, bounds[:-1])


def _regress(model: Model, reads: Reads) -> tuple[Floats, Floats]:
    """Return :func:`coefficient_weights`, where depth counts only among samples that are alike in the design."""
    subject = run_ids(model.subjects) if len(model.subjects) else np.zeros(model.columns.shape[1])
    kind = row_classes(np.vstack([model.columns, subject]))

    # A sample's weight is its depth over the mean depth of its kind.
    depth = np.where(np.isnan(reads.proportions), np.nan, reads.depth)
    by_kind = np.argsort(kind, kind="stable")
    mean_depth = run_means(depth[:, by_kind].T, bounds_from_sizes(np.bincount(kind))).T
    return coefficient_weights(model, reads.proportions, depth / mean_depth[:, kind])


class _Noise(NamedTuple):
    """One side's part in the error of a coefficient, summed over each run."""

    residuals: Floats
    """Runs x samples of weighted residuals."""
    variance: Floats
    """The variance that the beta-binomial distribution predicts."""
    covariance: Floats
    """What is added to that if the sites' true proportions are perfectly correlated."""


class _Side(NamedTuple):
    """The samples whose weights in one coefficient have the same sign."""

    weights: Floats
    """Sites x samples, none negative."""
    site_level: Floats
    run_level: Floats
    """Their mean proportions at each site and over each run, with half a read of each kind added."""

    def noise(self, residuals: Floats, depth: Floats, dispersion: float, bounds: Ints) -> _Noise:
        """Return this side's part in the error."""
        # By the beta-binomial distribution, a sample's proportion has the variance p (1 - p) (1 + (n - 1) phi) / n.
        # The part with phi is that of its true proportion.
        per_read = self.weights**2 / depth
        of_reads = (self.site_level * (1 - self.site_level))[:, None] * per_read

        # Sites vary no more than if all had the run's level. Half a read at each would make them, in a run near 0 or 1.
        at_run_level = self.run_level * (1 - self.run_level) * _run_sums(per_read.sum(axis=1), bounds)
        at_own_levels = _run_sums(of_reads.sum(axis=1), bounds)
        of_reads *= np.fmin(at_run_level / at_own_levels.clip(_TINY), 1)[run_ids(bounds), None]
        of_truth = of_reads * (depth - 1) * dispersion
        variance = _run_sums(np.sum(of_reads + of_truth, axis=1), bounds)
        covariance = _run_sums(np.sqrt(of_truth), bounds) ** 2 - _run_sums(of_truth, bounds)
        return _Noise(_run_sums(self.weights * residuals, bounds), variance, covariance.sum(axis=1))


class _Coefficient:
    """One tested term at some sites, from its weights: sites x samples, zero where there are no reads."""

    def __init__(self, weights: Floats, proportions: Floats, depth: Floats, bounds: Ints) -> None:
        # The weights sum to zero. Those of each sign sum to 1 for two groups, and else to one over the distance
        # between the two sides in units of the term.
        side_weight = np.abs(weights).sum(axis=1) / 2
        run_side_weight = _run_sums(side_weight, bounds)
        # For two groups, this is the harmonic mean of their numbers of reads.
        site_reads = np.nan_to_num(2 * side_weight**2 / np.sum(weights**2 / depth, axis=1))

        self.n_reads = _run_sums(site_reads, bounds)
        self.n_sites = _run_sums((side_weight > 0).astype(float), bounds)
        self.delta_beta = _run_sums(np.sum(weights * proportions, axis=1), bounds) / self.n_sites

        def side(own_weights: Floats) -> _Side:
            weighted_sum = np.sum(own_weights * proportions, axis=1)
            site_level = with_half_reads(np.nan_to_num(weighted_sum / side_weight), site_reads)
            run_level = with_half_reads(_run_sums(weighted_sum, bounds) / run_side_weight, self.n_reads)
            return _Side(own_weights, site_level, run_level)

        self.upper = side(weights.clip(0))
        self.lower = side((-weights).clip(0))
        # The sides' log2 odds ratio, for one unit of the term.
        log_odds_ratio = special.logit(self.upper.run_level) - special.logit(self.lower.run_level)
        self.delta_m = run_side_weight / self.n_sites * log_odds_ratio / np.log(2)

    def slope_of_m(self, side: _Side) -> Floats:
        """Return how fast a side's M-value moves with its proportion, for the delta method."""
        # The two half reads shrink a proportion by n / (n + 1), and the logit has the slope 1 / (p (1 - p)).
        return self.n_reads / (self.n_reads + 1) / (side.run_level * (1 - side.run_level) * np.log(2))

    def binomial_error(self, depth: Floats) -> Floats:
        """Return the standard error of ``delta_m`` at single sites, if nothing varied but the reads."""
        variance = np.zeros(len(depth))
        for side in (self.upper, self.lower):
            level_variance = side.run_level * (1 - side.run_level) * np.sum(side.weights**2 / depth, axis=1)
            variance += self.slope_of_m(side) ** 2 * level_variance
        return np.sqrt(variance)


class _Errors(NamedTuple):
    """What the last term's standard error is made of, on any scale."""

    upper: _Noise
    lower: _Noise
    subjects: Ints
    n_sites: Floats
    t_critical: Floats

    def scatter(self, upper_slope: Floats, lower_slope: Floats) -> Scatter:
        """Return the errors on a scale that moves with the sides' proportions at these slopes, by the delta method."""
        parts = upper_slope[:, None] * self.upper.residuals - lower_slope[:, None] * self.lower.residuals
        if len(self.subjects):
            parts = np.add.reduceat(parts, self.subjects[:-1], axis=1)
        robust_error = np.sqrt(np.sum(parts**2, axis=1)) / self.n_sites

        model_variance = upper_slope**2 * self.upper.variance + lower_slope**2 * self.lower.variance
        covariance = upper_slope**2 * self.upper.covariance + lower_slope**2 * self.lower.covariance
        model_error = np.sqrt(model_variance) / self.n_sites
        return Scatter(robust_error, model_error, np.sqrt(model_variance + covariance) / self.n_sites)

    def effect(self, estimates: list[Floats], upper_slope: Floats, lower_slope: Floats) -> Effect:
        """Return each term's estimates on such a scale, with the larger of the two errors."""
        robust_error, model_error, _ = self.scatter(upper_slope, lower_slope)
        margin = np.maximum(self.t_critical * robust_error, tails.Z_CRITICAL * model_error)
        return Effect(np.column_stack(estimates), np.maximum(robust_error, model_error), margin)


def _degrees_of_freedom(model: Model, subjects: Ints, present: Bools) -> Floats:
    """Return the residual degrees of freedom of runs x samples that have reads, and at most the subjects less one."""
    df = complete_basis(model).counts[DF] - np.count_nonzero(~present, axis=1)
    if len(subjects):
        n_subjects = np.count_nonzero(np.add.reduceat(present, subjects[:-1], axis=1), axis=1)
        df = np.minimum(df, n_subjects - 1)
    return np.maximum(df, 1.0)


def _as_logistic(model: Model, totals: Reads, effect: Effect) -> Effect:
    """Add how far a logistic regression of runs x samples of total reads differs from the ratio of the two sides."""
    depth = totals.depth.clip(1)
    weighted_depth = totals.depth * model.root_weights**2
    row_tests = np.arange(len(depth) + 1)

    # Each parameter beyond two inflates a fitted log odds ratio by about one over the number of reads. That matters
    # with an intercept for each subject: pairs of single reads double it.
    n_parameters = model.columns.shape[1] - complete_basis(model).counts[DF]
    deflation = (1 - (n_parameters - 2) / totals.depth.sum(axis=1)).clip(_LEAST_DEFLATION)

    estimate = effect.estimate.copy()
    weights, _ = _regress(model, totals)
    for number, of_term in enumerate(weights):
        term = _Coefficient(of_term, np.nan_to_num(totals.proportions), depth, row_tests)
        # The regression gets the same half reads as the two sides.
        n_reads = term.n_reads.clip(_FEWEST_READS)
        slopes, error = log_odds_ratios(model, with_half_reads(totals.proportions, n_reads[:, None]), weighted_depth)
        estimate[:, number] += deflation * slopes[:, number] / np.log(2) - term.delta_m

    # The last term's error grows or shrinks as the binomial one does.
    logistic_error = deflation * error / np.log(2) * n_reads / (n_reads + 1)
    factor = logistic_error / term.binomial_error(depth)
    return Effect(estimate, factor * effect.error, factor * effect.margin)
