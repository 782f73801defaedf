"""Which groups differ in a region of a joint scan, from tests of all pairs on the samples' means over the region."""

from itertools import combinations, pairwise
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from dmrkit._analysis.levels import group_members
from dmrkit._analysis.means import level_means
from dmrkit._analysis.study import Study
from dmrkit._core.counts import Reads, with_half_reads
from dmrkit._core.values import Chunk
from dmrkit._inference import tails
from dmrkit._inference.analytic import Analytic
from dmrkit._inference.linear import least_squares, with_finite_t
from dmrkit._inference.single import Rows
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes, members_of, run_ids
from dmrkit._regions.scan.extents import BOTH, DIRECTIONS, DOWN, UP
from dmrkit._regions.scan.sites import ScanResult


class Groups(NamedTuple):
    """The levels of a factor that is tested as a whole."""

    names: list[str]
    indicators: Floats
    """Levels x the model's samples: who belongs to each, but for a constant."""
    model: Model

    @classmethod
    def of(cls, study: Study) -> Self | None:
        """Return a study's groups, or None unless its tested terms are the differences between one factor's levels."""
        model = study.model
        members = group_members(study.design)
        if members.shape[1] != model.n_tested + 1:
            return None
        # The model's samples may be subjects' means. So the indicators are taken as combinations of the tested terms.
        of_rows = study.design.independent.columns[-model.n_tested :]
        coefficients = np.linalg.lstsq(of_rows.T, members - members.mean())[0]
        return cls(list(members), coefficients.T @ model.columns[-model.n_tested :], model)

    def against_rest(self, level: int) -> Model:
        """Return the model in which one level alone differs from the others."""
        return self._testing(self.indicators[level])

    def pair(self, level: int, baseline: int) -> Model:
        """Return the model that tests one level against another, with the other levels as covariates."""
        others = np.delete(self.indicators, [level, baseline], axis=0)
        return self._testing(np.vstack([others, self.indicators[level]]))

    def _testing(self, columns: Floats) -> Model:
        """Return the model that has these columns in place of the factor, and tests the last."""
        covariates = self.model.columns[: -self.model.n_tested]
        return self.model._replace(columns=np.vstack([covariates, columns]), n_tested=1)


def _means_of_reads(reads: Reads, dispersion: float, signs: Floats, bounds: Ints) -> Rows:
    """Return each sample's mean distance from the sites' levels, in which sites count by their reads.

    The scan's own scores would not do. They grow with depth, so two groups that are alike and differ from a third would
    seem to differ if one was sequenced more deeply.
    """
    weights = reads.weights(dispersion)
    proportions = np.nan_to_num(reads.proportions)
    site_reads = weights.sum(axis=1, keepdims=True)
    site_level = np.sum(weights * proportions, axis=1, keepdims=True) / site_reads

    total_distance = np.add.reduceat(weights * signs * (proportions - site_level), bounds[:-1])
    total_weight = np.add.reduceat(weights, bounds[:-1])
    with np.errstate(invalid="ignore"):
        means = total_distance / total_weight

    # The SD that the reads alone give such a mean, in a sample of average depth.
    level = with_half_reads(site_level, site_reads)[:, 0]
    total_variance = np.add.reduceat(weights.mean(axis=1) * level * (1 - level), bounds[:-1])
    return Rows(means, sds=np.sqrt(total_variance) / total_weight.mean(axis=1))


def _region_means(model: Model, chunk: Chunk, signs: Floats) -> Rows:
    """Return regions x samples of the means of the probes, each multiplied by its sign."""
    reads = chunk.pooled_reads
    if reads is not None:
        return _means_of_reads(reads, chunk.values.dispersion, signs[:, None], chunk.bounds)
    return Rows(level_means(model, signs[:, None] * chunk.m_values, chunk.bounds, with_effect=True))


def _standing_out(groups: Groups, means: Rows) -> tuple[Ints, Bools]:
    """Return the level whose difference from the rest explains most of each region's means, and if it is higher."""
    fits = [least_squares(groups.against_rest(level), means.values) for level in range(len(groups.names))]
    level = np.nan_to_num([fit.ss_tested for fit in fits]).argmax(axis=0)
    estimates = np.array([fit.estimate[:, 0] for fit in fits])
    return level, estimates[level, np.arange(len(level))] > 0


