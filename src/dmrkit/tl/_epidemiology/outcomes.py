"""What ``logistic`` and ``cox`` share: methylation as the predictor of a disease, or of the time to an event.

The estimate is that of maximum likelihood. The calibrated p-value is that of the score test, which relates methylation
to the residuals of the outcome's model without it. So those residuals take the variable's place in the design, and are
permuted as any variable is in ``ewas``.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from dmrkit._analysis.means import level_means, m_value_means
from dmrkit._analysis.moderated import Tests, moderated_tests, overview, probe_rows
from dmrkit._analysis.study import Study, values_for
from dmrkit._core.params import Params
from dmrkit._core.results import Result
from dmrkit._core.tables import PValues, log_p_of, result_table, status_labels
from dmrkit._core.values import Chunk
from dmrkit._design.design import Design
from dmrkit._inference import tails
from dmrkit._inference.intervals import agreeing_errors, with_intervals
from dmrkit._inference.single import Rows
from dmrkit._kernels import likelihood, status
from dmrkit._kernels.basis import complete_basis
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.runs import bounds_of, row_means, run_ids
from dmrkit._kernels.values import CLIP
from dmrkit._regions.given import Given, GivenLike

type Per = Literal["sd", "m", "percent"]

UNITS = {"sd": "SD of M-values", "m": "unit of M-value", "percent": "percentage point of methylation"}
_LINEAR_UNITS = {"sd": "SD of the values", "m": "unit of the values", "percent": "0.01 unit of the values"}
DIFFERS_WITHIN_SUBJECTS = "The outcome differs within subjects, so comparison='between' has none for them."
# If no residual is larger than this, the covariates have separated the outcomes.
_SMALLEST_RESIDUAL = 1e-4
# The exponential of more than about 709 overflows.
_LARGEST_LOG_RATIO = 700


@dataclass(frozen=True)
class Outcome:
    """What is predicted, for each of the model's samples."""

    words: str
    """How a result's contrast names it."""
    ratio: str
    """What the exponential of a coefficient is called."""
    event: Floats
    """1 for a case or an event, and else 0."""
    time: Floats | None = None
    """When the event came or the follow-up ended, for Cox's model."""

    def testable(self, values: Floats) -> Floats:
        """Blank the rows that have fewer than two values from an outcome. Its residuals would vary all the same."""
        # A test needs values from samples with an event and, unless it is of times, from samples without.
        needed = [self.event > 0]
        if self.time is None:
            needed.append(self.event == 0)
        observed = ~np.isnan(values)
        enough = np.all([observed[:, own].sum(axis=1) >= min(own.sum(), 2) for own in needed], axis=0)
        return values if enough.all() else np.where(enough[:, None], values, np.nan)


class _Fit(NamedTuple):
    """The outcome's model with methylation, for each probe or region."""

    coefficient: Floats
    """The log ratio for one SD of the predictor."""
    wald_error: Floats
    sd: Floats
    """The SD of the predictor; NaN if it is constant."""


def _orthogonal_covariates(design: Design) -> Floats:
    """Return terms x samples, the intercept first: a basis with mean squares of 1, which suits Newton's method."""
    model = design.model
    n = model.columns.shape[1]
    if design.comparison != "within subjects":
        model = model._replace(subjects=model.subjects[:0], correlation=0.0)
    basis = complete_basis(model._replace(root_weights=np.ones(n)))
    return np.asarray(basis.q[: -model.n_tested] * np.sqrt(n))


def _arranged(design: Design, outcome: Outcome) -> tuple[Ints, likelihood.Outcome]:
    """Return the order in which the likelihood takes the samples, and the outcome in that order.

    Within subjects, each is a stratum, which makes logistic regression conditional.
    """
    n = len(outcome.event)
    matched = design.comparison == "within subjects"
    none = np.empty(0, np.int64)
    if outcome.time is None:
        sets = design.model.subjects if matched else none
        return np.arange(n), likelihood.Outcome(outcome.event, ties=none, strata=none, sets=sets)

    # From the latest time down, a stratum's risk set only grows.
    stratum = run_ids(design.model.subjects) if matched else np.zeros(n)
    order = np.lexsort((-outcome.time, stratum))
    ties = bounds_of((np.diff(stratum[order]) == 0) & (np.diff(outcome.time[order]) == 0))
    stratum_of_tie = stratum[order][ties[:-1]]
    strata = bounds_of(np.diff(stratum_of_tie) == 0)
    return order, likelihood.Outcome(outcome.event[order], ties=ties, strata=strata, sets=none)


