"""A study of counts: on disk, through the filters, in plots and in the command."""

import re

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from test_read_betas import saved, text

import dmrkit as dk
from dmrkit._cli import main
from dmrkit._utils import checks, elements, files
from dmrkit.io._counts import study as building
from dmrkit.pl._curves import Grouping, Smoother, group_curves

RNG = np.random.default_rng(0)
DEPTH = RNG.poisson(2.5, (8, 120))
DEPTH[:, 7], DEPTH[0, 7] = 0, 12
METHYLATED = RNG.binomial(DEPTH, np.repeat([[0.3], [0.6]], 4, axis=0))
SAMPLES = pd.DataFrame({"group": list("aaaabbbb")}, [f"s{i}" for i in range(8)])


@pytest.fixture
def paths(tmp_path):
    def rows(i):
        sites = enumerate(zip(METHYLATED[i], DEPTH[i], strict=True))
        return ([f"chr{1 + j // 70}", 100 + 20 * j, 100 + 20 * j, 100 * m / n, m, n - m] for j, (m, n) in sites if n)

    return [saved(text(rows(i)), tmp_path / f"s{i}.cov") for i in range(8)]


@pytest.fixture
def study(paths):
    return dk.io.read_bisulfite(paths, genome="hg38", samples=SAMPLES)


def assert_counts(study, kept=slice(None)):
    for name, expected in (("methylated", METHYLATED), ("coverage", DEPTH)):
        assert study.layers[name].dtype == np.uint16
        assert_array_equal(study.layers[name], expected[:, kept])


def test_a_store_holds_what_memory_does(paths, study, tmp_path, monkeypatch):
    monkeypatch.setattr(building, "_BLOCK_VALUES", 200)
    monkeypatch.setattr(elements, "_PIECE", 50)
    lazy = dk.io.read_bisulfite(paths, genome="hg38", samples=SAMPLES, store=tmp_path / "a.zarr")
    assert all(hasattr(matrix, "dask") for matrix in (lazy.X, lazy.layers["coverage"]))
    files.write_h5ad(lazy, tmp_path / "a.h5ad")
    for other in (lazy, ad.read_zarr(tmp_path / "a.zarr"), ad.read_h5ad(tmp_path / "a.h5ad")):
        assert_counts(other)
        assert_array_equal(other.X, study.X)
        pd.testing.assert_frame_equal(other.var, study.var)
    with pytest.raises(FileExistsError):
        dk.io.read_bisulfite(paths, genome="hg38", store=tmp_path / "a.zarr")


def test_a_bad_file_leaves_no_store(paths, tmp_path):
    paths[-1].write_text(paths[-1].read_text() + "chr2\t9000\t90")
    with pytest.raises(ValueError, match="cut short"):
        dk.io.read_bisulfite(paths, genome="hg38", store=tmp_path / "a.zarr")
    assert sorted(tmp_path.iterdir()) == paths


def test_filters_and_stores_keep_the_integers(study, tmp_path):
    dk.io.write_zarr(study, tmp_path / "a.zarr")
    for each in (study, dk.io.read_zarr(tmp_path / "a.zarr")):
        dk.pp.filter_probes(each)
        dk.pp.filter_samples(each)
        assert_counts(each, (DEPTH > 0).sum(axis=0) >= 4)
        assert each.uns["dropped_probes"].loc["chr1:240", "reason"] == "missing"


def test_repeats_are_found_among_many_ids(monkeypatch):
    monkeypatch.setattr(checks, "_MANY_IDS", 2)
    checks.check_unique(pd.Index(list("abcde")), "Ids")
    with pytest.raises(ValueError, match="repeated: 'b'"):
        checks.check_unique(pd.Index(list("abcdb")), "Ids")


def test_quality(study):
    dk.pp.qc_metrics(study)
    assert_allclose(study.obs[["mean_coverage", "frac_10x"]].T, [DEPTH.mean(axis=1), (DEPTH >= 10).mean(axis=1)])
    assert_allclose(study.var["mean_coverage"], DEPTH.mean(axis=0))


def test_counts_are_kept_below_min_depth(paths):
    study = dk.io.read_bisulfite(paths, genome="hg38", min_depth=3)
    assert_array_equal(dk.get.counts(study), np.array([METHYLATED, DEPTH])[:, :, DEPTH.max(axis=0) >= 3])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("prior", [0, 0.5], ids=["plain", "version 0.1.0"])
def test_counts_from_proportions(dtype, prior, caplog):
    pairs = [(m, n) for n in range(1, 60) for m in range(n + 1)] + [(n - k, n) for n in (5000, 70001) for k in range(9)]
    m, n = np.transpose(pairs)[:, None]
    values = np.where(n >= 5, (m + prior) / (n + 2 * prior), np.nan).astype(dtype)
    counts = dk.get.counts(ad.AnnData(values, layers={"coverage": n.astype(np.int32)}))
    assert_array_equal(counts, [m * (n >= 5), n * (n >= 5)])
    assert "14 values with reads are missing" in caplog.text


