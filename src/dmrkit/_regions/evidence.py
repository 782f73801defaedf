"""The tests of single probes that ``combp`` and ``dmrcate`` smooth: made from samples, or read from summary statistics.

The two kinds answer the same questions, so a method need not know which one it has.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np

from dmrkit._analysis.arguments import Procedure, Question
from dmrkit._analysis.finish import log_hits, store_tests
from dmrkit._analysis.probes import Probes, single_tests, usable
from dmrkit._analysis.study import Study, prepare
from dmrkit._analysis.thresholds import Origin
from dmrkit._core.changes import beyond
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Params, as_params
from dmrkit._core.results import Result, check_key
from dmrkit._core.source import Source
from dmrkit._core.tables import PValues, log_p_of
from dmrkit._inference import tails
from dmrkit._inference.tails import Correction
from dmrkit._kernels import status
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.spans import Spans
from dmrkit._regions.smoothing import Smoother, autocorrelation_p_values, permuted_p_values
from dmrkit._utils.text import listing
from dmrkit.io._summaries import tests_key


@dataclass(frozen=True)
class FromSamples:
    """Tests of a study's own values, whose samples can be permuted."""

    study: Study
    probes: Probes

    @property
    def error_rate(self) -> Correction:
        """What ``padj`` is."""
        return self.study.error_rate

    def calibrated_p_values(self, smoother: Smoother, spans: Spans) -> PValues:
        """Judge regions by permutations."""
        return permuted_p_values(self.study, self.probes, smoother, spans)

    def store(self, result: Result, output: Output, options: Mapping[str, object]) -> Data | None:
        """Add each group's methylation to a result, and store it."""
        return store_tests(self.study, result, output, options, origin=Origin(searched=True))


@dataclass(frozen=True)
class FromSummaries:
    """The tests that summary statistics hold, in ``varm["ewas"]`` or ``varm["meta"]``."""

    source: Source
    probes: Probes
    error_rate: Correction
    params: Params
    """The shared arguments, and what was decided from them."""

    def calibrated_p_values(self, smoother: Smoother, spans: Spans) -> PValues:
        """Judge regions by the autocorrelation of the p-values."""
        return autocorrelation_p_values(self.source.places, self.probes, smoother, spans, self.error_rate)

    def store(self, result: Result, output: Output, options: Mapping[str, object]) -> Data | None:
        """Say what was found, and store it."""
        result = replace(result, params=self.params | as_params(options) | result.params)
        log_hits(self.source.tool, result)
        return output.store(result, {})


type Evidence = FromSamples | FromSummaries


def _refuse_arguments_for_samples(source: Source, question: Question, procedure: Procedure) -> None:
    arguments = {**asdict(question), "n_perms": procedure.n_perms, "layer": source.layer, "scale": source.scale}
    given = [name for name, value in arguments.items() if value is not None and np.asarray(value).size]
    if given:
        raise ValueError(f"These are summary statistics without samples, so {listing(given)} cannot apply.")


def _stored_probes(source: Source, summaries: Result) -> Probes:
    """Return the stored tests of the probes that have coordinates and a p-value."""
    table = summaries.probes.iloc[source.places.columns]
    state = np.where(table["neg_log10_p"].notna(), status.OK, status.NO_STATISTIC).astype(np.int8)
    table = table.iloc[usable(source.tool, state)]

    def column(name: str) -> Floats:
        return table[name].to_numpy(np.float64, copy=True)

    log_p = log_p_of(table)
    # A table may have p-values alone. Only the size of t is used, and they give that.
    t = column("statistic")
    t = np.where(np.isnan(t), tails.normal_deviate(log_p), t)
    return Probes(state, column("estimate"), column("delta_beta"), t, log_p)


def _from_summaries(source: Source, output: Output, question: Question, procedure: Procedure) -> FromSummaries:
    procedure.refuse_permutations_if_published(source.tool)
    _refuse_arguments_for_samples(source, question, procedure)
    key = tests_key(source.adata)
    check_key(output.key_added, reserved=key)
    summaries = Result.read(source.adata, key)
    if summaries.params.get("min_delta"):
        raise ValueError(
            f"The p-values of {key!r} are for {beyond(summaries.params)}, and {source.tool} needs those of any change. "
            "Make them without min_delta=."
        )

    error_rate = procedure.correction or "bonferroni"
    params = source.params | source.places_params | as_params(asdict(question)) | procedure.params
    params["contrast"] = summaries.params["contrast"]
    params["correction"] = error_rate
    params["null"] = "autocorrelation" if procedure.calibrated else "published"
    params["rng"] = None
    return FromSummaries(source, _stored_probes(source, summaries), error_rate, params)


def gather_evidence(
    source: Source,
    output: Output,
    question: Question,
    procedure: Procedure,
    *,
    moderated: bool,
    min_delta: float | None,
) -> Evidence:
    """Test each probe, by least squares or by the ``moderated`` t. If there are no samples, look the tests up."""
    if not source.adata.n_obs:
        if min_delta:
            raise ValueError(
                "These are summary statistics, and min_delta= needs the samples for the error of a region's change. "
                "Drop it, and filter the hits with get.regions(..., min_delta=)."
            )
        return _from_summaries(source, output, question, procedure)
    study = prepare(source, question, procedure, min_delta=min_delta)
    return FromSamples(study, single_tests(study, moderated=moderated))
