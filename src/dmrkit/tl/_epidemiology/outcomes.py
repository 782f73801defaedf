"""Methylation as the predictor of a disease, or of the time to an event."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd

from dmrkit._analysis.levels import Unit
from dmrkit._analysis.means import level_means, m_value_means
from dmrkit._core.container import Samples
from dmrkit._core.results import Result
from dmrkit._core.tables import PValues, result_table, status_labels
from dmrkit._core.values import Chunk
from dmrkit._design.design import Design
from dmrkit._design.terms import as_list, read_side
from dmrkit._design.variables import blank_as_missing
from dmrkit._inference import tails
from dmrkit._inference.analytic import agreeing_errors, with_intervals
from dmrkit._inference.single import Rows
from dmrkit._kernels import likelihood, status
from dmrkit._kernels.basis import complete_basis
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import bounds_of, row_means, run_ids
from dmrkit._kernels.values import CLIP
from dmrkit._methods.shared.moderated import Moderated
from dmrkit._regions.given import Given, GivenLike
from dmrkit._utils.checks import check_choice
from dmrkit._utils.text import label, listing
from dmrkit.tl._epidemiology.coding import coded_case, coded_events

_UNITS = {"sd": "SD of M-values", "m": "unit of M-value", "percent": "percentage point of methylation"}


class _Baseline(NamedTuple):
    """The outcome's model without methylation, on the samples in ``order``."""

    order: Ints
    covariates: Floats
    outcome: likelihood.Outcome
    predictor: Floats
    residuals: Floats
    """In the design's order."""

    @classmethod
    def of(cls, design: Design, event: Floats, time: Floats | None) -> "_Baseline":
        """Fit it. Within subjects, each is a stratum, which makes logistic regression conditional."""
        model, n, matched = design.model, len(event), design.comparison == "within subjects"
        if not matched:
            model = model._replace(subjects=model.subjects[:0], correlation=0.0)
        covariates = complete_basis(model._replace(root_weights=np.ones(n))).q[: -model.n_tested] * np.sqrt(n)
        order = np.arange(n)
        ties = strata = sets = np.empty(0, np.int64)
        if time is not None:
            stratum = run_ids(model.subjects) if matched else np.zeros(n)
            order = np.lexsort((-time, stratum))
            ties = bounds_of((np.diff(stratum[order]) == 0) & (np.diff(time[order]) == 0))
            strata = bounds_of(np.diff(stratum[order][ties[:-1]]) == 0)
        elif matched:
            sets = model.subjects
        if time is not None or matched:
            # These likelihoods have no intercept.
            covariates = covariates[1:]
        covariates = np.ascontiguousarray(covariates[covariates.any(axis=1)][:, order])
        outcome = likelihood.Outcome(event[order], ties, strata, sets)
        predictor, residuals = likelihood.fit_covariates(covariates, outcome)
        return cls(order, covariates, outcome, predictor, residuals[np.argsort(order)])

    def fit(self, values: Floats) -> Floats:
        """Return rows x (coefficient of one SD, its error, that SD)."""
        return likelihood.fit_probes(self.covariates, self.outcome, self.predictor, values.take(self.order, 1)).T


