"""Regions as files."""

import numpy as np
import openpyxl
import pandas as pd
import pyranges1 as pr
import pytest

import dmrkit as dk


@pytest.fixture
def regions():
    located = {"Chromosome": ["chr2", "chr1", "chr1"], "Start": [5, 90, 10], "End": [9, 100, 20]}
    described = {"neg_log10_p": [500, 1.26, np.nan], "name": ["=1+1", "a b\tc", "SEPT2"], "estimate": [-0.5, 1, np.nan]}
    return pr.PyRanges(pd.DataFrame(located | described, [7, 3, 4]))


def test_bed(regions, tmp_path):
    dk.io.write_regions(regions, tmp_path / "hits.bed")
    lines = ["chr1 10 20 SEPT2 0 .", "chr1 90 100 a_b_c 13 .", "chr2 5 9 =1+1 1000 ."]
    assert (tmp_path / "hits.bed").read_text() == "".join(line.replace(" ", "\t") + "\n" for line in lines)


@pytest.mark.parametrize(
    ("genome", "written"),
    [
        ("GRCh38", ["chr3", "chr4", "chrM", "scaffold_50"]),
        ("TAIR10", ["4", "Chr3", "Mt", "scaffold_50"]),
        (None, ["Chr3", "chr4", "chrM", "scaffold_50"]),
    ],
)
def test_only_ucsc_builds_get_its_names(tmp_path, genome, written):
    table = pd.DataFrame({"Chromosome": ["Chr3", "4", "Mt", "scaffold_50"], "Start": 5, "End": 9})
    table.attrs["genome"] = genome
    dk.io.write_regions(table, tmp_path / "hits.bed")
    assert [line.split()[0] for line in (tmp_path / "hits.bed").read_text().splitlines()] == written


def test_text_stays_text(regions, tmp_path):
    for name in ("hits.xlsx", "hits.tsv.gz"):
        dk.io.write_regions(regions, tmp_path / name)
    sheet = openpyxl.load_workbook(tmp_path / "hits.xlsx").active
    assert [cell.value for cell in sheet[2]] == [7, "chr2", 5, 9, 500, "=1+1", -0.5, "chr2:6-9", "0-based half-open"]
    assert {cell.data_type for cell in sheet["F"]} == {"s"}
    table = pd.read_csv(tmp_path / "hits.tsv.gz", sep="\t")
    assert table["name"].tolist() == ["'=1+1", "a b\tc", "SEPT2"]
    assert table["estimate"][0] == -0.5


@pytest.mark.parametrize(
    ("suffix", "read"), [("tsv", lambda path: pd.read_csv(path, sep="\t")), ("xlsx", pd.read_excel)]
)
@pytest.mark.parametrize("alpha", [0.05, 0])
def test_results_come_back(study, tmp_path, suffix, read, alpha):
    dk.tl.gbdmr(study, "group")
    hits = dk.get.regions(study, "gbdmr", alpha=alpha)
    for name in (f"hits.{suffix}", "hits.bed"):
        dk.io.write_regions(hits, tmp_path / name)
    back = read(tmp_path / f"hits.{suffix}").set_index("region")
    assert list(back.columns) == [*hits.columns, "position_1based", "coordinates", "genome", "contrast"]
    np.testing.assert_allclose(back["padj"].astype(float), hits["padj"])
    assert len((tmp_path / "hits.bed").read_text().splitlines()) == len(hits)


def test_a_failed_write_keeps_the_old_file(regions, tmp_path):
    (tmp_path / "hits.bed").write_text("old")
    with pytest.raises(ValueError, match="0 <= Start < End"):
        dk.io.write_regions(pd.DataFrame(regions).assign(End=0), tmp_path / "hits.bed")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_probes_keep_their_ids(study, tmp_path):
    dk.tl.dmrff(study, "group")
    for name in ("probes.tsv", "probes.bed"):
        dk.io.write_regions(dk.get.probes(study, "dmrff"), tmp_path / name)
    assert pd.read_csv(tmp_path / "probes.tsv", sep="\t")["probe_id"].tolist() == list(study.var_names)
    assert pd.read_csv(tmp_path / "probes.bed", sep="\t", header=None)[3].tolist() == list(study.var_names)
