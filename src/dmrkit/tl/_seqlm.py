"""seqlm: segments of least description length, each tested by its mean (Kolde et al. 2016)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dmrkit._analysis.arguments import Inference
from dmrkit._analysis.levels import Unit
from dmrkit._analysis.means import level_means
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.tables import result_table
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import Names
from dmrkit._inference import tails
from dmrkit._inference.linear import fit_with_residuals, least_squares, standard_error, statistic, with_finite_t
from dmrkit._inference.resampling import Resampling
from dmrkit._inference.scores import Draws, Scores, Strengths
from dmrkit._inference.tails import Correction
from dmrkit._kernels import status
from dmrkit._kernels.basis import DF, Model, complete_basis
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.runs import bounds_of, consecutive, run_means
from dmrkit._kernels.seqlm import best_lengths, segment_strengths
from dmrkit._kernels.spans import running_sums, span_norms
from dmrkit._methods.shared.method import Method, fit_probes, span_result, usable
from dmrkit._utils.checks import as_gap, check_count
from dmrkit._utils.seeds import Seed

# A segment costs log2(10 n) bits for each of its two coefficients, and its bounds cost twice log2 of the largest
# cluster.
_PRECISION = 10


class Segments(NamedTuple):
    """One row per segment; together they hold every probe."""

    size: Ints
    fit: LinearFit
    strengths: Strengths | None


@dataclass(frozen=True)
class _Segmenter:
    """The segmentation for one design."""

    model: Model
    engine: Resampling | None
    max_cpgs: int
    largest_cluster: int

    def call(self, chunk: Chunk) -> Segments:
        """Segment a chunk's clusters, and fit each segment's mean beta."""
        values, clusters = chunk.linear_betas, chunk.bounds
        (probes, residuals), n = fit_with_residuals(self.model, values), int(complete_basis(self.model).counts[DF]) + 2
        longest, penalty = (
            min(self.max_cpgs, int(np.diff(clusters).max())),
            4 * np.log(_PRECISION * n * self.largest_cluster),
        )

        def lengths(fitted: Floats, squares: Floats) -> Floats:
            return best_lengths(fitted, squares, clusters, n, longest, penalty)

        fitted = np.nan_to_num(np.copysign(np.sqrt(probes.ss_tested[:, None]), probes.estimate))
        observed = lengths(fitted, (residuals**2).sum(axis=1))
        marked = segment_strengths(observed, np.zeros((len(values) + 1, 1)), np.ones((len(values), longest)))
        bounds = np.r_[0, np.flatnonzero(marked >= 0) + 1]
        fit = least_squares(self.model, level_means(self.model, values, bounds, with_effect=True))
        if chunk.beta_sds is not None:
            fit = with_finite_t(fit, np.sqrt(run_means(chunk.beta_sds**2, bounds) / np.diff(bounds)))
        if self.engine is None:
            return Segments(np.diff(bounds), fit, None)

        scores, norms = Scores.of(self.engine, chunk.scores), np.ones((len(values), longest))
        last, size = np.nonzero(np.arange(len(values))[:, None] >= np.arange(longest))
        norms[last, size] = span_norms(running_sums(scores.residuals), last - size, last + 1).clip(1e-9)
        squares = (scores.residuals**2).sum(axis=1)

        def strength(draws: Draws) -> Floats:
            segments = lengths(draws.fitted, squares) if len(draws.runs) else observed
            return segment_strengths(segments, running_sums(draws.z * np.sqrt(squares)[:, None]), norms)

        strengths = scores.tally(strength, least=0.0)
        return Segments(np.diff(bounds), fit, strengths._replace(observed=strengths.observed[bounds[1:] - 1]))


@dataclass(kw_only=True)
class Seqlm(Method):
    """To be removed."""

    name = "seqlm"
    citation = "seqlm (Kolde et al. 2016, doi:10.1093/bioinformatics/btw304)"
    key_added: str = "seqlm"
    max_gap: int = 1000
    max_cpgs: int = 50

    @property
    def unit(self) -> Unit:
        return "beta"

    @property
    def has_signed_statistic(self) -> bool:
        return True

    def compute(self) -> Result:
        check_count("max_cpgs", self.max_cpgs, 1)
        fit, engine = fit_probes(self, on_betas=True), self.engine() if self.calibrated else None
        # A constant probe cannot be tested alone, but it can be part of a segment.
        state = np.where(fit.status == status.CONSTANT, status.OK, fit.status).astype(np.int8)
        if not self.calibrated:
            state[fit.df < complete_basis(self.model).counts[DF]] = status.INCOMPLETE
        kept = usable(self, state)
        clusters = bounds_of(np.diff(self.places.offsets[kept]) <= as_gap("max_gap", self.max_gap))
        segmenter, columns = (
            _Segmenter(self.model, engine, self.max_cpgs, int(np.diff(clusters).max())),
            self.places.columns[kept],
        )
        size, means, strengths = self.map_chunks(columns, segmenter.call, clusters)
        tested, state[kept] = means.status == status.OK, np.repeat(means.status, size)
        t, estimate = statistic(means)[tested], means.estimate[tested, 0]
        if strengths is None:
            p_values = tails.corrected(tails.log_f_tail(t**2, 1, means.df[tested]), self.error_rate, len(size))
        else:
            p_values = strengths.null.p_values(strengths.observed[tested], self.error_rate)
        delta_beta = np.full(len(estimate), np.nan) if self.values.scale == "linear" else estimate
        tests = result_table(estimate, delta_beta, t, p_values).assign(se=standard_error(means)[tested])
        return span_result(self, state, consecutive(size[tested]), tests, n_tests=p_values.n_tests)


@tool("method", "seqlm (Kolde et al. 2016, doi:10.1093/bioinformatics/btw304)")
def seqlm(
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
    max_cpgs: int = 50,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "seqlm",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Cut the genome into segments whose betas change alike, and test each, with seqlm (Kolde et al. 2016).

    With ``inference="published"``, probes with missing values are left out.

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
    max_gap
        The largest distance, in bases, between neighbouring probes of a segment.
    max_cpgs
        The maximum number of probes in a segment.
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
    results and ``status``) and ``uns[key_added]`` (``params``, ``n_tests`` and ``regions``). ``regions`` has every
    segment, with the ``estimate``, ``se`` and t ``statistic`` of its mean beta.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.seqlm(adata, "group", covariates=["age", "sex"])
    >>> hits = dk.get.regions(adata, "seqlm", alpha=0.05)
    >>> hits.groupby("Chromosome", observed=True)["n_cpgs"].sum().to_dict()  # CpGs in significant segments
    {'chr4': 11, 'chr5': 12}
    """
    return Seqlm(**locals()).run()
