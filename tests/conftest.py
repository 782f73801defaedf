"""Studies that many tests use."""

import gc
import os
from functools import cache
from pathlib import Path

import matplotlib as mpl
import matplotlib.pyplot as plt
import pytest

import dmrkit as dk

mpl.use("agg")
pytest.register_assert_rewrite("null_studies", "plain")
GOLDEN = Path(__file__).parent / "golden"


def pytest_configure():
    # Each core has a worker, which inherits these. Threads that spin while they wait would take the others' time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_runtest_setup():
    # Modules and compiled kernels live to the end, so the garbage collector need not walk through them in every test.
    gc.collect()
    gc.freeze()


@cache
def _study():
    return dk.datasets.simulate(80, 400, n_regions=3, effect=2.0)


@pytest.fixture
def study():
    return _study().copy()


@cache
def _golden():
    tables = {name: GOLDEN / f"{name}.tsv" for name in ("samples", "probes")}
    return dk.io.read_betas(GOLDEN / "betas.tsv", **tables, genome="hg19")


@pytest.fixture
def golden():
    return _golden().copy()


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
