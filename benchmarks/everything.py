"""The CPU time of every public function and command, on a small and a large simulated study. Needs R."""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyarrow as pa
from mudata import MuData
from pyarrow import csv
from speed import limma_seconds

import dmrkit as dk
from dmrkit._analysis import registry
from dmrkit._cli import main as command

SIZES = {"small": (24, 5000), "large": (60, 485_000)}
DESIGN = {"variable": "group", "covariates": ["age", "sex"]}
OWN = {"region": "gene", "open_sea": "sea"}
# These download or read one fixed file each.
STUDIES = {f"datasets.{name}" for name in ("blood", "breast", "cell_lines", "colon", "rrbs", "tissue")}


def write_inputs(study, rng):
    """Write the study in each format that is read, and what goes with it, into the working folder."""
    var, n = study.var, study.n_obs
    values = pa.table({"id": study.var_names.to_numpy(), **dict(zip(study.obs_names, study.X.round(6), strict=True))})
    csv.write_csv(values, "betas.tsv", csv.WriteOptions(delimiter="\t"))
    head = "!Sample_geo_accession\t" + "\t".join(study.obs_names) + "\n!series_matrix_table_begin\n"
    Path("series_matrix.txt").write_bytes(
        head.encode() + Path("betas.tsv").read_bytes() + b"!series_matrix_table_end\n"
    )
    study.obs.to_csv("samples.csv")
    var.to_csv("probes.csv")
    study.X.T.tofile("betas.bin")
    script = f"x <- t(matrix(readBin('betas.bin', 'double', {study.X.size}), {n}))"
    script += "; dimnames(x) <- lapply(c('probes.csv', 'samples.csv'), function(f) read.csv(f)[[1]])"
    subprocess.run(["Rscript", "-e", script + "; saveRDS(x, 'betas.rds', compress = FALSE)"], check=True)
    for name, betas in zip(study.obs_names[:10], study.X, strict=False):
        methylated = rng.binomial(20, betas)
        columns = [var["Chromosome"].astype("str"), var["End"], var["End"], 5 * methylated, methylated, 20 - methylated]
        options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
        csv.write_csv(pa.table(list(map(np.asarray, columns)), names=list("abcdef")), f"{name}.cov", options)
    genes = var.groupby("gene").agg(chrom=("Chromosome", "first"), start=("End", "first")).rename_axis("gene_id")
    genes.assign(end=genes["start"] + 20_000, strand="+").to_csv("genes.csv")
    pd.DataFrame(rng.normal(size=(len(genes), n)), genes.index, study.obs_names).round(4).to_csv("rna.csv")


