"""From regions to genes."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._analysis.effects import compares_methylation
from dmrkit._core.container import Data, build_of, modality, placed_var
from dmrkit._core.hits import region_members
from dmrkit._core.output import withheld
from dmrkit._core.results import Result
from dmrkit._core.tables import log_p_of
from dmrkit._design.provenance import current_result, stored_result
from dmrkit._genome.coordinates import COLUMNS
from dmrkit._genome.ranges import PyRanges
from dmrkit._inference import tails
from dmrkit._utils.checks import check_count
from dmrkit._utils.log import quietly
from dmrkit.get._tables import on_build, ranked
from dmrkit.io._annotation.genes import genes_for_probes
from dmrkit.io._table.tables import Source
from dmrkit.tl._biology.eqtm import eqtm
from dmrkit.tl._biology.region_genes import PROMOTER, WINDOW, Expression, by_manifest, by_position

_OF_REGIONS = [*COLUMNS, "probe_id", "name", "n_cpgs", "stands_out", "differences", "delta_beta", "padj"]
_CORRELATION = {"correlation": "correlation", "pvalue": "correlation_pvalue", "padj": "correlation_padj"}
_CHANGE = {"estimate": "log_fold_change", "pvalue": "expression_pvalue", "padj": "expression_padj"}


def _listed(adata: AnnData, result: Result, hits: pd.DataFrame) -> pd.DataFrame:
    if "gene" not in adata.var:
        raise ValueError("var has no gene column. Pass a GTF or a table as genes=, or read a manifest that has genes.")
    row, column = region_members(result) if result.has_regions else (np.arange(adata.n_vars),) * 2
    row = hits.index.get_indexer(result.regions.index[row] if result.has_regions else row)
    members = pd.DataFrame({"row": row[row >= 0], "probe": np.arange(np.count_nonzero(row >= 0))})
    return by_manifest(members, placed_var(adata).iloc[column[row >= 0]])


def _with_expression(
    table: pd.DataFrame, data: Data, adata: AnnData, result: Result, measured: Expression, **choice: Any
) -> pd.DataFrame:
    """Add the correlation of each pair, and each gene's own test. ``choice`` has the arguments that pick the pairs."""
    params = result.params
    with quietly(), withheld() as results:
        eqtm(
            data,
            covariates=params["covariates"],
            subject=params["subject"],
            inference="published" if params["inference"] == "published" else "calibrated",
            layer=params["layer"],
            scale=params["scale"],
            expression=measured.name,
            **choice,
        )
    pairs = results[0].details["pairs"]
    ids = measured.ids_of(table)
    unit = "region" if result.has_regions else "probe_id"
    pairs = pairs.astype({unit: table[unit].dtype, "gene_id": "str"}).set_index([unit, "gene_id"])
    # eqtm has tested all hits, and the false discovery rate is to be among those that min_delta has left.
    pairs = pairs[pairs.index.isin(table[unit], level=unit)]
    pairs = pairs.assign(padj=tails.adjust(log_p_of(pairs), "fdr_bh", len(pairs)))
    correlations = pairs[list(_CORRELATION)].reindex(pd.MultiIndex.from_arrays([table[unit], ids]))
    changes = measured.tests(data, adata, params)[list(_CHANGE)].reindex(ids)
    parts = correlations.rename(columns=_CORRELATION), changes.rename(columns=_CHANGE)
    return pd.concat([table, *(part.set_axis(table.index) for part in parts)], axis=1)


def genes(
    data: Data,
    key: str,
    *,
    alpha: float | None = 0.05,
    min_delta: float | None = None,
    genes: Source | None = None,
    genome: str | None = None,
    promoter: tuple[int, int] | None = None,
    window: int = WINDOW,
    expression: str | None = None,
    mod: str | None = None,
) -> PyRanges:
    """Return a row for each hit and each gene that it lies in or near, with the gene's expression if there is any.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        A result of regions or of single probes.
    alpha
        Take the regions whose ``padj`` is below this; None for all.
    min_delta
        Take those whose ``delta_beta`` is beyond this, up or down; for data that are no betas, their ``estimate``.
        In a joint test of levels, it is the largest difference between two. This filters, and changes no p-value.
    genes
        A GTF, GFF3 or table, as :func:`~dmrkit.tl.annotate` takes it. By default the genes of a MuData's expression, or
        else those that the manifest lists. A manifest has no distal genes, and its promoters are TSS1500, TSS200, the
        5'UTR and the first exon.
    genome
        The build of ``genes``, unless the file's name gives it.
    promoter
        How many bases upstream and downstream of a transcription start a promoter reaches; by default (1500, 500).
    window
        The largest distance, in bases, between a region and a distal gene.
    expression
        The modality with expression; by default the only other one.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.

    Returns
    -------
    The best region first, and its closest gene first: ``region``, its coordinates, ``delta_beta`` and ``padj``;
    ``gene``; ``relation``, which is ``"promoter"``, ``"body"`` or ``"distal"``; and ``tss_distance``, which is negative
    upstream. A region without a gene has one row. With a MuData there are also the ``correlation`` of the region's
    methylation with expression, from :func:`~dmrkit.tl.eqtm` with the result's covariates and subjects, and the gene's
    ``log_fold_change`` in the result's contrast, on the scale of the expression. Each has a p-value and a false
    discovery rate: ``correlation_padj`` among these pairs, and ``expression_padj`` among all genes. Results of
    :func:`~dmrkit.tl.logistic`, :func:`~dmrkit.tl.cox` and :func:`~dmrkit.tl.cell_type_effects` get none of these.

    Examples
    --------
    >>> import pandas as pd
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.scan(adata, "group")
    >>> genes = pd.DataFrame(dict(gene_id=["ABC1"], chrom="chr5", start=23_000, end=60_000, strand="+"))  # or a GTF
    >>> table = dk.get.genes(adata, "scan", genes=genes, genome="simulated")
    >>> table[["Chromosome", "gene", "relation"]].dropna().reset_index(drop=True)
      Chromosome  gene  relation
    0       chr5  ABC1  promoter
    """
    adata = modality(data, mod, key)
    result, (upstream, downstream) = stored_result(adata, key), promoter or PROMOTER
    for name, count in (("promoter", upstream), ("promoter", downstream), ("window", window)):
        check_count(name, count, 0)
    hits = ranked(adata, result, key, alpha, min_delta)
    joined = len(getattr(data, "mod", ())) > 1 or expression is not None
    measured = Expression.of(data, adata, expression, genes, genome) if joined else None
    transcripts = measured.transcripts if measured else None
    if genes is not None and measured is None:
        transcripts = genes_for_probes(genes, placed_var(adata), build_of(adata), genome=genome)
    if transcripts is not None:
        found = by_position(hits, transcripts, (upstream, downstream), window)
    elif promoter is None:
        found = _listed(adata, result, hits)
    else:
        raise ValueError("promoter= needs the genes' positions, which a manifest lacks. Pass a GTF as genes=.")
    table = (
        hits.filter([*_OF_REGIONS, *result.params.get("annotation_features", ())])
        .reset_index(names="region")
        .join(found.set_index("row"))
        .reset_index(drop=True)
    )
    if measured and compares_methylation(adata, result.params):
        current_result(data, adata, key)
        choice = {"key": key, "alpha": alpha, "genes": genes, "genome": genome, "mod": mod}
        table = _with_expression(
            table, data, adata, result, measured, **choice, window=max(window, upstream, downstream)
        )
    return on_build(table, adata, result)
