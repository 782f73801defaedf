"""The simulations of the gbdmr and the RDA paper."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike
from scipy import special

from dmrkit._core.container import build_of
from dmrkit._core.matrices import dense
from dmrkit._genome.coordinates import Genome
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.runs import bounds_from_sizes, members_of, run_ids
from dmrkit._utils.checks import check_between, check_choice, check_count
from dmrkit._utils.seeds import Seed, as_seed
from dmrkit.datasets._plant import Pattern, per_region, signs, truth_table
from dmrkit.datasets._simulate import as_study, correlated_chains, layout

_NULL_MEANS = (0.1, 0.5, 0.8)
_NORMAL_GRID = np.linspace(-6, 6, 1201)
_SPACING, _CHAINS_APART = 100, 20_000
_LEAST_PROBES = 10


def _shapes(mean: Floats | float, sd: Floats | float) -> tuple[Floats, Floats]:
    """Return the parameters of beta distributions, with the SD cut to what the mean allows."""
    mean = np.clip(mean, 0.005, 0.995)
    size = np.maximum(mean * (1 - mean) / np.square(sd) - 1, 1.0)
    return mean * size, (1 - mean) * size


def _to_betas(normal: Floats, means: Floats, sd: float) -> Floats:
    """Return the beta quantiles of probes x samples of normal values; a table of them serves many probes at once."""
    distinct, betas = np.unique(means), np.empty(normal.shape)
    if len(distinct) * len(_NORMAL_GRID) > normal.size:
        return special.betaincinv(*_shapes(means[:, None], sd), special.ndtr(normal))
    for mean in distinct:
        quantiles = special.betaincinv(*_shapes(mean, sd), special.ndtr(_NORMAL_GRID))
        betas[means == mean] = np.interp(normal[means == mean], _NORMAL_GRID, quantiles)
    return betas


def _groups(n_samples: int, n_cases: int | None) -> tuple[pd.DataFrame, Floats]:
    check_count("n_samples", n_samples, 4)
    n_cases = n_samples // 2 if n_cases is None else n_cases
    check_between("n_cases", n_cases, 1, n_samples - 1)
    case = np.arange(n_samples) < n_cases
    group = pd.Categorical.from_codes(case.astype(int), pd.Index(["control", "case"]))
    return pd.DataFrame({"group": group}).rename(index="sample{:04}".format), case.astype(float)


def chains(
    n_samples: int = 506,
    *,
    n_regions: int = 100,
    n_cpgs: ArrayLike = 3,
    rho: ArrayLike = 0.8,
    mean: ArrayLike = 0.5,
    effect: ArrayLike = 0.3,
    pattern: Pattern | ArrayLike = "same",
    sd: float = 0.04,
    phenotype: Literal["binary", "continuous"] = "binary",
    n_cases: int | None = None,
    n_null: int = 20_000,
    rng: Seed = 0,
) -> AnnData:
    """Simulate chains of correlated CpGs as in the gbdmr paper (Wu et al. 2024), beside a genome without effects.

    Each CpG follows a beta distribution, and is tied to the one before it by a Gaussian copula. ``n_cpgs``, ``rho``,
    ``mean``, ``effect`` and ``pattern`` are one value, or one for each chain.

    Parameters
    ----------
    n_samples
        The number of samples.
    n_regions
        The number of chains. They lie on a chromosome of their own, with CpGs 100 bases apart.
    n_cpgs
        A chain's length.
    rho
        The correlation between neighbours.
    mean
        The mean beta.
    effect
        The change of the mean in SDs: between the groups, or for one SD of a continuous phenotype.
    pattern
        ``"same"`` moves a chain's CpGs one way, ``"both"`` half of them each way, and ``"single"`` only one.
    sd
        The SD of every CpG's betas within a group.
    phenotype
        ``"binary"`` makes ``obs["group"]``, and ``"continuous"`` a normal ``obs["dose"]``.
    n_cases
        The size of the group ``case``; by default half.
    n_null
        The number of other probes. They lie in clusters as on an array, with correlations from 0 to 0.9.
    rng
        The seed of the random numbers.

    Returns
    -------
    Betas, with each probe's shift in ``var["effect"]``, and the chains with their settings in ``uns["truth"]``.

    Examples
    --------
    >>> adata = dk.datasets.chains(60, n_regions=5, n_cpgs=4, effect=2, n_null=500)
    >>> dk.tl.gbdmr(adata, "group")
    >>> print(dk.get.recovery(adata, "gbdmr")["found"].sum(), "of 5 found")
    5 of 5 found
    """
    check_choice("phenotype", phenotype, ("binary", "continuous"))
    check_between("sd", sd, 1e-4, 0.25)
    check_count("n_null", n_null, 1)
    table = per_region(n_regions, n_cpgs=n_cpgs, rho=rho, mean=mean, effect=effect, pattern=pattern)
    for row in table[["rho", "mean"]].drop_duplicates().itertuples():
        check_between("rho", row.rho, -1, 1)
        check_between("mean", row.mean, 0.01, 0.99)
    random, (obs, dose) = np.random.default_rng(as_seed(rng)), _groups(n_samples, n_cases)
    if phenotype == "continuous":
        dose = random.standard_normal(n_samples)
        obs = obs[[]].assign(dose=dose)

    var, clusters = layout(n_null, random)
    betas = correlated_chains(n_samples, clusters, random.uniform(0, 0.9, len(clusters) - 1), random)
    level = random.choice(_NULL_MEANS, len(clusters) - 1)[run_ids(clusters)]
    betas = _to_betas(betas, level, sd)

    bounds = bounds_from_sizes(table["n_cpgs"].to_numpy(np.int64))
    chain = run_ids(bounds)
    shift = signs(bounds, table["pattern"].to_numpy(str), random) * table["effect"].to_numpy()[chain]
    values = correlated_chains(n_samples, bounds, table["rho"].to_numpy(float), random)
    for step in np.unique(dose):
        means = table["mean"].to_numpy()[chain] + sd * shift * (step - dose.mean())
        values[:, dose == step] = _to_betas(values[:, dose == step], means, sd)
    end = _SPACING * np.arange(1, len(chain) + 1) + _CHAINS_APART * chain
    var = pd.concat([var, pd.DataFrame({"Chromosome": "chr7", "Start": end - 1, "End": end})], ignore_index=True)
    var = var.astype({"Chromosome": "category"}).rename(index="cg{:08}".format)
    var["effect"] = np.r_[np.zeros(n_null), shift]
    truth = truth_table(Genome.of(var), n_null + np.arange(len(chain)), bounds, shift).join(
        table.drop(columns="n_cpgs")
    )
    return as_study(np.ascontiguousarray(np.vstack([betas, values]).T), obs, var, truth, "simulated")


def large_region(
    n_samples: int = 40,
    *,
    size: int = 300_000,
    share: float = 0.3,
    difference: float = 0.1,
    like: AnnData | None = None,
    rng: Seed = 0,
) -> AnnData:
    """Simulate one large region in which some probes differ, as in the RDA paper (Ruiz-Arenas and González 2017).

    Probes are independent, each from a beta distribution of its own. A changed probe's mean moves towards 0.5.

    Parameters
    ----------
    n_samples
        The number of samples; half are cases.
    size
        The region's length in bases. It starts at a random probe, and holds at least ten.
    share
        The fraction of its probes that differ, at random places.
    difference
        The difference between the groups' mean betas at those probes.
    like
        A study of betas whose ``var`` and whose probes' means and SDs to use. By default 8,432 probes, as on chromosome
        22 of the 450K array, have made-up ones.
    rng
        The seed of the random numbers.

    Returns
    -------
    Betas, with ``obs["group"]``, each probe's difference in ``var["effect"]``, and the region in ``uns["truth"]``.

    Examples
    --------
    >>> adata = dk.datasets.large_region(40, share=0.5, difference=0.3)
    >>> dk.tl.rda_region(adata, "group", region=adata.uns["truth"])
    >>> len(dk.get.regions(adata, "rda", alpha=0.05))
    1
    """
    check_count("size", size, 1)
    check_between("share", share, 0, 1)
    check_between("difference", difference, 0, 0.5)
    random, (obs, case) = np.random.default_rng(as_seed(rng)), _groups(n_samples, None)
    if like is None:
        var = layout(8432, random, n_chromosomes=1)[0]
        mean = special.expit(
            random.choice([-2.7, 0.0, 2.0], len(var), p=[0.4, 0.2, 0.4]) + random.normal(0, 0.5, len(var))
        )
        sd = mean * (1 - mean) * random.lognormal(np.log(0.28), 0.3, len(var))
    else:
        values, var = np.ma.masked_invalid(dense(like.X)), pd.DataFrame(like.var, copy=True)
        if values.min() < 0 or values.max() > 1:
            raise ValueError("like= must hold betas, which lie in [0, 1].")
        mean, sd = values.mean(axis=0).filled(0.5), values.std(axis=0).filled(0.1).clip(0.002)
    genome = Genome.of(var)
    last = np.searchsorted(genome.offsets, genome.offsets + size)
    if not len(starts := np.flatnonzero(last - np.arange(len(last)) >= _LEAST_PROBES)):
        raise ValueError(f"No stretch of {size:,} bases holds {_LEAST_PROBES} probes. Raise size.")
    first = random.choice(starts, 1)
    members, shift = members_of(first, last[first]), np.zeros(len(var))
    changed = random.choice(genome.columns[members], round(share * len(members)), replace=False)
    shift[changed] = np.where(mean[changed] < 0.5, difference, -difference)
    betas = random.beta(*_shapes(mean[:, None] + np.outer(shift, case), sd[:, None]))
    truth = truth_table(genome, members, np.array([0, len(members)]), shift[genome.columns[members]])
    build = "simulated" if like is None else build_of(like) or "simulated"
    return as_study(np.ascontiguousarray(betas.T), obs, var.assign(effect=shift), truth, build)
