"""Hits in studies of two to five samples a group: beside limma's in real tissues, and how many are false."""

import argparse
import logging

import numpy as np
import pandas as pd
from studies import load

import dmrkit as dk

TOOLS = ["ewas", "scan", "dmrff", "gbdmr", "dmrcate"]


def hits(study, tool, variable, **options):
    getattr(dk.tl, tool)(study, variable, **options)
    return dk.get.regions(study, tool, alpha=0.05)


def tissues():
    """Count the hits between brainstem and adipose tissue."""
    study, rows = load("tissue"), {}
    adipose, brainstem = study.obs.groupby("tissue").indices.values()
    for n in (2, 3, 4):
        few = study[np.r_[adipose[::2][:n], brainstem[:n]]].copy()
        limma = hits(few, "ewas", "tissue", inference="published")["probe_id"]
        found = {tool: hits(few, tool, "tissue") for tool in TOOLS}
        rows[f"{n} vs {n}"] = {"limma": len(limma), "kept": limma.isin(found["ewas"]["probe_id"]).sum()}
        rows[f"{n} vs {n}"] |= {tool: len(table) for tool, table in found.items()}
    return pd.DataFrame(rows).T


def planted(name, n, n_runs, seed):
    """Return each tool's mean share of false hits, and the share of regions that it finds."""
    study, runs = load(name), []
    for run in range(n_runs):
        rng = np.random.default_rng([seed, n, run])
        few = study[rng.choice(study.n_obs, 2 * n, replace=False)].copy()
        few.obs["x"] = np.arange(2 * n) % 2
        few = dk.datasets.plant(few, "x", n_regions=study.n_vars // 60, n_cpgs=3, effect=5.0, rng=rng)
        for tool in TOOLS:
            n_hits, found = len(hits(few, tool, "x")), dk.get.recovery(few, tool)
            runs.append(
                {"tool": tool, "false": found.attrs["n_false"] / max(n_hits, 1), "found": found["found"].mean()}
            )
    return (100 * pd.DataFrame(runs).groupby("tool", sort=False).mean()).round(1).T


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--runs", type=int, default=40)
    arguments.add_argument("--seed", type=int, default=0)
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    print(tissues())
    for name in ("breast", "blood"):
        for n in (3, 5):
            print(f"{name}, {n} vs {n}, percent\n{planted(name, n, options.runs, options.seed)}", flush=True)


if __name__ == "__main__":
    main()
