"""What a cohort shares for a meta-analysis of regions: each probe's test, and its correlations with the next ones."""

from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._analysis.arguments import Procedure, Question
from dmrkit._analysis.probes import fit_chunk, usable
from dmrkit._analysis.study import Study, prepare
from dmrkit._core.container import Data
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._genome.coordinates import base_ids
from dmrkit._inference.calibrate import enough_permutations
from dmrkit._inference.engine import Engine
from dmrkit._inference.read_effects import ProbeEffects, own_effects
from dmrkit._inference.scores import Scores, Statistics
from dmrkit._kernels import status
from dmrkit._kernels.basis import DF, complete_basis
from dmrkit._kernels.jit import Bools, Codes, Floats, Ints
from dmrkit._kernels.linear import LinearFit, reduced_residuals
from dmrkit._kernels.runs import filled, unit_rows
from dmrkit._kernels.values import standard_deviations
from dmrkit._utils.files import replacing, write_h5ad
from dmrkit._utils.log import logger
from dmrkit.io._summaries import probe_tests, without_samples
from dmrkit.tl._cohorts.disclosure import SMALLEST_GROUP, Groups, Verdict, shared_params, without_genotypes
from dmrkit.tl._cohorts.sampling import robust_columns, robust_errors

# As in dmrff (doi:10.1101/508556), a probe's correlations with this many next probes are shared.
_N_NEIGHBOURS = 20
# With no more dimensions than neighbours, the correlations would fix the probes' values up to a rotation.
_LEAST_DF = 25


class _Examined(NamedTuple):
    """Each probe's least-squares fit, and what may be shared of it."""

    fit: LinearFit
    effects: ProbeEffects
    verdict: Verdict
    robust: Floats


class _Shared(NamedTuple):
    """What a cohort tells of each probe beyond its least-squares fit."""

    sd: Floats
    statistics: Statistics
    correlation: Floats
    """Probes x their next neighbours."""
    partial_correlation: Floats
    """The same given the covariates, which is how the probes' tests are correlated."""


def _check_degrees_of_freedom(study: Study) -> None:
    df = complete_basis(study.design.model).counts[DF]
    if df < _LEAST_DF:
        raise ValueError(
            f"This cohort has {df} residual degrees of freedom. Below {_LEAST_DF}, its summary could show who is in it."
        )


def _examine(study: Study, groups: Groups, chunk: Chunk) -> _Examined:
    fit = fit_chunk(study, chunk, unmoderated=True)
    effects = own_effects(study.model, chunk, fit)
    verdict = groups.judge(chunk, fit.df)
    return _Examined(fit, effects, verdict, robust_errors(study.model, chunk, chunk.m_values, effects.error, verdict))


def _first_replicates(ids: pd.Index) -> Bools:
    """Say which probes to keep: of EPIC v2's replicates of a CpG, the one whose id comes first."""
    order = ids.argsort()
    first = np.ones(len(ids), bool)
    first[order] = ~base_ids(ids[order]).duplicated()
    if not first.all():
        logger.info("Leaving out %d replicate probes, whose CpGs have another.", np.sum(~first))
    return first


def _shared_probes(study: Study, state: Codes) -> Ints:
    """Return the positions, among the probes with coordinates, of those that the summary holds."""
    ids = study.adata.var_names
    columns = study.places.columns
    kept = usable(study.tool, state)
    kept = kept[np.isin(columns[kept], without_genotypes(ids, columns))]
    return kept[_first_replicates(ids[columns[kept]])]


def _lagged_products(rows: Floats, n_own: int) -> Floats:
    """Return the inner product of each of the first ``n_own`` rows with each of its next neighbours."""
    rows = np.vstack([rows, np.zeros((_N_NEIGHBOURS, rows.shape[1]))])
    lags = [np.einsum("ji,ji->j", rows[:n_own], rows[lag : n_own + lag]) for lag in range(1, _N_NEIGHBOURS + 1)]
    return np.stack(lags, axis=1)


def _next_correlations(values: Floats, n_own: int) -> Floats:
    """Return Pearson's correlation of each of the first ``n_own`` probes with each of its next neighbours."""
    complete = filled(values)
    centred = complete - complete.mean(axis=1, keepdims=True)
    return _lagged_products(unit_rows(centred), n_own)


def _describe(study: Study, engine: Engine, groups: Groups, unadjusted: Bools, chunk: Chunk) -> _Shared:
    """Describe the probes of a chunk, which reaches on to their next neighbours.

    ``unadjusted`` says for each probe of ``var`` whether its raw SD and correlations may be shared. Where they may not,
    and in a design with subjects, those given the covariates stand in for them.
    """
    n_own = chunk.bounds[-1]
    residuals = reduced_residuals(study.model, chunk.m_values)
    if len(study.model.subjects):
        values = residuals
    else:
        values = np.where(unadjusted[chunk.columns, None], chunk.m_values, residuals)

    # A correlation is a sum over the people who have both probes. Where those are too few, it is given as 0.
    enough_people = _lagged_products(groups.people_seen(chunk), n_own) >= SMALLEST_GROUP
    return _Shared(
        sd=standard_deviations(values[:n_own]),
        statistics=Scores.of(engine, chunk.scores[:n_own]).test_each(),
        correlation=enough_people * _next_correlations(values, n_own),
        partial_correlation=enough_people * _next_correlations(residuals, n_own),
    )


