"""Bump hunting: runs of coefficients beyond a cutoff, against those of resampled data (Jaffe et al. 2012)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dmrkit._inference import tails
from dmrkit._inference.analytic import least_squares
from dmrkit._inference.permutations import Null
from dmrkit._inference.resampling import Deviates
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes, bounds_of, members_of, run_ids, signs_beyond, unit_rows
from dmrkit._kernels.spans import Spans, find_spans, running_sums, span_norms, span_sums

MIN_SMOOTHED = 7
"""A cluster needs this many values to be smoothed."""
# A cutoff that is not given lets this share of the null coefficients through.
_BEYOND = 0.01
_Z_CUTOFF = float(tails.normal_deviate(np.log([_BEYOND]))[0])
# Few bumps are ripples of a strong one, so their unsmoothed z need not be quite as large as the genome-wide threshold.
_ALLOWANCE = 1.0


class Bumps(NamedTuple):
    """One row per bump."""

    first: Ints
    last: Ints
    total: Floats
    """The sum of its coefficients, whose size is its area."""
    strength: Floats
    null: Null


def local_quadratic(positions: Floats, clusters: Ints, span: float) -> sparse.csr_array:
    """Return the matrix that fits a parabola at each position, with tricube weights out to ``span`` in its cluster."""
    cluster = run_ids(clusters)
    first = np.maximum(np.searchsorted(positions, positions - span, "right"), clusters[cluster])
    last = np.minimum(np.searchsorted(positions, positions + span), clusters[cluster + 1])
    bounds, neighbour = bounds_from_sizes(last - first), members_of(first, last)
    owner = run_ids(bounds)
    distance = positions[neighbour] - positions[owner]
    weight = (1 - np.abs(distance / span) ** 3) ** 3
    powers = np.vander(distance / np.maximum.reduceat(np.abs(distance), bounds[:-1]).clip(1)[owner], 5, increasing=True)
    moments = np.add.reduceat(weight[:, None] * powers, bounds[:-1])[:, np.add.outer(np.arange(3), np.arange(3))]
    at_centre = np.linalg.pinv(moments, rtol=1e-12, hermitian=True)[:, 0]
    return sparse.csr_array((weight * (at_centre[owner] * powers[:, :3]).sum(axis=1), neighbour, bounds))


def _on_null_scale(size: Floats) -> Floats:
    """Map coefficients and areas, which come in any unit, onto the range that a :class:`Null` counts in."""
    return np.log(np.maximum(size, 1e-300)) / 2 + 10


@dataclass(frozen=True)
class BumpHunter:
    """The search for one design."""

    deviates: Deviates
    calibrated: bool
    bootstrap: bool
    max_gap: int
    span: float | None
    """Smooth over this many bases to each side."""

    @cached_property
    def _resamples(self) -> list[tuple[Ints, Floats]]:
        """Batches of samples x draws that take residuals to bootstrap coefficients, after the observed one."""
        basis, permutations = self.deviates.basis, self.deviates.permutations
        x, n = basis.q[-1] / basis.r[0, 0], len(basis.seen)
        batches = []
        for runs, _ in permutations:
            drawn = np.random.default_rng([permutations.seed, runs[0], 1]).integers(n, size=(len(runs), n))
            weights = np.stack([np.bincount(row, x, n) for row in drawn], axis=1) * np.sqrt(basis.inflation)[:, None]
            weights -= basis.q.T @ (basis.q @ weights)
            weights[:, runs == 0] = x[:, None]
            batches.append((runs, weights))
        return batches

    def _prepare(self, values: Floats, positions: Floats) -> tuple[Floats, Floats]:
        """Return coefficients and residuals. Smoothing is linear, so smoothed residuals give smoothed coefficients."""
        slope = np.nan_to_num(least_squares(self.deviates.model, values).estimate)
        residuals = self.deviates.residuals(values)
        if self.span is None:
            return slope, residuals
        smooth = local_quadratic(positions, bounds_of(np.diff(positions) <= self.max_gap), self.span)
        return smooth @ slope, smooth @ residuals

    def _confirmed(self, bumps: Bumps, values: Floats) -> Bumps:
        """Weaken smoothed bumps that their own values do not bear out, as those that ripple out from a strong one."""
        residuals, spans = self.deviates.residuals(values), Spans(np.zeros_like(bumps.first), bumps.first, bumps.last)
        own = span_sums(next(self.deviates.draws(residuals)).z, spans) * np.sign(bumps.total)
        own /= span_norms(running_sums(unit_rows(residuals)), bumps.first, bumps.last).clip(1.0)
        return bumps._replace(strength=np.clip(own + _ALLOWANCE, 0, bumps.strength))

    def _null_slopes(self, residuals: Floats) -> Iterator[tuple[Ints, Floats]]:
        if self.bootstrap:
            return ((runs, residuals @ weights) for runs, weights in self._resamples)
        return ((draws.runs, draws.slope) for draws in islice(self.deviates.draws(residuals), 1, None))

    def null_coefficients(self, values: Floats, positions: Floats) -> Null:
        """Count the coefficients of the first batch of resamples, for :func:`pick_cutoff`."""
        null = Null.empty(self.deviates.permutations)
        runs, slopes = next(self._null_slopes(self._prepare(values, positions)[1]))
        null.add(_on_null_scale(np.abs(slopes[:, 1:])), runs[1:])
        return null

    def call(self, values: Floats, positions: Floats, cutoff: float | None) -> Bumps:
        """Find the bumps among rows in genome order. Without a ``cutoff``, each row has its own, in standard errors."""
        (slope, residuals), null = self._prepare(values, positions), Null.empty(self.deviates.permutations)
        doubled = (2 * positions).astype(np.int64)

        def beyond(heights: Floats) -> Spans:
            marks = signs_beyond(heights, cutoff or _Z_CUTOFF)
            return find_spans(np.ascontiguousarray(marks.T), doubled, 2 * self.max_gap, False)

        if not self.calibrated:
            for runs, slopes in self._null_slopes(residuals):
                spans = beyond(slopes)
                null.add(_on_null_scale(np.abs(span_sums(slopes, spans)))[None], runs[spans.draw])
            total = span_sums(slope, spans := beyond(slope))
            return Bumps(spans.first, spans.last, total, _on_null_scale(np.abs(total)), null)

        # An area in standard errors, over its own: neither a noisy probe nor a long, correlated run stands out.
        running = running_sums(unit_rows(residuals))
        for draws in self.deviates.draws(residuals):
            spans = beyond(draws.z if cutoff is None else draws.slope if len(draws.runs) else slope)
            strength = np.abs(span_sums(draws.z, spans)) / span_norms(running, spans.first, spans.last).clip(1.0)
            if len(draws.runs):
                null.add(strength[None], draws.runs[spans.draw])
            else:
                found = Bumps(spans.first, spans.last, span_sums(slope, spans), strength, null)
        return found if self.span is None else self._confirmed(found, values)


def pick_cutoff(coefficients: Null) -> float:
    """Return the size that 1% of the null coefficients exceed."""
    return float(np.exp(2 * (coefficients.quantile(1 - _BEYOND) - 10)))