def calls(n, n_probes, seed):
    """Yield each name and its call, which is made before the next is asked for and whose result is sent back."""
    rng, tl, pp, pl, get = np.random.default_rng(seed), dk.tl, dk.pp, dk.pl, dk.get
    study = yield "datasets.simulate", lambda: dk.datasets.simulate(n, n_probes, effect=2.0, rng=seed)
    yield "datasets.chains", lambda: dk.datasets.chains(n, n_regions=n_probes // 100)
    yield "datasets.large_region", lambda: dk.datasets.large_region(n)
    yield "datasets.plant", lambda: dk.datasets.plant(study, "group")
    yield "datasets.simulate_idats", lambda: dk.datasets.simulate_idats("idats", n_samples=24, n_probes=n_probes)
    study.var = study.var.assign(gene=[f"G{j // 25}" for j in range(n_probes)], sea=True, genome="hg19")
    study.uns["dmrkit"]["genome"] = "hg19"
    write_inputs(study, rng)
    placed, reading = {"probes": "probes.csv", "genome": "hg19"}, dk.io
    yield "io.read_betas", lambda: reading.read_betas("betas.tsv", samples="samples.csv", **placed)
    yield "io.read_geo", lambda: reading.read_geo("series_matrix.txt", **placed)
    yield "io.read_r", lambda: reading.read_r("betas.rds", samples="samples.csv", **placed)
    yield "io.read_manifest", lambda: reading.read_manifest("probes.csv", genome="hg19")
    counts = yield "io.read_bisulfite", lambda: reading.read_bisulfite(sorted(Path().glob("*.cov")), genome="hg19")
    yield "get.counts", lambda: get.counts(counts)
    depth = counts.to_df("coverage").T
    methylated = (counts.to_df().T * depth).round().fillna(0)
    yield "io.read_counts", lambda: reading.read_counts(methylated, depth, genome="hg19")
    yield "pp.aggregate", lambda: pp.aggregate(counts, tiles=2000)
    haplotypes = [Path(f"P{j // 2}_{j % 2 + 1}.cov") for j in range(counts.n_obs)]
    for link, file in zip(haplotypes, sorted(Path().glob("*.cov")), strict=True):
        link.symlink_to(file)
    phased = yield "io.read_haplotypes", lambda: reading.read_haplotypes(haplotypes, genome="hg19")
    yield "tl.allele_specific", lambda: tl.allele_specific(phased)
    yield "io.write_tracks", lambda: reading.write_tracks(study, "group", ".")
    yield "io.concat", lambda: reading.concat({"first": study[: n // 2], "second": study[n // 2 :]})
    yield "get.betas", lambda: get.betas(study)
    rna = yield "io.read_expression", lambda: reading.read_expression("rna.csv", genes="genes.csv", genome="hg19")
    yield "io.write_zarr", lambda: reading.write_zarr(study, "study.zarr")
    yield "io.read_zarr", lambda: reading.read_zarr("study.zarr")
    manifest = {"probes": "idats/manifest.csv", "genome": "simulated"}
    raw = yield "io.read_idats", lambda: reading.read_idats("idats", samples="idats/SampleSheet.csv", **manifest)
    for name in ("check_samples", "control_pcs", "correct_type2", "normalize"):
        yield f"pp.{name}", lambda name=name: getattr(pp, name)(raw)
    for name in ("densities", "controls", "sex", "identity"):
        yield f"pl.{name}", lambda name=name: getattr(pl, name)(raw)
    for name in ("qc_metrics", "filter_samples", "filter_probes", "collapse_replicates", "trim_outliers"):
        yield f"pp.{name}", lambda name=name: getattr(pp, name)(study, copy=True)
    yield "pp.m_values", lambda: pp.m_values(study)
    yield "pp.add_coordinates", lambda: pp.add_coordinates(study, **placed)
    yield "pp.cell_fractions", lambda: pp.cell_fractions(study, study.to_df().iloc[:3, :400].T)
    yield "tl.compare_fractions", lambda: tl.compare_fractions(study, **DESIGN)
    yield "pl.cell_fractions", lambda: pl.cell_fractions(study)
    yield "pp.pca", lambda: pp.pca(study)
    yield "pl.components", lambda: pl.components(study)
    weights = pd.Series(rng.normal(size=500), rng.choice(study.var_names, 500, replace=False))
    yield "pp.score", lambda: pp.score(study, weights)
    yield "pp.sva", lambda: pp.sva(study, **DESIGN, n_sv=3, tied="keep")
    yield "tl.segment_blocks", lambda: tl.segment_blocks(study)
    for name in registry.tools("method"):
        own = {option: OWN[option] for option in registry.tools()[name].arguments if option in OWN}
        yield f"tl.{name}", lambda name=name, own=own: getattr(tl, name)(study, **DESIGN, **own)
    yield "tl.flag_clumps", lambda: tl.flag_clumps(study, "ewas")
    arms = study.copy()
    arms.obs["arm"] = np.resize(["a", "b", "c"], n)
    yield "tl.compare_groups", lambda: tl.compare_groups(arms, "arm")
    yield "get.comparisons", lambda: get.comparisons(arms)
    exposures = {f"e{number}": rng.normal(size=n) for number in range(10)}
    study.obs = study.obs.assign(time=rng.exponential(size=n), died=np.arange(n) % 3 > 0, **exposures)
    yield "tl.logistic", lambda: tl.logistic(study, **DESIGN)
    yield "tl.cox", lambda: tl.cox(study, "time", event="died")
    yield "tl.exposures", lambda: tl.exposures(study, list(exposures))
    study.obsm["shares"] = rng.dirichlet([4, 2, 2], n)
    yield "tl.cell_type_effects", lambda: tl.cell_type_effects(study, "group", fractions="shares")
    later = dk.datasets.simulate(n, n_probes, effect=2.0, rng=seed + 1)
    later.var, later.uns["dmrkit"]["genome"] = study.var, "hg19"
    later.obs_names = "later_" + later.obs_names
    yield "tl.replicate", lambda: tl.replicate(later, **DESIGN, discovery=study, key="scan")
    yield "tl.null_check", lambda: tl.null_check(study, "dmrff", n_shuffles=2)
    yield "tl.annotate", lambda: tl.annotate(study, "scan", genes="genes.csv", genome="hg19", key_added="scan")
    sets = {f"set{number}": rng.choice(rna.var_names, 50) for number in range(n_probes // 100)}
    yield "tl.enrich", lambda: tl.enrich(study, "scan", gene_sets=sets)
    region_sets = {f"set{number}": study.var.iloc[number::50] for number in range(10)}
    yield "tl.enrich_regions", lambda: tl.enrich_regions(study, "scan", region_sets=region_sets)
    both = MuData({"meth": study, "rna": rna})
    yield "tl.eqtm", lambda: tl.eqtm(both, window=20_000)
    yield "get.genes", lambda: get.genes(both, "scan")
    yield "pl.eqtm", lambda: pl.eqtm(both)
    yield "tl.cohort_summary", lambda: tl.cohort_summary(study, **DESIGN, path="a.tsv")
    yield "io.read_sumstats", lambda: reading.read_sumstats("a.tsv", genome="hg19")
    whole = dk.datasets.simulate(max(2 * n, 80), n_probes, rng=seed)
    cohorts = [whole[np.arange(whole.n_obs) // 2 % 2 == half].copy() for half in (0, 1)]
    tables = [
        tl.cohort_summary(cohort, **DESIGN, path=f"{name}.tsv") for name, cohort in zip("cd", cohorts, strict=True)
    ]
    meta = yield "tl.meta", lambda: tl.meta(tables)
    yield "get.cohorts", lambda: get.cohorts(meta)
    yield "pl.forest", lambda: pl.forest(meta)
    summary = yield "tl.dmrff_summary", lambda: tl.dmrff_summary(cohorts[0], **DESIGN)
    other = tl.dmrff_summary(cohorts[1], **DESIGN)
    yield "tl.dmrff_meta", lambda: tl.dmrff_meta([summary, other])
    yield "get.ranges", lambda: get.ranges(study)
    for name in ("probes", "regions", "recovery", "block_sizes"):
        yield f"get.{name}", lambda name=name: getattr(get, name)(study, "gbdmr")
    blocks = get.regions(study, "gbdmr")
    yield "io.write_regions", lambda: reading.write_regions(blocks, "blocks.tsv")
    yield "get.overlap", lambda: get.overlap(study, ["scan", "dmrff", "gbdmr"])
    yield "pl.overlap", lambda: pl.overlap(study, ["scan", "dmrff", "gbdmr"])
    for name in ("manhattan", "qq", "volcano"):
        yield f"pl.{name}", lambda name=name: getattr(pl, name)(study, "ewas")
    for name in ("region", "heatmap", "genomic_context"):
        yield f"pl.{name}", lambda name=name: getattr(pl, name)(study, "scan")
    for name in ("probe", "block_heatmap", "rda_biplot", "enrichment", "null_check"):
        yield f"pl.{name}", lambda name=name: getattr(pl, name)(study)
    yield "pl.report", lambda: pl.report(study, "report.html", ["ewas", "scan", "dmrff", "gbdmr"])
    files = "betas.tsv --samples samples.csv --probes probes.csv --genome hg19 --variable group --covariates age,sex"
    yield "dmrkit run", lambda: command(f"run {files} --out run".split())
    yield "dmrkit qc", lambda: command(f"qc {files.split(' --variable', maxsplit=1)[0]} --out qc".split())
    yield "dmrkit summarize", lambda: command(f"summarize {files} --out b.tsv".split())
    yield "dmrkit meta", lambda: command(["meta", "c.tsv", "d.tsv", "--out", "meta"])
    yield "dmrkit demo", lambda: command(["demo"])


def time_all(n, n_probes, seed):
    """Return the CPU seconds of each call, with the drawing of its figure."""
    seconds, result, steps = {}, None, calls(n, n_probes, seed)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.suppress(StopIteration):
        while True:
            name, call = steps.send(result)
            start = time.process_time()
            with contextlib.redirect_stdout(io.StringIO()):
                result = call()
            for number in plt.get_fignums():
                plt.figure(number).canvas.draw()
            seconds[name] = time.process_time() - start
            plt.close("all")
    return pd.Series(seconds)


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--sizes", nargs="+", choices=list(SIZES), default=list(SIZES))
    options = arguments.parse_args()
    mpl.use("agg")
    dk.settings.verbosity, dk.settings.n_jobs = "error", 1
    timed = set(time_all(24, 3000, options.seed).index) | STUDIES
    spaces = ("datasets", "get", "io", "pl", "pp", "tl")
    if untimed := {f"{space}.{name}" for space in spaces for name in getattr(dk, space).__all__} - timed:
        sys.exit(f"Add {sorted(untimed)} to this benchmark.")
    table = pd.DataFrame({size: time_all(*SIZES[size], options.seed + 1) for size in options.sizes})
    limma = limma_seconds(dk.datasets.simulate(*SIZES[options.sizes[-1]]))
    print(f"CPU seconds on one thread. One limma fit of the last size: {limma:.2f}.")
    table["limma fits"] = table.iloc[:, -1] / limma
    print(table.sort_values("limma fits", ascending=False).round(2).to_string())


if __name__ == "__main__":
    main()
