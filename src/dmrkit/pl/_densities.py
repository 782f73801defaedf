"""Each sample's distribution of betas."""

import numpy as np
from matplotlib.axes import Axes

from dmrkit._core.container import Data
from dmrkit.pl import _style as style
from dmrkit.pl._checks import COLOURS, SIZE, stored_checks


def densities(data: Data, *, mod: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw each sample's density of autosomal betas at the time of its checks. A good sample has two peaks.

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
    >>> truth = dk.datasets.simulate_idats("run3", 12, 1000)
    >>> adata = dk.io.read_idats("run3/SampleSheet.csv", probes="run3/manifest.csv", genome="simulated")
    >>> dk.pp.check_samples(adata)
    >>> ax = dk.pl.densities(adata)
    """
    checks, ax = stored_checks(data, mod), style.axes(ax, SIZE)
    curves = np.asarray(checks["densities"])
    betas = (np.arange(curves.shape[1]) + 0.5) / curves.shape[1]
    for outcome, colour in COLOURS.items():
        if (own := (checks["metrics"]["outcome"] == outcome).to_numpy()).any():
            lines = ax.plot(
                betas, curves[own].T, color=colour, linewidth=0.9, alpha=0.5 if outcome == "passed" else 0.9
            )
            lines[0].set_label(f"{outcome} ({own.sum()})")
    ax.set(xlabel="Beta", ylabel="Density", xlim=(0, 1), ylim=(0, None))
    style.set_title(ax, "Distribution of betas")
    style.legend_beside(ax)
    return ax
