"""comb-p: p-values combined with their neighbours' under their autocorrelation (Pedersen et al. 2012)."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._core.tables import result_table
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._inference import tails
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.runs import reduce_spans, spans_of
from dmrkit._kernels.spans import Spans
from dmrkit._regions.autocorrelation import Autocorrelation
from dmrkit._regions.evidence import gather_evidence
from dmrkit._regions.smoothing import one_sided, stouffer
from dmrkit._regions.tables import span_result
from dmrkit._regions.windows import Windows
from dmrkit._utils.checks import as_gap, check_between, check_count
from dmrkit._utils.seeds import Seed

# comb-p smooths up to the first bin whose correlation is below this. It keeps that bin if it is among the first three.
_UNCORRELATED = 0.04
_NEAREST_BINS = 3


class _Track(NamedTuple):
    """The probes in genome order, with their p-values."""

    start: Ints
    end: Ints
    log_p: Floats

    def autocorrelation(self, max_lag: int, step: int) -> Autocorrelation:
        """Estimate the correlation of the p-values, in bins of ``step`` bases."""
        return Autocorrelation.fit(self.start, self.end, self.log_p, max_lag, step)

    def windows(self, reach: int) -> Windows:
        """Return for each probe the window of those that are within ``reach`` bases of its ends."""
        first = np.searchsorted(np.maximum.accumulate(self.end), self.start - reach)
        last = np.searchsorted(self.start, self.end + reach)
        return Windows(first, last, self.start)


def _correlated_bins(fitted: Autocorrelation) -> Autocorrelation:
    """Return the bins that smoothing uses: those up to the first without correlation."""
    known = np.flatnonzero(~np.isnan(fitted.correlation))
    weak = np.flatnonzero(fitted.correlation[known] < _UNCORRELATED)
    if len(weak):
        n_kept = weak[0] + 1 if weak[0] < _NEAREST_BINS else weak[0]
        known = known[:n_kept]
    n_bins = known.max(initial=0) + 1
    return Autocorrelation(fitted.edges[: n_bins + 1], fitted.correlation[:n_bins])


def _stouffer_liptak(track: _Track, windows: Windows, autocorrelation: Autocorrelation) -> Floats:
    """Return each window's combined z: sum(z_i) / sqrt(sum(r_ij)), where z_i has the upper tail p_i."""
    sums = windows.sums(one_sided(track.log_p)[:, None])[:, 0]
    variance = windows.variance(autocorrelation.between(track.start, track.end, windows.pairs))
    # Correlations that were estimated bin by bin can add up to a negative variance. The probes then count as
    # independent.
    variance = np.where(variance > 0, variance, windows.total_weight())
    return sums / np.sqrt(variance)


def _smoothed_q_values(track: _Track, autocorrelation: Autocorrelation) -> Floats:
    """Combine each probe's p-value with those of its correlated neighbours, and adjust by Benjamini and Hochberg."""
    z = _stouffer_liptak(track, track.windows(autocorrelation.edges[-1]), autocorrelation)
    return tails.adjust(special.log_ndtr(-z), "fdr_bh", len(z))


def _peaks(track: _Track, significant: Bools, max_gap: int) -> Spans:
    """Join significant probes that have at most ``max_gap`` bases between them, with all the probes between."""
    seeds = np.flatnonzero(significant)
    reached = np.maximum.accumulate(track.end[seeds])
    gaps = (track.start[seeds[1:]] - reached[:-1]).clip(0)
    # On this axis the probes have no width, so that the distance between two seeds is the gap between them.
    axis = np.zeros(len(significant), np.int64)
    axis[seeds[1:]] = gaps.cumsum()
    return spans_of(significant, axis, max_gap, bridge=True)


def _peak_z(track: _Track, peaks: Spans, length: Ints, step: int) -> Floats:
    """Combine the raw p-values of each peak, with the autocorrelation estimated as far as the longest one reaches."""
    autocorrelation = track.autocorrelation(int(length.max(initial=0)), step)
    return _stouffer_liptak(track, Windows(peaks.first, peaks.last, track.start), autocorrelation)


def _sidak(track: _Track, z: Floats, length: Ints) -> Floats:
    """Return comb-p's family-wise rate 1 - (1 - p)^k, where k = (bases that probes cover) / (length of the peak)."""
    # A base that several probes cover counts once.
    new_bases = np.diff(np.maximum.accumulate(track.end), prepend=0).clip(max=track.end - track.start)
    covered = new_bases.sum()
    n_tests = covered / length
    # For a peak that is longer than all the bases covered, comb-p counts a test for each of them.
    n_tests = np.where(n_tests < 1, covered, n_tests)
    return np.asarray(-np.expm1(n_tests * special.log_ndtr(z)))


