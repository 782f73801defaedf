"""min_delta: the test of a least change, against limma and plain calculations, and the filter of the same name."""

import numpy as np
import pandas as pd
import pytest
from conftest import GOLDEN
from helpers import from_m_values, m_values
from mudata import MuData
from null_studies import assert_holds_its_rate, smallest_padj
from numpy.testing import assert_allclose
from scipy import special, stats

import dmrkit as dk
from dmrkit._core.results import Result

TREAT = {
    "plain": {},
    "covariates": {"covariates": ["age", "site"]},
    "continuous": {"variable": "age", "covariates": ["group"], "min_delta": 0.005},
    "trend": {"trend": True},
    "robust": {"robust": True},
}
TOOLS = ["ewas", "region_mean", "scan", "gbdmr", "dmrff", "dmrcate", "combp"]
RATES = ["pvalue", "fwer", "fdr"]


def changed(changes, sizes=(10, 10), noise=0.1, depth=None, seed=0):
    """Return a study whose cases' betas are expected to lie ``changes`` above the controls' 0.2."""
    rng = np.random.default_rng(seed)
    is_case = np.repeat([0, 1], sizes)
    means = 0.2 + np.outer(is_case, changes)
    concentration = 1 / np.broadcast_to(noise, 2)[is_case, None] ** 2
    betas = rng.beta(means * concentration, (1 - means) * concentration)
    study = from_m_values(special.logit(betas) / np.log(2), group=np.array(["a", "b"])[is_case])
    # Clusters of 20 probes.
    study.var[["Start", "End"]] += 10_000 * (np.arange(len(changes))[:, None] // 20)
    if depth:
        study.layers["coverage"] = rng.poisson(depth, betas.shape) + 1
        study.X = rng.binomial(study.layers["coverage"], betas) / study.layers["coverage"]
    return study


def three_sizes(**options):
    """Change the first cluster by 0.3, the third by 0.1, and every other probe of the fifth by 0.15."""
    changes = np.zeros(160)
    changes[:20], changes[40:60], changes[80:100:2] = 0.3, 0.1, 0.15
    return changed(changes, **options)


def run(name, study, **options):
    own = {"region": ["chr1:1-2,000", "chr1:1-26,000", "chr1:24,001-26,000"]} if name == "region_mean" else {}
    own |= {} if options.get("inference") else {"n_perms": 49}
    getattr(dk.tl, name)(study, "group", **own, **options)
    return Result.read(study, name).tests


@pytest.mark.parametrize("case", TREAT)
def test_m_values_as_published_give_limmas_treat(golden, case):
    limma = pd.read_csv(GOLDEN / "treat.tsv", sep="\t", index_col="case").loc[case]
    golden.X = m_values(golden)
    options = {"variable": "group", "min_delta": 0.3, "scale": "m", "inference": "published"} | TREAT[case]
    dk.tl.ewas(golden, **options)
    assert_allclose(golden.varm["ewas"][["statistic", "pvalue", "padj"]], limma, rtol=1e-5)


def test_a_single_probe_has_the_weakest_of_the_plain_tests():
    """One probe has no prior, and in equal groups the pooled and the robust errors are the same."""
    study = changed([0.3], noise=(0.05, 0.2))
    p = run("ewas", study, min_delta=0.15, inference="published")["pvalue"].item()
    size = study.X[10:].mean() - study.X[:10].mean()
    errors = [size / stats.ttest_ind(values[10:, 0], values[:10, 0]).statistic for values in (study.X, m_values(study))]
    assert errors[0] > 1.03 * errors[1]
    treat_z = stats.norm.isf(stats.t.sf((size + np.array([-0.15, 0.15])) / errors[0], 18).sum() / 2)
    own_z = stats.norm.isf(stats.t.sf(size / errors[1], 18))
    near_zero = 2 * stats.t.sf(0.15 / errors[1], 18)
    assert p == pytest.approx(2 * stats.norm.sf(near_zero * own_z + (1 - near_zero) * treat_z), rel=1e-4)


@pytest.mark.parametrize(("name", "depth"), [*((name, None) for name in TOOLS), ("ewas", 60), ("scan", 10)])
def test_only_changes_beyond_the_threshold_are_hits(name, depth):
    study = three_sizes(depth=depth)
    run(name, study, min_delta=0.17)
    hits = dk.get.regions(study, name, alpha=0.05)
    assert len(hits)
    assert (hits["End"] <= 2000).all()
    assert (hits["delta_beta"] > 0.17).all()
    assert hits.attrs["contrast"] == "group: b vs a, a change in beta beyond 0.17"


@pytest.mark.parametrize(("name", "depth"), [("ewas", None), ("ewas", 20), ("dmrff", None), ("region_mean", None)])
def test_p_values_grow_from_those_of_any_change_and_nothing_else_moves(name, depth):
    study = three_sizes(depth=depth)
    plain = run(name, study)
    inflation = study.uns[name].get("inflation")
    tests = [run(name, study, min_delta=delta) for delta in (0, 1e-9, 0.01, 0.05, 0.2)]
    pd.testing.assert_frame_equal(tests[0], plain)
    assert_allclose(tests[1][RATES], plain[RATES], rtol=1e-4)
    assert (np.diff([each["pvalue"] for each in tests], axis=0) > -1e-12).all()
    described = ["estimate", "delta_beta", "statistic", "ci_low", "ci_high"]
    pd.testing.assert_frame_equal(tests[-1][described], plain[described])
    assert study.uns[name].get("inflation") == inflation


def test_probes_repeat_the_threshold_test_of_their_best_region():
    study = three_sizes()
    regions = run("region_mean", study, min_delta=0.12)
    # These lie in two regions. The longer has a mean change of 0.13, and the shorter one of 0.1.
    probes = study.varm["region_mean"].iloc[40:60]
    assert (probes["region"] == 1).all()
    assert (probes["pvalue"] == regions.loc[1, "pvalue"]).all()


def test_the_scan_finds_a_large_change_within_a_longer_small_one():
    changes = np.zeros(100)
    changes[:20], changes[8:12] = 0.12, 0.4
    study = changed(changes)
    plain = run("scan", study)
    assert plain.query("padj < 0.05")["delta_beta"].max() < 0.2
    assert_allclose(run("scan", study, min_delta=1e-9)[["Start", "End", *RATES]], plain[["Start", "End", *RATES]], 1e-4)
    assert run("scan", study, min_delta=0.2).query("padj < 0.05")[["Start", "n_cpgs"]].to_numpy().tolist() == [[899, 4]]


def test_the_scan_sums_reads_that_show_nothing_one_site_at_a_time():
    study = three_sizes(sizes=(5, 5), depth=8)
    assert not (run("ewas", study, min_delta=0.15)["padj"] < 0.05).any()
    assert run("scan", study, min_delta=0.15).query("padj < 0.05")["n_cpgs"].sum() >= 15


def test_the_threshold_of_m_values_is_in_m_values(caplog):
    caplog.set_level("INFO", "dmrkit")
    study = three_sizes()
    study.X = m_values(study)
    hits = run("ewas", study, min_delta=1.2, scale="m").query("padj < 0.05")
    assert list(hits.index) == list(study.var_names[:20])
    assert "a change in M-values beyond 1.2" in caplog.text
    ax = dk.pl.volcano(study, "ewas")
    assert {-1.2, 1.2} <= {line.get_xdata()[0] for line in ax.lines if line.get_linestyle() == "--"}
    assert ax.get_xlabel() == "Estimate"
    assert len(dk.get.regions(study, "ewas", min_delta=1.2)) == (study.varm["ewas"]["estimate"].abs() > 1.2).sum()


def test_null_check_repeats_the_threshold():
    study = three_sizes()
    run("ewas", study, min_delta=0.3)
    dk.tl.null_check(study, "ewas", n_shuffles=2)
    assert study.uns["null_check"]["quantiles"]["low"].min() > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_delta": -0.1}, "0 or more"),
        ({"min_delta": np.nan}, "0 or more"),
        ({"min_delta": "0.1"}, "0 or more"),
        ({"min_delta": 20}, "percentage"),
        ({"min_delta": 0.1, "variable": "site"}, "joint test"),
    ],
)
def test_a_threshold_without_a_meaning_is_refused(golden, options, message):
    with pytest.raises(ValueError, match=message):
        dk.tl.ewas(golden, **{"variable": "group"} | options)


