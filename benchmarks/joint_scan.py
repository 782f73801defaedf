"""The scan of several levels or a spline: its false alarms, its power, and the groups that it names."""

import argparse
import logging
from itertools import combinations

import counts
import numpy as np
import pandas as pd
from anndata import AnnData
from calibration import N_PROBES, plant, source
from designs import Cell, draw_study
from scipy import special

import dmrkit as dk

SPLINE = "~ bs(x, df=3)"
ARRAYS = {
    "3 levels of 4": (Cell("colon", 12, variable="levels"), "x"),
    "3 levels of 20, confounded, 5% missing": (Cell("breast", 60, 0.5, "levels", "confounded", missing=0.05), "x"),
    "3 levels of 8, one 2.5 times as noisy": (Cell("blood", 24, variable="levels", noise="2.5 SD"), "x"),
    "a level of 4 in 60": (Cell("breast", 60, 0.07, "levels"), "x"),
    "a level of 4 in 60, 2.5 times as noisy": (Cell("breast", 60, 0.07, "levels", noise="2.5 SD"), "x"),
    "a level of 4 in 40, noisier on a fifth": (Cell("breast", 40, 0.1, "levels", noise="2.5 SD on a fifth"), "x"),
    "spline": (Cell("breast", 60, variable="normal"), SPLINE),
    "spline of a skewed variable, growing noise": (Cell("blood", 100, variable="log-normal", noise="1.5 SD"), SPLINE),
    "spline over uneven visits": (Cell("blood", 60, variable="normal", repeats="visits"), SPLINE),
    "4 times in 10 subjects": (Cell("breast", 40, repeats="sets of 4"), "time"),
    "interaction of 3 by 2 levels": (Cell("breast", 60, variable="levels"), "~ x:half"),
}
# Each level's share of a planted change, and the single contrast that is true.
PATTERNS = {
    "one of 3": ([0, 0, 1], {"a": -0.5, "b": -0.5, "c": 1}),
    "3 in steps": ([0, 0.5, 1], {"a": -1, "c": 1}),
    "two of 4": ([0, 0, 1, 1], {"a": -0.5, "b": -0.5, "c": 0.5, "d": 0.5}),
}
SETTINGS = {"n_perms": 199, "n_jobs": 1, "key_added": "result"}


def levels(n_samples, n_levels=3):
    return pd.Categorical.from_codes(np.arange(n_samples) % n_levels, list("abcd"[:n_levels]))


def some_probes(name, rng):
    m_values, var, side = source(name)
    first = rng.integers(len(var) - N_PROBES + 1)
    return m_values[:, first : first + N_PROBES], var.iloc[first : first + N_PROBES], side


def array_null(cell, variable, rng):
    drawn = draw_study(cell, *some_probes(cell.study, rng), rng)
    study = drawn.study()
    study.obs["time"] = levels(cell.size, 4)
    study.obs["half"] = study.obs.groupby("x", observed=True).cumcount() % 2 == 1
    return study, variable, drawn.design


def as_study(methylated, reads, var, x):
    with np.errstate(invalid="ignore"):
        return AnnData(methylated / reads, pd.DataFrame({"x": x}).rename(index=str), var, layers={"coverage": reads})


def count_null(background, n_samples, variable, rng, *, thin=False):
    methylated, reads, var = background(n_samples, 15, rng)
    first = rng.integers(len(var) - 2000)
    methylated, reads, var = methylated[:, first : first + 2000], reads[:, first : first + 2000], var[first:][:2000]
    if thin:
        methylated[::3], reads[::3] = counts.thinned(methylated[::3], reads[::3], 1 / 3, rng)
    x = levels(n_samples) if variable == "x" else rng.normal(size=n_samples)
    return as_study(methylated, reads, var, x), variable, {}


def simulated(n_samples, depth, rng):
    return counts.simulated(n_samples, depth, rng, n_sites=2001)


NULLS = {name: lambda rng, design=design: array_null(*design, rng) for name, design in ARRAYS.items()} | {
    "RRBS, 3 levels of 12": lambda rng: count_null(counts.real, 36, "x", rng),
    "RRBS, 3 levels of 4, one thinned": lambda rng: count_null(counts.real, 12, "x", rng, thin=True),
    "RRBS, spline": lambda rng: count_null(counts.real, 36, SPLINE, rng),
    "simulated counts, 3 levels of 3": lambda rng: count_null(simulated, 9, "x", rng),
}


