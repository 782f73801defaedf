"""The sheets that come with IDAT files from archives and laboratories."""

import shutil

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dmrkit as dk
from dmrkit.io._assemble import open_samples

CHIP = "200000000001"
WELLS = [f"R0{row}C01" for row in (1, 2, 3, 4)]
PLACES = [f"{CHIP}_{well}" for well in WELLS]
ACCESSIONS = [f"GSM{number}" for number in (11, 12, 13, 14)]
AGES = [31, 47, 52, 68]
CHANNELS = {"Grn": "Cy3", "Red": "Cy5"}


def joined(sheet, ids, sample_id=None):
    return open_samples(sheet, sample_id).join(pd.DataFrame(index=ids), "the files")


def written(path, rows):
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return path


def gdc_sheet():
    rows = [
        [f"file{age}{channel}", f"job{age}_noid_{channel}.idat", f"TCGA-{age}", age]
        for age in AGES
        for channel in CHANNELS
    ]
    rows.append(["betas", "job.level3betas.txt", "TCGA-31", 31])
    return pd.DataFrame(rows, columns=["File ID", "File Name", "Case ID", "age"])


@pytest.mark.parametrize("names", [PLACES, [f"{own}_tumour" for own in ACCESSIONS]])
def test_a_series_matrix(tmp_path, names):
    rows = [
        ["!Sample_geo_accession", *ACCESSIONS],
        ["!Sample_characteristics_ch1", *(f'"age: {age}"' for age in AGES)],
        ["!Sample_supplementary_file", *(f"ftp://geo/GSM_{place}_Grn.idat.gz" for place in PLACES)],
        ["!series_matrix_table_begin"],
        ["ID_REF", *ACCESSIONS],
        ["!series_matrix_table_end"],
    ]
    assert joined(written(tmp_path / "series.txt", rows), names[::-1])["age"].tolist() == AGES[::-1]


def test_an_sdrf(tmp_path):
    header = ["Source Name", "Characteristics[age]", "Protocol REF", "Protocol REF", "Label", "Array Data File"]
    rows = [
        [f"donor {age}", age, "P-1", "P-2", dye, f"{place}_{channel}.idat", f"raw.{age > 40 and dye == 'Cy5'}.zip"]
        for channel, dye in CHANNELS.items()
        for place, age in zip(PLACES, AGES, strict=True)
    ]
    sheet = written(tmp_path / "study.sdrf.txt", [[*header, "Comment [ArrayExpress FTP file]"], *rows])
    obs = joined(sheet, PLACES)
    assert list(obs) == ["Source Name", "Characteristics[age]", "Protocol REF", "Protocol REF_2"]
    assert obs["Characteristics[age]"].tolist() == AGES
    assert joined(sheet, ["donor 52"])["idat"].tolist() == [PLACES[2]]


@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(st.permutations(range(9)))
def test_a_gdc_sheet_in_any_order(order):
    obs = joined(gdc_sheet().iloc[order].reset_index(drop=True), [f"job{age}_noid" for age in AGES])
    assert obs.to_dict("list") == {"Case ID": [f"TCGA-{age}" for age in AGES], "age": AGES}


def test_channels_that_disagree():
    sheet = gdc_sheet()
    sheet.loc[3, "age"] = 74
    with pytest.raises(ValueError, match="rows of 'job47_noid' disagree in 'age'"):
        open_samples(sheet, None)


def test_a_sheet_for_each_plate(tmp_path):
    dk.datasets.simulate_idats(run := tmp_path / "run", 4, 300, mishaps=False)
    sheets = [tmp_path / plate / "sheet.tsv" for plate in ("first", "second")]
    for number, file in enumerate(sorted((run / CHIP).iterdir())):
        sheets[number // 4].parent.mkdir(exist_ok=True)
        shutil.move(file, sheets[number // 4].parent)
    written(sheets[0], [["Sentrix_ID", "Sentrix_Position", "age"], [CHIP, WELLS[1], 47], [CHIP, WELLS[0], 31]])
    written(sheets[1], [["Age", "sentrix id", "Sentrix_Position"], [52, CHIP, WELLS[2]], [68, CHIP, WELLS[3]]])
    placed = {"probes": run / "manifest.csv", "genome": "simulated"}
    for study in (dk.io.read_idats(sheets, **placed), dk.io.read_idats(tmp_path, samples=sheets, **placed)):
        assert study.obs["age"].to_dict() == dict(zip(PLACES, AGES, strict=True))
    with pytest.raises(ValueError, match="repeated"):
        joined([sheets[0], *sheets], PLACES)


@pytest.mark.parametrize("prefixes", [[""] * 4, ["liver_"] * 4, [f"{own}_" for own in ACCESSIONS]])
@pytest.mark.parametrize("wells", [WELLS[::-1], [*WELLS[:3], "R08C01"], [*WELLS[:3], WELLS[0]]])
def test_a_basename_that_contradicts_the_position(prefixes, wells):
    names = [prefix + place for prefix, place in zip(prefixes, PLACES, strict=True)]
    sheet = pd.DataFrame({"Slide": CHIP, "Array": WELLS, "Basename": [f"raw/{name}" for name in names], "age": AGES})
    assert joined(sheet, names)["age"].tolist() == AGES
    with pytest.raises(ValueError, match=r"Basename.*sample_id="):
        joined(sheet.assign(Array=wells), names)
    assert joined(sheet.assign(Array=wells), names, "Basename")["age"].tolist() == AGES


def test_a_basename_that_contradicts_the_accession():
    names = [f"{own}_liver" for own in ACCESSIONS]
    with pytest.raises(ValueError, match="'geo_accession' has GSM14 where 'Basename' has GSM11"):
        joined(pd.DataFrame({"geo_accession": ACCESSIONS[::-1], "Basename": names}), names)