def test_summary_statistics_take_no_threshold_and_give_none():
    study = three_sizes()
    with pytest.raises(ValueError, match="needs the samples"):
        dk.tl.combp(dk.tl.cohort_summary(study, "group", inference="published"), min_delta=0.1)
    run("ewas", study, min_delta=0.1, inference="published")
    with pytest.raises(ValueError, match="needs those of any change"):
        dk.tl.combp(study[:0].copy())


def test_the_filters_keep_the_hits_with_a_large_change():
    study = three_sizes()
    study.var["gene"] = [f"G{probe // 20}" for probe in range(160)]
    tests = run("ewas", study, inference="published")
    large = tests.index[(tests["padj"] < 0.05) & (study.X[10:].mean(axis=0) - study.X[:10].mean(axis=0) > 0.22)]
    assert 0 < len(large) < (tests["padj"] < 0.05).sum()
    assert sorted(dk.get.regions(study, "ewas", alpha=0.05, min_delta=0.22)["probe_id"]) == list(large)
    assert sorted(dk.get.genes(study, "ewas", min_delta=0.22)["probe_id"]) == list(large)
    dk.tl.enrich(study, "ewas", gene_sets={"both": ["G0", "G2"]}, min_delta=0.22)
    assert study.uns["enrich"]["terms"]["genes"].item() == "G0"
    with pytest.raises(ValueError, match="percentage"):
        dk.get.regions(study, "ewas", min_delta=20)


