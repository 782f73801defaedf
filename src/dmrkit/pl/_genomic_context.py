"""Where the hits lie in genes and islands."""

from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmrkit._core.container import Data, modality
from dmrkit._core.hits import Direction, find_hits, probe_annotation
from dmrkit._core.results import Result
from dmrkit._genome import links
from dmrkit._utils.checks import check_choice
from dmrkit.pl import _style as style

# As they follow each other along a gene.
_ORDER = ["TSS1500", "TSS200", "5'UTR", "1stExon", "Body", "3'UTR", "Unknown", "Intergenic"]
_WORDS = {"1stExon": "First exon", "Unknown": "Part unknown", "OpenSea": "Open sea"}
_HEIGHT = 0.4


def _classes(var: pd.DataFrame) -> dict[str, pd.Categorical]:
    """Return each probe's class, for the kinds of annotation that there are."""
    found = {}
    if "gene_part" in var:
        found["gene_part"] = pd.Categorical(var["gene_part"].astype("str"), _ORDER)
    elif "gene" in var:
        parts = links.describe_links(links.listed_links(var), len(var))["gene_part"]
        found["gene_part"] = parts.array.reorder_categories(_ORDER)
    if (islands := links.listed_islands(var)) is not None:
        found["island_relation"] = islands
    return found


def genomic_context(
    data: Data,
    key: str,
    *,
    by: Literal["gene_part", "island_relation"] | None = None,
    alpha: float = 0.05,
    min_cpgs: int = 1,
    direction: Direction | None = None,
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the fraction of the hits' probes in each gene part and island relation, beside that of all tested probes.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The result's ``key_added``. The annotation comes from :func:`~dmrkit.tl.annotate` if it made that result, and
        else from ``var``.
    by
        The one kind of annotation to draw; by default each that there is.
    alpha
        A hit has a ``padj`` below this.
    min_cpgs
        Use the regions with at least this many CpGs.
    direction
        ``"hyper"`` or ``"hypo"``, for the hits whose estimate is positive or negative.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> adata.var["island_relation"] = ["Island", "N_Shore", "OpenSea"] * 200  # usually from the manifest
    >>> dk.tl.scan(adata, "group")
    >>> ax = dk.pl.genomic_context(adata, "scan")
    """
    result = Result.with_probes(adata := modality(data, mod, key), key)
    found, classes = find_hits(result, key, alpha, min_cpgs, direction), _classes(probe_annotation(adata, result))
    if by is not None:
        check_choice("by", by, ("gene_part", "island_relation"))
    if not (shown := [values for name, values in classes.items() if by in (None, name)]):
        raise ValueError(
            f"Neither var nor {key!r} says what {by or 'genes or islands'} the probes have. Run dmrkit.tl.annotate "
            "with genes= or islands=, and pass its key."
        )
    tables, top = [], 0.0
    for values in shown:
        counts = pd.DataFrame({name: values[getattr(found, name)].value_counts() for name in ("hit", "background")})
        counts = counts[(counts["background"] > 0) | (counts.index != "Unknown")]
        tables.append(
            (100 * counts / counts.sum().clip(lower=1)).assign(n=counts["hit"], y=top + np.arange(len(counts)))
        )
        top += len(counts) + 0.7
    shares = pd.concat(tables)

    ax = style.axes(ax, (6.5, 1.4 + 0.34 * top))
    which = f"{direction}methylated hits" if direction else "hits"
    labels = f"In {which} ({found.hit.sum():,})", f"All tested ({found.background.sum():,})"
    bars = ax.barh(shares["y"] - _HEIGHT / 2, shares["hit"], _HEIGHT, color=style.RED, label=labels[0])
    ax.barh(shares["y"] + _HEIGHT / 2, shares["background"], _HEIGHT, color=style.GREYS[1], label=labels[1])
    if found.hit.any():
        ax.bar_label(bars, [f"{n:,}" for n in shares["n"]], padding=2, fontsize="x-small", color=style.INK)
    ax.set_yticks(shares["y"], [_WORDS.get(name, name) for name in shares.index])
    ax.set(xlabel="Share of probes (%)", ylim=(top - 1, -1.6))
    ax.margins(x=0.1)
    ax.legend(frameon=False, loc="upper left", ncols=2, fontsize="small", borderaxespad=0.1)
    title = ", ".join(result.params[name] for name in ("tool", "contrast") if name in result.params) or key
    style.set_title(ax, title, *([] if found.hit.any() else [f"No hits with padj < {alpha:g}"]))
    return ax
