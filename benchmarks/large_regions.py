"""The RDA paper's simulation (doi 10.1186/s12859-017-1986-0): its figure 1, and what rda_scan finds unaided."""

import argparse
import logging
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData

import dmrkit as dk

SIZES, SHARES, DIFFERENCES = (50_000, 100_000, 300_000, 500_000), (0.3, 0.1), (0.3, 0.1, 0.05)
SETTING = ["share", "difference", "size"]


def chromosome_22(rng):
    """Give the 450K array's probes on chromosome 22 the values of blood probes with the same relation to islands."""
    manifest = dk.io.read_manifest("450k", genome="hg19")
    var, blood = manifest[manifest["Chromosome"] == "chr22"], dk.datasets.blood()
    relation = blood.var["island_relation"].to_numpy(str)
    drawn = [rng.choice(np.flatnonzero(relation == own)) for own in var["island_relation"]]
    return AnnData(blood.X[:, drawn], var=var[["Chromosome", "Start", "End", "island_relation"]])


def unaided(study):
    dk.tl.rda_scan(study, "group", n_jobs=1)
    table = dk.get.recovery(study, "rda_scan")
    return [
        {
            "method": "rda_scan",
            "power": table["found"][0],
            "jaccard": table["jaccard"][0],
            "false": table.attrs["n_false"] > 0,
        }
    ]


def as_in_the_paper(study, rng):
    """Count a hit that covers half of the region. RDA is told where to look, and tries a random region too."""
    truth, rows = study.uns["truth"], []
    size = int((truth["End"] - truth["Start"])[0])
    far = study.var[(study.var["Start"] - truth["Start"][0]).abs() > 2 * size].sample(1, random_state=rng)
    elsewhere = far[["Chromosome", "Start"]].assign(End=far["Start"] + size)
    for inference in ("published", "calibrated"):
        shared = {"inference": inference, "n_jobs": 1, "rng": rng}
        dk.tl.rda_region(study, "group", region=pd.concat([truth, elsewhere]), n_perms=199, **shared)
        here, there = study.uns["rda"]["regions"]["pvalue"] <= 0.05
        rows.append({"method": "RDA", "inference": inference, "power": here, "false": there})
        permutations = {"n_perms": 199} if inference == "calibrated" else {}
        dk.tl.dmrcate(study, "group", bandwidth=size + 1, scaling=max(size / 500, 1), **permutations, **shared)
        dk.tl.blockfinder(study, "group", cutoff=0.05, n_perms=199, **shared)
        for tool in ("dmrcate", "blockfinder"):
            table = dk.get.recovery(study, tool)
            rows.append(
                {
                    "method": tool,
                    "inference": inference,
                    "power": table["covered"][0] >= 0.5,
                    "false": table.attrs["n_false"] > 0,
                }
            )
    return rows


def draw(table, path):
    figure, axes = plt.subplots(2, 3, figsize=(9, 5.2), sharex=True, sharey=True, layout="constrained")
    colours = {"RDA": "#0072B2", "rda_scan": "#D55E00", "dmrcate": "#009E73", "blockfinder": "#CC79A7"}
    for ax, (share, difference) in zip(axes.flat, product(SHARES, DIFFERENCES), strict=True):
        cell = table[(table["share"] == share) & (table["difference"] == difference)]
        for (method, inference), rows in cell.groupby(["method", "inference"]):
            power, style = rows.groupby("size")["power"].mean(), ":" if inference == "published" else "o-"
            ax.plot(
                power.index / 1000,
                100 * power,
                style,
                color=colours[method],
                label=f"{method}, {inference}",
                markersize=4,
            )
        ax.set_title(f"{share:.0%} of probes differ by {difference}", fontsize="medium")
        ax.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Size of the region (kb)", fontsize="medium")
    figure.supylabel("Power (%)", fontsize="medium")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside right center", frameon=False, fontsize="small")
    figure.savefig(path, dpi=110)


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--runs", type=int, default=50)
    arguments.add_argument("--samples", type=int, default=40)
    arguments.add_argument("--figure", type=Path, help="also run the paper's methods, and draw their power here")
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    rng, rows = np.random.default_rng(0), []
    like = chromosome_22(rng)
    for values, _ in product(product(SHARES, DIFFERENCES, SIZES), range(options.runs)):
        setting = dict(zip(SETTING, values, strict=True))
        study = dk.datasets.large_region(options.samples, **setting, like=like, rng=rng)
        found = unaided(study) + (as_in_the_paper(study, rng) if options.figure else [])
        rows += [{"inference": "calibrated"} | setting | row for row in found]
    table = pd.DataFrame(rows)
    scanned = table[table["method"] == "rda_scan"].groupby(SETTING).agg({"power": "mean", "jaccard": "median"})
    print(scanned.unstack().round(2).to_string())
    print(table.groupby(["method", "inference"])[["power", "false"]].mean().round(3).to_string())
    if options.figure:
        draw(table, options.figure)


if __name__ == "__main__":
    main()
