"""Quality metrics and filters."""

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd
import pyranges1 as pr
import pytest
from numpy.testing import assert_allclose

import dmrkit as dk


@pytest.fixture
def flawed(study):
    study = study[:20, :10].copy()
    study.var_names = ["ch.1.5F", "rs1", *study.var_names[2:]]
    study.var["Chromosome"] = [*["chr1"] * 9, "X"]
    study.var["snp"] = np.arange(10) == 7
    study.X[:2, 2], study.X[0, 3:5] = np.nan, np.nan
    study.layers["detection_p"] = np.zeros(study.shape)
    study.layers["detection_p"][:2, 3] = 0.5
    return study


def test_metrics(flawed):
    dk.pp.qc_metrics(flawed)
    values = flawed.to_df()
    for table, axis in ((flawed.obs, 1), (flawed.var, 0)):
        assert_allclose(table[["frac_missing", "mean"]].T, [values.isna().mean(axis=axis), values.mean(axis=axis)])
    assert flawed.var["frac_failed"].tolist() == [0, 0, 0, 0.05, *[0] * 6]


def test_dropped_probes_are_recorded(flawed, tmp_path):
    before = flawed.to_df().copy()
    dk.pp.filter_probes(flawed)
    dk.pp.filter_probes(flawed, drop_sex=True, mask="snp")
    dk.pp.filter_probes(flawed, mask=["cg00000008", "cg99"])
    dk.pp.filter_probes(flawed, mask=pr.PyRanges(flawed.var.iloc[[1], :3].reset_index(drop=True)))
    flawed.write_h5ad(tmp_path / "study.h5ad")
    reasons = ad.read_h5ad(tmp_path / "study.h5ad").uns["dropped_probes"]["reason"]
    assert reasons.tolist() == [
        *["not a CpG"] * 2,
        "missing",
        "failed detection",
        "masked",
        "sex chromosome",
        *["masked"] * 2,
    ]
    pd.testing.assert_frame_equal(flawed.to_df(), before[["cg00000004", "cg00000006"]])


def test_samples_are_dropped_from_a_mudata(flawed):
    mdata = md.MuData({"meth": flawed})
    assert dk.pp.filter_samples(mdata, copy=True).n_obs == 18
    assert mdata.n_obs == 20
    dk.pp.filter_samples(mdata, max_missing=0.2)
    assert (mdata.n_obs, list(mdata["meth"].uns["dropped_samples"].index)) == (19, ["sample0000"])


def test_dropping_everything_is_refused(flawed):
    with pytest.raises(ValueError, match="would drop all probes"):
        dk.pp.filter_probes(flawed, mask=flawed.var_names)
    assert flawed.n_vars == 10
