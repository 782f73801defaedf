"""Expression matrices and gene coordinates, as their usual sources write them."""

import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from test_annotate import write_gtf

import dmrkit as dk

VALUES = pd.DataFrame({"s1": [1.5, 0.0], "s2": [2.5, 7.0], "s3": [3.5, 8.0]}, index=["ENSG01.7", "ENSG02.1"])
PLACES = [["chr1", 99, 200, "+"], ["chr2", 499, 900, "-"]]
TABLES = {
    "plain": "gene_id\tgene\tchrom\tstart\tend\tstrand\nENSG02\tB\tchr2\t500\t900\t-\nENSG01\tA\tchr1\t100\t200\t+\n",
    "biomart": "Gene stable ID,Chromosome/scaffold name,Gene start (bp),Gene end (bp),Strand\n"
    "ENSG01.2,chr1,100,150,1\nENSG01.2,chr1,120,200,1\nENSG02.9,chr2,500,900,-1\n",
    "pyranges": "Chromosome\tStart\tEnd\tStrand\tgene_id\nchr1\t99\t200\t+\tENSG01\nchrY\t1\t9\t-\tENSG02\n"
    "chr2\t499\t900\t-\tENSG02\n",
}


def places(rna):
    return rna.var[["Chromosome", "Start", "End", "strand"]].to_numpy().tolist()


@pytest.mark.parametrize("kind", TABLES)
def test_gene_tables(kind, tmp_path):
    (path := tmp_path / "genes.txt").write_text(TABLES[kind])
    samples = pd.DataFrame({"sample_id": ["s3", "s1", "s2"], "age": [3, 1, 2]})
    rna = dk.io.read_expression(VALUES, samples=samples, genes=path, genome="GRCh38")
    assert places(rna) == PLACES
    assert list(rna.obs["age"]) == [1, 2, 3]
    kept = {"has_transcripts": True} if "transcripts" in rna.uns else {}
    assert rna.uns["dmrkit"] == {"format": 1, "scale": "linear", "genome": "hg38"} | kept
    assert_array_equal(rna.X, VALUES.T)


@pytest.mark.parametrize("transposed", [False, True])
def test_names_are_found_in_a_gtf(transposed, tmp_path):
    values = VALUES.set_axis(["MINUS", "unplaced"])
    rna = dk.io.read_expression(values.T if transposed else values, genes=write_gtf(tmp_path / "a.hg19.gtf"))
    assert places(rna)[0] == ["1", 30_000, 40_000, "-"]
    assert rna.var.loc["unplaced"].isna().all()
    assert_array_equal(rna.X, VALUES.T)


def test_featurecounts_columns_are_not_samples(tmp_path, caplog):
    (path := tmp_path / "counts.txt").write_text(
        "# Program:featureCounts\nGeneid\tChr\tStart\tEnd\tStrand\tLength\ta.bam\tb.bam\n"
        "A\tchr1;chr1\t100;180\t120;200\t+;+\t42\t5\t3000\nB\tchr2\t500\t900\t-\t401\t0\t7\n"
    )
    rna = dk.io.read_expression(path, genome="hg38")
    assert places(rna) == PLACES
    assert rna.to_df().to_dict("index") == {"a.bam": {"A": 5, "B": 0}, "b.bam": {"A": 3000, "B": 7}}
    assert "not logarithms" in caplog.text


def test_bad_input_names_its_cause():
    genes = pd.DataFrame({"gene_id": ["7157", "672"], "chrom": "1", "start": [5, 20], "end": [9, 30]})
    for arguments, message in (
        ({"genes": genes, "genome": "hg38"}, "Only 0 of the 2 genes .* the 2 with coordinates.*'ENSG01.7'.*'7157'"),
        ({"genes": genes}, "Say which build"),
        ({"genes": genes.assign(end=9), "genome": "hg38"}, "'672' start at 0 or end before they start"),
        ({"genes": genes.drop(columns="end"), "genome": "hg38"}, "needs columns such as"),
    ):
        with pytest.raises(ValueError, match=message):
            dk.io.read_expression(VALUES, **arguments)
