"""Expression against methylation, against plain regressions and on data without any association."""

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, from_m_values, m_values
from numpy.testing import assert_allclose
from scipy import stats
from test_annotate import with_regions
from test_storage import assert_equal, reopened

import dmrkit as dk
from dmrkit._core import chunks


def joined(m, expression, spacing=100, **obs):
    """Return M-values, and genes of 10 bases that start every 1,000, with the samples in reverse."""
    meth = from_m_values(m, spacing, **obs)
    meth.uns["dmrkit"] = {"scale": "beta", "genome": "hg19"}
    start = 1000 * np.arange(expression.shape[1])
    var = pd.DataFrame(
        {"Chromosome": "1", "Start": start, "End": start + 10, "strand": np.resize(["+", "-"], len(start))}
    )
    rna = ad.AnnData(expression, obs=meth.obs[[]], var=var.rename(index="gene{}".format))
    return md.MuData({"meth": meth, "rna": rna[::-1].copy()})


def small():
    rng = np.random.default_rng(0)
    m, age = rng.normal(size=(40, 12)), rng.normal(size=40)
    expression = rng.normal(size=(40, 3)) + age[:, None]
    expression[:, 1] -= 3 * m[:, 6]
    return joined(m, expression, age=age, donor=np.repeat([f"d{i:02}" for i in range(20)], 2))


@pytest.fixture
def data():
    return small()


def pairs(data, *args, **kwargs):
    dk.tl.eqtm(data, *args, **kwargs)
    return data["meth"].uns["eqtm"]["pairs"]


def expression_of(data, gene):
    return data["rna"].to_df()[gene].reindex(data["meth"].obs_names).to_numpy()


def regress(y, x, *covariates):
    """Return the slope, t and p-value of x, on the complete samples."""
    design = np.column_stack([x, np.ones(len(x)), *covariates])
    seen = ~np.isnan(y + design.sum(axis=1))
    inverse, df = np.linalg.pinv(design[seen]), seen.sum() - np.linalg.matrix_rank(design[seen])
    slopes = inverse @ y[seen]
    t = slopes[0] / np.sqrt(((y[seen] - design[seen] @ slopes) ** 2).sum() / df * (inverse[0] ** 2).sum())
    return slopes[0], t, 2 * stats.t.sf(abs(t), df)


def assert_regressions(table, expected):
    assert_allclose(table[["estimate", "statistic", "pvalue"]], expected, rtol=1e-8)


@pytest.mark.parametrize("comparison", ["samples", "within", "between"])
def test_published_is_least_squares_on_the_observed_samples(data, comparison):
    data["meth"].X[[0, 5, 9], [1, 1, 6]], data["rna"].X[[3, 20], [0, 2]] = np.nan, np.nan
    meth, extra = data["meth"], {} if comparison == "samples" else {"subject": "donor", "compare": comparison}
    table = pairs(data, covariates="age", inference="published", **extra)
    m, age, expected = pd.DataFrame(m_values(meth), columns=meth.var_names), meth.obs["age"].to_numpy(), []
    for probe, gene in zip(table["probe_id"], table["gene_id"], strict=True):
        sides = [expression_of(data, gene), m[probe].to_numpy(), age]
        sides = [side.reshape(-1, 2).mean(axis=1) for side in sides] if comparison == "between" else sides
        expected.append(regress(*sides, *[pd.get_dummies(meth.obs["donor"])] * (comparison == "within")))
    assert len(table) == 36
    assert_regressions(table, expected)
    assert_allclose(table["padj"], stats.false_discovery_control(table["pvalue"]))


def test_window_distances_and_status(data):
    data["meth"].X[:, 11] = 0.5
    table = pairs(data, window=101)
    assert table[["probe_id", "gene_id", "tss_distance"]].to_numpy().tolist() == [
        ["cg00000", "gene0", 99],
        ["cg00008", "gene1", 110],
        ["cg00009", "gene1", 10],
        ["cg00010", "gene1", -90],
    ]
    assert "cg00008" not in set(pairs(data, window=100)["probe_id"])
    pairs(data, window=190)
    assert list(data["meth"].varm["eqtm"]["status"].iloc[[0, 4, 11]]) == ["ok", "no gene nearby", "not estimable"]


