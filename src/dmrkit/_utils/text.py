"""Values as text, for messages and labels."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from os import PathLike
from typing import Any

_alpha = ContextVar("alpha", default=0.05)


def listing(items: Iterable[Any], limit: int = 6) -> str:
    """Quote the first few items for a message."""
    names = [repr(str(item)) for item in items]
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def label(level: object) -> str:
    """Return a level as text, the same for 1 and 1.0."""
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


def described(source: object) -> object:
    """Return what is stored of an argument that names a file or holds a whole table."""
    return source if isinstance(source, str | PathLike | tuple | None) else "a table"


def compared(comparison: str) -> str:
    """Return what to add to a count of samples that are not independent."""
    return "" if comparison == "samples" else f", {comparison}"


def rate_of(correction: str) -> str:
    """Name the error rate that a correction holds."""
    return "FDR" if correction == "fdr_bh" else "family-wise error"


@contextmanager
def counting_hits_at(alpha: float) -> Iterator[None]:
    """Make the tools' lines count hits as a command's ``--alpha`` defines them."""
    token = _alpha.set(alpha)
    try:
        yield
    finally:
        _alpha.reset(token)


def found_among(padj: Any, unit: str, correction: str, n_tests: int | None = None) -> str:
    """Count the hits for a tool's one line, by default at 5%."""
    alpha = _alpha.get()
    return f"{(padj < alpha).sum():,} of {n_tests or len(padj):,} {unit} at {100 * alpha:g}% {rate_of(correction)}"


def hits_by_rate(tests: Any, correction: str, alpha: float) -> dict[str, int]:
    """Count a table's hits at each error rate, by its name, that of ``padj`` first. Release 0.1.0 had only that."""
    counts = {rate_of(correction): int((tests["padj"] < alpha).sum())}
    for column, other in (("fwer", "bonferroni"), ("fdr", "fdr_bh")):
        if column in tests:
            counts.setdefault(rate_of(other), int((tests[column] < alpha).sum()))
    return counts


def found_at_both_rates(tests: Any, unit: str, correction: str, alpha: float | None = None) -> str:
    """Count a table's hits by ``padj``, and then at the other error rate."""
    alpha = alpha or _alpha.get()
    with counting_hits_at(alpha):
        found = found_among(tests["padj"], unit, correction)
    _, *others = hits_by_rate(tests, correction, alpha).items()
    return found + "".join(f" (padj), {count:,} at {100 * alpha:g}% {name}" for name, count in others)


def as_file_names(names: Iterable[str]) -> list[str]:
    """Return names that differ as those of files do, also where case does not count."""
    safe = [re.sub(r"[^\w+-]+", "_", name) for name in names]
    if len({name.casefold() for name in safe}) < len(safe):
        # Levels such as "<50" and ">50" differ only in what was replaced.
        return [f"{number}_{name}" for number, name in enumerate(safe, 1)]
    return safe


def about_single_samples(names: Collection[object]) -> str:
    """Say what a result means that rests on groups of one sample, or nothing if there are none."""
    if not len(names):
        return ""
    if len(names) == 1:
        return (
            f"{listing(names)} is a single sample. A hit is where it lies outside the spread of the controls, and says "
            "nothing of others like it."
        )
    return (
        f"There are no replicates of {listing(names)}. A hit is a difference between these samples, and not between "
        "their populations."
    )
