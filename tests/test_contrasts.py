"""Weighted contrasts of levels, one level against the rest, and several comparisons in one call."""

from functools import cache
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, from_m_values, m_values
from matplotlib.colors import to_rgb
from net.studies import with_counts
from null_studies import assert_holds_its_rate, smallest_padj
from numpy.testing import assert_allclose
from scipy import special, stats

import dmrkit as dk
from dmrkit._analysis import registry
from dmrkit._cli import main, pipeline
from dmrkit._cli.contrast import parse_contrast
from dmrkit._cli.options import make_parser
from dmrkit._core.results import Result
from dmrkit._inference.families import fdr_over_all

LIMMA = pd.read_csv(Path(__file__).parent / "golden" / "contrasts.tsv", sep="\t", index_col="case")
SIZES = {"a": 12, "b/1": 9, "c": 6, "d": 3}
WEIGHTS = {"b/1": 0.75, "c": 0.25, "a": -1}
QUICK = {"n_perms": 99, "n_jobs": 1}


@cache
def _four_levels():
    """At the first ten probes, b is raised."""
    rng = np.random.default_rng(0)
    level = np.repeat(list(SIZES), list(SIZES.values()))
    m = rng.normal(0, 0.5, (30, 60)) + 2 * np.outer(level == "b/1", np.arange(60) < 10)
    study = from_m_values(m, x=level, age=rng.normal(50, 10, 30), person=[f"p{i % 12}" for i in range(30)])
    study.var["genome"] = "hg19"
    return study


@pytest.fixture
def four():
    return _four_levels().copy()


def level_means(values, study):
    return pd.DataFrame(values).groupby(study.obs["x"].to_numpy()).mean()


def combined(means, weights=WEIGHTS):
    return sum(weight * means.loc[level] for level, weight in weights.items())


def ewas(study, *args, **kwargs):
    return dk.tl.ewas(study, *args, **QUICK, **kwargs, copy=True).varm["ewas"]


@pytest.mark.parametrize("case", ["halves", "rest", "missing"])
def test_a_contrast_matches_limma(golden, case):
    """With missing values, ``contrasts.fit`` is approximate. That case is limma's refit."""
    limma = LIMMA.loc[case]
    study = golden[:, : len(limma)].copy()
    question = {"contrast": {"y": 0.5, "z": 0.5, "x": -1}, "weights": "weight" if case == "missing" else None}
    if case == "rest":
        study = study[study.obs_names.drop(study.obs.query("site == 'z'").index[:8])].copy()
        question = {"group": "y", "reference": "rest"}
    dk.tl.ewas(study, "site", covariates=["age"], **question, inference="published")
    assert_allclose(study.varm["ewas"][limma.columns], limma, rtol=1e-6)


def test_effects_are_the_weighted_sums_of_the_levels_means(four):
    weights = {"b/1": 3, "c": 1, "a": -2.5, "d": -1.5}
    table = ewas(four, "x", contrast=weights)
    assert_allclose(table["estimate"], combined(level_means(m_values(four), four), weights))
    assert_allclose(table["delta_beta"], combined(level_means(four.X, four), weights))
    assert_allclose(table["mean_beta_b_1"], level_means(four.X, four).loc["b/1"])


def test_two_weights_are_group_and_reference(four):
    assert_same(ewas(four, "x", contrast={"c": 1, "b/1": -1}), ewas(four, "x", group="c", reference="b/1"))


def test_the_rest_is_the_other_samples(four):
    table = ewas(four, "x", group="c", reference="rest")
    own = (four.obs["x"] == "c").to_numpy()
    assert_allclose(table["estimate"], m_values(four)[own].mean(axis=0) - m_values(four)[~own].mean(axis=0))
    assert_allclose(table["mean_beta_rest"], four.X[~own].mean(axis=0))


def test_a_level_that_is_called_rest_is_that_level(four):
    expected = ewas(four, "x", group="c", reference="a")
    four.obs["x"] = four.obs["x"].replace("a", "rest")
    assert_same(ewas(four, "x", group="c", reference="rest").iloc[:, :8], expected.iloc[:, :8])


