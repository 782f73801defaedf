"""Test Gene Ontology terms among hits that were drawn at random from the 450K array, and among planted ones."""

import argparse
import gzip
import logging
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

import dmrkit as dk


def random_probes(probes, rng, n):
    return probes["probe_id"].iloc[rng.choice(len(probes), n, replace=False)]


def random_regions(probes, rng, n, size):
    """Return runs of consecutive probes, which can span a cluster of related genes."""
    first = rng.choice(len(probes) - size, n, replace=False)
    regions = probes.iloc[first].assign(End=probes["End"].to_numpy()[first + size - 1])
    return regions[probes["Chromosome"].to_numpy()[first + size - 1] == regions["Chromosome"].to_numpy()]


NULLS = {
    "1,000 probes": lambda probes, rng: random_probes(probes, rng, 1000),
    "50 probes": lambda probes, rng: random_probes(probes, rng, 50),
    "20,000 probes": lambda probes, rng: random_probes(probes, rng, 20_000),
    "200 regions of 30 probes": lambda probes, rng: random_regions(probes, rng, 200, 30),
}


def by_gene(probes):
    """Return a row for each gene of each probe."""
    return probes.assign(gene=probes["gene"].str.split(";")).explode("gene")


def terms(array, gmt, hits, inference="calibrated"):
    dk.tl.enrich(array, gene_sets=gmt, hits=hits, inference=inference)
    return array.uns["enrich"]["terms"]


def false_alarms(array, probes, gmt, fifth, draw, n_runs):
    """Print each test's share of terms with p < 0.05, in all and by probes per gene, and of runs with a hit."""
    rng, runs = np.random.default_rng(0), {"calibrated": [], "published": [], "uncorrected": []}
    for _ in range(n_runs):
        hits = draw(probes, rng)
        for inference in ("calibrated", "published"):
            runs[inference].append((table := terms(array, gmt, hits, inference))["pvalue"])
        runs["uncorrected"].append(table["pvalue_uncorrected"])
    for test, columns in runs.items():
        p = pd.concat(columns, axis=1)
        share = 100 * (p < 0.05).mean(axis=1)
        alarms = (0.05 * np.arange(1, len(p) + 1) / len(p) > np.sort(p, axis=0).T).any(axis=1)
        cells = " | ".join(f"{value:.1f}" for value in [share.mean(), *share.groupby(fifth).mean()])
        print(f"| {test} | {cells} | {alarms.sum()} |", flush=True)


def planted_ranks(array, probes, gmt, sets, n_runs):
    """Return the rank of a random term when half of its genes get a hit each, among 1,000 random probes."""
    rng, ranks, links = np.random.default_rng(0), [], by_gene(probes)
    for term in rng.choice([term for term, genes in sets.items() if len(genes) >= 30], n_runs, replace=False):
        own = links[links["gene"].isin(sets[term])].groupby("gene").sample(1, random_state=rng)
        hits = [*own["probe_id"].sample(frac=0.5, random_state=rng), *random_probes(probes, rng, 1000)]
        ranks.append(terms(array, gmt, hits).index.get_loc(term) + 1)
    return np.array(ranks)


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("gmt", type=Path, help="a GMT file of gene sets, which may be gzipped")
    arguments.add_argument("--manifest", default="450k", help="an array's name, or a manifest on hg19 with genes")
    arguments.add_argument("--runs", type=int, default=25)
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    array = AnnData(var=dk.io.read_manifest(options.manifest, genome="hg19"))
    probes, gmt = pd.DataFrame(dk.get.ranges(array).sort_ranges()), options.gmt
    with (gzip.open if gmt.suffix == ".gz" else open)(gmt, "rt") as lines:
        sets = {term: genes for term, _, *genes in (line.rstrip("\n").split("\t") for line in lines)}
    per_gene = by_gene(probes)["gene"].value_counts()
    density = pd.Series({term: per_gene.reindex(genes).mean() for term, genes in sets.items()}).dropna()
    fifth, edges = pd.qcut(density, 5, labels=False, retbins=True)
    print(f"{len(density):,} terms, in fifths by their mean probes per gene: {edges.round(1)}")
    for name, draw in NULLS.items():
        print(f"{name}\n| Test | Terms with p < 0.05, % | By fifth | | | | | Runs with a hit, of {options.runs} |")
        false_alarms(array, probes, gmt, fifth, draw, options.runs)
    ranks = planted_ranks(array, probes, gmt, sets, options.runs)
    print(f"A planted term ranks first in {(ranks == 1).sum()} of {len(ranks)} runs; its worst rank is {ranks.max()}.")


if __name__ == "__main__":
    main()
