"""Groups of one sample: the reads of two samples, and one sample against controls."""

import numpy as np
import pytest
from helpers import drawn_counts, from_counts, from_m_values
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.contingency_tables import StratifiedTable

import dmrkit as dk
from dmrkit._cli import main
from dmrkit._kernels.read_tables import table_sums, window_links, window_z

PAIR = np.array([[0, 1]])


def z_of(methylated, depth, min_delta=0.0):
    sums = table_sums(np.transpose(methylated / depth).copy(), np.transpose(depth).astype(float).copy(), PAIR)
    return window_z(sums, np.array([0]), np.array([depth.shape[1]]), np.ones((1, 1)), min_delta)[0, 0]


def two_samples(change=0.4, seed=0):
    levels = np.full((2, 3000), 0.3)
    levels[1, 1000:1020] += change
    return drawn_counts(levels, 20, np.random.default_rng(seed), x=["normal", "tumour"])


def test_equal_depths_give_the_cochran_mantel_haenszel_test():
    rng = np.random.default_rng(0)
    depth = np.tile(rng.integers(3, 30, 12), (2, 1))
    methylated = rng.binomial(depth, [[0.3], [0.5]])
    tables = np.stack([methylated, depth - methylated], axis=1)
    assert z_of(methylated, depth) ** 2 == pytest.approx(StratifiedTable(tables).test_null_odds().statistic)


@pytest.mark.parametrize("n_shallow", [2, 3, 4])
def test_a_shallow_sample_has_no_smaller_p_value_than_its_exact_one_allows(n_shallow):
    """All of its reads are methylated, and two of the other's 100. The score test is off by many powers of ten."""
    z = z_of(np.array([[2], [n_shallow]]), np.array([[100], [n_shallow]]))
    exact = stats.fisher_exact([[2, 98], [n_shallow, 0]]).pvalue
    assert exact / 30 < 2 * stats.norm.sf(z) < exact * 30


def test_two_samples_are_compared_and_said_to_be(tmp_path, caplog):
    study = two_samples()
    dk.tl.scan(study, "x")
    assert "not between their populations" in caplog.text
    hit = dk.get.regions(study, "scan").iloc[0]
    assert_allclose([hit["Start"], hit["End"]], study.var["End"].iloc[[1000, 1019]], atol=51)
    inside = study.var["End"].between(hit["Start"] + 1, hit["End"]).to_numpy()
    assert hit["delta_beta"] == pytest.approx(np.diff(study.X[:, inside], axis=0).mean())
    assert hit["ci_low"] < np.log2(0.7 / 0.3 * 0.7 / 0.3) < hit["ci_high"]
    assert_allclose(dk.get.probes(study, "scan", region=hit.name)["delta_beta"], np.diff(study.X[:, inside], axis=0)[0])
    dk.pl.report(study, tmp_path / "report.html", n_top=1)
    assert "not between their populations" in (tmp_path / "report.html").read_text()


def test_min_delta_without_replicates():
    study = two_samples()
    for min_delta, n_hits in ((0.15, 1), (0.4, 0)):
        dk.tl.scan(study, "x", min_delta=min_delta)
        assert len(dk.get.regions(study, "scan", alpha=0.05)) == n_hits


def test_the_links_of_a_window_are_sums_over_its_pairs_of_sites():
    rng = np.random.default_rng(0)
    depth = rng.integers(2, 30, (40, 2)).astype(float)
    proportions = rng.binomial(depth.astype(int), 0.8) / depth
    positions = np.cumsum(rng.choice([5, 60, 400, 10**6], 40))
    sums = table_sums(proportions, depth, PAIR)
    first, last = np.array([0, 3, 10, 25]), np.array([40, 11, 30, 40])
    found = window_links(sums, positions, first, last, 200.0)
    for number, run in enumerate(map(slice, first, last)):
        variance, information = (np.diff(each[:, 0])[run] for each in (sums.variance, sums.information))
        products = np.sqrt(np.outer(variance, variance)) - np.diag(variance)
        products *= np.sqrt(4 * variance.sum() / information.sum()) / variance.sum()
        decay = np.exp(-np.abs(positions[run, None] - positions[run]) / 200)
        assert_allclose([own[number, 0] for own in found], [np.sum(products * decay), products.sum()])


