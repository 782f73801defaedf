"""Count the runs in which diff_variance reports a hit, on real methylation whose groups vary alike."""

import argparse
import logging
from functools import partial

import numpy as np
from nulls import SHUFFLES, SUBJECTS, cases
from scipy import special
from studies import load

import dmrkit as dk


def m_values(study):
    return special.logit(study.X.clip(0.001, 0.999)) / np.log(2)


def mean_shift(study, rng, n_cases=None):
    """Move the cases' M-values by one SD at every probe."""
    drawn, m = cases(study, rng, n_cases)[0], m_values(study)
    drawn.layers["m"] = m + np.outer(drawn.obs["x"] == "b", m.std(axis=0) * rng.choice([-1, 1], study.n_vars))
    return drawn, {"layer": "m", "scale": "m"}


def rare_allele(study, rng):
    """Count the copies of an allele of frequency 5%, which one sample is sure to have twice."""
    drawn = cases(study, rng)[0]
    drawn.obs["x"] = rng.permutation(np.r_[2.0, rng.binomial(2, 0.05, study.n_obs - 1)])
    return drawn, {}


def power(study, rng, inference):
    """Return the share found of one probe in twenty, whose M-values spread twice as far in 75 cases."""
    drawn, m = cases(study, rng, 75)[0], m_values(study)
    changed = rng.random(study.n_vars) < 0.05
    drawn.layers["m"] = m + np.outer(drawn.obs["x"] == "b", changed) * (m - np.median(m, axis=0))
    dk.tl.diff_variance(drawn, "x", layer="m", scale="m", inference=inference, n_jobs=1)
    found = drawn.varm["diff_variance"]["padj"] < 0.05
    return found[changed].mean(), found[~changed].sum() / max(found.sum(), 1)


DESIGNS = SHUFFLES | {
    "rare allele": rare_allele,
    "mean shift": mean_shift,
    "mean shift, 20 cases": partial(mean_shift, n_cases=20),
}
NULLS = {"breast": DESIGNS, "blood": DESIGNS, "colon": SUBJECTS}


def alarm(source, null, inference, seed):
    study, arguments = (DESIGNS | SUBJECTS)[null](source, np.random.default_rng([seed, *null.encode()]))
    dk.tl.diff_variance(study, "x", **arguments, inference=inference, rng=seed, n_jobs=1)
    return (study.varm["diff_variance"]["padj"] < 0.05).any()


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--shuffles", type=int, default=200)
    arguments.add_argument("--inference", choices=["calibrated", "published"], default="calibrated")
    arguments.add_argument("--studies", nargs="+", choices=list(NULLS), default=list(NULLS))
    arguments.add_argument("--nulls", nargs="+", help="only these designs, or 'power'")
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    print(f"Percent of {options.shuffles} runs, {options.inference}")
    for name in options.studies:
        study, wanted = load(name), options.nulls or [*NULLS[name], "power"]
        for null in filter(wanted.__contains__, NULLS[name]):
            rate = np.mean([alarm(study, null, options.inference, i) for i in range(options.shuffles)])
            print(f"| {name} | {null} | {100 * rate:.1f} |", flush=True)
        if "power" in wanted and NULLS[name] is DESIGNS:
            found, false = np.mean([power(study, np.random.default_rng(i), options.inference) for i in range(20)], 0)
            print(f"| {name} | power | {found:.0%} found, {false:.1%} of the hits false |", flush=True)


if __name__ == "__main__":
    main()