class _NullModel(NamedTuple):
    """The outcome's model without methylation, on the samples in ``order``."""

    order: Ints
    covariates: Floats
    outcome: likelihood.Outcome
    linear_predictor: Floats
    residuals: Floats
    """The observed less the expected events, in the design's order. For Cox's model, the martingale residuals."""

    @classmethod
    def of(cls, design: Design, outcome: Outcome) -> Self:
        """Fit the outcome to the design's covariates."""
        covariates = _orthogonal_covariates(design)
        if outcome.time is not None or design.comparison == "within subjects":
            # The partial and the conditional likelihood have no intercept.
            covariates = covariates[1:]
        # A covariate that is constant within the strata has become a row of zeros.
        covariates = covariates[covariates.any(axis=1)]

        order, arranged = _arranged(design, outcome)
        covariates = np.ascontiguousarray(covariates[:, order])
        linear_predictor, residuals = likelihood.fit_covariates(covariates, arranged)
        if np.abs(residuals).max() < _SMALLEST_RESIDUAL:
            raise ValueError(f"The covariates alone predict {outcome.words} perfectly, which leaves nothing to test.")
        return cls(order, covariates, arranged, linear_predictor, residuals[np.argsort(order)])

    def fit(self, values: Floats) -> _Fit:
        """Add each row of ``values`` to the model in turn."""
        ordered = values.take(self.order, axis=1)
        return _Fit(*likelihood.fit_probes(self.covariates, self.outcome, self.linear_predictor, ordered))


def _testable_scores(outcome: Outcome, chunk: Chunk) -> Floats:
    return outcome.testable(chunk.scores)


def _study_of_residuals(study: Study, outcome: Outcome, residuals: Floats, per: Per) -> Study:
    """Return the study in which the outcome's residuals are the tested term."""
    model = study.design.model
    columns = np.vstack([model.columns[:-1], residuals - residuals.mean()])
    units = _LINEAR_UNITS if study.values.scale == "linear" else UNITS
    contrast = f"{outcome.words}, per {units[per]}"
    design = replace(study.design, model=model._replace(columns=columns), contrast=contrast)
    values = values_for(study.source, design)
    return replace(study, design=design, values=values, scores=partial(_testable_scores, outcome))


@dataclass(frozen=True)
class _Regression:
    """The regression of an outcome on each probe, or on the mean of each region."""

    study: Study
    """The study of the null model's residuals."""
    outcome: Outcome
    null_model: _NullModel
    per: Per
    of_regions: bool

    def scores(self, chunk: Chunk) -> Rows:
        """Return what the score test relates to the residuals."""
        rows = m_value_means(self.study.model, chunk) if self.of_regions else probe_rows(self.study, chunk)
        return rows._replace(values=self.outcome.testable(rows.values))

    def _predictor(self, chunk: Chunk) -> Floats:
        """Return what the ratio is for. Of counts that is the plain proportion, which depth does not bias."""
        reads = chunk.pooled_reads
        if self.per != "percent" and reads is None:
            return self.scores(chunk).values
        betas = chunk.betas if reads is None else reads.proportions
        if self.of_regions:
            betas = level_means(self.study.model, betas, chunk.bounds)
        if self.per == "percent":
            return 100 * betas
        # A proportion of 0 or 1 has no M-value, so take the slope at the mean: dM / dp = 1 / (p (1 - p) log 2).
        mean = row_means(betas).clip(CLIP, 1 - CLIP)[:, None]
        return betas / (mean * (1 - mean) * np.log(2))

    def fit(self, chunk: Chunk) -> _Fit:
        """Fit the probes or regions of a chunk by maximum likelihood."""
        return self.null_model.fit(self._predictor(chunk))


