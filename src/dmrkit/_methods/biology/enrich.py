"""Gene sets that hold more hits than their probes explain."""

from collections.abc import Collection, Mapping
from typing import Literal

import numpy as np
import pandas as pd
from scipy import sparse

from dmrkit._core.container import Data, build_of
from dmrkit._core.hits import Direction, Hits, find_hits, probe_annotation, tested_probes
from dmrkit._design.terms import Names, as_list
from dmrkit._genome.coordinates import COLUMNS, as_regions
from dmrkit._genome.links import join_lists, listed_links
from dmrkit._genome.overlaps import clusters
from dmrkit._genome.transcripts import PARTS
from dmrkit._inference.tails import ALPHA, Correction, adjust
from dmrkit._kernels.jit import Ints
from dmrkit._kernels.runs import run_ids
from dmrkit._methods.biology.gometh import enrichment
from dmrkit._methods.shared.analysis import Tool
from dmrkit._utils.checks import check_choice, check_count
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._annotation.gene_sets import GeneSets, read_gene_sets
from dmrkit.tl._docs import shared_docs

# CpGs this close are often methylated alike, so their hits are one finding.
_LOCUS_GAP = 1000
# Below this share of the smaller side, the genes that match do so by accident.
_MIN_MATCH = 0.05


def _given_hits(run: Tool, key: str | None, hits: Collection[str] | pd.DataFrame) -> Hits:
    """Return the tested probes that have these ids, or lie in these regions."""
    adata, background = run.adata, tested_probes(run.adata, key)
    hit, regions, build = np.zeros(adata.n_vars, bool), None, build_of(adata)
    if isinstance(hits, pd.DataFrame):
        regions = as_regions(hits, build)
        hit[run.genome.columns[run.genome.locate(regions)[1]]] = True
        if len(regions) and not hit.any():
            raise ValueError(f"There are no probes in the {len(regions):,} regions. {run.genome.describe(build)}")
    else:
        ids = pd.Index([hits] if isinstance(hits, str) else list(hits), dtype="str").unique()
        columns = adata.var_names.get_indexer(ids)
        if (columns < 0).any():
            raise ValueError(
                f"{(columns < 0).sum():,} of the {len(ids):,} hits are not among the {adata.n_vars:,} probes: "
                f"{listing(ids[columns < 0])}. Give probe ids, or regions as a PyRanges."
            )
        hit[columns] = True
    return Hits(background, hit & background, regions)


def _loci(var: pd.DataFrame, found: Hits) -> Ints:
    """Label the probes of ``var`` so that hits of one region, or close together, share a label; others have -1."""
    probes, locus = var.reindex(columns=COLUMNS)[found.hit], np.full(len(var), -1)
    spans = probes if found.regions is None else pd.concat([probes, found.regions[COLUMNS]])
    locus[found.hit] = clusters(spans, _LOCUS_GAP)[: len(probes)]
    return locus


def _tested_links(var: pd.DataFrame, found: Hits, column: str, parts: list[str], calibrated: bool) -> pd.DataFrame:
    """Return the pairs of a tested probe (``row``) and a ``gene``, with the ``locus`` of those that are hits."""
    if column not in var:
        raise KeyError(
            f"There is no column {column!r} of genes in var, which has {listing(var, limit=12)}. Run "
            "dmrkit.tl.annotate with a GTF and pass its key, or name the column with gene_column=. An array's name "
            "gives genes too, if its annotation can be downloaded."
        )
    links = listed_links(var, column)
    links = links[found.background[links["row"]]]
    links = links.assign(locus=_loci(var, found)[links["row"]])
    if parts:
        inside = links["part"].isin([PARTS.index(part) for part in parts])
        # GOmeth restricts the hits, and not their background.
        links = links[inside] if calibrated else links.assign(locus=links["locus"].where(inside, -1))
        links = links if inside.any() else links[:0]
    if links.empty:
        where = f" in {listing(parts)}" if parts else ""
        raise ValueError(f"None of the {found.background.sum():,} tested probes has a gene{where}.")
    return links.sort_values("locus", ascending=False, kind="stable").drop_duplicates(["row", "gene"])


def _membership(pairs: pd.DataFrame, n_sets: int, genes: pd.Index, column: str) -> sparse.csr_array:
    """Return sets x tested genes."""
    position = genes.get_indexer(pairs["gene"])
    known, listed = position >= 0, pairs["gene"].unique()
    if (n_shared := len(np.unique(position[known]))) < _MIN_MATCH * min(len(genes), len(listed)):
        raise ValueError(
            f"Only {n_shared:,} of the {len(genes):,} genes of the tested probes are among the {len(listed):,} of the "
            f"{n_sets:,} gene sets. The column {column!r} has {listing(genes[:3])}, and the sets have "
            f"{listing(listed[:3])}. Use sets with the same kind of id, or choose another gene_column=."
        )
    return sparse.csr_array((np.ones(known.sum()), (pairs["set"][known], position[known])), (n_sets, len(genes)))


