"""Broad blocks in sequencing: the scan of counts, run on tiles of the open sea.

A smoothed coefficient has only its own few residuals to be judged by, which no small study survives. Tiles have the
model of the reads, and the prior that all of them share.
"""

from dataclasses import replace

import numpy as np

from dmrkit._analysis.levels import describe_tests
from dmrkit._analysis.study import Study, values_for
from dmrkit._core.results import Result
from dmrkit._core.source import Source
from dmrkit._genome.coordinates import CHROMOSOME_SPACING
from dmrkit._kernels import status
from dmrkit._kernels.jit import Bools
from dmrkit._kernels.runs import observed_spans
from dmrkit._regions.scan.search import scan_result
from dmrkit._regions.tables import span_result
from dmrkit._tuning import callers as tuning
from dmrkit.pp._sums import sum_tiles

_UNLIMITED = 2**32
_TESTS = ["statistic", "pvalue", "padj", "neg_log10_p", "fwer", "fdr"]


def _scan_tiles(study: Study, in_open_sea: Bools, span: int, cutoff: float) -> Result:
    """Return the regions of tiles that change, chosen by the part of their change that is beyond ``cutoff``."""
    tile_size = max(span // tuning.TILES_IN_SPAN, 1)
    tiles = sum_tiles(study.source, tile_size, in_open_sea)
    source = Source(study.tool, tiles, n_jobs=study.source.n_jobs)
    tiled = replace(study, source=source, values=values_for(source, study.design), min_delta=cutoff)
    result = scan_result(tiled, max_gap=span, max_width=_UNLIMITED)
    result.params = tiled.params | result.params | {"tile_size": tile_size}
    describe_tests(tiled, result, "m", signed=False)
    return result


def find_blocks(study: Study, in_open_sea: Bools, span: int, cutoff: float | None) -> Result:
    """Find the blocks among the sites that are ``in_open_sea``. Their effects are added when they are stored."""
    cutoff = tuning.LEAST_BLOCK_CHANGE if cutoff is None else cutoff
    tiled = _scan_tiles(study, in_open_sea, span, cutoff)
    is_broad = tiled.regions["n_cpgs"] >= tuning.FEWEST_BLOCK_TILES
    blocks = tiled.regions[is_broad & (tiled.regions["delta_beta"].abs() > cutoff)]

    # From tiles back to their sites.
    places = study.places
    sites = places.offsets[in_open_sea]
    chromosome = places.chromosome.categories.get_indexer(blocks["Chromosome"]) * CHROMOSOME_SPACING
    first, last = (np.searchsorted(sites, chromosome + blocks[name].to_numpy()) for name in ("Start", "End"))
    state = np.where(in_open_sea, np.int8(status.OK), np.int8(status.NOT_OPEN_SEA))

    tests = blocks.filter([*_TESTS, "variance_inflation"]).reset_index(drop=True)
    tests.insert(0, "estimate", np.nan)
    tests.insert(1, "delta_beta", np.nan)
    details = {"n_tests": tiled.details["n_tests"], "cutoff": cutoff}
    result = span_result(study.source, state, observed_spans(first, last), tests, **details)
    result.params = tiled.params | study.source.params
    return result
