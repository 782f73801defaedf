"""The cell types that each sample is a mixture of."""

from os import fspath
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from dmrkit._core.container import Data
from dmrkit._core.values import Scale, Values
from dmrkit._genome.coordinates import base_ids
from dmrkit._kernels.jit import Floats
from dmrkit._methods.confounders.common import shared_docs, store_covariates
from dmrkit._methods.confounders.huber import huber
from dmrkit._methods.shared.analysis import Tool
from dmrkit._utils.checks import check_between
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.datasets._studies import CELL_REFERENCES, cell_reference
from dmrkit.io._matrix import read_matrix
from dmrkit.io._table.columns import storable
from dmrkit.io._table.tables import Source, open_table

_PROBES_PER_TYPE = 3


def _read_reference(source: Source) -> pd.DataFrame:
    """Return probes x cell types, under the probes' ids without EPIC v2's suffixes."""
    if isinstance(source, str) and source in CELL_REFERENCES:
        source = cell_reference(source)
    elif isinstance(source, str) and not Path(source).expanduser().exists():
        raise ValueError(f"reference={source!r} is neither a file nor one of {listing(CELL_REFERENCES)}.")
    matrix = read_matrix(open_table(source, "cell types"), None, float, None)
    table = pd.DataFrame(matrix.values.T, base_ids(matrix.var.index), storable(matrix.obs.index))
    if (outside := ((table < 0) | (table > 1)).any()).any():
        raise ValueError(
            f"A reference holds betas in [0, 1], but {listing(table.columns[outside])} of {matrix.source} has values "
            f"from {table.min(axis=None):.4g} to {table.max(axis=None):.4g}."
        )
    if table.shape[1] < 2:
        raise ValueError(f"A reference needs at least two cell types; {matrix.source} has {listing(table.columns)}.")
    if len(incomplete := table.index[table.isna().any(axis=1)]):
        logger.warning("Leaving out %d reference probes with missing values: %s.", len(incomplete), listing(incomplete))
    return table.dropna().groupby(level=0).mean().rename_axis(columns=None)


def _betas(tool: Tool, probes: pd.Index) -> pd.DataFrame:
    """Return probes x samples for those of ``probes`` that have values, replicates averaged."""
    adata, ids = tool.adata, base_ids(tool.adata.var_names)
    values = Values(adata, tool.params["layer"], tool.params["scale"], np.arange(adata.n_obs))
    if values.scale == "linear":
        raise ValueError("Cell fractions need methylation, as betas or M-values, but these data have scale='linear'.")
    columns = np.flatnonzero(ids.isin(probes))
    stored: Floats = values.read(columns)
    betas = stored if values.scale == "beta" else special.expit(np.log(2) * stored)
    tool.params["scale"] = values.scale
    return pd.DataFrame(betas, ids[columns], adata.obs_names).groupby(level=0).mean().dropna(how="all")


def _describe(source: Source) -> str:
    if isinstance(source, pd.DataFrame):
        return "DataFrame"
    return ", ".join(map(fspath, source)) if isinstance(source, tuple) else fspath(source)


@shared_docs
def cell_fractions(
    data: Data,
    reference: Source = "blood",
    *,
    min_match: float = 0.5,
    layer: str | None = None,
    scale: Scale | None = None,
    key_added: str = "cell_fractions",
    mod: str | None = None,
    copy: bool = False,
) -> Data | None:
    """Estimate each sample's cell types by robust regression on a reference (EpiDISH's RPC, Teschendorff 2017).

    Adjust for them with ``covariates=["cell_fractions"]``.

    Parameters
    ----------
    {data}
    reference
        One of EpiDISH's, which is downloaded once: ``"blood"`` (7 cell types), ``"blood12_450k"`` or
        ``"blood12_epic"`` (12). Or your own probes x cell types of mean betas, as a DataFrame or a file.
    min_match
        The share of the reference's probes that must have values, and at least three for each cell type. A single
        sample with fewer gets NaN.
    {source}
    {target}

    Returns
    -------
    The copy, if asked for. Writes ``obsm[key_added]``, whose rows sum to 1, and ``uns[key_added]`` with ``params`` and
    ``n_probes``, the number of reference probes found.
    """
    tool = Tool("cell_fractions", locals() | {"n_jobs": 1})
    check_between("min_match", min_match, 0, 1)
    profiles = _read_reference(reference)
    betas, (n_probes, n_types) = _betas(tool, profiles.index), profiles.shape
    needed = max(int(np.ceil(min_match * n_probes)), _PROBES_PER_TYPE * n_types)
    enough = betas.count() >= needed
    if not enough.any():
        raise ValueError(
            f"Too few reference probes: the data have {betas.count().max():,} of the reference's {n_probes:,}, and "
            f"{needed:,} are needed for its {n_types} cell types with min_match={min_match}. The reference has ids "
            f"such as {listing(profiles.index[:2])}, and the data {listing(tool.adata.var_names[:2])}. Estimate "
            "fractions before filtering probes, with a reference for this array."
        )
    shared = profiles.loc[betas.index].to_numpy()
    if (rank := np.linalg.matrix_rank(with_intercept(shared)) - 1) < n_types:
        raise ValueError(
            f"The {len(shared):,} shared probes tell only {rank} of the {n_types} cell types apart "
            f"({listing(profiles.columns, limit=20)}): one is constant, or a copy or a mixture of others. Leave it out."
        )
    estimates = {sample: fractions(shared, betas[sample].to_numpy()) for sample in betas.columns[enough]}
    table = pd.DataFrame(estimates, profiles.columns).T.reindex(tool.adata.obs_names)
    if len(failed := table.index[table.isna().any(axis=1)]):
        logger.warning(
            "%d samples get no fractions, as they have fewer than %d reference probes or resemble no cell type: %s.",
            len(failed),
            needed,
            listing(failed),
        )
    logger.info("cell_fractions: %d cell types, from %d of %d reference probes.", n_types, len(shared), n_probes)
    tool.params |= {"reference": _describe(reference), "samples_dropped": failed}
    return store_covariates(tool, table, n_probes=len(shared))


def with_intercept(profiles: Floats) -> Floats:
    """Return the design of a regression on probes x cell types."""
    return np.c_[np.ones(len(profiles)), profiles]


def fractions(profiles: Floats, betas: Floats) -> Floats:
    """Return one sample's fractions from its observed probes; NaN if they fit no cell type, or tell none apart."""
    seen = ~np.isnan(betas)
    design = with_intercept(profiles[seen])
    if np.linalg.matrix_rank(design) == design.shape[1]:
        shares = huber(design, betas[seen])[1:].clip(0)
        if shares.sum() > 1e-8:
            return shares / shares.sum()
    return np.full(profiles.shape[1], np.nan)
