"""A result's Manhattan, volcano and QQ plots. All tests are one picture, and those that can be clicked lie on top."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgba_array
from scipy import ndimage

from dmrkit._core.results import Result
from dmrkit._genome.coordinates import CHROMOSOME_SPACING
from dmrkit._kernels.jit import Floats, Ints
from dmrkit.pl import _style as style
from dmrkit.pl._manhattan import chromosome_names, hit_threshold
from dmrkit.pl._qq import chance_band, n_ranked
from dmrkit.pl._report.packing import as_png, numbers

# Pixels across and up, and the colours of nothing, of the two greys, and of hits.
_MANHATTAN, _VOLCANO = (1500, 420), (700, 480)
_COLOURS = (255 * to_rgba_array(["none", *style.GREYS[::-1], "#E9A778"])).astype(np.uint8)
_DOT = np.array([[0, 1, 1, 1, 0], *[[1] * 5] * 3, [0, 1, 1, 1, 0]], bool)
_MOST_CLICKABLE, _N_RANKS = 800, 300


def _cloud(x: Floats, y: Floats, colour: Ints, limits: tuple[float, float], top: float, size: tuple[int, int]) -> str:
    """Return a picture of points, in which a higher colour covers a lower one."""
    known = np.isfinite(x)
    across = ((x[known] - limits[0]) / (limits[1] - limits[0]) * size[0]).astype(np.int64).clip(0, size[0] - 1)
    down = ((1 - y[known] / top) * size[1]).astype(np.int64).clip(0, size[1] - 1)
    codes = np.zeros(size[::-1], np.uint8)
    np.maximum.at(codes, (down, across), colour[known].astype(np.uint8))
    return as_png(_COLOURS[ndimage.grey_dilation(codes, footprint=_DOT)])


def _qq(result: Result, y: Floats) -> dict[str, Any]:
    n = n_ranked(result, len(y))
    ranks = np.unique(np.geomspace(1, max(len(y), 1), _N_RANKS).round().astype(np.int64))[: len(y)]
    expected, low, high = chance_band(n)
    return {
        "expected": numbers(-np.log10(ranks / (n + 1))),
        "observed": numbers(np.sort(y)[::-1][ranks - 1]),
        "band": numbers([expected, low, high]),
    }


def overview(
    result: Result, tests: pd.DataFrame, clickable: pd.DataFrame, extents: pd.DataFrame | None, alpha: float
) -> dict[str, Any]:
    """Return what the page needs for the plots. ``extents`` lay out the chromosomes, in the order of their codes."""
    y, hit, effect = tests["neg_log10_p"].to_numpy(), (tests["padj"] < alpha).to_numpy(), tests["effect"].to_numpy()
    threshold = hit_threshold(result, y, hit, alpha)
    top = 1.08 * y[np.isfinite(y)].max(initial=max(threshold, 1))
    clickable = clickable.drop_duplicates("locus").nlargest(_MOST_CLICKABLE, "neg_log10_p")
    points = {"locus": clickable["locus"].tolist(), "y": numbers(clickable["neg_log10_p"], 2)}
    plots: dict[str, Any] = {"top": top, "threshold": threshold, "points": points, "qq": _qq(result, y)}

    if np.isfinite(effect).any():
        reach = 1.08 * (np.abs(effect[np.isfinite(effect)]).max() or 1)
        cloud = _cloud(effect, y, np.where(hit, 3, 1), (-reach, reach), top, _VOLCANO)
        plots["volcano"] = {"limits": [-reach, reach], "cloud": cloud, "x": numbers(clickable["effect"])}
    if extents is not None:
        shifts = extents["shift"].to_numpy(float)

        def along(table: pd.DataFrame) -> Floats:
            chromosome, middle = np.divmod((table["low"] + table["high"]).to_numpy() // 2, CHROMOSOME_SPACING)
            return np.where(table["low"] < 0, np.nan, shifts[chromosome] + middle)

        low, high = (shifts + extents["first"]).min(), (shifts + extents["last"]).max()
        limits = low - 0.01 * (high - low) - 1, high + 0.01 * (high - low) + 1
        colour = np.where(hit, 3, 2 - tests["low"].to_numpy() // CHROMOSOME_SPACING % 2)
        names = chromosome_names(extents)
        plots["manhattan"] = {
            "limits": limits,
            "cloud": _cloud(along(tests), y, colour, limits, top, _MANHATTAN),
            "x": numbers(along(clickable), 0),
            "ticks": names.index.tolist(),
            "names": names.tolist(),
        }
    return plots
