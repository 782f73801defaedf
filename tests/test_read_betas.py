"""Reading a matrix with its sample and probe tables."""

import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dmrkit as dk

FILES = {
    "betas": "id\t001\ts/2\ncgB\t0.25\tNA\ncgA\t1\t0.5\ncgC\t0\t\n",
    "samples": "id\tdrug\ns/2\tNone\nextra\tx\n001\taspirin\n",
    "probes": "id\tchrom\tposition\tgene\ncgA\t17\t100\tERBB2\ncgB\t2\t7\t\n",
}


def read(folder, **changed):
    for name, text in (FILES | changed).items():
        (folder / f"{name}.tsv.gz").write_bytes(text if isinstance(text, bytes) else gzip.compress(text.encode()))
    tables = {name: folder / f"{name}.tsv.gz" for name in ("samples", "probes")}
    return dk.io.read_betas(folder / "betas.tsv.gz", **tables, genome="hg19")


@pytest.mark.parametrize("save", [str, lambda text: "\N{BOM}" + text.replace("\n", "\r\n") + "\r\n"])
def test_tables_are_joined_by_id(tmp_path, save):
    study = read(tmp_path, **{name: save(text) for name, text in FILES.items()})
    assert_array_equal(study.X, [[0.25, 1, 0], [np.nan, 0.5, np.nan]])
    assert study.obs["drug"].to_dict() == {"001": "aspirin", "s/2": "None"}
    assert study.var.loc["cgA"].tolist() == ["17", 99, 100, "ERBB2"]
    assert study.var.loc["cgC"].isna().all()
    assert study.uns["dmrkit"] == {"format": 1, "genome": "hg19", "scale": "beta"}


@pytest.mark.parametrize(
    ("changed", "match"),
    [
        ({"betas": FILES["betas"].replace("0.25", "0,25")}, "'0,25' in row 'cgB', column '001'"),
        ({"betas": FILES["betas"].replace("0.25", "25")}, "percentages"),
        ({"betas": FILES["betas"].replace("cgC", "cgA")}, "repeated: 'cgA'"),
        ({"betas": FILES["betas"].replace("\t", ",")}, "separated by tabs"),
        ({"betas": gzip.compress(FILES["betas"].encode())[:-12]}, "Cannot read the matrix"),
        ({"samples": FILES["samples"].replace("001", "X001")}, "'001'.*'X001'"),
        ({"probes": FILES["probes"].replace("cgA", "cgZ")}, "places only 1 of the 3"),
    ],
)
def test_bad_files(tmp_path, changed, match):
    with pytest.raises(ValueError, match=match):
        read(tmp_path, **changed)


def test_the_build_is_never_guessed():
    with pytest.raises(ValueError, match="which build"):
        dk.io.read_betas("betas.tsv", probes="probes.tsv")
