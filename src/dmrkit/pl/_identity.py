"""Which samples are from the same person."""

from matplotlib.axes import Axes

from dmrkit._core.container import Data
from dmrkit.pl import _style as style
from dmrkit.pl._checks import COLOURS, LIMIT, SIZE, name_samples, scatter, stored_checks
from dmrkit.pp._checks.identity import MIXED, SAME_PERSON


def identity(data: Data, *, mod: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw each sample's percentage of foreign DNA against its SNP correlation with the most similar sample.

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
    >>> truth = dk.datasets.simulate_idats("run6", 12, 1000)
    >>> adata = dk.io.read_idats("run6/SampleSheet.csv", probes="run6/manifest.csv", genome="simulated")
    >>> dk.pp.check_samples(adata)
    >>> ax = dk.pl.identity(adata)
    """
    checks, ax = stored_checks(data, mod), style.axes(ax, SIZE)
    style.set_title(ax, "Identity")
    if "foreign_dna" not in (metrics := checks["metrics"]):
        style.say_empty(ax, "Too few SNP probes")
        return ax
    x, y = metrics["closest_genotype"].fillna(0), 100 * metrics["foreign_dna"]
    scatter(ax, x, y, metrics["outcome"], COLOURS)
    ax.axvline(SAME_PERSON, **LIMIT)
    ax.axhline(100 * MIXED, **LIMIT)
    ax.set(xlabel="Correlation of SNPs with the closest sample", ylabel="Foreign DNA (%)")
    ax.set(xlim=(min(x.min(), 0) - 0.04, 1.04), ylim=(-1.5, max(y.max() + 3, 25)))
    style.legend_beside(ax)
    name_samples(ax, checks, x, y, "duplicate", "swap", "mixture")
    return ax
