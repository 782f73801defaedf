"""Cox's regression of the time to an event on methylation."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import Study, prepare
from dmrkit._core.container import Data, Samples
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._design.design import Design, Level
from dmrkit._design.terms import Names
from dmrkit._design.variables import blank_as_missing
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.runs import run_ids
from dmrkit._regions.given import GivenLike
from dmrkit._utils.checks import check_choice
from dmrkit._utils.seeds import Seed
from dmrkit._utils.text import label, listing
from dmrkit.tl._epidemiology.coding import coded_events
from dmrkit.tl._epidemiology.outcomes import (
    DIFFERS_WITHIN_SUBJECTS,
    UNITS,
    Outcome,
    regress_outcome,
    require_independent_or_matched_if_published,
)


@dataclass(frozen=True)
class _WithTiesApart(Samples):
    """The samples, with different times for the members of a stratum who all share one.

    A design within subjects leaves out those in which its variable is constant. But a twin who has the event in the
    year in which the other is censored does count. The times that are fitted are the real ones.
    """

    time: str
    subject: str

    def column(self, name: str) -> pd.Series:
        """Return an ``obs`` column."""
        column = super().column(name)
        if name != self.time or not pd.api.types.is_numeric_dtype(column):
            return column
        times = column.astype(float).sort_index()
        strata = times.groupby(super().column(self.subject), observed=True)
        all_tied = strata.transform("nunique") == 1
        steps = strata.cumcount().where(all_tied, 0)
        return (times + steps * times.std())[column.index].rename(name)


def _samples_for_design(source: Source, question: Question) -> Samples:
    """Return where the design looks up the times and the covariates, so that it keeps every stratum."""
    if question.comparison == "within" and question.subject is not None and isinstance(question.variable, str):
        return _WithTiesApart(source.data, source.adata, question.variable, question.subject)
    return source.samples


def _times(samples: Samples, design: Design) -> pd.Series:
    """Return the real time of each of the model's samples."""
    time = design.variables.iloc[:, 0]
    if design.variables.shape[1] > 1 or time.dtype == "category" or (time < 0).any():
        raise ValueError(
            f"cox takes a column of times from 0 up, which {listing(design.variables)} is not. The events go in event=."
        )
    if design.comparison == "within subjects":
        return samples.column(str(time.name)).iloc[design.rows].astype(float)
    return time


def _check_times_of_censored(samples: Samples, written: pd.Series, time: str, n_censored: int) -> None:
    """Raise if most censored samples lack a time or an event, while most of those with an event have both."""
    if not samples.has_column(time):
        return
    timed = blank_as_missing(samples.column(time)).notna()
    event = written.map(coded_events(written.dropna().unique()) or {})
    lost = ((event == 0) & ~timed) | (written.isna() & timed)
    if lost.sum() > n_censored and timed[event == 1].mean() > 0.5:
        raise ValueError(
            f"Only {n_censored} censored samples are left: {lost.sum()} without an event, such as "
            f"{listing(lost.index[lost][:3])}, were dropped, which would bias the hazard ratios. A censored sample "
            f"needs the time of its last follow-up in {time!r}, and 0 in {written.name!r}. If these samples were "
            "never followed up, leave them out first."
        )


def _events(samples: Samples, design: Design, name: str) -> Floats:
    """Return 1 for each of the design's samples that had the event, and 0 for each that was censored."""
    written = blank_as_missing(samples.column(name)).astype(object).map(label, na_action="ignore").rename(name)
    used = written.iloc[design.rows]
    coding = coded_events(used.unique())
    counts = listing(f"{value} ({count})" for value, count in used.value_counts().items())
    if coding is None:
        raise ValueError(
            f"event={name!r} has to be true or 1 for an event, and false or 0 for a censored sample, but "
            f"holds {counts}. Say which level is the event, as in "
            "obs['died'] = obs['status'].map({'Dead': 1, 'Alive': 0})."
        )
    event = used.map(coding).to_numpy(float)
    if event.sum() < 2:
        raise ValueError(f"cox needs at least two events, but in the usable samples {name!r} holds {counts}.")

    # A study in which everyone had the event is fine. One that lost all the others is not.
    time = str(design.variables.columns[0])
    dropped = written.drop(used.index)
    lost = dropped.index[~dropped.isin(list(coding))]
    if event.all() and len(lost):
        raise ValueError(
            f"No censored sample is left: all {len(used)} usable samples had the event, and the {len(lost)} "
            f"without one, such as {listing(lost[:3])}, were dropped. A censored sample needs the time of its last "
            f"follow-up in {time!r}, 0 in {name!r}, and the covariates. If these "
            "samples were never followed up, leave them out first."
        )
    _check_times_of_censored(samples, written, time, n_censored=int(np.sum(event == 0)))
    return event


