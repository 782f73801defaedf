"""The command line, and the report that it writes."""

import re
from html import unescape

import anndata as ad
import pandas as pd
import pytest
from helpers import assert_same, result

import dmrkit as dk
from dmrkit._cli import main, pipeline
from dmrkit._cli.pipeline import analyse
from dmrkit._cli.plan import Plan

HOSTILE = "<script>alert(1)</script> $x^$"


@pytest.fixture
def command(tmp_path):
    study = dk.datasets.simulate(40, 150, n_regions=1, effect=3.0)
    study.obs["group"] = study.obs["group"].cat.rename_categories({"case": HOSTILE})
    study.obs.loc["sample0003", "age"], study.var["gene"] = None, HOSTILE
    study.X[:9, 0] = None
    for name, table in {"betas": study.to_df().T, "samples": study.obs, "probes": study.var}.items():
        table.to_csv(tmp_path / f"{name}.csv")
    files = [tmp_path / "betas.csv", "--samples", tmp_path / "samples.csv", "--probes", tmp_path / "probes.csv"]
    return ["run", *map(str, files), "--genome", "hg19", "--variable", "group", "--out", str(tmp_path / "out")]


@pytest.fixture
def without_report(monkeypatch):
    monkeypatch.setattr(pipeline.pl, "report", lambda *_, **__: None)


def fails(arguments, capsys):
    with pytest.raises(SystemExit) as stopped:
        main(arguments)
    assert stopped.value.code
    return capsys.readouterr().err.splitlines()[-1]


def test_run(command, tmp_path):
    main([*command, "--covariates", "age,sex", "--reference", "control", "--methods", "dmrff", "--region", "chr1"])
    out = tmp_path / "out"
    study = ad.read_h5ad(out / "study.h5ad")
    expected = result(study, "dmrff", "group", covariates=["age", "sex"], reference="control")
    assert_same(study.uns["dmrff"]["regions"][["Start", "padj"]], expected[["Start", "padj"]])
    assert len(pd.read_csv(out / "dmrff.tsv", sep="\t")) == len(expected)
    assert len((out / "dmrff.bed").read_text().splitlines()) == (expected["padj"] < 0.05).sum() > 0
    assert {"pca.pdf", "overlap.pdf", "dmrff_region_1.pdf", "rda_biplot_1.pdf"} <= {path.name for path in out.iterdir()}

    page = (out / "report.html").read_text()
    assert HOSTILE not in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    text = unescape(re.sub(r"(<[^>]*>\s*)+", "|", page))
    assert f"group: {HOSTILE} vs control" in text
    assert "|Samples|used|39|" in text
    assert "|Probes|dropped: missing|1|" in text
    assert "|sample0003|no value of the variable or a covariate|" in text
    best = dk.get.regions(study, "dmrff").iloc[0]
    assert re.search(rf"\|{re.escape(HOSTILE)}\|\d+\|{best['delta_beta']:.3g}\|{best['padj']:.3g}\|ewas, dmrff\|", text)
    assert "doi:10.1101/508556), with gaps of at most 500 bp" in text


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"variable": "group"}, ["ewas", "scan", "dmrff", "gbdmr"]),
        ({"variable": "group", "inference": "published"}, ["ewas", "dmrff", "gbdmr"]),
        ({"variable": "three"}, ["ewas", "scan", "gbdmr"]),
        ({"variable": "three", "group": "c"}, ["ewas", "scan", "dmrff", "gbdmr"]),
    ],
)
def test_the_default_methods_are_those_that_fit_the_design(options, expected):
    study = dk.datasets.simulate(30, 100, n_regions=0, large_region=False)
    study.obs["three"] = list("abc") * 10
    assert analyse(study, Plan(**options, jobs=1, drop="none")) == expected
    assert all(study.uns[key]["params"]["n_jobs"] == 1 for key in expected)


def test_demo(tmp_path, capsys, without_report):
    main(["demo", "--out", str(tmp_path)])
    assert "dmrff found 10 of the 10 small planted regions" in capsys.readouterr().out
    assert len(pd.read_csv(tmp_path / "truth.tsv", sep="\t")) == 11


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--variable", "grup"], "'grup' is not a column"),
        (["--group", "cases"], "--group 'cases' is not a level"),
        (["--methods", "limma"], "not one of 'blockfinder'"),
        (["--methods", "globalp"], "with --region"),
        (["--samples", "absent.csv"], "absent.csv"),
        (["--region", "chr9:1-5"], "no probes in"),
        (["--covariates", "~ eval(age)"], "a formula may use"),
        (["--contrast", "control=1", "--group", "control"], "Leave out --group and --reference."),
        (["--reference", "rest"], "pass --all-groups"),
        (["--all-groups", "--group", "control"], "neither --group"),
        (["--min-delta", "0.1", "--methods", "seqlm"], "seqlm cannot test the size of a change"),
        (["--format", "anndata"], "not a file of AnnData"),
    ],
)
def test_bad_input_gives_one_message_and_no_output(command, tmp_path, capsys, extra, message):
    assert message in fails([*command, *extra], capsys)
    assert len(list(tmp_path.iterdir())) == 3


def test_earlier_results_are_kept_unless_a_whole_run_replaces_them(
    command, tmp_path, capsys, monkeypatch, without_report
):
    out = tmp_path / "out"
    main([*command, "--methods", "dmrff"])
    (out / "notes.txt").write_text("mine")
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    assert "--overwrite" in fails(command, capsys)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "write_h5ad", interrupt)
        assert "interrupted" in fails([*command, "--methods", "gbdmr", "--overwrite"], capsys)
    assert {path.name: path.read_bytes() for path in out.iterdir()} == before
    again = ["run", str(out / "study.h5ad"), "--variable", "sex", "--out", str(out), "--overwrite"]
    assert "holds the input 'study.h5ad'" in fails(again, capsys)
    main([*command, "--methods", "gbdmr", "--overwrite"])
    assert {path.stem.split("_")[0] for path in out.iterdir()} == {
        ".dmrkit-files",
        "dmrkit-settings",
        "notes",
        "study",
        "ewas",
        "gbdmr",
    }


def test_summary_statistics_without_hits(tmp_path):
    (tmp_path / "p.bed").write_text(
        "".join(f"chr1\t{99 * j}\t{99 * j + 1}\t{j * 37 % 50 / 50 + 0.01}\n" for j in range(50))
    )
    main(["run", str(tmp_path / "p.bed"), "--genome", "hg19", "--methods", "combp", "--out", str(tmp_path / "out")])
    page = (tmp_path / "out" / "report.html").read_text()
    assert "Nothing was found" in page
