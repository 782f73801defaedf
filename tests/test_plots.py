"""Plots show the numbers that are stored."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from helpers import TOOLS
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import stats

import dmrkit as dk
from dmrkit.pl import _style as style


def points(ax, *colours):
    return np.vstack(
        [line.get_xydata() for line in ax.lines if line.get_color() in colours and line.get_marker() == "o"]
    )


def labels(ax):
    return [text for text in ax.texts if text.get_text() and text.get_visible()]


@pytest.mark.parametrize("key", TOOLS)
def test_manhattan_puts_the_hits_above_its_line(study, key):
    TOOLS[key](study, "group")
    ax, tests = dk.pl.manhattan(study, key), dk.get.regions(study, key)
    hits, rest = points(ax, style.RED), points(ax, *style.GREYS)
    assert_allclose(np.sort(hits[:, 1])[::-1], tests.loc[tests["padj"] < 0.05, "neg_log10_p"])
    assert len(hits) + len(rest) == len(tests)
    line = next(line for line in ax.lines if line.get_linestyle() == "--").get_ydata()[0]
    highest_other = rest[:, 1].max(initial=0)
    assert highest_other < line <= hits[hits[:, 1] > highest_other, 1].min()
    assert [tick.get_text() for tick in ax.get_xticklabels()] == list("123456")
    assert "case vs control" in ax.get_title("left")


def test_manhattan_highlights_and_labels(golden):
    dk.tl.ewas(golden, "group")
    ax = dk.pl.manhattan(golden, "ewas", highlight="1:1,000-1,200", n_labels=3)
    ax.figure.canvas.draw()
    assert sorted(points(ax, style.GREEN)[:, 0]) == [999.5, 1099.5, 1199.5]
    assert [text.get_text() for text in labels(ax)] == golden.varm["ewas"]["pvalue"].nsmallest(3).index.tolist()
    with pytest.raises(ValueError, match="Cannot highlight 'chr2'"):
        dk.pl.manhattan(golden, "ewas", highlight="chr2")


def test_biplot_shows_samples_centroids_arrows_and_cpgs(study):
    study.obs["group"] = study.obs["group"].cat.rename_categories({"case": "$case_$"})
    study.uns["group_colors"] = ["#ff0000", "#0000ff"]
    dk.tl.rda_region(study, ["group", "age"], region=["chr2", "chr1"], n_perms=99)
    ax, stored = dk.pl.rda_biplot(study, region="chr1", n_cpgs=3), study.uns["rda"]
    cases = stored["scores"][1][study.obs["group"] != "control"]
    assert_allclose(ax.collections[1].get_offsets(), cases)
    assert_allclose(ax.collections[1].get_facecolor()[0, :3], [0, 0, 1])
    shown = {text.get_text(): text for text in labels(ax)}
    assert set(shown) == {"control", r"\$case_\$", "age", *stored["regions"]["top_cpgs"][1].split(",")[:3]}
    assert_allclose([line for line in ax.lines if line.get_marker() == "P"][1].get_xydata()[0], cases.mean(axis=0))
    assert f"= {stored['regions']['r2'][1]:.3f}" in ax.get_title("left")
    ax.figure.canvas.draw()
    assert not any(a.overlaps(b) for a, b in combinations([Text.get_window_extent(text) for text in labels(ax)], 2))


def test_biplot_of_one_continuous_term(study):
    dk.tl.rda_region(study, "age", region="chr1", n_perms=99)
    ax = dk.pl.rda_biplot(study)
    assert_allclose(ax.collections[0].get_array(), study.obs["age"])
    assert ax.get_ylabel().startswith("Residual PC1")


def test_null_check_plot(study):
    dk.tl.ewas(study, "group")
    with pytest.raises(KeyError, match="no stored check"):
        dk.pl.null_check(study, "ewas")
    dk.tl.null_check(study, "ewas", n_shuffles=4)
    ax, check = dk.pl.null_check(study), study.uns["null_check"]
    assert_allclose(10 ** -ax.lines[0].get_xydata(), check["quantiles"][["expected", "median"]])
    assert f"{check['n_false_alarms']} of 4 shuffles" in ax.get_title("left")


@pytest.fixture
def analysed(study):
    study.var["gene"] = np.where(np.arange(400) < 70, "$ONE$;TWO", "")
    study.var["island_name"] = "chr1:2000-9000"
    study.uns["group_colors"] = ["#ff0000", "#0000ff"]
    for tool in (dk.tl.ewas, dk.tl.dmrff, dk.tl.gbdmr):
        tool(study, "group")
    return study


def test_region_tracks(analysed):
    first = analysed[:, :60]
    shown = f"chr1:1-{first.var['End'].iloc[-1]}"
    samples, effects, pvalues, bars, genes = dk.pl.region(analysed, "dmrff", shown, others="gbdmr").axes
    case, control = (first.X[first.obs["group"] == level] for level in ("case", "control"))
    means = samples.lines[1].get_ydata()
    assert samples.lines[1].get_color() == "#0000ff"
    assert_allclose(means[~np.isnan(means)], case.mean(axis=0))
    interval = np.array(samples.collections[3].get_segments())[:, :, 1]
    assert_allclose(interval.T, stats.ttest_1samp(case, 0).confidence_interval())
    assert_allclose(effects.collections[1].get_offsets(), np.c_[first.var["End"], case.mean(0) - control.mean(0)])
    assert_allclose(pvalues.collections[0].get_offsets()[:, 1], first.varm["ewas"]["neg_log10_p"], rtol=0.3, atol=0.1)
    assert [tick.get_text() for tick in bars.get_yticklabels()] == ["dmrff", "gbdmr", "CpG islands"]
    hits = dk.get.regions(analysed, "dmrff", alpha=0.05).query("Chromosome == 'chr1'")
    hits = hits[hits["Start"] < first.var["End"].iloc[-1]]
    assert sorted(path.vertices[0, 0] for path in bars.collections[0].get_paths()) == sorted(hits["Start"])
    assert {text.get_text() for text in genes.texts} == {r"\$ONE\$", "TWO"}
    with pytest.raises(ValueError, match="no probes in 'chr9'"):
        dk.pl.region(analysed, "dmrff", "chr9")


def test_a_long_region_gets_curves_with_bands(analysed):
    first = analysed[analysed.obs["group"] == "case", analysed.var["Chromosome"] == "chr1"]
    x = first.var["End"].to_numpy(float)
    distances = (x[:, None] - x) / max(np.ptp(x) / 40, np.median(np.diff(x)))
    kernel = stats.norm.pdf(distances) * (np.abs(distances) < 3)
    smoothed = first.X @ kernel.T / kernel.sum(axis=1)
    samples = dk.pl.region(analysed, "dmrff", "chr1").axes[0]
    means = samples.lines[1].get_ydata()
    assert_allclose(means[~np.isnan(means)], smoothed.mean(axis=0), rtol=1e-6)
    band = np.vstack([path.vertices for path in samples.collections[3].get_paths()])
    edges = pd.Series(band[:, 1]).groupby(band[:, 0]).agg(["min", "max"])
    assert_allclose(edges.T, stats.ttest_1samp(smoothed, 0).confidence_interval(), rtol=1e-6)


def test_the_data_fill_a_regions_axis_and_features_get_tracks(analysed):
    for index, hit in dk.get.regions(analysed, "dmrff", alpha=0.05).head(3).iterrows():
        own = pd.DataFrame(
            {"Chromosome": hit["Chromosome"], "Start": [hit["Start"], 10**8], "End": [hit["End"], 10**9]}
        )
        axes = dk.pl.region(analysed, "dmrff", index, features={"Enhancers": own}, genome="simulated").axes
        assert np.ptp(axes[2].collections[0].get_offsets()[:, 0]) > 0.85 * np.ptp(axes[2].get_xlim())
        assert axes[3].get_yticklabels()[-1].get_text() == "Enhancers"
        assert [path.vertices[0, 0] for path in axes[3].collections[-1].get_paths()] == [hit["Start"]]


def test_a_heatmap_of_the_best_hits(analysed):
    hits = analysed.varm["ewas"].query("padj < 0.05").nsmallest(12, "pvalue").index
    ax = dk.pl.heatmap(analysed, "ewas", n_top=12, annotations="sex")
    rows = [tick.get_text().split()[0] for tick in ax.get_yticklabels()]
    assert sorted(rows) == sorted(hits)
    shown, betas = np.asarray(ax.images[0].get_array()), analysed.to_df()[rows]
    order = [np.abs(betas.to_numpy() - column).max(axis=1).argmin() for column in shown.T]
    assert_allclose(shown.T, betas.iloc[order])
    for strip, name in zip(ax.child_axes[0].images[0].get_array(), ("group", "sex"), strict=True):
        assert (
            pd.factorize(pd.Series(map(tuple, strip)))[0].tolist()
            == pd.factorize(analysed.obs[name].iloc[order])[0].tolist()
        )

    best = dk.get.regions(analysed, "dmrff").iloc[0]
    means = analysed[:, best["probe_ids"].split(";")].X.mean(axis=1)
    assert_allclose(np.sort(dk.pl.heatmap(analysed, "dmrff", n_top=1).images[0].get_array()[0]), np.sort(means))


def test_qq_and_volcano(analysed):
    tests = analysed.varm["ewas"]
    drawn = points(ax := dk.pl.qq(analysed, "ewas"), style.RED, style.GREYS[0])
    assert_allclose(np.sort(10**-drawn, axis=0), np.c_[np.arange(1, 401) / 401, np.sort(tests["pvalue"])])
    assert f"= {stats.chi2.isf(tests['pvalue'].median(), 1) / stats.chi2.median(1):.2f}" in ax.get_title("left")
    down = tests.query("padj < 0.05 and delta_beta < 0")
    assert_allclose(points(dk.pl.volcano(analysed, "ewas"), style.BLUE), down[["delta_beta", "neg_log10_p"]])


def test_probe(analysed):
    ax, best = dk.pl.probe(analysed), analysed.varm["ewas"]["pvalue"].idxmin()
    assert_allclose(ax.collections[1].get_offsets()[:, 1], analysed[analysed.obs["group"] == "case", best].X[:, 0])
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["control\n(n = 40)", "case\n(n = 40)"]
    assert_allclose(dk.pl.probe(analysed, best, groupby="age").collections[0].get_offsets()[:, 0], analysed.obs["age"])


def test_block_heatmap(study):
    dk.tl.segment_blocks(study)
    ax, first = dk.pl.block_heatmap(study, region="chr1"), study[:, study.var["Chromosome"] == "chr1"]
    assert_allclose(ax.images[0].get_array(), np.corrcoef(first.X.T))
    sizes = first.varm["blocks"]["region"].value_counts(sort=False)
    assert [np.ptp(line.get_xdata()) for line in ax.lines] == sizes[sizes > 1].tolist()


def test_overlap_counts(analysed):
    dk.tl.ewas(analysed, "group", correction="bonferroni", key_added="strict")
    a, b = (analysed.varm[key]["padj"] < 0.05 for key in ("ewas", "gbdmr"))
    shown = [text.get_text() for text in dk.pl.overlap(analysed, ["ewas", "gbdmr"]).texts]
    assert shown == [
        f"ewas\n{a.sum()}",
        f"gbdmr\n{b.sum()}",
        *map(str, [(b & ~a).sum(), (a & ~b).sum(), (a & b).sum()]),
    ]
    keys = ["ewas", "gbdmr", "dmrff", "strict"]
    every = np.array([analysed.varm[key]["padj"] < 0.05 for key in keys])
    assert sum(bar.get_height() for bar in dk.pl.overlap(analysed, keys).patches) == every.any(axis=0).sum()


def test_many_points_are_thinned_without_losing_the_picture(tmp_path):
    rng, n = np.random.default_rng(0), 60_000
    table = pd.DataFrame(
        {"chr": "1", "pos": np.arange(1, n + 1), "p": rng.random(n) ** np.where(np.arange(n) % 999, 1, 20)}
    )
    ax = dk.pl.manhattan(dk.io.read_sumstats(table, genome="hg19"), "ewas")
    drawn = points(ax, style.RED, *style.GREYS)
    assert len(drawn) < 0.7 * n
    assert np.sum(drawn[:, 1] > 5) == np.sum(table["p"] < 1e-5)
    assert all(line.get_rasterized() for line in ax.lines[:4])
