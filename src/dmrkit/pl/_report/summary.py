"""What the page says first: what was compared, what was found, and what should worry the reader."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.changes import beyond
from dmrkit._core.container import Data
from dmrkit._core.depth import is_sequenced
from dmrkit._core.results import Result
from dmrkit._genome.links import split_lists
from dmrkit._utils.text import about_single_samples, hits_by_rate, listing, rate_of
from dmrkit.pl._groups import groups_to_show
from dmrkit.pl._report import tables, variances
from dmrkit.pl._report.crude import Comparison
from dmrkit.pl._report.loci import Loci, question_of
from dmrkit.pl._report.wording import adjustment, and_list, method_name, question_in_words
from dmrkit.pp._checks.findings import KEY

_INFLATED, _N_NAMED = 1.2, 6
_CRUDE = "Hits without surrogate variables"


def _counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def compared(data: Data, adata: AnnData, results: Mapping[str, Result]) -> str:
    """Say what was tested, in how many samples."""
    params = next(iter(results.values())).params
    questions = list(dict.fromkeys(map(question_of, results.values())))
    tested = "; ".join(questions[:_N_NAMED]) + f"; and {len(questions) - _N_NAMED} more" * (len(questions) > _N_NAMED)
    size = _counted(adata.n_vars, "site" if is_sequenced(adata) else "probe")
    if "cohorts" in params:
        cohorts = f"{_counted(len(params['cohorts']), 'cohort')}: {listing(params['cohorts'])}"
        return f"A meta-analysis of {tested}, at {size} in {cohorts}."
    if not adata.n_obs:
        return f"Summary statistics of {size}: {tested}."
    groups, _ = groups_to_show(data, adata, params)
    sizes = groups.value_counts(sort=False)
    parts = f" ({'; '.join(f'{level}: {n:,}' for level, n in sizes.items())})" * (1 < len(sizes) <= _N_NAMED)
    samples = _counted(len(params.get("samples_used", groups)), "sample")
    tested = tested if questions[1:] else ", for ".join(filter(None, [question_in_words(params), beyond(params)]))
    return f"We tested {tested}{adjustment(params)}, at {size} in {samples}{parts}."


def found(loci: Loci, n_results: int, alpha: float) -> str:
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
    if n_results > 1 and len(table) == loci.n_loci:
        sentences.append(f"More than one method agrees on {table['found_by'].str.contains(';').sum():,}.")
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
            verb = "failed" if outcome == "failed" else "was flagged by" if len(own) == 1 else "were flagged by"
            fate = ("Still in the analysis" if results else "Still in the study") if is_kept else "Left out"
            detail = f": {own['detail'].iloc[0]}" if len(own) == 1 else ""
            sentences.append(f"{listing(names)} {verb} the check of {check}{detail}. {fate}.")
    if len(outliers):
        ratio = f"{'up to ' * (len(outliers) > 1)}{outliers.iloc[0]:.1f}"
        sentences.append(
            f"Outlying in the principal components: {listing(outliers.index)}, {ratio} times as far from the nearest "
            "samples as is typical. That can be a poor sample, or one that truly differs."
        )
    sentences += [variances.warning(result.params) for result in results.values()]
    return list(dict.fromkeys(filter(None, sentences)))


def doubtful_tests(results: Mapping[str, Result], crude: Mapping[str, Comparison], loci: Loci) -> list[str]:
    """Return a sentence for each reason to read the hits with care."""
    sentences = [about_single_samples(result.params.get("single_samples", ())) for result in results.values()]
    sentences += [f"{key}: {one.warning}" for key, one in crude.items() if one.warning]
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
    if n_clumped := int(loci.table["clumped"].sum()):
        sentences.append(
            f"At {n_clumped:,} of the loci, the betas of a CpG fall in two or three clumps, as a nearby SNP makes "
            "them, and as the subtypes of a tumour can too. The table marks these."
        )
    return list(dict.fromkeys(filter(None, sentences)))
