"""Plots show the numbers that are stored."""

from itertools import combinations

import numpy as np
import pytest
from helpers import TOOLS
from numpy.testing import assert_allclose

import dmrkit as dk
from dmrkit.pl import _style as style


def points(ax, *colours):
    return np.vstack(
        [line.get_xydata() for line in ax.lines if line.get_color() in colours and line.get_marker() == "o"]
    )


def labels(ax):
    return [text for text in ax.texts if text.get_text()]


@pytest.mark.parametrize("key", TOOLS)
def test_manhattan_puts_the_hits_above_its_line(study, key):
    TOOLS[key](study, "group")
    ax, tests = dk.pl.manhattan(study, key), dk.get.regions(study, key)
    hits, rest = points(ax, style.RED), points(ax, *style.GREYS)
    assert_allclose(hits[:, 1], tests.loc[tests["padj"] < 0.05, "neg_log10_p"])
    assert len(hits) + len(rest) == len(tests)
    assert rest[:, 1].max(initial=0) < ax.lines[-1].get_ydata()[0] <= hits[:, 1].min()
    assert [tick.get_text() for tick in ax.get_xticklabels()] == list("123456")
    assert "case vs control" in ax.get_title("left")


def test_manhattan_highlights_and_labels(golden):
    dk.tl.ewas(golden, "group")
    ax = dk.pl.manhattan(golden, "ewas", highlight="1:1,000-1,200", n_labels=3)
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
    assert_allclose(shown[r"\$case_\$"].xy, cases.mean(axis=0))
    assert f"= {stored['regions']['r2'][1]:.3f}" in ax.get_title("left")
    ax.figure.canvas.draw()
    assert not any(a.overlaps(b) for a, b in combinations([text.get_window_extent() for text in labels(ax)], 2))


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