@tool("method", "comb-p (Pedersen et al. 2012, doi:10.1093/bioinformatics/bts545)", takes_summaries=True)
def combp(
    data: Data,
    variable: Names | None = None,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    contrast: LevelWeights | None = None,
    subject: str | None = None,
    comparison: Level | None = None,
    min_delta: float | None = None,
    inference: Inference = "calibrated",
    correction: Correction | None = None,
    q_cutoff: float = 0.05,
    max_gap: int = 750,
    max_lag: int = 750,
    step: int = 50,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "combp",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find regions of small p-values, whatever their directions, with comb-p (Pedersen et al. 2012).

    It starts from least-squares p-values on M-values. On summary statistics from :func:`dmrkit.io.read_sumstats`,
    leave out ``variable``.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData. Or summary statistics, which take none of the
        arguments from ``variable`` to ``min_delta``, nor ``layer`` or ``scale``.
    variable
        The ``obs`` column to test, or a formula with one tested term, such as ``"~ er:age"``.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    group
        The level to compare with ``reference``, if there are more than two. Other levels stay in the model.
    reference
        The baseline level; by default the first category, or the first in sorted order. ``"rest"`` is all other levels,
        each weighted by its number of samples.
    contrast
        Weights of the variable's levels that sum to 0, such as ``{"b": 0.5, "c": 0.5, "a": -1}``, in place of ``group``
        and ``reference``.
    subject
        The ``obs`` column that marks paired or repeated samples.
    comparison
        ``"within"`` uses only differences within subjects, as a paired test does, and ``"between"`` compares the
        subjects' means. By default all samples are used, with standard errors clustered by subject.
    min_delta
        Test whether a region's mean change in beta, ``delta_beta``, is beyond this, up or down. For data that are no
        betas, it is a mean change in their values. The regions and their estimates stay as they are.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
    q_cutoff
        The false discovery rate at which a probe's smoothed p-value starts or extends a region: comb-p's ``--seed``.
    max_gap
        The largest distance, in bases, between such probes of one region: ``--dist``.
    max_lag
        How far, in bases, p-values are smoothed: ``--acf-dist``.
    step
        The width, in bases, of the distance bins in which their autocorrelation is estimated.
    n_perms
        The number of permutations; by default 999. The published method and summary statistics take none.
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
    results and ``status``) and ``uns[key_added]`` (``params``, ``n_tests`` and ``regions``). ``estimate`` is the mean
    over a region's probes, and ``statistic`` their combined z-score. ``n_significant`` counts the probes below
    ``q_cutoff``, and ``min_q`` is the smallest of their q-values. ``uns[key_added]["autocorrelation"]`` has the bins
    used for smoothing.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.combp(adata, "group", covariates=["age", "sex"])
    >>> hits = dk.get.regions(adata, "combp", alpha=0.05)
    >>> hits[["Chromosome", "Start", "n_cpgs"]].sort_values(["Chromosome", "Start"], ignore_index=True)
      Chromosome   Start  n_cpgs
    0       chr4  497600       6
    1       chr4  508095       5
    2       chr5   22781      12
    """
    check_between("q_cutoff", q_cutoff, 0, 1)
    check_count("step", step, 1)
    check_between("max_lag", as_gap("max_lag", max_lag, 1), 1, 1_000_000)
    gap = as_gap("max_gap", max_gap)
    source = Source("combp", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    evidence = gather_evidence(source, output, question, procedure, moderated=False, min_delta=min_delta)
    probes = evidence.probes

    track = _Track(source.places.offsets[probes.kept], source.places.end_offsets[probes.kept], probes.log_p)
    autocorrelation = _correlated_bins(track.autocorrelation(max_lag, step))
    q = _smoothed_q_values(track, autocorrelation)
    significant = q <= q_cutoff
    peaks = _peaks(track, significant, gap)
    length = reduce_spans(np.maximum, track.end, peaks) - track.start[peaks.first]
    z = _peak_z(track, peaks, length, step)

    if procedure.calibrated:
        # These windows reach to max_lag, so no property of the observed p-values shortens them.
        p_values = evidence.calibrated_p_values(stouffer(track.windows(max_lag + 1)), peaks)
    else:
        p_values = tails.corrected(special.log_ndtr(-z), evidence.error_rate, len(q), _sidak(track, z, length))

    estimate, delta_beta = probes.effects(peaks)
    tests = result_table(estimate, delta_beta, z, p_values)
    tests["min_q"] = reduce_spans(np.minimum, q, peaks)
    tests["n_significant"] = reduce_spans(np.add, significant.astype(np.int64), peaks)
    edges = autocorrelation.edges
    bins = pd.DataFrame({"lag_min": edges[:-1], "lag_max": edges[1:], "correlation": autocorrelation.correlation})
    result = span_result(source, probes.state, peaks, tests, n_tests=p_values.n_tests, autocorrelation=bins)
    options = {"min_delta": min_delta, "q_cutoff": q_cutoff, "max_gap": max_gap, "max_lag": max_lag, "step": step}
    return evidence.store(result, output, options)