@pytest.mark.parametrize("subject", [None, "person"])
def test_differences_that_are_not_tested_change_nothing(four, subject):
    # 0.75 * 1 + 0.25 * -3 = 0, and d has no weight.
    shift = four.obs["x"].map({"a": 0, "b/1": 1, "c": -3, "d": 2}).to_numpy(float)
    shifted = from_m_values(m_values(four) + np.outer(shift, np.arange(60) % 2), **four.obs.to_dict("list"))
    tables = [ewas(each, "x", contrast=WEIGHTS, covariates="age", subject=subject) for each in (four, shifted)]
    # They do change a probe's SD, and so its hypothesis weight.
    assert_same(*(table[["estimate", "pvalue", "ci_low"]] for table in tables), rtol=1e-4)


def test_controls_against_one_visit_of_patients_who_have_two(four):
    four.obs["x"] = ["control"] * 10 + ["before", "after"] * 10
    four.obs["person"] = [f"c{i}" for i in range(10)] + [f"p{i // 2}" for i in range(20)]
    table = ewas(four, "x", group="control", reference="after", subject="person")
    assert_allclose(table["estimate"], combined(level_means(m_values(four), four), {"control": 1, "after": -1}))


def test_effects_in_counts_are_those_of_the_levels_pooled_reads(four):
    rng = np.random.default_rng(1)
    depth = rng.integers(200, 2000, four.shape)
    methylated = rng.binomial(depth, four.X)
    table = ewas(with_counts(four.obs, four.var, methylated, depth), "x", contrast=WEIGHTS)
    pooled = level_means(methylated, four) / level_means(depth, four)
    assert_allclose(table["delta_beta"], combined(pooled), atol=1e-9)
    assert_allclose(table["estimate"], combined(special.logit(pooled)) / np.log(2), atol=2e-3)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"contrast": {"a": 1, "c": -0.5}}, "positive ones sum to 1, and the negative ones to -0.5"),
        ({"contrast": {"a": 0}}, "compares nothing"),
        ({"contrast": {"a": 1, "e": -1}}, "'e' in contrast= is not a level of 'x'"),
        ({"contrast": {"a": np.nan, "c": -1}}, "weight of 'a'"),
        ({"contrast": "c - a"}, "takes a dict"),
        ({"contrast": WEIGHTS, "group": "c"}, "Leave out group="),
        ({"contrast": WEIGHTS, "variable": "age"}, "'age' holds numbers"),
        ({"contrast": WEIGHTS, "variable": "~ x:age"}, "contrast= applies to a single variable"),
        ({"reference": "rest"}, "needs group="),
    ],
)
def test_what_is_no_contrast_is_refused(four, question, message):
    with pytest.raises((ValueError, TypeError), match=message):
        dk.tl.ewas(four, **{"variable": "x"} | question)


def test_a_saved_contrast_is_repeated(four, tmp_path):
    dk.tl.scan(four, "x", contrast=WEIGHTS, **QUICK)
    four.write_h5ad(tmp_path / "study.h5ad")
    saved = ad.read_h5ad(tmp_path / "study.h5ad")
    stored = Result.read(saved, "scan")
    assert stored.params["contrast"] == "x: 0.75*b/1 + 0.25*c vs a"
    assert_allclose(registry.repeat(stored, saved).regions["pvalue"], stored.regions["pvalue"])
    assert_allclose(dk.get.probes(saved, "scan")["estimate"][:10], combined(level_means(m_values(four), four))[:10])


@pytest.mark.calibration
def test_a_contrast_holds_its_rate_with_a_rare_noisy_level():
    level = np.repeat(list("abc"), [14, 14, 4])
    runs = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        noise = rng.normal(0, 0.4, (32, 200)) * np.where(level == "c", 2, 1)[:, None]
        study = from_m_values(noise + np.outer((level == "b") * 1.0 - (level == "c"), rng.normal(size=200)), x=level)
        runs.append(smallest_padj(ewas(study, "x", contrast={"b": 0.5, "c": 0.5, "a": -1}, rng=seed), "fwer"))
    assert_holds_its_rate(runs)


