"""A case-control study with known regions."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import special

from dmrkit._core.container import record_build, set_metadata
from dmrkit._genome.coordinates import Genome
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes, bounds_of, run_ids
from dmrkit._utils.checks import check_between, check_count
from dmrkit._utils.seeds import Seed, as_seed
from dmrkit.datasets._plant import truth_table

_N_CHROMOSOMES = 6
_MIN_CPGS = 4
_LARGE_CPGS = 150


def layout(n_probes: int, rng: np.random.Generator, n_chromosomes: int = _N_CHROMOSOMES) -> tuple[pd.DataFrame, Ints]:
    """Return coordinates as on an array, in tight clusters some kilobases apart, and the clusters' bounds."""
    chromosome = np.arange(n_probes) * n_chromosomes // n_probes
    joined = (rng.random(n_probes - 1) < 0.65) & (np.diff(chromosome) == 0)
    gaps = np.where(np.r_[False, joined], rng.integers(10, 200, n_probes), rng.integers(2_000, 20_000, n_probes))
    end = pd.Series(gaps).groupby(chromosome).cumsum().to_numpy()
    names = pd.Categorical.from_codes(chromosome, pd.Index([f"chr{i + 1}" for i in range(_N_CHROMOSOMES)]))
    var = pd.DataFrame({"Chromosome": names.remove_unused_categories(), "Start": end - 1, "End": end})
    return var.rename(index="cg{:08}".format), bounds_of(joined)


def correlated_chains(n_samples: int, clusters: Ints, rho: Floats, rng: np.random.Generator) -> Floats:
    """Return probes x samples of unit variance, each correlated with the probe before it in its cluster."""
    cluster = run_ids(clusters)
    noise = rng.standard_normal((len(cluster), n_samples))
    rho = rho[cluster, None]
    place = np.arange(len(cluster)) - clusters[cluster]
    for step in range(1, place.max(initial=0) + 1):
        rows = np.flatnonzero(place == step)
        noise[rows] = rho[rows] * noise[rows - 1] + np.sqrt(1 - rho[rows] ** 2) * noise[rows]
    return noise


def _plant(
    var: pd.DataFrame, clusters: Ints, n_regions: int, large: bool, rng: np.random.Generator
) -> tuple[pd.DataFrame, Floats]:
    """Return the planted regions, and each probe's shift as a share of the effect."""
    shift, runs = np.zeros(len(var)), []
    if large:
        size = min(_LARGE_CPGS, max(len(var) // _N_CHROMOSOMES // 2, 1))
        first = (len(var) // _N_CHROMOSOMES - size + 1) // 2
        runs.append(np.arange(first, first + size))
        shift[runs[0]] = rng.choice([-0.3, 0.3], size)
    free = np.flatnonzero((np.diff(clusters) >= _MIN_CPGS) & (np.add.reduceat(np.abs(shift), clusters[:-1]) == 0))
    if len(free) < n_regions:
        raise ValueError(
            f"{len(var)} probes have room for only {len(free)} regions. Raise n_probes or lower n_regions."
        )
    for cluster in np.sort(rng.choice(free, n_regions, replace=False)):
        runs.append(np.arange(clusters[cluster], clusters[cluster + 1]))
        shift[runs[-1]] = rng.choice([-1, 1])
    bounds = bounds_from_sizes(np.array([len(run) for run in runs], dtype=np.int64))
    members = np.concatenate([np.empty(0, np.int64), *runs])
    return truth_table(Genome.of(var), members, bounds, shift[members]), shift


def as_study(betas: Floats, obs: pd.DataFrame, var: pd.DataFrame, truth: pd.DataFrame, genome: str) -> AnnData:
    """Return simulated samples x probes, with what was planted in them."""
    study = AnnData(betas, obs=obs, var=var, uns={"truth": truth})
    set_metadata(study, scale="beta")
    record_build(study, genome)
    return study


def simulate(
    n_samples: int = 200,
    n_probes: int = 20_000,
    *,
    n_regions: int = 10,
    effect: float = 1.0,
    large_region: bool = True,
    missing: float = 0.0,
    rng: Seed = 0,
) -> AnnData:
    """Simulate an array study of as many cases as controls, with planted regions.

    Probes lie in clusters on six chromosomes. M-values are normal, and correlated within a cluster. Age and sex each
    affect about one cluster in fifty.

    Parameters
    ----------
    n_samples
        The number of samples.
    n_probes
        The number of probes.
    n_regions
        How many clusters of at least four CpGs are shifted in the cases, all CpGs of a cluster in one direction.
    effect
        That shift, in standard deviations of a probe's M-values. At 0 there is nothing to find.
    large_region
        Also shift up to 150 consecutive probes on ``chr1`` by 0.3 of ``effect``, each in a random direction.
    missing
        The fraction of values that are missing, at random.
    rng
        The seed of the random numbers.

    Returns
    -------
    Betas, with ``group`` (``control``, ``case``), ``age`` and ``sex`` in ``obs``, each probe's shift in
    ``var["effect"]``, and the planted regions with their ``direction`` (``up``, ``down``, ``both``) in
    ``uns["truth"]``.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 1000, n_regions=3, large_region=False)
    >>> adata.shape, adata.obs.columns.tolist()
    ((60, 1000), ['group', 'age', 'sex'])
    >>> len(adata.uns["truth"])
    3
    """
    check_count("n_samples", n_samples, 2)
    check_count("n_probes", n_probes, 1)
    check_count("n_regions", n_regions, 0)
    check_between("effect", effect, 0, 100)
    check_between("missing", missing, 0, 1)
    random = np.random.default_rng(as_seed(rng))
    case, male = np.arange(n_samples) % 2, random.permutation(n_samples) % 2
    age = random.integers(20, 80, n_samples)
    obs = pd.DataFrame(
        {
            "group": pd.Categorical.from_codes(case, pd.Index(["control", "case"])),
            "age": age,
            "sex": pd.Categorical.from_codes(male, pd.Index(["female", "male"])),
        }
    ).rename(index="sample{:04}".format)
    var, clusters = layout(n_probes, random)
    truth, shift = _plant(var, clusters, n_regions, large_region, random)

    cluster, n_clusters = run_ids(clusters), len(clusters) - 1
    level = random.choice([-3.0, 0.0, 2.5], n_clusters, p=[0.4, 0.25, 0.35])[cluster] + random.normal(0, 0.5, n_probes)
    spread = random.lognormal(np.log(0.4), 0.3, n_clusters)[cluster]
    confounding = (random.normal(size=(n_clusters, 2)) * (random.random((n_clusters, 2)) < 0.02))[cluster]
    m_values = correlated_chains(n_samples, clusters, random.uniform(0.2, 0.9, n_clusters), random)
    m_values += np.c_[effect * shift, confounding] @ np.array([case, (age - 50) / 30, male])
    betas = special.expit(np.log(2) * (level + spread * m_values.T))
    betas[random.random(betas.shape) < missing] = np.nan
    return as_study(betas, obs, var.assign(effect=effect * shift), truth, "simulated")
