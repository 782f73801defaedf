"""A matrix, sample sheet or probe table gives the clean result however it was saved, or an error with the cause."""

import csv
import gzip
import io
import logging

import anndata as ad
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dmrkit as dk
from dmrkit.io._table import streams
from dmrkit.io._table.packing import pack_cells

TABLES = {
    "betas": [["id", "001", "s/2"], ["cg02", 0.25, "NA"], ["cg01", 1, 0.5], ["cg03", 0, ""]],
    "samples": [["id", "drug", "bmi"], ["s/2", "None", 21.5], ["extra", "x", 30], ["001", "aspirin; é, 5", 25]],
    "probes": [["id", "chrom", "position"], ["cg01", 17, 100], ["cg02", 2, 7000], ["cg03", "NA", "NA"]],
}
VALUES = [[0.25, 1, 0], [np.nan, 0.5, np.nan]]
seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def text(rows, delimiter="\t", **dialect):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return out.getvalue()


def workbook(rows, path, other=(("Notes",),)):
    book = openpyxl.Workbook()
    for sheet, content in ((book.active, other), (book.create_sheet("data"), rows)):
        for row in content:
            sheet.append(row)
    book.save(path.with_suffix(".xlsx"))
    return path.with_suffix(".xlsx")


def saved(content, path):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def frame(rows):
    return pd.DataFrame(rows[1:], columns=rows[0]).replace(["NA", ""], np.nan).infer_objects()


def parquet(rows, path):
    frame(rows).to_parquet(path.with_suffix(".parquet"))
    return path.with_suffix(".parquet")


