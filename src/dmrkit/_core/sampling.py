"""The sample of probes from which a study's noise is learnt.

Probes are drawn by a hash of their ids, and only among those that can be tested. So neither the order of the probes nor
any number of untestable ones changes the sample.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._utils.ids import hashes

_N_HASHES = 2.0**64


class ProbeSample(NamedTuple):
    """Some probes that can be tested, sorted by id."""

    columns: Ints
    """Their positions in ``var``."""
    rows: Floats
    """What was read of each."""
    n_testable: int
    """How many such probes there are in all: an estimate, unless these are all of them."""


def some_columns(ids: pd.Index, most: int, among: Ints | None = None) -> Ints:
    """Return the positions of some probes, chosen by id so that their order changes nothing."""
    keys = hashes(ids) if among is None else hashes(ids)[among]
    last = min(most, len(keys)) - 1
    chosen = np.flatnonzero(keys <= np.partition(keys, last)[last])
    return chosen if among is None else np.sort(among[chosen])


def first_candidates(ids: pd.Index, size: int, among: Ints | None = None) -> Ints:
    """Return the probes to look at first for a sample of this size. They are enough if most can be tested."""
    return some_columns(ids, 2 * size, among)


def sample_probes(
    ids: pd.Index,
    size: int,
    read: Callable[[Ints], tuple[Floats, Bools]],
    among: Ints | None = None,
    candidates: Ints | None = None,
) -> ProbeSample:
    """Return the ``size`` testable probes with the smallest hashes.

    ``read`` gives a row for each of some probes, and says which can be tested. ``candidates`` are those of
    :func:`first_candidates`, if they are known already.
    """
    n_probes = len(ids) if among is None else len(among)
    seen = first_candidates(ids, size, among) if candidates is None else candidates
    rows, testable = read(seen)
    columns = seen[testable]
    rows = rows[testable]
    while len(columns) < size and len(seen) < n_probes:
        # Look at twice as many probes as should be needed, at the share of testable ones so far.
        needed = size * len(seen) // (len(columns) + 1)
        wider = some_columns(ids, 2 * needed, among)
        new = np.setdiff1d(wider, seen)
        new_rows, testable = read(new)
        columns = np.r_[columns, new[testable]]
        rows = np.vstack([rows, new_rows[testable]])
        seen = wider

    keys = hashes(ids[columns])
    chosen = np.argsort(keys)[:size]
    n_testable = len(chosen)
    if len(chosen) == size:
        # Hashes are uniform, so the smallest k of n reach about k / n of their range.
        n_testable = round(size * _N_HASHES / float(keys[chosen[-1]]))
    chosen = chosen[np.argsort(ids[columns[chosen]].to_numpy(str))]
    return ProbeSample(columns[chosen], rows[chosen], n_testable)