@dataclass(kw_only=True)
class _OutcomeModel(Moderated):
    """The score test of such a model relates methylation to the outcome's residuals, so those are what is permuted."""

    needs_coordinates = False
    ratio: ClassVar[str]
    correction: tails.Correction = "fdr_bh"
    region: GivenLike | None = None
    per: Literal["sd", "m", "percent"] = "sd"

    @property
    def unit(self) -> Unit:
        return "other"

    def design_options(self) -> dict[str, Any]:
        return {}

    def _complete_call(self) -> None:
        """Fill in the arguments that were left out, and that the samples settle."""

    def outcome(self, design: Design) -> tuple[str, Floats, Floats | None]:
        """Return the outcome in words, and for the model's samples whether they had the event, and when."""
        raise NotImplementedError

    @cached_property
    def design(self) -> Design:
        """With the outcome's residuals as the tested term."""
        check_choice("per", self.per, _UNITS)
        self._complete_call()
        design = super().design
        if design.comparison == "within and between subjects" and not self.calibrated:
            raise ValueError(
                "As published, the samples have to be independent or matched. Use inference='calibrated', or "
                "comparison='within'."
            )
        words, event, time = self.outcome(design)
        self._baseline = _Baseline.of(design, event, time)
        # A test needs values from samples with an event and, unless it is of times, from samples without.
        self._needed = [event > 0] if time is not None else [event > 0, event == 0]
        if np.abs(residuals := self._baseline.residuals).max() < 1e-4:
            raise ValueError(f"The covariates alone predict {words} perfectly, which leaves nothing to test.")
        contrast = f"{words}, per {_UNITS[self.per]}"
        self.params |= {"contrast": contrast, "n_events": int(event.sum()), "effect": f"log {self.ratio}"}
        columns = np.vstack([design.model.columns[:-1], residuals - residuals.mean()])
        return replace(design, model=design.model._replace(columns=columns), contrast=contrast)

    def _testable(self, values: Floats) -> Floats:
        """Blank the rows that have fewer than two values from an outcome. Its residuals would vary all the same."""
        observed = ~np.isnan(values)
        enough = np.all([observed[:, own].sum(axis=1) >= min(own.sum(), 2) for own in self._needed], axis=0)
        return values if enough.all() else np.where(enough[:, None], values, np.nan)

    def scores(self, chunk: Chunk) -> Floats:
        return self._testable(chunk.scores)

    def _scores(self, chunk: Chunk) -> Rows:
        rows = Rows(chunk.m_values, sds=chunk.sds) if self.region is None else m_value_means(self.model, chunk)
        return rows._replace(values=self._testable(rows.values))

    def _predictor(self, chunk: Chunk) -> Floats:
        """Return what the ratio is for. Of counts that is the plain proportion, which depth does not bias."""
        reads = chunk.pooled_reads
        if self.per != "percent" and reads is None:
            return self._scores(chunk).values
        betas = chunk.betas if reads is None else reads.proportions
        if self.region is not None:
            betas = level_means(self.model, betas, chunk.bounds)
        if self.per == "percent":
            return 100 * betas
        # A proportion of 0 or 1 has no M-value, so take the slope of the logit at the mean.
        level = row_means(betas).clip(CLIP, 1 - CLIP)[:, None]
        return betas / (level * (1 - level) * np.log(2))

    def _fit(self, chunk: Chunk) -> Floats:
        return self._baseline.fit(self._predictor(chunk))

    def _tests(self, columns: Ints, bounds: Ints | None = None) -> tuple[pd.DataFrame, dict[str, Any]]:
        estimate, wald, sd = self.map_chunks(columns, self._fit, bounds).T
        if self.per != "sd":
            estimate, wald = estimate / sd, wald / sd
        if self.calibrated:
            scored, details = self.moderated_tests(columns, self._scores, bounds)
            log_p, state = -np.log(10) * scored["neg_log10_p"].to_numpy(), scored["status"].cat.codes.to_numpy()
            rates = scored["fwer"].to_numpy(), scored["fdr"].to_numpy()
            p_values = PValues(log_p, *rates, self.error_rate, details["n_tests"], scored["extrapolated"].to_numpy())
            # The score test of a large effect is stronger than Wald's, but its estimate is no more precise for that.
            error = np.maximum(agreeing_errors(estimate, wald, log_p), wald)
            estimate = np.where(state == status.OK, estimate, np.nan)
        else:
            log_p, error = tails.log_chi2_tail((estimate / wald) ** 2, 1), wald
            state = np.where(np.isnan(sd), status.CONSTANT, status.OK)
            p_values = tails.corrected(log_p, self.error_rate, int(np.sum(~np.isnan(log_p))))
        state = np.where((state == status.OK) & np.isnan(estimate), status.NOT_CONVERGED, state).astype(np.int8)
        p_values = with_intervals(p_values, estimate, tails.Z_CRITICAL * error)
        table = result_table(estimate, np.full(len(sd), np.nan), estimate / error, p_values)
        name = self.ratio.replace(" ", "_")
        ends = {name: "estimate", f"{name}_low": "ci_low", f"{name}_high": "ci_high"}
        ratios = {name: np.exp(table[column].clip(upper=700)) for name, column in ends.items()}
        table = table.assign(**ratios, se=error, se_wald=wald, status=status_labels(state))
        return table, {"n_tests": p_values.n_tests, "inflation": tails.inflation(log_p, 1)}

    def compute(self) -> Result:
        if self.region is None:
            del self.params["region"]
            table, details = self._tests(np.arange(self.adata.n_vars))
            return Result(table.set_axis(self.adata.var_names), details=details)
        given = Given(self, self.region)
        given.keep_observed(self)
        table, details = self._tests(given.columns, given.bounds)
        return given.result(table, members=given.members, **details)