def commas(rows):
    return [[str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in rows]


AS_TEXT = {
    "tabs": text,
    "commas": lambda rows: text(rows, ","),
    "semicolons": lambda rows: text(commas(rows), ";"),
    "quoted decimal commas": lambda rows: text(commas(rows), ",", quoting=csv.QUOTE_ALL),
    "write.table": lambda rows: text([rows[0][1:], *rows[1:]], " ", quoting=csv.QUOTE_STRINGS),
    "short header": lambda rows: text([rows[0][1:], *rows[1:]]),
    "unnamed ids": lambda rows: text([["", *rows[0][1:]], *rows[1:]], ","),
    "saved index": lambda rows: text([[i - 1 if i else "", *row] for i, row in enumerate(rows)], ","),
    "windows": lambda rows: "\N{BOM}" + text(rows, ",", lineterminator="\r\n"),
    "old mac": lambda rows: text(rows, lineterminator="\r"),
    "title": lambda rows: "Table S1, all samples\n\n" + text(rows, ","),
    "padded title": lambda rows: text([["Table S1", "", ""], ["Saved", "today", ""], [""] * 3, *rows], ","),
    "empty rows": lambda rows: text([rows[0], [], rows[1], [""] * 3, *rows[2:], ["  "]]),
    "empty column": lambda rows: text([[*row, ""] for row in rows], ","),
    "spaces": lambda rows: text([[f" {cell} " for cell in row] for row in rows]),
    "no last newline": lambda rows: text(rows)[:-1],
}
SAVERS = {name: lambda rows, path, write=write: saved(write(rows), path) for name, write in AS_TEXT.items()} | {
    "gzip": lambda rows, path: saved(gzip.compress(text(rows).encode()), path.with_suffix(".tsv.gz")),
    "xlsx": workbook,
    "xlsx with a title": lambda rows, path: workbook([["Table S1"], [], *rows], path),
    "named sheet": lambda rows, path: (workbook(rows, path, other=TABLES["samples"]), "data"),
    "parquet": parquet,
    "DataFrame": lambda rows, _: frame(rows),
    "indexed DataFrame": lambda rows, _: frame(rows).set_index("id"),
}


def read(folder, save=SAVERS["tabs"], **arguments):
    given = {name: arguments.pop(name, rows) for name, rows in TABLES.items()}
    files = {name: save(rows, folder / name) if isinstance(rows, list) else rows for name, rows in given.items()}
    return dk.io.read_betas(files.pop("betas"), **files, **{"genome": "GRCh37"} | arguments)


def assert_clean(study):
    assert_array_equal(study.X, VALUES)
    assert study.obs.to_dict("split") == {
        "index": ["001", "s/2"],
        "columns": ["drug", "bmi"],
        "data": [["aspirin; é, 5", 25], ["None", 21.5]],
    }
    assert study.var.iloc[:2].to_dict("split")["data"] == [["2", 6999, 7000, "hg19"], ["17", 99, 100, "hg19"]]
    assert study.var.loc["cg03"].isna().all()
    assert study.uns["dmrkit"] == {"format": 1, "genome": "hg19", "scale": "beta"}


@pytest.mark.parametrize("saver", SAVERS)
@pytest.mark.parametrize("turned", [False, True])
def test_every_way_of_saving_gives_the_same_study(tmp_path, saver, turned):
    betas = [list(row) for row in zip(*TABLES["betas"], strict=True)] if turned else TABLES["betas"]
    study = read(tmp_path, SAVERS[saver], betas=betas)
    assert_clean(study)
    study.write_h5ad(tmp_path / "study.h5ad")
    assert_clean(ad.read_h5ad(tmp_path / "study.h5ad"))


@seeded
@given(
    values=st.integers(2, 5).flatmap(
        lambda n: st.lists(st.lists(st.floats(0, 1) | st.just(np.nan), min_size=n, max_size=n), min_size=1, max_size=40)
    ),
    names=st.lists(st.text("aB7_-/,;\"' é", max_size=5).map("s{}x".format), min_size=5, max_size=5, unique=True),
    form=st.sampled_from(["tabs", "commas", "semicolons", "quoted decimal commas", "short header", "windows", "title"]),
    block=st.integers(16, 400),
)
def test_any_matrix_comes_back_exactly(tmp_path, monkeypatch, values, names, form, block):
    monkeypatch.setattr(streams, "BLOCK", block)
    values, names = [[0.5] * len(values[0]), *values], names[: len(values[0])]
    rows = [["id", *names], *([f"cg{j}", *row] for j, row in enumerate(values))]
    study = dk.io.read_betas(SAVERS[form](rows, tmp_path / "betas"))
    assert_array_equal(study.X.T, values)
    assert list(study.obs_names) == names


@seeded
@given(cut=st.integers(0, 200), noise=st.binary(max_size=3), place=st.integers(0, 60))
def test_damage_is_refused_with_a_message_or_keeps_the_shape(tmp_path, cut, noise, place):
    content = text([["id", "a", "b"], *([f"cg{j}", 0.25, 0.5] for j in range(9))]).encode()[:cut]
    try:
        outcome = dk.io.read_betas(saved(content[:place] + noise + content[place:], tmp_path / "betas")).shape
    except ValueError as error:
        outcome = str(error)
    assert str(tmp_path) in outcome if isinstance(outcome, str) else outcome[0] <= 3 and outcome[1] <= 9


def changed(name, row, column, value):
    rows = [list(each) for each in TABLES[name]]
    rows[row][column] = value
    return {name: rows}


@pytest.mark.parametrize(
    ("change", "match"),
    [
        (changed("betas", 1, 1, "0.2S"), "'0.2S' in row 'cg02', column '001'"),
        (changed("betas", 1, 1, "0,25"), "'0,25' in row 'cg02'"),
        (changed("betas", 1, 1, 25), "'cg02' in '001'.*percentages"),
        (changed("betas", 1, 1, -3), "scale='m'"),
        (changed("betas", 3, 0, "cg01"), "probe ids.*repeated: 'cg01'"),
        (changed("betas", 0, 2, "001"), "sample ids.*repeated: '001'"),
        (changed("betas", 1, 0, ""), "Row 1 .* has no id"),
        ({"betas": [*TABLES["betas"], ["cg04", 0.5]]}, "row 'cg04', '0.5' has 2. The file may be cut short"),
        (
            {"betas": [["id", "001", "s/2"], *([f"cg{j}", 0.5, 0.5 if j > 200 else "?"] for j in range(500))]},
            "'s/2'.*text such",
        ),
        ({"betas": TABLES["betas"][1:]}, "has no header"),
        ({"betas": TABLES["betas"][:1]}, "no (rows|columns of numbers)"),
        (changed("samples", 2, 0, "001"), "repeated.*'001'"),
        (changed("samples", 3, 0, "1"), "1 of the 2 samples.*'001'.*ids left: 'extra', '1'"),
        (changed("probes", 2, 0, "cg09"), r"only 2 of the 3 probes \(67%\)"),
        (changed("probes", 2, 0, "cg01"), "repeated: 'cg01'"),
        (changed("probes", 2, 2, "7.000"), "'7.000' in row 'cg02'"),
        (changed("probes", 2, 2, 0), "counts from 1, but is 0 for 'cg02'"),
        (changed("probes", 0, 2, "start"), "may count from 0 or from 1"),
        ({"genome": None}, "Say which build"),
    ],
)
def test_bad_tables(tmp_path, change, match):
    with pytest.raises(ValueError, match=match):
        read(tmp_path, **change)


@pytest.mark.parametrize(
    ("name", "content", "match"),
    [
        ("betas.tsv.gz", gzip.compress(text(TABLES["betas"]).encode(), mtime=0)[:-12], "cut short or damaged"),
        ("betas.xlsx", b"PK\x03\x04", "cut short or not an xlsx"),
        ("betas.parquet", b"PAR1", "cut short or not a parquet"),
        ("betas.csv", text(TABLES["betas"]).encode("utf-16"), "not UTF-8"),
        ("betas.csv", b"", "is empty"),
        ("betas.rds", b"", "not a file from R"),
        ("betas.csv", b"x,a,b\nc,0.1,0.2\nd,0.3,0.4\n", "probes_in='rows' or"),
    ],
)
def test_bad_files(tmp_path, name, content, match):
    with pytest.raises(ValueError, match=match):
        dk.io.read_betas(saved(content, tmp_path / name))


def test_two_sheets_with_tables_need_a_choice(tmp_path):
    with pytest.raises(ValueError, match=r"'Sheet', 'data'. Name one"):
        dk.io.read_betas(workbook(TABLES["betas"], tmp_path / "betas", other=TABLES["samples"]))


def test_size_limits(tmp_path):
    with (tmp_path / "huge.tsv").open("wb") as file:
        file.truncate(streams.MAX_FILE + 1)
    line = gzip.compress(b"0" * 2**24, 1) * 5
    bomb = gzip.compress(b"id,a\n") + gzip.compress((b"cg1," + b" " * 1000 + b"0\n") * 2**14) * 50
    for file, match in (
        (tmp_path / "huge.tsv", "limit for such a file is 200 GiB"),
        (saved(line, tmp_path / "line.gz"), "line of over 64 MiB"),
        (saved(bomb, tmp_path / "bomb.gz"), "expands to over 300 times"),
        (saved("# note\n" * 20_000, tmp_path / "notes"), "first 10,000 lines"),
    ):
        with pytest.raises(ValueError, match=match):
            dk.io.read_betas(file)


SHEET = """[Header],,,
Investigator Name,Someone,,
,,,
[Data],,,
Sample_Name,Sentrix_ID,Sentrix_Position,Sample_Group
b,200144450019,R07C01,case
a,200144450018,R04C01
"""


@pytest.mark.parametrize(
    "ids",
    [("a", "b"), ("200144450018_R04C01", "200144450019_R07C01"), ("X200144450018_R04C01", "X200144450019_R07C01")],
)
def test_illumina_sample_sheets(tmp_path, ids):
    study = read(tmp_path, betas=[["id", *ids], *TABLES["betas"][1:]], samples=saved(SHEET, tmp_path / "sheet.csv"))
    assert list(study.obs_names) == [name.removeprefix("X") for name in ids]
    assert study.obs["Sample_Group"].fillna("").tolist() == ["", "case"]
    assert list(study.obs["Sentrix_ID"].cat.categories) == ["200144450018", "200144450019"]


def test_ids_that_r_has_changed(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    assert_clean(read(tmp_path, betas=[["id", "X001", "s.2"], *TABLES["betas"][1:]]))
    assert "'X001' to '001'" in caplog.text
    with pytest.raises(ValueError, match=r"cannot be told apart.*'s/2', 's-2'"):
        read(tmp_path, betas=[["id", "X001", "s.2"], *TABLES["betas"][1:]], **changed("samples", 2, 0, "s-2"))


def test_two_columns_with_the_ids_need_a_choice(tmp_path):
    samples = [["id", "twin", "age"], ["001", "s/2", 1], ["s/2", "001", 2]]
    with pytest.raises(ValueError, match=r"'id', 'twin'.*sample_id="):
        read(tmp_path, samples=samples)
    assert read(tmp_path, samples=samples, sample_id="twin").obs["age"].tolist() == [2, 1]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (["a", "Detection Pval", "b", "Detection Pval"], [0.25, 0.001, 0.5, 0.2]),
        (["a", "aPval", "b", "b_pOOBAH"], [0.25, 0.001, 0.5, 0.2]),
        (["a.AVG_Beta", "a.p", "b.AVG_Beta", "b.Detection", "COORDINATE_36"], [0.25, 0.001, 0.5, 0.2, 9000]),
        (["a", "Detection.Pval", "b", "Detection.Pval.1"], [0.25, 0.001, 0.5, 0.2]),
        (["a", "b", "b_Detection_P_value", "a_Detection_P_value"], [0.25, 0.5, 0.2, 0.001]),
        (
            ["a.AVG_Beta", "a.Intensity", "a.Detection Pval", "b.AVG_Beta", "b.Detection Pval"],
            [0.25, 900, 0.001, 0.5, 0.2],
        ),
        (
            [
                f"{sample} {kind}"
                for sample in "ab"
                for kind in ("Unmethylated signal", "Methylated signal", "Detection Pval")
            ],
            [650, 250, 0.001, 400, 500, 0.2],
        ),
    ],
)
def test_detection_p_values_and_signals(tmp_path, header, row):
    study = dk.io.read_betas(saved(text([["ID_REF", *header], ["cg01", *row], ["cg02", *row]]), tmp_path / "table"))
    assert list(study.obs_names) == ["a", "b"]
    assert_allclose([study.X[:, 0], study.layers["detection_p"][:, 0]], [[0.25, 0.5], [0.001, 0.2]])


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        (";", ["12.500", "980", "1,5"], [12500, 980, 1.5]),
        (",", ["12,500", "1 200", "1.5"], [12500, 1200, 1.5]),
        ("\t", ["12,500", "980", "2"], ["12,500", "980", "2"]),
        (";", ["1.250", "2.500", "3"], ["1.250", "2.500", "3"]),
        ("\t", ["007", "12", "2"], ["007", "12", "2"]),
    ],
)
def test_thousands_are_read_only_where_the_table_shows_its_decimal_mark(tmp_path, delimiter, cells, expected):
    sheet = saved(text([["id", "cells"], *zip("abc", cells, strict=True)], delimiter), tmp_path / "samples")
    assert dk.io.read_betas(pd.DataFrame(0.5, ["cg01"], list("abc")), samples=sheet).obs["cells"].tolist() == expected


