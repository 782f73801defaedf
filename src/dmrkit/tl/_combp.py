"""comb-p: p-values combined with their neighbours' under their autocorrelation (Pedersen et al. 2012)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from dmrkit._analysis.arguments import Inference
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.tables import result_table
from dmrkit._design.design import Level
from dmrkit._design.terms import Names
from dmrkit._inference import tails
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import reduce_spans, spans_of
from dmrkit._kernels.spans import Spans
from dmrkit._methods.shared.method import span_result
from dmrkit._regions.smoothing import Smoothing
from dmrkit._regions.windows import Autocorrelation, Smoother, Windows, one_sided, stouffer
from dmrkit._utils.checks import as_gap, check_between, check_count
from dmrkit._utils.seeds import Seed

# Probes are smoothed only as far as their correlation stays above this.
_UNCORRELATED = 0.04


class Peaks(NamedTuple):
    """One row per region."""

    spans: Spans
    z: Floats
    log_p: Floats
    sidak: Floats
    min_q: Floats
    n_significant: Ints


@dataclass(frozen=True)
class _Combiner:
    """The probes of a genome in order, with their p-values."""

    start: Ints
    end: Ints
    log_p: Floats
    max_lag: int
    step: int

    @cached_property
    def autocorrelation(self) -> Autocorrelation:
        """The bins that smoothing uses: up to the first without correlation, which counts if it is among three."""
        edges, correlation = Autocorrelation.fit(self.start, self.end, self.log_p, self.max_lag, self.step)
        known = np.flatnonzero(~np.isnan(correlation))
        if len(weak := np.flatnonzero(correlation[known] < _UNCORRELATED)):
            known = known[: weak[0] + (weak[0] < 3)]
        n_bins = known.max(initial=0) + 1
        return Autocorrelation(edges[: n_bins + 1], correlation[:n_bins])

    def _windows(self, reach: int) -> Windows:
        first = np.searchsorted(np.maximum.accumulate(self.end), self.start - reach)
        return Windows(first, np.searchsorted(self.start, self.end + reach), self.start)

    @cached_property
    def smoother(self) -> Smoother:
        """The mean of one-sided z within ``max_lag``, which no property of the observed p-values shortens."""
        return stouffer(self._windows(self.max_lag + 1))

    def _combine(self, windows: Windows, autocorrelation: Autocorrelation) -> Floats:
        """Return the Stouffer-Liptak z of each window."""
        variance = windows.variance(autocorrelation.between(self.start, self.end, windows.pairs))
        # Correlations that were estimated bin by bin can add up to a negative variance.
        variance = np.where(variance > 0, variance, windows.total_weight())
        return windows.sums(one_sided(self.log_p)[:, None])[:, 0] / np.sqrt(variance)

    def peaks(self, q_cutoff: float, max_gap: int) -> Peaks:
        """Find runs of probes whose smoothed p-values are discoveries, and combine the raw p-values of each."""
        smoothed = self._combine(self._windows(self.autocorrelation.edges[-1]), self.autocorrelation)
        q = tails.adjust(special.log_ndtr(-smoothed), "fdr_bh", len(smoothed))
        marked, reached = np.flatnonzero(q <= q_cutoff), np.maximum.accumulate(self.end)
        gaps = self.start[marked[1:]] - np.maximum.accumulate(self.end[marked])[:-1]
        line = np.zeros(len(q), np.int64)
        line[marked[1:]] = gaps.clip(0).cumsum()
        spans = spans_of(q <= q_cutoff, line, max_gap, bridge=True)
        covered = np.diff(reached, prepend=0).clip(max=self.end - self.start)

        length = reduce_spans(np.maximum, self.end, spans) - self.start[spans.first]
        further = Autocorrelation.fit(self.start, self.end, self.log_p, int(length.max(initial=0)), self.step)
        z = self._combine(Windows(spans.first, spans.last, self.start), further)
        log_p, n_tests = special.log_ndtr(-z), covered.sum() / length
        with np.errstate(divide="ignore"):
            sidak = -np.expm1(np.where(n_tests < 1, covered.sum(), n_tests) * special.log_ndtr(z))
        n_significant = reduce_spans(np.add, (q <= q_cutoff).astype(np.int64), spans)
        return Peaks(spans, z, log_p, sidak, reduce_spans(np.minimum, q, spans), n_significant)


@dataclass(kw_only=True)
class Combp(Smoothing):
    """To be removed."""

    name = "combp"
    citation = "comb-p (Pedersen et al. 2012, doi:10.1093/bioinformatics/bts545)"
    key_added: str = "combp"
    q_cutoff: float = 0.05
    max_gap: int = 750
    max_lag: int = 750
    step: int = 50

    def compute(self) -> Result:
        check_between("q_cutoff", self.q_cutoff, 0, 1)
        check_count("step", self.step, 1)
        check_between("max_lag", as_gap("max_lag", self.max_lag, 1), 1, 1_000_000)
        probes = self.test_probes(moderated=False)
        start, end = self.places.offsets[probes.kept], self.places.end_offsets[probes.kept]
        combiner = _Combiner(start, end, probes.log_p, self.max_lag, self.step)
        peaks = combiner.peaks(self.q_cutoff, as_gap("max_gap", self.max_gap))
        if self.calibrated:
            p_values = self.smoothed_p_values(probes, combiner.smoother, peaks.spans)
        else:
            p_values = tails.corrected(peaks.log_p, self.error_rate, len(start), peaks.sidak)
        tests = result_table(*probes.effects(peaks.spans), peaks.z, p_values)
        tests = tests.assign(min_q=peaks.min_q, n_significant=peaks.n_significant)
        edges, correlation = combiner.autocorrelation
        bins = pd.DataFrame({"lag_min": edges[:-1], "lag_max": edges[1:], "correlation": correlation})
        return span_result(self, probes.state, peaks.spans, tests, n_tests=p_values.n_tests, autocorrelation=bins)


@tool("method", "comb-p (Pedersen et al. 2012, doi:10.1093/bioinformatics/bts545)", takes_summaries=True)
def combp(
    data: Data,
    variable: Names | None = None,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    comparison: Level | None = None,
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
    q_cutoff
        The false discovery rate at which a probe's smoothed p-value starts or extends a region: comb-p's ``--seed``.
    max_gap
        The largest distance, in bases, between such probes of one region: ``--dist``.
    max_lag
        How far, in bases, p-values are smoothed: ``--acf-dist``.
    step
        The width, in bases, of the distance bins in which their autocorrelation is estimated.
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
    return Combp(**locals()).run()
