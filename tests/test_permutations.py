"""The permutation engine, against enumeration by hand."""

import tracemalloc
from itertools import combinations, product

import numpy as np
import pytest
from helpers import from_m_values, result
from numpy.testing import assert_allclose
from scipy import stats

import dmrkit as dk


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
    """In groups of equal size, the pooled t and the robust one order the arrangements alike."""
    rng, x = np.random.default_rng(2), np.arange(10) < 5
    m = rng.normal(size=(10, 30)) + np.outer(x, np.linspace(0, 4, 30))
    splits = [np.isin(np.arange(10), cases) for cases in combinations(range(10), 5)]
    null = np.abs([stats.ttest_ind(m[split], m[~split]).statistic for split in splits])
    found = result(from_m_values(m, spacing=5000, x=x), "dmrff", "x")
    observed = null[0, (found["End"] // 5000 - 1)]
    assert len(found) > 10
    assert_allclose(found["fwer"], (null.max(axis=1)[:, None] >= observed - 1e-9).mean(axis=0))


def test_unreachable_significance_is_said(caplog):
    study = from_m_values(np.random.default_rng(0).normal(size=(6, 50)), x=np.arange(6) < 3)
    dk.tl.ewas(study, "x", correction="bonferroni")
    assert "20 arrangements of the samples can reach is 0.1" in caplog.text
    assert study.uns["ewas"]["params"]["smallest_p"] == 0.1
    assert study.varm["ewas"]["padj"].min() >= 0.1


def test_memory_does_not_grow_with_the_permutations(study):
    peaks = []
    for n_perms in (500, 500, 20_000):
        tracemalloc.start()
        dk.tl.rda_region(study, "group", region="chr1", n_perms=n_perms)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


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
