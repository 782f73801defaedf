"""What combines or compares cohorts, against the formulas in plain numpy."""

import numpy as np
import pandas as pd
import pytest
from helpers import from_m_values
from numpy.testing import assert_allclose
from plain import Genome, agreeing_errors, runs_of
from scipy import optimize, special, stats

import dmrkit as dk
from dmrkit._inference.pooling import Pooled
from dmrkit._inference.selection import selection_among
from dmrkit.tl._cohorts.empirical_null import EmpiricalNull


def table(estimate, error, **columns):
    return pd.DataFrame({"beta": estimate, "se": error, **columns}).rename(index="cg{:05}".format)


def fixed_effects(estimates, errors):
    weights = np.nan_to_num(errors**-2.0)
    return np.nansum(weights * estimates, axis=-1) / weights.sum(axis=-1), weights.sum(axis=-1) ** -0.5


def test_small_cohorts_are_combined_by_their_p_values():
    rng, df = np.random.default_rng(0), np.array([6, 9, 14])
    # As limma's moderated t does, these use an error that is shrunk towards the typical one.
    sds = np.sqrt(6 / rng.chisquare(6, (600, 1))) / np.sqrt(df)
    estimates = rng.normal(size=(600, 3)) * sds + (np.arange(600) < 20)[:, None]
    errors = np.sqrt((sds**2 * rng.chisquare(df, (600, 3)) + 4 / df) / (df + 4))
    estimates[-30:, 0] = estimates[-10:, 1] = np.nan
    t = estimates / errors
    p = 2 * stats.t.sf(np.abs(t), df)
    meta = dk.tl.meta([table(*parts, p=own).dropna() for *parts, own in zip(estimates.T, errors.T, p.T, strict=True)])
    found = meta.varm["meta"].sort_index()
    assert_allclose(meta.uns["meta"]["cohorts"]["df"], df, rtol=1e-4)

    z = np.copysign(stats.norm.isf(p / 2), t)
    null_errors = errors * np.sqrt((df + t**2) / (df + 1))
    mean, mean_error = fixed_effects(z * null_errors, null_errors)
    stouffer, n_cohorts = mean / mean_error, np.sum(~np.isnan(z), axis=1)
    fitted = (n_cohorts > 1) & (np.abs(stouffer) < 2)
    precision = np.exp(-2 * np.nanmean(np.log(null_errors) - np.nanmedian(np.log(null_errors), axis=0), axis=1))
    precision = precision.clip(max=np.quantile(precision[fitted], 0.95))
    scatter = (np.nansum((z - mean[:, None] / null_errors) ** 2, axis=1)[fitted] / (n_cohorts[fitted] - 1)).clip(max=9)
    line = stats.linregress(precision[fitted], scatter / scatter.mean())
    slope = line.slope - 3 * line.stderr**2 / line.slope
    inflation = (1 + slope * (precision - precision[fitted].mean())).clip(1, 1 + 10 / 6)
    assert inflation.max() > 1.1
    assert_allclose(found["variance_inflation"], inflation, rtol=1e-4)

    estimate, error = fixed_effects(estimates, estimates / z)
    error = agreeing_errors(estimate, error, (stouffer * np.sign(estimate)).clip(0))
    error *= np.sqrt(np.where(n_cohorts > 1, inflation, 1))
    assert_allclose(found[["estimate", "se"]], np.c_[estimate, error], rtol=1e-4, atol=1e-7)


def test_the_empirical_null_widens_both_errors_of_a_small_cohort():
    t = 0.2 + 1.4 * np.random.default_rng(0).standard_t(12, (2, 500))
    tables = [table(0.3 * own, 0.3, p=2 * stats.t.sf(np.abs(own), 12)) for own in t]
    plain, corrected = (dk.tl.meta(tables, empirical_null=wanted) for wanted in (False, True))
    bias, inflation = plain.uns["meta"]["cohorts"][["null_bias", "null_inflation"]].to_numpy().T
    for key in ("cohort_errors", "cohort_null_errors"):
        assert_allclose(corrected.varm[key], plain.varm[key] * inflation)
    expected = plain.varm["cohort_estimates"] - bias * plain.varm["cohort_errors"]
    assert_allclose(corrected.varm["cohort_estimates"], expected)


