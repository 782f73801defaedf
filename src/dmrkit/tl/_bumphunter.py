"""Bump hunting: runs of coefficients beyond a cutoff, against those of resampled data (Jaffe et al. 2012)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from dmrkit._analysis.arguments import Inference
from dmrkit._analysis.levels import Unit
from dmrkit._analysis.means import level_means, predict_missing
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.tables import result_table
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import Names
from dmrkit._inference import tails
from dmrkit._inference.linear import Prior, least_squares
from dmrkit._inference.null import Null
from dmrkit._inference.read_effects import read_effects
from dmrkit._inference.resampling import Resampling
from dmrkit._inference.scores import Draws, Regions, Scores
from dmrkit._inference.tails import Correction
from dmrkit._kernels import status
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.runs import (
    bounds_from_sizes,
    bounds_of,
    members_of,
    observed_spans,
    run_ids,
    signs_beyond,
    span_means,
    unit_rows,
)
from dmrkit._kernels.spans import Spans, find_spans, running_sums, span_norms, span_sums
from dmrkit._methods.shared.method import Method, fit_probes, span_result, usable
from dmrkit._utils.checks import as_gap, check_between, check_choice
from dmrkit._utils.seeds import Seed

MIN_SMOOTHED = 7
"""A cluster needs this many values to be smoothed."""
# A cutoff that is not given lets this share of the null coefficients through.
_BEYOND = 0.01
_Z_CUTOFF = float(tails.normal_deviate(np.log([_BEYOND]))[0])
# Few bumps are ripples of a strong one, so their unsmoothed z need not be quite as large as the genome-wide threshold.
_ALLOWANCE = 1.0
_BATCH = 128


class _Units(NamedTuple):
    """Probes, or means of several, in genome order."""

    betas: Floats
    scores: Floats
    """What the default tests, as in every tool."""
    positions: Floats
    changes: Floats | None
    """Units x 1 of the changes in the reads' proportions. Those of ``betas`` are then scaled by depth."""


class _Bumps(NamedTuple):
    regions: Regions
    total: Floats
    """The sum of each one's coefficients."""
    area: Floats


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
class _Hunter:
    """The search for one design."""

    model: Model
    engine: Resampling
    calibrated: bool
    bootstrap_seed: int | None
    max_gap: int
    span: float | None
    """Smooth over this many bases to each side."""

    @cached_property
    def _resamples(self) -> list[tuple[Ints, Floats]]:
        """Batches of samples x draws that take residuals to bootstrap coefficients."""
        basis, rng, n_runs = self.engine.basis, np.random.default_rng(self.bootstrap_seed), self.engine.n_runs
        x, n = basis.q[-1] / basis.r[0, 0], len(basis.seen)
        batches = []
        for runs in np.split(np.arange(n_runs), np.arange(_BATCH, n_runs, _BATCH)):
            weights = np.stack([np.bincount(rng.integers(n, size=n), x, n) for _ in runs], axis=1)
            weights *= np.sqrt(basis.inflation)[:, None]
            batches.append((runs, weights - basis.q.T @ (basis.q @ weights)))
        return batches

    def _smoothed(self, values: Floats, smooth: sparse.csr_array | None) -> Scores:
        """Smoothing is linear, so smoothed values give smoothed coefficients."""
        if smooth is None:
            return Scores.of(self.engine, values)
        return Scores.of(self.engine, smooth @ predict_missing(self.model, values), Prior.flat(1))

    def _smoother(self, positions: Floats) -> sparse.csr_array | None:
        if self.span is None:
            return None
        return local_quadratic(positions, bounds_of(np.diff(positions) <= self.max_gap), self.span)

    def _confirmed(self, bumps: _Bumps, values: Floats) -> Floats:
        """Weaken smoothed bumps that their own values do not bear out, as those that ripple out from a strong one."""
        scores, (first, last, strength, _) = Scores.of(self.engine, values), bumps.regions
        own = span_sums(scores.observed.z, observed_spans(first, last)) * np.sign(bumps.total)
        own /= span_norms(running_sums(unit_rows(scores.residuals)), first, last).clip(1.0)
        return np.clip(own + _ALLOWANCE, 0, strength)

    def _null_slopes(self, scores: Scores) -> Iterator[tuple[Ints, Floats]]:
        if self.bootstrap_seed is not None:
            return ((runs, scores.residuals @ weights) for runs, weights in self._resamples)
        return ((draws.runs, draws.slope) for draws in scores.permuted())

    def null_coefficients(self, units: _Units) -> Null:
        """Count the coefficients of the first batch of resamples."""
        null = self.engine.empty_null()
        runs, slopes = next(self._null_slopes(self._smoothed(units.betas, self._smoother(units.positions))))
        null.add(_on_null_scale(np.abs(slopes)), runs)
        return null

    def call(self, units: _Units, cutoff: float | None) -> _Bumps:
        """Find the bumps among rows in genome order. Without a ``cutoff``, each row has its own, in standard errors."""
        smooth, doubled = self._smoother(units.positions), (2 * units.positions).astype(np.int64)
        slope = np.nan_to_num(least_squares(self.model, units.betas).estimate)
        slope = slope if smooth is None else smooth @ slope

        changes = slope
        if units.changes is not None:
            changes = units.changes if smooth is None else smooth @ units.changes

        def beyond(heights: Floats) -> Spans:
            marks = signs_beyond(heights, cutoff or _Z_CUTOFF)
            return find_spans(np.ascontiguousarray(marks.T), doubled, 2 * self.max_gap, False)

        if not self.calibrated:
            null = self.engine.empty_null()
            for runs, slopes in self._null_slopes(self._smoothed(units.betas, smooth)):
                spans = beyond(slopes)
                null.add(_on_null_scale(np.abs(span_sums(slopes, spans)))[None], runs[spans.draw])
            total = span_sums(slope, spans := beyond(slope))
            regions = Regions(spans.first, spans.last, _on_null_scale(np.abs(total)), null)
            return _Bumps(regions, total, np.abs(span_sums(changes, spans)))

        def find(draws: Draws) -> tuple[Spans, Floats]:
            """Take an area in standard errors, over its own: neither a noisy probe nor a correlated run stands out."""
            if on_betas is None:
                spans = beyond(draws.z)
            else:
                spans = beyond(replace(draws, scores=on_betas).slope if len(draws.runs) else slope)
            return spans, np.abs(span_sums(draws.z, spans)) / span_norms(running, spans.first, spans.last).clip(1.0)

        scores, on_betas = self._smoothed(units.scores, smooth), self._smoothed(units.betas, smooth) if cutoff else None
        running = running_sums(unit_rows(scores.residuals))
        found = scores.search(find)
        spans = observed_spans(found.first, found.last)
        bumps = _Bumps(found, span_sums(slope, spans), np.abs(span_sums(changes, spans)))
        if self.span is not None:
            found.strength[:] = self._confirmed(bumps, units.scores)
        return bumps


