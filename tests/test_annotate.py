"""Genes, parts and islands, against positions worked out from a small GTF."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import from_m_values
from numpy.testing import assert_array_equal
from test_storage import assert_equal, reopened

import dmrkit as dk

# Chromosome, feature, first, last, strand, gene, transcript.
FEATURES = [
    ("1", "gene", 10_001, 20_000, "+", "PLUS", None),
    ("1", "exon", 10_001, 10_500, "+", "PLUS", "t1"),
    ("1", "exon", 19_001, 20_000, "+", "PLUS", "t1"),
    ("1", "CDS", 10_301, 10_500, "+", "PLUS", "t1"),
    ("1", "CDS", 19_001, 19_497, "+", "PLUS", "t1"),
    ("1", "stop_codon", 19_498, 19_500, "+", "PLUS", "t1"),
    ("1", "exon", 30_001, 31_000, "-", "MINUS", "t2"),
    ("1", "exon", 39_501, 40_000, "-", "MINUS", "t2"),
    ("1", "CDS", 30_501, 31_000, "-", "MINUS", "t2"),
    ("1", "CDS", 39_501, 39_700, "-", "MINUS", "t2"),
    ("1", "gene", 14_001, 14_100, "-", "INSIDE", None),
]
# By 1-based position: genes, part, nearest start and its distance.
EXPECTED = {
    8_500: ("", "Intergenic", "PLUS", -1501),
    8_501: ("PLUS", "TSS1500", "PLUS", -1500),
    9_800: ("PLUS", "TSS1500", "PLUS", -201),
    9_801: ("PLUS", "TSS200", "PLUS", -200),
    10_001: ("PLUS", "5'UTR", "PLUS", 0),
    10_301: ("PLUS", "1stExon", "PLUS", 300),
    10_501: ("PLUS", "Body", "PLUS", 500),
    14_101: ("INSIDE;PLUS", "TSS200", "INSIDE", -1),
    19_500: ("PLUS", "Body", "INSIDE", -5400),
    19_501: ("PLUS", "3'UTR", "INSIDE", -5401),
    30_500: ("MINUS", "3'UTR", "MINUS", 9500),
    39_700: ("MINUS", "1stExon", "MINUS", 300),
    39_701: ("MINUS", "5'UTR", "MINUS", 299),
    40_200: ("MINUS", "TSS200", "MINUS", -200),
    41_500: ("MINUS", "TSS1500", "MINUS", -1500),
    41_501: ("", "Intergenic", "MINUS", -1501),
}
COLUMNS = ["gene", "gene_part", "nearest_gene", "tss_distance"]


def write_gtf(path):
    lines = ["#!a comment"]
    for chromosome, feature, first, last, strand, gene, transcript in FEATURES:
        about = f'gene_id "id_{gene}"; gene_name "{gene}";' + (f' transcript_id "{transcript}";' if transcript else "")
        lines.append(f"{chromosome}\ttest\t{feature}\t{first}\t{last}\t.\t{strand}\t.\t{about}")
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture
def gtf(tmp_path):
    return write_gtf(tmp_path / "genes.GRCh37.gtf")


@pytest.fixture
def placed():
    study = from_m_values(np.random.default_rng(0).normal(size=(12, len(EXPECTED))), group=["a", "b"] * 6)
    study.var["End"] = list(EXPECTED)
    study.var["Start"] = study.var["End"] - 1
    study.uns["dmrkit"] = {"genome": "hg19"}
    return study


def rows(table, columns):
    return list(table[columns].itertuples(index=False, name=None))


def test_parts_and_starts_from_a_gtf(placed, gtf):
    backwards = placed[:, ::-1].copy()
    dk.tl.annotate(backwards, genes=gtf)
    assert rows(backwards.varm["annotate"], COLUMNS)[::-1] == list(EXPECTED.values())
    assert backwards.varm["annotate"].loc["cg00007", "gene_group"] == "TSS200;Body"


def test_probes_without_coordinates_or_genes_on_their_chromosome(placed, gtf):
    placed.var["Chromosome"] = [None, "chr2", *["chr1"] * (placed.n_vars - 2)]
    islands = pd.DataFrame({"Chromosome": ["1"], "Start": [0], "End": [5]})
    dk.tl.annotate(placed, genes=gtf, islands=islands, genome="hg19")
    table = placed.varm["annotate"]
    assert table.iloc[0][["gene_part", "island_relation", "tss_distance"]].isna().all()
    assert rows(table, ["gene", "gene_part", "nearest_gene", "island_relation"])[1] == ("", "Intergenic", "", "OpenSea")


def test_genes_without_coordinates_are_counted(placed, caplog):
    genes = pd.DataFrame({"gene": ["A", "B"], "chrom": "1", "start": [5, None], "end": 9})
    dk.tl.annotate(placed, genes=genes, genome="hg19")
    assert "1 rows of The DataFrame of genes lack an id or coordinates" in caplog.text


def test_islands_from_a_bed_file(placed, tmp_path):
    (bed := tmp_path / "islands.hg19.bed").write_text("chr1\t10500\t10600\nchr1\t33000\t35700\n")
    dk.tl.annotate(placed, islands=bed)
    relation = dict(zip(EXPECTED, placed.varm["annotate"]["island_relation"], strict=True))
    expected = {8_500: "Shelf", 8_501: "Shore", 10_501: "Island", 39_700: "Shelf", 39_701: "OpenSea"}
    assert {position: relation[position] for position in expected} == expected


def with_regions(study, listed):
    """Store two regions that share a probe, as a tool for given regions does."""
    regions = pd.DataFrame({"Chromosome": "chr1", "Start": [9_000, 10_400], "End": [10_600, 35_000], "padj": 0.01})
    members = pd.DataFrame({"region": [5, 5, 9, 9], "probe_id": study.var_names[[2, 6, 6, 7]]})
    regions = regions.assign(n_cpgs=2).set_axis([5, 9])
    study.uns["given"] = {"params": {"tool": "given", "version": "0"}, "regions": regions, listed: members}
    best = pd.Series({2: 5, 6: 5, 7: 9}, dtype="Int64").reindex(range(study.n_vars)).array
    study.varm["given"] = pd.DataFrame({"region": best, "status": "ok"}, index=study.var_names)
    return study


@pytest.mark.parametrize("listed", ["members", "loadings"])
def test_overlapping_regions_take_all_their_members(placed, listed):
    placed.var["gene"] = pd.Series({"cg00002": "A;A;B", "cg00006": "C", "cg00007": "B"})
    placed.var["gene_group"] = pd.Series({"cg00002": "Body;1stExon;3'UTR", "cg00006": "TSS1500", "cg00007": "Body"})
    placed.var["island_relation"] = pd.Series({"cg00002": "S_Shelf", "cg00006": "N_Shore", "cg00007": "Island"})
    traits = pd.DataFrame(
        {"CpG": ["cg00002", "cg00006", "cg00006", "cg9"], "Trait": ["smoking", "smoking", "age", "x"]}
    )
    dk.tl.annotate(with_regions(placed, listed), "given", traits=traits)
    assert rows(placed.uns["annotate"]["regions"], ["gene", "gene_group", "island_relation", "traits", "n_traits"]) == [
        ("C;A;B", "TSS1500;1stExon;3'UTR", "Shore", "smoking;age", 2),
        ("C;B", "TSS1500;Body", "Island", "age;smoking", 2),
    ]
    assert "gene" not in placed.uns["given"]["regions"]


def test_regions_overlap_genes_that_have_no_probe_in_them(placed, gtf):
    dk.tl.annotate(with_regions(placed, "members"), "given", genes=gtf, key_added="given")
    assert rows(dk.get.regions(placed, "given"), COLUMNS) == [
        ("PLUS", "TSS200", "PLUS", 0),
        ("INSIDE;PLUS;MINUS", "TSS200", "INSIDE", 0),
    ]


def test_other_makers_lists_without_samples():
    zhou = {"gene": ["A;B", None], "geneNames": ["A;A;B", None], "distToTSS": ["900;-300;-150", None]}
    study = ad.AnnData(var=pd.DataFrame(zhou | {"CGIposition": ["N_Shore", None]}, index=["cg1", "cg2"]))
    study.varm["ewas"] = pd.DataFrame({"pvalue": [0.1, 0.2]}, index=study.var_names)
    dk.tl.annotate(study, "ewas")
    table = study.varm["annotate"]
    assert rows(table, ["gene_group", *COLUMNS, "pvalue"])[0] == ("TSS200;TSS1500", "B;A", "TSS200", "B", -150, 0.1)
    assert list(table["island_relation"]) == ["Shore", "OpenSea"]
    study.var = pd.DataFrame({"gene": ["A", "B"], "gene_group": ["exon_12;exon_1", None]}, index=study.var_names)
    dk.tl.annotate(study)
    assert list(study.varm["annotate"]["gene_part"]) == ["1stExon", "Unknown"]


@pytest.mark.parametrize("suffix", ["zarr", "h5mu"])
def test_annotation_and_gene_sets_survive(placed, gtf, suffix, tmp_path):
    regions = pd.DataFrame({"Chromosome": "chr1", "Start": [9_000], "End": [11_000], "n_cpgs": 5, "padj": 0.01})
    with_regions(placed, "members").uns["none"] = {"params": {"tool": "caller", "version": "0"}, "regions": regions[:0]}
    placed.varm["none"] = placed.varm["given"].assign(region=pd.array([None] * placed.n_vars, "Int64"))
    for key in ("given", "none"):
        dk.tl.annotate(placed, key, genes=gtf, traits=pd.DataFrame({"cpg": ["cg00002"], "trait": "a/b"}), key_added=key)
        dk.tl.enrich(placed, key, gene_sets={"a/b": ["PLUS"], "c": ["MINUS", "INSIDE"]}, key_added=f"sets_{key}")
    assert {*COLUMNS, "traits"} <= set(placed.uns["none"]["regions"])
    back = reopened(placed, tmp_path / f"study.{suffix}")
    back = back["meth"] if suffix == "h5mu" else back
    assert_equal(dict(placed.uns), dict(back.uns))
    assert_equal(dict(placed.varm), dict(back.varm))


def test_bad_input_names_its_cause(placed, gtf, tmp_path):
    (broken := tmp_path / "broken.hg19.gtf").write_text("not\ta\tgtf\n")
    elsewhere = pd.DataFrame({"gene": ["A"], "chrom": "scaffold_1", "start": 5, "end": 9})
    for arguments, message in (
        ({}, "no gene or island_relation column"),
        (
            {"genes": write_gtf(tmp_path / "b.hg38.gtf")},
            "3 genes, to be matched with 16 probes, is on .* hg38, not on hg19",
        ),
        ({"genes": gtf, "genome": "hg38"}, "3 genes, is on the genome build hg19, not on hg38"),
        ({"genes": write_gtf(tmp_path / "gencode.v44.gtf")}, "Say which build the positions of the genes"),
        ({"genes": broken}, "broken.hg19.gtf"),
        ({"genes": elsewhere, "genome": "hg19"}, "none on their chromosomes: it has 'scaffold_1'"),
        ({"traits": pd.DataFrame({"cpg": ["cg9"], "trait": "age"})}, "None of the 1 probes .* among the 16"),
        ({"traits": pd.DataFrame({"cpg": ["cg9"], "p": 0.1})}, "needs columns such as probe_id and trait"),
    ):
        with pytest.raises(ValueError, match=message):
            dk.tl.annotate(placed, **arguments)
    assert_array_equal([*placed.varm, *placed.uns], ["dmrkit"])
