"""The reads behind a study's proportions."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrkit._core.container import Data, metadata, modality
from dmrkit._core.matrices import dense
from dmrkit._kernels.jit import Floats
from dmrkit._utils.log import logger
from dmrkit.io._counts.calls import narrowest

_BLOCK_VALUES = 2**21


class Counts(NamedTuple):
    """Two tables of samples x sites."""

    methylated: pd.DataFrame
    coverage: pd.DataFrame


def _from_proportions(values: Floats, depth: Floats) -> Floats:
    """Invert m / depth or, where that fits better, the (m + 0.5) / (depth + 1) that version 0.1.0 stored."""
    plain, shrunk = np.rint(values * depth), np.minimum(np.floor(values * (depth + 1)), depth)
    misfit = np.abs(plain / np.maximum(depth, 1) - values)
    return np.where(misfit <= np.abs((shrunk + 0.5) / (depth + 1) - values), plain, shrunk)


def counts(data: Data, *, mod: str | None = None) -> Counts:
    r"""Return the methylated reads and the depth of a sequencing study, in memory. Slice a study on disk first.

    Without ``layers["methylated"]``, the reads follow from ``X`` and ``layers["coverage"]``, and a value that is
    missing in ``X`` has 0 of 0 reads.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.

    Returns
    -------
    ``methylated`` and ``coverage``, a pair of DataFrames of samples x sites, with unsigned integers.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("liver.cov").write_text("chr1\t101\t101\t75\t6\t2\nchr1\t201\t201\t10\t1\t9\n")
    >>> methylated, coverage = dk.get.counts(dk.io.read_bisulfite(["liver.cov"], genome="hg38"))
    >>> methylated.loc["liver"].tolist(), coverage.loc["liver"].tolist()
    ([6, 1], [8, 10])
    """
    adata = modality(data, mod)
    if "coverage" not in adata.layers:
        raise ValueError("This study has no counts of reads: it lacks layers['coverage'], which read_bisulfite writes.")
    stored = "methylated" in adata.layers
    if not stored and (adata.X is None or metadata(adata).get("scale", "beta") != "beta"):
        raise ValueError("Without layers['methylated'], X must hold the share of reads that are methylated.")
    source = adata.layers["methylated"] if stored else adata.X
    parts, step, n_lost = [], _BLOCK_VALUES // max(adata.n_obs, 1) + 1, 0
    for first in range(0, max(adata.n_vars, 1), step):
        values, depth = (dense(matrix[:, first : first + step]) for matrix in (source, adata.layers["coverage"]))  # type: ignore[index]
        missing = np.isnan(values) | np.isnan(depth)
        n_lost += int((missing & (depth > 0)).sum())
        part = np.where(missing, 0, [values if stored else _from_proportions(values, depth), depth])
        if (wrong := ((part % 1 != 0) | (part < 0) | (part > part[1])).any(axis=(0, 1))).any():
            raise ValueError(
                f"The counts at {adata.var_names[first + wrong.argmax()]!r} are not whole numbers from 0 to "
                "layers['coverage']."
            )
        parts.append(narrowest(part))
    if n_lost:
        logger.warning("%d values with reads are missing, so their methylated reads are unknown: 0 of 0.", n_lost)
    return Counts(*(pd.DataFrame(layer, adata.obs_names, adata.var_names) for layer in np.concatenate(parts, axis=2)))
