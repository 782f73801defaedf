"""Values on disk and on a cluster give what values in memory give."""

import os
import signal
import subprocess
import sys
import threading
import time

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from helpers import EVERY, assert_same, result

import dmrkit as dk
from dmrkit._core import chunks


@pytest.fixture
def gappy(monkeypatch):
    study = dk.datasets.simulate(40, 150, n_regions=2, effect=2.0, missing=0.02)
    study.var["stretch"], study.var["sea"] = (study.var["Start"] // 30_000).astype("str"), True
    study.X[:3, 5] = 0
    monkeypatch.setattr(chunks, "CHUNK_PROBES", 64)
    return study


def assert_agree(stored, study, keys=EVERY):
    for key in keys:
        EVERY[key](stored, "group", covariates=["age"])
        got = stored.uns[key].get("regions", stored.varm[key])
        assert_same(got, result(study, key, "group", covariates=["age"]), rtol=1e-10)
        assert stored.uns[key]["params"]["n_clipped"] == 3


def test_a_backed_h5ad(gappy, tmp_path):
    gappy.write_h5ad(tmp_path / "study.h5ad")
    assert_agree(ad.read_h5ad(tmp_path / "study.h5ad", backed="r"), gappy)


@pytest.mark.parametrize("source", ["memory", "backed", "dask"])
def test_a_store_is_in_genome_order_and_chunked_by_probes(gappy, tmp_path, source, monkeypatch):
    monkeypatch.setattr("dmrkit.io._zarr._CHUNK_VALUES", 40 * 50)
    gappy.layers["detection_p"] = np.random.default_rng(0).random(gappy.shape) / 100
    dk.tl.ewas(gappy, "group")
    mixed = gappy[:, np.random.default_rng(0).permutation(150)].copy()
    if source == "backed":
        mixed.write_h5ad(tmp_path / "study.h5ad")
        mixed = ad.read_h5ad(tmp_path / "study.h5ad", backed="r")
    elif source == "dask":
        mixed.X = da.from_array(mixed.X, chunks=(7, -1))
    dk.io.write_zarr(mixed, tmp_path / "study.zarr")
    lazy, plain = dk.io.read_zarr(tmp_path / "study.zarr"), ad.read_zarr(tmp_path / "study.zarr")
    assert lazy.X.chunksize == (40, 50)
    np.testing.assert_array_equal(plain.X, gappy.X)
    np.testing.assert_array_equal(lazy.layers["detection_p"], gappy.layers["detection_p"])
    assert_same(lazy.varm["ewas"][["estimate", "padj"]], gappy.varm["ewas"][["estimate", "padj"]])
    assert_agree(lazy, gappy, ["dmrff"])
    with pytest.raises(FileExistsError):
        dk.io.write_zarr(lazy, tmp_path / "study.zarr")
    with pytest.raises(FileExistsError, match="are read from"):
        lazy.write_zarr(tmp_path / "study.zarr")
    np.testing.assert_array_equal(lazy.X, gappy.X)


def test_a_text_matrix_goes_into_a_store(gappy, tmp_path):
    table = gappy.to_df().T
    interleaved = {
        name + kind: table[name] / scale for name in table for kind, scale in (("", 1), (" Detection Pval", 1e3))
    }
    pd.DataFrame(interleaved).iloc[::-1].to_csv(tmp_path / "betas.csv")
    tables = {"samples": gappy.obs, "probes": gappy.var, "genome": "simulated"}
    lazy = dk.io.read_betas(tmp_path / "betas.csv", **tables, store=tmp_path / "study.zarr")
    assert isinstance(lazy.X, da.Array)
    np.testing.assert_allclose([lazy.X, 1e3 * lazy.layers["detection_p"]], [gappy.X, gappy.X], rtol=1e-14)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["betas.csv", "study.zarr"]
    for study in (lazy, gappy):
        dk.pp.filter_probes(study, max_missing=0.03)
    assert lazy.var_names.equals(gappy.var_names)
    assert isinstance(lazy.X, da.Array)


def test_a_cluster_and_the_death_of_a_worker(gappy, tmp_path):
    dk.io.write_zarr(gappy, tmp_path / "study.zarr")
    gappy.write_h5ad(tmp_path / "study.h5ad")
    lazy, backed = dk.io.read_zarr(tmp_path / "study.zarr"), ad.read_h5ad(tmp_path / "study.h5ad", backed="r")
    values, marker = chunks.Values(lazy, None, None, np.arange(40)), tmp_path / "died"

    def means(chunk):
        if chunk.span.start and not marker.exists():
            marker.touch()
            os._exit(1)
        return np.c_[np.nanmean(chunk.betas, axis=1), np.full(len(chunk.columns), os.getpid())]

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        found, processes = chunks.map_chunks(values, np.arange(150), means, label="", n_jobs=1).T
        for key in ("gbdmr", "dmrff", "scan"):
            EVERY[key](lazy, "group")
        dk.tl.dmrff(backed, "group")
        in_memory = chunks.map_chunks(
            chunks.Values(gappy, None, None, np.arange(40)), np.arange(9), lambda _: [os.getpid()], label="", n_jobs=1
        )
    assert marker.exists()
    assert in_memory == [os.getpid()]
    assert os.getpid() not in processes
    np.testing.assert_allclose(found, np.nanmean(gappy.X.clip(0.001, 0.999), axis=0))
    for key in lazy.varm:
        assert_same(lazy.varm[key], EVERY[key](gappy, "group", copy=True).varm[key], rtol=1e-10)
        assert lazy.uns[key]["params"]["n_clipped"] == 3
    assert_same(backed.varm["dmrff"], lazy.varm["dmrff"], rtol=1e-10)


def test_ctrl_c_stops_a_long_call_and_changes_nothing():
    study = dk.datasets.simulate(60, 60_000)
    dk.tl.scan(study[:, :100].copy(), "group")
    # A shell that runs the tests in the background has told them to ignore the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
    started = time.perf_counter()
    with pytest.raises(KeyboardInterrupt):
        dk.tl.scan(study, "group", n_perms=4999, n_jobs=1)
    assert time.perf_counter() - started < 2.5
    assert not study.varm
    assert "scan" not in study.uns


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, dmrkit; assert 'numba' not in sys.modules; dmrkit.io, dmrkit.tl; print(*sys.modules)"
    assert not {"matplotlib", "scanpy", "distributed"} & set(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )
