"""Principal components of the control probes."""

from dmrkit._core.container import Data, modality
from dmrkit._utils.checks import check_count
from dmrkit.io._idat.controls import N_COMPONENTS, components
from dmrkit.pp._technical import control_summaries


def control_pcs(data: Data, *, n_pcs: int = N_COMPONENTS, mod: str | None = None, copy: bool = False) -> Data | None:
    """Recompute the principal components of the control probes, for example after dropping samples that failed.

    They show plates, chips and reagents, and no biology. Adjust for them with ``covariates=["control_pcs"]``, or give
    them to :func:`sva` as ``batch=["control_pcs"]``.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    n_pcs
        How many to keep.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes ``obsm["control_pcs"]``.

    Examples
    --------
    >>> truth = dk.datasets.simulate_idats("run9", 12, 1000, mishaps=False)
    >>> adata = dk.io.read_idats("run9/SampleSheet.csv", probes="run9/manifest.csv", genome="simulated")
    >>> dk.pp.control_pcs(adata, n_pcs=3)
    >>> adata.obsm["control_pcs"].shape
    (12, 3)
    """
    check_count("n_pcs", n_pcs, 1)
    found = components(control_summaries(modality(data, mod)), n_pcs)
    data = data.copy() if copy else data
    modality(data, mod).obsm["control_pcs"] = found
    return data if copy else None
