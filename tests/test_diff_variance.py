"""Differential variability, against limma, against Brown and Forsythe's test, and where there is none."""

import inspect

import numpy as np
import pandas as pd
import pytest
from conftest import GOLDEN
from helpers import assert_same, from_m_values
from numpy.testing import assert_allclose
from scipy import stats
from test_storage import assert_equal, reopened

import dmrkit as dk
from dmrkit._core import chunks


def variability(study, *args, **kwargs):
    return dk.tl.diff_variance(study, *args, **kwargs, copy=True).varm["diff_variance"]


def test_published_matches_r(golden):
    expected = pd.read_csv(GOLDEN / "diffvar.tsv", sep="\t")
    found = variability(golden, "group", covariates="age", inference="published")
    assert_allclose(found["estimate"], expected["estimate"], rtol=1e-7)
    # limma's prior has infinite weight here, and dmrkit's that of the other 119 probes.
    assert_allclose(found[list(expected)], expected, rtol=1e-5)


def test_default_scores_are_brown_and_forsythes():
    m = np.random.default_rng(0).exponential(size=(42, 20))
    found = variability(from_m_values(m, x=np.arange(42) % 2), "x")
    expected = stats.levene(m[::2], m[1::2], center="median").statistic
    assert_allclose((found["estimate"] / found["se_ols"]) ** 2, expected)


@pytest.mark.parametrize("x", [np.arange(200) < 4, np.arange(200) < 100, np.exp(np.linspace(-4, 2, 200))])
def test_two_modes_and_a_shift_are_no_hits(x):
    rng = np.random.default_rng(0)
    m = rng.normal(0, 0.2, (200, 1000)) + 4 * (rng.random((200, 1000)) < 0.1) + np.outer(x / x.max(), np.ones(1000))
    study = from_m_values(m, x=x)
    assert variability(study, "x", inference="published")["padj"].min() < 0.05
    assert variability(study, "x")["padj"].min() > 0.05


@pytest.mark.parametrize("subject", [None, "pair", "twice"])
def test_planted_spread_is_found(subject):
    rng, x = np.random.default_rng(0), np.arange(240) % 2
    m = rng.normal(0, 0.3, (240, 200))
    m[x == 1, :10] *= 3
    m[:, -1], m[x == 1, -2] = 1.0, np.nan
    # The cases are averaged in twos and the controls are not, which must not pass for less variation.
    twice = np.where(x, np.arange(240) // 4, 1000 + np.arange(240))
    found = variability(from_m_values(m, x=x, pair=np.arange(240) // 2, twice=twice), "x", subject=subject)
    assert (found["padj"][:10] < 0.001).all()
    assert (found["padj"][10:] < 0.05).sum() <= 2
    assert found["estimate"][:10].mean() == pytest.approx(0.6 * np.sqrt(2 / np.pi), rel=0.1)
    assert (found["delta_beta"][:10] > 0).all()
    assert list(found["status"][-2:]) == ["too few samples" if subject == "pair" else "not estimable", "constant"]


@pytest.mark.parametrize("n", [16, 80])
def test_order_threads_chunks_and_storage(n, monkeypatch, tmp_path):
    study, rng = dk.datasets.simulate(n, 150, n_regions=1, missing=0.02), np.random.default_rng(0)
    expected = variability(study, "group", covariates=["age"], n_jobs=1)
    shuffled = study[rng.permutation(n), rng.permutation(150)].copy()
    monkeypatch.setattr(chunks, "CHUNK_PROBES", 37)
    dk.tl.diff_variance(shuffled, "group", covariates=["age"], n_jobs=3)
    assert_same(shuffled.varm["diff_variance"].loc[study.var_names], expected, rtol=1e-6)
    assert_equal(dict(shuffled.uns), dict(reopened(shuffled, tmp_path / "study.h5ad").uns))


def test_signature_is_that_of_ewas():
    assert {*inspect.signature(dk.tl.diff_variance).parameters, "weights", "min_delta"} == {
        *inspect.signature(dk.tl.ewas).parameters
    }
