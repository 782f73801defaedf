"""An array study and a sequencing study with what real ones have: gaps, constant sites and unequal depths."""

from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
from scipy import special

import dmrkit as dk

KINDS = ("arrays", "counts")
N_SAMPLES, N_SITES = 64, 240
CHANGED = np.r_[40:52, 150:162]
"""These go from a level of 0.2 in the reference to 0.8."""


def _samples(rng):
    treated = np.arange(N_SAMPLES) % 2 == 1
    share = rng.uniform(0.2, 0.8, N_SAMPLES)
    columns = {
        # In plain alphabetical order, the baseline would be the other one.
        "group": np.where(treated, "day10", "day2"),
        "age": rng.normal(50, 10, N_SAMPLES),
        "time": rng.exponential(np.where(treated, 400, 700)).round(1),
        "died": rng.random(N_SAMPLES) < 0.75,
        "T": share,
        "B": 1 - share,
    }
    return pd.DataFrame(columns, [f"s{i:02}" for i in range(N_SAMPLES)]), treated


def _sites():
    # Clusters of 12 sites, 60 bases apart.
    end = 1000 + 60 * np.arange(N_SITES) + 3000 * (np.arange(4, N_SITES + 4) // 12)
    return sites_at(end, [f"cg{j:08}" for j in range(N_SITES)])


def sites_at(end, ids):
    cluster = (end - 760) // 3720
    columns = {"Chromosome": "chr1", "Start": end - 1, "End": end, "sea": True}
    return pd.DataFrame(columns | {"stretch": cluster.astype(str), "gene": np.char.add("G", cluster.astype(str))}, ids)


def _levels(rng, treated):
    """Return samples x sites of true methylation, which is correlated between neighbours."""
    level = np.tile(rng.choice([-1.5, 0.0, 1.5], N_SITES), (N_SAMPLES, 1))
    level[:, CHANGED] = np.where(treated, 1, -1)[:, None] * special.logit(0.8)
    shared = np.repeat(rng.normal(0, 0.3, (N_SAMPLES, N_SITES // 4)), 4, axis=1)
    return special.expit(level + shared + rng.normal(0, 0.15, level.shape))


def with_counts(obs, var, methylated, depth):
    with np.errstate(invalid="ignore"):
        return ad.AnnData(methylated / depth, obs, var, layers={"coverage": depth, "methylated": methylated})


def make(kind, seed=0):
    return _made(kind, seed).copy()


@cache
def _made(kind, seed):
    rng = np.random.default_rng(seed)
    obs, treated = _samples(rng)
    level = _levels(rng, treated)
    level[:, [45, 100]] = 0.0
    missing = rng.random(level.shape) < 0.1 * (np.arange(N_SITES) % 3 == 0)
    if kind == "arrays":
        study = ad.AnnData(np.where(missing, np.nan, level), obs, _sites())
    else:
        depth = rng.poisson(np.where(treated, 5, 30)[:, None], level.shape) * ~missing
        study = with_counts(obs, _sites(), rng.binomial(depth, level), depth)
    study.uns["dmrkit"] = {"scale": "beta"}
    places = study.var.assign(probe_id=study.var_names)
    dk.pp.add_coordinates(study, places[["probe_id", "Chromosome", "Start", "End"]], genome="simulated")
    return study


def _like(study, obs, var, betas):
    """Return a study of the same kind that has these values, which are 0, 1 or missing."""
    if "coverage" not in study.layers:
        return ad.AnnData(betas, obs, var)
    depth = np.where(np.isnan(betas), 0, 10)
    return with_counts(obs, var, (np.nan_to_num(betas) * depth).astype(int), depth)


def with_untestable_probes(study, lacking_in_a_group):
    """Put a probe after every second one, and 60 at the end. They are empty, or half of them in one group only."""
    end = np.r_[study.var["End"].to_numpy(int)[::2] + 20, 500_000 + 60 * np.arange(60)]
    var = sites_at(end, [f"cg9{j:07}" for j in range(len(end))]).assign(genome="simulated", stretch=None, gene=None)
    var.loc[var["End"] < 500_000, "stretch"] = study.var["stretch"].to_numpy()[::2]
    betas = np.full((study.n_obs, len(end)), np.nan)
    reference = (study.obs["group"] == "day2").to_numpy()
    if lacking_in_a_group:
        betas[reference, 1::2] = np.random.default_rng(1).integers(2, size=betas[reference, 1::2].shape)
    joined = ad.concat([study, _like(study, study.obs, var, betas)], axis=1, merge="same")
    joined.uns = study.uns.copy()
    return joined


def with_untestable_samples(study):
    """Add two samples without values, and two whose variables are unknown."""
    obs = study.obs.iloc[:4].rename(index="extra_{}".format)
    obs.loc[obs.index[2:], ["group", "time", "age"]] = None
    betas = np.random.default_rng(1).integers(2, size=(4, study.n_vars)).astype(float)
    betas[:2] = np.nan
    return ad.concat([study, _like(study, obs, study.var, betas)], merge="same", uns_merge="first")
