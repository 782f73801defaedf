"""Count the runs in which a tool reports a hit, on real methylation with a variable that means nothing."""

import logging
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from nulls import NULLS, UNEQUAL
from studies import load, parser

import dmrkit as dk

TOOLS = ["gbdmr", "dmrff", "ewas", "rda_region"]
N_RDA_REGIONS, RDA_PROBES = 5, 50


def random_regions(study, rng):
    probes = dk.get.ranges(study).sort_ranges()
    first = rng.choice(len(probes) - RDA_PROBES, N_RDA_REGIONS)
    return probes.iloc[first].assign(End=probes["End"].to_numpy()[first + RDA_PROBES - 1])


def alarm(tool, study, arguments, rng):
    """Return whether any padj is below 0.05 or, for RDA, the share of regions with a p-value of at most 0.05."""
    if tool == "rda_region":
        if arguments["inference"] == "published" and np.isnan(study.X).any():
            return np.nan
        dk.tl.rda_region(study, "x", region=random_regions(study, rng), n_perms=199, **arguments)
        return (study.uns["result"]["regions"]["pvalue"] <= 0.05).mean()
    if tool == "gbdmr" and "subject" in arguments and arguments["inference"] == "published":
        return np.nan
    contrast = {"group": "c"} if tool == "dmrff" and study.obs["x"].nunique() == 3 else {}
    getattr(dk.tl, tool)(study, "x", **arguments, **contrast)
    return float((study.varm["result"]["padj"] < 0.05).any())


def measure(options, cell):
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    name, null = cell
    source, runs = load(options.data, name), []
    for shuffle in range(options.shuffles):
        rng = np.random.default_rng([options.seed, list(NULLS[name]).index(null), shuffle])
        study, arguments = NULLS[name][null](source, rng)
        arguments |= {"inference": options.inference, "key_added": "result", "rng": shuffle, "n_jobs": 1}
        runs.append({tool: alarm(tool, study, arguments, rng) for tool in options.tools})
    rates = 100 * pd.DataFrame(runs).mean()
    print(f"| {name} | {null} | " + " | ".join(f"{rate:.1f}" for rate in rates) + " |", flush=True)
    return rates.rename(null)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--shuffles", type=int, default=1000)
    arguments.add_argument("--inference", choices=["calibrated", "published"], default="calibrated")
    arguments.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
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
