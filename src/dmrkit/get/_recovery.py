"""How much of what was planted a result has found."""

import numpy as np
import pandas as pd
from scipy import sparse

from dmrkit._core.container import Data, genome_of, modality
from dmrkit._core.results import Result
from dmrkit._kernels import status
from dmrkit.get._regions import regions


def recovery(data: Data, key: str, *, alpha: float = 0.05, mod: str | None = None) -> pd.DataFrame:
    """Compare a result's hits with the regions that a function of ``dmrkit.datasets`` planted.

    Parameters
    ----------
    data
        A simulated study, or one from :func:`dmrkit.datasets.plant`.
    key
        The name of a stored result: its ``key_added``, which by default is usually the tool's name.
    alpha
        A hit has a ``padj`` below this.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.

    Returns
    -------
    ``uns["truth"]`` with three more columns: whether any hit has a probe in the region (``found``, whose mean is the
    power), the fraction of its probes in hits (``covered``), and its ``jaccard`` overlap, in probes, with the hit that
    matches it best. ``attrs["n_false"]`` counts the hits outside all planted regions.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.scan(adata, "group")
    >>> planted = dk.get.recovery(adata, "scan")
    >>> planted["found"].tolist(), planted.attrs["n_false"]
    ([True, True, True], 0)
    """
    adata = modality(data, mod, key)
    if "truth" not in adata.uns:
        raise KeyError("Nothing was planted in this study. Make one with dmrkit.datasets.plant.")
    truth, genome = adata.uns["truth"], genome_of(adata)
    eligible = Result.read(adata, key).probes["status"].to_numpy()[genome.columns] != status.LABELS[status.NOT_OPEN_SEA]

    def membership(table: pd.DataFrame) -> sparse.csr_array:
        region, probe = genome.locate(table.reset_index(drop=True)) if len(table) else np.zeros((2, 0), np.int64)
        return sparse.csr_array((eligible[probe].astype(int), (region, probe)), (len(table), len(eligible)))

    planted, hits = membership(truth), membership(pd.DataFrame(regions(adata, key, alpha=alpha)))
    shared, size, jaccard = (planted @ hits.T).tocoo(), planted.sum(axis=1), np.zeros(len(truth))
    np.maximum.at(jaccard, shared.row, shared.data / (size[shared.row] + hits.sum(axis=1)[shared.col] - shared.data))
    table = truth.assign(found=jaccard > 0, covered=planted @ (hits.sum(axis=0) > 0) / size.clip(1), jaccard=jaccard)
    table.attrs["n_false"] = hits.shape[0] - len(np.unique(shared.col))
    return table
