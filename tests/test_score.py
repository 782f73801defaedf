"""Clocks and other weighted sums of betas."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from test_concat import as_epic_v2

import dmrkit as dk
from dmrkit.io._annotation.weights import read_weights
from dmrkit.pp._checks.age import far_from_recorded


@pytest.fixture
def weights(study):
    return pd.Series(np.random.default_rng(0).normal(size=30), study.var_names[:30])


def test_a_clock_in_biolearns_layout(study, weights, tmp_path):
    study.X[0, :2] = 0, 1
    rows = "".join(f"{probe},{weight!r}\n" for probe, weight in weights.items())
    (path := tmp_path / "Clock.csv").write_text(f"\ufeffCpGmarker,CoefficientTraining\nintercept,1.5\n{rows}", "utf-8")
    sums = 1.5 + study.X[:, :30] @ weights
    dk.pp.score(study, path, age="age", key_added="clock")
    assert_allclose(study.obs["clock"], sums, rtol=1e-12)
    line = np.polynomial.Polynomial.fit(study.obs["age"], sums, 1)
    assert_allclose(study.obs["clock_acceleration"], sums - line(study.obs["age"]), atol=1e-10)
    with pytest.raises(ValueError, match=r"has the intercept 1\.5"):
        dk.pp.score(study, path, intercept=0.696)

    study.write_h5ad(tmp_path / "scored.h5ad")
    again = ad.read_h5ad(tmp_path / "scored.h5ad")
    dk.pp.score(again, weights, intercept=-np.median(sums - 1.5), transform="horvath", key_added="clock")
    years = again.obs["clock"].to_numpy()
    # Horvath's own transformation of age gives the sums back.
    assert_allclose(
        np.where(years <= 20, np.log((years + 1) / 21), (years - 20) / 21), sums - np.median(sums), atol=1e-10
    )
    assert "clock_acceleration" not in again.obs


def test_replicates_and_m_values(study, weights):
    for other in (as_epic_v2(study), dk.pp.m_values(study)):
        dk.pp.score(other, weights)
        assert_allclose(other.obs["score"], study.X[:, :30] @ weights, atol=1e-6)
        assert_allclose(dk.get.betas(other).loc[study.var_names].T, study.X, atol=1e-3)


def test_a_regions_weight_is_for_its_mean(study):
    dk.tl.scan(study, "group")
    hits = dk.get.regions(study, "scan", alpha=0.05)
    dk.pp.score(study, hits, column="delta_beta")
    means = [study[:, ids.split(";")].X.mean(axis=1) for ids in hits["probe_ids"]]
    assert_allclose(study.obs["score"], hits["delta_beta"].to_numpy() @ means)


def test_missing_values_and_missing_cpgs(study):
    weights = pd.Series([8, -1.0, 0.5, 0.5, 0], [*study.var_names[:3], "cg_absent", "cg_unused"])
    study.X[0, 1] = study.X[1, 0] = np.nan
    known = study.to_df().iloc[:, :3]
    expected = (known.fillna(known.mean()) @ weights[:3]).mask(known.iloc[:, 0].isna())
    for fill, beta in ((0.5, 0.5), ({"cg_absent": 0.9}, 0.9)):
        dk.pp.score(study, weights, fill=fill)
        assert_allclose(study.obs["score"], expected + 0.5 * beta)
    assert (study.uns["score"]["n_probes"], study.uns["score"]["missing_weight"]) == (3, 0.05)
    with pytest.raises(ValueError, match=r"lacks 2 of the 4 CpGs .* 85\.0% of its weight"):
        dk.pp.score(study[:, 1:].copy(), weights)


def test_bad_input_changes_nothing(study, weights):
    before = study.obs.copy()
    for options, message in (
        ({"weights": weights, "key_added": "age"}, "your own 'age'"),
        ({"weights": weights, "age": "sex"}, "ages as numbers"),
        ({"weights": weights.to_frame("a").assign(b=1.0)}, "column="),
        ({"weights": weights.mask(weights > 1)}, "no number for"),
        ({"weights": pd.concat([weights, weights])}, "probe ids"),
    ):
        with pytest.raises(ValueError, match=message):
            dk.pp.score(study, **options)
    pd.testing.assert_frame_equal(study.obs, before)
    assert "score" not in study.uns


def test_a_wrong_age_is_a_finding_until_it_is_corrected(study, caplog):
    true_ages = study.obs["age"].copy()
    study.X[:, 0] = true_ages / 200 + np.random.default_rng(0).normal(0, 0.01, 80)
    study.obs.loc["sample0005", "age"] += 30
    dk.pp.score(study, {study.var_names[0]: 150.0}, intercept=12, age="age")
    assert "Flagged (age): 'sample0005'" in caplog.text
    dk.pp.check_samples(study)
    assert study.uns["sample_checks"]["findings"][["sample", "check"]].to_numpy().tolist() == [["sample0005", "age"]]
    study.obs["age"] = true_ages
    dk.pp.check_samples(study)
    assert study.uns["sample_checks"]["findings"].empty


@pytest.mark.parametrize("n", [6, 24])
def test_right_ages_are_seldom_flagged(n):
    random = np.random.default_rng(n)
    ages = [pd.Series(random.uniform(20, 80, n)) for _ in range(200)]
    assert np.mean([bool(far_from_recorded("clock", own + random.normal(0, 4, n), own)) for own in ages]) <= 0.03


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.lists(st.floats(-100, 100).map(lambda x: round(x, 6)), min_size=2, max_size=8),
    st.sampled_from([",", "\t", ";"]),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_any_table_of_weights_is_read_exactly(tmp_path_factory, numbers, separator, ending, with_index):
    table = pd.DataFrame({"CpG": ["(Intercept)", *(f"cg{j:08}" for j in range(1, len(numbers)))], "coef": numbers})
    table.to_csv(path := tmp_path_factory.mktemp("w") / "w.csv", sep=separator, lineterminator=ending, index=with_index)
    found = read_weights(path)
    assert [found.intercept, *found.of_probes] == numbers