def _holm_rejects(log_p: Floats) -> Bools:
    """Say which tests in each row Holm's procedure rejects. A test that is NaN counts, and is not rejected."""
    n_tests = log_p.shape[1]
    order = np.argsort(log_p, axis=1)
    # The i-th smallest p-value, from 0, has to be below alpha / (n - i), and so have all before it.
    passes = np.take_along_axis(log_p, order, axis=1) < np.log(tails.ALPHA / np.arange(n_tests, 0, -1))
    rejected = np.empty(log_p.shape, bool)
    np.put_along_axis(rejected, order, np.logical_and.accumulate(passes, axis=1), axis=1)
    return rejected


def _compare_pairs(groups: Groups, values: Floats, sds: Floats | None) -> Bools:
    """Return regions x levels x levels, which is true where the first level is significantly above the second."""
    n_levels = len(groups.names)
    pairs = list(combinations(range(n_levels), 2))
    log_p = np.empty((len(values), len(pairs)))
    estimate = np.empty(log_p.shape)
    for number, pair in enumerate(pairs):
        model = groups.pair(*pair)
        fit = with_finite_t(least_squares(model, values, sandwich=True), sds)
        log_p[:, number] = Analytic(model, calibrated=True).test(fit).log_p
        estimate[:, number] = fit.estimate[:, 0]

    differs = _holm_rejects(log_p)
    level, baseline = np.transpose(pairs)
    above = np.zeros((len(log_p), n_levels, n_levels), bool)
    above[:, level, baseline] = differs & (estimate > 0)
    above[:, baseline, level] = differs & (estimate < 0)
    return above


def in_words(above: Bools, names: list[str], relation: str) -> str:
    """Write which levels are ``above`` which others, as in "b, c > a", "c > b > a" or "d > a, b; c > a"."""
    # Levels that are above the same others share a clause. The highest come first.
    uppers_of: dict[tuple[int, ...], list[int]] = {}
    for level in np.argsort(-above.sum(axis=1), kind="stable"):
        if above[level].any():
            uppers_of.setdefault(tuple(np.flatnonzero(above[level])), []).append(level)
    clauses = [[uppers, list(lowers)] for lowers, uppers in uppers_of.items()]

    # They form one chain if each is above just the levels that the next one names.
    if clauses and all(set(higher[1]) == {*lower[0], *lower[1]} for higher, lower in pairwise(clauses)):
        clauses = [[*(uppers for uppers, _ in clauses), clauses[-1][1]]]

    def listed(levels: list[int]) -> str:
        return ", ".join(names[level] for level in levels)

    return "; ".join(f" {relation} ".join(map(listed, clause)) for clause in clauses)


class _Described(NamedTuple):
    """What is said of some regions."""

    level: Ints
    is_higher: Bools
    differences: list[str]


def describe_groups(study: Study, groups: Groups, columns: Ints, found: ScanResult) -> pd.DataFrame:
    """Return ``stands_out``, ``direction`` and ``differences`` for the regions among the probes at ``columns``."""
    first, last, _ = found.regions
    members = members_of(first, last)
    bounds = bounds_from_sizes(last - first)

    # Changes that go both ways would cancel in a mean. So one way is turned over, and no group is called the higher.
    both_ways = found.direction == BOTH
    signs = np.where(both_ways[run_ids(bounds)] & (found.z[members] < 0), -1.0, 1.0)
    relations = np.where(both_ways, "!=", ">")
    # Any region was chosen for a difference. Only in a hit is that more than chance.
    is_hit = np.minimum(found.p_values.fwer, found.p_values.fdr) < tails.ALPHA

    def describe(chunk: Chunk) -> _Described:
        means = _region_means(groups.model, chunk, signs[chunk.span])
        hits = np.flatnonzero(is_hit[chunk.runs])
        differences = [""] * len(means.values)
        if len(hits):
            above = _compare_pairs(groups, means.values[hits], None if means.sds is None else means.sds[hits])
            for hit, own in zip(hits, above, strict=True):
                differences[hit] = in_words(own, groups.names, relations[chunk.runs][hit])
        return _Described(*_standing_out(groups, means), differences)

    described = _Described(np.empty(0, np.int64), np.empty(0, bool), [])
    if len(members):
        described = study.map_chunks(columns[members], describe, bounds)
    direction = np.select([both_ways, described.is_higher], [BOTH, UP], DOWN)
    return pd.DataFrame(
        {
            "stands_out": pd.Categorical.from_codes(described.level, pd.Index(groups.names)),
            "direction": pd.Categorical.from_codes(direction, pd.Index(DIRECTIONS)),
            "differences": pd.Series(described.differences, dtype="str"),
        }
    )
