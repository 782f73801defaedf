"""The defaults of the tools' settings, the ranges that they allow, and what happens exactly at a limit."""

import inspect
import re

import numpy as np
import pytest
from helpers import assert_same, from_m_values, result

import dmrkit as dk

# A program that leaves these out has to get the same results from every release.
DEFAULTS = {
    "blockfinder": {"max_gap": 500, "span": 250_000, "max_width": 1500},
    "bumphunter": {"max_gap": 500, "smooth": False, "span": 1000},
    "combp": {"q_cutoff": 0.05, "max_gap": 750, "max_lag": 750, "step": 50},
    "comethdmr": {"max_gap": 200, "r_drop": 0.4, "min_cpgs": 3},
    "diff_variance": {"trend": True, "robust": True},
    "dmrcate": {"bandwidth": 1000, "scaling": 2, "fdr": 0.05, "min_cpgs": 2},
    "dmrff": {"max_gap": 500, "p_cutoff": 0.05},
    "dmrff_meta": {"max_gap": 500, "p_cutoff": 0.05},
    "enrich": {"min_genes": 1, "alpha": 0.05, "min_cpgs": 1},
    "eqtm": {"window": 250_000, "alpha": 0.05},
    "ewas": {"trend": False, "robust": False},
    "exposures": {"max_p": 0.001},
    "meta": {"empirical_null": False, "candidates": False},
    "null_check": {"n_shuffles": 100, "alpha": 0.05},
    "probe_lasso": {"radius": 375, "fdr": 0.05, "min_gap": 1000, "min_width": 50},
    "rda_scan": {"min_size": 50_000, "max_size": 1_000_000, "min_cpgs": 5},
    "replicate": {"same_coding": False, "alpha": 0.05},
    "scan": {"max_gap": 1000},
    "segment_blocks": {"rho": 0.5, "max_gap": 1000},
    "seqlm": {"max_gap": 1000, "max_cpgs": 50},
    "sliding_window": {"window": 250, "p_cutoff": 0.01, "min_gap": 100},
}
RANGES = {
    "blockfinder": {"span": 1, "max_width": 1, "max_gap": 0},
    "bumphunter": {"cutoff": (1e-8, 1), "n_perms": 1},
    "combp": {"q_cutoff": (0, 1), "step": 1, "max_lag": 1},
    "comethdmr": {"min_cpgs": 2, "r_drop": (-1, 1)},
    "dmrcate": {"scaling": (0.2, np.inf), "fdr": (0, 1), "min_cpgs": 1, "bandwidth": 1},
    "dmrff": {"p_cutoff": (1e-100, 1)},
    "probe_lasso": {"min_cpgs": 1, "min_gap": 1, "fdr": (0, 1), "radius": 1},
    "rda_scan": {"min_cpgs": 1, "min_size": 2},
    "seqlm": {"max_cpgs": 1},
    "sliding_window": {"min_change": (0, np.inf), "min_gap": 1, "p_cutoff": (1e-100, 1)},
}


@pytest.fixture(scope="module")
def ladder():
    """Probes 100 bases apart, of which ten change together and are correlated."""
    rng, x = np.random.default_rng(1), np.arange(24) % 2
    m = 0.2 * rng.normal(size=(24, 40))
    m[:, 15:25] += (1.5 * x + 0.4 * rng.normal(size=24))[:, None]
    study = from_m_values(m, x=x)
    study.var["sea"] = True
    return study


def test_defaults_stay():
    for name in dk.tl.__all__:
        parameters = inspect.signature(getattr(dk.tl, name)).parameters
        expected = DEFAULTS.get(name, {}) | {key: 0 for key in ("copy", "rng") if key in parameters}
        assert {key: parameters[key].default for key in expected} == expected


@pytest.mark.parametrize("key", RANGES)
def test_a_setting_beyond_its_range_is_refused_with_that_range(ladder, key):
    for name, limits in RANGES[key].items():
        allowed = f"from {limits[0]} to {limits[1]}," if np.ndim(limits) else f"at least {limits},"
        with pytest.raises(ValueError, match=f"{name} must be .*{re.escape(allowed)}"):
            result(ladder, key, "x", **{name: -5})


@pytest.mark.parametrize(
    ("key", "name", "limit", "options"),
    [
        *((key, "max_gap", 100, {}) for key in ("scan", "dmrff", "bumphunter", "seqlm", "comethdmr")),
        ("bumphunter", "max_gap", 100, {"smooth": True, "cutoff": 0.05, "inference": "published"}),
        ("combp", "max_gap", 99, {"max_lag": 50}),
        ("dmrcate", "bandwidth", 100, {"scaling": 1e6, "min_cpgs": 1}),
        ("sliding_window", "window", 100, {}),
        ("sliding_window", "max_gap", 100, {"window": 0, "min_gap": 1}),
        ("sliding_window", "min_gap", 100, {"window": 0, "max_gap": 0}),
    ],
)
def test_a_distance_that_just_meets_a_limit_is_within_it(ladder, key, name, limit, options):
    def regions(value):
        try:
            return result(ladder, key, "x", n_perms=9, **options, **{name: value})[["Start", "End", "statistic"]]
        except ValueError:
            return None

    assert_same(regions(limit), regions(limit + 20))
    assert not regions(limit).equals(regions(limit - 1))


@pytest.mark.parametrize("key", ["comethdmr", "dmrcate"])
def test_a_region_may_have_just_the_least_number_of_cpgs(ladder, key):
    largest = result(ladder, key, "x", n_perms=9)["n_cpgs"].max()
    assert [len(result(ladder, key, "x", n_perms=9, min_cpgs=largest + more)) for more in (0, 1)] == [1, 0]


@pytest.mark.parametrize("key", ["ewas", "scan", "dmrff", "bumphunter", "seqlm", "combp", "rda_scan"])
def test_by_default_a_group_needs_two_values_at_a_probe(ladder, key):
    study = ladder.copy()
    study.X[2::2, 3] = study.X[4::2, 4] = np.nan
    getattr(dk.tl, key)(study, "x", n_perms=9)
    assert np.flatnonzero(study.varm[key]["status"] == "too few samples").tolist() == [3]


@pytest.mark.parametrize("options", [{"n_perms": 9}, {"inference": "published", "n_perms": None}])
def test_a_window_has_to_be_both_significant_and_changed_enough(ladder, options):
    ewas = result(ladder, "ewas", "x", inference="published")["estimate"].abs()
    least = ewas.nlargest(4).iloc[2:].mean()
    found = result(ladder, "sliding_window", "x", window=0, min_gap=1, min_change=least, **options)
    assert found["n_cpgs"].sum() == 3
