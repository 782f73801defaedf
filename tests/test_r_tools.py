"""The published mode against limma and vegan, on the simulated study in golden/."""

import numpy as np
import pandas as pd
import pytest
from conftest import GOLDEN
from numpy.testing import assert_allclose

import dmrkit as dk

LIMMA = {
    "plain": {},
    "trend": {"trend": True},
    "robust": {"robust": True},
    "both": {"trend": True, "robust": True},
    "weights": {"weights": "weight"},
    "blocked": {"subject": "person"},
    "contrast": {"variable": "site", "group": "z", "reference": "y"},
    "interaction": {"variable": "~ age:group", "covariates": ["age", "group"]},
    "joint": {"variable": "site"},
}
VEGAN = {
    "group": {"variable": "group"},
    "site": {"variable": "site", "covariates": ["age"]},
    "two": {"variable": ["group", "age"], "covariates": ["site"]},
}
REGION = "chr1:2,100-5,000"


def expected(name):
    return pd.read_csv(GOLDEN / f"{name}.tsv", sep="\t")


@pytest.mark.parametrize("case", LIMMA)
def test_ewas_matches_limma(golden, case):
    limma = expected("limma").set_index("case").loc[case]
    study = golden[:, : len(limma)].copy()
    dk.tl.ewas(study, **{"variable": "group", "covariates": ["age"]} | LIMMA[case], inference="published")
    assert_allclose(study.varm["ewas"][limma.columns], limma, rtol=1e-6)


@pytest.mark.parametrize("case", VEGAN)
def test_rda_matches_vegan(golden, case):
    vegan = expected("vegan").set_index("case").loc[case]
    dk.tl.rda_region(golden, **VEGAN[case], region=REGION, inference="published")
    fit = golden.uns["rda"]["regions"].iloc[0]
    exact = vegan.index.drop("pvalue")
    assert_allclose(fit[exact].astype(float), vegan[exact], rtol=1e-8)
    assert fit["pvalue"] == pytest.approx(vegan["pvalue"], abs=4 * np.sqrt(vegan["pvalue"] / 9999) + 1e-4)


def test_rda_axes_match_vegan(golden):
    dk.tl.rda_region(golden, **VEGAN["two"], region=REGION, inference="published", n_perms=99)
    loadings = dk.get.probes(golden, "rda", region=0)[["loading_RDA1", "loading_RDA2"]].to_numpy()
    signs = np.sign((loadings * expected("vegan_loadings").to_numpy()).sum(axis=0))
    assert_allclose(loadings * signs, expected("vegan_loadings"), atol=1e-8)
    lengths = np.sqrt(golden.uns["rda"]["regions"][["eig1", "eig2"]].to_numpy() * (golden.n_obs - 1))
    assert_allclose(golden.uns["rda"]["scores"][0] * signs / lengths, expected("vegan_scores"), atol=1e-8)
