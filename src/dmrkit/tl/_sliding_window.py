"""methyAnalysis's sliding window: t-tests of M-values that are averaged with their neighbours'."""

from dataclasses import dataclass

import numpy as np

from dmrkit._analysis.arguments import Inference
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.tables import PValues, result_table
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import Names
from dmrkit._genome.coordinates import CHROMOSOME_SPACING
from dmrkit._inference import tails
from dmrkit._inference.linear import least_squares, statistic
from dmrkit._inference.scores import Scores, Strengths
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.runs import merged, observed_spans, reduce_spans, spans_of
from dmrkit._kernels.spans import Spans, running_sums, span_norms
from dmrkit._methods.shared.method import Method, span_result
from dmrkit._regions.windows import Windows
from dmrkit._utils.checks import as_gap, check_between
from dmrkit._utils.seeds import Seed

_CALIBRATED_MAX_GAP = 2000


@dataclass(kw_only=True)
class SlidingWindow(Method):
    """To be removed."""

    name = "sliding_window"
    citation = "the sliding window of the Bioconductor package methyAnalysis"
    key_added: str = "sliding_window"
    window: int = 250
    p_cutoff: float = 0.01
    min_change: float | None = None
    max_gap: int | None = None
    min_gap: int = 100

    def _fit(self, windows: Windows, columns: Ints) -> LinearFit:
        def work(chunk: Chunk) -> LinearFit:
            own, values = windows.around(chunk.span), chunk.m_values
            with np.errstate(invalid="ignore"):
                return least_squares(self.model, own.sums(np.nan_to_num(values)) / own.sums(1.0 - np.isnan(values)))

        return self.map_chunks(columns, work, windows.clusters)

    def _strengths(self, windows: Windows, columns: Ints) -> Strengths:
        """Return the z of each window's mean, from its probes' z, and those of the permutations."""
        engine = self.engine()

        def work(chunk: Chunk) -> Strengths:
            own, scores = windows.around(chunk.span), Scores.of(engine, chunk.scores)
            sds = np.linalg.norm(scores.residuals, axis=1, keepdims=True)
            norms = span_norms(running_sums(scores.residuals), own.first, own.last)[:, None]
            # Probes that cancel each other have a mean of less variance than any of them, but do not gain from that.
            norms = np.maximum(norms, np.sqrt(own.sums(sds**2))).clip(1e-9)
            return scores.tally(lambda draws: np.abs(own.sums(draws.z * sds)) / norms, own.linked)

        return self.map_chunks(columns, work, windows.clusters)

    def _regions(self, windows: Windows, significant: Bools, change: Floats) -> Spans:
        least = float(not self.calibrated) if self.min_change is None else self.min_change
        check_between("min_change", least, 0, np.inf)
        max_gap = _CALIBRATED_MAX_GAP if self.max_gap is None and self.calibrated else self.max_gap
        self.params |= {"min_change": least, "max_gap": max_gap}
        max_gap, positions = (
            CHROMOSOME_SPACING // 2 if max_gap is None else as_gap("max_gap", max_gap),
            windows.positions,
        )
        _, first, last = spans_of(significant & (np.abs(change) > least), positions, max_gap, bridge=False)
        start, end = positions[windows.first[first]], positions[windows.last[last - 1] - 1] + 1
        start, end = merged(start, end, as_gap("min_gap", self.min_gap, 1) - 1)
        return observed_spans(np.searchsorted(positions, start), np.searchsorted(positions, end))

    def compute(self) -> Result:
        check_between("p_cutoff", self.p_cutoff, 1e-100, 1)
        probes = self.test_probes(moderated=False)
        columns = self.places.columns[probes.kept]
        windows = Windows.within(self.places.offsets[probes.kept], as_gap("window", self.window))
        fit = self._fit(windows, columns)
        t = np.nan_to_num(np.abs(statistic(fit)))
        if self.calibrated:
            strength, null = self._strengths(windows, columns)
            significant = strength > tails.normal_deviate(np.log([self.p_cutoff]))
            spans = self._regions(windows, significant, fit.estimate[:, 0])
            p_values = null.p_values(reduce_spans(np.maximum, strength, spans), self.error_rate, len(t))
        else:
            each = tails.corrected(tails.log_f_tail(t**2, 1, fit.df.clip(1)), "fdr_bh", len(t))
            spans = self._regions(windows, each.fdr < self.p_cutoff, fit.estimate[:, 0])
            log_p, fwer, fdr = (reduce_spans(np.minimum, part, spans) for part in each[:3])
            p_values, self.params["correction"] = PValues(log_p, fwer, fdr, "fdr_bh", len(t)), "fdr_bh"
        tests = result_table(*probes.effects(spans), reduce_spans(np.maximum, t, spans), p_values)
        return span_result(self, probes.state, spans, tests, n_tests=p_values.n_tests)


@tool("method", "the sliding window of the Bioconductor package methyAnalysis")
def sliding_window(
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
    window: int = 250,
    p_cutoff: float = 0.01,
    min_change: float | None = None,
    max_gap: int | None = None,
    min_gap: int = 100,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "sliding_window",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find runs of significant windows, with the sliding window of the Bioconductor package methyAnalysis.

    Each probe's M-values are averaged with those of its neighbours, and tested. A region covers the windows of a run of
    significant probes, and has the p-value of the best. With ``inference="published"``, ``padj`` is that window's false
    discovery rate whatever the ``correction``.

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
    window
        How far a window reaches to each side of its probe, in bases: methyAnalysis's ``winSize``.
    p_cutoff
        A window is significant if its p-value is below this, and, with ``inference="published"``, if its false
        discovery rate is too.
    min_change
        Its M-values must also change by more than this: ``diffTh``. By default 0, and 1 with ``inference="published"``.
    max_gap
        The largest distance, in bases, between neighbouring probes of a run. By default 2,000. With
        ``inference="published"``, there is no limit, since methyAnalysis joins the parts again.
    min_gap
        Regions with fewer bases between them are joined: ``minGap``.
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
    change in M-values, and ``statistic`` the absolute t of the best window.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.sliding_window(adata, "group", covariates=["age", "sex"])
    >>> hits = dk.get.regions(adata, "sliding_window", alpha=0.05)
    >>> hits[["Chromosome", "Start", "n_cpgs"]].sort_values(["Chromosome", "Start"], ignore_index=True)
      Chromosome   Start  n_cpgs
    0       chr4  497600       6
    1       chr4  508095       5
    2       chr5   22781      12
    """
    return SlidingWindow(**locals()).run()
