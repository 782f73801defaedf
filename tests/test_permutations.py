"""The permutation engine, against enumeration by hand."""

import gc
import tracemalloc
from itertools import combinations, product

import numpy as np
import pytest
from helpers import from_m_values, result
from numpy.testing import assert_allclose
from scipy import stats

import dmrkit as dk
from dmrkit._inference.scores import Scores


def pseudo_f(y, x):
    x, y = x - x.mean(), y - y.mean(axis=0)
    return ((x @ y) ** 2).sum() / (x @ x) / (y**2).sum()


def test_few_arrangements_are_enumerated():
    m, x = np.random.default_rng(0).normal(size=(9, 6)), np.arange(9) < 4
    null = [pseudo_f(m, np.isin(np.arange(9), cases) * 1.0) for cases in combinations(range(9), 4)]
    for seed in (0, 1):
        fit = result(from_m_values(m, x=x), "rda", "x", region="chr1", inference="published", rng=seed)
        assert fit["pvalue"].item() == pytest.approx(np.mean(null >= pseudo_f(m, x * 1.0) - 1e-12))


def test_pairs_are_swapped_only_within_themselves():
    rng = np.random.default_rng(1)
    m = rng.normal(size=(14, 5)) + np.repeat(rng.normal(size=(7, 5)), 2, axis=0)
    differences = m[1::2] - m[::2]
    null = np.array([((signs @ differences) ** 2).sum() for signs in np.array(list(product([1, -1], repeat=7)))])
    study = from_m_values(m, x=np.arange(14) % 2, pair=np.arange(14) // 2)
    fit = result(study, "rda", "x", region="chr1", subject="pair", inference="published")
    assert fit["pvalue"].item() == pytest.approx(np.mean(null >= null[0] - 1e-12))


def test_small_studies_get_the_exact_family_wise_p_value():
    """Both groups have the same residuals, so that the weights are equal, and only limma's moderated t is left."""
    rng, x = np.random.default_rng(2), np.arange(10) < 5
    half = rng.normal(size=(5, 60)) * rng.lognormal(sigma=0.4, size=60)
    m = np.r_[half + np.linspace(0, 4, 60), half]
    study = from_m_values(m / 2, x=x)
    # Values that are no betas have no hypothesis weights.
    study.X = m / 2
    dk.tl.ewas(study, "x", scale="linear")
    table, prior_df = study.varm["ewas"], study.uns["ewas"]["prior_df"]
    # The moderated t of one probe gives away the prior's sum of squares.
    prior_ss = (table["estimate"] / table["statistic"]).iloc[-1] ** 2 * 4 * 2.5 * (8 + prior_df) - 10 * half[
        :, -1
    ].var()
    splits = [np.isin(np.arange(10), cases) for cases in combinations(range(10), 5)]
    null = np.array(
        [(m[s].mean(0) - m[~s].mean(0)) ** 2 / (5 * (m[s].var(0) + m[~s].var(0)) + prior_ss) for s in splits]
    )

    # Each split's z gains by the share of true nulls that it shows.
    z2 = (7.5 + prior_df) * np.log1p(2.5 * null)
    n_small = np.sum(stats.chi2.sf(z2, 1) > 0.5, axis=1, keepdims=True)
    z2 -= 2 * np.log(np.minimum((n_small + 1) / n_small[1:-1].mean(), 1))
    assert_allclose(table["fwer"], (z2.max(axis=1)[:, None] >= z2[0] - 1e-9).mean(axis=0), atol=0.01)


def test_extrapolated_p_values_are_marked_and_agree_with_many_permutations():
    rng, x = np.random.default_rng(0), np.arange(60) < 10
    # Larger effects would show in the many permutations, and so lengthen the tail that is the reference here.
    m = 0.2 * (rng.standard_t(5, size=(60, 200)) + np.outer(x, np.linspace(0, 3, 200) * (np.arange(200) % 4 == 0)))
    few, many = (result(from_m_values(m, x=x), "ewas", "x", n_perms=n) for n in (99, 30_000))
    checked = few["extrapolated"] & ~many["extrapolated"]
    assert checked.sum() > 5
    assert few["extrapolated"].equals(few["pvalue"] < few["pvalue"][~few["extrapolated"]].min())
    assert np.abs(np.log10(few["pvalue"] / many["pvalue"])[checked]).max() < 0.7
    assert few["fwer"].min() < 1e-5


def test_one_of_600_regions_can_be_a_hit():
    rng, x = np.random.default_rng(0), np.arange(40) % 2
    m = 0.3 * (rng.normal(size=(40, 1800)) + 1.5 * np.outer(x, np.arange(1800) < 3))
    study = from_m_values(m, x=x)
    study.var["gene"] = (np.arange(1800) // 3).astype(str)
    hits = result(study, "rda", "x", region="gene", n_perms=None).query("padj < 0.001")
    assert hits["name"].tolist() == ["0"]


def test_unreachable_significance_is_said(caplog):
    study = from_m_values(np.random.default_rng(0).normal(size=(6, 50)), x=np.arange(6) < 3)
    dk.tl.ewas(study, "x", correction="bonferroni")
    assert "only 20 distinct permutations of the samples, so no family-wise padj can be below 0.1." in caplog.text
    assert study.uns["ewas"]["params"]["smallest_p"] == 0.1
    assert study.varm["ewas"]["padj"].min() >= 0.1


def test_memory_does_not_grow_with_probes_times_permutations(study):
    peaks = []
    for n_perms in (500, 500, 20_000):
        tracemalloc.start()
        dk.tl.rda_region(study, "group", region="chr1", n_perms=n_perms)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 20_000 * study.n_obs * 32 < 20_000 * study.n_vars * 8


def test_the_seed_decides_the_permutations(study):
    p = [result(study, "rda", "age", rng=seed)["pvalue"].tolist() for seed in (1, 1, 2)]
    assert p[0] == p[1] != p[2]


@pytest.mark.parametrize("key", ["gbdmr", "dmrff"])
def test_rounded_probes_do_not_set_the_threshold(key):
    rng, x = np.random.default_rng(0), np.arange(12) < 4
    coarse = rng.permuted(np.tile(x, (400, 1)), axis=1).T - 5.0
    m = np.c_[0.2 * rng.normal(size=(12, 5)) + 3 * x[:, None], coarse]
    study = from_m_values(m, spacing=5000, x=x)
    study.var.iloc[5:, 1:] -= 4900 * (np.arange(400) % 4)[:, None]
    assert (result(study, key, "x")["padj"].iloc[:5] < 0.05).all()


@pytest.mark.parametrize("key", ["ewas", "scan", "dmrff", "bumphunter"])
def test_chunks_are_freed_without_the_garbage_collector(study, key):
    gc.collect()
    gc.disable()
    try:
        result(study, key, "group", n_perms=9)
        assert not any(isinstance(item, Scores) for item in gc.get_objects())
    finally:
        gc.enable()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_covariate_from_numpys_first_seed_leaves_all_the_permutations(dtype):
    age = np.random.default_rng(0).normal(50, 10, 48).astype(dtype)
    study = from_m_values(np.random.default_rng(1).normal(size=(48, 50)), x=np.arange(48) % 2, age=age)
    dk.tl.ewas(study, "x", covariates="age", n_perms=99)
    assert study.uns["ewas"]["params"]["n_arrangements"] == 100
