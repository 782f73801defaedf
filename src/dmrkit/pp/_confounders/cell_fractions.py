"""Cell fractions by robust partial correlations (Teschendorff et al. 2017, doi:10.1186/s12859-017-1511-5)."""

from pathlib import Path

import numpy as np
import pandas as pd

from dmrkit._core.betas import by_cpg, read_betas
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Params, Scale
from dmrkit._core.results import Result, digest
from dmrkit._core.source import Source
from dmrkit._genome.probe_ids import matching_pairs
from dmrkit._kernels.jit import Floats
from dmrkit._utils.checks import check_between
from dmrkit._utils.log import logger
from dmrkit._utils.text import described, listing
from dmrkit.io._examples import example_table
from dmrkit.io._matrix import read_matrix
from dmrkit.io._table.columns import storable
from dmrkit.io._table.tables import Source as TableSource
from dmrkit.io._table.tables import open_table
from dmrkit.pp._confounders.huber import huber

_FEWEST_PROBES_PER_TYPE = 3
# The file of each built-in reference, and the way to its table within that file.
_REFERENCES: dict[str, tuple[str, *tuple[str | int, ...]]] = {
    "blood": ("centDHSbloodDMC.m.rda",),
    "blood12_epic": ("cent12CT.m.rda",),
    "blood12_450k": ("cent12CT450k.m.rda",),
    "cord_blood": ("FlowSorted.CordBloodCombined.450k.compTable.rda",),
    "brain": ("modelBrainCoef.rda", "IDOL", 0),
}


def _read_reference(reference: TableSource) -> pd.DataFrame:
    """Return probes x cell types of mean betas."""
    if isinstance(reference, str) and reference in _REFERENCES:
        reference = example_table(*_REFERENCES[reference])
    elif isinstance(reference, str) and not Path(reference).expanduser().exists():
        raise ValueError(f"reference={reference!r} is neither a file nor one of {listing(_REFERENCES)}.")
    matrix = read_matrix(open_table(reference, "cell types"), None, float, None)
    table = pd.DataFrame(matrix.values.T, matrix.var.index, storable(matrix.obs.index))

    not_betas = ((table < 0) | (table > 1)).any()
    if not_betas.any():
        raise ValueError(
            f"A reference holds betas in [0, 1], but {listing(table.columns[not_betas])} of {matrix.source} has values "
            f"from {table.min(axis=None):.4g} to {table.max(axis=None):.4g}."
        )
    if table.shape[1] < 2:
        raise ValueError(f"A reference needs at least two cell types; {matrix.source} has {listing(table.columns)}.")
    incomplete = table.index[table.isna().any(axis=1)]
    if len(incomplete):
        logger.warning("Leaving out %d reference probes with missing values: %s.", len(incomplete), listing(incomplete))
    return table.dropna().rename_axis(columns=None)


def _with_intercept(profiles: Floats) -> Floats:
    """Return the design of a regression on probes x cell types."""
    return np.c_[np.ones(len(profiles)), profiles]


def _check_distinct(profiles: Floats, cell_types: pd.Index) -> None:
    """Raise if probes x cell types do not tell all the types apart."""
    n_distinct = np.linalg.matrix_rank(_with_intercept(profiles)) - 1
    if n_distinct < len(cell_types):
        raise ValueError(
            f"The {len(profiles):,} shared probes tell only {n_distinct} of the {len(cell_types)} cell types apart "
            f"({listing(cell_types, limit=20)}): one is constant, or a copy or a mixture of others. Leave it out."
        )


def _fractions(profiles: Floats, betas: Floats) -> Floats:
    """Return one sample's fractions from its observed probes: NaN if they tell no types apart, or fit none."""
    unknown = np.full(profiles.shape[1], np.nan)
    observed = ~np.isnan(betas)
    design = _with_intercept(profiles[observed])
    if np.linalg.matrix_rank(design) < design.shape[1]:
        return unknown

    # The regression has no constraints. Afterwards, negative weights become 0 and the rest are scaled to sum to 1.
    weights = huber(design, betas[observed])[1:].clip(0)
    return weights / weights.sum() if weights.sum() > 1e-8 else unknown