def test_samples_are_matched_by_id_and_covariates_found_anywhere(data):
    meth, rna = data["meth"][2:].copy(), data["rna"][1:].copy()
    rna.obsm["pcs"] = np.random.default_rng(1).normal(size=(39, 2))
    both = md.MuData({"rna": rna, "meth": meth})
    both.obs["batch"] = pd.Series(np.arange(38) % 3.0, meth.obs_names)
    table = pairs(both, covariates=["pcs", "batch"], predictor="beta", inference="published")
    pcs = pd.DataFrame(rna.obsm["pcs"], rna.obs_names).reindex(meth.obs_names)
    assert_regressions(table[:1], [regress(expression_of(both, "gene0"), meth.X[:, 0], pcs, np.arange(38) % 3)])
    assert list(meth.uns["eqtm"]["params"]["samples_dropped"]) == ["s0000", "s0001", "s0039"]


def test_regions_are_the_means_of_their_members(data):
    m, y = m_values(data["meth"]), expression_of(data, "gene1")
    with_regions(data["meth"], "members")
    table = pairs(data, "given", inference="published").query("gene_id == 'gene1'")
    assert list(table["region"]) == [5, 9]
    assert_regressions(table, [regress(y, m[:, columns].mean(axis=1)) for columns in ([2, 6], [6, 7])])
    assert list(dk.get.regions(data, "eqtm")["gene_id"]) == ["gene1", "gene1"]
    table = pairs(data, region=["chr1:600-800", "chr1:5,000-6,000"], inference="published")
    assert_regressions(table.query("gene_id == 'gene1'"), [regress(y, m[:, 5:8].mean(axis=1))])
    assert pairs(data, "given", alpha=1e-9).empty


@pytest.mark.parametrize("tied", [False, True])
def test_outliers_that_meet_make_no_hit(tied):
    rng = np.random.default_rng(0)
    m, expression = rng.standard_t(2, (60, 150)) / 4, rng.standard_t(1.5, (60, 100))
    m = np.where(rng.random(m.shape) < 0.95, -9, m) if tied else m
    m[:, 0] = rng.normal(size=60)
    expression[:, 0] = 2 * m[:, 0] + rng.normal(size=60)
    data = joined(m, expression)
    published, calibrated = pairs(data, inference="published"), pairs(data)
    assert (published["padj"] < 0.05).sum() > 20
    assert list(np.flatnonzero(calibrated["padj"] < 0.05)) == [0]
    assert (calibrated["pvalue"] < 0.01).mean() < 0.01
    assert_allclose(calibrated["estimate"], published["estimate"])


def test_a_group_that_varies_more_on_both_sides_makes_no_hit():
    rng, spread = np.random.default_rng(0), np.repeat([1.0, 0.2], [50, 150])[:, None]
    data = joined(spread * rng.normal(size=(200, 100)), spread * rng.normal(size=(200, 100)), group=spread[:, 0])
    assert (pairs(data, covariates="group", inference="published")["padj"] < 0.05).sum() > 100
    assert not (pairs(data, covariates="group")["padj"] < 0.05).any()


def test_threads_and_chunks_change_nothing(data, monkeypatch):
    expected = pairs(data, n_jobs=1)
    monkeypatch.setattr(chunks, "CHUNK_PROBES", 5)
    assert_same(pairs(data, n_jobs=2), expected)


@pytest.mark.parametrize("suffix", ["zarr", "h5mu"])
def test_results_survive(data, suffix, tmp_path):
    genes = data["rna"].var.rename_axis("gene_id")
    dk.tl.eqtm(data, region=["chr1:600-800", "chr1"], subject="donor", key_added="regions")
    if suffix != "zarr":  # which is slow for each column
        dk.tl.eqtm(data, covariates=["age"], genes=genes, genome="hg19")
        dk.tl.eqtm(data, "regions", alpha=0, key_added="nothing")
    back = reopened(data["meth"], tmp_path / f"study.{suffix}")
    back = back["meth"] if suffix == "h5mu" else back
    assert_equal(dict(data["meth"].uns), dict(back.uns))
    assert_equal(dict(data["meth"].varm), dict(back.varm))


