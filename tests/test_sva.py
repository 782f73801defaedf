"""Surrogate variables, against the sva package and against planted batches."""

import mudata as md
import numpy as np
import pandas as pd
import pytest
from conftest import GOLDEN
from helpers import assert_same, from_m_values, m_values
from numpy.testing import assert_allclose
from scipy import linalg
from test_storage import assert_equal, reopened

import dmrkit as dk
from dmrkit._core.container import Samples
from dmrkit._methods.confounders import sva as _sva


def correlations(left, right):
    """Return the canonical correlations."""
    return np.cos(linalg.subspace_angles(*(np.asarray(side - side.mean(axis=0)) for side in (left, right))))


def batched(n=120, n_probes=3000, missing=0.0):
    """Return a study with a batch that is tied to ``x``, and real effects at the first 100 probes."""
    rng, x = np.random.default_rng(0), np.arange(n) % 2
    batch = 1.0 * (rng.random(n) < np.where(x, 0.75, 0.25))
    m = rng.normal(size=(n, n_probes)) + np.outer(batch, rng.normal(size=n_probes) * (rng.random(n_probes) < 0.5))
    m[:, :100] += 1.2 * x[:, None]
    m[rng.random(m.shape) < missing] = np.nan
    return from_m_values(m / 2, x=x, batch=batch, age=rng.normal(size=n))


def test_published_matches_r(golden):
    complete = golden[:, ~np.isnan(golden.X).any(axis=0)].copy()
    dk.pp.sva(complete, "group", covariates=["age"], n_sv=2, inference="published")
    assert correlations(complete.obsm["sva"], pd.read_csv(GOLDEN / "sva.tsv", sep="\t")).min() > 0.999


@pytest.mark.parametrize("missing", [0, 0.05])
def test_hidden_batch_is_removed_and_real_effects_stay(missing):
    study = batched(missing=missing)
    assert dk.tl.ewas(study, "x", copy=True).uns["ewas"]["inflation"] > 2
    dk.pp.sva(study, "x")
    assert 1 <= study.uns["sva"]["n_sv"] <= 2
    assert correlations(study.obsm["sva"], study.obs[["batch"]]).item() > 0.99
    dk.tl.ewas(study, "x", covariates=["sva"])
    hits = study.varm["ewas"]["padj"].to_numpy() < 0.05
    assert hits[:100].sum() > 90
    assert hits[100:].sum() < 12
    assert 0.9 < dk.tl.ewas(study[:, 100:], "x", covariates=["sva"], copy=True).uns["ewas"]["inflation"] < 1.1


def test_an_effect_on_most_probes_is_not_taken_for_a_batch():
    study = batched(40, 1000)
    study.X = m_values(study) + np.outer(study.obs["x"], np.random.default_rng(1).normal(size=1000))
    dk.pp.sva(study, "x", scale="m")
    assert correlations(study.obsm["sva"], study.obs[["batch"]]).item() > 0.97


def test_labels_that_mean_nothing_give_principal_components():
    study = batched(40, 500)
    study.obs["x"] = np.arange(40) < 20
    dk.pp.sva(study, "x", n_sv=2)
    m = m_values(study)
    assert_allclose(np.abs(study.obsm["sva"]), np.abs(np.linalg.svd(m - m.mean(axis=0))[0][:, :2]), atol=1e-8)


def test_noise_has_no_variables_and_they_can_still_be_used():
    study = from_m_values(np.random.default_rng(0).normal(size=(40, 2000)), x=np.arange(40) % 2)
    dk.pp.sva(study, "x")
    assert study.obsm["sva"].shape == (40, 0)
    assert_same(*(dk.tl.ewas(study, "x", covariates=names, copy=True).varm["ewas"] for names in ([], ["sva"])))