@dataclass(kw_only=True)
class Logistic(_OutcomeModel):
    """To be removed."""

    name = "logistic"
    citation = "logistic regression of the outcome on methylation"
    ratio = "odds ratio"
    key_added: str = "logistic"

    def _complete_call(self) -> None:
        """Take the case from the outcome's coding, and compare within matched sets."""
        side = read_side(self.samples, self.variable)
        if side.table.shape[1] != 1:
            return
        outcome = side.table.iloc[:, 0].dropna()
        if self.group is None and self.reference is None and not side.has_formula:
            self.params["group"] = self.group = coded_case(outcome.unique())
        if self.subject is not None and self.comparison is None:
            subjects = blank_as_missing(self.samples.column(self.subject))[outcome.index]
            n_outcomes_in_set = outcome.groupby(subjects, observed=True).transform("nunique").dropna()
            # Sets of unequal make-up differ in their share of cases, but by design: that says nothing of methylation.
            if (n_outcomes_in_set > 1).mean() > 0.5:
                self.comparison = "within"

    def _check_case_is_known(self, outcome: pd.Series) -> None:
        """Raise unless the call or the coding says that the design's second level is the case."""
        levels = outcome.cat.categories if outcome.dtype == "category" else sorted(outcome.unique())
        first, second = map(label, levels)
        if self.group is None and self.reference is None and coded_case(levels) != second:
            by_name = "" if as_list(self.variable) == [outcome.name] else " Give the column's name, not a formula."
            raise ValueError(
                f"{outcome.name!r} has the levels {first!r} and {second!r}. Say which is the case, with "
                f"group={first!r} or group={second!r}: the odds of one are the inverse of the other's.{by_name}"
            )

    def outcome(self, design: Design) -> tuple[str, Floats, None]:
        """Take the design's second level for the event."""
        if design.variables.shape[1] > 1 or design.variables.iloc[:, 0].nunique() != 2 or len(design.terms) > 1:
            raise ValueError(
                f"logistic needs an outcome of two levels, but {listing(design.variables)} has "
                f"{len(design.variables.drop_duplicates())}. Leave the samples of the other levels out, or merge them."
            )
        if design.pools is not None and len(np.unique(design.model.columns[-1].round(9))) > 2:
            raise ValueError("The outcome differs within subjects, so comparison='between' has none for them.")
        self._check_case_is_known(design.variables.iloc[:, 0])
        low, high = map(label, sorted(design.variables.iloc[:, 0].unique()))
        numbered = design.variables.iloc[:, 0].dtype != "category"
        words = f"{design.variables.columns[0]}: {high} vs {low}" if numbered else design.contrast
        return words, (design.model.columns[-1] > 0).astype(float), None


@dataclass(frozen=True)
class _WithTiesApart(Samples):
    """Has different times for the members of a stratum who all share one.

    A design within subjects leaves out those in which its variable is constant. But a twin who has the event in the
    year in which the other is censored does count. The times that are fitted are the real ones.
    """

    time: str
    subject: str

    def column(self, name: str) -> pd.Series:
        column = super().column(name)
        if name != self.time or not pd.api.types.is_numeric_dtype(column):
            return column
        times = column.astype(float).sort_index()
        strata = times.groupby(super().column(self.subject), observed=True)
        steps = strata.cumcount().where(strata.transform("nunique") == 1, 0)
        return (times + steps * times.std())[column.index].rename(name)


