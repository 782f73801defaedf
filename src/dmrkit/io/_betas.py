"""A matrix of beta values with its sample and probe tables."""

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import DTypeLike

from dmrkit._core.checks import check_choice
from dmrkit._core.container import FORMAT
from dmrkit._core.report import listing, logger
from dmrkit._core.values import Scale, explain_non_betas
from dmrkit.io._tables import Source, read_table


def _numbers(column: pd.Series, path: Source) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce")
    if (unreadable := numbers.isna() & column.notna()).any():
        row = unreadable.idxmax()
        raise ValueError(
            f"{path} has {column[row]!r} in row {row!r}, column {column.name!r}, where a number is expected."
        )
    return numbers


def _read_samples(path: Source, ids: pd.Index) -> pd.DataFrame:
    table = read_table(path, "the samples")
    if len(unmatched := ids.difference(table.index)):
        raise ValueError(
            f"{len(unmatched)} of the matrix's {len(ids)} columns are not in the first column of {path}: "
            f"{listing(unmatched)}. Its ids that are not in the matrix: "
            f"{listing(table.index.difference(ids)) or 'none'}."
        )
    return table.loc[ids]


def _read_probes(path: Source, ids: pd.Index) -> pd.DataFrame:
    table = read_table(path, "the probes")
    if absent := [name for name in ("chrom", "position") if name not in table]:
        raise ValueError(f"{path} needs the columns chrom and position (1-based), but lacks {listing(absent)}.")
    position = _numbers(table.pop("position"), path).reindex(ids)
    if (invalid := position.notna() & ((position < 1) | (position % 1 != 0))).any():
        raise ValueError(
            f"Positions in {path} must be whole numbers from 1 up; they are not for {listing(ids[invalid])}."
        )
    chromosome = table.pop("chrom").reindex(ids).convert_dtypes().astype("str").str.strip()
    located = position.notna() & chromosome.notna()
    if located.mean() < 0.5:
        raise ValueError(
            f"{path} places only {located.sum():,} of the {len(ids):,} probes ({located.mean():.0%}). Is it for "
            "another array?"
        )
    if not located.all():
        logger.warning("%d probes have no coordinates: %s.", (~located).sum(), listing(ids[~located]))
    end = position.where(located).astype("int64" if located.all() else "Int64")
    return pd.DataFrame(
        {"Chromosome": chromosome.where(located).astype("category"), "Start": end - 1, "End": end}
    ).join(table)


def read_betas(
    path: Source,
    *,
    samples: Source | None = None,
    probes: Source | None = None,
    genome: str | None = None,
    scale: Scale = "beta",
    dtype: DTypeLike = np.float64,
) -> AnnData:
    """Read a probes x samples matrix, and join its sample and probe tables by id.

    All files are tab-separated, plain or gzipped, with one header row and ids in the first column.

    Parameters
    ----------
    path
        The matrix. Empty cells and ``NA`` are missing values.
    samples
        One row per sample, in any order. Its columns become ``obs``.
    probes
        One row per probe, with ``chrom`` and the 1-based ``position``. Other columns are kept in ``var``.
    genome
        The build of those positions, such as ``"hg19"``. Required with ``probes``: it is never guessed.
    scale
        ``"m"`` if the matrix holds M-values, ``"linear"`` for expression.
    dtype
        ``float32`` halves the memory, and moves results in about their fifth digit.

    Returns
    -------
    Samples x probes, with the pyranges columns ``Chromosome``, ``Start`` and ``End`` in ``var``.
    """
    check_choice("scale", scale, ("beta", "m", "linear"))
    check_choice("dtype", np.dtype(dtype).name, ("float32", "float64"))
    if probes is not None and not genome:
        raise ValueError("Say which build the probes' positions are in, such as genome='hg19' or genome='hg38'.")
    table = read_table(path, "the matrix")
    if table.empty:
        raise ValueError(f"{path} has no probes.")
    for name in table.select_dtypes(exclude="number"):
        table[name] = _numbers(table[name], path)
    values = table.to_numpy(dtype)
    if np.isinf(values).any() or (scale == "beta" and ((values < 0) | (values > 1)).any()):
        raise ValueError(explain_non_betas(values, str(path)))
    obs = pd.DataFrame(index=table.columns) if samples is None else _read_samples(samples, table.columns)
    var = pd.DataFrame(index=table.index) if probes is None else _read_probes(probes, table.index)
    recorded = {"format": FORMAT, "scale": scale} | ({"genome": genome} if genome else {})
    return AnnData(np.require(values.T, requirements="W"), obs=obs, var=var, uns={"dmrkit": recorded})
