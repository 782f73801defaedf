"""Slow, plain versions of the steps that many methods share, and the permuted z that those start from.

The checks come in layers. test_exact_engine.py checks the engine's z against the formulas. The tests of a method then
take those z, and work out the method's statistic and its p-values from them.
"""

from functools import cached_property

import numpy as np
from helpers import from_m_values, m_values
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from dmrkit._inference.calibrate import calibrated_engine
from dmrkit._inference.scores import Scores
from dmrkit._kernels.basis import Model

BIN = 0.005


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def hat(design):
    return design @ np.linalg.pinv(design, rtol=1e-10)


def residuals(values, design):
    """Return those of rows of values, each fitted on its own samples, and zero where a value is missing."""
    out = values - values @ hat(design)
    for j in np.flatnonzero(np.isnan(values).any(axis=1)):
        seen = ~np.isnan(values[j])
        out[j] = 0
        out[j, seen] = values[j, seen] - hat(design[seen]) @ values[j, seen]
    return out


def runs_of(joined):
    """Return the slices of neighbours, given whether each is joined to the next."""
    return [slice(run[0], run[-1] + 1) for run in np.split(np.arange(len(joined) + 1), np.flatnonzero(~joined) + 1)]


def limma_prior(variance, df):
    """Return the degrees of freedom and the variance of the prior, by the moments of the log variances."""
    logs = np.log(variance) - special.digamma(df / 2) + np.log(df / 2)
    excess = logs.var(ddof=1) - np.mean(special.polygamma(1, df / 2))
    if excess <= 0:
        return np.inf, variance.mean()
    d0 = optimize.brentq(lambda d: special.polygamma(1, d / 2) - excess, 0.01, 1e9)
    return d0, np.exp(logs.mean() + special.digamma(d0 / 2) - np.log(d0 / 2))


def cube_root_z(values, mean, df):
    """Return Wilson and Hilferty's deviate of a scaled chi-squared."""
    return (np.cbrt(values / mean) - 1 + 2 / (9 * df)) / np.sqrt(2 / (9 * df))


def peaks(statistics, linked, reach=1, least=-np.inf):
    """Return for each column the statistics that no linked row within ``reach`` exceeds."""
    is_peak = statistics >= least
    for run in runs_of(linked):
        for j in range(run.start, run.stop):
            near = statistics[max(j - reach, run.start) : min(j + reach + 1, run.stop)]
            is_peak[j] &= statistics[j] >= near.max(axis=0) - 1e-8
    return [column[chosen] for column, chosen in zip(statistics.T, is_peak.T, strict=True)]