def test_the_empirical_null_maximises_its_penalised_likelihood():
    rng = np.random.default_rng(0)
    z = 0.3 + 1.2 * np.r_[rng.normal(size=2000), rng.normal(-3.5, 1.3, 200), rng.normal(4, 1.6, 300)]
    low, centre, high = np.quantile(z, special.ndtr([-1, 0, 1]))
    edges = np.r_[-np.inf, centre + (high - low) / 2 * np.linspace(-8, 8, 161), np.inf]
    counts = np.histogram(z, edges)[0]

    def loss(x):
        means, sds = x[0] + x[1] * np.array([0, -x[2], x[3]]), x[1] * np.array([1, x[4], x[5]])
        shares = special.softmax([0, *x[6:]])
        masses = np.diff(special.ndtr((edges[:, None] - means) / sds), axis=0) @ shares
        return -(special.xlogy(counts, masses).sum() + 20 * np.log(shares[0])) / len(z)

    best = optimize.minimize(loss, [0.3, 1.2, 3.5, 4, 1.3, 1.6, -2.3, -2], method="BFGS", tol=1e-7).x
    assert_allclose(EmpiricalNull.fit(z), best[:2], atol=2e-5)


def suspicions(first, second):
    """Return the log odds that the second of two cohorts has another unit, and that it has the other sign."""
    ratio, sd = np.median(second["se"] / first["se"]), 0.85
    if "n" in first:
        ratio, sd = ratio * np.sqrt(second["n"].max() / first["n"].max()), 0.55
    unit_odds = -1.6 + stats.norm.logpdf(np.log(ratio), 0, 2.5) - stats.norm.logpdf(np.log(ratio), 0, sd)
    hit = 2 * stats.norm.sf(abs(first["beta"] / first["se"])) < 0.05 / len(first)
    if not hit.any():
        return {"unit": unit_odds}
    x, y = first["beta"][hit] / second["se"][hit], second["beta"][hit] / second["se"][hit]

    def density(expected, size):
        return stats.norm.pdf(x @ y / (x @ x), expected, np.sqrt(1 / (x @ x) + (0.25 * size) ** 2))

    def support(expected, size):
        return np.log(density(expected, size) + np.exp(-3) * density(0, min(ratio, 1)))

    return {"unit": unit_odds + support(ratio, ratio) - support(1, 1), "sign": -4.8 + support(-1, 1) - support(1, 1)}


@pytest.mark.parametrize(
    ("mistake", "n_hits", "sized"),
    [
        ("unit", 0, True),
        ("unit", 0, False),
        ("unit", 3, True),
        ("unit", 40, False),
        ("sign", 2, True),
        ("sign", 9, True),
    ],
)
def test_a_cohort_is_refused_once_a_mistake_is_the_likelier_cause(mistake, n_hits, sized):
    noise = np.random.default_rng(0).normal(size=(2, 200)).clip(-3, 3)
    effects = 6.0 * (np.arange(200) < n_hits)

    def cohorts(factor):
        # The second is compared with the first, which has the larger errors for its size.
        if mistake == "unit":
            both = table(effects + noise[0], 1.0), table((effects + noise[1] / 2) / factor, 0.5 / factor)
        else:
            both = table(effects + noise[0], 1.0), table(effects * (1 - factor) + 0.4 * noise[1], 0.4)
        return [one.assign(n=n) for one, n in zip(both, (100, 400), strict=True)] if sized else both

    most = {"unit": 30, "sign": 2.2}[mistake]
    limit = optimize.brentq(lambda factor: suspicions(*cohorts(factor))[mistake], 0.8, most)
    dk.tl.meta(cohorts(0.995 * limit))
    with pytest.raises(ValueError, match={"unit": "times smaller", "sign": "opposite"}[mistake]):
        dk.tl.meta(cohorts(1.005 * limit))