def false_alarms(options):
    """Print the percentage of null studies that have a hit."""
    for number, (name, draw) in enumerate(NULLS.items()):
        if options.only and number not in options.only:
            continue
        alarms = []
        for run in range(options.runs):
            study, variable, design = draw(np.random.default_rng([options.seed, number, run]))
            dk.tl.scan(study, variable, **design, **SETTINGS, rng=run)
            alarms.append((study.uns["result"]["regions"][["fwer", "fdr"]] < 0.05).any())
        print(number, name, (100 * pd.DataFrame(alarms).mean()).round(1).to_dict(), flush=True)


def planted_arrays(shares, rng):
    """Return 20 breast tumours a level, in which runs of three probes differ by 1.2 SDs, and each run's ends."""
    m_values, var, _ = some_probes("breast", rng)
    x = levels(20 * len(shares), len(shares))
    runs, shifts = plant(var, m_values.std(axis=0), rng)
    values = m_values[rng.permutation(len(m_values))[: len(x)]]
    values[:, runs.ravel()] += 1.2 * np.outer(shares[x.codes], shifts)
    study = AnnData(special.expit(np.log(2) * values), pd.DataFrame({"x": x}).rename(index=str), var)
    return study, [(run[0], run[-1] + 1, np.sign(shift[0])) for run, shift in zip(runs, shifts, strict=True)]


def planted_counts(shares, rng):
    """Return 4 samples a level, of which the first level has a third of the depth, and the regions that differ."""
    x = levels(4 * len(shares), len(shares))
    methylated, reads, var = counts.simulated(len(x), 15, rng, n_sites=6000)
    shallow = x == "a"
    methylated[shallow], reads[shallow] = counts.thinned(methylated[shallow], reads[shallow], 1 / 3, rng)
    truth = []
    for first, last in counts.regions(var, 15, rng):
        own, depth = methylated[:, first:last], reads[:, first:last]
        level, change = own.sum() / depth.sum(), rng.uniform(0.15, 0.4) * shares[x.codes, None]
        if level > 0.5:
            own -= rng.binomial(own, change / level)
        else:
            own += rng.binomial(depth - own, change / (1 - level))
        truth.append((first, last, -1 if level > 0.5 else 1))
    return as_study(methylated, reads, var, x), truth


def named_pairs(text):
    """Return the pairs (higher, lower) of a text such as "b, c > a"."""
    chains = [[part.split(", ") for part in clause.split(" > ")] for clause in text.split("; ")]
    return {(a, b) for chain in chains for upper, lower in combinations(chain, 2) for a in upper for b in lower}


def recovered(study, truth, shares):
    """Yield for each planted region whether a hit overlaps it and, if so, how well the largest describes it."""
    regions = study.uns["result"]["regions"]
    region_of = study.varm["result"]["region"]
    in_hit = region_of.isin(regions.index[regions["fwer"] < 0.05])
    for first, last, sign in truth:
        overlaps = region_of.iloc[first:last][in_hit.iloc[first:last]].value_counts()
        if overlaps.empty:
            yield {"found": 0}
            continue
        hit, shared = regions.loc[overlaps.index[0]], overlaps.iloc[0]
        row = {"found": 100, "CpGs": hit["n_cpgs"], "planted CpGs": last - first}
        row["Jaccard"] = shared / (hit["n_cpgs"] + last - first - shared)
        if "differences" in hit:
            height = dict(zip("abcd", sign * shares, strict=False))
            true = {(a, b) for a in height for b in height if height[a] > height[b]}
            named = named_pairs(hit["differences"])
            row |= {"exact": 100 * (named == true), "wrong pair": 100 * bool(named - true)}
            row |= {"blank": 100 * (not hit["differences"]), "both": 100 * (hit["direction"] == "both")}
        yield row


def power(options):
    """Print the percentage of planted regions that are found at 5% family-wise error, and what is said of them."""
    rows = []
    for planted in (planted_arrays, planted_counts):
        for name, (pattern, contrast) in PATTERNS.items():
            shares = np.array(pattern)
            tools = {"scan": (dk.tl.scan, {}), "true contrast": (dk.tl.scan, {"contrast": contrast})}
            tools["gbdmr"] = dk.tl.gbdmr, {}
            for run in range(options.runs):
                study, truth = planted(shares, np.random.default_rng([options.seed, run]))
                for label, (tool, own) in tools.items():
                    tool(study, "x", **own, **SETTINGS, rng=run)
                    case = {"data": planted.__name__, "pattern": name, "tool": label}
                    rows += [case | row for row in recovered(study, truth, shares)]
    print(pd.DataFrame(rows).groupby(["data", "pattern", "tool"], sort=False).mean().round(2).to_string())


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("measure", choices=["null", "power"])
    arguments.add_argument("--runs", type=int, default=200)
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--only", type=int, nargs="+", help="the numbers of the null designs to run")
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    (false_alarms if options.measure == "null" else power)(options)


if __name__ == "__main__":
    main()
