"""The paragraph that says what was done."""

from collections.abc import Iterable

import numpy as np

from dmrkit._analysis import registry
from dmrkit._core.changes import beyond
from dmrkit._core.params import Params, as_params
from dmrkit._core.results import Result
from dmrkit._utils.text import about_single_samples

_COVARIATES = {"sva": "surrogate variables", "cell_fractions": "cell fractions", "control_pcs": "control components"}
_NULLS = {
    "permutations": "{n_arrangements:,} permutations of the samples (seed {rng})",
    "calibrated tails": "calibrated tails",
    "calibrated": "the cohorts' calibrated tails",
    "autocorrelation": "the fitted autocorrelation",
    "reads": "Cochran-Mantel-Haenszel tests of the reads, with variances inflated as neighbouring windows showed",
    "published": "the method as published",
    "as given": "the cohorts' standard errors",
}
_RANDOM_TESTS = {
    "moderated": "normal tails, averaged over the variances between cohorts that all probes show",
    "adhoc": "the modified test of Hartung and Knapp",
    "z": "normal tails at the estimated variance between cohorts",
}


def _method(params: Params) -> str:
    if "tile_size" in params:
        return f"dmrkit's scan for blocks, on the reads of the open sea in tiles of {params['tile_size']:,} bases"
    known = registry.tools()[params["tool"]]
    values = {name: params.get(name) for name in [*known.settings, "layer"]}
    settings = [f"{name} = {value!s}" for name, value in values.items() if np.isscalar(value) and value is not False]
    return f"{known.citation} with {', '.join(settings)}" if settings else known.citation


def _design(params: Params) -> str:
    adjusted = (
        f", adjusted for {', '.join(_COVARIATES.get(name, name) for name in params['covariates'])}"
        if len(params.get("covariates", ()))
        else ""
    )
    compared = f", comparing {params['comparison']} ({params['subject']})" if params.get("subject") else ""
    return f"We tested {params['contrast']}{adjusted}{compared}." + "".join(
        f" {one}." for one in params.get("coded", ())
    )


def _surrogates(params: Params) -> list[str]:
    sentences = [f"Hidden confounders were estimated by {_method(params)}, using {params['method']}."]
    technical = [*params.get("batch", ()), *["the components of control probes"] * (params.get("controls") is not None)]
    if technical:
        sentences.append(f"They include, as technical, {' and '.join(technical)}.")
    return sentences


def _source_of_p_values(result: Result) -> str:
    params = result.params
    if params.get("model") == "random" and "test" in params:
        return _RANDOM_TESTS[params["test"]]
    null = params.get("null", "permutations" if "n_arrangements" in params else params["inference"])
    null = "calibrated tails" if (params["tool"], null) == ("eqtm", "calibrated") else null
    # Only p-values from a null that all tests share can be extrapolated.
    pooled = null == "permutations" and "extrapolated" in result.tests
    return _NULLS[null].format_map(params) + (", pooled over all tests" if pooled else "")


def _error_rates(result: Result) -> list[str]:
    """Say what the error rates allow for, beyond the number of tests."""
    if beyond(result.params):
        return []
    sentences = []
    if (share := result.details.get("null_share", 1)) < 1:
        sentences.append(f"That rate allows for an estimated {100 * share:.3g}% of true nulls (Storey et al. 2004).")
    if "hypothesis_weight" in result.tests or result.params.get("hypothesis_weights"):
        sentences.append("Probes were weighted by the SD of their betas across all samples.")
    return sentences


def _extrapolation(result: Result, alpha: float) -> list[str]:
    """Say how many p-values lie beyond what the permutations can show."""
    tests = result.tests
    if "extrapolated" not in tests or not (beyond := tests["extrapolated"].isin([True])).any():
        return []
    hits = tests["padj"] < alpha
    among = f" ({(beyond & hits).sum():,} of the {hits.sum():,} hits)" if hits.sum() > 1 else ""
    which = "One test" if beyond.sum() == 1 else f"{beyond.sum():,} tests"
    return [
        f"{which}{among} lay beyond the ten largest permuted statistics. There, p-values were extrapolated from a "
        "normal tail that was widened to fit the permutations."
    ]


def paragraph(steps: Iterable[Result], alpha: float) -> list[str]:
    """Describe stored results in order, and their design wherever it changes."""
    sentences, design = [], ""
    for result in steps:
        params = result.params
        if params["tool"] == "sva":
            sentences += _surrogates(as_params({**params, "n_sv": result.details["n_sv"]}))
            continue
        if params["tool"] not in registry.tools():
            sentences.append("The tests of single probes were given as summary statistics.")
            continue
        if params.get("variable") is not None and design != (design := _design(params)):
            sentences.append(design)
        rate = "false discovery rate" if params["correction"] == "fdr_bh" else "family-wise error rate"
        sentences.append(
            f"We used {_method(params)}; p-values came from {_source_of_p_values(result)}, and hits were called at "
            f"a {rate} of {100 * alpha:g}%."
        )
        if beyond(params):
            by = "limma's treat" if params["threshold_test"] == "treat" else "the standard error of each change"
            sentences.append(f"These p-values are for {beyond(params)}, which was tested with {by}.")
        if params.get("n_comparisons", 1) > 1:
            sentences.append(f"The rate holds over all {params['n_comparisons']} comparisons of the groups.")
        if "single_samples" in params:
            sentences.append(about_single_samples(params["single_samples"]))
        sentences += _error_rates(result)
        sentences += _extrapolation(result, alpha)
    return sentences