def test_the_fdr_of_several_analyses_is_that_of_their_pooled_tests():
    p = np.random.default_rng(0).random((3, 2000))
    p[:, :300] **= 12
    own = [stats.false_discovery_control(each) for each in p]
    pooled = stats.false_discovery_control(p.ravel())
    found = np.concatenate(fdr_over_all(own))
    assert (found >= pooled * (1 - 1e-9)).all()
    assert (found < 0.05).sum() > 0.98 * (pooled < 0.05).sum()


def test_a_lone_hit_pays_for_all_analyses_and_none_gains_from_the_others():
    null = np.array([0.04, 0.9, np.nan])
    assert_allclose(fdr_over_all([null, np.array([0.8]), np.array([])])[0], [0.12, 1, np.nan])
    assert_allclose(fdr_over_all([null, np.full(100, 1e-9)])[0], null)


def test_each_comparison_is_the_methods_own_with_a_stricter_padj(four):
    dk.tl.compare_groups(four, "x", reference="pairs", covariates="age", correction="bonferroni", **QUICK)
    table = dk.get.comparisons(four)
    assert list(table)[:3] == ["group", "reference", "probe_id"]
    assert table.value_counts(["group", "reference"]).tolist() == [60] * 6
    alone = ewas(four, "x", group="c", reference="b/1", covariates="age", correction="bonferroni")
    own = table.query("group == 'c' and reference == 'b/1'").set_index("probe_id").loc[alone.index]
    assert_allclose(own[["estimate", "pvalue", "padj_alone"]], alone[["estimate", "pvalue", "padj"]])
    assert_allclose(own["padj"], np.minimum(6 * alone["padj"], 1))


def test_comparisons_of_regions_can_be_saved_sliced_and_used(four, tmp_path):
    dk.tl.compare_groups(four, "x", method="scan", groups=["b/1", "c"], options={"max_gap": 500}, **QUICK)
    four.write_h5ad(tmp_path / "study.h5ad")
    saved = ad.read_h5ad(tmp_path / "study.h5ad")[:, :40].copy()
    hits = dk.get.comparisons(saved, alpha=0.05).query("group == 'b/1'")
    assert hits[["reference", "Start", "End"]].to_numpy().tolist() == [["rest", 99, 1000]]
    assert_allclose(dk.get.probes(saved, "groups_b_1_vs_rest")["padj"][:10], hits["padj"].iloc[0])
    assert saved.uns["groups_c_vs_rest"]["params"]["max_gap"] == 500

    dk.tl.ewas(saved, "age", key_added="groups_c_vs_rest", inference="published")
    with pytest.raises(ValueError, match="deleted or replaced"):
        dk.get.comparisons(saved)


def test_levels_that_would_be_stored_alike_are_refused(four):
    four.obs["x"] = four.obs["x"].replace("c", "b_1")
    with pytest.raises(ValueError, match="'b/1', 'b_1', which are the same"):
        dk.tl.ewas(four, "x", contrast={"b/1": 1, "a": -1})


def test_comparing_again_replaces_all_earlier_comparisons(four):
    dk.tl.compare_groups(four, "x", reference="pairs", **QUICK)
    dk.tl.compare_groups(four, "x", groups=["c"], key_added="other", **QUICK)
    dk.tl.compare_groups(four, "x", groups=["a"], **QUICK)
    assert set(four.varm) == {"groups_a_vs_rest", "other_c_vs_rest"}
    assert {key for key in four.uns if "_vs_" in key} == set(four.varm)


@pytest.mark.parametrize("reference", ["day0", "day10"])
def test_a_level_has_one_colour_in_all_tracks_of_a_region(four, reference):
    four.obs["visit"] = np.resize(["day0", "day2", "day10"], 30)
    dk.tl.ewas(four, "visit", reference=reference, **QUICK)
    top, effects, *_ = dk.pl.region(four, "ewas").axes
    of_levels = {line.get_label().split()[0]: to_rgb(line.get_color()) for line in top.get_legend().get_lines()}
    assert list(of_levels) == ["day0", "day2", "day10"]
    of_terms = {points.get_label(): tuple(points.get_facecolor()[0, :3]) for points in effects.collections}
    assert of_terms == {f"visit[{level}]": colour for level, colour in of_levels.items() if level != reference}


