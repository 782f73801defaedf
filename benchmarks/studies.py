"""The real studies that the benchmarks run on."""

import argparse
from pathlib import Path

import dmrkit as dk

BUILDS = {"blood_chr1": "hg19", "breast_chr1": "hg38", "colon_chr21": "hg38", "tissue_chr17_18": "hg19"}


def parser(description):
    """Return a command line that takes the folder of the studies."""
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help=f"the folder that holds {', '.join(BUILDS)}")
    return arguments


def load(data, name):
    folder = data / name
    tables = {"samples": folder / "samples.tsv", "probes": folder / "probes.tsv.gz"}
    return dk.io.read_betas(folder / "betas.tsv.gz", **tables, genome=BUILDS[name])
