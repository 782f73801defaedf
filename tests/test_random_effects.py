"""Random effects and heterogeneity, against R and against the formulas in plain numpy."""

import numpy as np
import pandas as pd
import pytest
from conftest import GOLDEN
from helpers import from_m_values, m_values
from null_studies import assert_holds_its_rate
from numpy.testing import assert_allclose
from scipy import stats
from test_storage import reopened

import dmrkit as dk


def random_effects(estimates, errors, **options):
    """Combine probes x cohorts."""
    tables = {
        f"c{c}": pd.DataFrame({"beta": own, "se": error}).rename(index="cg{:05}".format).dropna()
        for c, (own, error) in enumerate(zip(estimates.T, np.broadcast_to(errors, estimates.shape).T, strict=True))
    }
    return dk.tl.meta(tables, model="random", rescale=dict.fromkeys(tables, 1), **options)


def test_the_modified_hartung_knapp_test_matches_metafor():
    tables = dict(list(pd.read_csv(GOLDEN / "cohorts.tsv", sep="\t").groupby("cohort")))
    expected = pd.read_csv(GOLDEN / "metafor_adhoc.tsv", sep="\t", index_col=0)
    found = dk.tl.meta(tables, model="random", test="adhoc").varm["meta"]
    assert_allclose(found.loc[expected.index, expected.columns], expected, rtol=1e-6)


def test_the_moderated_test_follows_its_formulas(tmp_path):
    rng = np.random.default_rng(0)
    errors = rng.lognormal(0, 0.3, (300, 3)) * [0.5, 1, 1.5]
    y = rng.normal(8 * (np.arange(300) < 15)[:, None], np.hypot(errors, rng.choice([0, 0, 2], (300, 1))))
    y[-20:, 2] = y[-5:, 1] = errors[-20:, 2] = errors[-5:, 1] = np.nan
    meta = random_effects(y, errors)
    found = meta.varm["meta"].sort_index()

    # Probes x values of tau^2 x cohorts.
    typical = np.nanmedian(errors, axis=0)
    unit = (typical.min() * np.exp(np.nanmean(np.log(errors / typical), axis=1))) ** 2
    ratios = 2 ** np.arange(np.ceil(np.log2(1 + np.nanmax(y**2 / unit[:, None]))) + 1) - 1
    sds = np.sqrt(errors[:, None] ** 2 + np.outer(unit, ratios)[..., None])
    error = np.nansum(sds**-2, axis=2) ** -0.5
    mean = np.nansum(y[:, None] / sds**2, axis=2) * error**2
    about_zero = np.nanprod(stats.norm.pdf(y[:, None], 0, sds), axis=2)
    of_differences = np.nanprod(stats.norm.pdf(y[:, None], mean[..., None], sds), axis=2) * error

    def fitted(likelihood):
        shares = np.ones(len(ratios))
        for _ in range(3000):
            shares = (shares * (1 / (likelihood @ shares) @ likelihood) + 1 / len(ratios)) / 301
        return shares

    posterior = (fitted(about_zero) + fitted(of_differences)) * of_differences
    normal = random_effects(y, errors, test="z").varm["meta"].sort_index()
    estimate = normal[["estimate"]].to_numpy()
    beyond = stats.norm.sf(abs(estimate), estimate - mean, error) + stats.norm.cdf(
        -abs(estimate), estimate - mean, error
    )
    p = np.max([np.average(beyond, axis=1, weights=posterior), normal["pvalue"], normal["pvalue_fixed"]], axis=0)
    assert_allclose(found[["estimate", "pvalue"]], np.c_[estimate, p], rtol=1e-4)
    assert_allclose(2 * stats.norm.sf(abs(found["estimate"] / found["se"])), p, rtol=1e-4)
    assert ((found["ci_low"] * found["ci_high"] > 0) == (p < 0.05)).all()
    assert (found["padj"][:15] < 0.05).sum() >= 10

    # The forest plot has the same numbers, also from a file and for a part of the probes.
    each = dk.get.cohorts(reopened(meta[:10].copy(), tmp_path / "meta.h5ad"), "cg00003")
    columns = ["estimate", "se", "ci_low", "ci_high", "pvalue"]
    assert_allclose(each.loc["Random effects", columns], found.loc["cg00003", columns].astype(float))
    assert each["pvalue_without"].max() == pytest.approx(found.loc["cg00003", "pvalue_leave_one_out"])


