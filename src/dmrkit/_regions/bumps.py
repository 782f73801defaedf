"""Bump hunting: runs of coefficients beyond a cutoff, against those of resampled data.

The method is that of Jaffe et al. 2012 (doi:10.1093/ije/dyr238). It works on *units*, which are single probes in
``bumphunter`` and means of close probes in ``blockfinder``.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dmrkit._analysis.means import level_means, predict_missing
from dmrkit._analysis.probes import usable
from dmrkit._analysis.study import Study
from dmrkit._core.results import Result
from dmrkit._core.tables import result_table
from dmrkit._core.values import Chunk
from dmrkit._inference import tails
from dmrkit._inference.engine import Engine
from dmrkit._inference.linear import Prior, least_squares
from dmrkit._inference.null import Null
from dmrkit._inference.read_effects import read_effects
from dmrkit._inference.scores import Draws, Regions, Scores
from dmrkit._kernels import status
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.runs import (
    bounds_from_sizes,
    bounds_of,
    observed_spans,
    signs_beyond,
    span_means,
    unit_rows,
)
from dmrkit._kernels.spans import Spans, find_spans, running_sums, span_norms, span_sums
from dmrkit._regions.loess import local_quadratic
from dmrkit._regions.tables import span_result
from dmrkit._tuning import callers as tuning
from dmrkit._utils.checks import check_between, check_choice

# bumphunter smooths only clusters of at least so many units.
_MIN_SMOOTHED = 7
# A cutoff that is not given lets this share of the null coefficients through, as bumphunter's pickCutoff does.
_SHARE_BEYOND = 0.01
_Z_CUTOFF = float(tails.normal_deviate(np.log([_SHARE_BEYOND]))[0])
_BOOTSTRAPS_IN_A_BATCH = 128


class Units(NamedTuple):
    """Consecutive runs of the usable probes, in genome order."""

    size: Ints
    position: Floats
    """The middle of each, which is a whole or a half base."""


class _Values(NamedTuple):
    """The units of one chunk."""

    betas: Floats
    scores: Floats
    """What the calibrated form tests, as in every tool."""
    positions: Floats
    changes: Floats | None
    """For counts, units x 1 of the changes in the reads' proportions. Those of ``betas`` are then scaled by depth."""


class _Bumps(NamedTuple):
    regions: Regions
    total: Floats
    """The sum of each bump's coefficients."""
    area: Floats


def _to_null_scale(size: Floats) -> Floats:
    """Map coefficients and areas, which come in any unit, onto the range that a :class:`Null` counts in."""
    return np.log(np.maximum(size, 1e-300)) / 2 + 10


def _from_null_scale(strength: float) -> float:
    return float(np.exp(2 * (strength - 10)))


def _smoothed(smoother: sparse.csr_array | None, coefficients: Floats) -> Floats:
    return coefficients if smoother is None else smoother @ coefficients


def _bootstrap_weights(engine: Engine, seed: int) -> list[tuple[Ints, Floats]]:
    """Return batches of bootstrap runs: their numbers, and the samples x runs that take residuals to coefficients."""
    rng = np.random.default_rng(seed)
    basis = engine.basis
    n = len(basis.seen)
    # The coefficient of values y is contrast . y.
    contrast = basis.q[-1] / basis.r[0, 0]
    batches = []
    for first in range(0, max(engine.n_perms, 1), _BOOTSTRAPS_IN_A_BATCH):
        runs = np.arange(first, min(first + _BOOTSTRAPS_IN_A_BATCH, engine.n_perms))
        # A residual gets the contrast's weights of all the places for which it is drawn.
        weights = np.stack([np.bincount(rng.integers(n, size=n), contrast, n) for _ in runs], axis=1)
        # What is drawn are the full model's residuals (I - Q' Q) y, each divided by sqrt(1 - leverage).
        weights *= np.sqrt(basis.hc2_factor)[:, None]
        batches.append((runs, weights - basis.q.T @ (basis.q @ weights)))
    return batches


