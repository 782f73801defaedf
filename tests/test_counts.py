"""Every tool weighs counts by their depth."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from anndata import AnnData
from helpers import EVERY, assert_same, result
from null_studies import assert_holds_its_rate, smallest_padj
from numpy.testing import assert_allclose
from scipy import special, stats

import dmrkit as dk
from dmrkit._core.container import Samples
from dmrkit._core.counts import Reads, ScaledResiduals
from dmrkit._design.design import build_design


def counted(rng, n, depth=10, n_sites=600, change=0.0, dispersion=0.03, **obs):
    """Return n against n beta-binomial counts. ``depth`` is per sample, and ``change`` in logits per site."""
    x, level = np.arange(2 * n) % 2, np.repeat(rng.choice([-2.5, 1, 2.5], n_sites // 50), 50)
    mean, size = special.expit(level + np.outer(x, change)), 1 / dispersion - 1
    reads = rng.poisson(np.broadcast_to(depth, 2 * n)[:, None], mean.shape)
    methylated = rng.binomial(reads, rng.beta(mean * size, (1 - mean) * size))
    end = 60 * np.arange(1, n_sites + 1)
    var = pd.DataFrame({"Chromosome": "chr1", "Start": end - 1, "End": end, "sea": True}).rename(index="site{}".format)
    var["stretch"] = (np.arange(n_sites) // 20).astype(str)
    obs = pd.DataFrame({"x": x, **obs}).rename(index="s{:03}".format)
    betas = np.where(reads > 0, methylated / reads.clip(1), np.nan)
    return AnnData(betas, obs, var, layers={"coverage": reads.astype(np.uint16)})


def test_residuals_are_those_of_weighted_least_squares():
    study = counted(rng := np.random.default_rng(0), 6, n_sites=50, age=rng.normal(size=12))
    model = build_design(Samples(study, study), "x", "age").model
    depth = study.layers["coverage"].T.astype(float)
    weighed = ScaledResiduals.of(Reads.of(study.X.T.copy(), depth), model, 0.1)
    for betas, reads, scores in zip(study.X.T, depth, weighed.scores, strict=True):
        weights = reads / (1 + 0.1 * (reads - 1))
        fit, mean = sm.WLS(betas, sm.add_constant(study.obs["age"]), weights).fit(), np.average(betas, weights=weights)
        assert_allclose(scores * np.sqrt(mean * (1 - mean)), fit.wresid, atol=1e-9)


@pytest.mark.parametrize("dispersion", [0.02, 0.2])
def test_the_dispersion_is_found(dispersion):
    study = counted(np.random.default_rng(0), 10, 20, 2000, dispersion=dispersion)
    dk.tl.ewas(study, "x", n_perms=9)
    assert study.uns["ewas"]["params"]["dispersion"] == pytest.approx(dispersion, rel=0.2)


@pytest.mark.parametrize("key", EVERY)
@pytest.mark.calibration
def test_a_difference_in_depth_is_no_effect(key):
    own = {"region": "stretch"} if key == "rda" else {}
    studies = (counted(np.random.default_rng(seed), 10, np.tile([30, 8], 10)) for seed in range(20))
    assert_holds_its_rate([smallest_padj(result(study, key, "x", **own, n_perms=99)) for study in studies])


def test_without_the_depth_it_would_be():
    study = counted(np.random.default_rng(0), 10, np.tile([30, 8], 10))
    del study.layers["coverage"]
    assert (result(study, "scan", "x")["padj"] < 0.05).sum() > 1


def test_proportions_as_the_first_release_stored_them_give_the_same():
    study = counted(np.random.default_rng(0), 4)
    old, depth = study.copy(), study.layers["coverage"]
    old.X = (study.X * depth + 0.5) / (depth + 1)
    for key in ("scan", "ewas"):
        assert_same(result(old, key, "x"), result(study, key, "x"))


@pytest.mark.parametrize(("n", "depth"), [(2, 30), (3, 10), (10, 5)])
def test_scan_returns_whole_regions(n, depth):
    change, firsts = np.zeros(5000), np.arange(100, 5000, 250)
    change[(firsts[:, None] + np.arange(40)).ravel()] = -1.5
    study = counted(np.random.default_rng(1), n, depth, 5000, change)
    study.uns["truth"] = pd.DataFrame({"Chromosome": "chr1", "Start": 60 * firsts + 59, "End": 60 * (firsts + 40)})
    dk.tl.scan(study, "x")
    hits, found = dk.get.regions(study, "scan", alpha=0.05), dk.get.recovery(study, "scan")
    assert found["found"].mean() >= 0.75
    assert len(hits) <= found["found"].sum() + 3
    assert found.query("found")["jaccard"].median() > 0.8
    assert (hits["direction"] == "down").mean() > 0.85

    best = hits.iloc[0]
    inside = study[:, (study.var["Start"] >= best["Start"]) & (study.var["End"] <= best["End"])]
    inside = inside[:, inside.varm["scan"]["status"] == "ok"]
    reads = inside.layers["coverage"]
    for level in (0, 1):
        pooled = np.nansum((inside.X * reads)[level::2], axis=0) / reads[level::2].sum(axis=0)
        assert best[f"mean_beta_{level}"] == pytest.approx(np.nanmean(pooled))
    assert best["mean_depth"] == pytest.approx(reads.mean())


@pytest.mark.parametrize("design", [{"subject": "pair"}, {"covariates": "pair"}, {"covariates": "side"}])
@pytest.mark.calibration
def test_other_differences_do_not_pass_through_the_depth(design):
    """The covariate has large effects, and the cases are read less deeply."""
    pair, smallest = np.arange(24) // 2, []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        study = counted(rng, 12, np.tile([30, 8], 12), pair=pd.Categorical([f"p{i}" for i in pair]), side=pair % 3 == 0)
        study.X[study.obs["side"]] = 1 - study.X[study.obs["side"]]
        smallest.append(smallest_padj(result(study, "scan", "x", **design, n_perms=99)))
    assert_holds_its_rate(smallest)


def test_the_estimate_of_a_change():
    study = counted(np.random.default_rng(0), 20, 20, change=np.full(600, 0.5))
    table = result(study, "ewas", "x")
    assert table["estimate"].mean() == pytest.approx(0.5 / np.log(2), rel=0.1)
    assert table["delta_beta"].mean() == pytest.approx(np.nanmean(study.X[1::2] - study.X[::2]), rel=0.05)


def from_counts(methylated, depth, **obs):
    study = counted(np.random.default_rng(0), len(depth) // 2, n_sites=depth.shape[1], **obs)
    study.X = np.where(depth > 0, methylated / depth.clip(1), np.nan)
    study.layers.update(coverage=depth, methylated=methylated)
    return study


def test_the_estimate_is_the_log_odds_ratio_of_the_pooled_reads():
    study = counted(np.random.default_rng(0), 4, np.tile([30, 5], 4), 100, change=np.full(100, 2.0))
    methylated, depth = (part.to_numpy(float).reshape(4, 2, -1).sum(axis=0) for part in dk.get.counts(study))
    shares, n_reads = methylated / depth, stats.hmean(depth)

    def plain(shares, n_reads):
        return np.diff(special.logit((shares * n_reads + 0.5) / (n_reads + 1)), axis=0)[0] / np.log(2)

    sites = result(study, "ewas", "x")
    assert_allclose(sites["estimate"], np.where(sites["status"] == "ok", plain(shares, n_reads), np.nan), atol=1e-9)
    expected = plain(shares.reshape(2, 5, 20).mean(axis=2), n_reads.reshape(5, 20).sum(axis=1))
    assert_allclose(result(study, "region_mean", "x")["estimate"], expected)


@pytest.mark.parametrize(
    ("design", "formula", "tested"),
    [
        ({"variable": "age"}, "age", "age"),
        ({"variable": "site", "covariates": "age"}, "age + site", "site"),
        ({"variable": "site", "group": "c", "reference": "a"}, "site", "T.c"),
        ({"variable": "x", "subject": "pair"}, "C(pair) + x", "^x"),
        ({"variable": "~ x:age"}, "x * age", ":"),
    ],
)
def test_delta_beta_is_that_of_least_squares_on_pooled_reads(design, formula, tested):
    rng = np.random.default_rng(0)
    obs = {"age": rng.normal(size=18), "site": np.repeat(["a", "b", "c"], 6), "pair": np.arange(18) // 2}
    study = counted(rng, 9, rng.integers(8, 60, 18), 50, **obs)
    found = result(study, "ewas", **design, n_perms=9).filter(like="delta_beta").dropna(axis=1, how="all")
    for site in found.dropna().index[:5]:
        table = study.obs.assign(beta=study.to_df()[site], depth=study.to_df("coverage")[site] * 1.0).dropna()
        alike = table.groupby([name for name in study.obs if name in re.findall(r"\w+", formula)])["depth"]
        fit = smf.wls(f"beta ~ {formula}", table, weights=table["depth"] / alike.transform("mean")).fit()
        assert_allclose(found.loc[site], fit.params.filter(regex=tested), atol=1e-9)


def with_logits(logits, seed=0, **obs):
    """Return 200 sites at which the samples have these log2 odds, and depths from 10 to 80."""
    rng = np.random.default_rng(seed)
    depth = rng.poisson(np.linspace(10, 80, len(logits))[:, None], (len(logits), 200))
    return from_counts(rng.binomial(depth, special.expit(np.log(2) * logits)[:, None]), depth, **obs)


@pytest.mark.parametrize(
    ("design", "formula", "tested"),
    [
        ({"variable": "age"}, "age", "age"),
        ({"variable": "x", "covariates": ["side", "age"]}, "side + age + x", "x"),
        ({"variable": "~ x:side"}, "x * side", "x:side"),
        ({"variable": "x", "subject": "pair"}, "C(pair) + x", "x"),
    ],
)
def test_the_estimate_is_that_of_a_logistic_regression(design, formula, tested):
    number = np.arange(32)
    obs = {"age": np.random.default_rng(0).normal(size=32), "side": number // 2 % 2, "pair": number // 2}
    study = with_logits(-3 + 2 * (number % 2) + 3 * obs["side"] + obs["age"] / 2, **obs)
    found = result(study, "ewas", **design, n_perms=9)
    for site in found.index[:3]:
        table = study.obs.assign(beta=study.to_df()[site], depth=study.to_df("coverage")[site] * 1.0)
        fit = smf.glm(f"beta ~ {formula}", table, family=sm.families.Binomial(), var_weights=table["depth"]).fit()
        # Half a read of each kind is added to some hundreds.
        assert found.loc[site, "estimate"] == pytest.approx(fit.params[tested] / np.log(2), rel=0.02, abs=0.04)


@pytest.mark.parametrize("depths", [(60, 5), (5, 60)])
def test_a_deeper_group_does_not_set_a_covariates_slope(depths):
    rng, x = np.random.default_rng(0), np.arange(40) % 2
    age = rng.normal(size=40) + 1.5 * x
    truth = special.expit(-3 + 0.4 * x + 1.5 * age)
    depth = np.tile(np.array(depths)[x, None], 400)
    study = from_counts(rng.binomial(depth, truth[:, None]), depth, age=age)
    expected = sm.OLS(truth, np.c_[np.ones(40), age, x]).fit().params[-1]
    assert result(study, "ewas", "x", covariates="age", n_perms=9)["delta_beta"].mean() == pytest.approx(
        expected, abs=0.01
    )


def test_the_odds_ratio_of_shallow_pairs_is_not_inflated():
    rng, number = np.random.default_rng(0), np.arange(80)
    truth = special.expit(np.log(2) * (rng.normal(-1, 1, (40, 300)).repeat(2, axis=0) + 2 * (number % 2)[:, None]))
    depth = rng.poisson(2, truth.shape)
    study = from_counts(rng.binomial(depth, truth), depth, pair=number // 2)
    assert result(study, "ewas", "x", subject="pair", n_perms=9)["estimate"].median() == pytest.approx(2, rel=0.15)


def test_dmrcate_keeps_as_many_sites_as_ewas_finds_among_constant_ones():
    change = np.where(np.arange(3000) % 300 < 30, -3.0, 0)
    study = counted(np.random.default_rng(0), 2, 20, 3000, change)
    study.X[:, np.arange(3000) % 300 >= 200] = 0 * study.X[:, np.arange(3000) % 300 >= 200]
    n_hits = (result(study, "ewas", "x", inference="published")["padj"] < 0.05).sum()
    assert n_hits > 50
    assert (
        dk.tl.dmrcate(study, "x", inference="published", copy=True).uns["dmrcate"]["regions"]["n_cpgs"].sum() >= n_hits
    )


@pytest.mark.parametrize("key", ["ewas", "region_mean"])
def test_effects_that_add_as_log_odds_are_no_interaction(key):
    number = np.arange(40)
    side = number // 2 % 2
    study = with_logits(-5 + 3 * (number % 2) + 2 * side, side=side)
    table = result(study, key, "~ x:side", n_perms=199)
    assert not (table["padj"] < 0.05).any()
    assert table["estimate"].mean() == pytest.approx(0, abs=0.1)
    assert result(study, key, "x", covariates="side", n_perms=9)["estimate"].mean() == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("key", ["ewas", "region_mean"])
def test_intervals_cover_a_large_change_at_unequal_depths(key):
    change = np.where(np.arange(5000) // 20 % 2, 0.0, -2.0)
    study = counted(np.random.default_rng(0), 5, np.tile([30, 5], 5), 5000, change)
    study = study[:, np.nanmean(study.X[::2].reshape(5, -1, 50), axis=(0, 2)).repeat(50) > 0.5].copy()
    study = study[:, study.var["stretch"].map(study.var["stretch"].value_counts()) == 20].copy()
    table = result(study, key, "x", n_perms=99)
    changed = (table["name"] if key == "region_mean" else study.var["stretch"]).astype(int) % 2 == 0
    table = table[changed].dropna(subset="pvalue")
    assert (table["ci_low"] < -2 / np.log(2)).mean() > 0.93
    assert (table["ci_high"] > -2 / np.log(2)).mean() > 0.93
    assert (table["ci_high"] - table["ci_low"]).median() < 1.5 * 2 * 1.96 * table["estimate"].std()


@pytest.mark.parametrize("key", [key for key in EVERY if key not in ("diff_variance", "blockfinder", "rda_scan")])
@pytest.mark.parametrize("reads", [1, 20])
def test_a_complete_switch_is_found(key, reads):
    depth = np.full((16, 400), reads)
    methylated = np.random.default_rng(0).binomial(depth, 0.4)
    methylated[:, 200:220] = reads * (np.arange(16) % 2)[:, None]
    own = {"rda": {"region": "stretch"}, "probe_lasso": {"min_cpgs": 1}}.get(key, {})
    table = result(from_counts(methylated, depth), key, "x", **own)
    best = table.loc[table["neg_log10_p"].idxmax()]
    assert best["padj"] < 0.05
    # A method that smooths or whitens takes in some unchanged neighbours.
    assert best["delta_beta"] > (0.5 if key in ("combp", "dmrcate", "dmrff", "probe_lasso", "sliding_window") else 0.9)
    assert np.isfinite(best[["estimate", "statistic", "ci_low", "ci_high"]].to_numpy(float)).all()


@pytest.mark.parametrize("key", ["scan", "dmrcate", "gbdmr", "bumphunter"])
def test_so_it_is_without_the_depth_where_the_variance_is_moderated(key):
    depth = np.full((16, 400), 20)
    methylated = np.random.default_rng(0).binomial(depth, 0.4)
    methylated[:, 200:220] = 20 * (np.arange(16) % 2)[:, None]
    study = from_counts(methylated, depth)
    del study.layers["coverage"]
    hits = result(study, key, "x").query("padj < 0.05")
    assert hits["delta_beta"].max() > 0.8


@pytest.mark.parametrize("has_methylated", [True, False])
@pytest.mark.parametrize("change", [np.log1p, np.sqrt, lambda betas: 0.9 * betas])
def test_a_transformed_x_is_refused_and_the_advice_works(change, has_methylated):
    depth = np.full((8, 200), 12)
    study = from_counts(np.random.default_rng(0).binomial(depth, 0.4), depth)
    expected, methylated = result(study, "ewas", "x"), study.layers["methylated"]
    if not has_methylated:
        del study.layers["methylated"]
    study.X = study.layers["changed"] = change(study.X)
    with pytest.raises(ValueError, match="X is not the share of reads"):
        dk.tl.ewas(study, "x")
    assert result(study, "ewas", "x", layer="changed")["pvalue"].notna().all()
    study.X = methylated / study.layers["coverage"]
    assert_same(result(study, "ewas", "x"), expected)


def test_proportions_in_whole_percent_are_still_counts():
    study = counted(np.random.default_rng(0), 4, 20)
    expected, study.X = result(study, "ewas", "x"), study.X.round(2)
    assert_same(result(study, "ewas", "x"), expected)


def test_the_engine_learns_from_the_few_testable_sites_of_sparse_data():
    study = counted(np.random.default_rng(0), 5, n_sites=12_000)
    study.X[3::2, 300:] = np.nan
    assert_same(result(study, "ewas", "x")[:300], result(study[:, :300].copy(), "ewas", "x"))


def test_planting_and_shuffling_keep_the_counts():
    planted = dk.datasets.plant(
        counted(np.random.default_rng(0), 8, n_sites=2000), "x", n_regions=5, n_cpgs=20, effect=2
    )
    assert_allclose(np.nan_to_num(planted.X) * planted.layers["coverage"], planted.layers["methylated"])
    dk.tl.scan(planted, "x", n_perms=99)
    dk.tl.null_check(planted, "scan", n_shuffles=10)
    assert dk.get.recovery(planted, "scan")["found"].sum() >= 3
    assert planted.uns["null_check"]["n_false_alarms"] <= 2


def test_counts_on_disk_give_the_same(tmp_path):
    study = counted(np.random.default_rng(0), 4)
    dk.io.write_zarr(study, tmp_path / "study.zarr")
    assert_same(result(dk.io.read_zarr(tmp_path / "study.zarr"), "scan", "x"), result(study, "scan", "x"))


def test_what_cannot_be_weighed_is_refused():
    study = counted(np.random.default_rng(0), 4)
    with pytest.raises(ValueError, match="median of proportions depends on their depth"):
        dk.tl.region_mean(study, "x", region="stretch", summary="median")
    study.layers["coverage"] = study.layers["coverage"] / 3
    with pytest.raises(ValueError, match="has to count reads"):
        dk.tl.scan(study, "x")
