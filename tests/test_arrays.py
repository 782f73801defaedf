"""Arrays by name, from made-up files in the layouts of their sources."""

import gzip
import hashlib
import struct

import numpy as np
import pandas as pd
import pytest
import rdata
import test_downloads
from test_annotate import EXPECTED
from test_storage import assert_equal, reopened

import dmrkit as dk
from dmrkit.io import _download
from dmrkit.io._annotation import arrays, zhou

server = test_downloads.server

POSITIONS = [*EXPECTED, *range(100_000, 200_000, 5_000)]
N_PROBES = len(POSITIONS) + 1
# The genes of test_annotate.
TRANSCRIPTS = """chr1 10000 20000 t1 0 + 10300 19500 0 2 500,1000 0,9000 id1 PLUS protein_coding PLUS-201 protein_coding
chr1 14000 14100 t3 0 - 14100 14100 0 1 100 0 id3 INSIDE miRNA INSIDE-201 miRNA
chr1 30000 40000 t2 0 - 30500 39700 0 2 1000,500 0,9500 id2 MINUS protein_coding MINUS-201 protein_coding
"""
SHIFT = {"hg38": 0, "hg19": 700, "mm39": 0, "mm10": 0}
NAMED = [(array, build) for array, builds in arrays.BUILDS.items() for build in builds]
# Where M_general stands in the lab's index of each file.
GENERAL = {("27k", "hg38"): 14, ("msa", "hg38"): 22, ("mouse", "mm10"): 107, ("mouse", "mm39"): 0}


def ids_of(array):
    return [f"cg{number:08}" + "_TC21" * (array in ("epicv2", "msa", "mouse")) for number in range(N_PROBES)]


def table(text):
    return gzip.compress(text.replace(" ", "\t").encode())


