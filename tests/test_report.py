"""The report holds what was found, gives away no sample, and works in a browser."""

import base64
import gzip
import json
import re
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import drawn_counts
from numpy.testing import assert_allclose
from scipy import stats
from test_concat import as_epic_v2

import dmrkit as dk
from dmrkit._analysis import registry
from dmrkit.pl._report.genes import _best
from dmrkit.pl._report.wording import SETTINGS

HTML, FORMULA = '</script><img src=x onerror="console.error(1)">', '=HYPERLINK("x")'
CASE = "<b>case</b>"


@pytest.fixture(scope="module")
def analysed():
    study = dk.datasets.simulate(40, 600, n_regions=5, effect=3, large_region=False)
    study.obs["group"] = study.obs["group"].cat.rename_categories({"case": CASE})
    study.obs_names = [HTML, *study.obs_names[1:]]
    study.X[0] = np.random.default_rng(0).permutation(study.X[0])
    dk.pp.check_samples(study)
    study = study[1:].copy()
    study.var["gene"] = [f"GENE{j // 10}" for j in range(600)]
    for planted, name in zip(study.uns["truth"].itertuples(), [HTML, FORMULA, "SEPT9"], strict=False):
        inside = (study.var["Chromosome"] == planted.Chromosome) & study.var["End"].between(planted.Start, planted.End)
        study.var.loc[inside, "gene"] = name
    for tool in (dk.tl.ewas, dk.tl.scan, dk.tl.dmrff):
        tool(study, "group")
    return study


@pytest.fixture(scope="module")
def path(analysed, tmp_path_factory):
    dk.pl.report(analysed, path := tmp_path_factory.mktemp("report") / "report.html")
    return path