@dataclass(frozen=True)
class _Hunter:
    """The search for bumps in a chunk, for one design."""

    model: Model
    engine: Engine
    calibrated: bool
    bootstraps: list[tuple[Ints, Floats]] | None
    """The :func:`_bootstrap_weights`, if they take the place of permutations."""
    max_gap: int
    span: int | None
    """How many bases smoothing reaches to each side, if there is any."""

    def _smoother(self, positions: Floats) -> sparse.csr_array | None:
        if self.span is None:
            return None
        return local_quadratic(positions, bounds_of(np.diff(positions) <= self.max_gap), self.span)

    def _scores(self, values: Floats, smoother: sparse.csr_array | None) -> Scores:
        """Fit values for resampling. Smoothing is linear, so smoothed values give smoothed coefficients."""
        if smoother is None:
            return Scores.of(self.engine, values)
        # The engine's variance prior is for single probes, so smoothed values get none.
        return Scores.of(self.engine, smoother @ predict_missing(self.model, values), Prior.flat(1))

    def _null_coefficients(self, betas: Scores) -> Iterator[tuple[Ints, Floats]]:
        """Yield batches of resamples: their numbers, and units x runs of their coefficients."""
        if self.bootstraps is None:
            for draws in betas.permuted():
                yield draws.perms, draws.slope
        else:
            for runs, weights in self.bootstraps:
                yield runs, betas.residuals @ weights

    def _runs_beyond(self, heights: Floats, cutoff: float, positions: Floats) -> Spans:
        """Return the runs of close units that are all above the cutoff, or all below minus it, in units x draws."""
        signs = np.ascontiguousarray(signs_beyond(heights, cutoff).T)
        half_bases = (2 * positions).astype(np.int64)
        return find_spans(signs, half_bases, 2 * self.max_gap, bridge=False)

    def count_null_coefficients(self, values: _Values) -> Null:
        """Count the sizes of the coefficients in the first batch of resamples."""
        betas = self._scores(values.betas, self._smoother(values.positions))
        runs, coefficients = next(self._null_coefficients(betas))
        null = self.engine.empty_null()
        null.add(_to_null_scale(np.abs(coefficients)), runs)
        return null

    def _by_area(
        self, values: _Values, smoother: sparse.csr_array | None, coefficients: Floats, cutoff: float
    ) -> Regions:
        """Find bumps as published: each one's strength is its area, the absolute sum of its coefficients."""

        def find(heights: Floats) -> tuple[Spans, Floats]:
            spans = self._runs_beyond(heights, cutoff, values.positions)
            return spans, _to_null_scale(np.abs(span_sums(heights, spans)))

        null = self.engine.empty_null()
        for runs, resampled in self._null_coefficients(self._scores(values.betas, smoother)):
            spans, areas = find(resampled)
            null.add(areas[None], runs[spans.draw])
        spans, areas = find(coefficients)
        return Regions(spans.first, spans.last, areas, null)

    def _by_z(
        self, values: _Values, smoother: sparse.csr_array | None, coefficients: Floats, cutoff: float | None
    ) -> Regions:
        """Find bumps whose strength is |sum(z)| over its SD: neither a noisy probe nor a correlated run stands out."""
        scores = self._scores(values.scores, smoother)
        betas = None if cutoff is None else self._scores(values.betas, smoother)
        running = running_sums(unit_rows(scores.residuals))

        def find(draws: Draws) -> tuple[Spans, Floats]:
            if cutoff is None or betas is None:
                # Each unit has its own cutoff, in standard errors.
                spans = self._runs_beyond(draws.z, _Z_CUTOFF, values.positions)
            else:
                heights = replace(draws, scores=betas).slope if len(draws.perms) else coefficients
                spans = self._runs_beyond(heights, cutoff, values.positions)
            return spans, np.abs(span_sums(draws.z, spans)) / _sd_of_sums(running, spans)

        return scores.search(find)

    def _confirmed(self, found: Regions, total: Floats, unsmoothed: Floats) -> Regions:
        """Weaken smoothed bumps that their own values do not bear out, as those that ripple out from a strong one."""
        scores = Scores.of(self.engine, unsmoothed)
        spans = observed_spans(found.first, found.last)
        own_z = span_sums(scores.observed.z, spans) * np.sign(total)
        own_z /= _sd_of_sums(running_sums(unit_rows(scores.residuals)), spans)
        return found._replace(statistic=np.clip(own_z + tuning.RIPPLE_ALLOWANCE, 0, found.statistic))

    def find_bumps(self, values: _Values, cutoff: float | None) -> _Bumps:
        """Find the bumps among the units of a chunk. The published form needs a ``cutoff``."""
        smoother = self._smoother(values.positions)
        coefficients = _smoothed(smoother, np.nan_to_num(least_squares(self.model, values.betas).estimate))
        if self.calibrated or cutoff is None:
            found = self._by_z(values, smoother, coefficients, cutoff)
        else:
            found = self._by_area(values, smoother, coefficients, cutoff)

        spans = observed_spans(found.first, found.last)
        total = span_sums(coefficients, spans)
        if self.calibrated and smoother is not None:
            found = self._confirmed(found, total, values.scores)
        changes = coefficients if values.changes is None else _smoothed(smoother, values.changes)
        return _Bumps(found, total, np.abs(span_sums(changes, spans)))


