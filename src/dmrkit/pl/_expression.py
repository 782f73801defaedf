"""The expression of the genes near a region, as a panel below its tracks."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from dmrkit._core.container import Data
from dmrkit._core.matrices import dense
from dmrkit._core.params import Params
from dmrkit._core.values import is_methylation
from dmrkit.io._table.tables import Source
from dmrkit.pl import _style as style
from dmrkit.tl._biology.region_genes import PROMOTER, WINDOW, Expression, by_position

_MOST_GENES = 5


def placed_expression(data: Data, adata: AnnData, genes: Source | None, genome: str | None) -> Expression | None:
    """Return the expression of a MuData, if it has one other modality whose genes can be placed."""
    others = {name: other for name, other in getattr(data, "mod", {}).items() if not is_methylation(other)}
    placed = [
        name for name, other in others.items() if other is not adata and (genes is not None or "Start" in other.var)
    ]
    return Expression.of(data, adata, placed[0], genes, genome) if len(placed) == 1 else None


def nearby_genes(
    data: Data, adata: AnnData, params: Params, measured: Expression, region: pd.DataFrame
) -> pd.DataFrame:
    """Return the closest genes that have a test, with it. Those without a symbol are left out, unless all are."""
    near = by_position(region, measured.transcripts, PROMOTER, WINDOW)
    if near.empty:
        return near
    near = (
        near.assign(gene_id=measured.ids_of(near))
        .join(measured.tests(data, adata, params), on="gene_id")
        .dropna(subset="padj")
    )
    return style.with_symbols(near).head(_MOST_GENES)


def draw_expression(
    ax: Axes, measured: Expression, genes: pd.DataFrame, groups: pd.Series, colours: dict[str, str]
) -> None:
    """Draw each gene's samples by group, with their means, above its fold change."""
    groups = groups[groups.index.isin(measured.rna.obs_names)]
    values = dense(measured.rna[groups.index, genes["gene_id"].to_list()].X)
    width, rng = 0.6 / len(colours), np.random.default_rng(0)
    for number, (level, colour) in enumerate(colours.items()):
        own = pd.DataFrame(values[(groups == level).to_numpy()])
        x = np.arange(len(genes)) + (number - (len(colours) - 1) / 2) * width
        spread = x + rng.uniform(-0.3, 0.3, own.shape) * width
        ax.scatter(spread, own, 7, colour, alpha=float(np.clip(3 / np.sqrt(len(groups)), 0.15, 0.7)), linewidths=0)
        ax.hlines(own.mean(), x - 0.42 * width, x + 0.42 * width, color=colour, linewidth=2)
    labels = []
    for gene in genes.itertuples():
        change = "" if pd.isna(gene.estimate) else f"log FC {gene.estimate:.2f}\n".replace("-", "\N{MINUS SIGN}")
        labels.append(f"{style.plain(style.elided(gene.gene, 13))}\n{gene.relation}\n{change}FDR {gene.padj:.2g}")
    ax.set_xticks(range(len(genes)), labels, fontsize=8)
    ax.tick_params(axis="x", length=0)
    ax.set(xlim=(-0.5, max(len(genes), 3) - 0.5), ylabel="Expression")
