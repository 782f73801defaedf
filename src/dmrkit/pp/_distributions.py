"""Each sample's distribution of betas by type of probe, and changing ``X`` by a curve for each."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import special

from dmrkit._core.chunks import map_chunks
from dmrkit._core.container import Data, metadata, modality, record
from dmrkit._core.depth import is_sequenced
from dmrkit._core.history import histories
from dmrkit._core.matrices import dense
from dmrkit._core.values import Chunk, Values, is_methylation
from dmrkit._genome.probe_ids import is_snp
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.signals import count_bins, follow_curves
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._idat.probes import on_chromosome

N_BINS = 2000
EDGES = np.linspace(0, 1, N_BINS + 1)
_TYPES = {"I": 0, "1": 0, "II": 1, "2": 1}


@dataclass(frozen=True)
class Strata:
    """The type of each probe in each sample: 0 for I, 1 for II, and -1 for probes that are left as they are."""

    types: NDArray[np.int8]
    """Arrays x probes."""
    arrays: Ints
    """Each sample's row of them."""

    @classmethod
    def single(cls, adata: AnnData) -> Self:
        """Take all probes of methylation as one type."""
        return cls(-is_snp(adata.var_names)[None].astype(np.int8), np.zeros(adata.n_obs, np.int64))

    @classmethod
    def by_design(cls, adata: AnnData) -> Self:
        """Take the types from ``var``. A few probes have another one on each array."""
        var, arrays = pd.DataFrame(adata.var), np.zeros(adata.n_obs, np.int64)
        names = [name for name in ("design", "type") if name in var][:1]
        # In a join of arrays, some column of obs says which of the columns design_<array> is each sample's.
        for _, column in pd.DataFrame(adata.obs).items():
            codes, found = pd.factorize(column)
            own = [f"design_{array}".replace("/", "_") for array in found]
            if (codes >= 0).all() and set(own) <= set(var):
                names, arrays = own, codes
        if not names:
            raise ValueError(
                "var has no column 'design' that says which probes are of type I and II. Add it with "
                "dmrkit.pp.add_coordinates, from Illumina's or the Zhou lab's whole manifest. The array's name serves "
                "too, if its files can be downloaded."
            )
        types = np.array([var[name].astype("str").map(_TYPES).fillna(-1) for name in names], np.int8)
        if (types < 0).all():
            raise ValueError(f"var[{names[0]!r}] must be 'I' or 'II', but holds {listing(var[names[0]].unique())}.")
        return cls(types | cls.single(adata).types, arrays)

    def of(self, samples: slice, probes: slice | Ints) -> NDArray[np.int8]:
        """Return samples x probes."""
        return np.ascontiguousarray(self.types[:, probes][self.arrays[samples]])


@dataclass
class _Counts:
    counts: Ints

    def merge(self, other: Self) -> None:
        self.counts += other.counts


def array_values(adata: AnnData) -> Values:
    """Return the betas or M-values of arrays, with those that failed as missing."""
    if is_sequenced(adata) or not is_methylation(adata):
        raise ValueError("This is for the betas or M-values of methylation arrays.")
    return Values(adata, None, None, np.arange(adata.n_obs))


def autosomal(adata: AnnData) -> Bools:
    """Say which probes are CpGs that are not on X or Y. If none is, the others have to serve."""
    var, kept = pd.DataFrame(adata.var), np.ones(adata.n_vars, bool)
    kept[np.r_[on_chromosome(var, "X"), on_chromosome(var, "Y")]] = False
    cpgs = ~np.asarray(adata.var_names.str.match(r"rs\d|ch[.\d]|nv-"))
    if (cpgs & kept).any():
        return cpgs & kept
    logger.warning("There are no autosomal CpGs, so the samples' distributions depend on their sex.")
    return ~is_snp(adata.var_names)


def histograms(adata: AnnData, strata: Strata, columns: Ints, n_bins: int = N_BINS) -> Ints:
    """Return samples x types x bins: how many of some probes have which beta."""

    def work(chunk: Chunk) -> _Counts:
        counts = np.zeros((adata.n_obs, 2, n_bins), np.int64)
        count_bins(chunk.betas, np.ascontiguousarray(strata.of(slice(None), chunk.columns).T), counts)
        return _Counts(counts)

    return map_chunks(array_values(adata), columns, work, label="Distributions", n_jobs=1).counts


def check_changeable(adata: AnnData, step: str) -> None:
    """Raise if ``X`` is in a file that would be changed, or has been through this step."""
    if adata.isbacked:
        raise ValueError("This would change the file. Load the study with .to_memory(), or use dmrkit.io.write_zarr.")
    if any(step in history.get("preprocessing", {}) for history in [metadata(adata), *histories(adata)]):
        raise ValueError(f"Samples have been through dmrkit.pp.{step} already. Start from the values that were read.")


def follow(
    data: Data, mod: str | None, copy: bool, strata: Strata, curves: Floats, step: str, params: dict[str, Any]
) -> Data | None:
    """Send each value through its sample's and type's curve over ``EDGES``. Values on disk change as they are read."""
    data = data.copy() if copy else data
    adata = modality(data, mod)
    matrix: Any = adata.X
    m_values, dtype = metadata(adata).get("scale") == "m", np.result_type(matrix.dtype, np.float32)

    def changed(block: Any, samples: slice, probes: slice) -> Any:
        values = np.array(dense(block, methylation=True), order="C")
        betas, types = special.expit(values * np.log(2)) if m_values else values, strata.of(samples, probes)
        follow_curves(betas, types, curves[samples])
        if m_values:
            betas = np.where(types < 0, values, special.logit(betas.clip(1e-6, 1 - 1e-6)) / np.log(2))
        return betas.astype(dtype)

    def lazily(block: Any, block_info: Any) -> Any:
        return changed(block, *(slice(*ends) for ends in block_info[0]["array-location"]))

    if hasattr(matrix, "dask"):
        new = matrix.map_blocks(lazily, dtype=dtype, meta=np.empty((0, 0), dtype))
    else:
        new = np.empty(matrix.shape, dtype)
        for row in (slice(i, i + 1) for i in range(adata.n_obs)):
            new[row] = changed(matrix[row], row, slice(None))
    record(adata, preprocessing={step: params})
    adata.X = new
    return data if copy else None