def _sd_of_sums(running: Floats, spans: Spans) -> Floats:
    """Return the SD of each span's sum of z, given the running sums of residuals of length 1. It is at least 1."""
    return span_norms(running, spans.first, spans.last).clip(1.0)


def check_hunt(study: Study, cutoff: float | None, resampling: str) -> None:
    """Raise for options of the hunt that are wrong, or that do not suit the study."""
    check_choice("resampling", resampling, ("permutation", "bootstrap"))
    if cutoff is not None:
        check_between("cutoff", cutoff, 1e-8, np.inf if study.values.scale == "linear" else 1)
    if resampling == "bootstrap" and (study.calibrated or len(study.design.model.subjects)):
        raise ValueError(
            "resampling='bootstrap' is for inference='published' and independent samples. The default permutes "
            "residuals, which allows for covariates and subjects."
        )


def _without_small_clusters(units: Units, state: Codes, max_gap: int) -> Units:
    """Drop the clusters that have too few units to be smoothed, and mark their probes in ``state``."""
    cluster_sizes = np.diff(bounds_of(np.diff(units.position) <= max_gap))
    enough = np.repeat(cluster_sizes >= _MIN_SMOOTHED, cluster_sizes)
    probes = np.flatnonzero(state == status.OK)
    state[probes[np.repeat(~enough, units.size)]] = status.ISOLATED
    return Units(units.size[enough], units.position[enough])


def _read(hunter: _Hunter, units: Units, clusters: Ints, chunk: Chunk) -> _Values:
    """Return the values of the units in a chunk, whose runs are ``clusters`` of units."""
    model = hunter.model
    own = slice(clusters[chunk.runs.start], clusters[chunk.runs.stop])
    positions = units.position[own]
    bounds = bounds_from_sizes(units.size[own])
    changes = read_effects(model, chunk, bounds).betas.estimate if chunk.reads else None
    if len(positions) == len(chunk.columns):
        return _Values(chunk.linear_betas, chunk.scores, positions, changes)
    # As published, the betas are also what is tested, so their missing values are predicted under the null.
    betas = level_means(model, chunk.linear_betas, bounds, with_effect=hunter.calibrated)
    return _Values(betas, level_means(model, chunk.scores, bounds), positions, changes)


def hunt(
    study: Study, fit: LinearFit, units: Units, *, cutoff: float | None, resampling: str, max_gap: int, span: int | None
) -> Result:
    """Find the bumps among ``units`` of the probes that are OK in ``fit``, smoothed over ``span`` if that is given."""
    engine = study.engine()
    bootstraps = _bootstrap_weights(engine, study.procedure.seed) if resampling == "bootstrap" else None
    hunter = _Hunter(study.model, engine, study.calibrated, bootstraps, max_gap, span)

    state = fit.status.copy()
    if span is not None:
        units = _without_small_clusters(units, state, max_gap)
    kept = usable(study.tool, state)
    columns = study.places.columns[kept]
    unit_bounds = bounds_from_sizes(units.size)
    clusters = bounds_of(np.diff(units.position) <= max_gap)
    read = partial(_read, hunter, units, clusters)

    if cutoff is None and not study.calibrated:
        # One cutoff for the whole genome: a quantile of the null coefficients.
        null = study.map_chunks(
            columns, lambda chunk: hunter.count_null_coefficients(read(chunk)), unit_bounds[clusters]
        )
        cutoff = _from_null_scale(null.quantile(1 - _SHARE_BEYOND))

    def find_bumps(chunk: Chunk) -> _Bumps:
        bumps = hunter.find_bumps(read(chunk), cutoff)
        return bumps._replace(regions=bumps.regions.shifted(clusters[chunk.runs.start]))

    found, total, area = study.map_chunks(columns, find_bumps, unit_bounds[clusters])
    if study.calibrated:
        statistic = np.copysign(found.statistic, total)
        p_values = found.null.p_values(found.statistic, study.error_rate, len(units.size))
    else:
        # An area is no z, and its p-value is only counted.
        statistic = np.abs(total)
        p_values = found.null.p_values(found.statistic, study.error_rate, len(units.size), tail_fit="none")

    spans = observed_spans(unit_bounds[found.first], unit_bounds[found.last])
    estimate = total / (found.last - found.first)
    tests = result_table(estimate, span_means(fit.beta_estimate[kept, 0], spans), statistic, p_values)
    tests["area"] = area
    shared_cutoff = np.nan if cutoff is None else cutoff
    return span_result(study.source, state, spans, tests, n_tests=p_values.n_tests, cutoff=shared_cutoff)
