"""Surrogate variables, against the sva package and against planted batches."""

import re
from html import unescape

import mudata as md
import numpy as np
import pandas as pd
import pytest
from conftest import GOLDEN
from helpers import assert_same, from_m_values, m_values
from numpy.testing import assert_allclose
from scipy import linalg, stats
from test_storage import assert_equal, reopened

import dmrkit as dk
from dmrkit._cli import main, pipeline
from dmrkit._core.container import Samples
from dmrkit.pp._confounders import sva as _sva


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


def tied_study(cause, n=120, n_probes=1500):
    """Return a study in which a hidden cause follows ``x`` closely and moves the first 600 probes.

    A ``plate`` that is unrelated to ``x`` moves all probes. The last 200 are controls, which ``x`` does not move.
    """
    rng, x = np.random.default_rng(0), np.arange(n) % 2
    hidden = {
        "graded": x + 0.35 * rng.normal(size=n),
        "sharp": 1.0 * (x ^ (np.arange(n) < 12)),
        "mislabelled": 1.0 * (x ^ (np.arange(n) < 4)),
    }[cause]
    plate = np.arange(n) // 2 % 3
    m = rng.normal(size=(n, n_probes)) + rng.normal(size=(3, n_probes))[plate]
    m[:, :600] += np.outer(hidden, rng.normal(0, 2, 600))
    study = from_m_values(m / 4, x=x, hidden=hidden, plate=plate)
    study.var["control"] = np.arange(n_probes) >= n_probes - 200
    return study


def found(study, *covariates):
    """Return the hits of a t-test at 5% FDR, adjusted for columns of numbers."""
    design, m = np.column_stack([np.ones(study.n_obs), *covariates, study.obs["x"]]), m_values(study)
    slopes, squares, rank, _ = np.linalg.lstsq(design, m)
    t = slopes[-1] / np.sqrt(squares / (len(m) - rank) * np.linalg.inv(design.T @ design)[-1, -1])
    return stats.false_discovery_control(2 * stats.t.sf(np.abs(t), len(m) - rank)) < 0.05


def plates(study):
    return np.eye(3)[study.obs["plate"], 1:]


@pytest.mark.parametrize("cause", ["graded", "mislabelled"])
def test_doubt_stops_and_both_choices_work(cause):
    study = tied_study(cause)
    with pytest.raises(ValueError, match=rf"of {found(study).sum()} associated.*tied='keep'.*tied='remove'"):
        dk.pp.sva(study, "x")
    assert not study.uns
    assert not study.obsm

    dk.pp.sva(study, "x", tied="keep")
    hits = found(study, study.obsm["sva"])
    assert correlations(study.obsm["sva"], plates(study)).min() > 0.99
    assert (hits == found(study, plates(study))).mean() > 0.99
    assert hits.sum() == study.uns["sva"]["adjusted_hits"] > 400

    dk.pp.sva(study, "x", tied="remove")
    assert correlations(study.obsm["sva"], study.obs[["hidden"]]).item() > 0.99
    assert found(study, study.obsm["sva"]).sum() < 5
    dk.pp.sva(study, "x", inference="published")


def test_one_term_in_doubt_stops_a_joint_test():
    study = tied_study("graded")
    study.obs[["a", "b"]] = np.random.default_rng(1).normal(size=(120, 2))
    with pytest.raises(ValueError, match="cannot tell"):
        dk.pp.sva(study, ["a", "x", "b"])


def test_a_sharp_batch_is_removed_however_many_hits_go(caplog):
    study = tied_study("sharp")
    dk.pp.sva(study, "x")
    assert study.uns["sva"]["overlap"] == pytest.approx(0.8**2, abs=0.05)
    assert found(study, study.obsm["sva"]).sum() < 5
    assert f"of {found(study).sum()} associated probes" in caplog.text


@pytest.mark.parametrize("n", [6, 12, 60])
def test_shuffled_labels_never_stop(n):
    study, rng = tied_study("graded", n, 700), np.random.default_rng(0)
    for _ in range(15):
        study.obs["noise"] = rng.permutation(study.obs["x"])
        if abs(study.obs["noise"].corr(study.obs["x"])) < 0.9:
            dk.pp.sva(study, "noise")


@pytest.mark.parametrize("evidence", [{"batch": "plate"}, {"controls": "control"}])
def test_what_the_evidence_does_not_explain_is_kept(evidence, caplog):
    study = tied_study("graded")
    dk.pp.sva(study, "x", **evidence)
    assert correlations(study.obsm["sva"], plates(study)).min() > 0.99
    assert (found(study, study.obsm["sva"]) == found(study, plates(study))).mean() > 0.99
    assert "pass tied='remove'" in caplog.text
    dk.pp.sva(study, "x", **evidence, tied="remove")
    assert found(study, study.obsm["sva"]).sum() < 5


@pytest.mark.parametrize("kind", ["obs", "obsm", "ids"])
def test_what_the_evidence_explains_is_removed(kind):
    study = tied_study("graded")
    study.obsm["scanner"] = study.obs[["hidden"]].to_numpy() + np.random.default_rng(1).normal(0, 0.2, (120, 2))
    evidence = {"obs": {"batch": "hidden"}, "obsm": {"batch": ["scanner"]}, "ids": {"controls": study.var_names[:100]}}
    dk.pp.sva(study, "x", **evidence[kind])
    assert correlations(study.obsm["sva"], study.obs[["hidden"]]).item() > 0.99
    assert found(study, study.obsm["sva"]).sum() < 5


