"""One gene's expression against one CpG's or region's methylation."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmrkit._core.container import Data, modality
from dmrkit._core.values import read_probes
from dmrkit._design.omics import Omics
from dmrkit._design.provenance import current_result
from dmrkit._genome.coordinates import region_text
from dmrkit._genome.probe_ids import as_ids, named_by
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.linear import reduced_residuals
from dmrkit._kernels.runs import run_ids
from dmrkit._utils.text import listing
from dmrkit.pl import _style as style


def _choose_pair(pairs: pd.DataFrame, probe: str | None, region: int | None, gene: str | None) -> pd.Series:
    """Return the strongest of the pairs that fit."""
    chosen, asked = np.ones(len(pairs), bool), []
    if probe is not None:
        chosen &= "probe_id" in pairs and named_by(as_ids([probe]), pd.Index(pairs["probe_id"], dtype="str"))
        asked.append(f"probe={probe!r}")
    for name, value, columns in (
        ("region", region, ["region"]),
        ("gene", gene, ["gene_id", "gene_name"]),
    ):
        if value is not None:
            chosen &= pairs.filter(columns).isin([value]).any(axis=1).to_numpy()
            asked.append(f"{name}={value!r}")
    if not chosen.any():
        kind = "regions" if "region" in pairs else "probes"
        raise KeyError(f"None of the {len(pairs):,} tested pairs of {kind} and genes has {' and '.join(asked)}.")
    return pairs.iloc[np.where(chosen, pairs["neg_log10_p"], -1).argmax()]


def _scatter(ax: Axes, x: Floats, y: Floats, omics: Omics, color: str | None) -> None:
    look = {"s": 26 if len(x) < 100 else 12, "linewidths": 0.0, "alpha": 0.85}
    if color is None:
        ax.scatter(x, y, color=style.BLUE, **look)  # type: ignore[arg-type]
        return
    values = omics.samples.column(color)[omics.ids]
    numeric = pd.api.types.is_numeric_dtype(values) and values.nunique() > 2
    values = values.astype(float) if numeric else values.astype("str").fillna("missing")
    if omics.pools is not None:
        subjects = values.groupby(run_ids(omics.pools.bounds))
        values = subjects.mean() if numeric else subjects.first().mask(subjects.nunique() > 1, "mixed")
    if numeric:
        points = ax.scatter(x, y, c=values, plotnonfinite=True, **look)  # type: ignore[arg-type]
        points.set_cmap(points.get_cmap().with_extremes(bad=style.GREYS[1]))
        ax.figure.colorbar(points, ax=ax, label=style.wrapped(color, 40))
        return
    if len(levels := sorted(values.unique())) > len(style.PALETTE):
        raise ValueError(
            f"{color!r} has {len(levels)} levels, and there are {len(style.PALETTE)} colours to tell apart."
        )
    for level, colour in zip(levels, style.PALETTE, strict=False):
        own = (values == level).to_numpy()
        ax.scatter(x[own], y[own], color=colour, label=style.wrapped(level, 22), **look)  # type: ignore[arg-type]
    style.legend_beside(ax, title=style.wrapped(color, 20))


def eqtm(
    data: Data,
    key: str = "eqtm",
    *,
    probe: str | None = None,
    region: int | None = None,
    gene: str | None = None,
    color: str | None = None,
    adjusted: bool = True,
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a gene's expression against a CpG's or region's methylation, by default for the strongest pair.

    Parameters
    ----------
    data
        The MuData.
    key
        The ``key_added`` of a result of :func:`~dmrkit.tl.eqtm`.
    probe, region, gene
        Draw the strongest pair that has this probe id, region id, or gene id or name.
    color
        An ``obs`` column to colour by.
    adjusted
        Remove the covariates and subjects from both methylation and expression, as the test did, and draw the fitted
        line.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> from mudata import MuData
    >>> meth = dk.datasets.simulate(60, 600, n_regions=3)
    >>> table = (8 - 5 * meth.to_df().T[:1]).round(1).set_axis(["ABC1"])  # expression that falls with the first CpG
    >>> rna = dk.io.read_expression(table.assign(chrom="chr1", start=1, end=20_000), genome="simulated")
    >>> dk.tl.eqtm(mdata := MuData(dict(meth=meth, rna=rna)), covariates=["sex"])
    >>> ax = dk.pl.eqtm(mdata, color="group")
    """
    adata = modality(data, mod, key)
    result = current_result(data, adata, key, "eqtm")
    params = result.params
    if result.details["pairs"].empty:
        ax = style.axes(ax, (5.5, 4.5))
        style.say_empty(ax, "No pair of methylation and expression was tested")
        return ax
    pair, omics = _choose_pair(result.details["pairs"], probe, region, gene), Omics(data, adata, params, screen=False)
    if "region" in pair:
        own, members = result.regions.loc[pair["region"]], result.details["members"]
        ids = members["probe_id"][members["region"] == pair["region"]]
        name = own.get("name", region_text(own["Chromosome"], own["Start"], own["End"]))
    else:
        ids, name = [pair["probe_id"]], pair["probe_id"]
    columns, row = adata.var_names.get_indexer(ids), omics.rna.var_names.get_indexer([pair["gene_id"]])
    if min(*columns, *row) < 0 or set(omics.ids) != set(params["samples_used"]):
        raise ValueError(f"Some samples or probes of {listing([name, pair['gene_id']])} have changed. Run eqtm again.")
    sides = np.vstack([omics.predictors(read_probes(omics.methylation, columns)), omics.responses(row)])
    sides[:, np.isnan(sides).any(axis=0)] = np.nan
    centre = np.nanmean(sides, axis=1)
    has_nuisance = len(omics.model.columns) > 1 or len(omics.model.subjects) > 0
    residuals = reduced_residuals(omics.model, sides)
    if not np.isclose(pd.DataFrame(residuals.T).corr().iloc[0, 1], pair["correlation"], atol=1e-3):
        raise ValueError(f"The values of {listing([name, pair['gene_id']])} have changed. Run eqtm again.")
    x, y = residuals + centre[:, None] if adjusted else sides

    ax = style.axes(ax, (5.5 if color is None else 7, 4.5))
    _scatter(ax, x, y, omics, color)
    if adjusted or not has_nuisance:
        ends = np.array([np.nanmin(x), np.nanmax(x)])
        ax.plot(ends, centre[1] + pair["estimate"] * (ends - centre[0]), color=style.INK, linewidth=1)
    note = ", adjusted" if adjusted and has_nuisance else ""
    ax.set_xlabel(style.wrapped(f"{'M-value' if params['predictor'] == 'm' else 'Beta'}{note}: {name}", 55))
    ax.set_ylabel(style.wrapped(f"Expression{note}: {pair['gene_name']}", 45))
    distance = pair["tss_distance"]
    place = (
        "" if np.isnan(distance) else f", {abs(distance):,.0f} bp {'up' if distance < 0 else 'down'}stream of the TSS"
    )
    style.set_title(
        ax,
        f"r = {pair['correlation']:.2f}, padj = {pair['padj']:.2g}, {params['inference']}",
        f"{np.isfinite(x).sum():,} {'subject means' if omics.pools is not None else 'samples'}{place}",
    )
    return ax
