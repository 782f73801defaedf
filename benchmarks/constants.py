"""What switching off each tuned constant of the engine does to the false alarms and planted hits of ewas."""

import argparse
import logging
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from calibration import design_of, source
from designs import Cell, draw_study

import dmrkit as dk
from dmrkit._inference import weights
from dmrkit._inference.calibrate import calibrated_engine
from dmrkit._inference.consensus import working_correlation
from dmrkit._inference.linear import least_squares, standard_error
from dmrkit._inference.scores import Scores
from dmrkit._kernels.linear import testable
from dmrkit._tuning import engine as tuning

# The value at which each constant's mechanism does nothing.
BEFORE_THE_STATISTIC = {
    "WEIGHT_STEPS": 1,
    "LARGEST_LOG_VARIANCE": 50.0,
    "SLOPE_CHANCE_LEVEL": 1.0,
    "_covariate_discount": lambda *_: 1.0,
    "LEAST_NOISE_VARIANCE": 0.0,
    "LEAST_DRAW_LENGTH": 1e-5,
    "LEAST_INFORMATION": 1e-9,
    "LEAST_RESIDUAL_SHARE": 1e-6,
    "PRIOR_PROBES": 0,
    "SPREAD_PERMUTATIONS": 128,
    "EVEN_CONCENTRATION_SHARE": 0.0,
    "STRONG_EFFECT_P": 1e-300,
    "SPREAD_ALLOWANCE": 0.0,
    "HALF_ALLOWANCE_SPREAD": 0.0,
    "SKEWNESS_ALLOWANCE": 0.0,
    "OUTLIER_CHECK_P": 1e-300,
    "OWN_RATIO_PRIOR_SAMPLES": 0,
}
AFTER_THE_STATISTIC = {
    "TAIL_START_COUNT": 1,
    "TAIL_START_PER_PERMUTATION": 0.0,
    "TAIL_WIDTH_COUNT_FACTOR": 1,
    "TAIL_AT_MOST_ONE_IN": 1,
    "TAIL_WIDTH_TOLERANCE": 1.0,
    "STRAYS_PER_PERMUTATION": 0.0,
    "MOST_STRAYS": np.inf,
    "UNSEEN_ARRANGEMENTS": 0,
}
NEUTRAL = BEFORE_THE_STATISTIC | AFTER_THE_STATISTIC
PLANTED_SHARE = 0.03
PLANTED_T = (3, 20)
NULL_RUNS_PER_PLANTED = 4


class Case(NamedTuple):
    """A cell of the design grid, and the size of its test."""

    cell: Cell
    n_probes: int = 500
    n_perms: int = 199


FIFTH = "2.5 SD on a fifth"
CASES = {
    "3 vs 3": Case(Cell("breast", 6)),
    "2 vs 6": Case(Cell("blood", 8, 0.25)),
    "12 vs 12": Case(Cell("blood", 24)),
    "4 vs 56, outliers": Case(Cell("breast", 60, 0.07)),
    "8 noisier vs 24": Case(Cell("breast", 32, 0.25, noise="2.5 SD")),
    "6 vs 34, a fifth noisier": Case(Cell("breast", 40, 0.15, noise=FIFTH)),
    "12 vs 12, a fifth noisier": Case(Cell("blood", 24, noise=FIFTH)),
    "log-normal, noisier": Case(Cell("breast", 40, variable="log-normal", noise="2.5 SD")),
    "mostly zero, 5% missing": Case(Cell("blood", 32, 0.25, "mostly zero", missing=0.05)),
    "3 vs 9, 20% missing": Case(Cell("breast", 12, 0.25, missing=0.2)),
    "confounded": Case(Cell("breast", 16, 0.25, covariates="confounded", noise="1.5 SD")),
    "10 chips": Case(Cell("blood", 60, 0.07, covariates="chips")),
    "pairs as covariates": Case(Cell("breast", 16, covariates="pairs")),
    "8 pairs, noisier": Case(Cell("breast", 16, repeats="pairs", noise="1.5 SD")),
    "visits": Case(Cell("blood", 24, variable="normal", repeats="visits")),
    "joint, rare level": Case(Cell("breast", 40, 0.1, "levels", noise=FIFTH)),
    "5 probes": Case(Cell("breast", 24, 0.25), n_probes=5),
    "20 probes, 3 vs 3": Case(Cell("blood", 6), n_probes=20),
    "20 probes, noisier": Case(Cell("breast", 24, 0.25, noise="2.5 SD"), n_probes=20),
    "50 probes, 1,999 permutations": Case(Cell("breast", 24, 0.25), n_probes=50, n_perms=1999),
    "2 vs 3": Case(Cell("blood", 5, 0.4)),
}


def switched_off(name):
    """Return a context in which one mechanism does nothing."""
    return patch.object(tuning if name.isupper() else weights, name, NEUTRAL[name])


