"""What RDA reports beyond vegan's numbers."""

import numpy as np
import pandas as pd
import pytest
from helpers import from_m_values, m_values, result
from numpy.testing import assert_allclose
from scipy import stats

import dmrkit as dk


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
    welch = stats.ttest_ind(m[x == 1], m[x == 0], equal_var=False).pvalue
    assert_allclose(np.log(probes["probe_pvalue"]), np.log(welch), rtol=0.1)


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
