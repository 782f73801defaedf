"""Random effects and heterogeneity with few cohorts: false alarms, power, and the coverage of intervals."""

import argparse
import logging
from itertools import product

import numpy as np
import pandas as pd
from cohorts import source
from scipy import stats

import dmrkit as dk
from dmrkit._inference.heterogeneity import Sampled
from dmrkit._inference.pooling import Pooled, fixed_effects
from dmrkit._inference.random_effects import RandomEffects, SpreadPrior

COHORTS, SIZES, I2 = (2, 3, 5, 10), ("equal", "unequal"), (0, 0.1, 0.5, 0.9)
N_SAMPLES, SMALL = 290, 14


def sizes_of(k, sizes):
    """Return the cohorts' numbers of samples: all alike, or one large cohort beside small ones."""
    return np.full(k, N_SAMPLES // k) if sizes == "equal" else np.r_[N_SAMPLES - SMALL * (k - 1), [SMALL] * (k - 1)]


def m_values(study):
    betas = np.clip(np.asarray(study.X, float), 0.001, 0.999)
    return np.log2(betas / (1 - betas))


def some_probes(name, n_probes, rng):
    study = source(name)
    study = study[:, study.X.std(axis=0) > 0]
    first = rng.integers(study.n_vars - n_probes + 1)
    return study[:, first : first + n_probes].copy()


def combined(cohorts, variable, effect):
    tables = {f"c{c}": dk.tl.cohort_summary(one, variable, effect=effect, n_jobs=1) for c, one in enumerate(cohorts)}
    return dk.tl.meta(tables, rescale=dict.fromkeys(tables, 1))


def null_cohorts(name, sizes, n_probes, rng):
    """Return cohorts without any effect, their errors that give their p-values, and a source of standard noise.

    For a real study, that noise is correlated between the probes as their values are.
    """
    if name == "normal":
        errors = np.tile(sizes**-0.5, (n_probes, 1))
        sampled = Sampled(rng.normal(0, errors), errors, np.full(errors.shape, np.inf))
        return sampled, errors, lambda: rng.normal(size=errors.shape)
    study = some_probes(name, n_probes, rng)
    cohorts = [study[rows].copy() for rows in np.split(rng.permutation(study.n_obs), sizes.cumsum())[:-1]]
    for cohort in cohorts:
        cohort.obs["x"] = np.arange(cohort.n_obs) % 2
    meta = combined(cohorts, "x", "m")
    complete = meta.varm["meta"]["n_cohorts"] == len(sizes)
    kinds = ("estimates", "sampling_errors", "sampling_df", "errors")
    *sampled, errors = (meta.varm[f"cohort_{kind}"][complete].to_numpy() for kind in kinds)
    scores = stats.zscore(m_values(study[:, meta.var_names[complete]])).T / np.sqrt(study.n_obs)
    return Sampled(*sampled), errors, lambda: scores @ rng.normal(size=(study.n_obs, len(sizes)))


def each_test(cohorts, errors, effects):
    """Add true effects to the cohorts' estimates, and return the results of each test, with its hits at 5% FDR."""
    cohorts = cohorts._replace(estimates=cohorts.estimates + effects)
    fixed = fixed_effects(cohorts.estimates, errors, None, 1.0)
    prior = SpreadPrior.fit(cohorts)
    for test in ("moderated", "adhoc", "z"):
        result = RandomEffects("REML", test, prior).combine(cohorts, fixed)
        yield test, result, stats.false_discovery_control(np.exp(result.log_p).clip(max=1)) < 0.05


def one_run(name, sizes, n_probes, rng):
    cohorts, errors, noise = null_cohorts(name, sizes, n_probes, rng)
    # Each probe's variance in each cohort, without the chance that is in a small cohort's own.
    variances = (cohorts.errors**2 @ sizes**2 / sizes.sum())[:, None] / sizes
    weights = 1 / variances
    typical = (len(sizes) - 1) / (weights.sum(axis=1) - (weights**2).sum(axis=1) / weights.sum(axis=1))
    rank = rng.permutation(len(errors))
    for i2 in I2:
        tau = np.sqrt(typical * i2 / (1 - i2))[:, None]
        nulls = {
            "all probes": tau * noise(),
            "1% of probes": tau * noise() * (rank < len(rank) // 100)[:, None],
            "one confounder": tau * noise()[:, :1] * rng.normal(size=len(sizes)),
        }
        for kind, effects in nulls.items():
            for test, _, hits in each_test(cohorts, errors, effects):
                yield i2, test, f"false alarms: {kind}", hits.any()

        # Effects of 6 and of 12 standard errors, at 20 probes each. Only those differ between the cohorts.
        z = np.select([rank < 20, rank < 40], [6, 12])
        mean = z / np.sqrt(np.sum(1 / (variances + tau**2), axis=1))
        for test, result, hits in each_test(cohorts, errors, mean[:, None] + tau * noise() * (z > 0)[:, None]):
            yield i2, test, "power at 6", hits[z == 6].mean()
            yield i2, test, "power at 12", hits[z == 12].mean()
            yield i2, test, "coverage", (np.abs(result.estimate - mean) < result.margin)[z > 0].mean()


def tests(options):
    """Percent of null runs with a hit at 5% FDR, of real effects found, and of their intervals that hold them."""
    rows = []
    for name, sizes, k in product(options.studies, SIZES, COHORTS):
        for run in range(options.runs):
            rng = np.random.default_rng([options.seed, k, run, *f"{name}{sizes}".encode()])
            rows += [(name, sizes, k, *row) for row in one_run(name, sizes_of(k, sizes), options.probes, rng)]
    table = pd.DataFrame(rows, columns=["study", "sizes", "cohorts", "i2", "test", "what", "value"])
    return 100 * table.astype({"value": float}).pivot_table(
        "value", ["what", "study", "sizes", "i2"], ["test", "cohorts"]
    )


def _heterogeneity_run(name, k, rng, n_probes):
    study = some_probes(name, n_probes, rng)
    side = pd.factorize(study.obs["side"])[0]
    m = m_values(study)
    t = stats.ttest_ind(m[side == 0], m[side == 1], equal_var=False).statistic
    # The cohorts are dealt out of one study, so its real effects are the same in all of them.
    order = np.lexsort([rng.random(len(side)), side])
    meta = combined([study[order[c::k]].copy() for c in range(k)], "side", "beta")[:, study.var_names]
    p = meta.varm["meta"]["pvalue_heterogeneity"]
    row = {"no effect": (p[np.abs(t) < 2] < 0.05).mean(), "strong hits": (p[np.abs(t) > 5] < 0.05).mean()}

    # A fifth of the probes get 3 SDs, in every cohort or but for the first, which gets 1.5 SDs more.
    changed = np.arange(n_probes) % 5 == 0
    step = changed * m.std(axis=0) * np.where(m.mean(axis=0) > 0, -1, 1)
    study.obs["x"] = np.argsort(order) // k % 2
    for kind, surplus in (("planted alike", 0), ("planted unlike", 1.5)):
        shift = study.obs["x"].to_numpy() * (3 + surplus * (np.argsort(order) % k == 0))
        shifted = study.copy()
        shifted.X = m + np.outer(shift, step)
        shifted.uns["dmrkit"]["scale"] = "m"
        meta = combined([shifted[order[c::k]].copy() for c in range(k)], "x", "m")[:, study.var_names]
        row[kind] = (meta.varm["meta"]["pvalue_heterogeneity"][changed] < 0.05).mean()
        scaled = Pooled.of(*(meta.varm[f"cohort_{own}"][changed].to_numpy() for own in ("estimates", "errors")))
        row[f"{kind}, from se"] = np.mean(stats.chi2.sf(scaled.q, scaled.df) < 0.05)
    return row


def heterogeneity(options):
    """Percent of probes with a pvalue_heterogeneity below 0.05, and with that which the column se would give."""
    rows = {}
    for name, k, run in product(sorted({*options.studies} - {"normal"}), COHORTS, range(options.runs)):
        rng = np.random.default_rng([options.seed, k, run, *name.encode()])
        rows[name, k, run] = _heterogeneity_run(name, k, rng, options.probes)
    return 100 * pd.DataFrame(rows).T.groupby(level=[0, 1]).mean()


def main():
    parts = {part.__name__: part for part in (tests, heterogeneity)}
    studies = ["normal", "breast", "blood"]
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("parts", nargs="*", default=list(parts), help=f"of {', '.join(parts)}")
    arguments.add_argument("--studies", nargs="+", choices=studies, default=studies)
    arguments.add_argument("--runs", type=int, default=20)
    arguments.add_argument("--probes", type=int, default=1000)
    arguments.add_argument("--seed", type=int, default=0)
    options = arguments.parse_args()
    logging.getLogger("dmrkit").setLevel(logging.ERROR)
    for name in options.parts:
        print(f"{parts[name].__doc__}\n{parts[name](options).round(1).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
