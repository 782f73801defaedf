"""What the plots of the samples' checks share."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from dmrkit._core.container import Data, modality
from dmrkit.pl import _style as style
from dmrkit.pl._labels import label_points
from dmrkit.pp._checks.findings import KEY

COLOURS = {"passed": style.GREYS[0], "flagged": style.BLUE, "failed": style.RED}
_MOST_NAMED = 8
SIZE = (5.6, 3.8)
LIMIT: dict[str, Any] = {"color": style.INK, "linestyle": "--", "linewidth": 0.8}


def stored_checks(data: Data, mod: str | None) -> Mapping[str, Any]:
    """Return what ``pp.check_samples`` has stored."""
    if KEY not in (adata := modality(data, mod, KEY)).uns:
        raise KeyError("The samples have not been checked. Run dmrkit.pp.check_samples first.")
    return adata.uns[KEY]


def scatter(ax: Axes, x: pd.Series, y: pd.Series, groups: pd.Series, colours: dict[str, str]) -> None:
    """Draw the samples, coloured by group."""
    for level, colour in colours.items():
        if (own := (groups == level) & x.notna() & y.notna()).any():
            ax.scatter(x[own], y[own], 22, color=colour, alpha=0.85, linewidths=0, label=f"{level} ({own.sum()})")


def name_samples(ax: Axes, checks: Mapping[str, Any], x: pd.Series, y: pd.Series, *names: str) -> None:
    """Name the first samples that have a finding of one of these checks."""
    findings, metrics = checks["findings"], checks["metrics"]
    named = findings["sample"][findings["check"].isin(names)].astype("str").unique()[:_MOST_NAMED]
    texts = metrics.get("name", metrics.index.to_series())
    label_points(ax, [(style.elided(texts[own], 24), x[own], y[own], False) for own in named])