def test_random_effects_are_no_more_precise_than_fixed_ones():
    rng = np.random.default_rng(0)
    case = np.arange(30) < 8
    cohorts = {}
    for name in "abcd":
        # The cases are noisier, so a cohort's cautious error is above its sampling error.
        m = rng.normal(0, 0.2, (30, 200)) * np.where(case[:, None], rng.choice([1, 4], 200), 1)
        study = from_m_values(m + 3 * np.outer(case, np.arange(200) < 40), case=case)
        cohorts[name] = dk.tl.cohort_summary(study, "case")
    fixed, random = (dk.tl.meta(cohorts, model=model).varm["meta"][:40] for model in ("fixed", "random"))
    assert (random["ci_high"] - random["ci_low"] >= fixed["ci_high"] - fixed["ci_low"] - 1e-12).all()


def test_heterogeneity_is_welchs_test():
    groups = [[1.2, 3.4, 2.2, 5.1, 0.3], [4, 6.5, 5.5, 9, 3.3, 7.1, 2], [2, 2.5, 1.9, 3]]
    columns = [
        {"beta": np.mean(own), "se": 9.0, "se_robust": stats.sem(own), "df_robust": len(own) - 1} for own in groups
    ]
    meta = dk.tl.meta([pd.DataFrame(own, ["cg1"]) for own in columns], candidates=True)
    # R's oneway.test of these groups.
    assert meta.varm["meta"]["pvalue_heterogeneity"].item() == pytest.approx(0.051273943928)


@pytest.mark.parametrize("tool", [dk.tl.cohort_summary, dk.tl.dmrff_summary])
def test_strong_hits_differ_by_their_sampling_errors(tool):
    rng, x = np.random.default_rng(0), np.arange(40) < 12
    noise = rng.normal(size=(2, 40, 200)) * np.where(x, 0.4, 0.2)[:, None]
    studies = [
        from_m_values(own + np.outer(x, np.arange(200) < 5) * size, x=x)
        for own, size in zip(noise, (2, 3), strict=True)
    ]
    options = {"effect": "m"} if tool is dk.tl.cohort_summary else {}
    summaries = {name: tool(study, "x", **options) for name, study in zip("ab", studies, strict=True)}
    combine, key = (dk.tl.meta, "meta") if tool is dk.tl.cohort_summary else (dk.tl.dmrff_meta, "ewas")
    meta = combine(summaries, rescale={"a": 1, "b": 1})

    values = np.array([m_values(study) for study in studies])
    estimates = values[:, x].mean(axis=1) - values[:, ~x].mean(axis=1)
    variances = stats.sem(values[:, x], axis=1) ** 2 + stats.sem(values[:, ~x], axis=1) ** 2
    q = (estimates[0] - estimates[1]) ** 2 / variances.sum(axis=0)
    assert_allclose(meta.varm[key][["q", "i2"]], np.c_[q, (1 - 1 / q).clip(0)], rtol=1e-6)
    assert (meta.varm[key]["pvalue_heterogeneity"][:5] < 0.01).all()
    if tool is dk.tl.dmrff_summary:
        best = dk.get.regions(meta, "dmrff_meta").iloc[0]
        assert best["q"] == pytest.approx(0.5 * best["n_cpgs"] / variances[:, :5].mean(), rel=0.5)
        assert dk.get.cohorts(meta, key="dmrff_meta").attrs["q"] == pytest.approx(best["q"])
    else:
        assert_allclose(meta.varm[key]["tau2"], (q - 1).clip(0) * variances.mean(axis=0), rtol=1e-5, atol=1e-9)


@pytest.mark.calibration
@pytest.mark.parametrize("errors", [[1, 1], [1, 1, 1], [0.2, 1, 1, 1, 1]])
def test_random_effects_hold_their_rate(errors):
    rng = np.random.default_rng(len(errors))
    runs = [
        random_effects(rng.normal(0, np.hypot(errors, tau), (500, len(errors))), np.array(errors, float)).varm["meta"]
        for tau in np.resize([0.3, 1, 3], 15)
    ]
    assert_holds_its_rate([run["padj"].min() for run in runs], [run["fwer"].min() for run in runs])
