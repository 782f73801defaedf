"""Counts of reads in the objects of bsseq, BiSeq, methylKit and DMRcaller."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmrkit.io._counts.calls import Numbers
from dmrkit.io._counts.loaded import Cytosines
from dmrkit.io._experiments import (
    assay_table,
    assays_of,
    build_of_ranges,
    first_named,
    recorded_build,
    samples_of,
)
from dmrkit.io._table.r_objects import as_frame, class_of, from_granges, slot, strands_of

# The assays of methylated reads and of all reads, in bsseq's BSseq and in BiSeq's BSraw.
COUNT_ASSAYS = {"M": "Cov", "methReads": "totalReads"}


class Counts(NamedTuple):
    """What an object holds."""

    samples: Iterable[Cytosines]
    obs: pd.DataFrame
    build: str | None


def _is_methylkit(value: Any) -> bool:
    parts = value if isinstance(value, list) else [value]
    return bool(parts) and all(class_of(part) in ("methylRaw", "methylBase") for part in parts)


def _is_dmrcaller(value: Any) -> bool:
    columns = slot(slot(slot(value, "unlistData"), "elementMetadata"), "listData")
    return isinstance(columns, dict) and {"readsM", "readsN"} <= columns.keys()


def _count_assays(value: Any) -> tuple[str, str] | None:
    names = assays_of(value).keys()
    return next((pair for pair in COUNT_ASSAYS.items() if set(pair) <= names), None)


def holds_counts(value: Any) -> bool:
    """Say whether an object is one of those that :func:`counts_in` reads."""
    return _is_methylkit(value) or _is_dmrcaller(value) or _count_assays(value) is not None


def _places(ranges: Any) -> pd.DataFrame:
    return from_granges(ranges).assign(strand=strands_of(ranges))


def _numbers(column: Any) -> Numbers:
    return np.ma.filled(np.ma.asarray(column, float), np.nan)


def _from_experiment(experiment: Any, assays: tuple[str, str], source: str) -> Counts:
    ranges = slot(experiment, "rowRanges")
    if slot(ranges, "seqnames") is None:
        raise ValueError(f"{source} has counts of reads, but no GRanges to place them by.")
    places = _places(ranges).drop(columns="context", errors="ignore")
    methylated, depth = (assay_table(assays_of(experiment), key, source) for key in assays)
    samples = (
        Cytosines(places, methylated.iloc[:, j].to_numpy(float), depth.iloc[:, j].to_numpy(float))
        for j in range(depth.shape[1])
    )
    return Counts(samples, samples_of(experiment, depth, source), recorded_build(experiment))


def _from_dmrcaller(listed: Any, source: str) -> Counts:
    """Read a GRangesList, which keeps its samples one after the other in one GRanges."""
    ranges = slot(listed, "unlistData")
    partitioning = slot(listed, "partitioning")
    rows = _places(ranges)
    ends = slot(partitioning, "end")
    parts = (rows.iloc[first:last] for first, last in zip([0, *ends[:-1]], ends, strict=True))
    samples = (Cytosines(part, part["readsM"].to_numpy(float), part["readsN"].to_numpy(float)) for part in parts)
    obs = as_frame(slot(listed, "elementMetadata"))
    assert obs is not None
    obs.index = first_named("sample", source, slot(partitioning, "NAMES"))
    return Counts(samples, obs, build_of_ranges(ranges))


def _methylkit_samples(table: Any, source: str) -> Iterator[tuple[str, Cytosines]]:
    """Yield the one sample of a methylRaw, or those of a methylBase, whose columns are numbered by sample."""
    if slot(table, "resolution")[0] != "base":
        raise ValueError(f"{source} holds the counts of tiles or regions. Save those of single bases.")
    columns = slot(table, "columns")
    places = pd.DataFrame({"Chromosome": columns["chr"], "Start": columns["start"] - 1, "End": columns["end"]})
    places["strand"] = columns["strand"]
    # A CpG needs no label. Without one, its cytosines are paired even if their strands are not known.
    if (context := str(slot(table, "context")[0])) != "CpG":
        places["context"] = context
    if class_of(table) == "methylRaw":
        suffixes = {slot(table, "sample.id")[0]: ""}
    else:
        suffixes = {name: str(number) for number, name in enumerate(slot(table, "sample.ids"), 1)}
    for name, suffix in suffixes.items():
        yield name, Cytosines(places, _numbers(columns[f"numCs{suffix}"]), _numbers(columns[f"coverage{suffix}"]))


def _from_methylkit(value: Any, source: str) -> Counts:
    tables = value if isinstance(value, list) else [value]
    named = [sample for table in tables for sample in _methylkit_samples(table, source)]
    obs = pd.DataFrame(index=first_named("sample", source, [name for name, _ in named]))
    if (treatment := slot(tables[0], "treatment")) is not None:
        obs["treatment"] = treatment
    return Counts([sample for _, sample in named], obs, str(slot(tables[0], "assembly")[0]))


def counts_in(value: Any, source: str) -> Counts:
    """Return the counts, samples and build of an object."""
    if (assays := _count_assays(value)) is not None:
        return _from_experiment(value, assays, source)
    if _is_dmrcaller(value):
        return _from_dmrcaller(value, source)
    return _from_methylkit(value, source)