def test_samples_whose_names_look_like_measures():
    names = [
        "ctrl_methylated",
        "ctrl_unmethylated",
        "islet_beta",
        "islet",
        "islet_p",
        "low_intensity",
        "POS",
        "sample",
        "p",
    ]
    assert list(dk.io.read_betas(pd.DataFrame(0.5, ["cg01", "cg02"], names)).obs_names) == names


def test_annotation_beside_the_values_is_kept():
    table = pd.DataFrame({"chr": [1, 1], "pos": [5, 9], "gene": ["A", "B"], "a": [0.1, 0.2]}, ["cg01", "cg02"])
    study = dk.io.read_betas(table, genome="hg38")
    assert study.var.loc["cg02"].tolist() == ["1", 8, 9, "B", "hg38"]
    assert study.X.tolist() == [[0.1, 0.2]]
    study = dk.io.read_betas(pd.DataFrame({"smoker": [0, 1], "cg01": 0.5, "cg02": 0.1, "cg03": 0.2}, ["a", "b"]))
    assert (study.obs["smoker"].tolist(), study.n_vars) == ([0, 1], 3)


def test_m_values_are_stored_as_such():
    table = pd.DataFrame(np.linspace(-3, 3, 30).reshape(10, 3), [f"cg{j}" for j in range(10)], list("abc"))
    study = dk.io.read_betas(table, scale="m", dtype=np.float32)
    assert (study.uns["dmrkit"]["scale"], study.X.dtype) == ("m", np.float32)
    with pytest.raises(ValueError, match="betas and not M-values"):
        dk.io.read_betas(table.abs() / 3, scale="m")


