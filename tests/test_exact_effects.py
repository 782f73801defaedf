"""Effects, errors and intervals that no golden file has, against statsmodels and plain numpy."""

import numpy as np
import plain
import pytest
import statsmodels.api as sm
from helpers import from_m_values, m_values, result
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from test_counts import counted
from test_enrich import array, terms

import dmrkit as dk


class Sides:
    """The last coefficient of sites x samples of reads, as the difference between two weighted mean proportions."""

    def __init__(self, proportions, depth, design):
        self.weights, self.residuals = np.zeros((2, *depth.shape))
        for site, seen in enumerate(depth > 0):
            alike = np.all(design[seen, None] == design[seen], axis=2)
            roots = np.sqrt(depth[site, seen] / (alike @ depth[site, seen] / alike.sum(axis=1)))
            weighted = design[seen] * roots[:, None]
            self.weights[site, seen] = np.linalg.pinv(weighted)[-1] * roots
            left = plain.residuals(proportions[None, site, seen] * roots, weighted)[0] / roots
            self.residuals[site, seen] = left / np.sqrt(1 - plain.hat(weighted).diagonal())
        self.depth = depth.clip(1)
        self.sides = np.array([self.weights.clip(0), -self.weights.clip(max=0)])
        gain, totals = self.sides[0].sum(axis=1), np.nansum(self.sides * proportions, axis=2)
        n_reads = 2 * gain**2 / np.sum(self.weights**2 / self.depth, axis=1)
        self.n_reads = n_reads.sum()
        self.site_levels = (totals / gain * n_reads + 0.5) / (n_reads + 1)
        self.levels = (totals.sum(axis=1) / gain.sum() * self.n_reads + 0.5) / (self.n_reads + 1)
        self.delta_beta = np.mean(totals[0] - totals[1])
        self.delta_m = gain.mean() * (special.logit(self.levels) @ [1, -1]) / np.log(2)
        self.slopes = self.n_reads / (self.n_reads + 1) / (self.levels * (1 - self.levels) * np.log(2))

    def model_error(self, slopes, dispersion):
        """Return the error that the beta-binomial distribution predicts."""
        squares = np.sum(self.sides**2 * (1 + (self.depth - 1) * dispersion) / self.depth, axis=2)
        variances = np.sum(self.site_levels * (1 - self.site_levels) * squares, axis=1)
        return np.sqrt(slopes**2 @ variances) / len(self.depth)

    def error_and_margin(self, slopes, dispersion, members, df):
        """Return the larger of that error and the residuals' own, and likewise for the 95% margin."""
        parts = (slopes * [1, -1]) @ np.sum(self.sides * self.residuals, axis=1) @ members
        errors = np.array([np.linalg.norm(parts) / len(self.depth), self.model_error(slopes, dispersion)])
        return errors.max(), np.max(errors * stats.t.isf(0.025, [df, np.inf]))


def read_effect(proportions, depth, design, dispersion, members):
    """Return the change in M-values and in betas of some sites, and the error and the margin of the first."""
    sides = Sides(proportions, depth, design)
    present = depth.any(axis=0)
    df = min(present.sum() - design.shape[1], (present @ members > 0).sum() - 1)
    estimate, (error, margin) = sides.delta_m, sides.error_and_margin(sides.slopes, dispersion, members, df)
    if design.shape[1] > 2:
        reads = depth.sum(axis=0)[present]
        pooled = np.nansum(proportions * depth, axis=0)[present] / reads
        whole = Sides(pooled[None], reads[None], design[present])
        shrunk = (pooled * whole.n_reads + 0.5) / (whole.n_reads + 1)
        fit = sm.GLM(shrunk, design[present], sm.families.Binomial(), var_weights=reads).fit()
        deflation = 1 - (design.shape[1] - 2) / reads.sum()
        estimate += deflation * fit.params[-1] / np.log(2) - whole.delta_m
        factor = deflation * fit.bse[-1] / np.log(2) * whole.n_reads / (whole.n_reads + 1)
        factor /= whole.model_error(whole.slopes, 0)
        error, margin = factor * error, factor * margin
    return estimate, sides.delta_beta, error, margin