def content_of(path):
    packed = re.search(r'<script id="content"[^>]*>(.*?)</script>', path.read_text("utf-8"))[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def loci_of(content):
    loci = pd.DataFrame({name: column for name, column in content["loci"].items() if name != "clumped"})
    chromosomes = np.array(content["chromosomes"])[loci["chromosome"]]
    return loci.assign(Chromosome=chromosomes, Start=loci["first"] - 1, End=loci["first"] - 1 + loci["width"])


def test_the_loci_are_the_merged_hits(analysed, path):
    loci = loci_of(content_of(path))
    keys = ["ewas", "scan", "dmrff"]
    merged = pd.DataFrame(dk.get.overlap(analysed, keys, level="regions")).merge(
        loci, on=["Chromosome", "Start", "End"]
    )
    assert len(merged) == len(loci) >= 5
    regions = pd.concat([pd.DataFrame(dk.get.regions(analysed, key, alpha=0.05)) for key in keys[1:]])
    inside = "Chromosome == @locus.Chromosome and Start >= @locus.Start and End <= @locus.End"
    for _, locus in merged.iterrows():
        assert locus["foundBy"] == ";".join(str(number) for number, key in enumerate(keys) if locus[key])
        assert locus["ids"].split(";") == list(analysed.var.query(inside).index)
        assert locus["nCpgs"] == len(analysed.var.query(inside))
        if len(own := regions.query(inside).sort_values("pvalue")):
            assert_allclose(
                locus[["effect", "padj"]].astype(float), own.iloc[0][["delta_beta", "padj"]].astype(float), 5e-3
            )


def test_a_picture_has_the_groups_means_and_each_gene_its_best_p_value(analysed, path):
    content = content_of(path)
    picture = content["pictures"]["0"]
    control, case = (analysed[analysed.obs["group"] == level, picture["ids"]].X for level in ("control", CASE))
    assert_allclose(picture["mean"], [control.mean(axis=0), case.mean(axis=0)], atol=6e-4)
    assert_allclose(picture["margin"][1], stats.sem(case) * stats.t.isf(0.025, len(case) - 1), atol=6e-4)
    assert_allclose(picture["effect"], case.mean(axis=0) - control.mean(axis=0), rtol=5e-3)
    genes, by_gene = content["genes"], analysed.varm["ewas"].groupby(analysed.var["gene"])["neg_log10_p"]
    assert genes["nTested"] == by_gene.size()[genes["names"]].tolist()
    assert_allclose(genes["best"][0]["logP"], by_gene.max()[genes["names"]], atol=6e-4)


def test_no_samples_value_can_be_worked_out(analysed, tmp_path):
    study = analysed.copy()
    cases = np.flatnonzero(study.obs["group"] == CASE)
    best = dk.get.regions(study, "scan").iloc[0]["probe_ids"].split(";")
    one, two = study.var_names.get_indexer(best[1:3])
    study.X[cases[1:], one] = study.X[cases[2:], two] = np.nan
    dk.tl.scan(study, "group")
    dk.pl.report(study, tmp_path / "report.html", "scan")
    (picture,) = [own for own in content_of(tmp_path / "report.html")["pictures"].values() if best[1] in own["ids"]]
    one, two = map(picture["ids"].index, best[1:3])
    assert [picture["mean"][1][one], picture["margin"][1][one], picture["effect"][one], picture["margin"][1][two]] == [
        None
    ] * 4

    patient = analysed[(analysed.obs["group"] == "control") | (np.arange(39) == cases[0])].copy()
    dk.tl.scan(patient, "group")
    dk.pl.report(patient, tmp_path / "report.html", "scan")
    pictures = content_of(tmp_path / "report.html")["pictures"].values()
    assert pictures
    assert not any("mean" in picture for picture in pictures)


def test_a_result_without_one_sample_gets_no_means(analysed, tmp_path):
    study = analysed.copy()
    study.obs["fewer"] = study.obs["group"].mask(np.arange(39) == 0)
    dk.tl.scan(study, "fewer", key_added="again")
    dk.pl.report(study, tmp_path / "report.html", ["scan", "again"])
    content = content_of(tmp_path / "report.html")
    shown = {
        (content["loci"]["result"][int(locus)], "mean" in picture, any(picture["effect"]))
        for locus, picture in content["pictures"].items()
    }
    assert shown == {(0, True, True), (1, False, False)}
    assert "More than one result" not in (tmp_path / "report.html").read_text()


def test_a_picture_has_all_hits_in_view(analysed, path):
    content = content_of(path)
    hits = dk.get.regions(analysed, "ewas", alpha=0.05)
    for locus, picture in content["pictures"].items():
        chromosome = content["chromosomes"][content["loci"]["chromosome"][int(locus)]]
        inside = hits.loc[(hits["Chromosome"] == chromosome) & hits["End"].between(*picture["view"]), "End"]
        assert [last for row in picture["bars"] if row["result"] == 0 for _, last in row["ends"]] == sorted(inside)


def text_of(study, tmp_path, **options):
    dk.pl.report(study, tmp_path / "report.html", **options)
    return " ".join((tmp_path / "report.html").read_text().split())


def test_a_gene_is_near_only_within_100_kb(study, tmp_path):
    dk.tl.ewas(study, "group")
    best = dk.get.regions(study, "ewas").iloc[0]
    for distance, is_near in ((90_000, True), (110_000, False)):
        start = best["End"] + distance
        gene = {"Chromosome": best["Chromosome"], "Start": start, "End": start + 500, "Strand": "+", "gene_name": "A"}
        dk.pl.report(study, tmp_path / "report.html", genes=pd.DataFrame([gene]))
        assert (content_of(tmp_path / "report.html")["loci"]["nearest"][0] == "A") == is_near


def test_replicate_probes_are_one_cpg_of_a_gene(study, tmp_path):
    study.var["gene"] = [f"GENE{j // 10}" for j in range(study.n_vars)]
    study = as_epic_v2(study)
    study.obs["group"] = np.resize(["a", "b"], study.n_obs)
    dk.tl.ewas(study, "group")
    dk.pl.report(study, tmp_path / "report.html")
    assert max(content_of(tmp_path / "report.html")["genes"]["nTested"]) == 10


def test_a_genes_best_test_is_its_hit_if_it_has_one():
    tests = pd.DataFrame({"gene": ["A", "A;B", "B"], "neg_log10_p": [1.5, 1.7, 1.0], "padj": [0.03, 0.07, 0.5]})
    assert _best(tests, 0.05)["padj"].to_dict() == {"A": 0.03, "B": 0.07}


def test_a_locus_counts_the_cpgs_that_were_tested(study, tmp_path):
    dk.tl.scan(study, "group")
    study.X[:, study.var_names.get_loc(dk.get.regions(study, "scan").iloc[0]["probe_ids"].split(";")[2])] = 0.5
    dk.tl.scan(study, "group")
    assert "at 399 probes" in text_of(study, tmp_path)
    regions = dk.get.regions(study, "scan", alpha=0.05)
    assert sorted(content_of(tmp_path / "report.html")["loci"]["nCpgs"]) == sorted(regions["n_cpgs"])


def test_the_words_are_those_of_what_was_done(study, tmp_path):
    discovery, validation = study[:40].copy(), study[40:].copy()
    dk.tl.scan(discovery, "group")
    dk.tl.replicate(validation, "group", discovery=discovery, key="scan")
    n_hits = len(dk.get.regions(discovery, "scan", alpha=0.05))
    assert re.search(f"at {n_hits} hits? of a discovery study", text_of(validation, tmp_path))

    dk.tl.bumphunter(study, "age", n_perms=20)
    text = text_of(study, tmp_path)
    assert "loess" not in text
    assert "in 80 samples." in text

    tiles = dk.pp.aggregate(
        drawn_counts(study.X, 20, np.random.default_rng(0), group=study.obs["group"].array), tiles=1000
    )
    dk.tl.ewas(tiles, "group")
    text = text_of(tiles, tmp_path)
    assert f"at {tiles.n_vars:,} tiles" in text
    assert "Single tiles were tested" in text


def test_every_setting_has_its_words():
    assert {name for tool in registry.tools().values() for name in tool.settings} <= set(SETTINGS)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # noqa: PLC0415 (slow to import)

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or pytest.fail("Install chromium."))