def test_counts_refuses_other_data(study):
    study.layers["methylated"][0, 3] = 99
    with pytest.raises(ValueError, match="counts at 'chr1:160'"):
        dk.get.counts(study)
    del study.layers["coverage"]
    with pytest.raises(ValueError, match="no counts of reads"):
        dk.get.counts(study)


def test_the_region_plot_weighs_by_depth(study):
    dk.tl.ewas(study, "group")
    top, track, *_ = dk.pl.region(study, "ewas", "chr1:300-500").axes
    m, n = (counts[:, 10:21].reshape(2, 4, -1) for counts in (METHYLATED, DEPTH))
    # The sites are 20 bases apart, and the kernel's SD is a twentieth of the 200 that they span.
    distances = 2.0 * np.subtract.outer(np.arange(11), np.arange(11))
    kernel = stats.norm.pdf(distances) * (np.abs(distances) < 3)
    assert_allclose([line.get_ydata() for line in top.lines], m.sum(axis=1) @ kernel / (n.sum(axis=1) @ kernel))
    assert_allclose([line.get_ydata() for line in track.lines], n.mean(axis=1) @ kernel / kernel.sum(axis=0))


def test_equal_weights_give_students_interval():
    values, grouping = np.array([[0.1, 0.4, np.nan, 0.3]]), Grouping.of(pd.Series(["a"] * 4, dtype="category"), None)
    (mean,), (margin,), _ = group_curves(Smoother(np.ones(1), None), values, np.full((1, 4), 7.0), grouping)
    assert_allclose(np.r_[mean - margin, mean + margin], stats.ttest_1samp([0.1, 0.4, 0.3], 0).confidence_interval())


def test_the_command_with_a_store(paths, tmp_path):
    SAMPLES.to_csv(tmp_path / "samples.csv")
    design = ["--variable", "group", "--methods", "ewas"]
    given = ["--samples", tmp_path / "samples.csv", "--genome", "hg38", "--store", tmp_path / "a.zarr"]
    main(["run", *map(str, [*paths, *given, *design, "--out", tmp_path / "out"])])
    kept = (DEPTH > 0).sum(axis=0) >= 4
    assert_counts(ad.read_h5ad(tmp_path / "out" / "study.h5ad"), kept)
    page = re.sub(r"(<[^>]*>\s*)+", "|", (tmp_path / "out" / "report.html").read_text())
    assert f"|s5|b|{DEPTH[5, kept].mean():.3g}|{(DEPTH[5, kept] > 0).mean():.3g}|" in page
    assert f"too few samples with reads|{(~kept).sum()}|" in page
    assert (tmp_path / "out" / "depth.pdf").exists()


def test_batches_at_different_sites_keep_their_positions_when_joined(paths, study):
    first, second = (dk.io.read_bisulfite(own, genome="hg38", samples=SAMPLES) for own in (paths[::2], paths[1::2]))
    joined = ad.concat([first, second], join="outer", merge="same", uns_merge="same")
    for each in (study, joined):
        dk.tl.scan(each, "group")
    columns = ["Start", "End", "n_cpgs", "delta_beta", "pvalue"]
    assert_allclose(*(dk.get.regions(each, "scan")[columns].to_numpy(float) for each in (joined, study)))


def test_batches_with_cpgs_at_different_cytosines_are_refused(tmp_path):
    def files(names, strands):
        rows = [["chr1", at + k, at + k, 50, 2, 2] for at in range(100, 2000, 50) for k in strands if (at + k) % 200]
        return [saved(text([*rows, ["chr1", 5000 + i, 5000 + i, 0, 0, 3]]), tmp_path / f"s{i}.cov") for i in names]

    # At a quarter of the CpGs, the first batch has reads on the second strand alone.
    first, second = files([0, 4], (0, 1)), files([2, 6], (0, 1))
    for path in second:
        path.write_text(path.read_text() + text(["chr1", at, at, 100, 3, 0] for at in range(200, 2000, 200)))
    batches = [dk.io.read_bisulfite(own, genome="hg38", samples=SAMPLES) for own in (first, second)]
    with pytest.raises(ValueError, match="Read all files in one call"):
        dk.tl.ewas(ad.concat(batches, join="outer", merge="same", uns_merge="same"), "group")
    together = dk.io.read_bisulfite(first + second, genome="hg38", samples=SAMPLES)
    assert (together.layers["coverage"][:, together.var["End"] < 2000] > 0).all()
