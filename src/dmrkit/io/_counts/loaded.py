"""Counts that are in memory already, as rows in the form that files give."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrkit.io._counts.calls import Calls, Kind, Numbers, first_invalid
from dmrkit.io._counts.choice import Choice, Label


class Cytosines(NamedTuple):
    """One sample's rows. NaN is no reads."""

    places: pd.DataFrame
    """The pyranges columns, ``strand``, and ``context`` if the object names that."""
    methylated: Numbers
    depth: Numbers


def as_calls(sample: Cytosines, choice: Choice, source: str) -> Calls:
    """Return a sample's rows in the chosen context, checked."""
    places = sample.places
    start = places["Start"].to_numpy(np.int64, na_value=-1)
    minus = (places["strand"] == "-").to_numpy()
    has_strands = places["strand"].isin(["+", "-"]).any()

    kind: Kind = "stranded" if has_strands else "unstranded"
    if (places["End"] - start > 1).any() or (choice.context == "all" and not has_strands):
        kind = "whole"
    if "context" in places:
        contexts = pd.Categorical(places["context"])
        labels = [Label("m", str(name)) for name in contexts.categories]
        codes = contexts.codes
        # Both strands of a CpG get the place of its first cytosine.
        start = start - (minus & (contexts == "CG"))
        kind = "whole"
    else:
        labels = [Label("m", None)]
        codes = np.zeros(len(start), np.int8)
    wanted = [code for code, label in enumerate(labels) if choice.rank(label)]
    rows = np.isin(codes, wanted)
    if not rows.any():
        raise choice.refusal(set(labels), source)

    absent = np.isnan(sample.methylated) | np.isnan(sample.depth)
    methylated = np.where(absent, 0, sample.methylated)
    depth = np.where(absent, 0, sample.depth)
    calls = Calls(pd.Categorical(places["Chromosome"]), start, minus, methylated, depth, kind)
    if (row := first_invalid(calls)) is not None:
        raise ValueError(f"Row {row + 1} of {source} lacks a place, or its counts are not whole numbers that add up.")
    return calls.take(rows)
