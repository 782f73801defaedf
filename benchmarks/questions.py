"""Error rates in cells of the design grid that have real effects, or that ask something other than "any change?"."""

import argparse
import logging
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
from calibration import FIRST, JOINT, SAMPLES, draw_run
from designs import draw_cells

import dmrkit as dk
from dmrkit._core.hits import region_members
from dmrkit._core.output import withheld

MIN_DELTA = 0.1
CONTRAST = {"b": 0.5, "c": 0.5, "a": -1}
STRETCH = 10


def stretches(n_probes, share, rng):
    """Choose about this share of the probes, in stretches of neighbours."""
    return np.repeat(rng.random(n_probes // STRETCH) < share, STRETCH)


def standard_errors(drawn, dose):
    """Return roughly the standard error of each probe's slope along ``dose``, with the sign that leads to beta 0.5."""
    towards_the_middle = np.where(np.nanmean(drawn.m_values, axis=0) > 0, -1, 1)
    return towards_the_middle * np.nanstd(drawn.m_values, axis=0) / np.linalg.norm(dose - dose.mean())


def dense(drawn, rng):
    """Change a tenth to two thirds of the probes, by 2 to 8 standard errors."""
    changed = stretches(len(drawn.var), rng.uniform(0.1, 0.67), rng)
    effects = changed * standard_errors(drawn, drawn.dose) * rng.uniform(2, 8, len(changed))
    return drawn.study(effects), "x", {"correction": "fdr_bh"}, changed


def min_delta(drawn, rng):
    """In half of the stretches, the beta of every probe that has room for it changes by exactly the threshold."""
    study = drawn.study()
    betas = np.array(study.X)
    chosen = stretches(study.n_vars, 0.5, rng)
    up = chosen & (np.nanmax(betas, axis=0) < 1 - MIN_DELTA)
    down = chosen & ~up & (np.nanmin(betas, axis=0) > MIN_DELTA)
    study.X = betas + MIN_DELTA * np.outer(drawn.dose, 1.0 * up - down)
    return study, "x", {"min_delta": MIN_DELTA}, np.zeros(study.n_vars, bool)


def contrast(drawn, rng):
    """On a fifth of the probes, b rises and c falls by 6 standard errors, which leaves their mean equal to a."""
    untested = drawn.obs["x"].map({"a": 0.0, "b": 1.0, "c": -1.0}).to_numpy(float)
    effects = stretches(len(drawn.var), 0.2, rng) * standard_errors(drawn, untested) * 6
    drawn.m_values = drawn.m_values + np.outer(untested, effects)
    return drawn.study(), "x", {"contrast": CONTRAST}, np.zeros(len(effects), bool)


def joint(drawn, _):
    """Three levels, or a spline of a continuous variable, have no effect."""
    variable = "x" if drawn.obs["x"].dtype == "category" else "~ bs(x, df=3)"
    return drawn.study(), variable, {}, np.zeros(len(drawn.var), bool)


# Each question, the cells in which it can be asked, and the tools that take it.
QUESTIONS = {
    "dense": (dense, lambda cell: cell.size >= 6, FIRST),
    "min_delta": (min_delta, lambda cell: cell.variable == "binary" and cell.noise == "equal", FIRST),
    "contrast": (contrast, lambda cell: cell.variable == "levels", FIRST),
    "joint": (joint, lambda cell: cell.variable in ("levels", "normal") and cell.size >= 16, ["ewas", "scan", "gbdmr"]),
}


def false_share(result, changed):
    """Return the share of a result's hits that have no changed probe. Without any change, it is 1 if there is a hit."""
    is_hit = result.tests["padj"].to_numpy() < 0.05
    if result.has_regions:
        row, column = region_members(result)
        changed = np.bincount(row, changed[column], len(is_hit)) > 0
    return np.sum(is_hit & ~changed) / max(is_hit.sum(), 1)


def measure(options, numbered):
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    number, cell = numbered
    ask, _, tools = QUESTIONS[options.question]
    shares = []
    for run in range(options.first_run, options.first_run + options.runs):
        rng = np.random.default_rng([options.seed, number, run])
        drawn, _ = draw_run(cell, rng)
        study, variable, arguments, changed = ask(drawn, rng)
        arguments |= drawn.design | {"n_perms": options.perms, "rng": run, "n_jobs": 1}
        try:
            with withheld() as results:
                for tool in options.tools or tools:
                    needs_group = cell.variable == "levels" and tool not in JOINT and "contrast" not in arguments
                    getattr(dk.tl, tool)(study, variable, **arguments, **({"group": "c"} if needs_group else {}))
        except ValueError:
            # By chance, a covariate may follow from the variable.
            continue
        shares.append({result.tool: 100 * false_share(result, changed) for result in results})
    row = pd.DataFrame(shares).mean().round(1).to_dict() | {"runs": len(shares)}
    print(number, *asdict(cell).values(), row, sep=" | ", flush=True)
    return {"cell": number} | asdict(cell) | row


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("question", choices=QUESTIONS)
    arguments.add_argument("--seed", type=int, default=0, help="draws the cells and their runs")
    arguments.add_argument("--cells", type=int, default=30)
    arguments.add_argument("--only", type=int, nargs="+", help="the numbers of the cells to run")
    arguments.add_argument("--runs", type=int, default=100)
    arguments.add_argument("--first-run", type=int, default=0, help="to repeat a cell with new runs")
    arguments.add_argument("--tools", nargs="+")
    arguments.add_argument("--perms", type=int, default=199)
    arguments.add_argument("--processes", type=int)
    arguments.add_argument("--out", help="a file for the table of cells")
    options = arguments.parse_args()
    _, suits, tools = QUESTIONS[options.question]
    cells = list(enumerate(draw_cells(SAMPLES, options.cells, options.seed, suits)))
    with ProcessPoolExecutor(options.processes) as pool:
        chosen = [cells[number] for number in options.only] if options.only else cells
        table = pd.DataFrame(pool.map(partial(measure, options), chosen))
    if options.out:
        table.to_csv(options.out, sep="\t", index=False)
    print(table[options.tools or tools].describe().round(1).to_string())


if __name__ == "__main__":
    main()