def test_expression_is_tested_without_the_threshold_of_methylation():
    study = three_sizes()
    values = pd.DataFrame(np.random.default_rng(0).normal(5, 0.1, (3, 20)), ["A", "B", "C"], study.obs_names)
    rna = dk.io.read_expression(values.assign(chrom="chr1", start=1, end=2_000), genome="hg19")
    study.uns["dmrkit"] = {"genome": "hg19"}
    both = MuData({"meth": study, "rna": rna})
    p_values = []
    for min_delta in (None, 0.17):
        dk.tl.ewas(both, "group", min_delta=min_delta, mod="meth", inference="published")
        p_values.append(dk.get.genes(both, "ewas").groupby("gene")["expression_pvalue"].first())
    assert len(p_values[0]) == 3
    assert_allclose(*p_values)


def test_the_filter_of_a_joint_test_takes_the_two_levels_furthest_apart(golden):
    means = golden.to_df().clip(0.001, 0.999).groupby(golden.obs["site"], observed=True).mean()
    large = golden.var_names[means.max() - means.min() > 0.05]
    for reference in "xz":
        dk.tl.ewas(golden, "site", reference=reference, inference="published")
        assert sorted(dk.get.regions(golden, "ewas", min_delta=0.05)["probe_id"]) == sorted(large)
    dk.tl.ewas(golden, ["group", "age"], inference="published")
    with pytest.raises(ValueError, match="no single size"):
        dk.get.regions(golden, "ewas", min_delta=0.05)


@pytest.mark.calibration
@pytest.mark.parametrize(("name", "depth"), [("ewas", None), ("scan", None), ("scan", 30)])
def test_changes_of_exactly_the_threshold_are_seldom_hits(name, depth):
    """Every probe changes by the threshold, in a small group that is four times as noisy."""
    studies = (changed(np.full(200, 0.2), (12, 5), (0.05, 0.2), depth, seed) for seed in range(30))
    runs = [run(name, study, min_delta=0.2) for study in studies]
    assert_holds_its_rate([smallest_padj(one, "fdr") for one in runs], [smallest_padj(one, "fwer") for one in runs])
