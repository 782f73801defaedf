"""The scan: every candidate in every permutation, and the strongest observed ones that do not overlap."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrkit._analysis.arguments import Inference
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.tables import PValues, result_table
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import Names
from dmrkit._inference import tails
from dmrkit._inference.null import Null
from dmrkit._inference.resampling import Resampling
from dmrkit._inference.scheme import default_correction
from dmrkit._inference.scores import Scores
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Bools, Codes, Floats, Ints
from dmrkit._kernels.runs import bounds_of, unit_rows
from dmrkit._kernels.scan import linear_sums, raise_by_sums, raise_by_whitened, whiteners
from dmrkit._kernels.spans import disjoint
from dmrkit._methods.shared.candidates import ARRAYS, SEQUENCING, Plan, cut_long_clusters
from dmrkit._methods.shared.extents import DIRECTIONS, NOTABLE, Found, cores, directions, whole_regions
from dmrkit._methods.shared.method import Method, fit_chunk, span_result, usable
from dmrkit._methods.shared.run_priors import RunPrior, run_variances, sampled_runs
from dmrkit._utils.checks import as_gap
from dmrkit._utils.seeds import Seed

# A scan needs the permutations that this many times fewer single tests would, so any array gets all of them.
_SITES_PER_TEST = 50


class Pieces(NamedTuple):
    """Candidates that do not overlap, in genome order."""

    whole: Found
    core: Found
    """Each without the probes at its ends that show no change themselves, and the best candidate within that."""
    z: Floats
    """Of every probe."""
    null: Null


class _Survey(NamedTuple):
    """What the plan needs to know of the probes."""

    correlation: Floats
    """Of each with the next, which counts only within a cluster."""
    variances: Floats
    """Of the sampled runs."""


def _precisions(chunk: Chunk) -> Floats:
    """Return how much each probe's z says of a change in M-values."""
    return np.ones(len(chunk.columns)) if chunk.sds is None else 1 / chunk.sds


@dataclass(frozen=True)
class _Scanner:
    """The scan of one genome."""

    engine: Resampling
    plan: Plan
    prior: RunPrior

    def call(self, chunk: Chunk) -> Pieces:
        """Scan some whole clusters."""
        scores, null, span = Scores.of(self.engine, chunk.scores), self.engine.empty_null(), chunk.span
        summed, whole, squared, sized = every = self.plan.candidates(span, chunk.bounds)
        weights = _precisions(chunk), _precisions(chunk) * self.plan.weights(span)
        sums = [self.prior.standardise(part, scores, own) for part, own in zip((summed, whole), weights, strict=True)]
        reach = np.ones(len(chunk.columns), np.int64)
        np.maximum.at(reach, squared.first, squared.last - squared.first)
        rows = whiteners(unit_rows(scores.residuals), reach, int(reach.max()))
        first, last = np.concatenate([part.first for part in every]), np.concatenate([part.last for part in every])

        def strengths(z: Floats, slots: Ints) -> Floats:
            out = np.zeros((slots.max() + 1, z.shape[1]))
            *of_sums, of_squares, of_sizes = np.split(slots, np.cumsum([len(part.first) for part in every[:-1]]))
            for part, own, places in zip(sums, weights, of_sums, strict=True):
                raise_by_sums(linear_sums(z, scores.deviate_df, own), part, places, out)
            raise_by_whitened(z, rows, squared, of_squares, False, out)
            raise_by_whitened(z, rows, sized, of_sizes, True, out)
            return np.sqrt(out, out=out)

        z, close = scores.observed.z, self.plan.close[span.start : span.stop - 1]
        for draws in scores.permuted():
            null.add(strengths(draws.z, first), draws.runs, close, NOTABLE, self.plan.shares.reach)
        candidates = Found(first, last, strengths(z, np.arange(len(first)))[:, 0])
        notable = np.flatnonzero(candidates.strength > NOTABLE)
        chosen = disjoint(first, last, notable[np.argsort(-candidates.strength[notable], kind="stable")])
        pieces = candidates.of(chosen[np.argsort(first[chosen])])
        found = pieces, cores(pieces, candidates, z[:, 0])
        pieces, trimmed = (Found(part.first + span.start, part.last + span.start, part.strength) for part in found)
        return Pieces(pieces, trimmed, z[:, 0], null)