def test_bad_input_names_its_cause(data):
    meth, rna = data["meth"], data["rna"]
    meth.obs["months"] = 12 * meth.obs["age"]
    renamed, moved = rna.copy(), rna.copy()
    renamed.obs_names, moved.uns["dmrkit"] = "rna_" + rna.obs_names, {"genome": "hg38", "scale": "linear"}
    for other, arguments, message in (
        (renamed, {}, "40 samples with methylation and the 40 with expression have 0 ids in common.*'rna_s0039'"),
        (moved, {}, "3 genes, to be matched with 12 probes, is on the genome build hg38, not on hg19"),
        (ad.AnnData(rna.X, obs=rna.obs), {}, "its 3 genes have no coordinates"),
        (rna, {"covariates": ["age", "months"]}, "'months' is aliased with 'age'"),
        (rna, {"compare": "within"}, "compare= needs subject="),
        (rna, {"region": "chr2"}, "no probes in 'chr2'"),
        (rna, {"expression": "meth"}, "expression='meth' is not one of 'rna'"),
    ):
        with pytest.raises(ValueError, match=message):
            dk.tl.eqtm(md.MuData({"meth": meth, "rna": other}), **arguments)
    with pytest.raises(TypeError, match="MuData"):
        dk.tl.eqtm(meth)
    assert [*meth.varm, *meth.uns] == ["dmrkit"]


def test_a_group_that_hardly_varies_adds_no_degrees_of_freedom():
    rng, spread = np.random.default_rng(0), np.repeat([1.0, 0.05], [24, 12])[:, None]
    data = joined(spread * rng.normal(size=(36, 250)), spread * rng.normal(size=(36, 250)), group=spread[:, 0])
    rates = [
        (pairs(data, covariates="group", inference=mode)["pvalue"] < 0.002).mean() / 0.002
        for mode in ("calibrated", "published")
    ]
    assert 0.2 < rates[0] < 1.2
    assert rates[1] > 4


def test_regions_from_a_bed_file(data, tmp_path):
    (tmp_path / "x.bed").write_text("chr1\t599\t800\n")
    assert_same(pairs(data, region=str(tmp_path / "x.bed")), pairs(data, region="chr1:600-800"))


@pytest.mark.parametrize("region", [None, ["chr1:650-750", "chr1:100-300"]])
def test_the_plots_of_results_draw_it(data, region):
    table = pairs(data, region=region)
    n_hits = (table["padj"] < 0.05).sum()
    assert f"{len(table)} tests, {n_hits} hit" in dk.pl.qq(data, "eqtm").get_title("left")
    drawn = np.concatenate([line.get_xdata() for line in dk.pl.volcano(data, "eqtm").lines[:3]])
    assert_allclose(np.sort(drawn), np.sort(table["estimate"]))
    assert "gene1" in dk.pl.manhattan(data, "eqtm").texts[0].get_text()
    assert "eqtm" in dk.pl.region(data, "eqtm").axes[0].get_title("left")
    assert "padj" in dk.pl.probe(data, key="eqtm").get_title("left")


def test_new_values_are_not_drawn_under_old_statistics(data):
    pairs(data)
    data["rna"].X = data["rna"].X[::-1].copy()
    with pytest.raises(ValueError, match="have changed"):
        dk.pl.eqtm(data)


def test_a_column_of_the_methylation_serves_the_expression(data):
    dk.tl.rda_region(data, "age", region="chr1", mod="rna", scale="linear", inference="published")
    y, x = data["rna"].to_df().loc[data["meth"].obs_names], data["meth"].obs["age"]
    explained = sum(np.corrcoef(x, column)[0, 1] ** 2 * column.var() for _, column in y.items()) / y.var().sum()
    assert_allclose(data["rna"].uns["rda"]["regions"]["r2"], explained)


@pytest.mark.parametrize("n_missing", [0, 1])
def test_a_constant_gene_has_no_test_however_large_its_value(data, n_missing):
    data["rna"].X[:, 1] = 1e7 / 3
    data["rna"].X[:n_missing, 1] = np.nan
    assert set(pairs(data, covariates="age")["gene_id"]) == {"gene0", "gene2"}
