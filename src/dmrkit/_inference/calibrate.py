"""How a study is tested: the engine for its noise, its number of permutations, and its default error rate."""

import itertools
import math
from dataclasses import replace

import numpy as np

from dmrkit._core.chunks import threads
from dmrkit._inference import tails
from dmrkit._inference.directions import normal_scores
from dmrkit._inference.engine import Engine
from dmrkit._inference.moderation import fit_prior
from dmrkit._inference.permutations import count_arrangements
from dmrkit._inference.scores import Draws, Scores
from dmrkit._inference.variance_ratios import RatioSummary, VariancePenalty, genome_ratios, weakness
from dmrkit._inference.weights import variance_weights
from dmrkit._kernels import status
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.runs import row_classes, run_means
from dmrkit._tuning import engine as tuning
from dmrkit._tuning import scan as scan_tuning

_LEAST_TYPICAL_RATIO = 1e-9
# The exponential of more than this overflows.
_LARGEST_LOG = 700


def calibrated_engine(
    model: Model, training_probes: Floats, n_perms: int, seed: int, n_jobs: int | None = 1
) -> tuple[Engine, float]:
    """Learn what one probe cannot show from the probes x samples of S (docs/formulas.md, sections 1 to 4).

    Returns the engine, and the ratio of the groups' SDs.
    """
    # Section 1. From here on, the values and the design are multiplied by sqrt(w).
    weights = variance_weights(model, training_probes)
    weighted_model = model._replace(root_weights=model.root_weights * weights.roots)

    # Section 3. The draws t_b depend on the weighted design alone.
    engine = Engine.plain(weighted_model, n_perms, seed)

    scores = Scores.of(engine, training_probes)
    if not np.any(scores.fit.status == status.OK):
        return engine, weights.sd_ratio

    # Section 2. The probes' priors differ only where their degrees of freedom were capped: take the least capped.
    priors = fit_prior(scores.fit, calibrated=True)
    shared_prior = priors.of(priors.df.argmax(keepdims=True))

    if engine.rests_on_one_sample:
        return _with_own_spreads(Scores.of(replace(engine, prior=shared_prior), training_probes)), np.nan

    # Section 4. The ratios do not depend on the prior, so it can be added afterwards.
    engine = replace(_with_variance_ratios(scores, n_jobs), prior=shared_prior)

    if model.n_tested > 1:
        engine = _with_normal_scores(Scores.of(engine, training_probes))
    return engine, weights.sd_ratio


def _with_own_spreads(scores: Scores) -> Engine:
    """Return the engine in which G_b is how widely a draw's t are spread over S, against those of a typical draw.

    A single sample has no residuals, so that is all that can show that it is noisier than the controls.
    """
    tested = scores.fit.status == status.OK
    df = scores.deviate_df[tested, None]
    # Wallace's formula, solved for t^2 over its degrees of freedom.
    odds = (np.expm1(draws.z[tested] ** 2 / df) for draws in scores.draws())
    spreads = [np.quantile(own, scan_tuning.SINGLE_SAMPLE_QUANTILE, axis=0) for own in odds]
    typical = max(np.median(np.concatenate(spreads)), _LEAST_TYPICAL_RATIO)
    batches = [
        batch._replace(genome_ratio=np.maximum(spread / typical, 1))
        for batch, spread in zip(scores.engine.batches, spreads, strict=True)
    ]
    return replace(scores.engine, batches=batches)


def _with_normal_scores(scores: Scores) -> Engine:
    """Return the engine of the scores of S, with the normal scores that each direction's permuted z show."""
    engine = scores.engine
    tested = scores.fit.status == status.OK

    # A real effect along any direction shows in the permutations of all, so it is weak probes that count.
    weights = weakness(scores.observed.r2[tested], scores.units.df[tested]).min(axis=1)
    weights /= weights.mean()
    nulls = [engine.empty_null() for _ in range(engine.model.n_tested)]
    for draws in scores.permuted():
        for direction, null in enumerate(nulls):
            null.add_weighted(np.abs(draws.z_by_direction[tested, :, direction]), weights)
    return replace(engine, normal_scores=np.array([normal_scores(null) for null in nulls]))


