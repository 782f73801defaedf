"""The paragraph that says what was done."""

from collections.abc import Iterable, Mapping

from dmrkit._analysis import registry
from dmrkit._core.changes import beyond
from dmrkit._core.params import Params, as_params
from dmrkit._core.results import Result
from dmrkit._utils.text import about_single_samples
from dmrkit.pl._report.wording import adjustment, and_list, method_with_settings, question_in_words

_NULLS = {
    "permutations": "{n_arrangements:,} permutations of the samples (seed {rng})",
    "calibrated tails": "calibrated tails",
    "calibrated": "the cohorts' calibrated tails",
    "autocorrelation": "the fitted autocorrelation",
    "reads": "Cochran-Mantel-Haenszel tests of the reads, with variances inflated as neighbouring windows showed",
    "published": "the method as published",
    "as given": "the cohorts' standard errors",
}
_TIED = {"remove": "removed", "keep": "kept as biology"}
_RANDOM_TESTS = {
    "moderated": "normal tails, averaged over the variances between cohorts that all probes show",
    "adhoc": "the modified test of Hartung and Knapp",
    "z": "normal tails at the estimated variance between cohorts",
}


def _design(params: Params) -> str:
    return f"We tested {question_in_words(params)}{adjustment(params)}." + "".join(
        f" {one}." for one in params.get("coded", ())
    )


def _surrogates(params: Params) -> list[str]:
    count = "One surrogate variable was" if params["n_sv"] == 1 else f"{params['n_sv']} surrogate variables were"
    sentences = [f"{count} estimated by {method_with_settings(params)}, using {params['method']}."]
    if tied := params.get("tied"):
        sentences.append(f"Hidden variation that is tied to the tested variable was {_TIED[tied]}.")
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


def _inference(result: Result, alpha: float) -> list[str]:
    """Return clauses on a result's p-values. Other results often have the same."""
    params = result.params
    rate = "false discovery rate" if params["correction"] == "fdr_bh" else "family-wise error rate"
    clauses = [f"hits were called at a {rate} of {100 * alpha:g}%"]
    if result.tool in registry.tools():
        clauses.insert(0, f"p-values came from {_source_of_p_values(result)}")
    if beyond(params):
        by = "limma's treat" if params["threshold_test"] == "treat" else "the standard error of each change"
        clauses.append(f"the p-values are for {beyond(params)}, which was tested with {by}")
    elif "hypothesis_weight" in result.tests or params.get("hypothesis_weights"):
        clauses.append("probes were weighted by the standard deviation of their betas across all samples")
    if params.get("n_comparisons", 1) > 1:
        clauses.append(f"the error rate holds over all {params['n_comparisons']} comparisons of the groups")
    return clauses


def _shared_inference(results: Mapping[str, Result], alpha: float) -> list[str]:
    """Say each clause once, and for which results it holds unless that is all."""
    holders: dict[str, list[str]] = {}
    for name, result in results.items():
        for clause in _inference(result, alpha):
            holders.setdefault(clause, []).append(name)
    return [
        f"{clause[0].upper()}{clause[1:]}." if len(names) == len(results) else f"For {and_list(names)}, {clause}."
        for clause, names in holders.items()
    ]


def _estimates(results: Mapping[str, Result], alpha: float) -> list[str]:
    """Say what share of true nulls was allowed for, and how many p-values lie beyond what permutations can show."""
    shares, extrapolated = [], []
    for name, result in results.items():
        which = f" for {name}" * (len(results) > 1)
        if (share := result.details.get("null_share", 1)) < 1 and not beyond(result.params):
            shares.append(f"{100 * share:.3g}%{which}")
        tests = result.tests
        if "extrapolated" in tests and (far := tests["extrapolated"].isin([True])).any():
            n_hits = (far & (tests["padj"] < alpha)).sum()
            extrapolated.append(
                f"{far.sum():,} {'test' if far.sum() == 1 else 'tests'} ({n_hits:,} significant){which}"
            )
    sentences = []
    if shares:
        sentences.append(
            f"Error rates allow for the share of true nulls (Storey et al. 2004), estimated at {and_list(shares)}."
        )
    if extrapolated:
        sentences.append(
            "Beyond the ten largest permuted statistics, p-values were extrapolated from a normal tail that was "
            f"widened to fit the permutations. That applied to {and_list(extrapolated)}."
        )
    return sentences


def _task(result: Result, unit: str) -> str:
    if not result.has_regions:
        return f"Single {unit}s were tested by"
    if "discovery" in result.params:
        return "The hits of a discovery study were tested for replication by"
    return "Regions were tested by" if "region" in result.params else "Regions were sought by"


def paragraph(surrogates: Iterable[Result], results: Mapping[str, Result], alpha: float, unit: str) -> list[str]:
    """Describe the designs, then the methods, and then their p-values."""
    sentences = [
        sentence
        for result in surrogates
        for sentence in _surrogates(as_params({**result.params, "n_sv": result.details["n_sv"]}))
    ]
    computed = {key: result for key, result in results.items() if result.tool in registry.tools()}
    if len(computed) < len(results):
        sentences.append("The tests of single probes were given as summary statistics.")
    for result in computed.values():
        if result.params.get("variable") is not None:
            sentences.append(_design(result.params))
        elif cohorts := list(result.params.get("cohorts", ())):
            sentences.append(f"We combined {len(cohorts)} cohorts' tests of {question_in_words(result.params)}.")
        sentences.append(f"{_task(result, unit)} {method_with_settings(result.params)}.")
    sentences += [about_single_samples(result.params.get("single_samples", ())) for result in computed.values()]
    sentences += [*_shared_inference(results, alpha), *_estimates(computed, alpha)]
    return list(dict.fromkeys(filter(None, sentences)))
