"""What stands beside a p-value, in a plot or in the report, is what was tested and how."""

import re
from html import unescape

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dmrkit as dk
from dmrkit._core.results import Result
from dmrkit.pl._associations import Variables
from dmrkit.pl._report import methods

CELLS = ["control, early", "case, early", "control, late", "case, late"]


@pytest.fixture
def visited(study):
    study.obs["visit"] = np.tile(["early", "early", "late", "late"], study.n_obs // 4)
    study.obs["dose"] = np.random.default_rng(0).permutation(study.n_obs).astype(float)
    return study


def ticks(ax):
    return [re.sub(r"\s*\(.*", "", tick.get_text()).replace("\n", " ") for tick in ax.get_xticklabels()]


def test_an_interaction_of_levels_shows_each_combination(visited):
    dk.tl.ewas(visited, "~ group:visit", inference="published")
    probe = visited.var_names[7]
    cells = visited.obs["group"].astype("str") + ", " + visited.obs["visit"]
    ax = dk.pl.probe(visited, probe)
    assert ticks(ax) == CELLS
    _, *named = dk.pl.heatmap(visited, "ewas", probe).get_legend().get_texts()
    assert [text.get_text().split(" (")[0] for text in named] == CELLS
    for cell, points in zip(CELLS, ax.collections, strict=True):
        assert_allclose(points.get_offsets()[:, 1], visited[cells == cell, probe].X.ravel())
    lines = dk.pl.region(visited, "ewas", probe, flank=0).axes[0].lines
    means = {line.get_label().split(" (")[0]: line.get_ydata()[0] for line in lines}
    assert means == pytest.approx(visited.to_df()[probe].groupby(cells).mean().to_dict())


@pytest.mark.parametrize("test", ["formula", "cell type"])
def test_an_interaction_with_a_measurement_shows_each_groups_slope(visited, test):
    visited.obs = visited.obs.assign(T=visited.obs["dose"] / 100, B=1 - visited.obs["dose"] / 100)
    if test == "formula":
        dk.tl.ewas(visited, "~ group:T", inference="published", key_added="cell_type_T")
    else:
        dk.tl.cell_type_effects(visited, "group", fractions=["T", "B"], inference="published")
    ax = dk.pl.probe(visited, visited.var_names[7], key="cell_type_T")
    for level, line in zip(("control", "case"), ax.lines, strict=True):
        own = visited[visited.obs["group"] == level]
        assert_allclose(np.polyfit(*line.get_data(), 1), np.polyfit(own.obs["T"], own.X[:, 7], 1))


def test_formulas_of_one_measurement(visited):
    dk.tl.ewas(visited, "~ I(dose >= 10)", inference="published")
    assert ticks(dk.pl.probe(visited)) == ["0 to 9", f"10 to {visited.n_obs - 1}"]
    dk.tl.ewas(visited, "~ dose + I(dose**2)", inference="published")
    curve = dk.pl.probe(visited, visited.var_names[7]).lines[0].get_data()
    assert_allclose(np.polyfit(*curve, 2), np.polyfit(visited.obs["dose"], visited.X[:, 7], 2))


def test_chromosomes_keep_their_names(study):
    names = ["Chr1", "Chr2", "Chr3", "Chr4", "chr2L", "scaffold_50"]
    study.var["Chromosome"] = study.var["Chromosome"].cat.rename_categories(names)
    dk.tl.ewas(study, "group", inference="published")
    assert sorted(ticks(dk.pl.manhattan(study, "ewas"))) == names
    last = study[:, study.var["Chromosome"] == "scaffold_50"].copy()
    assert dk.pl.manhattan(last, "ewas").get_xlabel().startswith("Position on scaffold_50 ")


def test_the_methods_say_how_many_p_values_were_extrapolated(study):
    dk.tl.ewas(study, "group")
    result = Result.read(study, "ewas")
    text = " ".join(methods.paragraph([], {"ewas": result}, 0.05, "CpG"))
    assert f"{result.probes['extrapolated'].sum()} tests (" in text
    assert "extrapolated from a normal tail" in text
    result.probes = result.probes.assign(extrapolated=False)
    assert "extrapolated" not in " ".join(methods.paragraph([], {"ewas": result}, 0.05, "CpG"))


def test_components_are_related_to_every_column():
    random = np.random.default_rng(0)
    obs = pd.DataFrame({"group": list("ab") * 30, "plate": np.repeat(list("PQR"), 20), "name": range(60)}).astype("str")
    obs = obs.assign(title=obs["group"].str.upper(), chip=random.permutation(np.repeat(list("abcdefghijklmno"), 4)))
    scores = 5.0 * np.c_[obs["plate"] == "P", obs["group"] == "a"] + random.normal(size=(60, 2))
    found = Variables.of(obs[["group"]], obs, None, scores - scores.mean(axis=0), np.array([0.5, 0.3]))
    assert list(found.table) == ["group", "plate", "title", "chip"]
    first = pd.Series(scores[:, 0])
    within = (first - first.groupby(obs["plate"]).transform("mean")).pow(2).sum() / 57
    assert found.explained.loc["plate", 0] == pytest.approx(1 - within / first.var())
    assert found.drivers == {"plate": 0}


def test_the_report_names_the_plate(study, tmp_path):
    study.obs["plate"] = np.tile(["A", "A", "B", "B"], study.n_obs // 4)
    study.X[study.obs["plate"] == "A"] **= 3
    dk.tl.ewas(study, "group", inference="published")
    dk.pl.report(study, tmp_path / "report.html", n_top=0)
    assert re.search(r"plate explains \d+% of PC1", unescape((tmp_path / "report.html").read_text()))
