"""comb-p, DMRcate, bump hunting and seqlm against their definitions, worked out by brute force."""

from itertools import groupby, pairwise, product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import CALLERS, from_m_values, m_values, result
from null_studies import assert_holds_its_rate, smallest_padj
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import dmrkit as dk
from dmrkit._core.container import Samples
from dmrkit._design.design import build_design
from dmrkit._inference.engine import Engine
from dmrkit._inference.scores import Scores

PUBLISHED = {"inference": "published"}


@pytest.fixture
def chromosome():
    study = dk.datasets.simulate(60, 1500, n_regions=12, effect=1.2)
    study.var["Chromosome"] = "chr1"
    study.var["End"] = np.cumsum(np.diff(study.var["End"], prepend=0).clip(10, 3000))
    study.var["Start"] = study.var["End"] - 1
    return study


def fits(study, values):
    return stats.linregress(study.obs["group"].cat.codes.to_numpy(float)[:, None], values)


def joined(chosen, positions, max_gap):
    return [(run[0], run[-1]) for run in np.split(chosen, np.flatnonzero(np.diff(positions[chosen]) > max_gap) + 1)]


def bumps(heights, cutoff, clusters):
    marks = zip(np.sign(heights) * (np.abs(heights) >= cutoff), clusters, strict=True)
    runs = [[j for j, _ in run] for (sign, _), run in groupby(enumerate(marks), lambda pair: pair[1]) if sign]
    return [run for run in runs if not np.isnan(heights[run[0]])]


def smoothed(heights, positions, clusters, span):
    out = np.full(len(heights), np.nan)
    for j in np.flatnonzero(np.bincount(clusters)[clusters] >= 7):
        near = (clusters == clusters[j]) & (np.abs(positions - positions[j]) < span)
        distance = (positions[near] - positions[j]) / span
        root_weights = (1 - np.abs(distance) ** 3) ** 1.5
        out[j] = np.polyfit(distance, heights[near], min(2, near.sum() - 1), w=root_weights)[-1]
    return out


def test_combp(chromosome):
    p, positions = fits(chromosome, m_values(chromosome)).pvalue, chromosome.var["End"].to_numpy()
    gap, z = positions - positions[:, None] - 1, stats.norm.isf(p)
    correlation = np.eye(len(p))
    for low in range(1, 3000, 100):
        left, right = np.nonzero((gap >= low) & (gap < low + 100))
        if len(left) > 1:
            chosen = (gap > low) & (gap <= low + 100)
            correlation[chosen | chosen.T] = stats.spearmanr(p[left], p[right]).statistic
    near = (gap < 201) & (gap.T <= 201)
    within = np.where((gap <= 201) & (gap.T <= 201), correlation, 0)
    q = stats.false_discovery_control([stats.norm.sf(z[w].sum() / within[w][:, w].sum() ** 0.5) for w in near])
    spans = [slice(a, b + 1) for a, b in joined(np.flatnonzero(q <= 0.05), positions, 751)]
    combined = np.array([z[s].sum() / correlation[s, s].sum() ** 0.5 for s in spans])

    found = result(chromosome, "combp", "group", max_lag=200, step=100, n_perms=None, **PUBLISHED)
    assert_array_equal(found["End"], [positions[s][-1] for s in spans])
    assert_allclose(found[["statistic", "min_q"]], np.c_[combined, [q[s].min() for s in spans]], rtol=1e-8)
    n_tests = len(p) / (found["End"] - found["Start"])
    assert_allclose(found["padj"], 1 - stats.norm.cdf(combined) ** n_tests, atol=1e-11)


def test_dmrcate(chromosome):
    limma, positions = result(chromosome, "ewas", "group", **PUBLISHED), chromosome.var["End"].to_numpy()
    distance = np.abs(positions - positions[:, None]) / 500
    kernel = np.exp(-(distance**2) / 2) * (distance <= 5)
    scale = (kernel**2).sum(axis=1) / kernel.sum(axis=1)
    q = stats.false_discovery_control(
        stats.chi2.sf(kernel @ limma["statistic"] ** 2 / scale, kernel.sum(axis=1) / scale)
    )
    chosen = np.flatnonzero(q <= np.sort(q)[(limma["padj"] < 0.05).sum() - 1])
    expected = [(positions[b], b - a + 1, q[a : b + 1].min()) for a, b in joined(chosen, positions, 1000) if b > a]
    found = result(chromosome, "dmrcate", "group", n_perms=None, **PUBLISHED)
    assert_allclose(found[["End", "n_cpgs", "padj"]], expected, rtol=1e-8)


@pytest.mark.parametrize("smooth", [False, True])
def test_bumphunter(chromosome, smooth):
    heights, positions = fits(chromosome, chromosome.X).slope, chromosome.var["End"].to_numpy()
    clusters = np.r_[0, np.cumsum(np.diff(positions) > 500)]
    heights = smoothed(heights, positions, clusters, 400) if smooth else heights
    expected = [
        (positions[run[-1]], heights[run].mean(), abs(heights[run].sum())) for run in bumps(heights, 0.02, clusters)
    ]
    for inference in ("published", "calibrated"):
        found = result(chromosome, "bumphunter", "group", cutoff=0.02, smooth=smooth, span=400, inference=inference)
        assert_allclose(found[["End", "estimate", "area"]], expected, rtol=1e-7)