def test_row_numbers_are_not_taken_for_numbered_samples(tmp_path):
    values = saved(",id,cg01,cg02,cg03\n1,3,0.3,0.3,0.3\n2,1,0.1,0.1,0.1\n3,2,0.2,0.2,0.2\n", tmp_path / "values")
    sheet = saved(",id,dose\n1,2,20\n2,3,30\n3,1,10\n", tmp_path / "sheet")
    study = dk.io.read_betas(values, samples=sheet)
    assert_allclose(100 * study.X[:, 0], study.obs["dose"])
    sheet = saved(",run_order,dose\n2,1,20\n3,2,30\n1,3,10\n", tmp_path / "sheet")
    with pytest.raises(ValueError, match="'column 1', 'run_order'"):
        dk.io.read_betas(values, samples=sheet)
    assert dk.io.read_betas(values, samples=sheet, sample_id="column 1").obs["dose"].tolist() == [30, 10, 20]


@pytest.mark.parametrize("columns", [["cg01", "cg02"], ["a", "b"]])
def test_values_are_never_ids(columns):
    with pytest.raises(ValueError, match="no column of ids"):
        dk.io.read_betas(pd.DataFrame([[0.1, 0.2], [0.3, 0.4]], columns=columns), probes_in="rows")


def test_a_late_note_does_not_move_the_header(tmp_path):
    sheet = saved("id,group,age,\nS1,a,1,\nS2,b,2,\nS3,a,3,redo\nS4,b,4,\n", tmp_path / "sheet")
    study = dk.io.read_betas(pd.DataFrame(0.5, ["cg01"], ["S4", "S3"]), samples=sheet)
    assert study.obs.loc["S3"].to_dict() == {"group": "a", "age": 3, "column_4": "redo"}


