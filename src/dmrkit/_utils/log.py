"""What a running tool tells the user: log lines and a progress bar."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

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