def test_reads_that_link_their_sites_inflate_the_variance():
    """Along each of 15 reads, a site repeats the one before it with a chance of 0.7, which is their correlation."""
    rng = np.random.default_rng(1)
    n_with_hits = 0
    for _ in range(10):
        source = np.maximum.accumulate(np.arange(6000) * (rng.random((2, 15, 6000)) < 0.3), axis=2)
        methylated = np.take_along_axis(rng.integers(2, size=source.shape), source, axis=2).sum(axis=1)
        study = from_counts(methylated, np.full(methylated.shape, 15), x=["a", "b"])
        table = dk.tl.scan(study, "x", copy=True).uns["scan"]["regions"]
        n_with_hits += (table["padj"] < 0.05).any()
    # A long window has (1 + 0.7) / (1 - 0.7) = 5.7 times the variance.
    assert table.query("n_cpgs.between(16, 48)")["variance_inflation"].median() == pytest.approx(5.7, rel=0.25)
    assert n_with_hits <= 2


def test_the_command_scans_two_files(tmp_path):
    study = two_samples()
    for name, betas, depth in zip(study.obs["x"], study.X, study.layers["coverage"], strict=True):
        methylated = np.rint(betas * depth).astype(int)
        rows = study.var.assign(Start=study.var["End"], percent=100 * betas, m=methylated, u=depth - methylated)
        rows.to_csv(tmp_path / f"{name}.cov", sep="\t", header=False, index=False)
    (tmp_path / "samples.csv").write_text("sample,tissue\nnormal,lung\ntumour,tumour\n")
    (tmp_path / "changed.bed").write_text("chr1\t50000\t51000\n")
    files = [str(tmp_path / name) for name in ("normal.cov", "tumour.cov")]
    options = {"samples": tmp_path / "samples.csv", "bed-sets": tmp_path / "changed.bed", "out": tmp_path / "out"}
    main(["run", *files, "--genome=hg38", "--variable=tissue", *(f"--{k}={v}" for k, v in options.items())])
    assert {path.name for path in (tmp_path / "out").glob("*.tsv")} == {"scan.tsv", "scan_bed_sets.tsv"}
    assert "50" in (tmp_path / "out" / "scan.bed").read_text()


def one_patient(n_controls, kind, seed=0):
    rng = np.random.default_rng(seed)
    x = ["patient"] + ["control"] * n_controls
    m = rng.normal(0, 0.3, (len(x), 2000))
    m[0, 500:510] += 3
    return from_m_values(m, x=x) if kind == "arrays" else drawn_counts(1 / (1 + 2.0**-m), 20, rng, x=x)


@pytest.mark.parametrize("kind", ["arrays", "counts"])
def test_a_patient_is_compared_with_the_spread_of_the_controls(kind):
    study = one_patient(20, kind)
    dk.tl.scan(study, "x")
    (hit,) = dk.get.regions(study, "scan", alpha=0.05).itertuples()
    assert hit.n_cpgs == 10
    assert hit.delta_beta == pytest.approx(np.mean(study.X[0, 500:510] - study.X[1:, 500:510].mean(axis=0)), abs=0.01)
    assert list(study.uns["scan"]["params"]["single_samples"]) == ["s0000"]


@pytest.mark.parametrize("kind", ["arrays", "counts"])
def test_a_patient_has_the_interval_and_the_threshold_of_a_t_test(kind):
    study = one_patient(20, kind)
    for min_delta, n_hits in ((0.45, 0), (0.15, 1)):
        dk.tl.scan(study, "x", min_delta=min_delta)
        hits = dk.get.regions(study, "scan", alpha=0.05)
        assert len(hits) == n_hits
    inside = study.X[:, study.var["End"].between(hits["Start"].iloc[0] + 1, hits["End"].iloc[0])].mean(axis=1)
    m = np.log2(inside / (1 - inside))
    margin = stats.t.isf(0.025, 19) * m[1:].std(ddof=1) * np.sqrt(1 + 1 / 20)
    assert 0.8 * margin < (hits["ci_high"] - hits["estimate"]).iloc[0] < 2 * margin


def test_single_reads_of_a_shallow_patient_are_no_hits():
    rng = np.random.default_rng(0)
    depths = np.c_[[2] + [100] * 30]
    for _ in range(5):
        study = drawn_counts(np.full((31, 2000), 0.002), depths, rng, x=["patient"] + ["control"] * 30)
        assert dk.get.regions(dk.tl.scan(study, "x", copy=True), "scan", alpha=0.05).empty


