"""Saving, pickling, or splitting and joining a study changes no tool's result."""

import pickle
from functools import cache

import anndata as ad
import pytest
from net import studies
from net.tools import assert_same_tables, baseline, every, run

import dmrkit as dk


@pytest.fixture(scope="module")
def travelled(tmp_path_factory):
    """Give a study that has been through every route, one after another."""
    folder = tmp_path_factory.mktemp("routes")

    @cache
    def travel(kind):
        study = studies.make(kind)
        study = ad.concat([study[20:], study[:20]], merge="same")
        study.write_h5ad(folder / f"{kind}.h5ad")
        study = ad.read_h5ad(folder / f"{kind}.h5ad")
        dk.io.write_zarr(study, folder / f"{kind}.zarr")
        study = dk.io.read_zarr(folder / f"{kind}.zarr").to_memory()
        return pickle.dumps(study)

    return lambda kind: pickle.loads(travel(kind))


@every()
def test_a_study_gives_the_same_after_its_travels(name, kind, travelled):
    assert_same_tables(run(name, travelled(kind))[1], baseline(name, kind))
