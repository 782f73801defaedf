"""How many blocks have each size."""

import pandas as pd

from dmrkit._core.container import Data, modality
from dmrkit._design.provenance import stored_result
from dmrkit._design.terms import Names, as_list
from dmrkit.get._tables import ranked


def block_sizes(data: Data, keys: Names = "gbdmr", *, alpha: float = 0.05, mod: str | None = None) -> pd.DataFrame:
    """Count hits by their number of CpGs, as Table 1 of the gbdmr paper does. A hit of one CpG is a DMP.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    keys
        The results to count, each of which gets a column.
    alpha
        A hit has a ``padj`` below this.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.

    Returns
    -------
    A row for each size, and then the totals ``"DMPs"``, ``"DMRs"`` and ``"CpGs in DMRs"``.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.gbdmr(adata, "group")
    >>> dk.get.block_sizes(adata).loc[["DMPs", "DMRs", "CpGs in DMRs"], "gbdmr"].to_dict()
    {'DMPs': 0, 'DMRs': 3, 'CpGs in DMRs': 23}
    """
    sizes = {}
    for key in as_list(keys):
        adata = modality(data, mod, key)
        sizes[key] = ranked(adata, stored_result(adata, key), key, alpha)["n_cpgs"].value_counts()
    table = pd.DataFrame(sizes).fillna(0).astype(int).sort_index()
    several = table[table.index > 1]
    totals = {"DMPs": table[table.index == 1], "DMRs": several, "CpGs in DMRs": several.mul(several.index, axis=0)}
    return pd.concat([table, pd.DataFrame({name: part.sum() for name, part in totals.items()}).T]).rename_axis("n_cpgs")
