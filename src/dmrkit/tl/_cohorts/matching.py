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
from dmrkit._genome.builds import check_same_build
from dmrkit._genome.coordinates import COLUMNS, Genome, canonical
from dmrkit._kernels.jit import Ints
from dmrkit._utils.text import listing
from dmrkit.io._summaries import KEY
from dmrkit.tl._cohorts.collect import named_cohorts

type Summary = AnnData | str | PathLike[str]


def cohort_tests(summary: AnnData) -> pd.DataFrame:
    """Return a summary's table of probes."""
    return pd.DataFrame(summary.varm[KEY])


def open_cohorts(summaries: Sequence[Summary] | Mapping[str, Summary]) -> dict[str, AnnData]:
    """Name and read the summaries, and raise unless they can be combined."""
    cohorts = {
        name: one if isinstance(one, AnnData) else anndata.read_h5ad(Path(one).expanduser())
        for name, one in named_cohorts(summaries, "dmrff_meta").items()
    }
    for name, one in cohorts.items():
        if one.uns.get(KEY, {}).get("params", {}).get("tool") != "dmrff_summary":
            raise ValueError(f"The cohort {name!r} was not made by dmrff_summary.")
        if (np.diff(cohort_tests(one)["order"]) != 1).any():
            raise ValueError(
                f"Probes of the cohort {name!r} were dropped or reordered, so its correlations no longer fit. Filter "
                "before dmrff_summary, or filter the regions."
            )
    for (_, one), (other_name, other) in combinations(cohorts.items(), 2):
        check_same_build(build_of(one), build_of(other), f"The cohort {other_name!r}")
    return cohorts


def align_cohorts(cohorts: dict[str, AnnData]) -> tuple[pd.DataFrame, Ints]:
    """Match probes by position. Return those of any cohort in genome order, and where each cohort has them, or -1."""
    places = []
    for one in cohorts.values():
        place = pd.DataFrame(one.var[COLUMNS]).assign(Chromosome=one.var["Chromosome"].astype("str").map(canonical))
        places.append(
            pd.MultiIndex.from_frame(place.assign(n=place.groupby(COLUMNS[:2]).cumcount()).drop(columns="End"))
        )
    every = places[0].append(places[1:])
    var = pd.concat([one.var[COLUMNS] for one in cohorts.values()])[~every.duplicated()]
    if not var.index.is_unique:
        raise ValueError(
            f"{var.index.duplicated().sum():,} probes lie elsewhere in one cohort than in another, such as "
            f"{listing(var.index[var.index.duplicated()], limit=3)}. Use one manifest and one genome build."
        )
    genome = Genome.of(var)
    var = var.iloc[genome.columns].assign(Chromosome=genome.chromosome)
    return var, np.stack([place.get_indexer(every.unique()[genome.columns]) for place in places])
