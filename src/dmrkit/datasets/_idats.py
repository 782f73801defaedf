"""A simulated study as it comes from the scanner, with the mishaps of a laboratory."""

from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._kernels.jit import Floats
from dmrkit._utils.checks import check_count
from dmrkit._utils.seeds import Seed, as_seed
from dmrkit.datasets._scanner import write_idat, write_manifest
from dmrkit.datasets._simulate import simulate
from dmrkit.io._idat.channel import Channel

_N_X, _N_Y, _N_SNPS = 200, 40, 59
_PER_CHIP, _FIRST_CHIP = 8, 200_000_000_001
_MIXED, _CONVERTED = 0.2, 0.6
MISHAPS = ("wrong sex", "duplicate", "duplicate", "mixture", "failed conversion")
# Type, name, number, and the green and red signal if bisulfite has converted all cytosines, and if none.
_CONTROLS = [
    ("NEGATIVE", "Negative", 40, 0, 0, 0, 0),
    ("NORM_C", "Norm_C", 30, 6e3, 0, 6e3, 0),
    ("NORM_T", "Norm_T", 30, 0, 6e3, 0, 6e3),
    ("BISULFITE CONVERSION I", "BS Conversion I-C1", 3, 1e4, 0, 400, 0),
    ("BISULFITE CONVERSION I", "BS Conversion I-U1", 3, 400, 0, 1e4, 0),
    ("BISULFITE CONVERSION II", "BS Conversion II-1", 4, 400, 1e4, 1e4, 400),
    ("STAINING", "Biotin (High)", 1, 2e4, 0, 2e4, 0),
    ("STAINING", "Biotin (Bkg)", 1, 0, 0, 0, 0),
    ("STAINING", "DNP (High)", 1, 0, 2e4, 0, 2e4),
    ("STAINING", "DNP (Bkg)", 1, 0, 0, 0, 0),
    ("EXTENSION", "Extension (A)", 2, 0, 2e4, 0, 2e4),
    ("EXTENSION", "Extension (C)", 2, 2e4, 1e3, 2e4, 1e3),
    ("HYBRIDIZATION", "Hyb (High)", 1, 2e4, 0, 2e4, 0),
    ("HYBRIDIZATION", "Hyb (Low)", 1, 7e3, 0, 7e3, 0),
    ("SPECIFICITY I", "GT Mismatch 1 (PM)", 3, 8e3, 0, 8e3, 0),
    ("SPECIFICITY I", "GT Mismatch 1 (MM)", 3, 200, 0, 200, 0),
]


def _alleles(study: AnnData, random: np.random.Generator) -> tuple[pd.DataFrame, Floats]:
    """Return the probes with those of X, Y and SNPs, and samples x alleles x probes: how much DNA each has."""
    n, male = study.n_obs, (study.obs["sex"] == "male").to_numpy()[:, None]
    added = pd.DataFrame({"Chromosome": np.repeat(["chrX", "chrY"], [_N_X, _N_Y])})
    added = added.assign(End=5000 * (added.index + 1)).rename(index="cg9{:07}".format)
    snps = pd.DataFrame(index=[f"rs{j + 1}" for j in range(_N_SNPS)])
    # On the inactive X, islands are methylated.
    active = random.beta(0.15, 0.15, _N_X)
    x = 0.9 * np.where(male, active, (active + random.beta(3, 1.5, _N_X)) / 2) + random.uniform(0, 0.1, (n, _N_X))
    genotypes = random.binomial(2, random.uniform(0.35, 0.65, _N_SNPS), (n, _N_SNPS)) / 2
    betas = np.c_[study.X, x, random.uniform(0.7, 0.8, (n, _N_Y)), 0.02 + 0.96 * genotypes]
    copies = np.repeat(np.where(male, [1, 0.7, 0.7, 1], [1, 1, 0, 1]), [study.n_vars, _N_X, _N_Y, _N_SNPS], axis=1)
    return pd.concat([study.var[["Chromosome", "End"]], added, snps]), np.stack([betas, 1 - betas], 1) * copies[:, None]


