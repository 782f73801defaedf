"""Which probes of several studies are the same, and the table of those that are kept."""

from collections.abc import Mapping
from functools import reduce

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import placed_var
from dmrkit._core.depth import is_sequenced
from dmrkit._genome.coordinates import COLUMNS, Genome, base_ids, canonical
from dmrkit._genome.probe_ids import merged_names
from dmrkit._kernels.jit import Ints
from dmrkit._utils.ids import among
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._assemble import MIN_MATCH

# These describe one study's values, and not the probes.
_OF_VALUES = ["frac_missing", "frac_failed", "mean", "mean_coverage", "frac_10x", "n_replicates", "n_trimmed", "genome"]
_DESIGNS = ("design", "type")


def _shared(ids: list[pd.Index]) -> pd.Index:
    return reduce(lambda left, right: left.intersection(right, sort=False), ids)


def _spellings(chromosomes: list[pd.Index]) -> dict[object, str]:
    """Return for each name of a chromosome the way in which it is first spelt, in the style of the first study."""
    first: dict[str, str] = {}
    names = [name for own in chromosomes for name in own]
    prefix = "chr" * (bool(names) and str(names[0]).startswith("chr"))
    for name in names:
        bare = str(name).removeprefix("chr")
        first.setdefault(canonical(name), prefix + bare if bare.isdigit() or bare in ("X", "Y") else str(name))
    return {name: first[canonical(name)] for name in names}


def _site_names(studies: Mapping[str, AnnData]) -> dict[str, pd.Index]:
    """Return ids such as ``chr1:910856``, with each chromosome spelt in one way."""
    parts = {name: study.var_names.str.extract(r"^(.*?)(:[\d-]+|)$") for name, study in studies.items()}
    spelt = _spellings([pd.Index(own[0][own[1] != ""].unique()) for own in parts.values()])
    return {name: pd.Index(own[0].map(spelt).fillna(own[0]) + own[1]) for name, own in parts.items()}


def probe_names(studies: Mapping[str, AnnData]) -> dict[str, pd.Index]:
    """Return what each study's probes are called in the join. Replicates that are to be averaged share a name."""
    if all(map(is_sequenced, studies.values())):
        return _site_names(studies)
    # A CpG keeps its suffixes if all studies have one and the same probe for it.
    matched = base_ids(_shared([study.var_names for study in studies.values()]))
    return {
        name: study.var_names.where(among(base_ids(study.var_names), matched), merged_names(pd.DataFrame(study.var)))
        for name, study in studies.items()
    }


def places_in(names: pd.Index, kept: pd.Index) -> Ints:
    """Return where each of a study's probes goes in the join, or -1."""
    return np.asarray(kept.get_indexer(names), np.int64)


def _own_table(study: AnnData, names: pd.Index, kept: pd.Index) -> pd.DataFrame:
    """Return what a study knows of the kept probes. Of replicates, one that has a position speaks for all."""
    var = placed_var(study).drop(columns=_OF_VALUES, errors="ignore").set_axis(names)
    if "Start" in var and not names.is_unique:
        var = var.iloc[np.argsort(var["Start"].isna().to_numpy(), kind="stable")]
    var = var[~var.index.duplicated()]
    # Nullable types stay whole numbers and flags where the study lacks a probe.
    nullable = dict.fromkeys(var.select_dtypes("integer"), "Int64") | dict.fromkeys(var.select_dtypes(bool), "boolean")
    return var.astype(nullable).reindex(kept)


def _positions(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return each probe's first known position, and raise if the studies place many probes differently."""
    chromosomes = {name: table["Chromosome"].astype("category") for name, table in tables.items()}
    spelt = _spellings([own.cat.categories for own in chromosomes.values()])
    known, *_ = placed = [
        table[COLUMNS].assign(Chromosome=chromosomes[name].map(spelt).astype("str")) for name, table in tables.items()
    ]
    for name, own in zip(tables, placed, strict=True):
        both = known.notna().all(axis=1) & own.notna().all(axis=1)
        # Manifests give a CpG one base or two, so the ends are not compared.
        differ = (known.loc[both, COLUMNS[:2]] != own.loc[both, COLUMNS[:2]]).any(axis=1)
        moved = f"{name!r} places {differ.sum():,} probes, such as {listing(differ.index[differ][:2])}, differently"
        if differ.sum() > (1 - MIN_MATCH) * both.sum():
            raise ValueError(
                f"{moved} from the studies before it. Their builds differ, or one counts from 0 and one from 1. Place "
                "them with one manifest, by dmrkit.pp.add_coordinates."
            )
        if differ.any():
            logger.warning("%s from the studies before it, whose positions are kept.", moved)
        known = known.where(known["Start"].notna(), own, axis=0)
    whole = "Int64" if known["Start"].hasnans else np.int64
    return known.astype({"Chromosome": "category", "Start": whole, "End": whole})


def _annotation(name: str, columns: Mapping[str, pd.Series]) -> dict[str, pd.Series]:
    """Return one column from those of the studies that have it. The first study that knows a probe describes it."""
    if all(column.dtype == "boolean" for column in columns.values()) and name.lower().startswith("mask"):
        return {name: reduce(lambda left, right: left.fillna(right) | right.fillna(left), columns.values())}
    if len({pd.api.types.is_numeric_dtype(column) for column in columns.values()}) > 1 or any(
        column.dtype in ("category", object) for column in columns.values()
    ):
        columns = {source: column.astype("str") for source, column in columns.items()}
    first = reduce(pd.Series.fillna, columns.values())
    if name in _DESIGNS and any((column != first)[column.notna()].any() for column in columns.values()):
        # A few probes have another chemistry on each array, and normalisation needs each sample's own.
        return {f"design_{source}".replace("/", "_"): column for source, column in columns.items()}
    return {name: first}


def joined_var(
    studies: Mapping[str, AnnData], names: Mapping[str, pd.Index], join: str
) -> tuple[pd.DataFrame, pd.Index]:
    """Return the join's probes in genome order, and the ids of those that it leaves out."""
    distinct = [own.unique() for own in names.values()]
    every = distinct[0].append(distinct[1:]).unique().rename(None)
    shared = _shared(distinct).rename(None)
    if shared.empty:
        examples = "; ".join(f"{name!r} has {listing(study.var_names[:2])}" for name, study in studies.items())
        raise ValueError(f"No probe is in all of the studies: {examples}.")
    kept = shared if join == "inner" else every

    tables = {name: _own_table(study, names[name], kept) for name, study in studies.items()}
    placed = {name: table for name, table in tables.items() if set(COLUMNS) <= set(table)}
    columns: dict[str, pd.Series] = dict(_positions(placed).items()) if placed else {}
    for column in dict.fromkeys(column for table in tables.values() for column in table if column not in columns):
        columns |= _annotation(column, {name: table[column] for name, table in tables.items() if column in table})
    var = pd.DataFrame(columns, kept)
    if placed and var["Start"].notna().any():
        in_order = Genome.of(var).columns
        var = var.iloc[np.r_[in_order, np.setdiff1d(np.arange(len(var)), in_order, assume_unique=True)]]
    return var, every[~among(every, kept)]
