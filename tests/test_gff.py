"""GFF3 as its makers write it, and the builds that headers name."""

import gzip

import pandas as pd
import pytest
import test_annotate
from hypothesis import given, settings
from hypothesis import strategies as st
from test_annotate import COLUMNS, EXPECTED, rows, write_gtf
from test_read_betas import seeded

import dmrkit as dk
from dmrkit.io._annotation.genes import read_genes

placed = test_annotate.placed

# Feature, first, last, strand, id, parent: the genes of test_annotate.
FEATURES = [
    ("gene", 10_001, 20_000, "+", "PLUS", None),
    ("mRNA", 10_001, 20_000, "+", "t1", "PLUS"),
    ("exon", 10_001, 10_500, "+", None, "t1"),
    ("exon", 19_001, 20_000, "+", None, "t1"),
    ("five_prime_UTR", 10_001, 10_300, "+", None, "t1"),
    ("CDS", 10_301, 10_500, "+", "c1", "t1"),
    ("CDS", 19_001, 19_500, "+", "c1", "t1"),
    ("exon", 30_001, 31_000, "-", None, "t2"),
    ("exon", 39_501, 40_000, "-", None, "t2"),
    ("CDS", 30_501, 31_000, "-", "c2", "t2"),
    ("CDS", 39_501, 39_700, "-", "c2", "t2"),
    ("mRNA", 30_001, 40_000, "-", "t2", "MINUS"),
    ("gene", 30_001, 40_000, "-", "MINUS", None),
    ("pseudogene", 14_001, 14_100, "-", "INSIDE", None),
]
# The chromosome, the ids of genes and of the rest, and a gene's other attributes.
MAKERS = {
    "GENCODE": ("chr1", "id_{}", "{}", "gene_id=id_{0};gene_name={0}"),
    "Ensembl": ("1", "gene:id_{}", "transcript:{}", "Name={0};description=a%3B b #1;gene_id=id_{0}"),
    "RefSeq": ("NC_000001.10", "gene-{}", "rna-{}", "Dbxref=GeneID:1,HGNC:HGNC:2;Name={0};gene={0}"),
}


def gff3(maker):
    chromosome, of_gene, of_other, described = MAKERS[maker]
    lines = ["##gff-version 3.1.26", f"{chromosome}\ttest\tregion\t1\t90000\t.\t+\t.\tID=whole;Name=1", "###"]
    for feature, first, last, strand, own, parent in FEATURES:
        named = {"ID": own, "Parent": parent}
        about = [f"{key}={(of_gene if x.isupper() else of_other).format(x)}" for key, x in named.items() if x]
        about.append("Name=other" if parent else described.format(own))
        lines.append(f"{chromosome}\ttest\t{feature}\t{first}\t{last}\t.\t{strand}\t.\t{';'.join(about)}")
    return "\n".join(lines) + "\n"


def genes_of(folder, *lines):
    text = "".join("1\tx\t{}\t{}\t{}\t.\t+\t.\t{}\n".format(*line.split()) for line in lines)
    (folder / "genes.gff3").write_text(text)
    return read_genes(folder / "genes.gff3", "hg19")


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize(("name", "end"), [("genes.gff3", ""), ("genes.GFF.gz", "##FASTA\n>1\nACGT\n")])
def test_gff3_gives_what_the_gtf_does(placed, tmp_path, maker, name, end):
    (tmp_path / name).write_bytes((gzip.compress if name.endswith("gz") else bytes)((gff3(maker) + end).encode()))
    dk.tl.annotate(placed, genes=tmp_path / name, genome="hg19")
    assert rows(placed.varm["annotate"], COLUMNS) == list(EXPECTED.values())
    assert read_genes(tmp_path / name, "hg19")["gene_id"][0] == ("PLUS" if maker == "RefSeq" else "id_PLUS")


def test_escapes_shared_exons_and_long_chains(tmp_path):
    genes = genes_of(
        tmp_path,
        "gene 1 900 ID=g%2C1;Name=A%2CB%2541",
        "primary_transcript 1 900 ID=t%2C1;Parent=g%2C1",
        "miRNA 101 200 ID=t2;Parent=t%2C1",
        "exon 101 200 Parent=t%2C1,t2",
        "exon 801 900 Parent=t%2C1",
    )
    assert rows(genes, ["gene_id", "gene", "Start", "End"]) == [
        ("g,1", "A,B%41", 0, 900),
        ("g,1", "A,B%41", 100, 200),
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["exon 1 9 Parent=t1"], "names 't1' as a Parent, but has no row"),
        (["gene 1 9 ID=a;Parent=b", "mRNA 1 9 ID=b;Parent=a"], "run in a circle"),
        (["enhancer 1 9 ID=e"], "has no gene, transcript or exon"),
        (["gene 9 1 ID=a"], "end before they start"),
    ],
)
def test_bad_gff3(tmp_path, lines, message):
    with pytest.raises(ValueError, match=message):
        genes_of(tmp_path, *lines)


