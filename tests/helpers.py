"""Small studies and plain calculations to test against."""

from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import special

import dmrkit as dk
from dmrkit._analysis import registry

rda = partial(dk.tl.rda_region, region=["chr1", "chr2:1-150,000"], n_perms=199)
TOOLS = {"gbdmr": dk.tl.gbdmr, "dmrff": dk.tl.dmrff, "ewas": dk.tl.ewas, "rda": rda}
_OWN = {"open_sea": "sea", "region": "stretch"}
_LINEAR = ("ewas", "diff_variance", "gbdmr", "dmrff", "region_mean")


def _with_defaults(name):
    own = {option: _OWN[option] for option in registry.tools()[name].arguments if option in _OWN}
    return partial(getattr(dk.tl, name), **own, **{} if name in _LINEAR else {"n_perms": 199})


EVERY = {registry.tools()[name].default_key: _with_defaults(name) for name in registry.tools("method")} | TOOLS
CALLERS = {key: tool for key, tool in EVERY.items() if key not in (*_LINEAR, "rda")}


def from_m_values(m, spacing=100, **obs):
    """Return a study of samples x probes M-values, stored as betas, on one chromosome."""
    end = spacing * np.arange(1, m.shape[1] + 1)
    var = pd.DataFrame({"Chromosome": "chr1", "Start": end - 1, "End": end}).rename(index="cg{:05}".format)
    obs = pd.DataFrame(obs, index=[f"s{i:04}" for i in range(len(m))])
    return AnnData(special.expit(np.log(2) * m), obs=obs, var=var)


def m_values(study):
    return special.logit(study.X.clip(0.001, 0.999)) / np.log(2)


def result(study, key, *args, **kwargs):
    """Run a tool on a copy, and return its regions, or its probes if it has none."""
    done = EVERY[key](study, *args, **kwargs, copy=True)
    return done.uns[key].get("regions", done.varm[key])


def assert_same(left, right, rtol=1e-7):
    pd.testing.assert_frame_equal(left, right, rtol=rtol, atol=1e-12)


def from_counts(methylated, depth, positions=None, **obs):
    """Return a study of samples x sites of reads, on one chromosome. By default the sites are 50 bases apart."""
    study = from_m_values(np.zeros(depth.shape), spacing=50, **obs)
    if positions is not None:
        study.var["Start"], study.var["End"] = positions, positions + 1
    with np.errstate(invalid="ignore"):
        study.X = methylated / depth
    study.layers["coverage"] = depth
    return study


def drawn_counts(levels, mean_depth, rng, **obs):
    """Return a study whose reads are drawn from samples x sites of true levels."""
    depth = rng.poisson(mean_depth, levels.shape)
    return from_counts(rng.binomial(depth, levels), depth, **obs)