@pytest.mark.parametrize("resampling", ["permutation", "bootstrap"])
def test_bumphunter_null_is_that_of_resampled_studies(study, resampling):
    rng, x = np.random.default_rng(0), study.obs["group"].cat.codes.to_numpy(float)
    clusters = np.r_[0, np.cumsum(np.abs(np.diff(study.var["End"])) > 500)]
    residuals = sm.OLS(study.X, sm.add_constant(x)).fit().resid / np.sqrt(1 - 2 / len(x))
    drawn = [
        residuals[rng.integers(80, size=80)] if resampling == "bootstrap" else rng.permutation(study.X)
        for _ in range(600)
    ]
    slopes = (x - x.mean()) @ np.array(drawn) / (len(x) * x.var())
    cutoff = np.quantile(np.abs(slopes), 0.99)
    largest = np.array(
        [max([abs(one[run].sum()) for run in bumps(one, cutoff, clusters)], default=0) for one in slopes]
    )
    dk.tl.bumphunter(study, "group", resampling=resampling, **PUBLISHED)
    assert study.uns["bumphunter"]["cutoff"] == pytest.approx(cutoff, rel=0.05)
    found = result(study, "bumphunter", "group", resampling=resampling, cutoff=cutoff, n_perms=999, **PUBLISHED)
    assert_allclose(found["padj"], (largest >= found["area"].to_numpy()[:, None]).mean(axis=1), atol=0.08)


def test_blockfinder(chromosome):
    chromosome.var["island_relation"] = np.where(np.arange(1500) % 50 < 10, "Island", "OpenSea")
    sea = chromosome[:, chromosome.var["island_relation"] == "OpenSea"]
    probes = pd.DataFrame({"end": sea.var["End"].to_numpy(), "slope": fits(sea, sea.X).slope})
    run = (probes["end"].diff() > 500).cumsum()
    piece = (probes["end"] - probes["end"].groupby(run).transform("min")) // 300
    units = probes.groupby([run, piece]).agg(first=("end", "min"), last=("end", "max"), slope=("slope", "mean"))
    middle, one = (units["first"] + units["last"]).to_numpy() / 2, np.zeros(len(units), int)
    heights = smoothed(units["slope"].to_numpy(), middle, one, 30_000)
    expected = [
        (units["first"].iloc[r[0]] - 1, units["last"].iloc[r[-1]], heights[r].mean())
        for r in bumps(heights, 0.005, one)
    ]
    options = {"cutoff": 0.005, "span": 30_000, "max_width": 300, "open_sea": "island_relation"}
    assert_allclose(
        result(chromosome, "blockfinder", "group", **options)[["Start", "End", "estimate"]], expected, rtol=1e-7
    )


def test_seqlm_takes_the_shortest_description_of_all():
    rng, x, n = np.random.default_rng(3), np.arange(20) % 2, 20
    m = rng.normal(size=(n, 9)) * [0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.8, 0.8, 0.8] + np.outer(
        x, [0, 0, 0, 1, 1, 1, 0, 0, 0]
    )
    study = from_m_values(m, x=x)
    centred = study.X - study.X.mean(axis=0)
    prior = np.mean([sm.OLS(y, sm.add_constant(x)).fit().scale for y in centred.T])

    def bits(first, last):
        fit = sm.OLS(centred[:, first:last].T.ravel(), sm.add_constant(np.tile(x, last - first))).fit()
        variance = (n * prior + fit.nobs * fit.scale) / (n + fit.nobs - 2)
        return (fit.nobs * np.log2(variance) + fit.ssr / variance / np.log(2)) / 2 + 2 * np.log2(10 * n * 9)

    cost = {(a, b): bits(a, b) for a in range(9) for b in range(a + 1, 10)}
    every = [list(pairwise([0, *np.flatnonzero(cuts) + 1, 9])) for cuts in product([0, 1], repeat=8)]
    best = min(every, key=lambda segments: sum(map(cost.get, segments)))
    tests = [stats.linregress(x, study.X[:, a:b].mean(axis=1)) for a, b in best]
    expected = [(b - a, fit.slope, min(fit.pvalue * len(best), 1)) for (a, b), fit in zip(best, tests, strict=True)]
    assert len(best) == 3
    assert_allclose(result(study, "seqlm", "x", n_perms=None, **PUBLISHED)[["n_cpgs", "estimate", "padj"]], expected)


