"""A study of counts from one file for each sample."""

import pandas as pd
from anndata import AnnData
from numpy.typing import DTypeLike

from dmrkit._genome.builds import required_build
from dmrkit._utils.checks import check_count
from dmrkit.io._assemble import check_options
from dmrkit.io._counts.calls import read_calls
from dmrkit.io._counts.choice import Choice
from dmrkit.io._counts.layouts import open_counts
from dmrkit.io._counts.study import count_study
from dmrkit.io._table.tables import File
from dmrkit.io._zarr import check_new


def read_files(
    paths: pd.Series,
    obs: pd.DataFrame,
    genome: str,
    choice: Choice,
    *,
    zero_based: bool | None = None,
    min_depth: int = 1,
    min_samples: int = 1,
    dtype: DTypeLike,
    sparse: bool = False,
    store: File | None,
) -> AnnData:
    """Read the ``paths`` of the samples of ``obs``. The other arguments are those of ``read_bisulfite``."""
    check_options(None, dtype, None, None)
    check_count("min_depth", min_depth, 1)
    check_count("min_samples", min_samples, 1)
    build = required_build(genome)
    if sparse and store is not None:
        raise ValueError("A store is compressed, and holds no sparse matrices. Give sparse=True or store=, not both.")
    target = None if store is None else check_new(store)

    opened = list(map(open_counts, paths))
    # Files of whole CpGs go with either kind.
    stranded = {layout.strand is not None: table.name for table, layout in opened if not layout.merged}
    if len(stranded) > 1:
        raise ValueError(
            f"{stranded[True]} gives strands and {stranded[False]} does not, so their sites cannot be compared. Use "
            "one format."
        )
    return count_study(
        (read_calls(table, layout, choice, zero_based) for table, layout in opened),
        obs,
        build,
        files=list(map(str, paths)),
        min_depth=min_depth,
        min_samples=min_samples,
        dtype=dtype,
        sparse=sparse,
        store=target,
    )
