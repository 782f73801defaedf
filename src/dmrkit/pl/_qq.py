"""The QQ plot."""

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from dmrkit._core.container import Data, modality
from dmrkit._core.results import Result
from dmrkit._kernels.jit import Floats
from dmrkit.pl import _style as style
from dmrkit.pl._points import count_hits, draw_layers
from dmrkit.pl._tests import headline, stored_tests


def n_ranked(result: Result, n_stored: int) -> int:
    """Return among how many tests the stored ones rank. After slicing, a table of probes has fewer than were made."""
    return max(int(result.details["n_tests"]) if result.has_regions else 0, n_stored, 1)


def chance_band(n: int) -> tuple[Floats, Floats, Floats]:
    """Return the -log10 p that is expected at some ranks of ``n`` independent tests, and its 95% limits."""
    ranks = np.unique(np.geomspace(1, n, 200).round())
    low, high = -np.log10(special.betaincinv(ranks, n + 1 - ranks, [[0.975], [0.025]]))
    return -np.log10(ranks / (n + 1)), low, high


def qq(data: Data, key: str, *, alpha: float = 0.05, mod: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw a result's p-values against those expected by chance, with lambda if the result stores all its tests.

    The band holds 95% of the p-values at each rank if the tests are independent. If a method reports only its best
    regions, they are drawn at the top ranks among all the tests that it made. With ``min_delta``, most p-values lie
    below the band, since most changes are smaller than that.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The name of a stored result: its ``key_added``, which by default is usually the tool's name.
    alpha
        Tests whose ``padj`` is below this are coloured.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.ewas(adata, "group")
    >>> ax = dk.pl.qq(adata, "ewas")
    """
    result = stored_tests(modality(data, mod, key), key, alpha)
    tests = result.details.get("pairs", result.tests)[["neg_log10_p", "padj"]]
    tests = tests.dropna().sort_values("neg_log10_p", ascending=False)
    n = n_ranked(result, len(tests))
    expected, hit = -np.log10(np.arange(1, len(tests) + 1) / (n + 1)), (tests["padj"] < alpha).to_numpy()

    ax = style.axes(ax, (4.6, 4.4))
    ax.fill_between(*chance_band(n), color=style.GREYS[1], alpha=0.4, linewidth=0)
    draw_layers(ax, expected, tests["neg_log10_p"].to_numpy(), [(~hit, style.GREYS[0]), (hit, style.RED)])
    style.against_chance(ax)
    summary = f"{n:,} tests, {count_hits(hit)} at {style.error_rate(result.params, alpha)}"
    # Lambda is that of the test of any change, whose p-values a threshold has replaced.
    if "inflation" in result.details and not result.params.get("min_delta"):
        summary = f"\N{GREEK SMALL LETTER LAMDA} = {result.details['inflation']:.2f}, {summary}"
    style.set_title(ax, headline(result.params), summary)
    return ax
