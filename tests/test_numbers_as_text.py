"""Numbers that are stored as text are labels, or an error, before and after saving alike."""

import numpy as np
import pandas as pd
import pytest

import dmrkit as dk


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("n_values", [5, 17])
@pytest.mark.parametrize("design", [{"variable": "group", "covariates": "weeks"}, {"variable": "weeks"}])
def test_a_measurement_as_text_is_refused_before_and_after_saving(study, design, n_values, saved, tmp_path):
    weeks = 25 + np.arange(study.n_obs) % n_values
    study.obs["weeks"] = weeks.astype(str)
    if saved:
        study.write_h5ad(tmp_path / "study.h5ad")
    with pytest.raises(ValueError, match=f"'weeks' holds {n_values} different numbers as text"):
        dk.tl.ewas(study, **design)
    study.obs["weeks"] = pd.to_numeric(study.obs["weeks"])
    dk.tl.ewas(study, **design, inference="published")
    assert len(study.uns["ewas"]["params"]["terms"]) == 1


@pytest.mark.parametrize(
    ("name", "covariate", "make"),
    [
        ("stage", "stage", lambda codes: codes.astype(str)),
        ("plate", "plate", lambda codes: (codes + 101).astype(str)),
        ("scan", "scan", lambda codes: (codes + 200144450018).astype(str)),
        ("dose", "dose", lambda codes: pd.Categorical(10**codes)),
        ("dose", "dose", lambda codes: pd.Categorical((10**codes).astype(str), ordered=True)),
        ("dose", "~ C(dose)", lambda codes: (10**codes).astype(str)),
    ],
)
def test_numbers_that_are_plainly_labels_are_a_factor(study, name, covariate, make):
    codes = np.arange(study.n_obs) // 2 % 4
    study.obs[name], study.obs["letters"] = make(codes), np.array(list("abcd"))[codes]
    for key, covariates in (("numbers", covariate), ("words", "letters")):
        dk.tl.ewas(study, "group", covariates=covariates, inference="published", key_added=key)
    np.testing.assert_allclose(study.varm["numbers"]["pvalue"], study.varm["words"]["pvalue"], rtol=1e-6)


def test_a_measurement_after_its_name_is_refused_and_a_label_is_not(study):
    number = np.arange(study.n_obs) // 2
    study.obs["age"], study.obs["who"] = ([f"{name}: {k % 8 + 40}" for k in number] for name in ("age", "patient"))
    with pytest.raises(ValueError, match="'age' holds numbers after a name, such as 'age: 40'"):
        dk.tl.ewas(study, "group", covariates="age")
    dk.tl.ewas(study, "group", covariates="who", inference="published")
    assert study.varm["ewas"]["pvalue"].notna().all()


def test_a_reader_takes_a_measurement_as_text_for_numbers(study):
    ages = [None, "NA", *map(str, range(20, 18 + study.n_obs))]
    stages = (np.arange(study.n_obs) % 3).astype(str)
    read = dk.io.read_betas(study.to_df().T, samples=study.obs.assign(age=ages, stage=stages))
    np.testing.assert_array_equal(read.obs["age"], [np.nan, np.nan, *range(20, 18 + study.n_obs)])
    assert read.obs["stage"].tolist() == stages.tolist()


def test_numbers_that_were_declared_a_factor_stay_one_through_a_reader(study):
    doses = pd.Categorical(10 ** (np.arange(study.n_obs) % 3))
    read = dk.io.read_betas(study.to_df().T, samples=study.obs.assign(dose=doses))
    dk.tl.ewas(read, "dose", inference="published")
    assert read.uns["ewas"]["params"]["contrast"] == "dose: 10, 100 vs 1"