def probe_sets(*sets):
    """Return a .cm file, in which each set is compressed on its own."""
    bits = (sum(1 << probe for probe in members).to_bytes((N_PROBES + 7) // 8, "little") for members in sets)
    return b"".join(gzip.compress(struct.pack("<QcQ", 0x3E1070A343, b"0", N_PROBES) + each) for each in bits)


def whole_manifest(array, build):
    starts = [position - 1 + SHIFT[build] for position in POSITIONS]
    rows = [*(f"chr1 {start} {start + 2}" for start in starts), "NA NA NA"]
    lines = (f"{row} {probe} II\n" for row, probe in zip(rows, ids_of(array), strict=True))
    return table("CpG_chrm CpG_beg CpG_end Probe_ID type\n" + "".join(lines))


@pytest.fixture
def sources(server, monkeypatch, tmp_path):
    def publish(address, name, content):
        server.files[f"/{address}"] = content, None
        monkeypatch.setitem(zhou.CHECKSUMS, name, hashlib.sha256(content).hexdigest())

    for build, release in zhou.GENCODE.items():
        publish(f"{zhou.GENOMES}/{build}/genes.bed.gz", f"gencode.{release}.{build}.bed.gz", table(TRANSCRIPTS))
    for array, name in arrays.ARRAYS.items():
        order = "Probe_ID M U col\n" + "".join(f"{probe} NA 1 2\n" for probe in ids_of(array))
        places = "CpG_chrm CpG_beg strand mapQ\n" + "".join(f"chr1 {position - 1} + 60\n" for position in POSITIONS)
        files = {f"{name}.ordering.tsv.gz": table(order.replace("NA 1 2", "7 1 G", 1))}
        for build in set(arrays.BUILDS[array]) - {"hg19"}:
            before = [[0]] * GENERAL.get((array, build), 21)
            files[f"{name}.{build}.coord.tsv.gz"] = table(places + "NA NA NA NA\n")
            files[f"{name}.{build}.mask.cm"] = probe_sets(*before, [9, N_PROBES - 1], [1], [2])
        for file, content in files.items():
            publish(f"{zhou.RELEASE}/{name}/{file}", file, content)
        islands = probe_sets([0], range(3, N_PROBES - 1), [1, 2], [0, 1])
        publish(f"{zhou.RELEASE}/{name}/KYCG/CGI.20220904.cm", f"{name}.CGI.20220904.cm", islands)
        address = f"/zhou-lab/InfiniumAnnotationData/v8.1/Anno/{name}/{name}.hg19.manifest.tsv.gz"
        server.files[address] = whole_manifest(array, "hg19"), None
    relations = ["Island", "N_Shore", "S_Shelf", *["OpenSea"] * (N_PROBES - 3)]
    bioconductor = {"chr": "chr1", "pos": [*np.add(POSITIONS, SHIFT["hg19"]), None], "Relation_to_Island": relations}
    monkeypatch.setattr(arrays, "_bioconductor_450k", lambda: pd.DataFrame(bioconductor, ids_of("450k")))
    designs = pd.DataFrame({"Probe_ID": ids_of("450k"), "DESIGN": ["I", *["II"] * (N_PROBES - 1)]}, dtype=object)
    rdata.write_rda(file := tmp_path / "designs.rda", {"hm450.ordering": designs[::-1].reset_index(drop=True)})
    server.files[f"/{arrays._SESAME_450K}"] = file.read_bytes(), None
    monkeypatch.setattr(arrays, "_SESAME_450K_CHECKSUM", hashlib.sha256(file.read_bytes()).hexdigest())
    return server


def read(array, build):
    samples = pd.DataFrame({"group": ["a", "b"] * 6}, [f"s{number}" for number in range(12)])
    betas = np.random.default_rng(0).uniform(0.3, 0.35, (N_PROBES, 12)) + np.tile([0, 0.3], 6)
    values = pd.DataFrame(betas, ids_of(array), samples.index)[::-1]
    return dk.io.read_betas(values, samples=samples, probes=array, genome=build)[:, ::-1].copy()


@pytest.mark.parametrize(("array", "build"), NAMED)
def test_named_arrays_serve_every_tool(sources, array, build):
    study = read(array, build)
    assert list(study.var["End"].dropna() - SHIFT[build]) == POSITIONS
    dk.tl.annotate(study)
    found = study.varm["annotate"]
    assert list(zip(found["gene"], found["gene_part"], strict=True))[:16] == [row[:2] for row in EXPECTED.values()]
    assert list(found["island_relation"][:4]) == ["Island", "Shore", "Shelf", "OpenSea"]
    dk.tl.enrich(study, hits=study.var_names[[3]], gene_sets={"a": ["PLUS"], "b": ["MINUS"]}, parts="TSS200")
    assert study.uns["enrich"]["terms"]["pvalue"].lt(1).tolist() == [True, False]
    dk.tl.blockfinder(study, "group", cutoff=0.1, n_perms=20)
    assert list(dk.get.regions(study, "blockfinder")["n_cpgs"]) == [len(POSITIONS) - 3]
    dk.pp.filter_probes(study, mask="masked")
    assert list(study.uns["dropped_probes"].index) == [ids_of(array)[9], ids_of(array)[-1]]


def test_the_annotation_is_made_once_and_can_be_stored(sources, monkeypatch, tmp_path):
    study = read("epic", "hg38")
    assert list(study.var["type"][:2]) == ["I", "II"]
    monkeypatch.setattr(zhou, "annotation", pytest.fail)
    pd.testing.assert_frame_equal(read("epic", "hg38").var, study.var)
    assert len(sources.requests) == 5
    assert_equal(study.var, reopened(study, tmp_path / "study.zarr").var)


@pytest.mark.parametrize(("array", "build"), NAMED)
def test_positions_need_only_a_manifest_in_the_folder(sources, array, build, caplog):
    published, sources.files = sources.files, {}
    _download.cache_folder().mkdir()
    if (array, build) != ("450k", "hg19"):
        name = f"{arrays.ARRAYS[array]}.{build}.manifest.tsv.gz"
        (_download.cache_folder() / name).write_bytes(whole_manifest(array, build))
    study = read(array, build)
    assert list(study.var["End"].dropna() - SHIFT[build]) == POSITIONS
    assert all(words in caplog.text for words in ("but no genes", "404", "put it at", "pp.add_coordinates"))
    with pytest.raises(KeyError, match="no column 'gene'"):
        dk.tl.enrich(study, hits=study.var_names[:1], gene_sets={"a": ["PLUS"]})
    sources.files = published
    dk.pp.add_coordinates(study, array, genome=build)
    assert {"gene", "gene_group", "island_relation", "masked"} <= set(study.var)


def test_the_450k_on_hg19_gets_its_types_once_they_can_be_downloaded(sources):
    published, sources.files = sources.files, {}
    study = read("450k", "hg19")
    with pytest.raises(ValueError, match="if its files can be downloaded"):
        dk.pp.correct_type2(study)
    sources.files = published
    dk.pp.add_coordinates(study, "450k", genome="hg19")
    assert list(study.var["design"][:3]) == ["I", "II", "II"]
    dk.pp.correct_type2(study)


@pytest.mark.parametrize("name", ["epic3", "EPIC v2.0", "850K"])
def test_an_unknown_name_lists_the_arrays(tmp_path, name):
    with pytest.raises(FileNotFoundError, match="'27k', '450k', 'epic', 'epicv2'"):
        dk.io.read_manifest(name, genome="hg38")
    with pytest.raises(FileNotFoundError, match="none of the arrays"):
        dk.io.read_idats(tmp_path, probes=name)


def test_a_changed_file_is_not_used(sources, caplog):
    sources.files[f"/{zhou.GENOMES}/hg38/genes.bed.gz"] = table(TRANSCRIPTS.replace("PLUS", "OTHER")), None
    assert "gene" not in read("epic", "hg38").var
    assert "does not match the known hash" in caplog.text
