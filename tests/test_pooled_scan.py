"""The scan of counts with replicates, against the manual's formulas, and the blocks that it finds in tiles."""

import numpy as np
import plain
import pytest
from helpers import drawn_counts, from_counts
from numpy.testing import assert_allclose
from scipy import special, stats

import dmrkit as dk
from dmrkit._inference.calibrate import calibrated_engine
from dmrkit._inference.linear import Prior
from dmrkit._inference.scores import Scores

LENGTHS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64])
N_PERMS = 39


def windows_of(positions):
    """Return each window's first and last site, and its level."""
    gaps, m = np.diff(positions), len(positions)
    kinds = []
    for length in LENGTHS:
        own = set()
        for run in plain.runs_of(gaps <= 1000):
            starts = range(run.start, run.stop - length + 1, -(-length // 4))
            own |= {(first, first + length) for first in [*starts, *[run.stop - length] * bool(starts)]}
        kinds.append(own)
    groups = {(run.start, run.stop) for gap in (1000, 500, 250, 125) for run in plain.runs_of(gaps <= gap)}
    kinds.append({(first, last) for first, last in groups if 4 <= last - first <= 64})
    shares = np.where(LENGTHS < 4, 0.25, 1)
    shares = [*(0.7 * shares / shares.sum()), 0.3]
    return [
        (*ends, 0.05 * min(share / len(own), 10 / m))
        for own, share in zip(kinds, shares, strict=True)
        for ends in sorted(own)
        if positions[ends[1] - 1] - positions[ends[0]] < 10_000
    ]


def pooled(study, phi, ends):
    """Return windows x samples of the manual's y, and of their third cumulants."""
    depth = study.layers["coverage"]
    w = depth / (1 + (depth - 1) * phi)
    level = np.nansum(w * study.X, axis=0) / w.sum(axis=0)
    r = np.nan_to_num(np.sqrt(w / (level * (1 - level))) * (study.X - level))
    f = 1 - w / w.sum(axis=0)
    third = w**3 / depth.clip(1) ** 2 * (1 - 2 * level) / np.sqrt(level * (1 - level))
    rows, cumulants = [], []
    for first, last, *_ in ends:
        r_, w_, f_ = (each[:, first:last] for each in (r, w, f))
        shared = np.sum(np.sqrt(f_) * w_, axis=1) ** 2 - np.sum(f_ * w_**2, axis=1)
        sd = np.sqrt(np.sum(f_ * w_, axis=1) + 0.3 * phi * shared)
        with np.errstate(invalid="ignore"):
            rows.append(np.sum(np.sqrt(w_) * r_, axis=1) / sd)
            cumulants.append(third[:, first:last].sum(axis=1) / sd**3)
    return np.array(rows), np.array(cumulants)


def limited(z, scores, cumulants):
    """Return the observed z, with the limit that the reads' skew sets where it is above 2."""
    term = scores.engine.basis.q[-1]
    contrast = term * scores.engine.model.root_weights * ~np.isnan(cumulants)
    sd = np.linalg.norm(contrast, axis=1)
    skewness = (np.sign(z) * np.nansum(cumulants * contrast**3, axis=1) / sd**3).clip(1e-4)
    x = np.maximum(np.abs(z), np.abs(scores.residuals @ term) / sd) * skewness
    limit = np.sqrt(2 * ((1 + x) * np.log1p(x) - x)) / skewness
    return np.where((np.abs(z) > 2) & (skewness > 1e-4), np.minimum(np.abs(z), limit), z)


def best_apart(windows, strength):
    chosen = []
    for number in np.argsort(-strength)[: np.sum(strength > 2)]:
        first, last, _ = windows[number]
        if all(last <= windows[other][0] or windows[other][1] <= first for other in chosen):
            chosen.append(number)
    return chosen


def test_statistics_and_error_rates_follow_the_formulas():
    rng = np.random.default_rng(0)
    x = np.arange(20) % 2
    positions = np.cumsum(rng.choice([30, 200, 400, 700, 3000], 330, p=[0.8, 0.08, 0.05, 0.04, 0.03]))
    logits = rng.normal(0, 0.4, (20, 330)) + np.repeat(rng.normal(0, 0.3, (20, 33)), 10, axis=1)
    logits[:, 100:112] += 1.5 * x[:, None]
    for first in (20, 180, 240, 300):
        logits[:, first : first + 6] += 0.4 * x[:, None]
    depth = rng.poisson(rng.uniform(2, 15, (20, 1)), logits.shape)
    study = from_counts(rng.binomial(depth, special.expit(logits)), depth, positions, x=x)
    dk.tl.scan(study, "x", n_perms=N_PERMS)
    table, phi = study.uns["scan"]["regions"], study.uns["scan"]["params"]["dispersion"]

    clusters = plain.runs_of(np.diff(positions) <= 1000)
    sampled = [(a, a + n) for n in 2 ** np.arange(7) for run in clusters for a in range(run.start, run.stop - n + 1, n)]
    sampled = np.array(sorted(sampled))
    training, lengths = pooled(study, phi, sampled)[0], np.diff(sampled)[:, 0]
    engine, _ = calibrated_engine(plain.model_of(x), training, N_PERMS, 0)
    fit = Scores.of(engine, training).fit
    fitted = [n for n in np.unique(lengths) if np.sum(lengths == n) >= 20]
    priors = [plain.limma_prior((fit.ss_residual / fit.df + 0.1)[lengths == n], fit.df[lengths == n]) for n in fitted]
    d0, variance = np.transpose(priors)

    windows = windows_of(positions)
    first, last, level = np.transpose(windows)
    prior = Prior(*(np.interp(np.log(last - first), np.log(fitted), own) for own in (d0.clip(max=50), variance)))
    y, cumulants = pooled(study, phi, windows)
    scores = Scores.of(engine, y, prior)
    z = np.hstack([draws.z for draws in scores.draws()])
    z[:, 0] = limited(z[:, 0], scores, cumulants)
    critical, single = stats.chi2.isf(level, 1), stats.chi2.isf(0.05 / 330, 1)
    slope = stats.chi2.pdf(critical, 1) / level / (stats.chi2.pdf(single, 1) / (0.05 / 330))
    strength = np.sqrt((single + slope[:, None] * (z**2 - critical[:, None])).clip(0))

    # Every region has the strength of a window, and all but the hit are the best windows as they are.
    chosen = best_apart(windows, strength[:, 0])
    hit, others = table[table["padj"] < 0.05], table[table["padj"] >= 0.05]
    assert hit[["Start", "End"]].to_numpy().tolist() == [[positions[100], positions[111] + 1]]
    assert_allclose(hit["statistic"], strength[:, 0].max(), rtol=1e-4)
    apart = sorted(n for n in chosen if last[n] <= 100 or first[n] >= 112)
    assert_allclose(np.sort(others["statistic"]), np.sort(strength[apart, 0]), rtol=1e-4)
    null = [own[best_apart(windows, own)] for own in strength.T[1:]]
    shares = plain.null_shares(z[:330])
    plain.assert_rates(table, plain.error_rates(table["statistic"].to_numpy(), null, 330, tail="free", shares=shares))


def test_sites_that_few_samples_share_are_pooled():
    """Each sample has a read at one site in five, so hardly any site could be tested by itself."""
    x = np.arange(12) % 2
    levels = np.full((12, 4000), 0.9)
    levels[x == 1, 2000:2080] = 0.1
    study = drawn_counts(levels, 0.22, np.random.default_rng(1), x=x)
    dk.tl.scan(study, "x")
    hits = dk.get.regions(study, "scan", alpha=0.05)
    assert len(hits) == 1
    assert hits["delta_beta"].iloc[0] == pytest.approx(-0.8, abs=0.15)


@pytest.fixture(scope="module")
def broad():
    """Three against three, with 150 kb that lose methylation, and an island in there that does not."""
    rng = np.random.default_rng(2)
    x = np.arange(6) % 2
    gaps = np.full(9000, 150)
    gaps[4500:4600] = 10
    levels = np.full((6, 9000), 0.8)
    levels[x == 1, 4000:5100] = 0.5
    levels[:, 4500:4600] = 0.05
    depth = rng.poisson(12, levels.shape)
    return from_counts(rng.binomial(depth, levels), depth, np.cumsum(gaps), x=x)


def test_a_broad_change_comes_in_pieces(broad):
    pieces = dk.get.regions(dk.tl.scan(broad, "x", copy=True), "scan", alpha=0.05).query("delta_beta < -0.2")
    assert (pieces["End"] - pieces["Start"]).max() <= 10_000
    assert pieces["n_cpgs"].sum() > 900
    assert (pieces.sort_values("Start")["Start"].to_numpy()[1:] >= np.sort(pieces["End"])[:-1]).all()
    whole = dk.get.regions(dk.tl.scan(broad, "x", max_width=10**6, copy=True), "scan", alpha=0.05)
    assert whole["n_cpgs"].max() >= 490


@pytest.mark.parametrize("n_samples", [2, 4, 6])
def test_a_block_is_found_whole_without_an_annotation(broad, n_samples):
    study = dk.tl.blockfinder(broad[:n_samples], "x", copy=True)
    (block,) = dk.get.regions(study, "blockfinder", alpha=0.05).itertuples()
    assert_allclose([block.Start, block.End], study.var["Start"].iloc[[4000, 5099]], atol=5000)
    status = study.varm["blockfinder"]["status"]
    assert (status.iloc[4510:4590] == "not open sea").all()
    inside = study[:, study.varm["blockfinder"]["region"].isin([block.Index])]
    reads = inside.layers["coverage"]
    means = [np.nansum((inside.X * reads)[side::2], axis=0) / reads[side::2].sum(axis=0) for side in (0, 1)]
    assert block.delta_beta == pytest.approx(np.nanmean(means[1] - means[0]))


def test_a_slight_shift_of_whole_samples_is_no_block():
    levels = np.repeat([[0.8], [0.77], [0.8], [0.77]], 9000, axis=1)
    study = drawn_counts(levels, 20, np.random.default_rng(3), x=[0, 1, 0, 1])
    dk.tl.blockfinder(study, "x")
    assert dk.get.regions(study, "blockfinder", alpha=0.05).empty