def error_rates(
    observed, runs, n_places=None, *, repeats=1, exhausted=0.0, n_terms=1, tail="nominal", shares=None, counts=None
):
    """Return p, fwer and fdr, given each permutation's statistics, as in section 6 of docs/formulas.md.

    ``shares`` are each draw's share of true nulls, and ``counts`` how much each of a run's statistics counts.
    """
    n_runs = len(runs)
    shares = np.ones(1 + n_runs) if shares is None else shares
    permuted = np.floor((np.concatenate(runs).clip(-5) + 5) / BIN) * BIN - 5
    edges, bins = np.unique(permuted, return_inverse=True)
    reaching = np.bincount(bins, None if counts is None else np.tile(counts, n_runs))[::-1].cumsum()[::-1]
    chances = max(n_runs * (n_places or len(observed)), len(permuted))
    # A bin counts whole, up to its upper edge.
    edges += BIN
    count = np.exp(np.interp(observed, edges, np.log(reaching), right=-np.inf))

    def normal(z):
        return stats.chi2.sf(np.maximum(z, 0) ** 2, n_terms)

    few = max(10, 0.2 * n_runs)
    start, wide = (np.flatnonzero(reaching >= min(n, len(permuted) / 10))[-1] for n in (few, 10 * few))
    theta = min(np.sqrt(stats.chi2.isf(min(reaching[wide] / chances, 0.5), n_terms)) / (0.985 * edges[wide]), 1)
    at_start = (reaching[start] + repeats) / (chances + repeats)
    bounds = [
        at_start * normal(theta * observed) / normal(theta * edges[start]),
        (count - min(0.003 * n_runs, 10 / 3)) / chances,
    ]
    if tail == "nominal":
        bounds.append(normal(observed))
    beyond = (observed > edges[start]) & (tail != "none")
    share = np.where(beyond, np.max(bounds, axis=0).clip(max=at_start), (count + repeats) / (chances + repeats))
    p = (share * (chances + repeats) / (len(permuted) + repeats)).clip(max=1)

    best = np.array([run.max(initial=-np.inf) for run in runs])
    best = np.sign(best) * np.sqrt(best**2 - 2 * np.log(shares[1:]))
    raised = np.sign(observed) * np.sqrt(observed**2 - 2 * np.log(shares[0]))
    n_reaching = np.sum(best >= raised[:, None] - 1e-5 * np.abs(raised[:, None]), axis=1)
    fwer = (n_reaching + repeats) / (n_runs + repeats)
    fall = np.minimum(normal(theta * raised) / normal(theta * best.max()), share * chances / n_runs / fwer)
    fwer = np.where(beyond & (n_reaching == 0), fwer * fall.clip(exhausted, 1), fwer)

    n_tests = chances / n_runs * (shares[0] + 3 * exhausted * repeats / n_runs)
    by_rank = share * n_tests / stats.rankdata(share, "max")
    fdr = np.array([by_rank[share >= own].min() for own in share]).clip(p, 1)
    return np.c_[p, fwer, fdr]


def null_shares(z, weights=1.0, n_terms=1):
    """Return Storey's share of true nulls in each draw, from tests x draws of z."""
    n_small = np.sum((stats.chi2.sf(z**2, n_terms) > 0.5) * np.c_[weights], axis=0)
    return np.minimum((n_small + 1) / max(n_small[1:].mean(), 1), 1)


def hypothesis_weights(m, n_orders=np.inf):
    """Return those of probes x samples of M-values."""
    sds = np.nanstd(1 / (1 + 2.0**-m), axis=1)
    return 1 + 0.75 * max(1 - 6 / n_orders, 0) * (sds / sds.mean() - 1)


def single_rates(z, weights=None, n_terms=1, **options):
    """Return :func:`error_rates` of tests x draws of z, with the share of true nulls and any hypothesis weights."""

    def rates(weights):
        weighted = np.sqrt((z**2 + 2 * np.log(np.c_[weights])).clip(0))
        shares = null_shares(z, weights, n_terms)
        return error_rates(weighted[:, 0], list(weighted[:, 1:].T), n_terms=n_terms, shares=shares, **options)

    own = rates(1.0)
    if weights is not None:
        own[:, 1:] = np.maximum(rates(weights)[:, 1:], own[:, :1])
    return own


def directions(terms):
    """Return orthonormal terms x samples as Helmert's contrasts, from the sample with the most leverage on."""
    projection, found = terms.T @ terms, []
    for _ in terms:
        direction = unit(projection[projection.diagonal().round(9).argmax()])
        projection = projection - np.outer(direction, direction)
        found.append(direction * np.copysign(1, direction @ terms[-1]))
    return np.array(found)


def assert_rates(table, expected, rtol=1e-4):
    assert len(table) == len(expected) > 2
    assert_allclose(table[["pvalue", "fwer", "fdr"]], expected, rtol=rtol)


def assert_margins(table, margins, rtol=1e-5):
    """Check half the widths of the intervals. One that is at odds with its p-value has to come from that instead."""
    size = table["estimate"].abs()
    at_odds = (margins < size) != (table["pvalue"] < 0.05)
    expected = np.where(at_odds, size * stats.norm.isf(0.025) / stats.norm.isf(table["pvalue"] / 2), margins)
    assert_allclose(table["ci_high"] - table["estimate"], expected, rtol=rtol)
    assert_allclose(table["estimate"] - table["ci_low"], expected, rtol=rtol)


def agreeing_errors(estimate, error, z):
    """Return the errors that give this z, unless both are near zero. None is less than halved."""
    return error * np.sqrt(((estimate / error) ** 2 + 0.25) / (z**2 + 0.25)).clip(0.5)


