"""Values as text, for messages and labels."""

from collections.abc import Iterable
from os import PathLike
from typing import Any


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
