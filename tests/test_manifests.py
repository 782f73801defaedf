"""Manifests, builds, and EPIC v2's replicate probes."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import from_m_values, result
from numpy.testing import assert_allclose

import dmrkit as dk

ILLUMINA = """Illumina, Inc.,,,
[Heading],,,
Descriptor File Name,made-up.csv,,
Loci Count ,3,,
[Assay],,,
IlmnID,Name,\
Sequence,Genome_Build,CHR,MAPINFO,Strand,UCSC_RefGene_Name,Relation_to_UCSC_CpG_Island,CHR_hg38,Start_hg38
cg01,cg01,ACR,37,17,100,F,A;A;B,Island,chr17,149
cg02,cg02,TTR,37,X,7,R,,,chrX,8
rs03,rs03,CCA
[Controls],,,
27630314,STAINING,Red,DNP (High),,,,,,,
"""
ZHOU = """CpG_chrm\tCpG_beg\tCpG_end\taddress_A\tProbe_ID
chr17\t149\t151\t1\tcg01
chrX\t8\t10\t2\tcg02
NA\tNA\tNA\t3\trs03
"""


def manifest(folder, content, name="manifest.csv", **arguments):
    (folder / name).write_text(content)
    return dk.io.read_manifest(folder / name, **arguments)


def test_illumina(tmp_path):
    table = manifest(tmp_path, ILLUMINA, genome="hg19")
    assert list(table.index) == ["cg01", "cg02", "rs03"]
    assert table.loc["cg01"].to_dict() == {
        **{"Chromosome": "17", "Start": 99, "End": 100},
        **{"strand": "F", "gene": "A;A;B", "island_relation": "Island"},
    }
    assert table.loc["cg02", "island_relation"] == "OpenSea"
    assert table.loc["rs03", ["Chromosome", "Start", "End"]].isna().all()


EPIC_V2 = """[Assay]
IlmnID,Name,Genome_Build,CHR,MAPINFO,UCSC_RefGene_Group,UCSC_RefGene_Name,GencodeV41_Group,GencodeV41_Name
cg01_BC11,cg01,GRCh38,chr1,100,exon_18;3UTR,A;A,TSS200,ENSG01.7
cg02_TC21,cg02,GRCh38,chr1,200,,,exon_1;5UTR;TSS1500,B;B;C
cg03_TC21,cg03,GRCh38,chr0,0,,,,
"""


@pytest.mark.parametrize(("prefix", "first"), [("UCSC", ["A", "Body"]), ("Other", ["ENSG01.7", "TSS200"])])
def test_epic_v2_has_gencode_genes_where_refseq_has_none(tmp_path, prefix, first):
    study = ad.AnnData(var=manifest(tmp_path, EPIC_V2.replace("UCSC", prefix), genome="hg38"))
    dk.tl.annotate(study)
    genes = study.varm["annotate"][["gene", "gene_group"]]
    assert genes.to_numpy().tolist() == [first, ["C;B", "TSS1500;5'UTR"], ["", ""]]


def test_symbols_are_preferred_to_ensembl_ids(tmp_path):
    table = manifest(tmp_path, EPIC_V2.replace("B;B;C", "B;ENSG02.1;C"), genome="hg38")
    assert table.loc["cg02_TC21", ["gene", "gene_group"]].tolist() == ["B;C", "exon_1;TSS1500"]


def test_epic_v2_on_hg19(tmp_path):
    added = ["", ",UCSC_CpG_Islands_Name,CHR_37,MAPINFO_37", ",chr1:90-300,1,5100", ",,NA,NA", ",,X,70"]
    content = "".join(f"{line}{cells}\n" for line, cells in zip(EPIC_V2.splitlines(), added, strict=True))
    older, newer = (manifest(tmp_path, content, genome=build) for build in ("hg19", "hg38"))
    assert older.dropna(subset="Start").iloc[:, :3].to_numpy().tolist() == [["1", 5099, 5100], ["X", 69, 70]]
    assert newer["End"].dropna().tolist() == [100, 200]
    assert ("island_name" in older, "island_name" in newer) == (False, True)


@pytest.mark.parametrize("flag", ["Random_Loci", "MFG_Change_Flagged"])
def test_illuminas_flags_serve_as_masks(tmp_path, flag):
    ids = [f"cg{number:08}" for number in range(300)]
    rows = (f"{name},37,1,{5 + i},{'TRUE' * (i >= 290)},{str(i >= 290).upper()}" for i, name in enumerate(ids))
    header = "[Assay]\nIlmnID,Genome_Build,CHR,MAPINFO,Random_Loci,MFG_Change_Flagged"
    table = manifest(tmp_path, "\n".join([header, *rows, ""]), genome="hg19")
    dk.io.read_betas(pd.DataFrame(0.5, ids, ["a", "b"]), probes=table).write_h5ad(tmp_path / "study.h5ad")
    study = ad.read_h5ad(tmp_path / "study.h5ad")
    dk.pp.filter_probes(study, mask=flag)
    assert list(study.var_names) == ids[:290]


def test_the_zhou_labs_islands_include_the_open_sea(tmp_path):
    cells = ["CGIposition", "N_Shore", "NA", "NA"]
    content = "".join(f"{line}\t{cell}\n" for line, cell in zip(ZHOU.splitlines(), cells, strict=True))
    assert list(manifest(tmp_path, content, genome="hg38")["island_relation"].fillna("")) == ["N_Shore", "OpenSea", ""]


def test_hg38_from_illumina_and_the_zhou_lab_agree(tmp_path):
    for table in (manifest(tmp_path, content, genome="hg38") for content in (ILLUMINA, ZHOU)):
        assert table.iloc[:2, :3].to_numpy().tolist() == [["chr17", 149, 150], ["chrX", 8, 9]]
        assert table.attrs["genome"] == "hg38"


@pytest.mark.parametrize(
    ("columns", "cells", "arguments"),
    [
        ("chr,pos", '1,"1,000,000"', {}),
        ("chr,pos", "1,1e+06", {}),
        ("Chromosome,Start,End", "1,999999,1000000", {}),
        ("seqnames,start,end", "1,1000000,1000000", {}),
        ("chrom,start,end", "1,999999,1000001", {}),
        ("chrom,start,end", "1,999999,1000000", {"zero_based": True}),
    ],
)
def test_plain_tables(tmp_path, columns, cells, arguments):
    table = manifest(tmp_path, f"{columns},name\n{cells},cg01\n", genome="hg19", **arguments)
    assert table.loc["cg01"].tolist() == ["1", 999_999, 1_000_000]


def test_annotation_is_known_however_it_is_spelt(tmp_path):
    content = "CpG,CHR,POS,Gene,GENE GROUP,Island Relation,genesUniq\ncg01,1,5,A,Body,Island,B\n"
    table = manifest(tmp_path, content, genome="hg19")
    assert table.loc["cg01", ["gene", "gene_group", "island_relation"]].tolist() == ["A", "Body", "Island"]


def test_another_build_is_an_error(tmp_path, study):
    with pytest.raises(ValueError, match="build hg19, not on hg38"):
        manifest(tmp_path, ILLUMINA.replace("_hg38", "_other"), genome="hg38")
    with pytest.raises(ValueError, match="by its name, is on the genome build hg38, not on hg19"):
        manifest(tmp_path, ZHOU, "HM450.hg38.manifest.tsv", genome="hg19")
    other = study.copy()
    other.uns["dmrkit"]["genome"] = "hg38"
    dk.tl.dmrff(other, "group")
    regions = dk.get.regions(other, "dmrff").head(2)
    with pytest.raises(ValueError, match="regions is on the genome build hg38, not on simulated"):
        dk.tl.rda_region(study, "group", region=regions)
    with pytest.raises(ValueError, match="build hg38"):
        dk.pp.filter_probes(study, mask=regions)
    with pytest.raises(ValueError, match="stored results 'dmrff' is on the genome build hg38"):
        dk.pp.add_coordinates(other, other.var.copy(), genome="hg19")


def test_add_coordinates(tmp_path):
    study = dk.io.read_betas(pd.DataFrame(0.5, ["cg02", "cg09", "cg01"], ["a", "b"]))
    table = manifest(tmp_path, ZHOU, genome="hg38")
    with pytest.raises(ValueError, match=r"only 2 of the 3 probes \(67%\); it lacks 'cg09'"):
        dk.pp.add_coordinates(study, table)
    assert study.var.empty
    dk.pp.add_coordinates(study, table, min_match=0.5)
    assert study.var["End"].fillna(0).tolist() == [9, 0, 150]
    assert study.uns["dmrkit"]["genome"] == "hg38"


@pytest.fixture
def epic_v2():
    rng = np.random.default_rng(0)
    study = from_m_values(rng.normal(size=(40, 1)) + 0.1 * rng.normal(size=(40, 5)), x=np.arange(40) % 2)
    study.var_names = ["cg01_BC11", "cg02_TC21", "cg01_BC12", "cg03_BC21", "cg03_TC21"]
    study.var["Start"] = [99, 5000, 99, 9000, 20_000]
    study.var["End"] = study.var["Start"] + 1
    study.layers["detection_p"] = np.tile([0.02, 0, 0.001, 0, 0], (40, 1))
    return study


def test_replicates_are_one_cpg_in_any_region(epic_v2):
    assert result(epic_v2, "gbdmr", "x")[["n_cpgs", "kind"]].iloc[0].tolist() == [1, "DMP"]
    assert result(epic_v2, "dmrff", "x", p_cutoff=1)["n_cpgs"].max() == 1
    assert result(epic_v2, "rda", "x", region="chr1")["n_cpgs"].item() == 4


def test_replicates_collapse(epic_v2):
    epic_v2.X[0, 0] = np.nan
    mean, best = (dk.pp.collapse_replicates(epic_v2, method=method, copy=True) for method in ("mean", "detection"))
    assert mean.var["n_replicates"].to_dict() == {"cg01": 2, "cg02": 1, "cg03_BC21": 1, "cg03_TC21": 1}
    assert_allclose(mean[:, "cg01"].X.ravel(), np.nanmean(epic_v2.X[:, [0, 2]], axis=1))
    assert_allclose(mean[:, "cg01"].layers["detection_p"], 0.02)
    assert_allclose(best[:, ["cg01", "cg02"]].X, epic_v2.X[:, [2, 1]])
    assert epic_v2.n_vars == 5


def test_suffixes_on_one_side_still_match(epic_v2):
    study = dk.io.read_betas(pd.DataFrame(0.5, ["cg02", "cg01", "cg03"], ["a", "b"]))
    dk.pp.add_coordinates(study, epic_v2.var, genome="hg38", min_match=0.5)
    assert study.var["Start"].fillna(0).tolist() == [5000, 99, 0]
