"""What must not change a result."""

import inspect
import os
import pickle
import subprocess
import sys
from pathlib import Path

import every_kernel
import numpy as np
import pytest
from helpers import EVERY, TOOLS, assert_same, m_values, result
from scipy import sparse

import dmrkit as dk
from dmrkit._core import chunks


@pytest.fixture(params=[16, 80])
def gappy(request):
    study = dk.datasets.simulate(request.param, 300, n_regions=3, effect=2.0, missing=0.02)
    study.var["stretch"], study.var["sea"] = (study.var["Start"] // 30_000).astype("str"), True
    return study


@pytest.mark.parametrize("key", EVERY)
def test_order_threads_and_chunks(gappy, key, monkeypatch):
    rng, design = np.random.default_rng(0), {"variable": "group", "covariates": ["age"]}
    expected = EVERY[key](gappy, **design, n_jobs=1, copy=True)
    shuffled = gappy[rng.permutation(gappy.n_obs), rng.permutation(gappy.n_vars)].copy()
    monkeypatch.setattr(chunks, "CHUNK_PROBES", 37)
    EVERY[key](shuffled, **design, n_jobs=3)
    assert shuffled.varm[key].index.equals(shuffled.var_names)
    assert_same(shuffled.varm[key].loc[gappy.var_names], expected.varm[key])


@pytest.mark.parametrize("key", TOOLS)
def test_scale_of_a_covariate(gappy, key):
    gappy.obs["seconds"] = 1.7e9 + 3e7 * gappy.obs["age"]
    assert_same(*(result(gappy, key, "group", covariates=[name]) for name in ("age", "seconds")), rtol=1e-5)


@pytest.mark.parametrize("key", TOOLS)
def test_how_the_values_are_stored(study, key):
    expected, before = result(study, key, "group"), study.X.copy()
    study.layers["m"], study.layers["sparse"] = m_values(study), sparse.csr_matrix(study.X)
    assert_same(result(study, key, "group", layer="m", scale="m"), expected)
    assert_same(result(study, key, "group", layer="sparse"), expected)
    study.X = study.X.astype(np.float32)
    np.testing.assert_allclose(result(study, key, "group")["statistic"], expected["statistic"], atol=1e-3)
    study.X = before.copy()
    TOOLS[key](study, "group")
    assert np.array_equal(study.X, before)


def test_association_tools_share_one_signature():
    shared = {"covariates": (), "group": None, "reference": None, "subject": None, "inference": "calibrated"}
    shared |= {"layer": None, "scale": None, "mod": None, "rng": 0, "n_jobs": None, "copy": False}
    for key, tool in EVERY.items():
        parameters = inspect.signature(tool).parameters
        assert [name for name, p in parameters.items() if p.kind != p.KEYWORD_ONLY] == ["data", "variable"]
        assert {name: parameters[name].default for name in [*shared, "key_added"]} == shared | {"key_added": key}


def test_kernels_give_the_same_as_plain_python(tmp_path):
    """Plain Python also refuses an index beyond an array, which compiled code would read without a word."""
    cohorts, path = every_kernel.summaries(), tmp_path / "exchanged"
    path.write_bytes(pickle.dumps(cohorts))
    script = (
        "import pathlib, pickle, sys, every_kernel; path = pathlib.Path(sys.argv[1]);"
        "path.write_bytes(pickle.dumps(every_kernel.results(pickle.loads(path.read_bytes()))))"
    )
    paths = os.pathsep.join([str(Path(__file__).parent), str(Path(dk.__file__).parents[1])])
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": paths}
    subprocess.run([sys.executable, "-c", script, path], env=environment, check=True)
    interpreted = pickle.loads(path.read_bytes())
    for name, compiled in every_kernel.results(cohorts).items():
        assert len(compiled), name
        np.testing.assert_allclose(interpreted[name], compiled, rtol=1e-5, atol=1e-9, err_msg=name)