def _with_variance_ratios(scores: Scores, n_jobs: int | None) -> Engine:
    """Return the engine of the scores of S, with the G_b, W and a that they show (section 4)."""
    engine = scores.engine
    tested = scores.fit.status == status.OK
    df = scores.units.df[tested]
    weak_as_observed = weakness(scores.observed.r2[tested], df)

    def summarise(batch_number: int, draws: Draws) -> RatioSummary:
        # The spread is taken in batch 0, which is the observed design, and in the first batch of permutations.
        n_spreads = tuning.SPREAD_PERMUTATIONS if batch_number < 2 else 0
        ratios, skewness = draws.ratios_and_skewness()

        # Chance ties a large t to a large ratio. So a permutation also discounts the probes that are strong in it.
        weights = np.tile(weak_as_observed, len(draws.batch.terms))
        if not draws.is_observed:
            weights *= weakness(draws.r2[tested], df)
        return RatioSummary.of(ratios[tested], skewness[tested], weights, engine.model.n_tested, n_spreads)

    with threads(n_jobs) as pool:
        of_batches = list(pool.map(summarise, itertools.count(), scores.draws()))
    summary = RatioSummary(
        mean=np.concatenate([part.mean for part in of_batches]),
        spread=np.concatenate([part.spread for part in of_batches]),
        squared_skewness=np.concatenate([part.squared_skewness for part in of_batches]),
    )

    # All rho are divided by that of a typical draw, so that what all draws share is not taken for unequal variances.
    # rho is proportional to HC2's factors, so dividing those divides every rho that is computed later.
    typical_ratio = np.median(summary.mean, axis=0).clip(_LEAST_TYPICAL_RATIO)
    n_weak = float(weak_as_observed.mean(axis=1).sum())
    replications = [engine.replication(batch) for batch in engine.batches]
    typically_replicated = np.median(np.concatenate(replications), axis=0)
    batches = []
    for batch, part, replicated in zip(engine.batches, of_batches, replications, strict=True):
        genome_ratio = genome_ratios(part.mean / typical_ratio, n_weak, replicated, typically_replicated).ravel()
        of_columns = np.tile(typical_ratio, len(batch.terms))
        hc2_factors = np.divide(batch.hc2_factors, of_columns[:, None], dtype=np.float32)
        batches.append(batch._replace(genome_ratio=genome_ratio, hc2_factors=hc2_factors))
    return replace(engine, batches=batches, penalty=VariancePenalty.fit(summary, engine.concentration, n_weak))


def enough_permutations(n_tests: int) -> int:
    """Return how many permutations single tests need (section 3). The more tests there are, the more each shows."""
    needed = tuning.ENOUGH_STATISTICS // max(n_tests, 1)
    return min(max(needed, tuning.FEWEST_PERMUTATIONS), tuning.MOST_PERMUTATIONS)


def default_correction(model: Model) -> tails.Correction:
    """Return the family-wise error rate, unless the design has too few arrangements for that to find anything."""
    return "fdr_bh" if usable_arrangements(model) <= tuning.FEW_ARRANGEMENTS else "bonferroni"


def usable_arrangements(model: Model) -> float:
    """Return the number of arrangements that a test can count on: one over its smallest p-value."""
    tested = model.columns[-model.n_tested :]
    n_sign_flips = 1
    if len(model.subjects):
        # Each subject within which the tested terms vary has two signs.
        of_subjects = np.split(row_classes(tested), model.subjects[1:-1])
        n_sign_flips = 2 ** sum(len(set(classes)) > 1 for classes in of_subjects)
        if model.correlation == 1:
            # Each subject has an intercept of its own, so there are no means to trade.
            return n_sign_flips
        tested = run_means(tested.T, model.subjects).T

    classes = row_classes(tested)
    sizes = np.bincount(classes)
    tests_all_levels = model.n_tested > 1 and len(sizes) == model.n_tested + 1
    if tests_all_levels and n_sign_flips == 1:
        # The rarest level may be all that differs. Its smallest p-value, as a z, is then judged as a chi-squared on
        # all terms, which pays for the choice among the levels.
        n_placements = math.comb(len(classes), sizes.min())
        largest_z = tails.normal_deviate(np.array([-math.log(n_placements)]))
        smallest_log_p = tails.log_chi2_tail(largest_z**2, model.n_tested)[0]
        return math.exp(min(-smallest_log_p, _LARGEST_LOG))
    return n_sign_flips * count_arrangements(classes)
