"""Drop the samples that should not be analysed."""

from dmrkit._core.container import Data, modality
from dmrkit.pp._dropping import drop_failing, unusable


def filter_samples(
    data: Data,
    *,
    max_missing: float | None = None,
    max_detection_p: float | None = None,
    mod: str | None = None,
    copy: bool = False,
) -> Data | None:
    """Drop samples, and list each with its reason in ``uns["dropped_samples"]``.

    On arrays, do this before filtering probes. In sequencing do it afterwards, as few samples cover many of the sites.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    max_missing
        Drop a sample in which a larger fraction of the probes is missing or fails: by default 0.1. In
        sequencing, by default a sample needs reads at a tenth as many sites as the average sample has.
    max_detection_p
        A value fails if its ``layers["detection_p"]`` is above this, and every tool then takes it as missing. The
        default is 0.01. A filter records the limit that it is given, for the tools and for later filters.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Examples
    --------
    >>> adata = dk.datasets.simulate(20, 600, n_regions=3)
    >>> adata.X[0, :300] = float("nan")
    >>> dk.pp.filter_samples(adata, max_missing=0.1)
    >>> adata.n_obs, adata.uns["dropped_samples"].index.tolist()
    (19, ['sample0000'])
    """
    reasons, max_missing = unusable(modality(data, mod), "samples", max_missing, max_detection_p)
    return drop_failing(data, mod, copy, "samples", reasons, max_missing, max_detection_p)
