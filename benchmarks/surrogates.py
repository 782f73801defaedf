"""Run ewas with surrogate variables on real biology, planted batches, sex-like effects and shuffled labels."""

import argparse
import logging
from itertools import product

import numpy as np
import pandas as pd
from nulls import NULLS, subset
from scipy import stats
from studies import load
from variability import m_values

import dmrkit as dk

MODES = {"default": {}, "keep": {"tied": "keep"}, "published": {"inference": "published"}}
SHUFFLED = ["balanced", "20 cases", "log-normal", "12 vs 12", "between subjects", "within subjects"]
REAL = {
    "breast": [("er", {"covariates": ["age"]}), ("pgr", {}), ("her2", {}), ("age", {})],
    "blood": [("sex", {}), ("age_group", {"covariates": ["sex"]})],
    "colon": [("sample_type", {}), ("sample_type", {"subject": "patient"})],
    "tissue": [("tissue", {})],
}
CHOICES = {"none": None, "remove": {"tied": "remove"}} | MODES
ON_M = {"layer": "m", "scale": "m"}


def adjusted(study, options, variable="x", covariates=(), n_perms=None, **arguments):
    """Return the default ewas, with surrogate variables unless ``options`` is None; or None if sva stops."""
    if options is not None:
        try:
            dk.pp.sva(study, variable, covariates=covariates, **arguments, **options, n_jobs=1)
        except ValueError as error:
            if "cannot tell" not in str(error):
                raise
            return None
        covariates = [*covariates, "sva"]
    dk.tl.ewas(study, variable, covariates=covariates, **arguments, n_perms=n_perms, n_jobs=1)
    return study.varm["ewas"]


def alarms(source, draw, modes, rng):
    """Small studies are permuted in any case; 99 times is enough for a false discovery rate. NaN is a stop."""
    study, arguments = draw(source, rng)
    runs = (adjusted(study, MODES[mode], n_perms=99 if study.n_obs < 40 else None, **arguments) for mode in modes)
    return [np.nan if tests is None else (tests["padj"] < 0.05).any() for tests in runs]


def score(tests, real):
    """Return whether sva stopped, lambda among the probes without an effect, and the percent false and found."""
    if tests is None:
        return {"stopped": 100}
    hits, inflation = tests["padj"] < 0.05, stats.chi2.isf(tests["pvalue"][~real].median(), 1) / stats.chi2.median(1)
    false, found = hits[~real].sum() / max(hits.sum(), 1), hits[real].mean()
    return {"stopped": 0, "lambda": inflation, "false": 100 * false, "found": 100 * found}


def hidden_batch(source, size, share, strength, kind, modes, rng):
    """Put ``share`` of the cases, and the rest of the controls, in a batch that moves half of the probes.

    One probe in twenty has a real effect. A "graded" batch is continuous, and as closely tied to the cases.
    """
    study = subset(source, rng, (size, size))[0]
    m, case, n = m_values(study), (study.obs["x"] == "b").to_numpy(), study.n_vars
    batch, real = rng.random(2 * size) < np.where(case, share, 1 - share), rng.random(n) < 0.05
    if kind == "graded":
        batch = (2 * share - 1) * case + np.sqrt(share * (1 - share)) * rng.normal(size=2 * size)
    shifts = strength * np.outer(batch, rng.normal(size=n) * (rng.random(n) < 0.5))
    shifts += np.outer(case, real * rng.choice([-1, 1], n) * 9 / np.sqrt(2 * size))
    study.layers["m"], study.obs["batch"] = m + shifts * m.std(axis=0), batch
    controls = study.var_names[rng.choice(np.flatnonzero(~real), 200, replace=False)]
    told = {"batch": {"batch": "batch"}, "controls": {"controls": controls}}
    return {mode: score(adjusted(study, (CHOICES | told)[mode], **ON_M), real) for mode in modes}


def sex_like(source, spread, n_swapped, modes, rng):
    """Move 3% of the probes by about five SD in one group, each sample by ``spread`` more or less; swap some labels."""
    study = subset(source, rng, (140, 140))[0]
    m, case, real = m_values(study), (study.obs["x"] == "b").to_numpy(), rng.random(study.n_vars) < 0.03
    dose = (case ^ (np.arange(280) < n_swapped)) * rng.normal(1, spread, 280)
    study.layers["m"] = m + np.outer(dose, real * rng.normal(5, 2, study.n_vars)) * m.std(axis=0)
    return {mode: score(adjusted(study, CHOICES[mode], **ON_M), real) for mode in modes}


def show(title, runs):
    """Print each mode's means; all but the percent of stops are over the runs that went on."""
    table = pd.concat([pd.DataFrame(run).T for run in runs]).groupby(level=0, sort=False).mean()
    print(title, table.round(2).to_string(), sep="\n", flush=True)


def real_biology(name, source):
    for variable, arguments in REAL[name]:
        study = source[source.obs[variable].isin(["Positive", "Negative"])] if variable in ("pgr", "her2") else source
        runs = {mode: adjusted(study.copy(), options, variable, **arguments) for mode, options in CHOICES.items()}
        hits = {mode: "stops" if tests is None else int((tests["padj"] < 0.05).sum()) for mode, tests in runs.items()}
        print(f"{name}, {variable}, {arguments}, hits: {hits}", flush=True)


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("parts", nargs="+", choices=["real", "batch", "sex", "null"])
    arguments.add_argument("--runs", type=int, default=10)
    arguments.add_argument("--studies", nargs="+", choices=list(REAL), default=list(REAL))
    arguments.add_argument("--modes", nargs="+", choices=[*CHOICES, "batch", "controls"])
    arguments.add_argument("--nulls", nargs="+", default=SHUFFLED)
    arguments.add_argument("--sizes", nargs="+", type=int, default=[20, 50, 140])
    arguments.add_argument("--shares", nargs="+", type=float, default=[0.75])
    arguments.add_argument("--strengths", nargs="+", type=float, default=[1.0], help="in SDs of a probe")
    arguments.add_argument("--kinds", nargs="+", choices=["sharp", "graded"], default=["sharp"])
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)

    def seeds(number):
        return (np.random.default_rng([number, i]) for i in range(options.runs))

    for name in options.studies:
        source = load(name)
        if "real" in options.parts:
            real_biology(name, source)
        for number, (null, draw) in enumerate(NULLS.get(name, {}).items()):
            if "null" in options.parts and null in options.nulls:
                modes = [mode for mode in options.modes or MODES if mode in MODES]
                runs = pd.DataFrame([alarms(source, draw, modes, rng) for rng in seeds(number)], None, modes, float)
                rates = ", ".join(f"{mode} {rate:.1%}" for mode, rate in runs.mean().items())
                print(f"{name}, {null}: {runs.isna().any(axis=1).sum()} stops; runs with a hit: {rates}", flush=True)
        if source.n_obs < 280:
            continue
        cells = product(options.sizes, options.shares, options.statistics, options.kinds)
        for cell in cells if "batch" in options.parts else ():
            modes = options.modes or ["none", "published", "default"]
            show(f"{name}, {cell}", [hidden_batch(source, *cell, modes, rng) for rng in seeds(cell[0])])
        for cell in [(0, 0), (0.3, 0), (0, 5)] if "sex" in options.parts else ():
            runs = [sex_like(source, *cell, ["none", "default", "keep", "remove"], rng) for rng in seeds(0)]
            show(f"{name}, sex-like with spread and swaps {cell}", runs)


if __name__ == "__main__":
    main()
