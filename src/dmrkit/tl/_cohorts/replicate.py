"""A discovery study's hits, tested in another study."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.levels import replace_effect
from dmrkit._analysis.means import level_means
from dmrkit._analysis.moderated import Tests, moderated_tests
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import Study, prepare
from dmrkit._core.container import Data, modality
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._core.tables import PValues, log_p_of
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._inference import tails
from dmrkit._inference.read_effects import Effect, read_effects
from dmrkit._inference.single import Rows
from dmrkit._inference.tails import Correction
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Bools, Floats
from dmrkit._kernels.runs import run_ids
from dmrkit._regions.given import Given
from dmrkit._utils.log import logger
from dmrkit._utils.seeds import Seed
from dmrkit.tl._cohorts.discovery import Hits, match_members, read_hits
from dmrkit.tl._cohorts.validity import check_contrasts, check_directions, check_other_samples


class _OfReads(NamedTuple):
    """The effects in a study of counts, for each hit."""

    effect: Effect
    """The change in M-values, in the direction of the discovery."""
    delta_beta: Floats


def _regions_of(hits: Hits, study: Study) -> tuple[Given, Floats]:
    """Return the hits as regions of a study's probes, and the sign of each of those probes' change in the discovery."""
    members = match_members(hits, study)
    matched_hits, owner = np.unique(members["owner"], return_inverse=True)
    probe = members["probe"].to_numpy(np.int64)
    given = Given.of_members(study.source, hits.table["name"].iloc[matched_hits], owner, probe)
    given.keep_observed(study, study.model)

    signs = members["sign"].set_axis([owner, probe])
    kept = list(zip(given.owner, given.probe, strict=True))
    return given, signs[kept].to_numpy(float)


def _aligned_means(model: Model, signs: Floats, chunk: Chunk) -> Rows:
    """Return each hit's mean M-value, with the sign reversed for the CpGs that decreased in the discovery study."""
    weights = np.ones(len(chunk.columns))
    if chunk.sds is not None:
        # Sites from sequencing count by their precision, with a mean weight of 1 in each hit.
        precision = chunk.sds**-2
        mean_precision = np.add.reduceat(precision, chunk.bounds[:-1]) / np.diff(chunk.bounds)
        weights = precision / mean_precision[run_ids(chunk.bounds)]
    aligned = signs[chunk.span, None] * chunk.m_values * weights[:, None]

    # Missing values are predicted with the effect for the estimate, and without it for the permutations.
    return Rows(
        level_means(model, aligned, chunk.bounds, with_effect=True),
        level_means(model, chunk.linear_betas, chunk.bounds, with_effect=True),
        stand_in=level_means(model, aligned, chunk.bounds),
    )


def _effects_of_reads(model: Model, signs: Floats, chunk: Chunk) -> _OfReads:
    aligned = read_effects(model, chunk, chunk.bounds, signs[chunk.span] < 0)
    as_measured = read_effects(model, chunk, chunk.bounds)
    return _OfReads(aligned.m_values, as_measured.betas.estimate[:, 0])


def _two_sided_tests(study: Study, given: Given, signs: Floats) -> Tests:
    """Test each hit's aligned mean as ``region_mean`` tests a region's mean."""
    tests = moderated_tests(study, given.columns, partial(_aligned_means, study.model, signs), given.bounds)
    if study.values.coverage is not None:
        of_reads = study.map_chunks(given.columns, partial(_effects_of_reads, study.model, signs), given.bounds)
        tests.table["delta_beta"] = of_reads.delta_beta
        replace_effect(tests.table, of_reads.effect, signed=True)
    return tests


def _one_sided(log_half_p: Floats, same_direction: Bools, correction: Correction) -> PValues:
    """Return p / 2 for a hit that goes the way of the discovery, and 1 - p / 2 for one that does not."""
    log_p = np.where(same_direction, log_half_p, np.log1p(-np.exp(log_half_p)))
    return tails.corrected(log_p, correction, len(log_p))


def _discovery_columns(hits: Hits) -> pd.DataFrame:
    return hits.table.filter(["place", "n_cpgs", "delta_beta", "pvalue", "padj"]).add_suffix("_discovery")