def test_sites_named_by_their_place():
    study = dk.io.read_betas(pd.DataFrame({"chr": "chr1", "pos": [5, 9], "a": [0.1, 0.2]}), genome="hg38")
    assert study.var["End"].to_dict() == {"chr1:5": 5, "chr1:9": 9}


def test_a_column_in_both_the_matrix_and_the_sample_table_is_kept_twice():
    values = pd.DataFrame({"age": [1, 2], "cg01": 0.5, "cg02": 0.1, "cg03": 0.2}, ["a", "b"])
    study = dk.io.read_betas(values, samples=pd.DataFrame({"age": [40, 30]}, ["b", "a"]))
    assert study.obs.to_dict("list") == {"age_matrix": [1, 2], "age": [30, 40]}


@seeded
@given(
    st.lists(
        st.lists(
            st.sampled_from(["", "1", "é", '"', '"a"', '","', '"\n"', '""', 'a"b', '"a"b']), min_size=2, max_size=2
        ),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_regular_rows_are_split_as_the_csv_module_splits_them(rows, ending, ended):
    content = ending.join(map(",".join, rows)) + ending * ended
    cells = pack_cells(content.encode(), ",", np.zeros(2, np.int64))
    if cells is None:
        assert '"' in content
    else:
        assert cells[0].to_pylist() == [cell for row in csv.reader(io.StringIO(content, newline="")) for cell in row]
