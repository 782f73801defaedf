"""What every table says besides its tests: each group's level, the depth, and the effect with its interval."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from dmrkit._analysis.means import level_means
from dmrkit._analysis.study import Study
from dmrkit._core.group_means import group_means, sample_betas
from dmrkit._core.hits import region_members
from dmrkit._core.results import Result
from dmrkit._core.tables import copy_to_probes, log_p_of
from dmrkit._core.values import Chunk, Values
from dmrkit._design.contrasts import REST
from dmrkit._design.design import Design
from dmrkit._inference.analytic import Analytic
from dmrkit._inference.intervals import agreeing_margins
from dmrkit._inference.linear import least_squares
from dmrkit._inference.read_effects import Effect, read_effects
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import estimable, shows_each_variance
from dmrkit._kernels.runs import bounds_from_sizes, run_means

type Unit = Literal["m", "logit", "beta", "other"]
"""Of an estimate: log2 odds, natural log odds, betas, or something that is no change in the level of methylation."""


class Runs(NamedTuple):
    """The probes that the rows of a table describe, one row after another."""

    rows: Ints
    """The rows that have any."""
    columns: Ints
    bounds: Ints


def group_members(design: Design) -> pd.DataFrame:
    """Return samples x levels of 0 and 1; no column unless one categorical variable is tested."""
    groups = design.row_variables.iloc[:, 0]
    levels = design.variables.shape[1] == 1 and groups.dtype == "category"
    members = pd.get_dummies(groups, dtype=float) if levels else design.row_variables[[]]
    return members.set_axis([str(name).replace("/", "_") for name in members], axis=1)


def runs_of(values: Values, result: Result) -> Runs:
    """Return each row's probes. In counts, a site at which all reads agree is a measurement like any other."""
    if not result.has_regions:
        every = np.arange(len(result.probes))
        return Runs(every, every, np.arange(len(every) + 1))
    row, column = region_members(result)
    if values.coverage is not None and result.constant is not None:
        row = np.r_[row, result.constant[0]]
        column = np.r_[column, result.constant[1]]
        order = np.lexsort((column, row))
        row, column = row[order], column[order]
    sizes = np.bincount(row, minlength=len(result.regions))
    return Runs(np.flatnonzero(sizes), column, bounds_from_sizes(sizes[sizes > 0]))


def _effects_of_values(study: Study, chunk: Chunk, unit: Unit) -> Floats:
    """Return each run's mean estimate and change in beta, and half the width of that estimate's interval."""
    values = chunk.linear_betas if unit == "beta" else chunk.m_values
    each = least_squares(study.model, values, chunk.betas_if_any)
    means = level_means(study.model, values, chunk.bounds, with_effect=True)
    robust = study.calibrated and shows_each_variance(study.model)
    of_means = least_squares(study.model, means, sandwich=robust)
    margin = Analytic(study.model, robust).test(of_means).margin
    return np.c_[run_means(np.c_[each.estimate, each.beta_estimate], chunk.bounds), margin]


def _effects_of_reads(study: Study, chunk: Chunk, unit: Unit) -> Floats:
    """Return each run's estimates and changes in beta from its reads, half the interval's width, and the error."""
    effects = read_effects(study.model, chunk, chunk.bounds)
    own = effects.betas if unit == "beta" else effects.m_values
    factor = np.log(2) if unit == "logit" else 1.0
    return np.c_[factor * own.estimate, effects.betas.estimate, factor * own.margin, factor * own.error]


