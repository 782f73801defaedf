"""Designs in which nothing is there to find. Each draws a study with a variable ``x``, and the arguments to test it."""

from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import special


def _with(study, x, rows=slice(None), values=None):
    values = study.X if values is None else values
    return AnnData(values[rows], obs=study.obs.iloc[rows].assign(x=x), var=study.var)


def _labels(rng, *sizes):
    return pd.Categorical(rng.permutation(np.repeat(list("abc"[: len(sizes)]), sizes)))


def cases(study, rng, n_cases=None):
    n_cases = n_cases or study.n_obs // 2
    return _with(study, _labels(rng, study.n_obs - n_cases, n_cases)), {}


def log_normal(study, rng):
    return _with(study, rng.lognormal(size=study.n_obs)), {}


def three_levels(study, rng):
    return _with(study, _labels(rng, study.n_obs - 100, 80, 20)), {}


def confounded(study, rng):
    """Make the variable common (25%) on one side of a covariate with real effects, and rare (3%) on the other."""
    breast = "er" in study.obs
    side = study.obs["er"] == "Negative" if breast else study.obs["age_group"] == 1
    x = rng.random(study.n_obs) < np.where(side, 0.25, 0.03)
    return _with(study, x), {"covariates": ["er", "age"] if breast else ["age_group", "sex"]}


def subset(study, rng, sizes):
    return _with(study, _labels(rng, *sizes), rng.choice(study.n_obs, sum(sizes), replace=False)), {}


def missing(study, rng):
    values = np.where(rng.random(study.shape) < 0.05, np.nan, study.X)
    return _with(study, _labels(rng, study.n_obs - 20, 20), values=values), {}


def unequal_variance(study, rng, n_cases):
    """Spread the cases' M-values 1.5 times as far around each probe's mean."""
    x = _labels(rng, study.n_obs - n_cases, n_cases)
    logits = special.logit(study.X.clip(0.001, 0.999))
    logits[x == "b"] += 0.5 * (logits[x == "b"] - logits.mean(axis=0))
    return _with(study, x, values=special.expit(logits)), {}


def between_subjects(study, rng):
    """Give half of the patients a label; those with several samples have it in all of them."""
    patient, patients = pd.factorize(study.obs["patient"])
    x = _labels(rng, len(patients) // 2, len(patients) - len(patients) // 2)[patient]
    return _with(study, x), {"subject": "patient", "covariates": ["sample_type"]}


def within_subjects(study, rng):
    x = study.obs.groupby("patient")["sample_type"].transform(rng.permutation)
    return _with(study, x), {"subject": "patient"}


def matched_sets(study, rng, size):
    """Group samples at random, with one case in each group and an offset per group and probe as large as the noise."""
    rows = rng.permutation(study.n_obs)[: study.n_obs // size // 2 * size]
    logits = special.logit(study.X.clip(0.001, 0.999))
    offsets = logits[rng.choice(study.n_obs, len(rows) // size)] - logits.mean(axis=0)
    logits[rows] += np.repeat(offsets, size, axis=0)
    drawn = _with(study, np.arange(len(rows)) % size == 0, rows, special.expit(logits))
    drawn.obs["set"] = np.arange(len(rows)) // size
    return drawn, {"subject": "set"}


def few_sets(study, rng, size, n_sets):
    drawn, design = matched_sets(study, rng, size)
    return drawn[: size * n_sets].copy(), design


def sets_as_covariate(study, rng, size, n_sets):
    """Adjust for matched sets as limma's users do, with a level for each."""
    drawn = few_sets(study, rng, size, n_sets)[0]
    drawn.obs["set"] = drawn.obs["set"].map("set {}".format)
    return drawn, {"covariates": ["set"]}


def interaction(study, rng, share=0.5, n_samples=None, real=False):
    """Test the product of two 0/1 variables beside both. With ``real``, one of them has effects of its own."""
    rows = rng.permutation(study.n_obs)[:n_samples]
    u, z = (rng.permutation(len(rows)) < len(rows) * part for part in (share, 0.5))
    if real:
        z = (study.obs["er"] == "Negative" if "er" in study.obs else study.obs["age_group"] == 1).to_numpy()[rows]
    drawn = _with(study, u & z, rows)
    drawn.obs["u"], drawn.obs["z"] = u, z
    return drawn, {"covariates": ["u", "z"]}


SHUFFLES = {
    "balanced": cases,
    "20 cases": partial(cases, n_cases=20),
    "5 cases": partial(cases, n_cases=5),
    "log-normal": log_normal,
    "three levels": three_levels,
    "confounded": confounded,
    "4 vs 8": partial(subset, sizes=(8, 4)),
    "12 vs 12": partial(subset, sizes=(12, 12)),
    "5 vs 35": partial(subset, sizes=(35, 5)),
    "5% missing": missing,
    "matched 1:2": partial(matched_sets, size=3),
}
UNEQUAL = {f"{n} cases, 1.5 SD": partial(unequal_variance, n_cases=n) for n in (20, 75)}
SUBJECTS = {"between subjects": between_subjects, "within subjects": within_subjects}
ADJUSTED = {
    "interaction": interaction,
    "interaction, 60 samples": partial(interaction, n_samples=60),
    "interaction, 24 samples": partial(interaction, n_samples=24),
    "interaction with a real effect": partial(interaction, share=0.25, real=True),
    "74 pairs as a covariate": partial(sets_as_covariate, size=2, n_sets=74),
    "30 pairs as a covariate": partial(sets_as_covariate, size=2, n_sets=30),
    "12 pairs as a covariate": partial(sets_as_covariate, size=2, n_sets=12),
    "30 triples as a covariate": partial(sets_as_covariate, size=3, n_sets=30),
}
SMALL = {f"{a} vs {b}": partial(subset, sizes=(b, a)) for a, b in [(2, 2), (3, 3), (4, 4), (5, 5), (2, 4), (3, 5)]} | {
    f"{n} pairs": partial(few_sets, size=2, n_sets=n) for n in (3, 4, 6)
}
_OF_MANY = SHUFFLES | UNEQUAL | ADJUSTED | SMALL
NULLS = {"breast": _OF_MANY, "blood": _OF_MANY, "colon": SUBJECTS}
