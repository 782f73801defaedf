"""One probe's values."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmrkit._core.container import Data, Samples, modality
from dmrkit._core.results import Result
from dmrkit._core.tables import with_tests
from dmrkit._core.values import Values, read_probes
from dmrkit._design.provenance import current_result
from dmrkit._genome.probe_ids import one_probe
from dmrkit.pl import _style as style
from dmrkit.pl._groups import as_groups, formula_columns, variables_of


def _strips(ax: Axes, levels: pd.Series, y: pd.Series, colours: dict[str, str], subjects: pd.Series | None) -> None:
    """Draw each level's values over their quartiles, and join those of one subject."""
    x = levels.cat.codes + np.random.default_rng(0).uniform(-0.22, 0.22, len(y))
    for _, own in x.groupby(subjects) if subjects is not None else ():
        if levels[own.index].nunique() > 1:
            ax.plot(own.sort_values(), y[own.sort_values().index], color=style.GREYS[1], linewidth=0.6, zorder=0)
    names, gap = [], " " if len(colours) > 3 else "\n"
    for place, (level, colour) in enumerate(colours.items()):
        own = y[levels == level].dropna()
        ax.scatter(x[own.index], own, s=14, color=colour, alpha=0.7, linewidths=0, rasterized=len(y) > 2000)
        ink = {"color": style.INK, "linewidth": 0.9}
        ax.boxplot(own, positions=[place], widths=0.6, showfliers=False, showcaps=False, boxprops=ink, medianprops=ink)
        names.append(style.group_name(level, 22 if len(colours) != 3 else 15) + f"{gap}(n = {len(own)})")
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if len(names) > 3 else {}
    ax.set_xticks(range(len(names)), names, fontsize="small", **slanted)


def _fitted(x: pd.Series, y: pd.Series, groups: pd.Series, terms: pd.DataFrame | None) -> pd.Series:
    """Return the least-squares fit of a formula's terms, or else of a straight line in each group."""
    if terms is None:
        within = pd.get_dummies(groups, dtype=float)
        terms = pd.concat([within, within.mul(x - x.mean(), axis=0)], axis=1)
    observed = terms[y.notna()]
    return observed @ np.linalg.lstsq(observed, y.dropna())[0]


def _trends(
    ax: Axes, x: pd.Series, y: pd.Series, groups: pd.Series, colours: dict[str, str], terms: pd.DataFrame | None
) -> None:
    """Draw the values against a measurement, with the fit in each group."""
    fitted = _fitted(x, y, groups, terms)
    several = len(colours) > 1
    for level, colour in colours.items():
        own = x[(groups == level) & y.notna()]
        name = style.group_name(level, 24)
        ax.scatter(own, y[own.index], s=14, color=colour, alpha=0.7, linewidths=0, label=name, rasterized=len(y) > 2000)
        if own.nunique() > 1:
            along = own.sort_values()
            ax.plot(along, fitted[along.index], color=colour if several else style.INK)
    if several:
        style.legend_beside(ax, title=style.wrapped(groups.name, 22), alignment="left")


def probe(
    data: Data,
    probe_id: str | None = None,
    *,
    key: str = "ewas",
    groupby: str | None = None,
    mod: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a probe's unadjusted betas against the tested variable, or against another.

    An interaction or a joint test shows all of its variables: levels in combination, or a fitted line for each.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    probe_id
        The probe; by default the result's strongest.
    key
        The result that gives the variable, the samples and the p-value. With ``groupby``, there need be none.
    groupby
        The ``obs`` column to draw the values against.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.ewas(adata, "group")
    >>> ax = dk.pl.probe(adata)  # the most significant probe
    >>> ax = dk.pl.probe(adata, "cg00000042", groupby="age")
    """
    adata = modality(data, mod, key)
    if groupby is None:
        result = current_result(data, adata, key)
    else:
        result = Result() if probe_id and key not in adata.uns else Result.read(adata, key)
    params, tests = result.params, result.probes
    if not adata.n_obs:
        raise ValueError("Summary statistics have no samples to draw.")
    if "region" in tests and "padj" not in tests:
        tests = with_tests(tests.dropna(subset="region"), result.regions)
    if probe_id is None and tests["neg_log10_p"].notna().any():
        probe_id = tests["neg_log10_p"].idxmax()
    column = one_probe(str(probe_id), adata.var_names)
    probe_id = adata.var_names[column]
    samples = Samples(data, adata)
    variables = variables_of(data, adata, params, groupby)
    values = Values(adata, params.get("layer"), params.get("scale"), adata.obs_names.get_indexer(variables.index))
    y = pd.Series(read_probes(values, np.array([column])).betas[0], variables.index)

    ax = style.axes(ax, (4.8 if variables.shape[1] == 1 else 6.4, 4.2))
    measurements = variables.select_dtypes(float)
    if measurements.empty:
        x, colours = as_groups(data, adata, variables)
        _strips(ax, x, y, colours, samples.column(subject) if (subject := params.get("subject")) else None)
    else:
        x = measurements.iloc[:, 0]
        others = variables.drop(columns=x.name)
        groups, colours = (pd.Series("", x.index), {"": style.BLUE}) if others.empty else as_groups(data, adata, others)
        # With a second measurement, a formula's fit is no curve over the first.
        terms = None if groupby or measurements.shape[1] > 1 else formula_columns(samples, params, x.index)
        _trends(ax, x, y, groups, colours, terms)
    ax.set(xlabel=style.wrapped(x.name, 50), ylabel="Value" if values.scale == "linear" else "Beta")
    lines = [str(probe_id)]
    if groupby is None and pd.notna(padj := tests["padj"].get(probe_id)):
        lines = [
            f"{probe_id}, {params['contrast']}",
            f"{params['tool']}: {'its region has ' * (result.has_regions)}padj = {padj:.2g}",
        ]
    style.set_title(ax, *lines)
    return ax
