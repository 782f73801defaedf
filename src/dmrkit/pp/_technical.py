"""The summaries of control probes that IDAT files come with."""

import pandas as pd
from anndata import AnnData

from dmrkit._utils.text import listing


def samples_without_controls(adata: AnnData) -> pd.Index:
    """Return the samples that have no row in a study's summaries of the control probes."""
    return adata.obs_names[pd.DataFrame(adata.obsm["technical"]).isna().all(axis=1)]


def control_summaries(adata: AnnData) -> pd.DataFrame:
    """Return samples x summaries of the control probes."""
    if "technical" not in adata.obsm:
        raise ValueError(
            "There are no signals of control probes in obsm['technical'], which dmrkit.io.read_idats writes. A matrix "
            "can be normalised with method='quantile'."
        )
    summaries = pd.DataFrame(adata.obsm["technical"])
    if len(without := samples_without_controls(adata)):
        raise ValueError(
            f"{len(without)} of the samples, such as {listing(without, limit=2)}, have no signals of control probes, "
            "as when a matrix was joined to IDAT files. Such a study can be normalised with method='quantile'."
        )
    return summaries
