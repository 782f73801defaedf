"""Studies of counts with known regions: simulated ones, and real reads that are thinned and changed."""

from functools import cache

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import signal, special

import dmrkit as dk


@cache
def _real():
    study = dk.datasets.rrbs()
    depth = study.layers["coverage"].astype(int)
    return np.rint(np.nan_to_num(study.X) * depth).astype(int), depth, study.var[["Chromosome", "Start", "End"]]


@cache
def landscape():
    """Return the sites of chromosome 21, and their levels in one cell line."""
    study = dk.datasets.cell_lines()
    depth = study.layers["coverage"][:2].astype(float)
    methylated, depth = (np.nan_to_num(study.X[:2]) * depth).sum(axis=0), depth.sum(axis=0)
    around = (np.convolve(methylated, np.ones(9), "same") + 0.5) / (np.convolve(depth, np.ones(9), "same") + 1)
    return study.var[["Chromosome", "Start", "End"]], ((methylated + 10 * around) / (depth + 10)).clip(0.02, 0.98)


def simulated(n_samples, depth, rng, n_sites=30_000):
    """Return methylated reads, depth and sites. Samples differ in single CpGs and over stretches of about ten."""
    var, level = landscape()
    first = rng.integers(len(var) - min(n_sites, len(var)) + 1)
    sites = first + np.arange(n_sites) % len(var)
    var = var.iloc[sites].assign(Chromosome=pd.Categorical([f"chr{1 + i // len(var)}" for i in range(n_sites)]))
    stretches = signal.lfilter([0.19**0.5], [1, -0.9], rng.normal(size=(n_samples, n_sites)))
    noise = (0.3 * stretches + 0.3 * rng.normal(size=stretches.shape)) * rng.lognormal(0, 0.3, n_sites)
    reads = rng.poisson(depth * rng.gamma(4, 1 / 4, n_sites), (n_samples, n_sites))
    var.index = var["Chromosome"].astype("str") + ":" + var["End"].astype("str")
    return rng.binomial(reads, special.expit(special.logit(level[sites]) + noise)), reads, var.rename_axis(None)


def thinned(methylated, depth, share, rng):
    kept = rng.binomial(methylated, share)
    return kept, kept + rng.binomial(depth - methylated, share)


def real(n_samples, depth, rng):
    """Draw people from the RRBS study, and thin their reads to this mean depth if they have more."""
    methylated, reads, var = _real()
    rows = rng.permutation(len(reads))[:n_samples]
    return *thinned(methylated[rows], reads[rows], min(depth / reads.mean(), 1), rng), var


def regions(var, n_regions, rng, anywhere=False):
    """Return runs of 5 to 40 CpGs with gaps of up to 300 bases, apart from each other.

    Those that lie ``anywhere`` may have gaps of 1,000 bases, and mostly end at random.
    """
    apart = (var["Start"].diff().abs() > (1000 if anywhere else 300)) | (var["Chromosome"] != var["Chromosome"].shift())
    if anywhere:
        apart |= rng.random(len(var)) < 0.05
    bounds = np.flatnonzero(np.r_[apart, True])
    runs, taken = [], np.zeros(len(var), bool)
    for cluster in rng.permutation(np.flatnonzero(np.diff(bounds) >= 5)):
        size = min(rng.integers(10, 41), bounds[cluster + 1] - bounds[cluster])
        first = rng.integers(bounds[cluster], bounds[cluster + 1] - size + 1)
        if len(runs) < n_regions and not taken[max(first - 40, 0) : first + size + 40].any():
            taken[first : first + size] = True
            runs.append((first, first + size))
    return sorted(runs)


def study(background, n, depth, rng, *, n_regions=0, thin=False, anywhere=False, **options):
    """Return n against n. In the second group, regions move by 0.15 to 0.4 towards the side that has room."""
    methylated, reads, var = background(2 * n, depth, rng, **options)
    case, runs = np.arange(2 * n) % 2 == 1, regions(var, n_regions, rng, anywhere) if n_regions else []
    if thin:
        methylated[case], reads[case] = thinned(methylated[case], reads[case], 1 / 3, rng)
    for first, last in runs:
        part = case, slice(first, last)
        level, change = methylated[:, first:last].sum() / max(reads[:, first:last].sum(), 1), rng.uniform(0.15, 0.4)
        if level > 0.5:
            methylated[part] -= rng.binomial(methylated[part], change / level)
        else:
            methylated[part] += rng.binomial(reads[part] - methylated[part], change / (1 - level))
    ends = np.array(runs, int).reshape(-1, 2)
    truth = var.iloc[ends[:, 0]].assign(End=var["End"].to_numpy()[ends[:, 1] - 1]).reset_index(drop=True)
    obs = pd.DataFrame({"x": case}, [f"s{i:02}" for i in range(2 * n)])
    with np.errstate(invalid="ignore"):
        return AnnData(methylated / reads, obs, var, layers={"coverage": reads}, uns={"truth": truth})
