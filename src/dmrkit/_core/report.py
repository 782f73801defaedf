"""What a running tool tells the user: log lines and a progress bar."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm.auto import tqdm

logger = logging.getLogger("dmrkit")
_quiet = ContextVar("quiet", default=False)
logger.addFilter(lambda _: not _quiet.get())


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the tools called inside, for a tool that repeats another many times."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def progress[T](items: Iterable[T], label: str, total: int) -> Iterable[T]:
    """Show a bar once the work has taken two seconds."""
    if _quiet.get():
        return items
    return tqdm(items, desc=label, total=total, delay=2, leave=False)


def listing(items: Iterable[Any], limit: int = 6) -> str:
    """Quote the first few items for a message."""
    names = [repr(str(item)) for item in items]
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
