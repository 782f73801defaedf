"""Whole analyses from the command line."""

import re
from html import unescape

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from test_command import fails, without_report  # noqa: F401

import dmrkit as dk
from dmrkit._cli import main


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study, rng = dk.datasets.simulate(60, 300, n_regions=2, effect=3.0), np.random.default_rng(0)
    study.obs["smoking"] = np.arange(60) % 3
    study.var["Chromosome"] = study.var["Chromosome"].astype("str").mask(np.arange(300) >= 290, "chrX")
    spans = study.var.groupby(np.arange(300) // 10).agg(chrom=("Chromosome", "first"), start=("End", "first"))
    genes = spans.assign(end=spans["start"] + 5000, strand="+", gene_id="G" + spans.index.astype(str))
    genes.to_csv("genes.csv", index=False)
    pd.DataFrame(rng.normal(size=(30, 60)), genes["gene_id"], study.obs_names).to_csv("rna.csv")
    pd.DataFrame(rng.random((60, 3)), study.var_names[:60], ["a", "b", "c"]).to_csv("reference.csv")
    (tmp_path / "sets.gmt").write_text(
        "".join(f"S{i}\tna\t" + "\t".join(genes["gene_id"][i::3]) + "\n" for i in range(3))
    )
    (tmp_path / "masked.txt").write_text("\n".join(study.var_names[:4]))
    del study.uns["truth"]
    study.uns["dmrkit"]["genome"], study.var["genome"] = "hg19", "hg19"
    study.write_h5ad("in.h5ad")
    return study


def test_one_command_and_its_repetition(files, tmp_path, monkeypatch):
    options = "--variable group --covariates smoking --factor smoking --drop-sex --mask masked.txt --trim 3"
    options += " --cell-fractions reference.csv --sva --n-sv 1 --tied keep --methods dmrff --error-rate fdr"
    options += " --genes genes.csv --promoter 2000,200 --expression rna.csv --gene-sets sets.gmt"
    main(["run", "in.h5ad", *options.split(), "--out", "first"])
    done = ad.read_h5ad("first/study.h5ad")
    assert done.uns["dropped_probes"]["reason"].value_counts().to_dict() == {"sex chromosome": 10, "masked": 4}
    params = done.uns["dmrff"]["params"]
    assert (list(params["covariates"]), params["correction"]) == (["smoking", "cell_fractions", "sva"], "fdr_bh")
    assert (done.obsm["sva"].shape[1], done.obs["smoking"].dtype) == (1, "category")
    assert pd.read_csv("first/dmrff_genes.tsv", sep="\t")["log_fold_change"].notna().any()
    assert len(pd.read_csv("first/dmrff_enrichment.tsv", sep="\t")) == 3
    paragraph = unescape(
        re.search(r'id="methods">Methods</h2>\s*<p>(.*)</main>', (tmp_path / "first/report.html").read_text(), re.S)[1]
    )
    for words in (
        "10 on the sex chromosomes",
        "60 samples and 286 probes",
        "3 cell types",
        "One surrogate",
        "sets.gmt",
    ):
        assert words in paragraph
    assert "adjusted for smoking, cell fractions and surrogate variables" in paragraph
    assert not re.search(r"\w_\w| = ", paragraph.replace('class="note"', ""))

    monkeypatch.chdir(tmp_path / "first")
    monkeypatch.setattr(dk.pl, "report", lambda *_, **__: None)
    main(["run", "@dmrkit-settings.txt", "--out", "../second"])
    for name in ("dmrff.tsv", "ewas_genes.tsv", "dmrkit-settings.txt"):
        assert (tmp_path / "second" / name).read_text() == (tmp_path / "first" / name).read_text()


@pytest.mark.usefixtures("without_report")
def test_settings_as_typed(files, tmp_path):
    files.var["masked"] = np.arange(300) < 5
    files.write_h5ad("in.h5ad")
    typed = '\N{BYTE ORDER MARK}# mine\r\nin.h5ad \r\n\r\n--variable = "group"  # tested\r\n'
    typed += " --methods gbdmr scan\r\n--drop-sex\r\n--mask\r\n"
    (tmp_path / "mine.txt").write_bytes(typed.encode())
    main(["run", "@mine.txt", "--methods", "dmrff", "--out", "out"])
    done = ad.read_h5ad("out/study.h5ad")
    assert (set(done.varm), done.n_vars) == ({"ewas", "dmrff"}, 285)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--mask", "no file, and no column"),
        ("--mask genes.csv", "The mask matches nothing"),
        ("--gene-sets sets.gmt", "need genes"),
        ("--expression rna.csv", "have no positions"),
        ("--n-sv 2", "options of --sva"),
        ("--factor smokes", "'smokes' is not a column"),
    ],
)
def test_mistakes_are_named(files, capsys, extra, message):
    assert message in fails(["run", "in.h5ad", "--variable", "group", "--out", "out", *extra.split()], capsys)


def test_from_cohorts_to_a_meta_analysis(files, capsys, tmp_path):
    for name, half in (("a", files[:30].copy()), ("b", files[30:, 20:].copy())):
        half.write_h5ad(f"{name}.h5ad")
        main(["summarize", f"{name}.h5ad", "--variable", "group", "--out", f"{name}.tsv"])
    assert "--overwrite" in fails(["summarize", "a.h5ad", "--variable", "age", "--out", "b.tsv"], capsys)
    pd.read_csv("a.tsv", sep="\t").drop(columns=["chr", "pos", "genome"]).to_csv("a.tsv", sep="\t", index=False)
    main(["meta", "a.tsv", "b.tsv", "--rescale", "b=1", "--methods", "combp", "--out", "out"])
    a, b = (pd.read_csv(f"{name}.tsv", sep="\t", index_col=0) for name in "ab")
    weights = pd.concat([a["se"], b["se"]], axis=1) ** -2
    expected = (weights * pd.concat([a["estimate"], b["estimate"]], axis=1).to_numpy()).sum(axis=1) / weights.sum(
        axis=1
    )
    found = pd.read_csv("out/meta.tsv", sep="\t", index_col="probe_id")
    assert_allclose(found["estimate"][expected.index], expected)
    assert {"combp.bed", "meta_forest_1.pdf", "cohorts.tsv", "report.html"} <= {
        p.name for p in (tmp_path / "out").iterdir()
    }
