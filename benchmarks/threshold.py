"""False alarms and power of min_delta, on real studies in which the changes in beta are known exactly.

    python benchmarks/threshold.py boundary --runs 20
    python benchmarks/threshold.py power --runs 5

Samples are drawn from a real study, and those of one group are changed so that the whole study's mean would move by a
set amount. At the boundary, that is min_delta at every CpG, so each hit is false.
"""

import argparse
import itertools
import logging

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import special

import dmrkit as dk

TOOLS = ["ewas", "scan", "gbdmr", "dmrff", "dmrcate", "combp"]
# Controls and cases.
SIZES = {"blood": [(3, 3), (8, 8), (30, 5), (6, 30), (30, 30)], "rrbs": [(2, 2), (4, 4), (15, 4), (12, 12)]}
SIZES["breast"] = SIZES["blood"]
PATTERNS = {"blood": ["shift", "noisy", "mixed"], "breast": ["shift", "noisy", "mixed"], "rrbs": ["shift", "mixed"]}
# No mean is moved closer than this to 0 or 1.
EDGE = 0.03


def load(name, n_probes):
    study = getattr(dk.datasets, name)()
    order = study.var.reset_index(drop=True).sort_values(["Chromosome", "Start"]).index
    return study[:, order[:n_probes]].copy()


def stretches(study, length):
    """Label the runs of up to so many close CpGs."""
    cluster = np.cumsum(np.r_[0, np.abs(np.diff(study.var["Start"])) > 1000])
    return np.cumsum(pd.Series(cluster).groupby(cluster).cumcount().to_numpy() % length == 0) - 1


def possible_changes(study, sizes, run):
    """Give each run the direction in which it has more room, and cut each change to the room that its CpG has."""
    level = np.nanmean(study.X, axis=0)
    up = pd.Series(level).groupby(run).transform("mean").to_numpy() < 0.5
    room = (np.where(up, 1 - level, level) - EDGE).clip(0)
    return np.where(up, 1, -1) * np.minimum(sizes, room)


def with_means(logits, means):
    """Return betas whose logits are shifted until each probe has its mean."""
    low, high = np.full((2, len(means)), [[-15.0], [15.0]])
    for _ in range(30):
        shift = (low + high) / 2
        too_low = special.expit(logits + shift).mean(axis=0) < means
        low, high = np.where(too_low, shift, low), np.where(too_low, high, shift)
    return special.expit(logits + shift)


def changed_betas(betas, changes, pattern, rng):
    """Return the whole study as cases: shifted alike, also three times as noisy, or each mixed with other cells."""
    level = betas.mean(axis=0)
    logits = special.logit(betas)
    if pattern == "noisy":
        logits = logits + np.sqrt(8) * logits.std(axis=0) * rng.normal(size=logits.shape)
    if pattern == "mixed":
        share = rng.uniform(0, 2, betas.shape) * np.abs(changes / ((changes > 0) - level))
        logits = special.logit(betas + share.clip(0, 0.95) * ((changes > 0) - betas))
    return with_means(logits, level + changes)


def changed_reads(study, changes, pattern, run, rng):
    """Return the methylated reads of the whole study as cases, with reads turned over at random."""
    depth = np.asarray(study.layers["coverage"], int)
    methylated = np.rint(np.nan_to_num(study.X) * depth).astype(int)
    chance = np.abs(changes) / np.abs((changes > 0) - np.nanmean(study.X, axis=0)).clip(EDGE)
    if pattern == "mixed":
        # Each sample has a share of its own in each run, around the same mean.
        chance = chance + np.minimum(chance, 1 - chance) * rng.uniform(-1, 1, (study.n_obs, run.max() + 1))[:, run]
    changeable = np.where(changes > 0, depth - methylated, methylated)
    return methylated + np.sign(changes).astype(int) * rng.binomial(changeable, chance)


def as_cases(study, changes, pattern, run, rng):
    """Return the betas that all samples would have as cases."""
    if "coverage" not in study.layers:
        return changed_betas(np.asarray(study.X, float).clip(0.001, 0.999), changes, pattern, rng)
    depth = np.asarray(study.layers["coverage"])
    return changed_reads(study, changes, pattern, run, rng) / np.where(depth > 0, depth, np.nan)


