"""A study that is ready to be tested: its design, its values, and the engine that gives p-values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from anndata import AnnData

from dmrkit._analysis.arguments import Procedure, Question
from dmrkit._core.changes import check_min_delta
from dmrkit._core.container import Samples
from dmrkit._core.depth import check_joined_sites
from dmrkit._core.params import Params
from dmrkit._core.sampling import ProbeSample, first_candidates, sample_probes
from dmrkit._core.source import Source
from dmrkit._core.values import Chunk, Values
from dmrkit._design.design import Design, build_design
from dmrkit._genome.coordinates import Genome
from dmrkit._inference.calibrate import calibrated_engine, default_correction, enough_permutations, usable_arrangements
from dmrkit._inference.consensus import working_correlation
from dmrkit._inference.diagnostics import mislabelled, reduction
from dmrkit._inference.engine import Engine
from dmrkit._inference.hypothesis_weights import HypothesisWeights
from dmrkit._inference.tails import ALPHA, Correction
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.linear import testable
from dmrkit._tuning import engine as tuning
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing

_FEW_SUBJECTS = 8


def _usual_scores(chunk: Chunk) -> Floats:
    return chunk.scores


@dataclass
class Study:
    """What a tool works with. :func:`prepare` makes one, and ``dataclasses.replace`` one with another part."""

    source: Source
    question: Question
    procedure: Procedure
    design: Design
    values: Values
    """The matrix, for the design's samples."""
    needs_coordinates: bool = True
    """Whether only the probes that have coordinates are tested."""
    min_delta: float | None = None
    """The change in the stored values that a hit has to exceed."""
    scores: Callable[[Chunk], Floats] = _usual_scores
    """Returns the probes x samples that are tested: M-values, or Pearson residuals of counts, or the tool's own."""
    _engine_params: Params = field(default_factory=lambda: Params(), init=False)

    @property
    def tool(self) -> str:
        """The name of the function that was called."""
        return self.source.tool

    @property
    def adata(self) -> AnnData:
        """The user's object, or its modality."""
        return self.source.adata

    @property
    def places(self) -> Genome:
        """The probes that have coordinates, in genome order."""
        return self.source.places

    @property
    def calibrated(self) -> bool:
        """Whether p-values have to hold their error rate."""
        return self.procedure.calibrated

    @property
    def repeats_limma(self) -> bool:
        """Whether the variance prior is to be limma's, which counts constant probes. Counts have too many of those."""
        return not self.calibrated and self.values.coverage is None

    @cached_property
    def error_rate(self) -> Correction:
        """What ``padj`` is: as asked for, or else the strictest rate at which the design can have a hit."""
        if self.procedure.correction is not None:
            return self.procedure.correction
        return default_correction(self.design.model) if self.calibrated else "bonferroni"

    def map_chunks[T](
        self,
        columns: Ints,
        work: Callable[[Chunk], T],
        bounds: Ints | None = None,
        *,
        overlap: int = 0,
        reads: bool = True,
    ) -> T:
        """Apply ``work`` to chunks of the probes at ``columns`` and join the results. No chunk cuts a run."""
        return self.source.map_chunks(self.values, columns, work, bounds, overlap=overlap, reads=reads)

    @property
    def _eligible(self) -> Ints | None:
        return self.places.columns if self.needs_coordinates else None

    @cached_property
    def sampled_columns(self) -> Ints:
        """The positions in ``var`` of the first candidates for :attr:`probe_sample`, whatever the design."""
        return first_candidates(self.adata.var_names, tuning.SAMPLED_PROBES, self._eligible)

    @cached_property
    def probe_sample(self) -> ProbeSample:
        """The set S of probes from which the engine learns what one probe cannot show.

        They are chosen by a hash of their ids, so the order of the data does not matter. Probes that cannot be tested
        would mislead: the only sample of a group has no residual.
        """

        def read(columns: Ints) -> tuple[Floats, Bools]:
            scores = self.map_chunks(columns, self.scores)
            return scores, testable(self.design.model, scores)

        return sample_probes(self.adata.var_names, tuning.SAMPLED_PROBES, read, self._eligible, self.sampled_columns)

    @cached_property
    def hypothesis_weights(self) -> HypothesisWeights | None:
        """How ``ewas`` and ``scan`` divide the error rate among an array's probes. None means evenly.

        Where counts vary, that shows little but their depth.
        """
        if not self.calibrated or self.values.scale == "linear" or self.values.coverage is not None:
            return None
        rows = self.probe_sample.rows
        if not len(rows):
            return None
        n_arrangements = usable_arrangements(self.model) if self.model.n_tested else np.inf
        return HypothesisWeights.fit(self.values.to_betas(rows), n_arrangements)

    @property
    def _has_working_correlation(self) -> bool:
        return self.design.comparison == "within and between subjects"

    @cached_property
    def model(self) -> Model:
        """What regions and estimates come from: the design's model, with any correlation within subjects."""
        model = self.design.model
        if not self._has_working_correlation:
            return model
        return model._replace(correlation=working_correlation(model, self.probe_sample.rows))

    def make_engine(self, n_perms: int, training: Floats | None = None) -> Engine:
        """Permute the design and, unless the method is as published, learn the sample weights and the priors.

        It learns from :attr:`probe_sample`, or from other ``training`` scores. :attr:`params` then says how.
        """
        seed = self.procedure.seed
        if self.calibrated:
            training = self.probe_sample.rows if training is None else training
            engine, sd_ratio = calibrated_engine(self.model, training, n_perms, seed, self.source.n_jobs)
            self._engine_params["sd_ratio"] = sd_ratio
            self._engine_params["allowance"] = float(engine.penalty.allowance.max())
        else:
            engine = Engine.plain(self.model, n_perms, seed)

        # Draws that equal the observed design always reach its statistic, which bounds the p-value from below.
        n_repeats, share_drawn = engine.resolution
        n_arrangements = engine.n_perms + n_repeats
        self._engine_params["n_arrangements"] = n_arrangements
        self._engine_params["smallest_p"] = share_drawn * n_repeats / n_arrangements
        return engine

    def engine(self, n_single_tests: int | None = None, training: Floats | None = None) -> Engine:
        """Return the engine, with the user's number of permutations or else enough of them.

        All tests share one null distribution, so many tests of single probes or blocks need fewer permutations.
        """
        n_perms = self.procedure.n_perms
        if n_perms is None and n_single_tests:
            n_perms = enough_permutations(n_single_tests * self.model.n_tested)
        engine = self.make_engine(n_perms or tuning.MOST_PERMUTATIONS, training)
        if self.calibrated and not self.design.single_samples:
            self._diagnose(engine, self.probe_sample.rows if training is None else training)
        if self.error_rate == "bonferroni" and self._engine_params["smallest_p"] >= ALPHA:
            logger.warning(
                "This design has only %d distinct permutations of the samples, so no family-wise padj can be below "
                "%.3g. Use correction='fdr_bh'.",
                self._engine_params["n_arrangements"],
                self._engine_params["smallest_p"],
            )
        return engine

    def _diagnose(self, engine: Engine, probes: Floats) -> None:
        """Record how much the statistics were reduced, and name the samples that look mislabelled."""
        self._engine_params["reduction"] = reduction(engine, probes)
        suspects = self.design.variables.index[mislabelled(engine, self.model, probes)]
        if len(suspects):
            self._engine_params["suspect_samples"] = list(map(str, suspects))
            logger.warning(
                "Probably mislabelled: %s. At the strongest probes, their methylation is that of the other group, "
                "which costs hits. Check them, and correct or drop them.",
                listing(suspects),
            )

    @property
    def params(self) -> Params:
        """The shared arguments, and what was decided from them."""
        params = self.source.params | self.question.params | self.procedure.params
        params |= self.design.describe(self.adata.obs_names) | self._engine_params
        params["terms"] = self.design.terms
        params["scale"] = self.values.scale
        params["correction"] = self.error_rate
        if self.values.coverage is not None:
            params["dispersion"] = self.values.dispersion
        if self._has_working_correlation:
            params["correlation"] = self.model.correlation
        return params

    def require_one_term(self) -> None:
        """Raise for a joint test."""
        if len(self.design.terms) > 1:
            raise ValueError(
                f"{self.tool} tests one term, but this is a joint test of {self.design.contrast}. Pick a contrast with "
                "group= and reference=, or with contrast=. Or use scan for regions and ewas for probes."
            )

    def require_independent_if_published(self) -> None:
        """Raise for subjects, in a method whose published model has no place for them."""
        if not self.calibrated and self.design.comparison != "samples":
            raise ValueError(
                f"{self.tool} as published takes samples as independent and cannot honour "
                f"subject={self.question.subject!r}. Use inference='calibrated'."
            )


