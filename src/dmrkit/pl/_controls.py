"""The samples' control probes."""

from matplotlib.axes import Axes

from dmrkit._core.container import Data
from dmrkit.pl import _style as style
from dmrkit.pl._checks import COLOURS, LIMIT, SIZE, name_samples, scatter, stored_checks
from dmrkit.pp._checks.assay import LEAST


def controls(data: Data, *, mod: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw each sample's bisulfite conversion against its intensity, with the thresholds of both checks.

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
    >>> truth = dk.datasets.simulate_idats("run4", 12, 1000)
    >>> adata = dk.io.read_idats("run4/SampleSheet.csv", probes="run4/manifest.csv", genome="simulated")
    >>> dk.pp.check_samples(adata)
    >>> ax = dk.pl.controls(adata)
    """
    checks, ax = stored_checks(data, mod), style.axes(ax, SIZE)
    style.set_title(ax, "Control probes")
    if "conversion" not in (metrics := checks["metrics"]):
        style.say_empty(ax, "No control probes")
        return ax
    x, y = metrics["intensity"], 100 * metrics["conversion"]
    scatter(ax, x, y, metrics["outcome"], COLOURS)
    ax.axvline(LEAST["intensity"], **LIMIT)
    ax.axhline(100 * LEAST["conversion"], **LIMIT)
    ax.set(xlabel="Intensity, over the median sample's", ylabel="Bisulfite conversion (%)", xlim=(0, None))
    ax.set_ylim(None, 101)
    style.legend_beside(ax)
    name_samples(ax, checks, x, y, "bisulfite conversion", "intensity", "missing", "failed detection")
    return ax
