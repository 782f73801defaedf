"""Count the runs in which eqtm reports a hit, on real data with the samples of the expression shuffled."""

import argparse
import logging

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import special

import dmrkit as dk


def colon():
    data = dk.datasets.colon()
    meth, rna = data["meth"], data["rna"]
    meth.obs["vial"] = meth.obs_names.str[-3:]
    meth.obs["vials"] = meth.obs.groupby("patient")["vial"].transform(lambda vials: "+".join(sorted(vials)))
    return meth, rna[meth.obs_names].copy()


def breast():
    """Let the log odds of every eighth probe stand in for the expression that this study lacks."""
    study = dk.datasets.breast()
    stand_in = np.arange(study.n_vars) % 8 == 0
    values = special.logit(study.X[:, stand_in].clip(0.001, 0.999))
    return study[:, ~stand_in].copy(), AnnData(values, obs=study.obs[[]], var=study.var[stand_in])


def first_samples(meth, rna, n):
    chosen = np.flatnonzero(~meth.obs["patient"].duplicated())[:n]
    return meth[chosen].copy(), rna[chosen].copy()


def changed(meth, rna, change):
    meth = meth.copy()
    meth.X = change(meth.X, np.random.default_rng(0))
    return meth, rna


def shuffle(obs, rng, strata=None, subject=None):
    """Return whose expression each sample gets: within strata, or subject by subject among those sampled alike."""
    kind = pd.Series("", obs.index) if strata is None else obs[strata].astype(str)
    owner = obs.index.to_numpy() if subject is None else obs[subject].to_numpy()
    groups = {}
    for rows in pd.Series(owner).groupby(owner).indices.values():
        rows = rows[np.argsort(kind.to_numpy()[rows], kind="stable")]
        groups.setdefault(tuple(kind.to_numpy()[rows]), []).append(rows)
    source = np.arange(len(obs))
    for alike in groups.values():
        source[np.concatenate(alike)] = rng.permutation(alike).ravel()
    return source


def cases():
    """Return each null's two modalities, its way to shuffle, and the arguments of the test."""
    small, large = colon(), breast()
    adjusted, by_type = {"covariates": ["sample_type", "sex"]}, {"strata": "sample_type"}
    by_patient = {"strata": "vial", "subject": "patient"}
    # Patients trade places only with those who gave the same vials, so what the vials explain is still there.
    between = {"covariates": ["vials", "sex"], "subject": "patient"}
    within = {"covariates": ["vial"], "subject": "patient", "compare": "within"}
    two_each = tuple(side[(small[0].obs["vial"] != "01C").to_numpy()].copy() for side in small)
    gappy = changed(*small, lambda x, rng: np.where(rng.random(x.shape) < 0.05, np.nan, x))
    counted = changed(*small, lambda x, rng: rng.binomial(5, x) / 5)
    return {
        "Colon | freely, no covariates": (small, {}, {}),
        "Colon | freely": (small, {}, adjusted),
        "Colon | within sample types": (small, by_type, adjusted),
        "Colon | whole patients, between subjects": (small, by_patient, between),
        "Colon | whole patients, within subjects": (small, by_patient, within),
        "Colon, at most two samples a patient | whole patients, within subjects": (two_each, by_patient, within),
        "Colon, 12 samples | freely": (first_samples(*small, 12), {}, {}),
        "Colon, 5% missing | freely": (gappy, {}, adjusted),
        "Colon, as 5 reads a CpG | freely": (counted, {}, adjusted),
        "Breast | freely": (large, {}, {"covariates": ["er", "age"]}),
        "Breast | within ER status": (large, {"strata": "er"}, {"covariates": ["er", "age"]}),
    }


def count_hits(data, **arguments):
    dk.tl.eqtm(data, n_jobs=1, **arguments)
    return (data["meth"].uns["eqtm"]["pairs"]["padj"] < 0.05).sum()


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--shuffles", type=int, default=200, help="a fifth of them also run as published")
    arguments.add_argument("--only", default="", help="the nulls whose name has this text")
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    print("| Data | Shuffled | Pairs | Runs with a hit, % (published) | Hits unshuffled (published) |")
    for name, ((meth, rna), scheme, test) in cases().items():
        if options.only not in name:
            continue
        data, rng, cells = MuData({"meth": meth, "rna": rna.copy()}), np.random.default_rng(0), []
        for inference, n_runs in (("calibrated", options.shuffles), ("published", options.shuffles // 5)):
            data["rna"].X, alarms = rna.X.copy(), 0
            real = count_hits(data, inference=inference, **test)
            for _ in range(n_runs):
                data["rna"].X = rna.X[shuffle(meth.obs, rng, **scheme)]
                alarms += count_hits(data, inference=inference, **test) > 0
            cells.append((100 * alarms / n_runs, real))
        (rate, real), (published_rate, published_real) = cells
        n_pairs = meth.uns["eqtm"]["n_tests"]
        print(
            f"| {name} | {n_pairs:,} | {rate:.1f} ({published_rate:.0f}) | {real:,} ({published_real:,}) |", flush=True
        )


if __name__ == "__main__":
    main()
