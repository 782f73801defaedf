"""Which sample each file of counts is, and whether the files make one study."""

import gzip

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from test_read_betas import saved
from test_read_bisulfite import coverage

import dmrkit as dk
from dmrkit._core.container import genome_of

# CpGs of a made-up chromosome.
CPGS = 2 * np.cumsum(np.random.default_rng(0).geometric(0.03, 6000) + 1)


def counts(places, seed=0, depth=3, chromosome="chr1"):
    methylated = np.random.default_rng(seed).integers(0, depth + 1, len(places))
    return coverage({(chromosome, at): (m, depth - m) for at, m in zip(places, methylated, strict=True)})


def write(folder, *names):
    """Write a file for each name. The first has one read, the second two, and so on."""
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
    return [saved(counts([10], depth=depth), folder / name) for depth, name in enumerate(names, 1)]


def read(files, **arguments):
    return dk.io.read_bisulfite(files, genome="hg38", **arguments)


def assert_in_order(study):
    assert study.obs["dose"].to_dict() == {"liver_1": 1, "lung": 2}
    assert study.layers["coverage"].tolist() == [[1], [2]]


SHEET = pd.DataFrame({"sample": ["lung", "liver_1"], "dose": [2, 1]})


@pytest.mark.parametrize(
    "ending",
    [
        "_1_val_1_bismark_bt2_pe.deduplicated.bismark.cov",
        "_S3_L001_R1_001_val_1_bismark_bt2_pe.bismark.cov",
        "_trimmed_bismark_hisat2.bismark.cov",
        "_R1_bismark_bt2_pe.CpG_report.merged_CpG_evidence.cov",
        "_pe.deduplicated.bismark.cov",
        ".combined.bed",
    ],
)
def test_names_that_pipelines_have_extended(tmp_path, ending):
    assert_in_order(read(write(tmp_path, "liver_1" + ending, "lung" + ending), samples=SHEET))


@pytest.mark.parametrize(
    ("names", "listed"),
    [
        (["x.cov", "y.cov"], ["y.cov", "x.cov"]),
        (["x.cov", "y.cov"], [r"D:\old\y.cov.gz", r"D:\old\x.cov.gz"]),
        (["x/cpg.cov", "y/cpg.cov"], ["y/cpg.cov", "x/cpg.cov"]),
    ],
)
def test_a_sheet_that_lists_the_files(tmp_path, names, listed):
    assert_in_order(read(write(tmp_path, *names), samples=SHEET.assign(file=listed)))


def test_a_sheet_whose_files_contradict_its_ids(tmp_path):
    files, sheet = write(tmp_path, "liver_1.cov", "lung.cov"), SHEET.assign(file=["liver_1.cov", "lung.cov"])
    with pytest.raises(ValueError, match=r"liver_1\.cov in two rows.*sample_id="):
        read(files, samples=sheet)
    assert_in_order(read(files, samples=sheet, sample_id="sample"))


@pytest.mark.parametrize("name", ["liver_1_val_1_bismark_bt2_pe.cov", "liver_2.cov"])
def test_names_that_fit_two_rows_or_none_are_not_guessed(tmp_path, name):
    sheet = pd.DataFrame({"sample": ["liver_1", "liver"], "dose": [1, 2]})
    with pytest.raises(ValueError, match="are not in"):
        read(write(tmp_path, name), samples=sheet)


def test_one_file_for_two_samples(tmp_path):
    (file,) = write(tmp_path, "a.cov")
    (tmp_path / "link.cov").symlink_to(file)
    for again in (file, tmp_path / "link.cov", tmp_path / ".." / tmp_path.name / "a.cov"):
        with pytest.raises(ValueError, match=r"a\.cov is given for two samples"):
            read({"one": file, "two": again})


def test_a_copy_that_was_sorted_and_compressed(tmp_path):
    content = counts(CPGS[:30])
    copy = gzip.compress("".join(sorted(content.splitlines(keepends=True))).encode())
    with pytest.raises(ValueError, match=r"a\.cov and .*b\.cov\.gz have the same counts at all 30 sites"):
        read([saved(content, tmp_path / "a.cov"), saved(copy, tmp_path / "b.cov.gz")])


PANEL = np.add.outer(10**6 * np.arange(1, 11), CPGS[:15]).ravel()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (counts(CPGS), counts(np.where(np.arange(6000) < 300, CPGS, CPGS + 1234))),
        (counts(CPGS[:200]), counts(CPGS[:200], chromosome="CM000663.2")),
        (counts(PANEL, depth=50), counts(PANEL + 70_000, depth=50)),
    ],
    ids=["shifted but for the first sites", "other names of chromosomes", "amplicons"],
)
def test_two_builds(tmp_path, one, other):
    with pytest.raises(ValueError, match=r"hardly overlap.*one genome build"):
        read([saved(one, tmp_path / "a.cov"), saved(other, tmp_path / "b.cov")])


def test_sparse_cells_are_not_taken_for_two_builds(tmp_path):
    rng = np.random.default_rng(0)
    cells = [CPGS[rng.random(len(CPGS)) < share] for share in (0.15, 0.12, 0.1, 0.03, 0.002)]
    study = read([saved(counts(places, depth=1), tmp_path / f"{i}.cov") for i, places in enumerate(cells)])
    assert study.layers["coverage"].sum(axis=1).tolist() == list(map(len, cells))


@pytest.mark.parametrize("merge", [None, "same", "first"])
def test_joined_batches_keep_their_places(tmp_path, merge):
    batches = [read(saved(counts(places), tmp_path / f"{places[0]}.cov")) for places in ([10, 90], [90, 200])]
    joined = ad.concat(batches, join="outer", merge=merge)
    assert genome_of(joined).start.tolist() == [9, 89, 199]
