"""The parts of Bioconductor's SummarizedExperiment."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dmrkit._genome.builds import builds_in
from dmrkit._utils.checks import check_unique
from dmrkit.io._samples import labels_as_categories, measurements_as_numbers
from dmrkit.io._table.r_delayed import realised
from dmrkit.io._table.r_objects import as_frame, class_of, slot
from dmrkit.io._table.tables import FrameTable


def storable_table(frame: pd.DataFrame, source: str) -> pd.DataFrame:
    """Return a table in types that h5ad can hold."""
    if frame.empty:
        return frame
    columns = FrameTable(frame.reset_index(drop=True), source).read(range(frame.shape[1]), skip=None)
    return columns.annotation(columns.cells).set_axis(frame.index)


def assays_of(experiment: Any) -> dict[str, Any]:
    """Return the assays by name, or by number if they have none. Any other object has no assays."""
    holder = slot(experiment, "assays")
    if holder is None:
        return {}
    data = slot(holder, "data")
    if data is None:
        # Older versions of SummarizedExperiment kept them in a reference class, whose field may have a second name.
        fields = slot(holder, ".xData")
        data = fields.get(".->data", fields["data"])
    listed = slot(data, "listData")
    named = listed.items() if isinstance(listed, Mapping) else enumerate(listed, 1)
    return {str(key): value for key, value in named}


def assay_table(assays: dict[str, Any], key: str, source: str) -> pd.DataFrame:
    """Return one assay, with features in rows."""
    if (frame := realised(assays[key])) is None:
        raise ValueError(
            f"The assay {key!r} of {source} is a {class_of(assays[key])}. Apply as.matrix to it in R first."
        )
    return frame


def first_named(what: str, source: str, *candidates: Any) -> pd.Index:
    """Return the first of the places where R may keep ids that has any."""
    for names in candidates:
        if names is not None and not isinstance(names, pd.RangeIndex):
            ids = pd.Index(names, dtype="str")
            check_unique(ids, f"The {what} ids of {source}")
            return ids
    raise ValueError(f"{source} has no {what} names.")


def build_of_ranges(ranges: Any) -> str | None:
    """Return the build that a GRanges records."""
    genomes = slot(slot(ranges, "seqinfo"), "genome")
    named = [] if genomes is None else pd.Series(np.asarray(genomes)).dropna()
    return next(iter(named), None)


def recorded_build(experiment: Any) -> str | None:
    """Return the build of the ranges, or the one in the name of minfi's annotation."""
    package = slot(experiment, "annotation")
    in_package = [] if package is None else builds_in(" ".join(map(str, np.asarray(package))))
    return build_of_ranges(slot(experiment, "rowRanges")) or next(iter(in_package), None)


def samples_of(experiment: Any, values: pd.DataFrame, source: str) -> pd.DataFrame:
    """Return the ``colData``, whose ids may be only above the ``values``."""
    obs = as_frame(slot(experiment, "colData"))
    assert obs is not None
    obs.index = first_named("sample", source, obs.index, values.columns)
    return labels_as_categories(measurements_as_numbers(storable_table(obs, source)))
