"""The depth of a sequencing study, summed up."""

from collections.abc import Callable

import numpy as np
from anndata import AnnData

from dmrkit._core.chunks import CHUNK_VALUES
from dmrkit._core.container import genome_of, placed_var
from dmrkit._core.matrices import as_stored, dense, matrices
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._utils.text import listing

MAX_MISSING = {"probes": 0.5, "samples": 0.9}
"""What a site or a sample may lack of the values that an average one has. At low depth, nearly all lack some."""
_FEWEST_PAIRS, _MOST_PAIRS, _NEARLY_ALL = 3, 1000, 0.9


def is_sequenced(adata: AnnData) -> bool:
    """Say whether a study's values come from counts of reads."""
    return "coverage" in adata.layers


def is_whole_genome(adata: AnnData) -> bool:
    """Say whether a study is of counts that stay on disk, so that little may be held for each site."""
    return is_sequenced(adata) and hasattr(adata.X, "dask")


def check_joined_sites(adata: AnnData) -> None:
    """Check the cytosines of batches that ``anndata.concat`` has joined, which drops positions and leaves NaN."""
    if "Start" in adata.var and not adata.var["Start"].hasnans:
        return
    if "Start" in placed_var(adata):
        check_paired_cytosines(adata, lambda columns: np.isnan(dense(matrices(adata)["coverage"][:, columns])))


def check_paired_cytosines(adata: AnnData, are_absent: Callable[[Ints], Bools]) -> None:
    """Raise if an outer join of batches has left CpGs at the cytosine of one strand in some, and the other in others.

    Files without strands do not show which a cytosine is on, unless some sample of the batch has both. ``are_absent``
    says of some sites which batches or samples lack them.
    """
    genome = genome_of(adata)
    adjacent = np.flatnonzero(np.diff(genome.offsets) == 1)[:_MOST_PAIRS]
    if len(adjacent) < _FEWEST_PAIRS:
        return
    first, second = (are_absent(genome.columns[adjacent + k]) for k in (0, 1))
    in_no_batch_together = (first | second).all(axis=0)
    if in_no_batch_together.mean() > _NEARLY_ALL:
        pair = listing(adata.var_names[genome.columns[adjacent[in_no_batch_together][0] + np.arange(2)]])
        raise ValueError(
            f"The joined batches have some CpGs at different cytosines, such as {pair}, since their files name no "
            "strands. Read all files in one call of dmrkit.io.read_bisulfite, which then pairs them."
        )


def depth_at(adata: AnnData, columns: Ints | slice) -> Floats:
    """Return samples x sites of reads. A site that an outer join has added has none."""
    return np.nan_to_num(dense(adata.layers["coverage"][:, columns]))  # type: ignore[index]


def depth_profile(adata: AnnData, most: int) -> tuple[Floats, Floats]:
    """Return each sample's mean depth, and its share of sites with at least 0, 1, ... ``most`` reads."""
    total, sites = np.zeros(adata.n_obs), np.zeros((adata.n_obs, most + 1))
    step = 4 * CHUNK_VALUES // adata.n_obs + 1
    for first in range(0, adata.n_vars, step):
        depth = as_stored(matrices(adata)["coverage"][:, first : first + step])
        # Counts stay the small whole numbers that they are, unless a join has left NaN among them.
        depth = np.nan_to_num(depth).astype(np.int64) if depth.dtype.kind == "f" else depth
        total += depth.sum(axis=1)
        sites += [np.bincount(own, minlength=most + 1) for own in np.minimum(depth, most)]
    return total / adata.n_vars, np.cumsum(sites[:, ::-1], axis=1)[:, ::-1] / adata.n_vars
