"""A finished result, tested again for changes beyond ``min_delta``. All tools that take one share this step."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dmrkit._analysis.levels import Runs, runs_of
from dmrkit._analysis.means import level_means, m_value_means
from dmrkit._analysis.study import Study
from dmrkit._core.hits import region_members, tested_probes
from dmrkit._core.results import Result
from dmrkit._core.tables import PValues, copy_to_probes, log_p_of
from dmrkit._core.values import Chunk
from dmrkit._inference.linear import fitted_slopes
from dmrkit._inference.read_effects import read_effects
from dmrkit._inference.single import Rows
from dmrkit._inference.threshold import Changes, weakened, with_threshold
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats


class Origin(NamedTuple):
    """What the test of a threshold has to know of how a tool came by its rows."""

    searched: bool = False
    """Whether a search chose the regions."""
    summaries: Callable[[Chunk], Rows] | None = None
    """Returns each sample's value for the runs of a chunk, if that is not its mean."""
    engine_z: Floats | None = None
    """The z that was compared with the permutations, for each row that has probes."""


FIXED = Origin()
"""Probes or regions that were laid down before the test, and are tested by their mean."""


def probe_changes(model: Model, chunk: Chunk) -> Floats:
    """Return each probe's change in the stored values, or 0 if it has none."""
    if chunk.reads:
        changes = read_effects(model, chunk).betas.estimate
    else:
        changes = fitted_slopes(model, chunk.betas if chunk.values.scale == "beta" else chunk.m_values)
    return np.nan_to_num(changes[:, 0])


def _means(study: Study, chunk: Chunk) -> Rows:
    m_values = level_means(study.model, chunk.m_values, chunk.bounds, with_effect=True)
    return Rows(m_values, level_means(study.model, chunk.betas, chunk.bounds, with_effect=True))


def _changes(study: Study, origin: Origin, chunk: Chunk) -> Changes:
    """Return the change in each run of a chunk, in the stored values."""
    model = study.model
    if chunk.reads:
        scatter = read_effects(model, chunk, chunk.bounds).scatter
        return Changes.of_reads(model, m_value_means(model, chunk), scatter, np.diff(chunk.bounds))
    rows = origin.summaries(chunk) if origin.summaries else _means(study, chunk)
    return Changes.of_values(model, rows if study.values.scale == "beta" else Rows(rows.values))


def _p_values(study: Study, result: Result, runs: Runs, origin: Origin) -> PValues:
    """Return the tests of the threshold, for the rows that have probes."""
    assert study.min_delta
    tests = result.tests.iloc[runs.rows]
    n_tests = result.details["n_tests"]
    own = PValues(
        log_p_of(tests), tests["fwer"].to_numpy(), tests["fdr"].to_numpy(), result.params["correction"], n_tests
    )
    changes = study.map_chunks(runs.columns, partial(_changes, study, origin), runs.bounds)
    change: Floats = tests["delta_beta"].to_numpy() if study.values.scale == "beta" else changes.direct.estimate[:, 0]

    # A search may find a region at any probe, and its p-value is a share of only those that it finds by chance.
    n_places = max(int(tested_probes(result).sum()), n_tests) if origin.searched else n_tests
    log_places_per_test = np.log(n_places / n_tests)
    log_p_of_places = own.log_p - log_places_per_test
    allowance = result.params.get("allowance", 0.0)
    each = weakened(study.model, log_p_of_places, np.abs(change), changes, study.min_delta, origin.engine_z, allowance)
    return with_threshold(own, each, log_places_per_test)


def _update_probes(result: Result) -> None:
    """Give each probe the new tests of its region or, where regions overlap, of the one that is now its best."""
    regions = result.regions
    row, column = region_members(result)
    strength = regions["neg_log10_p"].fillna(-1).to_numpy()
    # The strongest is written last.
    order = np.argsort(strength[row], kind="stable")
    best = np.full(len(result.probes), -1)
    best[column[order]] = row[order]
    result.probes["region"] = result.probes["region"].mask(best >= 0, regions.index.to_numpy()[best])
    result.probes = copy_to_probes(result.probes, regions)


def apply_threshold(study: Study, result: Result, origin: Origin) -> None:
    """Replace a result's p-values and error rates. Its regions, estimates, intervals and statistics stay."""
    result.params["threshold_test"] = "change"
    tests = result.tests
    if "extrapolated" in tests:
        # It describes the p-values that are replaced.
        del tests["extrapolated"]
    if tests["pvalue"].isna().all():
        return
    runs = runs_of(study.values, result)
    p_values = _p_values(study, result, runs, origin)
    for name, values in p_values.columns.items():
        column = np.full(len(tests), np.nan)
        column[runs.rows] = values
        tests[name] = column
    if result.has_regions:
        _update_probes(result)
