"""One sample's counts, some rows at a time and in the same form for every format."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dmrkit._kernels.jit import Bools, Ints
from dmrkit._utils.text import listing
from dmrkit.io._counts.choice import Choice, Label, read_label
from dmrkit.io._counts.layouts import Layout
from dmrkit.io._table.text import Cells, Delimited

type Kind = Literal["whole", "motifs", "stranded", "unstranded"]
"""Rows are placed at their sites, perhaps once for each motif; or they are cytosines, with or without their strand."""

type Numbers = NDArray[Any]

LIMIT = 2**31
# BISCUIT gives the reference's base, and methylKit F or R.
_MINUS, _NOT_MINUS = ["-", "R", "G"], ["+", "F", "C", ".", "*"]


class Calls(NamedTuple):
    """Rows of counts, with 0-based places."""

    chromosome: pd.Categorical
    start: Ints
    minus: Bools
    methylated: Numbers
    depth: Numbers
    kind: Kind
    rank: int = 1
    """Rows of a higher rank take the place of all a sample's earlier ones."""

    def take(self, rows: Bools | slice) -> "Calls":
        """Return some of the rows."""
        columns = (self.chromosome, self.start, self.minus, self.methylated, self.depth)
        return Calls._make([*(column[rows] for column in columns), self.kind, self.rank])


def narrowest(counts: Numbers) -> NDArray[np.unsignedinteger]:
    """Return counts in 16 bits, or in as many more as they need."""
    return counts.astype(np.promote_types(np.uint16, np.min_scalar_type(int(counts.max(initial=0)))), copy=False)


def first_invalid(calls: Calls) -> int | None:
    """Return the first row that has no place, or whose counts are not whole numbers that add up."""
    start, methylated, depth = calls.start, calls.methylated, calls.depth
    valid = (calls.chromosome.codes >= 0) & (start >= 0) & (start < LIMIT)
    valid &= (methylated >= 0) & (methylated <= depth) & (depth < LIMIT)
    for counts in (methylated, depth):
        if counts.dtype.kind == "f":
            valid &= counts == np.floor(counts)
    return None if valid.all() else int(valid.argmin())


def _cells(layout: Layout) -> dict[int, Cells]:
    columns: dict[Cells, tuple[int | None, ...]] = {
        "labels": (layout.chromosome, layout.strand, layout.context, layout.modification),
        "places": (layout.start, layout.end),
        "counts": (layout.methylated, layout.depth, layout.n_joined, *layout.unmethylated),
        "numbers": (layout.share, layout.called),
    }
    return {j: kind for kind, positions in columns.items() for j in positions if j is not None}


def _counts(batch: dict[int, Any], layout: Layout, name: str, n_before: int) -> tuple[Numbers, Numbers]:
    """Return the methylated reads and the depth."""
    if layout.methylated is None:
        assert layout.depth is not None
        assert layout.share is not None
        depth = batch[layout.depth]
        if layout.called is not None:
            # The thousandths were rounded down, so this is exact for up to 1,000 reads.
            depth = np.where(depth == 0, 0, np.ceil(batch[layout.called] * depth / 1000))
        return np.where(depth == 0, 0, np.rint(batch[layout.share] / layout.full * depth)), depth
    methylated = batch[layout.methylated]
    depth = sum((batch[j] for j in layout.unmethylated), methylated) if layout.depth is None else batch[layout.depth]
    # MethylDackel cuts off the decimals, so up to one point is allowed.
    if layout.share is not None and (wrong := np.abs(batch[layout.share] * depth - 100 * methylated) > depth).any():
        raise ValueError(
            f"In row {n_before + wrong.argmax() + 1} of {name}, the percentage does not follow from the next two "
            "columns, which must count the methylated and the unmethylated reads."
        )
    if layout.n_joined is not None:
        # A read gives one call for the whole group, so it counts once.
        n_joined = np.where(batch[layout.n_joined] > 0, batch[layout.n_joined], np.nan)
        return methylated / n_joined, depth / n_joined
    return methylated, depth


def _starts(batch: dict[int, Any], layout: Layout, name: str, zero_based: bool | None) -> tuple[Numbers, bool]:
    """Return 0-based starts, and whether the file has merged the strands."""
    start = batch[layout.start]
    if layout.end is None:
        return start - (not (layout.bed or zero_based)), layout.merged
    width = batch[layout.end] - start
    if layout.bed or zero_based is not None:
        start = start - (zero_based is False)
    elif (width == 1).any():
        raise ValueError(
            f"Each site of {name} ends one after it starts, so positions may count from 0 (Bismark's --zero_based, "
            "BISCUIT, MethylDackel) or from 1 (Bismark's merged strands). Say which with zero_based=."
        )
    else:
        start = start - (width == 0)
    return start, layout.merged or bool((width > 1).any())


def on_minus(strands: pd.Categorical, name: str) -> Bools:
    """Say which strands are the minus one, in any format's spelling."""
    if len(unknown := strands.categories.difference(_MINUS + _NOT_MINUS)) or strands.isna().any():
        raise ValueError(f"{name} has {listing(unknown) or 'an empty cell'} where a strand, + or -, is expected.")
    return strands.categories.isin(_MINUS)[strands.codes]


def _kind(labels: list[Label], layout: Layout, choice: Choice) -> Kind:
    if layout.modification is not None and any(label.context for label in labels):
        return "motifs"
    if layout.context is not None or not any(label.may_pair for label in labels):
        return "whole"
    if layout.strand is not None:
        return "stranded"
    return "whole" if choice.context == "all" and layout.only_context is None else "unstranded"


def read_calls(table: Delimited, layout: Layout, choice: Choice, zero_based: bool | None) -> Iterator[Calls]:
    """Yield the chosen rows of a file, checked. Where a CpG is named as one, both strands have its place."""
    if layout.bed and zero_based is False:
        raise ValueError(f"{table.name} is {layout.name}, which always counts from 0. Drop zero_based=False.")
    labelled, n_before, best, seen = layout.context or layout.modification, 0, 0, set[Label]()
    for batch in table.stream(_cells(layout)):
        start, merged = _starts(batch, layout, table.name, zero_based)
        minus = np.zeros(len(start), bool) if layout.strand is None else on_minus(batch[layout.strand], table.name)
        texts = [layout.only_context] if labelled is None else batch[labelled].categories
        labels = [read_label(text, layout) for text in texts]
        if labelled is not None:
            # A row without a label has the code -1, and gets no place.
            paired = np.array([label.may_pair and label.context == "CG" for label in labels] + [False])
            start = np.where(batch[labelled].codes < 0, -1, start - (minus & paired[batch[labelled].codes]))
        calls = Calls(batch[layout.chromosome], start, minus, *_counts(batch, layout, table.name, n_before), "whole")
        if (row := first_invalid(calls)) is not None:
            raise ValueError(
                f"Row {n_before + row + 1} of {table.name}, which is read as {layout.name}, lacks a place or a "
                "context, or its counts are not whole numbers that add up."
            )
        n_before += len(start)
        seen.update(labels)
        ranks = np.array([choice.rank(label, any_motif=layout.modification is not None) for label in labels])
        best = max(best, ranks.max())
        if best and best in ranks:
            rows = slice(None) if labelled is None else (ranks == best)[batch[labelled].codes]
            chosen = [label for label, rank in zip(labels, ranks, strict=True) if rank == best]
            kind = "whole" if merged else _kind(chosen, layout, choice)
            yield calls.take(rows)._replace(kind=kind, rank=best)
    if not best:
        raise choice.refusal(seen, table.name)
