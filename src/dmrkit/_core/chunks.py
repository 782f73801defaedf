"""The one pass over probes: bounded chunks, on threads or on a cluster, joined in order."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from threadpoolctl import ThreadpoolController

from dmrkit._core.values import Chunk, Values
from dmrkit._core.workers import active_client, map_on_workers
from dmrkit._kernels.jit import Ints
from dmrkit._utils.checks import check_count
from dmrkit._utils.log import logger, progress
from dmrkit._utils.settings import settings

CHUNK_VALUES = 2**19
CHUNK_PROBES = 2048
# Each read from disk has a price of its own.
_STORED_CHUNK_VALUES = 2**21
_LONG_PASS = 2**20

_blas = cache(ThreadpoolController)


def n_threads(n_jobs: int | None) -> int:
    """Return ``n_jobs``, by default that of the settings. -1 is the cores that this process may use."""
    n_jobs = settings.n_jobs if n_jobs is None else n_jobs
    if n_jobs is None or n_jobs == -1:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    check_count("n_jobs", n_jobs, 1)
    return n_jobs


@contextmanager
def threads(n_jobs: int | None) -> Iterator[ThreadPoolExecutor]:
    """Give a pool of threads, each of which multiplies matrices by itself."""
    pool = ThreadPoolExecutor(n_threads(n_jobs))
    with _blas().limit(limits=1, user_api="blas"):
        try:
            yield pool
        finally:
            # After Ctrl-C, the work under way ends by itself.
            pool.shutdown(wait=False, cancel_futures=True)


def _absorb(kept: Any, part: Any) -> Any:
    """Add a chunk's result to those before it. Null summaries are merged at once, so only one is ever kept."""
    if isinstance(part, tuple):
        return type(part)(*map(_absorb, kept or [None] * len(part), part))
    if isinstance(part, np.ndarray | list):
        kept = kept or []
        kept.append(part)
    elif hasattr(kept, "merge"):
        kept.merge(part)
    return part if kept is None else kept


def _finish(kept: Any) -> Any:
    if isinstance(kept, tuple):
        return type(kept)(*map(_finish, kept))
    if isinstance(kept, list):
        return [item for part in kept for item in part] if isinstance(kept[0], list) else np.concatenate(kept)
    return kept


def join[T](parts: Iterable[T]) -> T:
    """Join arrays, lists, null summaries, or named tuples of them."""
    kept = None
    for part in parts:
        kept = _absorb(kept, part)
    joined: T = _finish(kept)
    return joined


def _check_layout(values: Values, columns: Ints, size: int) -> None:
    """Warn if each chunk of a long pass has to read most of a stored matrix."""
    if values.in_memory or len(columns) < 20 * size:
        return
    if max(np.median(np.abs(np.diff(columns))) * size, getattr(values.matrix, "chunksize", (0, 0))[1]) > 10 * size:
        logger.warning(
            "This is slow, as the stored values are not chunked by probes in genome order. dmrkit.io.write_zarr makes "
            "a copy that is."
        )


def _give_back(n_probes: int) -> None:
    """Return freed memory to the system. Around a pass over a genome, the allocators would keep a gigabyte."""
    if n_probes >= _LONG_PASS:
        pa.default_memory_pool().release_unused()
        pa.system_memory_pool().release_unused()


def map_chunks[T](
    values: Values,
    columns: Ints,
    work: Callable[[Chunk], T],
    *,
    label: str,
    n_jobs: int | None,
    bounds: Ints | None = None,
    overlap: int = 0,
    reads: bool = True,
) -> T:
    """Apply ``work`` to chunks of ``columns`` and :func:`join` the results.

    No chunk cuts a run of ``bounds``, and each reaches ``overlap`` probes into the next. Chunks do not depend on the
    number of threads. Work that ``reads`` a dask array goes to the active client's workers, if there is one.
    """
    runs = np.arange(len(columns) + 1) if bounds is None else bounds
    n_values = CHUNK_VALUES if values.in_memory else _STORED_CHUNK_VALUES
    size = max(min(n_values // len(values.rows), CHUNK_PROBES), 1)
    # Cut at the first start of a run from each multiple of that many probes on.
    cuts = np.unique(np.searchsorted(runs, np.r_[0 : len(columns) : size, len(columns)]))
    _check_layout(values, columns, size)
    _give_back(len(columns))

    def chunk(first: int, last: int) -> Chunk:
        span = slice(runs[first], runs[last] + overlap)
        return Chunk(values, columns[span], span, runs[first : last + 1] - runs[first], slice(first, last))

    if reads and hasattr(values.matrix, "dask") and (client := active_client()) is not None:
        with closing(map_on_workers(client, work, values, map(chunk, cuts[:-1], cuts[1:]))) as results:
            return join(progress(results, label, len(cuts) - 1))
    with threads(n_jobs) as pool:
        parts = pool.map(lambda first, last: work(chunk(first, last)), cuts[:-1], cuts[1:])
        joined = join(progress(parts, label, len(cuts) - 1))
    _give_back(len(columns))
    return joined