def cell_fractions(
    data: Data,
    reference: TableSource = "blood",
    *,
    min_match: float = 0.5,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "cell_fractions",
    copy: bool = False,
) -> Data | None:
    """Estimate cell fractions by robust regression on a reference (EpiDISH's RPC, Teschendorff et al. 2017).

    Adjust for them with ``covariates=["cell_fractions"]``.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    reference
        A built-in reference, which is downloaded once: ``"blood"`` (7 cell types), ``"blood12_450k"`` or
        ``"blood12_epic"`` (12), ``"cord_blood"`` (7) or ``"brain"`` (3). Or your own probes x cell types of mean betas,
        as a DataFrame or a file.
    min_match
        The fraction of the reference's probes that must have values, and at least three for each cell type. A single
        sample with fewer gets NaN.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"`` or ``"m"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Where to store the result.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes ``obsm[key_added]``, whose rows sum to 1, and ``uns[key_added]``
    with ``params`` and ``n_probes``, the number of reference probes found.

    Examples
    --------
    >>> adata = dk.datasets.simulate(4, 600, n_regions=0)
    >>> reference = dk.datasets.simulate(2, 600, n_regions=0, rng=1).to_df().T.set_axis(["T", "B"], axis=1)
    >>> adata.X = [[0.2, 0.8], [0.4, 0.6], [0.5, 0.5], [0.9, 0.1]] @ reference.to_numpy().T  # known mixtures
    >>> dk.pp.cell_fractions(adata, reference)  # for blood, leave the reference out
    >>> adata.obsm["cell_fractions"].round(2)
                  T    B
    sample0000  0.2  0.8
    sample0001  0.4  0.6
    sample0002  0.5  0.5
    sample0003  0.9  0.1
    """
    check_between("min_match", min_match, 0, 1)
    source = Source("cell_fractions", data, mod, layer, scale)
    output = Output(source, key_added, copy)
    adata = source.adata
    profiles = _read_reference(reference)

    reference_rows, columns = matching_pairs(profiles.index, adata.var_names)
    values = source.values(np.arange(adata.n_obs))
    betas = by_cpg(read_betas(adata, np.unique(columns), layer, scale)).dropna(how="all")
    n_probes, n_types = by_cpg(profiles).shape
    n_needed = max(int(np.ceil(min_match * n_probes)), _FEWEST_PROBES_PER_TYPE * n_types)
    has_enough = betas.count() >= n_needed
    if not has_enough.any():
        raise ValueError(
            f"Too few reference probes: the data have {betas.count().max():,} of the reference's {n_probes:,}, "
            f"and {n_needed:,} are needed for its {n_types} cell types with min_match={min_match}. The "
            f"reference has ids such as {listing(profiles.index[:2])}, and the data {listing(adata.var_names[:2])}. "
            "Estimate fractions before filtering probes, with a reference for this array."
        )
    shared = by_cpg(profiles.iloc[np.unique(reference_rows)]).loc[betas.index].to_numpy()
    _check_distinct(shared, profiles.columns)

    estimates = {sample: _fractions(shared, betas[sample].to_numpy()) for sample in betas.columns[has_enough]}
    table = pd.DataFrame(estimates, profiles.columns).T.reindex(adata.obs_names)
    failed = table.index[table.isna().any(axis=1)]
    if len(failed):
        logger.warning(
            "%d samples get no fractions, having fewer than %d reference probes or resembling no cell type: %s.",
            len(failed),
            n_needed,
            listing(failed),
        )
    logger.info("cell_fractions: %d cell types, from %d of %d reference probes.", n_types, len(shared), n_probes)

    params: Params = {"scale": values.scale, "samples_dropped": failed}
    result = Result(covariates=table, details={"n_probes": len(shared), "recipe": digest(profiles)}, params=params)
    return output.store(result, {"reference": described(reference), "min_match": min_match, "layer": layer})
