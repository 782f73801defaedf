"""The equivalent z of every candidate in a chunk of probes, for the observed design or for permutations."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from dmrkit._core.chunks import join
from dmrkit._core.values import Chunk
from dmrkit._inference.scores import Draws, Scores
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import observed_spans, span_means, unit_rows
from dmrkit._kernels.scan import (
    Candidates,
    SumVariances,
    maximise_over_sums,
    maximise_over_whitened,
    running_linear_scores,
    whitening_matrices,
)
from dmrkit._regions.scan.candidates import Plan
from dmrkit._regions.scan.extents import Regions
from dmrkit._regions.scan.run_variances import RunPrior
from dmrkit._tuning import scan as tuning


def _with_hypothesis_weights(weights: Floats, candidates: Candidates) -> Candidates:
    """Give each candidate the mean weight w of its probes, which adds 2 log w to its squared equivalent z."""
    mean_weights = span_means(weights, observed_spans(candidates.first, candidates.last))
    return candidates._replace(intercept=candidates.intercept + 2 * np.log(mean_weights))


def _draws_last(draws: Draws) -> Floats:
    """Return probes x directions x draws of z, as the kernels take them."""
    return np.ascontiguousarray(draws.z_by_direction.transpose(0, 2, 1))


@dataclass(frozen=True)
class _SumTests:
    """Candidates that are tested by the moderated t of their weighted sum."""

    candidates: Candidates
    weights: Floats
    probe_df: Floats
    variances: SumVariances

    @classmethod
    def of(cls, candidates: Candidates, weights: Floats, scores: Scores, prior: RunPrior) -> Self:
        return cls(candidates, weights, scores.deviate_df, prior.moderate(candidates, scores, weights))

    def maximise(self, z: Floats, rows: Ints, out: Floats) -> None:
        running = running_linear_scores(z, self.probe_df, self.weights)
        maximise_over_sums(running, self.candidates, self.variances, tuning.MIN_PADE_DENOMINATOR, rows, out)


@dataclass(frozen=True)
class _WhitenedTests:
    """Candidates that are tested by their decorrelated z: by the sum of the squares, or of the absolute values."""

    candidates: Candidates
    matrices: Floats
    absolute: bool

    def maximise(self, z: Floats, rows: Ints, out: Floats) -> None:
        maximise_over_whitened(z, self.matrices, self.candidates, self.absolute, rows, out)


def _whitening_for(kinds: list[Candidates], scores: Scores) -> Floats:
    """Return the matrix that decorrelates the longest of these candidates from each probe."""
    lengths = np.ones(len(scores.residuals), np.int64)
    for candidates in kinds:
        np.maximum.at(lengths, candidates.first, candidates.last - candidates.first)
    return whitening_matrices(unit_rows(scores.residuals), lengths, int(lengths.max()), tuning.WHITENING_RIDGE)


@dataclass(frozen=True)
class ChunkTests:
    """All candidates of a chunk, with the variances and correlations that are the same in every draw."""

    kinds: list[_SumTests | _WhitenedTests]

    @classmethod
    def of(cls, chunk: Chunk, scores: Scores, plan: Plan, prior: RunPrior, hypothesis_weights: Floats) -> Self:
        """List the candidates of a chunk of whole clusters, whose probes have these ``scores``."""
        weighted = partial(_with_hypothesis_weights, hypothesis_weights)
        weights = np.ones(len(chunk.columns))
        run_squares = weighted(plan.run_squares(chunk))
        absolute_sums = weighted(plan.absolute_sums(chunk))
        matrices = _whitening_for([run_squares, absolute_sums], scores)
        return cls(
            [
                _SumTests.of(weighted(plan.plain_sums(chunk)), weights, scores, prior),
                _SumTests.of(weighted(plan.cluster_sums(chunk)), plan.cluster_weights(chunk), scores, prior),
                _WhitenedTests(run_squares, matrices, absolute=False),
                _WhitenedTests(absolute_sums, matrices, absolute=True),
            ]
        )

    def best_from_each_probe(self, draws: Draws) -> Floats:
        """Return probes x draws of the largest equivalent z among the candidates that start at each probe."""
        z = _draws_last(draws)
        # Starting from zero also floors the lines, which are negative for a weak candidate.
        squared = np.zeros((len(z), z.shape[2]))
        for tests in self.kinds:
            tests.maximise(z, tests.candidates.first, squared)
        return np.sqrt(squared, out=squared)

    def each_candidate(self, observed: Draws) -> Regions:
        """Return all candidates with their equivalent z in the observed design."""
        z = _draws_last(observed)
        parts = []
        for tests in self.kinds:
            first, last = tests.candidates[:2]
            squared = np.zeros((len(first), 1))
            tests.maximise(z, np.arange(len(first)), squared)
            parts.append(Regions(first, last, np.sqrt(squared[:, 0])))
        return join(parts)
