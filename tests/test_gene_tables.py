"""Genes from UCSC's tables, BED files and other tables."""

import pandas as pd
import pytest
from test_annotate import rows
from test_read_betas import saved, text

import dmrkit as dk
from dmrkit.io._annotation.genes import read_genes

INNER = ["gene", "Start", "End", "strand", "exon_start", "exon_end", "cds_start", "cds_end"]
# A coding transcript on the minus strand, and a non-coding one of the same gene.
EXPECTED = [("ABC", 100, 900, "-", 700, 900, 150, 800), ("ABC", 100, 600, "-", 100, 600, -1, -1)]
BED12 = [
    ["chr1", 100, 900, "ABC", 0, "-", 150, 800, 0, 2, "100,200,", "0,600,"],
    ["chr1", 100, 600, "ABC", 0, "-", 600, 600, 0, 1, "500,", "0,"],
]
TRANSCRIPTS = [
    ["NM_1", "chr1", "-", 100, 900, 150, 800, 2, "100,700,", "200,900,"],
    ["NR_2", "chr1", "-", 100, 600, 600, 600, 1, "100,", "600,"],
]
REF_GENE = text([585, *row, 0, "ABC", "cmpl", "cmpl", "0,"] for row in TRANSCRIPTS)
NAMES = "#bin name chrom strand txStart txEnd cdsStart cdsEnd exonCount exonStarts exonEnds score name2 a b exonFrames"
FILES = {
    "genes.bed": "track name=genes\n" + text(BED12),
    "bed12.txt": text(BED12),
    "table_browser.tsv": text([NAMES.split()]) + REF_GENE,
    "refGene.txt": REF_GENE,
    "refFlat.txt": text(["ABC", *row] for row in TRANSCRIPTS),
}


@pytest.mark.parametrize("name", FILES)
def test_tables_of_transcripts(tmp_path, name):
    genes = read_genes(saved(FILES[name], tmp_path / name), "hg38")
    assert rows(genes[INNER].fillna(-1), INNER) == EXPECTED
    assert set(genes["gene_id"]) == {"ABC"}


@pytest.mark.parametrize("header", ["", "chr\tstart\tend\tgene\tscore\tstrand\n"])
def test_bed6_counts_from_zero(tmp_path, header):
    genes = read_genes(saved(header + text([BED12[0][:6]]), tmp_path / "genes.bed"), "hg38")
    assert rows(genes, INNER[:4]) == [("ABC", 100, 900, "-")]


@pytest.mark.parametrize("ids", [["ABC"], ["NM_1"]])
def test_expression_by_symbol_or_by_transcript(tmp_path, ids):
    genes = saved(REF_GENE, tmp_path / "refGene.txt")
    rna = dk.io.read_expression(pd.DataFrame({"a": 1.5, "b": 2.5}, ids), genes=genes, genome="hg38")
    assert rows(rna.var, ["gene", "Start", "End"]) == [("ABC", 100, 900)]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ("gene_name", [(0, 100), (5000, 5100), (9_000_000, 9_000_100)]),
        ("gene_id", [(0, 5100), (9_000_000, 9_000_100)]),
    ],
)
def test_one_name_at_several_loci(column, expected):
    """Rows under one id may be exons, unless no intron is that long."""
    table = pd.DataFrame({column: "U6", "chrom": "1", "start": [1, 5001, 9_000_001], "strand": "+"})
    genes = read_genes(table.assign(end=table["start"] + 99), "hg38")
    assert rows(genes, ["Start", "End"]) == expected
    assert genes["gene_id"].is_unique
    assert set(genes["gene"]) == {"U6"}


def test_a_column_before_the_chromosome_need_not_be_an_id():
    table = pd.DataFrame({"strand": "+", "Gene type": "snRNA", "chrom": "1", "gene": ["A", "B"], "start": 1, "end": 9})
    assert read_genes(table, "hg38")["gene_id"].tolist() == ["A", "B"]


def test_expression_is_not_given_to_one_of_two_loci():
    table = pd.DataFrame({"gene": ["U6", "U6", "A"], "chrom": "1", "start": [1, 5001, 9001], "end": [99, 5099, 9099]})
    rna = dk.io.read_expression(pd.DataFrame({"a": 1.5, "b": 2.5}, ["A", "U6"]), genes=table, genome="hg38")
    assert rna.var["Start"].dropna().to_dict() == {"A": 9000}
