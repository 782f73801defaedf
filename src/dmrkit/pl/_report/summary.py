"""What the page says first: what was compared, what was found, and what should worry the reader."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.changes import beyond
from dmrkit._core.container import Data, Samples
from dmrkit._core.hits import tested_probes
from dmrkit._core.results import Result
from dmrkit._genome.links import split_lists
from dmrkit._utils.text import about_single_samples, hits_by_rate, listing, rate_of
from dmrkit.pl._groups import groups_to_show, variables_of
from dmrkit.pl._report import tables, variances
from dmrkit.pl._report.crude import Comparison
from dmrkit.pl._report.loci import Loci, question_of
from dmrkit.pl._report.wording import adjustment, and_list, method_name, question_in_words, unit_of
from dmrkit.pp._checks.findings import KEY

_INFLATED, _REDUCED, _N_NAMED = 1.2, 1.5, 6
_CRUDE = "Hits without surrogate variables"


def _counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def title(results: Mapping[str, Result]) -> str:
    """Name the page after what was tested."""
    first, *others = list(dict.fromkeys(str(result.params["contrast"]) for result in results.values())) or [
        "Quality control"
    ]
    return first + f", and {_counted(len(others), 'other comparison')}" * bool(others)


def _tested(result: Result) -> str:
    params = result.params
    return ", for ".join(filter(None, [question_in_words(params), beyond(params)])) + adjustment(params)


def _extent(adata: AnnData, result: Result, chromosomes: list[str]) -> str:
    """Say where a result's tests were made."""
    if "discovery" in result.params:
        return f"{_counted(int(result.details['n_tests']), 'hit')} of a discovery study"
    if "region" in result.params:
        return _counted(int(result.details["n_tests"]), "given region")
    named = [f"chromosome {name}" if len(name) <= 2 else name for name in chromosomes]
    n_tested = int(tested_probes(result).sum())
    return _counted(n_tested, unit_of(adata)) + f" on {and_list(named)}" * (0 < len(named) <= _N_NAMED)


def compared(data: Data, adata: AnnData, results: Mapping[str, Result], chromosomes: list[str]) -> str:
    """Say what was tested, in how many samples."""
    first = next(iter(results.values()))
    params = first.params
    questions = list(dict.fromkeys(map(_tested, results.values())))
    tested = "; ".join(questions[:_N_NAMED]) + f"; and {len(questions) - _N_NAMED} more" * (len(questions) > _N_NAMED)
    size = _extent(adata, first, chromosomes)
    if "cohorts" in params:
        cohorts = f"{_counted(len(params['cohorts']), 'cohort')}: {listing(params['cohorts'])}"
        return f"A meta-analysis tested {tested}, at {size} in {cohorts}."
    if not adata.n_obs:
        return f"The data are summary statistics of {size}."
    groups, _ = groups_to_show(data, adata, params)
    sizes = groups.value_counts(sort=False)
    # The plots cut a measurement into ranges, which the test does not.
    are_groups = 1 < len(sizes) <= _N_NAMED and (variables_of(data, adata, params, None).dtypes == "category").all()
    parts = f" ({'; '.join(f'{level}: {n:,}' for level, n in sizes.items())})" * bool(are_groups)
    samples = _counted(len(params.get("samples_used", groups)), "sample")
    if subject := params.get("subject"):
        parts += f" of {_counted(Samples(data, adata).column(subject)[groups.index].nunique(), 'subject')}"
    if questions[1:]:
        return f"We tested {tested}. The first test was at {size} in {samples}{parts}."
    return f"We tested {tested}, at {size} in {samples}{parts}."


def found(loci: Loci, alpha: float) -> str:
    """Say how many loci there are, and where the strongest lie."""
    if not loci.are_hits:
        return (
            f"Nothing was found: no test has an adjusted p-value below {alpha:g}. That does not show that there is no "
            "difference, since small ones need many samples."
        )
    table = loci.table
    sentences = [
        f"Found: {loci.n_loci:,} {'locus' if loci.n_loci == 1 else 'loci'} with an adjusted p-value below {alpha:g}."
    ]
    n_kinds = len(set(loci.kinds))
    if n_kinds > 1:
        sentences.append("A place counts once for each comparison, kind of effect or scale that has a hit there.")
    if n_kinds < len(loci.kinds) and len(table) == loci.n_loci:
        n_shared = table["found_by"].str.contains(";").sum()
        sentences.append(f"More than one result has a hit at {n_shared:,} of them.")
    if len(genes := split_lists(table["genes"][:100]).drop_duplicates("row")["item"].unique()[:_N_NAMED]):
        sentences.append(f"The strongest with a gene are at {and_list(list(genes))}.")
    return " ".join(sentences)


