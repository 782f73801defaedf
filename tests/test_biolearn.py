"""Scores equal biolearn's, and the manual's way to its other clocks works. .ci/run installs biolearn for these.

The environment variable BETAS may name a real 450K matrix to use in place of the simulated one.
"""

import os
import re
import sys
from importlib import import_module, resources
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dmrkit as dk

pytestmark = pytest.mark.biolearn

CLOCKS = {
    "Horvathv1": ("Horvath1.csv", {"intercept": 0.696, "transform": "horvath"}),
    "Horvathv2": ("Horvath2.csv", {"intercept": -0.447119319, "transform": "horvath"}),
    "Hannum": ("Hannum.csv", {}),
    "PhenoAge": ("PhenoAge.csv", {}),
    "Lin": ("Lin.csv", {}),
    "SmokingMcCartney": ("Smoking.csv", {}),
    "BMI_McCartney": ("BMI_McCartney.csv", {"transform": "logistic"}),
}


@pytest.fixture(scope="module")
def gallery():
    # biolearn imports PyTorch, which is gigabytes, for a neural network that is not used here.
    absent = [] if find_spec("torch") else ["torch", "torch.nn", "torch.nn.functional"]
    sys.modules.update({name: mock.MagicMock(Module=object, Tensor=type("Tensor", (), {})) for name in absent})
    gallery = import_module("biolearn.model_gallery").ModelGallery()
    for name in absent:
        del sys.modules[name]
    return gallery


@pytest.fixture(scope="module")
def tables():
    return resources.files("biolearn") / "data"


@pytest.fixture(scope="module")
def adata(tables):
    if "BETAS" in os.environ:
        return dk.io.read_betas(os.environ["BETAS"], dtype=np.float64)
    typical = pd.read_csv(tables / "biolearn_averages_450k.csv", index_col=0).iloc[:, 0].dropna()
    noise = np.random.default_rng(0).normal(0, 0.03, (4, len(typical)))
    return dk.io.read_betas(pd.DataFrame((typical.to_numpy() + noise).clip(0, 1).T, typical.index, list("abcd")))


def predicted(gallery, name, betas, samples=None, **options):
    study = import_module("biolearn.data_library").GeoData(pd.DataFrame(samples, betas.columns), betas)
    return gallery.get(name, **options).predict(study)


@pytest.mark.parametrize("name", CLOCKS)
def test_a_linear_clock(gallery, tables, adata, name):
    file, options = CLOCKS[name]
    dk.pp.score(adata, tables / file, **options, key_added=name)
    assert_allclose(
        adata.obs[name], predicted(gallery, name, adata.to_df().T, imputation_method="none")["Predicted"], 0, 1e-9
    )


def test_typical_betas_for_absent_cpgs(gallery, tables, adata):
    lacking = adata[:, ~adata.var_names.isin(pd.read_csv(tables / "Hannum.csv")["CpGmarker"][:5])].copy()
    dk.pp.score(lacking, tables / "Hannum.csv", fill=tables / "sesame_450k_median.csv")
    expected = predicted(gallery, "Hannum", lacking.to_df().T, imputation_method="sesame_450k")["Predicted"]
    assert_allclose(lacking.obs["score"], expected, 0, 1e-9)


def test_the_manuals_way_to_other_clocks(gallery, adata):
    suffixed = adata.copy()
    suffixed.var_names = suffixed.var_names + "_TC21"
    ages, males = 30.0 + 5 * np.arange(adata.n_obs), np.arange(adata.n_obs) % 2
    suffixed.obs = suffixed.obs.assign(age=ages, sex=np.where(males, "male", "female"))
    manual = (Path(__file__).parents[1] / "docs" / "scores.md").read_text("utf-8")
    exec(re.search(r"```python\n(from biolearn.data_library.*?)```", manual, re.S)[1], {"dk": dk, "adata": suffixed})
    expected = predicted(gallery, "GrimAgeV2", adata.to_df().T, {"age": ages, "sex": males})
    assert_allclose(suffixed.obs["grimage"], expected["DNAmGrimAge"])