def test_proteins_and_introns_are_no_transcripts(tmp_path):
    genes = genes_of(
        tmp_path,
        "gene 1 900 ID=G;Name=A#1",
        "mRNA 1 900 ID=G.1;Parent=G",
        "protein 101 800 ID=P;Name=G.1;Derives_from=G.1",
        "intron 301 400 ID=I;Parent=G.1",
        "exon 1 300 Parent=G.1,",
        "exon 401 900 Parent=G.1",
        "CDS 101 300 Parent=G.1,P",
        "CDS 401 800 Parent=P",
    )
    assert rows(genes, ["gene", "Start", "End", "cds_start", "cds_end"]) == [("A#1", 0, 900, 100, 800)]


def gtf_genes(folder, *lines):
    text = "".join("NC_000086.8\tx\t{}\t{}\t{}\t.\t{}\t.\t{}\n".format(*line.split(maxsplit=4)) for line in lines)
    (folder / "genes.gtf").write_text(text)
    return read_genes(folder / "genes.gtf", "mm39")


# Quotes, tabs and line ends are the only characters that a value cannot hold.
PHRASES = st.lists(st.sampled_from(["#", "; ", ";", " ", "gene ", "gene_name X", "ID=1", "a", "é"]), max_size=6).map(
    "".join
)


@settings(seeded, max_examples=12)
@given(PHRASES, st.sampled_from(['"', ""]))
def test_a_note_does_not_change_the_other_attributes(tmp_path, note, quote):
    attributes = f'note "{note}."; gene_id {quote}G{quote}; transcript_id "T"; gene_name "A; b #2"; # comment'
    genes = gtf_genes(tmp_path, f"exon 1 9 + {attributes}")
    assert rows(genes, ["gene_id", "gene", "Chromosome"]) == [("G", "A; b #2", "chrX")]


def test_transcripts_that_a_window_has_cut(tmp_path):
    genes = gtf_genes(
        tmp_path,
        'gene 1 9000 - gene_id "G";',
        'transcript 1 9000 - gene_id "G"; transcript_id "T1";',
        'exon 1 500 - gene_id "G"; transcript_id "T1";',
        'CDS 201 500 - gene_id "G"; transcript_id "T1";',
        'transcript 601 7000 - gene_id "G"; transcript_id "T2";',
    )
    assert rows(genes, ["Start", "End"]) == [(0, 9000), (600, 7000)]
    assert genes["exon_start"].isna().all()
    assert rows(genes[:1], ["cds_start", "cds_end"]) == [(200, 9000)]


def with_header(path, header):
    path.write_text(f"{header}\n{write_gtf(path).read_text() if path.suffix == '.gtf' else gff3('Ensembl')}")
    return path


@pytest.mark.parametrize("name", ["genes.gtf", "genes.gff3"])
def test_a_file_that_ends_within_a_row(tmp_path, name):
    file = with_header(tmp_path / name, "#!genome-build GRCh37")
    file.write_text(file.read_text().rpartition("\t-")[0])
    with pytest.raises(ValueError, match="cut short"):
        read_genes(file, None)


DESCRIPTION = "description: evidence-based annotation of the human genome (GRCh38), version 44 (Ensembl 110)"


@pytest.mark.parametrize("name", ["genes.gtf", "genes.gff3"])
@pytest.mark.parametrize(
    ("header", "build"),
    [
        ("#!genome-build GRCh37.p13\n#!genome-build-accession NCBI:GCA_000001405.14", "hg19"),
        ("#!genome-build Genome Reference Consortium GRCh38.p14", "hg38"),
        (f"##{DESCRIPTION}", "hg38"),
        (f"#{DESCRIPTION}, mapped to GRCh37 (Ensembl 87) with gencode-backmap", "hg19"),
        ("#!genome-build T2T-CHM13v2.0", "T2T-CHM13v2.0"),
    ],
)
def test_the_header_names_the_build(placed, tmp_path, name, header, build):
    file = with_header(tmp_path / name, header)
    assert read_genes(file, None).attrs["genome"] == build
    with pytest.raises(ValueError, match=f"by its header.* build {build}, not on mm10"):
        read_genes(file, "mm10")
    if build != "hg19":
        with pytest.raises(ValueError, match=f"16 probes, is on the genome build {build}, not on hg19"):
            dk.tl.annotate(placed, genes=file)


def test_names_and_headers(tmp_path):
    assert read_genes(with_header(tmp_path / "a.gtf", "#!genome-build T2T-CHM13v2.0"), "hs1").attrs["genome"] == "hs1"
    with pytest.raises(ValueError, match="by its name, is on the genome build hg19, not on hg38"):
        read_genes(with_header(tmp_path / "a.hg19.gtf", "#!genome-build GRCh38"), None)


def test_lifted_ids_match_expression(tmp_path):
    genes_of(tmp_path, "gene 1 900 ID=ENSG01.5;gene_id=ENSG01.5_2;gene_name=A")
    values = pd.DataFrame({"a": [5.0], "b": [7.0]}, ["ENSG01"])
    assert dk.io.read_expression(values, genes=tmp_path / "genes.gff3", genome="hg19").var["gene"].item() == "A"
