"""Designs of the covariates and subjects alone."""

import mudata as md
import numpy as np
import pytest
from helpers import from_m_values
from numpy.testing import assert_allclose

import dmrkit as dk
from dmrkit._core.container import Samples
from dmrkit._design.design import build_design
from dmrkit._kernels.linear import reduced_residuals

# Five pairs, and a subject with one sample.
SUBJECT = np.arange(11) // 2


@pytest.fixture
def study():
    rng = np.random.default_rng(0)
    return from_m_values(rng.normal(size=(11, 5)), age=rng.normal(size=11), person=SUBJECT)


@pytest.mark.parametrize("covariates", [[], ["age"]])
@pytest.mark.parametrize("comparison", [None, "within", "between"])
def test_a_design_without_a_variable_leaves_the_residuals_of_least_squares(study, covariates, comparison):
    options = {"subject": "person", "comparison": comparison} if comparison else {}
    design = build_design(Samples(study, study), (), covariates, needs_variable=False, **options)
    assert design.terms == []

    obs = study.obs.iloc[design.rows]
    matrix = np.c_[np.ones(len(obs)), obs[covariates]]
    if comparison == "within":
        assert set(obs["person"]) == {0, 1, 2, 3, 4}
        matrix = np.c_[matrix, np.eye(5)[obs["person"]]]
    elif comparison == "between":
        matrix = np.array([matrix[obs["person"] == person].mean(axis=0) for person in range(6)])
    y = np.random.default_rng(1).normal(size=len(matrix))
    expected = y - matrix @ np.linalg.lstsq(matrix, y)[0]
    assert_allclose(reduced_residuals(design.model, y[None])[0], expected, atol=1e-12)


def test_a_design_without_a_variable_keeps_both_levels_of_comparison(study):
    design = build_design(Samples(study, study), (), subject="person", needs_variable=False)
    assert design.comparison == "within and between subjects"
    assert len(design.rows) == 11


@pytest.mark.parametrize(("variable", "message"), [(None, "Name the"), ([], "Give a"), ("~ 1", "Give a")])
def test_a_tool_still_needs_its_variable(study, variable, message):
    with pytest.raises(ValueError, match=f"{message} variable to test"):
        dk.tl.ewas(study, variable, covariates="age")


def test_eqtm_counts_the_methylation_among_the_columns(study):
    study = study[:4].copy()
    rna = study.copy()
    rna.var_names = list("ABCDE")
    data = md.MuData({"meth": study, "rna": rna})
    with pytest.raises(ValueError, match="4 columns and only 4 usable samples"):
        dk.tl.eqtm(data, covariates="~ age + I(age ** 2)", mod="meth")
