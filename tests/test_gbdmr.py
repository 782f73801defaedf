"""Blocks and their regression, against the paper's density maximised by scipy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import assert_same, from_m_values, result
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_hess

import dmrkit as dk


def sample_logliks(betas, alpha, shape):
    """Return each sample's log density from scipy's Dirichlet and the Jacobian, on its observed CpGs."""
    out = []
    for z, a in zip(betas, alpha, strict=True):
        z, a = z[~np.isnan(z)], a[~np.isnan(z)]
        odds = z / (1 - z)
        parts = np.r_[1, odds] / (1 + odds.sum())
        jacobian = np.log(parts).sum() - np.log(z * (1 - z)).sum()
        out.append(stats.dirichlet.logpdf(parts, np.r_[shape, a]) + jacobian if len(z) else 0.0)
    return np.array(out)


def maximise(betas, design):
    """Return the largest log-likelihood, its parameters, and the Wald error of the last."""
    size, seen = betas.shape[1], ~np.isnan(betas)
    odds = np.where(seen, betas / (1 - betas), 1)
    log_rest = -np.log1p(np.sum(odds * seen, axis=1))

    def unpack(theta):
        return np.exp(theta[0] + theta[1 : size + 1] + (design @ theta[size + 1 :])[:, None]), np.exp(theta[0])

    def loglik(theta):
        """Leave out the Jacobian, which is constant."""
        alpha, shape = unpack(theta)
        parts = np.sum(seen * (alpha * (np.log(odds) + log_rest[:, None]) - special.gammaln(alpha)))
        totals = shape + np.sum(alpha * seen, axis=1)
        return parts + np.sum(special.gammaln(totals) - special.gammaln(shape) + shape * log_rest)

    start = np.r_[3.0, special.logit(np.nanmean(betas, axis=0)), np.zeros(design.shape[1])]
    theta = optimize.minimize(lambda theta: -loglik(theta), start, method="BFGS").x
    error = np.sqrt(np.linalg.inv(-approx_hess(theta, loglik))[-1, -1])
    return sample_logliks(betas, *unpack(theta)).sum(), theta, error


def one_block(size, missing, n=40):
    rng = np.random.default_rng(size)
    x, age = np.arange(n) % 2, rng.normal(size=n)
    alpha = 8 * np.exp(rng.normal(size=size) + (0.2 * x + 0.1 * age)[:, None])
    odds = rng.gamma(alpha) / rng.gamma(8, size=(n, 1))
    study = from_m_values(np.where(rng.random(odds.shape) < missing, np.nan, np.log2(odds)), x=x, age=age)
    dk.tl.segment_blocks(study, rho=-1)
    return study


@pytest.mark.parametrize(("size", "missing"), [(1, 0), (3, 0), (2, 0.25)])
def test_fits_follow_the_density(size, missing):
    study = one_block(size, missing)
    design = study.obs[["age", "x"]].to_numpy(float)
    null, *_ = maximise(study.X, design[:, :1])
    full, theta, error = maximise(study.X, design)
    fit = result(study, "gbdmr", "x", covariates=["age"], inference="published").iloc[0]
    assert_allclose([fit["loglik_null"], fit["loglik"]], [null, full], atol=1e-6, rtol=0)
    assert_allclose([fit["estimate"], np.log(fit["shape"])], theta[[-1, 0]], atol=1e-4)
    assert fit["pvalue"] == pytest.approx(stats.chi2.sf(2 * (full - null), 1), rel=1e-4)
    assert fit["ci_high"] - fit["estimate"] == pytest.approx(stats.norm.isf(0.025) * error, rel=2e-4)
    assert fit["kind"] == ("DMP" if size == 1 else "DMR")

    calibrated = result(study, "gbdmr", "x", covariates=["age"]).iloc[0]
    # A missing logit is what age predicts of it.
    logits = special.logit(study.X)
    for own in logits.T:
        seen = ~np.isnan(own)
        own[~seen] = np.polyval(np.polyfit(design[seen, 0], own[seen], 1), design[~seen, 0])
    seen = ~np.isnan(study.X).all(axis=1)
    t = sm.OLS(logits.mean(axis=1)[seen], sm.add_constant(design[seen])).fit().tvalues[-1]
    assert calibrated["statistic"] == pytest.approx(t, rel=1e-6 if size == 1 else 0.15)
    assert calibrated["estimate"] == fit["estimate"]


def test_delta_beta_is_the_mean_difference_of_the_block():
    study = one_block(3, 0)
    means = study.to_df().groupby(study.obs["x"]).mean().mean(axis=1)
    assert result(study, "gbdmr", "x")["delta_beta"].item() == pytest.approx(means[1] - means[0])


@pytest.mark.parametrize(("rho", "max_gap"), [(0.5, 1000), (0.3, 60), (0.1, None)])
def test_blocks_follow_neighbour_correlations(rho, max_gap):
    study = dk.datasets.simulate(30, 200, n_regions=0, missing=0.1)
    dk.tl.segment_blocks(study, rho=rho, max_gap=max_gap)
    near = study.var.groupby("Chromosome")["Start"].diff().iloc[1:] <= (max_gap or np.inf)
    joined = near & (np.diag(study.to_df().corr(), 1) > rho)
    assert_array_equal(study.varm["blocks"]["region"], np.r_[0, np.cumsum(~joined)])


@pytest.mark.parametrize("part", [np.s_[:40, :], np.s_[:, ::2]])
def test_blocks_from_other_data_are_made_again(study, part, caplog):
    dk.tl.segment_blocks(study, rho=0.7)
    sliced = study[part].copy()
    stale = result(sliced, "gbdmr", "group")
    assert "Segmenting again with rho=0.7" in caplog.text
    dk.tl.segment_blocks(sliced, rho=0.7)
    assert_same(stale, result(sliced, "gbdmr", "group"))


def test_misspelt_blocks_are_an_error(study):
    with pytest.raises(KeyError, match="no dmrkit result under 'bloks'"):
        dk.tl.gbdmr(study, "group", blocks="bloks")


def test_extreme_blocks_converge():
    rng = np.random.default_rng(0)
    m = np.c_[rng.choice([-12, 12], (60, 20)), 1e-3 * rng.normal(size=(60, 20)), 3 * rng.standard_t(1, (60, 20))]
    fits = result(from_m_values(m, x=np.arange(60) % 2), "gbdmr", "x", inference="published")
    assert_array_equal(pd.unique(fits["status"]), ["ok"])
    assert (fits["loglik"] >= fits["loglik_null"] - 1e-6).all()
