"""What the page knows of genes: which were tested, the best test of each, and where they lie."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._analysis.effects import compares_methylation, probe_effects
from dmrkit._core.container import Data
from dmrkit._core.depth import is_whole_genome
from dmrkit._core.output import withheld
from dmrkit._core.results import Result
from dmrkit._genome.coordinates import CHROMOSOME_SPACING
from dmrkit._genome.links import split_lists
from dmrkit._kernels.jit import Bools
from dmrkit.pl._report.loci import Line, once_per_cpg, tested_by_any
from dmrkit.pl._report.packing import numbers
from dmrkit.tl._biology.annotate import annotate

# A name whose probes lie further apart than this has several loci.
_LONGEST_GAP = 1_000_000


def with_genes(
    data: Data, adata: AnnData, mod: str | None, key: str, result: Result, genes: pd.DataFrame | None
) -> Result:
    """Return a result with the genes of its tests, if the user or the manifest gives any."""
    if "gene" in result.tests or (genes is None and "gene" not in adata.var):
        return result
    with withheld() as annotated:
        annotate(data, key, genes=genes, mod=mod)
    return annotated[0]


def gene_extents(line: Line, result: Result, genes: pd.DataFrame | None) -> pd.DataFrame:
    """Return each gene's ``low`` and ``high`` on the line and its strand: as given, or as far as its probes reach."""
    if genes is not None:
        ends = {name: line.of(genes["Chromosome"], genes[end]) for name, end in (("low", "Start"), ("high", "End"))}
        table = genes[["gene", "strand"]].assign(**ends)
        loci = [genes["gene_id"], table["low"] // CHROMOSOME_SPACING]
    elif "gene" in result.probes:
        links = split_lists(result.probes["gene"].iloc[line.genome.columns])
        table = pd.DataFrame({"gene": links["item"].array, "strand": "", "low": line.offsets[links["row"]]})
        table["high"] = table["low"] + 1
        codes = pd.Series(pd.factorize(table["gene"])[0])
        loci = [codes, (table["low"].groupby(codes).diff() > _LONGEST_GAP).groupby(codes).cumsum()]
    else:
        return pd.DataFrame({"gene": [], "strand": [], "low": [], "high": []})
    by_locus = table.groupby([part.to_numpy() for part in loci])
    extents = by_locus.agg({"gene": "first", "strand": "first", "low": "min", "high": "max"})
    return extents[extents["low"] >= 0].sort_values("low", ignore_index=True)


def _best(tests: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Return the best test of each gene. That is a hit if it has one: with weights, a smaller p-value may be none."""
    links = split_lists(tests["gene"])
    own = tests.filter(["neg_log10_p", "padj", "effect", "low"]).iloc[links["row"]].reset_index(drop=True)
    codes, names = pd.factorize(links["item"])
    evidence = own["neg_log10_p"].fillna(0)
    is_hit = own["padj"] < alpha
    rivals = is_hit | ~is_hit.groupby(codes).transform("any")
    return own.loc[evidence.where(rivals, -1).groupby(codes).idxmax()].set_axis(names)


def _n_tested(result: Result, tested: Bools, line: Line | None, extents: pd.DataFrame) -> pd.Series:
    """Return how many of each gene's probes are ``tested``, by the annotation of a result."""
    if "gene" in result.probes:
        return split_lists(result.probes["gene"][tested]).drop_duplicates(["row", "item"])["item"].value_counts()
    if line is None or extents.empty:
        return pd.Series([], pd.Index([], dtype="str"), np.int64)
    first, last = line.between(extents["low"].to_numpy(), extents["high"].to_numpy())
    running = np.r_[0, np.cumsum(tested[line.genome.columns], dtype=np.int32)]
    return pd.Series(running[last] - running[first]).groupby(extents["gene"]).sum()


def gene_index(
    data: Data,
    adata: AnnData,
    results: Mapping[str, Result],
    tests: list[pd.DataFrame],
    line: Line | None,
    extents: pd.DataFrame,
    alpha: float,
) -> dict[str, Any] | None:
    """Return for each gene its number of tested CpGs, and each result's best p-value."""
    annotated = next((result for result in results.values() if "gene" in result.tests), None)
    if annotated is None:
        return None
    tested = tested_by_any(results.values())
    n_tested = _n_tested(annotated, once_per_cpg(tested, line), line, extents)
    best = {key: _best(own, alpha) for key, own in zip(results, tests, strict=True) if "gene" in own}
    unadjusted = pd.Series([], pd.Index([], dtype="str"), float)
    only_regions = all(result.has_regions for result in results.values())
    if (
        only_regions
        and "gene" in annotated.probes
        and compares_methylation(adata, annotated.params)
        and not is_whole_genome(adata)
    ):
        # A caller of regions keeps only its candidates, so most genes would have no p-value.
        columns = np.flatnonzero(tested & (annotated.probes["gene"] != "").to_numpy())
        alone = probe_effects(data, adata, annotated.params, columns).assign(
            gene=annotated.probes["gene"].array[columns]
        )
        unadjusted = _best(alone.dropna(subset="neg_log10_p").assign(padj=np.nan), alpha)["neg_log10_p"]

    names = n_tested.index[n_tested > 0].append([own.index for own in best.values()]).unique()
    # Of the result that has the most genes, the best test's place and effect are given too.
    leading = max((key for key in results if key in best), key=lambda key: len(best[key]))
    lead = best[leading].reindex(names)
    chromosome, start = np.divmod(lead["low"].fillna(-1).to_numpy(np.int64), CHROMOSOME_SPACING)
    return {
        "lead": {
            "result": list(results).index(leading),
            "chromosome": chromosome.tolist(),
            "first": np.where(chromosome < 0, 0, start + 1).tolist(),
            "effect": numbers(lead["effect"]),
        },
        "names": names.tolist(),
        "alone": numbers(unadjusted.reindex(names), decimals=3),
        "nTested": n_tested.reindex(names, fill_value=0).tolist(),
        "best": [
            {
                "by": key,
                "logP": numbers(own["neg_log10_p"].reindex(names), decimals=3),
                "padj": numbers(own["padj"].reindex(names)),
            }
            for key, own in best.items()
        ],
    }