def by_method(results: Mapping[str, Result], crude: Mapping[str, Comparison], alpha: float) -> tables.Table:
    """Return a row for each result, with its hits at both error rates."""
    rows = []
    for key, result in results.items():
        params = result.params
        hits = hits_by_rate(result.tests, params["correction"], alpha)
        row: dict[str, Any] = {"Result": key, "Method": method_name(params), "Comparison": question_of(result)}
        row |= {"Tests": int(result.details["n_tests"])}
        row |= {f"Hits at {100 * alpha:g}% {rate}": hits.get(rate) for rate in map(rate_of, ("bonferroni", "fdr_bh"))}
        row |= {"Adjusted p is": rate_of(params["correction"]), "P-values": params["inference"]}
        row |= {_CRUDE: crude[key].n_hits if key in crude else None}
        rows.append(row | {"Inflation": np.nan if params.get("min_delta") else result.details.get("inflation", np.nan)})
    table = pd.DataFrame(rows)
    table = table.astype({name: "Int64" for name in table if name.startswith("Hits")}).dropna(axis=1, how="all")
    return tables.as_table(table.drop(columns=["Comparison"] * (table["Comparison"].nunique() == 1)))


def doubtful_samples(adata: AnnData, results: Mapping[str, Result], outliers: pd.Series) -> list[str]:
    """Return a sentence for each kind of doubt about samples, with their names."""
    sentences = []
    if KEY in adata.uns:
        findings, metrics = adata.uns[KEY]["findings"].astype("str"), adata.uns[KEY]["metrics"]
        kept = findings["sample"].isin(adata.obs_names)
        for (is_kept, outcome, check), own in findings.groupby([kept, "outcome", "check"], sort=False):
            names = own["sample"]
            if "name" in metrics:
                given = names.map(metrics["name"]).astype("str").fillna(names)
                names = names.where(given == names, given + " (" + names + ")")
            fate = f"still in the {'analysis' if results else 'study'}" if is_kept else "left out"
            detail = f": {own['detail'].iloc[0]}" if len(own) == 1 else ""
            sentences.append(f"{outcome.capitalize()}, and {fate}: {listing(names)} ({check}{detail}).")
    if len(outliers):
        ratio = f"{'up to ' * (len(outliers) > 1)}{outliers.iloc[0]:.1f}"
        sentences.append(
            f"Outlying in the principal components: {listing(outliers.index)}, {ratio} times as far from the nearest "
            "samples as is typical. That can be a poor sample, or one that truly differs."
        )
    sentences += [variances.warning(result.params) for result in results.values()]
    return list(dict.fromkeys(filter(None, sentences)))


def doubtful_tests(
    adata: AnnData, results: Mapping[str, Result], crude: Mapping[str, Comparison], loci: Loci
) -> list[str]:
    """Return a sentence for each reason to read the hits with care."""
    sentences = [about_single_samples(result.params.get("single_samples", ())) for result in results.values()]
    sentences += [f"{key}: {one.warning}" for key, one in crude.items() if one.warning]
    if sizes := {one.details.get("inputs", {}).get("n_probes", adata.n_vars) for one in results.values()} - {
        adata.n_vars
    }:
        sentences.append(
            f"The tests were made on {max(sizes):,} probes, and the study has since been cut to {adata.n_vars:,}. The "
            "loci are those that still have probes, while the numbers of tests and of regions are those of the whole."
        )
    inflations = {
        key: one.details.get("inflation", 1) for key, one in results.items() if not one.params.get("min_delta")
    }
    if inflated := {key: value for key, value in inflations.items() if value > _INFLATED}:
        key = max(inflated, key=inflated.__getitem__)
        sentences.append(
            f"The median test of {key} is {inflated[key]:.3g} times as large as chance would give (genomic inflation). "
            "That is expected if much of the genome truly differs, as between tissues. Otherwise it points to a batch "
            "or a confounder."
        )
    if (reduction := max(result.params.get("reduction", 1) for result in results.values())) > _REDUCED:
        sentences.append(
            f"The samples' variances are so unequal that the strongest statistics were divided by {reduction:.1f}, "
            "which costs hits. One poor sample can cause that, so if any is in doubt, test again without it."
        )
    if n_clumped := int(loci.table["clumped"].sum()):
        sentences.append(
            f"At {n_clumped:,} of the loci, the betas of a CpG fall in two or three clumps, as a nearby SNP makes "
            "them, and as the subtypes of a tumour can too. The table marks these."
        )
    return list(dict.fromkeys(filter(None, sentences)))