@dataclass(kw_only=True)
class Scan(Method):
    """To be removed."""

    name = "scan"
    citation = "dmrkit's scan for small regions"
    has_published_form = False
    key_added: str = "scan"
    max_gap: int = 1000

    def _scanner(self, columns: Ints, close: Bools) -> _Scanner:
        engine, clusters = self.engine(len(columns) // _SITES_PER_TEST), bounds_of(close)
        first, last = sampled_runs(clusters)

        def survey(chunk: Chunk) -> _Survey:
            scores, start = Scores.of(engine, chunk.scores), chunk.span.start
            own = slice(*np.searchsorted(first, [start, chunk.span.stop]))
            variances = run_variances(scores, _precisions(chunk), first[own] - start, last[own] - start)
            units = unit_rows(scores.residuals)
            return _Survey(np.r_[np.einsum("ji,ji->j", units[:-1], units[1:]), 0].astype(np.float32), variances)

        correlation, variances = self.map_chunks(columns, survey, clusters)
        plan = Plan(close, correlation[:-1], engine.df, ARRAYS if self.values.coverage is None else SEQUENCING)
        return _Scanner(engine, plan, RunPrior.fit(last - first, variances, engine.df))

    def _neighbours(self) -> tuple[Codes, Ints, Bools, Bools]:
        """Return each probe's state, the usable ones, which are close to the next, and which share its cluster."""
        max_gap = as_gap("max_gap", self.max_gap)
        self.require_one_term()
        state = self.map_chunks(self.places.columns, lambda chunk: fit_chunk(self, chunk).status)
        kept = usable(self, state)
        gaps = np.diff(self.places.offsets[kept])
        return (
            state,
            self.places.columns[kept].astype(np.int32),
            gaps <= max_gap,
            cut_long_clusters(gaps, gaps <= max_gap),
        )

    def _search(self, columns: Ints, close: Bools, clustered: Bools) -> tuple[Found, Codes, PValues]:
        """Return the regions, their directions and their p-values."""
        whole, trimmed, z, null = self.map_chunks(columns, self._scanner(columns, clustered).call, bounds_of(clustered))
        # The regions do not depend on which error rate the user asks to see.
        judge = partial(null.p_values, n_places=len(columns), tail_fit="free")
        hit = judge(whole.strength, default_correction(self.model)).columns["padj"] < tails.ALPHA
        found = whole_regions(whole, trimmed, z, close, whole.strength[hit].min(initial=np.inf))
        return found, directions(z, found.spans), judge(found.strength, self.error_rate)

    def compute(self) -> Result:
        state, columns, *neighbours = self._neighbours()
        found, direction, p_values = self._search(columns, *neighbours)
        unknown = np.full(len(direction), np.nan)
        tests = result_table(unknown, unknown, found.strength, p_values)
        tests["direction"] = pd.Categorical.from_codes(direction, pd.Index(DIRECTIONS))
        return span_result(self, state, found.spans, tests, n_tests=p_values.n_tests)


@tool("method", "dmrkit's scan for small regions")
def scan(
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
    max_gap: int = 1000,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "scan",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find single CpGs and small regions, whether their CpGs change in one direction or both, correlated or not.

    Every probe, every short run of neighbours, every correlated block and every cluster is a candidate. Permutations
    give all of them one family-wise threshold, and the strongest that do not overlap are reported.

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
        Only ``"calibrated"``, since this method has no published form.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
    max_gap
        The largest distance, in bases, between neighbouring probes of a region.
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
    results and ``status``) and ``uns[key_added]`` (``params``, ``n_tests`` and ``regions``). ``direction`` is ``"up"``,
    ``"down"`` or ``"both"``, ``estimate`` the mean change in M-values, and ``statistic`` the z-score that a single
    probe would need to be equally significant.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.scan(adata, "group", reference="control", covariates=["age", "sex"])
    >>> hits = dk.get.regions(adata, "scan", alpha=0.05)
    >>> hits[["Chromosome", "Start", "n_cpgs", "direction"]].sort_values(["Chromosome", "Start"], ignore_index=True)
      Chromosome   Start  n_cpgs direction
    0       chr4  497600       6        up
    1       chr4  508095       5        up
    2       chr5   22781      12        up
    """
    return Scan(**locals()).run()
