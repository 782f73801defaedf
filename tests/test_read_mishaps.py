"""What GEO, spreadsheets and other tools do to a table on its way: the clean result, or an error with the cause."""

import csv
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from test_read_betas import SAVERS, saved, seeded, text, workbook

import dmrkit as dk
from dmrkit.io._annotation.bed import read_bed
from dmrkit.io._table import streams
from dmrkit.io._table.layout import find_header

quick = settings(seeded, max_examples=30)
CHIP = "200144450018"
PROBES = ["cg01", "cg02", "cg03"]
NOTES = st.lists(st.sampled_from(["a", "\r", "\n", "\r\n", " ", ",", "#", "!", '"', "\t"]), max_size=5).map("".join)


def betas(names):
    return pd.DataFrame(np.linspace(0.1, 0.9, 3 * len(names)).reshape(3, -1), PROBES, names)


def series(path, *rows, title="Biopsies", encoding="utf-8"):
    names = [f"GSM{i}" for i in range(len(rows[0]))]
    lines = [("!Series_title", [title]), ("!Sample_geo_accession", names)]
    lines += [("!Sample_characteristics_ch1", row) for row in rows]
    head = "".join("\t".join([tag, *map('"{}"'.format, cells)]) + "\n" for tag, cells in lines)
    table = betas(names).to_csv(sep="\t", index_label="ID_REF")
    return saved(f"{head}!series_matrix_table_begin\n{table}!series_matrix_table_end\n".encode(encoding), path / "geo")


@pytest.mark.parametrize("title", ["Plain", 'Of 5"', 'A "best" one\rand more', "Two\n\nlines"])
@pytest.mark.parametrize("gap", ["\r", "\n", "\r\n"])
def test_line_breaks_in_a_series_matrix(tmp_path, title, gap):
    file = series(tmp_path, [f"age: {i}{gap}" for i in range(300)], [f"site: left{gap}arm"] * 300, title=title)
    assert dk.io.read_geo(file).obs.to_dict("list") == {"age": list(range(300)), "site": ["left arm"] * 300}


def test_a_series_whose_cells_cannot_be_told_apart(tmp_path):
    with pytest.raises(ValueError, match="3 samples, but 2 cells"):
        dk.io.read_geo(series(tmp_path, ['size: 5"', "size: 6", "size: 7"]))


@quick
@given(st.lists(NOTES, min_size=2, max_size=5), st.sampled_from(",\t;"), st.integers(8, 200), st.booleans())
@example(notes=["", ",\r,\r,\r,"], delimiter="\t", block=200, ended=True)
def test_line_breaks_in_a_sample_sheet(tmp_path, monkeypatch, notes, delimiter, block, ended):
    monkeypatch.setattr(streams, "BLOCK", block)
    notes, names = [f"x{note}y" for note in notes], [f"s{i}" for i in range(len(notes))]
    content = text([["id", "note"], *zip(names, notes, strict=True)], delimiter, quoting=csv.QUOTE_ALL)
    study = dk.io.read_betas(betas(names), samples=saved(content if ended else content[:-1], tmp_path / "sheet"))
    assert study.obs["note"].tolist() == notes


def test_latin_1_names_its_line(tmp_path):
    with pytest.raises(ValueError, match="not UTF-8 text in line 3,"):
        dk.io.read_geo(series(tmp_path, ["town: Bern", "town: Zürich"], encoding="latin-1"))
    sheet = saved(("id,town\n" + "a,Bern\n" * 500 + "b,Zürich\n").encode("latin-1"), tmp_path / "sheet")
    with pytest.raises(ValueError, match="not UTF-8 text in line 502,"):
        dk.io.read_betas(betas(["b"]), samples=sheet)


@pytest.mark.parametrize("suffix", ["", "_Grn", "_Red.idat.gz", ".idat"])
@pytest.mark.parametrize(
    "columns",
    [
        {"Sentrix_ID": CHIP, "Sentrix_Position": ["R02C01", "R01C01"]},
        {"SentrixBarcode_A": int(CHIP), "SentrixPosition_A": ["R02C01", "R01C01"]},
        {"Basename": [f"idat/{CHIP}/{CHIP}_R02C01", f"C:\\idat\\GSM1_{CHIP}_R01C01"]},
        {"accession": ["GSM12", "GSM1"]},
    ],
)
def test_columns_named_as_idat_files(columns, suffix):
    names = [f"GSM1_{CHIP}_R01C01{suffix}", f"GSM12_{CHIP}_R02C01{suffix}"]
    obs = dk.io.read_betas(betas(names), samples=pd.DataFrame({"age": [2, 1], **columns})).obs
    assert obs["age"].to_dict() == dict(zip(names, [1, 2], strict=True))
    assert set(columns) <= set(obs)
    assert all(obs[name].dtype == "category" for name in {"Sentrix_ID", "SentrixBarcode_A"} & set(obs))


