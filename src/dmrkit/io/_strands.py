"""Which cytosines are the two of one CpG, where files of counts leave that open. All samples decide together."""

from collections.abc import Iterable
from functools import reduce
from typing import Literal

import numpy as np
import pandas as pd

from dmrkit._kernels.jit import Ints
from dmrkit._utils.log import logger

type Kind = Literal["whole", "stranded", "unstranded"]
"""A file's rows are finished sites, or cytosines of unknown context with or without their strand."""

# Of the runs of neighbours, up to 3 in 10 have an odd length among all cytosines, and hardly any among those of CpGs.
_MAX_ODD = 0.1
# Runs of all cytosines lie a few bases apart, even on one strand.
_DENSE = 8
# Same-strand cytosines two bases apart share most of their reads. One with under this share of the other's is a stray.
_STRAY = 0.25
_LEFT_OUT = -1


def _union(places: Iterable[pd.Index]) -> pd.Index:
    return reduce(pd.Index.union, places, pd.Index([], dtype=np.int64))


def _by_strand(parts: list[pd.DataFrame], whole: pd.Index) -> pd.Series:
    """Return each cytosine's site. One on the minus strand right after one on the plus strand ends a CpG."""
    plus = _union([whole, *(part.index[part["minus"] == 0] for part in parts)])
    minus = _union(part.index[part["minus"] > 0] for part in parts)
    paired = (minus - 1).isin(plus)
    # Neighbours on one strand show that there are other contexts, in which a lone cytosine stays where it is.
    neighbours = sum(int((np.diff(strand) == 1).sum()) for strand in (plus, minus))
    only_cpgs = paired.any() and neighbours <= 0.01 * (len(plus) + len(minus))
    return pd.Series(minus - (paired | only_cpgs).astype(np.int64), minus)


def _by_runs(parts: list[pd.DataFrame], whole: pd.Index) -> pd.Series:
    """Return each cytosine's site. Within a run of neighbours, as in CGCG, the strands alternate."""
    pooled = reduce(lambda left, right: left.add(right, fill_value=0), (part["depth"].astype(float) for part in parts))
    places = _union([pooled.index, whole, whole + 1]).to_numpy()
    depth, begins = pooled.reindex(places, fill_value=0).to_numpy(), np.r_[True, np.diff(places) > 1]
    run, first = np.cumsum(begins) - 1, np.flatnonzero(begins)
    last = np.r_[first[1:], len(places)] - 1
    odd, gaps = (last > first) & ((last - first) % 2 == 0), places[first[1:]] - places[last[:-1]]
    dense = len(gaps) > 0 and np.median(gaps) <= _DENSE
    if whole.empty and odd.sum() > (_MAX_ODD if dense else 0.5) * (last > first).sum():
        logger.warning(
            "The files list cytosines outside CpGs, and no strands, so each stays a site. For CpGs, read Bismark's "
            "cytosine reports."
        )
        return pd.Series(places, places)
    # One end of an odd run lacks its partner.
    starts_minus = odd & (depth[first] < _STRAY * depth[last])
    unsure = odd & ~starts_minus & ~(depth[last] < _STRAY * depth[first])
    offset, known = np.arange(len(places)) - first[run], np.searchsorted(places, whole)
    starts_minus[run[known]], unsure[run[known]] = offset[known] % 2, False
    minus: Ints = (offset + starts_minus[run]) % 2
    if (left_out := unsure[run] & (minus == 1)).any():
        logger.warning("Leaving out %d cytosines that may belong to the CpG on either side.", left_out.sum())
    return pd.Series(np.where(left_out, _LEFT_OUT, places - minus), places)


def join_strands(parts: list[pd.DataFrame], kinds: list[Kind]) -> None:
    """Add up each CpG's cytosines in ``parts``, the samples' counts by sorted place."""
    for kind, find_sites in (("stranded", _by_strand), ("unstranded", _by_runs)):
        if chosen := [i for i, own in enumerate(kinds) if own == kind]:
            whole = _union(part.index for part, own in zip(parts, kinds, strict=True) if own == "whole")
            sites = find_sites([parts[i] for i in chosen], whole)
            for i in chosen:
                places = parts[i].index.to_numpy()
                rows = sites.index.get_indexer(places)
                moved = np.where(rows < 0, places, np.append(sites, 0)[rows])
                parts[i] = parts[i].groupby(moved).sum().drop(_LEFT_OUT, errors="ignore")
