"""The cohorts of a meta-analysis, side by side."""

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from dmrkit import get
from dmrkit._core.results import Result
from dmrkit.io._summaries import tests_key
from dmrkit.pl import _style as style

_LABELS = {
    "z per root of n": "z per root of the sample size",
    "beta": "Change in beta",
    "m": "Change in M-value",
    "sd": "Change in SDs of M-values",
}


def forest(
    data: AnnData,
    test: str | int | None = None,
    *,
    key: str | None = None,
    leave_one_out: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw each cohort's effect on a CpG or region with its 95% interval, above the pooled effects.

    A square's area is its cohort's weight. :func:`dmrkit.get.cohorts` has the numbers.

    Parameters
    ----------
    data
        A result of :func:`~dmrkit.tl.meta` or :func:`~dmrkit.tl.dmrff_meta`.
    test
        A probe's id, or with ``key`` a region's; by default the strongest.
    key
        A result of regions.
    leave_one_out
        Draw the meta-analysis without each cohort, in place of the cohort.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> north, south = adata[:30].copy(), adata[30:].copy()  # two cohorts
    >>> tables = dict(north=dk.tl.cohort_summary(north, "group"), south=dk.tl.cohort_summary(south, "group"))
    >>> meta = dk.tl.meta(tables)
    >>> ax = dk.pl.forest(meta)
    """
    table, params = get.cohorts(data, test, key=key), Result.read(data, tests_key(data)).params
    about, n, effect = table.attrs, len(table) - 2, str(params.get("effect", ""))
    names = list(table.index)
    columns = ["ci_low", "estimate", "ci_high"]
    ends = table[columns].to_numpy(copy=True).T
    if leave_one_out:
        names[:n] = [f"Without {name}" for name in names[:n]]
        ends[:, :n] = table[[f"{column}_without" for column in columns]][:n].T
    ratio = effect.startswith("log ")
    low, middle, high = np.exp(ends) if ratio else ends
    y = -np.r_[np.arange(n), n + 0.4, n + 1.4]

    ax = style.axes(ax, (7, 1.5 + 0.3 * len(table)))
    ax.axvline(float(ratio), color=style.GREYS[1], linewidth=0.8, zorder=0)
    ax.axvline(middle[n + (params.get("model") == "random")], color=style.RED, linewidth=0.8, linestyle=":", zorder=0)
    ax.hlines(y[:n], low[:n], high[:n], color=style.INK, linewidth=1)
    weights = np.full(n, 0.3) if leave_one_out else table["weight"][:n] / table["weight"].max()
    ax.scatter(middle[:n], y[:n], 90 * weights, style.BLUE, marker="s", linewidths=0, zorder=3)
    for row in (n, n + 1):
        corners = [low[row], middle[row], high[row], middle[row]]
        ax.fill(corners, y[row] + np.array([0, 0.3, 0, -0.3]), color=style.RED, linewidth=0)
    ax.set_yticks(y, [style.plain(style.elided(name, 30)) for name in names])
    digits = int(np.clip(1 - np.floor(np.log10(np.nanmin(high - low) / 4)), 0, 12))
    numbers = [f"{b:.{digits}f} ({a:.{digits}f} to {c:.{digits}f})" for a, b, c in zip(low, middle, high, strict=True)]
    beside = ax.secondary_yaxis("right")
    beside.set_yticks(
        y, [text.replace("-", "\N{MINUS SIGN}") * ("nan" not in text) for text in numbers], fontsize="small"
    )
    for one, side in ((ax, "left"), (beside, "right")):
        one.tick_params(axis="y", length=0)
        one.spines[side].set_visible(False)
    if ratio:
        ax.set_xscale("log")
        for set_formatter in (ax.xaxis.set_major_formatter, ax.xaxis.set_minor_formatter):
            set_formatter(lambda x, _: f"{x:g}" if np.ptp(np.log10(ax.get_xlim())) < 1 or f"{x:e}"[0] in "125" else "")
    else:
        ax.locator_params(axis="x", nbins=5)
    label = effect.removeprefix("log ").capitalize() if ratio else _LABELS.get(effect, "Effect")
    ax.set(xlabel=f"{label}, with its 95% interval", ylim=(y[-1] - 0.7, 0.7))
    differ = f", I\N{SUPERSCRIPT TWO} = {about['i2']:.0%}, heterogeneity p = {about['pvalue_heterogeneity']:.2g}" * (
        n > 1
    )
    style.set_title(ax, params["contrast"], f"{about['name']}{differ}")
    return ax
