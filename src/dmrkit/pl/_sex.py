"""The samples' predicted and recorded sex."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmrkit._core.container import Data
from dmrkit.pl import _style as style
from dmrkit.pl._checks import SIZE, name_samples, scatter, stored_checks
from dmrkit.pp._checks.sex import UNCLEAR

_SEXES = {"female": style.PALETTE[3], "male": style.BLUE, "not recorded": style.GREYS[1]}


def sex(data: Data, *, mod: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw each sample's X inactivation and Y intensity, coloured by recorded sex. Grey bands are inconclusive.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    ax
        Where to draw; by default a new figure.

    Examples
    --------
    >>> truth = dk.datasets.simulate_idats("run5", 12, 1000)
    >>> adata = dk.io.read_idats("run5/SampleSheet.csv", probes="run5/manifest.csv", genome="simulated")
    >>> dk.pp.check_samples(adata)
    >>> ax = dk.pl.sex(adata)
    """
    checks, ax = stored_checks(data, mod), style.axes(ax, SIZE)
    style.set_title(ax, "Sex")
    if "predicted_sex" not in (metrics := checks["metrics"]):
        style.say_empty(ax, "Too few probes on X")
        return ax
    table = metrics.reindex(columns=["x_inactivation", "y_signal", "recorded_sex"])
    x, y = table["x_inactivation"], table["y_signal"]
    if by_y := "y_signal" in metrics:
        ax.axhspan(*UNCLEAR["y_signal"], color=style.GREYS[1], alpha=0.3, linewidth=0)
    else:
        y = pd.Series(np.arange(1, len(x) + 1), x.index)
        ax.locator_params(axis="y", integer=True)
    ax.axvspan(*UNCLEAR["x_inactivation"], color=style.GREYS[1], alpha=0.3, linewidth=0)
    recorded = table["recorded_sex"].astype("str").fillna("not recorded")
    scatter(ax, x, y, recorded, _SEXES)
    # A sample of the wrong sex lies among the others, which would hide it.
    wrong = checks["findings"]["sample"][checks["findings"]["check"] == "sex"].astype("str")
    ax.scatter(x[wrong], y[wrong], 40, color=list(recorded[wrong].map(_SEXES)), edgecolors=style.INK)
    ax.set(xlabel="X inactivation", ylabel=r"$\log_2$ intensity of Y over X" if by_y else "Sample", xlim=(-0.04, 1.04))
    style.legend_beside(ax, title="Recorded", alignment="left")
    name_samples(ax, checks, x, y, "sex")
    return ax