def _outcome(study: Study, event_name: str) -> Outcome:
    """Return the time of each of the model's samples, and whether it ended with the event."""
    design = study.design
    samples = study.source.samples
    time = _times(samples, design)
    event = _events(samples, design, event_name)
    if design.pools is not None:
        # Between subjects, the model has one sample for each, and all of a subject's have to agree.
        first_samples = design.pools.bounds[:-1]
        subject = run_ids(design.pools.bounds)
        sample_times = samples.column(str(time.name)).iloc[design.rows].to_numpy(float)
        outcomes = np.c_[event, sample_times]
        if (outcomes != outcomes[first_samples][subject]).any():
            raise ValueError(DIFFERS_WITHIN_SUBJECTS)
        event = event[first_samples]
    return Outcome(f"{event_name} over {time.name}", "hazard ratio", event, time.to_numpy(float))


@tool("model", "Cox's regression of the time to the event on methylation")
def cox(
    data: Data,
    variable: Names,
    *,
    region: GivenLike | None = None,
    covariates: Names = (),
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    correction: Correction = "fdr_bh",
    per: Literal["sd", "m", "percent"] = "sd",
    event: str,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "cox",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Regress the time to an event on each CpG, or on the mean of given regions, by Cox's proportional hazards.

    Estimates are those of R's ``coxph``, with Efron's method for ties. With ``comparison="within"``, each ``subject``,
    such as a pair of twins, is a stratum. With ``inference="published"``, p-values are Wald's.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column of the time to the event, or to the end of follow-up.
    region
        Regions, given as for :func:`region_mean`, whose mean is the predictor. By default each probe is.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    subject
        The ``obs`` column that marks paired or repeated samples.
    comparison
        ``"within"`` makes each subject a stratum, and ``"between"`` uses the means of subjects, whose samples have to
        share one outcome. By default all samples are used, with standard errors clustered by subject.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for Wald's, which need
        independent samples or a comparison within or between subjects.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``.
    per
        The change that a ratio is for: one ``"sd"`` of the M-values, one unit of ``"m"``, or one ``"percent"``
        point of beta.
    event
        The ``obs`` column that is 1, true or yes for an event, and 0, false or no for a sample that was censored.
    n_perms
        The number of permutations; by default 999. All tests contribute to the null distribution, so large studies
        need fewer, down to 199 from 20,000 tests on. ``inference="published"`` does not permute.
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
    A copy if ``copy=True``, otherwise None. Writes a result like that of :func:`ewas` or, with ``region``, of
    :func:`region_mean`. ``estimate`` is the log of the ratio, ``se`` the standard error that agrees with the
    p-value, and ``se_wald`` Wald's. Where methylation separates the outcomes perfectly, the estimate is missing
    and ``status`` is ``"not converged"``. ``hazard_ratio`` has its confidence interval in ``hazard_ratio_low`` and
    ``hazard_ratio_high``.

    Examples
    --------
    >>> adata = dk.datasets.simulate(100, 600, n_regions=3, effect=3, large_region=False)
    >>> adata.obs["relapse"] = adata.obs["group"] == "case"  # the three regions lose methylation in cases
    >>> adata.obs["months"] = adata.obs["age"] / 2  # made-up follow-up times
    >>> dk.tl.cox(adata, "months", event="relapse", covariates=["sex"], region=adata.uns["truth"])
    >>> dk.get.regions(adata, "cox").sort_index()["hazard_ratio"].round(1).tolist()
    [0.4, 0.5, 0.3]
    """
    check_choice("per", per, UNITS)
    source = Source("cox", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, subject=subject, comparison=comparison)
    procedure = Procedure(inference, correction, n_perms, rng)
    samples = _samples_for_design(source, question)
    study = prepare(source, question, procedure, needs_coordinates=False, also=[event], samples=samples)
    require_independent_or_matched_if_published(study)

    study, result = regress_outcome(study, _outcome(study, event), region, per)
    return store_tests(study, result, output, {"per": per, "event": event}, unit="other", signed=True)