def standardised(sums, repeats=1):
    """Return tests x draws of z, from a chi-squared with the moments of the other permutations. Draw 0 is observed."""
    n_runs = sums.shape[1] - 1
    overall = (sums[:, 1:].sum(axis=1) + repeats * sums[:, 0]) / (n_runs + repeats)
    z = np.empty(sums.shape)
    for b in range(n_runs + 1):
        # A draw is left out with its repeats, and the mean of all stands in for it.
        weights = np.ones(n_runs + 1)
        weights[b] -= repeats
        weights[0] = 0
        others = np.average(sums, axis=1, weights=weights)
        mean = (weights.sum() * others + repeats * overall) / (weights.sum() + repeats)
        variance = (sums - others[:, None]) ** 2 @ weights / (weights.sum() - repeats)
        variance = (1 - repeats / n_runs) * variance + repeats / n_runs * 2 * mean**2
        z[:, b] = cube_root_z(sums[:, b], mean, np.maximum(2 * mean**2 / variance, 1))
    return z


def model_of(tested, covariates=(), subjects=(), correlation=0.0):
    """Return the engine's form of a design, given rows of terms and where each subject's samples start and end."""
    tested = np.atleast_2d(tested).astype(float)
    n = tested.shape[1]
    nuisance = unit(np.array([np.ones(n), *(column - column.mean() for column in covariates)]))
    columns = np.vstack([nuisance, tested - tested.mean(axis=1, keepdims=True)])
    return Model(columns, len(tested), np.ones(n), np.array(subjects, np.int64), correlation)


class Permuted:
    """The probes x draws of z that the engine gives some values. Draw 0 is the observed design."""

    def __init__(self, model, values, n_perms):
        self.engine, self.sd_ratio = calibrated_engine(model, values, n_perms, 0)
        self.scores = Scores.of(self.engine, values)
        self.z = np.hstack([draws.z for draws in self.scores.draws()])


class Genome:
    """A small study with clusters of these sizes, whose probes are correlated more in some than in others."""

    n_samples = 48
    n_perms = 59
    covariates = ("age",)

    def __init__(self, sizes, changes, seed=1):
        rng = np.random.default_rng(seed)
        cluster = np.repeat(np.arange(len(sizes)), sizes)
        self.x = (np.arange(self.n_samples) % 3 == 0).astype(float)
        self.age = rng.normal(size=self.n_samples)
        self.positions = np.cumsum(10 * rng.integers(2, 19, len(cluster))) + 5000 * cluster + 1000
        shared = rng.normal(size=(len(sizes), self.n_samples)) * rng.choice([0, 0.6, 1.5], (len(sizes), 1))
        noise = unit(rng.normal(size=(len(cluster), self.n_samples)) + shared[cluster]) * np.sqrt(self.n_samples)
        effects = np.zeros(len(cluster))
        for first, change in changes.items():
            effects[first : first + len(change)] = change
        m = (noise + np.outer(effects, self.x) + 0.3 * self.age) * rng.lognormal(-1.3, 0.3, (len(cluster), 1))
        self.study = from_m_values(m.T, x=self.x, age=self.age)
        self.study.var["Start"] = self.positions
        self.study.var["End"] = self.positions + 1
        self.study.var["cluster"] = cluster.astype(str)
        self.m = np.ascontiguousarray(m_values(self.study).T)
        self.model = model_of(self.x, [self.age])

    @cached_property
    def permuted(self):
        """The z that the tools start from."""
        return Permuted(self.model, self.m, self.n_perms)

    def run(self, tool, **options):
        """Return a tool's regions, and the slice of probes of each."""
        options = {"covariates": list(self.covariates), "n_perms": self.n_perms, "key_added": "key"} | options
        done = tool(self.study, "x", copy=True, **options)
        table = done.uns["key"]["regions"].sort_values("Start")
        ends = np.searchsorted(self.positions, table[["Start", "End"]])
        return table, [slice(first, last) for first, last in ends]