def _score_tests(regression: _Regression, columns: Ints, bounds: Ints | None) -> tuple[PValues, Codes]:
    """Return the calibrated p-values, and each test's status."""
    study = regression.study
    tests = moderated_tests(study, columns, regression.scores, bounds)
    table = tests.table
    p_values = PValues(
        log_p=log_p_of(table),
        fwer=table["fwer"].to_numpy(),
        fdr=table["fdr"].to_numpy(),
        correction=study.error_rate,
        n_tests=tests.details["n_tests"],
        extrapolated=table["extrapolated"].to_numpy(),
        hypothesis_weights=table["hypothesis_weight"].to_numpy() if "hypothesis_weight" in table else None,
        null_share=tests.details["null_share"],
    )
    return p_values, table["status"].cat.codes.to_numpy()


def _ratio_columns(table: pd.DataFrame, ratio: str) -> dict[str, Floats]:
    """Return the odds or hazard ratio, and the ends of its interval."""
    name = ratio.replace(" ", "_")
    logs = {name: "estimate", f"{name}_low": "ci_low", f"{name}_high": "ci_high"}
    return {column: np.exp(table[log].to_numpy().clip(max=_LARGEST_LOG_RATIO)) for column, log in logs.items()}


def _tests(regression: _Regression, columns: Ints, bounds: Ints | None = None) -> Tests:
    """Estimate and test the probes at ``columns``, or their runs between ``bounds``."""
    study = regression.study
    outcome = regression.outcome
    estimate, wald_error, sd = study.map_chunks(columns, regression.fit, bounds)
    if regression.per != "sd":
        estimate = estimate / sd
        wald_error = wald_error / sd

    if study.calibrated:
        p_values, state = _score_tests(regression, columns, bounds)
        # The score test of a large effect is stronger than Wald's, but its estimate is no more precise for that.
        error = np.maximum(agreeing_errors(estimate, wald_error, p_values.log_p), wald_error)
        estimate = np.where(state == status.OK, estimate, np.nan)
    else:
        error = wald_error
        log_p = tails.log_chi2_tail((estimate / error) ** 2, 1)
        p_values = tails.corrected(log_p, study.error_rate, int(np.sum(~np.isnan(log_p))))
        state = np.where(np.isnan(sd), status.CONSTANT, status.OK)
    state = np.where((state == status.OK) & np.isnan(estimate), status.NOT_CONVERGED, state).astype(np.int8)

    p_values = with_intervals(p_values, estimate, tails.Z_CRITICAL * error)
    no_delta_beta = np.full(len(estimate), np.nan)
    table = result_table(estimate, no_delta_beta, estimate / error, p_values)
    table = table.assign(**_ratio_columns(table, outcome.ratio))
    table = table.assign(se=error, se_wald=wald_error, status=status_labels(state))
    params: Params = {"n_events": int(outcome.event.sum()), "effect": f"log {outcome.ratio}"}
    return Tests(table, overview(p_values, 1), params)


def require_independent_or_matched_if_published(study: Study) -> None:
    """Raise for correlated samples, which Wald's test has no place for."""
    if study.design.comparison == "within and between subjects" and not study.calibrated:
        raise ValueError(
            "As published, the samples have to be independent or matched. Use inference='calibrated', or "
            "comparison='within'."
        )


def regress_outcome(study: Study, outcome: Outcome, region: GivenLike | None, per: Per) -> tuple[Study, Result]:
    """Regress an outcome on each probe or region. Return the study as it was tested, and the result."""
    null_model = _NullModel.of(study.design, outcome)
    study = _study_of_residuals(study, outcome, null_model.residuals, per)
    regression = _Regression(study, outcome, null_model, per, of_regions=region is not None)
    if region is None:
        every_probe = np.arange(study.adata.n_vars)
        return study, _tests(regression, every_probe).of_probes(study.adata.var_names)

    given = Given(study.source, region)
    given.keep_observed(study)
    result = given.tested_result(_tests(regression, given.columns, given.bounds))
    if isinstance(region, str):
        result.params["region"] = region
    return study, result