@pytest.mark.parametrize("inference", ["calibrated", "published"])
def test_order_threads_chunks_and_dropped_samples(inference, monkeypatch):
    study, rng = batched(40, 500, missing=0.02), np.random.default_rng(0)
    study.X[:, 7], study.X[:, 8], study.obs.loc["s0003", "age"] = 0.5, np.nan, np.nan
    design = {"variable": "x", "covariates": ["age"], "n_sv": 3, "inference": inference}
    expected = dk.pp.sva(study[study.obs["age"].notna()], **design, n_jobs=1, copy=True).obsm["sva"]
    shuffled = study[rng.permutation(40), rng.permutation(500)].copy()
    monkeypatch.setattr(_sva, "CHUNK_PROBES", 37)
    dk.pp.sva(shuffled, **design, n_jobs=3)
    assert_allclose(shuffled.obsm["sva"].loc[study.obs_names], expected.reindex(study.obs_names), atol=1e-4)
    assert list(shuffled.uns["sva"]["params"]["samples_dropped"]) == ["s0003"]


def test_within_subjects_their_own_levels_are_no_batch():
    study, person = batched(80, 1000), np.arange(80) // 2
    rng = np.random.default_rng(1)
    study.X = m_values(study) + np.outer(rng.normal(size=40)[person], rng.normal(size=1000))
    study.obs["person"] = person
    dk.pp.sva(study, "x", subject="person", n_sv=1, scale="m")
    within = study.obs[["batch"]] - study.obs.groupby("person")[["batch"]].transform("mean")
    assert correlations(study.obsm["sva"], within).item() > 0.98


def test_between_subjects_replicates_are_one_sample():
    study = batched(40, 500)
    repeated = from_m_values(np.repeat(m_values(study), 2, axis=0), x=np.repeat(study.obs["x"].to_numpy(), 2))
    repeated.obs["person"] = np.repeat(study.obs_names, 2)
    dk.pp.sva(repeated, "x", subject="person", n_sv=1)
    assert correlations(repeated.obsm["sva"], np.repeat(study.obs[["batch"]].to_numpy(), 2, axis=0)).item() > 0.95


@pytest.mark.parametrize(("suffix", "n_sv"), [("h5ad", None), ("zarr", 0), ("h5mu", 2)])
def test_stored_variables_survive_and_follow_a_shuffle(suffix, n_sv, tmp_path):
    study = batched(40, 500)
    study.obsm["known"], study.layers["raw"] = study.obs[["age"]], study.X
    study.X = study.X[::-1]
    design = {"covariates": ["known"], "n_sv": n_sv, "layer": "raw"}
    dk.pp.sva(study, "x", **design)
    data = reopened(study, tmp_path / f"study.{suffix}")
    adata = data["meth"] if suffix == "h5mu" else data
    assert_equal({"uns": dict(study.uns), **study.obsm}, {"uns": dict(adata.uns), **adata.obsm})

    study.obs["x"] = np.random.default_rng(0).permutation(study.obs["x"])
    stand_in = from_m_values(np.zeros(study.shape), x=study.obs["x"])
    _sva.refresh_surrogates(stand_in, Samples(data, adata), ["sva"], 1)
    assert_same(stand_in.obsm["sva"], dk.pp.sva(study, "x", **design, copy=True).obsm["sva"])


def test_variable_in_the_mudata():
    study = batched(40, 500)
    data = md.MuData({"meth": study})
    data.obs["case"] = study.obs.pop("x")
    copied = dk.pp.sva(data, "case", copy=True)
    assert "sva" not in data["meth"].obsm
    dk.tl.ewas(copied, "case", covariates=["sva"])
    assert correlations(copied["meth"].obsm["sva"], study.obs[["batch"]]).item() > 0.95


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"n_sv": 18}, "18 residual degrees of freedom"),
        ({"n_sv": 1.5}, "whole number"),
        ({"inference": "irw"}, "not one of"),
        ({"key_added": "age"}, "obs has a column 'age'"),
        ({"covariates": ["sva"]}, "would be overwritten"),
    ],
)
def test_bad_input(arguments, cause):
    study = batched(20, 200)
    with pytest.raises(ValueError, match=cause):
        dk.pp.sva(study, "x", **arguments)
    assert not study.uns
    assert not study.obsm
