"""False alarms of contrasts on real values, where the levels differ in every way but the one that is tested."""

import argparse
import logging
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import special
from studies import load

import dmrkit as dk

N_PROBES = 1000
HALVES = {"contrast": {"a": -1, "b": 0.5, "c": 0.5}}
REST = {"group": "a", "reference": "rest"}


class Case(NamedTuple):
    """A design in which the contrast is 0."""

    study: str
    sizes: tuple[int, ...]
    question: dict
    shifts: tuple[float, ...]
    """Of each level, at half of the probes, in SDs. Their contrast is 0."""
    noise: tuple[float, ...] | None = None
    subjects: bool = False


CASES = {
    "b up, c down": Case("breast", (10, 10, 10), HALVES, (0, 2, -2)),
    "c has three samples": Case("breast", (20, 20, 3), HALVES, (0, 2, -2)),
    "b is twice as noisy": Case("blood", (20, 6, 10), HALVES, (0, 2, -2), (1, 2, 1)),
    "four each": Case("blood", (4, 4, 4), HALVES, (0, 2, -2)),
    "three each": Case("breast", (3, 3, 3), HALVES, (0, 2, -2)),
    "three each, rest": Case("blood", (3, 3, 3, 3), REST, (0, 2, -2, 0)),
    "rest with a noisy level of three": Case("breast", (6, 24, 9, 3), REST, (0, -1, 2, 2), (1, 1, 1, 2)),
    "noisy level against the rest": Case("blood", (6, 20, 10), REST, (0, -1, 2), (2, 1, 1)),
    "subjects have all three": Case("breast", (10, 10, 10), HALVES | {"subject": "person"}, (0, 2, -2), subjects=True),
    "counts": Case("rrbs", (10, 10, 10), HALVES, (0, 1, -1)),
    "counts, rest": Case("rrbs", (6, 16, 4), REST, (0, -0.4, 1.6)),
}


@cache
def source(name):
    study = dk.datasets.rrbs() if name == "rrbs" else load(name)
    return study[:, :N_PROBES].copy()


def shifted_betas(study, case, level, sign, rng):
    m = special.logit(study.X.astype(float).clip(0.02, 0.98))
    mean = m.mean(axis=0)
    sd = m.std(axis=0).clip(max=0.8)
    noise = (m - mean) * np.take(case.noise or np.ones(len(case.sizes)), level)[:, None]
    if case.subjects:
        noise += noise[rng.permutation(len(m))][np.arange(len(m)) % case.sizes[0]]
    shift = np.outer(np.take(case.shifts, level), sign * sd)
    return AnnData(special.expit(mean + noise + shift), var=study.var, uns=study.uns)


def shifted_counts(study, case, level, sign, rng):
    """Losing a share of the reads of one kind changes the log odds by a known amount."""
    shift = np.outer(np.take(case.shifts, level), sign)
    methylated = study.layers["methylated"].astype(int)
    unmethylated = rng.binomial(study.layers["coverage"] - methylated, np.exp(-shift.clip(0)))
    methylated = rng.binomial(methylated, np.exp(shift.clip(max=0)))
    layers = {"methylated": methylated, "coverage": methylated + unmethylated}
    with np.errstate(invalid="ignore"):
        return AnnData(methylated / layers["coverage"], var=study.var, uns=study.uns, layers=layers)


def draw(case, rng):
    whole = source(case.study)
    level = np.repeat(np.arange(len(case.sizes)), case.sizes)
    study = whole[rng.permutation(whole.n_obs)[: len(level)]].copy()
    # Runs of ten probes change together.
    sign = np.repeat(rng.choice([-1, 0, 0, 1], N_PROBES // 10), 10)
    study = (shifted_counts if case.study == "rrbs" else shifted_betas)(study, case, level, sign, rng)
    study.obs["x"] = np.take(list("abcd"), level)
    study.obs["person"] = [f"p{i % case.sizes[0]}" for i in range(len(level))]
    return study


def false_alarms(case, tool, n_runs, seed):
    """Return the number of runs with a hit at 5%, by the tool's default error rate."""
    n_alarms = 0
    for run in range(n_runs):
        study = draw(case, np.random.default_rng([seed, run]))
        getattr(dk.tl, tool)(study, "x", **case.question, n_perms=199, rng=run, n_jobs=1, key_added="run")
        n_alarms += (study.uns["run"].get("regions", study.varm["run"])["padj"] < 0.05).any()
    return n_alarms


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--tools", nargs="+", default=["ewas", "scan"])
    arguments.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    arguments.add_argument("--runs", type=int, default=100)
    arguments.add_argument("--seed", type=int, default=0)
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    print(f"Runs with a hit, of {options.runs}")
    for name in options.cases:
        counts = {tool: false_alarms(CASES[name], tool, options.runs, options.seed) for tool in options.tools}
        print(f"{name:35}", pd.Series(counts).to_dict(), flush=True)


if __name__ == "__main__":
    main()
