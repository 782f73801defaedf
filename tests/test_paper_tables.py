"""What a paper's tables and figures need of a result."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from anndata import AnnData, concat, read_h5ad
from helpers import EVERY, from_m_values, m_values
from mudata import MuData
from numpy.testing import assert_allclose
from scipy import stats

import dmrkit as dk

X = np.arange(40) % 2
GENES = pd.DataFrame(
    [
        ("ENSG01", "UP", "chr1", 3500, 9000, "+"),
        ("ENSG02", "AROUND", "chr1", 1, 30_000, "-"),
        ("ENSG03", "FAR", "chr1", 60_001, 70_000, "-"),
        ("ENSG04", "BEYOND", "chr1", 500_001, 510_000, "+"),
        ("ENSG05", "ENSG05", "chr1", 2100, 2200, "+"),
    ],
    columns=["gene_id", "gene", "chrom", "start", "end", "strand"],
)


@pytest.fixture
def found():
    """Probes 20 to 25, at 2,100 to 2,600, rise."""
    rng = np.random.default_rng(0)
    m = rng.normal(size=(40, 150)) * 0.3
    m[:, 20:26] += np.outer(X, np.linspace(1, 2, 6)) + rng.normal(size=(40, 1)) * 0.3
    study = from_m_values(m, x=np.where(X, "case", "a control"))
    study.uns["dmrkit"] = {"genome": "hg19", "scale": "beta"}
    study.var = study.var.assign(sea=True, stretch=(np.arange(150) // 10).astype(str))
    dk.tl.scan(study, "x")
    return study


@pytest.fixture
def both(found):
    values = np.random.default_rng(1).normal(size=(40, 5)) * 0.2
    values[:, 0] -= m_values(found)[:, 20:26].mean(axis=1)
    rna = dk.io.read_expression(pd.DataFrame(values.T, GENES["gene_id"], found.obs_names), genes=GENES, genome="hg19")
    return MuData({"meth": found, "rna": rna[::-1].copy()})


@pytest.mark.parametrize("key", [key for key in EVERY if key not in ("ewas", "diff_variance", "rda")])
def test_every_table_has_ids_means_and_an_interval(found, key):
    EVERY[key](found, "x")
    table = dk.get.regions(found, key)
    assert {"probe_ids", "mean_beta_case", "mean_beta_a control", "ci_low", "ci_high"} <= set(table)
    for _, region in table.head(3).iterrows():
        own = found[:, region["probe_ids"].split(";")]
        assert (own.n_vars, own.var["Start"].min()) == (region["n_cpgs"], region["Start"])
        assert region["mean_beta_case"] == pytest.approx(own.X[X == 1].mean())
        assert region["ci_low"] < region["estimate"] < region["ci_high"]


def test_the_interval_is_that_of_the_samples_means(found):
    dk.tl.dmrcate(found, "x", inference="published")
    best = dk.get.regions(found, "dmrcate").iloc[0]
    fit = sm.OLS(m_values(found[:, best["probe_ids"].split(";")]).mean(axis=1), sm.add_constant(X)).fit()
    assert_allclose([best["ci_low"], best["ci_high"]], fit.conf_int()[1])


def test_probes_have_their_own_effects(found, caplog):
    best = dk.get.regions(found, "scan").iloc[0]
    table = dk.get.probes(found, "scan", region=best.name)
    own = found[:, table.index]
    for column, values in (("delta_beta", own.X), ("estimate", m_values(own))):
        assert_allclose(table[column], values[X == 1].mean(axis=0) - values[X == 0].mean(axis=0))
        assert_allclose(table[f"region_{column}"], best[column])
    found.X = found.X[::-1].copy()
    assert dk.get.probes(found, "scan")["estimate"].isna().all()
    assert "values have changed" in caplog.text


def test_printed_hits_show_padj_and_files_say_what_they_are(found, tmp_path):
    hits = dk.get.regions(found, "scan", alpha=0.05)
    assert "padj" in str(hits.head(1)).splitlines()[0]
    dk.io.write_regions(hits, tmp_path / "hits.tsv")
    row = pd.read_csv(tmp_path / "hits.tsv", sep="\t").iloc[0]
    said = ["Start", "position_1based", "coordinates", "genome", "contrast"]
    assert list(row[said]) == [2099, "chr1:2100-2600", "0-based half-open", "hg19", "x: case vs a control"]


def test_hits_by_block_size(found):
    dk.tl.gbdmr(found, "x")
    dk.tl.ewas(found, "x", correction="bonferroni")
    table = dk.get.block_sizes(found, ["gbdmr", "ewas"])
    assert table.to_dict("list") == {"gbdmr": [0, 1, 0, 1, 6], "ewas": [6, 0, 6, 0, 0]}
    assert list(table.index) == [1, 6, "DMPs", "DMRs", "CpGs in DMRs"]


def test_regions_to_genes(found):
    def relations(**options):
        table = dk.get.genes(found, "scan", genes=GENES, genome="hg19", **options)
        return dict(zip(table["gene"], zip(table["relation"], table["tss_distance"], strict=True), strict=True))

    expected = {"ENSG05": ("promoter", 0), "UP": ("promoter", -900), "AROUND": ("body", 27_400)}
    assert relations() == expected | {"FAR": ("distal", 67_400)}
    assert relations(promoter=(899, 0), window=1000) == expected | {"UP": ("distal", -900)}
    found.var = found.var.assign(gene="A;B", gene_group=["Body;Body"] * 25 + ["Body;TSS200"] * 125)
    assert dk.get.genes(found, "scan")[["gene", "relation"]].to_numpy().tolist() == [["B", "promoter"], ["A", "body"]]
    with pytest.raises(ValueError, match="needs the genes' positions"):
        dk.get.genes(found, "scan", promoter=(10, 10))


@pytest.mark.parametrize("options", [{}, {"genes": GENES, "genome": "hg19"}])
def test_genes_have_their_correlation_and_their_own_test(both, options):
    row = dk.get.genes(both, "scan", **options).set_index("gene").loc["UP"]
    expression = both["rna"][both["meth"].obs_names, "ENSG01"].X[:, 0]
    assert row["correlation"] == pytest.approx(
        stats.pearsonr(m_values(both["meth"])[:, 20:26].mean(axis=1), expression)[0]
    )
    assert row["log_fold_change"] == pytest.approx(expression[X == 1].mean() - expression[X == 0].mean())
    assert max(row["expression_padj"], row["correlation_padj"]) < 0.01


def test_features_and_genes_reach_the_result_that_was_annotated(found, tmp_path):
    (bed := tmp_path / "enhancers.bed").write_text("chr1\t2599\t2700\te1\nchr1\t2600\t2700\te2\nchr1\t0\t2100\te0\n")
    dk.tl.annotate(found, "scan", genes=GENES, features={"enhancer": bed}, genome="hg19")
    best = dk.get.regions(found, "scan").iloc[0]
    assert (best["enhancer"], set(best["gene"].split(";"))) == ("e1;e0", {"UP", "AROUND", "ENSG05"})
    assert [text.get_text() for text in dk.pl.manhattan(found, "scan", n_labels=1).texts] == ["UP"]
    with pytest.raises(ValueError, match="cannot be named 'padj'"):
        dk.tl.annotate(found, "scan", features={"padj": bed}, genome="hg19")
    dk.tl.scan(found, "x", max_gap=50)
    assert "enhancer" not in dk.get.regions(found, "scan")


def test_a_peak_is_labelled_once(found):
    found.var["gene"] = [";ENSG09;PEAK"] * 150
    dk.tl.ewas(found, "x", correction="bonferroni")
    assert [text.get_text() for text in dk.pl.manhattan(found, "ewas").texts] == ["PEAK"]


def test_the_locus_plot_has_expression_and_symbols(both):
    *tracks, expression = dk.pl.region(both, "scan").axes
    assert [", ".join(label.get_text().split("\n")[:2]) for label in expression.get_xticklabels()] == [
        "UP, promoter",
        "AROUND, body",
        "FAR, distal",
    ]
    assert {text.get_text().strip("←→ ") for text in tracks[-1].texts} == {"UP", "AROUND"}


def test_the_heatmap_centres_each_cpg(found):
    image = dk.pl.heatmap(found, "scan", center=True).images[0].get_array()
    own = found.X[:, 20:26]
    assert_allclose(image[:, 20:].mean(axis=1), own[X == 1].mean(axis=0) - own.mean(axis=0))


def test_a_whole_genome_stores_little_for_each_site(found, tmp_path):
    depth = np.full(found.shape, 20, np.uint16)
    counts = AnnData(np.rint(20 * found.X) / 20, found.obs, found.var, found.uns, layers={"coverage": depth})
    del counts.uns["scan"]
    dk.io.write_zarr(counts, tmp_path / "s.zarr")
    stored = dk.io.read_zarr(tmp_path / "s.zarr")
    for study in (counts, stored):
        dk.tl.scan(study, "x")
    assert list(stored.varm["scan"]) == ["region", "status"]
    pd.testing.assert_frame_equal(
        dk.get.probes(stored, "scan"), dk.get.probes(counts, "scan"), check_categorical=False, check_dtype=False
    )


def test_every_transcript_counts_wherever_the_genes_were_given(found, tmp_path):
    row = 'chr1\t.\ttranscript\t{}\t9000\t.\t+\t.\tgene_id "G1"; transcript_id "{}"; gene_name "TWO";\n'
    (gtf := tmp_path / "genes.gtf").write_text(row.format(10, "long") + row.format(2300, "short"))
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(1, 40)), ["G1"], found.obs_names)
    dk.io.read_expression(values, genes=gtf, genome="hg19").write_h5ad(tmp_path / "rna.h5ad")
    both = MuData({"meth": found, "rna": read_h5ad(tmp_path / "rna.h5ad")})
    assert dk.get.genes(both, "scan")[["relation", "tss_distance"]].to_numpy().tolist() == [["promoter", 0]]
    assert "promoter" in dk.pl.region(both, "scan").axes[-1].get_xticklabels()[0].get_text()

    joined = MuData({"meth": found, "rna": concat([both["rna"][:20], both["rna"][20:]], merge="same")})
    with pytest.raises(ValueError, match="Pass the GTF again as genes="):
        dk.get.genes(joined, "scan")
    assert dk.get.genes(joined, "scan", genes=gtf, genome="hg19")["relation"].tolist() == ["promoter"]


def test_a_second_annotation_keeps_the_first(found):
    dk.tl.annotate(found, "scan", genes=GENES, genome="hg19", key_added="scan")
    for name in "ab":
        dk.tl.annotate(found, "scan", features={name: dk.get.regions(found, "scan")}, genome="hg19", key_added="scan")
    assert {"gene", "nearest_gene", "a", "b"} <= set(dk.get.regions(found, "scan"))


def test_one_region_needs_no_correction(found):
    dk.tl.rda_region(found, "x", region="chr1:2000-2700")
    only = dk.get.regions(found, "rda").iloc[0]
    assert only["padj"] == pytest.approx(only["pvalue"], rel=0.01)
