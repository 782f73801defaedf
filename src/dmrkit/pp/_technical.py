"""The summaries of control probes that IDAT files come with."""

import pandas as pd
from anndata import AnnData


def control_summaries(adata: AnnData) -> pd.DataFrame:
    """Return samples x summaries of the control probes."""
    if "technical" not in adata.obsm:
        raise ValueError(
            "There are no signals of control probes in obsm['technical'], which dmrkit.io.read_idats writes. A matrix "
            "can be normalised with method='quantile'."
        )
    return pd.DataFrame(adata.obsm["technical"])