def all_p_values(model, values, n_perms, seed, constants):
    """Return the p-values of ewas by default, and with each of the ``constants`` switched off.

    The engine is called directly, so that the study is prepared once for all of them.
    """
    sample = values[testable(model, values)]
    if len(model.subjects) and model.correlation < 1:
        model = model._replace(correlation=working_correlation(model, sample))

    def statistics():
        engine, _ = calibrated_engine(model, sample, n_perms, seed)
        return Scores.of(engine, values).test_each()

    def p_values(statistics):
        return statistics.null.p_values(statistics.observed, "fdr_bh")

    default = statistics()
    found = {"default": p_values(default)}
    for name in constants:
        with switched_off(name), np.errstate(all="ignore"):
            found[name] = p_values(default if name in AFTER_THE_STATISTIC else statistics())
    return found


def planted_effects(model, values, rng):
    """Return a shift for some probes, of 3 to 20 of their least-squares standard errors, and 0 for the others."""
    errors = np.nan_to_num(standard_error(least_squares(model, values)))
    chosen = rng.permutation(len(values))[: int(np.ceil(PLANTED_SHARE * len(values)))]
    t = np.exp(rng.uniform(*np.log(PLANTED_T), len(chosen))) * rng.choice([-1, 1], len(chosen))
    effects = np.zeros(len(values))
    effects[chosen] = t * errors[chosen]
    return effects


def one_run(case, rng, seed, constants):
    """Yield what each variant finds in one null study and, in some runs, in the same study with planted effects."""
    m_values, var, side = source(case.cell.study)
    first = rng.integers(len(var) - case.n_probes + 1)
    probes = slice(first, first + case.n_probes)
    drawn = draw_study(case.cell, m_values[:, probes], var.iloc[probes], side, rng)
    study = drawn.study()
    try:
        design = design_of(study, drawn.design)
    except ValueError:
        # By chance, a covariate may follow from the variable.
        return
    values = np.ascontiguousarray(drawn.m_values[design.rows].T, float)

    found = all_p_values(design.model, values, case.n_perms, seed, constants)
    if seed == 0:
        dk.tl.ewas(study, "x", **drawn.design, n_perms=case.n_perms, rng=seed, n_jobs=1)
        gap = np.nanmedian(np.abs(np.log(study.varm["ewas"]["pvalue"]) - found["default"].log_p))
        assert gap < 0.05, f"The default here is not that of ewas: log p differs by {gap:.2g}."
    yield from outcomes(found, "null", np.any, slice(None))

    if seed % NULL_RUNS_PER_PLANTED == 0:
        effects = planted_effects(design.model, values, rng)
        planted = values + np.outer(effects, drawn.dose[design.rows])
        found = all_p_values(design.model, planted, case.n_perms, seed, constants)
        yield from outcomes(found, "planted", np.mean, effects != 0)


def outcomes(found, kind, summary, probes):
    default = found["default"].log_p
    for name, own in found.items():
        yield {
            "kind": kind,
            "constant": name,
            "fdr": 100.0 * summary(own.fdr[probes] < 0.05),
            "fwer": 100.0 * summary(own.fwer[probes] < 0.05),
            # A p-value that is lost counts as moved.
            "moved": 100.0 * np.any(~np.isclose(own.log_p, default, rtol=0, atol=np.log(1.1), equal_nan=True)),
        }


def paired_changes(runs, kind, rate):
    """Describe each constant's change in one rate: its mean over all designs, and the design where it is clearest."""
    table = runs[runs["kind"] == kind].pivot(index=["design", "run"], columns="constant", values=rate)
    changes = table.drop(columns="default").sub(table["default"], axis=0)
    means = changes.groupby("design").mean()
    errors = changes.groupby("design").sem()
    overall_error = np.sqrt((errors**2).sum()) / len(errors)
    clearest = (means / errors).abs().fillna(0).idxmax()

    def describe(name):
        if not changes[name].any():
            return "none"
        design = clearest[name]
        overall = f"{means[name].mean():+.2f} ± {overall_error[name]:.2f}"
        return f"{overall}; {design}: {means.loc[design, name]:+.1f} ± {errors.loc[design, name]:.1f}"

    return pd.Series({name: describe(name) for name in NEUTRAL if name in changes})


def report(runs):
    defaults = runs[runs["constant"] == "default"]
    print(defaults.pivot_table(["fdr", "fwer"], "design", "kind", sort=False).round(1).to_string())
    moved = runs.groupby("constant")["moved"].mean().round(1)
    for rate in ("fdr", "fwer"):
        columns = {f"{kind}, {rate}": paired_changes(runs, kind, rate) for kind in ("null", "planted")}
        print(pd.DataFrame(columns).assign(moved=moved).to_string())


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--runs", type=int, default=200, help="null studies for each design")
    arguments.add_argument("--constants", nargs="+", choices=list(NEUTRAL), default=list(NEUTRAL))
    arguments.add_argument("--designs", nargs="+", choices=list(CASES), default=list(CASES))
    arguments.add_argument("--perms", type=int, help="in place of each design's own number")
    arguments.add_argument("--out", help="a file for the table of all runs")
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)

    rows = []
    for design in options.designs:
        case = CASES[design]._replace(n_perms=options.perms or CASES[design].n_perms)
        for run in range(options.runs):
            rng = np.random.default_rng([options.seed, list(CASES).index(design), run])
            found = one_run(case, rng, run, options.constants)
            rows += [{"design": design, "run": run} | row for row in found]
        print(design, flush=True)
        if options.out:
            pd.DataFrame(rows).to_csv(options.out, sep="\t", index=False)
    report(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
