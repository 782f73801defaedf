"""The last step of a tool that tests a variable: complete the table, say what was found, and store it."""

from collections.abc import Mapping
from dataclasses import replace

from dmrkit._analysis.levels import Unit, describe_tests
from dmrkit._analysis.study import Study
from dmrkit._analysis.thresholds import FIXED, Origin, apply_threshold
from dmrkit._core.changes import beyond
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Params, as_params
from dmrkit._core.results import Result
from dmrkit._design.provenance import describe_inputs
from dmrkit._utils.log import logger
from dmrkit._utils.text import about_single_samples, compared, found_at_both_rates


def log_hits(tool: str, result: Result) -> None:
    """Print the line that says what a tool found."""
    params = result.params
    used = ""
    if "samples_used" in params:
        used = f" ({len(params['samples_used']):,} samples{compared(params['comparison'])})"
    if beyond(params):
        used += f", {beyond(params)}"
    unit = "regions" if result.has_regions else "probes"
    found = found_at_both_rates(result.tests, unit, params["correction"])
    logger.info("%s: %s%s: %s.", tool, params["contrast"], used, found)
    if "single_samples" in params:
        logger.warning("%s", about_single_samples(params["single_samples"]))


def store_tests(
    study: Study,
    result: Result,
    output: Output,
    options: Mapping[str, object],
    *,
    unit: Unit | None = "m",
    signed: bool = False,
    origin: Origin = FIXED,
) -> Data | None:
    """Add each group's methylation to a result, and effects and intervals if it has none. Then store it.

    Parameters
    ----------
    study, result, output
        What was tested, what was found, and where that goes.
    options
        The tool's own arguments. What ``result.params`` says it decided from them takes their place.
    unit
        What ``estimate`` is a change in. None leaves the table as it is.
    signed
        Whether ``statistic`` has the sign of ``estimate``, as a t has.
    origin
        How the rows came about, for ``min_delta``.
    """
    source = study.source
    params: Params = study.params | as_params(options) | result.params
    if result.has_regions:
        params |= source.places_params
    result = replace(result, params=params)
    if output.needs_only_tests and not study.min_delta:
        return output.store(result, {})

    if unit is not None:
        describe_tests(study, result, unit, signed=signed)
    if study.min_delta and "threshold_test" not in params:
        # This comes after the intervals, which agree with the test of any change.
        apply_threshold(study, result, origin)
    params["n_clipped"] = int(study.values.clipped.sum())
    if params["n_clipped"]:
        logger.debug("Clipped %d beta values to [0.001, 0.999].", params["n_clipped"])
    result.details["inputs"] = describe_inputs(source.data, source.adata, params, result.probes)
    if not output.is_withheld:
        log_hits(source.tool, result)
    return output.store(result, {})
