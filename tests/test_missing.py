"""What stands for a missing value is never fitted as a measurement."""

import re

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import EVERY, assert_same, m_values, result
from scipy import sparse

import dmrkit as dk


@pytest.fixture
def failing(study):
    """Return a study with wild values that failed detection, and the same with those missing."""
    study.var["stretch"], study.var["sea"] = (study.var["Start"] // 30_000).astype("str"), True
    failed, clean = np.random.default_rng(0).random(study.shape) < 0.02, study.copy()
    study.X[failed], clean.X[failed] = 0.97, np.nan
    study.layers["detection_p"] = np.where(failed, 0.03, 0.01).astype(np.float32)
    return study, clean


@pytest.mark.parametrize("key", EVERY)
def test_failed_detection_is_missing_to_every_tool(failing, key):
    assert_same(*(result(each, key, "group") for each in failing))


def test_failed_detection_on_disk_in_a_layer_and_in_covariates(failing):
    study, clean = failing
    expected = result(clean, "ewas", "group")
    study.layers["m"] = m_values(study)
    assert_same(result(study, "ewas", "group", layer="m", scale="m"), expected, rtol=1e-6)
    assert_same(*(dk.pp.sva(each, "group", n_sv=1, copy=True).obsm["sva"] for each in failing))
    study.X, study.layers["detection_p"] = da.from_array(study.X), da.from_array(study.layers["detection_p"])
    assert_same(result(study, "ewas", "group"), expected)


def test_tools_keep_to_the_limit_of_the_last_filter(failing):
    study, _ = failing
    dk.pp.filter_samples(study, max_detection_p=0.05)
    dk.pp.filter_probes(study, max_missing=0)
    lenient = result(study, "ewas", "group")
    del study.layers["detection_p"]
    assert len(lenient) == 400
    assert_same(lenient, result(study, "ewas", "group"))


def column(values, *marks):
    values = np.resize(np.asarray(values, dtype=object), 80)
    values[[3, 8, 20][: len(marks)]] = marks
    return pd.Series(values).infer_objects().to_numpy()


AGES, SCORES = np.arange(20, 81), np.linspace(-3.3, 3.1, 80)


@pytest.mark.parametrize("role", ["variable", "covariates"])
@pytest.mark.parametrize(
    ("values", "named"),
    [
        *((column(AGES, code, code), str(code)) for code in (-1, -9, -99, -999, 999, 9999)),
        (column(np.arange(80) + 0.5, -9), "'-9'"),
        (column(SCORES, -9), "'-9'"),
        (column(AGES, -9, -9, -8), "'-9', '-8'"),
        (column([0, 1, 2], 99, 99, 98), "'99', '98'"),
        (column(AGES, -(2**31)), "-2147483648"),
        (column(AGES, -9, -99, 9999), "'-99', '-9', '9999'"),
        (column([0, 1], 9, 9), "'9'"),
        (column([1, 2], 99, 99), "'99'"),
        (column(np.arange(80) * 1000, 9999, 9999, 9999), "'9999'"),
        *(
            (column(["yes", "no"], word, word), re.escape(repr(word)))
            for word in ("NULL", "unknown", "[Not Available]", "-9", "'--", "n.a.", "#VALUE!")
        ),
        (pd.Categorical(column([1, 2], -9, -9)), "'-9'"),
        ([f"{age}y" for age in column(AGES)], "'20y'"),
        ([f"{age} years" for age in column(AGES[:15])], "'20 years'"),
        (pd.date_range("1970-01-01", periods=60).strftime("%d/%m/%Y")[np.arange(80) % 60], "dates.*'01/01/1970'"),
        (pd.date_range("1970-01-01", periods=60).date[np.arange(80) % 60], "dates.*'1970-01-01'"),
    ],
)
def test_a_code_in_a_column_is_named(study, role, values, named):
    study.obs["x"] = values
    with pytest.raises(ValueError, match=f"'x' .*{named}"):
        dk.tl.ewas(study, **{"variable": "group", role: "x"})


@pytest.mark.parametrize(
    "values",
    [
        column(AGES, 99),
        column(np.arange(-15, 30), -9),
        column([-1, 0, 1]),
        column(AGES, 97, 98, 99),
        column(["+", "+", "-"]),
        pd.Categorical(column(["AA", "Aa", "aa"]), ordered=True),
        column([1, 3, 9]),
        column(["None", "low", "high"]),
        column(["0h", "24h", "48h"]),
        column(["2020-01-07", "2020-02-11", "2020-03-03"]),
    ],
)
def test_plain_values_are_no_codes(study, values):
    study.obs["x"] = values
    dk.tl.ewas(study, "group", covariates="x")
    assert len(study.uns["ewas"]["params"]["samples_used"]) == 80


def test_the_messages_remedies_work(study):
    study.obs["x"] = column(AGES, -9, -9)
    with pytest.raises(ValueError, match="blank it") as refusal:
        dk.tl.ewas(study, "x")
    blank, keep = (str(refusal.value).split(lead)[1].split(". ")[0].rstrip(".") for lead in ("blank it: ", "say so: "))
    for statement, n_used in ((blank, 78), (keep, 80)):
        exec(statement, {"adata": (adata := study.copy())})
        dk.tl.ewas(adata, "x")
        assert len(adata.uns["ewas"]["params"]["samples_used"]) == n_used


def test_an_unknown_subject_is_not_one_subject(study):
    study.obs["donor"] = column(np.arange(80).astype(str), "unknown", "unknown")
    with pytest.raises(ValueError, match="'donor' is 'unknown'"):
        dk.tl.ewas(study, "group", subject="donor")


@pytest.mark.parametrize("mark", [".", " ", "NA", "nan", "#N/A"])
def test_marks_that_cannot_be_real_are_missing(study, mark):
    study.obs["x"] = column(["yes", "no"], mark, mark)
    dk.tl.ewas(study, "x")
    assert list(study.uns["ewas"]["params"]["samples_dropped"]) == ["sample0003", "sample0008"]


@pytest.mark.parametrize("code", [-9, -99, -999, 9999])
@pytest.mark.parametrize("scale", ["beta", "m", "linear"])
def test_a_code_among_the_values_is_named(study, scale, code):
    study.X = study.X if scale == "beta" else m_values(study).clip(-7)
    study.X[5, 7] = code
    with pytest.raises(ValueError, match=f"{code}.* 'cg00000007'.*a code for a missing value"):
        dk.tl.ewas(study, "group", scale=scale)


def test_other_probes_near_minus_nine_hide_no_code(study):
    study.X = np.random.default_rng(0).normal(np.repeat([-8, 3], 200), 0.5, study.shape)
    study.X[:20, 300] = -9
    with pytest.raises(ValueError, match="-9 in the probes 'cg00000300'"):
        dk.tl.ewas(study, "group", scale="m")


def test_null_check_leaves_out_failed_values(failing):
    for each in failing:
        dk.tl.ewas(each, "group")
        dk.tl.null_check(each, "ewas", n_shuffles=2)
    assert_same(*(each.uns["null_check"]["quantiles"] for each in failing))


def test_rounded_m_values_may_be_minus_nine(study):
    study.X = np.random.default_rng(0).normal(-7, 1.5, study.shape).round(1)
    assert (study.X == -9).sum() > 100
    assert result(study, "ewas", "group", scale="m")["pvalue"].notna().all()


def test_gaps_of_a_sparse_join_are_not_zeros(study, tmp_path):
    whole = result(study, "ewas", "group")
    study.X = sparse.csr_matrix(study.X)
    assert_same(result(study, "ewas", "group"), whole)
    joined = ad.concat([study[::2, 20:], study[1::2]], join="outer", merge="first")
    for step in (
        lambda: dk.tl.ewas(joined, "group"),
        lambda: dk.pp.filter_probes(joined),
        lambda: dk.io.write_zarr(joined, tmp_path / "study.zarr"),
    ):
        with pytest.raises(ValueError, match="sparse matrix with gaps"):
            step()
    assert result(joined, "ewas", "group", scale="linear")["pvalue"].notna().all()
