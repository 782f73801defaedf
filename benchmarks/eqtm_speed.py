"""Time five million CpG-gene pairs over 300 samples beside limma in one run, and trace their memory. Needs R."""

import argparse
import logging
import time
import tracemalloc

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from speed import COVARIATES, limma_seconds, tiled

import dmrkit as dk

N_PAIRS, N_SAMPLES, N_GENES, WINDOW = 5_000_000, 300, 20_000, 250_000


def located(starts, prefix):
    table = pd.DataFrame({"Chromosome": pd.Categorical(["chr1"] * len(starts)), "Start": starts, "End": starts + 1})
    return table.assign(strand="+").rename(index=f"{prefix}{{:08}}".format)


def study(blood, n_probes, shared):
    """Return real methylation, and expression with heavy tails. ``shared`` of the variance of both is one factor."""
    rng = np.random.default_rng(0)
    rows = np.arange(N_SAMPLES) % blood.n_obs
    obs = blood.obs.iloc[rows].set_axis([f"s{i}" for i in range(N_SAMPLES)])
    source = tiled(AnnData(blood.X[rows], obs=obs, var=blood.var), n_probes // blood.n_vars)
    obs, values = source.obs, rng.standard_t(4, (N_SAMPLES, N_GENES))
    if shared:
        factor = rng.normal(size=(N_SAMPLES, 1)) * np.sqrt(shared / (1 - shared))
        values += factor * values.std(axis=0) * rng.normal(size=N_GENES)
        for tile in np.split(source.X, n_probes // blood.n_vars, axis=1):
            tile[:] = (tile + factor * tile.std(axis=0) * rng.normal(size=blood.n_vars)).clip(0, 1)
    length = int(0.999 * 2 * WINDOW * N_GENES * n_probes / N_PAIRS)
    probes, genes = (np.linspace(0, length, n, dtype=np.int64) for n in (n_probes, N_GENES))
    meth = AnnData(source.X, obs=obs, var=located(probes, "cg"), uns={"dmrkit": {"scale": "beta"}})
    return MuData({"meth": meth, "rna": AnnData(values, obs=obs[[]], var=located(genes, "gene"))})


def seconds(data):
    start = time.process_time()
    dk.tl.eqtm(data, covariates=["age_group", *COVARIATES[:-1]], n_jobs=1)
    return time.process_time() - start


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--repeats", type=int, default=3)
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    blood = dk.datasets.blood()
    limma = min(limma_seconds(tiled(blood)) for _ in range(options.repeats))
    print(f"Best of {options.repeats} runs. One limma fit: {limma:.2f} CPU seconds.")
    print("| CpGs | Missing | Pairs | With p < 0.05 | CPU time in limma fits | Peak memory above the data, GB |")
    for n_probes, shared, missing in ((100_000, 0, 0), (100_000, 0.12, 0), (100_000, 0, 0.05), (400_000, 0, 0)):
        data = study(blood, n_probes, shared)
        if missing:
            data["meth"].X[np.random.default_rng(1).random(data["meth"].shape) < missing] = np.nan
        best = min(seconds(data) for _ in range(options.repeats))
        tracemalloc.start()
        seconds(data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        p = data["meth"].uns["eqtm"]["pairs"]["pvalue"]
        cells = f"{n_probes:,} | {missing:.0%} | {len(p):,} | {(p < 0.05).mean():.0%} | {best / limma:.2f}"
        print(f"| {cells} | {peak / 1e9:.2f} |", flush=True)


if __name__ == "__main__":
    main()