@tool("other", "a one-sided test of the mean over each hit's CpGs")
def replicate(
    data: Data,
    variable: Names,
    *,
    key: str,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    contrast: LevelWeights | None = None,
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    correction: Correction | None = None,
    discovery: Data,
    same_coding: bool = False,
    alpha: float = 0.05,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "replicate",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Test another study's hits in this one, each in the direction in which it was found.

    A hit's CpGs are matched by probe id, so the array and the build may differ, and on the same build by position too.
    Their M-values are averaged, after reversing the sign of those that decreased in the discovery study, and the test
    is one-sided. It is an error if the studies share samples, under any ids, or have a level on opposite sides.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to test, or a formula with one tested term, such as ``"~ er:age"``.
    key
        The result of ``discovery`` that has the hits, of regions or of single probes.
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
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for limma's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
    discovery
        The study, or the summary statistics, that has the hits. Its variable has to be coded in the same direction.
    same_coding
        The variable is known to be coded as in the discovery study. Otherwise it is an error if nearly all hits are
        reversed, unless the names of the levels show that the coding is the same.
    alpha
        The discovery's hits are those with a ``padj`` below this, and a hit is replicated if the new ``padj`` is too.
    n_perms
        The number of permutations; by default 999. All hits contribute to the null distribution, so many need fewer,
        down to 199 from 20,000 hits on. ``inference="published"`` does not permute.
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
    A copy if ``copy=True``, otherwise None. Writes ``varm[key_added]`` (each probe's best ``region``, its results
    and ``status``) and ``uns[key_added]``: ``params``, ``n_tests``, each region's probes in ``members``, and
    ``regions``, with their ``name``. Regions keep their ids from the discovery study, and single probes are numbered
    from 0. They have this study's coordinates, ``n_cpgs``, ``delta_beta``, one-sided ``pvalue`` and
    ``padj``; ``same_direction`` and ``replicated``; and the discovery study's ``place``, ``n_cpgs``, ``delta_beta``,
    ``pvalue`` and ``padj``, each with ``_discovery``. ``estimate`` is positive in the direction of the discovery.
    ``uns[key_added]["unmatched"]`` lists the hits that have no CpG here.

    Examples
    --------
    >>> adata = dk.datasets.simulate(120, 600, n_regions=3, effect=3, large_region=False)
    >>> discovery, validation = adata[:60].copy(), adata[60:].copy()
    >>> dk.tl.scan(discovery, "group")
    >>> dk.tl.replicate(validation, "group", discovery=discovery, key="scan")
    >>> dk.get.regions(validation, "replicate")["replicated"].tolist()
    [True, True, True]
    """
    source = Source("replicate", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    study = prepare(source, question, procedure, consensus_as_published=True)
    study.require_one_term()

    hits = read_hits(discovery, key, alpha)
    names_agree = check_contrasts(study.design.contrast, hits.contrast)
    check_other_samples(study, modality(discovery, None, key), key)
    given, signs = _regions_of(hits, study)

    tests = _two_sided_tests(study, given, signs)
    estimate = tests.table["estimate"].to_numpy()
    log_half_p = log_p_of(tests.table) - np.log(2)
    if not (names_agree or same_coding):
        check_directions(estimate, log_half_p, study.design.contrast, hits.contrast)
    same_direction = estimate > 0
    p_values = _one_sided(log_half_p, same_direction, study.error_rate)
    table = tests.table.assign(**p_values.columns, same_direction=same_direction)
    table["replicated"] = table["padj"] < alpha

    as_discovered = _discovery_columns(hits)
    unmatched = as_discovered.drop(given.ids)
    if len(unmatched):
        logger.warning("%d of the %d hits have no CpG in this study.", len(unmatched), len(hits.table))
    result = given.result(table, members=given.members, unmatched=unmatched)
    result.regions = result.regions.join(as_discovered)
    result.params = result.params | tests.params
    options = {"discovery": hits.contrast, "key": key, "alpha": alpha, "same_coding": same_coding}
    return store_tests(study, result, output, options, unit="other", signed=True)
