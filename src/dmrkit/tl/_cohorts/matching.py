"""The summaries of several cohorts: whether they can be combined, and which probes they share."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from os import PathLike
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import build_of
from dmrkit._core.results import Result, result_keys
from dmrkit._genome.builds import check_same_build
from dmrkit._genome.coordinates import COLUMNS, Genome, canonical
from dmrkit._kernels.jit import Bools, Ints
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._summaries import KEY
from dmrkit.tl._cohorts.collect import named_cohorts

# Cohorts that share less than this part of the smallest one's probes are likely to be on different builds.
_LEAST_SHARED = 0.25

type Summary = AnnData | str | PathLike[str]


def open_cohorts(summaries: Sequence[Summary] | Mapping[str, Summary]) -> dict[str, AnnData]:
    """Name and read the summaries, and raise unless they can be combined."""
    cohorts = {
        name: one if isinstance(one, AnnData) else anndata.read_h5ad(Path(one).expanduser())
        for name, one in named_cohorts(summaries, "dmrff_meta").items()
    }
    for name, one in cohorts.items():
        if KEY not in result_keys(one, "dmrff_summary"):
            raise ValueError(f"The cohort {name!r} was not made by dmrff_summary.")
        if (np.diff(Result.read(one, KEY).probes["order"]) != 1).any():
            raise ValueError(
                f"Probes of the cohort {name!r} were dropped or reordered, so its correlations no longer fit. Filter "
                "before dmrff_summary, or filter the regions."
            )
    for (_, one), (other_name, other) in combinations(cohorts.items(), 2):
        check_same_build(build_of(one), build_of(other), f"The cohort {other_name!r}")
    return cohorts


def _positions(summary: AnnData) -> pd.MultiIndex:
    """Return a key for each probe: its chromosome, its start, and its rank among the probes at that position."""
    var = pd.DataFrame(summary.var)
    places = pd.DataFrame({"Chromosome": var["Chromosome"].astype("str").map(canonical), "Start": var["Start"]})
    places["rank"] = places.groupby(["Chromosome", "Start"]).cumcount()
    return pd.MultiIndex.from_frame(places)


def align_cohorts(cohorts: dict[str, AnnData]) -> tuple[pd.DataFrame, Ints]:
    """Match probes by position. Return those of any cohort in genome order, and where each cohort has them, or -1."""
    positions = [_positions(one) for one in cohorts.values()]
    every = positions[0].append(positions[1:])
    var = pd.concat([one.var[COLUMNS] for one in cohorts.values()])[~every.duplicated()]
    if not var.index.is_unique:
        raise ValueError(
            f"{var.index.duplicated().sum():,} probes lie elsewhere in one cohort than in another, such as "
            f"{listing(var.index[var.index.duplicated()], limit=3)}. Use one manifest and one genome build."
        )
    genome = Genome.of(var)
    var = var.iloc[genome.columns].assign(Chromosome=genome.chromosome)
    in_order = every.unique()[genome.columns]
    return var, np.stack([own.get_indexer(in_order) for own in positions])


def analysed_probes(rows: Ints, *, calibrated: bool) -> Bools:
    """Say which of cohorts x probes from :func:`align_cohorts` to analyse: all, or as published those of all."""
    present = rows >= 0
    sizes = present.sum(axis=1)
    if calibrated:
        analysed = np.ones(rows.shape[1], bool)
        in_another_too = present & (present.sum(axis=0) > 1)
        n_shared = in_another_too.sum(axis=1).min()
    else:
        analysed = present.all(axis=0)
        n_shared = analysed.sum()
    if n_shared < _LEAST_SHARED * sizes.min():
        raise ValueError(
            f"The cohorts share only {n_shared:,} positions, of {listing(sizes)} probes. Are they on the same "
            "genome build?"
        )
    if not analysed.all():
        logger.warning("Leaving out %d probes that are not in every cohort.", (~analysed).sum())
    return analysed