@pytest.mark.parametrize("covariates", [[], ["age"]])
def test_the_effects_of_reads_and_their_errors(covariates):
    rng = np.random.default_rng(5)
    study = counted(rng, 8, np.tile([12, 4], 8), 50, change=np.full(50, -0.8), age=rng.normal(size=16))
    study.X = np.where(
        study.layers["coverage"] > 0, rng.binomial(study.layers["coverage"], 0.3 + 0.02 * np.c_[:16]), np.nan
    )
    study.X /= study.layers["coverage"].clip(1)
    study.var["stretch"] = (np.arange(50) // 5).astype(str)
    design = sm.add_constant(study.obs[[*covariates, "x"]]).to_numpy(float)
    dk.tl.ewas(study, "x", covariates=covariates, n_perms=9)
    dk.tl.globalp(study, "x", covariates=covariates, region="stretch", n_perms=9)

    def expected(sites):
        reads = study.X.T[sites], study.layers["coverage"].T[sites].astype(float)
        return read_effect(*reads, design, study.uns["ewas"]["params"]["dispersion"], np.eye(16))

    each = np.array([expected([site]) for site in range(12)])
    assert_allclose(study.varm["ewas"][["estimate", "delta_beta", "se_ols"]][:12], each[:, :3], rtol=1e-4, atol=1e-7)
    plain.assert_margins(study.varm["ewas"][:12], each[:, 3], rtol=1e-4)
    each = np.array([expected(slice(first, first + 5)) for first in range(0, 50, 5)])
    regions = study.uns["globalp"]["regions"].sort_values("Start")
    assert_allclose(regions[["estimate", "delta_beta"]], each[:, :2], rtol=1e-4, atol=1e-7)
    assert_allclose(regions["ci_high"] - regions["estimate"], each[:, 3], rtol=1e-4)


def test_logistic_permutes_the_residuals_of_the_outcome():
    rng, n = np.random.default_rng(1), 80
    age = rng.normal(size=n)
    ill = rng.random(n) < special.expit(age - 0.5)
    m = 0.3 * rng.normal(size=(n, 40)) + np.outer(ill, np.linspace(0, 0.5, 40))
    left = sm.Logit(ill * 1.0, sm.add_constant(age)).fit(disp=False).resid_response
    study = from_m_values(m, ill=ill, age=age, left=left)
    dk.tl.logistic(study, "ill", covariates="age", per="m", n_perms=49)
    found = study.varm["logistic"]
    plain.assert_rates(found, result(study, "ewas", "left", covariates="age", n_perms=49)[["pvalue", "fwer", "fdr"]])
    agreeing = plain.agreeing_errors(found["estimate"], found["se_wald"], stats.norm.isf(found["pvalue"] / 2))
    assert_allclose(found["se"], np.maximum(agreeing, found["se_wald"]))
    plain.assert_margins(found, stats.norm.isf(0.025) * found["se"])
    assert_allclose(found[["odds_ratio", "odds_ratio_low"]], np.exp(found[["estimate", "ci_low"]]))


def test_the_median_of_a_region_is_tested_as_a_probe_is():
    rng, x = np.random.default_rng(0), np.arange(30) % 2
    study = from_m_values(rng.normal(size=(30, 60)) + np.outer(x, np.arange(60) // 20), x=x)
    study.var["gene"] = (np.arange(60) // 3).astype(str)
    table = result(study, "region_mean", "x", region="gene", summary="median").sort_values("Start")
    medians = np.median(m_values(study).reshape(30, 20, 3), axis=2)
    t_test = stats.ttest_ind(medians[x == 1], medians[x == 0])
    assert_allclose(table["estimate"] / table["se_ols"], t_test.statistic)
    assert stats.spearmanr(table["pvalue"], t_test.pvalue).statistic > 0.95


def test_enrich_draws_genes_from_an_urn_with_the_odds_that_their_sizes_give():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 12, 150)
    study = array(np.repeat([f"G{gene}" for gene in range(150)], sizes))
    is_hit = (rng.random(150) < sizes / 25) | (np.arange(150) < 8)
    members = np.array([np.arange(150) < 20, sizes > 8, sizes < 3])
    sets = {f"set{number}": [f"G{gene}" for gene in np.flatnonzero(own)] for number, own in enumerate(members)}
    found = terms(study, hits=study.var_names[(sizes.cumsum() - 1)[is_hit]], gene_sets=sets).sort_index()

    rates, counts = np.bincount(sizes, is_hit)[1:] / np.bincount(sizes)[1:], np.bincount(sizes)[1:]
    chance = optimize.isotonic_regression(rates, weights=counts).x[sizes - 1]
    for own, row in zip(members, found.itertuples(), strict=True):
        odds = np.log(1 - chance[own].mean()) / np.log(1 - chance[~own].mean())
        p = stats.nchypergeom_wallenius.sf(is_hit[own].sum() - 1, 150, own.sum(), is_hit.sum(), odds)
        assert_allclose([row.observed, row.expected, row.pvalue], [is_hit[own].sum(), chance[own].sum(), p], rtol=1e-5)
