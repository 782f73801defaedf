"""Comparisons without replicates: two samples beside DSS, which needs R; haplotypes; one sample against controls."""

import argparse
import logging
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from counts import landscape, regions
from reads import LONG_READS, SHORT_READS, counts_from_reads
from sequencing import dss_regions, touches

import dmrkit as dk

N_SITES = 20_000
LUNG = "lung_00733-m_{}_5mc-5hmc_chr20_cpg_pileup.bed.gz"


def counts_of(study):
    return [np.asarray(counts, int) for counts in dk.get.counts(study)]


def of_counts(methylated, depth, var, **obs):
    samples = pd.DataFrame(obs, [f"s{i:02}" for i in range(len(depth))])
    with np.errstate(invalid="ignore"):
        return AnnData(methylated / depth, samples, var[["Chromosome", "Start", "End"]], layers={"coverage": depth})


@cache
def real_pairs(folder):
    """Return the real studies of two samples, with the reference first."""
    lines = dk.datasets.cell_lines()
    lung = [folder / LUNG.format(tissue) for tissue in ("adjacent-normal", "primary-tumour")]
    read = {
        "Arabidopsis": dk.io.read_r(folder / "methylationDataList.RData", genome="TAIR10"),
        "lung": dk.io.read_bisulfite(lung, genome="hg38"),
        "IMR90 replicates": lines[:2],
        "H1 replicates": lines[2:],
    }
    return {name: of_counts(*counts_of(own), own.var, x=[False, True]) for name, own in read.items()}


def hits(study, tool="scan"):
    getattr(dk.tl, tool)(study, *["x"] * (tool == "scan"), n_jobs=1)
    return dk.get.regions(study, tool, alpha=0.05)


def beside_dss(options):
    """Hits of scan and of DSS at its defaults, and those of DSS that scan covers."""
    rows = {}
    for name, study in real_pairs(options.data).items():
        ours, theirs = hits(study), dss_regions(study).query("setting == 1")
        rows[name] = {"scan": len(ours), "DSS": len(theirs), "covered": touches(ours, theirs).any(axis=0).sum()}
    return pd.DataFrame(rows).T


def stretch(rng):
    """Return some sites of chromosome 21, and their levels."""
    var, level = landscape()
    first = rng.integers(len(var) - N_SITES)
    return var.iloc[first : first + N_SITES], level[first : first + N_SITES]


def sequenced(var, levels, depth, length, rng):
    """Return the methylated reads and the depths of samples that have these true levels."""
    positions = var["Start"].to_numpy()
    return np.stack([counts_from_reads(positions, own, depth, length, rng) for own in levels], axis=1)


def split(options):
    """Percent of runs with a hit between two parts of one sample: its real counts, or simulated whole reads."""
    rng, rows = np.random.default_rng(options.seed), {}
    for (name, study), share in product(list(real_pairs(options.data).items())[:3], (0.5, 0.2)):
        methylated, depth = (counts[0, :N_SITES] for counts in counts_of(study))
        alarms = []
        for _ in range(options.runs):
            own = rng.binomial(methylated, share)
            reads = own + rng.binomial(depth - methylated, share)
            parts = np.array([own, methylated - own]), np.array([reads, depth - reads])
            alarms.append(len(hits(of_counts(*parts, study.var.iloc[:N_SITES], x=[False, True]))) > 0)
        rows[f"{name}, {share:.0%} of the counts"] = 100 * np.mean(alarms)
    for length in (SHORT_READS, LONG_READS):
        alarms = []
        for _ in range(options.runs):
            var, level = stretch(rng)
            study = of_counts(*sequenced(var, [level, level], 15, length, rng), var, x=[False, True])
            alarms.append(len(hits(study)) > 0)
        rows[f"reads of {length:,} bases"] = 100 * np.mean(alarms)
    return pd.Series(rows).round(1)


def haplotypes(options):
    """Planted allele-specific regions of random phase, in long reads: all subjects have them, or half do."""
    rng, rows = np.random.default_rng(options.seed), {}
    for n, carriers in ((1, 1.0), (5, 1.0), (20, 1.0), (5, 0.5), (20, 0.5)):
        counts = np.zeros(4, int)
        for _ in range(options.runs // 20):
            var, level = stretch(rng)
            planted, levels = np.array(regions(var, 20, rng)), np.tile(level, (n, 2, 1))
            for first, last in planted:
                half = rng.uniform(0.15, 0.45) * rng.choice([-1, 1], n) * (rng.permutation(n) < carriers * n)
                levels[:, :, first:last] = 0.5 + np.c_[half, -half][:, :, None]
            reads = sequenced(var, levels.reshape(2 * n, -1), 12, LONG_READS, rng)
            study = of_counts(*reads, var, subject=np.arange(n).repeat(2), haplotype=[1, 2] * n)
            truth = var.iloc[planted[:, 0]].assign(End=var["End"].to_numpy()[planted[:, 1] - 1])
            overlap = touches(hits(study, "allele_specific"), truth)
            counts += len(truth), overlap.any(axis=0).sum(), len(overlap), np.sum(~overlap.any(axis=1))
        rows[n, carriers] = counts
    return pd.DataFrame(rows, ["planted", "found", "hits", "false"]).T


def one_sample(options):
    """Percent of runs with a hit, where one sample of a real study is compared with some others."""
    rng, rows = np.random.default_rng(options.seed), {}
    for name, n_controls in product(("blood", "breast", "rrbs"), (3, 8, 20)):
        whole, alarms = getattr(dk.datasets, name)(), []
        for _ in range(options.runs):
            study = whole[rng.permutation(whole.n_obs)[: n_controls + 1]].copy()
            study.obs["x"] = np.arange(study.n_obs) == 0
            alarms.append(len(hits(study)) > 0)
        rows[name, n_controls] = 100 * np.mean(alarms)
    return pd.Series(rows).unstack().round(1)


def main():
    parts = {part.__name__: part for part in (beside_dss, split, haplotypes, one_sample)}
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("parts", nargs="*", default=list(parts), help=f"of {', '.join(parts)}")
    arguments.add_argument("--data", type=Path, default=Path(), help="the folder of DMRcaller's and modkit's files")
    arguments.add_argument("--runs", type=int, default=200)
    arguments.add_argument("--seed", type=int, default=0)
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    for name in options.parts:
        print(f"{parts[name].__doc__}\n{parts[name](options).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