def _tests(examined: _Examined, kept: Ints, shared: _Shared) -> pd.DataFrame:
    """Return the table of the ``kept`` probes: the estimate, error and t of least squares, and the calibrated p."""
    estimate = examined.effects.estimate[kept, 0]
    error = examined.effects.error[kept]
    delta_beta = examined.effects.delta_beta[kept]
    log_p = shared.statistics.null.p_values(shared.statistics.observed, "fdr_bh").log_p
    tests = probe_tests(estimate, error, estimate / error, log_p, delta_beta, examined.fit.status[kept])
    tests = tests.assign(**robust_columns(examined.robust[kept], estimate))
    # The correlations go by position, and the order shows later whether probes were dropped or moved.
    return tests.drop(columns=["ci_low", "ci_high"]).assign(sd=shared.sd, order=np.arange(len(kept)))


def _is_summary(path: Path) -> bool:
    """Say whether a file is an earlier summary, which may be replaced."""
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        return "X" not in file and "varm/partial_correlation" in file


def dmrff_summary(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    contrast: LevelWeights | None = None,
    subject: str | None = None,
    comparison: Level | None = None,
    path: str | PathLike[str] | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    n_jobs: int | None = None,
) -> AnnData:
    """Summarise a cohort for :func:`dmrff_meta`, without any sample's values, id or phenotype.

    The cohort needs at least 25 residual degrees of freedom, since fewer would let its correlations show exactly who is
    in it. As with any summary statistics, someone who has a person's methylation may still be able to tell that they
    took part. As in :func:`cohort_summary`, no number rests on fewer than five people, and probes that measure
    genotypes are left out. Of EPIC v2's replicate probes the first is kept, unless they were averaged beforehand by
    :func:`dmrkit.pp.collapse_replicates`.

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
    path
        Also write the summary to this h5ad file, replacing an earlier summary but nothing else.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores. The result does not depend on it.

    Returns
    -------
    A new AnnData without samples, of the probes that can be tested. ``var`` has their coordinates. ``varm["ewas"]`` has
    the least-squares ``estimate``, ``se`` and t ``statistic`` of the M-values, their ``sd``, ``delta_beta`` and the
    calibrated ``pvalue``, with ``se_robust`` and ``df_robust`` as in :func:`cohort_summary`. ``varm["correlation"]``
    has each probe's correlation with the next 20, and ``varm["partial_correlation"]`` the same adjusted for the
    covariates. ``data`` is not changed.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> summary = dk.tl.dmrff_summary(adata, "group", covariates=["age", "sex"], path="cohort.h5ad")
    >>> summary.shape, sorted(summary.varm)
    ((0, 600), ['correlation', 'ewas', 'partial_correlation'])
    """
    if path is not None and Path(path).suffix != ".h5ad":
        raise ValueError(f"A summary is an h5ad file, so path={str(path)!r} must end in .h5ad.")
    source = Source("dmrff_summary", data, mod, layer, scale, n_jobs)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    study = prepare(source, question, Procedure())
    _check_degrees_of_freedom(study)
    groups = Groups.of(study, with_means=False)
    genome = study.places
    engine = study.make_engine(enough_permutations(study.probe_sample.n_testable))

    # The first pass finds the probes that can be shared, and so which are each other's neighbours in the second.
    examined = study.map_chunks(genome.columns, partial(_examine, study, groups))
    examined.fit.status[~examined.verdict.test] = status.TOO_FEW
    kept = _shared_probes(study, examined.fit.status)
    columns = genome.columns[kept]
    unadjusted = np.zeros(study.adata.n_vars, bool)
    unadjusted[genome.columns] = examined.verdict.unadjusted
    shared = study.map_chunks(columns, partial(_describe, study, engine, groups, unadjusted), overlap=_N_NEIGHBOURS)

    places = {"Chromosome": genome.chromosome[kept], "Start": genome.start[kept], "End": genome.end[kept]}
    var = pd.DataFrame(places, study.adata.var_names[columns])
    summary = without_samples(var, _tests(examined, kept, shared), genome.build, shared_params(study))
    summary.varm.update(correlation=shared.correlation, partial_correlation=shared.partial_correlation)
    if path is not None:
        with replacing(path, _is_summary) as temporary:
            write_h5ad(summary, temporary)
    return summary
