"""What RDA reports beyond vegan's numbers."""

import numpy as np
import pandas as pd
import pytest
from helpers import from_m_values, m_values, result
from null_studies import assert_holds_its_rate, smallest_padj
from numpy.testing import assert_allclose
from plain import Genome, assert_rates, unit
from plain_sums import Summed
from scipy import stats

import dmrkit as dk
from dmrkit._tuning import engine as tuning


def test_comparison_with_the_genome(study):
    m, x = m_values(study), study.obs["group"].cat.codes.to_numpy(float)
    sums = pd.DataFrame({"total": m.var(axis=0)})
    sums["fitted"] = sums["total"] * stats.pearsonr(x[:, None], m).statistic ** 2
    windows = sums.groupby(study.var["Chromosome"].to_numpy()).rolling(12).sum().dropna()
    r2 = (windows["fitted"] / windows["total"]).droplevel(0)
    region = f"chr2:{study.var['End'].iloc[80]}-{study.var['End'].iloc[91]}"
    fit = result(study, "rda", "group", region=region).iloc[0]
    assert fit["n_cpgs"] == 12
    assert_allclose(
        fit[["r2", "r2_genome", "pvalue_genome"]].astype(float),
        [r2[91], sums["fitted"].sum() / sums["total"].sum(), (r2 >= r2[91]).mean()],
    )


def test_many_regions_equal_single_ones_and_may_overlap(study):
    regions = ["chr1:1-200,000", "1:100,000-300,000", "chr2:1-5", "chr3"]
    dk.tl.rda_region(study, "group", region=regions, n_perms=199)
    together = study.uns["rda"]["regions"]
    assert together.loc[2, "n_cpgs"] == 0
    assert np.isnan(together.loc[2, "pvalue"])
    for i in (0, 1, 3):
        alone = result(study, "rda", "group", region=regions[i]).iloc[0]
        assert_allclose(together.loc[i, "r2"], alone["r2"])
        # The regions share their permuted statistics.
        assert_allclose(together.loc[i, "neg_log10_p"], alone["neg_log10_p"], rtol=0.1)
        assert together.loc[i, "padj"] >= together.loc[i, "pvalue"]
        assert len(dk.get.probes(study, "rda", region=i)) == alone["n_cpgs"]


def test_top_cpgs_are_those_that_move():
    rng, x = np.random.default_rng(0), np.arange(100) % 2
    m = rng.normal(size=(100, 40))
    m[:, [3, 9, 20, 21, 35]] += np.outer(x, [2, -2, 2, -2, 2])
    study = from_m_values(m, x=x)
    dk.tl.rda_region(study, "x", region="chr1")
    assert set(study.uns["rda"]["regions"]["top_cpgs"].item().split(",")) == set(study.var_names[[3, 9, 20, 21, 35]])
    probes = dk.get.probes(study, "rda", region=0)
    assert_allclose(probes["correlation_RDA1"], stats.pearsonr(study.uns["rda"]["scores"][0, :, :1], m).statistic)


