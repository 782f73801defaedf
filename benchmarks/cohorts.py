"""Meta-analysis, outcomes, exposures and cell types on real methylation: false alarms, recovery, time and memory."""

import argparse
import logging
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from reading_counts import memory
from speed import COVARIATES, limma_seconds, tiled
from studies import load

import dmrkit as dk

FEW, QUICK = 20, {"n_perms": 199, "n_jobs": 1}


@cache
def source(name):
    study = load(name)
    study = study[study.obs[["er", "age"]].notna().all(axis=1) if name == "breast" else slice(None)].copy()
    study.obs["side"] = study.obs["er" if name == "breast" else "age_group"]
    study.var["set"] = (np.arange(study.n_vars) // 5).astype(str)
    return study


def split(study, rng, lacking=0.1):
    """Return three cohorts, each of which lacks other probes."""
    samples, owner = rng.permutation(study.n_obs), rng.random(study.n_vars) // lacking
    return {name: study[samples[c::3], owner != c].copy() for c, name in enumerate("abc")}


def _shuffled(name, rng, size):
    """Return some of a study's probes, with variables that mean nothing but follow a covariate with real effects."""
    study = source(name)
    first, n = rng.integers(study.n_vars - min(size, study.n_vars) + 1), study.n_obs
    study = study[:, first : first + size].copy()
    risk = np.exp(pd.factorize(study.obs["side"])[0] * 1.0)
    times = rng.exponential(1 / risk)
    ranks = times.argsort().argsort()
    study.obs = study.obs.assign(x=rng.random(n) < 0.5, time=np.minimum(times, np.quantile(times, 0.6)))
    study.obs = study.obs.assign(died=ranks < 0.6 * n, rare=ranks < FEW, short=np.minimum(times, np.sort(times)[FEW]))
    kinds = [rng.normal, rng.lognormal, lambda size: rng.random(size) < 0.07, lambda size: rng.random(size) < 0.5]
    for number in range(8):
        study.obs[f"e{number}"] = np.where(rng.random(n) < 0.1, np.nan, kinds[number % 4](size=n))
    study.obsm["cell_fractions"] = rng.dirichlet([12, 4, 2, 1], n)
    return study


def _null_run(seed, name, size, tests):
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    study, side = _shuffled(name, rng := np.random.default_rng(seed), size), {"covariates": ["side"]}
    cohorts = cache(lambda: split(study, rng))

    def alarm(tool, *arguments, **options):
        tool(study, *arguments, **side, **QUICK, **options, key_added="result")
        return (study.varm["result"]["padj"] < 0.05).any()

    @cache
    def tables(variable):
        return {name: dk.tl.cohort_summary(cohort, variable, **side, n_jobs=1) for name, cohort in cohorts().items()}

    def meta(variable, then=None, **options):
        combined = dk.tl.meta(tables(variable), **options)
        if then:
            getattr(dk.tl, then)(combined)
        return (combined.varm[then or "meta"]["padj"] < 0.05).any()

    def regions(variable):
        summaries = [dk.tl.dmrff_summary(cohort, variable, **side, n_jobs=1) for cohort in cohorts().values()]
        return (dk.tl.dmrff_meta(summaries).varm["dmrff_meta"]["padj"] < 0.05).any()

    def outcomes():
        for cohort in cohorts().values():
            dk.tl.cox(cohort, "time", event="died", **side, **QUICK)
        return (dk.tl.meta(cohorts(), key="cox").varm["meta"]["padj"] < 0.05).any()

    def replicate(variable):
        dk.tl.dmrff(found := cohorts()["a"], "side", **QUICK)
        others = study[~study.obs_names.isin(found.obs_names)].copy()
        dk.tl.replicate(others, variable, discovery=found, key="dmrff", alpha=0.5, **side, **QUICK)
        return (others.varm["replicate"]["padj"] < 0.05).any()

    def exposures():
        dk.tl.exposures(study, [f"e{number}" for number in range(8)], **side, n_jobs=1)
        return (study.uns["exposures"]["pairs"]["padj"] < 0.05).any()

    def cell_types(variable):
        dk.tl.cell_type_effects(study, variable, **side, **QUICK)
        return any((study.varm[f"cell_type_{k}"]["padj"] < 0.05).any() for k in range(4))

    every = {
        "meta": partial(meta, "x"),
        "meta, 20 cases": partial(meta, "rare"),
        "meta, log-normal": partial(meta, "e1"),
        "meta, empirical null": partial(meta, "x", empirical_null=True),
        "meta and combp": partial(meta, "x", "combp"),
        "meta of cox": outcomes,
        "dmrff_meta": partial(regions, "x"),
        "dmrff_meta, 20 cases": partial(regions, "rare"),
        "logistic": partial(alarm, dk.tl.logistic, "died"),
        "logistic, 20 events": partial(alarm, dk.tl.logistic, "rare"),
        "logistic, 20 events, regions": partial(alarm, dk.tl.logistic, "rare", region="set"),
        "cox": partial(alarm, dk.tl.cox, "time", event="died"),
        "cox, 20 events": partial(alarm, dk.tl.cox, "short", event="rare"),
        "cox, 20 events, regions": partial(alarm, dk.tl.cox, "short", event="rare", region="set"),
        "replicate, 20 cases": partial(replicate, "rare"),
        "exposures": exposures,
        "cell types": partial(cell_types, "x"),
        "cell types, 20 cases": partial(cell_types, "rare"),
    }
    row = {}
    for test in every if tests is None else tests:
        try:
            row[test] = every[test]()
        except ValueError:
            # By chance, a cohort may have one case, or a discovery study no hit.
            row[test] = np.nan
    return row


def null(options):
    """Percent of runs with a hit, where the variable means nothing; and the runs that were not refused."""
    columns = {}
    for number, name in enumerate(options.studies):
        seeds = [[options.seed, number, run] for run in range(options.runs)]
        with ProcessPoolExecutor(options.processes) as pool:
            runs = pd.DataFrame(
                pool.map(partial(_null_run, name=name, size=options.probes, tests=options.tests), seeds)
            )
        columns |= {name: 100 * runs.astype(float).mean(), f"{name} runs": runs.count()}
    return pd.DataFrame(columns).round(1)


def recovery(options):
    """Percent of the pooled analysis's hits for ER status that three cohorts give, and heterogeneity."""
    study, design, rows = source("breast").copy(), {"variable": "er", "covariates": ["age"]}, []
    dk.tl.ewas(study, **design)
    dk.tl.dmrff(study, **design)
    for lacking in (0.1, 0.2, 1 / 3):
        for run in range(5):
            cohorts = split(study, np.random.default_rng([options.seed, run]), lacking)
            row = {"each lacks": round(lacking, 2)}
            for effect in ("beta", "m"):
                meta = dk.tl.meta([dk.tl.cohort_summary(one, **design, effect=effect) for one in cohorts.values()])
                table = meta.varm["meta"].reindex(study.var_names)
                row[f"meta, {effect}"] = (table["padj"][study.varm["ewas"]["padj"] < 0.05] < 0.05).mean()
            row["probes with Q below 0.05"] = (table["pvalue_heterogeneity"] < 0.05).mean()
            meta = dk.tl.dmrff_meta([dk.tl.dmrff_summary(one, **design) for one in cohorts.values()])
            found, pooled = dk.get.regions(meta, "dmrff_meta", alpha=0.05), dk.get.regions(study, "dmrff", alpha=0.05)
            row["dmrff_meta"] = (pooled.count_overlaps(found)["Count"] > 0).mean()
            row["regions with Q below 0.05"] = (meta.uns["dmrff_meta"]["regions"]["pvalue_heterogeneity"] < 0.05).mean()
            rows.append(row | {"hits with Q below 0.05": (found["pvalue_heterogeneity"] < 0.05).mean()})
    return (100 * pd.DataFrame(rows).groupby("each lacks").mean()).round(1).T


def speed(options):
    """CPU time at 100,000 x 296 with five covariates, in limma fits."""
    study, rng = tiled(load("blood")), np.random.default_rng(options.seed)
    limma, names = limma_seconds(study), [f"e{number}" for number in range(100)]
    exposures = pd.DataFrame(rng.normal(size=(296, 100)), study.obs_names, names)
    study.obs = study.obs.join(exposures.mask(rng.random(exposures.shape) < 0.05))
    study.obs = study.obs.assign(time=rng.exponential(size=296), died=rng.random(296) < 0.4)
    study.obsm["cell_fractions"] = rng.dirichlet([12, 4, 2, 2, 1, 1], 296)
    calls = {
        "logistic": partial(dk.tl.logistic, variable="age_group"),
        "cox": partial(dk.tl.cox, variable="time", event="died"),
        "ewas": partial(dk.tl.ewas, variable="e0"),
        "1 exposure": partial(dk.tl.exposures, variables=names[:1]),
        "100 exposures": partial(dk.tl.exposures, variables=names),
        "cohort_summary": partial(dk.tl.cohort_summary, variable="age_group"),
        "6 cell types": partial(dk.tl.cell_type_effects, variable="age_group"),
    }
    seconds = {}
    for name, call in calls.items():
        call(study[:, :2000].copy(), covariates=COVARIATES)
        start = time.process_time()
        call(study, covariates=COVARIATES, n_jobs=1)
        seconds[name] = time.process_time() - start
    return (pd.Series(seconds) / limma).round(2)


def _combine(paths):
    start = time.process_time()
    combined = dk.tl.meta(paths)
    return {"probes": combined.n_vars, "CPU seconds": time.process_time() - start, "peak MB": memory("VmHWM")}


def large(options):
    """Twenty cohorts of 900,000 probes, from their files. Needs Linux."""
    import pyarrow as pa  # noqa: PLC0415
    from pyarrow import csv  # noqa: PLC0415

    rng, ids = np.random.default_rng(options.seed), np.array([f"cg{j:08}" for j in range(950_000)])
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        paths = [Path(folder, f"cohort{c}.csv") for c in range(20)]
        for path in paths:
            kept, errors = np.sort(rng.permutation(len(ids))[:900_000]), rng.uniform(0.001, 0.002, 900_000)
            table = {"CpG": ids[kept], "chr": 1 + kept // 50_000, "pos": 1 + kept * 100, "n": np.full(len(kept), 500)}
            table |= {"beta": rng.normal(0, errors), "se": errors, "genome": np.full(len(kept), "hg19")}
            csv.write_csv(pa.table(table), path)
        return pd.Series(pool.submit(_combine, paths).result()).round()


def main():
    parts = {part.__name__: part for part in (null, recovery, speed, large)}
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("parts", nargs="*", default=list(parts), help=f"of {', '.join(parts)}")
    arguments.add_argument("--studies", nargs="+", choices=["breast", "blood"], default=["breast", "blood"])
    arguments.add_argument("--tests", nargs="+", help="rows of the null table")
    arguments.add_argument("--runs", type=int, default=200)
    arguments.add_argument("--probes", type=int, default=1000, help="of a null run")
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--processes", type=int)
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    for name in options.parts:
        print(f"{parts[name].__doc__}\n{parts[name](options).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
