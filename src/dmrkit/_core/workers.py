"""Chunks of probes on the workers of a dask.distributed client, whose scheduler does the rest."""

import io
import pickle
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from anndata import AnnData

from dmrkit._core.matrices import ReadAhead
from dmrkit._core.values import Chunk, Values
from dmrkit._kernels.jit import Ints

_AHEAD = 3


def active_client() -> Any:
    """Return the user's client, or None."""
    try:
        return sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return None


def _without_data(work: Callable[[Chunk], object], values: Values) -> bytes:
    """Pickle ``work`` without the study that it refers to. A worker gets the values that it needs with each chunk."""
    import cloudpickle  # noqa: PLC0415 (comes with dask)

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: object) -> object:
            if isinstance(item, AnnData | ReadAhead) or values.holds(item):
                return type(None), ()
            return super().reducer_override(item)

    buffer = io.BytesIO()
    Pickler(buffer).dump(work)
    return buffer.getvalue()


def _run[T](work: Callable[[Chunk], T], chunk: Chunk, block: Any) -> tuple[T, Ints]:
    values = chunk.values.holding(block)
    return work(replace(chunk, values=values)), values.clipped


def map_on_workers[T](client: Any, work: Callable[[Chunk], T], values: Values, chunks: Iterable[Chunk]) -> Generator[T]:
    """Yield each chunk's result in order, with only a few under way. What a lost worker held is computed again."""
    from dask.delayed import delayed  # noqa: PLC0415 (optional)

    shared = client.submit(pickle.loads, _without_data(work, values), pure=False)
    most, waiting = _AHEAD * max(sum(client.nthreads().values()), 1), deque[tuple[Ints, Any]]()

    def collect() -> T:
        columns, future = waiting.popleft()
        result, clipped = future.result()
        values.clipped[columns] = np.maximum(values.clipped[columns], clipped)
        return result

    try:
        for chunk in chunks:
            part, block = values.part(chunk.columns)
            task = delayed(_run)(shared, delayed(replace(chunk, values=part), traverse=False), block)
            waiting.append((np.unique(chunk.columns), client.compute(task)))
            if len(waiting) > most:
                yield collect()
        while waiting:
            yield collect()
    finally:
        client.cancel([shared, *(future for _, future in waiting)])