def _beads(probes: pd.DataFrame, random: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give the probes a design, a colour and addresses, and return them with the controls."""
    controls = pd.DataFrame(_CONTROLS, columns=["type", "name", "n", "green", "red", "raw_green", "raw_red"])
    controls, n = controls.loc[controls.index.repeat(controls["n"])], len(probes)
    addresses = 10_000_000 + random.choice(80_000_000, 2 * n + len(controls), replace=False)
    first = random.random(n) < 0.2
    probes = probes.assign(a=addresses[:n], b=addresses[n : 2 * n] * first, red=first & (random.random(n) < 0.6))
    return probes.assign(gain=random.lognormal(np.log(9000), 0.3, n)), controls.assign(address=addresses[2 * n :])


def _scan(
    probes: pd.DataFrame, controls: pd.DataFrame, dna: Floats, converted: float, random: np.random.Generator
) -> Floats:
    """Return the green and red signals of the probes' first beads, their second ones and the controls."""
    first, red, lost = (probes["b"] > 0).to_numpy(), probes["red"].to_numpy(), 1 - converted
    unconverted = dna[1] * lost * ~probes.index.str.startswith("rs")
    # Type II probes take up some of the other allele, which draws their betas towards the middle.
    moved = unconverted + ~first * (0.03 * dna[1] - 0.06 * dna[0])
    m, u = np.array([dna[0] + moved, dna[1] - moved]) * probes["gain"].to_numpy()
    a, b = np.where(first, [u * ~red, u * red], [m, u]), np.array([m * ~red, m * red])[:, first]
    own = converted * controls[["green", "red"]].to_numpy() + lost * controls[["raw_green", "raw_red"]].to_numpy()
    signals = np.c_[a, b, own.T] * random.lognormal([[0], [0.3]], 0.12)
    background = random.lognormal(np.log([[300], [450]]), 0.2) * random.gamma(12, 1 / 12, signals.shape)
    return signals * random.lognormal(0, 0.05, signals.shape) + background


def simulate_idats(
    folder: str | PathLike[str], n_samples: int = 24, n_probes: int = 20_000, *, mishaps: bool = True, rng: Seed = 0
) -> AnnData:
    """Write a study from :func:`simulate` as the IDAT files of a small array, with a sheet and a manifest.

    The signals have background, a dye bias and the bias of type II probes. The array also has probes on X and Y, SNP
    probes and controls. Read it with that manifest as ``probes`` and ``genome="simulated"``.

    Parameters
    ----------
    folder
        A new folder. It gets ``SampleSheet.csv``, ``manifest.csv`` and a folder for each chip.
    n_samples
        The number of samples.
    n_probes
        The number of probes on the autosomes.
    mishaps
        Add laboratory errors: the first sample has the wrong sex recorded, the third is a duplicate of the second, the
        fourth has 20% of another person's DNA, and the fifth has a bisulfite conversion of only 60%.
    rng
        The seed of the random numbers.

    Returns
    -------
    The true betas of the autosomes, with each sample's ``mishap`` in ``obs`` and the regions in ``uns["truth"]``.

    Examples
    --------
    >>> truth = dk.datasets.simulate_idats("run1", 8, 1000)
    >>> truth.obs["mishap"].tolist()
    ['wrong sex', 'duplicate', 'duplicate', 'mixture', 'failed conversion', 'none', 'none', 'none']
    >>> adata = dk.io.read_idats("run1/SampleSheet.csv", probes="run1/manifest.csv", genome="simulated")
    """
    check_count("n_samples", n_samples, len(MISHAPS) if mishaps else 1)
    seed, target = as_seed(rng), Path(folder).expanduser()
    # The last one is the stranger.
    study = simulate(
        n_samples + 1, n_probes, n_regions=min(n_probes // 200, 10), effect=2, large_region=False, rng=seed
    )
    random = np.random.default_rng([seed, 1])
    probes, dna = _alleles(study, random)
    probes, controls = _beads(probes, random)
    study, converted, place = study[:n_samples].copy(), np.ones(n_samples), np.arange(n_samples)
    sheet = pd.DataFrame(study.obs).assign(
        Sentrix_ID=(_FIRST_CHIP + place // _PER_CHIP).astype(str),
        Sentrix_Position=[f"R0{i % _PER_CHIP + 1}C01" for i in place],
    )
    if mishaps:
        sheet.loc[sheet.index[[0, 2]], "sex"] = [
            {"male": "female", "female": "male"}[sheet["sex"].iloc[0]],
            sheet["sex"].iloc[1],
        ]
        dna[2], dna[3], converted[4] = dna[1], (1 - _MIXED) * dna[3] + _MIXED * dna[-1], _CONVERTED
    target.mkdir()
    write_manifest(target / "manifest.csv", probes, controls)
    (target / "SampleSheet.csv").write_text(
        "[Header]\n[Data]\n" + sheet.to_csv(index_label="Sample_Name", lineterminator="\n"), "utf-8"
    )
    addresses = np.r_[probes["a"], probes["b"][probes["b"] > 0], controls["address"]]
    order = np.argsort(addresses)
    for i, (chip, position) in enumerate(zip(sheet["Sentrix_ID"], sheet["Sentrix_Position"], strict=True)):
        (target / chip).mkdir(exist_ok=True)
        means = _scan(probes, controls, dna[i], converted[i], random)[:, order].clip(0, 2**16 - 1).astype(np.uint16)
        beads = random.poisson(14, len(order)).astype(np.uint8)
        for colour, own in zip(("Grn", "Red"), means, strict=True):
            channel = Channel(addresses[order], own, beads, chip, position)
            write_idat(target / chip / f"{chip}_{position}_{colour}.idat", channel)
    study.obs_names = pd.Index(sheet["Sentrix_ID"] + "_" + sheet["Sentrix_Position"])
    study.obs["mishap"] = pd.Categorical([*(MISHAPS if mishaps else ()), *["none"] * n_samples][:n_samples])
    return study
