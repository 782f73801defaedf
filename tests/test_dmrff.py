"""dmrff against its definition, worked out by brute force."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from helpers import m_values, result
from numpy.testing import assert_allclose
from scipy import stats

import dmrkit as dk


def candidates(fits, var, max_gap):
    runs = []
    for j in np.flatnonzero(fits.pvalue < 0.05):
        last = runs[-1][1] if runs else j
        near = (
            var["Chromosome"].iloc[j] == var["Chromosome"].iloc[last]
            and var["End"].iloc[j] - var["End"].iloc[last] <= max_gap
        )
        if runs and near and fits.slope[j] * fits.slope[last] > 0:
            runs[-1][1] = j
        else:
            runs.append([j, j])
    return runs


def pieces(m, fits, first, last):
    def combine(run):
        part = slice(run[0], run[1] + 1)
        sd = m[:, part].std(axis=0, ddof=1)
        error = fits.stderr[part] / sd
        inverse = np.linalg.inv(np.outer(error, error) * (np.corrcoef(m[:, part].T) + 0.05 * np.eye(len(sd))))
        return *run, (inverse @ (fits.slope[part] / sd)).sum() / inverse.sum(), inverse.sum() ** -0.5

    if first > last:
        return []
    best = max(map(combine, combinations_with_replacement(range(first, last + 1), 2)), key=lambda r: abs(r[2] / r[3]))
    return [*pieces(m, fits, first, best[0] - 1), best, *pieces(m, fits, best[1] + 1, last)]


@pytest.mark.parametrize("max_gap", [150, 500, 30_000])
def test_regions_follow_the_definition(study, max_gap):
    m = m_values(study)
    fits = stats.linregress(study.obs["group"].cat.codes.to_numpy(float)[:, None], m)
    runs = candidates(fits, study.var, max_gap)
    first, last, estimate, error = np.transpose([piece for run in runs for piece in pieces(m, fits, *run)])
    n_tests = study.n_vars + sum(max((b - a + 1) * (b - a) // 2, 1) for a, b in runs)
    padj = np.minimum(2 * stats.norm.sf(abs(estimate / error)) * n_tests, 1)
    expected = np.c_[study.var["Start"].iloc[first.astype(int)], last - first + 1, estimate, error, padj]
    found = result(study, "dmrff", "group", max_gap=max_gap, inference="published")
    assert_allclose(found[["Start", "n_cpgs", "estimate", "se", "padj"]], expected, rtol=1e-8)


def test_calibration_changes_only_the_uncertainty(study):
    published, calibrated = (result(study, "dmrff", "group", inference=mode) for mode in ("published", "calibrated"))
    assert calibrated[["Start", "End", "estimate"]].equals(published[["Start", "End", "estimate"]])
    assert (calibrated["pvalue"] >= published["pvalue"]).all()


@pytest.mark.parametrize("key", ["dmrff", "gbdmr"])
def test_planted_regions_are_found(key):
    study = dk.datasets.simulate(200, 2000, effect=2.5, large_region=False)
    getattr(dk.tl, key)(study, "group", covariates=["age", "sex"])
    hits = dk.get.probes(study, key)["padj"] < 0.05
    planted = study.var["effect"] != 0
    assert hits[planted].mean() > 0.85
    assert hits[~planted].sum() <= 3
    assert (np.sign(study.varm[key]["delta_beta"]) == np.sign(study.var["effect"]))[hits & planted].all()
