"""The volcano plot."""

import numpy as np
from matplotlib.axes import Axes

from dmrkit._core.changes import change_column
from dmrkit._core.container import Data, modality
from dmrkit._utils.checks import check_count
from dmrkit.pl import _style as style
from dmrkit.pl._effects import effect_of
from dmrkit.pl._points import draw_layers, name_best
from dmrkit.pl._tests import headline, stored_tests


def volcano(
    data: Data, key: str, *, alpha: float = 0.05, n_labels: int = 5, mod: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each test's -log10 p-value against its change in beta, or against its estimate if it has none.

    A joint test is drawn at the largest change among its terms. A result's ``min_delta`` is drawn as dashed lines.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The name of a stored result: its ``key_added``, which by default is usually the tool's name.
    alpha
        Tests whose ``padj`` is below this are hits, coloured by their direction.
    n_labels
        How many of the best hits to label.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.ewas(adata, "group")
    >>> ax = dk.pl.volcano(adata, "ewas", n_labels=3)
    """
    result = stored_tests(adata := modality(data, mod, key), key, alpha)
    check_count("n_labels", n_labels, 0)
    params, tests = result.params, result.details.get("pairs", result.tests).dropna(subset="neg_log10_p")
    x, name, column = effect_of(tests, params)
    if len(x) and np.isnan(x).all():
        raise ValueError(f"{key!r} has p-values but no effects. Read them with read_sumstats(..., estimate=).")
    tests, x = tests[~np.isnan(x)], x[~np.isnan(x)]
    y, hit = tests["neg_log10_p"].to_numpy(), (tests["padj"] < alpha).to_numpy()

    ax = style.axes(ax, (5.4, 4.4))
    draw_layers(ax, x, y, [(~hit, style.GREYS[1]), (hit & (x < 0), style.BLUE), (hit & (x >= 0), style.RED)])
    ax.axvline(0, color=style.GREYS[1], linewidth=0.6, zorder=0)
    threshold = (params.get("min_delta") or 0) if column == change_column(params) else 0
    if threshold:
        for edge in (-threshold, threshold):
            ax.axvline(edge, color=style.GREYS[0], linewidth=0.8, linestyle="--", zorder=0)
    reach = 1.1 * (np.abs(x).max(initial=threshold) or 1)
    ax.set(xlim=(-reach, reach), ylim=(0, 1.12 * y.max(initial=1)), ylabel=style.MINUS_LOG_P)
    ax.set_xlabel(name)
    found = f"{np.sum(hit & (x < 0)):,} down, {np.sum(hit & (x >= 0)):,} up at {style.error_rate(params, alpha)}"
    style.set_title(ax, headline(params), found)
    name_best(ax, adata, result, tests, x, hit, n_labels)
    return ax
