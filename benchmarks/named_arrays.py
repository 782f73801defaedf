"""Write IDAT files for the real mouse or MSA manifest, and run the command on them.

    python benchmarks/named_arrays.py mouse FOLDER [--genome mm10]

The beads, positions and genes are the real ones, which are downloaded once. The signals are simulated: twelve animals
of one inbred strain or twelve strangers, in which six have more methylation at the promoters of twenty genes.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import dmrkit as dk
from dmrkit._cli import main
from dmrkit._genome.coordinates import base_ids
from dmrkit.datasets._idats import _CONTROLS, _scan
from dmrkit.datasets._scanner import write_idat
from dmrkit.io._annotation.addresses import KINDS, named_controls, read_addresses
from dmrkit.io._annotation.arrays import BUILDS
from dmrkit.io._idat.channel import Channel
from dmrkit.io._idat.controls import group_members
from dmrkit.pp._checks.identity import _COMMON

N_SAMPLES, N_GENES = 12, 20


def control_signals(array):
    """Give each real control the signals of a simulated one like it. Those for human DNA are dark in the mouse."""
    simulated = pd.DataFrame(_CONTROLS, columns=["type", "name", "n", "green", "red", "raw_green", "raw_red"])
    real = named_controls(array)
    signals = pd.DataFrame(0.0, real.index, simulated.columns[3:])
    ours = group_members((simulated["type"] + "|" + simulated["name"]).str.lower())
    for group, members in group_members(real).items():
        if ours[group].any():
            signals[members] = simulated[ours[group]].iloc[0, 3:].to_numpy(float)
    if array == "mouse":
        signals[real.str.match("norm|bisulfite|specificity|non-poly")] = 0
    return signals


def genotypes(ids, array, random):
    if array == "mouse":
        return np.tile(random.integers(2, size=len(ids)), (N_SAMPLES, 1))
    snp, names = pd.factorize(base_ids(ids))
    common = names.isin([f"rs{number}" for number in _COMMON])
    frequencies = np.where(common, 0.5, random.beta(0.2, 0.2, len(names)))
    return random.binomial(2, frequencies, (N_SAMPLES, len(names)))[:, snp] / 2


def write_study(array, genome, folder):
    """Write the files and their sheet, and return the true betas and the genes that differ."""
    random = np.random.default_rng(0)
    probes = read_addresses(array).probes
    manifest = dk.io.read_manifest(array, genome=genome).loc[probes.index]
    probes["gain"] = random.lognormal(np.log(9000), 0.3, len(probes))
    levels = np.where(manifest["island_relation"] == "Island", -2.5, 1.5) + random.normal(0, 1, len(probes))
    promoters = manifest["gene"][manifest["gene_group"].str.contains("TSS200") & ~manifest["gene"].str.contains(";")]
    counts = promoters.value_counts()
    genes = random.choice(counts.index[counts >= 2], N_GENES, replace=False)
    changed = np.outer(np.arange(N_SAMPLES) % 2, probes.index.isin(promoters.index[promoters.isin(genes)]))
    betas = 1 / (1 + np.exp(-(levels + 1.5 * changed + random.normal(0, 0.2, changed.shape))))
    is_snp = probes.index.str.startswith("rs")
    betas[:, is_snp] = 0.02 + 0.96 * genotypes(probes.index[is_snp], array, random)

    controls = control_signals(array)
    addresses = np.r_[probes["a"], probes["b"][probes["b"] > 0], controls.index]
    # Real files also have beads that no manifest lists.
    n_unlisted = max(sum(KINDS[array].addresses[end] for end in (0, -1)) // 2 - len(addresses), 0)
    addresses, order = np.unique(np.r_[addresses, 1 + np.arange(n_unlisted)], return_index=True)
    ids = [f"20500000000{i // 6}_R0{i % 6 + 1}C01" for i in range(N_SAMPLES)]
    for name, own in zip(ids, betas, strict=True):
        signals = np.pad(_scan(probes, controls, np.array([own, 1 - own]), 1.0, random), ((0, 0), (0, n_unlisted)))
        beads = random.poisson(14, len(order)).astype(np.uint8)
        for colour, means in zip(("Grn", "Red"), signals[:, order].clip(0, 2**16 - 1), strict=True):
            write_idat(
                folder / f"{name}_{colour}.idat", Channel(addresses, means.astype(np.uint16), beads, *name.split("_"))
            )
    pd.DataFrame({"sample": ids, "diet": ["chow", "fat"] * 6}).to_csv(folder / "samples.csv", index=False)
    return pd.DataFrame(betas, ids, probes.index), genes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("array", choices=["mouse", "msa"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--genome")
    options = parser.parse_args()
    build = options.genome or BUILDS[options.array][0]
    (idats := options.folder / "idats").mkdir(parents=True)
    truth, planted = write_study(options.array, build, idats)
    out = options.folder / "results"
    main(
        [
            "run",
            str(idats),
            "--samples",
            str(idats / "samples.csv"),
            "--genome",
            build,
            "--variable",
            "diet",
            "--out",
            str(out),
        ]
    )
    found = pd.read_csv(out / "scan_genes.tsv", sep="\t")["gene"]
    print(f"scan names {np.isin(planted, found).sum()} of the {N_GENES} planted genes.")
    raw = dk.io.read_idats(idats, genome=build).to_df()
    print(f"The betas as read correlate with the true ones by {raw.iloc[0].corr(truth.iloc[0]):.3f}.")
