"""Compiler options and array types shared by every kernel."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba import extending
from numba.core.caching import FunctionCache
from numpy.typing import NDArray

from dmrkit._utils.log import logger

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Codes = NDArray[np.int8]

# Sums may be reordered, so that they vectorise. NaN keeps its meaning, since it marks missing values.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
}

# NUMBA_DISABLE_JIT=1 runs every kernel as plain Python, for a debugger or for coverage.
_INTERPRETED: bool = vars(numba.config)["DISABLE_JIT"]


def intrinsic(in_python: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function that writes LLVM's instructions itself. ``in_python`` does the same without the compiler."""
    return lambda function: in_python if _INTERPRETED else extending.intrinsic(function)


@cache
def _sources(path: Path) -> frozenset[Path]:
    """Return a module of kernels and those that it imports, however indirectly."""
    lines = re.findall(r"^from dmrkit\._kernels(?:\.(\w+) import| import ([\w, ]+))", path.read_text("utf-8"), re.M)
    names = re.findall(r"\w+", " ".join(map(" ".join, lines)))
    imported = [module for name in names if (module := Path(__file__).with_name(f"{name}.py")).exists()]
    return frozenset([path]).union(*map(_sources, imported))


@cache
def _digest(path: Path) -> str:
    return hashlib.sha256(b"".join(source.read_bytes() for source in sorted(_sources(path)))).hexdigest()


@cache
def _announce() -> None:
    logger.info("Compiling for this machine, which takes some seconds. Later runs load the compiled code.")


class _Cache(FunctionCache):
    """numba's own cache looks only at a kernel's file, though what it calls in other files is compiled into it."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        self._cache_file._source_stamp = _digest(Path(function.__code__.co_filename))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            found = super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        except (AttributeError, ImportError):
            # numba unpickles the index before it looks at the stamp. That of an earlier release may name types that
            # are gone.
            found = None
            with suppress(OSError):
                self.flush()  # type: ignore[no-untyped-call]
        if found is None:
            _announce()
        return found

    def save_overload(self, sig: Any, data: Any) -> None:
        # On a full disk, which may also have kept an old index, the kernel is compiled again next time.
        with suppress(OSError, AttributeError, ImportError):
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]


def _compile[F: Callable[..., object]](function: F, **options: Any) -> F:
    if _INTERPRETED:
        # As in compiled code, dividing by zero gives an infinity or NaN without a warning.
        return np.errstate(all="ignore")(function)
    compiled: Any = numba.njit(**_OPTIONS | options)(function)
    # In some containers neither the package nor the user's home can be written to, and nothing is cached.
    with suppress(RuntimeError):
        compiled._cache = _Cache(function)
    return cast("F", compiled)


def kernel[F: Callable[..., object]](function: F) -> F:
    """Compile a function on first use and cache it on disk."""
    return _compile(function, _nrt=True)


def in_place[F: Callable[..., object]](function: F) -> F:
    """Compile a kernel that neither makes nor returns an array, and so needs no reference counts.

    Those are atomic, so threads contend for them on the arrays that they share.
    """
    return _compile(function, _nrt=False)


def inlined[F: Callable[..., object]](function: F) -> F:
    """Compile a helper into its callers, whose loops can then be vectorised."""
    return _compile(function, _nrt=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def exact[F: Callable[..., object]](function: F) -> F:
    """Compile like :func:`in_place`, with the arithmetic in the order that is written."""
    return _compile(function, _nrt=False, forceinline=True, fastmath=False)


@inlined
def dot(a: NDArray[np.floating], b: NDArray[np.floating]) -> float:
    """Return the inner product; for short vectors this beats a call into BLAS."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inlined
def add_scaled(target: Floats, factor: float, source: NDArray[np.floating]) -> None:
    """Add ``factor * source`` to ``target`` in place."""
    for i in range(len(target)):
        target[i] += factor * source[i]


@inlined
def fill(target: Floats, value: float) -> None:
    """Set every entry; slice assignment is much slower to compile."""
    for i in range(len(target)):
        target[i] = value