def draw(study, cases, sizes, rng):
    """Return some samples as they are, and others as cases."""
    is_case = np.repeat([False, True], sizes)
    rows = rng.choice(study.n_obs, len(is_case), replace=False)
    values = np.where(is_case[:, None], cases[rows], study.X[rows])
    layers = {"coverage": study.layers["coverage"][rows]} if "coverage" in study.layers else {}
    obs = pd.DataFrame({"group": np.where(is_case, "case", "base")}).rename(index=str)
    return AnnData(values, obs=obs, var=study.var, layers=layers, uns={"dmrkit": study.uns["dmrkit"]})


def judged(study, key, changes, delta, **filters):
    """Count the false hits, whose true mean change is within delta, and the CpGs beyond it that true hits cover."""
    hits = dk.get.regions(study, key, alpha=0.05, **filters)
    start, chromosome = study.var["Start"].to_numpy(), study.var["Chromosome"].to_numpy()
    counts = {"hits": len(hits), "false": 0, "found": 0}
    for hit in hits.itertuples():
        inside = changes[(chromosome == hit.Chromosome) & (start >= hit.Start) & (start < hit.End)]
        if abs(inside.mean()) > delta + 1e-9:
            counts["found"] += np.sum(np.abs(inside) > delta + 1e-9)
        else:
            counts["false"] += 1
    return counts


def boundary(name, study, tools, n_runs, rng):
    run = stretches(study, 50)
    for delta, pattern in itertools.product([0.05, 0.2], PATTERNS[name]):
        cases = as_cases(study, possible_changes(study, delta, run), pattern, run, rng)
        for sizes, tool, _ in itertools.product(SIZES[name], tools, range(n_runs)):
            drawn = draw(study, cases, sizes, rng)
            getattr(dk.tl, tool)(drawn, "group", min_delta=delta, n_perms=199, rng=rng)
            tests = drawn.uns[tool].get("regions", drawn.varm[tool])
            alarms = {rate: (tests[rate] < 0.05).any() for rate in ("fwer", "fdr")}
            yield {"study": name, "sizes": sizes, "delta": delta, "pattern": pattern, "tool": tool, **alarms}


def power(name, study, tools, n_runs, rng, delta=0.15):
    """Change a tenth of the runs by twice delta, and the others not at all or by two thirds of delta."""
    run = stretches(study, 15 if name == "rrbs" else 5)
    for others, sizes, _ in itertools.product([0, 2 * delta / 3], SIZES[name], range(n_runs)):
        is_large = rng.random(run.max() + 1)[run] < 0.1
        changes = possible_changes(study, np.where(is_large, 2 * delta, others), stretches(study, 10**6))
        drawn = draw(study, as_cases(study, changes, "shift", run, rng), sizes, rng)
        case = {"study": name, "sizes": sizes, "others": round(others, 2), "planted": np.sum(np.abs(changes) > delta)}
        for tool in tools:
            getattr(dk.tl, tool)(drawn, "group", min_delta=delta, n_perms=199)
            yield {**case, "tool": tool, "by": "test", **judged(drawn, tool, changes, delta)}
            getattr(dk.tl, tool)(drawn, "group", n_perms=199)
            yield {**case, "tool": tool, "by": "filter", **judged(drawn, tool, changes, delta, min_delta=delta)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["boundary", "power"])
    parser.add_argument("--studies", nargs="+", default=list(SIZES))
    parser.add_argument("--tools", nargs="+", default=TOOLS)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--probes", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    logging.getLogger("dmrkit").setLevel("ERROR")
    rng = np.random.default_rng(options.seed)
    part = boundary if options.part == "boundary" else power
    rows = [part(name, load(name, options.probes), options.tools, options.runs, rng) for name in options.studies]
    table = pd.DataFrame(itertools.chain(*rows))

    if options.part == "boundary":
        for by in (["study", "sizes"], ["study", "delta", "pattern"]):
            print(table.pivot_table(["fwer", "fdr"], by, "tool").round(2).to_string(), end="\n\n")
        print(table.groupby("tool").agg(runs=("fdr", "size"), fwer=("fwer", "mean"), fdr=("fdr", "mean")).round(3))
        return
    sums = table.groupby(["study", "others", "sizes", "tool", "by"]).sum()
    shares = pd.DataFrame({"CpGs found": sums["found"] / sums["planted"], "false hits": sums["false"] / sums["hits"]})
    print(shares.unstack(["tool", "by"]).round(2).to_string())


if __name__ == "__main__":
    main()
