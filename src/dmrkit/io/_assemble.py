"""The last step of every reader: check the values, join samples and probes, and record scale and build."""

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import DTypeLike

from dmrkit._core.container import record, record_build, set_metadata
from dmrkit._core.params import Scale
from dmrkit._core.values import DEFAULT_DETECTION_P, explain_non_betas
from dmrkit._genome.builds import required_build
from dmrkit._genome.coordinates import COLUMNS, base_ids
from dmrkit._utils.checks import check_choice
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._annotation.arrays import array_named
from dmrkit.io._annotation.read_manifest import read_manifest
from dmrkit.io._matrix import Matrix
from dmrkit.io._samples import SampleTable
from dmrkit.io._sheets import open_sheets
from dmrkit.io._table.names import CHROMOSOME, ONE_BASED, find
from dmrkit.io._table.tables import Source

# The 450K manifest has 52% of EPIC's probes; EPIC's has 93% of the 450K's.
MIN_MATCH = 0.9


def check_options(scale: Scale | None, dtype: DTypeLike, probes: Source | None, genome: str | None) -> None:
    """Raise for bad arguments before a large file is read."""
    check_choice("scale", scale or "beta", ("beta", "m", "linear"))
    check_choice("dtype", np.dtype(dtype).name, ("float32", "float64"))
    if probes is not None:
        array_named(probes)
        build_for(probes, genome)


def build_for(probes: Source, genome: str | None) -> str:
    """Return the build that the user gave, now or to ``read_manifest``."""
    return required_build(genome or getattr(probes, "attrs", {}).get("genome"))


def open_samples(samples: Source | list[Source] | None, sample_id: str | None) -> SampleTable | None:
    """Read the sample table, if there is one."""
    return None if samples is None else SampleTable(open_sheets(samples), sample_id)


def with_coordinates(var: pd.DataFrame, probes: Source, build: str, min_match: float = MIN_MATCH) -> pd.DataFrame:
    """Return ``var`` with a manifest's columns in place of its own of those names."""
    manifest = read_manifest(probes, genome=build)
    rows = manifest.index.get_indexer(var.index)
    if (rows < 0).any():
        # EPIC v2's suffixes may be on one side only. Replicates then stand for each other if they agree on the place.
        located = (
            manifest[COLUMNS].reset_index(drop=True).assign(id=base_ids(manifest.index)).dropna().drop_duplicates()
        )
        located = located[~located["id"].duplicated(keep=False)]
        by_base = np.append(located.index, -1)[pd.Index(located["id"]).get_indexer(base_ids(var.index))]
        rows = np.where(rows < 0, by_base, rows)
    if (share := np.mean(rows >= 0)) < min_match:
        raise ValueError(
            f"The manifest has only {(rows >= 0).sum():,} of the {len(rows):,} probes ({share:.0%}); it lacks "
            f"{listing(var.index[rows < 0], limit=3)}, and has ids such as {listing(manifest.index[:2])}. Is it for "
            "another array? To go on with these, read without probes= and call dmrkit.pp.add_coordinates with a lower "
            "min_match=."
        )
    added = manifest.reset_index(drop=True).reindex(rows).set_axis(var.index)
    added = added.astype(dict.fromkeys(manifest.select_dtypes(bool), "boolean"))
    added["Chromosome"], added.attrs = added["Chromosome"].cat.remove_unused_categories(), {}
    if len(unplaced := var.index[added["Start"].isna()]):
        logger.warning("%d probes have no coordinates: %s.", len(unplaced), listing(unplaced))
    else:
        added = added.astype({"Start": np.int64, "End": np.int64})
    return pd.concat([added, var.drop(columns=added.columns, errors="ignore")], axis=1)


def _check_values(matrix: Matrix, scale: Scale) -> None:
    values = matrix.values
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    if np.isnan(low):
        raise ValueError(f"All values of {matrix.source} are missing.")
    if np.isinf([low, high]).any() or (scale == "beta" and (low < 0 or high > 1)):
        worst = np.nanargmax(values) if high > 1 and np.isfinite(low) else np.nanargmin(values)
        sample, probe = np.unravel_index(worst, values.shape)
        where = f"{matrix.source}, as for {matrix.var.index[probe]!r} in {matrix.obs.index[sample]!r}"
        raise ValueError(explain_non_betas(values, where))
    if scale == "m" and low >= 0 and high <= 1 and values.size > 20:
        raise ValueError(
            f"All values of {matrix.source} lie in [0, 1], so they are betas and not M-values. Drop scale='m'."
        )


def assemble(
    matrix: Matrix, samples: SampleTable | None, probes: Source | None, genome: str | None, scale: Scale
) -> AnnData:
    """Return the AnnData of a matrix."""
    _check_values(matrix, scale)
    obs = matrix.obs if samples is None else samples.join(matrix.obs, matrix.source)
    var = matrix.var
    if probes is not None:
        genome = build_for(probes, genome)
        var = with_coordinates(var, probes, genome)
    logger.info(
        "%s: read %d samples x %d %s.",
        matrix.source,
        *matrix.values.shape,
        "features" if scale == "linear" else "probes",
    )
    adata = AnnData(matrix.values, obs=obs, var=var, layers=matrix.layers)
    set_metadata(adata, scale=scale)
    if "detection_p" in adata.layers:
        record(adata, max_detection_p=DEFAULT_DETECTION_P)
    # After a join, M-values are refused for their range. Other measurements may well lie in [0, 1].
    if scale == "linear":
        record(adata, scale=scale)
    if genome is not None:
        record_build(adata, required_build(genome))
    return adata


def own_probes(matrix: Matrix, probes: Source | None, genome: str | None) -> Source | None:
    """Return ``probes``, or else take the matrix's own columns of coordinates out of its annotation."""
    if probes is not None or None in (find(list(matrix.var), names) for names in (CHROMOSOME, (*ONE_BASED, "start"))):
        return probes
    required_build(genome)
    own, matrix.var = matrix.var.rename_axis(matrix.id_name or "probe_id"), matrix.var[[]]
    return own
