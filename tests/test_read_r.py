"""R's files, made by golden/make_objects.R."""

import anndata as ad
import numpy as np
import pytest
from conftest import GOLDEN
from numpy.testing import assert_allclose

import dmrkit as dk

BETAS = np.array([[0.25, 0.75, 0.125], [np.nan, 0.5, 0.375]])


@pytest.mark.parametrize(("file", "scale"), [("ranged", "beta"), ("signals", "beta"), ("m_values", "m")])
def test_experiments(file, scale, tmp_path):
    dk.io.read_r(GOLDEN / f"{file}.rds").write_h5ad(tmp_path / "study.h5ad")
    study = ad.read_h5ad(tmp_path / "study.h5ad")
    assert_allclose(study.X, BETAS if scale == "beta" else np.log2(BETAS / (1 - BETAS)))
    assert study.uns["dmrkit"] == {"format": 1, "genome": "hg38", "scale": scale}
    assert study.var.loc["cg01"].tolist() == ["chr17", 99, 100, "B", "hg38"]
    assert list(study.obs["group"].cat.categories) == ["b", "a"]
    assert study.obs.loc["1_A"].dropna().to_dict() == {"group": "b", "smoker": True, "note": "é"}
    assert study.obs.loc["s2"].dropna().to_dict() == {"group": "a", "age": 40}


@pytest.mark.parametrize("name", ["plain", "delayed"])
def test_bsseq(name):
    study = dk.io.read_r(GOLDEN / "bsseq.rda", name=name, genome="hg38")
    assert list(study.var_names) == ["chr2:10", "chr2:20", "chr10:5"]
    assert study.obs["group"].to_dict() == {"a": "x", "b": "y"}
    assert study.layers["methylated"].tolist() == [[3, 0, 70000], [11, 0, 1]]
    assert study.layers["coverage"].tolist() == [[7, 0, 70000], [17, 4, 2]]
    assert_allclose(study.X, [[3 / 7, np.nan, 1], [11 / 17, 0, 0.5]])


PACKAGES = GOLDEN / "packages.rda"


def counts_of(study):
    both = np.stack([study.layers["methylated"].T, study.layers["coverage"].T], axis=1)
    return dict(zip(study.var_names, both.tolist(), strict=True))


@pytest.mark.parametrize("name", ["biseq", "dmrcaller", "methylkit_list", "methylkit_united"])
def test_counts_of_other_packages(name):
    study = dk.io.read_r(PACKAGES, name=name, genome="hg19")
    assert list(study.obs_names) == ["a", "b"]
    assert counts_of(study) == {"chr2:10": [[3, 11], [7, 17]], "chr2:20": [[1, 0], [2, 4]]}


def test_another_context_of_dmrcaller():
    assert counts_of(dk.io.read_r(PACKAGES, name="dmrcaller", genome="hg19", context="CHH")) == {
        "chr2:31": [[1, 2], [9, 9]]
    }


def test_code_in_a_workspace_is_passed_over():
    """The matrix refers to symbols that the compiled code before it brought in."""
    assert dk.io.read_r(PACKAGES, name="after_code").X.tolist() == [[0.25, 0.5], [0.75, 1]]


def test_champ_list():
    study = dk.io.read_r(GOLDEN / "champ.rda")
    assert_allclose([study.X, 100 * study.layers["detection_p"]], [BETAS, BETAS])
    assert study.obs["dose"].to_dict() == {"1_A": 1, "s2": 2}


@pytest.mark.parametrize("name", ["beta", "frame"])
def test_matrices_and_data_frames(name):
    study = dk.io.read_r(GOLDEN / "several.rda", name=name)
    assert_allclose(study.X, BETAS)
    assert list(study.var_names) == ["cg02", "cg01", "cg03"]


@pytest.mark.parametrize(
    ("file", "arguments", "match"),
    [
        ("several.rda", {"name": "betas"}, "name=, one of 'beta', 'frame'"),
        ("ranged.rds", {"genome": "hg19"}, "build hg38, not on hg19"),
        ("ranged.rds", {"assay": "beta"}, "not one of 'CN', 'Beta'"),
        ("counts.rds", {"scale": "m"}, "counts of reads"),
        ("bsseq.rda", {"name": "plain"}, "Say which build"),
        ("bsseq.rda", {"name": "computed", "genome": "hg38"}, "Apply as.matrix"),
        ("raw.rds", {}, "raw red and green"),
        ("betas.tsv", {}, "not a file from R"),
    ],
)
def test_refusals(file, arguments, match):
    with pytest.raises(ValueError, match=match):
        dk.io.read_r(GOLDEN / file, **arguments)


def test_samples_from_the_same_workspace():
    file = GOLDEN / "several.rda"
    obs = dk.io.read_r(file, name="beta", samples=(file, "visits")).obs
    assert obs.fillna("").to_dict("list") == {"day": ["", "2020-01-31"], "z": [1, -1]}


def test_truncated_file(tmp_path):
    (tmp_path / "cut.rds").write_bytes((GOLDEN / "ranged.rds").read_bytes()[:-30])
    with pytest.raises(ValueError, match="cut short"):
        dk.io.read_r(tmp_path / "cut.rds")


def test_64_bit_integers(tmp_path):
    file = GOLDEN / "integer64.rda"
    for study in (dk.io.read_r(file, name="beta", samples=(file, "pheno")), dk.io.read_r(file, name="experiment")):
        study.write_h5ad(tmp_path / "study.h5ad")
        obs = ad.read_h5ad(tmp_path / "study.h5ad").obs
        assert obs["Slide"].dropna().to_dict() == {"a": "200144450018", "b": "200144450019"}
        assert obs["reads"].tolist() == [5_000_000_000, -3, 0]
        assert obs["code"].dropna().to_dict() == {"a": 2**53 + 1, "c": 1}
    assert_allclose(dk.io.read_r(file, name="counts", scale="linear").X, [[1, 2], [3, 4], [5, np.nan]])