def _warn_of_few_subjects(design: Design) -> None:
    compares_means = design.pools is not None
    n_subjects = len(design.variables) if compares_means else len(design.model.subjects) - 1
    if 0 < n_subjects < _FEW_SUBJECTS:
        logger.warning(
            "The evidence comes from %d subjects, however many samples they gave, so few effects can be significant.",
            n_subjects,
        )


def values_for(source: Source, design: Design) -> Values:
    """Return a reader of a design's samples."""
    # For counts, this model gives the fitted means around which the dispersion is estimated.
    model = design.model if design.comparison == "within subjects" else design.independent
    return source.values(design.rows, design.pools, model)


def prepare(
    source: Source,
    question: Question,
    procedure: Procedure,
    *,
    needs_coordinates: bool = True,
    permutes_as_published: bool = False,
    consensus_as_published: bool = False,
    weights: str | None = None,
    also: Sequence[str] = (),
    samples: Samples | None = None,
    needs_variable: bool = True,
    min_delta: float | None = None,
    allows_single_samples: bool = False,
) -> Study:
    """Choose the samples, build and check the design, and return the study.

    Parameters
    ----------
    source, question, procedure
        The tool's shared arguments.
    needs_coordinates
        Whether only the probes that have coordinates are tested.
    permutes_as_published
        Whether the published method has permutations, and so takes ``n_perms``.
    consensus_as_published
        Whether the published method fits limma's consensus correlation to the samples of a subject.
    weights
        The ``obs`` column of sample weights.
    also
        Further ``obs`` columns that a sample has to have.
    samples
        Where columns are looked up, if not in the source.
    needs_variable
        If False, the question's variable may be empty, for a study of the covariates and subjects alone.
    min_delta
        The change that a hit has to exceed, if the tool takes one.
    allows_single_samples
        Whether the tool can test a group of one sample.
    """
    if not permutes_as_published:
        procedure.refuse_permutations_if_published(source.tool)
    if not source.adata.n_obs:
        raise ValueError(f"{source.tool} needs the samples' values. On summary statistics, use combp or dmrcate.")
    if question.variable is None:
        raise ValueError("Name the variable to test: a column of obs.")

    design = build_design(
        samples or source.samples,
        question.variable,
        question.covariates,
        question.levels,
        subject=question.subject,
        weights=weights,
        also=also,
        comparison=question.comparison,
        calibrated=procedure.calibrated,
        correlated=consensus_as_published and not procedure.calibrated,
        empty=source.values(np.arange(source.adata.n_obs)).empty_samples(),
        needs_variable=needs_variable,
        allows_single_samples=allows_single_samples,
    )
    logger.debug(
        "%s: %s, comparing %s (%d samples).", source.tool, design.contrast, design.comparison, len(design.rows)
    )
    if procedure.calibrated:
        _warn_of_few_subjects(design)

    values = values_for(source, design)
    if values.coverage is not None:
        check_joined_sites(source.adata)
    check_min_delta(min_delta, values.scale)
    if min_delta and len(design.terms) > 1:
        raise ValueError(
            f"min_delta= is the size of one change, but this is a joint test of {design.contrast}. Pick one with "
            "group= and reference=, or drop min_delta= and filter the hits with get.regions(..., min_delta=)."
        )
    return Study(source, question, procedure, design, values, needs_coordinates, min_delta)
