"""Gene sets that hold more hits than their probes explain."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from scipy import sparse

from dmrkit._analysis.arguments import Inference, check_inference
from dmrkit._core.container import Data, build_of
from dmrkit._core.hits import Direction, Hits, find_hits, probe_annotation, tested_probes
from dmrkit._core.output import Output
from dmrkit._core.results import Result
from dmrkit._core.source import Source
from dmrkit._design.terms import Names, as_list
from dmrkit._genome.coordinates import COLUMNS, as_regions
from dmrkit._genome.links import join_lists, listed_links
from dmrkit._genome.overlaps import clusters
from dmrkit._genome.probe_ids import as_ids, matching_pairs
from dmrkit._genome.transcripts import PARTS
from dmrkit._inference import tails
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Bools, Ints
from dmrkit._kernels.runs import run_ids
from dmrkit._tuning import enrich as tuning
from dmrkit._utils.checks import check_choice, check_count
from dmrkit._utils.log import logger
from dmrkit._utils.text import found_among, listing
from dmrkit.io._annotation.gene_sets import GeneSets, read_gene_sets
from dmrkit.tl._biology.gometh import NO_HIT, Enrichment, enrichment

# If fewer than this share of the tested genes and of the sets' genes match, they do so by accident.
_LEAST_SHARE_MATCHED = 0.05


def _given_hits(source: Source, background: Bools, hits: Collection[str] | pd.DataFrame) -> Hits:
    """Return the tested probes that have these ids, or lie in these regions."""
    hit = np.zeros(len(background), bool)
    if isinstance(hits, pd.DataFrame):
        places = source.places
        regions = as_regions(hits, places.build)
        _, inside = places.locate(regions)
        if len(regions) and not len(inside):
            raise ValueError(f"There are no probes in the {len(regions):,} regions. {places.describe()}")
        hit[places.columns[inside]] = True
        return Hits(background, hit & background, regions)

    ids = as_ids([hits] if isinstance(hits, str) else hits).unique()
    matched, columns = matching_pairs(ids, source.adata.var_names)
    unknown = ids.delete(matched)
    if len(unknown):
        raise ValueError(
            f"{len(unknown):,} of the {len(ids):,} hits are not among the {source.adata.n_vars:,} probes: "
            f"{listing(unknown)}. Give probe ids, or regions as a PyRanges."
        )
    hit[columns] = True
    return Hits(background, hit & background)


def _loci(var: pd.DataFrame, found: Hits) -> Ints:
    """Label the probes of ``var`` so that hits of one region, or close together, share a label."""
    probes = var.reindex(columns=COLUMNS)[found.hit]
    # A region overlaps all of its probes, and so joins them into one cluster.
    intervals = probes if found.regions is None else pd.concat([probes, found.regions[COLUMNS]])
    locus = np.full(len(var), NO_HIT)
    locus[found.hit] = clusters(intervals, tuning.LOCUS_GAP)[: len(probes)]
    return locus


def _tested_links(var: pd.DataFrame, found: Hits, column: str, parts: list[str], *, calibrated: bool) -> pd.DataFrame:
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

    in_parts = np.ones(len(links), bool)
    if parts:
        in_parts = links["part"].isin([PARTS.index(part) for part in parts]).to_numpy()
    if not in_parts.any():
        where = f" in {listing(parts)}" if parts else ""
        raise ValueError(f"None of the {found.background.sum():,} tested probes has a gene{where}.")
    # GOmeth restricts the hits to the parts, and not their background.
    links = links[in_parts] if calibrated else links.assign(locus=links["locus"].where(in_parts, NO_HIT))

    # A probe can lie in several parts of one gene. It counts once, and as a hit if it is one in any of them.
    return links.sort_values("locus", ascending=False, kind="stable").drop_duplicates(["row", "gene"])


def _membership(pairs: pd.DataFrame, n_sets: int, genes: pd.Index, column: str) -> sparse.csr_array:
    """Return sets x tested ``genes``, from the pairs of a ``set`` and a ``gene``."""
    position = genes.get_indexer(pairs["gene"])
    tested = position >= 0
    listed = pairs["gene"].unique()
    n_shared = len(np.unique(position[tested]))
    if n_shared < _LEAST_SHARE_MATCHED * min(len(genes), len(listed)):
        raise ValueError(
            f"Only {n_shared:,} of the {len(genes):,} genes of the tested probes are among the {len(listed):,} of the "
            f"{n_sets:,} gene sets. The column {column!r} has {listing(genes[:3])}, and the sets have "
            f"{listing(listed[:3])}. Use sets with the same kind of id, or choose another gene_column=."
        )
    return sparse.csr_array((np.ones(tested.sum()), (pairs["set"][tested], position[tested])), (n_sets, len(genes)))


def _within_limits(sets: sparse.csr_array, min_genes: int, max_genes: int | None) -> Bools:
    """Say which sets have a number of tested genes within the limits."""
    sizes = np.diff(sets.indptr)
    within: Bools = sizes >= min_genes
    if max_genes is not None:
        within &= sizes <= max_genes
    if not within.any():
        raise ValueError(
            f"None of the {len(sizes):,} gene sets is within min_genes= and max_genes=: they have {sizes.min():,} "
            f"to {sizes.max():,} tested genes."
        )
    return within


def _terms_table(
    names: pd.Series,
    sets: sparse.csr_array,
    genes: pd.Index,
    hit_genes: Ints,
    tests: Enrichment,
    correction: Correction,
) -> pd.DataFrame:
    """Return a row for each set, the most significant first."""
    hits_by_set = sets[:, hit_genes].sorted_indices()
    columns = {
        "name": names.array,
        "n_genes": np.diff(sets.indptr).astype(np.int64),
        "n_hit_genes": np.diff(hits_by_set.indptr).astype(np.int64),
        "observed": tests.observed,
        "expected": tests.expected,
        **tails.corrected(tests.log_p, correction, len(names)).columns,
        "pvalue_uncorrected": tests.pvalue_uncorrected,
        "genes": join_lists(run_ids(hits_by_set.indptr), genes[hit_genes[hits_by_set.indices]], len(names)),
    }
    return pd.DataFrame(columns).set_axis(names.index).sort_values("neg_log10_p", ascending=False, kind="stable")


def enrich(
    data: Data,
    key: str | None = None,
    *,
    inference: Inference = "calibrated",
    correction: Correction = "fdr_bh",
    gene_sets: GeneSets,
    hits: Collection[str] | pd.DataFrame | None = None,
    parts: Names = (),
    gene_column: str = "gene",
    min_genes: int = 1,
    max_genes: int | None = None,
    alpha: float = 0.05,
    min_delta: float | None = None,
    direction: Direction | None = None,
    min_cpgs: int = 1,
    mod: str | None = None,
    key_added: str = "enrich",
    copy: bool = False,
) -> Data | None:
    """Test gene sets for more hits than their probes explain, as GOmeth and GOregion do (Maksimovic et al. 2021).

    Genes with many probes are hit more often by chance, and one probe can lie in several genes. The test allows for
    both. Its background is the probes that were tested.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The result whose hits to test. Genes come from :func:`annotate` if it made that result, and else from ``var``.
    inference
        ``"calibrated"`` counts each region or cluster of CpGs once; ``"published"`` gives missMethyl's numbers.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``.
    gene_sets
        A GMT file; lists of genes by name; or ``"go"`` (biological processes), ``"go_mf"``, ``"go_cc"`` or ``"kegg"``,
        to download that human collection from MSigDB once. KEGG's sets are copyright Kanehisa Laboratories: they are
        free for academic use, and any other needs a licence.
    hits
        Probe ids, or regions as a PyRanges, in place of the result's hits. Without ``key``, all probes are the
        background.
    parts
        Use the probes in these gene parts, such as ``["TSS200", "TSS1500"]``.
    gene_column
        The column of ``var`` that has the sets' kind of gene id.
    min_genes, max_genes
        Test only the sets whose number of genes in the background lies in this range.
    alpha
        A hit has a ``padj`` below this.
    min_delta
        Use the hits whose ``delta_beta`` is beyond this, up or down; for data that are no betas, their ``estimate``.
        In a joint test of levels, it is the largest difference between two. This filters, and changes no p-value.
    direction
        ``"hyper"`` or ``"hypo"``, for the hits whose estimate is positive or negative.
    min_cpgs
        Use the regions with at least this many CpGs.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Where to store the result.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes ``uns[key_added]``: ``params``, and ``terms``, by the id of each set
    and sorted by p-value, with ``name``, ``n_genes``, ``n_hit_genes``, their ``observed`` and ``expected`` count in the
    test, ``pvalue``, ``padj``, ``neg_log10_p``, ``pvalue_uncorrected`` and the hit ``genes``.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> adata.var["gene"] = [f"G{i // 5}" for i in range(600)]  # usually from the manifest
    >>> dk.tl.scan(adata, "group")
    >>> sets = dict(planted=adata.var.query("effect != 0")["gene"].tolist(), other=["G1", "G2", "G3"])
    >>> dk.tl.enrich(adata, "scan", gene_sets=sets)  # or gene_sets="go"
    >>> adata.uns["enrich"]["terms"][["n_genes", "n_hit_genes"]]
             n_genes  n_hit_genes
    planted        7            7
    other          3            0
    """
    calibrated = check_inference(inference)
    check_choice("correction", correction, ("bonferroni", "fdr_bh"))
    for part in as_list(parts):
        check_choice("parts", part, PARTS)
    check_count("min_genes", min_genes, 1)
    if max_genes is not None:
        check_count("max_genes", max_genes, min_genes)
    source = Source("enrich", data, mod, key=key)
    output = Output(source, key_added, copy)
    adata = source.adata

    # The hits, and their background of tested probes.
    stored = Result(pd.DataFrame(index=adata.var_names)) if key is None else Result.with_probes(adata, key)
    if hits is not None:
        if direction is not None or min_cpgs > 1 or min_delta:
            raise ValueError(
                "direction=, min_delta= and min_cpgs= choose among a result's hits, and do not apply to hits=."
            )
        found = _given_hits(source, tested_probes(stored), hits)
    elif key is not None:
        found = find_hits(stored, key, alpha, min_cpgs, direction, min_delta)
    else:
        raise ValueError("Give the key of a result, such as 'gbdmr', or probe ids or regions as hits=.")

    # Their genes.
    links = _tested_links(probe_annotation(adata, stored), found, gene_column, as_list(parts), calibrated=calibrated)
    gene, genes = pd.factorize(links["gene"], sort=True)
    locus = links["locus"].to_numpy()
    hit_genes = np.unique(gene[locus != NO_HIT])

    # The sets, and their tests.
    names, pairs = read_gene_sets(gene_sets, build_of(source.adata))
    sets = _membership(pairs, len(names), genes, gene_column)
    kept = _within_limits(sets, min_genes, max_genes)
    sets = sets[kept]
    tests = enrichment(sets, links["row"].to_numpy(), gene, locus, calibrated=calibrated)
    terms = _terms_table(names[kept], sets, genes, hit_genes, tests, correction)
    if not len(hit_genes):
        logger.warning("No gene has a hit (%d probes are hits), so no set can be enriched.", found.hit.sum())
    logger.info("enrich: %d genes with hits: %s.", len(hit_genes), found_among(terms["padj"], "sets", correction))

    result = Result(details={"terms": terms, "n_tests": len(terms)})
    if isinstance(hits, pd.DataFrame):
        result.params |= source.places_params
    options = {
        "key": key,
        "inference": inference,
        "correction": correction,
        "gene_sets": "a mapping" if isinstance(gene_sets, Mapping) else gene_sets,
        "hits": None if hits is None else adata.var_names[found.hit],
        "parts": parts,
        "gene_column": gene_column,
        "min_genes": min_genes,
        "max_genes": max_genes,
        "alpha": alpha,
        "min_delta": min_delta,
        "direction": direction,
        "min_cpgs": min_cpgs,
        "n_probes": found.background.sum(),
        "n_hit_probes": found.hit.sum(),
        "n_genes": len(genes),
        "n_hit_genes": len(hit_genes),
    }
    return output.store(result, options)