@pytest.mark.parametrize(("n_probes", "scale"), [(2000, 1.0), (2000, -0.6), (150, 1.0)])
def test_cohorts_are_one_if_they_differ_by_far_less_than_chance(n_probes, scale):
    one, noise = np.random.default_rng(0).normal(size=(2, n_probes)).clip(-3, 3)

    def other(r):
        return r * one + np.sqrt(1 - r**2) * noise

    def surplus(r):
        total, difference = (scale * (one + other(r))) ** 2 / 2, (scale * (one - other(r))) ** 2 / 2
        df = n_probes / 2 / 5
        ratio = difference[total <= np.median(total)].mean() / min(total.mean(), 1)
        return ratio - min(0.35, stats.chi2.ppf(1e-4, df) / df)

    limit = optimize.brentq(surplus, 0.1, 0.99)
    dk.tl.meta([table(abs(scale) * one, 1.0), table(scale * other(limit - 0.005), 1.0)])
    with pytest.raises(ValueError, match="count twice"):
        dk.tl.meta([table(abs(scale) * one, 1.0), table(scale * other(limit + 0.005), 1.0)])


def test_dmrff_meta_is_no_stronger_than_the_cohorts_calibrated_tests():
    sizes, changes = np.resize([12, 1, 3, 8, 2], 15), {2: [1] * 6, 17: [-0.9] * 5, 55: [0.8, 0, 0.8, 0.8]}
    genomes = [Genome(sizes, changes, seed) for seed in (1, 2)]
    genomes[1].study.var = genomes[0].study.var
    positions, m = genomes[0].positions, len(genomes[0].m)
    has = np.array([np.ones(m, bool), np.arange(m) % 6 != 4])
    summaries = [dk.tl.dmrff_summary(one.study[:, own].copy(), "x") for one, own in zip(genomes, has, strict=True)]
    meta = dk.tl.dmrff_meta(dict(zip("ab", summaries, strict=True)))

    def of_cohorts(column):
        return np.array([one.varm["ewas"][column].reindex(meta.var_names) for one in summaries])

    t, precision = of_cohorts("statistic"), of_cohorts("sd") / of_cohorts("se")
    z = np.copysign(stats.norm.isf(of_cohorts("pvalue") / 2), t)
    estimates = of_cohorts("estimate")
    errors = meta.varm["cohort_errors"].to_numpy().T
    notable = np.abs(z) > 2
    assert_allclose(errors[notable], (estimates / z)[notable], rtol=0.03)
    pooled, pooled_error = fixed_effects(estimates.T, errors.T)
    assert_allclose(meta.varm["ewas"][["estimate", "se"]], np.c_[pooled, pooled_error])

    regions = meta.uns["dmrff_meta"]["regions"]
    assert regions["n_cpgs"].max() > 4
    for region in regions.itertuples():
        span = np.arange(*np.searchsorted(positions, [region.Start, region.End]))
        sums = np.zeros(3)
        for c, genome in enumerate(genomes):
            if len(own := span[has[c, span]]):
                weights = np.linalg.solve(np.corrcoef(genome.m[own]) + 0.05 * np.eye(len(own)), precision[c, own])
                sums += np.array([precision[c, own], t[c, own], z[c, own]]) @ weights
                r = t[c, own] / np.sqrt(t[c, own] ** 2 + genome.n_samples - 2)
                partial = (np.corrcoef(genome.m[own]) - np.outer(r, r)) / np.sqrt(np.outer(1 - r**2, 1 - r**2))
                error = np.sqrt(errors[c, own] @ partial @ errors[c, own]) / len(own)
                estimate = pooled[span].mean() + np.mean(estimates[c, own] - pooled[own])
                assert_allclose(
                    [getattr(region, f"{name}_{'ab'[c]}") for name in ("estimate", "se")], [estimate, error], rtol=1e-4
                )
        plain_z, calibrated_z = sums[1:] / np.sqrt(sums[0])
        expected = [plain_z, 2 * stats.norm.sf(np.clip(calibrated_z * np.sign(plain_z), 0, abs(plain_z)))]
        assert_allclose([region.statistic, region.pvalue], expected, rtol=1e-4)

    # Any run of a cluster would have been a candidate, had its two ends been significant.
    n_tests = m
    for run in runs_of(np.diff(positions) <= 500):
        for length in range(2, run.stop - run.start + 1):
            mean = stats.norm.isf(0.025 / m) / np.sqrt(length)
            n_tests += (run.stop - run.start - length + 1) * stats.norm.sf(1.959964, mean, np.sqrt(1 - 1 / length)) ** 2
    assert meta.uns["dmrff_meta"]["n_tests"] == int(n_tests)
    assert_allclose(regions["padj"], (int(n_tests) * regions["pvalue"]).clip(upper=1))


