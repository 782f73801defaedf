"""The sets of genes or regions with the most evidence."""

import numpy as np
from matplotlib.axes import Axes

from dmrkit._core.container import Data, modality
from dmrkit._core.results import result_keys
from dmrkit._design.provenance import current_result
from dmrkit._utils.checks import check_between, check_count
from dmrkit.pl import _style as style


def enrichment(
    data: Data,
    key: str = "enrich",
    *,
    n_terms: int = 15,
    alpha: float = 0.05,
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the p-values of the best sets of genes or regions, with their numbers of hits.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The ``key_added`` of a result of :func:`~dmrkit.tl.enrich` or :func:`~dmrkit.tl.enrich_regions`.
    n_terms
        The maximum number of sets to draw. Those without any hit are left out.
    alpha
        Sets whose ``padj`` is below this are coloured.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> adata.var["gene"] = [f"G{i // 5}" for i in range(600)]  # usually from the manifest
    >>> dk.tl.scan(adata, "group")
    >>> sets = dict(planted=adata.var.query("effect != 0")["gene"].tolist(), other=["G1", "G2", "G80"])
    >>> dk.tl.enrich(adata, "scan", gene_sets=sets)  # or gene_sets="go"
    >>> ax = dk.pl.enrichment(adata)
    """
    adata = modality(data, mod, key)
    of_regions = key in result_keys(adata, "enrich_regions")
    result = current_result(data, adata, key, "enrich_regions" if of_regions else "enrich")
    check_count("n_terms", n_terms, 1)
    check_between("alpha", alpha, 0, 1)
    params, terms = result.params, result.details["terms"]
    if of_regions:
        best = terms[terms["observed"] > 0].head(n_terms)
        names = best.index
        counts = [
            f"{n:,} loci, {fold:.1f}-fold" for n, fold in zip(best["observed"], best["fold_enrichment"], strict=True)
        ]
        title = f"Region sets among {params['n_loci']:,} loci with a hit"
    else:
        best = terms[terms["n_hit_genes"] > 0].head(n_terms)
        names = best["name"]
        counts = [f"{n_hit:,} of {n:,} genes" for n_hit, n in zip(best["n_hit_genes"], best["n_genes"], strict=True)]
        title = f"Gene sets among {params['n_hit_genes']:,} genes with a hit"

    ax = style.axes(ax, (8, 1.5 + 0.33 * max(len(best), 3)))
    rows, colours = np.arange(len(best)), np.where(best["padj"] < alpha, style.RED, style.GREYS[1])
    bars = ax.barh(rows, best["neg_log10_p"], 0.7, color=colours if len(best) else None)
    ax.bar_label(bars, counts, padding=3, fontsize="x-small", color=style.INK)
    ax.set_yticks(rows, [style.wrapped(name.replace("_", " "), 48) for name in names], fontsize="small")
    longest = best["neg_log10_p"].to_numpy().max(initial=1.0)
    ax.set(xlabel=style.MINUS_LOG_P, xlim=(0, 1.3 * longest), ylim=(max(len(best), 1) - 0.4, -0.6))
    if best.empty:
        style.say_empty(ax, "No region set has a hit" if of_regions else "No gene set has a hit")
    style.set_title(
        ax,
        title,
        f"{(terms['padj'] < alpha).sum():,} of {len(terms):,} sets at {style.error_rate(params, alpha)}",
    )
    return ax
