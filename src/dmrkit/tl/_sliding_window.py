"""methyAnalysis's sliding window: t-tests of M-values that are averaged with their neighbours'."""

from functools import partial

import numpy as np

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.probes import single_tests
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import prepare
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._core.tables import result_table
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._genome.coordinates import CHROMOSOME_SPACING
from dmrkit._inference import tails
from dmrkit._inference.engine import Engine
from dmrkit._inference.linear import least_squares, statistic
from dmrkit._inference.scores import Draws, Scores, Statistics
from dmrkit._inference.tails import Correction
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Bools, Floats
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.runs import merged, observed_spans, reduce_spans, spans_of
from dmrkit._kernels.spans import Spans, running_sums, span_norms
from dmrkit._regions.smoothing import best_p_values
from dmrkit._regions.tables import span_result
from dmrkit._regions.windows import Windows
from dmrkit._tuning import callers as tuning
from dmrkit._utils.checks import as_gap, check_between
from dmrkit._utils.seeds import Seed

# methyAnalysis's default for diffTh, in M-values.
_PUBLISHED_MIN_CHANGE = 1.0


def _fit_means(model: Model, windows: Windows, chunk: Chunk) -> LinearFit:
    """Fit each window's mean M-value by least squares. A sample's mean is that of the probes that it has."""
    own = windows.around(chunk.span)
    sums = own.sums(np.nan_to_num(chunk.m_values))
    n_observed = own.sums(1.0 - np.isnan(chunk.m_values))
    with np.errstate(invalid="ignore"):
        return least_squares(model, sums / n_observed)


def _statistics(engine: Engine, windows: Windows, chunk: Chunk) -> Statistics:
    """Return the |z| of each window's mean, and those of the permutations.

    With e_j the residuals of probe j, that is |sum(|e_j| z_j)| / |sum(e_j)|.
    """
    own = windows.around(chunk.span)
    scores = Scores.of(engine, chunk.scores)
    probe_norms = np.linalg.norm(scores.residuals, axis=1, keepdims=True)
    sum_norms = span_norms(running_sums(scores.residuals), own.first, own.last)[:, None]
    # Probes that cancel each other have a mean of less variance than independent ones, but do not gain from that.
    norms_if_independent = np.sqrt(own.sums(probe_norms**2))
    sum_norms = np.maximum(sum_norms, norms_if_independent).clip(1e-9)

    def strength(draws: Draws) -> Floats:
        return np.asarray(np.abs(own.sums(draws.z * probe_norms)) / sum_norms)

    return scores.tally(strength, own.linked)


def _regions(windows: Windows, significant: Bools, max_gap: int, min_gap: int) -> Spans:
    """Return what the windows of each run of significant probes cover, joined where less than ``min_gap`` apart."""
    positions = windows.positions
    runs = spans_of(significant, positions, max_gap, bridge=False)
    first_probe = windows.first[runs.first]
    last_probe = windows.last[runs.last - 1] - 1
    start, end = merged(positions[first_probe], positions[last_probe] + 1, min_gap - 1)
    return observed_spans(np.searchsorted(positions, start), np.searchsorted(positions, end))


@tool("method", "the sliding window of the Bioconductor package methyAnalysis")
def sliding_window(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    contrast: LevelWeights | None = None,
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
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
        The published method ignores it.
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
        The number of permutations; by default 999. The published method takes none.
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
    source = Source("sliding_window", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    if min_change is None:
        min_change = 0.0 if procedure.calibrated else _PUBLISHED_MIN_CHANGE
    if max_gap is None and procedure.calibrated:
        max_gap = tuning.WINDOW_MAX_GAP
    check_between("p_cutoff", p_cutoff, 1e-100, 1)
    check_between("min_change", min_change, 0, np.inf)
    reach = as_gap("window", window)
    # Even without a limit, a run ends with its chromosome.
    gap_in_runs = CHROMOSOME_SPACING // 2 if max_gap is None else as_gap("max_gap", max_gap)
    gap_between_regions = as_gap("min_gap", min_gap, 1)
    study = prepare(source, question, procedure)

    probes = single_tests(study, moderated=False)
    columns = study.places.columns[probes.kept]
    windows = Windows.within(study.places.offsets[probes.kept], reach)
    fit = study.map_chunks(columns, partial(_fit_means, study.model, windows), windows.clusters)
    t = np.nan_to_num(np.abs(statistic(fit)))
    changed = np.abs(fit.estimate[:, 0]) > min_change

    if study.calibrated:
        z, null = study.map_chunks(columns, partial(_statistics, study.engine(), windows), windows.clusters)
        significant = z > tails.normal_deviate(np.log([p_cutoff]))
        spans = _regions(windows, significant & changed, gap_in_runs, gap_between_regions)
        p_values = null.p_values(reduce_spans(np.maximum, z, spans), study.error_rate, len(t))
    else:
        each = tails.corrected(tails.log_f_tail(t**2, 1, fit.df.clip(1)), "fdr_bh", len(t))
        significant = each.fdr < p_cutoff
        spans = _regions(windows, significant & changed, gap_in_runs, gap_between_regions)
        p_values = best_p_values(each, spans)

    estimate, delta_beta = probes.effects(spans)
    tests = result_table(estimate, delta_beta, reduce_spans(np.maximum, t, spans), p_values)
    result = span_result(source, probes.state, spans, tests, n_tests=p_values.n_tests)
    result.params["correction"] = p_values.correction
    options = {"window": window, "p_cutoff": p_cutoff, "min_change": min_change, "max_gap": max_gap, "min_gap": min_gap}
    return store_tests(study, result, output, options)
