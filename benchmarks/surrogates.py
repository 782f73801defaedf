"""Run ewas with surrogate variables estimated afresh in each run, on shuffled labels and with a hidden batch."""

import argparse
import logging

import numpy as np
from nulls import NULLS, subset
from scipy import stats
from studies import load
from variability import m_values

import dmrkit as dk

MODES = ["calibrated", "published"]
SHUFFLED = ["balanced", "20 cases", "log-normal", "12 vs 12", "between subjects", "within subjects"]


def adjusted(study, mode, covariates=(), n_perms=None, **arguments):
    """Return the default ewas, with surrogate variables unless ``mode`` is None."""
    if mode:
        dk.pp.sva(study, "x", covariates=covariates, **arguments, inference=mode, n_jobs=1)
    dk.tl.ewas(study, "x", covariates=[*covariates, *["sva"] * bool(mode)], **arguments, n_perms=n_perms, n_jobs=1)
    return study.varm["ewas"]


def alarms(source, draw, rng):
    """Small studies are permuted in any case; 99 times is enough for a false discovery rate."""
    study, arguments = draw(source, rng)
    n_perms = 99 if study.n_obs < 40 else None
    return [(adjusted(study, mode, n_perms=n_perms, **arguments)["padj"] < 0.05).any() for mode in MODES]


def hidden_batch(source, size, rng):
    """Put 75% of the cases and 25% of the controls in a batch that moves half of the probes by about one SD.

    One probe in twenty has a real effect. Return lambda among the others, the share of false hits, and the power.
    """
    study = subset(source, rng, (size, size))[0]
    m, case, n = m_values(study), (study.obs["x"] == "b").to_numpy(), study.n_vars
    batch, real = rng.random(2 * size) < np.where(case, 0.75, 0.25), rng.random(n) < 0.05
    shifts = np.outer(batch, rng.normal(size=n) * (rng.random(n) < 0.5))
    shifts += np.outer(case, real * rng.choice([-1, 1], n) * 9 / np.sqrt(2 * size))
    study.layers["m"] = m + shifts * m.std(axis=0)
    for mode in [None, *MODES]:
        tests = adjusted(study, mode, layer="m", scale="m")
        hits, inflation = (
            tests["padj"] < 0.05,
            stats.chi2.isf(tests["pvalue"][~real].median(), 1) / stats.chi2.median(1),
        )
        yield inflation, hits[~real].sum() / max(hits.sum(), 1), hits[real].mean()


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--shuffles", type=int, default=200)
    arguments.add_argument("--batches", type=int, default=20)
    arguments.add_argument("--studies", nargs="+", choices=list(NULLS), default=list(NULLS))
    arguments.add_argument("--nulls", nargs="*", default=SHUFFLED)
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    for name in options.studies:
        source = load(name)
        for number, (null, draw) in enumerate(NULLS[name].items()):
            if null in options.nulls:
                runs = [alarms(source, draw, np.random.default_rng([number, i])) for i in range(options.shuffles)]
                rates = ", ".join(f"{mode} {rate:.1%}" for mode, rate in zip(MODES, np.mean(runs, 0), strict=True))
                print(f"{name}, {null}, runs with a hit: {rates}", flush=True)
        for size in (20, 50, 140) if options.batches and source.n_obs >= 280 else ():
            runs = [list(hidden_batch(source, size, np.random.default_rng([size, i]))) for i in range(options.batches)]
            for mode, (inflation, false, power) in zip(["none", *MODES], np.mean(runs, 0), strict=True):
                print(f"{name}, {size} vs {size}, {mode}: lambda {inflation:.2f}, {false:.1%} false, {power:.0%} found")


if __name__ == "__main__":
    main()