def test_nothing_is_written_unless_every_comparison_succeeds(four):
    four.obs.loc["s0029", "x"] = "e"
    with pytest.raises(ValueError, match="x: e vs a rests on the single samples"):
        dk.tl.compare_groups(four, "x", reference="a", **QUICK)
    assert not four.uns
    assert not four.varm


def test_the_option_reads_weights_as_they_were_written():
    rng = np.random.default_rng(0)
    levels = ["a", "2", "b/1", "ER-", "+", ">=50", "x=1 y", "II, early", "größe", "1e3", "rest", "-1"]
    for _ in range(300):
        chosen = rng.choice(levels, rng.integers(1, 6), replace=False)
        weights = {
            str(level): round(rng.normal(), rng.integers(9)) * 10.0 ** int(rng.integers(-9, 9)) for level in chosen
        }
        space = " " * rng.integers(2)
        text = f",{space}".join(f"{level}{space}={space}{weight}" for level, weight in weights.items())
        assert parse_contrast(text) == weights, text


def test_the_option_takes_fractions():
    assert parse_contrast(">=50=1/3, II, early=2/3,a=-1") == {">=50": 1 / 3, "II, early": 2 / 3, "a": -1}


@pytest.mark.parametrize("text", ["", "(b+c)/2-a", "b=0,5,c=0,5,a=-1", "b=x,a=-1", "b=1/0,a=-1", "b=1,b=-1", "b=1,a"])
def test_the_option_refuses_what_it_cannot_read(text):
    with pytest.raises(ValueError, match="--contrast"):
        parse_contrast(text)


def test_a_formula_among_the_covariates_keeps_its_commas():
    options = make_parser().parse_args(["run", "x", "--out=o", "--covariates", "sex,~ bs(age, df=4) + `a, b`,bmi (kg"])
    assert options.covariates == ["sex", "~ bs(age, df=4) + `a, b`", "bmi (kg"]


@pytest.fixture
def run(four, tmp_path, monkeypatch):
    """Run the command without its report, and return the study that it wrote."""
    monkeypatch.setattr(pipeline.pl, "report", lambda *_, **__: None)
    four.write_h5ad(tmp_path / "in.h5ad")

    def run(*options, start=(str(tmp_path / "in.h5ad"), "--methods", "ewas", "--inference", "published")):
        main(["run", *start, *options, "--out", str(tmp_path / "out"), "--overwrite"])
        return ad.read_h5ad(tmp_path / "out" / "study.h5ad")

    return run


def test_the_command_takes_a_formula_and_a_contrast_and_repeats_them(run, four, tmp_path):
    assert run("--variable", "~ x:age").uns["ewas"]["params"]["contrast"] == "x:age"
    run("--variable", "x", "--contrast", "b/1=3/4, c=0.25, a=-1")
    again = run(start=[f"@{tmp_path / 'out' / 'dmrkit-settings.txt'}"])
    assert_allclose(again.varm["ewas"]["estimate"], combined(level_means(m_values(four), four)))


def test_the_command_compares_all_groups_and_counts_hits_at_its_alpha(run, tmp_path, caplog):
    caplog.set_level("INFO", "dmrkit")
    run("--variable", "x", "--all-groups", "--alpha", "0.001")
    table = pd.read_csv(tmp_path / "out" / "ewas_groups.tsv", sep="\t")
    assert list(table)[:3] == ["group", "reference", "probe_id"]
    assert table.groupby("group").size().to_dict() == dict.fromkeys(SIZES, 60)
    n_hits = (table.query("group == 'c'")["padj"] < 0.001).sum()
    assert f"c vs rest (30 samples): {n_hits} of 60 probes at 0.1% FDR" in caplog.text
    assert len((tmp_path / "out" / "ewas_groups_b_1_vs_rest.bed").read_text().splitlines()) == 10

    again = run("--variable", "x", "--group", "c", "--reference", "rest", "--min-delta", "0.1")
    assert again.uns["ewas"]["params"]["min_delta"] == 0.1
    assert not list((tmp_path / "out").glob("*groups*"))
