"""What a running tool tells the user: log lines and a progress bar."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TextIO

from tqdm import tqdm


def _in_notebook() -> bool:
    return type(sys.stdout).__module__.startswith("ipykernel")


def _screen(level: int = logging.INFO) -> TextIO:
    """Notebooks paint stderr red, which suits only warnings."""
    return sys.stdout if _in_notebook() and level < logging.WARNING else sys.stderr


_quiet = ContextVar("quiet", default=False)
_warned: ContextVar[set[str] | None] = ContextVar("warned", default=None)


class _Log(logging.LoggerAdapter[logging.Logger]):
    """Goes to the logger ``dmrkit`` where the user has set up logging, and is else printed from INFO up."""

    def getEffectiveLevel(self) -> int:  # noqa: N802
        return self.logger.getEffectiveLevel() if self.hasHandlers() else self.logger.level or logging.INFO

    def isEnabledFor(self, level: int) -> bool:  # noqa: N802
        return not _quiet.get() and level >= max(self.getEffectiveLevel(), self.logger.manager.disable + 1)

    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        warned = _warned.get()
        if warned is not None and level >= logging.WARNING and self.isEnabledFor(level):
            text = str(msg) % args if args else str(msg)
            if text in warned:
                return
            warned.add(text)
        if self.hasHandlers():
            super().log(level, msg, *args, **options, stacklevel=2)
        elif self.isEnabledFor(level):
            tqdm.write(str(msg) % args if args else str(msg), _screen(level))


logger = _Log(logging.getLogger("dmrkit"))


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the tools called inside, for a tool that repeats another many times."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


@contextmanager
def each_warning_once() -> Iterator[None]:
    """Leave out the warnings that the tools called inside would repeat, as they share their samples."""
    token = _warned.set(set())
    try:
        yield
    finally:
        _warned.reset(token)


def progress[T](items: Iterable[T], label: str, total: int) -> Iterable[T]:
    """Show a bar on a terminal or in a notebook, once the work has taken two seconds."""
    if _quiet.get() or logger.logger.level > logging.INFO:
        return items
    hidden = False if _in_notebook() else None
    return tqdm(items, desc=label, total=total, delay=2, leave=False, file=_screen(), disable=hidden)
