"""Analyses that reach every statistical kernel, and are small enough to run without the compiler."""

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import special

import dmrkit as dk

N_SAMPLES, N_PROBES = 28, 12


def _study(seed):
    rng, number = np.random.default_rng(seed), np.arange(N_SAMPLES)
    obs = {"x": number % 2, "ill": rng.permuted(number % 4 < 2), "age": rng.normal(size=N_SAMPLES)}
    obs |= {"level": (number % 3).astype(str), "set": number // 4, "time": rng.integers(1, 9, N_SAMPLES) * 1.5}
    obs["twin"] = np.r_[number[:16] // 2, number[16:]]
    logits = 0.3 * (rng.normal(size=(N_SAMPLES, N_PROBES)) + rng.normal(size=(N_SAMPLES, 1)))
    logits[:, 3:9] += np.c_[obs["x"]]
    logits[[2, 7], [0, 4]] = np.nan
    end = 100 * np.arange(1, N_PROBES + 1)
    var = pd.DataFrame({"Chromosome": "chr1", "Start": end - 1, "End": end}).rename(index="cg{:02}".format)
    obs = pd.DataFrame(obs).rename(index="s{:02}".format)
    return AnnData(special.expit(logits), obs, var, {"dmrkit": {"scale": "beta", "genome": "hg19"}})


def summaries():
    """Return two cohorts for :func:`results`. Their 999 permutations need the compiler."""
    cohorts = _study(1), _study(2)[:, 1:].copy()
    return [dk.tl.dmrff_summary(cohort, "x") for cohort in cohorts]


def results(cohorts):
    """Return the estimates and statistics of each analysis."""
    study, found = _study(1), {}

    def keep(name, table):
        found[name] = table.filter(["estimate", "statistic", "neg_log10_p"]).to_numpy()

    def run(name, data, *variable, **options):
        getattr(dk.tl, name.split()[0])(data, *variable, key_added="key", n_jobs=1, **options)
        keep(name, data.uns["key"].get("regions", data.varm["key"]))
        del data.uns["key"], data.varm["key"]

    for name in ("gbdmr", "scan", "dmrff", "seqlm", "combp", "dmrcate", "bumphunter", "diff_variance"):
        run(name, study, "x", covariates="age", n_perms=3)
    run("ewas of levels", study, "level", subject="twin", n_perms=3)
    for name, options in {"free": {}, "matched": {"subject": "set", "comparison": "within"}}.items():
        run(f"logistic {name}", study, "ill", covariates="age", inference="published", **options)
        run(f"cox {name}", study, "time", event="ill", covariates="age", inference="published", **options)

    counts = study[:, 2:6].copy()
    counts.layers["coverage"] = np.where(np.isnan(counts.X), 0, 20)
    counts.X = np.round(counts.X * 20) / 20
    run("ewas of counts", counts, "level", covariates="age", n_perms=3)

    run("scan of counts", counts, "x", n_perms=3)
    run("scan of two samples", counts[:2].copy(), "x")

    # Ties in the methylation call for the saddlepoint, and so do subjects of four samples.
    tied = study[:, :2].copy()
    tied.X[:, 1] = np.where(np.arange(N_SAMPLES) % 5 == 0, 0.8, 0.2)
    expression = 8 * np.nan_to_num(tied.X, nan=0.5) + np.random.default_rng(2).normal(size=tied.shape)
    expression[3, 0] = np.nan
    genes = tied.var.assign(strand="+").rename(index="gene_{}".format)
    both = MuData({"meth": tied, "rna": AnnData(expression, tied.obs[[]], genes)})
    for subject in (None, "set"):
        dk.tl.eqtm(both, subject=subject, n_jobs=1)
        keep(f"eqtm by {subject}", tied.uns["eqtm"]["pairs"])

    keep("dmrff_meta", dk.tl.dmrff_meta(cohorts).uns["dmrff_meta"]["regions"])
    keep("meta", dk.tl.meta(cohorts, model="random").varm["meta"])
    return found
