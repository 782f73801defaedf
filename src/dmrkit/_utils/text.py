"""Values as text, for messages and labels."""

from collections.abc import Iterable, Iterator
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