def test_a_sample_without_methylation_has_a_usable_interval():
    levels = np.zeros((2, 3000))
    levels[1, 1000:1060] = 0.4
    study = drawn_counts(levels, 10, np.random.default_rng(0), x=["a", "b"])
    hit = dk.get.regions(dk.tl.scan(study, "x", copy=True), "scan").iloc[0]
    # Half a read of 600 has a log odds with the standard error sqrt(2).
    assert hit["ci_high"] - hit["estimate"] == pytest.approx(
        1.96 * np.sqrt(2 * hit["variance_inflation"]) / np.log(2), rel=0.1
    )


def test_the_command_compares_each_patient_with_the_controls(tmp_path):
    study = one_patient(21, "counts")
    study.obs["x"] = ["first", "second", *["control"] * 20]
    study.write_h5ad(tmp_path / "study.h5ad")
    options = ["--variable=x", "--all-groups", "--reference=control", "--genome=hg38", f"--out={tmp_path / 'out'}"]
    main(["run", str(tmp_path / "study.h5ad"), *options])
    assert [path.name for path in (tmp_path / "out").glob("*.tsv")] == ["scan_groups.tsv"]


def test_few_controls_cannot_vouch_for_one_region():
    study = dk.tl.scan(one_patient(3, "arrays"), "x", copy=True)
    assert study.uns["scan"]["regions"]["fdr"].min() == pytest.approx(1 / 4)


@pytest.mark.parametrize("n_in_batch", [1, 2])
def test_a_small_batch_gives_no_false_hits(n_in_batch):
    rng = np.random.default_rng(0)
    obs = {"x": ["patient"] + ["control"] * 25, "batch": ["a"] * (n_in_batch + 1) + ["b"] * (25 - n_in_batch)}
    n_with_hits = 0
    for _ in range(10):
        study = from_m_values(0.3 * rng.standard_t(4, (26, 1000)), **obs)
        dk.tl.scan(study, "x", covariates="batch")
        n_with_hits += (study.uns["scan"]["regions"]["padj"] < 0.05).any()
    assert n_with_hits <= 2
    assert list(study.uns["scan"]["params"]["single_samples"]) == ["s0000"]


def test_a_control_that_is_alone_in_the_cases_batch_is_refused():
    m = np.random.default_rng(0).normal(size=(10, 50))
    study = from_m_values(m, x=["case"] * 2 + ["control"] * 8, batch=["a"] * 3 + ["b"] * 7)
    with pytest.raises(ValueError, match="rests on the single samples 's0002'"):
        dk.tl.scan(study, "x", covariates="batch")


def test_all_pairs_of_single_samples():
    levels = np.full((3, 2000), 0.3)
    levels[2, 1000:1020] = 0.8
    study = drawn_counts(levels, 20, np.random.default_rng(0), x=["a", "b", "c"])
    dk.tl.compare_groups(study, "x", method="scan", reference="pairs")
    assert sorted(dk.get.comparisons(study, "groups", alpha=0.05)["reference"]) == ["a", "b"]
    with pytest.raises(ValueError, match="scan compares just two samples"):
        dk.tl.scan(study, "x", group="c", reference="rest")
    with pytest.raises(ValueError, match="a shuffle would repeat the same test"):
        dk.tl.null_check(dk.tl.scan(study[1:], "x", copy=True), "scan")


def test_a_noisy_sample_has_no_hits():
    m = np.random.default_rng(0).normal(0, 0.3, (31, 2000))
    m[0] *= 2.5
    study = from_m_values(m, x=["patient"] + ["control"] * 30)
    assert dk.get.regions(dk.tl.scan(study, "x", copy=True), "scan", alpha=0.05).empty


def test_what_cannot_be_compared_is_named():
    with pytest.raises(ValueError, match="nothing in an array's values shows their error"):
        dk.tl.scan(from_m_values(np.random.default_rng(0).normal(size=(2, 50)), x=["a", "b"]), "x")
    with pytest.raises(ValueError, match="scan can compare one sample"):
        dk.tl.ewas(one_patient(5, "arrays"), "x")
    depth = np.array([[5, 0] * 10, [0, 5] * 10])
    with pytest.raises(ValueError, match=r"No site has reads in both of .*s0000.*s0001"):
        dk.tl.scan(from_counts(depth // 2, depth, x=["a", "b"]), "x")
    depth = np.array([[5] * 20, [5] * 20, [0] * 20, [0] * 20])
    with pytest.raises(ValueError, match="no reads in 'tumour'"):
        dk.tl.scan(from_counts(depth // 2, depth, x=["normal", "normal", "tumour", "tumour"]), "x")