@pytest.fixture
def page(browser, path):
    page = browser.new_context(offline=True, viewport={"width": 390, "height": 800}).new_page()
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or complaints.append(request)
    )
    page.goto(path.as_uri())
    page.wait_for_selector("#qq .main-svg")
    yield page
    assert complaints == []


def rows(page):
    return [row.split("\t") for row in page.locator("#table tbody tr").all_inner_texts()]


@pytest.mark.browser
@pytest.mark.parametrize("gene", [HTML, FORMULA, "SEPT9"])
def test_a_gene_is_found_and_drawn_by_keyboard(page, analysed, gene):
    page.focus("#search")
    page.keyboard.type(gene.lower())
    assert f"{gene} was tested at {(analysed.var['gene'] == gene).sum()} CpGs, and has hits" in page.inner_text(
        "#status"
    )
    page.focus("#table tbody button")
    page.keyboard.press("Enter")
    assert gene in page.inner_text("#locus-name")
    page.wait_for_selector("#locus-plot .annotation-text")
    drawn = page.locator("#locus-plot text").all_text_contents()
    assert gene in drawn
    assert f"{CASE} ({(analysed.obs['group'] == CASE).sum()})" in drawn
    assert HTML in page.inner_text(".warning")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.browser
def test_searches_without_a_hit_and_by_probe_and_position(page, analysed):
    tests = analysed.varm["ewas"].groupby(analysed.var["gene"])["pvalue"].min()
    page.fill("#search", tests.idxmax())
    said = re.search(
        r"was tested at \d+ CpGs?, and has no hit\. Its best p-value: ewas ([\d.]+)", page.inner_text("#status")
    )
    assert float(said[1]) == pytest.approx(tests.max(), rel=0.01)
    page.fill("#search", "TP53")
    assert "No tested CpG is annotated to a gene called TP53" in page.inner_text("#status")
    best = dk.get.regions(analysed, "ewas").iloc[0]
    page.fill("#search", best["probe_id"])
    (found,) = rows(page)
    page.fill("#search", f"{best['Chromosome'].removeprefix('chr')}:{best['End']:,}")
    assert rows(page) == [found]


@pytest.mark.browser
def test_the_table_is_filtered_sorted_and_saved_as_text(page, path, tmp_path):
    loci = loci_of(content_of(path))
    least = loci.loc[loci["genes"].str.contains("SEPT9|HYPER|img"), "effect"].abs().nlargest(3).min()
    page.fill("#least", str(loci["effect"].abs().max()))
    assert len(rows(page)) == 1
    page.fill("#least", str(least))
    page.click("#table th:has-text('Change in beta')")
    expected = sorted(loci["effect"][loci["effect"].abs() >= least])
    assert [float(row[3]) for row in rows(page)] == expected
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(tmp_path / "loci.xlsx")
    header, *saved = openpyxl.load_workbook(tmp_path / "loci.xlsx").active.rows
    assert [cell.value for cell in header[:4]] == ["Position", "Genes", "CpGs", "Change in beta"]
    assert [row[3].value for row in saved] == expected
    assert {row[1].data_type for row in saved} == {"s"}
    assert all(any(name in row[1].value for row in saved) for name in (HTML, FORMULA, "SEPT9"))


@pytest.mark.browser
@pytest.mark.parametrize("plot", ["manhattan", "volcano"])
def test_a_click_on_a_point_draws_its_locus(page, plot):
    page.set_viewport_size({"width": 1200, "height": 900})
    page.select_option("#result", "scan")
    page.fill("#search", "nothing")
    (point := page.locator(f"#{plot} .point").first).scroll_into_view_if_needed()
    page.wait_for_timeout(300)
    point.hover(force=True)
    page.wait_for_selector(f"#{plot} .hovertext")
    named = page.text_content(f"#{plot} .hovertext")
    point.click(force=True)
    page.wait_for_selector("#locus-plot .main-svg")
    assert page.inner_text("#locus-name") == named


@pytest.mark.browser
def test_without_javascript_the_table_is_the_same(browser, page, path):
    plain = browser.new_context(offline=True, java_script_enabled=False).new_page()
    plain.goto(path.as_uri())
    assert "Found:" in plain.inner_text("main")
    for ours, theirs in zip(rows(plain), rows(page), strict=True):
        assert ours[:3] + ours[5:] == theirs[:3] + theirs[5:]
        assert list(map(float, ours[3:5])) == pytest.approx(list(map(float, theirs[3:5])), rel=0.011)