def test_an_accession_and_a_chip_that_disagree():
    sheet = pd.DataFrame({"gsm": ["GSM1", "GSM2"], "Slide": CHIP, "Array": ["R02C01", "R01C01"]})
    with pytest.raises(ValueError, match="in different rows"):
        dk.io.read_betas(betas([f"GSM1_{CHIP}_R01C01", f"GSM2_{CHIP}_R02C01"]), samples=sheet)


@pytest.mark.parametrize("forms", [("NFC", "NFD"), ("NFD", "NFC")])
def test_ids_in_another_unicode_form(forms):
    left, right = ([unicodedata.normalize(form, name) for name in ("Zoé", "Jürg")] for form in forms)
    study = dk.io.read_betas(betas(left), samples=pd.DataFrame({"age": [2, 1]}, right[::-1]))
    assert study.obs["age"].to_dict() == {"Zoé": 1, "Jürg": 2}


def test_columns_that_differ_only_by_a_slash(tmp_path):
    expected = {"a_b_2": [1, 2], "a_b": [3, 4]}
    sheet = pd.DataFrame({"a/b": [1, 2], "a_b": [3, 4]}, ["x", "y"])
    assert dk.io.read_betas(betas(["x", "y"]), samples=sheet).obs.to_dict("list") == expected
    assert dk.io.read_geo(series(tmp_path, ["a/b: 1", "a/b: 2"], ["a_b: 3", "a_b: 4"])).obs.to_dict("list") == expected


@pytest.mark.parametrize("chip", ["2.00144E+11", "2,00144E+11", "2.00144e+11", "2E+11", "200144000000"])
def test_chips_that_lost_digits(tmp_path, chip):
    def sheet(*rows):
        return saved(text(rows, ";"), tmp_path / "sheet")

    ids = [f"{chip}_R01C01", f"{chip}_R02C01"]
    for read in (
        lambda: dk.io.read_betas(betas(["a"]), samples=sheet(["id", "SentrixBarcode_A"], ["a", chip])),
        lambda: dk.io.read_betas(betas(["a"]), samples=sheet(["id", "Basename"], ["a", ids[0]])),
        lambda: dk.io.read_betas(betas(ids)),
        lambda: dk.io.read_betas(betas(ids).T),
        lambda: dk.io.read_geo(series(tmp_path, [f"slide: {chip}"] * 2)),
    ):
        with pytest.raises(ValueError, match="has lost digits") as error:
            read()
        assert chip in str(error.value)


def test_a_measurement_may_be_rounded(tmp_path):
    sheet = saved("id,cells,Slide\na,5.2E+09,2.00144450018E+11\n", tmp_path / "sheet")
    assert dk.io.read_betas(betas(["a"]), samples=sheet).obs.loc["a"].tolist() == [5.2e9, CHIP]


PLACED = {
    "manifest": ("id\tchrom\tpos\ncg01\t1\t{}\n", lambda file: dk.io.read_manifest(file, genome="hg38")),
    "matrix": ("id\tchr\tpos\ta\ncg01\t1\t{}\t0.5\n", lambda file: dk.io.read_betas(file, genome="hg38").var),
    "regions": ("chr1\t5\t{}\n", read_bed),
    "statistics": ("chr\tpos\tp\n1\t{}\t0.7\n", lambda file: dk.io.read_sumstats(file, genome="hg38").var),
    "genes": (
        "gene_id\tchromosome_name\tstart_position\tend_position\ta\nA\t1\t5\t{}\t1.5\n",
        lambda file: dk.io.read_expression(file, genome="hg38").var,
    ),
    "coverage": ("1\t{0}\t{0}\t50\t5\t5\n", lambda file: dk.io.read_bisulfite(file, genome="hg38").var),
    "report": ("1\t{}\t+\t5\t5\tCG\tCGA\n", lambda file: dk.io.read_bisulfite(file, genome="hg38").var),
}


@pytest.mark.parametrize("kind", PLACED)
def test_positions_in_scientific_notation(tmp_path, kind):
    template, read = PLACED[kind]
    for cell in ("1e+05", "1.2e+07", "1.5901E+04"):
        assert read(saved(template.format(cell), tmp_path / "table"))["End"].item() == float(cell)
    for cell in ("1.59E+04", "1,59E+04", "1E+08", "1.23457e+08"):
        with pytest.raises(ValueError, match="has lost digits") as error:
            read(saved(template.format(cell), tmp_path / "table"))
        assert repr(cell) in str(error.value)


