"""DMRcate: squared t statistics under a Gaussian kernel (Peters et al. 2015)."""

from dataclasses import dataclass

import numpy as np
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
from dmrkit._inference.read_effects import read_effects
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes, members_of, observed_spans, reduce_spans, spans_of
from dmrkit._kernels.spans import Spans
from dmrkit._methods.shared.method import Probes, span_result
from dmrkit._regions.smoothing import Smoothing
from dmrkit._regions.windows import Smoother, Windows
from dmrkit._utils.checks import as_gap, check_between, check_count
from dmrkit._utils.seeds import Seed

_SUPPORT = 5


def _deviate(sums: Floats, total: Floats, variance: Floats) -> Floats:
    """Match Satterthwaite's chi-squared, and take its deviate."""
    return tails.chi2_deviate(sums, total, total**2 / variance)


def _smoother(positions: Ints, sd: float) -> Smoother:
    """Return the kernel sums of squared statistics."""
    return Smoother(Windows.within(positions, int(_SUPPORT * sd), 1 / sd), np.square, 1.0, _deviate)


def _significant(windows: Windows, probes: Probes, fdr: float) -> tuple[Floats, Floats, Bools]:
    """Return the smoothed probes' log p and q, and the best: as many as there are discoveries among single ones."""
    total, squares, n = windows.total_weight(), windows.total_weight(2), len(probes.t)
    log_p = tails.log_chi2_tail(windows.sums(probes.t[:, None] ** 2)[:, 0] * total / squares, total**2 / squares)
    log_q, n_kept = tails.log_fdr(log_p, n), np.count_nonzero(tails.adjust(probes.log_p, "fdr_bh", n) < fdr)
    return log_p, log_q, log_q <= np.r_[-np.inf, np.sort(log_q)][n_kept]


def _combined_rates(log_p: Floats, spans: Spans) -> dict[str, Floats]:
    """Combine each region's own p-values in three ways, as false discovery rates among the regions."""
    size = spans.last - spans.first
    combined = {
        "stouffer": special.log_ndtr(reduce_spans(np.add, special.ndtri_exp(log_p), spans) / np.sqrt(size)),
        "hmfdr": np.log(size) - reduce_spans(np.logaddexp, -log_p, spans),
        "fisher": tails.log_chi2_tail(-2 * reduce_spans(np.add, log_p, spans), 2.0 * size),
    }
    return {name: tails.adjust(part, "fdr_bh", len(size)) for name, part in combined.items()}


@dataclass(kw_only=True)
class Dmrcate(Smoothing):
    """To be removed."""

    name = "dmrcate"
    citation = "DMRcate (Peters et al. 2015, doi:10.1186/1756-8935-8-6)"
    key_added: str = "dmrcate"
    bandwidth: int = 1000
    scaling: float = 2
    fdr: float = 0.05
    min_cpgs: int = 2

    def _largest_changes(self, probes: Probes, spans: Spans) -> Floats:
        """Return the change in beta that is furthest from zero in each region."""
        changes = probes.delta_beta.copy()
        members = members_of(spans.first, spans.last)
        if self.adata.n_obs and self.values.coverage is not None and len(members):
            columns = self.places.columns[probes.kept[members]]
            changes[members] = self.map_chunks(columns, lambda chunk: read_effects(self.model, chunk).betas).estimate[
                :, 0
            ]
        low = reduce_spans(np.fmin, changes, spans)
        high = reduce_spans(np.fmax, changes, spans)
        return np.where(high >= -low, high, low)

    def compute(self) -> Result:
        check_between("scaling", self.scaling, 0.2, np.inf)
        check_between("fdr", self.fdr, 0, 1)
        check_count("min_cpgs", self.min_cpgs, 1)
        bandwidth, probes = as_gap("bandwidth", self.bandwidth, 1), self.test_probes(moderated=True)
        smoother = _smoother(positions := self.places.offsets[probes.kept], bandwidth / min(self.scaling, 1e12))
        log_p, log_q, marked = _significant(smoother.windows, probes, self.fdr)
        _, first, last = every = spans_of(marked, positions, bandwidth, bridge=True)
        n_cpgs = self.places.count_cpgs(probes.kept[members_of(first, last)], bounds_from_sizes(last - first))
        large = n_cpgs >= self.min_cpgs
        spans = observed_spans(first[large], last[large])
        strongest, lowest = reduce_spans(np.minimum, log_p, spans), np.exp(reduce_spans(np.minimum, log_q, spans))
        if self.calibrated:
            p_values = self.smoothed_p_values(probes, smoother, spans)
        else:
            p_values = tails.corrected(strongest, "fdr_bh", len(positions))._replace(fdr=lowest)
            self.params["correction"] = p_values.correction
        rates = {name: rate[large] for name, rate in _combined_rates(probes.log_p, every).items()}
        tests = result_table(*probes.effects(spans), tails.normal_deviate(strongest), p_values)
        tests = tests.assign(min_smoothed_fdr=lowest, **rates, maxdiff=self._largest_changes(probes, spans))
        return span_result(self, probes.state, spans, tests, n_tests=p_values.n_tests)


@tool("method", "DMRcate (Peters et al. 2015, doi:10.1186/1756-8935-8-6)", takes_summaries=True)
def dmrcate(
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
    bandwidth: int = 1000,
    scaling: float = 2,
    fdr: float = 0.05,
    min_cpgs: int = 2,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "dmrcate",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find regions of large moderated t statistics, whatever their directions, with DMRcate (Peters et al. 2015).

    There are no regions unless some single probes are significant at ``fdr``. On summary statistics from
    :func:`dmrkit.io.read_sumstats`, leave out ``variable``. With ``inference="published"``, ``padj`` is
    ``min_smoothed_fdr`` whatever the ``correction``.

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
    bandwidth
        The largest distance, in bases, between neighbouring significant probes of a region: DMRcate's ``lambda``.
    scaling
        The kernel's SD is ``bandwidth / scaling``: DMRcate's ``C``.
    fdr
        The false discovery rate for single probes. The threshold after smoothing is set so that as many probes pass it
        as limma finds at this rate.
    min_cpgs
        The minimum number of CpGs in a region.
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
    results and ``status``) and ``uns[key_added]`` (``params``, ``n_tests`` and ``regions``). ``estimate`` and
    ``delta_beta`` (DMRcate's ``meandiff``) are means over a region's probes, ``statistic`` is the z-score of its
    strongest smoothed probe, and ``min_smoothed_fdr``, ``stouffer``, ``hmfdr``, ``fisher`` and ``maxdiff`` are
    DMRcate's own.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.dmrcate(adata, "group", covariates=["age", "sex"])
    >>> hits = dk.get.regions(adata, "dmrcate", alpha=0.05)
    >>> hits[["Chromosome", "Start", "n_cpgs"]].sort_values(["Chromosome", "Start"], ignore_index=True)
      Chromosome   Start  n_cpgs
    0       chr4  497600       6
    1       chr4  508095       5
    2       chr5   22781      12
    """
    return Dmrcate(**locals()).run()