def test_replication_is_a_one_sided_t_test_of_each_hit():
    rng, x = np.random.default_rng(3), np.arange(40) % 2
    effects = np.r_[2, -2, 2, -2, 2, np.zeros(45)]
    first = from_m_values(0.4 * rng.normal(size=(40, 50)) + np.outer(x, effects), x=x)
    m = 0.4 * rng.normal(size=(40, 50)) + np.outer(x, effects * np.resize([0.2, 0.1, -0.1], 50))
    dk.tl.ewas(first, "x", inference="published", correction="bonferroni")
    second = from_m_values(m, x=x)
    second.obs_names = "other" + second.obs_names
    dk.tl.replicate(second, "x", discovery=first, key="ewas", inference="published")
    found = second.uns["replicate"]["regions"].sort_values("Start")
    moderated = dk.tl.ewas(second[:, :5].copy(), "x", inference="published", copy=True)
    t = moderated.varm["ewas"]["statistic"] * np.sign(effects[:5])
    p = stats.t.sf(t, 38 + moderated.uns["ewas"]["prior_df"])
    assert_allclose(found[["statistic", "pvalue", "padj"]], np.c_[t, p, (5 * p).clip(max=1)])
    assert found["replicated"].tolist() == list(5 * p < 0.05)


def test_the_variance_between_cohorts_has_the_largest_restricted_likelihood():
    rng = np.random.default_rng(0)
    errors = rng.lognormal(0, 1, (400, 4))
    estimates = rng.normal(0, np.hypot(errors, rng.choice([0, 1, 3], (400, 1))))

    def loglik(tau2):
        weights = 1 / (errors**2 + tau2[..., None])
        mean = np.sum(weights * estimates, axis=-1, keepdims=True) / weights.sum(axis=-1, keepdims=True)
        return np.sum(np.log(weights) - weights * (estimates - mean) ** 2, axis=-1) - np.log(weights.sum(axis=-1))

    tau2 = Pooled.of(estimates, errors, "REML").tau2
    assert (loglik(tau2) >= loglik(np.outer([0, 0.9999, 1.0001], tau2)) - 1e-12).all()
    # Scoring climbs from DerSimonian and Laird's estimate, and a few likelihoods have a second peak.
    assert np.mean(loglik(tau2) >= loglik(np.c_[np.geomspace(1e-3, 1e3, 50)]).max(axis=0) - 1e-9) > 0.98


@pytest.mark.parametrize(
    ("highest", "n_tests", "n_above", "verdict"),
    [
        (0.49, 30, 0, "All"),
        (0.51, 30, 0, None),
        (0.2, 300, 2, "Nearly all"),
        (0.2, 300, 3, None),
        (0.2, 9, 0, "All"),
        (0.2, 8, 0, None),
        (1e-9, 5, 0, "All"),
        (1e-9, 4, 0, None),
    ],
)
def test_p_values_are_a_selection_if_chance_would_give_larger_ones(highest, n_tests, n_above, verdict):
    p = np.r_[np.linspace(highest / 2, highest, n_tests - n_above), np.linspace(0.8, 0.9, n_above), np.nan]
    said = selection_among(np.log(p), 5)
    assert (said and said.partition(" of the ")[0]) == verdict


@pytest.mark.parametrize("inference", ["calibrated", "published"])
def test_cohorts_have_to_share_a_quarter_of_the_smallest_ones_probes(inference):
    rng = np.random.default_rng(0)
    studies = [from_m_values(rng.normal(size=(30, 60)), x=np.arange(30) % 2) for _ in range(2)]
    first = dk.tl.dmrff_summary(studies[0][:, :20].copy(), "x")
    enough, too_few = (dk.tl.dmrff_summary(studies[1][:, start:].copy(), "x") for start in (15, 16))
    assert dk.tl.dmrff_meta([first, enough], inference=inference).n_vars == 60
    with pytest.raises(ValueError, match=r"share only 4 positions, of .*20.*44.* probes"):
        dk.tl.dmrff_meta([first, too_few], inference=inference)