def _describe(
    study: Study, result: Result, effects: Callable[[Chunk], Floats] | None, names: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the groups' means and the ``effects``, whose columns have these ``names``, from one pass."""
    prefix = "mean" if study.values.scale == "linear" else "mean_beta"
    members = group_members(study.design).add_prefix(f"{prefix}_")
    if not members.shape[1]:
        members[prefix] = 1.0
    matrix = members.to_numpy()

    def work(chunk: Chunk) -> Floats:
        means = group_means(chunk, matrix)
        if result.has_regions and np.isnan(means).any():
            # A probe that one of the compared groups lacks would move only the other's mean.
            means[~estimable(study.values.model, sample_betas(chunk)[0])] = np.nan
        means = run_means(means, chunk.bounds)
        return means if effects is None else np.c_[means, effects(chunk)]

    runs = runs_of(study.values, result)
    n_means = members.shape[1] + 1
    table = np.full((len(result.tests), n_means + len(names)), np.nan)
    if len(runs.columns):
        table[runs.rows] = study.map_chunks(runs.columns, work, runs.bounds)
    means = pd.DataFrame(table[:, :n_means], result.tests.index, [*members, "mean_depth"])
    weighted = study.design.weighted
    if weighted is not None and weighted.against_rest:
        # The tested level is the last. The others count as they do in the estimate.
        of_rest = table[:, : members.shape[1] - 1] @ -weighted.weights.to_numpy()[:-1]
        means.insert(members.shape[1], f"{prefix}_{REST}", of_rest)
    if study.values.coverage is None:
        del means["mean_depth"]
    return means, pd.DataFrame(table[:, n_means:], result.tests.index, names)


def _set_interval(tests: pd.DataFrame, margin: Floats) -> None:
    tests["ci_low"] = tests["estimate"] - margin
    tests["ci_high"] = tests["estimate"] + margin


def _estimate_columns(terms: list[str]) -> list[str]:
    """Return the names of the effects' columns, of which a joint test has two for each term."""
    suffixes = [f"_{term}" for term in terms] if len(terms) > 1 else [""]
    return [name + suffix for name in ("estimate", "delta_beta") for suffix in suffixes]


def _describe_values(study: Study, result: Result, unit: Unit) -> pd.DataFrame:
    """Give a method the interval of the samples' means if it has none, and likewise its estimates."""
    tests = result.tests
    is_joint = len(study.design.terms) > 1
    estimates = _estimate_columns(study.design.terms)
    left_empty = estimates[0] in tests and tests[estimates[0]].isna().all()
    if "ci_low" in tests or (is_joint and not left_empty):
        return _describe(study, result, None, [])[0]
    names = [*estimates, "margin"]
    means, effects = _describe(study, result, lambda chunk: _effects_of_values(study, chunk, unit), names)
    if left_empty:
        tests[estimates] = effects[estimates]
    if not is_joint:
        _set_interval(tests, effects["margin"].to_numpy())
    return means


def replace_effect(tests: pd.DataFrame, effect: Effect, *, signed: bool) -> None:
    """Give the tests of one term the estimate, interval and error that come from the reads."""
    log_p = log_p_of(tests)
    estimate = np.where(np.isnan(log_p), np.nan, effect.estimate[:, 0])
    # A method's own interval excludes zero just when its p-value is below 0.05.
    margin = agreeing_margins(log_p, estimate, effect.margin) if "ci_low" in tests else effect.margin
    if "variance_inflation" in tests:
        margin = margin * np.sqrt(tests["variance_inflation"].to_numpy())
    tests["estimate"] = estimate
    _set_interval(tests, margin)
    for name in tests.columns.intersection(["se", "se_ols"]):
        tests[name] = np.where(np.isnan(estimate), np.nan, effect.error)
    if signed:
        # The test weighs depth less than the estimate does, so near zero their signs can differ. It is two-sided.
        tests["statistic"] = np.copysign(tests["statistic"], tests["estimate"].fillna(tests["statistic"]))


def _describe_reads(study: Study, result: Result, unit: Unit, signed: bool) -> pd.DataFrame:
    """Replace a method's effects by those of the reads. What it tests is scaled by depth, and gives no effect size."""
    tests = result.tests
    terms = study.design.terms
    estimates = _estimate_columns(terms)
    names = [*estimates, "margin", "error"]
    means, effects = _describe(study, result, lambda chunk: _effects_of_reads(study, chunk, unit), names)
    effects[tests["pvalue"].isna()] = np.nan
    tests[estimates] = effects[estimates]
    if len(terms) == 1:
        effect = Effect(effects[["estimate"]].to_numpy(), effects["error"].to_numpy(), effects["margin"].to_numpy())
        replace_effect(tests, effect, signed=signed)
    return means


def _agreeing_directions(tests: pd.DataFrame) -> pd.Series:
    """Return the regions' directions, with "both" where a mean change, in M-values or in betas, has the other sign."""
    direction = tests["direction"]
    changes = tests[["estimate", "delta_beta"]]
    contradicted = (direction == "up") & (changes < 0).any(axis=1) | (direction == "down") & (changes > 0).any(axis=1)
    return direction.mask(contradicted, "both")


def describe_tests(study: Study, result: Result, unit: Unit, *, signed: bool) -> None:
    """Add the groups' means to a result's regions or probes, and the effects and intervals that its method lacks.

    A statistic that is ``signed`` has the sign of the estimate.
    """
    if study.values.coverage is None or unit == "other":
        means = _describe_values(study, result, unit)
    else:
        means = _describe_reads(study, result, unit, signed)
    tests = result.tests
    if "ci_low" not in tests:
        tests["ci_low"] = tests["ci_high"] = np.nan
    if "direction" in tests:
        tests["direction"] = _agreeing_directions(tests)
    if not result.has_regions:
        result.probes = pd.concat([tests, means], axis=1)
        return

    result.regions = pd.concat([tests, means], axis=1)
    result.probes = copy_to_probes(result.probes, tests[["estimate", "delta_beta", "statistic"]])
