"""The scan of several terms: its regions, and what it says of the groups. Its statistic is in test_exact_scans.py."""

import anndata
import numpy as np
import pandas as pd
import pytest
from helpers import from_m_values, m_values
from null_studies import assert_holds_its_rate, smallest_padj
from numpy.testing import assert_allclose
from scipy import special, stats

import dmrkit as dk
from dmrkit._regions.scan.differences import _holm_rejects, in_words

LEVEL = np.arange(36) % 3
LABELS = np.array(list("abc"))[LEVEL]
# The first probe of each change of eight, and the shifts of a, b and c. The first two touch, and the last alternates.
CHANGES = {20: (0, 0, 1), 28: (0, 1, 0), 80: (-1, 0, 0), 130: (0, 0.6, 1.2), 170: (0, 1, 0)}
SAID = [
    ["c", "up", "c > a, b"],
    ["b", "up", "b > a, c"],
    ["a", "down", "b, c > a"],
]


def shifts():
    effects = np.zeros((36, 200))
    for first, of_levels in CHANGES.items():
        effects[:, first : first + 8] = np.array(of_levels)[LEVEL, None]
    effects[:, 170:178:2] *= -1
    return effects


def arrays(effects, seed=0):
    rng = np.random.default_rng(seed)
    age = rng.normal(size=36) + LEVEL / 4
    sds = rng.lognormal(-1, 0.5, effects.shape[1])
    m = sds * (rng.normal(size=effects.shape) + 4 * effects) + 0.3 * age[:, None]
    return from_m_values(m, x=LABELS, age=age, person=(np.arange(36) // 3).astype(str))


def hits(study, variable="x", **options):
    dk.tl.scan(study, variable, n_perms=199, n_jobs=1, **options)
    table = pd.DataFrame(dk.get.regions(study, "scan", alpha=0.05)).sort_values("Start")
    return table.set_index(table["Start"] // 100)


def said(table):
    return table[["stands_out", "direction", "differences"]].to_numpy().tolist()


@pytest.fixture(scope="module")
def scanned():
    study = arrays(shifts())
    return study, hits(study, covariates="age")


def test_each_pattern_is_a_region_that_names_its_groups(scanned):
    _, table = scanned
    assert table.index[:4].tolist() == [20, 28, 80, 130]
    assert table.loc[[28, 80, 130], "n_cpgs"].tolist() == [8, 8, 8]
    assert said(table)[:3] == SAID
    assert table.loc[130, "differences"] == "c > b > a"

    # Strong probes that alternate are hits of their own.
    assert table.loc[170:, "n_cpgs"].sum() == 8


@pytest.mark.parametrize("seed", range(5))
def test_neighbours_that_change_in_different_groups_lose_no_probe(seed):
    rng = np.random.default_rng(seed)
    level = rng.permutation(np.arange(80) % 4)
    m = rng.normal(size=(80, 200))
    m[:, 100:108] += 1.5 * rng.normal(size=(80, 1))
    m[:, 100:104] += 6 * (level == 1)[:, None]
    m[:, 104:108] += 6 * (level == 3)[:, None]
    table = hits(from_m_values(0.3 * m, x=np.array(list("abcd"))[level])).loc[95:110]
    assert table[["n_cpgs", "stands_out", "direction"]].to_numpy().tolist() == [[4, "b", "up"], [4, "d", "up"]]


def test_correlated_probes_that_move_apart_are_a_region_of_both_directions():
    effects = np.zeros((36, 200))
    effects[:, 170:174] = np.outer(LEVEL == 1, [0.7, -0.7, 0.7, -0.7])
    # What they share hides the change in each, and it is the same in all levels.
    effects[:, 170:174] += 0.55 * stats.norm.ppf((np.arange(36) // 3 + 0.5) / 12)[:, None]
    assert said(hits(arrays(effects), covariates="age")) in ([["b", "both", "b != a, c"]], [["b", "both", "a, c != b"]])


def test_effects_and_means_are_those_of_the_probes(scanned):
    study, table = scanned
    design = np.c_[np.ones(36), study.obs["age"], LEVEL == 1, LEVEL == 2]
    assert table[["estimate", "delta_beta", "ci_low"]].isna().all(axis=None)
    for first, row in table.iterrows():
        betas = study.X[:, first : first + row["n_cpgs"]].mean(axis=1)
        m = m_values(study)[:, first : first + row["n_cpgs"]].mean(axis=1)
        effects = np.linalg.lstsq(design, np.c_[m, betas])[0][2:].T.ravel()
        assert_allclose(row.filter(regex="^(estimate|delta_beta)_").astype(float), effects, atol=1e-9)
        assert_allclose(row.filter(like="mean_beta_").astype(float), [betas[k == LEVEL].mean() for k in range(3)])


def test_the_reference_changes_no_test(scanned):
    study, table = scanned
    other = hits(study.copy(), covariates="age", reference="c")
    assert_allclose(other[["End", "statistic", "pvalue"]], table[["End", "statistic", "pvalue"]], rtol=1e-4)
    assert other["stands_out"].tolist() == table["stands_out"].tolist()


def test_levels_are_compared_within_subjects():
    own_level = np.random.default_rng(1).normal(0, 0.5, (12, 200)).repeat(3, axis=0)
    assert said(hits(arrays(shifts() + own_level), covariates="age", subject="person"))[:3] == SAID


def test_groups_of_unequal_depth_that_are_alike_are_not_told_apart():
    rng = np.random.default_rng(0)
    study = arrays(shifts())
    depth = rng.poisson(np.array([6, 60, 20])[LEVEL, None], study.shape)
    with np.errstate(invalid="ignore"):
        study.X = rng.binomial(depth, special.expit(2 * shifts())) / depth
    study.layers["coverage"] = depth
    table = hits(study)
    assert said(table)[:3] == SAID
    assert_allclose(table.loc[20, "delta_beta_x[c]"], special.expit(2) - 0.5, atol=0.05)


def test_a_spline_finds_a_curve_that_has_no_slope():
    dose = np.linspace(-1, 1, 36)
    effects = np.zeros((36, 200))
    effects[:, 50:60] = dose[:, None] ** 2
    study = arrays(effects)
    study.obs["dose"] = dose
    assert hits(study, "dose", covariates="age").empty
    table = hits(study, "~ bs(dose, df=3)", covariates="age")
    assert_allclose(table[["Start", "End"]] / 100, [[51, 60]], atol=1.1)
    assert table.columns.intersection(["direction", "differences"]).empty


def test_only_hits_name_their_groups():
    study = arrays(np.zeros((36, 200)))
    hits(study, covariates="age")
    table = study.uns["scan"]["regions"].query("fdr >= 0.05 and fwer >= 0.05")
    assert set(table["differences"]) == {""}


def test_a_scan_without_regions_has_the_same_columns(scanned):
    study = arrays(np.zeros((36, 2)))
    assert list(hits(study, covariates="age")) == list(scanned[1])
    assert study.uns["scan"]["regions"].empty


def test_the_groups_survive_saving(scanned, tmp_path):
    study, _ = scanned
    study.write_h5ad(tmp_path / "study.h5ad")
    dk.io.write_regions(dk.get.regions(study, "scan", alpha=0.05), tmp_path / "hits.tsv")
    read = anndata.read_h5ad(tmp_path / "study.h5ad")
    assert said(dk.get.regions(read, "scan")) == said(dk.get.regions(study, "scan"))
    assert "c > b > a" in pd.read_csv(tmp_path / "hits.tsv", sep="\t")["differences"].tolist()


@pytest.mark.parametrize(
    ("pairs", "text"),
    [
        ("", ""),
        ("ba ca", "b, c > a"),
        ("ba ca cb da db", "c, d > b > a"),
        ("da db ca", "d > a, b; c > a"),
        ("ba cb", "b > a; c > b"),
    ],
)
def test_the_text_names_just_the_pairs_that_differ(pairs, text):
    above = np.array([[upper + lower in pairs.split() for lower in "abcd"] for upper in "abcd"])
    assert in_words(above, list("abcd"), ">") == text


def test_pairs_are_corrected_by_holms_procedure():
    p = np.array([[0.04, 0.01, 0.02], [0.03, 0.01, 0.04], [0.02, 0.02, 0.02], [np.nan, 0.02, 0.01]])
    assert _holm_rejects(np.log(p)).tolist() == np.array([[1, 1, 1], [0, 1, 0], [0, 0, 0], [0, 1, 1]], bool).tolist()


@pytest.mark.calibration
def test_a_rare_noisy_level_gives_no_false_hits():
    smallest = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        m = stats.t.rvs(5, size=(36, 200), random_state=rng) + rng.normal(size=(36, 40)).repeat(5, axis=1)
        m[:4] *= 2
        study = from_m_values(0.3 * m, x=np.where(np.arange(36) < 4, "rare", LABELS))
        dk.tl.scan(study, "x", n_perms=99, n_jobs=1, rng=seed)
        smallest.append(smallest_padj(study.uns["scan"]["regions"]))
    assert_holds_its_rate(smallest)


@pytest.mark.calibration
def test_a_spline_over_uneven_visits_on_chips_gives_no_false_hits():
    smallest = []
    for seed in range(80):
        rng = np.random.default_rng(seed)
        person = np.repeat(np.arange(60), rng.integers(1, 6, 60))[:60]
        time = pd.Series(rng.lognormal(size=60)).groupby(person).cumsum()
        time -= time.groupby(person).transform("min")
        # Each person has a level and a trend. One late visit then carries a direction, but for its chip's mean.
        levels, trends = rng.normal(size=(2, 60, 200))[:, person]
        dose = (time - time.groupby(person).transform("mean")) / time.std()
        m = rng.normal(size=(60, 200)) + levels + 0.5 * trends * dose.to_numpy()[:, None]
        chip = (rng.permutation(60) % 10).astype(str)
        study = from_m_values(0.3 * m, time=time.to_numpy(), person=person.astype(str), chip=chip)
        dk.tl.ewas(study, "~ bs(time, df=3)", covariates="chip", subject="person", n_perms=99, n_jobs=1, rng=seed)
        smallest.append(smallest_padj(study.varm["ewas"], "fwer"))
    assert_holds_its_rate(smallest)
