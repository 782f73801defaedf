"""Cell fractions by robust partial correlations (Teschendorff et al. 2017, doi 10.1186/s12859-017-1511-5)."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from dmrkit._core.call import Tool
from dmrkit._core.container import Data
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.values import Values
from dmrkit._genome.coordinates import base_ids
from dmrkit._genome.probe_ids import matching_pairs
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._utils.checks import check_between
from dmrkit._utils.log import logger
from dmrkit._utils.text import described, listing
from dmrkit.io._examples import example_table
from dmrkit.io._matrix import read_matrix
from dmrkit.io._table.columns import storable
from dmrkit.io._table.tables import Source, open_table
from dmrkit.pp._confounders.huber import huber

_PROBES_PER_TYPE = 3
CELL_REFERENCES: dict[str, tuple[str, *tuple[str | int, ...]]] = {
    "blood": ("centDHSbloodDMC.m.rda",),
    "blood12_epic": ("cent12CT.m.rda",),
    "blood12_450k": ("cent12CT450k.m.rda",),
    "cord_blood": ("FlowSorted.CordBloodCombined.450k.compTable.rda",),
    "brain": ("modelBrainCoef.rda", "IDOL", 0),
}


def _read_reference(source: Source) -> pd.DataFrame:
    """Return probes x cell types."""
    if isinstance(source, str) and source in CELL_REFERENCES:
        source = example_table(*CELL_REFERENCES[source])
    elif isinstance(source, str) and not Path(source).expanduser().exists():
        raise ValueError(f"reference={source!r} is neither a file nor one of {listing(CELL_REFERENCES)}.")
    matrix = read_matrix(open_table(source, "cell types"), None, float, None)
    table = pd.DataFrame(matrix.values.T, matrix.var.index, storable(matrix.obs.index))
    if (outside := ((table < 0) | (table > 1)).any()).any():
        raise ValueError(
            f"A reference holds betas in [0, 1], but {listing(table.columns[outside])} of {matrix.source} has values "
            f"from {table.min(axis=None):.4g} to {table.max(axis=None):.4g}."
        )
    if table.shape[1] < 2:
        raise ValueError(f"A reference needs at least two cell types; {matrix.source} has {listing(table.columns)}.")
    if len(incomplete := table.index[table.isna().any(axis=1)]):
        logger.warning("Leaving out %d reference probes with missing values: %s.", len(incomplete), listing(incomplete))
    return table.dropna().rename_axis(columns=None)


def _by_cpg(table: pd.DataFrame) -> pd.DataFrame:
    """Average the rows of EPIC v2's replicate probes, so that each CpG counts once."""
    return table.groupby(base_ids(table.index)).mean()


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


@dataclass
class CellFractions(Tool):
    """To be removed."""

    name = "cell_fractions"
    reference: Source = "blood"
    _: KW_ONLY
    key_added: str = "cell_fractions"
    min_match: float = 0.5
    layer: str | None = None
    scale: Scale | None = None

    def _betas(self, columns: Ints) -> pd.DataFrame:
        """Return CpGs x samples for those of some probes that have values."""
        adata = self.adata
        values = Values(adata, self.layer, self.scale, np.arange(adata.n_obs))
        if values.scale == "linear":
            raise ValueError(
                "Cell fractions need methylation, as betas or M-values, but these data have scale='linear'."
            )
        stored: Floats = values.read(columns)
        betas = stored if values.scale == "beta" else special.expit(np.log(2) * stored)
        self.params["scale"] = values.scale
        return _by_cpg(pd.DataFrame(betas, adata.var_names[columns], adata.obs_names)).dropna(how="all")

    def compute(self) -> Result:
        check_between("min_match", self.min_match, 0, 1)
        profiles = _read_reference(self.reference)
        rows, columns = matching_pairs(profiles.index, self.adata.var_names)
        betas = self._betas(np.unique(columns))
        n_probes, n_types = _by_cpg(profiles).shape
        needed = max(int(np.ceil(self.min_match * n_probes)), _PROBES_PER_TYPE * n_types)
        enough = betas.count() >= needed
        if not enough.any():
            raise ValueError(
                f"Too few reference probes: the data have {betas.count().max():,} of the reference's {n_probes:,}, "
                f"and {needed:,} are needed for its {n_types} cell types with min_match={self.min_match}. The "
                f"reference has ids such as {listing(profiles.index[:2])}, and the data "
                f"{listing(self.adata.var_names[:2])}. Estimate fractions before filtering probes, with a reference "
                "for this array."
            )
        shared = _by_cpg(profiles.iloc[np.unique(rows)]).loc[betas.index].to_numpy()
        if (rank := np.linalg.matrix_rank(with_intercept(shared)) - 1) < n_types:
            raise ValueError(
                f"The {len(shared):,} shared probes tell only {rank} of the {n_types} cell types apart "
                f"({listing(profiles.columns, limit=20)}): one is constant, or a copy or a mixture of others. Leave it "
                "out."
            )
        estimates = {sample: fractions(shared, betas[sample].to_numpy()) for sample in betas.columns[enough]}
        table = pd.DataFrame(estimates, profiles.columns).T.reindex(self.adata.obs_names)
        if len(failed := table.index[table.isna().any(axis=1)]):
            logger.warning(
                "%d samples get no fractions, having fewer than %d reference probes or resembling no cell type: %s.",
                len(failed),
                needed,
                listing(failed),
            )
        logger.info("cell_fractions: %d cell types, from %d of %d reference probes.", n_types, len(shared), n_probes)
        self.params |= {"reference": described(self.reference), "samples_dropped": failed}
        return Result(covariates=table, details={"n_probes": len(shared)})


def cell_fractions(
    data: Data,
    reference: Source = "blood",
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
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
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
    return CellFractions(**locals()).run()