@pytest.mark.parametrize("n_missing", [0, 1])
def test_permuted_z_scores_are_those_of_refitted_regressions(study, n_missing):
    model = build_design(Samples(study, study), "age", ["sex", "group"]).model
    m = m_values(study)[:, :5]
    m[:n_missing] = np.nan
    (draws,) = Scores.of(Engine.plain(model, 3, 0), m.T.copy()).permuted()
    for (j, y), (b, x) in product(enumerate(m.T), enumerate(draws.batch.terms[:, 0])):
        fit = sm.OLS(y, np.transpose([*model.columns[:-1], x]), missing="drop").fit()
        expected = np.copysign(stats.norm.isf(fit.pvalues[-1] / 2), fit.params[-1])
        assert draws.z[j, b] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("key", CALLERS)
def test_planted_regions_are_found(key):
    if key in ("blockfinder", "rda_scan"):
        study = dk.datasets.plant(dk.datasets.simulate(200, 3000, effect=0), "group", region="chr2:500,000-750,000")
    else:
        study = dk.datasets.chains(200, n_regions=10, n_cpgs=5, rho=0.4, effect=1.0, n_null=1000)
    study.var["stretch"] = study.var["Chromosome"].astype("str") + (study.var["Start"] // 10_000).astype("str")
    study.var["sea"] = True
    CALLERS[key](study, "group", n_perms=99)
    table = dk.get.recovery(study, key)
    assert table["found"].all()
    assert table["jaccard"].median() >= 0.5
    assert table.attrs["n_false"] <= 1


@pytest.mark.parametrize("key", CALLERS)
@pytest.mark.calibration
def test_error_rate_holds_with_few_cases_and_outliers(key):
    smallest = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        shared = np.repeat(0.3 * rng.normal(size=(100, 40)) + 3 * (rng.random((100, 40)) < 0.02), 5, axis=1)
        study = from_m_values(shared + 0.2 * rng.normal(size=(100, 200)) - 2, spacing=400, x=np.arange(100) < 6)
        study.var["stretch"], study.var["sea"] = (np.arange(200) // 5).astype(str), True
        smallest.append(smallest_padj(result(study, key, "x", n_perms=39, rng=seed, n_jobs=1)))
    assert_holds_its_rate(smallest)


@pytest.mark.parametrize("key", ["combp", "dmrcate", "bumphunter"])
def test_no_regions_is_an_empty_table(key, tmp_path):
    study = dk.datasets.simulate(40, 200, n_regions=0, effect=0)
    CALLERS[key](study, "group", **{"cutoff": 0.9} if key == "bumphunter" else {})
    assert list(dk.get.regions(study, key)[:0])[:10] == list(result(study, "dmrff", "group"))[:10]
    assert not len(dk.get.regions(study, key))
    dk.pl.manhattan(study, key)
    study.write_h5ad(tmp_path / "empty.h5ad")


@pytest.mark.parametrize(
    ("key", "arguments", "message"),
    [
        ("combp", {"variable": ["group", "sex"]}, "tests one term"),
        ("combp", {"variable": None}, "Name the variable"),
        ("seqlm", PUBLISHED, "does not permute"),
        ("scan", PUBLISHED, "scan is dmrkit's own method"),
        ("bumphunter", {"resampling": "bootstrap"}, "is for inference='published'"),
        ("bumphunter", {"cutoff": 5}, "cutoff must be"),
        ("bumphunter", {"smooth": True, "max_gap": 0}, "too few neighbours"),
        ("blockfinder", {"open_sea": "absent"}, "no column 'absent'"),
        ("blockfinder", {"open_sea": "effect"}, "No probe is 'OpenSea'"),
        ("rda_scan", {"min_cpgs": 1000}, "No window"),
    ],
)
def test_bad_arguments(study, key, arguments, message):
    with pytest.raises((ValueError, KeyError), match=message):
        CALLERS[key](study, **{"variable": "group"} | arguments)
    assert key not in study.uns


@pytest.mark.parametrize("key", ["dmrcate", "bumphunter"])
def test_smoothing_does_not_make_hits_of_a_strong_regions_neighbours(key):
    m, x = np.random.default_rng(0).normal(size=(200, 400)), np.arange(200) % 2
    m[:, 100:105] += 3 * x[:, None]
    m[:, 200:300:8] += 0.6 * x[:, None]
    study = from_m_values(0.2 * m, spacing=200 if key == "bumphunter" else 3000, x=x)
    if key == "dmrcate":
        study.var.iloc[100:107, 1:] = 303_000 + np.array([0, 10, 20, 30, 40, 1160, 1170])[:, None] + [-1, 0]
    CALLERS[key](study, "x", **{"smooth": True} if key == "bumphunter" else {})
    near = study.varm[key].iloc[90:115]
    assert near["region"].nunique() > 1
    assert near.loc[near["padj"] < 0.05, "region"].nunique() == 1


@pytest.mark.calibration
def test_noise_that_grows_with_a_skewed_variable_is_no_effect():
    smallest = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = rng.lognormal(size=120)
        study = from_m_values(0.2 * rng.normal(size=(120, 400)) * (0.6 + 0.4 * x.clip(max=6))[:, None], x=x)
        smallest.append(smallest_padj(result(study, "combp", "x", n_perms=39, scale="linear")))
    assert_holds_its_rate(smallest)