@dataclass(kw_only=True)
class BumpHunting(Method):
    """The hunt among units, each one probe or the mean of several."""

    permutes_as_published = True
    cutoff: float | None = None
    max_gap: int = 500
    resampling: Literal["permutation", "bootstrap"] = "permutation"

    @property
    def unit(self) -> Unit:
        return "beta"

    @property
    def has_signed_statistic(self) -> bool:
        return self.calibrated

    def _hunter(self, max_gap: int, span: int | None) -> _Hunter:
        check_choice("resampling", self.resampling, ("permutation", "bootstrap"))
        if self.cutoff is not None:
            check_between("cutoff", self.cutoff, 1e-8, np.inf if self.values.scale == "linear" else 1)
        if self.resampling == "bootstrap" and (self.calibrated or len(self.design.model.subjects)):
            raise ValueError(
                "resampling='bootstrap' is for inference='published' and independent samples. The default permutes "
                "residuals, which allows for covariates and subjects."
            )
        seed = self.seed if self.resampling == "bootstrap" else None
        return _Hunter(self.model, self.engine(), self.calibrated, seed, max_gap, span)

    def hunt(self, fit: LinearFit, sizes: Ints, middle: Floats, max_gap: int, span: int | None) -> Result:
        """Find the bumps among units of the usable probes, which have these ``sizes`` and positions."""
        hunter, cutoff = self._hunter(max_gap, span), self.cutoff
        if span is not None:
            counts = np.diff(bounds_of(np.diff(middle) <= max_gap))
            smoothed = np.repeat(counts >= MIN_SMOOTHED, counts)
            fit.status[usable(self, fit.status)[np.repeat(~smoothed, sizes)]] = status.ISOLATED
            sizes, middle = sizes[smoothed], middle[smoothed]
        kept, bounds = usable(self, fit.status), bounds_from_sizes(sizes)
        groups, columns = bounds_of(np.diff(middle) <= max_gap), self.places.columns[kept]

        def rows(chunk: Chunk) -> _Units:
            first, last = groups[chunk.runs.start], groups[chunk.runs.stop]
            own = bounds[first : last + 1] - bounds[first]
            changes = read_effects(self.model, chunk, own).betas.estimate if chunk.reads else None
            if last - first == len(chunk.columns):
                return _Units(chunk.linear_betas, chunk.scores, middle[first:last], changes)
            # As published, the betas are also what is tested.
            betas = level_means(self.model, chunk.linear_betas, own, with_effect=self.calibrated)
            return _Units(betas, level_means(self.model, chunk.scores, own), middle[first:last], changes)

        def work(chunk: Chunk) -> _Bumps:
            bumps = hunter.call(rows(chunk), cutoff)
            return bumps._replace(regions=bumps.regions.shifted(groups[chunk.runs.start]))

        if cutoff is None and not self.calibrated:
            slopes = self.map_chunks(columns, lambda chunk: hunter.null_coefficients(rows(chunk)), bounds[groups])
            cutoff = float(np.exp(2 * (slopes.quantile(1 - _BEYOND) - 10)))
        (first, last, strength, null), total, area = self.map_chunks(columns, work, bounds[groups])
        p_values = null.p_values(
            strength, self.error_rate, len(middle), tail_fit="nominal" if self.calibrated else "none"
        )
        spans = observed_spans(bounds[first], bounds[last])
        delta_beta, z = span_means(fit.beta_estimate[kept, 0], spans), np.copysign(strength, total)
        tests = result_table(total / (last - first), delta_beta, z if self.calibrated else np.abs(total), p_values)
        return span_result(
            self, fit.status, spans, tests.assign(area=area), n_tests=p_values.n_tests, cutoff=cutoff or np.nan
        )