@quick
@given(
    row=st.sampled_from(["Total", "TOTAL:", "Grand Total", "Sum", "mean", "Average", "colMeans", "SD", "Total (n=3)"]),
    column=st.sampled_from(["Total", "Mean", "mean_beta", "Avg_Beta", "MAF", "CpG_maf", "gnomAD_AF", "GC content"]),
    saver=st.sampled_from(["tabs", "semicolons", "saved index", "xlsx", "DataFrame"]),
    at=st.integers(1, 4),
    turned=st.booleans(),
    genes=st.booleans(),
)
def test_margins_are_no_data(tmp_path, row, column, saver, at, turned, genes):
    clean = betas(["a", "b"]).set_axis(["MAF", "MAX", "TP53"] if genes else PROBES)
    rows = [["id", "a", column, "b"], *([name, a, 0.25, b] for name, a, b in clean.itertuples())]
    rows.insert(at, [row, 1.5, 0.75, 2.5])
    source = SAVERS[saver](list(map(list, zip(*rows, strict=True))) if turned else rows, tmp_path / "values")
    read = dk.io.read_expression if genes else dk.io.read_betas
    study = read(
        source, samples=pd.DataFrame({"age": [1, 2]}, ["a", "b"]), **{"genes_in": "columns"} if genes and turned else {}
    )
    pd.testing.assert_frame_equal(study.to_df(), clean.T)
    assert study.var[column].tolist() == [0.25] * 3


def test_samples_named_like_margins():
    names = ["SD", "Max", "Total_RNA", "b"]
    assert list(dk.io.read_betas(betas(names), samples=pd.DataFrame({"age": 1}, names)).obs_names) == names
    for names in (["T_mean", "B_mean"], ["Total_RNA_1", "polyA_1"]):
        assert list(dk.io.read_betas(betas(names)).obs_names) == names


@pytest.mark.parametrize("kind", PLACED)
def test_a_total_row_in_other_tables(tmp_path, kind):
    template, read = PLACED[kind]
    clean = template.format(100)
    total = "Total" + "\t" * (clean.splitlines()[0].count("\t") - 1) + ("\t\n" if kind == "report" else "\t7\n")
    pd.testing.assert_frame_equal(read(saved(clean + total, tmp_path / "a")), read(saved(clean, tmp_path / "b")))


@quick
@given(st.integers(100, 999), st.integers(290, 5000), st.sampled_from(["tsv", "commas", "xlsx", "bed", "frame"]))
def test_p_values_below_the_smallest_float(tmp_path, caplog, digits, exponent, form):
    cell = f"{digits / 100}E-{exponent}"
    rows = [["probe", "p"], ["cg01", cell], ["cg02", 0.9]]
    source = {
        "tsv": lambda: saved(text(rows), tmp_path / "p"),
        "commas": lambda: saved(text(rows, ";").replace(".", ","), tmp_path / "p"),
        "xlsx": lambda: workbook([rows[0], ["cg01", cell.replace(".", ",")], rows[2]], tmp_path / "p"),
        "bed": lambda: saved(f"chr1\t1\t2\t{cell}\nchr1\t5\t6\t0.9\n", tmp_path / "p.bed"),
        "frame": lambda: pd.DataFrame(rows[1:], columns=rows[0]),
    }[form]()
    tests = dk.io.read_sumstats(source, genome="hg38").varm["ewas"]
    assert_allclose(tests["neg_log10_p"], [exponent - np.log10(digits / 100), -np.log10(0.9)])
    assert not caplog.text


@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_an_infinite_m_value_is_named(tmp_path, value):
    values = 8 * betas(["a", "b"]) - 4
    values.loc["cg01", "a"], values.loc["cg02", "b"] = np.nan, value
    with pytest.raises(ValueError, match=r"infinite .* 'cg02' in 'b'"):
        dk.io.read_betas(saved(values.to_csv(), tmp_path / "m"), scale="m")


def test_a_stray_quote_in_a_sample_sheet(tmp_path):
    sheet = saved('id,note\na,a "big one\nb,5" tall\nc,none\n', tmp_path / "sheet")
    notes = dk.io.read_betas(betas(list("abc")), samples=sheet).obs["note"]
    assert notes.tolist() == ['a "big one', '5" tall', "none"]


def test_a_typographic_minus_and_ids_in_the_last_column(tmp_path):
    file = saved("a,b,gene_id\n\N{MINUS SIGN}0.5,1.5,TP53\n2.5,3.5,MAF\n", tmp_path / "values")
    assert dk.io.read_expression(file).to_df().to_dict("list") == {"TP53": [-0.5, 1.5], "MAF": [2.5, 3.5]}


def test_a_header_as_wide_as_an_array():
    names = ["id", *(f"cg{j}" for j in range(300_000))]
    assert find_header([names, ["a", *["0.5"] * 300_000]], "wide") == (0, names)


def test_several_matrices_are_refused_with_a_step_that_works():
    plates = [pd.DataFrame({name: [0.25, 0.5]}, ["cg01", "cg02"]) for name in "ab"]
    with pytest.raises(ValueError, match=r"one table of values, but got 2.*io\.concat"):
        dk.io.read_betas(plates)
    joined = dk.io.concat(dict(enumerate(map(dk.io.read_betas, plates))))
    assert joined.to_df().T.equals(pd.concat(plates, axis=1))


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
def test_a_wide_table_whose_columns_are_stored_apart(tmp_path):
    pd.DataFrame(0.25, ["cg01", "cg02"], [f"s{i}" for i in range(150)]).to_csv(tmp_path / "wide.csv")
    assert dk.io.read_betas(pd.read_csv(tmp_path / "wide.csv", index_col=0)).shape == (150, 2)
