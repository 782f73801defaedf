"""limma's moderated test of one value per sample: a probe's, or the mean of a run of probes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmrkit._analysis.study import Study
from dmrkit._core.params import Params
from dmrkit._core.results import Result
from dmrkit._core.tables import PValues, result_table, status_labels
from dmrkit._core.values import Chunk
from dmrkit._inference import tails
from dmrkit._inference.analytic import Analytic
from dmrkit._inference.consensus import consensus, probe_correlations
from dmrkit._inference.intervals import with_intervals
from dmrkit._inference.linear import Prior, in_units_of, least_squares, standard_error, statistic
from dmrkit._inference.moderation import fit_prior
from dmrkit._inference.single import Rows, Tested, row_tests
from dmrkit._inference.threshold import treat
from dmrkit._kernels import status
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.runs import row_means

type Reader = Callable[[Chunk], Rows]
"""Returns what is tested of a chunk: a row for each of its probes or runs."""


class Tests(NamedTuple):
    """Finished tests, and what a result stores with them."""

    table: pd.DataFrame
    details: dict[str, Any]
    params: Params
    engine_z: Floats | None = None
    """The statistics that were compared with permutations, if any were."""

    def of_probes(self, ids: pd.Index) -> Result:
        """Return the result, if there is a test for each probe."""
        return Result(self.table.set_axis(ids), details=self.details, params=self.params)


def probe_rows(study: Study, chunk: Chunk) -> Rows:
    """Return the M-values, the betas that give ``delta_beta``, the SDs that depth predicts, and the probes' weights."""
    rule = study.hypothesis_weights
    weights = None if rule is None else rule.of(chunk.betas)
    return Rows(chunk.m_values, chunk.betas_if_any, chunk.sds, hypothesis_weights=weights)


def overview(p_values: PValues, n_terms: int) -> dict[str, Any]:
    """Return what a result says of all its single tests together."""
    details: dict[str, Any] = {"n_tests": p_values.n_tests, "inflation": tails.inflation(p_values.log_p, n_terms)}
    if p_values.null_share is not None:
        details["null_share"] = p_values.null_share
    return details


class _Fits(NamedTuple):
    """What the variance prior is fitted to."""

    fit: LinearFit
    means: Floats | None
    """Of each row, if the prior has a trend."""


class _Outcome(NamedTuple):
    fit: LinearFit
    prior: Prior
    p_values: PValues
    engine_z: Floats | None = None


@dataclass(frozen=True)
class _Job:
    """The rows to test, and the kind of variance prior that they get."""

    study: Study
    columns: Ints
    read: Reader
    bounds: Ints | None
    trend: bool
    robust: bool

    def map_chunks[T](self, work: Callable[[Chunk], T]) -> T:
        """Apply ``work`` to all chunks, and join the results."""
        return self.study.map_chunks(self.columns, work, self.bounds)

    def means(self, rows: Rows) -> Floats | None:
        """Return what the prior's trend follows, if it has one."""
        return row_means(rows.values) if self.trend else None

    def prior(self, fit: LinearFit, means: Floats | None) -> Prior:
        """Fit limma's prior to the residual variances."""
        return fit_prior(fit, means, calibrated=not self.study.repeats_limma, robust=self.robust)


def _calibrated(job: _Job, read_for_prior: Reader) -> _Outcome:
    """Take p-values from permutations, as the manual's page of formulas describes."""
    study = job.study
    model = study.model
    single_probes = job.bounds is None
    n_tests = study.probe_sample.n_testable if job.bounds is None else len(job.bounds) - 1

    # Sections 1 to 4: the sample weights, the variance prior, the permutations and the variance ratios.
    engine = study.engine(n_tests)

    def fit_weighted(chunk: Chunk) -> _Fits:
        rows = read_for_prior(chunk)
        return _Fits(least_squares(engine.model, rows.standardised), job.means(rows))

    # The engine's sample of probes shows a plain prior well. Any other takes a pass over the data.
    means = None
    own_prior = None
    if job.trend or job.robust or not single_probes:
        weighted_fit, means = job.map_chunks(fit_weighted)
        own_prior = job.prior(weighted_fit, means)

    def test(chunk: Chunk) -> Tested:
        prior = None if own_prior is None else own_prior.of(chunk.runs)
        return row_tests(engine, model, job.read(chunk), prior)

    # Section 5: each row's statistic, in the observed design and in every permutation.
    # Joining the chunks adds up their histograms of permuted statistics (Null.merge), into one null distribution.
    tested = job.map_chunks(test)

    # Section 6: each observed statistic is compared with that distribution.
    p_values = tested.p_values(study.error_rate)

    # The table's estimate and statistic are limma's, without the sample weights.
    return _Outcome(tested.fit, job.prior(tested.fit, means), p_values, tested.statistics.observed)


def _as_published(job: _Job, model: Model) -> _Outcome:
    """Take p-values from the t or F distribution, as limma's ``lmFit`` and ``eBayes`` do."""

    def fit_rows(chunk: Chunk) -> _Fits:
        rows = job.read(chunk)
        fit = least_squares(model, rows.values, rows.betas)
        if rows.sds is not None:
            fit = in_units_of(fit, rows.sds)
        return _Fits(fit, job.means(rows))

    fit, means = job.map_chunks(fit_rows)
    prior = job.prior(fit, means)
    log_p, margin = Analytic(model, calibrated=False).test(fit, prior)
    n_tests = int(np.sum(fit.status == status.OK))
    p_values = tails.corrected(log_p, job.study.error_rate, n_tests)
    return _Outcome(fit, prior, with_intervals(p_values, fit.estimate[:, -1], margin))


def _consensus_correlation(job: _Job) -> float:
    """Return the correlation between the samples of a subject, as limma's ``duplicateCorrelation`` does."""
    model = job.study.model
    return consensus(job.map_chunks(lambda chunk: probe_correlations(model, job.read(chunk).values)))


def moderated_tests(
    study: Study,
    columns: Ints,
    read: Reader,
    bounds: Ints | None = None,
    *,
    trend: bool = False,
    robust: bool = False,
    read_for_prior: Reader | None = None,
) -> Tests:
    """Test what ``read`` returns for the probes at ``columns``, or for their runs between ``bounds``.

    ``trend`` and ``robust`` are limma's. ``read_for_prior`` returns the same rows without their betas, if that is
    quicker.
    """
    job = _Job(study, columns, read, bounds, trend, robust)
    params: Params = {}
    if study.calibrated:
        fit, prior, p_values, engine_z = _calibrated(job, read_for_prior or read)
    else:
        model = study.model
        if study.design.comparison == "correlated samples":
            params["correlation"] = _consensus_correlation(job)
            model = model._replace(correlation=params["correlation"])
        fit, prior, p_values, engine_z = _as_published(job, model)

    terms = study.design.terms
    table = result_table(fit.estimate, fit.beta_estimate, statistic(fit, prior), p_values, terms)
    if study.min_delta and not study.calibrated and study.values.scale != "beta":
        # The interval and the inflation stay those of the test of any change.
        t, log_p = treat(fit, prior, study.min_delta)
        table = table.assign(statistic=t, **tails.corrected(log_p, study.error_rate, p_values.n_tests).columns)
        params["threshold_test"] = "treat"
    table["se_ols"] = standard_error(fit) if len(terms) == 1 else np.nan
    table["status"] = status_labels(fit.status)
    details = overview(p_values, len(terms)) | {"prior_df": float(prior.df.max())}
    return Tests(table, details, params, engine_z)