def unequal_noise(seed, n_probes=400):
    """Return a null study in which 8 of 32 samples are 2.5 times as noisy on a fifth of the probes."""
    rng, x = np.random.default_rng(seed), np.arange(32) % 4 == 0
    m = rng.normal(size=(32, n_probes)) * np.where(np.outer(x, rng.random(n_probes) < 0.2), 2.5, 1) / 3
    study = from_m_values(m, x=x, level=(np.arange(32) % 4).clip(max=2).astype(str))
    study.var["gene"] = (np.arange(n_probes) // 20).astype(str)
    return study


def probe_p_values(study, variable, region="chr1:1-5,000", **options):
    dk.tl.rda_region(study, variable, region=region, **options)
    return study.uns["rda"]["loadings"].groupby("probe_id")["probe_pvalue"].first()


@pytest.mark.parametrize("variable", ["x", "level"])
def test_probes_have_the_p_values_of_ewas(variable):
    study = unequal_noise(0)
    study.X[::4, :20] **= 0.3
    study.X[3, 5:25] = np.nan
    expected = result(study, "ewas", variable, n_perms=99)["pvalue"]
    assert expected.min() < 1e-4
    for region in ("chr1:1-5,000", ["chr1", "chr1:1-9,000"]):
        found = probe_p_values(study, variable, region, n_perms=99)
        assert_allclose(found, expected[found.index], rtol=1e-6)


def test_a_sample_of_a_large_genome_stands_for_it(monkeypatch):
    study = unequal_noise(0, 4000)
    study.X[::4, :20] **= 0.3
    expected = result(study, "ewas", "x", n_perms=99)["pvalue"]
    monkeypatch.setattr(tuning, "ENOUGH_STATISTICS", 99_000)
    found = probe_p_values(study, "x", n_perms=99)
    assert 0 < np.abs(np.log10(found / expected[found.index])).max() < 0.3


def test_as_published_probes_have_the_ordinary_t_test():
    study = unequal_noise(0, 50)
    m, x = m_values(study), study.obs["x"].to_numpy()
    assert_allclose(probe_p_values(study, "x", inference="published", n_perms=9), stats.ttest_ind(m[x], m[~x]).pvalue)


@pytest.fixture(scope="module", params=[1, 3])
def genome(request):
    """Clusters with some changes, and with cases that are this many times as noisy on every fifth probe."""
    genome = Genome(np.resize([12, 1, 3, 20, 8, 2, 9], 21), {2: [1.8] * 4, 50: [2, -2, 2], 80: [1.2] * 6})
    genome.m[::5] *= np.where(genome.x, request.param, 1)
    genome.m /= request.param
    genome.study.X = from_m_values(genome.m.T).X
    assert request.param == 1 or min(genome.permuted.engine.penalty) > 0.01
    return genome


def test_rda_region_sums_squares_with_the_weights_of_the_pseudo_f(genome):
    table, spans = genome.run(dk.tl.rda_region, region="cluster")
    summed = Summed(genome)
    z = summed.of_spans(spans, np.sum(summed.residuals**2, axis=1))
    assert_rates(table, summed.error_rates(z))


def test_globalp_sums_the_squares_of_whitened_components(genome):
    table, spans = genome.run(dk.tl.globalp, region="cluster")
    summed = Summed(genome)
    sums, ratios = [], []
    for span in spans:
        units, own = unit(summed.residuals[span]), summed.z[span]
        sums.append(np.sum(own * np.linalg.solve(units @ units.T, own), axis=0))
        ratios.append(summed.ratios(np.linalg.svd(units, full_matrices=False).Vh))
    z = summed.strengths(np.array(sums), ratios, list(map(np.ones_like, ratios)), 3 - 2 / table["n_cpgs"].to_numpy())
    # The engine rounds the components before it takes their variance ratios.
    assert_rates(table, summed.error_rates(z), rtol=2e-3)


@pytest.mark.calibration
@pytest.mark.parametrize("tool", [dk.tl.rda_region, dk.tl.globalp])
def test_null_p_values_are_about_uniform_under_unequal_noise(tool):
    tables = [
        tool(unequal_noise(seed), "x", region="gene", n_perms=99, key_added="key", copy=True).uns["key"]["regions"]
        for seed in range(30)
    ]
    p = pd.concat(tables)["pvalue"]
    assert 0.4 < p.median() < 0.6
    assert_holds_its_rate(p[::5])
    assert_holds_its_rate([smallest_padj(table) for table in tables])


@pytest.mark.parametrize("direction", [1, -1])
def test_the_first_axis_points_with_the_tested_term(direction):
    x = np.arange(40) % 2
    study = from_m_values(np.random.default_rng(0).normal(size=(40, 6)) + direction * x[:, None], x=x)
    dk.tl.rda_region(study, "x", region="chr1", n_perms=19)
    assert stats.pearsonr(study.uns["rda"]["scores"][0, :, 0], x).statistic > 0.5


def test_expression_is_analysed_as_it_is(study):
    expression = study.copy()
    expression.X = 10 + 3 * m_values(study)
    expression.uns["dmrkit"]["scale"] = "linear"
    linear, betas = (result(each, "rda", "group") for each in (expression, study))
    assert_allclose(linear[["r2", "statistic", "pvalue"]], betas[["r2", "statistic", "pvalue"]])
    assert_allclose(linear["estimate"], 3 * betas["estimate"])
    assert linear["delta_beta"].isna().all()


def test_missing_values_cost_probes_only_as_published(study):
    study.X[0, :5] = np.nan
    sizes = [
        result(study, "rda", "group", region="chr1", inference=mode)["n_cpgs"].item()
        for mode in ("calibrated", "published")
    ]
    assert sizes == [67, 62]
