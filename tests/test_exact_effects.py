"""Effects, errors and intervals that no golden file has, against statsmodels and plain numpy."""

import numpy as np
import pandas as pd
import plain
import pytest
import statsmodels.api as sm
from helpers import from_m_values, m_values, result
from numpy.testing import assert_allclose
from scipy import special, stats
from test_counts import counted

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


def test_a_gap_in_a_region_is_filled_from_the_model_and_the_subjects_other_samples():
    rng, subject = np.random.default_rng(0), np.r_[np.arange(30) // 2, 15:25]
    x, age = np.r_[np.arange(20) % 2, subject[20:] % 2], rng.normal(size=40)
    m = 0.3 * (rng.normal(size=(40, 24)) + rng.normal(size=(25, 24))[subject] + x[:, None])
    m[rng.integers(40, size=16), np.arange(24)[np.arange(24) % 3 > 0]] = np.nan
    study = from_m_values(m, x=x, age=age, subject=subject)
    study.var["gene"] = (np.arange(24) // 3).astype(str)
    dk.tl.region_mean(study, "x", covariates="age", subject="subject", region="gene", n_perms=9)
    correlation = study.uns["region_mean"]["params"]["correlation"]
    design, together, betas = np.c_[np.ones(40), age, x], subject == subject[:, None], study.X.copy()
    for own in betas.T:
        seen = ~np.isnan(own)
        fitted = design @ np.linalg.lstsq(design[seen], own[seen])[0]
        others = together[:, seen] @ (own - fitted)[seen] / together[:, seen].sum(axis=1).clip(1)
        own[~seen] = (fitted + correlation * others)[~seen]
    means = betas.reshape(40, 8, 3).mean(axis=2)
    fit = sm.GLS(
        np.c_[np.log2(means / (1 - means)), means], design, np.where(np.eye(40), 1, correlation * together)
    ).fit()
    found = study.uns["region_mean"]["regions"].sort_values("Start")
    assert_allclose(found[["estimate", "delta_beta"]], fit.params[-1].reshape(2, 8).T, rtol=1e-6)


def test_variability_is_measured_from_a_slope_that_an_outlier_cannot_tilt():
    rng, x = np.random.default_rng(1), np.arange(42) % 2
    age = rng.normal(size=42)
    m = 0.3 * (rng.standard_t(2, (42, 20)).clip(-20, 20) + age[:, None])
    design = np.c_[np.ones(42), age, x]
    projection = plain.hat(design)
    left = m - projection @ m
    cut = np.abs(left).mean(axis=0)
    for _ in range(8):
        left -= projection @ left.clip(-cut, cut)
    left -= np.array([np.median(left[x == group], axis=0) for group in (0, 1)])[x]
    deviations = np.abs(left) / np.sqrt(1 - projection.diagonal())[:, None]
    found = result(from_m_values(m, x=x, age=age), "diff_variance", "x", covariates="age", n_perms=9)
    assert_allclose(found["estimate"], np.linalg.lstsq(design, deviations)[0][-1])


def test_cell_types_share_one_family_wise_rate():
    rng, x = np.random.default_rng(1), np.arange(60) % 2
    shares = rng.dirichlet([6, 3, 2], 60)
    study = from_m_values(0.1 * rng.normal(size=(60, 20)) + np.outer(x * shares[:, 0], np.linspace(0, 3, 20)), x=x)
    study.obsm["cell_fractions"] = pd.DataFrame(100 * shares, study.obs_names, list("abc"))
    dk.tl.cell_type_effects(study, "x", inference="published", correction="bonferroni")
    table = pd.concat(study.varm.values())
    assert_allclose(table["padj"], (60 * table["pvalue"]).clip(upper=1))
    fit = sm.OLS(study.X, np.c_[shares, shares * x[:, None]]).fit()
    assert_allclose(table["estimate"], fit.params[3:].ravel())
