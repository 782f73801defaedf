"""anndata.concat drops uns. What was recorded there must still hold, or the joined study be refused."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from test_idats import read

import dmrkit as dk


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    dk.datasets.simulate_idats(folder := tmp_path_factory.mktemp("joins") / "idats", 4, 400, mishaps=False)
    study = read(folder, folder / "SampleSheet.csv")
    study.layers["detection_p"][:, :100] = 0.03
    return study


def rejoined(study, **options):
    return ad.concat([study[:2], study[2:]], merge="same", **options)


def failed_share(study):
    return dk.pp.qc_metrics(study, copy=True).obs["frac_failed"].to_numpy()


@pytest.mark.parametrize("write", [ad.AnnData.write_h5ad, dk.io.write_zarr])
def test_the_readers_threshold_survives_joining_and_saving(scanned, tmp_path, write):
    write(rejoined(scanned), path := tmp_path / "joined")
    saved = dk.io.read_zarr(path) if path.is_dir() else ad.read_h5ad(path)
    assert_array_equal(failed_share(saved), 0)


def test_null_check_keeps_the_threshold_of_a_joined_study():
    study = dk.datasets.simulate(20, 100, n_regions=0, large_region=False)
    study.layers["detection_p"] = np.where(np.arange(100) < 50, 0.03, np.zeros(study.shape))
    dk.pp.filter_probes(study, max_detection_p=0.05)
    joined = rejoined(study)
    for each in (study, joined):
        dk.tl.ewas(each, "group", inference="published")
        dk.tl.null_check(each, "ewas", n_shuffles=3)
    pd.testing.assert_frame_equal(joined.uns["null_check"]["shuffles"], study.uns["null_check"]["shuffles"])


def test_a_filters_threshold_survives(scanned):
    strict = dk.pp.filter_probes(scanned, max_detection_p=0.02, max_missing=1, copy=True)
    assert failed_share(strict).min() > 0.1
    assert_array_equal(failed_share(rejoined(strict)), failed_share(strict))


@pytest.mark.parametrize("uns_merge", [None, "first"])
def test_parts_keep_their_own_thresholds_until_one_is_set_for_all(scanned, uns_merge):
    strict = dk.pp.filter_samples(scanned[2:].copy(), max_detection_p=0.02, max_missing=1, copy=True)
    joined = ad.concat([scanned[:2], strict], merge="same", uns_merge=uns_merge)
    assert_array_equal(failed_share(joined), [0, 0, *failed_share(strict)])
    dk.pp.filter_probes(joined, max_detection_p=0.05)
    assert_array_equal(failed_share(joined), 0)


def test_idat_studies_without_histories_are_refused_once_joined(scanned):
    older = scanned.copy()
    del older.obsm["dmrkit"]
    assert_array_equal(failed_share(older), 0)
    joined = rejoined(older)
    with pytest.raises(ValueError, match="lost its detection threshold"):
        dk.pp.check_samples(joined)
    dk.pp.filter_probes(joined, max_detection_p=0.05)
    assert_array_equal(failed_share(joined), 0)


def test_no_sample_is_corrected_twice(scanned):
    corrected = dk.pp.correct_type2(scanned, copy=True)
    assert_array_equal(dk.pp.correct_type2(rejoined(scanned), copy=True).X, corrected.X)
    for joined in (rejoined(corrected), ad.concat([scanned[:2], corrected[2:]], merge="same")):
        with pytest.raises(ValueError, match="correct_type2 already"):
            dk.pp.correct_type2(joined)


def test_other_measurements_do_not_become_betas():
    table = pd.DataFrame(np.random.default_rng(0).uniform(size=(30, 4)), columns=list("abcd")).rename("cg{}".format)
    with pytest.raises(ValueError, match="not methylation"):
        dk.pp.m_values(rejoined(dk.io.read_betas(table, scale="linear")))