@dataclass(kw_only=True)
class Bumphunter(BumpHunting):
    """To be removed."""

    name = "bumphunter"
    citation = "bumphunter (Jaffe et al. 2012, doi:10.1093/ije/dyr238)"
    key_added: str = "bumphunter"
    smooth: bool = False
    span: int = 1000

    def compute(self) -> Result:
        fit, span = fit_probes(self, on_betas=True), as_gap("span", self.span, 1) if self.smooth else None
        positions = self.places.offsets[usable(self, fit.status)]
        return self.hunt(fit, np.ones_like(positions), positions.astype(float), as_gap("max_gap", self.max_gap), span)


@tool("method", "bumphunter (Jaffe et al. 2012, doi:10.1093/ije/dyr238)")
def bumphunter(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    correction: Correction | None = None,
    cutoff: float | None = None,
    max_gap: int = 500,
    resampling: Literal["permutation", "bootstrap"] = "permutation",
    smooth: bool = False,
    span: int = 1000,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "bumphunter",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find runs of probes whose betas change by more than a cutoff, with bumphunter (Jaffe et al. 2012).

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to test, a list of them to test jointly, or a formula such as ``"~ er:age"``.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    group
        The one level to compare with ``reference``; other levels stay in the model. By default all are tested jointly.
    reference
        The baseline level; by default the first category, or the first in sorted order.
    subject
        The ``obs`` column that marks paired or repeated samples.
    comparison
        ``"within"`` uses only differences within subjects, as a paired test does, and ``"between"`` compares the
        subjects' means. By default all samples are used, with standard errors clustered by subject.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
    cutoff
        The smallest absolute coefficient, on the beta scale, of a probe in a bump. By default it is the 99th percentile
        under the null hypothesis: for each probe separately or, with ``inference="published"``, over the whole genome.
    max_gap
        The largest distance, in bases, between neighbouring probes of a cluster.
    resampling
        ``"bootstrap"`` draws the full model's residuals with replacement, as bumphunter advises with covariates. It
        needs ``inference="published"``; the default permutations already allow for covariates.
    smooth
        Smooth the coefficients by local quadratic regression, which leaves out clusters of fewer than seven probes.
    span
        How far smoothing reaches to each side, in bases.
    n_perms
        The number of permutations; by default 999. All probes contribute to the null distribution, so large studies
        need fewer, down to 199: from 20,000 tests of single probes or blocks on, and from a million probes in ``scan``.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Where to store the result.
    rng
        The seed of the random numbers.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores. The result does not depend on it.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes ``varm[key_added]`` (each probe's ``region``, that region's
    results and ``status``) and ``uns[key_added]`` (``params``, ``n_tests`` and ``regions``). ``estimate`` is a bump's
    mean coefficient and ``area`` the absolute value of their sum. ``statistic`` is that area as a z-score or, with
    ``inference="published"``, the area itself. ``uns[key_added]["cutoff"]`` is the cutoff, if all probes have the same.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.bumphunter(adata, "group", covariates=["age", "sex"])
    >>> hits = dk.get.regions(adata, "bumphunter", alpha=0.05)
    >>> hits[["Chromosome", "Start", "n_cpgs"]].sort_values(["Chromosome", "Start"], ignore_index=True)
      Chromosome   Start  n_cpgs
    0       chr4  497600       6
    1       chr4  508095       5
    2       chr5   22781      12
    """
    return Bumphunter(**locals()).run()
