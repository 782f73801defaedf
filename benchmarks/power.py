"""What calibration costs in hits, and how its rule compares with the alternatives."""

import argparse
import logging

import numpy as np
import pandas as pd
from nulls import cases, unequal_variance
from scipy import special, stats
from studies import load

import dmrkit as dk

SHIFTS = {20: 1.2, 8: 2.0}


def hits(study, key, variable, **arguments):
    getattr(dk.tl, key)(study, variable, correction="bonferroni", **arguments)
    return len(dk.get.regions(study, key, alpha=0.05))


def real_effects():
    breast, tissue = dk.datasets.breast(), dk.datasets.tissue()
    print("| Tool | ER hits | Without calibration | Kept | Tissue hits, 4 vs 8 |")
    for key in ("gbdmr", "dmrff", "ewas"):
        found = hits(breast, key, "er", covariates=["age"])
        if key == "gbdmr":
            t = breast.uns[key]["regions"]["statistic"].dropna().abs()
            plain = (2 * stats.t.sf(t, breast.n_obs - 3) * len(t) < 0.05).sum()
        else:
            plain = hits(breast, key, "er", covariates=["age"], inference="published")
        print(f"| {key} | {found} | {plain} | {found / plain:.0%} | {hits(tissue, key, 'tissue')} |")


def raw_permutation_tail(g, n_cases):
    """Return the two-sided tail of the cases' sum of each row of ``g``, by Skovgaard's double saddlepoint."""
    n, observed, total = g.shape[1], np.abs(g[:, :n_cases].sum(axis=1)), 0
    prior = special.logit(n_cases / n)
    for signed in (g, -g):
        reachable = np.sort(signed)[:, -n_cases:].sum(axis=1) > observed * (1 + 1e-6)
        s, t = np.zeros((2, len(g), 1))
        for _ in range(60):
            p = special.expit(prior + s + t * signed)
            a, b, c = ((p * (1 - p) * signed**power).sum(axis=1, keepdims=True) for power in range(3))
            u, v = n_cases - p.sum(axis=1, keepdims=True), observed[:, None] - (p * signed).sum(axis=1, keepdims=True)
            determinant = np.maximum(a * c - b * b, 1e-300)
            ds, dt = (c * u - b * v) / determinant, (a * v - b * u) / determinant
            damping = reachable[:, None] / np.maximum(np.abs(ds + dt * signed).max(axis=1, keepdims=True) / 4, 1)
            s, t = s + damping * ds, t + damping * dt
        k = (np.logaddexp(0, prior + s + t * signed) - np.logaddexp(0, prior)).sum(axis=1)
        with np.errstate(all="ignore"):
            w = np.sqrt(2 * (s[:, 0] * n_cases + t[:, 0] * observed - k))
            z = w + np.log(t[:, 0] * np.sqrt(determinant[:, 0] / (n_cases * (1 - n_cases / n))) / w) / w
        total = total + np.where(reachable, stats.norm.sf(z), 0)
    return total


def rules(study):
    """Return which probes each rule finds at Bonferroni's level. Only the default moderates its variances."""
    case, level = (study.obs["x"] == "b").to_numpy(), 0.05 / study.n_vars
    m = special.logit(study.X.clip(0.001, 0.999))
    pooled, welch = (stats.ttest_ind(m[case], m[~case], equal_var=equal).pvalue < level for equal in (True, False))
    three = pooled & welch
    three[three] = raw_permutation_tail(stats.zscore(np.vstack([m[case], m[~case]])[:, three]).T, case.sum()) < level
    dk.tl.ewas(study, "x")
    default = study.varm["ewas"]["pvalue"].to_numpy() < level
    return pd.DataFrame({"t alone": pooled, "three tails": three, "studentised (default)": default})


def compare_rules(n_runs):
    rng, rows = np.random.default_rng(0), {}
    for name in ("breast", "blood"):
        source = load(name)
        for n_cases, shift in SHIFTS.items():
            found = []
            for _ in range(5):
                study, _ = cases(source, rng, n_cases)
                m = special.logit(study.X.clip(0.001, 0.999))
                m += np.outer(study.obs["x"] == "b", shift * m.std(axis=0) * rng.choice([-1, 1], study.n_vars))
                study.X = special.expit(m)
                found.append(rules(study).mean())
            rows[f"{name}: power, {n_cases} cases shifted by {shift} SD"] = pd.DataFrame(found).mean()
        for n_cases in (20, 75):
            alarms = [rules(unequal_variance(source, rng, n_cases)[0]).any() for _ in range(n_runs)]
            rows[f"{name}: false alarms, {n_cases} cases with 1.5 times the SD"] = pd.DataFrame(alarms).mean()
    print((100 * pd.DataFrame(rows).T).round().astype(int).to_string())


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--runs", type=int, default=300)
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    real_effects()
    compare_rules(options.runs)


if __name__ == "__main__":
    main()
