"""Count the runs in which a tool reports a hit, on real methylation with a variable that means nothing."""

import argparse
import logging
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from nulls import NULLS, UNEQUAL
from scipy import stats
from studies import load

import dmrkit as dk

FIRST = ["gbdmr", "dmrff", "ewas", "rda_region"]
PERMUTING = ["scan", "rda_scan", "combp", "dmrcate", "bumphunter", "blockfinder", "seqlm", "globalp"]
SUMMARIES = ["dmrff_meta", "combp/ewas", "dmrcate/ewas", "combp/ols", "dmrcate/ols"]
TOOLS = [*FIRST, *PERMUTING, "region_mean", "diff_variance", *SUMMARIES]
JOINT = {"gbdmr", "ewas", "rda_scan", "region_mean"}
N_RDA_REGIONS, RDA_PROBES = 5, 50


def random_regions(study, rng):
    probes = dk.get.ranges(study).sort_ranges()
    first = rng.choice(len(probes) - RDA_PROBES, N_RDA_REGIONS)
    return probes.iloc[first].assign(End=probes["End"].to_numpy()[first + RDA_PROBES - 1])


def annotated(study):
    """Call every probe open sea, and every run of probes without a gap of 5 kb a gene."""
    probes = dk.get.ranges(study).cluster_overlaps(slack=5000).set_index("probe_id")
    study.var = study.var.assign(sea=True, stretch=probes["Cluster"].astype("str"))
    return study


def from_summaries(tool, study, design, settings):
    """Meta-analyse two halves of the study, or run a caller on the p-values of ewas or of least squares."""
    if tool == "dmrff_meta":
        halves = study.obs.groupby("set").ngroup() if "set" in study.obs else study.obs["x"].rank(method="first")
        cohorts = [dk.tl.dmrff_summary(study[halves % 2 == half].copy(), "x", **design, n_jobs=1) for half in (0, 1)]
        return dk.tl.dmrff_meta(cohorts, inference=settings["inference"], key_added="result")
    caller, source = tool.split("/")
    dk.tl.ewas(study, "x", **design, n_jobs=1)
    table = dk.get.probes(study, "ewas")
    if source == "ols":
        t = table["estimate"] / table["se_ols"]
        table = table[["Chromosome", "Start", "End"]].assign(t=t, p=2 * stats.t.sf(t.abs(), study.n_obs - 2))
    summaries = dk.io.read_sumstats(table, genome="any")
    getattr(dk.tl, caller)(summaries, **settings)
    return summaries


def alarm(tool, study, design, settings, options, rng):
    """Return whether any padj is below 0.05 or, for RDA, the share of regions with a p-value of at most 0.05."""
    published = options.inference == "published"
    if tool == "rda_region":
        if published and np.isnan(study.X).any():
            return np.nan
        dk.tl.rda_region(study, "x", region=random_regions(study, rng), n_perms=199, **design, **settings)
        return (study.uns["result"]["regions"]["pvalue"] <= 0.05).mean()
    if published and ("scan" in tool or (tool == "gbdmr" and "subject" in design)):
        return np.nan
    if tool == "dmrff_meta" and study.n_obs < 140:
        return np.nan
    own = {"group": "c"} if tool not in JOINT and study.obs["x"].nunique() == 3 else {}
    if tool in SUMMARIES:
        study = from_summaries(tool, study, design | own, settings)
    else:
        own |= {"n_perms": options.perms} if tool in PERMUTING and not published else {}
        own |= {"region": "stretch"} if tool in ("globalp", "region_mean") else {}
        own |= {"open_sea": "sea"} if tool == "blockfinder" else {}
        getattr(dk.tl, tool)(study, "x", **design, **settings, **own)
    return float((study.varm["result"]["padj"] < 0.05).any())


def measure(options, cell):
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    name, null = cell
    source, runs = annotated(load(name)), []
    for shuffle in range(options.shuffles):
        rng = np.random.default_rng([options.seed, list(NULLS[name]).index(null), shuffle])
        study, design = NULLS[name][null](source, rng)
        settings = {"inference": options.inference, "key_added": "result", "rng": shuffle, "n_jobs": 1}
        runs.append({tool: alarm(tool, study, design, settings, options, rng) for tool in options.tools})
    rates = 100 * pd.DataFrame(runs).mean()
    print(f"| {name} | {null} | " + " | ".join(f"{rate:.1f}" for rate in rates) + " |", flush=True)
    return rates.rename(null)


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--shuffles", type=int, default=1000)
    arguments.add_argument("--inference", choices=["calibrated", "published"], default="calibrated")
    arguments.add_argument("--tools", nargs="+", choices=TOOLS, default=FIRST)
    arguments.add_argument("--perms", type=int, help="for the tools that always permute")
    arguments.add_argument("--studies", nargs="+", choices=list(NULLS), default=list(NULLS))
    arguments.add_argument("--nulls", nargs="+", help="only these designs")
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--processes", type=int)
    options = arguments.parse_args()
    cells = [
        (name, null) for name in options.studies for null in NULLS[name] if not options.nulls or null in options.nulls
    ]
    print(f"Percent of {options.shuffles} runs, {options.inference}\n| Study | Null | {' | '.join(options.tools)} |")
    with ProcessPoolExecutor(options.processes) as pool:
        table = pd.DataFrame(pool.map(partial(measure, options), cells))
    print("All but the unequal variances:", table.drop(index=list(UNEQUAL), errors="ignore").mean().round(2).to_dict())


if __name__ == "__main__":
    main()
