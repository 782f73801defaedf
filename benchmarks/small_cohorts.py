"""Null meta-analyses of small cohorts, from files that limma and METAL wrote. Needs Rscript with limma."""

import argparse
import logging
import subprocess
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from studies import load

import dmrkit as dk
from dmrkit.tl._cohorts.independence import are_same_cohort, heterogeneity

LIMMA = """
suppressMessages(library(limma))
m <- as.matrix(read.delim("m.tsv", row.names = 1))
plan <- read.delim("plan.tsv")
for (own in split(plan, plan$file)) {
  design <- if (own$adjusted[1]) model.matrix(~ case + covariate, own) else model.matrix(~ case, own)
  fit <- suppressWarnings(eBayes(lmFit(m[, own$sample], design)))
  write.table(topTable(fit, 2, Inf), own$file[1], sep = "\t", quote = FALSE, col.names = NA)
}
"""
SCHEMES = {
    "STDERR_from_t": "SCHEME STDERR\nEFFECT logFC\nSTDERR se_t",
    "STDERR_from_p": "SCHEME STDERR\nEFFECT logFC\nSTDERR se_p",
    "SAMPLESIZE": "SCHEME SAMPLESIZE\nEFFECT logFC\nPVALUE P.Value\nWEIGHT n",
}


def m_values(name, n_probes, rng):
    """Return probes x samples."""
    if name == "normal":
        sds = np.sqrt(0.2 / rng.chisquare(4, (n_probes, 1)))
        return pd.DataFrame(sds * rng.normal(size=(n_probes, 300))).rename(index="cg{:08}".format)
    betas = load(name).to_df().T.iloc[:n_probes].clip(0.001, 0.999)
    return np.log2(betas / (1 - betas))


def run_limma(folder, m, runs, rng):
    """Write four tables a run, of different samples, with 3 to 10 in each group. Return each table's size."""
    plans = []
    for run in range(runs):
        samples = iter(rng.permutation(m.shape[1]) + 1)
        for cohort in range(4):
            n = 2 * rng.integers(3, 11)
            plan = pd.DataFrame({"sample": [next(samples) for _ in range(n)], "case": np.arange(n) % 2})
            plan = plan.assign(covariate=rng.normal(size=n), file=f"{run}_{cohort}.tsv", adjusted=False)
            plans.append(plan)
        plans.append(plan.assign(file=f"{run}_again.tsv", adjusted=True))
    m.to_csv(folder / "m.tsv", sep="\t")
    plan = pd.concat(plans)
    plan.replace({"adjusted": {True: "TRUE", False: "FALSE"}}).to_csv(folder / "plan.tsv", sep="\t", index=False)
    (folder / "limma.R").write_text(LIMMA)
    subprocess.run(["Rscript", "limma.R"], cwd=folder, check=True)
    return plan["file"].value_counts()


def run_metal(program, paths, sizes, scheme):
    """Combine limma's tables with METAL's default precision, and return the path of its table."""
    folder, name = paths[0].parent, f"{paths[0].stem}_{scheme}"
    script = f"MARKER probe\n{SCHEMES[scheme]}\n"
    for path in paths:
        table = pd.read_csv(path, sep="\t", index_col=0).rename_axis("probe")
        z = stats.norm.isf(table["P.Value"] / 2)
        table = table.assign(se_t=table["logFC"] / table["t"], se_p=table["logFC"].abs() / z, n=sizes[path.name])
        table.to_csv(path.with_suffix(".in"), sep="\t")
        script += f"PROCESS {path.stem}.in\n"
    (folder / "metal.txt").write_text(f"{script}OUTFILE {name} .tbl\nANALYZE\n")
    subprocess.run([program, "metal.txt"], cwd=folder, check=True, capture_output=True)
    return folder / f"{name}1.tbl"


def has_hit(tables, **options):
    try:
        return (dk.tl.meta(tables, **options).varm["meta"]["padj"] < 0.05).any()
    except ValueError as error:
        logging.getLogger(__name__).warning(error)
        return np.nan


def one_run(folder, run, sizes, metal):
    paths = [folder / f"{run}_{cohort}.tsv" for cohort in range(4)]
    read = [dk.io.read_sumstats(path) for path in paths]
    tables = [pd.read_csv(path, sep="\t", index_col=0).sort_index() for path in [*paths, folder / f"{run}_again.tsv"]]
    t = [table["t"].to_numpy() for table in tables]
    weights = [(table["t"] / table["logFC"]) ** 2 for table in tables[:2]]
    z = sum(weight * table["logFC"] for weight, table in zip(weights, tables, strict=False)) / np.sqrt(sum(weights))
    row = {
        "limma alone": (tables[0]["adj.P.Val"] < 0.05).any(),
        "2 limma tables, t taken for z": stats.false_discovery_control(2 * stats.norm.sf(z.dropna().abs())).min()
        < 0.05,
        "2 limma tables": has_hit(read[:2]),
        "4 limma tables": has_hit(read),
        "a cohort with one more covariate is noticed": are_same_cohort(t[3], t[4]),
        "least heterogeneity": min(heterogeneity(*pair)[0] for pair in combinations(t[:4], 2)),
    }
    for scheme in SCHEMES if metal else ():
        halves = [run_metal(metal, half, sizes, scheme) for half in (paths[:2], paths[2:])]
        halves = [dk.io.read_sumstats(path) for path in halves]
        row[f"METAL alone, {scheme}"] = (halves[0].varm["ewas"]["padj"] < 0.05).any()
        row[f"2 METAL tables, {scheme}"] = has_hit(halves)
        if scheme == "STDERR_from_t":
            row[f"2 METAL tables, {scheme}, empirical null"] = has_hit(halves, empirical_null=True)
    return row


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--metal", type=lambda path: Path(path).resolve(), help="the METAL program")
    arguments.add_argument("--studies", nargs="+", default=["normal", "blood", "breast"])
    arguments.add_argument("--runs", type=int, default=200)
    arguments.add_argument("--probes", type=int, default=1000)
    arguments.add_argument("--seed", type=int, default=0)
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    for name in options.studies:
        rng = np.random.default_rng(options.seed)
        with tempfile.TemporaryDirectory() as folder:
            sizes = run_limma(Path(folder), m_values(name, options.probes, rng), options.runs, rng)
            runs = pd.DataFrame(one_run(Path(folder), run, sizes, options.metal) for run in range(options.runs))
        least = runs.pop("least heterogeneity").nsmallest(5).round(2).tolist()
        table = pd.DataFrame({"percent": 100 * runs.astype(float).mean(), "refused": runs.isna().sum()})
        print(f"{name}\n{table.round(1).to_string()}\nLeast heterogeneity of two cohorts: {least}\n", flush=True)


if __name__ == "__main__":
    main()
