"""How deeply each sample was sequenced."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmrkit._kernels.jit import Floats
from dmrkit.pl import _style as style

_MOST_NAMED = 40


def draw_depth(reaching: Floats, means: pd.Series, groups: pd.Series, colours: dict[str, str], ax: Axes) -> None:
    """Draw each sample's mean depth, and the share of the sites at which it has at least 0, 1, 2, ... reads."""
    figure, grid = ax.figure, style.split(ax, 1, 2)
    bars, curves = (style.axes(figure.add_subplot(place), (0, 0)) for place in (grid[0], grid[1]))
    shown = np.arange(1, min(max((reaching.max(axis=0) > 0.02).sum() + 1, 10), reaching.shape[1]))
    names: list[str] = []
    for level, colour in colours.items():
        own = (groups == level).to_numpy()
        name = f"{style.plain(style.elided(level, 20))} ({own.sum()})"
        bars.bar(len(names) + np.arange(own.sum()), means[own], color=colour)
        lines = curves.plot(shown, reaching[own][:, shown].T, color=colour, linewidth=1, alpha=0.7)
        lines[0].set_label(name)
        names += [style.plain(style.elided(sample, 14)) for sample in means.index[own]]
    if len(names) <= _MOST_NAMED:
        bars.set_xticks(range(len(names)), names, rotation=90, fontsize="x-small")
    else:
        bars.set(xticks=[], xlabel="Samples")
    bars.set_ylabel("Mean reads per site")
    curves.set(xlabel="Reads", ylabel="Share of sites with at least as many", xlim=(1, shown[-1]), ylim=(0, 1.02))
    curves.locator_params(axis="x", integer=True)
    style.legend_beside(curves, title=style.wrapped(groups.name, 22), alignment="left")