@dataclass(kw_only=True)
class Cox(_OutcomeModel):
    """To be removed."""

    name = "cox"
    citation = "Cox's regression of the time to the event on methylation"
    ratio = "hazard ratio"
    key_added: str = "cox"
    event: str

    def design_options(self) -> dict[str, Any]:
        return {"also": [self.event]}

    @cached_property
    def design(self) -> Design:
        """With the real times, and every stratum that has any."""
        design = super().design
        return replace(design, variables=self._real_times(design).to_frame())

    @property
    def samples(self) -> Samples:
        """Where the design looks up the times and the covariates."""
        if self.comparison == "within" and self.subject is not None and isinstance(self.variable, str):
            return _WithTiesApart(self.data, self.adata, self.variable, self.subject)
        return super().samples

    def _real_times(self, design: Design) -> pd.Series:
        time = design.variables.iloc[:, 0]
        if design.comparison != "within subjects":
            return time
        return super().samples.column(str(time.name)).iloc[design.rows].astype(float)

    def _events(self, design: Design) -> Floats:
        """Return 1 for each of the design's samples that had the event, and 0 for each that was censored."""
        written = blank_as_missing(self.samples.column(self.event)).astype(object).map(label, na_action="ignore")
        used = written.iloc[design.rows]
        coding = coded_events(used.unique())
        counts = listing(f"{value} ({count})" for value, count in used.value_counts().items())
        if coding is None:
            raise ValueError(
                f"event={self.event!r} has to be true or 1 for an event, and false or 0 for a censored sample, but "
                f"holds {counts}. Say which level is the event, as in "
                "obs['died'] = obs['status'].map({'Dead': 1, 'Alive': 0})."
            )
        event = used.map(coding).to_numpy(float)
        if event.sum() < 2:
            raise ValueError(f"cox needs at least two events, but in the usable samples {self.event!r} holds {counts}.")
        # A study in which everyone had the event is fine. One that lost all the others is not.
        dropped = written.drop(used.index)
        lost = dropped.index[~dropped.isin(list(coding))]
        if event.all() and len(lost):
            raise ValueError(
                f"No censored sample is left: all {len(used)} usable samples had the event, and the {len(lost)} "
                f"without one, such as {listing(lost[:3])}, were dropped. A censored sample needs the time of its last "
                f"follow-up in {design.variables.columns[0]!r}, 0 in {self.event!r}, and the covariates. If these "
                "samples were never followed up, leave them out first."
            )
        self._check_times_of_censored(written, int(np.sum(event == 0)), str(design.variables.columns[0]))
        return event

    def _check_times_of_censored(self, written: pd.Series, n_kept: int, time: str) -> None:
        """Raise if most censored samples lack a time or an event, while most of those with an event have both."""
        if not self.samples.has_column(time):
            return
        timed = blank_as_missing(self.samples.column(time)).notna()
        event = written.map(coded_events(written.dropna().unique()) or {})
        lost = ((event == 0) & ~timed) | (written.isna() & timed)
        if lost.sum() > n_kept and timed[event == 1].mean() > 0.5:
            raise ValueError(
                f"Only {n_kept} censored samples are left: {lost.sum()} without an event, such as "
                f"{listing(lost.index[lost][:3])}, were dropped, which would bias the hazard ratios. A censored sample "
                f"needs the time of its last follow-up in {time!r}, and 0 in {self.event!r}. If these samples were "
                "never followed up, leave them out first."
            )

    def outcome(self, design: Design) -> tuple[str, Floats, Floats]:
        """Read the events beside the times."""
        time, samples = design.variables.iloc[:, 0], self.samples
        if design.variables.shape[1] > 1 or time.dtype == "category" or (time < 0).any():
            raise ValueError(
                f"cox takes a column of times from 0 up, without group= or reference=, which "
                f"{listing(design.variables)}"
                " is not. The events go in event=."
            )
        event = self._events(design)
        time = self._real_times(design)
        if design.pools is not None:
            starts, owner = design.pools.bounds[:-1], run_ids(design.pools.bounds)
            own = np.c_[event, samples.column(str(time.name)).iloc[design.rows].to_numpy(float)]
            if (own != own[starts][owner]).any():
                raise ValueError("The outcome differs within subjects, so comparison='between' has none for them.")
            event = event[starts]
        return f"{self.event} over {time.name}", event, time.to_numpy(float)