@shared_docs
def enrich(
    data: Data,
    key: str | None = None,
    *,
    gene_sets: GeneSets,
    hits: Collection[str] | pd.DataFrame | None = None,
    alpha: float = 0.05,
    min_cpgs: int = 1,
    direction: Direction | None = None,
    parts: Names = (),
    gene_column: str = "gene",
    min_genes: int = 1,
    max_genes: int | None = None,
    inference: Literal["calibrated", "published"] = "calibrated",
    correction: Correction = "fdr_bh",
    mod: str | None = None,
    key_added: str = "enrich",
    copy: bool = False,
) -> Data | None:
    """Test gene sets for more hits than their probes explain, as GOmeth and GOregion do (Maksimovic et al. 2021).

    Genes with many probes are hit more often by chance, and one probe can lie in several genes. The test allows for
    both. Its background is the probes that were tested.

    Parameters
    ----------
    {data}
    key
        The result whose hits to test. Genes come from :func:`annotate` if it made that result, and else from ``var``.
    gene_sets
        A GMT file; lists of genes by name; or ``"go"`` (biological processes), ``"go_mf"``, ``"go_cc"`` or ``"kegg"``,
        to download that human collection from MSigDB once.
    hits
        Probe ids, or regions as a PyRanges, in place of the result's hits. Without ``key``, all probes are the
        background.
    alpha
        Regions or probes whose ``padj`` is below this are hits.
    min_cpgs
        Use the regions with at least this many CpGs.
    direction
        ``"hyper"`` or ``"hypo"``, for the hits whose estimate is positive or negative.
    parts
        Use the probes in these gene parts, such as ``["TSS200", "TSS1500"]``.
    gene_column
        The column of ``var`` that has the sets' kind of gene id.
    min_genes, max_genes
        Test the sets that have so many genes in the background.
    inference
        ``"calibrated"`` counts each region or cluster of CpGs once; ``"published"`` gives missMethyl's numbers.
    correction
        ``"bonferroni"`` for a family-wise ``padj``, ``"fdr_bh"`` for the false discovery rate.
    {target}
    copy
        Return a copy with the result, and leave ``data`` as it is.

    Returns
    -------
    The copy, if asked for. Writes ``uns[key_added]``: ``params``, and ``terms``, by the id of each set and sorted by
    p-value, with ``name``, ``n_genes``, ``n_hit_genes``, their ``observed`` and ``expected`` count in the test,
    ``pvalue``, ``padj``, ``neg_log10_p``, ``pvalue_uncorrected`` and the hit ``genes``.
    """
    run = Tool("enrich", locals() | {"n_jobs": 1})
    check_choice("inference", inference, ("calibrated", "published"))
    check_choice("correction", correction, ("bonferroni", "fdr_bh"))
    check_count("min_genes", min_genes, 1)
    check_count("max_genes", min_genes if max_genes is None else max_genes, min_genes)
    for part in as_list(parts):
        check_choice("parts", part, PARTS)
    if key_added == key:
        raise ValueError(f"key_added={key_added!r} would overwrite the result whose hits are tested.")
    if hits is not None:
        if direction is not None or min_cpgs > 1:
            raise ValueError("direction= and min_cpgs= choose among a result's hits, and do not apply to hits=.")
        found = _given_hits(run, key, hits)
    elif key is not None:
        found = find_hits(run.adata, key, alpha, min_cpgs, direction)
    else:
        raise ValueError("Give the key of a result, such as 'gbdmr', or probe ids or regions as hits=.")
    calibrated = inference == "calibrated"
    links = _tested_links(probe_annotation(run.adata, key), found, gene_column, as_list(parts), calibrated)
    (gene, genes), locus = pd.factorize(links["gene"], sort=True), links["locus"].to_numpy()
    names, pairs = read_gene_sets(gene_sets)
    sets = _membership(pairs, len(names), genes, gene_column)
    sizes = np.diff(sets.indptr).astype(np.int64)
    if not (kept := (sizes >= min_genes) & (sizes <= (max_genes or len(genes)))).any():
        raise ValueError(
            f"None of the {len(sizes):,} gene sets is within min_genes= and max_genes=: they have {sizes.min():,} to "
            f"{sizes.max():,} tested genes."
        )

    sets, hit_genes = sets[kept], np.unique(gene[locus >= 0])
    tests = enrichment(sets, links["row"].to_numpy(), gene, locus, calibrated=calibrated)
    struck = sets[:, hit_genes].sorted_indices()
    terms = pd.DataFrame(
        {
            "name": names[kept].array,
            "n_genes": sizes[kept],
            "n_hit_genes": np.diff(struck.indptr).astype(np.int64),
            "observed": tests.observed,
            "expected": tests.expected,
            "pvalue": np.exp(tests.log_p),
            "padj": adjust(tests.log_p, correction, len(tests.log_p)),
            "neg_log10_p": np.abs(tests.log_p) / np.log(10),
            "pvalue_uncorrected": tests.pvalue_uncorrected,
            "genes": join_lists(run_ids(struck.indptr), genes[hit_genes[struck.indices]], len(tests.log_p)),
        }
    )
    terms = terms.set_axis(names.index[kept]).sort_values("neg_log10_p", ascending=False, kind="stable")
    if not len(hit_genes):
        logger.warning("No gene has a hit (%d probes are hits), so no set can be enriched.", found.hit.sum())
    logger.info("enrich: %d of %d gene sets have padj < %g.", (terms["padj"] < ALPHA).sum(), len(terms), ALPHA)
    del run.params["n_jobs"]
    run.params |= {
        "gene_sets": "a mapping" if isinstance(gene_sets, Mapping) else gene_sets,
        "hits": None if hits is None else run.adata.var_names[found.hit],
        "n_probes": found.background.sum(),
        "n_hit_probes": found.hit.sum(),
        "n_genes": len(genes),
        "n_hit_genes": len(hit_genes),
    }
    return run.store(None, terms=terms, n_tests=len(terms))