@pytest.mark.parametrize("design", [{}, {"covariates": ["~ C(plate)"]}, {"subject": "pair"}, {"subject": "person"}])
def test_a_batch_alone_is_a_covariate(design):
    study = tied_study("sharp", 48, 700)
    study.obs["pair"], study.obs["person"] = np.arange(48) // 2, np.arange(48) // 4 * 2 + np.arange(48) % 2
    dk.pp.sva(study, "x", batch="plate", n_sv=0, **design)
    ours = dk.tl.ewas(study, "x", **design | {"covariates": [*design.get("covariates", []), "sva"]}, copy=True)
    plain = dk.tl.ewas(study, "x", **design | {"covariates": ["~ C(plate)"]}, copy=True)
    assert_allclose(ours.varm["ewas"]["statistic"], plain.varm["ewas"]["statistic"], atol=1e-8)


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_evidence_is_stored_for_null_check(suffix, tmp_path):
    study = tied_study("graded", 60, 800)
    study.obsm["scanner"] = study.obs[["hidden"]]
    told = {"batch": "scanner", "controls": list(study.var_names[-50:]), "tied": "keep"}
    dk.pp.sva(study, "x", **told)
    dk.tl.ewas(study, "x", covariates=["sva"])
    stored = reopened(study, tmp_path / f"study.{suffix}")
    dk.tl.null_check(stored, "ewas", n_shuffles=2)
    stand_in = from_m_values(m_values(study), x=np.random.default_rng(0).permutation(study.obs["x"]))
    _sva.refresh_surrogates(stand_in, Samples(stored, stored), ["sva"], 1)
    assert_same(stand_in.obsm["sva"], dk.pp.sva(stand_in, "x", **told, key_added="own", copy=True).obsm["own"])


def test_a_shuffle_in_doubt_goes_on():
    study = tied_study("graded")
    source = dk.pp.sva(study, "plate", copy=True)
    source.uns["sva"]["params"]["variable"] = "x"
    _sva.refresh_surrogates(study, Samples(source, source), ["sva"], 1)
    assert correlations(study.obsm["sva"], study.obs[["hidden"]]).item() > 0.99


def test_the_command_makes_either_choice(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(pipeline.pl, "report", lambda *_, **__: None)
    tied_study("graded").write_h5ad(tmp_path / "in.h5ad")

    def n_hits(*options):
        given = [str(tmp_path / "in.h5ad"), "--genome", "hg19", "--variable", "x", "--methods", "ewas"]
        main(["run", *given, *options, "--out", str(tmp_path / "out"), "--overwrite"])
        return len((tmp_path / "out" / "ewas.bed").read_text().splitlines())

    for options, message in [(["--sva"], "--tied 'keep'.*--tied 'remove'.*--batch"), (["--tied", "keep"], "of --sva")]:
        with pytest.raises(SystemExit):
            n_hits(*options)
        assert re.search(message, capsys.readouterr().err)
    assert n_hits("--sva", "--tied", "keep") > 400
    assert n_hits("--sva", "--controls", "control") > 400
    assert n_hits("--sva", "--tied", "remove") < 5
    assert n_hits("--sva", "--batch", "plate,hidden") < 5


@pytest.mark.parametrize("tied", ["keep", "remove"])
def test_the_report_has_crude_results(tied, tmp_path):
    data = md.MuData({"meth": tied_study("graded", 60, 700)})
    data.obs["x"] = data["meth"].obs.pop("x")
    dk.pp.sva(data, "x", tied=tied)
    dk.tl.ewas(data, "x", key_added="crude")
    dk.tl.ewas(data, "x", covariates=["sva"])
    dk.pl.report(data, tmp_path / "report.html", "ewas")
    text = unescape(re.sub(r"(<[^>]*>\s*)+", "|", (tmp_path / "report.html").read_text()))
    for key, row in {"crude": "crude: without surrogate variables", "ewas": "adjusted"}.items():
        n_hits, inflation = (data["meth"].varm[key]["padj"] < 0.05).sum(), data["meth"].uns[key]["inflation"]
        assert f"|{row}|{n_hits}|{inflation:.3g}|" in text
    assert ("removed most hits" in text) == (tied == "remove")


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
    monkeypatch.setattr("dmrkit.pp._confounders.probes.CHUNK_PROBES", 37)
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
        ({"tied": "drop"}, "not one of"),
        ({"tied": "keep", "inference": "published"}, "as published takes no"),
        ({"batch": "x"}, "account for all of the tested variable"),
        ({"batch": "gappy"}, "missing for 's0000'"),
        ({"controls": "Start"}, "must be True"),
        ({"controls": ["cg00001", "absent"]}, "Only 1 control"),
    ],
)
def test_bad_input(arguments, cause):
    study = batched(20, 200)
    study.obs["gappy"] = study.obs["batch"].shift()
    with pytest.raises(ValueError, match=cause):
        dk.pp.sva(study, "x", **arguments)
    assert not study.uns
    assert not study.obsm
