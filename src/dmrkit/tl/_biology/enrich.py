"""Gene sets that hold more hits than their probes explain."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from dmrkit._core.call import Call, FollowUp
from dmrkit._core.container import Data
from dmrkit._core.hits import Direction, Hits, find_hits, probe_annotation, tested_probes
from dmrkit._core.results import Result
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
from dmrkit._methods.shared.method import Inference, check_inference
from dmrkit._utils.checks import check_choice, check_count
from dmrkit._utils.log import logger
from dmrkit._utils.text import found_among, listing
from dmrkit.io._annotation.gene_sets import GeneSets, read_gene_sets
from dmrkit.tl._biology.gometh import enrichment

# CpGs this close are often methylated alike, so their hits are one finding.
_LOCUS_GAP = 1000
# Below this share of the smaller side, the genes that match do so by accident.
_MIN_MATCH = 0.05


def _given_hits(call: Call, background: Bools, hits: Collection[str] | pd.DataFrame) -> Hits:
    """Return the tested probes that have these ids, or lie in these regions."""
    adata, hit, regions = call.adata, np.zeros(len(background), bool), None
    if isinstance(hits, pd.DataFrame):
        regions = as_regions(hits, call.places.build)
        hit[call.places.columns[call.places.locate(regions)[1]]] = True
        if len(regions) and not hit.any():
            raise ValueError(f"There are no probes in the {len(regions):,} regions. {call.places.describe()}")
    else:
        ids = as_ids([hits] if isinstance(hits, str) else hits).unique()
        rows, columns = matching_pairs(ids, adata.var_names)
        if len(unknown := ids.delete(rows)):
            raise ValueError(
                f"{len(unknown):,} of the {len(ids):,} hits are not among the {adata.n_vars:,} probes: "
                f"{listing(unknown)}. Give probe ids, or regions as a PyRanges."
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


@dataclass(kw_only=True)
class Enrich(FollowUp):
    """To be removed."""

    name = "enrich"
    key_added: str = "enrich"
    gene_sets: GeneSets
    hits: Collection[str] | pd.DataFrame | None = None
    alpha: float = 0.05
    min_cpgs: int = 1
    direction: Direction | None = None
    parts: Names = ()
    gene_column: str = "gene"
    min_genes: int = 1
    max_genes: int | None = None
    inference: Inference = "calibrated"
    correction: Correction = "fdr_bh"

    def _find_hits(self, source: Result) -> Hits:
        if self.hits is not None:
            if self.direction is not None or self.min_cpgs > 1:
                raise ValueError("direction= and min_cpgs= choose among a result's hits, and do not apply to hits=.")
            return _given_hits(self, tested_probes(source), self.hits)
        if self.key is None:
            raise ValueError("Give the key of a result, such as 'gbdmr', or probe ids or regions as hits=.")
        return find_hits(source, self.key, self.alpha, self.min_cpgs, self.direction)

    def _sets(self, genes: pd.Index) -> tuple[pd.Series, sparse.csr_array]:
        """Return the names of the sets that are within the limits, and those sets x genes."""
        check_count("min_genes", self.min_genes, 1)
        check_count("max_genes", self.min_genes if self.max_genes is None else self.max_genes, self.min_genes)
        names, pairs = read_gene_sets(self.gene_sets)
        sets = _membership(pairs, len(names), genes, self.gene_column)
        sizes = np.diff(sets.indptr)
        if not (kept := (sizes >= self.min_genes) & (sizes <= (self.max_genes or len(genes)))).any():
            raise ValueError(
                f"None of the {len(sizes):,} gene sets is within min_genes= and max_genes=: they have {sizes.min():,} "
                f"to {sizes.max():,} tested genes."
            )
        return names[kept], sets[kept]

    def compute(self) -> Result:
        calibrated, parts = check_inference(self.inference, self.correction), as_list(self.parts)
        for part in parts:
            check_choice("parts", part, PARTS)
        source = Result(pd.DataFrame(index=self.adata.var_names))
        source = source if self.key is None else Result.with_probes(self.adata, self.key)
        found = self._find_hits(source)
        links = _tested_links(probe_annotation(self.adata, source), found, self.gene_column, parts, calibrated)
        (gene, genes), locus = pd.factorize(links["gene"], sort=True), links["locus"].to_numpy()
        (names, sets), hit_genes = self._sets(genes), np.unique(gene[locus >= 0])
        tests = enrichment(sets, links["row"].to_numpy(), gene, locus, calibrated=calibrated)
        struck = sets[:, hit_genes].sorted_indices()
        columns = {
            "name": names.array,
            "n_genes": np.diff(sets.indptr).astype(np.int64),
            "n_hit_genes": np.diff(struck.indptr).astype(np.int64),
            "observed": tests.observed,
            "expected": tests.expected,
            **tails.corrected(tests.log_p, self.correction, len(names)).columns,
            "pvalue_uncorrected": tests.pvalue_uncorrected,
            "genes": join_lists(run_ids(struck.indptr), genes[hit_genes[struck.indices]], len(names)),
        }
        terms = pd.DataFrame(columns).set_axis(names.index).sort_values("neg_log10_p", ascending=False, kind="stable")
        if not len(hit_genes):
            logger.warning("No gene has a hit (%d probes are hits), so no set can be enriched.", found.hit.sum())
        logger.info(
            "enrich: %d genes with hits: %s.", len(hit_genes), found_among(terms["padj"], "sets", self.correction)
        )
        self.params |= {
            "gene_sets": "a mapping" if isinstance(self.gene_sets, Mapping) else self.gene_sets,
            "hits": None if self.hits is None else self.adata.var_names[found.hit],
            "n_probes": found.background.sum(),
            "n_hit_probes": found.hit.sum(),
            "n_genes": len(genes),
            "n_hit_genes": len(hit_genes),
        }
        return Result(details={"terms": terms, "n_tests": len(terms)})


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
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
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
    return Enrich(**locals()).run()
