"""DMRcate: squared t statistics under a Gaussian kernel (Peters et al. 2015)."""

import numpy as np
from scipy import special

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.probes import Probes
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._core.tables import result_table
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._inference import tails
from dmrkit._inference.read_effects import read_effects
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes, members_of, observed_spans, reduce_spans, spans_of
from dmrkit._kernels.spans import Spans
from dmrkit._regions.evidence import Evidence, FromSamples, gather_evidence
from dmrkit._regions.smoothing import Smoother
from dmrkit._regions.tables import span_result
from dmrkit._regions.windows import Windows
from dmrkit._utils.checks import as_gap, check_between, check_count
from dmrkit._utils.seeds import Seed

# DMRcate cuts its kernel at this many SDs.
_SUPPORT = 5


def _kernel_windows(positions: Ints, bandwidth: int, scaling: float) -> Windows:
    """Return the Gaussian kernel K around each probe, whose SD is lambda / C."""
    # An infinite scaling means no smoothing, but the SD has to stay above 0.
    sd = bandwidth / min(scaling, 1e12)
    return Windows.within(positions, int(_SUPPORT * sd), 1 / sd)


def _smoothed_log_p(windows: Windows, t: Floats) -> Floats:
    """Return the p-value of each probe's S = sum(K t^2), which takes the probes as independent.

    By Satterthwaite's approximation, S / a is chi-squared on b degrees of freedom, with a = sum(K^2) / sum(K) and
    b = sum(K)^2 / sum(K^2).
    """
    sums = windows.sums(t[:, None] ** 2)[:, 0]
    total_weight = windows.total_weight()
    squared_weight = windows.total_weight(2)
    return tails.log_chi2_tail(sums * total_weight / squared_weight, total_weight**2 / squared_weight)


def _satterthwaite_deviate(sums: Floats, total_weight: Floats, variance: Floats) -> Floats:
    """Return S on the scale of z. For correlated probes, ``variance`` takes the place of sum(K^2)."""
    return tails.chi2_deviate(sums, total_weight, total_weight**2 / variance)


def _significant(probes: Probes, smoothed_log_q: Floats, fdr: float) -> Bools:
    """Mark the best of the smoothed probes: as many as there are discoveries among the unsmoothed ones."""
    n_discoveries = np.count_nonzero(tails.adjust(probes.log_p, "fdr_bh", len(probes.log_p)) < fdr)
    threshold = np.sort(smoothed_log_q)[n_discoveries - 1] if n_discoveries else -np.inf
    return np.asarray(smoothed_log_q <= threshold)


def _combined_rates(log_p: Floats, spans: Spans) -> dict[str, Floats]:
    """Combine each region's own p-values in three ways, as false discovery rates among the regions."""
    size = spans.last - spans.first
    # Stouffer: sum(z) / sqrt(k) is normal.
    stouffer = special.log_ndtr(reduce_spans(np.add, special.ndtri_exp(log_p), spans) / np.sqrt(size))
    # The harmonic mean, k / sum(1 / p).
    harmonic = np.log(size) - reduce_spans(np.logaddexp, -log_p, spans)
    # Fisher: -2 sum(log p) is chi-squared on 2 k degrees of freedom.
    fisher = tails.log_chi2_tail(-2 * reduce_spans(np.add, log_p, spans), 2.0 * size)
    combined = {"stouffer": stouffer, "hmfdr": harmonic, "fisher": fisher}
    return {name: tails.adjust(each, "fdr_bh", len(size)) for name, each in combined.items()}


def _largest_changes(evidence: Evidence, spans: Spans) -> Floats:
    """Return the change in beta that is furthest from zero in each region."""
    changes = evidence.probes.delta_beta.copy()
    members = members_of(spans.first, spans.last)
    if isinstance(evidence, FromSamples) and evidence.study.values.coverage is not None and len(members):
        # The betas that were tested are scaled by depth. The change to report is that in the reads' proportions.
        study = evidence.study
        model = study.model
        columns = study.places.columns[evidence.probes.kept[members]]
        changes[members] = study.map_chunks(columns, lambda chunk: read_effects(model, chunk).betas).estimate[:, 0]
    lowest = reduce_spans(np.fmin, changes, spans)
    highest = reduce_spans(np.fmax, changes, spans)
    return np.where(highest >= -lowest, highest, lowest)


@tool("method", "DMRcate (Peters et al. 2015, doi:10.1186/1756-8935-8-6)", takes_summaries=True)
def dmrcate(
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
        The published method ignores it.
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
    check_between("scaling", scaling, 0.2, np.inf)
    check_between("fdr", fdr, 0, 1)
    check_count("min_cpgs", min_cpgs, 1)
    gap = as_gap("bandwidth", bandwidth, 1)
    source = Source("dmrcate", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    evidence = gather_evidence(source, output, question, procedure, moderated=True, min_delta=min_delta)
    probes = evidence.probes

    positions = source.places.offsets[probes.kept]
    windows = _kernel_windows(positions, gap, scaling)
    log_p = _smoothed_log_p(windows, probes.t)
    log_q = tails.log_fdr(log_p, len(positions))

    # Significant probes within the bandwidth are joined, and the runs with enough CpGs are the regions.
    runs = spans_of(_significant(probes, log_q, fdr), positions, gap, bridge=True)
    members = probes.kept[members_of(runs.first, runs.last)]
    large = source.places.count_cpgs(members, bounds_from_sizes(runs.last - runs.first)) >= min_cpgs
    spans = observed_spans(runs.first[large], runs.last[large])
    best_log_p = reduce_spans(np.minimum, log_p, spans)
    min_smoothed_fdr = np.exp(reduce_spans(np.minimum, log_q, spans))

    if procedure.calibrated:
        smoother = Smoother(windows, term=np.square, null_mean=1.0, deviate=_satterthwaite_deviate)
        p_values = evidence.calibrated_p_values(smoother, spans)
    else:
        p_values = tails.corrected(best_log_p, "fdr_bh", len(positions))._replace(fdr=min_smoothed_fdr)

    estimate, delta_beta = probes.effects(spans)
    tests = result_table(estimate, delta_beta, tails.normal_deviate(best_log_p), p_values)
    tests["min_smoothed_fdr"] = min_smoothed_fdr
    # DMRcate adjusts these among all runs, before it drops the small ones.
    for name, rate in _combined_rates(probes.log_p, runs).items():
        tests[name] = rate[large]
    tests["maxdiff"] = _largest_changes(evidence, spans)
    result = span_result(source, probes.state, spans, tests, n_tests=p_values.n_tests)
    result.params["correction"] = p_values.correction
    options = {"min_delta": min_delta, "bandwidth": bandwidth, "scaling": scaling, "fdr": fdr, "min_cpgs": min_cpgs}
    return evidence.store(result, output, options)
